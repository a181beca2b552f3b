"""A camera's JPEGs."""

from typing import cast

import cv2
import numpy as np

from evorl.spec.arrays import Image
from evorl.spec.errors import DeviceError

JPEG_QUALITY = 90

# The images are small and the cores are shared with the control loop.
cv2.setNumThreads(1)


def encode_jpeg(image: Image) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def decode_jpeg(jpeg: bytes) -> Image:
    bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if bgr is None:
        raise DeviceError("a camera sent a damaged JPEG")
    return cast(Image, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))

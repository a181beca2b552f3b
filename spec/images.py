"""The one image path from a camera's JPEG to the model's input, for training and serving alike."""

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


def fit_square(image: Image, size_px: int) -> Image:
    """Scale the image to fit a square, and pad it with black rather than stretch it."""
    scale = size_px / max(image.shape[:2])
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    top, left = (size_px - height) // 2, (size_px - width) // 2
    square = np.zeros((size_px, size_px, 3), np.uint8)
    square[top : top + height, left : left + width] = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA
    )
    return square

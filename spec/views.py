"""The one path from a camera's image to a model's input, for training and serving alike."""

import struct
import zlib
from contextlib import suppress
from math import prod
from typing import Literal, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from evorl.spec.arrays import Image
from evorl.spec.errors import DeviceError, PolicyError
from evorl.spec.images import decode_jpeg
from evorl.spec.record import Record

Pixel = TypeVar("Pixel", np.uint8, np.float32)
Fit = Literal["area", "bilinear", "corner", "whole"]

# A small model needs every pixel as it is. At 224 px that would take tens of GB for an hour.
LOSSLESS_UP_TO_PX = 128
_JPEG = [
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]
_JPEG_START = b"\xff\xd8"
_BASELINE_FRAME, _TABLES = 0xFFC0, (0xFFE0, 0xFFDB)


class View(Record):
    """How a model sees a camera: scaled to fit, and padded with black rather than stretched.

    `area` averages, and is ours. LeRobot's π0.5 and π0 were trained on `bilinear`, its SmolVLA on
    that pushed into the bottom right `corner`, and its others on the `whole` image with no padding.
    """

    width_px: int = Field(gt=0, le=2048)
    height_px: int = Field(gt=0, le=2048)
    fit: Fit = "area"

    @classmethod
    def square(cls, side_px: int, fit: Fit = "area") -> "View":
        return cls(width_px=side_px, height_px=side_px, fit=fit)

    def of(self, image: NDArray[Pixel]) -> NDArray[Pixel]:
        shrink = max(image.shape[0] / self.height_px, image.shape[1] / self.width_px)
        is_area = self.fit in ("area", "whole")
        height, width = (max(1, (round if is_area else int)(it / shrink)) for it in image.shape[:2])
        top, left = self.height_px - height, self.width_px - width
        if self.fit == "whole" and max(top, left) > 1:
            raise PolicyError(
                f"the policy takes images shaped as {self.width_px}×{self.height_px}, "
                f"and a camera gives {image.shape[1]}×{image.shape[0]}"
            )
        if self.fit != "corner":
            top, left = top // 2, left // 2
        view = np.zeros((self.height_px, self.width_px, 3), image.dtype)
        view[top : top + height, left : left + width] = cv2.resize(
            image, (width, height), interpolation=cv2.INTER_AREA if is_area else cv2.INTER_LINEAR
        )
        return view

    def pack(self, image: Image) -> bytes:
        """The wire and the frame cache both hold this, so a model meets the pixels it learned."""
        if self._is_lossless:
            return zlib.compress(self.of(image).tobytes(), 1)
        bgr = cv2.cvtColor(self.of(image), cv2.COLOR_RGB2BGR)
        return cv2.imencode(".jpg", bgr, _JPEG)[1].tobytes()

    def unpack(self, data: bytes) -> Image:
        """The size is held to before decoding, since a few bytes could ask for gigabytes."""
        shape = self.height_px, self.width_px, 3
        with suppress(zlib.error, ValueError, DeviceError):
            if self._is_lossless:
                stream = zlib.decompressobj()
                pixels = bytearray(stream.decompress(data, prod(shape) + 1))
                if stream.eof:
                    return np.frombuffer(pixels, np.uint8).reshape(shape)
            elif _jpeg_shape(data) == shape and (image := decode_jpeg(data)).shape == shape:
                return image
        raise PolicyError(f"an image is damaged, or not {self.width_px}×{self.height_px}")

    @property
    def _is_lossless(self) -> bool:
        return max(self.width_px, self.height_px) <= LOSSLESS_UP_TO_PX


def _jpeg_shape(data: bytes) -> tuple[int, ...] | None:
    at = len(_JPEG_START)
    while data.startswith(_JPEG_START) and at + 10 <= min(len(data), 1024):
        marker, length, _, *shape = struct.unpack_from(">HHBHHB", data, at)
        if marker not in _TABLES:
            return tuple(shape) if marker == _BASELINE_FRAME else None
        at += 2 + length
    return None

"""Small changes of framing and light, such as a day's drift brings."""

import cv2
import numpy as np

from evorl.spec.arrays import Image

CROP, MAX_TURN_DEG = 0.95, 5
BRIGHTNESS, CONTRAST, SATURATION = 0.3, 0.3, 0.5
_TO_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))
_LEVELS = np.linspace(0, 1, 256)


def augmented(image: Image, camera: str, random: np.random.Generator) -> Image:
    """A wrist camera keeps its framing, which is what tells where the gripper is. Black stays."""
    turn, right, down, brightness, contrast, saturation = random.uniform(-1, 1, 6)
    height, width = image.shape[:2]
    changed: cv2.typing.MatLike = image
    if "wrist" not in camera.lower():
        warp = cv2.getRotationMatrix2D((width / 2, height / 2), MAX_TURN_DEG * turn, 1 / CROP)
        warp[:, 2] += np.array([right * width, down * height]) * (1 - CROP) / 2
        changed = cv2.warpAffine(image, warp, (width, height))
    changed = cv2.transform(changed, np.eye(3) + SATURATION * saturation * (np.eye(3) - _TO_GREY))
    curve = _LEVELS ** (1 + CONTRAST * contrast) * (1 + BRIGHTNESS * brightness)
    return np.asarray(cv2.LUT(changed, np.rint(255 * curve.clip(0, 1)).astype(np.uint8)), np.uint8)

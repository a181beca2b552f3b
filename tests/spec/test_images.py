import numpy as np

from evorl.spec.images import decode_jpeg, encode_jpeg
from evorl.spec.views import View


def test_an_image_is_area_averaged_and_padded_not_stretched():
    image = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    square = View.square(64).of(image)
    assert not square[:8].any()
    assert not square[56:].any()
    assert np.abs(square[8:56] - image.reshape(48, 5, 64, 5, 3).mean((1, 3))).max() <= 0.5


def test_red_stays_red():
    red = np.full((16, 16, 3), (200, 20, 20), np.uint8)
    assert np.abs(decode_jpeg(encode_jpeg(red)) - red.astype(int)).max() <= 2

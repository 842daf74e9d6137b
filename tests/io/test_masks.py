import matplotlib.image
import numpy as np
import pytest
import torch
from PIL import Image

from gpuvis.errors import ImageError
from gpuvis.io.decode import read_picture

Y, X = np.indices((60, 80))
OBJECT = (X - 30) ** 2 + (Y - 25) ** 2 < 300
WHITE = OBJECT * np.uint8(255)
IMAGE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


SAVED = {
    "white.png": Image.fromarray(WHITE),
    "one-bit.png": Image.fromarray(OBJECT),
    "zero-one.png": Image.fromarray(OBJECT.astype(np.uint8)),
    "numbered.png": Image.fromarray((OBJECT * (1 + X // 30)).astype(np.uint8)),
    "many-numbers.png": Image.fromarray((OBJECT * X).astype(np.uint8)),
    "sixteen-bit.png": Image.fromarray(OBJECT.astype(np.uint16)),
    "float.tif": Image.fromarray(OBJECT.astype(np.float32)),
    "lossy.jpg": Image.fromarray(WHITE),
    "blue.bmp": Image.fromarray(np.dstack([WHITE * 0, WHITE * 0, WHITE])),
    "classes.png": with_palette(OBJECT * (1 + X // 30), [0, 0, 0, 128, 0, 0, 224, 224, 192]),
    "white-first.gif": with_palette(~OBJECT, [255, 255, 255, 0, 0, 0]),
    "alpha-only.png": Image.fromarray(np.dstack([WHITE * 0, WHITE])),
    "cut-out.png": Image.fromarray(np.dstack([IMAGE, WHITE])),
    "opaque.png": Image.fromarray(WHITE).convert("RGBA"),
}


def assert_masks(mask, wanted=WHITE):
    pixels = read_picture(IMAGE, mask).pixels.permute(1, 2, 0).numpy()
    pixels = pixels if pixels.dtype == np.uint8 else (pixels * 255).round()
    assert np.array_equal(pixels, np.dstack([IMAGE, wanted]))


@pytest.mark.parametrize("name", SAVED)
def test_masks_as_people_save_them(tmp_path, name):
    SAVED[name].save(tmp_path / name)
    assert_masks(tmp_path / name)


def test_a_mask_in_false_colours(tmp_path):
    matplotlib.image.imsave(tmp_path / "a.png", OBJECT)
    assert_masks(tmp_path / "a.png")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.int64, np.float64])
def test_masks_in_memory(dtype, device):
    assert_masks(OBJECT.astype(dtype))
    assert_masks(torch.from_numpy(OBJECT.astype(dtype)).to(device))


@pytest.mark.parametrize(("width", "step"), [(9, 1), (1, 51)])
def test_a_soft_mask_stays_soft(tmp_path, width, step):
    soft = (255 * (20 - np.hypot(X - 30, Y - 25)) / width).clip(0, 255).astype(np.uint8)
    soft = soft // step * step
    Image.fromarray(soft).save(tmp_path / "a.png")
    assert_masks(tmp_path / "a.png", soft)


def test_a_mask_replaces_alpha_and_a_full_one_is_none():
    rgba = np.dstack([IMAGE, 255 - WHITE])
    assert np.array_equal(read_picture(rgba, OBJECT).pixels[3], WHITE)
    assert len(read_picture(rgba, np.ones_like(WHITE)).pixels) == 3


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (WHITE[:50], "80 x 50 pixels but the image is 80 x 60"),
        (WHITE.T, "as a viewer shows it"),
        (255 - WHITE, r"mask .*a\.png: .*invert it"),
        (IMAGE[..., 0], "looks like a photograph"),
    ],
)
def test_wrong_masks_are_refused(tmp_path, values, cause):
    Image.fromarray(values).save(tmp_path / "a.png")
    with pytest.raises(ImageError, match=cause):
        read_picture(IMAGE, tmp_path / "a.png")


def test_a_small_object_keeps_its_detail():
    picture = read_picture(IMAGE, OBJECT, max_side=50, crop=True)
    assert picture.box == (9, 4, 43, 43)
    assert np.array_equal(picture.pixels[:3].permute(1, 2, 0), IMAGE[4:47, 9:52])

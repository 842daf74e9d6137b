import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuvis.errors import ImageError
from gpuvis.io.decode import read_picture
from gpuvis.io.find import Search
from gpuvis.io.pixels import as_float

RAMP = np.linspace(0, 1, 1200).reshape(30, 40)

pytestmark = pytest.mark.filterwarnings("error")


def shown(image, mask=None):
    return as_float(read_picture(image, mask).pixels).numpy()


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("stored", "photometric"),
    [
        ((255 * (1 - RAMP)).astype("u1"), "miniswhite"),
        ((65535 * (1 - RAMP)).astype("u2"), "miniswhite"),
        ((1 - RAMP).astype("f4"), "miniswhite"),
        ((255 * RAMP - 128).astype("i1"), "minisblack"),
        (((2**32 - 1) * RAMP).astype("u4"), "minisblack"),
        ((65535 * RAMP).astype("u4"), "minisblack"),
        (((2**32 - 1) * RAMP - 2**31).astype("i4"), "minisblack"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_values_are_those_that_a_viewer_shows(tmp_path, stored, photometric, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stored, photometric=photometric, compression=compression)
    with Image.open(path) as image:
        for form in (path, image):
            np.testing.assert_allclose(shown(form)[0], RAMP, atol=1 / 250)


def test_twelve_bits_fill_the_range(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.uint8([[0x00, 0x0F, 0xFF]]))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
        file.pages[0].tags["ImageWidth"].overwrite(2)
    assert shown(tmp_path / "a.tif").tolist() == [[[0, 1]]]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(RAMP, "1 x 64-bit float"), (np.dstack([RAMP] * 3).astype("f4"), "3 x 32-bit float")],
)
def test_a_type_that_cannot_be_decoded_is_named(tmp_path, stored, cause):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb" if stored.ndim == 3 else None)
    with pytest.raises(ImageError, match=f"a TIFF with {cause} pixels"):
        read_picture(tmp_path / "a.tif")


def write_pages(path, pages, previews=False, **options):
    with tifffile.TiffWriter(path, **options) as file:
        for page in pages:
            file.write(page)
            if previews:
                file.write(page[::2, ::2], subfiletype=1)


@pytest.mark.parametrize("bigtiff", [False, True])
def test_pages_are_found_with_their_masks_and_without_previews(tmp_path, bigtiff):
    greys = [np.full((8, 8), grey, np.uint8) for grey in (51, 102)]
    masks = [np.pad(np.full((n, n), 255, np.uint8), 4 - n // 2) for n in (2, 4)]
    write_pages(tmp_path / "a.tif", greys, previews=True, bigtiff=bigtiff)
    write_pages(tmp_path / "a_mask.tif", masks)
    pages = [shown(found.source, found.mask_source) for found in Search([tmp_path]).found]
    assert [(round(255 * grey.max()), mask.sum()) for grey, mask in pages] == [(51, 4), (102, 16)]
    with pytest.warns(UserWarning, match="only the first of its 2 pages"):
        assert shown(tmp_path / "a.tif").max() == pytest.approx(0.2)
    write_pages(tmp_path / "a.tif", greys[:1], previews=True)
    assert [found.page for found in Search([tmp_path]).found] == [None]
    assert shown(tmp_path / "a.tif").shape == (1, 8, 8)

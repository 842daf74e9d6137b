import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from gpuvis.errors import ImageError
from gpuvis.io.decode import read_picture
from gpuvis.io.image_file import opened
from gpuvis.io.pixels import as_float, premultiplied

pytestmark = pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")


def scene(width=96, height=64):
    """Smooth colours that change under every turn and mirroring."""
    coarse = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def shown(image, **options):
    """(H, W, C) in 0..255."""
    return as_float(read_picture(image, **options).pixels).permute(1, 2, 0).numpy() * 255


def assert_shows(path, wanted, tolerance=0.01, **options):
    got, wanted = shown(path, **options), np.atleast_3d(wanted)
    assert got.shape == wanted.shape
    assert np.abs(got - wanted).mean() < tolerance


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.png", "RGB", {}, 0.01),
        ("opaque.png", "RGBA", {}, 0.01),
        ("png.jpg", "RGB", {"format": "PNG"}, 0.01),
        ("a.bmp", "RGB", {}, 0.01),
        ("a.ppm", "RGB", {}, 0.01),
        ("a.jp2", "RGB", {}, 0.01),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}, 0.01),
        ("raw.tif", "RGB", {}, 0.01),
        ("a.webp", "RGB", {"lossless": True}, 0.01),
        ("a.avif", "RGB", {"quality": 95}, 3),
        ("a.jpg", "RGB", {"quality": 98, "progressive": True}, 3),
        ("cmyk.jpg", "CMYK", {"quality": 98}, 3),
        ("a.gif", "RGB", {}, 8),
    ],
)
def test_formats(tmp_path, name, mode, options, tolerance):
    scene().convert(mode).save(tmp_path / name, **options)
    assert_shows(tmp_path / name, scene(), tolerance)


def test_heic_is_turned_once(tmp_path, monkeypatch):
    monkeypatch.delitem(Image.EXTENSION, ".heic", raising=False)  # other libraries register it
    stored = scene().transpose(Image.Transpose.ROTATE_90)
    size, pixels = stored.size, stored.tobytes()
    pillow_heif.encode("RGB", size, pixels, tmp_path / "a.heic", quality=95, exif=exif(6).tobytes())
    assert_shows(tmp_path / "a.heic", scene(), 3)
    assert ".heic" not in Image.EXTENSION  # Pillow's registry is left as it was


@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, ending, orientation):
    path = tmp_path / f"a.{ending}"
    scene().save(path, exif=exif(orientation), lossless=True, subsampling=0)
    tagged = scene()
    tagged.getexif()[0x0112] = orientation
    wanted = ImageOps.exif_transpose(tagged)
    assert_shows(path, wanted, 3)
    assert read_picture(path).box == (0, 0, *wanted.size)


def test_damaged_metadata_is_ignored(tmp_path):
    scene().save(tmp_path / "a.png", exif=b"Exif\0\0nonsense", icc_profile=b"nonsense")
    assert_shows(tmp_path / "a.png", scene())


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.png", "<u2"), ("a.pgm", "<u2"), ("a.tif", ">u2"), ("a.tif", "<i2")]
)
def test_sixteen_bit_grey(tmp_path, name, dtype):
    grey = np.array(scene().convert("L"))
    deep = (grey.astype(int) * 257 + np.iinfo(dtype).min).astype(dtype)
    (tifffile.imwrite if name == "a.tif" else cv2.imwrite)(str(tmp_path / name), deep)
    assert_shows(tmp_path / name, grey)


def test_float_tiff(tmp_path):
    grey = np.array(scene().convert("L"), np.float32)
    tifffile.imwrite(tmp_path / "a.tif", grey / 255)
    assert_shows(tmp_path / "a.tif", grey)
    grey[3, 3] = np.nan
    tifffile.imwrite(tmp_path / "nan.tif", grey / 255)
    with pytest.raises(ImageError, match=r"nan\.tif: .*NaN"):
        read_picture(tmp_path / "nan.tif")


def test_palette_with_a_transparent_colour(tmp_path):
    image = Image.fromarray(np.uint8([[0, 1], [1, 1]]))
    image.putpalette([9, 9, 9, 200, 100, 50])
    image.save(tmp_path / "a.png", transparency=0)
    assert shown(tmp_path / "a.png")[0].round().tolist() == [[9, 9, 9, 0], [200, 100, 50, 255]]


def linear_grey_profile():
    tags = {b"wtpt": b"XYZ " + struct.pack(">4i", 0, 63190, 65536, 54061)}
    tags[b"kTRC"] = b"curv" + struct.pack(">IIHH", 0, 1, 256, 0)
    table, start = struct.pack(">I", 2), 128 + 4 + 24
    for name, content in tags.items():
        table += name + struct.pack(">II", start, len(content))
        start += len(content)
    header = struct.pack(">I4xI12s12x4s", start, 0x02100000, b"mntrGRAYXYZ ", b"acsp")
    return header.ljust(128, b"\0") + table + b"".join(tags.values())


def test_colour_profiles(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    scene().save(tmp_path / "plain.png", icc_profile=srgb)
    assert_shows(tmp_path / "plain.png", scene())

    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    rgba = np.dstack([scene(), np.tri(64, 96, dtype=np.uint8) * 255])
    Image.fromarray(rgba[..., [2, 1, 0, 3]]).save(tmp_path / "bgr.png", icc_profile=swapped)
    assert_shows(tmp_path / "bgr.png", rgba, 0.5)
    large = Image.new("RGBA", (1100, 1000), (0, 0, 255, 51))
    large.save(tmp_path / "large.png", icc_profile=swapped, compress_level=0)
    assert_shows(tmp_path / "large.png", np.full((10, 11, 4), (255, 0, 0, 51)), 0.5, max_side=11)

    Image.new("LA", (4, 4), (55, 77)).save(tmp_path / "grey.png", icc_profile=linear_grey_profile())
    assert_shows(tmp_path / "grey.png", np.full((4, 4, 2), (128, 77)), 1)


@pytest.mark.parametrize("side", [200, 1200])
def test_colours_under_alpha_stay_hidden_when_reduced(tmp_path, side):
    alpha = np.tri(side, dtype=np.uint8)[..., None] * 255
    pictures = []
    for hidden in (0, 255):
        rgba = np.dstack([np.where(alpha, scene(side, side), np.uint8(hidden)), alpha])
        Image.fromarray(rgba).save(tmp_path / "a.png", compress_level=0)
        pictures.append(premultiplied(read_picture(tmp_path / "a.png", max_side=50).pixels))
    torch.testing.assert_close(*pictures)


def test_every_form_gives_the_same_pixels(tmp_path):
    scene().save(tmp_path / "a.png")
    array = np.array(scene())
    wanted = shown(array, max_side=40)
    for form in (tmp_path / "a.png", scene(), torch.from_numpy(array).permute(2, 0, 1)):
        assert np.array_equal(shown(form, max_side=40), wanted)
    assert_shows(array[:1][::-1, ::-1], array[:1, ::-1])


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("masked", [False, True])
def test_large_files_are_reduced_early_to_the_same_picture(tmp_path, name, orientation, masked):
    path = tmp_path / name
    scene(1401, 1003).save(path, exif=exif(orientation), quality=95, compress_level=0)
    whole = np.array(ImageOps.exif_transpose(Image.open(path)))
    mask = np.zeros(whole.shape[:2], bool)
    mask[301:700, 203:905] = True
    options = {"mask": mask if masked else None, "max_side": 100, "crop": True}
    got, wanted = read_picture(path, **options), read_picture(whole, **options)
    assert got.box == wanted.box
    assert (premultiplied(got.pixels) - premultiplied(wanted.pixels)).abs().mean() < 1.5 / 255


@pytest.mark.parametrize("previews", [[], [256]])
def test_a_large_heic(tmp_path, previews):
    photo, fast = scene(1280, 960), {"preset": "ultrafast"}
    pillow_heif.from_pillow(photo).save(tmp_path / "a.heic", thumbnails=previews, enc_params=fast)
    assert_shows(tmp_path / "a.heic", shown(photo, max_side=100), 4, max_side=100)
    assert read_picture(tmp_path / "a.heic", max_side=100).box == (0, 0, 1280, 960)


def test_a_large_jpeg_is_never_decoded_whole(tmp_path, monkeypatch):
    scene(1600, 1200).save(tmp_path / "a.jpg")
    sizes, allocate = [], Image.core.new
    monkeypatch.setattr(Image.core, "new", lambda m, size: sizes.append(size) or allocate(m, size))
    assert read_picture(tmp_path / "a.jpg", max_side=200).box == (0, 0, 1600, 1200)
    assert max(sizes) == (200, 150)


@pytest.mark.parametrize(
    ("name", "mode", "width"),
    [
        ("a.jpg", "L", 16_400),
        ("a.tif", "L", 16_400),
        ("a.png", "L", 12_000),
        ("a.avif", "RGB", 8_000),
    ],
)
def test_what_the_largest_cameras_take(tmp_path, name, mode, width):
    limit = Image.MAX_IMAGE_PIXELS
    picture = Image.new(mode, (width, width * 3 // 4), (90,) * len(mode))
    picture.save(tmp_path / name, compression="packbits", compress_level=1, speed=10)
    assert_shows(tmp_path / name, np.full((75, 100, len(mode)), 90), max_side=100)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_pillows_own_limit_is_put_back(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    scene().save(tmp_path / "a.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:40])
    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(read_picture, tmp_path / n) for n in ["a.jpg", "cut.jpg"] * 100]
    assert [read.exception() is None for read in reads] == [True, False] * 100
    with opened(tmp_path / "a.jpg"):
        assert limit == Image.MAX_IMAGE_PIXELS


def test_a_lower_limit_of_the_program_neither_refuses_a_file_nor_is_lost(tmp_path, monkeypatch):
    scene().save(tmp_path / "a.avif", quality=95)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_shows(tmp_path / "a.avif", scene(), 3)
    assert Image.MAX_IMAGE_PIXELS == 100
    with opened(tmp_path / "a.avif"):
        Image.MAX_IMAGE_PIXELS = 200
    assert Image.MAX_IMAGE_PIXELS == 200


@pytest.mark.parametrize("side", [20_000, 30_000, 60_000])
def test_a_jpeg_past_the_limit_is_not_called_damaged(tmp_path, side):
    buffer = io.BytesIO()
    scene().save(buffer, "JPEG")
    huge = buffer.getvalue().replace(struct.pack(">HH", 64, 96), struct.pack(">HH", side, side))
    (tmp_path / "a.jpg").write_bytes(huge)
    with pytest.raises(ImageError, match="is past the limit of 250 megapixels"):
        read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("size", [(20_000, 20_000), (1, 200_000_000)])
def test_the_limit_is_read_from_the_header(tmp_path, size):
    buffer = io.BytesIO()
    scene().save(buffer, "PNG")
    png = bytearray(buffer.getvalue())
    png[16:24] = struct.pack(">II", *size)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(ImageError, match=f"{size[0]} x {size[1]} pixels is past the limit"):
        read_picture(tmp_path / "a.png")


def test_unreadable_files_name_their_cause(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    os.mkfifo(tmp_path / "pipe.png")
    for name in ("cut.png", "cut.jpg"):
        scene().save(tmp_path / name)
        os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 3 // 4)
    causes = {"empty.png": "empty", "page.jpg": "not an image", "pipe.png": "pipe"}
    causes |= {"cut.png": "cut short", "cut.jpg": "cut short", "gone.png": "no such file"}
    for name, cause in causes.items():
        with pytest.raises(ImageError, match=f"{name}: .*{cause}"):
            read_picture(tmp_path / name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"])
@given(position=st.integers(0, 200), value=st.integers(0, 255), length=st.integers(1, 900))
def test_damage_gives_a_picture_or_one_line(tmp_path_factory, kind, position, value, length):
    buffer, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "damaged"
    scene(16, 12).save(buffer, kind)
    content = bytearray(buffer.getvalue())
    content[position % len(content)] = value
    path.write_bytes(content[:length])
    try:
        assert read_picture(path, max_side=32).pixels.ndim == 3
    except ImageError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


def test_pngsuite_agrees_with_opencv(data):
    for path in (data / "pngsuite").glob("*.png"):
        theirs = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH))
        ours = shown(path)
        ours = ours[..., :3] if ours.shape[2] > 2 else ours[..., :1]
        wanted = theirs[..., ::-1] * (255 / np.iinfo(theirs.dtype).max)
        assert np.abs(ours - wanted).max() < 1.01, path.name


def test_a_tensor_is_reduced_by_any_factor(device):
    ramp = torch.linspace(0, 1, 4000, device=device).expand(1, 2000, -1)
    small = read_picture(ramp, max_side=16).pixels.cpu()
    assert small.shape == (1, 8, 16)
    assert torch.allclose(small[0, :, 1:-1], torch.arange(1.5, 15) / 16, atol=1e-3)

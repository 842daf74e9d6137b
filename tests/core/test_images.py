import numpy as np
import pytest
import torch
from PIL import Image

from gpuvis.core import Images
from gpuvis.core import images as images_module
from gpuvis.errors import GpuvisError, ImageError

RNG = np.random.default_rng(0)
ARRAYS = RNG.integers(0, 256, (5, 12, 16, 3), np.uint8)
DISC = np.hypot(*(np.indices((12, 16)) - 6)) < 4


def by_index(images, device, **options):
    """Each image's (colours, mask, map to the original), whichever batch it came in."""
    found = {}
    for batch in images.batches(device, **options):
        assert batch.pixels.device.type == batch.index.device.type == device.type
        masks = batch.mask().cpu() if batch.has_alpha else [None] * len(batch)
        items = zip(batch.colours().cpu(), masks, batch.to_original().cpu(), strict=True)
        for index, item in zip(batch.index.tolist(), items, strict=True):
            assert index not in found
            found[index] = item
    return [found[index] for index in range(len(images))]


def save(folder, arrays):
    folder.mkdir(exist_ok=True)
    for index, array in enumerate(arrays):
        Image.fromarray(array).save(folder / f"{index}.png")
    return folder


def test_every_form_gives_the_same_values(tmp_path, device):
    tensor = torch.from_numpy(ARRAYS).permute(0, 3, 1, 2)
    folder = save(tmp_path, ARRAYS)
    forms = [ARRAYS, list(ARRAYS), tensor, list(tensor), tensor / 255, ARRAYS / 255, folder]
    forms += [str(folder), sorted(folder.iterdir()), map(Image.fromarray, ARRAYS), Images(folder)]
    forms += [ARRAYS.astype(np.uint16) * 257, tensor.to(device)]
    for form in forms:
        colours = torch.stack([item[0] for item in by_index(Images(form), device)])
        torch.testing.assert_close(colours, tensor / 255)


def test_one_image_and_none(tmp_path, device):
    path = save(tmp_path, ARRAYS[:1]) / "0.png"
    forms = (path, ARRAYS[0], ARRAYS[0, ..., 0], Image.open(path), torch.zeros(3, 12, 16))
    assert [len(by_index(Images(form), device)) for form in forms] == [1] * 5
    assert list(Images([]).batches(device)) == []


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_mixed_sizes_come_once_each(tmp_path, device, batch_size, monkeypatch):
    monkeypatch.setattr(images_module, "WINDOW_PIXELS", 300)
    arrays = [np.full((8 + n % 3, 9), n, np.uint8) for n in range(10)]
    images = Images(save(tmp_path, arrays))
    for array, item in zip(arrays, by_index(images, device, batch_size=batch_size), strict=True):
        torch.testing.assert_close(item[0], torch.from_numpy(array)[None] / 255)
    assert max(map(len, images.batches(device, batch_size=batch_size))) <= (batch_size or 4)


def test_grey_is_luma_and_black_where_transparent(device):
    (batch,) = Images(ARRAYS[0], [DISC]).batches(device)
    wanted = np.array(Image.fromarray(ARRAYS[0]).convert("L")) * DISC / 255
    np.testing.assert_allclose(batch.grey()[0, 0].cpu(), wanted, atol=0.51 / 255)


@pytest.mark.parametrize("crop", [False, True])
def test_a_huge_file_among_small_ones_keeps_its_coordinates(tmp_path, device, crop):
    y, x = np.indices((1003, 1501))
    blob = (255 * np.exp(-((x - 1100) ** 2 + (y - 700) ** 2) / 7200)).astype(np.uint8)
    Image.fromarray(blob).save(tmp_path / "a.jpg", quality=95)
    masks = [None, np.hypot(x - 1100, y - 700) < 280 if crop else None]
    images = Images([ARRAYS[0], tmp_path / "a.jpg"], masks)
    small, (colours, _, to_original) = by_index(images, device, max_side=64, crop=crop)
    assert (small[0].shape, max(colours.shape)) == ((3, 12, 16), 64)
    rows, columns = np.indices(colours.shape[1:])
    weights = colours[0].numpy()
    centre = [np.average(columns, weights=weights), np.average(rows, weights=weights), 1]
    np.testing.assert_allclose(to_original.numpy() @ centre, [1100, 700], atol=0.5)


def test_masks_from_alpha_a_list_and_a_folder(tmp_path, device):
    folder = save(tmp_path / "images", ARRAYS[:2])
    masks = save(folder / "cut-outs", [DISC, DISC])
    with_alpha = [np.dstack([array, DISC * np.uint8(255)]) for array in ARRAYS[:2]]
    for images in (Images(with_alpha), Images(ARRAYS[:2], [DISC, DISC]), Images(folder, masks)):
        found = [item[1][0].bool().tolist() for item in by_index(images, device)]
        assert found == [DISC.tolist()] * 2
    (masks / "1.png").unlink()
    with pytest.raises(ImageError, match=r"1\.png: no mask in"):
        Images(folder, masks)
    with pytest.raises(GpuvisError, match="1 masks for 5 images"):
        Images(ARRAYS, [DISC])


def test_one_mask_does_not_serve_two_images(tmp_path):
    (tmp_path / "images").mkdir()
    for label in ("cup", "pear"):
        save(tmp_path / "images" / label, ARRAYS[:1])
    with pytest.raises(ImageError, match="fits 2 images"):
        Images(tmp_path / "images", save(tmp_path / "m", [DISC]))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (torch.full((1, 1, 4, 4), torch.nan), "NaN"),
        (np.full((4, 4), np.inf), "NaN or infinite"),
        (ARRAYS[0].astype(float), r"scale them to 0\.\.1"),
        (ARRAYS[0].astype(int), "convert them to uint8"),
        (torch.from_numpy(ARRAYS[0]), r"tensors as \(C, H, W\)"),
        (np.zeros((0, 4)), "4 x 0"),
        ([None], "not NoneType"),
        ("gone.png", "gone.png: no such file"),
    ],
)
def test_bad_input_names_its_cause(device, image, cause):
    with pytest.raises(ImageError, match=cause):
        list(Images(image).batches(device))


def test_the_callers_pixels_are_left_alone(device):
    tensor = torch.rand(2, 4, 12, 16, generator=torch.Generator().manual_seed(0)).to(device)
    before = tensor.clone()
    for form in (tensor, list(tensor)):
        by_index(Images(form), device, max_side=8, crop=True)
        by_index(Images(form), device)
    assert torch.equal(tensor, before)

import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from features.scenes import blob, pasted, pose, texture
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import camera

import gpuvis as gv
from gpuvis.core import device as devices
from gpuvis.core.counting import OperationCount
from gpuvis.features import Keypoints, ScaleSpace
from gpuvis.features.descriptor import PATCH_RADIUS, sift_descriptors
from gpuvis.features.dog import dog_keypoints
from gpuvis.features.geometry import stretch


@pytest.fixture(scope="module")
def sift(device):
    return gv.SIFT().to(device)


def right_matches(first, second, where):
    matches = gv.match_descriptors(first[1], second[1], mutual=False).numpy()
    moved = np.c_[first[0], np.ones(len(first[0]))] @ where.T
    moved = moved[:, :2] / moved[:, 2:] if len(where) == 3 else moved
    misses = moved[matches["first"]] - second[0][matches["second"]]
    return int((np.hypot(*misses.T) < 3).sum())


def plain(features):
    return features.xy.cpu().numpy(), features.descriptors


def opencv(image):
    points, descriptors = cv2.SIFT_create(4096, enable_precise_upscale=True).detectAndCompute(
        image, None
    )
    return cv2.KeyPoint_convert(points), descriptors


@pytest.mark.parametrize("sigma", [2, 2.5, 3, 4, 5, 6])
def test_a_blob_is_found_at_its_place_and_size(sift, sigma):
    for found in sift([blob(30, 34, sigma), 1 - blob(30, 34, sigma)]):
        assert found.xy[0].tolist() == pytest.approx([30, 34], abs=0.05)
        assert found.sigma[0].item() == pytest.approx(0.9 * sigma, rel=0.1)
        assert len(found.xy.unique(dim=0)) == 1


@given(st.floats(28, 36), st.floats(28, 36), st.floats(2, 5))
def test_places_are_refined_between_pixels(sift, x, y, sigma):
    assert sift(blob(x, y, sigma))[0].xy[0].tolist() == pytest.approx([x, y], abs=0.04 * sigma)


def test_extrema_are_those_of_a_plain_search(device):
    image = torch.from_numpy(texture(0, 45, 61))[None, None] / 255
    pyramid = ScaleSpace(octaves=1).to(device)(image)
    dog = pyramid.octaves[0].dog()[0].abs().cpu().numpy()
    expected = [
        (x + 1, y + 1)
        for s, y, x in np.ndindex(*np.subtract(dog.shape, 2))
        if dog[s + 1, y + 1, x + 1] == dog[s : s + 3, y : y + 3, x : x + 3].max()
    ]
    points, _ = dog_keypoints(pyramid, 1e-6, 1e6)
    apart = np.abs(points.xy.cpu().numpy()[:, None] - np.array(expected)).max(2)
    assert len(points) >= 0.9 * len(expected) > 5
    assert apart.min(1).max() <= 1.5


def test_low_contrast_and_edges_are_rejected(sift):
    assert len(sift(0.05 * blob(30, 34, 3))[0]) == 0
    assert len(gv.SIFT(contrast=0.005)(0.05 * blob(30, 34, 3))[0]) > 0
    ridge = blob(64, 64, 8, 128, stretch=16, angle=0.4)
    assert len(sift(ridge)[0]) == 0
    assert len(gv.SIFT(edge_ratio=1000)(ridge)[0]) > 0


def test_a_point_gets_each_strong_orientation(sift):
    found = sift(blob(32, 32, 3, stretch=1.8))[0]
    angles = found.angle[(found.xy - 32).norm(dim=1) < 0.1].sort().values
    assert angles.tolist() == pytest.approx([-math.pi / 2, math.pi / 2], abs=0.1)


@pytest.mark.parametrize(("degrees", "scale"), [(90, 1), (35, 0.7), (200, 1.4)])
@pytest.mark.parametrize(("space", "share"), [(None, 0.8), (ScaleSpace(upsample=True), 1)])
def test_about_as_many_right_matches_as_opencv(device, degrees, scale, space, share):
    sift, first = gv.SIFT(scale_space=space).to(device), camera()[60:300, 130:370]
    where = pose(first, (150, 150), degrees, scale)
    second = pasted(texture(2, 300, 300), first, where)
    theirs = right_matches(opencv(first), opencv(second), where)
    assert right_matches(*map(plain, sift([first, second])), where) >= share * theirs > 50


def test_more_right_matches_than_opencv_on_photographs(sift, data):
    images = [cv2.imread(str(data / f"oxford/boat/img{n}.jpg"), 0) for n in (1, 3)]
    where = np.loadtxt(data / "oxford/boat/H1to3p")
    theirs = right_matches(*map(opencv, images), where)
    assert right_matches(*map(plain, sift(images)), where) >= theirs


def test_descriptors_agree_with_opencv_at_its_keypoints(device):
    image = texture(3)
    points, theirs = cv2.SIFT_create(enable_precise_upscale=True).detectAndCompute(image, None)
    ours = gv.SIFT(root=False).to(device).describe(image, Keypoints.from_opencv(points))[0]
    assert F.cosine_similarity(ours.descriptors.cpu(), torch.from_numpy(theirs)).median() > 0.97


def test_descriptor_agrees_with_a_loop_over_gradients(device):
    patch = texture(4, 13, 13) / 255
    expected = np.zeros((4, 4, 8))
    for row, column in np.ndindex(11, 11):
        dx = patch[row + 1, column + 2] - patch[row + 1, column]
        dy = patch[row + 2, column + 1] - patch[row, column + 1]
        x, y = (np.array([column, row]) - 5) / 6 * PATCH_RADIUS
        down, across = (np.maximum(0, 1 - abs(v / 3 + 1.5 - np.arange(4))) for v in (y, x))
        apart = (math.atan2(-dy, dx) / (math.pi / 4) - np.arange(8) + 4) % 8 - 4
        weight = math.hypot(dx, dy) * math.exp(-(x * x + y * y) / (2 * 6**2))
        expected += weight * np.einsum("i,j,k", down, across, np.maximum(0, 1 - abs(apart)))
    expected = np.minimum(expected.ravel(), 0.2 * np.linalg.norm(expected))
    patches = torch.tensor(patch[None], dtype=torch.float32, device=device)
    usual, root = (sift_descriptors(patches, root)[0].cpu() for root in (False, True))
    assert np.allclose(usual, expected / np.linalg.norm(expected), atol=0.015)
    assert torch.allclose(root.square(), usual / usual.sum(), atol=1e-6)


def test_images_without_keypoints_give_empty_tables(sift):
    faint = np.random.default_rng(0).integers(127, 129, (80, 80), np.uint8)
    tiny = [np.full(shape, 200, np.uint8) for shape in ((1, 1), (2, 300), (80, 80))]
    found = sift([*tiny, faint, texture(0, 80, 80)])
    assert [len(f) > 0 for f in found] == [False, False, False, False, True]
    assert found[0].xy.shape == (0, 2)
    assert found[0].descriptors.shape == (0, 128)
    assert len(sift([])) == 0


@pytest.mark.parametrize("cell", [1, 2, 4, 7])
def test_a_checkerboard_stays_within_max_features(device, cell):
    board = (np.indices((128, 128)) // cell).sum(0) % 2 * 1.0
    found = gv.SIFT(100).to(device)(board)[0]
    assert len(found) <= 100
    assert all(column.isfinite().all() for column in found.columns().values())


def test_max_features_keeps_the_first_rows(sift, device):
    few, many = gv.SIFT(50).to(device)(texture(0))[0], sift(texture(0))[0]
    assert torch.equal(few.xy, many.xy[:50])


def test_uint8_is_as_float_and_nan_is_refused(sift):
    whole, floats = sift([texture(0), texture(0).astype(np.float32) / 255])
    # CUDA divides by 255 one bit differently, which can move a vote to the next orientation bin.
    assert (whole.descriptors - floats.descriptors).norm(dim=1).quantile(0.95) < 1e-3
    with pytest.raises(gv.GpuvisError, match="NaN"):
        sift(np.full((40, 40), np.nan))


@pytest.mark.parametrize("affine", [False, True])
def test_a_result_does_not_depend_on_its_batch(device, affine):
    stage = gv.SIFT(affine=affine).to(device)
    images = [texture(0, 90, 70), texture(1), texture(2, 70, 95), texture(3, 90, 70) // 4]
    for together, image in zip(stage(images), images, strict=True):
        alone = stage(image)[0]
        assert torch.allclose(together.xy, alone.xy, atol=1e-3)
        assert (together.descriptors * alone.descriptors).sum(1).min() > 0.999


def test_small_chunks_give_the_same_features(sift, monkeypatch):
    images = [texture(seed, 96, 96) for seed in range(3)]
    whole = sift(images).rows
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 50_000)
    assert torch.allclose(sift(images, batch_size=3).rows.xy, whole.xy)


def test_mixed_sizes_share_batches_of_the_asked_size(sift):
    images = [texture(0, 40 + n, 64 - n) for n in range(5)]
    batches = [batch.index.tolist() for batch, _ in sift.stream(images, batch_size=2)]
    assert sorted(map(len, batches)) == [1, 2, 2]
    for found, image in zip(sift(images), images, strict=True):
        assert (found.xy.cpu() <= torch.tensor(image.shape[::-1]) - 1).all()


def test_keypoints_lie_inside_the_mask(sift):
    mask = np.zeros((160, 200), bool)
    mask[40:120, 100:] = True
    x, y = sift([texture(0)], masks=[mask])[0].xy.round().long().cpu().T
    assert len(x) > 30
    assert mask[y, x].all()


def test_a_reduced_image_keeps_its_coordinates(device):
    stage, image = gv.SIFT(max_side=100).to(device), blob(210, 130, 12, side=400)
    found = stage(image)[0]
    assert found.xy[0].tolist() == pytest.approx([210, 130], abs=0.5)
    assert found.sigma[0].item() == pytest.approx(0.9 * 12, rel=0.2)
    assert torch.allclose(stage.describe(image, found)[0].descriptors, found.descriptors, atol=0.02)


def test_describing_detected_keypoints_repeats_their_descriptors(sift):
    images = [texture(0), np.zeros((9, 9)), texture(1, 70, 90)]
    found = sift(images)
    again = sift.describe(images, found)
    assert torch.equal(again.owner, found.owner)
    assert torch.allclose(again.rows.descriptors, found.rows.descriptors, atol=1e-3)


def test_dense_is_describe_on_a_grid(sift):
    image = texture(0, 40, 50)
    grid = [(x, y) for y in range(8, 40, 16) for x in range(8, 50, 16)]
    dense, given = sift.dense(image, 16, 2.5)[0], sift.describe(image, Keypoints.at(grid, 2.5))[0]
    assert torch.equal(dense.xy, given.xy)
    assert torch.allclose(dense.descriptors, given.descriptors, atol=1e-4)
    assert len(sift.dense(image, 500)[0]) == 0


def test_a_flat_region_has_a_descriptor_of_zeros(sift):
    found = sift.describe(np.full((70, 90), 0.7), Keypoints.at([(30, 30), (0, 69)], [2, 9], 0.3))
    assert not found.rows.descriptors.any()


def test_patches_are_the_grey_values_of_the_region(device):
    ramp = np.tile(np.arange(100) / 100, (80, 1))
    found = gv.SIFT(patch_size=3).to(device).describe(ramp, Keypoints.at([(50, 40)], 1))[0]
    assert found.descriptors[0].tolist() == pytest.approx([0.44, 0.5, 0.56] * 3, abs=1e-3)


@pytest.mark.parametrize("degrees", [30, -30])
def test_affine_shape_of_a_faint_long_blob(device, degrees):
    image = 0.5 + 0.1 * blob(48, 48, 5, 96, stretch=2, angle=math.radians(degrees))
    found = gv.SIFT(affine=True, contrast=0.02).to(device)(image)[0]
    longest = torch.linalg.svd(found.axes[0]).U[:, 0]
    assert stretch(found.axes[0]).item() == pytest.approx(2, abs=0.15)
    assert math.degrees(math.atan(longest[1] / longest[0])) == pytest.approx(degrees, abs=2)


def test_affine_shape_matches_a_steep_view(sift, device):
    first = texture(5, 240, 240)
    where = pose(first, (80, 160), 20, 1.2, squeeze=0.45)
    images = [first, pasted(np.zeros((320, 160), np.uint8), first, where)]
    stages = (sift, gv.SIFT(affine=True).to(device))
    usual, shaped = (right_matches(*map(plain, stage(images)), where) for stage in stages)
    assert shaped > max(30, 2 * usual)


def test_conversions(sift):
    from kornia import feature

    found = sift(texture(0))[0].to("cpu")
    back = Keypoints.from_opencv(found.to_opencv())
    assert all(torch.allclose(c, getattr(found, n), atol=1e-4) for n, c in back.columns().items())
    laf = found.to_laf()
    rebuilt = feature.laf_from_center_scale_ori(
        found.xy[None], 6 * found.sigma.view(1, -1, 1, 1), -found.angle.rad2deg().view(1, -1, 1)
    )
    assert torch.allclose(laf, rebuilt, atol=1e-3)
    assert len(Keypoints.from_opencv([])) == 0


def test_results_can_be_changed_and_trained_on(sift):
    (_, found), weight = next(sift.stream(texture(0))), torch.ones(128, requires_grad=True)
    (found.rows.descriptors.mul_(2).cpu() @ weight).sum().backward()
    assert torch.allclose(weight.grad, found.rows.descriptors.sum(0).cpu())


@pytest.mark.parametrize("affine", [False, True])
def test_operations_do_not_grow_with_the_batch(device, monkeypatch, affine):
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 2**40)
    stage, counts = gv.SIFT(40, affine).to(device), []
    images = torch.from_numpy(np.stack([texture(seed, 64, 64) for seed in range(64)]))[:, None]
    for size in (8, 8, 64):
        with OperationCount() as count:
            stage(images[:size])
        counts.append((count.operations, count.syncs))
    assert counts[1] == counts[2]
    assert 0 < counts[2][0] < 3000
    assert 0 < counts[2][1] <= 10


def test_no_tensor_is_made_on_the_default_device():
    stage, image = gv.SIFT(affine=True), texture(0, 75, 83)
    with torch.device("meta"):
        found = stage([image], masks=[image > 0])
        sizes = [len(r.rows) for r in (stage.describe(image, found), stage.dense(image, 40))]
    assert sizes == [len(found.rows), 4]


@pytest.mark.parametrize(
    "call",
    [
        lambda: gv.SIFT(0),
        lambda: gv.SIFT(contrast=-1),
        lambda: gv.SIFT().dense(texture(0), step=0),
        lambda: gv.SIFT().dense(np.zeros((1100, 1100)), step=1),
        lambda: gv.SIFT().describe(texture(0), np.zeros((3, 2))),
        lambda: Keypoints.at([1, 2, 3]),
        lambda: Keypoints.at([(1, 2)], sigma=0),
        lambda: Keypoints.at([(1, math.nan)]),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(gv.GpuvisError):
        call()

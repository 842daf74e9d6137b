"""The scale space, SIFT, matching, object finding and visual words, beside OpenCV and kornia."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case, command, long_case, threaded
from gpuvis.features.blur import TRUNCATE
from gpuvis.features.scale_space import CAMERA_SIGMA, ScaleSpace

FEATURES = 4096
RIGHT_WITHIN = 3  # pixels


def greys(paths: Sequence[Path]) -> list[np.ndarray]:
    return [np.array(Image.open(path).convert("L")) for path in paths]


def photos(setup: Setup) -> list[Path]:
    return sorted(setup.data.glob("photos/*/*.jpg"))


def opencv_sift(images: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each image's (N, 2) places and (N, 128) descriptors."""
    import cv2

    def extract(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, descriptors = cv2.SIFT.create(FEATURES).detectAndCompute(image, None)
        return np.asarray(cv2.KeyPoint.convert(points)), descriptors

    return threaded(extract, images)


def right_matches(scenes: Sequence[Path], views: Sequence[int], found: Sequence[Any]) -> str:
    """Ratio-test matches from each scene's first view to its others that land where they should."""
    right = total = 0
    features = iter(found)
    for scene in scenes:
        xy, descriptors = next(features)
        for view in views[1:]:
            other_xy, others = next(features)
            matches = gv.match_descriptors(descriptors, others, mutual=False).numpy()
            moved = np.c_[xy, np.ones(len(xy))] @ np.loadtxt(scene / f"H1to{view}p").T
            misses = (moved[:, :2] / moved[:, 2:])[matches["first"]] - other_xy[matches["second"]]
            right += int((np.hypot(*misses.T) < RIGHT_WITHIN).sum())
            total += len(misses)
    return f"{right:,} right matches of {total:,}"


def oxford_row(setup: Setup, names: Sequence[str], views: Sequence[int], affine: bool) -> Row:
    scenes = [setup.data / "oxford" / name for name in names]
    images = greys([scene / f"img{view}.jpg" for scene in scenes for view in views])
    stage = gv.SIFT(FEATURES, affine).to(setup.device)

    def quality(found: Any) -> str:
        return right_matches(scenes, views, [(f.xy.cpu().numpy(), f.descriptors) for f in found])

    return Row(
        f"`SIFT({'affine=True' * affine})`, {len(images)} views of {', '.join(names)}",
        Side(lambda: stage(images), quality=quality),
        Side(lambda: opencv_sift(images), "OpenCV", lambda f: right_matches(scenes, views, f)),
    )


def counted_row(setup: Setup, name: str, images: list[np.ndarray]) -> Row:
    stage = gv.SIFT(FEATURES).to(setup.device)
    return Row(
        f"`SIFT()`, {name}",
        Side(lambda: stage(images), quality=lambda found: f"{len(found.rows):,} keypoints"),
        Side(
            lambda: opencv_sift(images),
            "OpenCV",
            lambda found: f"{sum(len(xy) for xy, _ in found):,} keypoints",
        ),
    )


def scale_space_row(setup: Setup, images: list[np.ndarray]) -> Row:
    """Both sides build the same levels, with kernels of the same length."""
    import cv2

    arrays = np.stack(images).astype(np.float32) / 255
    batch, stage = torch.from_numpy(arrays)[:, None].to(setup.device), ScaleSpace().to(setup.device)
    octaves = stage(batch[:1]).octaves

    def with_opencv(image: np.ndarray) -> list[np.ndarray]:
        levels, blur = [], CAMERA_SIGMA
        for octave in octaves:
            for sigma in octave.sigmas:
                if added := math.sqrt(sigma**2 - blur**2) / octave.step:
                    side = 2 * round(TRUNCATE * added) + 1
                    image = cv2.GaussianBlur(
                        image, (side, side), added, borderType=cv2.BORDER_REPLICATE
                    )
                levels.append(image)
                blur = sigma
            image, blur = levels[-3][::2, ::2], octave.sigmas[-3]
        return levels

    def last_mean(level: Any) -> str:
        return f"last level's mean {level.mean():.4f}"

    return Row(
        "`ScaleSpace()`, {0} x {2} x {1}".format(*arrays.shape),
        Side(lambda: stage(batch), quality=lambda p: last_mean(p.octaves[-1].gaussians[0, -1])),
        Side(lambda: threaded(with_opencv, arrays), "OpenCV", lambda p: last_mean(p[0][-1])),
    )


@case
def scale_space(setup: Setup) -> Iterator[Row]:
    yield scale_space_row(setup, greys([setup.data / "oxford/boat/img1.jpg"]))
    yield scale_space_row(setup, greys(sorted(setup.data.glob("eth80/*/*-090-000.*"))[:32]))


@case
def sift(setup: Setup) -> Iterator[Row]:
    yield oxford_row(setup, ("boat", "graf", "leuven"), range(1, 7), affine=False)
    yield oxford_row(setup, ("graf",), (1, 5, 6), affine=True)
    objects = greys(sorted(setup.data.glob("eth80/*/*-090-000.*")))
    yield counted_row(setup, "1 image of 256 x 256", objects[:1])
    yield counted_row(setup, f"{len(objects)} images of 256 x 256", objects)
    yield counted_row(setup, "200 small photographs of mixed sizes", greys(photos(setup)[:200]))
    boat = greys([setup.data / "oxford/boat/img1.jpg"])[0]
    yield counted_row(setup, "1 image of 3,200 x 2,400", [np.tile(boat, (4, 4))[:2400, :3200]])


@long_case
def sift_photographs(setup: Setup) -> Iterator[Row]:
    """A batch of camera pictures must take no more than 4 GB."""
    boat = greys([setup.data / "oxford/boat/img1.jpg"])[0]
    images = [np.tile(boat, (5, 5))[n : n + 3000, :4000].copy() for n in range(16)]
    yield counted_row(setup, "16 images of 12 megapixels", images)


@case
def sift_tensor(setup: Setup) -> Iterator[Row]:
    from kornia.feature import SIFTFeatureScaleSpace

    boat = greys([setup.data / "oxford/boat/img1.jpg"])[0]
    batch = torch.from_numpy(np.stack([boat, boat[::-1]]))[:, None].to(setup.device) / 255
    ours = gv.SIFT(2000).to(setup.device)
    kornia = SIFTFeatureScaleSpace(2000, descriptor_backend="pyramid").to(setup.device)
    yield Row(
        "`SIFT(2000)`, a tensor of 2 x 680 x 850",
        Side(lambda: ours(batch)),
        Side(lambda: kornia(batch), "kornia"),
    )


@case
def matching(setup: Setup) -> Iterator[Row]:
    import cv2

    pair = [setup.data / f"oxford/boat/img{view}.jpg" for view in (1, 2)]
    first, second = (found.descriptors for found in gv.SIFT().to(setup.device)(pair))
    arrays = first.cpu().numpy(), second.cpu().numpy()

    def with_opencv() -> list[Any]:
        pairs = cv2.BFMatcher().knnMatch(*arrays, k=2)
        return [best for best, second in pairs if best.distance < 0.8 * second.distance]

    def quality(matches: Any) -> str:
        return f"{len(matches):,} matches"

    yield Row(
        f"`match_descriptors`, {len(first):,} x {len(second):,}",
        Side(lambda: gv.match_descriptors(first, second, mutual=False), quality=quality),
        Side(with_opencv, "OpenCV", quality),
    )


@case
def find(setup: Setup) -> Iterator[Row]:
    import cv2

    box, scene = setup.data / "box/box.png", setup.data / "box/box_in_scene.png"
    scenes = greys([scene, *photos(setup)[:99]])
    finder = gv.ObjectFinder().to(setup.device).fit(box)
    known_xy, known = opencv_sift(greys([box]))[0]

    def is_in(found: tuple[np.ndarray, np.ndarray]) -> bool:
        pairs = cv2.BFMatcher().knnMatch(found[1], known, k=2) if len(found[0]) else []
        good = [best for best, second in pairs if best.distance < 0.8 * second.distance]
        if len(good) < finder.min_matches:
            return False
        ends = known_xy[[m.trainIdx for m in good]], found[0][[m.queryIdx for m in good]]
        return cv2.estimateAffine2D(*ends)[1].sum() >= finder.min_matches

    def quality(answers: Sequence[Any]) -> str:
        return f"{'found' if answers[0] else 'missed'}, {sum(map(bool, answers[1:]))} false"

    yield Row(
        "`ObjectFinder`, 1 object, in 1 of 100 scenes",
        Side(lambda: list(finder(scenes)), quality=quality),
        Side(lambda: threaded(is_in, opencv_sift(scenes)), "OpenCV (SIFT, RANSAC)", quality),
    )
    options = ("-o", setup.scratch / "found", "--device", setup.device)
    yield Row(
        "`gpuvis find`, 1 object, 1 scene, with start-up",
        Side(command(sys.executable, "-m", "gpuvis", "find", box, scene, *options)),
    )


@case
def words(setup: Setup) -> Iterator[Row]:
    images = greys(photos(setup)[:200])

    def with_peers() -> Any:
        import faiss

        found = [descriptors for xy, descriptors in opencv_sift(images) if len(xy)]
        model = faiss.Kmeans(128, 256, niter=12, max_points_per_centroid=10**6)
        model.train(np.vstack(found))
        return model.centroids

    yield Row(
        "`VisualWords(256).fit`, 200 photographs",
        Side(lambda: gv.VisualWords(256).to(setup.device).fit(images)),
        Side(with_peers, "OpenCV and faiss"),
    )

"""Template matching and dense block matching."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case, threaded
from gpuvis.blocks import Hits
from gpuvis.core.detections import BatchDetections

SEARCH = 64  # disparities


def grey(setup: Setup, pattern: str, count: int = 1) -> np.ndarray:
    """(count, H, W) pictures, evenly spread over those that match."""
    paths = sorted(setup.data.glob(pattern))
    chosen = paths[:: len(paths) // count][:count]
    return np.stack([np.array(Image.open(path).convert("L")) for path in chosen])


def on_device(setup: Setup, images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images)[:, None].to(setup.device)


def score_row(setup: Setup, images: np.ndarray, count: int, side: int) -> Row:
    """Templates are cut from the first image, along its diagonal."""
    import cv2

    height, width = images.shape[1:]
    places = [(height // 3 + 4 * n, width // 3 + 4 * n) for n in range(count)]
    templates = np.stack([images[0, y : y + side, x : x + side] for y, x in places])
    batch, wanted = on_device(setup, images), on_device(setup, templates)

    def with_opencv(image: np.ndarray) -> list[np.ndarray]:
        return [cv2.matchTemplate(image, one, cv2.TM_CCOEFF_NORMED) for one in templates]

    def found(scores: torch.Tensor) -> str:
        best = [divmod(int(one.argmax()), one.shape[1]) for one in scores[0]]
        return f"{sum(a == b for a, b in zip(best, places, strict=True))} of {count} found"

    return Row(
        f"`match_template`, {len(images)} x {width} x {height} by {count} x {side} x {side}",
        Side(lambda: gv.match_template(batch, wanted), quality=found),
        Side(lambda: threaded(with_opencv, images), "OpenCV", found),
    )


@case
def match_template(setup: Setup) -> Iterator[Row]:
    objects, wall = grey(setup, "eth80/*/*-090-090.*", 40), grey(setup, "oxford/graf/img3.*")
    yield score_row(setup, objects[:4], 12, 32)
    yield score_row(setup, objects, 12, 32)
    yield score_row(setup, wall, 1, 48)
    yield score_row(setup, np.array(Image.fromarray(wall[0]).resize((4000, 3000)))[None], 4, 96)


def search_row(setup: Setup, count: int) -> Row:
    """A part of a picture, at `count` angles, in that picture turned by 45 degrees."""
    import cv2

    wall, degrees = grey(setup, "oxford/graf/img1.*")[0], range(0, 360, 360 // count)
    template, centre = wall[280:344, 370:434].copy(), (401.5, 311.5)
    scene = cv2.warpAffine(wall, cv2.getRotationMatrix2D(centre, -45, 1), wall.shape[::-1])
    matcher = gv.TemplateMatcher(angles=np.radians(degrees)).to(setup.device).fit(template)

    def with_opencv(angle: int) -> tuple[float, np.ndarray]:
        turned, mask = (
            np.array(Image.fromarray(layer).rotate(-angle, Image.Resampling.BILINEAR, expand=True))
            for layer in (template, np.full_like(template, 255))
        )
        weights = mask if angle % 90 else None
        scores = cv2.matchTemplate(scene, turned, cv2.TM_CCOEFF_NORMED, mask=weights)
        _, best, _, corner = cv2.minMaxLoc(np.nan_to_num(scores, posinf=0))
        return best, corner + (np.array(turned.shape[::-1]) - 1) / 2

    def error(xy: np.ndarray) -> str:
        return f"{np.hypot(*(xy - centre)):.2f} px off"

    def first_hit(found: BatchDetections[Hits]) -> str:
        return error(found[0].xy[0].numpy(force=True))

    return Row(
        f"`TemplateMatcher`, 64 x 64 at {count} angles in 800 x 640",
        Side(lambda: matcher(scene), quality=first_hit),
        Side(
            lambda: max(threaded(with_opencv, degrees), key=lambda hit: hit[0])[1], "OpenCV", error
        ),
    )


@case
def template_matcher(setup: Setup) -> Iterator[Row]:
    for count in (8, 24, 72):
        yield search_row(setup, count)


def stereo_row(setup: Setup, name: str, pair: list[np.ndarray], truth: np.ndarray) -> Row:
    """Neither side abstains. The columns that the search cannot reach are left out."""
    import cv2

    matcher = gv.BlockMatcher(dx=(1 - SEARCH, 0), dy=(0, 0)).to(setup.device)
    peer = cv2.StereoBM.create(SEARCH, 9)
    peer.setUniquenessRatio(0)
    peer.setTextureThreshold(0)
    known = np.isfinite(truth) & (truth > 0) & (np.arange(truth.shape[1]) >= SEARCH)

    def bad(disparity: np.ndarray) -> str:
        return f"{(np.abs(disparity - truth) > 1)[known].mean():.1%} over 1 px off"

    return Row(
        f"`BlockMatcher`, {name}, {truth.shape[1]} x {truth.shape[0]}, {SEARCH} disparities",
        Side(lambda: -matcher(*pair).displacement[0, 0].numpy(force=True), quality=bad),
        Side(lambda: peer.compute(*pair) / 16, "OpenCV StereoBM", bad),
    )


@case
def block_matcher(setup: Setup) -> Iterator[Row]:
    from skimage import data

    *colours, truth = data.stereo_motorcycle()
    pair = [np.array(Image.fromarray(image).convert("L")) for image in colours]
    yield stereo_row(setup, "Middlebury motorcycle", pair, truth)
    *pair, truth = (grey(setup, f"stereo/{name}.png")[0] for name in ("im2", "im6", "disp2"))
    yield stereo_row(setup, "Middlebury cones", pair, truth / 4)

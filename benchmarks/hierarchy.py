"""The hierarchy's stages, on ETH-80 objects. No other library has them, so there is no peer."""

from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.harness import Row, Setup, Side, case
from gpuvis.core import Images
from gpuvis.hierarchy import Hierarchy, Poses

SIDE = 96  # pixels, as the categorizer's canvas


def canvases(setup: Setup, count: int) -> Tensor:
    """(count, 1, SIDE, SIDE) masked objects, from all over the collection."""
    paths = sorted(setup.data.glob("eth80/*/*-*.*"))
    images = Images(paths[:: len(paths) // count][:count])
    return torch.cat([batch.grey() for batch in images.batches(setup.device, max_side=SIDE)])


@case
def hierarchy(setup: Setup) -> Iterator[Row]:
    pictures = canvases(setup, 512)
    images, fast = pictures[1::8], Hierarchy().to(setup.device)
    yield Row("`RegionDetector()`, 64 canvases", Side(lambda: fast.regions(images)))
    yield Row("`Hierarchy().fit`, 512 prototypes", Side(lambda: fast.fit(pictures)))

    fast.fit(pictures)
    candidates = torch.arange(256, device=setup.device).view(64, 4) * 2
    matches = fast(images, candidates)
    yield Row("`Hierarchy()`, 64 images x 4 prototypes", Side(lambda: fast(images, candidates)))
    yield Row("`Poses()`, of those matches", Side(lambda: Poses()(matches)))

    paper = Hierarchy.paper().to(setup.device).fit(pictures[::64])
    yield Row("`Hierarchy.paper()`, 8 images x 8 prototypes", Side(lambda: paper(images[::8])))

"""The network of similarities in a collection: which pictures resemble each other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuvis.categorize.decide.weights import FORBIDDEN, WeightTable
from gpuvis.categorize.fitting import described_prototypes
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.gallery import Gallery
from gpuvis.core.images import Images
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError

MAX_IMAGES = 20_000  # every pair is correlated once, so that part of the time grows with the square
LOOKALIKE = 0.8  # as high as two very similar objects of one category score
LOOKALIKES_EACH = 4  # at most, for one prototype


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Table):
    """The K pictures that each of N resembles most, the nearest first.

    Attributes:
        other: (N, K) their numbers.
        distance: (N, K) in nats; `FORBIDDEN` for filler.
    """

    other: Tensor
    distance: Tensor


@dataclass(frozen=True)
class Lookalike:
    """Two prototypes, by their numbers, and the score of one with the other."""

    first: int
    second: int
    score: float


def check_size(images: Images) -> None:
    """Refuses a collection that is too large."""
    if len(images) > MAX_IMAGES:
        raise GpuvisError(
            f"{len(images):,} images are more than can be compared with each other "
            f"({MAX_IMAGES:,}); split the collection"
        )


def collection_gallery(
    flow: Flow, images: Images, weights: WeightTable, batch_size: int | None = None
) -> Gallery:
    """The images as prototypes, each of a category of its own."""
    gallery = Gallery.joined(described_prototypes(flow, images, batch_size))
    return replace(
        gallery, category=torch.arange(len(gallery), device=gallery.size.device), weights=weights
    )


def distances_within(
    flow: Flow, images: Images, gallery: Gallery, batch_size: int | None = None
) -> Iterator[Tensor]:
    """Yields (B, P) distances of the gallery's own images to those of other categories."""
    done = 0
    for located in flow.locator.chunks(images, batch_size):
        own = gallery.category[done : done + len(located.views), None]
        barred = FORBIDDEN * ((own == gallery.category) | ~gallery.evidence)
        yield flow(located, gallery, barred).distances().clamp_(max=FORBIDDEN)
        done += len(own)


def neighbours(
    flow: Flow, images: Images, gallery: Gallery, count: int, batch_size: int | None = None
) -> Neighbours:
    """The `count` nearest of each image; see `distances_within`."""
    nearest = (
        d.topk(min(count, len(gallery)), largest=False)
        for d in distances_within(flow, images, gallery, batch_size)
    )
    return Neighbours.cat([Neighbours(other, distance) for distance, other in nearest])


def lookalikes(flow: Flow, images: Images, gallery: Gallery, least: float) -> list[Lookalike]:
    """The pairs of prototypes of different categories that score at `least` this, closest first."""
    near = neighbours(flow, images, gallery, LOOKALIKES_EACH)
    scores = flow.calibration.scores(near.distance, gallery.weights)
    own, slot = ((scores >= least) & (near.distance < FORBIDDEN)).nonzero().T
    columns = (scores[own, slot], own, near.other[own, slot])
    found: dict[tuple[int, int], float] = {}
    for score, a, b in sorted(zip(*(c.tolist() for c in columns), strict=True), reverse=True):
        found.setdefault((min(a, b), max(a, b)), score)
    return [Lookalike(*pair, score) for pair, score in found.items()]


def most_representative(other: Tensor, likeness: Tensor, covered: Tensor, count: int) -> Tensor:
    """Greedy facility location: `count` pictures, such that every picture is like one of them.

    Args:
        other, likeness: (N, K) each picture's neighbours, itself among them, and how like them it is.
        covered: (N,) how like a labelled picture each already is.
        count: at most N.
    """
    chosen, taken = [], torch.zeros_like(covered)
    for _ in range(count):
        gains = (likeness - covered[:, None]).clamp_(min=0)
        best = taken.index_add(0, other.flatten(), gains.flatten()).argmax(0, keepdim=True)
        covered = covered.maximum((likeness * (other == best)).amax(1))
        taken.index_fill_(0, best, -torch.inf)
        chosen.append(best)
    return torch.cat(chosen)

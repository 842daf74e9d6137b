"""The network of similarities in a collection: which pictures resemble each other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from gpuvis.categorize.decide.decider import lead_of
from gpuvis.categorize.decide.propagation import Propagation
from gpuvis.categorize.decide.weights import FORBIDDEN, WeightTable
from gpuvis.categorize.fitting import described_prototypes, with_rivals
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.result import Result
from gpuvis.core.images import Images
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError

MAX_IMAGES = 20_000  # every pair is correlated once, so that part of the time grows with the square
LOOKALIKE = 0.8  # as high as two very similar objects of one category score
COVERED_BY = 48  # nearest neighbours of an image, among which `suggest` seeks its representative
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


@dataclass(frozen=True)
class Network:
    """N images, which are matched with each other as if they were prototypes.

    Attributes:
        gallery: made of the images. Those of one category are not compared.
    """

    flow: Flow
    images: Images
    gallery: Gallery
    batch_size: int | None = None

    @classmethod
    def of(cls, flow: Flow, images: Images, weights: WeightTable, batch_size: int | None) -> Self:
        """The network in which each image is a category of its own."""
        check_size(images)
        if not len(images):
            raise GpuvisError("no images; give one or more")
        flow = flow.without(keypoints=True, search=True, hierarchy=True)
        gallery = Gallery.joined(described_prototypes(flow, images, batch_size))
        own = torch.arange(len(gallery), device=gallery.size.device)
        gallery = with_rivals(flow, replace(gallery, category=own, weights=weights), images)
        return cls(flow, images, gallery, batch_size)

    def distances(self) -> Iterator[Tensor]:
        """Yields the rows of the (N, N) distances in nats; `FORBIDDEN` if not compared."""
        flow, gallery, done = self.flow.without(keypoints=True, search=True), self.gallery, 0
        for located in flow.locator.chunks(self.images, self.batch_size):
            own = gallery.category[done : done + len(located.views), None]
            barred = FORBIDDEN * ((own == gallery.category) | ~gallery.evidence)
            yield flow(located, gallery, barred).distances().clamp(max=FORBIDDEN)
            done += len(own)

    def neighbours(self, count: int) -> Neighbours:
        """The `count` nearest of each image."""
        nearest = (
            rows.topk(min(count, len(self.gallery)), largest=False) for rows in self.distances()
        )
        return Neighbours.cat([Neighbours(other, distance) for distance, other in nearest])

    def scores(self, distances: Tensor) -> Tensor:
        """Distances as scores."""
        scores = self.flow.calibration.scores(distances, self.gallery.weights)
        return scores * (distances < FORBIDDEN)

    def similarity(self) -> Tensor:
        """(N, N) the higher score of the two directions, and 1 on the diagonal."""
        scores = torch.cat([self.scores(rows) for rows in self.distances()])
        return scores.maximum(scores.T).fill_diagonal_(1)

    def propagated(self, result: Result, propagation: Propagation) -> Result:
        """The images' own `result`, after they have shared their evidence."""
        calibration, known = self.flow.calibration, result.score > 0
        near = self.neighbours(2 * propagation.links)
        before = calibration.distances(result.scores, self.gallery.weights)
        after = propagation(before, near.other, near.distance, known)
        gain = calibration.trust["lead"] * (lead_of(after) - lead_of(before))
        confidence = (result.confidence.logit(1e-6) + gain).sigmoid() * known
        return replace(result, scores=self.scores(after) * known[:, None], confidence=confidence)

    def lookalikes(self, least: float) -> list[Lookalike]:
        """The pairs that score at `least` this, closest first."""
        near = self.neighbours(LOOKALIKES_EACH)
        scores = self.scores(near.distance)
        own, slot = ((scores >= least) & (scores > 0)).nonzero().T
        columns = (scores[own, slot], own, near.other[own, slot])
        found: dict[tuple[int, int], float] = {}
        for score, a, b in sorted(zip(*(c.tolist() for c in columns), strict=True), reverse=True):
            found.setdefault((min(a, b), max(a, b)), score)
        return [Lookalike(*pair, score) for pair, score in found.items()]

    def most_representative(self, count: int, covered: Tensor | None) -> list[int]:
        """Greedy facility location: up to `count` images, such that each image is like one of them.

        `covered` is (N,): how like a labelled picture each already is. Blank images are not picked.
        """
        near, shows = self.neighbours(COVERED_BY), self.gallery.evidence
        scores = self.scores(near.distance)
        # An image's likeness to itself counts only as that of its nearest neighbour, not as 1.
        # Otherwise outliers, which nothing else covers, would be picked first.
        other = torch.cat([self.gallery.category[:, None], near.other], 1)
        likeness = torch.cat([scores[:, :1], scores], 1)
        covered = scores[:, -1] if covered is None else covered.maximum(scores[:, -1])
        chosen, taken = [], torch.zeros_like(covered).where(shows, -torch.inf)
        for _ in range(min(count, int(shows.sum()))):
            gains = (likeness - covered[:, None]).clamp_(min=0)
            best = taken.index_add(0, other.flatten(), gains.flatten()).argmax(0, keepdim=True)
            covered = covered.maximum((likeness * (other == best)).amax(1))
            taken.index_fill_(0, best, -torch.inf)
            chosen.append(int(best))
        return chosen

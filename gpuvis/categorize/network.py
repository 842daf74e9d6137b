"""The network of similarities: which canvases resemble each other, and labels that spread."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuvis.categorize.aligned import search_aligned, verify_aligned
from gpuvis.categorize.calibration import calibrated
from gpuvis.categorize.describing import describe_canvases
from gpuvis.categorize.framing import Frames
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.occlusion import nothing_hidden
from gpuvis.categorize.parts import Parts
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError

MAX_IMAGES = 20_000  # every pair is correlated once, so that part of the time grows with the square
EVEN = (0.6, 0.8)  # mean over largest size of the categories, where levelling starts and is full
DOUBT = 0.02  # of the score; over this range a link fades out below the image's best prototype


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Table):
    """The K canvases that each of N resembles most.

    Attributes:
        other: (N, K) their numbers.
        likeness: (N, K) their scores; 0 for filler.
    """

    other: Tensor
    likeness: Tensor

    def returned(self) -> Tensor:
        """(N, K) the likeness that each neighbour lists for the canvas in turn, or 0."""
        own = torch.arange(len(self), device=self.other.device)[:, None, None]
        return (self.likeness[self.other] * (self.other[self.other] == own)).amax(2)


def neighbours(
    parts: Parts, described: Described, group: Tensor, kind: Tensor, count: int
) -> Neighbours:
    """The `count` nearest of each of N canvases, in another (N,) `group` but of its (N,) `kind`."""
    found, count = [], min(count, len(described))
    for at in parts.chunks(len(described), 16 * len(described)):
        images = described.take(at)
        eligible = (group[at, None] != group) & (kind[at, None] == kind)
        guesses = nothing_hidden(len(images), group.device)
        _, candidates = search_aligned(parts, images, guesses, described, eligible, count)
        scores = calibrated(verify_aligned(parts, images, described, candidates), images)
        other = candidates.prototype.unflatten(1, (count, -1))[..., 0]
        found.append(Neighbours(other, scores.unflatten(1, (count, -1)).amax(2)))
    return Neighbours.cat(found)


class Collection:
    """Gathers the descriptions of images while they are categorized."""

    def __init__(self) -> None:
        self._described: list[Described] = []
        self._kinds: list[Tensor] = []
        self._positions: list[Tensor] = []

    def kept(self, parts: Parts, frames: Frames) -> Frames:
        """Takes note of the frames, and returns them."""
        described = describe_canvases(parts, frames)
        self._described.append(replace(described, features=described.features.half()))
        # Objects link to objects, pictures to pictures, and an image with no evidence to none.
        self._kinds.append(frames.masked.long().where(frames.evidence, 2 + frames.index))
        self._positions.append(frames.index)
        return frames

    def neighbours(self, parts: Parts, count: int) -> Neighbours:
        """The `count` nearest of each image, in the images' order."""
        positions, order = torch.cat(self._positions).sort()
        self._described = [Described.cat(self._described)]  # so that two copies are the most
        described = self._described[0].take(order)
        return neighbours(parts, described, positions, torch.cat(self._kinds)[order], count)


class Propagation(Stage):
    """Averages each image's belief in the categories with that of its mutual neighbours.

    Nothing assumes that the categories are equally large. A link counts only if the neighbour is
    about as like the image as its best prototype is, so a rare category is not outvoted.

    Args:
        links: the most neighbours of an image.
        temperature: the lead in score that makes one category e times as likely as another.
        levelling: the share of a category's mean score that is taken off its scores, since a
            typical prototype attracts more images than an odd one. It would hand a large
            category's images to an absent one, so it applies only where all seem about as large.
        steps: rounds of averaging.
    """

    def __init__(
        self, links: int = 7, temperature: float = 0.1, levelling: float = 0.5, steps: int = 20
    ) -> None:
        super().__init__()
        if links < 1 or temperature < 0.02:
            raise GpuvisError("propagation needs 1 or more links and a temperature of 0.02 or more")
        self.links = links
        self.temperature = temperature
        self.levelling = levelling
        self.steps = steps

    def forward(self, scores: Tensor, near: Neighbours) -> Tensor:
        """New (N, categories) scores. Each image's best is as high as its best was."""
        top = scores.amax(1, keepdim=True)
        other, weights = self._links(near, top)
        total = weights.sum(1, keepdim=True)
        belief = own = (self._levelled(scores, top) / self.temperature).softmax(1)
        for _ in range(self.steps):
            belief = (own + (weights[..., None] * belief[other]).sum(1)) / (1 + total)
        spread = top + self.temperature * (belief / belief.amax(1, keepdim=True)).log()
        return spread.clamp_(min=0).where((total > 0) & (top > 0), scores)

    def _links(self, near: Neighbours, top: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, links) neighbours and their weights, which are 0 unless the link is mutual."""
        back = near.returned()
        likeness = ((near.likeness + back) / 2).where(back > 0, near.likeness)
        likeness, order = likeness.topk(min(self.links, likeness.shape[1]))
        kept = Neighbours(near.other.gather(1, order), likeness)
        mutual = (kept.returned() > 0) & (likeness > 0)
        return kept.other, mutual * ((likeness - top) / DOUBT).sigmoid()

    def _levelled(self, scores: Tensor, top: Tensor) -> Tensor:
        members = (scores / self.temperature).softmax(1) * (top > 0)
        sizes = members.sum(0).clamp(min=1e-6)
        typical = (members * scores).sum(0) / sizes
        even = ((sizes.mean() / sizes.max() - EVEN[0]) / (EVEN[1] - EVEN[0])).clamp(0, 1)
        return scores - self.levelling * even * typical

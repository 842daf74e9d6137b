"""`Propagation`: pictures that resemble each other share their evidence."""

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError

OWN = 2.0  # links that an image's own evidence is worth
FADE = 0.5  # nats over which a link fades out as the neighbour gets further than the best prototype
BALANCE = 0.8  # times `levelling`: the power with which categories' sizes are evened out
BALANCE_STEPS = 5
EVEN = (0.7, 0.85)  # `_evenness` at which levelling starts, and at which it is full


class Propagation(Stage):
    """Averages each image's belief in the categories with that of its mutual neighbours.

    Labels would drain into a few prototypes that are near to everything. Levelling holds those
    back, but only as far as the collection looks mixed, so that a really large category keeps its
    images.

    Args:
        links: the most neighbours of an image.
        temperature: the lead in distance, in nats, that makes a category e times as likely.
        levelling: the share of a category's attraction that is taken away. 0 takes none.
        steps: rounds of averaging.
    """

    def __init__(
        self, links: int = 5, temperature: float = 0.7, levelling: float = 0.5, steps: int = 20
    ) -> None:
        super().__init__()
        if links < 1 or temperature < 0.02 or not 0 <= levelling <= 1:
            raise GpuvisError(
                "propagation needs 1 or more links, a temperature of 0.02 or more, and a "
                "levelling in 0..1"
            )
        self.links = links
        self.temperature = temperature
        self.levelling = levelling
        self.steps = steps

    def forward(self, distances: Tensor, other: Tensor, apart: Tensor, known: Tensor) -> Tensor:
        """New (N, C) distances to the categories. Each image's least stays as it was.

        Args:
            distances: (N, C) in nats.
            other, apart: (N, K) each image's nearest images, and their distances.
            known: (N,) False for images without a match, which take no part.
        """
        least = distances.amin(1, keepdim=True)
        other, weights = self._links(other, apart, least)
        weights = weights * (known[:, None] & known[other])
        odds, counted = (least - distances) / self.temperature, known[:, None].float()
        levelling = self.levelling * _evenness((odds.softmax(1) * counted).sum(0))
        odds = odds - levelling * (odds * counted).sum(0) / counted.sum().clamp(min=1)
        belief = own = _balanced(odds, counted, BALANCE * levelling).softmax(1)
        total = OWN + weights.sum(1, keepdim=True)
        for _ in range(self.steps):
            belief = (OWN * own + (weights[..., None] * belief[other]).sum(1)) / total
        odds = _balanced(belief.clamp(min=1e-30).log(), counted, BALANCE * levelling)
        return least + self.temperature * (odds.amax(1, keepdim=True) - odds)

    def _links(self, other: Tensor, apart: Tensor, least: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, links) neighbours and their weights, which are 0 unless the link is mutual."""
        own = torch.arange(len(other), device=other.device)[:, None, None]
        back = apart[other].where(other[other] == own, torch.inf).amin(2)
        apart = ((apart + back) / 2).where(back.isfinite(), apart)
        apart, order = apart.topk(min(self.links, apart.shape[1]), largest=False)
        other = other.gather(1, order)
        return other, (other[other] == own).any(2) * ((least - apart) / FADE).sigmoid()


def _evenness(sizes: Tensor) -> Tensor:
    """1 where these (C,) sizes of categories are alike, and 0 where a few are large."""
    shares = sizes / sizes.sum().clamp(min=1e-6)
    effective = torch.special.entr(shares).sum().exp() / len(sizes)
    return ((effective - EVEN[0]) / (EVEN[1] - EVEN[0])).clamp(0, 1)


def _balanced(odds: Tensor, counted: Tensor, power: Tensor) -> Tensor:
    """(N, C) log odds with the large categories' lowered, by damped steps of Sinkhorn's method."""
    bias = torch.zeros_like(odds[0])
    for _ in range(BALANCE_STEPS):
        sizes = ((odds + bias).softmax(1) * counted).sum(0) + 1
        bias = power * (bias - (sizes / sizes.mean()).log())
    return odds + bias

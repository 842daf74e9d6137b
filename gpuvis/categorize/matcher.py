"""`Matcher`: describes regions, aligns them with the exemplars, and compares them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpuvis.categorize.align.aligner import Aligner
from gpuvis.categorize.compare.comparer import Comparer, tied_size
from gpuvis.categorize.decide.weights import FORBIDDEN, Weights
from gpuvis.categorize.describe.describer import Described, Describer
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.paper import HierarchyPoses
from gpuvis.categorize.selection import least_by, picked
from gpuvis.core.table import Table

COPY = 0.25  # mismatch below which a match begins to prove its region right
WAIVED = ("doubt", "background", "chance", "common", "secondary", "region")
UNVERIFIED = 0.05  # nats by which an estimate at least exceeds every verified distance


@dataclass(frozen=True, eq=False, repr=False)
class Matches(Table):
    """R regions against P prototypes, of which K exemplars were verified for each.

    Attributes:
        distances: (R, P) in nats. That of a prototype which was not verified is an estimate.
        exemplar, distance: (R, K).
        pose, edge: (R, K, 2, 3) and (R, K, 3); see `Candidates`.
        terms: (R, K, T) of which the distance is the weighted sum.
        names: of the terms.
    """

    distances: Tensor
    exemplar: Tensor
    distance: Tensor
    pose: Tensor
    edge: Tensor
    terms: Tensor
    names: tuple[str, ...]


class Matcher(nn.Module):
    """Steps 2 to 4 of the flow. `proposer` adds the poses that the paper's hierarchy finds."""

    def __init__(
        self,
        describer: Describer,
        aligner: Aligner,
        comparer: Comparer,
        proposer: HierarchyPoses | None = None,
    ) -> None:
        super().__init__()
        self.describer, self.aligner, self.comparer = describer, aligner, comparer
        self.proposer = proposer

    def forward(
        self, regions: Regions, described: Described, kind: Kind, gallery: Gallery, prior: Tensor
    ) -> Matches:
        """Matches R regions of one kind.

        Args:
            regions, described, kind: the regions.
            gallery: the prototypes.
            prior: (R, P) nats that steer the shortlist. `FORBIDDEN` rules a prototype out.
        """
        exemplars, weights = gallery.exemplars, Weights(gallery.weights, kind)
        orders = self.describer.orders(described.features)
        category, prior = gallery.category[exemplars.prototype], prior[:, exemplars.prototype]
        barred = FORBIDDEN * (~gallery.comparable(kind) | (prior >= FORBIDDEN))
        unaligned = self.comparer.unaligned(regions, described, exemplars)
        cost = weights.total(unaligned) + barred + prior
        rough, candidates = self.aligner(
            regions, described, orders, exemplars, category, cost, weights
        )
        if self.proposer is not None and kind == Kind.MASKED:
            candidates = self.proposer(regions, exemplars.prototype, candidates)
        aligned = self.comparer(described, orders, exemplars, category, candidates)

        best = weights.total(aligned).argmin(2, keepdim=True)
        chosen = candidates.along_poses(best).map(lambda column: column[:, :, 0])
        terms = {name: values.gather(2, best)[..., 0] for name, values in aligned.items()}
        terms |= {name: values.gather(1, chosen.exemplar) for name, values in unaligned.items()}
        if "size" in terms:
            terms["tied_size"] = tied_size(
                terms["size"], terms["mismatch"], category[chosen.exemplar]
            )
        terms = _waived_for_copies(terms)
        distance = weights.total(terms) + picked(barred, chosen.exemplar)
        estimates = _estimates(rough - prior, distance).scatter_(1, chosen.exemplar, distance)
        return Matches(
            distances=least_by(estimates, exemplars.prototype, len(gallery)),
            exemplar=chosen.exemplar,
            distance=distance,
            pose=chosen.pose,
            edge=chosen.edge,
            terms=torch.stack(list(terms.values()), 2),
            names=tuple(terms),
        )


def _waived_for_copies(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """The better the shapes agree, the less counts what speaks against a region or exemplar."""
    share = (terms["mismatch"] / COPY).clamp(max=1)
    return terms | {name: terms[name] * share for name in WAIVED}


def _estimates(rough: Tensor, verified: Tensor) -> Tensor:
    """(R, E) distances in the order of the `rough` ones, above the (R, K) `verified` ones."""
    worst = verified.where(verified < FORBIDDEN, 0).amax(1, keepdim=True)
    return (rough - rough.amin(1, keepdim=True)).div_(2).add_(worst + UNVERIFIED).maximum(rough)

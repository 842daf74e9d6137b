"""`Comparer`: the terms of the distance between a region and an exemplar."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.align.aligner import Candidates
from gpuvis.categorize.align.occlusion import visible_cells
from gpuvis.categorize.compare.cue import Cue
from gpuvis.categorize.compare.verification import BlockVerifier
from gpuvis.categorize.decide.weights import turn_terms
from gpuvis.categorize.describe.describer import Described
from gpuvis.categorize.describe.exemplars import Exemplars
from gpuvis.categorize.describe.feature_map import sampled
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.pose import turn_of
from gpuvis.categorize.sampling import warped
from gpuvis.core.device import chunks
from gpuvis.features.geometry import stretch

UNRELATED = 0.45  # verified score of unrelated objects, which counts as one more rival
EMPHASIS = 0.7  # raise it to weigh more the blocks that no other category matches
TIE = (0.45, 0.8)  # scores of the second category at which a tie begins, and is complete
MAX_STRETCH = 3.0  # logarithm; a pose that has collapsed gets this


class Comparer(nn.Module):
    """Asks each cue, and verifies the candidates' poses."""

    def __init__(self, verifier: BlockVerifier, cues: Mapping[str, Cue]) -> None:
        super().__init__()
        self.verifier, self.cues = verifier, dict(cues)

    def unaligned(
        self, regions: Regions, described: Described, exemplars: Exemplars
    ) -> dict[str, Tensor]:
        """The (R, E) terms that need no pose."""
        pairs = (rows.descriptors.split(described.widths, 1) for rows in (described, exemplars))
        terms = {
            name: cue(own, theirs)
            for (name, cue), own, theirs in zip(self.cues.items(), *pairs, strict=True)
        }
        shape = len(regions), len(exemplars)
        unlike = (regions.kind[:, None] == Kind.WHOLE) != (exemplars.kind == Kind.WHOLE)
        return terms | {
            "doubt": regions.doubt[:, None] + exemplars.doubt,
            "background": (unlike & ~exemplars.main).float(),
            "secondary": exemplars.secondary.float().expand(shape),
            "chance": exemplars.chance.expand(shape),
            "region": regions.doubt.new_ones(1).expand(shape),
        }

    def forward(
        self,
        described: Described,
        orders: Tensor,
        exemplars: Exemplars,
        category: Tensor,
        candidates: Candidates,
    ) -> dict[str, Tensor]:
        """The (R, K, M) terms that depend on the pose. `category` is (E,)."""
        each = self.verifier.bytes_per_pair * candidates.kept[0].numel()
        verified = [
            self.verifier(*self.aligned(described.take(at), orders, exemplars, candidates.take(at)))
            for at in chunks(len(described), each, orders.device)
        ]
        score, shares = (
            torch.cat(x).unflatten(0, candidates.kept.shape) for x in zip(*verified, strict=True)
        )
        score = score * candidates.kept
        rivals = _rivals(score.amax(2), category[candidates.exemplar[..., 0]])
        stretched = stretch(candidates.pose[..., :2]).log().nan_to_num(MAX_STRETCH, MAX_STRETCH)
        return {
            "shape": (1 - score) / (1 - rivals[:, None, None]),
            "mismatch": 1 - score,
            "common": (shares * exemplars.common[candidates.exemplar]).sum((3, 4)),
            "stretch": stretched,
            **turn_terms(*turn_of(candidates.pose)),
        }

    def aligned(
        self, described: Described, orders: Tensor, exemplars: Exemplars, candidates: Candidates
    ) -> tuple[Tensor, Tensor]:
        """The templates, and the regions under them, as the verifier takes them."""
        cells, pose, rows = (
            self.verifier.cells,
            candidates.pose.flatten(1, 2),
            candidates.exemplar.flatten(),
        )
        features = sampled(described.features, orders, pose, cells)
        support = warped(described.support, pose, cells).transpose(1, 2)
        pair = (
            exemplars.template.index_select(0, rows).float(),
            torch.cat([features, support], 2).flatten(0, 1),
        )
        seen = visible_cells(candidates.edge, candidates.pose, cells).flatten(0, 2)
        # Close rivals are told apart by where they differ, so what others match too counts less.
        emphasis = F.interpolate((1 - exemplars.common[rows, None]) ** EMPHASIS, cells)
        for maps in pair:
            maps.mul_(seen)[:, -1:].mul_(emphasis)
        return pair


def _rivals(score: Tensor, category: Tensor) -> Tensor:
    """(R,) the mean over the categories of their best (R, K) score.

    Round things resemble each other more than animals do, so a score counts against this.
    """
    same = category[..., None] == category[:, None]
    best, share = (score[:, None] * same).amax(2), 1 / same.sum(2)
    return ((best * share).sum(1) + UNRELATED) / (share.sum(1) + 1)


def tied_size(size: Tensor, mismatch: Tensor, category: Tensor) -> Tensor:
    """(R, K) the size's term again, as far as the shape fits a second category too.

    Nails of two lengths differ in nothing else. All arguments are (R, K).
    """
    best = category.gather(1, mismatch.argmin(1, keepdim=True))
    second = 1 - mismatch.where(category != best, 1).amin(1, keepdim=True)
    return size * ((second - TIE[0]) / (TIE[1] - TIE[0])).clamp(0, 1)

"""The paper's hierarchy as another way to align, and as another way to compare and decide."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.align.aligner import Candidates
from gpuvis.categorize.decide.decisions import Decisions
from gpuvis.categorize.locate.locator import Locator
from gpuvis.categorize.locate.regions import Regions
from gpuvis.categorize.pose import composed, from_pixels, turn_of
from gpuvis.categorize.prototypes import Prototypes, unusable
from gpuvis.categorize.selection import least_by
from gpuvis.core.device import chunks
from gpuvis.core.images import Images
from gpuvis.features.geometry import determinant, inverted
from gpuvis.hierarchy import Hierarchy, Matches, Poses, Trace
from gpuvis.io.decode import Picture

OUTLINE = 0.3  # see `Regions.colours`; the codebooks in saved models were learned with this
HALF_SCORE = 500  # matches on the top level that score 0.5
# With these two, the mean confidence is within 0.15 of the accuracy on the demo, on ETH-80 and on
# MPEG-7 silhouettes, which they were chosen on.
CHANCE_MATCHES = 0.08  # of the beam's width: matches on the top level that any category may get
COVERAGE_LEAD = 0.04  # in coverage, which makes a category e times as likely
BYTES_PER_PAIR = 2**16  # of the hierarchy's working memory
MAX_AREA = 16.0  # poses that enlarge or reduce the area by a larger factor are dropped


class HierarchyPoses(nn.Module):
    """Adds the poses that the hierarchy finds for each region's first `traced` candidates.

    Without `searched`, they replace the others.
    """

    def __init__(self, hierarchy: Hierarchy, poses: Poses, traced: int, searched: bool) -> None:
        super().__init__()
        self.hierarchy, self.poses, self.traced, self.searched = hierarchy, poses, traced, searched

    def forward(self, regions: Regions, prototype: Tensor, found: Candidates) -> Candidates:
        """The candidates with further poses. `prototype` is (E,) each exemplar's."""
        first = found.map(lambda column: column[:, : self.traced, 0])
        mirrored = determinant(first.pose) < 0
        matches = self.hierarchy(regions.grey(OUTLINE), prototype[first.exemplar], mirrored)
        pose, real = unit_poses(self.poses, matches, regions.canvas.shape[-1])
        more = found.along_poses(found.exemplar.new_zeros(*found.kept.shape[:2], self.poses.count))
        more.kept.zero_()
        more.pose[:, : self.traced], more.kept[:, : self.traced] = (
            pose,
            real * first.kept[..., None],
        )
        return Candidates.cat([found, more], 2) if self.searched else more


class HierarchyDecider(nn.Module):
    """Matches every prototype, and decides by the top level's count or by the coverage."""

    def __init__(self, hierarchy: Hierarchy, poses: Poses, mirror: bool, by_count: bool) -> None:
        super().__init__()
        self.hierarchy, self.poses, self.mirror, self.by_count = hierarchy, poses, mirror, by_count

    def forward(
        self, regions: Regions, evidence: Tensor, category: Tensor
    ) -> tuple[Decisions, Tensor]:
        """Decisions and (B, P, levels) counts, from B regions with (B,) evidence.

        `category` is (P,) each prototype's.
        """
        counts, coverage, mirrored = self.tally(regions)
        top = counts[..., -1]
        scores = (top / (top + HALF_SCORE) if self.by_count else coverage) * evidence[:, None]
        best, prototype = scores.max(1, keepdim=True)
        matches = self.hierarchy(regions.grey(OUTLINE), prototype, mirrored.gather(1, prototype))
        poses = unit_poses(self.poses, matches, regions.canvas.shape[-1])[0]
        (angle, mirrored), found = turn_of(poses[:, 0, 0]), best[:, 0] > 0
        confidence = self._confidence(top.float() if self.by_count else coverage, category) * found
        box, several = regions.boxes() * found[:, None], torch.zeros_like(found)
        return Decisions(scores, confidence, box, angle * found, mirrored & found, several), counts

    def trace(self, region: Regions, prototype: int) -> Trace:
        """The matches of one region with one prototype, as they were counted."""
        tried = torch.full((1, 1), prototype, device=region.owner.device)
        return self.hierarchy(
            region.grey(OUTLINE), tried, self.tally(region)[2].gather(1, tried)
        ).pair(0)

    def tally(self, regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
        """(B, P, levels) counts and (B, P) coverage, the higher of the two mirror images.

        Also (B, P) whether the mirror image has more matches on the top level.
        """
        grey, sides, parts = regions.grey(OUTLINE), 1 + self.mirror, []
        each = BYTES_PER_PAIR * sides * len(regions)
        for at in chunks(len(self.hierarchy.words), each, grey.device):
            pairs = torch.arange(at.start * sides, at.stop * sides, device=grey.device)
            pairs = pairs.expand(len(grey), -1)
            matches = self.hierarchy(grey, pairs // sides, pairs % sides > 0)
            parts.append((matches.counts, matches.coverage))
        counts, coverage = (
            torch.cat(p, 1).unflatten(1, (-1, sides)) for p in zip(*parts, strict=True)
        )
        return counts.amax(2).int(), coverage.amax(2), counts[..., -1].argmax(2) > 0

    def _confidence(self, values: Tensor, category: Tensor) -> Tensor:
        """(B,) the best category's share of the evidence, from (B, P) top counts or coverages.

        Each category, and "none of these", starts with the matches that chance gives. So a few
        matches prove little, even if no other category has any.
        """
        best = F.pad(-least_by(-values, category, int(category.max()) + 1), (0, 1))
        if not self.by_count:
            return (best / COVERAGE_LEAD).softmax(1).amax(1)
        best = best + CHANCE_MATCHES * self.hierarchy.matcher.beam
        return best.amax(1) / best.sum(1)


def extend_hierarchy(
    hierarchy: Hierarchy, locator: Locator, prototypes: Prototypes, codebook_images: Prototypes
) -> None:
    """Has the hierarchy learn those of the prototypes that it does not know yet."""
    known = len(hierarchy.words)
    if known == len(prototypes):
        return

    def canvases(pictures: list[Picture]) -> Tensor:
        return torch.cat(
            [locator.main_regions(some).grey(OUTLINE) for some in locator.chunks(Images(pictures))]
        )

    labels, extra = prototypes.labels[known:], None
    if len(codebook_images):
        uses = [[own == label for own in codebook_images.labels] for label in labels]
        extra = canvases(codebook_images.pictures()), torch.tensor(uses, device=hierarchy.device)
    with hierarchy.restored_on_error():
        hierarchy.add(canvases(prototypes.pictures()[known:]), extra)
        for row in (hierarchy.region_counts == 0).nonzero()[:, 0].tolist():
            raise unusable(prototypes.names[row] or row, prototypes.labels[row])


def unit_poses(poses: Poses, matches: Matches, side: int) -> tuple[Tensor, Tensor]:
    """(B, K, M, 2, 3) poses between canvases of `side` pixels, and (B, K, M) which are real."""
    maps, votes = poses(matches)
    to_unit = from_pixels(side, maps.device)
    maps = composed(to_unit, composed(maps, inverted(to_unit)))
    real = (votes > 0) & (determinant(maps).abs().log().abs() < math.log(MAX_AREA))
    return maps.where(real[..., None, None], torch.eye(2, 3, device=maps.device)), real

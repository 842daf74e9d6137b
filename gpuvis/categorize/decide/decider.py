"""`Decider`: from the evidence on a picture to its scores, its best match and a confidence."""

from torch import Tensor, nn

from gpuvis.categorize.align.refinement import polished
from gpuvis.categorize.decide.calibration import Calibration
from gpuvis.categorize.decide.decisions import Decisions
from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.decide.weights import FORBIDDEN
from gpuvis.categorize.describe.describer import Describer
from gpuvis.categorize.pose import turn_of
from gpuvis.categorize.selection import least_by, least_of_each

MAX_LEAD = 8.0  # nats; a further lead says nothing more
PROOF = 0.25  # each unit of support by keypoints takes this logarithm off a picture's distances


class Decider(nn.Module):
    """Keeps the best region of each picture."""

    def __init__(self, calibration: Calibration, describer: Describer) -> None:
        super().__init__()
        self.calibration, self.describer = calibration, describer

    def forward(self, evidence: Evidence) -> Decisions:
        """Decides on B pictures."""
        distances = evidence.distances()
        if not evidence.rounds:
            return Decisions.none(len(distances), len(evidence.gallery), distances.device)
        region, slot = self.best_matches(evidence)
        angle, mirrored = turn_of(self.poses(evidence, region, slot))
        found = distances.amin(1) < FORBIDDEN
        return Decisions(
            scores=self.scores(evidence),
            confidence=self.calibration.confidence(self.facts(evidence, region, slot)) * found,
            box=evidence.regions.boxes()[region] * found[:, None],
            angle=angle.nan_to_num() * found,
            mirrored=mirrored & found,
            several=evidence.several,
        )

    def scores(self, evidence: Evidence) -> Tensor:
        """(B, P) in 0..1."""
        distances = evidence.distances()
        proven = distances * (-PROOF * evidence.support[:, None]).exp()
        return self.calibration.scores(proven, evidence.gallery.weights) * (distances < FORBIDDEN)

    def best_matches(
        self, evidence: Evidence, among: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each picture's (B,) best region and its match's (B,) slot, `among` (P,) prototypes."""
        distance = evidence.verified_distances()
        if among is not None:
            prototype = evidence.gallery.exemplars.prototype[evidence.matches.exemplar]
            distance = distance + FORBIDDEN * ~among[prototype]
        least, slot = distance.min(1)
        region = least_of_each(least, evidence.regions.owner, len(evidence.prior))
        region = region.clamp_(max=len(least) - 1)
        return region, slot[region]

    def poses(self, evidence: Evidence, region: Tensor, slot: Tensor) -> Tensor:
        """(B, 2, 3) the poses of these matches, refined at full detail."""
        features, matches = evidence.described.features[region], evidence.matches
        templates = evidence.gallery.exemplars.objects(matches.exemplar[region, slot])
        return polished(
            features, self.describer.orders(features), templates, matches.pose[region, slot]
        )

    def facts(self, evidence: Evidence, region: Tensor, slot: Tensor) -> dict[str, Tensor]:
        """The (B,) facts about these matches from which the confidence follows."""
        gallery, matches = evidence.gallery, evidence.matches
        distances = least_by(evidence.distances(), gallery.category, len(gallery))
        return {
            "lead": lead_of(distances),
            "distance": distances.amin(1) / self.calibration.scale(gallery.weights),
            "shape": matches.terms[region, slot, matches.names.index("shape")],
        }


def lead_of(distances: Tensor) -> Tensor:
    """(B,) the log odds of the nearest category against all others, of (B, C) distances."""
    nearest, column = distances.min(1, keepdim=True)
    others = (nearest - distances).scatter_(1, column, -MAX_LEAD)
    return -others.logsumexp(1)

"""`Detector`: proposes regions all over a scene, matches them, and keeps those that are apart."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.decide.decider import Decider
from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.detect.blobs import Blobs
from gpuvis.categorize.detect.objects import MASK_SIDE, Objects
from gpuvis.categorize.detect.scene import Scene
from gpuvis.categorize.detect.suppression import shared_areas, survivors
from gpuvis.categorize.detect.tiles import TileSearch
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.locator import Located
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.locate.windows import Peaks, windows
from gpuvis.categorize.pose import box_under, composed, scale_of, scaling
from gpuvis.categorize.sampling import box_around, warped
from gpuvis.core.device import chunks, numbers
from gpuvis.core.table import Table
from gpuvis.features.geometry import inverted

SETTLED = 0.85  # probability from which a blob is one object, and is not searched
LIKELY = 0.4  # probability from which a proposal is reported
APART = 0.3  # doubt below which a blob is reported although it matches nothing
UNKNOWN = 0.3  # score below which such a blob gets no label
SAME_PEAK = 0.6  # shared area over their union's, from which only the better of two peaks is tried
OVERLAP = 0.45  # share of the smaller one's area that two objects may have in common
LEAST_PEAK = 0.1  # correlation above chance from which a peak is tried
WINDOWS_PER_TILE = 6  # that are tried, on average


@dataclass(frozen=True, eq=False, repr=False)
class Proposals(Table):
    """N matched regions of one scene.

    Attributes:
        scores, confidence, angle, mirrored: see `Decisions`.
        mask: (N, s, s) in 0..1, on the square that (N, 2, 3) `to_original` places.
        facts: (N, F) in the order of `names`.
        probability: (N,) that each is one whole object of the model's categories.
        apart: (N,) whether it lies alone on a surface.
    """

    scores: Tensor
    confidence: Tensor
    angle: Tensor
    mirrored: Tensor
    mask: Tensor
    to_original: Tensor
    facts: Tensor
    probability: Tensor
    apart: Tensor
    names: tuple[str, ...]


class Detector(nn.Module):
    """Blobs on a surface come first. What they leave unexplained gets a sliding search."""

    def __init__(self, flow: Flow, decider: Decider) -> None:
        super().__init__()
        assert flow.search is not None
        self.flow, self.decider = flow, decider
        self.search = TileSearch(flow.search, flow.matcher.describer)

    def forward(self, scene: Scene, gallery: Gallery) -> Proposals | None:
        """The objects of one scene, the best first; None for none."""
        found = self.proposals(scene, gallery)
        return None if found is None else chosen(found)

    def proposals(self, scene: Scene, gallery: Gallery) -> Proposals | None:
        """All that is worth matching in a scene."""
        parts, wanted = [], scene.whole(64)[:, 3:]
        if self.flow.locator.masking is not None:
            blobs = Blobs.of(scene, self.flow.locator.masking)
            settled = torch.zeros_like(blobs.half)
            for at in self._chunks(len(blobs)):
                located = self.flow.locator.as_they_are(blobs.take(at).alone(scene))
                if len(located.objects):
                    evidence = self.flow.matched(
                        Evidence.none(located, gallery, None), located.objects, Kind.MASKED
                    )
                    parts.append(
                        self._judged(evidence, blobs.half[at], torch.zeros_like(settled[at]))
                    )
                    settled[at] = parts[-1].probability
            wanted = blobs.unexplained(scene, settled > SETTLED)
        peaks = self.search(scene, gallery.exemplars, wanted)
        if peaks is not None:
            peaks = _promising(peaks, gallery)
            for at in self._chunks(len(peaks)):
                some = peaks.take(at)
                parts.append(
                    self._judged(
                        self._windows(scene, gallery, some), scale_of(some.pose), some.value
                    )
                )
        return Proposals.cat(parts) if parts else None

    def _chunks(self, count: int) -> list[slice]:
        return [
            at
            for at in chunks(
                count,
                2**18 if self.decider.calibration.device.type == "cpu" else 2**23,
                self.decider.calibration.device,
            )
            if count
        ]

    def _windows(self, scene: Scene, gallery: Gallery, peaks: Peaks) -> Evidence:
        """Matches the window at each peak, as a picture of its own."""
        subject, side = gallery.exemplars.subject[peaks.exemplar], self.flow.locator.framing.side
        regions = windows(scene, torch.zeros_like(peaks.exemplar), peaks.pose, subject, side)
        regions = replace(regions, owner=numbers(len(peaks), subject.device))
        views = scene.crops(regions.canvas, peaks.pose[..., 2], scale_of(peaks.pose))
        located = Located(views, ~views.masked, *[Regions.none(side, subject.device)] * 2)
        return self.flow.matched(Evidence.none(located, gallery, None), regions, Kind.WINDOW)

    def _judged(self, evidence: Evidence, half: Tensor, peak: Tensor) -> Proposals:
        decisions, (row, slot) = self.decider(evidence), self.decider.best_matches(evidence)
        regions, matches = evidence.regions.take(row), evidence.matches
        facts = dict(zip(matches.names, matches.terms[row, slot].unbind(1), strict=True))
        facts |= self.decider.facts(evidence, row, slot) | {
            "peak": peak,
            "half": half,
            "own_doubt": regions.doubt,
        }
        facts["shown"] = (F.adaptive_avg_pool2d(regions.canvas[:, 3], 24) * regions.subject).sum(
            (1, 2)
        ) / regions.subject.sum((1, 2)).clamp(min=1e-6)
        masked, found = regions.kind == Kind.MASKED, decisions.scores.amax(1) > 0
        outline = F.interpolate(regions.subject[:, None], MASK_SIDE, mode="bilinear")
        mask = F.interpolate(regions.canvas[:, 3:], MASK_SIDE, mode="bilinear").where(
            regions.masked, outline
        )
        return Proposals(
            scores=decisions.scores,
            confidence=decisions.confidence,
            angle=decisions.angle,
            mirrored=decisions.mirrored,
            mask=mask[:, 0],
            to_original=regions.to_original,
            facts=torch.stack(list(facts.values()), 1),
            probability=self.decider.calibration.objectness(facts, masked) * found,
            apart=masked & found & (regions.doubt < APART),
            names=tuple(facts),
        )


def chosen(found: Proposals) -> Proposals:
    """The likely proposals and the things that lie apart, less those that overlap a better one."""
    found = found.take(found.probability.argsort(descending=True, stable=True))
    found = found.take((found.probability > LIKELY) | found.apart)
    if not len(found):
        return found
    first, second, shared, area = shared_areas(found.mask, found.to_original)
    clash = shared > OVERLAP * area[first].minimum(area[second])
    return found.take(survivors(first[clash], second[clash], len(found)))


def as_objects(
    found: Proposals,
    gallery: Gallery,
    names: tuple[str, ...],
    size: Tensor,
    least: tuple[float, float],
) -> Objects:
    """The proposals as a user gets them, in an original of this (2,) width and height."""
    score, prototype = found.scores.max(1)
    limits = (size - 0.5).repeat(2)
    box = box_under(found.to_original, box_around(found.mask)).clamp(min=-0.5).minimum(limits)
    stretched = scaling((box[:, 2:] - box[:, :2]) / 2, (box[:, 2:] + box[:, :2]) / 2)
    mask = warped(
        found.mask[:, None], composed(inverted(found.to_original), stretched)[:, None], MASK_SIDE
    )[:, 0, 0]
    confidence = found.confidence * found.probability.where(~found.apart, 1)
    known = (found.probability > LIKELY) | (score > UNKNOWN)
    label = gallery.category[prototype].where(
        known & (score >= least[0]) & (confidence >= least[1]), -1
    )
    objects = Objects(
        names,
        label,
        score,
        box,
        found.angle,
        confidence,
        found.mirrored,
        prototype,
        mask.mul(255).round_().byte(),
        size.round().long().expand(len(found), 2),
    )
    return objects.take(score.argsort(descending=True, stable=True))


def _promising(peaks: Peaks, gallery: Gallery) -> Peaks:
    """The highest distinct peaks."""
    peaks = peaks.take(peaks.value.argsort(descending=True, stable=True)[:4096])
    peaks = peaks.take(peaks.value > LEAST_PEAK)
    if not len(peaks):
        return peaks
    first, second, shared, area = shared_areas(
        gallery.exemplars.subject[peaks.exemplar], peaks.pose
    )
    clash = shared > SAME_PEAK * (area[first] + area[second] - shared)
    return peaks.take(survivors(first[clash], second[clash], len(peaks)))

"""`Flow`: locate, describe, align and compare. Every call of a categorizer goes through here."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from gpuvis.categorize.compare.embedding import Embedding
from gpuvis.categorize.compare.keypoints import KeypointCue, support_of
from gpuvis.categorize.decide.calibration import Calibration
from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.decide.weights import FORBIDDEN
from gpuvis.categorize.describe.describer import Described
from gpuvis.categorize.describe.exemplars import Exemplars
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.clutter import dead_leaves
from gpuvis.categorize.locate.locator import Located, Locator
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.locate.windows import WindowSearch, refined_peaks, windows
from gpuvis.categorize.matcher import Matcher
from gpuvis.categorize.pose import composed
from gpuvis.categorize.selection import least_of_each
from gpuvis.features.geometry import inverted
from gpuvis.features.recognition import KnownFeatures

# Distances are in units of the one that scores 0.5.
CONVINCING = 0.85  # distance that proves a mask right
GOOD = 1.05  # distance below which the sliding search is skipped
CLEAN = 0.22  # doubt below which a mask is clean
ROOMY = 0.8  # of a picture's side; around a smaller canvas, the picture is mostly surface
RECOGNIZED = 1.5  # support by keypoints from which their pose replaces the sliding search
CLUTTER_PICTURES = 8  # on which an exemplar's correlation by chance is measured
EMBEDDED_TURNS = 4


class Flow(nn.Module):
    """Tries masks first, and for pictures that they leave open, ever costlier regions.

    `keypoints`, `search` and `embedding` may be None.
    """

    def __init__(
        self,
        locator: Locator,
        matcher: Matcher,
        calibration: Calibration,
        keypoints: KeypointCue | None,
        search: WindowSearch | None,
        embedding: Embedding | None,
    ) -> None:
        super().__init__()
        self.locator, self.matcher, self.calibration = locator, matcher, calibration
        self.keypoints, self.search, self.embedding = keypoints, search, embedding

    def forward(self, located: Located, gallery: Gallery, prior: Tensor | None = None) -> Evidence:
        """Gathers the evidence on B pictures. `prior` is (B, P); see `Matcher`."""
        evidence = self.matched(self.started(located, gallery, prior), located.objects, Kind.MASKED)
        open_ = located.evidence & (self._least(evidence) > CONVINCING)
        if len(located.parts):
            evidence = self._with_parts(evidence, open_)
            open_ &= ~evidence.several
        if self.keypoints is not None and gallery.has_print:
            evidence = self.with_keypoints(evidence, open_)
        doubt, fill = located.best_masks()
        alone = (doubt < CLEAN) & (fill < ROOMY) & gallery.masked.all()
        open_ &= ~located.views.masked & ~alone & (evidence.support < RECOGNIZED)
        rows = open_.nonzero()[:, 0]
        if not len(rows):
            return evidence
        whole = self.locator.whole_pictures(located.views, rows)
        scenes = self.matcher.describer(whole)
        if gallery.has_unmasked:
            evidence = self.matched(evidence, whole, Kind.WHOLE, scenes)
        cluttered = (self._least(evidence)[rows] > GOOD).nonzero()[:, 0]
        if self.search is None or not len(cluttered):
            return evidence
        regions = self._windows(evidence, rows[cluttered], scenes.features[cluttered])
        return self.matched(evidence, regions, Kind.WINDOW)

    def started(self, located: Located, gallery: Gallery, prior: Tensor | None = None) -> Evidence:
        """What is known before any region is matched."""
        evidence = Evidence.none(located, gallery, prior)
        if self.embedding is None:
            return evidence
        return evidence.with_term("embedding", self.embedding(located.views, gallery.embedding))

    def without(
        self, *, keypoints: bool = False, search: bool = False, hierarchy: bool = False
    ) -> "Flow":
        """This flow, less those steps."""
        steps = None if keypoints else self.keypoints, None if search else self.search
        matcher = self.matcher
        if hierarchy:
            matcher = Matcher(matcher.describer, matcher.aligner, matcher.comparer)
        return Flow(self.locator, matcher, self.calibration, *steps, self.embedding)

    def gallery(self, located: Located) -> Gallery:
        """Makes prototypes of B pictures, each a category of its own, with no weights yet."""
        views, describer = located.views, self.matcher.describer
        regions = self.locator.all_regions(located)
        described = describer(regions)
        exemplars = Exemplars.of(regions, described, self.matcher.comparer.verifier)
        if self.search is not None:
            pictures = dead_leaves(CLUTTER_PICTURES, regions.canvas.shape[-1]).to(views.size.device)
            clutter = describer.features(pictures)
            chance = self.search.chance(clutter, describer.orders(clutter), exemplars)
            exemplars = replace(exemplars, chance=chance)
        main, nothing = regions.take(exemplars.main), views.size[:0]
        keypoints = KnownFeatures(nothing, nothing.view(0, 2, 2), nothing, main.owner[:0])
        textured = torch.zeros_like(views.masked)
        if self.keypoints is not None:
            keypoints, textured = self.keypoints.describe(views.pictures, main)
        embedding = nothing.view(len(views), 1, 0)
        if self.embedding is not None:
            embedding = self.embedding.describe(views, EMBEDDED_TURNS)
        masked, size = main.kind == Kind.MASKED, views.box[:, 2:].contiguous()
        return Gallery(
            main.owner,
            masked,
            textured,
            located.evidence,
            size,
            main.to_original,
            embedding,
            exemplars,
            keypoints,
        )

    def matched(
        self, evidence: Evidence, regions: Regions, kind: Kind, described: Described | None = None
    ) -> Evidence:
        """The evidence after matching these regions too."""
        if not len(regions):
            return evidence
        described = self.matcher.describer(regions) if described is None else described
        prior = (evidence.prior + evidence.picture_distances())[regions.owner]
        matches = self.matcher(regions, described, kind, evidence.gallery, prior)
        return evidence.with_matches(regions, described, matches)

    def _least(self, evidence: Evidence) -> Tensor:
        """(B,) each picture's least distance so far, in units of the one that scores 0.5."""
        return evidence.distances().amin(1) / self.calibration.scale(evidence.gallery.weights)

    def _with_parts(self, evidence: Evidence, open_: Tensor) -> Evidence:
        """Takes the pieces of (B,) pictures' masks for objects, where two match better than all."""
        parts = evidence.located.parts
        tried = self.matched(evidence, parts.take(open_[parts.owner]), Kind.MASKED)
        if tried is evidence:
            return evidence
        regions, described, matches = tried.rounds[-1]
        distance = (matches.distances + tried.picture_distances()[regions.owner]).amin(1)
        better = distance < evidence.distances().amin(1)[regions.owner]
        several = (
            torch.zeros_like(evidence.support).index_add_(0, regions.owner, better.float()) > 1
        )
        rows = several[regions.owner].nonzero()[:, 0]
        evidence = replace(evidence, several=several)
        return evidence.with_matches(regions.take(rows), described.take(rows), matches.take(rows))

    def with_keypoints(self, evidence: Evidence, open_: Tensor) -> Evidence:
        """Adds the keypoints' term for (B,) flagged pictures, and a window at their pose."""
        assert self.keypoints is not None
        views, gallery, rows = evidence.located.views, evidence.gallery, open_.nonzero()[:, 0]
        pictures = [views.pictures[row] for row in rows.tolist()]
        found = self.keypoints(pictures, gallery.keypoints, gallery.size)
        if found is None:
            return evidence
        found = replace(found, scene=rows[found.scene])
        support = support_of(found, len(views), len(gallery))
        evidence = replace(evidence, support=support.amax(1))
        evidence = evidence.with_term("keypoints", evidence.support[:, None] - support)
        best = least_of_each(-found.evidence, found.scene, len(views))
        found = found.take(best[evidence.support >= RECOGNIZED])
        if not len(found):
            return evidence
        to_unit = inverted(views.to_original[found.scene])
        pose = composed(to_unit, composed(found.pose, gallery.to_original[found.picture]))
        subject = gallery.exemplars.subject[gallery.main_exemplars()[found.picture]]
        regions = windows(views, found.scene, pose, subject, self.locator.framing.side)
        return self.matched(evidence, regions, Kind.WINDOW)

    def _windows(self, evidence: Evidence, rows: Tensor, scenes: Tensor) -> Regions:
        """Where the sliding search finds prototypes in (N,) pictures' (N, C, s, s) features."""
        assert self.search is not None
        exemplars, orders = evidence.gallery.exemplars, self.matcher.describer.orders(scenes)
        peaks = self.search(scenes, orders, exemplars, evidence.prior[rows] < FORBIDDEN)
        pose = refined_peaks(peaks, scenes, orders, exemplars).flatten(0, 1)
        owner = rows[:, None].expand_as(peaks.value).flatten()
        subject = exemplars.subject[peaks.exemplar.flatten()]
        return windows(evidence.located.views, owner, pose, subject, self.locator.framing.side)

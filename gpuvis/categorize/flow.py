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

CONVINCING = 0.6  # score that proves an automatic mask right
CLEAN = 0.1  # doubt below which a mask needs no such proof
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
        evidence = Evidence.none(located, gallery, prior)
        if self.embedding is not None:
            evidence = evidence.with_term(
                "embedding", self.embedding(located.views, gallery.embedding)
            )
        evidence = self.matched(evidence, located.objects, Kind.MASKED)
        rows = self._unconvinced(evidence).nonzero()[:, 0]
        if not len(rows):
            return evidence
        if self.keypoints is not None and gallery.has_print:
            evidence = self._with_keypoints(evidence, rows)
        rows = rows[~located.views.masked[rows] & (evidence.support[rows] < RECOGNIZED)]
        if not len(rows):
            return evidence
        wholes = self.locator.wholes(located.views, rows)
        scenes = self.matcher.describer(wholes)
        if gallery.comparable(Kind.WHOLE).any():
            evidence = self.matched(evidence, wholes, Kind.WHOLE, scenes)
        if self.search is not None:
            evidence = self.matched(evidence, self._windows(evidence, rows, scenes), Kind.WINDOW)
        return evidence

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

    def _unconvinced(self, evidence: Evidence) -> Tensor:
        """(B,) the pictures on which more work may change the label."""
        located, gallery = evidence.located, evidence.gallery
        objects, distances = located.objects, evidence.distances().amin(1)
        convinced = self.calibration.scores(distances, gallery.weights) >= CONVINCING
        doubt = torch.ones_like(distances).scatter_reduce_(0, objects.owner, objects.doubt, "amin")
        if self.keypoints is None or not gallery.has_print:
            convinced |= (doubt < CLEAN) & gallery.masked.all()
        return located.evidence & ~convinced

    def _with_keypoints(self, evidence: Evidence, rows: Tensor) -> Evidence:
        """Adds the keypoints' term for (N,) pictures, and a window where they have found a pose."""
        assert self.keypoints is not None
        views, gallery = evidence.located.views, evidence.gallery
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

    def _windows(self, evidence: Evidence, rows: Tensor, scenes: Described) -> Regions:
        """The places where the sliding search finds prototypes in (N,) whole pictures."""
        assert self.search is not None
        exemplars, orders = (
            evidence.gallery.exemplars,
            self.matcher.describer.orders(scenes.features),
        )
        peaks = self.search(scenes.features, orders, exemplars, evidence.prior[rows] < FORBIDDEN)
        pose = refined_peaks(peaks, scenes.features, orders, exemplars).flatten(0, 1)
        owner = rows[:, None].expand_as(peaks.value).flatten()
        subject = exemplars.subject[peaks.exemplar.flatten()]
        return windows(evidence.located.views, owner, pose, subject, self.locator.framing.side)

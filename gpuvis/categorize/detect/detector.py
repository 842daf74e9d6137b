"""`Detector`: proposes regions all over a scene, matches them, and keeps those that are apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.decide.decider import Decider
from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.detect.blobs import Blobs
from gpuvis.categorize.detect.objects import MASK_SIDE, Objects
from gpuvis.categorize.detect.scene import SCENE_SIDE, Scene
from gpuvis.categorize.detect.suppression import shared_areas, survivors
from gpuvis.categorize.detect.tiles import TileSearch
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.locator import Located
from gpuvis.categorize.locate.masking import SurfaceMask, mean_under
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.locate.windows import Peaks, windows
from gpuvis.categorize.pose import box_under, composed, scale_of, scaling
from gpuvis.categorize.sampling import box_around, smoothed, warped
from gpuvis.core.detections import BatchDetections
from gpuvis.core.device import chunks, numbers
from gpuvis.core.images import Images
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.geometry import inverted

KINDS = ("blob", "piece", "window")  # a piece is a window on a blob on a plain surface
PEAK_FACTS = ("peak", "inside", "rim")
SETTLED = 0.75  # probability from which a blob is one object, and is not searched
LIKELY = 0.25  # probability from which a proposal is reported
APART = 0.3  # doubt below which a blob on a plain surface is reported, if only without a label
SAME_PEAK = 0.6  # shared area over their union's, from which only the better of two peaks is tried
OVERLAP = 0.4  # share of the smaller one's area that two objects may have in common
SAME_THING = 0.75  # shared area over the larger one's, from which a piece is a whole blob
CERTAIN = 0.9  # probability from which no peak within an object is tried
OUTLINED = 0.5  # correlation that it is worth to lie on a blob with the bare surface all around
MOST_PEAKS = 4096
FIRST_ROUND = 32  # peaks
CPU_BYTES_PER_REGION, CUDA_BYTES_PER_REGION = 2**18, 2**23  # these size the chunks


@dataclass(frozen=True, eq=False, repr=False)
class Proposals(Table):
    """N matched regions of one scene.

    Attributes:
        scores, confidence, angle, mirrored: see `Decisions`.
        mask: (N, s, s) in 0..1, on the square that (N, 2, 3) `to_original` places.
        facts: (N, F) in the order of `names`.
        probability: (N,) that each is one whole object of the model's categories.
        apart: (N,) whether it lies alone on a surface.
        kind: (N,) its place in `KINDS`.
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
    kind: Tensor
    names: tuple[str, ...]

    def boxes(self) -> Tensor:
        """(N, 4) x0, y0, x1, y1 around the masks, in the original's pixels."""
        return box_under(self.to_original, box_around(self.mask))


class Detector(nn.Module):
    """Blobs on a surface come first. What they leave unexplained gets a sliding search.

    On a plain surface, what that search leaves of a heap is then matched as blobs again.

    `free` are the terms whose weights the user has not set.
    """

    def __init__(self, flow: Flow, free: list[str], batch_size: int | None = None) -> None:
        super().__init__()
        assert flow.search is not None
        self.flow, self.free, self.batch_size = flow, free, batch_size
        self.decider = Decider(flow.calibration, flow.matcher.describer)
        self.search = TileSearch(flow.search, flow.matcher.describer)

    def objects(
        self, images: Images, gallery: Gallery, names: tuple[str, ...], least: tuple[float, float]
    ) -> BatchDetections[Objects]:
        """The objects of each image. `least` are the least score and confidence of a label."""
        tables = [Objects.none(names, gallery.size.device)]
        owners = [tables[0].prototype]
        for number, picture in enumerate(images.decoded(SCENE_SIDE, crop=False)):
            scene = Scene.of_picture(picture, gallery.size.device)
            if parts := [proposals for proposals, _ in self(scene, gallery)]:
                found = Proposals.cat(parts)
                tables.append(
                    as_objects(found.take(chosen(found)), gallery, names, scene.box[0, 2:], least)
                )
                owners.append(torch.full_like(tables[-1].prototype, number))
        return BatchDetections(Objects.cat(tables), torch.cat(owners), len(images))

    def evidence_at(
        self, images: Images, gallery: Gallery, box: Sequence[float] | Tensor
    ) -> Evidence:
        """The evidence on that object of one image which overlaps a box the most."""
        from torchvision.ops import box_iou

        wanted = torch.as_tensor(box, dtype=torch.float32, device=gallery.size.device).view(1, -1)
        if wanted.shape[1] != 4:
            raise GpuvisError("a box is four numbers: x0, y0, x1, y1")
        if parts := list(
            self(Scene.of_picture(images.read(0, SCENE_SIDE), wanted.device), gallery)
        ):
            found = Proposals.cat([proposals for proposals, _ in parts])
            rows = chosen(found)
            overlap = box_iou(found.take(rows).boxes(), wanted)
            if overlap.any():
                sources = [(evidence, row) for some, evidence in parts for row in range(len(some))]
                evidence, row = sources[int(rows[overlap.argmax()])]
                return evidence.of_picture(row)
        raise GpuvisError(f"no object is found in the box {wanted[0].tolist()}; see `detect`")

    def forward(self, scene: Scene, gallery: Gallery) -> Iterator[tuple[Proposals, Evidence]]:
        """Yields all that is worth matching in a scene, chunk by chunk, each as a picture."""
        blobs = Blobs.of(scene, self.flow.locator.masking or SurfaceMask())
        gallery = replace(
            gallery, weights=self.flow.calibration.in_scenes(gallery.weights, self.free)
        )
        probability, parts = torch.zeros_like(blobs.half), []
        for at, proposals, evidence in self._matched_blobs(scene, gallery, blobs, False):
            probability[at] = proposals.probability
            parts.append(proposals)
            yield proposals, evidence
        peaks = self.search(scene, gallery.exemplars, blobs.unexplained(probability > SETTLED))
        if not peaks:
            return
        for proposals, evidence in self._tried(scene, gallery, blobs, peaks):
            parts.append(proposals)
            yield proposals, evidence
        found = Proposals.cat(parts)
        found = found.take(chosen(found))
        if pieces := found.take(found.kind == KINDS.index("piece")):
            poses = composed(inverted(scene.to_original), pieces.to_original)
            remains = blobs.remains(pieces.mask, poses)
            for _, proposals, evidence in self._matched_blobs(scene, gallery, remains, True):
                yield proposals, evidence

    def _matched_blobs(
        self, scene: Scene, gallery: Gallery, blobs: Blobs, remains: bool
    ) -> Iterator[tuple[slice, Proposals, Evidence]]:
        """Yields some of the blobs at a time, each matched as a picture of its own."""
        for at in self._chunks(blobs.half):
            located = self.flow.locator.as_they_are(blobs.take(at).alone(scene))
            if len(located.objects):
                evidence = self.flow.started(located, gallery)
                evidence = self.flow.matched(evidence, located.objects, Kind.MASKED)
                zeros = torch.zeros_like(blobs.half[at])
                known = dict.fromkeys(PEAK_FACTS, zeros) | {"remains": zeros + remains}
                yield at, self._judged(evidence, "blob", blobs.plain, known), evidence

    def _tried(
        self, scene: Scene, gallery: Gallery, blobs: Blobs, peaks: Peaks
    ) -> Iterator[tuple[Proposals, Evidence]]:
        """Matches the peaks, the best first, until a round of them holds no more objects."""
        subjects, kind = gallery.exemplars.subject, "piece" if blobs.plain else "window"
        peaks = peaks.take(peaks.value.argsort(descending=True, stable=True)[:MOST_PEAKS])
        facts = {"peak": peaks.value, **blobs.under(subjects[peaks.exemplar], peaks.pose)}
        facts["remains"] = torch.zeros_like(peaks.value)
        promise = peaks.value + blobs.plain * OUTLINED * (facts["inside"] - facts["rim"])
        order = promise.argsort(descending=True, stable=True)
        first, second, shared, area = shared_areas(
            subjects[peaks.exemplar[order]], peaks.pose[order]
        )
        same = shared > SAME_PEAK * (area[first] + area[second] - shared)
        waiting, count = survivors(first[same], second[same], len(order)), FIRST_ROUND
        # A peak that lies mostly within a certain object is a part of it.
        within = shared > OVERLAP * area[second]
        probability = torch.zeros_like(area)
        while len(turn := waiting.nonzero()[:count, 0]):
            for at in self._chunks(turn):
                rows = order[turn[at]]
                evidence = self._windows(scene, gallery, peaks.take(rows))
                known = {name: values[rows] for name, values in facts.items()}
                proposals = self._judged(evidence, kind, blobs.plain, known)
                if blobs.plain:  # the prototype's outline is cut down to what is not bare surface
                    poses = composed(inverted(scene.to_original), proposals.to_original)
                    proposals.mask.mul_(blobs.seen(poses, MASK_SIDE)[:, 0])
                probability[turn[at]] = proposals.probability
                yield proposals, evidence
            if not (found := int((probability[turn] > LIKELY).sum())):
                return
            waiting[turn], count = False, max(FIRST_ROUND, 2 * found)
            waiting[second[within & (probability[first] > CERTAIN)]] = False

    def _chunks(self, rows: Tensor) -> list[slice]:
        each = CUDA_BYTES_PER_REGION if rows.is_cuda else CPU_BYTES_PER_REGION
        return list(chunks(len(rows), each, rows.device, self.batch_size)) if len(rows) else []

    def _windows(self, scene: Scene, gallery: Gallery, peaks: Peaks) -> Evidence:
        """Matches the window at each peak, as a picture of its own."""
        subject, side = gallery.exemplars.subject[peaks.exemplar], self.flow.locator.framing.side
        regions = windows(scene, torch.zeros_like(peaks.exemplar), peaks.pose, subject, side)
        regions = replace(regions, owner=numbers(len(peaks), subject.device))
        views = scene.crops(regions.canvas, peaks.pose[..., 2], scale_of(peaks.pose))
        located = Located(views, ~views.masked, *[Regions.none(side, subject.device)] * 2)
        return self.flow.matched(Evidence.none(located, gallery, None), regions, Kind.WINDOW)

    def _judged(
        self, evidence: Evidence, kind: str, plain: bool, known: dict[str, Tensor]
    ) -> Proposals:
        """Proposals of one of `KINDS`, with (N,) facts that are already `known`."""
        decisions, (row, slot) = self.decider(evidence), self.decider.best_matches(evidence)
        regions, matches = evidence.regions.take(row), evidence.matches
        facts = dict(zip(matches.names, matches.terms[row, slot].unbind(1), strict=True)) | known
        shown = smoothed(regions.canvas[:, 3:], regions.subject.shape[-1], 0.6)
        facts |= {
            "own_doubt": regions.doubt,
            "plain": torch.full_like(regions.doubt, plain),
            "shown": mean_under(shown, regions.subject[:, None]),
        }
        found = decisions.scores.amax(1) > 0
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
            probability=self.decider.calibration.objectness(kind, facts) * found,
            apart=found & (regions.doubt < APART) & (plain and kind == "blob"),
            kind=torch.full_like(row, KINDS.index(kind)),
            names=tuple(facts),
        )


def chosen(found: Proposals) -> Tensor:
    """The (N,) likely proposals and things that lie apart, less those that overlap a better one."""
    rows = found.probability.argsort(descending=True, stable=True)
    rows = rows[((found.probability > LIKELY) | found.apart)[rows]]
    first, second, shared, area = shared_areas(found.mask[rows], found.to_original[rows])
    # A blob takes the rank of a piece that is the same thing: its own outline names it better.
    blob = found.kind[rows] == KINDS.index("blob")
    same = (shared > SAME_THING * area[first].maximum(area[second])) & blob[second] & ~blob[first]
    rank = numbers(len(rows), rows.device).float()
    rank.scatter_reduce_(0, second, (first - 0.5).where(same, torch.inf), "amin")
    swapped = rank[second] < rank[first]
    better, worse = second.where(swapped, first), first.where(swapped, second)
    clash = shared > OVERLAP * area[first].minimum(area[second])
    return rows[survivors(better[clash], worse[clash], len(rows))]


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
    box = found.boxes().clamp(min=-0.5).minimum(limits)
    stretched = scaling((box[:, 2:] - box[:, :2]) / 2, (box[:, 2:] + box[:, :2]) / 2)
    mask = warped(
        found.mask[:, None], composed(inverted(found.to_original), stretched)[:, None], MASK_SIDE
    )[:, 0, 0]
    confidence = found.confidence * found.probability.where(~found.apart, 1)
    named = (found.probability > LIKELY) & (score >= least[0]) & (confidence >= least[1])
    label = gallery.category[prototype].where(named, -1)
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

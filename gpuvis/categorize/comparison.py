"""Scoring images against all prototypes, by whichever routes their masks allow.

| route  | image                     | prototype      | what is verified                      |
| ------ | ------------------------- | -------------- | ------------------------------------- |
| OBJECT | masked                    | masked         | the image's object, by the prototype  |
| WHOLE  | any                       | no mask        | the whole image, by the whole picture |
| WHOLE  | no mask, or a doubted one | automatic mask | the same                              |
| SOUGHT | no mask, or a doubted one | any            | the prototype, anywhere in the image  |

A pair gets the best score of its routes. The hierarchy proposes poses for objects only: in a whole
picture, most of its regions would fall on the background.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from gpuvis.categorize.aligned import search_aligned, verify_aligned
from gpuvis.categorize.calibration import calibrated, lifted
from gpuvis.categorize.candidates import Candidates, picked
from gpuvis.categorize.describing import describe_canvases, describe_scenes, features_of
from gpuvis.categorize.framing import Frames, intensity
from gpuvis.categorize.geometry import smoothed, turn_of
from gpuvis.categorize.occlusion import nothing_hidden
from gpuvis.categorize.parts import Parts
from gpuvis.categorize.prototypes import Prototypes
from gpuvis.categorize.sought import in_full_view, search_scenes, verify_sought
from gpuvis.core.table import Table
from gpuvis.features.geometry import determinant

CONVINCING = 0.39  # an object's score that proves its automatic mask right
# Unrelated pictures score less on these routes than unrelated objects do. These lifts, which
# leave a perfect score at 1, bring all routes to one scale.
WHOLE_LIFT = 0.2
SOUGHT_LIFT = 0.28
BY_CHANCE = 0.36  # the best score on these routes of a picture that shows only texture


class Route(IntEnum):
    """How an image and a prototype were compared."""

    OBJECT = 0
    WHOLE = 1
    SOUGHT = 2


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Table):
    """B images against P prototypes.

    Attributes:
        scores: (B, P) in 0..1.
        counts: (B, P, levels) of the hierarchy's matches; -1 where it was not tried.
        route, prototype, pose, edge: (B, ...) each image's best match; see `Candidates`.
    """

    scores: Tensor
    counts: Tensor
    route: Tensor
    prototype: Tensor
    pose: Tensor
    edge: Tensor

    @classmethod
    def blank(cls, count: int, prototypes: int, levels: int, device: torch.device) -> "Comparison":
        """Nothing compared yet."""
        zeros = torch.zeros(count, dtype=torch.long, device=device)
        return cls(
            torch.zeros(count, prototypes, device=device),
            torch.full((count, prototypes, levels), -1, dtype=torch.int32, device=device),
            zeros,
            zeros,
            torch.eye(2, 3, device=device).expand(count, 2, 3),
            nothing_hidden(count, device).edge[:, 0],
        )

    def improved(self, rows: Tensor, other: "Comparison") -> "Comparison":
        """This, with the better of it and `other` in these (N,) rows."""
        own = self.take(rows)
        better = other.scores.amax(1) > own.scores.amax(1)
        merged = {
            name: column.where(better.view(-1, *[1] * (column.ndim - 1)), getattr(own, name))
            for name, column in other.columns().items()
        }
        merged.update(
            scores=own.scores.maximum(other.scores), counts=own.counts.maximum(other.counts)
        )
        return Comparison(
            **{k: v.index_copy(0, rows, merged[k]) for k, v in self.columns().items()}
        )


Comparer = Callable[[Parts, Frames, Prototypes, Tensor], Comparison]


def compare(parts: Parts, frames: Frames, prototypes: Prototypes, among: Tensor) -> Comparison:
    """Compares the frames with the prototypes that are `among` the (P,) chosen."""
    result = _blank(parts, len(frames), prototypes)
    masked = prototypes.masked & among
    unmasked = ~prototypes.masked & among
    came_bare = torch.zeros_like(among).index_fill_(0, prototypes.bare.long(), True)

    def improved(route: Comparer, images: Tensor, eligible: Tensor) -> Comparison:
        rows = (images & frames.evidence & eligible.any()).nonzero()[:, 0]
        if not len(rows):
            return result
        return result.improved(rows, route(parts, frames.take(rows), prototypes, eligible))

    result = improved(_objects, frames.masked, masked)
    result = improved(_wholes, frames.evidence, unmasked)
    doubtful = ~frames.masked | doubted(frames, result)
    result = improved(_wholes, doubtful, masked & came_bare)
    return improved(_sought, doubtful, among)


def doubted(frames: Frames, result: Comparison) -> Tensor:
    """(B,) where an automatic mask gave no convincing match, and so may be wrong."""
    convinced = (result.route == Route.OBJECT) & (result.scores.amax(1) >= CONVINCING)
    return frames.guessed & ~convinced


def without_chance(result: Comparison) -> Comparison:
    """Sets the scores to 0 where no object was masked and nothing was found above chance."""
    found = (result.route == Route.OBJECT) | (result.scores.amax(1) > BY_CHANCE)
    return replace(result, scores=result.scores * found[:, None])


def _objects(parts: Parts, frames: Frames, prototypes: Prototypes, among: Tensor) -> Comparison:
    images = describe_canvases(parts, frames)
    guesses = parts.occlusion(smoothed(frames.canvas[:, 3], images.features.shape[-1], 0.75))
    gallery, eligible = prototypes.objects.rows, among.expand(len(frames), -1)
    rough, candidates = search_aligned(
        parts, images, guesses, gallery, eligible, parts.verified_among(len(gallery))
    )
    counts, more = _traced(parts, intensity(frames.canvas, frames.masked), candidates, prototypes)
    if more is not None:
        # Where the hierarchy puts the object off centre, the side that lies that way is hidden.
        offset = more.pose[:, :, None, :, 2] - guesses.centre[:, None]
        guess = offset.square().sum(3).argmin(2)
        weight = more.weight * picked(guesses.weight, guess)
        more = replace(more, edge=picked(guesses.edge, guess), weight=weight)
        candidates = Candidates.cat([candidates, more], dim=1) if parts.searched else more
    scores = calibrated(verify_aligned(parts, images, gallery, candidates), images)
    return _outcome(Route.OBJECT, rough, candidates, scores, counts)


def _wholes(parts: Parts, frames: Frames, prototypes: Prototypes, among: Tensor) -> Comparison:
    scenes, gallery, bare = describe_scenes(parts, frames), prototypes.wholes.rows, prototypes.bare
    guesses, count = nothing_hidden(len(scenes), bare.device), parts.verified_among(len(bare))
    eligible = among[bare].expand(len(frames), -1)
    rough, candidates = search_aligned(parts, scenes, guesses, gallery, eligible, count)
    scores = verify_aligned(parts, scenes, gallery, candidates)
    upright = parts.scene_search.kept(*turn_of(candidates.pose))
    scores = lifted(scores, WHOLE_LIFT) * upright * (scores > 0)
    blank = _blank(parts, len(scenes), prototypes)
    rough = blank.scores.index_copy(1, bare, rough)
    candidates = replace(candidates, prototype=bare[candidates.prototype])
    return _outcome(Route.WHOLE, rough, candidates, scores, blank.counts)


def _sought(parts: Parts, frames: Frames, prototypes: Prototypes, among: Tensor) -> Comparison:
    unmasked = torch.zeros_like(frames.masked)
    scenes = features_of(parts, frames.scene, unmasked)
    gallery, eligible = prototypes.objects.rows, among.expand(len(frames), -1)
    rough, candidates = search_scenes(parts, scenes, gallery, prototypes.chance[:, 0], eligible)
    masks, chance = prototypes.canvas[:, 3], prototypes.chance[:, 1]
    scores = verify_sought(parts, scenes, frames.scene[:, :3], gallery, masks, chance, candidates)
    size = determinant(frames.to_original).abs().sqrt()
    weight = parts.weights(candidates, size, gallery) * parts.scene_search.kept(
        *turn_of(candidates.pose)
    )
    counts = _blank(parts, len(frames), prototypes).counts
    return _outcome(Route.SOUGHT, rough, candidates, lifted(scores, SOUGHT_LIFT) * weight, counts)


def _traced(
    parts: Parts, grey: Tensor, found: Candidates, prototypes: Prototypes
) -> tuple[Tensor, Candidates | None]:
    """The hierarchy's (B, P, levels) counts and its poses, for the first prototypes `found`."""
    counts = _blank(parts, len(grey), prototypes).counts
    if parts.hierarchy is None or not parts.traced:
        return counts, None
    each = found.pose.shape[1] // parts.verified_among(len(prototypes))
    first = found.map(lambda column: column[:, : parts.traced * each : each])
    tally, pose, real = parts.proposed(grey, first.prototype, determinant(first.pose) < 0)
    tally = tally.int().where(first.weight[..., None] > 0, -1)
    counts.scatter_(1, first.prototype[..., None].expand_as(tally), tally)
    owners = first.map(lambda column: column.repeat_interleave(parts.poses.count, 1))
    return counts, in_full_view(owners.prototype, pose, real * (owners.weight > 0).float())


def _outcome(
    route: Route, rough: Tensor, candidates: Candidates, scores: Tensor, counts: Tensor
) -> Comparison:
    """Gives verified prototypes their best scores, and the others less, as `rough` ranks them."""
    scores = scores.clamp(0, 1)
    verified = torch.zeros_like(rough).scatter_reduce_(1, candidates.prototype, scores, "amax")
    least = (verified / rough).where(verified > 0, torch.inf).amin(1, keepdim=True)
    estimated = rough * least.nan_to_num(posinf=0)
    tried = torch.zeros_like(rough, dtype=torch.bool).scatter_(1, candidates.prototype, True)
    best = candidates.picked(scores.argmax(1, keepdim=True)).map(lambda column: column[:, 0])
    routes = torch.full_like(best.prototype, route)
    return Comparison(
        verified.where(tried, estimated), counts, routes, best.prototype, best.pose, best.edge
    )


def _blank(parts: Parts, count: int, prototypes: Prototypes) -> Comparison:
    return Comparison.blank(count, len(prototypes), parts.levels, prototypes.device)

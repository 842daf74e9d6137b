"""Seeking a prototype in a picture without a mask, where it may lie anywhere in clutter."""

import torch
from torch import Tensor

from gpuvis.categorize.candidates import Candidates, best_of, picked
from gpuvis.categorize.clutter import dead_leaves
from gpuvis.categorize.feature_map import sampled
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.geometry import similarity, smoothed, turn_of, warped
from gpuvis.categorize.invariance import even_turns
from gpuvis.categorize.occlusion import nothing_hidden
from gpuvis.categorize.parts import Parts

POSES = 2  # verified for each prototype
SPARE = 6  # prototypes that are searched at every turn, at most, beyond those that are verified
CLUTTER_PICTURES = 10  # on which a prototype's score by chance is measured
COLOUR_CELLS = 12  # per side, on which a scene's colours under the prototype are counted
BYTES_PER_TEMPLATE = 2**13  # its correlations with the windows of one picture


def search_scenes(
    parts: Parts, scenes: Tensor, gallery: Described, chance: Tensor, eligible: Tensor
) -> tuple[Tensor, Candidates]:
    """As `search_aligned`, in (B, C, s, s) features. `chance` is (P,): see `chance_scores`."""
    count = parts.verified_among(len(gallery))
    rough = scenes.new_zeros(eligible.shape)
    listed = torch.arange(len(gallery), device=chance.device).expand(len(scenes), -1)
    length = count + min(count, SPARE)
    if len(gallery) > length:
        upright = _upright_peaks(parts, scenes, gallery, stride=2)[0]
        rough = _above(upright, chance).clamp_(min=1e-6) * eligible
        listed = best_of(rough, length)[1]
    value, pose = _turned_peaks(parts, scenes, gallery, listed)
    refined = _above(value[..., 0], chance[listed]).clamp_(min=1e-6) * picked(eligible, listed)
    _, best = best_of(refined, count)
    prototype = picked(listed, best)[..., None].expand(-1, -1, POSES).flatten(1)
    pose = picked(pose, best).flatten(1, 2)
    weight = picked(eligible, prototype) * parts.invariance.allows(*turn_of(pose))
    rough = rough.minimum(refined.amin(1, keepdim=True)).scatter_(1, listed, refined)
    return rough, in_full_view(prototype, pose, weight.float())


def in_full_view(prototype: Tensor, pose: Tensor, weight: Tensor) -> Candidates:
    """Candidates of which nothing is hidden."""
    edge = nothing_hidden(len(pose), pose.device).edge.expand(-1, pose.shape[1], -1)
    return Candidates(prototype, pose, edge, weight)


def _above(score: Tensor, chance: Tensor) -> Tensor:
    """Scores on a scale where `chance` is 0 and a perfect match still 1."""
    return (score - chance) / (1 - chance).clamp(min=0.05)


def _turned_peaks(
    parts: Parts, scenes: Tensor, gallery: Described, listed: Tensor
) -> tuple[Tensor, Tensor]:
    """The (B, K, POSES) correlations and (B, K, POSES, 2, 3) poses of (B, K) prototypes."""
    search = parts.scene_search
    angle, mirrored = even_turns(search.turns, listed.device)
    used, rows = listed.unique(return_inverse=True)
    features = gallery.features[used].float()
    templates = search.templates(features, parts.orders(gallery), angle, mirrored)
    shared = listed.shape[1] == len(gallery)  # then every image has them all, in this order
    peaks = []
    for at in parts.chunks(len(scenes), BYTES_PER_TEMPLATE * len(angle) * listed.shape[1]):
        own = templates[None] if shared else templates[rows[at]]
        peaks.append(search(scenes[at], own.flatten(1, 2)))
    value, place = (torch.cat(x).unflatten(1, (-1, len(angle))) for x in zip(*peaks, strict=True))
    value = value * parts.invariance.allows(angle, mirrored) * search.kept(angle, mirrored)
    value, turn = value.topk(POSES)
    place = place.take_along_dim(turn[..., None], 2)
    return value, similarity(place[..., 2], angle[turn], mirrored[turn], place[..., :2])


def _upright_peaks(
    parts: Parts, scenes: Tensor, gallery: Described, stride: int
) -> tuple[Tensor, Tensor]:
    """The best (B, P) correlation and (B, P, 2, 3) upright pose in (B, C, s, s) features."""
    search = parts.scene_search
    mirrored = torch.arange(1 + parts.invariance.mirror, device=scenes.device) > 0
    angle = mirrored * torch.pi
    templates = search.templates(gallery.features.float(), parts.orders(gallery), angle, mirrored)
    peaks = [
        search(scenes[at], templates.flatten(0, 1)[None], stride)
        for at in parts.chunks(len(scenes), BYTES_PER_TEMPLATE * len(gallery))
    ]
    value, place = (torch.cat(x).unflatten(1, (-1, len(angle))) for x in zip(*peaks, strict=True))
    value, turn = value.max(2)
    place = place.take_along_dim(turn[..., None, None], 2)[:, :, 0]
    return value, similarity(place[..., 2], angle[turn], mirrored[turn], place[..., :2])


def chance_scores(parts: Parts, gallery: Described, side: int) -> Tensor:
    """(P, 2) each prototype's mean correlation and verified score in clutter that lacks it.

    Simple outlines are found everywhere, so without this they would win every picture.
    """
    clutter = parts.features(dead_leaves(CLUTTER_PICTURES, side).to(gallery.size.device))
    means = []
    for at in parts.chunks(len(gallery), CLUTTER_PICTURES * parts.verifier.bytes_per_pair):
        some = gallery.take(at)
        value, pose = _upright_peaks(parts, clutter, some, stride=1)
        prototype = torch.arange(len(some), device=value.device).expand_as(value)
        verified = parts.verifier(*sought_maps(parts, clutter, some, prototype, pose))
        means.append(torch.stack([value.mean(0), verified.view_as(value).mean(0)], 1))
    return torch.cat(means)


def verify_sought(
    parts: Parts,
    scenes: Tensor,
    colours: Tensor,
    gallery: Described,
    masks: Tensor,
    chance: Tensor,
    candidates: Candidates,
) -> Tensor:
    """(B, N) scores above chance: how much of each prototype is found in its pose.

    Args:
        parts: the stages.
        scenes: (B, C, s, s) features of whole pictures.
        colours: (B, 3, S, S) their pixels.
        gallery: P prototypes.
        masks: (P, S, S) their alpha, as uint8.
        chance: (P,) their verified scores by chance.
        candidates: N for each picture.
    """
    scores = []
    for at in parts.chunks(len(scenes), candidates.pose.shape[1] * parts.verifier.bytes_per_pair):
        prototype, pose = candidates.prototype[at], candidates.pose[at]
        shape = parts.verifier(*sought_maps(parts, scenes[at], gallery, prototype, pose))
        covered = smoothed(masks[prototype] / 255, COLOUR_CELLS, 0.6).flatten(2)
        below = warped(colours[at], pose, COLOUR_CELLS, "border").transpose(1, 2).flatten(3)
        above = _above(shape.view_as(prototype), chance[prototype])
        scores.append(
            parts.colour.blended(above, parts.colour(below, covered), gallery.colours[prototype])
        )
    return torch.cat(scores)


def sought_maps(
    parts: Parts, scenes: Tensor, gallery: Described, prototype: Tensor, pose: Tensor
) -> tuple[Tensor, Tensor]:
    """The features of (B, N) prototypes and of the scenes under them: (B * N, C, cells, cells)."""
    cells, orders = parts.verifier.cells, parts.orders(gallery)
    features = gallery.features.index_select(0, prototype.flatten()).float()
    identity = torch.eye(2, 3, device=pose.device).expand(len(features), 1, 2, 3)
    fixed = sampled(features, orders, identity, cells)[:, 0]
    return fixed, sampled(scenes, orders, pose, cells).flatten(0, 1)

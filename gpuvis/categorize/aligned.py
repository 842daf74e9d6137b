"""Comparing canvases that are both centred: objects with objects, or pictures with pictures."""

import torch
from torch import Tensor

from gpuvis.categorize.candidates import Candidates, best_of, picked
from gpuvis.categorize.feature_map import sampled
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.geometry import cell_points, similarity
from gpuvis.categorize.invariance import even_turns
from gpuvis.categorize.occlusion import Guesses, visibility
from gpuvis.categorize.parts import Parts
from gpuvis.features.geometry import inverted

SHORTLIST = 2  # prototypes that are searched in full, for each one that is verified
WHOLE_POSES = 2  # verified for each prototype with nothing hidden; one more has a hidden side
COLOUR_GAIN = 1.4  # correlations spread this much wider than verified scores do


def search_aligned(
    parts: Parts,
    images: Described,
    guesses: Guesses,
    gallery: Described,
    eligible: Tensor,
    count: int,
) -> tuple[Tensor, Candidates]:
    """Finds the most promising prototypes of each image, and their poses.

    Args:
        parts: the stages.
        images: B canvases.
        guesses: at what is hidden in them.
        gallery: P prototypes.
        eligible: (B, P) which pairs may be compared.
        count: prototypes to return for each image.

    Returns:
        (B, P) rough scores, and candidates in the order of these.
    """
    search = parts.rotation_search
    cells = len(gallery) + 4 * SHORTLIST * count * guesses.scale.shape[1]
    found = [
        _search(parts, images.take(at), guesses.take(at), gallery, eligible[at], count)
        for at in parts.chunks(len(images), 16 * search.turns * cells)
    ]
    return torch.cat([rough for rough, _ in found]), Candidates.cat([best for _, best in found])


def _search(
    parts: Parts,
    images: Described,
    guesses: Guesses,
    gallery: Described,
    eligible: Tensor,
    count: int,
) -> tuple[Tensor, Candidates]:
    search, orders = parts.rotation_search, parts.orders(images)
    colour = COLOUR_GAIN * parts.colour.weight * (images.colours @ gallery.colours.T)
    factor = eligible * parts.invariance.size_factor(images.size[:, None] / gallery.size)
    rough = search.best(images.spectra, gallery.spectra, orders, parts.invariance)
    rough = (rough + colour).clamp_(min=1e-6) * factor
    _, listed = best_of(rough, SHORTLIST * count)

    rings = search(images.features.float(), orders, guesses)
    correlations = search.correlations(
        rings, gallery.spectra[listed], gallery.energy[listed], orders, parts.invariance
    )
    value, turn, guess = _peaks(correlations.mul_(guesses.weight[..., None, None]))
    refined = (value.amax(2) + picked(colour, listed)) * picked(factor, listed)
    refined = refined.maximum(picked(rough, listed))
    _, best = best_of(refined, count)

    # A prototype's poses, best first.
    order = picked(value, best).argsort(dim=2, descending=True, stable=True)
    turn, guess = (picked(x, best).gather(2, order).flatten(1) for x in (turn, guess))
    angle, mirrored = (x[turn] for x in even_turns(search.turns, turn.device))
    prototype = picked(listed, best)[..., None].expand_as(order).flatten(1)
    pose = similarity(picked(guesses.scale, guess), angle, mirrored, picked(guesses.centre, guess))
    allowed = picked(eligible, prototype) & parts.invariance.allows(angle, mirrored)
    weight = picked(guesses.weight, guess) * allowed
    candidates = Candidates(prototype, pose, picked(guesses.edge, guess), weight)
    return rough.scatter_(1, listed, refined), candidates


def _peaks(correlations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (B, K, M) value, turn and guess of the best poses in (B, H, turns, K) correlations."""
    whole = correlations[:, 0].mT.unflatten(2, (2, -1))
    is_peak = (whole >= whole.roll(1, 3)) & (whole >= whole.roll(-1, 3))
    value, turn = (whole * is_peak).flatten(2).topk(WHOLE_POSES)
    guess = torch.zeros_like(turn)
    if correlations.shape[1] == 1:
        return value, turn, guess
    hidden = correlations[:, 1:].permute(0, 3, 1, 2).contiguous()
    more, side = hidden.amax(3).max(2, keepdim=True)
    its_turn = hidden.take_along_dim(side[..., None], 2).argmax(3)
    return (
        torch.cat([value, more], 2),
        torch.cat([turn, its_turn], 2),
        torch.cat([guess, side + 1], 2),
    )


def verify_aligned(
    parts: Parts, images: Described, gallery: Described, candidates: Candidates
) -> Tensor:
    """(B, N) scores: how much of each image the prototypes explain, in their poses."""
    count = candidates.prototype.shape[1]
    shape = torch.cat(
        [
            parts.verifier(*aligned_maps(parts, images.take(at), gallery, candidates.take(at)))
            for at in parts.chunks(len(images), count * parts.verifier.bytes_per_pair)
        ]
    ).view(-1, count)
    score = parts.colour.blended(
        shape, images.colours[:, None], gallery.colours[candidates.prototype]
    )
    return score * parts.weights(candidates, images.size, gallery)


def aligned_maps(
    parts: Parts, images: Described, gallery: Described, candidates: Candidates
) -> tuple[Tensor, Tensor]:
    """The visible features of image and prototype, each (B * N, C, cells, cells), on the image."""
    cells, orders, device = parts.verifier.cells, parts.orders(images), images.features.device
    identity = torch.eye(2, 3, device=device).expand(len(images), 1, 2, 3)
    fixed = sampled(images.features.float(), orders, identity, cells)
    prototypes = gallery.features.index_select(0, candidates.prototype.flatten()).float()
    other = sampled(prototypes, orders, inverted(candidates.pose).view(-1, 1, 2, 3), cells)
    seen = visibility(candidates.edge, cell_points(cells, device)).unflatten(2, (1, cells, cells))
    return (fixed * seen).flatten(0, 1), other[:, 0].mul_(seen.flatten(0, 1))

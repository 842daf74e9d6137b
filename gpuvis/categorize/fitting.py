"""Deriving a gallery from prototypes, and learning from them what matters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from gpuvis.categorize.compare.cue import WeightedStage
from gpuvis.categorize.decide.learning import FITTED, Trials, learned_weights
from gpuvis.categorize.decide.weights import FORBIDDEN, Weights, WeightTable
from gpuvis.categorize.describe.rivals import common_blocks
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.borders import LEAST_SHARE
from gpuvis.categorize.locate.locator import Locator
from gpuvis.categorize.locate.regions import Kind
from gpuvis.categorize.prototypes import as_kept
from gpuvis.core.images import Images
from gpuvis.io.decode import Picture

RIVALS = 21  # prototypes that each exemplar is matched with, to find its `common` blocks
LARGE = 500  # prototypes; a larger gallery takes a third as many rivals, to save time
MOST_TRIALS = 192  # prototypes that are left out in turn; more hardly change the weights
TRIALS_AT_ONCE = 12  # few, since their working memory adds to the peak of `fit`
TIE_BREAK = 0.1  # nats for a turn or a mirror image, where the user says that it does not matter
NEW_CUE = 1.0  # nats, for a cue that the calibration does not know yet
MAX_SHARE = 0.99  # of a cue beside the shape; 1 would be an infinite weight


def kept_pictures(locator: Locator, images: Images) -> Iterator[tuple[Picture, bool]]:
    """Yields each image as a model keeps it, and whether it shows anything."""
    for views in locator.views(images):
        located = locator(views)
        pairs = zip(views.pictures, located.views.pictures, located.evidence.tolist(), strict=True)
        for whole, part, evidence in pairs:
            small = part.box[2] * part.box[3] < LEAST_SHARE * whole.box[2] * whole.box[3]
            yield as_kept(part if small else whole, locator.framing.working_side), evidence


def described_prototypes(
    flow: Flow, images: Images, batch_size: int | None = None
) -> list[Gallery]:
    """The galleries of the images, chunk by chunk."""
    return [flow.gallery(located) for located in flow.locator.chunks(images, batch_size)]


def with_rivals(flow: Flow, gallery: Gallery, images: Images) -> Gallery:
    """The gallery with its exemplars' `common` blocks, from a sample of its own `images`."""
    most = RIVALS if len(gallery) <= LARGE else RIVALS // 3
    count = min(len(gallery), most)
    rows = [row * len(gallery) // count for row in range(count)]
    sample = Images([images.sources[row] for row in rows], [images.masks[row] for row in rows])
    regions = flow.locator.all_regions(next(flow.locator.chunks(sample, count)))
    regions = regions.take(regions.is_main() | (regions.kind == Kind.WHOLE))
    common = common_blocks(flow.matcher, regions, gallery.category[rows][regions.owner], gallery)
    return replace(gallery, exemplars=replace(gallery.exemplars, common=common))


def starting_weights(
    table: WeightTable, cues: Mapping[str, WeightedStage], switches: Mapping[str, bool | None]
) -> tuple[WeightTable, list[str]]:
    """The calibration's weights with the user's choices, and the terms that are left to learning.

    Args:
        table: the calibration's.
        cues: those in use, by their terms' names.
        switches: for "turned", "mirrored" and "size", whether that change does not matter.
    """
    table, shape = dict(table), [Weights(table, kind).shape for kind in Kind]
    chosen: WeightTable = {}
    for name, cue in cues.items():
        table.setdefault(name, [NEW_CUE] * len(Kind))
        if cue.weight is not None:
            share = min(cue.weight, MAX_SHARE)
            chosen[name] = [weight * share / (1 - share) for weight in shape]
    for name in ("turned", "mirrored"):
        if switches[name] is not None:
            chosen[name] = [TIE_BREAK if switches[name] else FORBIDDEN] * len(Kind)
    if switches["size"] is False:
        chosen["size"] = shape
    free = [name for name in (*FITTED, *cues) if name not in chosen]
    return table | chosen, free + ["tied_size"] * ("size" in free)


def with_learned_weights(
    flow: Flow, gallery: Gallery, pictures: Sequence[Picture], free: list[str]
) -> Gallery:
    """Categorizes prototypes by the others, and fits the `free` weights to get them right."""
    counts = gallery.category.bincount()
    rows = (counts[gallery.category] > 1).nonzero()[:, 0]
    if not len(rows) or len(counts) < 2:
        return gallery
    rows = rows[:: -(-len(rows) // MOST_TRIALS)]
    flow, trials, done = flow.without(keypoints=True), [], 0
    left_out = Images([pictures[row] for row in rows.tolist()])
    for located in flow.locator.chunks(left_out, TRIALS_AT_ONCE):
        own = rows[done : done + len(located.views)]
        itself = own[:, None] == torch.arange(len(gallery), device=own.device)
        evidence = flow(located, gallery, FORBIDDEN * itself)
        if evidence.rounds:
            trials.append(Trials.of(evidence, gallery.category[own], done))
        done += len(own)
    if not any(map(len, trials)):
        return gallery
    return replace(gallery, weights=learned_weights(Trials.cat(trials), gallery.weights, free))

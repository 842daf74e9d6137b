"""What exemplars have in common with other categories, such as the rim of all round signs."""

import torch
from torch import Tensor

from gpuvis.categorize.decide.weights import Weights
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.matcher import Matcher
from gpuvis.core.device import chunks

UNRELATED = 0.5  # likeness of a block in an unrelated object, which counts as one more rival


def common_blocks(matcher: Matcher, rivals: Regions, category: Tensor, gallery: Gallery) -> Tensor:
    """(E, b, b) mean likeness of each exemplar's blocks in the R `rivals` of other categories."""
    exemplars, comparer = gallery.exemplars, matcher.comparer
    common = torch.full_like(exemplars.common, UNRELATED)
    own = gallery.category[exemplars.prototype]
    for kind in (Kind.MASKED, Kind.WHOLE):
        chosen, rows = rivals.kind == kind, (exemplars.kind == kind).nonzero()[:, 0]
        regions = rivals.take(chosen)
        if not len(regions) or not len(rows):
            continue
        described = matcher.describer(regions)
        orders = matcher.describer.orders(described.features)
        weights = Weights(gallery.weights, kind)
        for at in chunks(len(rows), len(regions) * comparer.verifier.bytes_per_pair, rows.device):
            listed = rows[at].expand(len(regions), -1)
            found = matcher.aligner.poses(regions, described, orders, exemplars, listed, weights)[1]
            best = found.map(lambda column: column[:, :, :1])
            likeness = comparer.verifier.block_likeness(
                *comparer.aligned(described, orders, exemplars, best)
            )
            other = (category[chosen][:, None] != own[listed])[..., None, None]
            total = (likeness.unflatten(0, listed.shape) * other).sum(0)
            common[rows[at]] = (total + UNRELATED) / (other.sum(0) + 1)
    return common

"""`Locator`: the masked regions and the whole-picture regions of a batch of pictures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.locate.borders import inside_borders
from gpuvis.categorize.locate.evidence import shows_something
from gpuvis.categorize.locate.framing import Framing
from gpuvis.categorize.locate.masking import Surface, SurfaceMask, dilated, edge_strength, eroded
from gpuvis.categorize.locate.regions import SUBJECT_CELLS, TRUSTED, Kind, Regions
from gpuvis.categorize.locate.things import (
    Things,
    crop_of,
    cut_out,
    doubts,
    main_things,
    separate_pieces,
)
from gpuvis.categorize.locate.views import Views, view_chunks
from gpuvis.categorize.pose import scale_of
from gpuvis.categorize.sampling import cell_points, smoothed
from gpuvis.categorize.selection import least_of_each
from gpuvis.core.device import chunk_size, numbers
from gpuvis.core.images import Images

# Working memory, which sizes the chunks. A CPU's are large enough for small operations to pay.
CPU_BYTES_PER_PIXEL, CUDA_BYTES_PER_PIXEL = 8, 256
COARSE = 64  # cells per side of the grid on which a surface is modelled
BORDERS = 3  # layers that are taken off a picture, such as a mat, a frame and a scan's edge
BORDER_DOUBT = 0.4  # that what looks like a border is a surface around a rectangular object
SMALL = 0.25  # share of a picture's side; a smaller thing is read again from the original
ROOM = 2.0  # times its own size that is read around it
HOPELESS = 0.85  # doubt from which a mask is not tried
WORSE = 0.1  # nor is one that is this much more doubtful than another of its picture
BIAS = (0.0, 0.01, 0.06)  # added to the doubt of the sensitive, strict and cropped mask, for ties
SAME = 0.97  # two masks are one if this share of each lies within a cell of the other
SUBJECT = 0.8  # in unit coordinates, how far from a picture's middle its subject tends to lie


@dataclass(frozen=True, eq=False, repr=False)
class Located:
    """What is known of B pictures before any matching.

    Attributes:
        views: without borders, and enlarged where the object is small.
        evidence: (B,) False where there is nothing to categorize.
        objects: any number of masked regions for each.
        parts: where a picture's best mask falls into several large pieces, those.
    """

    views: Views
    evidence: Tensor
    objects: Regions
    parts: Regions

    def best_masks(self) -> tuple[Tensor, Tensor]:
        """The (B,) doubt of each picture's best mask, and its canvas's (B,) share of the side."""
        objects, count = self.objects, len(self.views)
        best = least_of_each(objects.doubt, objects.owner, count)
        doubt, half = (
            F.pad(v, (0, 1), value=1)[best] for v in (objects.doubt, scale_of(objects.to_original))
        )
        return doubt, half / scale_of(self.views.to_original)

    def of_picture(self, index: int) -> "Located":
        """One of the pictures alone."""
        views, at = self.views, slice(index, index + 1)
        one = Views(
            views.pixels[at], views.size[at], views.box[at], views.masked[at], views.pictures[at]
        )
        return Located(
            one, self.evidence[at], self.objects.of_picture(index), self.parts.of_picture(index)
        )


class Locator(nn.Module):
    """Proposes where the objects are: under a given mask, or on a surface."""

    def __init__(self, framing: Framing, masking: SurfaceMask | None) -> None:
        super().__init__()
        self.framing, self.masking = framing, masking

    def forward(self, views: Views) -> Located:
        """Locates the objects of B pictures."""
        inner, trimmed = self._without_borders(views)
        located = self._located(inner, numbers(len(views), views.size.device))
        if not len(trimmed):
            return located
        # A plate on a sheet looks like a picture in a frame, so that reading stays a candidate.
        outer = self._located(views, trimmed)
        doubt = outer.objects.doubt.maximum(BORDER_DOUBT * located.evidence[outer.objects.owner])
        objects = Regions.cat([located.objects, replace(outer.objects, doubt=doubt)])
        (start, size), (inner_start, inner_size) = views.box.split(2, 1), inner.box.split(2, 1)
        surrounded = ((inner_start > start) & (inner_start + inner_size < start + size)).all(1)
        evidence = located.evidence | (outer.evidence & surrounded)
        return Located(located.views, evidence, objects, located.parts)

    def views(self, images: Images, batch_size: int | None = None) -> Iterator[Views]:
        """Yields the images in order, `batch_size` or what suits the device at a time."""
        side, device = self.framing.working_side, self.framing.device
        each = CUDA_BYTES_PER_PIXEL if device.type == "cuda" else CPU_BYTES_PER_PIXEL
        return view_chunks(images, side, chunk_size(each * side**2, device, batch_size), device)

    def chunks(self, images: Images, batch_size: int | None = None) -> Iterator[Located]:
        """Yields the images, located."""
        return map(self, self.views(images, batch_size))

    def whole_pictures(self, views: Views, rows: Tensor) -> Regions:
        """One region for each of (N,) pictures, which shows all of it."""
        canvas = views.whole(self.framing.side, rows)
        distance = (
            cell_points(SUBJECT_CELLS, rows.device)[:2].square().sum(0).view(SUBJECT_CELLS, -1)
        )
        subject = (
            smoothed(canvas[:, 3], SUBJECT_CELLS, 0.625) * (distance / (-2 * SUBJECT**2)).exp()
        )
        zeros = subject.new_zeros(len(rows))
        kind = torch.full_like(rows, Kind.WHOLE)
        return Regions(canvas, subject, kind, rows, views.to_original[rows], zeros, zeros > 0)

    def as_they_are(self, views: Views) -> Located:
        """As a call, for views that have no border and no more detail to give."""
        return self._located(views, numbers(len(views), views.size.device), zoom=False)

    def all_regions(self, located: Located) -> Regions:
        """The masked regions, and all of each picture that came without a mask; by picture."""
        views, regions = located.views, located.objects
        if len(rows := (~views.masked).nonzero()[:, 0]):
            regions = Regions.cat([regions, self.whole_pictures(views, rows)])
        return regions.take(regions.owner.argsort(stable=True))

    def main_regions(self, located: Located) -> Regions:
        """One region for each picture; see `Regions.is_main`."""
        regions = self.all_regions(located)
        return regions.take(regions.is_main())

    def _without_borders(self, views: Views) -> tuple[Views, Tensor]:
        """The views inside their borders, and the (N,) rows that had one."""
        trimmed = views.size.new_zeros(0, dtype=torch.long)
        for layer in range(BORDERS):
            rows, box = inside_borders(views)
            if not len(rows):
                break
            trimmed = trimmed if layer else rows
            views = views.zoomed(rows, box, self.framing.working_side)
        return views, trimmed

    def _located(self, views: Views, rows: Tensor, zoom: bool = True) -> Located:
        evidence = torch.zeros_like(views.masked)
        masked, order = views.masked[rows].sort(stable=True)
        unmasked, given = rows[order].tensor_split([len(rows) - int(masked.sum())])
        parts = Regions.none(self.framing.side, rows.device)
        objects = [parts]
        if len(given):
            some = views.pixels if len(given) == len(views) else views.pixels[given]
            regions = self.framing(some, views.size[given], views.to_original[given])
            evidence[given] = some[:, 3].sum((1, 2)) >= 4
            objects.append(replace(regions, owner=given))
        if len(unmasked):
            coarse = views.whole(COARSE, unmasked)
            evidence[unmasked] = shows_something(coarse, views.size[unmasked])
        if len(unmasked) and self.masking is not None:
            things, surface = self._things(coarse, unmasked, evidence[unmasked])
            centre, half = crop_of(things.found)
            if zoom and len(small := _small(views, things, half)):
                reach = ROOM * half[small, None]
                box = torch.cat([centre[small] - reach, centre[small] + reach], 1)
                views = views.zoomed(things.owner[small], box, self.framing.working_side)
                return self._located(views, rows, zoom=False)
            if len(things):
                objects.append(self._framed(views, things, surface))
                pieces, whole = separate_pieces(things)
                parts = self._framed(views, pieces, surface.take(whole)) if len(pieces) else parts
        return Located(views, evidence, Regions.cat(objects), parts)

    def _things(self, coarse: Tensor, rows: Tensor, evidence: Tensor) -> tuple[Things, Surface]:
        """The distinct, plausible masks of (N, 4, s, s) pictures; each picture's best is first."""
        assert self.masking is not None
        models = [*self.masking(coarse), self.masking.cropped(coarse)]
        surface, count = Surface.cat(models), len(models)
        shown = (coarse[:, 3:] > 0).float()
        maps = coarse[:, :3], edge_strength(coarse[:, :3]), shown, shown - eroded(shown, 1)
        colours, steps, shown, rim = (part.repeat(count, 1, 1, 1) for part in maps)
        found = main_things(surface.deviation(colours).mul_(shown), rim)
        doubt = doubts(steps, shown, rim, found, self.masking.roughness)
        # From here on, dimension 0 is the picture and 1 its masks, the least doubtful first.
        bias = doubt.new_tensor(BIAS)
        ranked, order = (doubt.view(count, -1).T + bias).sort(stable=True)
        order = order * len(rows) + numbers(len(rows), rows.device)[:, None]
        masks = found.flatten(1)[order]
        area = masks.sum(2)
        within = masks @ dilated(found).flatten(1)[order].mT > SAME * area[..., None]
        repeats = (within & within.mT).tril_(-1).any(2)
        kept = ~repeats & (ranked < HOPELESS) & (ranked < ranked[:, :1] + WORSE) & (area > 0)
        chosen = order[kept & evidence[:, None]]
        things = Things(found, rows.repeat(count), doubt)
        return things.take(chosen), surface.take(chosen)

    def _framed(self, views: Views, things: Things, surface: Surface) -> Regions:
        side, (centre, half) = self.framing.side, crop_of(things.found)
        cutouts = cut_out(
            views.cut(things.owner, centre, half, side), things, surface, centre, half
        )
        to_original = views.placed(things.owner, centre, half)
        regions = self.framing(cutouts, centre.new_full(centre.shape, side), to_original)
        return replace(regions, owner=things.owner, doubt=things.doubt, given=~regions.given)


def _small(views: Views, things: Things, half: Tensor) -> Tensor:
    """The (N,) things that are their picture's best, and too small for the view's resolution."""
    reduced = (views.box[:, 2:] > 1.2 * views.size).any(1)[things.owner]
    best = things.are_first() & (things.doubt < TRUSTED)
    return (best & reduced & (half < SMALL)).nonzero()[:, 0]

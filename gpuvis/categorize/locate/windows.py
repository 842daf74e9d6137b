"""Windows: regions of a cluttered picture in which a search has found a prototype."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpuvis.categorize.align import refinement
from gpuvis.categorize.describe.exemplars import Exemplars
from gpuvis.categorize.describe.feature_map import sampled
from gpuvis.categorize.locate.regions import SUBJECT_CELLS, Kind, Regions
from gpuvis.categorize.locate.scene_search import SceneSearch
from gpuvis.categorize.locate.views import Views
from gpuvis.categorize.pose import composed, even_turns, is_upright, scale_of, scaling, similarity
from gpuvis.categorize.sampling import warped
from gpuvis.categorize.selection import best_of, picked
from gpuvis.core.device import chunks, numbers
from gpuvis.core.table import Table
from gpuvis.features.geometry import inverted

WINDOWS = 3  # for each picture
TURNED = 8  # so few prototypes are all searched at every turn
TURNED_OF_MANY = 2  # of more prototypes, so many are: the best upright ones
APART = 0.25  # two windows differ if their centres and sizes do by this share of their size
BYTES_PER_TEMPLATE = 2**13  # its correlations with the places in one picture


@dataclass(frozen=True, eq=False, repr=False)
class Peaks(Table):
    """Places where exemplars were found, as (B, N, ...) or as (N, ...) rows.

    Attributes:
        value: how far the correlation exceeds the exemplar's by chance.
        exemplar: which one.
        pose: (..., 2, 3) from its canvas to the picture's unit coordinates.
    """

    value: Tensor
    exemplar: Tensor
    pose: Tensor


class WindowSearch(nn.Module):
    """Slides each prototype over whole pictures, and keeps the best distinct places."""

    def __init__(self, scene_search: SceneSearch, rotation: bool, mirror: bool) -> None:
        super().__init__()
        self.scene_search, self.rotation, self.mirror = scene_search, rotation, mirror

    def forward(
        self, scenes: Tensor, orders: Tensor, exemplars: Exemplars, allowed: Tensor
    ) -> Peaks:
        """(B, `WINDOWS`) peaks in (B, C, s, s) features, of the (B, P) `allowed` prototypes."""
        main, search = (exemplars.main & ~exemplars.secondary).nonzero()[:, 0], self.scene_search
        allowed = allowed[:, exemplars.prototype]
        angle, mirrored = even_turns(search.turns, scenes.device)
        turns = numbers(search.turns * (1 + self.mirror), scenes.device)
        upright = turns[:: search.turns]
        at_once = turns if self.rotation and len(main) <= TURNED else upright
        peaks = self._peaks(
            scenes, orders, exemplars, main[None], angle[at_once], mirrored[at_once]
        )
        if self.rotation and len(main) > TURNED:
            best = (
                peaks.value.unflatten(1, (len(main), -1))
                .amax(2)
                .where(allowed[:, main], -torch.inf)
            )
            chosen = main[best_of(best, TURNED_OF_MANY)[1]]
            more = self._peaks(scenes, orders, exemplars, chosen, angle[turns], mirrored[turns])
            peaks = Peaks.cat([peaks, more], 1)
        value = peaks.value.where(picked(allowed, peaks.exemplar), -1)
        kept = _distinct(value, peaks.pose)
        return peaks.map(lambda column: picked(column, kept))

    def turns(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The (T,) angles and mirror flags that are allowed."""
        count = self.scene_search.turns
        rows = slice(0, count * (1 + self.mirror), 1 if self.rotation else count)
        angle, mirrored = even_turns(count, device)
        return angle[rows], mirrored[rows]

    def chance(self, clutter: Tensor, orders: Tensor, exemplars: Exemplars) -> Tensor:
        """(E,) each exemplar's mean best correlation in (N, C, s, s) features that lack it.

        Simple outlines are found everywhere, so without this they would win every picture.
        """
        every = numbers(len(exemplars), clutter.device)[None]
        upright = (turns[:1] for turns in even_turns(self.scene_search.turns, clutter.device))
        return self._peaks(clutter, orders, exemplars, every, *upright).value.mean(0)

    def _peaks(
        self,
        scenes: Tensor,
        orders: Tensor,
        exemplars: Exemplars,
        rows: Tensor,
        angle: Tensor,
        mirrored: Tensor,
    ) -> Peaks:
        """(B, N * T) the best place of (B or 1, N) exemplars under each of (T,) turns."""
        search = self.scene_search
        templates = search.templates(exemplars.objects(rows.flatten()), orders, angle, mirrored)
        templates = templates.unflatten(0, rows.shape).flatten(1, 2)
        found = [
            search(scenes[at], templates if len(rows) == 1 else templates[at])
            for at in chunks(len(scenes), BYTES_PER_TEMPLATE * templates.shape[1], scenes.device)
        ]
        value, place = (
            torch.cat(x).unflatten(1, (-1, len(angle))) for x in zip(*found, strict=True)
        )
        chance, tilted = exemplars.chance[rows][..., None], ~is_upright(angle)
        value = (value * (1 - search.tilt_penalty * tilted) - chance) / (1 - chance).clamp(min=0.05)
        pose = similarity(place[..., 2], angle, mirrored, place[..., :2])
        peaks = Peaks(value, rows[..., None].expand_as(value), pose)
        return peaks.map(lambda column: column.flatten(1, 2))


def refined_peaks(peaks: Peaks, coarse: Tensor, orders: Tensor, exemplars: Exemplars) -> Tensor:
    """The (B, N, 2, 3) poses of (B, N) peaks, between the steps of the search."""
    query = sampled(coarse, orders, peaks.pose, refinement.REFINEMENT_CELLS)
    templates = exemplars.coarse[peaks.exemplar]
    return refinement.refined(query, templates, peaks.pose, refinement.RIDGE, refinement.GAIN)


def windows(views: Views, owner: Tensor, pose: Tensor, subject: Tensor, side: int) -> Regions:
    """Upright regions of (N,) pictures, around exemplars' (N, c, c) subjects in (N, 2, 3) poses."""
    centre, half = pose[..., 2], scale_of(pose).clamp(min=1e-3)
    to_exemplar = composed(inverted(pose), scaling(half[:, None], centre)).nan_to_num_()
    subject = warped(subject[:, None], to_exemplar[:, None], SUBJECT_CELLS)[:, 0, 0]
    return Regions(
        canvas=views.cut(owner, centre, half, side),
        subject=subject,
        kind=torch.full_like(owner, Kind.WINDOW),
        owner=owner,
        to_original=views.placed(owner, centre, half),
        doubt=torch.zeros_like(half),
        given=torch.zeros_like(half, dtype=torch.bool),
    )


def _distinct(value: Tensor, pose: Tensor) -> Tensor:
    """(B, `WINDOWS`) the best of (B, N) peaks, each one apart from those before."""
    centre, size, kept = pose[..., 2], scale_of(pose), []
    for _ in range(WINDOWS):
        kept.append(best := value.argmax(1, keepdim=True))
        own = picked(size, best)
        apart = ((centre - picked(centre, best)).norm(dim=2) + (size - own).abs()) / own
        value = value - 2.0 * (apart < APART)
    return torch.cat(kept, 1)

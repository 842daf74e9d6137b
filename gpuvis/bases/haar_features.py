"""Haar features: differences of neighbouring rectangles, read from an integral image."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gpuvis.bases.integral import integral_image
from gpuvis.core.device import chunks
from gpuvis.core.images import ImageBatch, Images, ImagesLike
from gpuvis.core.memory import new_result
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.learn.points import PointsLike, as_tensor, checked_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The rows and columns of equal cells. Their signs alternate, and the top left one is negative.
KINDS = {"two-x": (1, 2), "two-y": (2, 1), "three-x": (1, 3), "three-y": (3, 1), "four": (2, 2)}
CORNERS = 9  # of the cells of one feature, at most
MAX_FEATURES = 10_000_000  # above the 8.1 million of a 64 x 64 window
EXACT_AREA = 2**24 // (16 * 255)  # pixels; up to here float32 adds 8-bit corners without rounding

Feature = tuple[str, int, int, int, int]


def _cell_sizes(side: int, cells: int, step: int) -> range:
    """The lengths of features of `cells` cells that fit along a side."""
    return range(cells * step, side + 1, cells * step)


def _placements(side: int, cells: int, step: int) -> Tensor:
    """Every (start, length) of such features, as (P, 2)."""
    lengths = _cell_sizes(side, cells, step)
    pairs = [(start, n) for n in lengths for start in range(0, side - n + 1, step)]
    return torch.tensor(pairs, dtype=torch.int32).view(-1, 2)


def feature_count(window: tuple[int, int], kinds: Iterable[str], step: int) -> int:
    """How many features an (h, w) window has."""

    def along(side: int, cells: int) -> int:
        return sum((side - length) // step + 1 for length in _cell_sizes(side, cells, step))

    return sum(along(window[0], KINDS[k][0]) * along(window[1], KINDS[k][1]) for k in kinds)


def _all_features(window: tuple[int, int], kinds: Sequence[str], step: int) -> Tensor:
    if not 0 < (count := feature_count(window, kinds, step)) <= MAX_FEATURES:
        raise GpuvisError(
            f"a window of {window[1]} x {window[0]} pixels has {count:,} Haar features; choose "
            f"window and step for 1 to {MAX_FEATURES:,}, or list the features that you want"
        )
    tables = []
    for kind in kinds:
        if not feature_count(window, [kind], step):
            continue
        down, across = (_placements(*axis, step) for axis in zip(window, KINDS[kind], strict=True))
        (y, height), (x, width) = down.T[:, :, None], across.T
        number = torch.full_like(x, list(KINDS).index(kind))
        columns = torch.broadcast_tensors(number, x, y, width, height)
        tables.append(torch.stack(columns, 2).flatten(0, 1))
    return torch.cat(tables)


def _listed_features(window: tuple[int, int], features: Sequence[Feature]) -> Tensor:
    if not features:
        raise GpuvisError("the list of features is empty; give at least one")
    for feature in features:
        if not _fits(feature, window):
            raise GpuvisError(
                f"the feature {feature} is not (kind, x, y, width, height) with equal, whole cells "
                f"inside the window of {window[1]} x {window[0]}; kinds are {', '.join(KINDS)}"
            )
    rows = [(list(KINDS).index(kind), *box) for kind, *box in features]
    return torch.tensor(rows, dtype=torch.int32)


def _fits(feature: Feature, window: tuple[int, int]) -> bool:
    if len(feature) != 5 or feature[0] not in KINDS:
        return False
    kind, x, y, width, height = feature
    axes = zip((y, x), (height, width), KINDS[kind], window, strict=True)
    return all(
        length in _cell_sizes(side, cells, 1) and start in range(side - int(length) + 1)
        for start, length, cells, side in axes
    )


def _corner_pattern(rows: int, columns: int) -> list[tuple[int, int, int]]:
    """(row, column, weight) of each corner of a grid of cells, padded to `CORNERS`."""

    def weight(corner: int, cells: int) -> int:  # an inner corner belongs to two cells
        return (-1) ** corner * (2 if 0 < corner < cells else 1)

    grid = product(range(rows + 1), range(columns + 1))
    pattern = [(i, j, -weight(i, rows) * weight(j, columns)) for i, j in grid]
    return pattern + [(0, 0, 0)] * (CORNERS - len(pattern))


def _corners(table: Tensor) -> Tensor:
    """(3, F, CORNERS) y, x and weight of the look-ups for (F, 5) features."""
    kind, x, y, width, height = table.T[..., None]
    patterns = table.new_tensor([_corner_pattern(*cells) for cells in KINDS.values()])
    row, column, weight = patterns.permute(2, 0, 1).index_select(1, kind[:, 0])
    rows, columns = table.new_tensor(list(KINDS.values()))[kind[:, 0]].T[..., None]
    return torch.stack([y + row * (height // rows), x + column * (width // columns), weight])


def _integral(batch: ImageBatch) -> tuple[Tensor, float]:
    """(B, H + 1, W + 1) sums of grey values, in integers if they are 8-bit, and white's value."""
    if batch.pixels.dtype == torch.uint8 and batch.pixels.shape[1] == 1:
        return integral_image(batch.pixels[:, 0]), 255
    return integral_image(batch.grey()[:, 0]), 1


class HaarFeatures(Stage):
    """Sums of white minus black rectangles of grey values in 0..1, at one cost for any size.

    Args:
        window: its side, or (height, width), in pixels.
        kinds: of "two-x", "two-y", "three-x", "three-y" and "four". "two-x" has two cells side by
            side. The top left cell is black, and the colours alternate.
        step: positions and the cells' sides are multiples of this. 2 leaves a sixteenth.
        features: (kind, x, y, width, height) of each feature, in place of all that fit.
    """

    table: Tensor  # (F, 5) the kind's number, x, y, width and height
    corners: Tensor

    def __init__(
        self,
        window: int | tuple[int, int] = 24,
        kinds: Sequence[str] = tuple(KINDS),
        step: int = 1,
        features: Sequence[Feature] | None = None,
    ) -> None:
        super().__init__()
        height, width = window if isinstance(window, Sequence) else (window, window)
        self.window = (checked_count("window", height), checked_count("window", width))
        self.kinds = (kinds,) if isinstance(kinds, str) else tuple(kinds)
        self.step = checked_count("step", step)
        self.features = None if features is None else tuple(features)
        if unknown := set(self.kinds) - set(KINDS):
            raise GpuvisError(f"unknown kind {min(unknown)!r}; use {', '.join(KINDS)}")
        if self.features is None:
            table = _all_features(self.window, self.kinds, self.step)
        else:
            table = _listed_features(self.window, self.features)
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("corners", _corners(table), persistent=False)

    def extra_repr(self) -> str:
        return f"window={self.window}, {len(self.table):,} features"

    def describe(self, index: PointsLike) -> list[Feature]:
        """(kind, x, y, width, height) of the features with these numbers."""
        rows = self.table[as_tensor(index, self.device)].view(-1, 5).tolist()
        return [(list(KINDS)[kind], *box) for kind, *box in rows]

    def select(self, index: PointsLike) -> "HaarFeatures":
        """A stage with only these features, such as those that a classifier has picked."""
        return HaarFeatures(self.window, features=self.describe(index)).to(self.device)

    def forward(self, windows: ImagesLike, batch_size: int | None = None) -> Tensor:
        """(B, F) features of B images that have the window's size."""
        windows, (height, width) = Images(windows), self.window
        remedy = "pass fewer windows at once, or select fewer features"
        result = new_result((len(windows), len(self.table)), self.device, remedy)
        y, x, weights = self.corners
        places = torch.add(x, y, alpha=width + 1)
        for batch in windows.batches(self.device, bytes_per_pixel=64, batch_size=batch_size):
            if (shape := batch.pixels.shape[2:]) != self.window:
                raise GpuvisError(
                    f"an image of {shape[1]} x {shape[0]} pixels for a window of {width} x "
                    f"{height}; resize it, or call maps() for every position in it"
                )
            sums, white = _integral(batch)
            exact = white > 1 and height * width <= EXACT_AREA
            rows = sums.flatten(1).T.to(torch.float32 if exact else torch.float64).contiguous()
            for some in chunks(len(places), 16 * len(batch), self.device):
                values = torch.nn.functional.embedding_bag(
                    places[some], rows, mode="sum", per_sample_weights=weights[some].to(rows.dtype)
                )
                result[batch.index, some] = values.div_(white).float().T
        return result

    def maps(self, images: ImagesLike, batch_size: int | None = None) -> Tensor:
        """(B, F, H - h + 1, W - w + 1) features of every window of B images of H x W pixels."""
        images, (height, width) = Images(images), self.window
        batches = list(images.batches(self.device, bytes_per_pixel=32, batch_size=batch_size))
        sizes = {tuple(batch.pixels.shape[2:]) for batch in batches}
        if len(sizes) != 1 or min(sizes)[0] < height or min(sizes)[1] < width:
            raise GpuvisError(
                f"maps() needs images of one size, at least {width} x {height} pixels"
            )
        down, across = min(sizes)[0] - height + 1, min(sizes)[1] - width + 1
        remedy = "select fewer features, or pass fewer images at once"
        result = new_result((len(images), len(self.table), down, across), self.device, remedy)
        for batch in batches:
            sums, white = _integral(batch)
            for band in chunks(down, 4 * sums[:, 0].nbytes, self.device):
                part = sums[:, band.start : band.stop + height]
                if white > 1 and height * width * white < 2**31:
                    part = part.int()  # a sum may wrap around, but the differences are still right
                for some in chunks(len(self.table), 4 * part.nbytes, self.device):
                    values = self._dense(part, some) / white
                    result[batch.index, some, band] = values.float()
        return result

    def _dense(self, sums: Tensor, some: slice) -> Tensor:
        """Some features of every window, from (B, H + 1, W + 1) integrals: (B, f, H', W')."""
        count, rows, stride = sums.shape
        down, across = rows - self.window[0], stride - self.window[1]
        # In the flattened integral, one corner of all windows is one run of values.
        runs = sums.flatten(1).unfold(1, (down - 1) * stride + across, 1).transpose(0, 1)
        y, x, weights = self.corners[:, some].mT
        values = runs.new_zeros(y.shape[1], count, runs.shape[2])
        for place, weight in zip(y * stride + x, weights.to(runs.dtype), strict=True):
            values.addcmul_(runs.index_select(0, place), weight[:, None, None])
        return values.unfold(2, across, stride).transpose(0, 1)

    def plot(self, index: PointsLike | None = None) -> "Figure":
        """The filters with these numbers; by default up to 48, evenly spread over all."""
        from gpuvis.plot.bases import plot_haar_features

        if index is None:
            index = torch.linspace(0, len(self.table) - 1, min(48, len(self.table))).long()
        return plot_haar_features(self.describe(index), self.window)

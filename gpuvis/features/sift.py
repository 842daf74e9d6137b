"""`SIFT`: Lowe's keypoints and descriptors, for many images at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gpuvis.core.device import at_float32
from gpuvis.core.images import Images, ImagesLike, MasksLike
from gpuvis.core.ragged import Ragged, segment_rank, segment_topk
from gpuvis.core.stage import Stage
from gpuvis.core.table import Table
from gpuvis.errors import GpuvisError
from gpuvis.features.affine import affine_axes
from gpuvis.features.canvases import Canvases, canvas_batches
from gpuvis.features.descriptor import LENGTH, PATCH_RADIUS, PATCH_SIZE, sift_descriptors
from gpuvis.features.dog import dog_keypoints
from gpuvis.features.geometry import inverted, product
from gpuvis.features.keypoints import REGION_RADIUS, Features, Keypoints
from gpuvis.features.orientation import peak_orientations
from gpuvis.features.patches import oriented_axes
from gpuvis.features.scale_space import Pyramid, ScaleSpace
from gpuvis.learn.points import checked_count

# Lowe doubles the image and starts at 1.6. Half that blur at the image's own resolution has the
# same scales in a quarter of the pixels. It matches as well, even without the finest level.
BASE_SIGMA = 0.8
ORIENTATION_RADIUS = 4.5  # sigmas
ORIENTATION_SIZE = 10  # samples along a side
ORIENTATION_SHARE = 0.8  # of the highest peak, from which another makes a keypoint of its own
AFFINE_PATCH_SIZE = 19  # samples along a side; the long axis of an ellipse needs more of them
MAX_GRID = 2**20  # dense keypoints in one image, which take about 3 GB to describe
PATCH_BLUR = 0.7  # of the sample spacing; interpolation and differences add the rest
# Working memory, which sizes the batches. A CPU overflows its cache on purpose: the small octaves
# gain more from a large batch than the first one loses.
CPU_BYTES_PER_PIXEL = 8
CUDA_BYTES_PER_PIXEL = 250

# From a pyramid and its batch to keypoints and their (N,) ascending images in the batch.
Locator = Callable[[Pyramid, Canvases], tuple[Keypoints, Tensor]]
Stream = Iterator[tuple[Canvases, Ragged[Features]]]


class SIFT(Stage):
    """Finds and describes keypoints. `SIFT()(images)[i]` holds image i's `Features`.

    Args:
        max_features: the most per image. Those with the highest response times sigma come first.
        affine: fit each keypoint's ellipse, to match views more than 40 degrees apart.
        root: RootSIFT, which matches better. False gives descriptors that compare with OpenCV's.
        contrast: the least |DoG| times the levels per octave, as OpenCV's `contrastThreshold`.
        edge_ratio: the most that one principal curvature may exceed the other.
        max_side: larger images are reduced to this many pixels; coordinates stay original.
        patch_size: describe each region by its grey values on a grid of this side, row by row,
            in place of the 128 values.
        scale_space: the pyramid. Lowe's own is `ScaleSpace(upsample=True)`.
    """

    def __init__(
        self,
        max_features: int = 4096,
        affine: bool = False,
        root: bool = True,
        contrast: float = 0.035,
        edge_ratio: float = 10.0,
        max_side: int = 3200,
        patch_size: int | None = None,
        scale_space: ScaleSpace | None = None,
    ) -> None:
        super().__init__()
        if not (contrast > 0 and edge_ratio > 1):
            raise GpuvisError(
                f"contrast={contrast}, edge_ratio={edge_ratio}: they must exceed 0 and 1"
            )
        self.max_features = checked_count("max_features", max_features)
        self.affine, self.root, self.contrast, self.edge_ratio = affine, root, contrast, edge_ratio
        self.max_side = checked_count("max_side", max_side)
        self.patch_size = None if patch_size is None else checked_count("patch_size", patch_size, 2)
        self.scale_space = scale_space or ScaleSpace(sigma=BASE_SIGMA, skipped_levels=1)

    def forward(
        self, images: ImagesLike, masks: MasksLike = None, batch_size: int | None = None
    ) -> Ragged[Features]:
        """Keypoints with (N, 128) descriptors. Where an image has a mask, they lie inside it."""
        return self._gathered(self.stream(images, masks, batch_size))

    def stream(
        self, images: ImagesLike, masks: MasksLike = None, batch_size: int | None = None
    ) -> Stream:
        """Yields each batch with its features, for more images than memory can hold."""
        return self._extract(Images(images, masks), self._detect, batch_size)

    def describe(
        self,
        images: ImagesLike,
        keypoints: Keypoints | Sequence[Keypoints] | Ragged[Keypoints],
        batch_size: int | None = None,
    ) -> Ragged[Features]:
        """Describes given keypoints, in their order: one table for all images, or one for each."""
        images = Images(images)
        tables = [keypoints] * len(images) if isinstance(keypoints, Keypoints) else list(keypoints)
        if len(tables) != len(images) or not all(isinstance(t, Keypoints) for t in tables):
            raise GpuvisError(
                f"give one Keypoints for all {len(images)} images, or one for each; "
                "Keypoints.at(xy, sigma) makes them"
            )

        def given(_: Pyramid, batch: Canvases) -> tuple[Keypoints, Tensor]:
            own = [tables[index] for index in batch.index.tolist()]
            points = Keypoints.cat([Keypoints(t.xy, t.axes, t.response) for t in own])
            counts = torch.tensor([len(table) for table in own], device=self.device)
            owner = torch.repeat_interleave(counts, output_size=len(points))
            return points.to(self.device).transformed(inverted(batch.to_original)[owner]), owner

        return self._gathered(self._extract(images, given, batch_size))

    def dense(
        self,
        images: ImagesLike,
        step: int = 8,
        sigma: float = 2.0,
        masks: MasksLike = None,
        batch_size: int | None = None,
    ) -> Ragged[Features]:
        """Describes upright keypoints on a grid that starts at `step // 2`, row by row.

        `step` and `sigma` are pixels of the image once it is reduced to `max_side`.
        """
        checked_count("step", step)

        def grid(_: Pyramid, batch: Canvases) -> tuple[Keypoints, Tensor]:
            sides = batch.grey.shape[2:]
            rows, columns = (torch.arange(n, device=self.device)[step // 2 :: step] for n in sides)
            if len(rows) * len(columns) > MAX_GRID:
                raise GpuvisError(
                    f"a step of {step} makes more than {MAX_GRID:,} keypoints in one image; "
                    "use a larger step, or a smaller max_side"
                )
            places = torch.cartesian_prod(
                torch.arange(len(batch), device=self.device), rows, columns
            )
            return _shown(Keypoints.at(places[:, 1:].flip(1), sigma), places[:, 0], batch)

        return self._gathered(self._extract(Images(images, masks), grid, batch_size))

    def no_features(self) -> Features:
        """A table with this stage's columns and no rows."""
        empty = self._anchor.new_empty
        width = self.patch_size**2 if self.patch_size else LENGTH
        return Features(empty(0, 2), empty(0, 2, 2), empty(0), empty(0, width))

    def _gathered(self, stream: Stream) -> Ragged[Features]:
        parts = ((batch.index, features) for batch, features in stream)
        return gathered(parts, self.no_features())

    def _extract(self, images: Images, locate: Locator, batch_size: int | None) -> Stream:
        each = CUDA_BYTES_PER_PIXEL if self._anchor.is_cuda else CPU_BYTES_PER_PIXEL
        for batch in canvas_batches(images, self.device, each, batch_size, self.max_side):
            found, owner = self._features(batch, locate)
            # Copies, since tensors from inference mode cannot be changed or trained on.
            yield batch, Ragged(found.map(torch.clone), owner.clone(), len(batch))

    @at_float32  # a stream runs after the call that made it has returned
    @torch.inference_mode()
    def _features(self, batch: Canvases, locate: Locator) -> tuple[Features, Tensor]:
        pyramid = self.scale_space(batch.grey)
        points, owner = locate(pyramid, batch)
        if self.patch_size:
            values = _sample(pyramid, points, owner, REGION_RADIUS, self.patch_size).flatten(1)
        else:
            size = AFFINE_PATCH_SIZE if self.affine else PATCH_SIZE
            patches = _sample(pyramid, points, owner, PATCH_RADIUS, size)
            values = sift_descriptors(patches, self.root)
        features = Features(points.xy, points.axes, points.response, values)
        return features.transformed(batch.to_original[owner]), owner

    def _detect(self, pyramid: Pyramid, batch: Canvases) -> tuple[Keypoints, Tensor]:
        found = dog_keypoints(pyramid, self.contrast / self.scale_space.levels, self.edge_ratio)
        points, owner = _shown(*found, batch)
        # At equal response, the larger of two keypoints is more often found again.
        best = segment_topk(points.response * points.sigma, owner, self.max_features)
        points, owner = points.take(best), owner[best]
        if self.affine:
            points = replace(points, axes=affine_axes(pyramid, points, owner))
        patches = _sample(pyramid, points, owner, ORIENTATION_RADIUS, ORIENTATION_SIZE)
        rows, angle = peak_orientations(patches, ORIENTATION_SHARE)
        if len(rows) > self.max_features:
            kept = (segment_rank(owner[rows]) < self.max_features).nonzero()[:, 0]
            rows, angle = rows[kept], angle[kept]
        points, turn = points.take(rows), oriented_axes(1.0, angle)
        return replace(points, axes=product(points.axes, turn)), owner[rows]


def gathered[Rows: Table](
    parts: Iterable[tuple[Tensor, Ragged[Rows]]], empty: Rows
) -> Ragged[Rows]:
    """Joins the results of batches, each given with its (B,) images' positions in the input."""
    device = next(iter(empty.columns().values())).device
    tables, owners, count = [empty], [torch.empty(0, dtype=torch.long, device=device)], 0
    for index, part in parts:
        tables.append(part.rows)
        owners.append(index[part.owner])
        count += len(part)
    return Ragged.grouped(empty.cat(tables), torch.cat(owners), count)


def _sample(pyramid: Pyramid, points: Keypoints, owner: Tensor, radius: float, size: int) -> Tensor:
    """(N, size, size) patches that reach `radius` sigmas from their keypoints."""
    blur = PATCH_BLUR * 2 * radius / (size - 1) * points.narrowest
    return pyramid.packed_patches(owner, points.xy, radius * points.axes, blur, size)


def _shown(points: Keypoints, owner: Tensor, batch: Canvases) -> tuple[Keypoints, Tensor]:
    rows = batch.shows(points.xy, owner).nonzero()[:, 0]
    return points.take(rows), owner[rows]

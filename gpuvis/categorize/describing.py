"""From canvases to what is compared: features, ring spectra and colours."""

import torch
from torch import Tensor

from gpuvis.categorize.colour import CELLS
from gpuvis.categorize.feature_map import orders_of
from gpuvis.categorize.framing import Frames, outlined
from gpuvis.categorize.gallery import Described
from gpuvis.categorize.geometry import cell_points, composed, smoothed, warped
from gpuvis.categorize.occlusion import nothing_hidden
from gpuvis.categorize.parts import Parts
from gpuvis.features.geometry import determinant, inverted

BYTES_PER_CANVAS_PIXEL = 120  # while its features are computed
SUBJECT = 0.8  # in unit coordinates, how far from a picture's middle its subject tends to lie
TEXTURE = 0.6  # weight in a whole picture of the features without a direction
SURROUNDINGS = 6.0  # pixels around a mask that belong to the picture's subject


def describe_canvases(parts: Parts, frames: Frames) -> Described:
    """Describes the frames' objects, or their pictures where they have no mask."""
    to_original = composed(frames.to_original, frames.to_scene)
    return describe(parts, frames.canvas, frames.masked, to_original)


def describe_scenes(parts: Parts, frames: Frames) -> Described:
    """Describes the frames' whole pictures, without the plain surface around an object."""
    side = frames.scene.shape[-1]
    mask = warped(frames.canvas[:, 3:], inverted(frames.to_scene)[:, None], side)[:, :, 0]
    near = smoothed(mask, side, SURROUNDINGS).mul_(8).clamp_(max=1)
    scene = torch.cat([frames.scene[:, :3], frames.scene[:, 3:] * near], 1)
    return describe(parts, scene, torch.zeros_like(frames.masked), frames.to_original)


def describe(parts: Parts, canvas: Tensor, masked: Tensor, to_original: Tensor) -> Described:
    """Describes (B, 4, S, S) canvases, of which the (B,) `masked` show cut-out objects."""
    size = determinant(to_original).abs().sqrt()
    chunks = parts.chunks(len(canvas), BYTES_PER_CANVAS_PIXEL * canvas.shape[-1] ** 2)
    return Described.cat([_describe(parts, canvas[at], masked[at], size[at]) for at in chunks])


def features_of(parts: Parts, canvas: Tensor, masked: Tensor) -> Tensor:
    """(B, C, s, s) features of canvases; a whole picture has none on its padding."""
    features = parts.features(outlined(canvas, masked))
    shown = smoothed(canvas[:, 3:], features.shape[-1], 0.75)
    return features * shown.where(~masked[:, None, None, None], 1)


def _describe(parts: Parts, canvas: Tensor, masked: Tensor, size: Tensor) -> Described:
    features, cut_out = features_of(parts, canvas, masked), masked[:, None, None, None]
    orders = orders_of(parts.features, features)
    features *= _subject_weights(orders, features.shape[-1]).where(~cut_out, 1)
    rings = parts.rotation_search(features, orders, nothing_hidden(len(canvas), canvas.device))
    small = smoothed(canvas, CELLS, 0.625)
    colours = small[:, :3] / small[:, 3:].clamp(min=0.05).where(cut_out, 1)
    histogram = parts.colour(colours.flatten(2), small[:, 3].flatten(1))
    return Described(features, rings.spectra[:, 0], rings.energy, histogram, size)


def _subject_weights(orders: Tensor, side: int) -> Tensor:
    """(C, side, side) weights that play down a picture's background: its rim and its texture."""
    distance = cell_points(side, orders.device)[:2].square().sum(0).view(side, side)
    channels = torch.where(orders == 0, TEXTURE, 1)
    return (distance / (-2 * SUBJECT**2)).exp() * channels[:, None, None]

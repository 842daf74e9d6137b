"""Gaussian blur as two convolutions, laid out so that one grey image fills the vector units.

A convolution over a single channel is some thirty times slower than it need be, since the kernels
vectorize over channels. So each row is cut into blocks of `LANES` pixels, which serve as channels.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import at_float32, constant, full_precision, upload
from gpuvis.core.products import matmul

LANES = 16  # float32 values in the widest CPU vector
SMALL_SIDE = 48  # pixels; up to here two matrix products take less time than starting convolutions
TRUNCATE = 3.2  # kernel radius, in sigmas


@at_float32
def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Blurs (..., H, W) float32 images by `sigma` pixels. The border pixels repeat outwards.

    Returns:
        (..., H, W), perhaps a view whose rows are not contiguous with each other.
    """
    if sigma <= 0 or not images.numel():
        return images
    if max(images.shape[-2:]) <= SMALL_SIDE:
        return _by_products(images, (sigma,))[..., 0, :, :]
    return _by_convolutions(images, sigma)


def blur_in_steps(images: Tensor, sigmas: tuple[float, ...], levels: Tensor) -> None:
    """Blurs (B, H, W) images by each of L sigmas in turn, into (B, L, H, W) `levels`."""
    if images.numel() and max(images.shape[-2:]) <= SMALL_SIDE:
        levels.copy_(_by_products(images, sigmas))
        return
    for level, sigma in zip(levels.unbind(1), sigmas, strict=True):
        images = level.copy_(_by_convolutions(images, sigma) if sigma and level.numel() else images)


def _by_products(images: Tensor, sigmas: tuple[float, ...]) -> Tensor:
    """(..., L, H, W) the levels of `blur_in_steps`, all at once."""
    down, across = (_matrices(sigmas, side, images.device) for side in images.shape[-2:])
    rows = matmul(images.flatten(0, -2), across.transpose(0, 1).flatten(1))
    return matmul(down.mT, rows.view(*images.shape[:-1], len(sigmas), -1).transpose(-2, -3))


def _by_convolutions(images: Tensor, sigma: float) -> Tensor:
    height, width = images.shape[-2:]
    down, across = _kernels(sigma, images.device)
    radius = down.shape[2] // 2
    blocks = math.ceil((width + 2 * radius) / LANES)
    # The spare row at the bottom feeds the last blocks of the pass across.
    margins = (radius, blocks * LANES - width - radius, radius, radius + 1)
    padded = F.pad(images.reshape(-1, 1, height, width), margins, mode="replicate")
    count = len(padded)
    with full_precision():
        lanes = padded.reshape(count, -1, blocks, LANES).permute(0, 3, 1, 2)
        lanes = F.conv2d(lanes, down, groups=LANES).permute(0, 2, 3, 1)
        # All rows end to end: what spills over from the next row lands in the margin.
        halves = lanes.reshape(count, 1, -1, LANES // 2).permute(0, 3, 1, 2)
        lanes = F.conv2d(halves, across, stride=(1, 2))
    rows = lanes.permute(0, 2, 3, 1)[:, 0, : height * blocks]
    return rows.reshape(*images.shape[:-1], blocks * LANES)[..., :width]


@constant
def _kernels(sigma: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (LANES, 1, K, 1) depthwise kernel down, and the (LANES, LANES / 2, 1, T) across."""
    taps = _taps(sigma)
    half = LANES // 2  # half blocks in, whole blocks out: the band then has fewer zeros
    span = half * math.ceil((LANES + len(taps) - 1) / half)
    band = torch.stack([F.pad(taps, (lane, span - len(taps) - lane)) for lane in range(LANES)])
    across = band.view(LANES, 1, -1, half).permute(0, 3, 1, 2)
    return upload(taps.view(1, 1, -1, 1).repeat(LANES, 1, 1, 1), device), upload(across, device)


@constant
def _matrices(sigmas: tuple[float, ...], size: int, device: torch.device) -> Tensor:
    """(L, size, size): row i is an impulse at i after each of the blurs in turn."""
    blurred = [torch.eye(size, device="cpu")]
    for sigma in sigmas:
        taps = _taps(sigma) if sigma else torch.ones(1, device="cpu")
        padded = F.pad(blurred[-1], (len(taps) // 2,) * 2, mode="replicate")
        blurred.append(padded.unfold(1, len(taps), 1) @ taps)
    matrices = torch.stack(blurred[1:], 1)
    # Products of tinier weights are slow denormals.
    return upload(matrices * (matrices > 1e-12), device).transpose(0, 1)


def _taps(sigma: float) -> Tensor:
    radius = max(1, round(TRUNCATE * sigma))
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float64, device="cpu")
    return (-0.5 * (offsets / sigma) ** 2).softmax(0).float()

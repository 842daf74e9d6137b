"""Gaussian blur as two convolutions, laid out so that one grey image fills the vector units.

A convolution over a single channel is some thirty times slower than it need be, since the kernels
vectorize over channels. So each row is cut into blocks of `LANES` pixels, which pose as channels.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.device import full_precision, upload

LANES = 16  # float32 values in the widest CPU vector
TRUNCATE = 3.5  # kernel radius, in sigmas


def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Blurs (..., H, W) float32 images by `sigma` pixels. The border pixels repeat outwards.

    Returns:
        (..., H, W), a view whose rows are not contiguous with each other.
    """
    if sigma <= 0 or not images.numel():
        return images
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
        lanes = F.conv2d(lanes.reshape(count, 1, -1, LANES).permute(0, 3, 1, 2), across)
    rows = lanes.permute(0, 2, 3, 1)[:, 0, : height * blocks]
    return rows.reshape(*images.shape[:-1], blocks * LANES)[..., :width]


@lru_cache(maxsize=128)
@torch.inference_mode(False)
def _kernels(sigma: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (LANES, 1, K, 1) depthwise kernel down, and the (LANES, LANES, 1, T) band across."""
    radius = max(1, round(TRUNCATE * sigma))
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float64, device="cpu")
    taps = (-0.5 * (offsets / sigma) ** 2).softmax(0).float()
    span = LANES * math.ceil((LANES + 2 * radius) / LANES)
    band = torch.stack([F.pad(taps, (lane, span - len(taps) - lane)) for lane in range(LANES)])
    across = band.view(LANES, 1, -1, LANES).permute(0, 3, 1, 2)
    return upload(taps.view(1, 1, -1, 1).repeat(LANES, 1, 1, 1), device), upload(across, device)

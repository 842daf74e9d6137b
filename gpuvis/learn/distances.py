"""The block distances, between every window and every template.

Blocks are flattened, channel after channel. A colour block has one mean for each of its
`channels` and one variance for all. Each distance is the SSD of blocks made `comparable`.
"""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from gpuvis.core.device import at_float32
from gpuvis.core.products import matmul
from gpuvis.errors import GpuvisError
from gpuvis.learn.points import as_real

Metric = Literal["ssd", "zssd", "zncc"]

FLAT = 4  # machine epsilons of a block's mean; a smaller deviation from it is rounding


def checked_metric(metric: Metric) -> Metric:
    """Returns `metric` if it is one."""
    if metric not in get_args(Metric):
        raise GpuvisError(f"unknown metric {metric!r}; use one of {', '.join(get_args(Metric))}")
    return metric


def centered(blocks: Tensor, channels: int = 1) -> Tensor:
    """(..., D) blocks without the mean of each channel."""
    if blocks.shape[-1] % channels:
        raise GpuvisError(f"blocks of {blocks.shape[-1]} values cannot have {channels} channels")
    planes = as_real(blocks).unflatten(-1, (channels, -1))
    offsets = planes - planes[..., :1]  # exact for an almost constant block, unlike the mean
    return offsets.sub_(offsets.mean(-1, keepdim=True)).flatten(-2)


def normalized(blocks: Tensor, channels: int = 1) -> Tensor:
    """(..., D) blocks with mean 0 and length 1. A flat block becomes 0."""
    deviations = centered(blocks, channels)
    length = deviations.norm(dim=-1, keepdim=True)
    rounding = FLAT * torch.finfo(length.dtype).eps * math.sqrt(blocks.shape[-1])
    return deviations / torch.where(length > rounding * blocks[..., :1].abs(), length, torch.inf)


def comparable(blocks: Tensor, metric: Metric, channels: int = 1) -> Tensor:
    """(..., D) blocks without what `metric` ignores: nothing, brightness, or contrast too."""
    if checked_metric(metric) == "ssd":
        return as_real(blocks)
    return centered(blocks, channels) if metric == "zssd" else normalized(blocks, channels)


@at_float32
def ssd(windows: Tensor, templates: Tensor) -> Tensor:
    """Sum of squared differences.

    Args:
        windows: (..., N, D) flattened image blocks.
        templates: (..., T, D).

    Returns:
        (..., N, T), never negative.
    """
    windows, templates = _alike(windows, templates)
    # |a|^2 - 2ab + |b|^2 cancels, so it is taken about the templates' mean.
    origin = templates.mean(-2, keepdim=True)
    windows, templates = windows - origin, templates - origin
    distances = matmul(windows, (-2 * templates).mT)
    distances += windows.square().sum(-1)[..., None]
    distances += templates.square().sum(-1)[..., None, :]
    return distances.clamp_(min=0)


def zero_mean_ssd(windows: Tensor, templates: Tensor, channels: int = 1) -> Tensor:
    """`ssd` that ignores a difference in brightness."""
    return ssd(centered(windows, channels), centered(templates, channels))


@at_float32
def correlation(windows: Tensor, templates: Tensor, channels: int = 1) -> Tensor:
    """The correlation coefficient, which ignores brightness and contrast. Shapes are as in `ssd`.

    It lies in -1..1, and is 0 where either block is flat.
    """
    windows, templates = _alike(normalized(windows, channels), normalized(templates, channels))
    return matmul(windows, templates.mT).clamp_(-1, 1)


def _alike(windows: Tensor, templates: Tensor) -> tuple[Tensor, Tensor]:
    if min(windows.ndim, templates.ndim) < 2 or windows.shape[-1] != templates.shape[-1]:
        raise GpuvisError(
            f"blocks of the shapes {tuple(windows.shape)} and {tuple(templates.shape)}; "
            "pass (..., N, D) windows and (..., T, D) templates"
        )
    windows = as_real(windows)
    return windows, templates.to(windows.dtype)


def highest(scores: Tensor) -> tuple[Tensor, Tensor]:
    """`scores.max(1)` of (B, K, N) scores: the (B, N) values, and the first index of each."""
    if scores.device.type != "cpu" or not scores.numel():
        return scores.max(1)
    # Channels-last pooling is the CPU's only vectorized arg max, and 20 times as fast.
    batch, count, size = scores.shape
    strips = math.gcd(size, 16)  # the threads share these
    planes = scores.reshape(batch, count, strips, -1).permute(0, 3, 1, 2)
    value, index = torch.nn.functional.max_pool2d_with_indices(planes, (count, 1))
    index >>= strips.bit_length() - 1
    return value.permute(0, 2, 3, 1).flatten(1), index.permute(0, 2, 3, 1).flatten(1)

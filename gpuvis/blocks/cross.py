"""Cross-correlation of many images with many kernels, by FFT or by convolution."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from gpuvis.blocks.windows import require_inside
from gpuvis.core.device import at_float32, full_precision

FFT_LENGTHS = sorted(odd << power for odd in (1, 3, 5, 7, 15) for power in range(4, 24))
# Convolution is faster than the FFT for at least this many kernels, where each has at most this
# many values, or gives at most this many sums.
DIRECT_KERNELS, DIRECT_VALUES = 6, 400


def fft_length(least: int) -> int:
    """The shortest fast transform length of at least `least`."""
    return next(length for length in FFT_LENGTHS if length >= least)


class Correlator:
    """Correlates images of up to (H, W) pixels with (T, C, h, w) kernels, transformed once."""

    def __init__(self, kernels: Tensor, shape: tuple[int, ...]) -> None:
        self.kernels = kernels
        self.size = [fft_length(side) for side in shape]

    @cached_property
    def _spectra(self) -> Tensor:
        return self._transform(self.kernels, "forward").conj_physical_()

    def _transform(self, values: Tensor, norm: str) -> Tensor:
        # Stored column by column, the inverse transform needs one transposition less.
        rows = torch.fft.rfft(values, self.size[1], norm=norm)
        return torch.fft.fft(rows.mT, self.size[0], norm=norm).mT

    @at_float32
    def __call__(self, images: Tensor, kernel: Tensor | None = None) -> Tensor:
        """(B, C, H, W) images as (B, T, H - h + 1, W - w + 1) sums of products.

        With the (B,) number of a `kernel` for each image, T is 1.
        """
        count, channels, height, width = self.kernels.shape
        require_inside((height, width), images.shape[-2:])
        down, across = images.shape[2] - height + 1, images.shape[3] - width + 1
        if kernel is None:
            direct = count >= DIRECT_KERNELS and channels * height * width <= DIRECT_VALUES
        else:
            direct = len(kernel) >= DIRECT_KERNELS and down * across <= DIRECT_VALUES
        if direct and images.dtype == torch.float32:
            with full_precision():
                if kernel is None:
                    return functional.conv2d(images, self.kernels)
                return _paired(images, self.kernels.index_select(0, kernel))
        spectra = self._transform(images, "backward")[:, None]
        kernels = self._spectra[None] if kernel is None else self._spectra.mT[kernel, None].mT
        products = spectra[:, :, 0] * kernels[:, :, 0]
        for channel in range(1, channels):
            products += spectra[:, :, channel] * kernels[:, :, channel]
        rows = torch.fft.ifft(products, dim=-2, norm="forward")[:, :, :down]
        return torch.fft.irfft(rows, self.size[1], norm="forward")[..., :across]


def _paired(images: Tensor, kernels: Tensor) -> Tensor:
    """(B, C, H, W) images, each with its own of (B, C, h, w) kernels, as (B, 1, H', W') sums."""
    planes = images.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    sums = functional.conv2d(planes, kernels.flatten(0, 1)[:, None], groups=planes.shape[1])
    return sums[0].contiguous().unflatten(0, images.shape[:2]).sum(1, keepdim=True)


def correlate(images: Tensor, kernels: Tensor) -> Tensor:
    """`conv2d` of (B, C, H, W) images with (T, C, h, w) kernels, at the same cost for any size."""
    return Correlator(kernels, images.shape[-2:])(images)

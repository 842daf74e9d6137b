"""Cross-correlation of many images with many kernels, by FFT or by convolution."""

from functools import cached_property

import torch
from torch import Tensor

from gpuvis.blocks.windows import require_inside
from gpuvis.core.device import at_float32, full_precision

FFT_LENGTHS = sorted(odd << power for odd in (1, 3, 5, 7, 15) for power in range(4, 24))
# Convolution is faster than the FFT for at least this many kernels of at most this many values.
DIRECT_KERNELS, DIRECT_VALUES = 8, 100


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
        return torch.fft.rfft2(values, self.size, norm=norm).mT.contiguous().mT

    @at_float32
    def __call__(self, images: Tensor) -> Tensor:
        """(B, C, H, W) images as (B, T, H - h + 1, W - w + 1) sums of products."""
        count, channels, height, width = self.kernels.shape
        require_inside((height, width), images.shape[-2:])
        small = count >= DIRECT_KERNELS and channels * height * width <= DIRECT_VALUES
        if small and images.dtype == torch.float32:
            with full_precision():
                return torch.nn.functional.conv2d(images, self.kernels)
        spectra = self._transform(images, "backward")
        products = spectra[:, None, 0] * self._spectra[:, 0]
        for channel in range(1, channels):
            products += spectra[:, None, channel] * self._spectra[:, channel]
        down, across = images.shape[2] - height + 1, images.shape[3] - width + 1
        rows = torch.fft.ifft(products, dim=-2, norm="forward")[:, :, :down]
        return torch.fft.irfft(rows, self.size[1], norm="forward")[..., :across]


def correlate(images: Tensor, kernels: Tensor) -> Tensor:
    """`conv2d` of (B, C, H, W) images with (T, C, h, w) kernels, at the same cost for any size."""
    return Correlator(kernels, images.shape[-2:])(images)

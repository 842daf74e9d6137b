"""`Codebook`: a few ICA filters per prototype, which give each region its word."""

from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from gpuvis.core.stage import Stage
from gpuvis.learn.ica import fast_ica
from gpuvis.learn.points import checked_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Codebook(Stage):
    """A region's word is the filter with the largest absolute response to its patch.

    Args:
        filters: per prototype. More makes words, and so matches, stricter.
        signed: a negative response is a word of its own, which tells dark from bright.
        max_iterations: of FastICA.
        seed: of FastICA's start.

    Attributes:
        components: (P, filters, S, S).
        offsets: (P, filters) each filter's response to the mean patch.
    """

    components: Tensor
    offsets: Tensor

    def __init__(
        self, filters: int = 5, signed: bool = True, max_iterations: int = 50, seed: int = 0
    ) -> None:
        super().__init__()
        self.filters, self.signed = checked_count("filters", filters), signed
        self.max_iterations = checked_count("max_iterations", max_iterations)
        self.seed = checked_count("seed", seed, 0)
        self.register_fitted("components", "offsets")

    def fit(self, patches: Tensor, real: Tensor | None = None) -> Self:
        """Forgets all codebooks, then does `add`."""
        self.clear()
        return self.add(patches, real)

    def add(self, patches: Tensor, real: Tensor | None = None) -> Self:
        """Learns P more codebooks from (P, N, S, S) patches, where (P, N) `real` is set."""
        patches = patches.to(self.device)
        weights = None if real is None else real.to(patches)
        found = fast_ica(
            patches.flatten(2),
            self.filters,
            weights,
            max_iterations=self.max_iterations,
            seed=self.seed,
        )
        self.append(
            components=found.components.unflatten(2, patches.shape[2:]),
            offsets=(found.components * found.mean[:, None]).sum(2),
        )
        return self

    def forward(
        self, patches: Tensor, candidates: Tensor, mirrored: Tensor | None = None
    ) -> Tensor:
        """The words of each image's regions in the codebooks of K prototypes.

        Args:
            patches: (B, N, S, S).
            candidates: (B, K) prototypes.
            mirrored: (B, K) bool, where to use the codebook of the prototype's mirror image.

        Returns:
            (B, K, N) int64.
        """
        self.require_fitted()
        filters = self.components[candidates]
        if mirrored is not None:  # a patch's x axis is its direction, so a mirror flips its y
            filters = torch.where(mirrored[..., None, None, None], filters.flip(-2), filters)
        # In float64, the order of the sum, which varies with the batch, cannot tip a word.
        response = filters.flatten(3).flatten(1, 2).double() @ patches.flatten(2).double().mT
        response = (
            response.float().unflatten(1, filters.shape[1:3]) - self.offsets[candidates, :, None]
        )
        words = response.abs().max(2, keepdim=True).indices
        if self.signed:
            words = 2 * words + (response.gather(2, words) < 0)
        return words[:, :, 0]

    def plot(self, prototype: int = 0) -> "Figure":
        """The filters of one prototype."""
        from gpuvis.plot.learn import plot_filters

        self.require_fitted()
        return plot_filters(self.components[prototype].flatten(1))

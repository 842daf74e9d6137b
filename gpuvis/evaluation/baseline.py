"""The baseline: the nearest prototype by a bag of visual words."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuvis.features import SIFT, VisualWords
from gpuvis.io.decode import ImageLike

VOCABULARY = 256  # words, or as many as the prototypes have keypoints


class NearestHistogram:
    """Learns a vocabulary from the prototypes alone, and compares tf-idf histograms by cosine."""

    def __init__(
        self, prototypes: Sequence[ImageLike], labels: Sequence[str], device: torch.device | str
    ) -> None:
        self.labels, self.words = labels, None
        if keypoints := len(SIFT().to(device)(prototypes[:VOCABULARY]).rows):
            self.words = VisualWords(min(VOCABULARY, keypoints)).to(device).fit(prototypes)
            self.histograms = self.words(prototypes)

    def likeness(self, images: Sequence[ImageLike]) -> Tensor:
        """(B, prototypes) cosines."""
        if self.words is None:
            return torch.zeros(len(images), len(self.labels), device="cpu")
        return self.words(images) @ self.histograms.T

    def decide(self, likeness: Tensor) -> list[str | None]:
        """Each image's label, or None where it shares no word with any prototype."""
        best, nearest = likeness.max(1)
        pairs = zip(best.tolist(), nearest.tolist(), strict=True)
        return [self.labels[index] if value > 0 else None for value, index in pairs]

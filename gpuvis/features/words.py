"""`VisualWords`: a vocabulary of local appearance, and images as histograms of its words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuvis.core.images import Images, ImagesLike, MasksLike
from gpuvis.core.ragged import Ragged, segment_rank
from gpuvis.core.stage import Stage
from gpuvis.errors import GpuvisError
from gpuvis.features.keypoints import Features, Keypoints
from gpuvis.features.sift import SIFT, gathered
from gpuvis.learn import PCA, KMeans
from gpuvis.learn.distances import Metric, checked_metric, comparable
from gpuvis.learn.points import checked_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_SAMPLE = 200_000  # descriptors that a fit may hold, whatever the number of images
SAMPLE_PER_WORD = 100  # or this many per word, if that is more


@dataclass(frozen=True, eq=False, repr=False)
class Words(Keypoints):
    """Keypoints, each with the (N,) number of its nearest `word`."""

    word: Tensor


class VisualWords(Stage):
    """Clusters the regions of some images into words, and describes any image by its words.

    Args:
        n_words: the size of the vocabulary.
        sift: finds and describes the regions. `SIFT(patch_size=9)` gives plain grey patches.
        metric: the block distance between regions. For patches, "zncc" ignores the lighting.
        n_components: cluster on this many principal components, in place of all values.
        seed: of k-means.

    Attributes:
        idf: (n_words,) log((1 + images) / (1 + images with the word)) + 1, from the fit.
    """

    idf: Tensor

    def __init__(
        self,
        n_words: int = 256,
        sift: SIFT | None = None,
        metric: Metric = "ssd",
        n_components: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.n_words = checked_count("n_words", n_words)
        self.sift = sift or SIFT()
        self.metric, self.n_components, self.seed = checked_metric(metric), n_components, seed
        self.pca = None if n_components is None else PCA(n_components)
        self.kmeans = KMeans(n_words, "ssd" if self.pca else metric, seed=seed)
        self.register_fitted("idf")

    def fit(self, images: ImagesLike, masks: MasksLike = None) -> Self:
        """Learns the words and their weights. From many images it takes an equal sample of each."""
        images = Images(images, masks)
        share = max(1, max(MIN_SAMPLE, SAMPLE_PER_WORD * self.n_words) // max(1, len(images)))
        parts, total = [], 0
        for batch, found in self.sift.stream(images):
            parts.append((batch.index, _thinned(found, share)))
            total += len(found.rows)
        sample = gathered(parts, self.sift.no_features())
        if len(sample.rows) < self.n_words:
            raise GpuvisError(
                f"{self.n_words} words from {len(sample.rows)} keypoints in {len(images)} images; "
                "use fewer words, or more images"
            )
        if self.pca:
            self.pca.fit(comparable(sample.rows.descriptors, self.metric))
        self.kmeans.fit(self._reduced(sample.rows.descriptors))
        # Counting needs every keypoint, so a fit to a sample reads the images again.
        everything: Iterable[Ragged[Features]] = (
            (part for _, part in parts)
            if len(sample.rows) == total
            else (found for _, found in self.sift.stream(images))
        )
        holders = self._anchor.new_zeros(self.n_words)
        for found in everything:
            holders += (self._counts(found) > 0).sum(0)
        self.idf = torch.log((1 + len(images)) / (1 + holders)) + 1
        return self

    def forward(
        self, images: ImagesLike, masks: MasksLike = None, batch_size: int | None = None
    ) -> Tensor:
        """(B, n_words) tf-idf histograms of length 1, or 0 for an image without keypoints."""
        self.require_fitted()
        images = Images(images, masks)
        histograms = self.idf.new_empty(len(images), self.n_words)
        for batch, found in self.sift.stream(images, batch_size=batch_size):
            histograms[batch.index] = F.normalize(self._counts(found) * self.idf)
        return histograms

    def words(
        self, images: ImagesLike, masks: MasksLike = None, batch_size: int | None = None
    ) -> Ragged[Words]:
        """Each image's keypoints with their words."""
        self.require_fitted()
        parts = (
            (batch.index, Ragged(self._words(found.rows), found.owner, len(found)))
            for batch, found in self.sift.stream(images, masks, batch_size)
        )
        return gathered(parts, self._words(self.sift.no_features()))

    @property
    def vocabulary(self) -> Tensor:
        """(n_words, D) each word as a descriptor, or as a flattened patch."""
        self.require_fitted()
        return self.pca.inverse_transform(self.kmeans.centers) if self.pca else self.kmeans.centers

    def plot(self) -> "Figure":
        """Draws the 64 most frequent words."""
        from gpuvis.plot.features import plot_vocabulary

        return plot_vocabulary(self)

    def _reduced(self, descriptors: Tensor) -> Tensor:
        return self.pca(comparable(descriptors, self.metric)) if self.pca else descriptors

    def _words(self, features: Features) -> Words:
        word = self.kmeans.predict(self._reduced(features.descriptors))
        return Words(features.xy, features.axes, features.response, word)

    def _counts(self, found: Ragged[Features]) -> Tensor:
        """(B, n_words) how often each word is in each image."""
        cell = found.owner * self.n_words + self._words(found.rows).word
        counts = cell.new_zeros(len(found) * self.n_words)
        return counts.index_add_(0, cell, torch.ones_like(cell)).view(len(found), self.n_words)


def _thinned(found: Ragged[Features], share: int) -> Ragged[Features]:
    """At most `share` rows of each image, evenly spread from its strongest to its weakest."""
    rank = segment_rank(found.owner)
    first, stop = (torch.searchsorted(found.owner, found.owner, side=s) for s in ("left", "right"))
    rows = (rank * share % (stop - first) < share).nonzero()[:, 0]
    return Ragged(found.rows.take(rows), found.owner[rows], len(found))

"""The paper's own measure, behind its Figures 7 and 8: matches per prototype, image and level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvis.categorize import Categorizer
from gpuvis.datasets.labelled import Sample
from gpuvis.evaluation.reading import Reader, in_chunks, thumbnail

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXEMPLARS = 5  # per prototype, as in Figure 8


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A query's thumbnail, and its number of matches with a prototype on the top level."""

    label: str
    name: str
    count: int
    pixels: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class MatchCounts:
    """How often one prototype of each category matches the queries.

    Attributes:
        categories: C labels, of the prototypes and of the queries alike.
        mean: (C prototypes, C categories, levels) matches per query.
        prototypes: C thumbnails.
        exemplars: for each prototype, the queries with the most matches on the top level.
    """

    categories: list[str]
    mean: np.ndarray
    prototypes: list[np.ndarray]
    exemplars: list[list[Exemplar]]

    def __repr__(self) -> str:
        return f"MatchCounts({self.own_leads.sum()} of {len(self.mean)} match their own most)"

    @property
    def own_leads(self) -> np.ndarray:
        """(C,) the paper's claim: whether its own category has the most top-level matches."""
        return leads(self.mean[..., -1])

    def metrics(self) -> dict[str, Any]:
        """The means as JSON values."""
        return {
            "categories": self.categories,
            "mean": self.mean.round(3).tolist(),
            "own_category_leads": self.own_leads.tolist(),
        }

    def plot(self) -> "Figure":
        """The paper's Figure 7."""
        from gpuvis.plot.evaluation import plot_match_counts

        return plot_match_counts(self.categories, self.mean)


def leads(means: np.ndarray) -> np.ndarray:
    """(C,) whether the diagonal of (C, C) `means` is above the rest of its row."""
    return (means >= means.diagonal()[:, None]).sum(1) == 1


def count_matches(model: Categorizer, queries: Sequence[Sample], reader: Reader) -> MatchCounts:
    """Runs the hierarchy for every query with the first prototype of each of their categories."""
    categories = sorted({sample.label for sample in queries})
    firsts = [model.labels.index(category) for category in categories]
    results = (model(reader.queries(chunk), exhaustive=True) for chunk in in_chunks(queries))
    counts = np.concatenate([result.counts[:, firsts].numpy(force=True) for result in results])
    truth = np.array([categories.index(sample.label) for sample in queries])
    mean = np.stack([counts[truth == index].mean(0) for index in range(len(categories))], 1)

    def exemplar(row: int, column: int) -> Exemplar:
        sample = queries[row]
        pixels = thumbnail(reader.read(sample, changed=True))
        return Exemplar(sample.label, sample.name, int(counts[row, column, -1]), pixels)

    # Ties are broken at random, since the queries' order would favour the first categories.
    shuffled = np.random.default_rng(0).permutation(len(queries))
    best = shuffled[np.argsort(-counts[shuffled, :, -1], 0, kind="stable")[:EXEMPLARS]]
    return MatchCounts(
        categories,
        mean,
        [thumbnail(model.prototype_picture(i)) for i in firsts],
        [
            [exemplar(row, column) for row in rows if counts[row, column, -1]]
            for column, rows in enumerate(best.T)
        ],
    )

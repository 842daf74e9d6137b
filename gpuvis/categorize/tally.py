"""The paper's own decision: the hierarchy on every prototype, and nothing else."""

from dataclasses import replace

import torch
from torch import Tensor

from gpuvis.categorize.comparison import Comparison
from gpuvis.categorize.framing import Frames, intensity
from gpuvis.categorize.parts import Parts

HALF_SCORE = 500  # matches on the top level that score 0.5
BYTES_PER_PAIR = 2**16  # of the hierarchy's working memory


def tally(parts: Parts, frames: Frames, prototypes: int) -> tuple[Tensor, Tensor]:
    """(B, P, levels) match counts and (B, P) coverage; the higher of the two mirror images."""
    assert parts.hierarchy is not None
    grey, sides = intensity(frames.canvas, frames.masked), 1 + parts.invariance.mirror
    counts, coverage = [], []
    for at in parts.chunks(prototypes, BYTES_PER_PAIR * sides * len(frames)):
        pairs = torch.arange(at.start * sides, at.stop * sides, device=grey.device).expand(
            len(grey), -1
        )
        matches = parts.hierarchy(grey, pairs // sides, pairs % sides > 0)
        counts.append(matches.counts.unflatten(1, (-1, sides)).amax(2))
        coverage.append(matches.coverage.unflatten(1, (-1, sides)).amax(2))
    return torch.cat(counts, 1).int(), torch.cat(coverage, 1)


def decided_by_hierarchy(parts: Parts, frames: Frames, among: Tensor, by_count: bool) -> Comparison:
    """Scores the (P,) chosen prototypes by their top level's count, or by their coverage."""
    counts, coverage = tally(parts, frames, len(among))
    top = counts[..., -1]
    scores = (top / (top + HALF_SCORE) if by_count else coverage) * among * frames.evidence[:, None]
    blank = Comparison.blank(len(frames), len(among), parts.levels, counts.device)
    return replace(blank, scores=scores, counts=counts, prototype=(scores + among).argmax(1))

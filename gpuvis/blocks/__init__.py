"""Block matching: distances, score maps, template search and dense displacement."""

from gpuvis.blocks.cross import Correlator, correlate
from gpuvis.blocks.displacement import BlockMatcher, Displacement
from gpuvis.blocks.hits import Hits
from gpuvis.blocks.scores import match_template
from gpuvis.blocks.templates import TemplateMatcher
from gpuvis.blocks.windows import box_sum, unfold_blocks
from gpuvis.learn.distances import centered, correlation, normalized, ssd, zero_mean_ssd

__all__ = [
    "BlockMatcher",
    "Correlator",
    "Displacement",
    "Hits",
    "TemplateMatcher",
    "box_sum",
    "centered",
    "correlate",
    "correlation",
    "match_template",
    "normalized",
    "ssd",
    "unfold_blocks",
    "zero_mean_ssd",
]

"""Measuring a categorizer: protocols, changes to the queries, metrics and the report."""

from gpuvis.evaluation.report import Report
from gpuvis.evaluation.run import evaluate
from gpuvis.evaluation.settings import Settings

__all__ = ["Report", "Settings", "evaluate"]

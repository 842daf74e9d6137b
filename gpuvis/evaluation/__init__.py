"""Measuring a categorizer: protocols, changes to the queries, metrics and the report."""

from gpuvis.evaluation.detection import evaluate_detection
from gpuvis.evaluation.detection_report import DetectionReport
from gpuvis.evaluation.report import Report
from gpuvis.evaluation.run import evaluate
from gpuvis.evaluation.settings import Settings

__all__ = ["DetectionReport", "Report", "Settings", "evaluate", "evaluate_detection"]

"""Jobs on any number of files: streamed, resumable, and on Ray if wanted."""

from gpuvis.batch.categorizing import categorize_files
from gpuvis.batch.detecting import detect_files
from gpuvis.batch.run import Summary
from gpuvis.batch.suggesting import Suggestions, suggest_files

__all__ = ["Suggestions", "Summary", "categorize_files", "detect_files", "suggest_files"]

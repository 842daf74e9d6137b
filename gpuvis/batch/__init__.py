"""Categorizing any number of files: streamed, resumable, and on Ray if wanted."""

from gpuvis.batch.run import Summary, categorize_files

__all__ = ["Summary", "categorize_files"]

"""What every stage is built on: `Stage`, `Images`, ragged tables and chunking."""

from gpuvis.core import memory
from gpuvis.core.images import ImageBatch, Images, ImagesLike
from gpuvis.core.stage import Stage

__all__ = ["ImageBatch", "Images", "ImagesLike", "Stage", "memory"]

"""Local features: scale space, regions, SIFT, matching, object finding and visual words."""

from gpuvis.features.blur import gaussian_blur
from gpuvis.features.scale_space import Pyramid, ScaleSpace

__all__ = ["Pyramid", "ScaleSpace", "gaussian_blur"]

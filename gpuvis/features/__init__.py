"""Local features: scale space, regions, SIFT, matching, object finding and visual words."""

from gpuvis.features.blur import gaussian_blur
from gpuvis.features.finder import ObjectFinder
from gpuvis.features.instances import Instances
from gpuvis.features.keypoints import Features, Keypoints
from gpuvis.features.matching import DescriptorMatches, match_descriptors
from gpuvis.features.regions import RegionDetector, Regions
from gpuvis.features.scale_space import Pyramid, ScaleSpace
from gpuvis.features.sift import SIFT
from gpuvis.features.words import VisualWords, Words

__all__ = [
    "SIFT",
    "DescriptorMatches",
    "Features",
    "Instances",
    "Keypoints",
    "ObjectFinder",
    "Pyramid",
    "RegionDetector",
    "Regions",
    "ScaleSpace",
    "VisualWords",
    "Words",
    "gaussian_blur",
    "match_descriptors",
]

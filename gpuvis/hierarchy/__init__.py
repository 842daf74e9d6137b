"""Jogan's hierarchical matching: codebook, grouping, conceptual space, matcher and poses."""

from gpuvis.features.regions import RegionDetector
from gpuvis.hierarchy.codebook import Codebook
from gpuvis.hierarchy.grouping import Gestalt
from gpuvis.hierarchy.hierarchy import Hierarchy
from gpuvis.hierarchy.matcher import SynchronousMatcher
from gpuvis.hierarchy.matches import Matches
from gpuvis.hierarchy.poses import Poses
from gpuvis.hierarchy.space import ConceptualSpace
from gpuvis.hierarchy.trace import Trace

__all__ = [
    "Codebook",
    "ConceptualSpace",
    "Gestalt",
    "Hierarchy",
    "Matches",
    "Poses",
    "RegionDetector",
    "SynchronousMatcher",
    "Trace",
]

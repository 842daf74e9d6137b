"""The categorizer, and the stages that it adds to the hierarchy."""

from gpuvis.categorize.categorizer import Categorizer
from gpuvis.categorize.colour import ColourHistogram
from gpuvis.categorize.explanation import Explanation
from gpuvis.categorize.feature_map import OrientationMap
from gpuvis.categorize.framing import Framing
from gpuvis.categorize.lookalikes import Lookalike
from gpuvis.categorize.masking import SurfaceMask
from gpuvis.categorize.network import Propagation
from gpuvis.categorize.occlusion import Occlusion
from gpuvis.categorize.result import Result
from gpuvis.categorize.rotation_search import RotationSearch
from gpuvis.categorize.scene_search import SceneSearch
from gpuvis.categorize.verification import BlockVerifier

__all__ = [
    "BlockVerifier",
    "Categorizer",
    "ColourHistogram",
    "Explanation",
    "Framing",
    "Lookalike",
    "Occlusion",
    "OrientationMap",
    "Propagation",
    "Result",
    "RotationSearch",
    "SceneSearch",
    "SurfaceMask",
]

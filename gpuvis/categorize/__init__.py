"""The categorizer: locate, describe, align, compare, decide. `flow.py` is the place to start."""

from gpuvis.categorize.align.occlusion import Occlusion
from gpuvis.categorize.align.rotation_search import RotationSearch
from gpuvis.categorize.categorizer import Categorizer
from gpuvis.categorize.compare.colour import ColourHistogram
from gpuvis.categorize.compare.embedding import Embedding
from gpuvis.categorize.compare.keypoints import KeypointCue
from gpuvis.categorize.compare.texture import Texture
from gpuvis.categorize.compare.verification import BlockVerifier
from gpuvis.categorize.decide.calibration import Calibration
from gpuvis.categorize.decide.propagation import Propagation
from gpuvis.categorize.describe.feature_map import OrientationMap
from gpuvis.categorize.detect.objects import Objects
from gpuvis.categorize.explanation import Explanation
from gpuvis.categorize.locate.framing import Framing
from gpuvis.categorize.locate.masking import SurfaceMask
from gpuvis.categorize.locate.scene_search import SceneSearch
from gpuvis.categorize.network import Lookalike
from gpuvis.categorize.result import Result

__all__ = [
    "BlockVerifier",
    "Calibration",
    "Categorizer",
    "ColourHistogram",
    "Embedding",
    "Explanation",
    "Framing",
    "KeypointCue",
    "Lookalike",
    "Objects",
    "Occlusion",
    "OrientationMap",
    "Propagation",
    "Result",
    "RotationSearch",
    "SceneSearch",
    "SurfaceMask",
    "Texture",
]

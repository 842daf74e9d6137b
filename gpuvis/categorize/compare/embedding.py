"""`Embedding`: a pretrained network as one more cue. Nothing is loaded unless one is named."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuvis.categorize.compare.cue import WeightedStage
from gpuvis.categorize.locate.views import Views
from gpuvis.core.device import chunks
from gpuvis.errors import GpuvisError
from gpuvis.io.model_file import checksum

SIDE = 224  # pixels
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours
LEAST_SPREAD = 0.1  # of the prototypes: 1 less the mean cosine between two
BYTES_PER_PICTURE = 2**21
CUDA_BYTES_PER_PICTURE = 2**25


class Embedding(WeightedStage):
    """Compares whole pictures by the cosine of a network's vectors.

    The network is no part of the stage's state: a model file holds its name and its hash.

    Args:
        network: a name on the Hugging Face hub, a folder with such a model, or a module from
            (B, 3, 224, 224) colours, normalized as for ImageNet, to (B, D) vectors.
        digest: the hash that its weights must have. It is noted on first use.
        weight: see `WeightedStage`.
    """

    network: str | nn.Module

    def __init__(
        self,
        network: str | PathLike[str] | nn.Module,
        digest: str | None = None,
        weight: float | None = None,
    ) -> None:
        super().__init__(weight)
        if not isinstance(network, nn.Module):
            network = str(Path(network).resolve()) if Path(network).is_dir() else fspath(network)
        vars(self)["network"] = network  # so that a module stays out of `state_dict`
        self.digest = digest
        self._loaded: list[nn.Module] = []
        if isinstance(network, nn.Module):
            self.load()

    def load(self) -> nn.Module:
        """The network, which is read on first use. Other weights than those noted are refused."""
        if not self._loaded:
            network = self.network
            module = network if isinstance(network, nn.Module) else _pretrained(network)
            digest = checksum(module.state_dict())
            if self.digest not in (None, digest):
                raise GpuvisError(
                    f"the embedding {network} has other weights than the model was fitted with; "
                    "restore those, or fit the model again"
                )
            self.digest, self._loaded = digest, [module]
        return self._loaded[0].to(self.device).eval()

    def describe(self, views: Views, turns: int = 1) -> Tensor:
        """(B, turns, D) unit vectors of the pictures, upright and then turned by quarters."""
        pictures = views.whole(SIDE)[:, :3]
        mean, deviation = (pictures.new_tensor(v)[:, None, None] for v in (MEAN, DEVIATION))
        pictures = (pictures - mean) / deviation
        quarters = [pictures.rot90(turn, (2, 3)) for turn in range(turns)]
        turned = torch.stack(quarters, 1).flatten(0, 1)
        each = CUDA_BYTES_PER_PICTURE if turned.is_cuda else BYTES_PER_PICTURE
        network = self.load()
        vectors = [_vectors(network(turned[at])) for at in chunks(len(turned), each, self.device)]
        return F.normalize(torch.cat(vectors).float(), dim=1).unflatten(0, (-1, turns))

    def forward(self, views: Views, known: Tensor) -> Tensor:
        """(B, P) by how much each of (P, turns, D) prototypes' cosine is below the best one's.

        A network to which the prototypes all look alike, as hands or glyphs do, counts for less.
        """
        cosine = (known @ self.describe(views)[:, 0].T).amax(1).T
        mean_cosine = (known[:, 0].sum(0).square().sum() - len(known)) / len(known)
        spread = 1 - mean_cosine / max(len(known) - 1, 1)
        return (cosine.amax(1, keepdim=True) - cosine) * spread.clamp(min=LEAST_SPREAD)


def _vectors(output: Any) -> Tensor:
    vectors = getattr(output, "pooler_output", output)
    if not isinstance(vectors, Tensor):
        raise GpuvisError("the embedding gives no vector for a picture; use an image backbone")
    return vectors.flatten(1)


def _pretrained(name: str) -> nn.Module:
    try:
        from transformers import AutoModel
    except ImportError as error:
        raise GpuvisError("an embedding needs an extra: pip install 'gpuvis[embedding]'") from error
    try:
        model = AutoModel.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
        )
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise GpuvisError(f"the embedding {name} cannot be loaded: {cause}") from error
    return getattr(model, "vision_model", model)

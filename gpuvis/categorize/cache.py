"""`Cache`: a gallery that is saved with the model, and used only while nothing has changed."""

from typing import Any

import torch
from torch import Tensor, nn

from gpuvis.categorize.decide.weights import WeightTable
from gpuvis.categorize.gallery import Gallery
from gpuvis.core.stage import Stage, is_builtin
from gpuvis.io.model_file import checksum

METHOD = 1  # raise it with any change that alters a gallery or a score


class Cache(Stage):
    """Holds a `Gallery` as buffers, with a key for all that it was derived with."""

    def __init__(self) -> None:
        super().__init__()
        self.key = ""
        self.weights: WeightTable = {}

    def get(self, key: str) -> Gallery | None:
        """The gallery, if it was put here under this key."""
        tensors = {name: getattr(self, name) for name in self._fitted_names}
        return Gallery.of_tensors(tensors, self.weights) if tensors and key == self.key else None

    def put(self, key: str, gallery: Gallery) -> None:
        """Replaces what it holds."""
        self._hold(gallery.tensors())
        self.key, self.weights = key, gallery.weights

    def clear(self) -> None:
        self._hold({})
        self.key, self.weights = "", {}

    def get_extra_state(self) -> dict[str, Any]:
        return {"key": self.key, "weights": self.weights}

    def set_extra_state(self, state: Any) -> None:
        self.key, self.weights = state["key"], state.get("weights", {})

    def _hold(self, tensors: dict[str, Tensor]) -> None:
        for name in self._fitted_names:
            delattr(self, name)
        self._fitted_names = list(tensors)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Takes whatever tensors there are, since another method's may have other names."""
        saved = {k: v for k, v in state_dict.items() if k.startswith(prefix) and torch.is_tensor(v)}
        self._hold({name.removeprefix(prefix): tensor for name, tensor in saved.items()})
        super()._load_from_state_dict(state_dict, prefix, *args)


def key_of(*settings: Any) -> str:
    """A hash of the method's version and of these settings, which may be stages."""
    return checksum({"method": METHOD, "settings": _facts(settings)})


def _facts(value: Any) -> Any:
    """JSON values that change whenever a setting does."""
    if isinstance(value, Stage) and is_builtin(value):
        return [type(value).__name__, _facts(value.settings())]
    if isinstance(value, nn.Module):
        # A user's module has no declared settings, so its identity and its tensors' versions count.
        plain = [
            {
                n: v
                for n, v in vars(m).items()
                if isinstance(v, int | float | str | tuple) and n != "training"
            }
            for m in value.modules()
        ]
        tensors = [*value.parameters(), *value.buffers()]
        return [
            type(value).__qualname__,
            id(value),
            repr(plain),
            [(t.data_ptr(), t.is_inference() or t._version) for t in tensors],
        ]
    if isinstance(value, dict):
        return {name: _facts(item) for name, item in value.items()}
    if isinstance(value, tuple | list | range):
        return [_facts(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else id(value) if callable(value) else value

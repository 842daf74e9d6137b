"""`Stage`: a thin module that holds settings and fitted buffers, and saves itself."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from gpuvis.core.device import at_float32, checked_device
from gpuvis.errors import GpuvisError, NotFittedError
from gpuvis.io.model_file import FORMAT, read_model, write_model

Contents = tuple[dict[str, Any], dict[str, Tensor]]  # of a model file


class Stage(nn.Module):
    """Base of every step.

    A stage keeps each argument of its `__init__` in an attribute of the same name: those are its
    settings, and may be other stages. What `fit` learns goes into buffers that `register_fitted`
    declares, or, where it is not a tensor, into torch's `get_extra_state` as JSON values.
    """

    builtin: ClassVar[dict[str, type["Stage"]]] = {}
    _anchor: Tensor

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("gpuvis."):
            Stage.builtin[cls.__name__] = cls
            for name, method in list(vars(cls).items()):
                if inspect.isfunction(method) and not name.startswith("_"):
                    setattr(cls, name, at_float32(method))

    def __init__(self) -> None:
        super().__init__()
        self._fitted_names: list[str] = []
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        """Where the stage computes."""
        return self._anchor.device

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `nn.Module.to`, with a clear error for a device that is not there."""
        for target in (*args, kwargs.get("device")):
            if isinstance(target, str | torch.device):
                checked_device(target)
        return super().to(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follows a move to another device, but not `half` or `double`: stages choose dtypes."""

        def moved(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(moved, recurse)

    def register_fitted(self, *names: str) -> None:
        """Declares buffers that are empty until `fit` assigns them."""
        for name in names:
            self.register_buffer(name, torch.empty(0))
        self._fitted_names += names

    def append(self, **rows: Tensor) -> None:
        """Adds (N, ...) rows to the fitted buffers of these names."""
        for name, new in rows.items():
            old = getattr(self, name)
            setattr(self, name, torch.cat([old, new]) if len(old) else new.contiguous())

    def keep_rows(self, kept: list[bool]) -> None:
        """Drops the other rows of all fitted buffers, also of the stages inside this one."""
        flags = torch.tensor(kept, device=self.device)
        for stage in self.modules():
            for name in getattr(stage, "_fitted_names", ()):
                rows = getattr(stage, name)
                setattr(stage, name, rows[flags[: len(rows)]])

    def clear(self) -> None:
        """Empties the fitted buffers, also those of the stages inside this one."""
        for stage in self.modules():
            for name in getattr(stage, "_fitted_names", ()):
                setattr(stage, name, torch.empty(0, device=self.device))

    @contextmanager
    def restored_on_error(self) -> Iterator[None]:
        """If the block fails, the fitted state is again as it was. It must assign, not mutate."""
        before = self.state_dict()
        try:
            yield
        except BaseException:
            self.load_state_dict(before)
            raise

    @property
    def fitted(self) -> bool:
        """Whether `fit` has run, or the stage has nothing to learn."""
        return not self._fitted_names or any(getattr(self, n).numel() for n in self._fitted_names)

    def require_fitted(self) -> None:
        """Raises `NotFittedError` before `fit`."""
        if not self.fitted:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit() first")

    def settings(self) -> dict[str, Any]:
        """The arguments that build this stage again."""
        parameters = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        named = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        return {name: getattr(self, name) for name in named if hasattr(self, name)}

    def extra_repr(self) -> str:
        plain = {k: v for k, v in self.settings().items() if not isinstance(v, nn.Module)}
        return ", ".join(f"{name}={value!r}" for name, value in plain.items())

    def save(self, path: str | PathLike[str]) -> None:
        """Writes settings and fitted state to a safetensors file that `gpuvis.load` opens."""
        state = self.state_dict()
        tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        values = {name: value for name, value in state.items() if name not in tensors}
        write_model(path, {"model": describe(self), "state": values}, tensors)

    def load_state(self, path: str | PathLike[str]) -> Self:
        """Takes the fitted state from a file. This restores a model with a stage of your own.

        The settings must be those that were saved, since the state was learned with them.
        """
        description, tensors = _read_current(path)
        own = json.loads(json.dumps(describe(self)))
        for name, saved, given in _differences(description["model"], own, type(self).__name__):
            raise GpuvisError(
                f"{path}: was saved with {name} = {saved}, not {given}; "
                "build the model as it was saved, or open the file with gpuvis.load"
            )
        return self._take_state(path, description, tensors)

    @classmethod
    def _migrated(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
        """The contents of a file of an earlier format, as this release would have saved them."""
        return description, tensors

    def _take_state(
        self, path: str | PathLike[str], description: dict[str, Any], tensors: dict[str, Tensor]
    ) -> Self:
        try:
            self.load_state_dict({**tensors, **description["state"]})
        except (RuntimeError, KeyError, TypeError) as error:
            raise GpuvisError(
                f"{path}: does not hold the state of this {type(self).__name__}; "
                "build the model as it was saved, or fit it again"
            ) from error
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in self._fitted_names:
            if prefix + name in state_dict:
                setattr(self, name, torch.empty_like(state_dict[prefix + name], device=self.device))
        super()._load_from_state_dict(state_dict, prefix, *args)


def is_builtin(stage: Stage) -> bool:
    """Whether `gpuvis.load` knows the stage's class."""
    return Stage.builtin.get(type(stage).__name__) is type(stage)


def describe(value: Any) -> Any:
    """A stage, or one of its settings, as JSON values."""
    if isinstance(value, Stage) and is_builtin(value):
        settings = {name: describe(setting) for name, setting in value.settings().items()}
        return {"stage": type(value).__name__, "settings": settings}
    if callable(value):
        return {"custom": getattr(value, "__name__", type(value).__name__)}
    if isinstance(value, tuple | list | range):
        return [describe(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def build(description: Any) -> Any:
    """The unfitted stage, or the setting, that `describe` was given."""
    if isinstance(description, list):
        return tuple(build(item) for item in description)
    if not (isinstance(description, dict) and {"stage", "custom"} & description.keys()):
        return description
    if "custom" in description:
        raise GpuvisError(
            f"the model has a stage of your own, {description['custom']}; "
            "build the model again and call its load_state(path)"
        )
    settings = {name: build(setting) for name, setting in description["settings"].items()}
    return Stage.builtin[description["stage"]](**settings)


def restore(path: str | PathLike[str]) -> Stage:
    """The stage in a model file, whose classes have been imported."""
    description, tensors = _read_current(path)
    try:
        stage: Stage = build(description["model"])
    except (KeyError, TypeError) as error:
        raise GpuvisError(
            f"{path}: has a stage or setting that this gpuvis lacks ({error}); upgrade gpuvis"
        ) from error
    return stage._take_state(path, description, tensors)


def _read_current(path: str | PathLike[str]) -> Contents:
    description, tensors = read_model(path)
    kind = Stage.builtin.get(description["model"].get("stage"), Stage)
    if description["format"] < FORMAT:
        return kind._migrated(description, tensors)
    return description, tensors


def _differences(saved: Any, own: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Yields the name and both values of each saved setting that differs, in two descriptions."""
    if not (isinstance(saved, dict) and isinstance(own, dict)):
        if saved != own:
            saved, own = (v.get("stage", v) if isinstance(v, dict) else v for v in (saved, own))
            yield name, saved, own
    elif "settings" in saved and saved["stage"] == own.get("stage"):
        for setting, value in saved["settings"].items():
            yield from _differences(value, own["settings"].get(setting), f"{name}.{setting}")
    elif "settings" in saved and "settings" in own:
        yield name, saved["stage"], own["stage"]

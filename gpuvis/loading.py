"""Opening a saved stage of any kind."""

from importlib import import_module
from os import PathLike
from typing import Any

from gpuvis.core.stage import restore

STAGE_PACKAGES = ("learn", "blocks", "bases", "features", "hierarchy", "categorize")


def load(path: str | PathLike[str]) -> Any:
    """Returns the stage that `Stage.save` wrote to `path`, on the CPU."""
    for package in STAGE_PACKAGES:  # importing a stage registers its name
        import_module(f"gpuvis.{package}")
    return restore(path)

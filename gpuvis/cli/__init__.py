"""The command line. Commands import torch inside their bodies, so that `--help` is quick."""

from gpuvis.cli.app import main

__all__ = ["main"]

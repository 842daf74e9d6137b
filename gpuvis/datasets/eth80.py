"""ETH-80 (Leibe and Schiele, CVPR 2003): 8 categories of 10 objects, each in 41 masked views."""

from collections.abc import Callable, Sequence
from http.client import HTTPException
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from torchvision.datasets import VisionDataset
from torchvision.datasets.utils import extract_archive

from gpuvis.datasets.changes import read_array
from gpuvis.datasets.labelled import labelled_samples, select_views
from gpuvis.errors import GpuvisError


class ETH80(VisionDataset):
    """Yields (RGBA image whose alpha is the object's mask, index of the category).

    Args:
        root: holds `eth80-cropped256/`, or the objects' folders themselves.
        views: such as "090-000", the canonical side view, or "all".
        transform, target_transform: as in torchvision.
        download: fetch, check and unpack the archive, unless the data is there.

    Attributes:
        folder: holds the objects' folders.
        classes: the categories, sorted.
        samples: each image's file, mask, label, object and view.
        targets: each image's index in `classes`.
    """

    url = "https://datasets.d2.mpi-inf.mpg.de/eth80/eth80-cropped256.tgz"
    sha256 = "3552a8199bbf011bcc795364496430dbf936816f89b96ddb7a28af67cc6e6c95"
    base_folder = "eth80-cropped256"

    def __init__(
        self,
        root: str | PathLike[str],
        views: str | Sequence[str] = "all",
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        download: bool = False,
    ) -> None:
        root = Path(root).expanduser()
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.folder = (
            root if any(root.glob("*/maps/*-???-???-map.png")) else root / self.base_folder
        )
        if not self.folder.is_dir():
            if not download:
                raise GpuvisError(f"{root}: holds no ETH-80; pass download=True to fetch it")
            self._download(root)
        wanted = [views] if isinstance(views, str) else views
        self.samples = select_views(labelled_samples(self.folder), wanted)
        self.classes = sorted({sample.label for sample in self.samples})
        self.class_to_idx = {label: index for index, label in enumerate(self.classes)}
        self.targets = [self.class_to_idx[sample.label] for sample in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        sample = self.samples[index]
        pair = Image.fromarray(read_array(sample.source, sample.mask)), self.targets[index]
        return self.transforms(*pair) if self.transforms else pair

    def _download(self, root: Path) -> None:
        """Works in a scratch folder, so that a broken download never passes for the data."""
        root.mkdir(parents=True, exist_ok=True)
        advice = f"try again, or unpack your own copy into {root}"
        with TemporaryDirectory(prefix=".gpuvis-", dir=root) as scratch:
            archive = Path(scratch, "eth80.tgz")
            try:
                torch.hub.download_url_to_file(self.url, str(archive), hash_prefix=self.sha256)
            except RuntimeError as error:
                raise GpuvisError(f"{self.url}: has the wrong checksum; {advice}") from error
            except (OSError, HTTPException) as error:
                raise GpuvisError(f"{self.url}: download failed ({error}); {advice}") from error
            extract_archive(archive, scratch)
            Path(scratch, self.base_folder).rename(self.folder)

"""The labels of prototypes: given, or taken from their folder."""

from collections.abc import Iterable
from pathlib import Path

from gpuvis.core.images import Images
from gpuvis.errors import GpuvisError
from gpuvis.io.find import label_of


def labels_for(images: Images, labels: Iterable[object] | str | None) -> list[str]:
    """One label for each image, as text."""
    if not len(images):
        where = f" in {images.folder}" if images.folder else ""
        raise GpuvisError(f"no prototypes{where}; give one image or more for each category")
    if labels is None:
        if images.folder is None:
            raise GpuvisError("the prototypes have no labels; pass one for each, or pass a folder")
        return [label_of(Path(path), images.folder) for path in images.paths]
    if hasattr(labels, "tolist"):  # the text of a tensor's element is not its number
        labels = labels.tolist()
    given = [labels] if isinstance(labels, str | int) else list(labels)  # type: ignore[arg-type]
    if len(given) != len(images):
        raise GpuvisError(f"{len(given)} labels for {len(images)} prototypes; give one for each")
    if any(label is None or label == "" for label in given):
        raise GpuvisError("a prototype's label is empty, which means 'none of these'; name it")
    return [str(label) for label in given]

"""Matching the data's labels with a model's, where file systems or people spell them otherwise."""

import unicodedata
from collections.abc import Collection

from gpuvis.errors import GpuvisError


def model_spellings(labels: Collection[str], categories: Collection[str]) -> dict[str, str]:
    """The model's category for each label that differs only in Unicode form, case or outer spaces.

    Case tells two labels apart where the data itself has both, as with the letters "a" and "A".
    """
    present, spellings = {_composed(label) for label in labels}, {}
    for label in sorted(set(labels) - set(categories)):
        same = [own for own in categories if _composed(own) == _composed(label)] or [
            own
            for own in categories
            if _composed(own).casefold() == _composed(label).casefold()
            and _composed(own) not in present
        ]
        if len(same) > 1:
            raise GpuvisError(
                f"the label {label!a} may be the model's {same[0]!a} or {same[1]!a}; "
                "name its folder exactly like one of them"
            )
        if same:
            spellings[label] = same[0]
    return spellings


def _composed(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip()

"""Matching the data's labels with a model's, where file systems or people spell them otherwise."""

import unicodedata
from collections.abc import Collection, Sequence

from gpuvis.errors import GpuvisError

MOST_NAMED = 8  # labels in one line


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


def check_shared_labels(labels: Collection[str], categories: Collection[str]) -> None:
    """Refuses data about which a model could never be right."""
    if not set(labels) & set(categories):
        raise GpuvisError(
            f"the data has none of the model's labels: it has {min(labels)!r} and the model "
            f"{min(categories)!r}; name its categories as the model does"
        )


def some_of(labels: Sequence[str]) -> str:
    """The first few labels, quoted."""
    return ", ".join([*map(repr, labels[:MOST_NAMED]), *["..."] * (len(labels) > MOST_NAMED)])


def _composed(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip()

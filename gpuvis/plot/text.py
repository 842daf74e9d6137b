"""Users' text in figures, drawn as it is written."""

from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

REGULAR = (300, 400, 500)  # weights; a family's other faces may have other characters
LONGEST = 36  # characters


def shortened(text: str, length: int = LONGEST) -> str:
    """The text on one line, with its middle left out if it is longer than this."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    end = (length - 1) // 2
    return text if len(text) <= length else f"{text[: length - 1 - end]}…{text[-end:]}"


def as_text(*texts: str) -> dict[str, Any]:
    """Matplotlib's text properties that leave `$` alone and find a font for every character."""
    usual = get_font(findfont(FontProperties()))
    characters = {c for c in "".join(texts) if c.isprintable() and not usual.get_char_index(ord(c))}
    others = filter(None, map(_family_with, sorted(characters)))
    return {"parse_math": False, "fontfamily": [*rcParams["font.family"], *dict.fromkeys(others)]}


@cache
def _family_with(character: str) -> str | None:
    """An installed font family that has the character, without serifs if there is a choice."""
    regular = [f for f in fontManager.ttflist if f.style == "normal" and f.weight in REGULAR]
    for font in sorted(regular, key=lambda font: ("Sans" not in font.name, font.name)):
        with suppress(OSError, RuntimeError):  # matplotlib's list may name a font that is gone
            is_boxes = font.name.replace(" ", "").startswith(("LastResort", ".LastResort"))
            if not is_boxes and get_font(font.fname).get_char_index(ord(character)):
                return font.name
    return None

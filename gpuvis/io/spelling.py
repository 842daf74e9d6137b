"""Labels that may be two spellings of one name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

SEPARATORS = re.compile(r"(?<=\w)[\s_.-]+(?=\w)")
ACCENTS = re.compile("[\u0300-\u036f]")
LEAST_SLIP = 6  # letters of a word from which a wrong one is a slip; "horse" and "house" are words
LEAST_DOUBLED = 5  # likewise for a doubled letter


def similar_spellings(labels: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in case, accents, separators, a plural's s or one letter of a word.

    Labels with different numbers are never a pair, nor are single letters such as "a" and "A".
    """
    groups: dict[object, set[str]] = defaultdict(set)
    for label in labels:
        for variant in _variants(label):
            groups[variant, *re.findall(r"\d+", label)].add(label)
    return sorted({pair for group in groups.values() for pair in combinations(sorted(group), 2)})


def _variants(label: str) -> Iterator[str]:
    """Texts of which two near spellings share one."""
    composed = unicodedata.normalize("NFC", label).strip()
    if len(composed) < 2:
        yield composed
        return
    letters = unicodedata.normalize("NFKD", composed).casefold()
    words = SEPARATORS.split(ACCENTS.sub("", letters))
    yield (text := "".join(words))
    if len(words[-1]) > 3:
        yield text.removesuffix("s")
        yield text.removesuffix("es")
    start = 0
    for word in words:
        for at in range(start, start + len(word)):
            doubled = at > start and text[at] == text[at - 1]
            if len(word) >= (LEAST_DOUBLED if doubled else LEAST_SLIP):
                yield text[:at] + text[at + 1 :]
        start += len(word)

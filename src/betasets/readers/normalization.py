"""Normalize and match column names, labels and categories."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from betasets._base.formatting import format_values

_INVISIBLE_CHARACTERS = re.compile(r"[\x00\u200b\ufeff]|\x1b\[[0-9;]*m")
_ASCII_PUNCTUATION = str.maketrans("‘’“”‐‑–—", "''\"\"----")


def normalize_text(text: str) -> str:
    """Remove invisible characters and surrounding whitespace, and convert to Unicode NFC.

    >>> normalize_text(" Acer\\u00a0rubrum ")
    'Acer rubrum'
    """
    if text.isascii() and text.isprintable():
        return text.strip()
    visible_text = _INVISIBLE_CHARACTERS.sub("", text)
    return unicodedata.normalize("NFC", visible_text).replace("\u00a0", " ").strip()


def normalize_value(text: str) -> str:
    """Return a key that ignores case, width, spacing, typography and a trailing `.` or `.0`."""
    key = " ".join(unicodedata.normalize("NFKC", normalize_text(text)).casefold().split())
    return re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", key.translate(_ASCII_PUNCTUATION))


def normalize_name(text: str) -> str:
    """Return a key that is equal for `Leaf Id`, `leaf_id` and R's `Leaf.Id`."""
    return re.sub(r"(?<=\w)[ _.\-]+(?=\w)", "_", normalize_value(text))


class NameMatcher[Item]:
    """Match a string to a known item: exactly, or else by a key that only one item has.

    >>> matcher = NameMatcher(["Oak", 7])
    >>> matcher.find_match("oak "), matcher.find_match("7"), matcher.find_match("elm")
    ('Oak', 7, None)
    """

    def __init__(self, known: Iterable[Item], key: Callable[[str], str] = normalize_value) -> None:
        items = {str(item): item for item in known}
        self._key = key
        self._by_text = {normalize_text(text): item for text, item in items.items()} | items
        self._by_key: dict[str, Item | None] = {}
        for text, item in items.items():
            self._by_key[key(text)] = None if key(text) in self._by_key else item

    def find_match(self, text: str) -> Item | None:
        """Return the matching item, or None if there is none or the key is ambiguous."""
        return self._by_text[text] if text in self._by_text else self._by_key.get(self._key(text))


def suggest_name(name: str, candidates: Sequence[str], noun: str = "columns") -> str:
    """Return a hint that gives the closest candidate, or else lists the first few."""
    by_key = {normalize_name(candidate): candidate for candidate in candidates}
    if matches := get_close_matches(normalize_name(name), by_key, n=1):
        return f"Did you mean {by_key[matches[0]]!r}?"
    return f"Its {noun} are {format_values(candidates, 8)}."

"""Counts, values and lists as text, for messages and reports."""

from collections.abc import Sequence

_MAX_VALUE_LENGTH = 40


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Format a count with its noun.

    >>> format_count(1, "row"), format_count(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def join_truncated(items: Sequence[str], max_items: int) -> str:
    """Join the first `max_items` items, and count the others.

    >>> join_truncated("abcde", 2)
    'a, b and 3 more'
    """
    joined = ", ".join(items[:max_items])
    return f"{joined} and {len(items) - max_items:,} more" if len(items) > max_items else joined


def format_values(values: Sequence[object], max_items: int = 5) -> str:
    """List the first `max_items` values, with strings quoted.

    >>> format_values(["a", "b", 3], 2)
    "'a', 'b' and 1 more"
    """
    return join_truncated([format_value(value) for value in values], max_items)


def format_value(value: object) -> str:
    """Format a value for a message. A string is quoted, and truncated if it is long."""
    if not isinstance(value, str):
        return str(value)
    is_short = len(value) <= _MAX_VALUE_LENGTH
    return repr(value if is_short else f"{value[: _MAX_VALUE_LENGTH - 3]}...")


def format_level(level: object) -> str:
    """Name a category's level. 7 and 7.0 are one level, since a missing value casts 7 to 7.0."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def format_confidence(confidence: float) -> str:
    return f"{100 * confidence:g}%"

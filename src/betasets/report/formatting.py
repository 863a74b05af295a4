"""Format numbers, intervals and labels for report text and table cells."""

import math
from collections.abc import Callable, Iterable

from betasets._base.formatting import format_confidence, join_truncated
from betasets.document.table import MISSING_CELL
from betasets.evaluation.statistics.intervals import Interval

# Above this many classes, subgroups or features, tables are truncated and plots omit the names.
MAX_NAMED_ROWS = 25

type Formatter = Callable[[float], str]


def format_percent(share: float) -> str:
    """Format a proportion with one decimal, or more if it would round to 0% or 100%.

    >>> [format_percent(share) for share in (0.1234, 0, 0.00042, 0.99997)]
    ['12.3%', '0%', '0.042%', '99.997%']
    """
    distance = min(share, 1 - share)
    if distance < 1e-12:
        return f"{share:z.0%}"
    decimals = 1 if distance >= 0.001 else -math.floor(math.log10(distance)) - 1
    return f"{100 * share:.{decimals}f}".removesuffix("0" if decimals > 1 else "") + "%"


def format_points(difference: float) -> str:
    """Format a difference of two proportions in percentage points, with its sign."""
    points = 100 * difference
    decimals = 1 if abs(points) >= 0.1 else 2
    return f"{points:+.{decimals}f}".replace("-", "−") if round(points, 2) else "0.0"


def format_decimal(value: float) -> str:
    """Format a number with two decimals."""
    return f"{value:z,.2f}".replace("-", "−")


def format_rounded_up(size: float) -> str:
    """Round `size` up to two decimals, so that the printed value still meets its target risk."""
    return f"{math.ceil(size * 100 * (1 - 1e-14)) / 100:g}"


def format_range(low: float, high: float, formatter: Formatter) -> str:
    """Format interval bounds as "LOW to HIGH", or as a missing cell if `low` is NaN."""
    if formatter is format_percent and low < 0.001 and high > 0.01:
        low = 0  # Its extra decimals are negligible against the upper bound.
    return MISSING_CELL if math.isnan(low) else f"{formatter(low)} to {formatter(high)}"


def format_interval_name(confidence: float) -> str:
    return f"{format_confidence(confidence)} interval"


def format_interval(interval: Interval, confidence: float, formatter: Formatter) -> str:
    """Format an interval as "(95% interval LOW to HIGH)"."""
    bounds = format_range(interval.low, interval.high, formatter)
    return f"({format_interval_name(confidence)} {bounds})"


def format_p_value(p_value: float) -> str:
    """Format a p-value for a table cell.

    >>> format_p_value(0.0312), format_p_value(0.4), format_p_value(1e-9)
    ('0.031', '0.40', '< 0.001')
    """
    decimals = 3 if p_value < 0.1 else 2
    return "< 0.001" if p_value < 0.001 else f"{p_value:.{decimals}f}"


def format_p_clause(p_value: float) -> str:
    """Format a p-value for a sentence, as "p = 0.031" or "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p = {format_p_value(p_value)}"


def quote_label(label: object) -> str:
    return f"“{label}”"


def join_words(items: Iterable[str], max_items: int | None = 5) -> str:
    """Join items as an English list, truncated if more than one exceeds `max_items`.

    >>> join_words("abc"), join_words("abcde", max_items=2)
    ('a, b and c', 'a, b and 3 more')
    """
    words = list(items)
    if max_items is not None and len(words) > max_items + 1:
        return join_truncated(words, max_items)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def join_labels(labels: Iterable[object], max_items: int = 5) -> str:
    """Join quoted labels as an English list."""
    return join_words(map(quote_label, labels), max_items)


def join_risks(risks: Iterable[tuple[object, float]]) -> str:
    """Join (label, risk) pairs as an English list, such as "“a” (1.0%) and “b” (2.0%)"."""
    return join_words(f"{quote_label(label)} ({format_percent(risk)})" for label, risk in risks)


def format_label_set(labels: list[object]) -> str:
    """Format a set in braces. A label that contains a comma is quoted.

    >>> format_label_set(["a", "b, c"]), format_label_set([])
    ('{a, “b, c”}', '(empty set)')
    """
    words = [quote_label(label) if "," in str(label) else str(label) for label in labels]
    return f"{{{join_truncated(words, max_items=8)}}}" if labels else "(empty set)"

"""Parse numbers with digit grouping, currency or percent signs, and either decimal mark.

Arrow does the final cast, since `pandas.to_numeric` is often wrong in the last bit.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Floats

_GROUPING_MARKS = " \u00a0\u202f\u2009'’"
_CURRENCIES = "$€£¥"
_THOUSANDS_MARKS = {".": ",", ",": "."}
_ANY_NUMBER = re.compile(r"[-+−(]?[$€£¥]?[.,]?\d[\d.,\s']*([eE][-+]?\d+)?\s?[%$€£¥]?[-)]?")
# Accounting formats write a negative number as (12) or 12-.
ACCOUNTING_NEGATIVE = rf"^(?:[{_CURRENCIES}] ?)?\((.*\d.*)\)$|^(.*\d.*)-$"


def _build_pattern(decimal_mark: str) -> str:
    thousands = re.escape(_THOUSANDS_MARKS[decimal_mark])
    western = rf"[1-9]\d?\d?([{thousands}{_GROUPING_MARKS}]\d\d\d)+"
    indian = rf"[1-9]\d?({thousands}\d\d)+{thousands}\d\d\d"
    digits = rf"((\d+|{western}|{indian})([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    suffix = rf"[eE][-+]?\d+|[{_GROUPING_MARKS}]?[%{_CURRENCIES}]"
    return rf"^[-+−]?([{_CURRENCIES}] ?)?{digits}({suffix})?$"


_PATTERNS = {decimal_mark: _build_pattern(decimal_mark) for decimal_mark in ".,"}


def is_number(text: str) -> bool:
    """Return whether `text` looks like a number in any format, without validating it."""
    return _ANY_NUMBER.fullmatch(text) is not None


def cast_numbers(texts: pa.Array) -> Floats | None:
    """Cast strings such as 1.5 or 2e-3 quickly. Return None if any has another format."""
    try:
        texts[:50].cast(pa.float64())  # Fail early: a failing cast still reads every value.
        return np.asarray(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def parse_numbers(texts: pa.Array, decimal_mark: str) -> Floats:
    """Parse each string as a number, with NaN for those that are not numbers.

    >>> parse_numbers(pa.array(["1.234,5", "12%", "(0,5)", "1.5"]), ",").tolist()
    [1234.5, 0.12, -0.5, nan]
    """
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        is_full_width = pc.match_substring_regex(texts, "[０-９]")
        texts = pc.if_else(is_full_width, pc.utf8_normalize(texts, "NFKC"), texts)
    if pc.any(pc.or_(pc.ends_with(texts, ")"), pc.ends_with(texts, "-"))).as_py():
        texts = pc.replace_substring_regex(texts, ACCOUNTING_NEGATIVE, r"-\1\2")
    texts = pc.if_else(pc.match_substring_regex(texts, _PATTERNS[decimal_mark]), texts, None)
    ignored = f"[{_THOUSANDS_MARKS[decimal_mark]}{_GROUPING_MARKS}{_CURRENCIES}]"
    texts = pc.replace_substring_regex(texts, ignored, "")
    for symbol, replacement in ((",", "."), ("−", "-"), ("%", "e-2")):
        texts = pc.replace_substring(texts, symbol, replacement)
    return np.asarray(texts.cast(pa.float64()))

"""Parses dates whose format may vary within a column.

`pandas.to_datetime` takes one format for a whole column, or else reads `T1` and `now` as dates.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from betasets._base.arrays import Array, Floats

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in range(3, 10)
}
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9})[-/., ] ?(\d{1,4})"
    r"(?:[t, ] ?(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
    r" ?(?:z|utc|([-+])(\d\d):?(\d\d)?)?)?"
)
DEFAULT_YEARS_FROM = 1969


def parse_dates(texts: pa.Array, order: str, years_from: int = DEFAULT_YEARS_FROM) -> Array:
    """Parse each text as a UTC timestamp, or NaT.

    `order`, "dmy" or "mdy", decides only ambiguous dates such as 1/2/24. A two-digit year is one
    of the hundred that start at `years_from`.

    >>> print(*parse_dates(pa.array(["01/02/2024", "1 Feb 2024 1:30 PM"]), "mdy").astype("M8[m]"))
    2024-01-02T00:00 2024-02-01T13:30
    """
    timestamps = map_distinct(texts, lambda text: _parse_date(text, order, years_from))
    return timestamps.astype("datetime64[us]")


def convert_serial_dates(days: Floats) -> Array:
    """Convert a spreadsheet's serial day numbers to timestamps, rounded to the second.

    >>> print(*convert_serial_dates(np.array([45322.5])))
    2024-01-31T12:00:00.000000
    """
    seconds = np.round(days * 86400).astype("timedelta64[s]")
    return np.asarray(np.datetime64("1899-12-30", "us") + seconds)


def _parse_date(text: str, order: str, years_from: int) -> datetime | None:
    if (match := _DATE.fullmatch(text.lower())) is None:
        return None
    first, separator, middle, last, *time_fields = match.groups("0")
    hour, minute, second, meridiem, sign, offset_hours, offset_minutes = time_fields
    if first.isdigit() and len(first) == 4:
        year, month, day = first, middle, last
    elif first.isalpha() or (middle.isdigit() and order == "mdy" and separator != "."):
        month, day, year = first, middle, last
    else:
        day, month, year = first, middle, last
    # Without a full year, 1.2.10 is as likely a version and 10-11-12 a code.
    if len(year) == 2 and (separator == "/" or month.isalpha()):
        year = str(years_from + (int(year) - years_from) % 100)
    if len(year) != 4:
        return None
    hours = int(hour)
    if meridiem in ("am", "pm"):
        hours = hours % 12 + (12 if meridiem == "pm" else 0)
    offset = timedelta(hours=int(sign + offset_hours), minutes=int(sign + offset_minutes))
    try:
        midnight = datetime(int(year), int(_MONTH_NUMBERS.get(month, month)), int(day))
        local_time = midnight.replace(hour=hours, minute=int(minute))
        return local_time + timedelta(seconds=float(second)) - offset
    except ValueError, OverflowError:
        return None


def map_distinct(texts: pa.Array, convert: Callable[[str], object]) -> Array:
    """Map the texts to an object array, with one call per distinct text. Null maps to None."""
    encoded = texts.dictionary_encode()
    converted = np.full(len(encoded.dictionary) + 1, None)
    converted[:-1] = [convert(text) for text in encoded.dictionary.to_pylist()]
    return np.asarray(converted[encoded.indices.fill_null(-1).to_numpy()])

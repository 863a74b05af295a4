"""The value labels and missing-value codes of a Stata, SPSS or haven column."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Bools, Floats
from betasets._base.formatting import format_level
from betasets.readers.normalization import normalize_text


@dataclass
class Codebook:
    """A column's coding. A model stores it, since a CSV export may hold codes or labels.

    Attributes
    ----------
    labels : dict of str to str
        The unique label of each code, sorted by code.
    missing_markers : list of str
        The strings that are declared missing.
    missing_ranges : list of [float, float]
        The closed intervals of numbers that are declared missing.
    """

    labels: dict[str, str]
    missing_markers: list[str]
    missing_ranges: list[list[float]]

    @classmethod
    def from_value_labels(cls, labels: Mapping[Any, str], missing_ranges: Sequence[Any]) -> Self:
        """Build a codebook from a file's labels by code, and its (low, high) missing codes.

        >>> codebook = Codebook.from_value_labels({2: "no", 1: "yes", 9: "refused"}, [(8.0, 9.0)])
        >>> codebook.labels, codebook.missing_markers, codebook.missing_ranges
        ({'1': 'yes', '2': 'no'}, ['refused'], [[8.0, 9.0]])
        """
        ranges = [[low, high] for low, high in missing_ranges if not isinstance(low, str)]
        markers = [low for low, _ in missing_ranges if isinstance(low, str)]
        has_numeric_codes = not all(isinstance(code, str) for code in labels)
        valid_labels = {}
        for code, label in labels.items():
            if has_numeric_codes and isinstance(code, str):
                markers += [f".{code}", label]  # Stata's .a to .z.
            elif code in markers or any(low <= code <= high for low, high in ranges):
                markers.append(label)
            else:
                valid_labels[code] = normalize_text(label) or format_level(code)
        counts = Counter(valid_labels.values())
        unique_labels = {
            format_level(code): label if counts[label] == 1 else f"{label} ({format_level(code)})"
            for code, label in sorted(valid_labels.items())
        }
        return cls(unique_labels, [marker for marker in markers if marker not in counts], ranges)

    def mask_missing(self, values: pa.Array) -> pa.Array:
        """Set declared missing values to null. Numbers in strings need `is_missing_code` too."""
        if values.type in (pa.string(), pa.large_string()):
            markers = pa.array(self.missing_markers, values.type)
            is_missing = pc.is_in(pc.utf8_trim_whitespace(values), markers)
        elif pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
            is_missing = self.is_missing_code(values.to_numpy(zero_copy_only=False))
        else:
            return values
        return pc.if_else(is_missing, None, values)

    def is_missing_code(self, numbers: Floats) -> Bools:
        """Return whether each number lies in a range that is declared missing."""
        is_missing = np.zeros(len(numbers), dtype=bool)
        for low, high in self.missing_ranges:
            is_missing |= (low <= numbers) & (numbers <= high)
        return is_missing

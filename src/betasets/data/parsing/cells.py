"""One column of a file before it has a type, and the errors that name its invalid cells."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Array, Bools, Floats
from betasets._base.formatting import format_count, format_value
from betasets.data.parsing.file_formats import FORMAT_CHOICES, FileFormats, Parser
from betasets.readers.codebook import Codebook
from betasets.readers.number_formats import parse_numbers
from betasets.readers.options import MISSING_MARKERS, TableError
from betasets.readers.source import Chunk

# These may be real categories, but among numbers or dates they can only mark a missing value.
_AMBIGUOUS_MARKERS = ("?", ".", "na", "NAN", "null", "Null", "None", "none", "NaT")


class Cells:
    """One column of a chunk, which any column type can parse.

    `training_name` is the column's name in the training file, if it is read for a fitted model.
    """

    def __init__(
        self, chunk: Chunk, name: str, formats: FileFormats, training_name: str | None = None
    ) -> None:
        self.name, self.training_name = name, training_name or name
        self.array, self.row_numbers = chunk.columns[name], chunk.row_numbers
        self.formats, self.options, self._positions = formats, formats.options, chunk.positions
        self.location = f"{formats.source.location}, column {name!r}"
        self.codebook = formats.source.codebooks.get(name)
        stored = formats.training.get("codebooks", {}).get(self.training_name)
        self.training_codebook = None if stored is None else Codebook(**stored)
        # The levels that the file declares, in their order.
        self.levels: list[object] = []
        self.is_ordered = False
        if pa.types.is_dictionary(self.array.type):
            self.levels = self.array.dictionary.drop_null().to_pylist()
            self.is_ordered = self.array.type.ordered
            self.array = self.array.dictionary_decode()
        elif self.training_codebook is not None:
            self.array = self.training_codebook.mask_missing(self.array)
        self.is_text = self.array.type in (pa.string(), pa.large_string(), pa.string_view())

    def get_texts(self, missing_markers: Iterable[str] = ("",)) -> pa.Array:
        """Return the cells as trimmed text, with null for the `missing_markers`."""
        try:
            texts = cast_to_text(self.array)
        except pa.ArrowException:
            problem = f"{self.location} has the type {self.array.type}"
            raise TableError(f"{problem}: expected numbers, dates or text.") from None
        markers = pa.array(list(missing_markers), pa.large_string())
        return pc.if_else(pc.is_in(texts, markers), None, texts)

    def get_value_texts(self) -> pa.Array:
        """Return the texts of a column that is not nominal, which has more missing markers."""
        markers = [*self.formats.missing_markers, *MISSING_MARKERS, *_AMBIGUOUS_MARKERS]
        return self.get_texts(markers)

    def get_identifiers(self) -> pa.Array:
        """Return ids as they are written, even NA. Typed integers stay integers."""
        return self.array if pa.types.is_integer(self.array.type) else self.get_texts()

    def parse_ambiguous(self, option: str, texts: pa.Array, parse: Parser) -> Array:
        """Parse with the choice for `option` that accepts more cells. Reject an unresolved tie."""
        by_column = self.formats.choices[option]
        if known := getattr(self.options, option) or by_column.get(self.name):
            return parse(texts, known)
        parsed = {choice: parse(texts, choice) for choice in FORMAT_CHOICES[option]}
        first, second = parsed.values()
        differs = (first != second) & pd.notna(first) & pd.notna(second)
        if pd.notna(first).sum() != pd.notna(second).sum():
            by_column[self.name] = max(parsed, key=lambda choice: pd.notna(parsed[choice]).sum())
        elif not differs.any():
            return first
        elif default := self.formats.get_default_choice(option):
            by_column[self.name] = default
        else:
            hint = " or ".join(self.options.format_option(option, choice) for choice in parsed)
            self.reject_cells(differs, f"can be read in two ways. Pass {hint}")
        return parsed[by_column[self.name]]

    def log_once(self, topic: str, message: str) -> None:
        self.formats.log_once(self.name, topic, f"{self.location}: {message}.")

    def check_parsed(self, texts: pa.Array, is_missing: Bools, expected: str) -> None:
        """Reject the texts that are present but were parsed as missing."""
        is_invalid = is_missing & np.asarray(texts.is_valid())
        if not (n_invalid := int(is_invalid.sum())):
            return
        na_option = self.options.format_option("na", texts[int(is_invalid.argmax())].as_py()[:40])
        is_below_header = self._positions[is_invalid].tolist() == [1]
        row = "the row, which may hold units" if is_below_header else "the row"
        hint = f"Correct or delete {row}, or pass {na_option} if it marks a missing value"
        if not self.formats.is_for_model:
            override = self.options.format_option("categorical", self.name)
            hint += f" or {override} if the column holds categories"
        elif n_invalid == len(texts.drop_null()) > 2:
            hint = "Format the column as it was in training"
        others = f", nor are {format_count(n_invalid - 1, 'other')}" if n_invalid > 2 else ""
        self.reject_cells(is_invalid, f"is not {expected}{others}. {hint}")

    def reject_cells(self, is_invalid: Bools, problem: str) -> None:
        """If a cell `is_invalid`, raise a TableError with the first one's row, column and value."""
        if not is_invalid.any():
            return
        index = int(is_invalid.argmax())
        text = self.get_texts()[index].as_py()
        raise TableError(
            f"{self.formats.source.location}, row {self.row_numbers[index]:,}, column "
            f"{self.name!r}: {'an empty cell' if text is None else format_value(text)} {problem}."
        )


def cast_to_text(array: pa.Array) -> pa.Array:
    """Cast to trimmed text, with 7.0 as 7."""
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
        is_integer = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 1e18))
        integers = pc.if_else(is_integer, array, None).cast(pa.int64(), safe=False)
        array = pc.coalesce(integers.cast(pa.string()), array.cast(pa.string()))
    return pc.utf8_trim_whitespace(array.cast(pa.large_string()))


def match_pattern(texts: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def parse_codes(texts: pa.Array) -> Floats:
    """Parse numbers that have no thousands separator, so that a comma is a decimal mark."""
    return parse_numbers(pc.replace_substring(texts, ",", "."), ".")


def is_dominant(texts: pa.Array, matches: Bools) -> bool:
    """Whether the mismatches are only a few cells, or a few distinct strings."""
    n_matches, n_mismatches = int(matches.sum()), int((~matches).sum())
    if n_matches >= 4 * n_mismatches or (n_mismatches == 1 and n_matches > 1):
        return True
    return len(texts.filter(~matches).unique()) <= 3 and len(texts.filter(matches).unique()) > 10

"""Read the data files of R, Stata, SPSS and SAS."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betasets._base.formatting import format_level
from betasets.readers.codebook import Codebook
from betasets.readers.normalization import normalize_text
from betasets.readers.options import ReadOptions, TableError
from betasets.readers.source import ROW_NAMES, Chunk, TableSource, select_table, translate_errors

READSTAT_FUNCTIONS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_SECONDS_PER_UNIT = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}


@dataclass
class _CodedColumn:
    """Codes with value labels and missing-value ranges, as in Stata, SPSS and R's haven."""

    codes: pa.Array
    codebook: Codebook
    ordered: bool = False


class _InMemorySource(TableSource):
    """A table that its library loads in one call."""

    def _set_columns(self, names: list[str], columns: Sequence[pa.Array | _CodedColumn]) -> None:
        if not names:
            raise TableError(f"{self.location} is empty.")
        self._set_column_names([normalize_text(name) for name in names])
        self._columns = {
            name: self._decode_column(name, column) if isinstance(column, _CodedColumn) else column
            for name, column in zip(self.column_names, columns, strict=True)
        }
        self._row_count = len(self._columns[self.column_names[0]])

    def _decode_column(self, name: str, column: _CodedColumn) -> pa.Array:
        """Return categories if every code has a label. Otherwise the codes are measurements."""
        codebook = column.codebook
        codes = codebook.mask_missing(column.codes)
        if codebook.labels or codebook.missing_markers or codebook.missing_ranges:
            self.codebooks[name] = codebook
        encoded = codes.dictionary_encode()
        labels = [codebook.labels.get(format_level(code)) for code in encoded.dictionary.tolist()]
        if not labels or None in labels:
            return codes
        levels = list(codebook.labels.values())
        indices = pa.array(pd.Index(levels).get_indexer(labels)).take(encoded.indices)
        return pa.DictionaryArray.from_arrays(indices, levels, ordered=column.ordered)

    def _check_size_before_parsing(self) -> None:
        self._check_row_count(self._row_count)

    def iter_chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        for start in range(0, self._row_count, self._rows_per_chunk):
            stop = min(start + self._rows_per_chunk, self._row_count)
            numbers = np.arange(start, stop) + 1
            yield Chunk(numbers, numbers, {name: self._columns[name][start:stop] for name in names})


class ReadStatSource(_InMemorySource):
    """A Stata, SPSS or SAS file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        import pyreadstat

        super().__init__(path, options)
        read_file = getattr(pyreadstat, READSTAT_FUNCTIONS[path.suffix.lower()])
        # Only SPSS codes missing values as ordinary numbers, which a CSV export then contains.
        keywords = {"user_missing": True} if read_file is pyreadstat.read_sav else {}
        with translate_errors(path, path.suffix):
            _, metadata = read_file(path, metadataonly=True, encoding=options.encoding, **keywords)
            self._set_column_names(metadata.column_names)
            self._check_row_count(metadata.number_rows or 0)
            table, metadata = read_file(path, encoding=options.encoding, **keywords)
            columns = [_convert_variable(table[name], metadata) for name in table]
        self._set_columns(list(table), columns)


def _convert_variable(values: pd.Series, metadata: Any) -> _CodedColumn:
    """Join a column that pyreadstat has read with its value labels and missing-value ranges."""
    ranges = [(span["lo"], span["hi"]) for span in metadata.missing_ranges.get(values.name, ())]
    labels = metadata.variable_value_labels.get(values.name, {})
    ordered = metadata.variable_measure.get(values.name) == "ordinal"
    codes = pa.array(values.to_numpy(), from_pandas=True)
    return _CodedColumn(codes, Codebook.from_value_labels(labels, ranges), ordered)


@dataclass
class _RDataFrame:
    columns: Mapping[str, Any]
    attributes: Mapping[str, Any]


class RSource(_InMemorySource):
    """A data frame in an .rds or .RData file. The bytes are parsed in Python, so no R code runs."""

    def __init__(self, path: Path, options: ReadOptions, expected_names: Sequence[str]) -> None:
        import rdata

        super().__init__(path, options)
        # rdata warns about each class that has no constructor, such as a tibble's.
        with translate_errors(path, "R"), warnings.catch_warnings(action="ignore"):
            parsed = rdata.parser.parse_file(path)
            encoding = options.encoding or parsed.extra.encoding or "utf-8"
            content = rdata.conversion.convert(parsed, _R_CONSTRUCTORS, default_encoding=encoding)
        # A workspace or a plain list is searched; the components of a fitted model are not.
        is_collection = isinstance(content, dict) and not parsed.object.info.object
        objects = content if is_collection else {path.stem: content}
        frames = {str(key): item for key, item in objects.items() if isinstance(item, _RDataFrame)}
        if not frames:
            raise TableError(f"{path} contains no data frame. Save as.data.frame() of your table.")
        tables = {key: [frame.columns] for key, frame in frames.items()}
        frame = frames[select_table(path, options, "data frame", tables, expected_names)]
        names = [str(name) for name in frame.attributes.get("names", ())]
        row_names = frame.attributes["row.names"]
        with translate_errors(path, "R"):
            arrays = [_convert_vector(frame.columns[name]) for name in names]
            # R stores the default row names as NA followed by their count.
            is_default = np.ma.is_masked(row_names) or len(row_names) == 0
            if not is_default and not np.array_equal(row_names, np.arange(len(row_names)) + 1):
                self.index_columns, self.unnamed_columns = [ROW_NAMES], {ROW_NAMES}
                names, arrays = [ROW_NAMES, *names], [_convert_vector(row_names), *arrays]
            self._set_columns(names, arrays)
        for name, column in self._columns.items():
            if len(column) != self._row_count:
                raise TableError(f"{path}: column {name!r} is not a vector. Unnest or remove it.")


def _convert_vector(values: Any) -> pa.Array | _CodedColumn:
    if isinstance(values, pa.Array | _CodedColumn):
        return values
    if isinstance(values, list):
        return pa.array([[]] * len(values))  # Rejected later, and only if the column is used.
    return pa.array(np.asanyarray(values).ravel(), from_pandas=True)


def _convert_numeric(values: Any) -> Any:
    """Convert an R vector to a masked array of floats."""
    return np.ma.masked_invalid(np.asarray(_convert_vector(values), dtype=float))


def _convert_factor(codes: Any, attributes: Mapping[str, Any]) -> pa.Array:
    levels = pa.array(list(attributes["levels"]), pa.string())
    indices = pa.array(np.ma.masked_less(_convert_numeric(codes).filled(0), 1).astype(np.int32) - 1)
    return pa.DictionaryArray.from_arrays(indices, levels, ordered="ordered" in attributes["class"])


def _convert_time(values: Any, unit: str, arrow_type: pa.DataType) -> pa.Array:
    micros = (_convert_numeric(values) * _SECONDS_PER_UNIT[unit] * 1e6).round()
    return pa.array(micros.filled(0).astype(np.int64), mask=micros.mask).cast(arrow_type)


def _convert_labelled(values: Any, attributes: Mapping[str, Any]) -> _CodedColumn:
    named_codes: Any = attributes.get("labels")
    # rdata keeps the names of a numeric vector, but not those of a character vector.
    pairs = named_codes.to_series().items() if hasattr(named_codes, "to_series") else ()
    labels = {code: label for label, code in pairs if pd.notna(code)}
    missing_ranges = [(code, code) for code in np.asarray(attributes.get("na_values", ())).tolist()]
    if "na_range" in attributes:
        missing_ranges.append(tuple(attributes["na_range"].tolist()))
    return _CodedColumn(_convert_vector(values), Codebook.from_value_labels(labels, missing_ranges))


def _convert_integer64(values: Any, _: Mapping[str, Any]) -> pa.Array:
    integers = np.asarray(values, dtype=float).view(np.int64)
    return pa.array(integers, mask=integers == np.iinfo(np.int64).min)


_R_CONSTRUCTORS: dict[str | bytes, Any] = {
    "data.frame": _RDataFrame,
    "factor": _convert_factor,
    "haven_labelled": _convert_labelled,
    "integer64": _convert_integer64,
    "Date": lambda values, _: _convert_time(values, "days", pa.timestamp("us")),
    "POSIXct": lambda values, _: _convert_time(values, "secs", pa.timestamp("us")),
    "difftime": lambda values, attrs: _convert_time(values, attrs["units"][0], pa.duration("us")),
}

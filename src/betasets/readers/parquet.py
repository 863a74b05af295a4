"""Read Parquet files, with the index and the categoricals that pandas stores in them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from betasets.readers.normalization import normalize_text
from betasets.readers.options import ReadOptions
from betasets.readers.source import ROW_NAMES, Chunk, TableSource, translate_errors


class ParquetSource(TableSource):
    """A Parquet file, streamed by row group."""

    def __init__(self, path: Path, options: ReadOptions, stack: ExitStack) -> None:
        from pyarrow.parquet import ParquetFile

        super().__init__(path, options)
        with translate_errors(path, "Parquet"):
            # In nanoseconds, Spark's timestamps after the year 2262 would overflow.
            file = ParquetFile(path, buffer_size=1 << 16, coerce_int96_timestamp_unit="us")
        self._file = stack.enter_context(file)
        fields, metadata = file.schema_arrow.names, file.schema_arrow.pandas_metadata or {}
        names = [_to_column_name(field) for field in fields]
        self._fields = dict(zip(names, fields, strict=True))
        levels = metadata.get("index_columns", [])
        self.index_columns = [_to_column_name(level) for level in levels if level in fields]
        # pandas stores a RangeIndex as metadata, with no field.
        for level in (level for level in levels if isinstance(level, dict)):
            ids = range(level["start"], level["stop"], level["step"])
            name = normalize_text(str(level["name"] or ROW_NAMES))
            is_default = level["name"] is None and ids == range(len(ids))
            if not is_default and len(ids) == file.metadata.num_rows and name not in names:
                self._range_index, self.index_columns = ids, [name]
                names.append(name)
        self._set_column_names(names)
        self.unnamed_columns = set(self.index_columns)
        # Parquet itself preserves only categoricals of strings.
        self._ordered_by_field = {
            column.get("field_name"): column["metadata"]["ordered"]
            for column in metadata.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }

    def _check_size_before_parsing(self) -> None:
        self._check_row_count(self._file.metadata.num_rows)

    def iter_chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        fields, start = [self._fields[name] for name in names if name in self._fields], 0
        with translate_errors(self.path, "Parquet"):
            # One row group at a time, or the reader retains every group that it has read.
            for group in range(self._file.num_row_groups):
                for batch in self._file.iter_batches(self._rows_per_chunk, [group], fields):
                    numbers = np.arange(start, start + len(batch)) + 1
                    columns = {name: self._get_column(batch, name, start) for name in names}
                    yield Chunk(numbers, numbers, columns)
                    start += len(batch)

    def _get_column(self, batch: pa.RecordBatch, name: str, start: int) -> pa.Array:
        if name not in self._fields:
            return pa.array(self._range_index[start : start + len(batch)], pa.int64())
        column = batch.column(self._fields[name])
        if (ordered := self._ordered_by_field.get(self._fields[name])) is None:
            return column
        encoded = column.dictionary_encode()
        return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary, ordered=ordered)


def _to_column_name(field: str) -> str:
    """Normalize a field's name, and replace pandas' placeholder for an unnamed index level."""
    if level := re.fullmatch(r"__index_level_(\d+)__", field):
        return ROW_NAMES if level[1] == "0" else f"{ROW_NAMES}_{int(level[1]) + 1}"
    return normalize_text(field)

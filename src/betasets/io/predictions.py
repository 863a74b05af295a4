"""Lay predicted sets out as a table, in the list, long or wide layout."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Array, Bools, Ints

if TYPE_CHECKING:
    from betasets.ensemble.scoring import ScoredRows

type _Columns = dict[str, pa.Array]

_SEPARATOR, _EMPTY_SET = "|", "(empty set)"
_NUMBER = r"-?\d+(\.\d+)?"
# Matches a cell that a spreadsheet would evaluate. A list of plain numbers is exempt.
FORMULA = re.compile(rf"(?!{_NUMBER}(\|{_NUMBER})*\Z)\s*[=+\-@]|[\t\r]")


def quote_label(label: str, force: bool = False) -> str:
    """Quote a label if it could be mistaken for several labels, a formula or the empty set."""
    if force or re.search(r'[|"\r\n]', label) or FORMULA.match(label) or label in ("", _EMPTY_SET):
        return '"' + label.replace('"', '""') + '"'
    return label


def join_quoted(labels: Sequence[str]) -> str:
    """Join results of `quote_label` into a cell that can be split again and is never a formula."""
    cell = _SEPARATOR.join(labels)
    if cell.startswith("-") and FORMULA.match(cell):
        return _SEPARATOR.join([quote_label(labels[0], force=True), *labels[1:]])
    return cell or _EMPTY_SET


def split_labels(cell: str) -> list[str]:
    """Parse a cell of the `labels` column that `betasets predict` writes.

    Parameters
    ----------
    cell : str
        A cell of a CSV, TSV or Excel output.

    Returns
    -------
    list of str
        The set's labels, best first.

    Examples
    --------
    >>> split_labels('oak|"this|that"'), split_labels("(empty set)")
    (['oak', 'this|that'], [])
    """
    return [] if cell == _EMPTY_SET else next(csv.reader([str(cell)], delimiter=_SEPARATOR))


@dataclass
class PredictionTableBuilder:
    """Build the Arrow table of each chunk's sets.

    Parameters
    ----------
    classes : ndarray of shape (n_classes,)
        The model's labels.
    id_name : str
        The name of the first column.
    layout : {"list", "long", "wide"}
        One row for each input row, one row for each label, or one column for each class.
    with_probabilities : bool
        Whether the list layout has a column of probabilities.
    supports_lists : bool
        Whether the output format can store a list in a cell.
    interval_order : ndarray of shape (n_classes,) or None
        The class codes from low to high, if the sets are intervals.
    """

    classes: Array
    id_name: str
    layout: str
    with_probabilities: bool
    supports_lists: bool
    interval_order: Ints | None

    def __post_init__(self) -> None:
        # `tolist` would turn nanosecond dates and durations into integers.
        labels = list(self.classes) if self.classes.dtype.kind in "Mm" else self.classes.tolist()
        self._class_names = [str(label) for label in labels]
        self._quoted_names = np.array(list(map(quote_label, self._class_names)), dtype=object)
        keeps_type = self.supports_lists and set(map(type, labels)) <= {bool, int, float}
        self._labels = pa.array(labels if keeps_type else self._class_names)

    def build_table(self, ids: object, scored: ScoredRows, sets: Bools) -> pa.Table:
        """Return the table of `sets`, with `ids` as its first column and `n_labels` as its last."""
        n_labels, rows = sets.sum(axis=1), np.arange(len(sets))
        if self.layout == "wide":
            prefix = "in_" if "n_labels" in self._class_names else ""
            names = [prefix + name for name in self._class_names]
            columns = dict(zip(names, sets.T.astype(np.int8, order="C"), strict=True))
        else:
            # Every row's class codes, best first, concatenated.
            label_rows, codes = scored.rank_labels(sets)
            probabilities = pa.array(scored.probabilities[label_rows, codes], pa.float64())
            offsets = np.cumulative_sum(n_labels, dtype=np.int32, include_initial=True)
            if self.layout == "long":
                # An empty set keeps one row, or its input row would be absent from the output.
                rows = np.repeat(rows, np.maximum(n_labels, 1))
                columns = self._build_long_columns(codes, probabilities, offsets, rows)
            else:
                columns = self._build_list_columns(codes, probabilities, offsets)
                columns |= self._build_bound_columns(sets)
        columns["n_labels"] = pa.array(n_labels[rows], pa.int64())
        id_name = self.id_name
        while id_name in columns:
            id_name = f"input_{id_name}"
        return pa.table({id_name: pa.array(ids).take(rows), **columns})

    def _build_list_columns(self, codes: Ints, probabilities: pa.Array, offsets: Ints) -> _Columns:
        if self.supports_lists:
            columns = {"labels": pa.ListArray.from_arrays(offsets, self._labels.take(codes))}
        else:
            quoted = self._quoted_names[codes].tolist()
            cells = [join_quoted(quoted[start:end]) for start, end in pairwise(offsets.tolist())]
            columns = {"labels": pa.array(cells, pa.string())}
        if self.with_probabilities and self.supports_lists:
            columns["probabilities"] = pa.ListArray.from_arrays(offsets, probabilities)
        elif self.with_probabilities:
            texts = [f"{probability:.4g}" for probability in probabilities.to_numpy().tolist()]
            lists = pa.ListArray.from_arrays(offsets, pa.array(texts, pa.string()))
            columns["probabilities"] = pc.binary_join(lists, _SEPARATOR)
        return columns

    def _build_bound_columns(self, sets: Bools) -> _Columns:
        """Return the lowest and highest label of each set, if the sets are intervals."""
        if self.interval_order is None:
            return {}
        n_labels, ordered_classes = sets.sum(axis=1), self._labels.take(self.interval_order)
        low = sets[:, self.interval_order].argmax(axis=1)
        return {
            name: ordered_classes.take(pa.array(ranks, mask=n_labels == 0))
            for name, ranks in (("low", low), ("high", low + n_labels - 1))
        }

    def _build_long_columns(
        self, codes: Ints, probabilities: pa.Array, offsets: Ints, rows: Ints
    ) -> _Columns:
        is_empty = np.diff(offsets)[rows] == 0
        indices = np.cumsum(~is_empty) - 1
        masked_indices = pa.array(indices, mask=is_empty)
        labels = self._labels.take(codes).take(masked_indices)
        return {
            "rank": pa.array(indices - offsets[rows] + 1, mask=is_empty),
            "label": labels if self.supports_lists else labels.fill_null(_EMPTY_SET),
            "probability": probabilities.take(masked_indices),
        }

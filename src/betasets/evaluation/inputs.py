"""Convert what a caller passes, a model with rows or precomputed sets, to an (n, K) mask."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Bools, Floats, Ints
from betasets._base.formatting import join_truncated
from betasets.data.labels import get_class_codes
from betasets.errors import emit_warning
from betasets.evaluation.inspection import Scored, get_calibrated_rule, is_set_classifier
from betasets.sets.scores import validate_scores

_MAX_LISTED_LABELS = 10


@dataclass(frozen=True)
class ModelOutput:
    """The (n, K) scores and sets of some rows, with the `row_keys` and `by` that the rule used."""

    scores: Floats
    keys: Any
    by: Any
    sets: Bools
    # None for a standalone rule.
    rows: Scored | None = None


def predict_output(model: object, X: Any, size: float | None, by: Any, keys: Any) -> ModelOutput:
    """Score `X` once, and predict its sets. For a standalone rule, `X` holds the scores."""
    rule = get_calibrated_rule(model)
    rule.resolve_size(size)  # Validate before the slow scoring.
    by = None if rule.subgroups is None else by
    if not is_set_classifier(model):
        scores = X.toarray() if hasattr(X, "toarray") else validate_scores(X)
        return ModelOutput(scores, keys, by, rule.predict_set(scores, size, row_keys=keys, by=by))
    if keys is not None:
        raise ValueError("row_keys is invalid for a BetaSetClassifier, which hashes its own rows.")
    rows = model.score_rows(X)
    return ModelOutput(rows.scores, rows.keys, by, model.sets_for(rows, size, by=by), rows)


def parse_sets(sets: Any, labels: Array, classes: Any) -> tuple[Bools, pd.Index]:
    """Return the (n, K) mask and its classes, given a mask or a collection of labels per row."""
    if isinstance(sets, pd.DataFrame) and "labels" in sets and sets["labels"].dtype == object:
        sets = sets["labels"]
    if (mask := _parse_mask(sets)) is None:
        return _parse_collections(sets, labels, classes)
    return mask, resolve_classes(classes, labels, mask.shape[1], sets)


def resolve_classes(classes: Any, labels: Array, n_columns: int, matrix: Any) -> pd.Index:
    """Return each column's class: `classes`, else a DataFrame's column names, else the index."""
    if classes is None and not isinstance(getattr(matrix, "columns", None), pd.RangeIndex | None):
        classes = matrix.columns
    index = pd.RangeIndex(n_columns, name="class") if classes is None else to_class_index(classes)
    if classes is None and (get_class_codes(labels, index) < 0).any():
        raise ValueError(
            f"y has labels that are not column indices (0 to {n_columns - 1}). Pass classes= with "
            "the class of each column."
        )
    if len(index) != n_columns:
        raise ValueError(f"classes has {len(index)} entries: expected {n_columns}, one per column.")
    return index


def to_class_index(classes: Any) -> pd.Index:
    index = pd.Index(list(classes), name="class", tupleize_cols=False)
    if duplicates := index[index.duplicated()].tolist():
        raise ValueError(f"classes has the duplicate {duplicates[0]!r}: expected unique labels.")
    return index


def count_unseen_labels(labels: Array, codes: Ints, classes: pd.Index) -> pd.Series:
    """Count the rows of each label that is not in `classes`, most frequent first, and warn."""
    unseen = pd.Series(labels[codes < 0]).value_counts().rename("rows").rename_axis("class")
    if (codes < 0).all() and (mismatch := _find_format_mismatch(unseen.index, classes)):
        raise ValueError(
            f"No label in y is in classes: y has {mismatch[0]!r} where classes has "
            f"{mismatch[1]!r}. Convert y to the type and format used in training."
        )
    if counts := [f"{label!r} ({row_count:,})" for label, row_count in unseen.items()]:
        emit_warning(
            f"y has labels unseen in training, which count as misses, in {unseen.sum():,} of "
            f"{len(labels):,} rows: {join_truncated(counts, _MAX_LISTED_LABELS)}."
        )
    return unseen


def _find_format_mismatch(labels: Any, classes: pd.Index) -> tuple[Any, Any] | None:
    """Return a label and a class that differ only in type, case or surrounding whitespace."""

    def normalize_label(label: Any) -> str:
        return str(label).strip().casefold().removesuffix(".0")

    classes_by_key = {normalize_label(label): label for label in classes}
    pairs = ((label, classes_by_key.get(normalize_label(label))) for label in labels)
    return next((pair for pair in pairs if pair[1] is not None), None)


def _parse_mask(sets: Any) -> Bools | None:
    """Return None if the sets are collections of labels."""
    try:
        matrix = sets.toarray() if hasattr(sets, "toarray") else np.asarray(sets)
    except ValueError:  # The rows differ in length.
        return None
    if matrix.ndim == 3 and matrix.shape[2] == 1:  # MAPIE's layout.
        matrix = matrix[:, :, 0]
    if matrix.ndim > 2:
        raise ValueError(f"sets has shape {matrix.shape}: expected (n_rows, n_classes).")
    if matrix.ndim < 2 or matrix.shape[1] == 0 or pd.isna(matrix).any():
        return None
    if pd.api.types.infer_dtype(matrix.ravel()) == "boolean":
        return np.asarray(matrix, dtype=bool)
    if matrix.dtype.kind == "f" and (matrix % 1).any():
        raise ValueError("sets has non-integer values. For scores, call evaluate(rule, scores, y).")
    if matrix.dtype.kind not in "iuf" or matrix.shape[1] == 1 or not np.isin(matrix, (0, 1)).all():
        return None
    if matrix.shape[1] == 2 and (matrix.sum(axis=1) == 1).all():
        raise ValueError(
            "sets is ambiguous: a row such as [0, 1] may be a mask or the labels 0 and 1. Pass "
            "booleans for a mask, or Python sets for labels."
        )
    return np.asarray(matrix, dtype=bool)


def _parse_collections(sets: Any, labels: Array, classes: Any) -> tuple[Bools, pd.Index]:
    rows = list(sets.to_numpy() if hasattr(sets, "to_numpy") else sets)
    for index, row in enumerate(rows):
        if isinstance(row, str | bytes) or not isinstance(row, Collection):
            raise ValueError(f"sets[{index}] is {row!r}: expected a list of labels or of booleans.")
    members = np.fromiter(chain.from_iterable(rows), dtype=object)
    if pd.isna(members).any():
        raise ValueError("sets has a missing value. Write an empty set as [], or a row of False.")
    if classes is None:
        # After a format mismatch, y is left out so that `count_unseen_labels` reports it.
        classes = to_class_index(pd.unique(members))
        has_match = (get_class_codes(labels, classes) >= 0).any()
        if has_match or not _find_format_mismatch(pd.unique(labels), classes):
            classes = pd.factorize(np.r_[members, labels.astype(object)], sort=True)[1]
    classes = to_class_index(classes)
    columns = get_class_codes(members, classes)
    if (columns < 0).any():
        raise ValueError(f"sets has the label {members[columns < 0][0]!r}, which classes lacks.")
    mask = np.zeros((len(rows), len(classes)), dtype=bool)
    mask[np.repeat(np.arange(len(rows)), [len(row) for row in rows]), columns] = True
    return mask, classes

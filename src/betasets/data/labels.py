"""Validation of labels, and their encoding as class indices."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Floats, Ints, validate_row_values
from betasets._base.formatting import format_values

type ByClass = Mapping[Any, float] | pd.Series


def to_label_array(name: str, values: ArrayLike | None, n_rows: int) -> Array:
    """Convert one label, subject or subgroup per row to an array, preserving their types."""
    if values is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    if isinstance(values, str):
        raise ValueError(f"{name} takes one value per row, such as frame[{values!r}], not a name.")
    # numpy would cast a mixed list to strings, and a list of tuples to a matrix.
    if isinstance(values, list | tuple):
        is_nested = values and isinstance(values[0], list | np.ndarray)
        values = values if is_nested else pd.Series(list(values), dtype=object).infer_objects()
    array = np.asarray(values)
    return validate_row_values(name, array[:, 0] if array.shape[1:] == (1,) else array, n_rows)


def validate_nonmissing(
    name: str, values: ArrayLike | None, n_rows: int, hint: str = "Fill them in, or drop the rows."
) -> Array:
    """Convert as `to_label_array` does, and reject missing values."""
    array = to_label_array(name, values, n_rows)
    if len(missing := np.flatnonzero(pd.isna(array))):
        problem = f"{name} is missing in {len(missing):,} of {n_rows:,} rows"
        raise ValueError(f"{problem} (None or NaN), first at position {missing[0]}. {hint}")
    return array


def encode_labels(y: ArrayLike, n_rows: int) -> tuple[Array, Ints]:
    """Return the sorted classes, and each row's index among them."""
    hint = "Fit on the labeled rows, and pass unlabeled rows to calibrate()."
    labels = validate_nonmissing("y", y, n_rows, hint)
    if not isinstance(y, list | tuple) and np.asarray(y).ndim == 2:
        from sklearn.utils import column_or_1d

        column_or_1d(labels[:, None], warn=True)
    if n_rows == 0:
        raise ValueError("X has no rows to fit on (0 samples).")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        types = ", ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(f"The labels in y must be of one type, sortable; got {types}.") from None
    if classes.dtype.kind == "f":
        if len(infinite := classes[np.isinf(classes)]):
            raise ValueError(f"y contains an infinite label, {infinite[0]}.")
        if (classes % 1).any() and len(classes) > n_rows / 2:
            raise ValueError("Unknown label type: y is continuous; expected class labels.")
    return classes, codes


def get_declared_ranks(y: ArrayLike, classes: Array) -> Ints | None:
    """Return each class's rank in an ordered Categorical, or None for other labels."""
    column: Any = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y
    if not getattr(getattr(column, "dtype", None), "ordered", False):
        return None
    return get_class_codes(classes, column.dtype.categories)


def resolve_class_order(
    classes: Array, ranks: Ints | None, class_order: Sequence[Hashable] | None
) -> Ints | None:
    """Return the class indices from lowest to highest: by `class_order`, `ranks`, or value."""
    if class_order is not None:
        ranks = get_class_codes(classes, list(class_order))
        if len(set(class_order)) < len(class_order):
            raise ValueError(f"class_order={class_order!r} lists a label twice.")
        if (ranks < 0).any():
            raise ValueError(f"class_order lacks {format_values(classes[ranks < 0].tolist())}.")
    if ranks is not None:
        return np.argsort(ranks)
    return np.argsort(classes) if classes.dtype.kind in "biufmM" else None


def map_to_class_indices(name: str, value: str | ByClass | None, classes: Array) -> Any:
    """Replace the labels that key `value` by class indices. A string or None is unchanged."""
    if value is None or isinstance(value, str):
        return value
    if not hasattr(value, "items"):
        raise ValueError(f"{name} must map each label to a number; got {value!r}.")
    indices = {label: index for index, label in enumerate(pd.Index(classes, tupleize_cols=False))}
    if unknown := [label for label, _ in value.items() if label not in indices]:
        raise ValueError(f"{name} names {format_values(unknown)}, which is not a training class.")
    return {indices[label]: number for label, number in value.items()}


def to_sklearn_labels(classes: Array) -> Array:
    """Return `classes` if scikit-learn accepts them as labels, and otherwise their indices."""
    kind = classes.dtype.kind
    if kind in "biuU" or (kind == "f" and not (classes % 1).any()):
        return classes
    return classes if all(isinstance(label, str) for label in classes) else np.arange(len(classes))


def get_class_codes(labels: Array, classes: Iterable[object]) -> Ints:
    """Return each label's index in `classes`, or -1."""
    codes, distinct = pd.factorize(labels)
    indices = {label: index for index, label in enumerate(pd.Index(classes, tupleize_cols=False))}
    distinct_codes = [indices.get(label, -1) for label in pd.Index(distinct, tupleize_cols=False)]
    return np.array(distinct_codes, dtype=np.intp).take(np.asarray(codes))


def align_class_columns(scores: Floats, present: ArrayLike, classes: ArrayLike) -> Floats:
    """Expand columns for the `present` classes to columns for all `classes`, with zeros."""
    labels, expected = np.asarray(present), np.asarray(classes)
    if scores.ndim != 2 or scores.shape[1] != len(labels):
        raise ValueError(f"The scores have shape {scores.shape}; expected {len(labels)} columns.")
    if np.array_equal(labels, expected):
        return scores
    columns = get_class_codes(labels, expected)
    if (columns < 0).any():
        raise ValueError(f"The class {labels[columns < 0].tolist()[0]!r} is not in y.")
    aligned = np.zeros((len(scores), len(expected)))
    aligned[:, columns] = scores
    return aligned

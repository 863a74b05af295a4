"""Labeled rows, validated and described once for every learner that is fitted on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Bools, Floats, Ints, validate_weights
from betasets.data.alignment import AnyRows, ValidatedRows
from betasets.data.column_types import NUMBER, factorize_values
from betasets.data.labels import (
    encode_labels,
    get_declared_ranks,
    to_sklearn_labels,
    validate_nonmissing,
)
from betasets.data.schema import Schema
from betasets.data.table import AnyTable, as_table, flatten_to_table, has_column_names, is_table

_LEAK_SAMPLE_ROWS = 400


def describe_rows(X: AnyRows, allow_non_tabular: bool) -> tuple[ValidatedRows, Schema]:
    """Convert X and infer its schema. `allow_non_tabular` accepts texts and images too."""
    if isinstance(X, ValidatedRows):
        return (X, X.schema) if X.schema else describe_rows(X.table, allow_non_tabular)
    is_flattened = allow_non_tabular and not is_table(X)
    table = flatten_to_table(X) if is_flattened else as_table(X)
    schema = Schema.from_table(table, has_column_names(X))
    if is_flattened and isinstance(X, list) and schema.n_columns == 1:
        schema = replace(schema, is_table=False)
    original = X if is_flattened or isinstance(X, list) else None
    return ValidatedRows(table, schema, original, is_flattened), schema


@dataclass(frozen=True)
class TrainingData:
    """Validated training rows with their labels, weights and groups.

    Attributes
    ----------
    classes, codes : ndarray
        The sorted labels, and each row's index among them.
    class_ranks : ndarray or None
        Each class's rank, if the labels were an ordered Categorical.
    retained_mask : ndarray or None
        Which of the caller's rows these are, if rows of weight zero were dropped.
    """

    rows: ValidatedRows
    schema: Schema
    classes: Array
    codes: Ints
    weights: Floats | None
    groups: Array | None
    class_ranks: Ints | None = None
    retained_mask: Bools | None = None

    @classmethod
    def from_rows(
        cls,
        X: AnyRows,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        allow_non_tabular: bool = False,
    ) -> Self:
        """Validate the arguments of `fit`, and drop the rows of weight zero."""
        rows, schema = describe_rows(X, allow_non_tabular)
        classes, codes = encode_labels(y, len(rows))
        if groups is not None:
            groups = validate_nonmissing("groups", groups, len(rows))
        weights, ranks = validate_weights(sample_weight, len(rows)), get_declared_ranks(y, classes)
        training = cls(rows, schema, classes, codes, weights, groups, ranks)
        return training.nonzero_subset._check_class_count()

    @property
    def table(self) -> AnyTable:
        return self.rows.table

    @property
    def present_codes(self) -> Ints:
        return np.unique(self.codes)

    @property
    def labels(self) -> Array:
        return to_sklearn_labels(self.classes)[self.codes]

    @property
    def ordered_labels(self) -> Array | pd.Categorical:
        """`labels`, as an ordered Categorical if the classes have ranks."""
        if self.class_ranks is None:
            return self.labels
        order = to_sklearn_labels(self.classes)[np.argsort(self.class_ranks)]
        return pd.Categorical(self.labels, order, ordered=True)

    @property
    def class_prior(self) -> Floats:
        counts = np.bincount(self.codes, self.weights, minlength=len(self.classes))
        return counts / float(counts.sum())

    @cached_property
    def nonzero_subset(self) -> Self:
        """The rows of nonzero weight. Cached, so that its users share one set of row hashes."""
        if self.weights is None or self.weights.all():
            return replace(self, retained_mask=None)
        subset = self.select_rows(np.flatnonzero(self.weights))
        return replace(subset, retained_mask=self.weights > 0)

    def select_rows(self, indices: Ints) -> Self:
        return replace(
            self,
            rows=self.rows.select_rows(indices),
            codes=self.codes[indices],
            weights=None if self.weights is None else self.weights[indices],
            groups=None if self.groups is None else self.groups[indices],
        )

    def to_learner_input(self) -> Self:
        """Return what `from_rows` would give a learner that was passed `ordered_labels`."""
        present, subset = self.present_codes, self.nonzero_subset._check_class_count()
        return replace(
            subset,
            classes=to_sklearn_labels(self.classes)[present],
            codes=np.searchsorted(present, subset.codes),
            class_ranks=None if self.class_ranks is None else self.class_ranks[present],
        )

    def find_leaking_columns(self) -> list[object]:
        """Return the names of the columns whose values map one to one to the labels."""
        sampled = np.unique(np.linspace(0, len(self.codes) - 1, _LEAK_SAMPLE_ROWS).astype(int))
        _, first, codes = np.unique(self.codes[sampled], return_index=True, return_inverse=True)
        if hasattr(self.table, "tocsr") or len(sampled) < max(30, 2 * len(first)):
            return []
        frame = pd.DataFrame(self.rows.select_rows(sampled).table)
        for index, column in enumerate(self.schema.columns):
            if column.type is not NUMBER:
                frame.isetitem(index, factorize_values(frame.iloc[:, index])[0])
        values = frame.to_numpy(np.float64, na_value=np.nan)
        is_constant_by_class = (values == values[first][codes]).mean(axis=0) >= 0.99
        separates_classes = (np.diff(np.sort(values[first], axis=0), axis=0) > 0).all(axis=0)
        return list(frame.columns[is_constant_by_class & separates_classes])

    def _check_class_count(self) -> Self:
        if (self.codes == self.codes[0]).all():
            label = self.classes.tolist()[self.codes[0]]
            raise ValueError(f"y has only one class, {label!r}; a classifier needs at least two.")
        return self

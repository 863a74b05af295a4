"""A wrapper that lets a classifier of numeric matrices take any table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from betasets._base.arrays import Floats, Ints
from betasets.data.alignment import ValidatedRows
from betasets.data.encoder import TableEncoder, score_in_chunks
from betasets.data.table import AnyTable, Rows
from betasets.data.training import TrainingData
from betasets.learners.base import Estimator, TableClassifier
from betasets.learners.estimators import fit_estimator, predict_class_probabilities
from betasets.learners.strong.base import MatrixClassifier
from betasets.learners.strong.library import DataShape

_MAX_DENSE_CELLS, _MIN_WIDE_COLUMNS, _MAX_DENSE_COLUMNS = 2_000_000, 300, 2000
_MAX_DENSIFIED_COLUMNS = 200


class Encoded(TableClassifier):
    """Impute and one-hot encode a table, then fit `estimator`. Nothing is scaled.

    The super learner wraps plain classifiers in this. Use it to calibrate one on its own.

    Parameters
    ----------
    estimator : classifier
        A scikit-learn classifier of numeric matrices.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = [["red", 1.0], ["red", None], ["blue", 2.0], ["blue", 3.0]]
    >>> Encoded(DecisionTreeClassifier()).fit(X, [0, 0, 1, 1]).predict([["blue", 2.5]])
    array([1])
    """

    estimator_: Estimator
    encoder_: TableEncoder | None
    # The table was float32, as a network's weights may be too.
    is_float32_: bool = False
    # The encoding is sparse; with `dense_columns_`, those columns are made a dense matrix.
    is_wide_: bool = False
    dense_columns_: Ints | None = None

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit_validated(self, training: TrainingData) -> Self:
        encoded = replace(training, rows=ValidatedRows(self._fit_encoding(training)))
        return self.attach_estimator(fit_estimator(clone(self.estimator), encoded), training)

    def fit_held_out(
        self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Floats | None:
        training, estimator = TrainingData.from_rows(X, y, sample_weight), clone(self.estimator)
        self.attach_estimator(estimator, training)
        matrix = self._fit_encoding(training)
        return estimator.fit_held_out(matrix, training.labels, training.weights)  # type: ignore[no-any-return]

    def predict_proba(self, X: Rows) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n, d)
            A table with the training columns.

        Returns
        -------
        ndarray of shape (n, K)
            Probabilities, whose columns follow `classes_`.
        """
        table = self._align_table(X)
        if table.shape[0] == 0:
            return np.empty((0, len(self.classes_)))
        width = 1 if self.dense_columns_ is None else len(self.dense_columns_) + 1
        if self.encoder_ is not None:
            n_dense = self.encoder_.n_encoded - (self.encoder_.n_levels if self.is_wide_ else 0)
            width += max(n_dense, table.shape[1])
        return score_in_chunks(table, self._predict_chunk, width)

    def _predict_chunk(self, table: AnyTable) -> Floats:
        matrix = self._encode_table(table)
        return predict_class_probabilities(self.estimator_, matrix, self.classes_)

    def attach_estimator(self, estimator: Estimator, training: TrainingData) -> Self:
        self.estimator_ = estimator
        self._store_training_metadata(training)
        return self

    def _fit_encoding(self, training: TrainingData) -> AnyTable:
        """Fit the encoder, and return the encoded training rows."""
        if isinstance(self.estimator, MatrixClassifier):
            return SharedEncoding.from_training(training).configure_wrapper(self)
        table = training.table
        # A third-party estimator need not have tags.
        has_tags = hasattr(self.estimator, "__sklearn_tags__")
        accepts_sparse = has_tags and get_tags(self.estimator).input_tags.sparse
        stays_sparse = accepts_sparse and sparse.issparse(table) and np.isfinite(table.data).all()
        self.encoder_ = None if stays_sparse else TableEncoder.from_table(table, training.schema)
        n_levels = 0 if self.encoder_ is None else self.encoder_.n_levels
        self.is_wide_ = accepts_sparse and _is_wide(table.shape[0], n_levels)
        dtypes = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
        self.is_float32_ = all(dtype == np.float32 for dtype in dtypes)
        return self._encode_table(table)

    def _encode_table(self, table: AnyTable) -> AnyTable:
        if self.is_wide_:
            return _densify_columns(_encode_sparse(self.encoder_, table), self.dense_columns_)
        if self.encoder_ is None:
            return table
        matrix = pad_empty_matrix(self.encoder_.encode_dense(table, keep_constant=True))
        return matrix.astype(np.float32) if self.is_float32_ else matrix


@dataclass(frozen=True)
class SharedEncoding:
    """The training rows, encoded once for all the members of `learners.strong`.

    A wide table, of very many levels or sparse columns, stays sparse in `matrix`. The members that
    need dense rows then get the `dense_columns`: the numeric ones, and the densest of the rest.
    """

    encoder: TableEncoder | None
    matrix: AnyTable
    dense_columns: Ints | None = None

    @classmethod
    def from_training(cls, training: TrainingData) -> Self:
        table, encoder = training.table, None
        n_rows, n_sparse = table.shape
        if not (sparse.issparse(table) and _is_wide(n_rows, n_sparse)):
            encoder = TableEncoder.from_table(table, training.schema)
            n_sparse = encoder.n_levels
            if not _is_wide(n_rows, n_sparse):
                matrix = encoder.encode_dense(table, keep_constant=True)
                return cls(encoder, pad_empty_matrix(matrix))
        matrix = _encode_sparse(encoder, table)
        n_numeric = matrix.shape[1] - n_sparse
        nonzero_counts = np.bincount(matrix.indices, minlength=matrix.shape[1])[n_numeric:]
        densest = np.argsort(-nonzero_counts, kind="stable")[:_MAX_DENSIFIED_COLUMNS]
        selected = densest[nonzero_counts[densest] > n_rows / (2 * _MAX_DENSIFIED_COLUMNS)]
        return cls(encoder, matrix, np.r_[np.arange(n_numeric), n_numeric + np.sort(selected)])

    def get_shape(self, n_classes: int) -> DataShape:
        n_rows, n_features = self.matrix.shape
        n_dense = None if self.dense_columns is None else len(self.dense_columns)
        if self.encoder is None:
            return DataShape(n_rows, n_features, n_classes, 0, n_dense)
        n_features = max(self.encoder.n_encoded, 1)
        return DataShape(n_rows, n_features, n_classes, self.encoder.n_levels, n_dense)

    @cached_property
    def dense_matrix(self) -> AnyTable:
        return _densify_columns(self.matrix, self.dense_columns)

    def configure_wrapper(self, wrapper: Encoded) -> AnyTable:
        """Give `wrapper` this encoding, and return the training matrix for its estimator."""
        accepts_sparse = wrapper.estimator.accepts_sparse
        wrapper.encoder_, wrapper.is_wide_ = self.encoder, self.dense_columns is not None
        wrapper.dense_columns_ = None if accepts_sparse else self.dense_columns
        return self.matrix if accepts_sparse else self.dense_matrix


def _is_wide(n_rows: int, n_sparse_columns: int) -> bool:
    limit = min(max(_MAX_DENSE_CELLS / n_rows, _MIN_WIDE_COLUMNS), _MAX_DENSE_COLUMNS)
    return n_sparse_columns > limit


def _encode_sparse(encoder: TableEncoder | None, table: AnyTable) -> sparse.csr_array:
    if encoder is not None:
        return encoder.encode_sparse(table)
    matrix = sparse.csr_array(table, dtype=np.float64, copy=True)
    if len(infinite_columns := matrix.indices[np.isinf(matrix.data)]):
        raise ValueError(f"Column {infinite_columns[0]} of X contains an infinite value.")
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    return matrix


def _densify_columns(matrix: Any, columns: Ints | None) -> AnyTable:
    return matrix if columns is None else pad_empty_matrix(matrix[:, columns].toarray())


def pad_empty_matrix(matrix: Floats) -> Floats:
    """Give a matrix without columns one of zeros, since scikit-learn needs a feature."""
    return matrix if matrix.shape[1] else np.zeros((len(matrix), 1))

"""The base class of the classifiers that store a fitted R model."""

import os
import uuid
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeGuard

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from betasets._base.arrays import Floats
from betasets._base.atomic import replace_atomically
from betasets.errors import LearnerSetupError, RError
from betasets.learners.base import TableClassifier
from betasets.rbridge.client import call_r
from betasets.rbridge.session import make_picklable, unserialize_r_object
from betasets.rbridge.values import Payload, RFunction, make_strings

# An object of the user's R session, as rpy2 or reticulate passes it.
type RObject = Any
# R source, the path of an .R file, or a function from the user's R session.
type RCode = str | os.PathLike[str] | RFunction | RObject

_R_OBJECT_PARAMETERS = {"r_fit", "r_predict", "workflow", "learner"}
_MAX_CHUNK_VALUES = 2**24
_RANGE_TOLERANCE, _SUM_TOLERANCE = 0.05, 0.01


def read_r_code(name: str, code: RCode) -> str | RFunction:
    """Validate the parameter `name`, and replace the path of an .R file by its source."""
    if is_r_file_path(code):
        try:
            return Path(code).expanduser().read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise LearnerSetupError(f"{name}: cannot read the R file {code}: {error}") from None
    if isinstance(code, str | RFunction):
        return code
    expected = "R source, an .R file's path or an rpy2 function"
    raise LearnerSetupError(f"{name}={code!r} is invalid: expected {expected}.")


def is_r_file_path(code: Any) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(code, str):
        return isinstance(code, os.PathLike)
    return code.lower().endswith(".r") and ("(" not in code or Path(code).is_file())


def get_chunk_size(n_classes: int) -> int:
    """Return the rows per call to `r_predict`. svm allocates a value per row and class pair."""
    return min(max(_MAX_CHUNK_VALUES // max(n_classes, 1) ** 2, 32), 50_000)


class RClassifier(TableClassifier):
    """A classifier that stores a serialised R model. Workers cache the unserialised object."""

    # The code is one of rlib/adapters/, and the model is stored as plain data.
    _is_adapter: ClassVar[bool] = False
    logits = False
    timeout: float | None = None
    code_: dict[str, Any] | None
    model_: bytes | None
    r_versions_: dict[str, str]
    # The factor level in R of each of `classes_`.
    level_names_: list[str]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _R_OBJECT_PARAMETERS:
            value = make_picklable(name, value)
        super().__setattr__(name, value)

    def save_rds(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file for R's `readRDS`.

        In R, `predict` takes the original columns, and needs only the model's package.

        Parameters
        ----------
        path : str or path-like
            The .rds file to write.
        """
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(self._export_model())

    def to_r(self) -> RObject:
        """Load the fitted model into your rpy2 session. This starts R in your process.

        Returns
        -------
        rpy2 object
            The object that `save_rds` writes.
        """
        return unserialize_r_object(self._export_model(), self._get_packages())

    def _export_model(self) -> bytes:
        check_is_fitted(self)
        if self.model_ is None:
            raise ValueError("There is no R model to export: every training feature was constant.")
        return self.model_

    @cached_property
    def _cache_key(self) -> str:
        return uuid.uuid4().hex

    def _get_packages(self) -> list[str]:
        """Return the R packages to load before the model is used."""
        return [name for name in self.r_versions_ if name != "R"]

    def _call_r(self, operation: str, request: Payload, cache_key: str | None = None) -> Payload:
        if self.timeout is not None and not self.timeout > 0:
            raise LearnerSetupError(f"timeout={self.timeout!r} is invalid: expected seconds > 0.")
        request = request | {"is_adapter": self._is_adapter}
        return call_r(operation, request, type(self).__name__, cache_key, self.timeout)

    def _store_model(self, operation: str, request: Payload) -> Payload:
        """Run an operation that returns a model, store the model, and return the response."""
        cache_key = uuid.uuid4().hex
        response = self._call_r(operation, request, cache_key)
        self.model_, self._cache_key = response["model"], cache_key
        self.r_versions_ = dict(response["versions"])
        return response

    def _call_with_model(self, operation: str, request: Payload) -> Payload:
        """Run an operation on the fitted model."""
        request = request | {"model": self.model_, "packages": make_strings(self._get_packages())}
        request["chunk_size"] = get_chunk_size(len(self.classes_))
        return self._call_r(operation, request, self._cache_key)

    def _read_probabilities(self, response: Payload, levels: list[str]) -> Floats:
        """Validate the scores of `response`, and order their columns as `levels`."""
        caller, column_names = type(self).__name__, response["column_names"]
        if sorted(column_names) != sorted(levels):
            actual = f"the columns {column_names[:6]}" if column_names else "no column names"
            raise LearnerSetupError(
                f"{caller}: r_predict returned a matrix with {actual}: expected one column per "
                f"level of y, such as {levels[:6]}. Set colnames() from levels(y)."
            )
        column_indices = {name: index for index, name in enumerate(column_names)}
        scores: Floats = response["scores"][:, [column_indices[name] for name in levels]]
        if not np.isfinite(scores).all():
            index = np.isfinite(scores).all(axis=1).argmin()
            raise RError(f"{caller}: R returned a NaN, NA or Inf score, first in row {index}.")
        if self.logits:
            return np.ascontiguousarray(softmax(scores, axis=1))
        # Pairwise coupling, as in kernlab, can return values slightly outside [0, 1].
        excess = np.maximum(-scores, scores - 1).max(axis=1)
        is_invalid = (excess > _RANGE_TOLERANCE) | (np.abs(scores.sum(axis=1) - 1) > _SUM_TOLERANCE)
        if is_invalid.any():
            row = scores[is_invalid.argmax()]
            raise ValueError(
                f"{caller}: R returned values that are not probabilities: row "
                f"{is_invalid.argmax()} has min={row.min():.3g}, max={row.max():.3g} and "
                f'sum={row.sum():.3g}. Call predict() with type = "response" or "prob", or pass '
                "logits=True if these are link values."
            )
        scores = np.ascontiguousarray(scores.clip(0, 1))
        scores[excess > 1e-9] /= scores[excess > 1e-9].sum(axis=1, keepdims=True)
        return scores

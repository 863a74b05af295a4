"""The base class of this package's table classifiers, and the seeding of estimators."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from betasets._base.arrays import Array
from betasets.data.alignment import AnyRows, ValidatedRows, align_table, validate_rows
from betasets.data.schema import Schema
from betasets.data.table import AnyTable, Rows
from betasets.data.training import TrainingData
from betasets.document.display import SummaryMixin

# Any object with scikit-learn's `fit`; a third-party one need not derive from this class.
type Estimator = BaseEstimator
type Seed = int | np.random.RandomState | np.random.Generator | None
MAX_SEED = 2**31 - 1
_INTEGER_PARAMETERS = {"random_state", "cv", "n_jobs", "min_size", "max_size"}


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def generate_init[T](cls: type[T]) -> type[T]:
    """Generate `__init__` from the annotated attributes, and leave `cls` an ordinary class.

    Dask and `dataclasses.asdict` would rebuild and hash a dataclass from its fields alone, which
    loses the fitted state and a subclass's parameters.
    """
    dataclass(cls, eq=False, repr=False, match_args=False)
    for name in ("__dataclass_fields__", "__dataclass_params__", "__replace__"):
        delattr(cls, name)
    return cls


def _coerce_integer(value: Any) -> Any:
    """Convert 5.0 to 5, since every numeric literal in R is a double."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def resolve_seed(random_state: Seed) -> int:
    """Return an integer seed that both R and numpy accept."""
    if isinstance(random_state := _coerce_integer(random_state), int | np.integer):
        seed = int(random_state)
        return seed if 0 <= seed <= MAX_SEED else seed % MAX_SEED
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(MAX_SEED))
    return int(check_random_state(random_state).randint(MAX_SEED))


def _find_unset_seeds(estimator: Estimator) -> list[str]:
    """List the nested `random_state` parameters that are None, and that no ensemble will set."""
    params = estimator.get_params()
    nested = {"": estimator} | {f"{name}__": value for name, value in params.items()}
    prefixes = [key for key, value in nested.items() if getattr(value, "seeds_members", False)]
    names = [name for name in params if name.split("__")[-1] == "random_state"]
    for prefix in prefixes:
        own_name = f"{prefix}random_state"
        names = [name for name in names if name == own_name or not name.startswith(prefix)]
    return [name for name in names if params[name] is None]


def clone_with_seed(estimator: Estimator, seed: int) -> Any:
    """Clone `estimator`, and set its unset seeds to `seed`."""
    # A generator of folds can be neither copied nor iterated twice.
    params = estimator.get_params()
    if lists := {key: list(value) for key, value in params.items() if isinstance(value, Iterator)}:
        estimator.set_params(**lists)
    cloned = clone(estimator)
    unset = _find_unset_seeds(cloned)
    return cloned.set_params(**dict.fromkeys(unset, seed)) if unset else cloned


def seed_estimator(estimator: Estimator, random_state: Seed) -> tuple[Any, int]:
    """Return a seeded clone and its seed. None draws a seed only if `estimator` lacks one."""
    needs_seed = random_state is not None or _find_unset_seeds(estimator)
    seed = resolve_seed(random_state) if needs_seed else 0
    return clone_with_seed(estimator, seed), seed


class ProbabilisticClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose `predict` follows from the subclass's `predict_proba`."""

    classes_: Array

    def predict(self, X: Rows) -> Array:
        """Predict the most probable label of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n,)
            Labels from `classes_`.
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])


class TableClassifier(SummaryMixin, ProbabilisticClassifier):
    """A classifier of any table, whose columns are matched by name at prediction.

    A subclass overrides `fit`, or defines `fit_validated(training)`, which this package's
    meta-estimators call directly. Its prediction methods may get `ValidatedRows`, and must pass X
    to `_align_table` or `_validate_rows` before any other use.
    """

    schema_: Schema
    n_training_rows_: int | None
    accepts_non_tabular = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _coerce_integer(value) if name in _INTEGER_PARAMETERS else value)

    @property
    def is_fitted(self) -> bool:
        return "classes_" in vars(self)

    @property
    def n_features_in_(self) -> int:
        """The number of columns in `fit`."""
        return self.schema_.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The column names in `fit`. Undefined if X had none."""
        if self.schema_.names is None:
            raise AttributeError("feature_names_in_ is undefined: X had no column names in fit.")
        return np.array(self.schema_.names, dtype=object)

    def fit(
        self,
        X: Rows,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of n rows
            A table; or texts or images, for a super learner whose learners all take them.
        y : array-like of shape (n,)
            The labels.
        sample_weight : array-like of shape (n,), default=None
            Row weights, for a learner that takes them, and for a super learner's loss. Rows of
            weight zero are dropped.
        groups : array-like of shape (n,), default=None
            Subjects. A super learner keeps each within one fold. They are passed to an estimator
            or an `r_fit` that has an argument of this name.

        Returns
        -------
        self
        """
        training = TrainingData.from_rows(X, y, sample_weight, groups, self.accepts_non_tabular)
        return self.fit_validated(training)  # type: ignore[no-any-return]

    def _store_training_metadata(self, training: TrainingData) -> None:
        self.schema_, self.classes_ = training.schema, training.classes
        self.n_training_rows_ = len(training.codes)

    def _align_table(self, X: AnyRows) -> AnyTable:
        check_is_fitted(self)
        return align_table(X, self.schema_, type(self).__name__)

    def _validate_rows(self, X: AnyRows) -> ValidatedRows:
        """Validate a table, texts or images."""
        check_is_fitted(self)
        return validate_rows(X, self.schema_, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

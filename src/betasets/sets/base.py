"""The interface of a rule. Code outside `sets` uses only the public members of `Rule`."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Bools, Floats, Ints
from betasets._base.formatting import format_values
from betasets.errors import NotCalibratedError
from betasets.sets.priors import ClassFactors, SourcePrior, apply_prior_ratios
from betasets.sets.scores import Block, ScoreSource, Selector

# The classifier's parameters that a rule must either read or leave at these defaults.
_DEFAULTS = {"min_size": 0, **dict.fromkeys(["max_size", "cost", "class_weight", "class_order"])}


@dataclass(frozen=True)
class CalibrationSizes:
    """The set sizes of the calibration rows, with their sampling design.

    Attributes
    ----------
    n_labels : ndarray of shape (N,)
        The number of labels in each row's set.
    weights, groups, by : ndarray of shape (N,) or None
        Each row's sample weight, group code and subgroup.
    """

    n_labels: Ints
    weights: Floats | None
    groups: Ints | None
    by: Array | None


@dataclass(eq=False)
class Rule:
    """Base class of the rules that turn (n, K) scores into label sets.

    Attributes
    ----------
    name : str
        The value of ``BetaSetClassifier(rule=...)`` that selects this rule.
    parameter_names : tuple of str
        The parameters of `BetaSetClassifier` that configure this rule.
    calibrates_size : bool
        Whether `fit` calibrates a mean size on unlabeled rows. If so, the rule accepts
        `sample_weight`, `by` and `class_shares`.
    needs_labels : bool
        Whether `fit` calibrates on labeled rows.
    has_entry_sizes : bool
        Whether the rule supports `entry_size`.

    Notes
    -----
    A subclass is a dataclass that sets `name` and implements `describe_sets` and
    `_select_labels`. One that needs calibration also implements `_calibrate`.
    """

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ()
    calibrates_size = needs_labels = has_entry_sizes = False

    def fit(
        self,
        scores: ArrayLike,
        class_codes: ArrayLike | None = None,
        *,
        row_keys: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        by: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        class_shares: ArrayLike | None = None,
        old_shares: ArrayLike | SourcePrior | None = None,
    ) -> Self:
        """Calibrate the rule, if it needs calibration.

        Parameters
        ----------
        scores : array-like of shape (N, K)
            Scores of rows that the scoring model was not trained on.
        class_codes : array-like of shape (N,), default=None
            The column index of each row's true label. Required if `needs_labels`.
        row_keys : array-like of shape (N,), default=None
            Values that distinguish rows with equal scores.
        sample_weight, by, groups, class_shares, old_shares : array-like, default=None
            Only for a rule that calibrates a size; see `SizeCalibrator.fit`.

        Returns
        -------
        self
            The calibrated rule.
        """
        self.validate_options(sample_weight, by, class_shares)
        self._calibrate(self._build_source(scores, row_keys), class_codes)
        return self

    def predict_set(
        self,
        scores: ArrayLike,
        size: float | None = None,
        *,
        row_keys: ArrayLike | None = None,
        by: ArrayLike | None = None,
        sparse: bool = False,
    ) -> Any:
        """Predict each row's label set.

        Parameters
        ----------
        scores : array-like of shape (n, K)
            Higher scores mark likelier labels.
        size : float, default=None
            A β to use instead of the rule's own, if the rule has one. It needs no new calibration.
        row_keys : array-like of shape (n,), default=None
            Values that distinguish rows with equal scores. Pass them if `fit` was given them.
        by : array-like of shape (n,), default=None
            Each row's subgroup, if the calibration was by subgroup.
        sparse : bool, default=False
            Whether to return a CSR array.

        Returns
        -------
        ndarray or scipy.sparse.csr_array of bool, shape (n, K)
            Whether each label is in its row's set.
        """
        size, source = self.resolve_size(size), self._build_source(scores, row_keys)
        self._check_compatible(source, by)
        parts = self._split_source(source, by).items()
        selectors = [(part, self._get_selector(part, size, subgroup)) for subgroup, part in parts]
        if sparse:
            return source.build_sparse_sets(selectors)
        sets = np.empty(source.matrix.shape, dtype=bool)
        for part, selector in selectors:
            part.build_sets(selector, sets)
        return sets

    def entry_size(
        self,
        scores: ArrayLike,
        *,
        row_keys: ArrayLike | None = None,
        by: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Floats:
        """Compute Ĝ, the size β at which each label enters its row's set.

        Parameters
        ----------
        scores, row_keys, by : array-like
            As in `predict_set`.
        labels : array-like of shape (n,), default=None
            One column index for each row. If given, only these labels are computed.

        Returns
        -------
        ndarray of shape (n, K), or (n,) with `labels`
            Infinite for a label that is masked, excluded by `max_size`, or beyond `max_kept_size`.

        Raises
        ------
        ValueError
            If the rule has no size.
        """
        if not self.has_entry_sizes:
            raise ValueError(f"rule={self.name!r} has no size, so entry_size is undefined.")
        source = self._build_source(scores, row_keys)
        self._check_compatible(source, by)
        columns = None if labels is None else source.validate_columns("labels", labels)
        sizes = np.empty(source.matrix.shape if columns is None else source.n_rows)
        for subgroup, part in self._split_source(source, by).items():
            part.fill_output(sizes, partial(self._get_entry_function(subgroup), columns=columns))
        return sizes

    # Parameters and validation

    @property
    def needs_calibration(self) -> bool:
        """Whether `fit` must be called before `predict_set`."""
        return self.calibrates_size or self.needs_labels

    @property
    def has_size(self) -> bool:
        """Whether the rule has a target size β."""
        return "size" in self.parameter_names

    def get_unused_defaults(self) -> dict[str, Any]:
        """Return the defaults of the classifier's optional parameters that this rule rejects."""
        return {key: value for key, value in _DEFAULTS.items() if key not in self.parameter_names}

    def validate_parameters(self, n_classes: int) -> None:
        """Raise ValueError if the rule's parameters are invalid for `n_classes` classes."""

    def validate_options(
        self, sample_weight: object = None, by: object = None, class_shares: object = None
    ) -> None:
        """Raise ValueError if an option that the rule does not support is not None."""
        options = {"sample_weight": sample_weight, "by": by, "class_shares": class_shares}
        for option, value in options.items():
            if value is not None and not self.calibrates_size:
                raise ValueError(f"rule={self.name!r} cannot use {option}: it calibrates no size.")

    def check_unseen_labels(self, labels: Sequence[object]) -> None:
        """Raise ValueError unless rows with these non-class `labels` can be dropped from `fit`."""
        raise ValueError(f"No set can cover labels of y not in training: {format_values(labels)}.")

    def check_fitted(self) -> None:
        """Raise NotCalibratedError if the rule needs calibration and has none."""
        if not self.is_fitted:
            call = "fit(scores, class_codes)" if self.needs_labels else "fit(scores)"
            raise NotCalibratedError(
                f"This {type(self).__name__} is not calibrated. Call {call} on held-out rows."
            )

    def matches_parameters(self, other: Rule) -> bool:
        """Return whether this calibration is valid for `other`, which may differ only in size."""
        names = (field.name for field in fields(self) if field.init and field.name != "size")
        return type(other) is type(self) and all(vars(self)[n] == vars(other)[n] for n in names)

    # Sizes

    def resolve_size(self, size: float | None = None) -> float | None:
        """Return `size` if it is given, else the rule's own β, or None if the rule has none."""
        if self.has_size:
            return float(vars(self)["size"] if size is None else size)
        if size is not None:
            raise ValueError(f"size={size!r} is invalid: rule={self.name!r} has no size.")
        return None

    def with_size(self, size: float | None) -> Self:
        """Return a rule that shares this calibration and has β = `size`."""
        if size is None or size == vars(self).get("size", size):
            return self
        resized = copy(self)
        vars(resized)["size"] = size
        return resized

    def get_size_limits(self, n_classes: int, size: float | None = None) -> tuple[int, int]:
        """Return the minimum and maximum number of labels in a set, at β = `size` or at any β."""
        return 0, n_classes

    def get_max_supported_size(self, n_classes: int) -> float:
        """Return the largest β that `entry_size` can resolve."""
        return n_classes

    def get_interval_order(self, n_classes: int) -> Ints | None:
        """Return the columns from the lowest class to the highest, if every set is an interval."""
        return None

    # The calibration

    @property
    def is_fitted(self) -> bool:
        """Whether the rule is ready for `predict_set`."""
        return not self.needs_calibration or self.n_classes is not None

    @property
    def n_classes(self) -> int | None:
        """The number of columns of the calibration scores, or None without a calibration."""
        return getattr(self, "n_classes_", None)

    @property
    def n_calibration_rows(self) -> int:
        """The number of calibration rows, or 0 without a calibration."""
        return getattr(self, "n_rows_", 0)

    @property
    def subgroups(self) -> list[Any] | None:
        """The subgroups that have their own threshold, or None if the calibration is pooled."""
        return None

    @property
    def class_factors(self) -> ClassFactors:
        """The class prior and the per-class factors that the rule applies to probabilities."""
        return ClassFactors()

    def get_expected_size(self) -> float:
        """Return `expected_size_`. Raises AttributeError for a rule that has no mean size."""
        return float(self.expected_size_)  # type: ignore[attr-defined]

    def get_calibration_sizes(self, size: float | None = None) -> CalibrationSizes | None:
        """Return the calibration rows' set sizes at β = `size`, if the rule calibrates a size."""
        return None

    def get_thresholds(self, size: float | None = None) -> dict[Any, float]:
        """Return the thresholds that give β = `size`, by subgroup. The pooled key is None.

        The result is empty unless the rule calibrates a size with a threshold on the score.
        """
        return {}

    def get_size_curves(self, max_size: float) -> dict[Any, tuple[Floats, Floats]]:
        """Return ascending thresholds and their mean sizes up to `max_size`, by subgroup.

        The keys are those of `get_thresholds`.
        """
        return {}

    # Scores and probabilities

    @property
    def score_scale(self) -> str:
        """The scale of the thresholds: "score" or "log-probability"."""
        return "log-probability" if getattr(self, "logits", False) else "score"

    def select_scores[T](self, scores: T, probabilities: T, class_shares: object = None) -> T:
        """Return the output of an estimator that `fit` and `predict_set` take as their scores.

        Parameters
        ----------
        scores, probabilities : ndarray of shape (n, K)
            The estimator's scores and its uncorrected probabilities.
        class_shares : object, default=None
            The value that will be passed to `fit`.

        Returns
        -------
        ndarray of shape (n, K)
            Either `scores` or `probabilities`.
        """
        return probabilities if self._needs_probabilities or class_shares is not None else scores

    def correct_probabilities(self, probabilities: Floats) -> Floats:
        """Correct (n, K) `probabilities` for the class prior of the calibration, if it has one."""
        ratios = self.class_factors.ratios
        return probabilities if ratios is None else apply_prior_ratios(probabilities, ratios)

    def infer_probabilities(self, scores: ArrayLike) -> Floats | None:
        """Convert (n, K) `scores` to corrected probabilities; None if their scale is unknown."""
        source = self._build_source(scores, None)
        block = source.sample_block(source.n_rows)
        values = block.fill_masked(block.raw_scores, 0)
        is_in_range = values.min() >= 0 and values.max() <= 1
        is_normalized = is_in_range and np.allclose(values.sum(axis=1), 1, atol=0.02)
        is_known = source.logits or self._needs_probabilities or is_normalized
        return self.correct_probabilities(block.probabilities) if is_known else None

    # Descriptions

    def describe_sets(self, size: float | None = None) -> str:
        """Describe what a set holds at β = `size`, in sentences for a report."""
        raise NotImplementedError

    def describe_calibration(self) -> Iterator[tuple[str, str]]:
        """Yield a summary's (item, value) rows, beyond those of `get_calibration_sizes`."""
        yield from ()

    def explain_selection(
        self, scores: Floats, sets: Bools, size: float | None, *, row_keys: Any, by: Array | None
    ) -> tuple[Floats, Floats, Bools]:
        """Compute why each label is in or out of its row's set.

        Parameters
        ----------
        scores, size, row_keys, by
            The arguments of `predict_set`.
        sets : ndarray of bool, shape (n, K)
            The result of `predict_set`.

        Returns
        -------
        values : ndarray of shape (n, K)
            The scores as the rule compares them, after class factors and isotonic smoothing.
        cutoffs : ndarray of shape (n, K)
            The value that each label must exceed to be selected; NaN if the rule does not say.
        by_rank : ndarray of bool, shape (n, K)
            Whether the label's rank within its row decided, rather than a threshold.
        """
        source = replace(self._build_source(scores, row_keys), min_size=0, max_size=None)
        values = np.empty(sets.shape)
        source.fill_output(values, lambda block: block.values)
        thresholds = self._get_row_thresholds(size, by)
        if thresholds is None:
            return values, _compute_rank_cutoffs(values, sets.sum(axis=1)), np.ones_like(sets)
        min_size, max_size = self.get_size_limits(source.n_classes)
        cutoffs = np.maximum(thresholds, _compute_rank_cutoffs(values, max_size))
        cutoffs = np.minimum(cutoffs, _compute_rank_cutoffs(values, min_size))
        return values, cutoffs, np.where(sets, values <= thresholds, values >= thresholds)

    # Hooks for subclasses

    @property
    def _needs_probabilities(self) -> bool:
        """Whether the scores must be probabilities or logits, and not arbitrary numbers."""
        return False

    def _calibrate(self, source: ScoreSource, class_codes: ArrayLike | None) -> None:
        """Calibrate, and set `n_classes_`, `n_rows_` and `expected_size_`."""

    def _select_labels(self, block: Block) -> Bools:
        """Return the sets of one block of rows."""
        raise NotImplementedError

    def _get_selector(self, source: ScoreSource, size: float | None, subgroup: Any) -> Selector:
        """Return the function that selects the labels of one subgroup at β = `size`."""
        rule = self.with_size(size)
        rule.validate_parameters(source.n_classes)
        return rule._select_labels

    def _get_entry_function(self, subgroup: Any) -> Callable[..., Floats]:
        """Return a function of `block` and `columns` that computes `entry_size` for a subgroup."""
        raise NotImplementedError

    def _get_row_thresholds(self, size: float | None, by: Array | None) -> float | Floats | None:
        """Return thresholds that broadcast to (n, K), or None if ranks alone select the labels."""
        return getattr(self, "threshold_", np.nan)

    def _build_source(self, scores: ArrayLike, row_keys: ArrayLike | None) -> ScoreSource:
        """Wrap `scores`, with those options of `ScoreSource` that this rule has as fields."""
        state = vars(self)
        options = {name: state[name] for name in state.keys() & {"logits", "min_size", "max_size"}}
        return ScoreSource.from_scores(scores, row_keys, state.get("random_state"), **options)

    def _check_compatible(self, source: ScoreSource, by: ArrayLike | None) -> None:
        """Raise ValueError unless the rule is fitted, and `source` and `by` match its fit."""
        self.validate_options(by=by)
        self.check_fitted()
        if self.n_classes not in (None, source.n_classes):
            raise ValueError(f"scores has {source.n_classes} columns; fit had {self.n_classes}.")

    def _split_source(self, source: ScoreSource, by: ArrayLike | None) -> dict[Any, ScoreSource]:
        """Return the rows of each subgroup. The pooled key is None."""
        return {None: source}


def validate_size(
    size: object, n_classes: int, min_size: int = 0, max_size: int | None = None
) -> float:
    """Return `size` as a float, or raise ValueError if no sets can have that mean size."""
    if isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) <= n_classes:
        raise ValueError(f"size={size!r} is invalid: expected 0 < size <= n_classes ({n_classes}).")
    upper = n_classes if max_size is None else max_size
    for name, bound in (("min_size", min_size), ("max_size", upper)):
        if not isinstance(bound, Integral) or bound < 0:
            raise ValueError(f"{name}={bound!r} is invalid: expected a non-negative integer.")
    if not min_size <= float(size) <= upper:
        raise ValueError(f"size={size} is impossible with {min_size=} and {max_size=}.")
    return float(size)


def _compute_rank_cutoffs(scores: Floats, count: int | Ints) -> Floats:
    """Return the score that each label must exceed to be in its row's top `count`."""
    ranked = np.pad(-np.sort(-scores), [(0, 0), (1, 1)], constant_values=(np.inf, -np.inf))
    rows = np.arange(len(scores))
    last_included, first_excluded = ranked[rows, count, None], ranked[rows, count + 1, None]
    return np.where(scores >= last_included, first_excluded, last_included)

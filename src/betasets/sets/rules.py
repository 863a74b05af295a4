"""The registry of rules, and every rule other than `SizeCalibrator`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Bools, Floats, Ints, validate_fraction, validate_weights
from betasets._base.formatting import format_confidence, format_count, format_values
from betasets.errors import CalibrationWarning, emit_warning
from betasets.sets import ties
from betasets.sets.base import Rule, validate_size
from betasets.sets.calibrator import SizeCalibrator
from betasets.sets.scores import Block, ScoreSource
from betasets.sets.tail import Tail, find_floor
from betasets.sets.threshold import TOLERANCE, compute_cutoff

# The isotonic fits take O(K²) time per row.
_MAX_ORDERED_CLASSES = 500


@dataclass(eq=False)
class IntervalCalibrator(SizeCalibrator):
    """Contiguous sets of mean size `size`, for ordered classes such as grades.

    The scores must be probabilities or logits.

    Parameters
    ----------
    size, logits, min_size, max_size, class_weight, random_state, max_kept_size
        As in `SizeCalibrator`.
    class_order : sequence of int, default=None
        The column indices from the lowest class to the highest. None means 0 to K - 1.

    Examples
    --------
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(4), size=1000)
    >>> IntervalCalibrator(size=3).fit(scores).predict_set([[0.5, 0.05, 0.45, 0]])
    array([[ True,  True,  True, False]])
    """

    name, parameter_names = "interval", (*SizeCalibrator.parameter_names, "class_order")
    _needs_probabilities = True

    class_order: Sequence[int] | None = field(default=None, kw_only=True)

    def get_interval_order(self, n_classes: int) -> Ints:
        return np.arange(n_classes) if self.class_order is None else np.array(self.class_order)

    def validate_parameters(self, n_classes: int) -> None:
        super().validate_parameters(n_classes)
        if n_classes > _MAX_ORDERED_CLASSES:
            raise ValueError(f"{n_classes=} exceeds the interval limit of {_MAX_ORDERED_CLASSES}.")
        order = self.get_interval_order(n_classes)
        if not np.array_equal(np.sort(order), np.arange(n_classes)):
            raise ValueError(f"class_order={order} is not a permutation of 0 to {n_classes - 1}.")

    def describe_sets(self, size: float | None = None) -> str:
        return (
            "The classes are ordered, and each row's probabilities are made to fall away from its "
            f"likeliest class, so that every set is an interval. {super().describe_sets(size)}"
        )


@dataclass(eq=False)
class TopRule(Rule):
    """Each row's `size` highest-scoring labels: the paper's "max" procedure.

    It needs no calibration.

    Parameters
    ----------
    size : float, default=2
        The number of labels, in (0, K]. A fractional size gives one more label to that fraction
        of the rows, selected by hash.
    random_state : int or None, default=0
        Seeds the hash that breaks ties and selects those rows.

    Examples
    --------
    >>> TopRule(2).predict_set([[0.5, 0.1, 0.4]])
    array([[ True, False,  True]])
    """

    name, parameter_names, has_entry_sizes = "top", ("size",), True

    size: float = 2
    random_state: int | None = field(default=0, kw_only=True)

    @property
    def expected_size_(self) -> float:
        """The mean size, which equals `size`."""
        return float(self.size)

    def validate_parameters(self, n_classes: int) -> None:
        validate_size(self.size, n_classes)

    def get_size_limits(self, n_classes: int, size: float | None = None) -> tuple[int, int]:
        return (0, n_classes) if size is None else (math.floor(size), math.ceil(size))

    def describe_sets(self, size: float | None = None) -> str:
        size = float(size or self.size)
        note = "" if size.is_integer() else " on average: a hash picks the rows that get one more"
        return f"A set holds its row's best labels, {size:g} of them{note}."

    def _select_labels(self, block: Block) -> Bools:
        counts = np.ceil(self.size - ties.to_uniforms(block.hashes)).astype(np.intp)
        return ties.select_top_labels(block.values, counts, block.hashes)

    def _get_entry_function(self, subgroup: Any) -> Callable[..., Floats]:
        return _compute_top_entry_sizes

    def _get_row_thresholds(self, size: float | None, by: Array | None) -> None:
        return None


@dataclass(eq=False)
class CostRule(Rule):
    """The sets that minimise risk + cost·size: every label with a probability of at least `cost`.

    This is Proposition 7 of the paper. It needs no calibration, but assumes well-calibrated
    probabilities.

    Parameters
    ----------
    cost : float
        The cost of one label relative to one miss, in (0, 1).
    logits : bool, default=False
        Whether the scores are logits instead of probabilities.

    Examples
    --------
    >>> CostRule(0.2).predict_set([[0.7, 0.1, 0.2]])
    array([[ True, False,  True]])
    """

    name, parameter_names, _needs_probabilities = "cost", ("cost",), True

    cost: float
    logits: bool = field(default=False, kw_only=True)

    def validate_parameters(self, n_classes: int) -> None:
        validate_fraction("cost", self.cost)

    def describe_sets(self, size: float | None = None) -> str:
        return f"A set holds the labels whose probability is at least {self.cost:g}."

    def _select_labels(self, block: Block) -> Bools:
        return block.probabilities >= block.raw_scores.dtype.type(self.cost)

    def _get_row_thresholds(self, size: float | None, by: Array | None) -> float:
        return self.cost


@dataclass(eq=False)
class CoverageCalibrator(Rule):
    """Sets that contain the true label with a probability of at least `coverage`.

    This is split conformal prediction. It calibrates on labeled rows, which must be exchangeable
    with future rows.

    Parameters
    ----------
    coverage : float, default=0.9
        The target coverage, in (0, 1).
    per_class : bool, default=False
        Whether the guarantee holds within each class.
    logits : bool, default=False
        Whether the scores are logits, to be normalised row by row.

    Attributes
    ----------
    threshold_ : float, or ndarray of shape (K,) with `per_class`
        The lowest score that is selected.
    expected_size_ : float
        The mean size on the calibration rows.
    n_rows_, n_classes_ : int
        The shape of the calibration scores.

    Examples
    --------
    >>> scores = np.array([[0.9, 0.1], [0.6, 0.4], [0.7, 0.3], [0.2, 0.8]])
    >>> CoverageCalibrator(coverage=0.8).fit(scores, [0, 0, 1, 1]).threshold_
    0.3
    """

    parameter_names, needs_labels = ("coverage",), True

    coverage: float = 0.9
    _: KW_ONLY
    per_class: bool = False
    logits: bool = False

    threshold_: float | Floats = field(init=False, repr=False)
    n_rows_: int = field(init=False, repr=False)
    n_classes_: int = field(init=False, repr=False)
    expected_size_: float = field(init=False, repr=False)

    @property
    def name(self) -> str:  # type: ignore[override]
        """The value of ``BetaSetClassifier(rule=...)`` that selects this rule."""
        return "class_coverage" if self.per_class else "coverage"

    def validate_parameters(self, n_classes: int) -> None:
        validate_fraction("coverage", self.coverage)

    def check_unseen_labels(self, labels: Sequence[object]) -> None:
        # A per-class guarantee does not depend on the rows of other classes.
        if not self.per_class:
            super().check_unseen_labels(labels)
        message = f"y has labels not in training, whose rows are dropped: {format_values(labels)}."
        emit_warning(message, CalibrationWarning)

    def describe_sets(self, size: float | None = None) -> str:
        scope = "rows of each class" if self.per_class else "rows"
        return (
            "A set holds the labels whose score passes a threshold. It was set on "
            f"{format_count(self.n_rows_, 'labeled row')} to hold the true label in "
            f"{format_confidence(self.coverage)} of {scope} (split conformal prediction)."
        )

    def describe_calibration(self) -> Iterator[tuple[str, str]]:
        suffix = f" to {np.max(self.threshold_):.4g}, by class" if self.per_class else ""
        yield "Calibration rows", f"{self.n_rows_:,}, labeled"
        yield "Threshold on the score", f"{np.min(self.threshold_):.4g}{suffix}"
        yield "Mean size on those rows", f"{self.expected_size_:,.2f}"

    def _calibrate(self, source: ScoreSource, class_codes: ArrayLike | None) -> None:
        coverage = validate_fraction("coverage", self.coverage)
        source.check_nonempty()
        codes = source.validate_columns("class_codes", class_codes)
        true_scores = np.empty(source.n_rows)
        source.fill_output(true_scores, lambda block: block.take_columns(block.values, codes))

        by_class = (true_scores[codes == code] for code in range(source.n_classes))
        samples = by_class if self.per_class else [true_scores]
        thresholds = [_find_conformal_threshold(sample, coverage) for sample in samples]
        if n_undersized := np.isinf(thresholds).sum():
            n_required = math.ceil(coverage / (1 - coverage) / TOLERANCE)
            outcome = f"Got {source.n_rows}, so every set is full."
            if self.per_class:
                outcome = f"{n_undersized} classes have fewer, so they are in every set."
            message = f"{coverage=:g} needs {n_required} labeled rows. {outcome}"
            emit_warning(message, CalibrationWarning)
        self.threshold_ = np.array(thresholds) if self.per_class else thresholds[0]
        self.n_rows_, self.n_classes_ = source.n_rows, source.n_classes
        label_counts = source.map_blocks(lambda block: int(self._select_labels(block).sum()))
        self.expected_size_ = sum(label_counts) / self.n_rows_

    def _select_labels(self, block: Block) -> Bools:
        return block.fill_masked(block.values >= self.threshold_, False)


# One prototype for each name. `build_rule` copies it with a classifier's parameters.
RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (
        SizeCalibrator(),
        IntervalCalibrator(),
        TopRule(),
        CostRule(0.1),
        CoverageCalibrator(),
        CoverageCalibrator(per_class=True),
    )
}


def get_rule(name: str) -> Rule:
    """Return the shared, uncalibrated prototype of the rule `name`. Do not modify it."""
    if name not in list(RULES):  # A list, since an invalid name may be unhashable.
        raise ValueError(f"rule={name!r} is invalid: expected one of {list(RULES)}.")
    return RULES[name]


def build_rule(name: str, parameters: Mapping[str, Any], n_classes: int, **resolved: Any) -> Rule:
    """Build the rule `name` from a classifier's parameters, and validate them.

    Parameters
    ----------
    name : str
        A key of `RULES`.
    parameters : mapping
        The classifier's parameters, as the user gave them.
    n_classes : int
        The number of classes.
    **resolved
        Values that replace those of `parameters`, with defaults resolved and labels converted
        to column indices.

    Returns
    -------
    Rule
        A new, uncalibrated rule.

    Raises
    ------
    ValueError
        If a parameter is invalid, or is set although the rule does not use it.
    """
    prototype = get_rule(name)
    for key, default in prototype.get_unused_defaults().items():
        value = parameters.get(key)
        if value is not None and (default is None or value != default):
            required = next(rule.name for rule in RULES.values() if key in rule.parameter_names)
            raise ValueError(f"{key}={value!r} needs rule={required!r}, not {name!r}.")
    values = {**parameters, **resolved}
    if "class_order" in prototype.parameter_names and values["class_order"] is None:
        raise ValueError(
            f"rule={name!r} needs labels in an order. Pass y as numbers or an ordered Categorical, "
            "or set class_order to the labels from lowest to highest."
        )
    accepted = values.keys() & {field.name for field in fields(prototype) if field.init}
    rule = replace(prototype, **{key: values[key] for key in accepted})
    rule.validate_parameters(n_classes)
    return rule


def build_top_baseline(rule: Rule) -> Rule:
    """Return the top-β rule that breaks ties as `rule` does: `rule` itself, if it is one."""
    seed = getattr(rule, "random_state", 0)
    return rule if isinstance(rule, TopRule) else TopRule(random_state=seed)


def build_curve_rule(
    rule: Rule, scores: Floats, sets: Bools, row_keys: ArrayLike | None, weights: Floats | None
) -> tuple[Literal["size", "top", "preview"], Rule]:
    """Return the type of risk curve for `rule`, and the rule whose `entry_size` defines it.

    A rule without entry sizes is previewed by a `SizeCalibrator` of the evaluated `scores`,
    which supports sizes well above the mean of the rule's own `sets`.
    """
    if rule.has_entry_sizes:
        return "top" if isinstance(rule, TopRule) else "size", rule
    kept_size = 2 * sets.sum(axis=1).mean() + 10
    preview = SizeCalibrator(1, logits=getattr(rule, "logits", False), max_kept_size=kept_size)
    # Unlike fit, partial_fit computes no threshold, so it cannot warn about the dummy size.
    return "preview", preview.partial_fit(scores, row_keys=row_keys, sample_weight=weights)


def find_misses(sets: Bools, class_codes: Ints) -> Bools:
    """Return whether each row's set lacks its true label. The code -1 marks an unseen label."""
    return np.asarray((class_codes < 0) | ~sets[np.arange(len(class_codes)), class_codes])


def compute_coverage_at_size(
    scores: ArrayLike,
    class_codes: Ints,
    size: float,
    *,
    row_keys: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    min_size: int = 0,
    max_size: int | None = None,
) -> float:
    """Return the coverage of the sets that have mean size `size` on these same rows."""
    source = ScoreSource.from_scores(scores, row_keys, min_size=min_size, max_size=max_size)
    size = validate_size(size, source.n_classes, min_size, max_size)
    source.check_nonempty()
    weights = validate_weights(sample_weight, source.n_rows)
    cutoff, _ = compute_cutoff(Tail.from_source(source, weights, size), size)
    sets = source.build_sets(cutoff.select_labels)
    return float(np.average(~find_misses(sets, class_codes), weights=weights))


def _compute_top_entry_sizes(block: Block, columns: Ints | None) -> Floats:
    """Return each label's zero-based rank plus its row's uniform: for all labels, or `columns`."""
    values, scores = block.values, block.take_columns(block.values, columns)
    if columns is None:
        ranks: Ints = np.argsort(ties.sort_columns(values, block.hashes))
    else:
        priorities = ties.compute_priorities(block.hashes, values.shape[1])
        wins_tie = priorities < block.take_columns(priorities, columns)[:, None]
        outranks = (values > scores[:, None]) | ((values == scores[:, None]) & wins_tie)
        ranks = ties.count_by_row(outranks)
    sizes: Floats = (ranks.T + ties.to_uniforms(block.hashes)).T
    return np.where(scores == -np.inf, np.inf, sizes)


def _find_conformal_threshold(true_scores: Floats, coverage: float) -> float:
    rank = np.ceil((len(true_scores) + 1) * coverage / TOLERANCE)
    return find_floor(true_scores, rank - 1)

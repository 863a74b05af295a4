"""Sets of a target mean size, calibrated on unlabeled rows (Eq. 10 of the paper)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Floats, Ints, compute_weight_scale, validate_weights
from betasets.document.display import SummaryMixin
from betasets.sets.base import CalibrationSizes, Rule, validate_size
from betasets.sets.priors import ClassFactors, SourcePrior, compute_class_costs, resolve_prior
from betasets.sets.sampling import encode_groups, select_weights, split_rows, warn_if_imprecise
from betasets.sets.scores import ScoreSource, Selector
from betasets.sets.tail import Tail
from betasets.sets.threshold import Cutoff, EntrySizeIndex, compute_cutoff

_CACHED_SIZES = 8
_PRIOR_SAMPLE_CELLS = 1_000_000
_COST_TEXT = {"balanced": "inverse of its share", "sqrt": "inverse square root of its share"}
# By subgroup: the cutoff, and the set size of each calibration row.
type _Calibrations = dict[Any, tuple[Cutoff, Ints]]


@dataclass(eq=False)
class SizeCalibrator(Rule, SummaryMixin):
    """One threshold on any score matrix, such that sets hold `size` labels on average.

    Scores have shape (n, K), are higher for likelier labels, and must be comparable across rows.
    Calibrate on rows that the scoring model was not trained on, from the same distribution as
    future rows.

    Parameters
    ----------
    size : float, default=2
        The target mean size β, in (0, K].
    logits : bool, default=False
        Whether the scores are logits, to be normalised row by row.
    min_size : int, default=0
        The minimum number of labels in a set. The mean is still `size`.
    max_size : int, default=None
        The maximum number of labels in a set. The mean is still `size`.
    class_weight : {"balanced", "sqrt"} or array-like of shape (K,), default=None
        The cost of missing each class: the inverse of its share, the square root of that, or as
        given. The scores must then be probabilities or logits.
    random_state : int or None, default=0
        Seeds the hash that breaks ties between equal scores.
    max_kept_size : float, default=None
        Above four million scores, only those needed for sizes up to this value are stored.
        None means 2·size + 10.

    Attributes
    ----------
    n_classes_ : int
        The number of columns of the calibration scores.
    class_shares_ : ndarray of shape (K,) or None
        The class prior that the sets are calibrated for, if it is known.
    class_ratios_ : ndarray of shape (K,) or None
        The ratios of that prior to the old one, if `class_shares` was given.
    class_costs_ : ndarray of shape (K,) or None
        The costs that `class_weight` resolves to.

    Examples
    --------
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(10), size=1000)
    >>> calibrator = SizeCalibrator(size=2.5).fit(scores)
    >>> float(calibrator.predict_set(scores).sum(axis=1).mean())
    2.5
    """

    name, calibrates_size, has_entry_sizes = "size", True, True
    parameter_names: ClassVar[tuple[str, ...]] = ("size", "min_size", "max_size", "class_weight")

    size: float = 2
    _: KW_ONLY
    logits: bool = False
    min_size: int = 0
    max_size: int | None = None
    class_weight: str | Sequence[float] | None = None
    random_state: int | None = 0
    max_kept_size: float | None = None

    n_classes_: int = field(init=False, repr=False)
    has_row_keys_: bool = field(init=False, repr=False)
    tails_: dict[Any, Tail] = field(init=False, repr=False)
    subgroup_batches_: list[Array] = field(init=False, repr=False)
    groups_: Ints | None = field(init=False, repr=False)
    weight_scale_: float = field(default=1.0, init=False, repr=False)
    class_shares_: Floats | None = field(default=None, init=False, repr=False)
    class_ratios_: Floats | None = field(default=None, init=False, repr=False)
    class_costs_: Floats | None = field(default=None, init=False, repr=False)
    # By size. The copies that `with_size` makes share it.
    _cache: dict[float, _Calibrations] = field(default_factory=dict, init=False, repr=False)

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
        old_scores: ArrayLike | None = None,
    ) -> Self:
        """Calibrate the threshold on unlabeled rows.

        Parameters
        ----------
        scores : array-like of shape (N, K)
            An array, which may be memory-mapped, a sparse matrix or a tensor.
        class_codes : array-like, default=None
            Ignored.
        row_keys : array-like of shape (N,), default=None
            Values that distinguish rows with equal scores.
        sample_weight : array-like of shape (N,), default=None
            Weights, which make the size a weighted mean.
        by : array-like of shape (N,), default=None
            Each row's subgroup. Every subgroup gets its own threshold.
        groups : array-like of shape (N,), default=None
            Each row's subject. Repeated subjects lower the precision of the size.
        class_shares : array-like of shape (K,) or "estimate", default=None
            The class prior of these rows, for which the probabilities are corrected. This assumes
            label shift: the features' distribution within each class is unchanged. Otherwise the
            correction raises the risk.
        old_shares : array-like of shape (K,), default=None
            The class prior that the scoring model was trained under.
        old_scores : array-like of shape (n, K), default=None
            Scores of held-out rows from the training population. They give a better estimate
            than `old_shares` alone.

        Returns
        -------
        self
            The calibrated rule.

        Warns
        -----
        CalibrationWarning
            If the rows are too few, or too often identical, to give the target size.
        """
        source = self._build_source(scores, row_keys)
        source.check_nonempty()
        weights = validate_weights(sample_weight, source.n_rows)
        group_codes = None if groups is None else encode_groups(groups, source.n_rows)
        prior = self._resolve_source_prior(source.n_classes, old_shares, old_scores)
        shares, ratios = None if prior is None else prior.shares, None
        if class_shares is not None or (prior is None and isinstance(self.class_weight, str)):
            sampled = source.sample_rows(max(_PRIOR_SAMPLE_CELLS // source.n_classes, 1000))
            probabilities = source.sample_block(len(sampled)).probabilities
            sampled_weights = None if weights is None else weights[sampled]
            shares, ratios = resolve_prior(class_shares, probabilities, prior, sampled_weights)
        costs = compute_class_costs(self.class_weight, shares, source.n_classes)
        source = replace(source, ratios=ratios, costs=costs)
        tails = {}
        for subgroup, rows in split_rows(by, source.n_rows).items():
            part, part_weights = replace(source, rows=rows), select_weights(weights, rows, subgroup)
            tails[subgroup] = Tail.from_source(part, part_weights, self._kept_size)
        self._reset_state(source, sample_weight)
        self.tails_, self.groups_, self.class_shares_ = tails, group_codes, shares
        self.subgroup_batches_ = [] if by is None else [np.asarray(by)]
        self._get_calibrations(None)
        return self

    def partial_fit(
        self,
        scores: ArrayLike,
        *,
        row_keys: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        by: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of calibration rows.

        The threshold equals that of one `fit` on all batches so far.

        Parameters
        ----------
        scores, row_keys, sample_weight, by : array-like
            As in `fit`. Pass `row_keys` and `by` with every batch or with none.

        Returns
        -------
        self
            The calibrated rule.
        """
        source = self._build_source(scores, row_keys)
        weight_scale = self.weight_scale_ if self.is_fitted else None
        weights = validate_weights(sample_weight, source.n_rows, weight_scale)
        rows_by_subgroup = split_rows(by, source.n_rows)
        if self.is_fitted:
            self._check_compatible(source, by)
            if self.groups_ is not None or self.has_row_keys_ != (row_keys is not None):
                raise ValueError("Pass row_keys with every batch or with none, and no groups.")
        else:
            costs = compute_class_costs(self.class_weight, None, source.n_classes)
            source = replace(source, costs=costs)
        if source.n_rows == 0:
            return self
        if by is not None or not self.is_fitted:
            list(source.map_blocks(lambda block: None))  # Validate before any state changes.
        if not self.is_fitted:
            self._reset_state(source, sample_weight)
        for subgroup, rows in rows_by_subgroup.items():
            tail = self.tails_.setdefault(subgroup, Tail())
            tail.add_rows(replace(source, rows=rows), select_weights(weights, rows, subgroup))
            tail.raise_floor(self._kept_size)
        if by is not None:
            self.subgroup_batches_.append(np.asarray(by))
        self._cache = {}
        return self

    @property
    def threshold_(self) -> Any:
        """The score to exceed: a dict by subgroup after `by`, a log-probability with `logits`."""
        thresholds = self.get_thresholds()
        return thresholds.get(None, thresholds)

    @property
    def expected_size_(self) -> float:
        """The mean size on the calibration rows."""
        sizes = self.get_calibration_sizes()
        return float(np.average(sizes.n_labels, weights=sizes.weights))

    @property
    def n_rows_(self) -> int:
        """The number of calibration rows."""
        self.check_fitted()
        return sum(tail.n_rows for tail in self.tails_.values())

    @property
    def by_(self) -> Array | None:
        """The subgroup of each calibration row, or None if the calibration is pooled."""
        self.check_fitted()
        return np.concatenate(self.subgroup_batches_) if self.subgroup_batches_ else None

    @property
    def sample_weight_(self) -> Floats | None:
        """The weight of each calibration row, or None if every weight is 1."""
        self.check_fitted()
        weights = self._merge_subgroups({key: t.row_weights for key, t in self.tails_.items()})
        return None if (weights == 1).all() else weights

    @property
    def subgroups(self) -> list[Any] | None:
        return None if None in self.tails_ else list(self.tails_)

    @property
    def class_factors(self) -> ClassFactors:
        return ClassFactors(self.class_shares_, self.class_ratios_, self.class_costs_)

    def validate_parameters(self, n_classes: int) -> None:
        validate_size(self.size, n_classes, self.min_size, self.max_size)

    def resolve_size(self, size: float | None = None) -> float:
        self.check_fitted()
        size = self.size if size is None else size
        return validate_size(size, self.n_classes_, self.min_size, self.max_size)

    def get_size_limits(self, n_classes: int, size: float | None = None) -> tuple[int, int]:
        limits = self.min_size, min(self.max_size or n_classes, n_classes)
        return (int(size), int(size)) if size is not None and size in limits else limits

    def get_max_supported_size(self, n_classes: int) -> float:
        kept_size = min(tail.compute_max_size() for tail in self.tails_.values())
        return min(self.get_size_limits(n_classes)[1], float(np.floor(kept_size)))

    def get_calibration_sizes(self, size: float | None = None) -> CalibrationSizes:
        sizes = {key: n_labels for key, (_, n_labels) in self._get_calibrations(size).items()}
        n_labels = self._merge_subgroups(sizes)
        return CalibrationSizes(n_labels, self.sample_weight_, self.groups_, self.by_)

    def get_thresholds(self, size: float | None = None) -> dict[Any, float]:
        return {key: cutoff.score for key, (cutoff, _) in self._get_calibrations(size).items()}

    def get_size_curves(self, max_size: float) -> dict[Any, tuple[Floats, Floats]]:
        return {key: tail.compute_size_curve(max_size) for key, tail in self.tails_.items()}

    def describe_sets(self, size: float | None = None) -> str:
        subject = "The threshold" if self.subgroups is None else "Each subgroup's threshold"
        text = (
            f"A set holds the labels whose score passes a threshold. {subject} was set on "
            f"unlabeled rows, {self.n_rows_:,} in all, to give a mean size of "
            f"β = {size or self.size:g} (Denis and Hebiri, JMLR 2017)."
        )
        bounds = [f"at least {self.min_size}"] if self.min_size else []
        bounds += [] if self.max_size is None else [f"at most {self.max_size}"]
        if bounds:
            text += f" Every set's size is {' and '.join(bounds)}."
        if self.class_factors.has_shift:
            text += " The probabilities are first corrected for a change in the classes' shares, "
            text += "which assumes that each class looks as it did."
        elif self.class_factors.is_corrected:
            text += " The calibration rows showed no change in the classes' shares."
        if (weight := self.class_weight) is not None:
            cost = _COST_TEXT[weight] if isinstance(weight, str) else "given cost of missing it"
            text += f" A class's score is its probability times the {cost}."
        return text

    def describe_calibration(self) -> Iterator[tuple[str, str]]:
        if (weight := self.class_weight) is not None:
            yield "Class weights", weight if isinstance(weight, str) else "as given"
        if self.class_factors.is_corrected:
            has_shift = self.class_factors.has_shift
            yield "Class shares", "corrected for a change" if has_shift else "no change found"

    @property
    def _needs_probabilities(self) -> bool:
        return self.class_weight is not None or self.class_ratios_ is not None

    @property
    def _kept_size(self) -> float:
        kept_size = 2 * self.size + 10 if self.max_kept_size is None else self.max_kept_size
        return max(kept_size, self.size)

    def _get_selector(self, source: ScoreSource, size: float | None, subgroup: Any) -> Selector:
        cutoff, _ = self._get_calibrations(size)[subgroup]
        if cutoff.tie_fraction and self.has_row_keys_ != (source.keys is not None):
            raise ValueError("Tied scores need row_keys in both fit and predict_set, or neither.")
        return cutoff.select_labels

    def _get_entry_function(self, subgroup: Any) -> Callable[..., Floats]:
        return EntrySizeIndex(self.tails_[subgroup]).find_sizes

    def _get_row_thresholds(self, size: float | None, by: Array | None) -> float | Floats:
        thresholds = self.get_thresholds(size)
        return thresholds[None] if by is None else np.c_[[thresholds[key] for key in by.tolist()]]

    def _build_source(self, scores: ArrayLike, row_keys: ArrayLike | None) -> ScoreSource:
        source = super()._build_source(scores, row_keys)
        self.validate_parameters(source.n_classes)
        order = self.get_interval_order(source.n_classes)
        return replace(source, ratios=self.class_ratios_, costs=self.class_costs_, order=order)

    def _resolve_source_prior(self, n_classes: int, shares: Any, scores: Any) -> SourcePrior | None:
        """Combine the `old_shares` and `old_scores` of `fit`."""
        if isinstance(shares, SourcePrior) or (shares is None and scores is None):
            return shares
        source = None if scores is None else self._build_source(scores, None)
        probabilities = None if source is None else source.sample_block(source.n_rows).probabilities
        return SourcePrior.from_shares(shares, probabilities, n_classes)

    def _reset_state(self, source: ScoreSource, sample_weight: ArrayLike | None) -> None:
        self.class_ratios_, self.class_costs_ = source.ratios, source.costs
        self.weight_scale_ = compute_weight_scale(sample_weight)
        self.n_classes_, self.has_row_keys_ = source.n_classes, source.keys is not None
        self.tails_, self.subgroup_batches_, self.groups_, self._cache = {}, [], None, {}

    def _check_compatible(self, source: ScoreSource, by: ArrayLike | None) -> None:
        super()._check_compatible(source, by)
        if by is None and None not in self.tails_:
            raise ValueError("The calibration is by subgroup: pass each row's subgroup as by=.")
        if by is not None and None in self.tails_:
            raise ValueError("The calibration is pooled: omit by=, or calibrate with by=.")

    def _split_source(self, source: ScoreSource, by: ArrayLike | None) -> dict[Any, ScoreSource]:
        rows_by_subgroup = split_rows(by, source.n_rows)
        if unknown := [key for key in rows_by_subgroup if key not in self.tails_]:
            raise ValueError(f"The by= subgroup {unknown[0]!r} had no calibration rows.")
        return {key: replace(source, rows=rows) for key, rows in rows_by_subgroup.items()}

    def _get_calibrations(self, size: float | None) -> _Calibrations:
        """Return the cached result for `size`, computing it and warning on first use."""
        size = self.resolve_size(size)
        if (calibrations := self._cache.get(size)) is None:
            calibrations = {}
            for subgroup, rows in split_rows(self.by_, self.n_rows_).items():
                tail = self.tails_[subgroup]
                _, n_labels = calibrations[subgroup] = self._compute_cutoff(tail, size)
                groups = None if self.groups_ is None else self.groups_[rows]
                warn_if_imprecise(size, n_labels, tail.row_weights, groups, subgroup)
            for stale_size in list(self._cache)[:-_CACHED_SIZES]:
                self._cache.pop(stale_size, None)
            self._cache[size] = calibrations
        return calibrations

    def _compute_cutoff(self, tail: Tail, size: float) -> tuple[Cutoff, Ints]:
        if size == self.n_classes_:
            return Cutoff(-np.inf, 0.0), np.full(tail.n_rows, self.n_classes_)
        if size == self.min_size:
            return Cutoff(np.inf, 1.0), np.full(tail.n_rows, self.min_size)
        if size > (limit := tail.compute_max_size()):
            raise ValueError(
                f"{size=:g} exceeds {limit:.3g}, the largest size whose scores were kept. "
                f"Refit with a larger max_kept_size; max_kept_size={self.n_classes_} keeps all."
            )
        return compute_cutoff(tail, size)

    def _merge_subgroups(self, values_by_subgroup: dict[Any, Array]) -> Array:
        """Join per-subgroup arrays into one, in the order of the calibration rows."""
        merged = np.empty(self.n_rows_, dtype=next(iter(values_by_subgroup.values())).dtype)
        for subgroup, rows in split_rows(self.by_, len(merged)).items():
            merged[rows] = values_by_subgroup[subgroup]
        return merged

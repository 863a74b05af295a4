"""`Batch`: a report on predicted sets without true labels, built chunk by chunk."""

import copy
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import sparray

from betasets._base import arrays
from betasets._base.arrays import Bools, Floats, Ints, compute_weight_scale
from betasets.data.labels import validate_nonmissing
from betasets.document.display import ReportMixin
from betasets.evaluation.drift import columns
from betasets.evaluation.drift.check import Drift, measure_drift, tabulate_subgroup_sizes
from betasets.evaluation.drift.counters import SetCounter, SizeCounter
from betasets.evaluation.drift.label_shift import LabelShiftMonitor
from betasets.evaluation.inputs import to_class_index
from betasets.evaluation.inspection import Scored, SetModel, get_calibrated_rule, is_set_classifier
from betasets.evaluation.serialization import serialize_attributes
from betasets.evaluation.statistics import sampling_design
from betasets.evaluation.statistics.intervals import Interval
from betasets.evaluation.statistics.sampling_design import SubgroupSums, encode_subgroups
from betasets.evaluation.statistics.size_interval import CalibratedSize

_MAX_SUBGROUPS, _MAX_LISTED_SETS = 10_000, 100
# A smaller relative change of the mean size raises no alarm, however significant.
_MIN_RELATIVE_DRIFT = 0.1


class Batch(ReportMixin):
    """The sizes, most frequent sets and drift of a batch of predictions, for any rule.

    Memory use is constant in the number of rows, but `groups` cost a few numbers per subject.

    Parameters
    ----------
    model : BetaSetClassifier or rule
        The model that predicts the sets.
    size : float, default=None
        The target mean size β of the sets. None means the model's.
    classes : iterable, default=None
        The class of each column of a standalone rule's sets. None means the column indices.
    confidence : float, default=0.95
        The level of the intervals and tests.
    alarms_only : bool, default=False
        Skip the counts of sets and the class prior, which `alarms` does not need.

    Attributes
    ----------
    n_rows : int
        The number of rows added so far.

    Examples
    --------
    >>> from betasets import SizeCalibrator
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(5), size=3000)
    >>> calibrator = SizeCalibrator(size=2).fit(scores[:1000])
    >>> batch = Batch(calibrator, classes=list("abcde"))
    >>> for chunk in (scores[1000:2000], scores[2000:]):
    ...     batch.add(calibrator.predict_set(chunk))
    >>> batch.n_rows, round(batch.mean_size, 1), batch.drift().drifted
    (2000, 2.0, False)
    """

    def __init__(
        self,
        model: SetModel,
        size: float | None = None,
        *,
        classes: Iterable[Hashable] | None = None,
        confidence: float = 0.95,
        alarms_only: bool = False,
    ) -> None:
        self.model = copy.copy(model)
        self.rule = get_calibrated_rule(self.model)
        self.size = self.rule.resolve_size(size)
        self.confidence = arrays.validate_fraction("confidence", confidence)
        names = model.classes_ if is_set_classifier(model) else classes
        self.classes = None if names is None else to_class_index(names)
        self.alarms_only = alarms_only
        self.n_rows, self._max_weight = 0, 0.0
        self._column_monitor = columns.ColumnDriftMonitor.from_model(self.model)
        self._shift_monitor = LabelShiftMonitor(self.model, self._column_monitor)
        self._option_names: list[str] = []
        self._subgroup_codes: dict[Any, int] = {}
        self._subgroup_column = "subgroup"
        self._overall, self._by_subgroup, self._sets = SizeCounter(), SizeCounter(), SetCounter(0)

    def add(
        self,
        sets: Bools | sparray,
        *,
        rows: Scored | None = None,
        by: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Add a chunk of sets.

        Parameters
        ----------
        sets : ndarray or sparse array of shape (n_rows, n_classes)
            The booleans that `predict_set` returned.
        rows : ScoredRows, default=None
            The same chunk from `model.score_rows`. It enables the checks of the columns and of
            the class prior.
        by : array-like of shape (n_rows,), default=None
            Each row's subgroup.
        groups : array-like of shape (n_rows,), default=None
            Each row's subject. A subject's rows may span several chunks.
        sample_weight : array-like of shape (n_rows,), default=None
            Sampling weights, on one scale for all chunks.

        Raises
        ------
        ValueError
            If `by`, `groups` or `sample_weight` is given with only some of the chunks, or `by`
            has more than 10,000 values. The batch is then unchanged.
        """
        mask = self._validate_sets(sets)
        n_rows, n_classes = mask.shape
        if rows is not None and not (hasattr(rows, "rank_labels") and len(rows) == n_rows):
            raise ValueError(f"rows must come from model.score_rows, for these {n_rows} sets.")
        options = {"by": by, "groups": groups, "sample_weight": sample_weight}
        option_names = [name for name, value in options.items() if value is not None]
        if self.n_rows and (changed := sorted({*option_names} ^ {*self._option_names})):
            raise ValueError(f"{changed[0]} must be given with every chunk or with none.")
        if n_rows == 0:
            return
        weights = np.ones(n_rows) if sample_weight is None else sample_weight
        weights = arrays.validate_row_values("sample_weight", weights, n_rows).astype(float)
        if weights.any():  # A single chunk may have only zero weights.
            arrays.validate_weights(weights, n_rows)
        subjects = None if groups is None else validate_nonmissing("groups", groups, n_rows)
        cells = None if by is None else self._encode_subgroups(by, n_rows)

        n_labels, scaled_weights = mask.sum(axis=1), self._scale_weights(weights)
        self._overall.add_sizes(n_labels, scaled_weights, subjects, np.zeros(n_rows, dtype=np.intp))
        if cells is not None:
            self._by_subgroup.add_sizes(n_labels, scaled_weights, subjects, cells)
        if rows is not None:
            self._column_monitor.add_rows(rows.table)
        if not self.alarms_only:
            self._sets = self._sets if self.n_rows else SetCounter(n_classes)
            self._sets.add_sets(mask, scaled_weights)
            if rows is not None:
                self._shift_monitor.add_rows(rows, weights, subjects)
        if self.classes is None:
            self.classes = pd.RangeIndex(n_classes, name="class")
        self.n_rows, self._option_names = self.n_rows + n_rows, option_names

    @property
    def is_weighted(self) -> bool:
        """Whether the chunks came with `sample_weight`."""
        return "sample_weight" in self._option_names

    @property
    def n_groups(self) -> int | None:
        """The number of subjects, or None without `groups`."""
        return len(self._overall.units) or None

    @property
    def is_empty(self) -> bool:
        """Whether no row of positive weight has been added."""
        return not self._max_weight

    @property
    def mean_size(self) -> float:
        """The mean number of labels in a set."""
        return self.size_interval.estimate

    @property
    def size_interval(self) -> Interval:
        """The mean size, with its confidence interval."""
        return Interval.from_mean(self._overall.compute_sums()[0], self.confidence, self._limits)

    @property
    def sizes(self) -> pd.DataFrame:
        """The row count and the share of each set size, by `n_labels`."""
        table = self._sets.tabulate_totals(self._sets.sizes).rename_axis("n_labels")
        return table[table["rows"] > 0]

    @property
    def by_class(self) -> pd.DataFrame:
        """The count and the share of the rows whose set holds each class."""
        table = self._sets.tabulate_totals(self._sets.classes)
        return table.set_axis(self._class_names[: len(table)])

    @property
    def commonest_sets(self) -> pd.DataFrame:
        """The 100 most frequent sets. A share may be too low by up to `undercount`."""
        return self._sets.tabulate_top_sets(self._class_names, _MAX_LISTED_SETS)

    @property
    def undercount(self) -> float:
        """The maximum error of a share in `commonest_sets`; 0 for up to 10,000 distinct sets."""
        return self._sets.undercount / (self._sets.total_weight or 1)

    @property
    def by_subgroup(self) -> pd.DataFrame | None:
        """The row count and mean size of each subgroup, with a drift test if β was calibrated."""
        if self.is_empty or (sums := self._sum_by_subgroup()) is None:
            return None
        if drift := self._measure_size_drift():
            return drift.by_subgroup
        return tabulate_subgroup_sizes(sums, self.confidence, self._limits)

    @property
    def moved_columns(self) -> dict[Any, str]:
        """A description of each column whose values lie far outside the training distribution."""
        return self._column_monitor.find_moved_columns()

    def alarms(self) -> list[str]:
        """Describe large deviations from the training rows or from the calibration.

        Alarms are meant to be shown unprompted, so they need far stronger evidence than `drift`.

        Returns
        -------
        list of str
            One sentence per alarm; empty if there is no drift.
        """
        alarms = columns.summarize_moved_columns(self.moved_columns)
        # The subgroup tests would import statsmodels, which `betasets predict` must not wait for.
        if (drift := self._measure_size_drift(tests_subgroups=False)) is None:
            return alarms
        is_large = abs(drift.difference.estimate) > _MIN_RELATIVE_DRIFT * drift.expected_size
        if is_large and drift.p_value < columns.FALSE_ALARM_RATE:
            alarms.append(
                f"The mean size has drifted: these sets hold {drift.mean_size:.2f} labels on "
                f"average, and those of the calibration rows held {drift.expected_size:.2f}."
            )
        return alarms

    def drift(self) -> Drift | None:
        """Run the checks of `check_drift` on the rows added so far.

        Returns
        -------
        Drift or None
            None if the batch is empty, or the rule calibrates no mean size.
        """
        if (drift := self._measure_size_drift()) is None:
            return None
        prior = self._shift_monitor.estimate_prior()
        return replace(drift, moved_columns=self.moved_columns, class_mix=prior)

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serializable values."""
        drift, names = self.drift(), ["mean_size", "size_interval"]
        record = {"n_rows": self.n_rows, "size": self.size}
        record |= dict.fromkeys(names) if self.is_empty else serialize_attributes(self, names)
        names = ["sizes", "commonest_sets", "undercount", "by_class", "by_subgroup"]
        checks = {"drift": drift and drift.to_dict(), "alarms": self.alarms()}
        return record | checks | serialize_attributes(self, names)

    @property
    def _class_names(self) -> pd.Index:
        return pd.Index([], name="class") if self.classes is None else self.classes

    @property
    def _limits(self) -> tuple[float, float]:
        return self.rule.get_size_limits(len(self._class_names), self.size)

    def _measure_size_drift(self, tests_subgroups: bool = True) -> Drift | None:
        if self.is_empty or not (calibrated := CalibratedSize.from_rule(self.rule, self.size)):
            return None
        sums = self._overall.compute_sums()[0], self._sum_by_subgroup()
        return measure_drift(calibrated, *sums, self.confidence, tests_subgroups)

    def _scale_weights(self, weights: Floats) -> Floats:
        """Scale `weights` for the largest weight so far, and convert the counters to that scale."""
        max_weight = max(self._max_weight, float(weights.max()))
        old_scale, scale = compute_weight_scale(self._max_weight), compute_weight_scale(max_weight)
        if self._max_weight and scale != old_scale:
            for counter in (self._overall, self._by_subgroup, self._sets):
                counter.rescale_weights(old_scale / scale)
        self._max_weight = max_weight
        return weights / scale

    def _validate_sets(self, sets: Any) -> Bools:
        mask = sets.toarray() if hasattr(sets, "toarray") else np.asarray(sets)
        if mask.ndim != 2 or mask.dtype != bool:
            actual = f"sets has dtype {mask.dtype} and shape {mask.shape}"
            raise ValueError(f"{actual}: expected the (n_rows, n_classes) booleans of predict_set.")
        for n_classes in (self.rule.n_classes, None if self.classes is None else len(self.classes)):
            if n_classes not in (None, mask.shape[1]):
                raise ValueError(f"sets has {mask.shape[1]} columns for {n_classes} classes.")
        return mask

    def _encode_subgroups(self, by: ArrayLike, n_rows: int) -> Ints:
        """Return subgroup codes that are stable across chunks, and register new subgroups."""
        codes, names = encode_subgroups(by, n_rows)
        new_names = [name for name in names if name not in self._subgroup_codes]
        if len(self._subgroup_codes) + len(new_names) > _MAX_SUBGROUPS:
            raise ValueError(
                f"by={names.name!r} has more than {_MAX_SUBGROUPS:,} distinct values. Use a "
                "categorical column, such as a site or a month."
            )
        for name in new_names:
            self._subgroup_codes[name] = len(self._subgroup_codes)
        self._subgroup_column = names.name
        return np.array([self._subgroup_codes[name] for name in names]).take(codes)

    def _sum_by_subgroup(self) -> SubgroupSums | None:
        """Return the sums in the order that `encode_subgroups` would give for all rows at once."""
        if not self._subgroup_codes:
            return None
        by = pd.Series(list(self._subgroup_codes), dtype=object, name=self._subgroup_column)
        ranks, names = encode_subgroups(by.mask(by == sampling_design.MISSING_SUBGROUP), len(by))
        return self._by_subgroup.compute_sums()[np.argsort(ranks)], names

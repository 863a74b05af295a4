"""`check_drift`: the test of the mean size, combined with the checks of columns and class prior."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import validate_fraction
from betasets._base.weighted_sums import WeightedSums
from betasets.calibration.inputs import find_new_subjects
from betasets.data.table import Rows
from betasets.document.display import ReportMixin, to_records
from betasets.evaluation.drift.columns import ColumnDriftMonitor
from betasets.evaluation.drift.label_shift import ClassMix, LabelShiftMonitor
from betasets.evaluation.inputs import predict_output
from betasets.evaluation.inspection import Scored, SetModel, is_set_classifier
from betasets.evaluation.serialization import serialize_attributes
from betasets.evaluation.statistics import intervals
from betasets.evaluation.statistics.intervals import Interval, compute_t_bounds
from betasets.evaluation.statistics.p_values import adjust_holm, compute_t_p_value
from betasets.evaluation.statistics.sampling_design import SamplingDesign, SubgroupSums
from betasets.evaluation.statistics.size_interval import CalibratedSize, require_calibrated_size


@dataclass(frozen=True, repr=False, eq=False)
class Drift(ReportMixin):
    """A batch's mean size against the calibration's, and its rows against the training rows.

    Attributes
    ----------
    size : float
        The target mean size β.
    expected_size : float
        The mean size of the calibration rows.
    size_interval : Interval
        The mean size of the batch.
    difference : Interval
        The batch's mean size minus `expected_size`.
    p_value : float
        The p-value of Welch's test that `difference` is zero.
    n_rows : int
        The number of rows in the batch.
    confidence : float
        The level of the intervals and tests.
    by_subgroup : DataFrame or None
        The mean size and the test of each subgroup, with p-values adjusted by Holm's method.
    per_subgroup : bool
        Whether the calibration was by subgroup, so that each subgroup has the target β.
    moved_columns : dict
        A description of each column whose values lie far outside the training distribution.
    class_mix : ClassMix or None
        The estimated class prior; None if the training prior is unknown.
    """

    size: float
    expected_size: float
    size_interval: Interval
    difference: Interval
    p_value: float
    n_rows: int
    confidence: float
    by_subgroup: pd.DataFrame | None
    per_subgroup: bool
    moved_columns: dict[Any, str] = field(default_factory=dict)
    class_mix: ClassMix | None = None

    @property
    def mean_size(self) -> float:
        """The mean size of the batch."""
        return self.size_interval.estimate

    @property
    def size_drifted(self) -> bool:
        """Whether the overall mean size differs significantly from the calibration's."""
        return self.p_value < 1 - self.confidence

    @property
    def drifted(self) -> bool:
        """Whether `size_drifted` is true, or there is a `change`."""
        return self.size_drifted or self.change is not None

    @property
    def change(self) -> Literal["rows", "mix"] | None:
        """The diagnosis: "mix" if only the class prior differs, "rows" if more does, or None."""
        if self.moved_columns or (self.class_mix and self.class_mix.unexplained):
            return "rows"
        return "mix" if self.class_mix and self.class_mix.has_changed else None

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serializable values."""
        prior = self.class_mix
        return serialize_attributes(self, [*vars(self), "drifted", "size_drifted", "change"]) | {
            "moved_columns": {str(name): text for name, text in self.moved_columns.items()},
            "class_mix": prior and to_records(prior.shares),
            "unexplained_columns": prior and list(map(str, prior.unexplained)),
            "mean_size": self.mean_size,
        }


def check_drift(
    model: SetModel,
    X: Rows | Scored,
    *,
    size: float | None = None,
    by: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    row_keys: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Drift:
    """Test whether the sets of new rows still hold β labels on average.

    For a classifier, it also finds the columns that have drifted, and estimates the class prior.

    Parameters
    ----------
    model : BetaSetClassifier or SizeCalibrator
        A model with a calibrated mean size.
    X : array-like, DataFrame or ScoredRows
        For a classifier, the rows or the result of `model.score_rows`. For a rule, the scores.
    size : float, default=None
        The target mean size β. None means the model's.
    by : array-like of shape (n_rows,), default=None
        The subgroups to test. A model calibrated by subgroup requires them.
    groups : array-like of shape (n_rows,), default=None
        Each row's subject. A subject's rows are treated as dependent.
    sample_weight : array-like of shape (n_rows,), default=None
        Sampling weights, on any scale.
    row_keys : array-like of shape (n_rows,), default=None
        The row keys, for a rule that was calibrated with keys.
    confidence : float, default=0.95
        The level of the intervals and tests.

    Returns
    -------
    Drift
        The tests, which print as a report.

    Raises
    ------
    ValueError
        If the rule calibrates no mean size, or `X` has no rows.

    Examples
    --------
    >>> from betasets import SizeCalibrator
    >>> rng = np.random.default_rng(0)
    >>> calibrator = SizeCalibrator(size=2).fit(rng.dirichlet(np.full(10, 0.3), size=500))
    >>> check_drift(calibrator, rng.dirichlet(np.full(10, 0.3), size=500)).drifted
    False
    >>> check_drift(calibrator, rng.dirichlet(np.full(10, 0.05), size=500)).drifted
    True
    """
    calibrated = require_calibrated_size(model, size, "check_drift")
    validate_fraction("confidence", confidence)
    output = predict_output(model, X, size, by, row_keys)
    rows, n_labels = output.rows, output.sets.sum(axis=1)
    if not len(n_labels):
        raise ValueError("X has no rows: expected at least 1 row to check.")
    if rows is not None and is_set_classifier(model):
        groups = find_new_subjects(model, rows.validated, groups).codes
    design = SamplingDesign.from_inputs(len(n_labels), sample_weight, groups, by)
    sums = design.sum_values(n_labels), design.sum_by_subgroup(n_labels)
    drift = measure_drift(calibrated, *sums, confidence)
    if rows is None:
        return drift
    column_monitor = ColumnDriftMonitor.from_model(model)
    column_monitor.add_rows(rows.table)
    shift_monitor = LabelShiftMonitor(model, column_monitor)
    shift_monitor.add_rows(rows, design.weights, design.groups)
    moved_columns = column_monitor.find_moved_columns()
    return replace(drift, moved_columns=moved_columns, class_mix=shift_monitor.estimate_prior())


def measure_drift(
    calibrated: CalibratedSize,
    overall: WeightedSums,
    by_subgroup: SubgroupSums | None,
    confidence: float,
    tests_subgroups: bool = True,
) -> Drift:
    """Test a batch's mean size, given the sums of its set sizes overall and by subgroup."""
    reference, shares = calibrated.overall[None], np.ones(1)
    if calibrated.by_subgroup is not None:
        if by_subgroup is None:
            raise ValueError("The calibration is by subgroup: pass each row's subgroup as by=.")
        (batch_sums, names), (reference, known_names) = by_subgroup, calibrated.by_subgroup
        indices = known_names.get_indexer(names)
        if unknown := names[indices < 0].tolist():
            raise ValueError(f"by has the subgroup {unknown[0]!r}, which had no calibration rows.")
        reference, shares = reference[indices], batch_sums.weight_sum / overall.weight_sum
    # The expected size is the calibration's, post-stratified to the batch's subgroup shares.
    expected_size, row_variance = shares @ reference.mean, shares @ reference.row_variance
    variances = shares**2 * np.where(shares > 0, reference.padded_variance, 0)
    expected_variance = _pool_variances(variances, reference.degrees_of_freedom)
    difference = overall.mean - expected_size
    variance, df = _add_batch_variance(overall, row_variance, *expected_variance)
    limits, table = calibrated.widest_limits, None
    difference_limits = limits[0] - expected_size, limits[1] - expected_size
    bounds = compute_t_bounds(difference, variance, df, confidence, difference_limits)
    if by_subgroup is not None and tests_subgroups:
        table = tabulate_subgroup_sizes(by_subgroup, confidence, limits)
        table["p_value"] = adjust_holm(_compute_p_values(by_subgroup[0], reference))
        table["drifted"] = table["p_value"] < 1 - confidence
    return Drift(
        size=calibrated.size,
        expected_size=float(expected_size),
        size_interval=Interval.from_mean(overall, confidence, limits),
        difference=Interval.from_bounds(difference, bounds),
        p_value=float(compute_t_p_value(difference, variance, df)),
        n_rows=int(overall.row_count),
        confidence=confidence,
        by_subgroup=table,
        per_subgroup=calibrated.by_subgroup is not None,
    )


def tabulate_subgroup_sizes(by_subgroup: SubgroupSums, confidence: float, limits: Any) -> Any:
    """Return a DataFrame of each subgroup's row count, and its mean size with the interval."""
    sums, names = by_subgroup
    columns = intervals.compute_size_columns(sums, confidence, limits)
    return pd.DataFrame({"rows": sums.row_count, **columns}, names)


def _compute_p_values(batch: WeightedSums, reference: WeightedSums) -> Any:
    """Run Welch's test on each cell of `batch`."""
    reference_variance = reference.padded_variance, reference.degrees_of_freedom
    variance, df = _add_batch_variance(batch, reference.row_variance, *reference_variance)
    return compute_t_p_value(batch.mean - reference.mean, variance, df)


def _add_batch_variance(batch: WeightedSums, row_variance: Any, variance: Any, df: Any) -> Any:
    """Return the variance and the df of the batch's mean minus a mean with `variance` and `df`."""
    # Under the null, the batch has the calibration's `row_variance`; a small batch can hide that.
    batch_variance = np.maximum(batch.padded_variance, row_variance / batch.kish_n_rows)
    variances = np.array(np.broadcast_arrays(batch_variance, variance))
    return _pool_variances(variances, np.array(np.broadcast_arrays(batch.degrees_of_freedom, df)))


def _pool_variances(variances: Any, dfs: Any) -> tuple[Any, Any]:
    """Sum `variances` over axis 0, with the Welch–Satterthwaite degrees of freedom."""
    finite = np.minimum(variances, 1e100)
    return variances.sum(axis=0), finite.sum(axis=0) ** 2 / (finite**2 / dfs).sum(axis=0)

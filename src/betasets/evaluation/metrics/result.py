"""The result of `evaluate`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Ints
from betasets.data.labels import get_class_codes
from betasets.document.display import ReportMixin, to_records
from betasets.evaluation.drift.check import Drift
from betasets.evaluation.inspection import SetModel
from betasets.evaluation.metrics.curve import Choice, RiskCurve
from betasets.evaluation.serialization import serialize_attributes
from betasets.evaluation.statistics.intervals import Interval


class Baseline:
    """The index labels of `Evaluation.baselines`."""

    TOP = "top-β"
    SINGLE_LABEL = "single label"
    MOST_FREQUENT = "commonest classes"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation(ReportMixin):
    """The risk and size of sets on labeled rows.

    It prints as its findings, and `to_html` writes the report. The attributes that need scores
    are None for precomputed sets.

    Attributes
    ----------
    n_rows : int
        The number of evaluated rows.
    n_groups : int or None
        The number of subjects, if there are `groups` or duplicate rows.
    n_copies : int
        The number of duplicate rows. A row and its duplicates count as one subject.
    is_weighted : bool
        Whether `sample_weight` was given.
    confidence : float
        The level of every interval and test.
    classes : Index
        The class of each column of the sets.
    is_ordered : bool
        Whether the classes have an order, which `by_class` then follows.
    size : float or None
        The target mean size β; None for a rule without one, and for precomputed sets.
    risk_interval, size_interval, empty_interval : Interval
        The miss rate, the mean size and the share of empty sets.
    balanced_risk_interval : Interval
        The mean of the per-class risks, over the classes among these rows.
    sizes : DataFrame
        By `n_labels`: the row count, its share and the risk.
    by_class : DataFrame
        By true class: the row count, and the risk and mean size with intervals. `high_risk` marks
        a risk above the overall one, adjusted for multiplicity. `returned` and `returned_share`
        count the sets that hold the class, and `precision` is the share of those where it is true.
    by_subgroup : DataFrame or None
        By subgroup: the row count, risk, mean size and `high_risk`, as in `by_class`.
    pairs : DataFrame
        The 100 pairs of classes that most often share a set.
    mistaken : DataFrame
        For each true class, the labels of the sets that missed it.
    unseen : Series
        The row count of each label that is not in `classes`.
    distances : DataFrame or None
        For interval sets, the misses by their distance from the interval.
    reliability : DataFrame or None
        By probability bin, the observed frequency of true labels.
    baselines : DataFrame or None
        Top-β, the single best label and the most frequent classes, on the same rows. `difference`
        is the model's risk minus the baseline's, so a negative value favors the model.
    curve : RiskCurve or None
        The risk at every β.
    choice : Choice or None
        The β chosen for `target_risk`.
    drift : Drift or None
        The test of the mean size against the calibration's.
    importance, explanation : DataFrame or None
        On request, the results of `feature_importance` and of `explain`, the latter with `is_true`.
    model : BetaSetClassifier, rule or None
        A copy of the model at the time of the evaluation.
    """

    n_rows: int
    n_groups: int | None
    is_weighted: bool
    confidence: float
    classes: pd.Index
    risk_interval: Interval
    balanced_risk_interval: Interval
    size_interval: Interval
    empty_interval: Interval
    sizes: pd.DataFrame
    by_class: pd.DataFrame
    by_subgroup: pd.DataFrame | None
    pairs: pd.DataFrame
    mistaken: pd.DataFrame
    unseen: pd.Series
    is_ordered: bool = False
    n_copies: int = 0
    size: float | None = None
    baselines: pd.DataFrame | None = None
    curve: RiskCurve | None = None
    choice: Choice | None = None
    drift: Drift | None = None
    distances: pd.DataFrame | None = None
    reliability: pd.DataFrame | None = None
    importance: pd.DataFrame | None = None
    explanation: pd.DataFrame | None = None
    model: SetModel | None = None

    @property
    def risk(self) -> float:
        """The share of rows whose set lacks the true label."""
        return self.risk_interval.estimate

    @property
    def balanced_risk(self) -> float:
        """The mean of the per-class risks."""
        return self.balanced_risk_interval.estimate

    @property
    def never_returned(self) -> list[Any]:
        """The classes that are in no set."""
        names = self.by_class.index
        return list(names[(self.by_class["returned"] == 0) & ~names.isin(self.unseen.index)])

    @property
    def coverage(self) -> float:
        """The share of rows whose set holds the true label."""
        return 1 - self.risk

    @property
    def mean_size(self) -> float:
        """The mean number of labels in a set."""
        return self.size_interval.estimate

    @property
    def empty_share(self) -> float:
        """The share of rows whose set is empty."""
        return self.empty_interval.estimate

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serializable values, with the curve at round sizes."""
        names = ["n_rows", "n_groups", "n_copies", "is_weighted", "confidence", "size", "risk"]
        names += ["balanced_risk", "mean_size", "empty_share", "risk_interval"]
        names += ["balanced_risk_interval", "size_interval", "empty_interval", "choice", "drift"]
        names += ["sizes", "by_class", "pairs", "baselines", "mistaken", "distances", "reliability"]
        names += ["importance", "explanation", "by_subgroup", "unseen"]
        curve = self.curve and to_records(self.curve.at(self.curve.round_sizes(self.size)))
        return {"n_classes": len(self.classes), **serialize_attributes(self, names), "curve": curve}


def argsort_labels(labels: pd.Index, order: pd.Index | None) -> Ints | slice:
    """Return the indexer that sorts `labels` by `order`. Labels that `order` lacks come last."""
    if order is None:
        return slice(None)
    ranks = get_class_codes(labels.to_numpy(), order)
    return np.argsort(np.where(ranks < 0, len(order), ranks), kind="stable")

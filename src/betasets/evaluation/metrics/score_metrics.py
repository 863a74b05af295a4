"""The metrics that need scores: the risk curve, the baselines and the reliability table."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Bools, Floats, Ints
from betasets._base.weighted_sums import WeightedSums
from betasets.evaluation.inputs import ModelOutput
from betasets.evaluation.metrics.curve import RiskCurve, compute_steps
from betasets.evaluation.metrics.result import Baseline
from betasets.evaluation.statistics import intervals
from betasets.evaluation.statistics.p_values import compute_t_p_value
from betasets.evaluation.statistics.sampling_design import SamplingDesign
from betasets.sets import Rule
from betasets.sets.rules import build_curve_rule, build_top_baseline, find_misses

# Narrow at the low end, where thresholds lie. The many labels below 1% are excluded.
_BIN_EDGES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1])
_MAX_RELIABILITY_CELLS = 2**22


class ScoreEvaluator:
    """Applies other sizes and simpler rules to a model's scores. `codes` are the true columns.

    Attributes
    ----------
    curve : RiskCurve
        The risk at every β.
    design : SamplingDesign
        The given design, with the intraclass correlation that the curve has estimated.
    """

    def __init__(
        self, rule: Rule, output: ModelOutput, codes: Ints, design: SamplingDesign, level: float
    ) -> None:
        self.rule, self.output, self.codes, self.confidence = rule, output, codes, level
        self.top_rule = build_top_baseline(rule)
        # The baselines get the model's correction for the class prior too.
        is_corrected = rule.class_factors.is_corrected
        self.top_scores = self._get_probabilities(slice(None)) if is_corrected else output.scores
        self.curve = self._build_curve(design)
        correlation = self.curve.misses.intraclass_correlation
        self.design = replace(design, intraclass_correlation=correlation)

    def compare_baselines(self, size: float, labels: Array, class_prior: Any) -> pd.DataFrame:
        """Tabulate simpler rules, each with a paired test against the model's sets."""
        top_sizes = {Baseline.SINGLE_LABEL: 1.0}
        if self.top_rule is not self.rule and size not in (0, 1):
            top_sizes = {Baseline.TOP: size, **top_sizes}
        rows = {}
        for name, top_size in top_sizes.items():
            sets = self.top_rule.predict_set(self.top_scores, top_size, row_keys=self.output.keys)
            mean_size = self.design.sum_values(sets.sum(axis=1)).mean
            rows[name] = {"size": top_size, "mean_size": mean_size}
            rows[name] |= self._compare_misses(find_misses(sets, self.codes), labels)
        mean_size = self.design.sum_values(self.output.sets.sum(axis=1)).mean
        metrics = self._compare_misses(self._compute_prior_misses(mean_size, class_prior), labels)
        rows[Baseline.MOST_FREQUENT] = {"size": mean_size, "mean_size": mean_size, **metrics}
        return pd.DataFrame.from_dict(rows, orient="index").astype(float).rename_axis("baseline")

    def compute_reliability(self) -> pd.DataFrame | None:
        """Tabulate predicted against observed frequencies by bin; None without probabilities."""
        # A very large sample is thinned to evenly spaced rows.
        step = math.ceil(self.output.sets.size / _MAX_RELIABILITY_CELLS)
        if (probabilities := self._get_probabilities(slice(None, None, step))) is None:
            return None
        rows, columns = np.nonzero(probabilities >= _BIN_EDGES[0])
        predicted, rows, n_bins = probabilities[rows, columns], rows * step, len(_BIN_EDGES) - 1
        bins = np.searchsorted(_BIN_EDGES[:-1], predicted, side="right") - 1
        weights = None if self.design.weights is None else self.design.weights[rows]
        # The labels of a row are dependent, since only one of them is true.
        units = rows if self.design.groups is None else self.design.groups[rows]
        hits = WeightedSums.from_values(columns == self.codes[rows], weights, units, bins, n_bins)
        table = pd.DataFrame({"to": _BIN_EDGES[1:], "labels": hits.row_count}, _BIN_EDGES[:-1])
        table["probability"] = WeightedSums.from_values(predicted, weights, None, bins, n_bins).mean
        table["observed"] = hits.mean
        table["low"], table["high"] = intervals.compute_rate_bounds(hits, self.confidence)
        return table.rename_axis("from").dropna(subset="observed")

    def _get_probabilities(self, rows: slice) -> Any:
        """Return None for a standalone rule's scores that are neither probabilities nor logits."""
        if self.output.rows is None:
            return self.rule.infer_probabilities(self.output.scores[rows])
        return self.output.rows.probabilities[rows]

    def _build_curve(self, design: SamplingDesign) -> RiskCurve:
        output, n_classes = self.output, self.output.sets.shape[1]
        # Top-β includes a label only when β strictly exceeds its entry size.
        entries = self._compute_entry_sizes(self.top_rule, self.top_scores) * (1 + 1e-11)
        top = RiskCurve(*compute_steps(entries, design, (0, n_classes)), self.confidence, "top")
        if self.top_rule is self.rule:
            return top
        scores = output.scores
        kind, rule = build_curve_rule(self.rule, scores, output.sets, output.keys, design.weights)
        limits = rule.get_size_limits(n_classes)[0], rule.get_max_supported_size(n_classes)
        steps = compute_steps(self._compute_entry_sizes(rule, scores), design, limits)
        return RiskCurve(*steps, self.confidence, kind, top)

    def _compute_entry_sizes(self, rule: Rule, scores: Floats) -> Floats:
        """Return the (n,) sizes at which the true labels enter their sets."""
        by = None if rule.subgroups is None else self.output.by
        sizes = rule.entry_size(scores, row_keys=self.output.keys, by=by, labels=self.codes.clip(0))
        return np.where(self.codes < 0, np.inf, sizes)

    def _compute_prior_misses(self, size: float, class_prior: Any) -> Floats:
        """Return each row's miss probability if every set holds the most frequent classes."""
        is_seen = self.codes >= 0
        if class_prior is None:
            weights = is_seen * (1 if self.design.weights is None else self.design.weights)
            class_prior = np.bincount(self.codes.clip(0), weights, self.output.sets.shape[1])
        ranks = np.argsort(np.argsort(-np.asarray(class_prior), kind="stable"))
        return np.asarray(np.where(is_seen, np.clip(ranks[self.codes] + 1.0 - size, 0, 1), 1))

    def _compare_misses(self, baseline_misses: Bools | Floats, labels: Array) -> dict[str, Any]:
        """Return a baseline's risk, and the paired test of the model's risk minus it."""
        design, confidence = self.design, self.confidence
        model_misses = find_misses(self.output.sets, self.codes).astype(float)
        sums = design.sum_values(model_misses - baseline_misses)
        low, high = intervals.compute_mean_bounds(sums, confidence, (-1, 1))
        return intervals.compute_risk_columns(design.sum_values(baseline_misses), confidence) | {
            "difference": sums.mean,
            "difference_low": low,
            "difference_high": high,
            "p_value": compute_t_p_value(sums.mean, sums.padded_variance, sums.degrees_of_freedom),
            "balanced_risk": design.sum_balanced(baseline_misses, pd.factorize(labels)[0]).mean,
        }

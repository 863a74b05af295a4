"""A custom rule works in `evaluation` and `report` through the `Rule` interface alone."""

from dataclasses import dataclass

import numpy as np
import pytest

from betasets import evaluate
from betasets.evaluation import Batch, size_interval
from betasets.report import summarize
from betasets.report.dispatch import build_page
from betasets.sets.base import CalibrationSizes, Rule

SCORES = np.random.default_rng(0).dirichlet(np.ones(5), size=300)
LABELS = np.arange(300) % 5
SETS = SCORES.max(axis=1, keepdims=True) / 2 <= SCORES


@dataclass(eq=False)
class NearBest(Rule):
    name = "near_best"

    def describe_sets(self, size=None):
        return "A set holds the labels near the best."

    def describe_calibration(self):
        yield "Ratio", "a half"

    def _select_labels(self, block):
        return block.values >= block.values.max(axis=1, keepdims=True) / 2


@dataclass(eq=False)
class CalibratedNearBest(NearBest):
    """Calibrates a mean size, but has no threshold."""

    parameter_names, calibrates_size = ("size",), True
    size: float = 2

    def _calibrate(self, source, class_codes):
        self.n_classes_ = source.n_classes
        self.n_labels_ = source.build_sets(self._select_labels).sum(axis=1)

    def get_calibration_sizes(self, size=None):
        return CalibrationSizes(self.n_labels_, None, None, None)


@pytest.mark.parametrize("rule", [NearBest(), CalibratedNearBest()])
def test_custom_rule_is_evaluated_and_reported(rule):
    result, batch = evaluate(rule.fit(SCORES), SCORES, LABELS), Batch(rule)
    batch.add(rule.predict_set(SCORES))
    assert result.coverage == pytest.approx(SETS[np.arange(300), LABELS].mean())
    assert batch.mean_size == result.mean_size == pytest.approx(SETS.sum() / 300)
    for page in (result.report(), batch.report(), summarize(rule)):
        assert rule.describe_sets() in [*page.method, *page.findings]
        assert page.to_frame("model").loc["Ratio", "Value"] == "a half"
    assert rule.describe_sets() in batch.to_html()


def test_calibrated_custom_rule_has_size_interval_and_drift_check():
    rule = CalibratedNearBest().fit(SCORES)
    assert size_interval(rule).estimate == pytest.approx(SETS.sum() / 300)
    assert evaluate(rule, SCORES, LABELS).drift.p_value == 1
    assert evaluate(rule, SCORES**4, LABELS).drift.drifted


def test_build_page_rejects_unregistered_type():
    with pytest.raises(TypeError, match="No page builder is registered for type list"):
        build_page([])

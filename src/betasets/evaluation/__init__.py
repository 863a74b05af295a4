"""Risk and size with their intervals, the choice of β, drift, and comparisons of learners."""

from typing import TYPE_CHECKING

from betasets._base.lazy import export_lazily

if TYPE_CHECKING:
    from betasets.data.holdout import hold_out as hold_out
    from betasets.evaluation.comparison.compare import Comparison as Comparison
    from betasets.evaluation.comparison.compare import compare as compare
    from betasets.evaluation.drift.batch import Batch as Batch
    from betasets.evaluation.drift.check import Drift as Drift
    from betasets.evaluation.drift.check import check_drift as check_drift
    from betasets.evaluation.drift.label_shift import ClassMix as ClassMix
    from betasets.evaluation.explanation import explain as explain
    from betasets.evaluation.metrics.curve import Choice as Choice
    from betasets.evaluation.metrics.curve import RiskCurve as RiskCurve
    from betasets.evaluation.metrics.evaluate import evaluate as evaluate
    from betasets.evaluation.metrics.importance import feature_importance as feature_importance
    from betasets.evaluation.metrics.result import Evaluation as Evaluation
    from betasets.evaluation.scorer import coverage_scorer as coverage_scorer
    from betasets.evaluation.statistics.intervals import Interval as Interval
    from betasets.evaluation.statistics.size_interval import rows_needed as rows_needed
    from betasets.evaluation.statistics.size_interval import size_interval as size_interval

# Imported on first use: `compare` needs the learners, and `evaluate` does not.
_EXPORTS = {
    "evaluation.drift.batch": ["Batch"],
    "evaluation.comparison.compare": ["Comparison", "compare"],
    "evaluation.metrics.curve": ["Choice", "RiskCurve"],
    "evaluation.statistics.size_interval": ["rows_needed", "size_interval"],
    "evaluation.drift.check": ["Drift", "check_drift"],
    "evaluation.explanation": ["explain"],
    "data.holdout": ["hold_out"],
    "evaluation.metrics.importance": ["feature_importance"],
    "evaluation.statistics.intervals": ["Interval"],
    "evaluation.metrics.evaluate": ["evaluate"],
    "evaluation.drift.label_shift": ["ClassMix"],
    "evaluation.metrics.result": ["Evaluation"],
    "evaluation.scorer": ["coverage_scorer"],
}
__getattr__, __all__ = export_lazily(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return __all__

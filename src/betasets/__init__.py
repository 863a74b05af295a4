"""Label sets of a chosen average size (Denis and Hebiri, JMLR 2017)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from betasets._base import hooks
from betasets._base.lazy import export_lazily
from betasets._base.versions import __version__ as __version__

if TYPE_CHECKING:
    from betasets.classifier import BetaSetClassifier as BetaSetClassifier
    from betasets.ensemble import Loss as Loss
    from betasets.ensemble import SuperLearner as SuperLearner
    from betasets.errors import RError as RError
    from betasets.evaluation import compare as compare
    from betasets.evaluation import evaluate as evaluate
    from betasets.io import load as load
    from betasets.io import read_table as read_table
    from betasets.sets import CostRule as CostRule
    from betasets.sets import CoverageCalibrator as CoverageCalibrator
    from betasets.sets import IntervalCalibrator as IntervalCalibrator
    from betasets.sets import SizeCalibrator as SizeCalibrator
    from betasets.sets import TopRule as TopRule

# Imported on first use, so that the command line and the workers start quickly.
_EXPORTS = {
    "classifier": ["BetaSetClassifier"],
    "ensemble": ["Loss", "SuperLearner"],
    "errors": ["RError"],
    "evaluation": ["compare", "evaluate"],
    "io": ["load", "read_table"],
    "sets": ["CostRule", "CoverageCalibrator", "IntervalCalibrator", "SizeCalibrator", "TopRule"],
}
_get_export, __all__ = export_lazily(__name__, _EXPORTS)
_SUBPACKAGES = ("ensemble", "errors", "evaluation", "io", "learners", "paper", "report", "sets")


def __getattr__(name: str) -> Any:
    return import_module(f"{__name__}.{name}") if name in _SUBPACKAGES else _get_export(name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "__version__"])


hooks.build_page = lambda subject: __getattr__("report").build_page(subject)
hooks.save_model = lambda model, path: __getattr__("io").save(model, path)

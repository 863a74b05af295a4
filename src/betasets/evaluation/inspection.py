"""The components of a model: its rule, its estimators, and the software that fitted them."""

from typing import TYPE_CHECKING, Any, TypeGuard

import pandas as pd

from betasets._base.nested_estimators import iter_fitted_estimators
from betasets._base.versions import get_versions
from betasets.sets import Rule

if TYPE_CHECKING:
    from betasets.classifier import BetaSetClassifier
    from betasets.ensemble.scoring import ScoredRows

# Aliases are evaluated lazily, so a signature can name these without importing scikit-learn.
type SetClassifier = BetaSetClassifier
type Scored = ScoredRows
# A classifier predicts sets from rows, and a standalone rule from scores.
type SetModel = BetaSetClassifier | Rule


def is_set_classifier(model: object) -> TypeGuard[SetClassifier]:
    """Test for a BetaSetClassifier without importing the class, which loads scikit-learn."""
    return hasattr(model, "score_rows")


def require_classifier(model: object, caller: str) -> SetClassifier:
    """Return `model` if it is a BetaSetClassifier, or raise a TypeError that names `caller`."""
    if not is_set_classifier(model):
        raise TypeError(f"{caller} requires a BetaSetClassifier; got a {type(model).__name__}.")
    return model


def get_calibrated_rule(model: object) -> Rule:
    """Return the model's calibrated rule, or raise an error that names the missing step."""
    rule = model.calibrator_ if is_set_classifier(model) else model
    if not isinstance(rule, Rule):
        raise TypeError(
            f"model is a {type(model).__name__}: expected a BetaSetClassifier or a rule such as "
            "SizeCalibrator. Wrap a fitted classifier as "
            "BetaSetClassifier(FrozenEstimator(classifier)).calibrate(X_unlabeled)."
        )
    rule.check_fitted()
    return rule


def get_class_order(model: object, classes: pd.Index) -> pd.Index | None:
    """Return the classes from lowest to highest, or None if the model knows no order."""
    if isinstance(model, Rule):
        columns = model.get_interval_order(len(classes))
        return None if columns is None else classes[columns]
    order = getattr(model, "class_order_", None)
    return None if order is None else pd.Index(order, tupleize_cols=False)


def find_ensemble(model: object) -> Any:
    """Return the fitted SuperLearner that the model is or wraps, or None."""
    return next(iter(_find_estimators_with(model, "cv_loss_")), None)


def get_r_versions(model: object) -> dict[str, str]:
    """Return the versions of R and of its packages that fitted the model's learners."""
    learners = _find_estimators_with(model, "r_versions_")
    return dict(item for learner in learners for item in learner.r_versions_.items())


def get_model_versions(model: object = None) -> dict[str, str]:
    """Return the current versions of the Python libraries, then the model's R versions."""
    r_versions, installed = get_r_versions(model), get_versions()
    relevant = {name: installed[name] for name in installed if r_versions or "rpy2" not in name}
    return relevant | r_versions


def get_seed(model: object) -> int | None:
    seed = getattr(model, "seed_", getattr(model, "random_state", None))
    return seed if isinstance(seed, int) else None


def _find_estimators_with(model: object, attribute: str) -> list[Any]:
    # Not hasattr: a FrozenEstimator forwards the attributes of the estimator that it wraps.
    estimators = iter_fitted_estimators(model)
    return [nested for nested in estimators if attribute in getattr(nested, "__dict__", {})]

"""Build the manifest: a JSON description of a saved model, which `betasets show` prints."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.versions import get_versions
from betasets.ensemble import SuperLearner
from betasets.errors import NotCalibratedError
from betasets.saved.codec import Encoder
from betasets.sets import Rule, get_rule

# The rule parameters whose effective value is a fitted attribute.
_FITTED_ATTRIBUTES = {"size": "size_", "class_order": "class_order_"}


def build_manifest(model: Any, encoder: Encoder) -> dict[str, Any]:
    schema, calibration = model.schema_, model.calibration_
    columns = schema.columns if schema.form == "frame" else []
    parameter_names = get_rule(model.rule).parameter_names
    parameters = {key: getattr(model, _FITTED_ATTRIBUTES.get(key, key)) for key in parameter_names}
    is_corrected = calibration is not None and calibration.class_factors.is_corrected
    return {
        "classes": _to_json(model.classes_),
        "n_columns": model.n_features_in_,
        "columns": [{"name": _to_json(item.name), "kind": item.type.name} for item in columns],
        "roles": schema.file.roles,
        "estimator": type(model.estimator_).__name__,
        "ensemble": _describe_ensemble(model.estimator_),
        "rule": {"name": model.rule} | _to_json(parameters),
        "n_training_rows": model.n_training_rows_,
        "calibration": _describe_calibration(model),
        "class_shares": _to_json(model.class_shares_ if is_corrected else None),
        "seed": _to_json(model.seed_),
        "holds_training_rows": list(encoder.classes_with_rows),
        "needs_trust": list(encoder.trust_reasons),
        "versions": _get_python_versions(encoder.packages),
        "r_versions": encoder.r_versions,
    }


def _get_python_versions(packages: set[str]) -> dict[str, str]:
    """Return the versions of the core libraries, and of the `packages` stored through skops."""
    libraries = [*sorted(packages - {"sklearn", "builtins"}), "skops"] if packages else []
    return {name: text for name, text in get_versions(*libraries).items() if text != "missing"}


def _describe_ensemble(estimator: Any) -> dict[str, Any] | None:
    if not isinstance(estimator, SuperLearner):
        return None
    return {
        "loss": estimator.loss_.name,
        "weights": _to_json(estimator.weights_),
        "cv_loss": _to_json(estimator.cv_loss_),
        "temperature": _to_json(estimator.temperature_),
        "failures": estimator.failures_,
        "left_out": dict(estimator.left_out_),
    }


def _describe_calibration(model: Any) -> dict[str, Any] | None:
    """Return None if the model is uncalibrated, or its rule needs no calibration."""
    try:
        rule: Rule = model.calibrator_
    except NotCalibratedError:
        return None
    if not rule.needs_calibration:
        return None
    return {
        "n_rows": int(rule.n_calibration_rows),
        "mean_size": float(rule.get_expected_size()),
        "subgroups": None if rule.subgroups is None else _to_json(list(rule.subgroups)),
    }


def _to_json(value: Any) -> Any:
    """Convert to JSON types, lossily: a non-finite float becomes None, and other types text."""
    if isinstance(value, Mapping | pd.Series):
        return {str(_to_json(label)): _to_json(item) for label, item in value.items()}
    if isinstance(value, list | np.ndarray):
        return [_to_json(item) for item in value]
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if type(value) in (type(None), bool, int, float) else str(value)

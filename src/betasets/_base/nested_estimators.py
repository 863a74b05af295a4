"""Traversal of the estimators inside wrappers. Importing this does not import scikit-learn."""

from collections.abc import Iterator
from typing import Any


def list_wrapper_chain(estimator: Any) -> list[Any]:
    """List `estimator`, then each estimator to which a pipeline, search or freezing delegates."""
    # vars, because a FrozenEstimator forwards every attribute of the estimator that it wraps.
    attributes = getattr(estimator, "__dict__", {})
    inner = attributes.get("best_estimator_")
    if "steps" in attributes or "estimator" in attributes:
        from sklearn.frozen import FrozenEstimator
        from sklearn.pipeline import Pipeline

        if isinstance(estimator, Pipeline | FrozenEstimator):
            inner = estimator[-1] if isinstance(estimator, Pipeline) else estimator.estimator
    return [estimator] if inner is None else [estimator, *list_wrapper_chain(inner)]


def unwrap_estimator(estimator: Any) -> Any:
    """Return the classifier at the end of any pipelines, searches and frozen estimators."""
    return list_wrapper_chain(estimator)[-1]


def iter_fitted_estimators(model: Any) -> Iterator[Any]:
    """Yield `model` and the classifiers that it predicts with, outermost first."""
    if model is not None:
        yield from (chain := list_wrapper_chain(model))
        attributes = getattr(chain[-1], "__dict__", {})
        inner = attributes.get("estimator_", attributes.get("estimator"))
        for estimator in attributes.get("learners_", {}).values() or [inner]:
            yield from iter_fitted_estimators(estimator)


def list_parameter_estimators(estimator: Any) -> list[Any]:
    """List `estimator` and every estimator among its parameters, transformers included."""
    nested = (value for value in estimator.get_params().values() if hasattr(value, "fit"))
    return [estimator, *nested]

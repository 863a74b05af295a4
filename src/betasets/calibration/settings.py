"""Construction of a rule from the parameters of a BetaSetClassifier."""

from typing import Any

from betasets._base.arrays import Array, Ints
from betasets.data.labels import map_to_class_indices, resolve_class_order
from betasets.sets.base import Rule
from betasets.sets.rules import build_rule


def get_default_size(n_classes: int) -> float:
    """Return 2, unless that would give every row every label."""
    return 2 if n_classes > 2 else 1.25


def build_model_rule(model: Any, classes: Array, class_ranks: Ints | None, seed: int = 0) -> Rule:
    """Build an uncalibrated rule from `model`'s parameters, with labels as column indices."""
    order = resolve_class_order(classes, class_ranks, model.class_order)
    return build_rule(
        model.rule,
        vars(model),
        len(classes),
        size=get_default_size(len(classes)) if model.size is None else model.size,
        class_weight=map_to_class_indices("class_weight", model.class_weight, classes),
        class_order=None if order is None else order.tolist(),
        random_state=seed,
    )

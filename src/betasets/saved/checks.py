"""The validation shared by the allowlists for R's and scikit-learn's models."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Bools


class UnsafeError(ValueError):
    """Stored data is not known to be safe, so it loads only with `trust=True`."""


def require_all(condition: Any, message: str) -> None:
    if not np.all(condition):
        raise UnsafeError(message)


def is_in_range(values: Any, start: Any, stop: Any) -> Any:
    """Mark the integers in [start, stop). Compiled code would truncate a non-integer."""
    return (start <= values) & (values < stop) & (values == np.floor(values))


def check_tree(
    is_split: Bools, children: list[Array], features: Array, n_features: Any, n_nodes: Any = None
) -> None:
    """Check that every traversal ends at a leaf. Nodes are on the last axis, indexed from 0."""
    n_nodes = is_split.shape[-1] if n_nodes is None else n_nodes
    require_all(n_nodes > 0, "a tree has no root")
    next_node, is_leaf = np.arange(is_split.shape[-1]) + 1, ~is_split
    for child in children:
        require_all(child.shape == features.shape == is_split.shape, "tree arrays differ in shape")
        require_all(is_in_range(child, next_node, n_nodes) | is_leaf, "child index is out of range")
    require_all(is_in_range(features, 0, n_features) | is_leaf, "feature index is out of range")


def iter_leaves(value: Any) -> Iterator[Any]:
    """Yield the non-container values of arbitrarily nested containers."""
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, np.ndarray | pd.Series):
        value = np.asarray(value).ravel().tolist()
    if isinstance(value, list | tuple | set | range):
        for item in value:
            yield from iter_leaves(item)
    else:
        yield value

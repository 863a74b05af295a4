"""Which scikit-learn objects an untrusted file may contain, and with what state.

skops itself allows scikit-learn's public estimators, and numpy's and scipy's ufuncs.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from betasets.saved.checks import check_tree, is_in_range, iter_leaves, require_all
from betasets.saved.r_allowlist import check_arguments

_SPLITTER_BASES = {"BaseCrossValidator", "BaseShuffleSplit", "_RepeatedSplits"}
# Subclasses of these may be restored from a state. Their constructors are not allowed, since an
# object constructed during prediction would bypass `check_contents`.
_ALLOWED_BASES = _SPLITTER_BASES | {
    *("BaseEstimator", "Kernel", "BaseLoss", "BaseLink", "BaseOptimizer", "make_column_selector"),
    *("_BaseScorer", "_MultimetricScorer", "_PassthroughScorer"),
    *("BinaryTree64", "DistanceMetric", "TreePredictor", "_CalibratedClassifier"),
    *("MetadataRequest", "MethodMetadataRequest"),
}
_MODULES = re.compile(r"(?!.*(test|mock|check|externals|build|experimental))sklearn(\.\w+)+")
# The public functions of these modules only compute numbers from arrays.
_FUNCTION_MODULES = re.compile(
    r"sklearn\.(metrics\.(_classification|_ranking|_regression|pairwise|cluster\..*)"
    r"|feature_selection\.(_univariate_selection|_mutual_info))"
)
# Other allowed names, each with the only skops loader that may build it.
_LOADER_BY_NAME = {
    "collections.defaultdict": "DefaultDictNode",
    "functools.partial": "PartialNode",
    "numpy.dtype": "DTypeNode",
    "numpy.number": "TypeNode",
    "numpy.mean": "FunctionNode",
    "sklearn._loss.link.Interval": "ObjectNode",
    "sklearn.impute._iterative._ImputerTriplet": "TupleNode",
    "sklearn.metrics._scorer.negative_likelihood_ratio": "FunctionNode",
    "sklearn.metrics._scorer.positive_likelihood_ratio": "FunctionNode",
    "sklearn.utils.validation.check_array": "FunctionNode",
    "sklearn.tree._tree.Tree": "TreeNode",
    "sklearn.utils._bunch.Bunch": "DictNode",
}
_RESPONSES = ("auto", "predict", "predict_proba", "predict_log_proba", "decision_function", "drop")


def is_allowed(name: str, loader: str) -> bool:
    """Return whether skops may build the object of qualified name `name` with `loader`."""
    module, _, attribute = name.rpartition(".")
    if module == "sklearn._loss._loss":
        return loader == "LossNode" and attribute.startswith("Cy")
    if name in _LOADER_BY_NAME or not _MODULES.fullmatch(module):
        return _LOADER_BY_NAME.get(name) == loader
    try:
        target = getattr(import_module(module), attribute)
    except ImportError, AttributeError:
        return False
    # The module may have imported it from anywhere.
    if getattr(target, "__module__", None) != module:
        return False
    if inspect.isfunction(target):
        is_public = not attribute.startswith("_")
        return loader == "FunctionNode" and is_public and bool(_FUNCTION_MODULES.fullmatch(module))
    base_names = _get_base_names(target)
    if loader == "TypeNode":
        # A repeated splitter stores the class that it repeats.
        return bool(base_names & _SPLITTER_BASES)
    # A PyFuncDistance stores its function where `check_contents` cannot inspect it.
    return loader == "ObjectNode" and bool(base_names & _ALLOWED_BASES) and "PyFunc" not in name


def _get_base_names(cls: Any) -> set[str]:
    return {base.__name__ for base in getattr(cls, "__mro__", ())}


def check_contents(root: Any) -> None:
    """Raise UnsafeError for a parameter that names code, or an index that is out of bounds."""
    for value in _iter_postorder(root, {}):
        state = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for name, item in state.items():
            _check_parameter(str(name), item)
        if sparse.issparse(value) and hasattr(value, "check_format"):
            value.check_format(full_check=True)
        if type(value).__module__.startswith("sklearn."):
            for base_name in _get_base_names(type(value)) & set(_BOUNDS_CHECKS):
                fitted_attribute, check = _BOUNDS_CHECKS[base_name]
                if hasattr(value, fitted_attribute):
                    check(value)


def _iter_postorder(value: Any, visited: dict[int, Any]) -> Iterator[Any]:
    """Yield each object reachable from `value`, after its children."""
    if id(value) in visited or isinstance(value, str | int | float | type | ModuleType):
        return
    visited[id(value)] = value
    children = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, dict):
        children += [*value, *value.values()]
    elif isinstance(value, list | tuple | set):
        children += value
    elif isinstance(value, partial):
        children += [value.func, value.args, value.keywords]
    elif isinstance(value, np.ndarray) and value.dtype == object:
        children += np.asarray(value).ravel().tolist()
    for child in children:
        yield from _iter_postorder(child, visited)
    yield value


def _check_parameter(name: str, value: Any) -> None:
    """Validate an attribute, or an entry of a search's grid."""
    if re.search(r"(stack|response|chain)_method_?$", name):
        are_allowed = (type(leaf) is str and leaf in _RESPONSES for leaf in iter_leaves(value))
        require_all(value is None or all(are_allowed), f"{name} is not a prediction method")
    elif name == "estimator_params":
        # An ensemble copies these attributes to each member, where they are not validated.
        require_all(not re.search("params|memory", " ".join(value)), f"{name} is not allowed")
    elif re.search(r"param_(grid|distributions)$", name):
        for grid in _iter_postorder(value, {}):
            for key, candidates in grid.items() if isinstance(grid, dict) else ():
                _check_candidates(str(key), candidates)


def _check_candidates(key: str, candidates: Any) -> None:
    """Validate the values that a search would assign to the parameter `key`."""
    *_, parent, name = ["", *key.split("__")]
    if name == "memory":
        require_all(all(x is None for x in iter_leaves(candidates)), f"{key} names a pickle cache")
    elif parent == "params":
        check_arguments({name: candidates})
    elif name == "params":
        for arguments in candidates:
            check_arguments(arguments or {})


def disable_caches(root: Any) -> None:
    """Clear each `memory` parameter, since `fit` would unpickle files from that directory."""
    for value in _iter_postorder(root, {}):
        if "memory" in getattr(value, "__dict__", ()):
            value.memory = None


def _check_tree(tree: Any) -> None:
    require_all(tree.node_count == tree.capacity, "a tree's node_count differs from its capacity")
    left, right = tree.children_left, tree.children_right
    check_tree(left != -1, [left, right], tree.feature, tree.n_features)


def _check_decision_tree(model: Any) -> None:
    require_all(model.tree_.n_features == model.n_features_in_, "n_features_in_ is inconsistent")


def _check_boosting(model: Any) -> None:
    trees = model.estimators_
    counts = {n for tree in trees.flat for n in (tree.tree_.n_features, tree.n_features_in_)}
    require_all(counts == {model.n_features_in_}, "n_features_in_ is inconsistent")
    baseline = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    require_all(baseline.shape[1:] == trees.shape[1:], "estimators_ does not match the classes")


def _check_histogram_boosting(model: Any) -> None:
    is_categorical = model._bin_mapper.is_categorical_
    n_features = len(is_categorical)
    require_all(n_features == model.n_features_in_, "n_features_in_ is inconsistent")
    for tree in iter_leaves(model._predictors):
        nodes, bitsets = tree.nodes, tree.raw_left_cat_bitsets
        is_split = nodes["is_leaf"] == 0
        check_tree(is_split, [nodes["left"], nodes["right"]], nodes["feature_idx"], n_features)
        splits = nodes[is_split & (nodes["is_categorical"] != 0)]
        has_bitset = (splits["bitset_idx"] < len(bitsets)) & (bitsets.shape[1] == 8)
        has_levels = has_bitset & (is_categorical[splits["feature_idx"]] != 0)
        require_all(has_levels, "a categorical split has no levels")


def _check_neighbor_tree(tree: Any) -> None:
    rows, indices, nodes, bounds, _, _, n_nodes, *_, metric, weights = tree.__getstate__()
    (n_rows, n_features), (_, vector, matrix, *_) = rows.shape, metric.__getstate__()
    n_bounds = 2 if "KDTree64" in _get_base_names(type(tree)) else 1
    is_valid_by_metric = {
        "SEuclideanDistance64": vector.shape == (n_features,),
        "MinkowskiDistance64": vector.shape in ((0,), (n_features,)),
        "MahalanobisDistance64": matrix.shape == (n_features, n_features),
        "HaversineDistance64": n_features == 2,
    }
    for condition in (
        len(indices) == n_rows and len(nodes) == n_nodes > 0,
        bounds.shape == (n_bounds, n_nodes, n_features),
        weights is None or len(weights) == n_rows,
        is_valid_by_metric.get(type(metric).__name__, True),
        is_in_range(indices, 0, n_rows),
        is_in_range(nodes["idx_start"], 0, nodes["idx_end"] + 1) & (nodes["idx_end"] <= n_rows),
        2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2 < n_nodes,
    ):
        require_all(condition, "a neighbour tree indexes outside its arrays")


def _check_neighbors(model: Any) -> None:
    if np.ndim(model._y) == 1:
        require_all(len(model._y) == model._fit_X.shape[0], "_y and _fit_X differ in length")
        require_all(is_in_range(model._y, 0, len(model.classes_)), "class index is out of range")


# By class or base class: an attribute that exists once it is fitted, and its check.
_BOUNDS_CHECKS: dict[str, tuple[str, Callable[[Any], None]]] = {
    "Tree": ("node_count", _check_tree),
    "BaseDecisionTree": ("tree_", _check_decision_tree),
    "BaseGradientBoosting": ("estimators_", _check_boosting),
    "BaseHistGradientBoosting": ("_predictors", _check_histogram_boosting),
    "BinaryTree64": ("data", _check_neighbor_tree),
    "KNeighborsClassifier": ("_y", _check_neighbors),
    "RadiusNeighborsClassifier": ("_y", _check_neighbors),
}

"""What a built-in R adapter may contain when it is loaded from an untrusted file."""

from numbers import Number
from typing import Any

import numpy as np

from betasets.learners.r.adapters import KKNN, SVM, RandomForest, Ranger
from betasets.learners.r.learner import Adapter
from betasets.saved.builtin_types import is_distribution
from betasets.saved.checks import check_tree, is_in_range, iter_leaves, require_all
from betasets.saved.r_format import Node, parse_rds, serialize_rds

# R evaluates a string as a formula or a function name in many arguments, such as `terms`,
# `contrasts`, `family` and `na.action`. So strings are allowed only as known labels or options.
_TEXT_ARGUMENTS = {
    *("kernel", "type", "method", "class.weights", "strata", "splitrule", "importance"),
    *("respect.unordered.factors", "always.split.variables", "type.multinomial", "type.logistic"),
}
_TEXT_ATTRIBUTES = {"names", "dimnames", "row.names", "levels", "labels"}
_NUMERIC_ATTRIBUTES = {"dim", "centres", "scales", "scaled:center", "scaled:scale", "s"}


def _get_scalar(model: Node, name: str) -> Any:
    require_all(len(model[name]) == 1, f"{name} is not a scalar")
    return model[name].get_numbers()[0].item()


def _check_lengths(model: Node, lengths: dict[str, Any]) -> None:
    for name, length in lengths.items():
        require_all(len(model[name].get_numbers()) == length, f"{name} must have length {length}")


def _check_random_forest(model: Node, adapter: Adapter) -> None:
    require_all(model["type"].get_strings() == ["classification"], "type is not classification")
    forest = model["forest"]
    n_trees, max_nodes, n_classes = (_get_scalar(forest, k) for k in ("ntree", "nrnodes", "nclass"))
    n_features = len(model["importance"].get_attribute("dimnames").get_items()[0])
    per_node = ("nodestatus", "bestvar", "nodepred", "xbestsplit")
    _check_lengths(forest, dict.fromkeys(per_node, n_trees * max_nodes))
    _check_lengths(forest, {"ndbigtree": n_trees, "ncat": n_features})
    _check_lengths(forest, {"cutoff": n_classes, "pid": n_classes})
    shape = forest["treemap"].get_attribute("dim").get_numbers().tolist()
    require_all(shape == [max_nodes, 2, n_trees], f"treemap has the invalid shape {shape}")
    # randomForest validates the level counts against a data.frame, but not against a matrix.
    max_levels = 53 if adapter.encoder_.factor_indices else 1
    n_levels, n_nodes = forest["ncat"].get_numbers(), forest["ndbigtree"].get_numbers()[:, None]
    require_all(is_in_range(n_levels, 1, max_levels + 1), "ncat is out of range")
    require_all(is_in_range(n_nodes, 1, max_nodes + 1), "ndbigtree is out of range")

    status, features, votes, _ = (forest[k].get_numbers().reshape(-1, shape[0]) for k in per_node)
    children = forest["treemap"].get_numbers().reshape(shape[::-1]) - 1
    is_used = np.arange(max_nodes) < n_nodes
    is_split, is_leaf = is_used & (status != -1), is_used & (status == -1)
    check_tree(is_split, [children[:, 0], children[:, 1]], features - 1, n_features, n_nodes)
    require_all(is_in_range(votes, 1, n_classes + 1) | ~is_leaf, "nodepred is out of range")


def _check_ranger(model: Node, adapter: Adapter) -> None:
    forest = model["forest"]
    require_all(forest["treetype"].get_strings() == ["Probability estimation"], "invalid treetype")
    # ranger would treat the forest as a legacy one, and renumber its features.
    is_legacy = any(name.startswith("dependent") for name in forest.names)
    require_all(not is_legacy, "the forest has ranger's legacy format")
    n_features, n_classes = len(forest["independent.variable.names"]), len(forest["class.values"])
    _check_lengths(forest, {"is.ordered": n_features})
    per_tree = ("child.nodeIDs", "split.varIDs", "split.values", "terminal.class.counts")
    counts = {_get_scalar(model, "num.trees"), _get_scalar(forest, "num.trees")}
    counts |= {len(forest[name]) for name in per_tree}
    require_all(len(counts) == 1, "num.trees does not match the number of trees")
    trees = zip(*(forest[name].get_items() for name in per_tree), strict=True)
    for children, features, values, class_counts in trees:
        left, right, *missing_children = (child.get_numbers() for child in children.get_items())
        require_all(len(left) == len(values) == len(class_counts), "tree arrays differ in shape")
        missing_children = [np.where(child == 0, left, child) for child in missing_children]
        is_split = (left != 0) | (right != 0)
        check_tree(is_split, [left, right, *missing_children], features.get_numbers(), n_features)
        require_all(max(map(len, class_counts.get_items())) <= n_classes, "too many class counts")


def _check_svm(model: Node, adapter: Adapter) -> None:
    n_classes, n_vectors = _get_scalar(model, "nclasses"), _get_scalar(model, "tot.nSV")
    pair_lengths = dict.fromkeys(("rho", "probA", "probB"), n_classes * (n_classes - 1) / 2)
    _check_lengths(model, pair_lengths | {"labels": n_classes, "nSV": n_classes})
    _check_lengths(model, {"coefs": n_vectors * (n_classes - 1)})
    _check_lengths(model, dict.fromkeys(("degree", "gamma", "coef0"), 1))
    counts, shape = model["nSV"].get_numbers(), model["SV"].get_attribute("dim").get_numbers()
    require_all(is_in_range(counts, 0, n_vectors + 1), "nSV is out of range")
    require_all(len(shape) == 2 and counts.sum() == n_vectors == shape[0], "SV does not match nSV")
    for name, n_options in (("type", 2), ("kernel", 4), ("sparse", 1), ("compprob", 2)):
        require_all(_get_scalar(model, name) in range(n_options), f"{name} is out of range")


# The other models are indexed only by R code, or their scripts validate the arrays.
_BOUNDS_CHECKS = {RandomForest: _check_random_forest, Ranger: _check_ranger, SVM: _check_svm}


def sanitize_adapter(adapter: Adapter) -> None:
    """Remove everything that R could execute from `adapter`, or raise UnsafeError."""
    # kknn.R has its own allowlist of arguments and contrasts.
    if type(adapter) is not KKNN:
        check_arguments(adapter.params or {})
    if hasattr(adapter, "model_"):
        adapter.code_ = None
        # R loads each package that is named here.
        versions = adapter.r_versions_
        adapter.r_versions_ = {k: versions[k] for k in ("R", adapter.package) if k in versions}
        if adapter.model_ is not None:
            adapter.model_ = _sanitize_model(adapter.model_, adapter)


def check_arguments(arguments: dict[str, Any]) -> None:
    """Reject a non-numeric R argument, unless it is known to be a label or an option."""
    for name, value in arguments.items():
        are_numeric = (
            leaf is None or isinstance(leaf, Number | np.bool_) or is_distribution(leaf)
            for leaf in iter_leaves(value)
        )
        require_all(name in _TEXT_ARGUMENTS or all(are_numeric), f"R could evaluate {name} as code")


def _sanitize_model(content: bytes, adapter: Adapter) -> bytes:
    header, model = parse_rds(content)
    for node in model.iter_nodes():
        # A class selects the methods that R runs. The adapter's script sets its own.
        node.attributes.pop("class", None)
        for name, value in node.attributes.items():
            is_numeric = name in _NUMERIC_ATTRIBUTES and not value.has_text
            require_all(name in _TEXT_ATTRIBUTES or is_numeric, f"attribute {name} is not allowed")
    content = serialize_rds(header, model)
    for name, value in zip(model.names, model.get_items(), strict=True):
        is_allowed = name in type(adapter).text_fields or not value.has_text
        require_all(is_allowed, f"R could evaluate {name} as code")
    if type(adapter) in _BOUNDS_CHECKS:
        _BOUNDS_CHECKS[type(adapter)](model, adapter)
    return content

"""Forests of scikit-learn's trees, stored in arrays whose size does not grow with n_classes."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.utils import check_array, check_random_state, gen_batches

from betasets._base.arrays import Bools, Floats, Ints
from betasets.data.table import Rows
from betasets.learners.strong.base import BATCH_ROWS, MatrixClassifier
from betasets.learners.strong.scaling import Scaler

# The share of votes added uniformly to the classes, so that no probability is zero.
SMOOTHING = 0.03
MAX_TREE_ROWS = 15_000


class TreeEnsemble(MatrixClassifier):
    """Base class of the ensembles that concatenate the nodes of all their trees.

    Attributes
    ----------
    roots_ : ndarray of shape (n_trees,)
        The index of each tree's root node.
    children_ : ndarray of shape (n_nodes, 2)
        The indices of each node's left and right child; −1 for a leaf.
    features_, thresholds_ : ndarray of shape (n_nodes,)
        Each node's split. A value above the threshold goes to the right child.
    """

    roots_: Ints
    children_: Ints
    features_: Ints
    thresholds_: Floats

    def _find_leaves(self, X: Floats, rows: Ints, nodes: Ints) -> Ints:
        """Return the leaf that row `rows[i]` of `X` reaches from node `nodes[i]`, for each i."""
        leaves, flat_X, children = nodes.copy(), X.ravel(), self.children_.ravel()
        active, offsets = np.arange(len(rows)), rows * X.shape[1]
        while len(active):
            # A leaf's feature is a placeholder, which may be negative.
            values = flat_X.take(offsets + self.features_.take(nodes), mode="clip")
            next_nodes = children.take(2 * nodes + (values > self.thresholds_.take(nodes)))
            leaves[active] = nodes
            # Only a step to a higher index counts, so a crafted model file cannot cause a loop.
            moved = np.flatnonzero(next_nodes > nodes)
            active, nodes, offsets = active.take(moved), next_nodes.take(moved), offsets.take(moved)
        return leaves


class Forest(TreeEnsemble):
    """Extra trees or a random forest, on bootstrap samples of at most 15,000 rows.

    Parameters
    ----------
    splitter : {"random", "best"}, default="random"
        "random" gives extra trees, and "best" a random forest.
    n_trees : int, default=150
        The number of trees.
    random_state : int, default=None
        Seeds the bootstrap samples and the splits.

    Notes
    -----
    scikit-learn's forests store n_classes numbers per node, over 100 MB for a thousand rows of a
    hundred classes. Here a leaf stores only the classes that reached it.

    Examples
    --------
    >>> Forest(random_state=0).fit([[0], [1], [5], [6]], list("aabb")).predict([[0.5]]).tolist()
    ['a']
    """

    scaler_: Scaler
    seeds_: Ints
    # The CSR matrix of class shares by node: its index pointer, column indices and data.
    leaf_indptr_: Ints
    leaf_classes_: Ints
    leaf_probabilities_: Floats

    def __init__(
        self, splitter: str = "random", n_trees: int = 150, random_state: int | None = None
    ) -> None:
        self.splitter = splitter
        self.n_trees = n_trees
        self.random_state = random_state

    def fit_held_out(
        self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Floats | None:
        """Fit the forest, and return its out-of-bag probabilities.

        Parameters
        ----------
        X, y, sample_weight : array-like
            As for `fit`.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes) or None
            None if a weight is zero. The forest is then not fitted.
        """
        if sample_weight is not None and not np.all(sample_weight):
            return None
        self.fit(X, y, sample_weight)
        X = check_array(X, dtype=np.float64)
        out_of_bag = np.column_stack([_draw_counts(seed, len(X)) == 0 for seed in self.seeds_])
        batches = gen_batches(len(X), BATCH_ROWS)
        return np.concatenate([self._average_votes(X[rows], out_of_bag[rows]) for rows in batches])

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        from sklearn.tree import DecisionTreeClassifier

        rng = check_random_state(self.random_state)
        # Best splits depend only on order, which ranks preserve in single precision.
        self.scaler_ = Scaler(ranks=self.splitter == "best").fit(X)
        self.seeds_ = rng.randint(2**31 - 1, size=self.n_trees)
        X = np.asfortranarray(self.scaler_.transform(X), dtype=np.float32)
        cart = DecisionTreeClassifier(splitter=self.splitter, max_features="sqrt", random_state=rng)
        roots, children, features, thresholds, leaves = [0], [], [], [], []
        for seed in self.seeds_:
            tree_weights = weights * _draw_counts(seed, len(X))
            with config_context(skip_parameter_validation=True):
                tree = cart.fit(X, codes, tree_weights, check_input=False).tree_
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(np.where(pairs < 0, -1, pairs + roots[-1]).astype(np.int32))
            features.append(tree.feature.astype(np.int32))
            thresholds.append(tree.threshold.astype(np.float32))
            nodes, classes = np.nonzero((tree.value[:, 0] > 0) & (pairs[:, :1] < 0))
            leaves.append((nodes + roots[-1], classes, tree.value[nodes, 0, classes]))
            roots.append(roots[-1] + tree.node_count)
        self.roots_, self.children_ = np.array(roots[:-1]), np.concatenate(children)
        self.features_, self.thresholds_ = np.concatenate(features), np.concatenate(thresholds)
        nodes, classes, shares = map(np.concatenate, zip(*leaves, strict=True))
        self.leaf_indptr_ = nodes.searchsorted(np.arange(roots[-1] + 1)).astype(np.int32)
        self.leaf_classes_ = classes.astype(np.int32)
        self.leaf_probabilities_ = shares.astype(np.float32)

    def _compute_logits(self, X: Floats) -> Floats:
        return np.log(self._average_votes(X, np.ones((len(X), len(self.roots_)), dtype=bool)))

    def _average_votes(self, X: Floats, tree_mask: Bools) -> Floats:
        """Return (n, K) probabilities, from the trees that `tree_mask` (n, n_trees) selects."""
        rows, trees = np.nonzero(tree_mask)
        X = self.scaler_.transform(X).astype(np.float32)
        leaves = self._find_leaves(X, rows, self.roots_[trees])
        counts = self.leaf_indptr_[leaves + 1] - self.leaf_indptr_[leaves]
        offsets = self.leaf_indptr_[leaves] - (np.cumsum(counts) - counts)
        entries = np.repeat(offsets, counts) + np.arange(counts.sum())
        n_classes = len(self.class_indices_)
        bins = np.repeat(rows, counts) * n_classes + self.leaf_classes_[entries]
        votes = np.bincount(bins, self.leaf_probabilities_[entries], len(X) * n_classes)
        n_trees = np.maximum(tree_mask.sum(axis=1, keepdims=True), 1)
        smoothed = votes.reshape(len(X), -1) / n_trees + SMOOTHING / n_classes
        return np.asarray(smoothed / smoothed.sum(axis=1, keepdims=True))


def _draw_counts(seed: int, n_rows: int) -> Ints:
    """Return how often each row occurs in the bootstrap sample of `seed`."""
    indices = np.random.default_rng(seed).integers(n_rows, size=min(n_rows, MAX_TREE_ROWS))
    return np.bincount(indices, minlength=n_rows)

"""scikit-learn's gradient-boosted trees, stored as plain arrays."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.utils import gen_batches

from betasets._base.arrays import Array, Floats, Ints
from betasets.learners.strong.forest import TreeEnsemble

_BATCH_ROW_TREE_PAIRS = 2**17


class BoostedTrees(TreeEnsemble):
    """`HistGradientBoostingClassifier`, with n_rows / 600 leaves per tree, from 6 to 24.

    Parameters
    ----------
    n_rounds : int, default=100
        The number of boosting rounds. The learning rate is min(10 / `n_rounds`, 0.3).
    random_state : int, default=None
        Seeds the subsampling of features.

    Examples
    --------
    >>> X, y = [[0], [1]] * 10, ["a", "b"] * 10
    >>> BoostedTrees(n_rounds=5).fit(X, y).predict([[0.2]]).tolist()
    ['a']
    """

    baseline_: Floats
    values_: Floats

    def __init__(self, n_rounds: int = 100, random_state: int | None = None) -> None:
        self.n_rounds = n_rounds
        self.random_state = random_state

    @classmethod
    def from_nodes(
        cls, trees: Sequence[Array], baseline: Floats, classes: Array, n_features: int
    ) -> Self:
        """Build a fitted model from scikit-learn's node arrays, as saved format 1 stores them.

        Parameters
        ----------
        trees : sequence of structured arrays
            Each tree's nodes, ordered by round. A round has one tree per element of `baseline`.
        baseline : ndarray
            The initial logits.
        classes : ndarray of shape (n_classes,)
            The sorted labels.
        n_features : int
            The number of training columns.

        Returns
        -------
        model : BoostedTrees
            The fitted model.
        """
        model = cls(len(trees) // baseline.size)
        model.classes_, model.class_indices_ = classes, np.arange(len(classes))
        model.n_features_in_ = n_features
        model._store_trees(trees, baseline)
        return model

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier

        booster = HistGradientBoostingClassifier(
            max_iter=self.n_rounds,
            learning_rate=min(10 / self.n_rounds, 0.3),
            max_leaf_nodes=min(max(len(X) // 600, 6), 24),
            min_samples_leaf=10,
            max_features=0.3,
            # Without it, the near-zero Hessian of a rare class makes its leaf values diverge.
            l2_regularization=1.0,
            max_bins=63,
            # Its stratified validation split would reject a class of one row.
            early_stopping=False,
            random_state=self.random_state,
        ).fit(X, codes, weights if np.ptp(weights) else None)
        trees = [tree.nodes for round_trees in booster._predictors for tree in round_trees]
        self._store_trees(trees, booster._baseline_prediction)

    def _store_trees(self, trees: Sequence[Array], baseline: Floats) -> None:
        nodes, node_counts = np.concatenate(trees), [len(tree) for tree in trees]
        self.baseline_, self.roots_ = baseline.ravel(), np.cumsum([0, *node_counts[:-1]])
        offsets = np.repeat(self.roots_, node_counts)[:, None]
        children = np.column_stack([nodes["left"], nodes["right"]]) + offsets
        self.children_ = np.where(nodes["is_leaf"][:, None], -1, children).astype(np.int32)
        self.features_ = nodes["feature_idx"].astype(np.int32)
        self.thresholds_, self.values_ = nodes["num_threshold"].copy(), nodes["value"].copy()

    def _compute_logits(self, X: Floats) -> Floats:
        n_trees, logits = len(self.roots_), np.empty((len(X), len(self.baseline_)))
        for batch in gen_batches(len(X), max(_BATCH_ROW_TREE_PAIRS // n_trees, 1)):
            n_rows = len(X[batch])
            rows, roots = np.repeat(np.arange(n_rows), n_trees), np.tile(self.roots_, n_rows)
            values = self.values_[self._find_leaves(X[batch], rows, roots)]
            logits[batch] = values.reshape(n_rows, -1, logits.shape[1]).sum(axis=1) + self.baseline_
        return self._pad_binary_logits(logits)

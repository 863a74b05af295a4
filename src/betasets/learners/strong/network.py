"""scikit-learn's multilayer perceptron, stored as plain arrays."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from betasets._base.arrays import Floats, Ints
from betasets.learners.strong.base import MatrixClassifier
from betasets.learners.strong.scaling import Scaler

# Each rate is used for an equal share of the epochs.
LEARNING_RATES = (0.008, 0.005, 0.002, 0.0003)
MAX_EPOCHS = 80
MAX_ROWS_OVER_EPOCHS = 800_000


class Network(MatrixClassifier):
    """`MLPClassifier` with three layers of 128 units, trained by Adam with a decreasing rate.

    Parameters
    ----------
    random_state : int, default=None
        Seeds the initial weights and the batches.

    Examples
    --------
    >>> Network(random_state=0).fit([[0], [1], [5], [6]], list("aabb")).predict([[0.5]]).tolist()
    ['a']
    """

    relative_cost = 1.5
    scaler_: Scaler
    layers_: list[Floats]
    biases_: list[Floats]

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        from sklearn.neural_network import MLPClassifier

        self.scaler_ = Scaler().fit(X)
        X = self.scaler_.transform(X).astype(np.float32)
        n_epochs = min(MAX_ROWS_OVER_EPOCHS // len(X), MAX_EPOCHS)
        network = MLPClassifier(
            hidden_layer_sizes=(128, 128, 128),
            alpha=0.06,
            batch_size=min(256, len(X)),
            max_iter=max(n_epochs // len(LEARNING_RATES), 1),
            n_iter_no_change=MAX_EPOCHS,
            warm_start=True,
            random_state=check_random_state(self.random_state),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for learning_rate in LEARNING_RATES:
                network.set_params(learning_rate_init=learning_rate)
                network.fit(X, codes, weights.astype(np.float32) if np.ptp(weights) else None)
        self.layers_, self.biases_ = network.coefs_, network.intercepts_

    def _compute_logits(self, X: Floats) -> Floats:
        activations = self.scaler_.transform(X)
        for layer, bias in zip(self.layers_, self.biases_, strict=True):
            outputs = activations @ layer + bias
            activations = np.maximum(outputs, 0)
        return self._pad_binary_logits(outputs)

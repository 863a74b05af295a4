"""The losses: the paper's convex φ, and the softmax, each with the link that minimises it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_softmax

from betasets._base.arrays import Floats, Ints
from betasets.ensemble import links
from betasets.ensemble.links import compressed_logit, inverse_compressed_logit

type Elementwise = Callable[[Floats], Floats]

_EPSILON = 1e-6


class Objective:
    """The interface of a loss."""

    has_temperature: ClassVar[bool] = False
    name: str
    # From a learner's (n, K) probabilities to the scale on which they are averaged.
    link: Elementwise

    def compute_loss_gradient(self, scores: Floats, class_codes: Ints) -> tuple[Floats, Floats]:
        """Return the (n,) losses of (n, K) scores, and their (n, K) gradient."""
        raise NotImplementedError

    def normalize_scores(self, scores: Floats) -> Floats:
        """Put combined scores on a scale on which one threshold applies to every row."""
        return scores

    def to_probabilities(self, scores: Floats) -> Floats:
        """Convert normalised (n, K) scores to probabilities."""
        raise NotImplementedError

    def mean(self, scores: Floats, class_codes: Ints, row_weights: Floats | None = None) -> float:
        """Compute the empirical φ-risk of Eq. 7.

        Parameters
        ----------
        scores : ndarray of shape (n, K)
            The scores f.
        class_codes : ndarray of shape (n,)
            Each row's true column.
        row_weights : ndarray of shape (n,), default=None
            The weights of the mean.

        Returns
        -------
        float
            The mean loss.
        """
        losses, _ = self.compute_loss_gradient(scores, class_codes)
        return float(np.average(losses, weights=row_weights))


@dataclass(frozen=True)
class SoftmaxLoss(Objective):
    """The log loss of a softmax over a non-negative combination of log-probabilities.

    The coefficients need not sum to one: their sum is the inverse of a temperature.
    """

    name: str = "softmax"
    has_temperature = True

    def link(self, probabilities: Floats) -> Floats:
        floor = min(1e-3, 0.01 / probabilities.shape[-1])
        logs = np.log(np.maximum(probabilities, links.MIN_PROBABILITY))
        return links.compress_tails(logs, -float(np.log(floor)))

    def compute_loss_gradient(self, scores: Floats, class_codes: Ints) -> tuple[Floats, Floats]:
        true_cells = np.arange(len(scores)), class_codes
        shifted = scores - scores.max(axis=1, keepdims=True)
        gradient = np.exp(shifted)
        totals = gradient.sum(axis=1)
        gradient /= totals[:, None]
        gradient[true_cells] -= 1
        return np.log(totals) - shifted[true_cells], gradient

    def normalize_scores(self, scores: Floats) -> Floats:
        return log_softmax(scores, axis=1) if len(scores) else scores

    def to_probabilities(self, scores: Floats) -> Floats:
        return np.exp(scores)


@dataclass(frozen=True)
class NumericalDerivative:
    """The derivative of `function`, by central differences."""

    function: Elementwise

    def __call__(self, x: Floats) -> Floats:
        return (self.function(x + _EPSILON) - self.function(x - _EPSILON)) / (2 * _EPSILON)


@dataclass(frozen=True)
class Loss(Objective):
    """A convex φ, for the risk Σ_k φ(Z_k f_k) with Z_k = +1 for the true class and −1 otherwise.

    Parameters
    ----------
    phi : callable
        φ, applied to each element of an array.
    link : callable
        From a probability to a score; strictly increasing, and finite on all of [0, 1].
        It should be the score that minimises p·φ(f) + (1 − p)·φ(−f).
    derivative : callable, default=None
        φ′. By default it is approximated by central differences.
    inverse_link : callable, default=None
        The inverse of `link`. By default it is interpolated.
    name : str, default="custom"
        The name that summaries show.

    Raises
    ------
    ValueError
        If `link` is not finite and strictly increasing, or φ violates Proposition 9.

    Examples
    --------
    >>> squared_hinge = Loss(lambda x: np.maximum(1 - x, 0) ** 2, link=lambda p: 2 * p - 1)
    >>> squared_hinge.mean(np.array([[1.0, 0.0]]), np.array([0]))
    1.0
    """

    phi: Elementwise
    link: Elementwise
    derivative: Elementwise = None  # type: ignore[assignment]
    inverse_link: Elementwise | None = None
    name: str = "custom"

    def __post_init__(self) -> None:
        if self.derivative is None:
            object.__setattr__(self, "derivative", NumericalDerivative(self.phi))
        self._check_proposition_9()

    def compute_loss_gradient(self, scores: Floats, class_codes: Ints) -> tuple[Floats, Floats]:
        true_cells = np.arange(len(scores)), class_codes
        margins = -scores
        margins[true_cells] *= -1
        gradient = -self.derivative(margins)
        gradient[true_cells] *= -1
        return self.phi(margins).sum(axis=1), gradient

    def to_probabilities(self, scores: Floats) -> Floats:
        if self.inverse_link is None:
            grid = expit(np.linspace(-30, 30, 20_001))
            binary = np.interp(scores, self.link(grid), grid)
        else:
            binary = self.inverse_link(scores)
        # The K binary problems do not sum to one by themselves.
        binary = np.maximum(binary, np.finfo(np.float64).tiny)
        return binary / binary.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _check_proposition_9(self) -> None:
        with np.errstate(all="ignore"):
            scores = np.asarray(self.link(np.linspace(0, 1, 201)), dtype=np.float64)
        if not np.isfinite(scores).all():
            problem = f"link must be finite on [0, 1]; got {scores[0]} at 0 and {scores[-1]} at 1."
            raise ValueError(f"{problem} For a logit, use {links.__name__}.compressed_logit.")
        if not (np.diff(scores) > 0).all():
            raise ValueError("link must be strictly increasing, to preserve the labels' order.")
        slopes = self.derivative(scores[1:-1])
        numerical_slopes = NumericalDerivative(self.phi)(scores[1:-1])
        is_consistent = np.allclose(slopes, numerical_slopes, rtol=1e-3, atol=1e-5)
        if (np.diff(slopes) < -1e-7).any() or not is_consistent:
            raise ValueError("phi must be convex, and derivative must be the derivative of phi.")
        near_zero = self.derivative(np.array([0.05, 0.0, -0.05]))
        if not (near_zero < 0).all() or near_zero[0] - near_zero[2] < 1e-7:
            raise ValueError(
                "This loss cannot be calibrated for sets (Proposition 9): φ′(−f)/(φ′(f) + φ′(−f)) "
                "must take every value in (0, 1), so φ must be decreasing and strictly convex "
                "around 0. The hinge loss is not."
            )


def _boosting_phi(x: Floats) -> Floats:
    return np.exp(-x)


def _boosting_slope(x: Floats) -> Floats:
    return -np.exp(-x)


def _half_logit(probabilities: Floats) -> Floats:
    return compressed_logit(probabilities) / 2


def _inverse_half_logit(scores: Floats) -> Floats:
    return inverse_compressed_logit(2 * scores)


def _logistic_phi(x: Floats) -> Floats:
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(-x, 0)


def _logistic_slope(x: Floats) -> Floats:
    return -expit(-x)  # type: ignore[no-any-return]


def _squared_phi(x: Floats) -> Floats:
    return (1 - x) ** 2


def _squared_slope(x: Floats) -> Floats:
    return 2 * (x - 1)


def _linear_link(probabilities: Floats) -> Floats:
    return 2 * probabilities - 1


def _inverse_linear_link(scores: Floats) -> Floats:
    return (scores + 1) / 2


LOSSES: dict[str, Objective] = {
    "boosting": Loss(_boosting_phi, _half_logit, _boosting_slope, _inverse_half_logit, "boosting"),
    "logistic": Loss(
        _logistic_phi, compressed_logit, _logistic_slope, inverse_compressed_logit, "logistic"
    ),
    "squared": Loss(_squared_phi, _linear_link, _squared_slope, _inverse_linear_link, "squared"),
    "softmax": SoftmaxLoss(),
}


def resolve_loss(loss: str | Objective) -> Objective:
    """Look up a loss by name, or return it if it is already a loss."""
    if isinstance(loss, Objective):
        return loss
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    hint = " The hinge cannot be calibrated for sets (Proposition 9)." if loss == "hinge" else ""
    raise ValueError(f"loss must be 'auto', one of {list(LOSSES)} or a Loss; got {loss!r}.{hint}")

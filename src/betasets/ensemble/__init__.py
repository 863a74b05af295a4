"""The super learner: out-of-fold scores, convex losses, and the weights that minimise them."""

from betasets.ensemble.linear import LinearMinimizer
from betasets.ensemble.losses import LOSSES, Loss
from betasets.ensemble.super_learner import SuperLearner
from betasets.ensemble.weights import solve_weights

__all__ = ["LOSSES", "LinearMinimizer", "Loss", "SuperLearner", "solve_weights"]

"""The members of `SuperLearner(learners="strong")`. None of them needs R."""

from betasets.learners.strong.boosting import BoostedTrees
from betasets.learners.strong.counts import Logistic, NaiveBayes
from betasets.learners.strong.forest import Forest
from betasets.learners.strong.gaussian import LinearDiscriminant, QuadraticDiscriminant
from betasets.learners.strong.hull import LocalHull
from betasets.learners.strong.kernel import KernelDiscriminant, KernelRidge
from betasets.learners.strong.metric import Metric
from betasets.learners.strong.network import Network

__all__ = [
    "BoostedTrees",
    "Forest",
    "KernelDiscriminant",
    "KernelRidge",
    "LinearDiscriminant",
    "LocalHull",
    "Logistic",
    "Metric",
    "NaiveBayes",
    "Network",
    "QuadraticDiscriminant",
]

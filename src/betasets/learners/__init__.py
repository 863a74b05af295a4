"""Classifiers for the super learner's library: R's own models, on any table."""

from typing import TYPE_CHECKING

from betasets.learners.encoded import Encoded as Encoded
from betasets.learners.r.adapters import ADAPTERS
from betasets.learners.r.frameworks import Caret as Caret
from betasets.learners.r.frameworks import Mlr3 as Mlr3
from betasets.learners.r.frameworks import Tidymodels as Tidymodels
from betasets.learners.r.learner import RLearner as RLearner
from betasets.learners.r.model import RModel as RModel

if TYPE_CHECKING:
    from betasets.learners.r.adapters import *  # noqa: F403
else:
    _ADAPTER_CLASSES = {adapter.__name__: adapter for adapter in ADAPTERS.values()}
    globals().update(_ADAPTER_CLASSES)
    __all__ = ["Caret", "Encoded", "Mlr3", "RLearner", "RModel", "Tidymodels", *_ADAPTER_CLASSES]

"""The named libraries of learners."""

from collections.abc import Callable
from dataclasses import dataclass

from betasets.errors import LearnerWarning
from betasets.learners.base import Estimator
from betasets.learners.r.adapters import KKNN, SVM, Polyclass, RandomForest
from betasets.learners.strong import library as strong
from betasets.learners.strong.library import DataShape, LearnerRegistry
from betasets.workers import relay_warning

# The cost of svm grows with the squares of the rows and of the classes.
_PAPER_SLOW_ROWS, _PAPER_SLOW_CLASSES = 20_000, 400
_PAPER_MAX_ROWS = 100_000


@dataclass(frozen=True)
class Library:
    """A named library. An adaptive one suits its members and its folds to the data, silently."""

    select_members: Callable[[DataShape], LearnerRegistry]
    loss: str
    is_adaptive: bool

    def list_members(self, n_rows: int, n_features: int, K: int) -> list[tuple[str, Estimator]]:
        """List the named learners for `n_features` encoded columns and K classes."""
        return list(self.select_members(DataShape(n_rows, n_features, K)).members.items())


def _select_paper_members(shape: DataShape) -> LearnerRegistry:
    n, K = shape.n_rows, shape.n_classes
    library, hint = 'learners="paper"', 'Use "auto" or "strong" for such data.'
    if n > _PAPER_MAX_ROWS:
        raise ValueError(f"{library} takes at most {_PAPER_MAX_ROWS:,} rows; got {n:,}. {hint}")
    if n > _PAPER_SLOW_ROWS or K > _PAPER_SLOW_CLASSES:
        message = f"{library} needs many minutes for {n:,} rows of {K} classes. {hint}"
        relay_warning(message, LearnerWarning)
    adapters = RandomForest, Polyclass, SVM, KKNN
    return LearnerRegistry({adapter.short_name: adapter() for adapter in adapters})


def _select_auto_members(shape: DataShape) -> LearnerRegistry:
    """Add each R learner to the strong library where it costs no more than the slowest member."""
    n, p, K = shape.n_rows, shape.n_features, shape.n_classes
    # randomForest tries many subsets of a factor's levels at each split.
    forest_width = p + 5 * shape.n_levels
    candidates = [
        (RandomForest(ntree=300), n <= 5000 and K <= 200 and forest_width <= max(100, 100_000 / n)),
        (SVM(), n <= 3000 and K <= 50 and n * p <= 50_000),
        (KKNN(), n <= 5000 and p <= 100),
        (Polyclass(), n <= 500 and n * p * K <= 20_000),
    ]
    registry = strong.select_strong_members(shape)
    for learner, is_fast in candidates:
        registry.members[learner.short_name] = learner
        if not is_fast or shape.n_dense_features is not None:
            registry.exclude_member(learner.short_name, strong.format_cost_reason(n, p, K))
    if RandomForest.short_name in registry.members:
        del registry.members["random_forest"]
    return registry


LIBRARIES = {
    "auto": Library(_select_auto_members, "softmax", is_adaptive=True),
    "paper": Library(_select_paper_members, "boosting", is_adaptive=False),
    "strong": Library(strong.select_strong_members, "softmax", is_adaptive=True),
}

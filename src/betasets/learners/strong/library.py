"""Selection of the strong library's members from the shape of the training data."""

from dataclasses import dataclass, field
from typing import Any

from sklearn.base import clone

from betasets.learners.strong.boosting import BoostedTrees
from betasets.learners.strong.counts import Logistic, NaiveBayes
from betasets.learners.strong.forest import MAX_TREE_ROWS, Forest
from betasets.learners.strong.gaussian import LinearDiscriminant, QuadraticDiscriminant
from betasets.learners.strong.hull import LocalHull
from betasets.learners.strong.kernel import KernelDiscriminant, KernelRidge
from betasets.learners.strong.metric import Metric
from betasets.learners.strong.network import Network

MAX_EXACT_KERNEL_ROWS = 4000
N_NYSTROM_CENTRES = 2000
LARGE_ROW_COUNT = 2000
LARGE_CLASS_COUNT = 100
LOW_COST_SAMPLE_ROWS = 400


@dataclass(frozen=True)
class DataShape:
    """The dimensions of the encoded training data.

    Attributes
    ----------
    n_rows, n_features, n_classes : int
        `n_features` counts the columns after one-hot encoding.
    n_levels : int
        The number of those columns that encode a category's level.
    n_dense_features : int or None
        For a wide table, the number of columns passed to the members that need dense input.
        None if the table is not wide.
    """

    n_rows: int
    n_features: int
    n_classes: int
    n_levels: int = 0
    n_dense_features: int | None = None


@dataclass
class LearnerRegistry:
    """The unfitted `members` by name, and in `left_out` the reason for each exclusion."""

    members: dict[str, Any] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def exclude_member(self, name: str, reason: str) -> None:
        """Move `name` to `left_out`. A member that is already excluded keeps its first reason."""
        if name in self.members:
            del self.members[name]
            self.left_out[name] = reason


def select_strong_members(shape: DataShape) -> LearnerRegistry:
    """Build the strong library, and exclude the members that do not suit `shape`.

    >>> list(select_strong_members(DataShape(1000, 64, 100)).left_out)
    ['network', 'boosted_trees']
    """
    n, K = shape.n_rows, shape.n_classes
    p = shape.n_features if shape.n_dense_features is None else shape.n_dense_features
    registry = LearnerRegistry(_build_members(n, K))
    exclude_member = registry.exclude_member
    if not p:
        for name, member in list(registry.members.items()):
            if not member.accepts_sparse:
                exclude_member(name, "no column is filled often enough for it")
    if n > MAX_EXACT_KERNEL_ROWS:
        exclude_member("kernel_discriminant", f"it takes at most {MAX_EXACT_KERNEL_ROWS:,} rows")
    if n < LARGE_ROW_COUNT:
        exclude_member("network", f"it needs {LARGE_ROW_COUNT:,} rows")
    # Boosting grows one tree per class per round, on that class's rows against the rest.
    if n < (min_rows := max(500, 50 * K)):
        exclude_member("boosted_trees", f"it needs {min_rows:,} rows for {K} classes")
    if K > 50 or p * K > (400 if n < LARGE_ROW_COUNT else 10_000):
        exclude_member("boosted_trees", format_cost_reason(n, p, K))
    if shape.n_features * K > 5_000_000:
        exclude_member("logistic", format_cost_reason(n, shape.n_features, K))
    return registry


def clone_low_cost(member: Any) -> Any:
    """Clone `member` with cheaper parameters, accurate enough to estimate its weight.

    The clone keeps a third of the trees, which is also the share that votes out of bag.
    """
    params = member.get_params()
    overrides = {name: params[name] // 3 for name in ("n_trees", "n_rounds") if name in params}
    if "metric__sample_rows" in params:
        overrides["metric__sample_rows"] = LOW_COST_SAMPLE_ROWS
    return clone(member).set_params(**overrides)


def format_cost_reason(n_rows: int, n_features: int, n_classes: int) -> str:
    """Format the reason for excluding a member because of its running time."""
    return f"it is too slow for {n_rows:,} rows, {n_features:,} features and {n_classes:,} classes"


def _build_members(n_rows: int, n_classes: int) -> dict[str, Any]:
    # A tree's size grows with n_rows, and its fit time also with n_classes.
    n_trees = 100 if n_rows > MAX_TREE_ROWS or n_classes > LARGE_CLASS_COUNT else 200
    full_metric = Metric(ranks=True, relevance_steps=10, shrinkage=2, stretch_steps=4)
    n_centres = None if n_rows <= MAX_EXACT_KERNEL_ROWS else N_NYSTROM_CENTRES
    return {
        "lda": LinearDiscriminant(),
        "screened_lda": LinearDiscriminant(screen=True),
        "rank_lda": LinearDiscriminant(ranks=True, screen=True),
        "qda": QuadraticDiscriminant(Metric(shrinkage=0.001)),
        "naive_bayes": NaiveBayes(),
        "logistic": Logistic(),
        "hull": LocalHull(),
        "relevant_hull": LocalHull(Metric(ranks=True, relevance_steps=10)),
        "regional_hull": LocalHull(Metric(shrinkage=3, stretch_steps=6), regional=True),
        "kernel_ridge": KernelRidge(full_metric, n_centres),
        "kernel_discriminant": KernelDiscriminant(Metric(shrinkage=0.003)),
        "extra_trees": Forest("random", n_trees),
        "random_forest": Forest("best", n_trees),
        "boosted_trees": BoostedTrees(90),
        "network": Network(),
    }

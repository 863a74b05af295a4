"""Random splits of a data set into training, unlabeled and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from betasets._base.arrays import Ints


@dataclass(frozen=True)
class Split:
    """The row indices of the three parts, and the seed for the estimators fitted on them."""

    train: Ints
    unlabeled: Ints
    test: Ints
    seed: int


@dataclass(frozen=True)
class ThreeWaySplitter:
    """Draws split number i from the seed and i alone, so that runs can be resumed or extended.

    The training part is stratified, or has the same count of each class if `balanced`. The other
    two parts are simple random samples of the rest, so that they are exchangeable. With
    `group_codes`, whole groups are drawn, and the counts are met as nearly as the groups allow.
    """

    class_codes: Ints
    counts: tuple[int, int, int]
    seed: int
    balanced: bool = False
    group_codes: Ints | None = None

    def __post_init__(self) -> None:
        if isinstance(self.seed, bool) or not isinstance(self.seed, Integral) or self.seed < 0:
            raise ValueError(f"The seed {self.seed!r} is invalid: expected an integer >= 0.")
        if self.group_codes is not None and (n_groups := self.group_codes.max() + 1) < 3:
            raise ValueError(f"groups needs at least 3 subjects, one per part; got {n_groups}.")
        if self.balanced:
            class_counts = np.bincount(self.class_codes)
            per_class, remainder = divmod(self.counts[0], len(class_counts))
            if remainder or per_class > class_counts.min():
                raise ValueError(
                    f"{self.counts[0]} training rows cannot hold the same count of each of "
                    f"{len(class_counts)} classes; the smallest has {class_counts.min()} rows."
                )

    def draw_split(self, repetition: int) -> Split:
        """Return the split of one repetition. Each part is in random order."""
        rng = np.random.default_rng([self.seed, repetition])
        groups = self.group_codes
        parts = self._split_rows(rng) if groups is None else self._split_groups(groups, rng)
        train, unlabeled, test = (rng.permutation(part) for part in parts)
        return Split(train, unlabeled, test, seed=int(rng.integers(2**31 - 1)))

    def _split_rows(self, rng: np.random.Generator) -> list[Ints]:
        n_train, n_unlabeled, n_test = self.counts
        class_counts = np.bincount(self.class_codes)
        by_class = np.lexsort((rng.random(len(self.class_codes)), self.class_codes))
        codes = self.class_codes[by_class]
        rank = np.arange(len(codes)) - (np.cumsum(class_counts) - class_counts)[codes]
        # Spacing each class evenly over (0, 1) keeps the proportions in every prefix.
        quantile = (rank + rng.random(len(class_counts))[codes]) / class_counts[codes]
        order = by_class[np.argsort(rank if self.balanced else quantile, kind="stable")]
        rest = rng.permutation(order[n_train:])
        return [order[:n_train], rest[:n_unlabeled], rest[n_unlabeled : n_unlabeled + n_test]]

    def _split_groups(self, group_codes: Ints, rng: np.random.Generator) -> list[Ints]:
        n_groups = int(group_codes.max()) + 1
        group_ranks = rng.permutation(n_groups)[group_codes]
        cumulative_rows = np.cumsum(np.bincount(group_ranks))
        parts: list[Ints] = []
        start = 0
        for n_later_parts, target in zip((2, 1, 0), np.cumsum(self.counts), strict=True):
            nearest = int(np.abs(cumulative_rows - target).argmin()) + 1
            stop = min(max(nearest, start + 1), n_groups - n_later_parts)
            parts.append(np.flatnonzero((group_ranks >= start) & (group_ranks < stop)))
            start = stop
        return parts


def resolve_split_counts(split: Sequence[float], n_rows: int) -> tuple[int, int, int]:
    """Convert three fractions, or three row counts, to the training, unlabeled and test counts.

    >>> resolve_split_counts((0.5, 0.2, 0.3), 101)
    (50, 21, 30)
    """
    parts = list(split) if np.ndim(split) == 1 else []
    if len(parts) != 3 or not all(isinstance(part, Real) and part > 0 for part in parts):
        raise ValueError(
            f"split={split!r} is invalid: expected three positive numbers (training, unlabeled, "
            "test), as fractions or as row counts."
        )
    if all(float(part).is_integer() for part in parts):
        counts = np.array(parts, dtype=int)
        if counts.sum() > n_rows:
            raise ValueError(f"split={split!r} needs {counts.sum()} rows, but X has {n_rows}.")
    elif sum(parts) <= 1 + 1e-9:
        counts = np.diff(np.rint(np.cumsum([0, *parts]) * n_rows).astype(int))
    else:
        raise ValueError(f"The fractions in split={split!r} sum to {sum(parts):g}, more than 1.")
    if counts.min() < 1:
        raise ValueError(f"With {n_rows} rows, split={tuple(parts)} leaves a part empty.")
    return int(counts[0]), int(counts[1]), int(counts[2])

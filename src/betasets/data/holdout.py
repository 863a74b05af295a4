"""Holding out labeled rows for calibration, when there are no unlabeled ones."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Ints, validate_row_values
from betasets.data.alignment import ValidatedRows
from betasets.data.duplicates import Subjects, detect_subjects
from betasets.data.labels import validate_nonmissing
from betasets.data.splits import ThreeWaySplitter
from betasets.data.table import Rows, flatten_to_table

_DEFAULT_FRACTION, _MIN_DEFAULT_ROWS, _MAX_DEFAULT_ROWS = 0.2, 100, 10_000


def hold_out(
    y: ArrayLike,
    amount: float | None = None,
    *,
    X: Rows | None = None,
    groups: ArrayLike | None = None,
    random_state: int = 0,
) -> tuple[Ints, Ints]:
    """Split labeled rows at random into training rows and calibration rows.

    Every class keeps at least one training row.

    Parameters
    ----------
    y : array-like of shape (n,)
        The labels.
    amount : float, default=None
        The calibration's fraction of the rows, or its number of rows. The default is a fifth,
        raised toward 100 rows as far as a third, and at most 10,000.
    X : array-like of shape (n, d), default=None
        The rows. If given, a row and its duplicates stay on one side.
    groups : array-like of shape (n,), default=None
        Subjects, each of which stays on one side.
    random_state : int, default=0
        The seed of the split.

    Returns
    -------
    train, calibration : ndarray of int
        The sorted row indices of each part.

    Examples
    --------
    >>> [len(part) for part in hold_out(["a"] * 600 + ["b"] * 400)]
    [800, 200]
    """
    codes = pd.factorize(pd.Series(y), sort=True)[0]
    n_rows = len(codes)
    if amount is None:
        min_rows = min(_MIN_DEFAULT_ROWS, n_rows / 3)
        amount = np.clip(_DEFAULT_FRACTION * n_rows, min_rows, _MAX_DEFAULT_ROWS)
    elif 0 < amount < 1:
        amount *= n_rows
    if not 1 <= amount <= n_rows - 2:
        raise ValueError(
            f"Cannot hold out {amount:,.3g} of {n_rows:,} labeled rows: calibration needs at least "
            "1 row, and training 2."
        )
    subjects = find_subjects(X, codes, groups).codes
    counts = n_rows - round(amount), round(amount), 0
    split = ThreeWaySplitter(codes, counts, random_state, group_codes=subjects).draw_split(0)
    is_train = np.isin(np.arange(n_rows), split.train)
    subjects = np.arange(n_rows) if subjects is None else subjects
    for code in np.setdiff1d(codes, codes[is_train]):
        is_train |= subjects == subjects[np.argmax(codes == code)]
    if is_train.all():
        raise ValueError(f"Cannot hold out any of the {n_rows:,} rows without losing a class of y.")
    return np.flatnonzero(is_train), np.flatnonzero(~is_train)


def split_calibration_rows(
    X: Rows, y: pd.Series, amount: float | None, groups: ArrayLike | None, random_state: int
) -> tuple[Ints, Ints, Ints | None]:
    """Return `hold_out`'s two parts, and each row's subject if X has duplicates.

    Duplicates are detected best in the whole table, so both parts should use these as `groups`.
    """
    subjects = find_subjects(X, y.factorize()[0], groups)
    parts = hold_out(y, amount, groups=subjects.codes, random_state=random_state)
    return *parts, subjects.codes if subjects.n_duplicates else None


def find_subjects(X: Rows | None, codes: Ints, groups: ArrayLike | None) -> Subjects:
    """Find the units that must stay in one part of a split, and warn of duplicates."""
    groups = None if groups is None else validate_nonmissing("groups", groups, len(codes))
    if X is None:
        return Subjects(None if groups is None else pd.factorize(groups)[0])
    rows = ValidatedRows(flatten_to_table(X))
    subjects = detect_subjects(rows, validate_row_values("y", codes, len(rows)), groups)
    subjects.warn_duplicates("labeled")
    return subjects

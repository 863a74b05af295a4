"""Detection of duplicate rows within a table, and of overlap with the training rows.

Rows of discrete data also repeat by chance. Those are independent rows, and not duplicates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtrc

from betasets._base.arrays import Array, Bools, Ints, Keys
from betasets._base.formatting import format_count
from betasets.data.alignment import ValidatedRows
from betasets.data.row_hashing import hash_rows
from betasets.data.table import AnyTable, take_rows
from betasets.errors import CopiedRowsWarning, emit_warning

_FALSE_ALARM_RATE = 1e-6
# Smaller fractions of the rows cannot change a mean size noticeably.
_NEGLIGIBLE_DUPLICATES, _NEGLIGIBLE_OVERLAP = 0.01, 0.02
_QUANTIZED_COLUMNS, _STEPS_PER_SD = 8, 64


@dataclass(frozen=True)
class Subjects:
    """The independent sampling units: a code for each row, or None if each row is its own."""

    codes: Ints | None
    n_duplicates: int = 0

    def warn_duplicates(self, sample_name: str, warn: Callable[..., None] = emit_warning) -> None:
        if self.n_duplicates:
            warn(
                f"The {sample_name} rows contain {format_count(self.n_duplicates, 'duplicate')}, "
                "more than chance explains. A row and its duplicates count as one subject.",
                CopiedRowsWarning,
            )


def detect_subjects(
    rows: ValidatedRows, labels: Array | None, groups: Array | None, is_discrete: bool = False
) -> Subjects:
    """Return the `groups`, merged wherever a row duplicates another.

    `is_discrete` declares that rows like these repeat by chance.

    >>> table = np.random.default_rng(0).normal(size=(100, 4))
    >>> detect_subjects(ValidatedRows(np.r_[table, table[:30]]), None, None).n_duplicates
    30
    >>> detect_subjects(ValidatedRows(table > 0), None, None).n_duplicates
    0
    """
    originals = _find_originals(rows, labels, is_discrete)
    codes = np.arange(len(rows)) if groups is None else pd.factorize(groups)[0]
    if not (n_duplicates := int((codes != codes[originals]).sum())):
        return Subjects(None if groups is None else codes)
    shape = (codes.max() + 1,) * 2
    graph = sparse.coo_array((np.ones(len(codes)), (codes, codes[originals])), shape)
    components = sparse.csgraph.connected_components(graph, directed=False)[1]
    return Subjects(components[codes].astype(np.intp), n_duplicates)


def _find_originals(rows: ValidatedRows, labels: Array | None, is_discrete: bool) -> Ints:
    """Return, for each row, the index of the row that it duplicates, or its own index."""
    if is_discrete not in rows.duplicate_cache:
        rows.duplicate_cache[is_discrete] = _detect_duplicates(rows, is_discrete)
    originals, indices = rows.duplicate_cache[is_discrete], np.arange(len(rows))
    # A duplicate has its original's label, whereas rows that repeat by chance often differ.
    n_conflicts = 0 if labels is None else (labels != labels[originals]).sum()
    return indices if n_conflicts > 0.2 * (originals != indices).sum() else originals


def _detect_duplicates(rows: ValidatedRows, is_discrete: bool) -> Ints:
    indices = np.arange(len(rows))
    _, first, inverse, counts = np.unique_all(rows.hashes)
    n_negligible = max(_NEGLIGIBLE_DUPLICATES * len(rows), 2)
    if len(rows) - len(first) <= n_negligible:
        return indices
    is_repeated = counts > 1
    is_duplicated = is_repeated & (not is_discrete and _is_isolated(take_rows(rows.table, first)))
    if is_duplicated.sum() > 0.85 * is_repeated.sum():
        originals = np.where(is_duplicated[inverse], first[inverse], indices)
    else:
        order = np.argsort(inverse, kind="stable")
        occurrence = indices - (np.cumsum(counts) - counts)[inverse[order]]
        originals = np.empty_like(indices)
        originals[order] = order[indices - occurrence % _estimate_multiplicity(counts)]
    return indices if (originals != indices).sum() <= n_negligible else originals


def _is_isolated(distinct_rows: AnyTable) -> Bools:
    """Flag the rows that chance would not repeat: their values are rare, and no row is similar."""
    n_rows, n_columns = distinct_rows.shape
    indexer = getattr(distinct_rows, "iloc", distinct_rows)

    def count_matches(start: int, step: int) -> Ints:
        if start >= n_columns:
            return np.full(n_rows, n_rows)
        unique = np.unique_all(hash_rows(indexer[:, start::step]))
        return unique.counts[unique.inverse_indices]

    frequencies = [count_matches(start, 4) / n_rows for start in range(4)]
    has_unique_half = np.minimum(count_matches(0, 2), count_matches(1, 2)) == 1
    return np.asarray((n_rows * np.prod(frequencies, axis=0) < 0.05) & has_unique_half)


def _estimate_multiplicity(counts: Ints) -> int:
    """Return the k for which too many values occur exactly k times, or 1.

    In a random sample from any source, the numbers f(k) of values that occur k times satisfy
    f(k)² ≤ f(k−1)·f(k+1)·(k+1)/k. Each f gets a margin of two standard errors.
    """
    f = np.r_[np.bincount(counts), 0]
    k = np.arange(2, len(f) - 1)
    lower, upper = np.maximum(np.sqrt(f) - 1, 0) ** 2, (np.sqrt(f + 1) + 1) ** 2
    excessive = k[lower[k] ** 2 > upper[k - 1] * upper[k + 1] * (k + 1) / k]
    return int(excessive[0]) if len(excessive) else 1


@dataclass(frozen=True)
class SampleFingerprint:
    """The fingerprint of a sample, by which its rows are recognised in another table.

    Attributes
    ----------
    hashes : ndarray
        The sorted row hashes, one for each subject.
    quantized_hashes : ndarray or None
        Hashes that survive a file's rounding: of a few fractional columns quantized to `steps`,
        and of the `exact_columns`, which have no fractions.
    n_duplicates : int
        The number of duplicates that `hashes` omits.
    """

    hashes: Keys
    quantized_hashes: Keys | None = None
    steps: dict[int, float] = field(default_factory=dict)
    exact_columns: list[int] = field(default_factory=list)
    n_duplicates: int = 0

    @classmethod
    def from_rows(cls, rows: ValidatedRows, labels: Array | None = None) -> Self:
        table, hashes = _drop_duplicates(rows, labels, is_discrete=False)
        keys, n_duplicates = np.sort(hashes), len(rows) - len(hashes)
        if fractional := _find_fractional_columns(table):
            spaced = np.linspace(0, len(fractional) - 1, _QUANTIZED_COLUMNS).astype(int)
            frame, sampled = pd.DataFrame(table), np.take(fractional, spaced).tolist()
            steps = {index: float(frame.iloc[:, index].std()) / _STEPS_PER_SD for index in sampled}
            if steps := {index: step for index, step in steps.items() if step > 0}:
                exact = sorted(set(range(table.shape[1])) - set(fractional))
                quantized_keys = np.sort(_hash_quantized(table, steps, exact))
                return cls(keys, quantized_keys, steps, exact, n_duplicates)
        return cls(keys, n_duplicates=n_duplicates)

    @property
    def is_discrete(self) -> bool:
        n_repeats = int((self.hashes[1:] == self.hashes[:-1]).sum())
        return n_repeats > _NEGLIGIBLE_OVERLAP * len(self.hashes)

    def check_overlap(self, rows: ValidatedRows, sample_name: str, action: str) -> None:
        """Raise if `rows` overlap this sample, or warn if a random split explains the overlap."""
        if not (n_shared := self.count_shared_rows(rows)):
            return
        overlap = f"{n_shared} of the {len(rows)} rows of X are duplicates of {sample_name} rows"
        hint = "hold_out(y, X=X) keeps duplicates on one side of a split."
        if not self._is_explained_by_split(rows.hashes, n_shared):
            raise ValueError(
                f"Cannot {action} on the {sample_name} sample: {overlap}, on which the model is "
                f"optimistic. Use other rows; {hint}"
            )
        cause = "as when a table with duplicates is split at random"
        message = f"{overlap}, {cause}. The results hold for rows like these; {hint}"
        emit_warning(message, CopiedRowsWarning)

    def count_shared_rows(self, rows: ValidatedRows) -> int:
        """Count the `rows` that are in this sample, or return 0 if chance explains the matches."""
        table, hashes = _drop_duplicates(rows, None, self.is_discrete)
        if count_overlap(self.hashes, hashes):
            return int(np.isin(rows.hashes, self.hashes).sum())
        if self.quantized_hashes is None or sparse.issparse(table):
            return 0
        quantized_keys = _hash_quantized(table, self.steps, self.exact_columns)
        return count_overlap(self.quantized_hashes, quantized_keys)

    def _is_explained_by_split(self, hashes: Keys, n_shared: int) -> bool:
        """Test whether a random split of one table with duplicates would share `n_shared` rows.

        Such a table has duplicates within each part as well. Above a third of the rows, the
        overlap is too large whatever its cause.
        """
        n_sample, n_new = len(self.hashes) + self.n_duplicates, len(hashes)
        if 2 * np.isin(hashes, self.hashes).sum() < n_shared:
            return False  # The matches are of rounded rows, and a split does not round.
        n_within = self.n_duplicates + n_new - len(np.unique(hashes))
        expected = (n_within + 1) * 2 * n_sample * n_new / (n_sample**2 + n_new**2)
        return bool(n_within and n_shared <= min(2 * expected + 4 * np.sqrt(expected), n_new / 3))


def _drop_duplicates(
    rows: ValidatedRows, labels: Array | None, is_discrete: bool
) -> tuple[AnyTable, Keys]:
    """Return the table and the hashes of the rows that duplicate no other."""
    indices = np.unique(_find_originals(rows, labels, is_discrete))
    table = rows.table if len(indices) == len(rows) else take_rows(rows.table, indices)
    return table, rows.hashes[indices]


def _find_fractional_columns(table: AnyTable) -> list[int]:
    if sparse.issparse(table):
        return []
    head = pd.DataFrame(take_rows(table, slice(200)))
    float_columns = np.flatnonzero([dtype.kind == "f" for dtype in head.dtypes])
    values = head.iloc[:, float_columns].to_numpy(np.float64, na_value=np.nan)
    return float_columns[(np.abs(np.modf(values)[0]) > 0).any(axis=0)].tolist()  # type: ignore[no-any-return]


def _hash_quantized(table: AnyTable, steps: dict[int, float], exact_columns: list[int]) -> Keys:
    frame = pd.DataFrame(table)
    values = frame.iloc[:, list(steps)].apply(pd.to_numeric, errors="coerce")
    keys = hash_rows(np.round(values.to_numpy(np.float64, na_value=np.nan) / list(steps.values())))
    return keys + np.uint64(3) * hash_rows(frame.iloc[:, exact_columns]) if exact_columns else keys


def count_overlap(training_keys: Keys, new_keys: Keys) -> int:
    """Count the new rows that are training rows, or return 0 if chance explains the matches.

    If both samples come from one source, a value that occurs exactly twice among them is equally
    likely at any two positions. Reused rows put far too many such pairs across the two samples.
    """
    n_training, n_new = len(training_keys), len(new_keys)
    values, inverse = np.unique_inverse(np.concatenate([training_keys, new_keys]))
    training_counts = np.bincount(inverse[:n_training], minlength=len(values))
    new_counts = np.bincount(inverse[n_training:], minlength=len(values))
    if len(values) > 1 and np.array_equal(training_counts, new_counts):
        return n_new
    n_pairs = int((training_counts + new_counts == 2).sum())
    n_across = int(((training_counts == 1) & (new_counts == 1)).sum())
    if n_across <= _NEGLIGIBLE_OVERLAP * n_new:
        return 0
    # A deduplicated training sample has the same effect. But then the new rows repeat more than
    # it does, and Chao's estimate of the number of values says what fraction of them it holds.
    in_training = training_counts > 0
    n_singletons, n_doubletons = int((new_counts == 1).sum()), int((new_counts == 2).sum())
    max_fraction = 4 * n_doubletons * in_training.sum() / n_singletons**2
    if (new_counts > training_counts)[in_training].any() and n_across / n_singletons < max_fraction:
        return 0
    probability = 2 * n_training * n_new / ((n_training + n_new) * (n_training + n_new - 1))
    p_value = bdtrc(n_across - 1, n_pairs, probability)
    return int(new_counts[in_training].sum()) if p_value < _FALSE_ALARM_RATE else 0

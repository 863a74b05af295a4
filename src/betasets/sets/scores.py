"""Validation of a score matrix, and its traversal in blocks that fit the CPU cache."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from typing import Any, Self

import numpy as np

from betasets._base.arrays import Array, Bools, Floats, Ints, Keys, validate_row_values
from betasets._base.hashing import get_column_salts, hash_texts, mix_bits
from betasets.sets.isotonic import fit_unimodal
from betasets.sets.priors import apply_prior_ratios
from betasets.sets.ties import select_top_labels

_BLOCK_CELLS = 2**19
_CELLS_PER_THREAD = 2**21
_MAX_THREADS = 4  # Memory bandwidth is the limit beyond that.
# Returns the sets of one block of rows.
type Selector = Callable[[Block], Bools]


def validate_scores(scores: Any) -> Any:
    """Return (n, K) `scores` as an array, a masked array or a CSR matrix, without reading them."""
    if hasattr(scores, "detach"):  # A torch tensor, possibly of a dtype that NumPy lacks.
        scores = scores.detach().cpu()
        scores = scores.float() if scores.element_size() < 4 else scores
    if hasattr(scores, "tocsr"):
        scores = scores.tocsr()
    elif not hasattr(scores, "recordmask"):
        scores = np.asarray(scores)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(f"scores has shape {scores.shape}; expected (n_rows, n_classes >= 2).")
    if scores.dtype.kind not in "biufO" and not np.can_cast(scores.dtype, np.float64):
        raise ValueError(f"scores has dtype {scores.dtype}; expected real numbers.")
    return scores


@dataclass(frozen=True)
class ScoreSource:
    """Rows of a score matrix, with the options that determine how their labels are ranked.

    Attributes
    ----------
    matrix : array-like of shape (n, K)
        The result of `validate_scores`.
    keys : ndarray of shape (n,) or None
        The rows' keys. If None, each row's scores are hashed.
    seed : int
        Seeds the row hashes.
    logits, min_size, max_size
        As in `SizeCalibrator`.
    rows : ndarray or slice
        The indices of the selected rows, or ``slice(None)`` for all.
    ratios, costs : ndarray of shape (K,) or None
        As in `ClassFactors`.
    order : ndarray of shape (K,) or None
        The columns from the lowest class to the highest, if sets must be intervals.
    """

    matrix: Any
    keys: Keys | None
    seed: int
    logits: bool = False
    min_size: int = 0
    max_size: int | None = None
    rows: Ints | slice = slice(None)
    ratios: Floats | None = None
    costs: Floats | None = None
    order: Ints | None = None

    @classmethod
    def from_scores(cls, scores: Any, row_keys: Any, seed: int | None = 0, **options: Any) -> Self:
        matrix = validate_scores(scores)
        keys = None if row_keys is None else _hash_keys(row_keys, matrix.shape[0])
        return cls(matrix, keys, int(seed or 0), **options)

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0]) if isinstance(self.rows, slice) else len(self.rows)

    @property
    def n_classes(self) -> int:
        return int(self.matrix.shape[1])

    def check_nonempty(self) -> None:
        if self.n_rows == 0:
            raise ValueError(f"The input has no rows (shape {self.matrix.shape}); expected >= 1.")

    def validate_columns(self, name: str, columns: Any) -> Ints:
        """Return the parameter `name`, which must hold one column index for each row."""
        indices = validate_row_values(name, columns, self.n_rows)
        if indices.dtype.kind not in "iu" or ((indices < 0) | (indices >= self.n_classes)).any():
            raise ValueError(f"{name} must hold integer column indices, 0 to {self.n_classes - 1}.")
        return indices

    def sample_rows(self, max_rows: int) -> Ints:
        """Return at most `max_rows` evenly spaced row indices."""
        return np.linspace(0, self.n_rows - 1, min(self.n_rows, max_rows)).astype(np.intp)

    def sample_block(self, max_rows: int | None = None) -> Block:
        """Return evenly spaced rows as one block; by default, a quarter of a full block."""
        max_rows = max_rows or max(_BLOCK_CELLS // 4 // self.n_classes, 16)
        return Block(self, self.sample_rows(max_rows))

    def map_blocks[T](self, function: Callable[[Block], T]) -> Iterator[T]:
        """Apply `function` to each block, in order. NumPy releases the GIL, so threads help."""
        step = max(_BLOCK_CELLS // self.n_classes, 1)
        starts = range(0, self.n_rows, step)

        def process_block(start: int) -> T:
            return function(Block(self, slice(start, min(start + step, self.n_rows))))

        if (n_threads := min(self.n_rows * self.n_classes // _CELLS_PER_THREAD, _MAX_THREADS)) > 1:
            from joblib import cpu_count  # Unlike os.process_cpu_count, it respects cgroup limits.

            n_threads = min(n_threads, cpu_count())
        if n_threads < 2:
            yield from map(process_block, starts)
            return
        batches = batched(starts, 4, strict=False)
        with ThreadPoolExecutor(n_threads) as executor:
            for results in executor.map(lambda batch: [*map(process_block, batch)], batches):
                yield from results

    def fill_output(self, output: Array, function: Callable[[Block], Array]) -> None:
        """Write each block's result to its rows of `output`."""

        def write_block(block: Block) -> None:
            output[block.rows] = function(block)

        list(self.map_blocks(write_block))

    def build_sets(self, select: Selector, output: Bools | None = None) -> Bools:
        """Return the sets that `select` gives, without masked labels, in `output` if given."""
        sets = np.empty(self.matrix.shape, dtype=bool) if output is None else output
        self.fill_output(sets, lambda block: block.fill_masked(select(block), False))
        return sets

    def build_sparse_sets(self, parts: list[tuple[Self, Selector]]) -> Any:
        """Return one CSR array of sets, from subsets of these rows and each subset's selector."""
        from scipy.sparse import csr_array

        def find_cells(select: Selector, block: Block) -> Any:
            sets = block.fill_masked(select(block), False)
            rows, columns = np.divmod(np.flatnonzero(sets), self.n_classes)
            return np.r_[block.rows][rows] * self.n_classes + columns

        cells = [np.empty(0, dtype=np.intp)]
        for part, select in parts:
            cells.extend(part.map_blocks(partial(find_cells, select)))
        rows, columns = np.divmod(np.concatenate(cells), self.n_classes)
        return csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), self.matrix.shape)


class Block:
    """The rows at `positions` within a `ScoreSource`, validated and loaded into memory.

    Attributes
    ----------
    rows : slice or ndarray
        The block's rows within the whole matrix. ``np.r_[rows]`` gives them as indices.
    raw_scores : ndarray of shape (n, K)
        The scores as given, with -inf for masked labels.
    mask : ndarray of bool, shape (n, K), or None
        The labels that are masked or have a score of -inf, if there are any.
    """

    def __init__(self, source: ScoreSource, positions: slice | Ints) -> None:
        self.source = source
        self.rows = positions if isinstance(source.rows, slice) else source.rows[positions]
        scores = source.matrix[self.rows]
        scores = scores.toarray() if hasattr(scores, "toarray") else scores
        dtype = np.float32 if scores.dtype == np.float32 else np.float64
        try:
            self.raw_scores: Floats = np.ascontiguousarray(scores, dtype=dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"scores must hold finite numbers: {error}") from None
        self.mask: Bools | None = None
        if np.isfinite(self.raw_scores).all() and not hasattr(scores, "recordmask"):
            return
        mask = np.ma.getmaskarray(scores) | np.isneginf(self.raw_scores)
        if mask.any():
            self.mask, self.raw_scores = mask, np.where(mask, -np.inf, self.raw_scores)
        if (is_invalid := ~np.isfinite(self.raw_scores) & ~mask).any():
            row, column = np.argwhere(is_invalid)[0]
            value, row = self.raw_scores[row, column], np.r_[self.rows][row]
            raise ValueError(f"scores must be finite, but row {row}, column {column} is {value}.")

    @cached_property
    def hashes(self) -> Keys:
        """A seeded hash of each row's key, or else of its scores."""
        keys = self.source.keys
        bits = _hash_scores(self.raw_scores) if keys is None else keys[self.rows]
        return mix_bits(bits ^ mix_bits(np.array([self.source.seed])))

    @cached_property
    def probabilities(self) -> Floats:
        """The uncorrected probabilities. Raises ValueError for scores outside [0, 1]."""
        if self.source.logits:
            return np.exp(_compute_log_softmax(self.raw_scores))
        probabilities = self.fill_masked(self.raw_scores, 0).astype(np.float64)
        low, high = probabilities.min(), probabilities.max()
        if low < 0 or high > 1 + 1e-6:
            hint = "For logits, pass logits=True."
            raise ValueError(f"scores must be probabilities; got {low:g} to {high:g}. {hint}")
        return probabilities

    @cached_property
    def values(self) -> Floats:
        """The scores to threshold: +inf if `min_size` includes, -inf if `max_size` excludes."""
        values = self._transformed[0]
        if self.source.max_size is not None and self.source.max_size < values.shape[1]:
            values = np.where(self._select_top(self.source.max_size), values, -np.inf)
        if self.source.min_size:
            values = np.where(self._select_top(self.source.min_size), np.inf, values)
        return self.fill_masked(values, -np.inf)

    @property
    def ranks(self) -> Ints | None:
        """For ordered classes, each label's rank in its row. If None, hashes break the ties."""
        return self._transformed[1]

    def take_columns(self, cells: Floats, columns: Ints | None) -> Floats:
        """Take one of each row's `cells`, by the whole matrix's (n,) `columns`; all if None."""
        return cells if columns is None else cells[np.arange(len(cells)), columns[self.rows]]

    def fill_masked(self, cells: Array, fill_value: float) -> Array:
        """Return `cells` with `fill_value` at the masked labels."""
        return cells if self.mask is None else np.where(self.mask, fill_value, cells)

    @cached_property
    def _transformed(self) -> tuple[Floats, Ints | None]:
        """The scores after prior correction, costs and isotonic smoothing, and `ranks`."""
        source = self.source
        if source.ratios is None and source.costs is None and source.order is None:
            return _compute_log_softmax(self.raw_scores) if source.logits else self.raw_scores, None
        values, ranks = self.probabilities, None
        if source.ratios is not None:
            values = apply_prior_ratios(values, source.ratios)
        if source.costs is not None:
            values = values * source.costs
        if source.order is not None:
            if self.mask is not None:
                raise ValueError("scores has masked or -inf labels, which could split an interval.")
            inverse_order = np.argsort(source.order)
            values, ranks = fit_unimodal(values[:, source.order], self.hashes)
            values, ranks = values[:, inverse_order], ranks[:, inverse_order]
        if source.logits:
            values = np.log(np.maximum(values, 5e-324))
        return self.fill_masked(values, -np.inf), ranks

    def _select_top(self, count: int) -> Bools:
        values, ranks = self._transformed
        if ranks is not None:
            return ranks < count
        return select_top_labels(values, np.full(len(values), count), self.hashes)


def _compute_log_softmax(logits: Floats) -> Floats:
    # The two lower bounds handle a row in which every label is masked.
    row_max = logits.max(axis=1, keepdims=True, initial=np.finfo(logits.dtype).min)
    shifted = np.subtract(logits, row_max, dtype=np.float64)
    shifted -= np.log(np.maximum(np.exp(shifted).sum(axis=1, keepdims=True), 1))
    return shifted


def _hash_keys(row_keys: Any, n_rows: int) -> Keys:
    keys = validate_row_values("row_keys", row_keys, n_rows)
    return keys.astype(np.uint64) if keys.dtype.kind in "iu" else hash_texts(keys.tolist())


def _hash_scores(scores: Floats) -> Keys:
    if scores.dtype == np.float32 and scores.shape[1] % 2:
        scores = scores.astype(np.float64)
    words = scores.view(np.uint64)
    if words.shape[1] <= 64:
        # A product alone keeps few bits of round scores such as 0.5; short rows need them all.
        words = mix_bits(words)
    return np.asarray(np.einsum("ij,j->i", words, get_column_salts(words.shape[1])))

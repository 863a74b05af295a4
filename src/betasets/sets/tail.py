"""The upper tail of the calibration scores, which is all that a threshold depends on."""

from dataclasses import dataclass, field

import numpy as np

from betasets._base.arrays import Array, Bools, Floats, Ints, Keys
from betasets.sets.scores import Block, ScoreSource
from betasets.sets.ties import count_by_row, sum_weighted

KEEP_ALL_CELLS = 4_000_000
_SAFETY_FACTOR = 1.25
_CURVE_POINTS = 500
# Above this fraction of a block, counting the ties at the floor is cheaper than listing them.
_DENSE_FRACTION = 0.1


@dataclass(eq=False)
class Tail:
    """Every score above `floor` with its row index, and each row's count of scores at `floor`.

    Each list holds one array for each batch of rows, until a getter concatenates them in place.
    """

    floor: float = -np.inf
    n_rows: int = 0
    scores: list[Array] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)
    n_at_floor: list[Array] = field(default_factory=list)
    hashes: list[Array] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)

    @classmethod
    def from_source(cls, source: ScoreSource, weights: Floats | None, kept_size: float) -> Tail:
        """Build the tail of a whole sample, deep enough for every size up to `kept_size`."""
        depth = kept_size * _SAFETY_FACTOR
        while True:
            tail = cls()
            if source.n_rows * source.n_classes > KEEP_ALL_CELLS:
                sample = source.sample_block().values
                tail.floor = find_floor(sample.ravel(), depth * len(sample))
            tail.add_rows(source, weights)
            if tail.compute_max_size() >= kept_size:
                return tail
            depth *= 2

    @property
    def row_weights(self) -> Floats:
        return _merge_in_place(self.weights)

    def get_entries(self) -> tuple[Floats, Ints]:
        """Return the scores above the floor, and the row index of each."""
        return _merge_in_place(self.scores), _merge_in_place(self.rows)

    def get_row_data(self) -> tuple[Ints, Keys, Floats]:
        """Return each row's count of scores at the floor, its hash and its weight."""
        return _merge_in_place(self.n_at_floor), _merge_in_place(self.hashes), self.row_weights

    def add_rows(self, source: ScoreSource, weights: Floats | None) -> None:
        """Append the rows of `source`. An invalid batch leaves the tail unchanged."""
        for scores, rows, n_at_floor, hashes in list(source.map_blocks(self._extract_tail)):
            rows += self.n_rows
            self.scores.append(scores)
            self.rows.append(rows)
            self.n_at_floor.append(n_at_floor)
            self.hashes.append(hashes)
            self.n_rows += len(hashes)
        self.weights.append(np.ones(source.n_rows) if weights is None else weights)

    def _extract_tail(self, block: Block) -> tuple[Floats, Ints, Ints, Keys]:
        values = block.values
        is_kept = values >= self.floor
        n_at_floor: Ints = np.zeros(len(values), np.int32)
        if np.count_nonzero(is_kept) > _DENSE_FRACTION * values.size:
            n_at_floor = count_by_row(values == self.floor)
            is_kept = values > self.floor
        cells = _find_true_cells(is_kept)
        scores, rows = values.ravel().take(cells), (cells // values.shape[1]).astype(np.int32)
        if (at_floor := scores == self.floor).any():
            n_at_floor = np.bincount(rows[at_floor], minlength=len(values)).astype(np.int32)
            scores, rows = scores[~at_floor], rows[~at_floor]
        return scores, rows, n_at_floor, block.hashes

    def raise_floor(self, kept_size: float) -> None:
        """Drop the scores that `kept_size` does not need, once they are a third of the tail."""
        capacity = max(kept_size * _SAFETY_FACTOR * self.n_rows, KEEP_ALL_CELLS)
        if sum(map(len, self.scores)) <= 1.5 * capacity:
            return
        scores, rows = self.get_entries()
        self.floor = find_floor(scores, capacity)
        n_at_floor = np.bincount(rows[scores == self.floor], minlength=self.n_rows)
        is_above = scores > self.floor
        self.scores, self.rows = [scores[is_above]], [rows[is_above]]
        self.n_at_floor = [n_at_floor.astype(np.int32)]

    def compute_max_size(self) -> float:
        """Return the largest β whose threshold lies within this tail."""
        if self.floor == -np.inf:
            return np.inf
        n_at_floor, _, weights = self.get_row_data()
        _, rows = self.get_entries()
        above = len(rows) if (weights == 1).all() else weights[rows].sum()
        return float((above + sum_weighted(weights, n_at_floor) - weights.max()) / weights.sum())

    def compute_size_curve(self, max_size: float) -> tuple[Floats, Floats]:
        """Return ascending thresholds and their values of Ĝ, up to `max_size`."""
        (scores, rows), weights = self.get_entries(), self.row_weights
        order = np.argsort(-scores)
        scores, sizes = scores[order], np.cumsum(weights[rows[order]]) / weights.sum()
        # Ĝ(t) counts every score that equals t, so a run of ties is read at its last entry.
        is_last = np.r_[scores[1:] != scores[:-1], True][: len(scores)]
        run_ends = np.flatnonzero(is_last & np.isfinite(scores))
        if not len(run_ends):
            return scores[:0], sizes[:0]
        log_grid = np.geomspace(1e-4, max_size, _CURVE_POINTS)
        runs = np.searchsorted(sizes[run_ends], [log_grid, np.linspace(0, max_size, _CURVE_POINTS)])
        indices = run_ends[np.unique(runs.clip(max=len(run_ends) - 1))[::-1]]
        return scores[indices], sizes[indices]


def find_floor(scores: Floats, count: float) -> float:
    """Return the highest score outside the top ⌊`count`⌋, or -inf if there is none."""
    index = len(scores) - 1 - int(min(count, len(scores)))
    return float(np.partition(scores, index)[index]) if index >= 0 else -np.inf


def _find_true_cells(mask: Bools) -> Ints:
    """Equal `np.flatnonzero`, but twice as fast on a sparse mask, by skipping zero bytes."""
    packed = np.packbits(mask, axis=None)
    nonzero_bytes = np.flatnonzero(packed != 0)
    bits = np.flatnonzero(np.unpackbits(packed.take(nonzero_bytes)).view(bool))
    return nonzero_bytes.take(bits >> 3) * 8 + (bits & 7)


def _merge_in_place(arrays: list[Array]) -> Array:
    if len(arrays) > 1:
        arrays[:] = [np.concatenate(arrays)]
    return arrays[0]

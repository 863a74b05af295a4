import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betasets.data.splits import ThreeWaySplitter, resolve_split_counts

class_counts = st.lists(st.integers(4, 60), min_size=2, max_size=8)


def make_codes(counts):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))


def get_parts(split):
    return split.train, split.unlabeled, split.test


@given(class_counts, st.integers(0, 1000))
def test_parts_are_disjoint_and_training_is_stratified(counts, repetition):
    codes = make_codes(counts)
    expected = resolve_split_counts((0.5, 0.2, 0.3), len(codes))
    split = ThreeWaySplitter(codes, expected, seed=0).draw_split(repetition)
    assert tuple(map(len, get_parts(split))) == expected
    assert sorted(np.concatenate(get_parts(split))) == list(range(len(codes)))
    training_counts = np.bincount(codes[split.train], minlength=len(counts))
    # Every class is within a row of one common fraction.
    assert ((training_counts - 1) / counts).max() <= ((training_counts + 1) / counts).min()


@given(class_counts, st.integers(0, 1000))
def test_balanced_split_has_equal_class_counts(counts, repetition):
    codes = make_codes(counts)
    splitter = ThreeWaySplitter(codes, (3 * len(counts), 1, 1), 0, balanced=True)
    split = splitter.draw_split(repetition)
    assert set(np.bincount(codes[split.train])) == {3}


def test_inclusion_probabilities_are_uniform():
    splitter = ThreeWaySplitter(make_codes([30, 7, 3]), (20, 8, 12), seed=1)
    splits = [get_parts(splitter.draw_split(repetition)) for repetition in range(2000)]
    for part, fraction in zip(zip(*splits, strict=True), (0.5, 0.2, 0.3), strict=True):
        np.testing.assert_allclose(np.bincount(np.concatenate(part)) / 2000, fraction, atol=0.045)


@given(st.lists(st.integers(1, 50), min_size=3, max_size=30), st.integers(0, 1000))
def test_groups_stay_in_one_nonempty_part(group_sizes, repetition):
    groups = make_codes(group_sizes)
    n = len(groups)
    counts = (n - 2 * max(n // 4, 1), max(n // 4, 1), max(n // 4, 1))
    split = ThreeWaySplitter(np.arange(n) % 2, counts, 0, group_codes=groups).draw_split(repetition)
    subjects = [set(groups[part]) for part in get_parts(split)]
    assert all(subjects)
    assert sum(map(len, subjects)) == len(group_sizes)
    assert sum(map(len, get_parts(split))) == n


def test_split_depends_only_on_seed_and_repetition():
    def draw_indices(seed, repetition):
        split = ThreeWaySplitter(make_codes([20, 20]), (20, 10, 10), seed).draw_split(repetition)
        return [*np.concatenate(get_parts(split)), split.seed]

    assert draw_indices(0, 1) == draw_indices(0, 1)
    assert draw_indices(0, 1) != draw_indices(1, 0)
    assert draw_indices(0, 1) != draw_indices(0, 2)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ((0.5, 0.5), "three positive"),
        (0.5, "three positive"),
        ((0.5, 0.0, 0.5), "three positive"),
        ((0.5, float("nan"), 0.2), "three positive"),
        ((0.6, 0.3, 0.3), "sum to 1.2"),
        ((80, 20, 20), "120 rows, but X has 100"),
        ((0.9, 0.001, 0.05), "leaves a part empty"),
    ],
)
def test_resolve_split_counts_rejects_invalid_split(split, message):
    with pytest.raises(ValueError, match=message):
        resolve_split_counts(split, 100)


def test_splitter_rejects_invalid_parameters():
    codes = make_codes([10, 3])
    with pytest.raises(ValueError, match="the smallest has 3 rows"):
        ThreeWaySplitter(codes, (8, 2, 2), 0, balanced=True)
    with pytest.raises(ValueError, match="at least 3 subjects"):
        ThreeWaySplitter(codes, (8, 2, 2), 0, group_codes=codes)
    with pytest.raises(ValueError, match="seed -1 is invalid: expected an integer"):
        ThreeWaySplitter(codes, (8, 2, 2), -1)

import subprocess
import sys
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from scipy.stats import chisquare

from betasets import SizeCalibrator
from betasets.errors import CalibrationWarning
from betasets.sets import tail

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")


def compute_mean_size(sets):
    return sets.sum() / sets.shape[0]


def draw_votes(rng, n_rows, n_classes, n_votes=5):
    """Draw heavily tied scores, like those of nearest neighbours."""
    return rng.multinomial(n_votes, rng.dirichlet(np.full(n_classes, 0.3), n_rows)) / n_votes


@st.composite
def draw_problem(draw, tied=None):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_classes = draw(st.integers(1, 40)), draw(st.integers(2, 9))
    if draw(st.booleans()) if tied is None else tied:
        scores = draw_votes(rng, 2 * n_rows, n_classes, draw(st.integers(1, 5)))
    else:
        scores = rng.normal(size=(2 * n_rows, n_classes))
    size = Fraction(draw(st.integers(1, 10 * n_classes)), 10)
    return scores[:n_rows], scores, size


@given(draw_problem(tied=False))
def test_untied_sets_match_equation_10(problem):
    unlabeled, new, size = problem
    counts = (unlabeled.ravel() >= new[..., None]).sum(axis=-1)
    expected = counts * size.denominator <= size.numerator * len(unlabeled)
    calibrator = SizeCalibrator(float(size)).fit(unlabeled)
    assert np.array_equal(calibrator.predict_set(new), expected)
    assert np.allclose(calibrator.entry_size(new), counts / len(unlabeled))


@given(draw_problem())
def test_distinct_rows_meet_exact_budget(problem):
    unlabeled, _, size = problem
    keys = np.arange(len(unlabeled))
    calibrator = SizeCalibrator(float(size)).fit(unlabeled, row_keys=keys)
    n_labels = calibrator.predict_set(unlabeled, row_keys=keys).sum(axis=1)
    assert n_labels.sum() == int(size * len(unlabeled))
    assert np.array_equal(n_labels, calibrator.get_calibration_sizes().n_labels)


@given(draw_problem(), st.booleans(), st.sampled_from([None, "counts", "real"]))
def test_sets_are_nested_and_match_entry_sizes(problem, keyed, weighting):
    unlabeled, new, _ = problem
    rng = np.random.default_rng(0)
    n_rows, n_classes = unlabeled.shape
    keys = np.arange(len(new)) if keyed else None
    weights = {"counts": rng.integers(1, 4, n_rows), "real": rng.random(n_rows)}.get(weighting)
    calibrator = SizeCalibrator(1).fit(
        unlabeled, row_keys=keys[:n_rows] if keyed else None, sample_weight=weights
    )
    entry_sizes = calibrator.entry_size(new, row_keys=keys)
    previous_sets = np.zeros(new.shape, dtype=bool)
    for size in np.sort(rng.uniform(0, n_classes, 12)):
        sets = calibrator.predict_set(new, size, row_keys=keys)
        assert (sets >= previous_sets).all()
        assert (np.where(sets, new, np.inf).min(1) >= np.where(sets, -np.inf, new).max(1)).all()
        assert np.array_equal(sets, entry_sizes <= size)
        previous_sets = sets


@given(draw_problem())
def test_sets_are_invariant_to_batch_and_row_order(problem):
    unlabeled, new, size = problem
    calibrator = SizeCalibrator(float(size)).fit(unlabeled)
    reversed_calibrator = SizeCalibrator(float(size)).fit(unlabeled[::-1])
    row_by_row = np.vstack([reversed_calibrator.predict_set(row[None]) for row in new])
    assert np.array_equal(calibrator.predict_set(np.asfortranarray(new)), row_by_row)


@given(draw_problem())
def test_integer_weights_match_repeated_rows(problem):
    unlabeled, new, size = problem
    counts = np.random.default_rng(1).integers(0, 4, len(unlabeled))
    counts[0] += 1
    weighted = SizeCalibrator(float(size)).fit(unlabeled, sample_weight=counts)
    repeated = SizeCalibrator(float(size)).fit(np.repeat(unlabeled, counts, axis=0))
    assert np.array_equal(weighted.predict_set(new), repeated.predict_set(new))


def test_one_hot_scores_meet_integer_size():
    scores = np.eye(10, dtype=int)[np.random.default_rng(0).integers(0, 10, 2000)]
    sets = SizeCalibrator(2).fit(scores[:1000]).predict_set(scores[1000:])
    assert (sets.sum(axis=1) == 2).all()
    assert sets[scores[1000:] == 1].all()


def test_row_keys_break_ties_uniformly():
    scores = np.eye(6)[np.zeros(20_000, dtype=int)]
    keys = np.array([f"row {i}" for i in range(20_000)])
    calibrator = SizeCalibrator(2.4).fit(scores[:10_000], row_keys=keys[:10_000])
    sets = calibrator.predict_set(scores[10_000:], row_keys=keys[10_000:])
    assert compute_mean_size(sets) == pytest.approx(2.4, abs=0.03)
    assert chisquare(sets[:, 1:].sum(axis=0)).pvalue > 0.001
    with pytest.raises(ValueError, match="row_keys"):
        calibrator.predict_set(scores)


def test_unattainable_size_warns():
    with pytest.warns(CalibrationWarning, match="repeat so often"):
        calibrator = SizeCalibrator(1.4).fit(np.tile([0.6, 0.3, 0.1], (500, 1)))
    assert calibrator.expected_size_ == 1


def test_only_small_sample_warns(recwarn):
    scores = np.random.default_rng(0).dirichlet(np.ones(10), 600)
    SizeCalibrator(2).fit(scores)
    assert not recwarn
    with pytest.warns(CalibrationWarning, match="too few"):
        SizeCalibrator(2).fit(scores[:12])
    with pytest.warns(CalibrationWarning, match="too few"):
        SizeCalibrator(2).fit(np.tile(scores[:12], (50, 1)), groups=np.tile(np.arange(12), 50))


def test_logits_are_normalized():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(400, 7))
    shifted = logits + rng.normal(scale=1000, size=(400, 1))
    probabilities = softmax(logits, axis=1)
    assert np.array_equal(
        SizeCalibrator(2, logits=True).fit(shifted[:200]).predict_set(shifted[200:]),
        SizeCalibrator(2).fit(probabilities[:200]).predict_set(probabilities[200:]),
    )


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3.7, 4])
def test_size_bounds_preserve_mean_size(tied, size):
    rng = np.random.default_rng(0)
    scores = draw_votes(rng, 8000, 12) if tied else rng.dirichlet(np.full(12, 0.3), 8000)
    calibrator = SizeCalibrator(size, min_size=1, max_size=4).fit(scores[:4000])
    sets = calibrator.predict_set(scores[4000:])
    assert 1 <= sets.sum(axis=1).min() <= sets.sum(axis=1).max() <= 4
    assert compute_mean_size(sets) == pytest.approx(size, abs=0.06)
    assert np.array_equal(sets, calibrator.entry_size(scores[4000:]) <= size)
    assert calibrator.predict_set([[9, 9, *[0] * 10]], size=1).sum() == 1


def test_subgroups_meet_target_size():
    rng = np.random.default_rng(0)
    site = rng.choice(["easy", "hard"], 3000)
    scores = softmax(rng.normal(size=(3000, 10)) * np.where(site == "easy", 5, 1)[:, None], axis=1)
    calibrator = SizeCalibrator(2).fit(scores, by=site)
    sets = calibrator.predict_set(scores, by=site)
    for name in ("easy", "hard"):
        assert compute_mean_size(sets[site == name]) == 2
    assert np.array_equal(calibrator.get_calibration_sizes().n_labels, sets.sum(axis=1))
    assert np.array_equal(calibrator.predict_set(scores, by=site, sparse=True).toarray(), sets)
    with pytest.raises(ValueError, match="'new' had no calibration rows"):
        calibrator.predict_set(scores[:1], by=["new"])
    with pytest.raises(ValueError, match="by subgroup"):
        calibrator.predict_set(scores)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("size", [1.5, 7])
def test_trimmed_tail_and_partial_fit_match_full_fit(monkeypatch, tied, size):
    rng = np.random.default_rng(0)
    scores = draw_votes(rng, 3000, 80) if tied else rng.dirichlet(np.ones(80), 3000)
    untrimmed = SizeCalibrator(size).fit(scores)
    monkeypatch.setattr(tail, "KEEP_ALL_CELLS", 1000)
    chunked = SizeCalibrator(size)
    for chunk in np.array_split(scores, 17):
        chunked.partial_fit(chunk)
    for calibrator in (chunked, SizeCalibrator(size).fit(scores)):
        assert len(calibrator.tails_[None].get_entries()[0]) < scores.size * 0.6
        assert calibrator.threshold_ == untrimmed.threshold_
        sets = calibrator.predict_set(scores)
        assert np.array_equal(sets, untrimmed.predict_set(scores))
        assert np.array_equal(sets, calibrator.entry_size(scores) <= size)


def test_memory_mapped_scores_are_not_copied(tmp_path):
    np.save(tmp_path / "scores.npy", np.random.default_rng(0).random((20_000, 1000), np.float32))
    scores = np.load(tmp_path / "scores.npy", mmap_mode="r")
    tracemalloc.start()
    calibrator = SizeCalibrator(5).fit(scores)
    sets = calibrator.predict_set(scores, sparse=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 4
    assert calibrator.threshold_ == np.sort(scores, axis=None)[-100_001]
    assert sets.sum() == 100_000
    with pytest.raises(ValueError, match="max_kept_size"):
        calibrator.predict_set(scores[:1], size=300)
    deep_calibrator = SizeCalibrator(5, max_kept_size=300).fit(scores)
    assert deep_calibrator.get_calibration_sizes(300).n_labels.mean() == 300


def test_sparse_scores_and_empty_input():
    scores = draw_votes(np.random.default_rng(0), 300, 8)
    calibrator = SizeCalibrator(3).fit(sparse.coo_array(scores))
    assert compute_mean_size(calibrator.predict_set(scores)) == pytest.approx(3, abs=0.02)
    assert calibrator.predict_set(np.empty((0, 8))).shape == (0, 8)
    assert calibrator.predict_set(np.empty((0, 8)), sparse=True).shape == (0, 8)


def test_invalid_batch_preserves_state():
    scores = np.random.default_rng(0).random((100, 4))
    calibrator = SizeCalibrator(2).partial_fit(scores)
    for fit_method in (calibrator.partial_fit, calibrator.fit):
        with pytest.raises(ValueError, match="row 100, column 0 is nan"):
            fit_method(np.vstack([scores, np.full(4, np.nan)]))
    assert calibrator.threshold_ == np.sort(scores, axis=None)[-201]


@pytest.mark.parametrize("size", [0, -1, 4.01, np.nan, "2", None, True])
def test_invalid_size_raises(size):
    with pytest.raises(ValueError, match=r"size=.* expected 0 < size <= n_classes \(4\)"):
        SizeCalibrator(size).fit(np.eye(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SizeCalibrator().predict_set(np.eye(3)), "not calibrated"),
        (lambda: SizeCalibrator(1).fit(np.ones((5, 1))), "n_classes >= 2"),
        (lambda: SizeCalibrator().fit(np.empty((0, 3))), "no rows"),
        (lambda: SizeCalibrator().fit([[1, np.inf, 0]]), "finite"),
        (lambda: SizeCalibrator().fit([["a", "b"]]), "real numbers"),
        (lambda: SizeCalibrator().fit(np.eye(3)).predict_set(np.eye(4)), "4 columns"),
        (lambda: SizeCalibrator().fit(np.eye(3), sample_weight=[1, 1]), "2 values for 3 rows"),
        (lambda: SizeCalibrator().fit(np.eye(3), sample_weight=[1, -1, 1]), "negative"),
        (lambda: SizeCalibrator().fit(np.eye(3), by=["a", None, "a"]), "missing in row 1"),
        (lambda: SizeCalibrator(2, max_size=1).fit(np.eye(3)), "impossible"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_calibration_imports_only_numpy():
    script = (
        "import sys, numpy, betasets;"
        "betasets.SizeCalibrator().fit(numpy.eye(99)).predict_set(numpy.eye(99));"
        "print(sorted({'rpy2', 'sklearn', 'pandas', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"

import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betasets import CostRule, SizeCalibrator, TopRule
from betasets.evaluation import Batch, check_drift

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
SCORES = rng.dirichlet(np.full(9, 0.3), size=900)
CALIBRATOR = SizeCalibrator(2).fit(SCORES[300:])
SETS = CALIBRATOR.predict_set(SCORES[:300])
OPTIONS = {
    "by": pd.Series(["north"] * 100 + ["east", None] * 100, name="site"),
    "groups": rng.integers(70, size=300).astype(str),
    "sample_weight": np.r_[np.zeros(20), rng.random(280)],
}


@given(st.lists(st.integers(0, 300), max_size=4), st.sets(st.sampled_from(list(OPTIONS))))
def test_chunked_batch_matches_check_drift(boundaries, names):
    options, batch = {name: OPTIONS[name] for name in names}, Batch(CALIBRATOR)
    for rows in np.split(np.arange(300), sorted(boundaries)):
        batch.add(SETS[rows], **{name: values[rows] for name, values in options.items()})
    expected = check_drift(CALIBRATOR, SCORES[:300], **options)
    assert tuple(batch.size_interval) == pytest.approx(tuple(expected.size_interval))
    assert batch.drift().p_value == pytest.approx(expected.p_value)
    if "by" in names:
        pd.testing.assert_frame_equal(batch.by_subgroup, expected.by_subgroup)
    weights = options.get("sample_weight")
    assert batch.by_class["share"].tolist() == pytest.approx(np.average(SETS, 0, weights))


def test_set_and_size_counts_match_brute_force():
    names = np.array(list("abcdefghi"))
    batch = Batch(CALIBRATOR, classes=names.tolist())
    batch.add(SETS)
    expected = Counter(tuple(names[row]) for row in SETS)
    frequent = batch.commonest_sets
    assert frequent["rows"].tolist() == [count for _, count in expected.most_common(100)]
    assert frequent["rows"].tolist() == [expected[tuple(labels)] for labels in frequent["labels"]]
    assert batch.sizes["rows"].to_dict() == Counter(SETS.sum(axis=1))
    assert json.loads(json.dumps(batch.to_dict(), allow_nan=False))["n_rows"] == 300


def test_frequent_set_is_retained_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("betasets.evaluation.drift.counters.MAX_DISTINCT_SETS", 200)
    batch, pickle_sizes = Batch(TopRule(20)), []
    for _ in range(40):
        sets = rng.random((500, 40)) < 0.5
        sets[::10] = np.arange(40) < 2
        batch.add(sets, by=np.arange(500) % 3)
        pickle_sizes.append(len(pickle.dumps(batch)))
    assert max(pickle_sizes) < 10_000
    labels, _, share = batch.commonest_sets.iloc[0]
    assert labels == [0, 1]
    assert 0.1 - batch.undercount - 1e-12 <= share <= 0.1
    assert 0 < batch.undercount <= 1 / 200
    assert "too low" in str(batch)


def test_rule_without_size_has_no_drift():
    rule = CostRule(0.6)
    batch = Batch(rule)
    batch.add(rule.predict_set(SCORES[:300]), by=OPTIONS["by"])
    assert batch.drift() is None
    assert batch.by_subgroup.index.tolist() == ["east", "north", "(missing)"]
    assert "(empty set)" in batch.to_html()


def test_empty_batch_has_report():
    batch = Batch(CALIBRATOR)
    batch.add(SETS[:0])
    assert "no rows" in batch.to_html()
    assert batch.to_dict()["mean_size"] is None


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        (SCORES, {"by": [1] * 900}, "booleans"),
        (SETS[:, :5], {"by": [1] * 300}, "5 columns for 9 classes"),
        (SETS, {}, "every chunk or with none"),
        (SETS, {"by": [1]}, "1 values for 300 rows"),
        (np.ones((10_001, 9), dtype=bool), {"by": np.arange(10_001)}, "more than 10,000"),
    ],
)
def test_rejected_chunk_leaves_batch_unchanged(sets, options, message):
    batch = Batch(CALIBRATOR)
    batch.add(SETS, by=OPTIONS["by"])
    before = batch.to_dict()
    with pytest.raises(ValueError, match=message):
        batch.add(sets, **options)
    assert batch.to_dict() == before


@pytest.mark.parametrize("scale", [1e-200, 1e15, 1e200, 1e305])
def test_results_are_invariant_to_weight_scale(scale):
    rng = np.random.default_rng(0)
    scores = rng.dirichlet(np.ones(5), 900)
    calibrator = SizeCalibrator(2).fit(scores)
    sets, weights = calibrator.predict_set(scores), np.linspace(0, 30, 900) * (np.arange(900) > 99)
    by, groups = np.arange(900) % 2, np.arange(900) % 70
    unchunked, chunked = Batch(calibrator), Batch(calibrator)
    unchunked.add(sets, by=by, groups=groups, sample_weight=weights)
    for chunk in np.split(np.arange(900), 9):
        chunked.add(
            sets[chunk], by=by[chunk], groups=groups[chunk], sample_weight=scale * weights[chunk]
        )
    assert tuple(chunked.size_interval) == pytest.approx(tuple(unchunked.size_interval))
    for table in ("sizes", "by_class", "by_subgroup", "commonest_sets"):
        pd.testing.assert_frame_equal(getattr(chunked, table), getattr(unchunked, table))

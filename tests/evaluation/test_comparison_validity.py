"""The false positive rate and the power of `compare`'s test. `pytest -s` prints them.

Each instance of a learner gets its own noisy view of the same classes. Two views have equal noise,
so their expected risks are equal by symmetry. All splits of a run are computed at once.
"""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

from betasets import compare
from betasets.data.splits import ThreeWaySplitter
from betasets.evaluation.comparison.paired_tests import run_corrected_test
from betasets.paper import GaussianMixture

N_RUNS, N_ROWS, N_CLASSES, N_SPLITS = 1000, 400, 10, 30
SPLITS = [(200, 80, 120), (250, 50, 100), (320, 40, 40), (100, 200, 100), (60, 100, 240)]
MEANS = GaussianMixture.draw(N_CLASSES, 6, random_state=0).means
# For each learner, the variance of a view that raises its risk by about 0.11.
VARIANCE, HIGH_VARIANCE = 2, {"score_centroids": 3, "score_kernel": 2.7}


def score_centroids(X, indicators):
    centres = indicators.T @ X / np.maximum(indicators.sum(axis=0), 1)[:, None]
    return np.exp(-cdist(X, centres, "sqeuclidean") / 4)


def score_kernel(X, indicators):
    return np.exp(-cdist(X, X, "sqeuclidean") / 2) @ indicators


def compute_risks(learner, X, y, splits):
    """The risk at a mean size of 2 in each split."""
    train, unlabeled, test = (
        np.array([getattr(split, part) for split in splits])
        for part in ("train", "unlabeled", "test")
    )
    split_indices = np.arange(len(splits))[:, None]
    indicators = np.zeros((N_ROWS, len(splits), N_CLASSES))
    indicators[train, split_indices, y[train]] = 1
    votes = learner(X, indicators.reshape(N_ROWS, -1)).reshape(indicators.shape)
    scores = votes / votes.sum(axis=2, keepdims=True)
    pooled = np.sort(scores[unlabeled, split_indices].reshape(len(splits), -1))
    return (scores[test, split_indices, y[test]] <= pooled[:, [-2 * unlabeled.shape[1] - 1]]).mean(
        axis=1
    )


def draw_run(run, counts):
    rng = np.random.default_rng(run)
    y = rng.integers(N_CLASSES, size=N_ROWS)
    splits = list(map(ThreeWaySplitter(y, counts, run).draw_split, range(N_SPLITS)))
    return y, splits, lambda variance: rng.normal(MEANS[y], np.sqrt(variance))


def test_simulation_matches_compare():
    y, splits, draw_view = draw_run(0, SPLITS[0])
    X = draw_view(VARIANCE)
    kernel_classifier = KNeighborsClassifier(
        200, weights=lambda distances: softmax(-(distances**2) / 2, 1)
    )
    result = compare(kernel_classifier, X, y, repetitions=4)
    np.testing.assert_allclose(result.runs["risk"], compute_risks(score_kernel, X, y, splits[:4]))


@pytest.mark.slow
@pytest.mark.parametrize("counts", SPLITS, ids=str)
def test_false_positive_rate_and_power(counts):
    outcomes = {score_centroids: [], score_kernel: []}
    for run in range(N_RUNS):
        y, splits, draw_view = draw_run(run, counts)
        for learner, runs in outcomes.items():
            variances = VARIANCE, VARIANCE, HIGH_VARIANCE[learner.__name__]
            base, replicate, noisier = (
                compute_risks(learner, draw_view(value), y, splits) for value in variances
            )
            runs.append(
                [
                    run_corrected_test(value, counts)
                    for value in (replicate - base, noisier - base, base)
                ]
            )
    for learner, runs in outcomes.items():
        mean, low, high, p = np.array(runs).T
        false_alarms, power = (p[:2] < 0.05).mean(axis=1)
        coverage = np.mean((low[2] <= mean[2].mean()) & (mean[2].mean() <= high[2]))
        print(
            f"\n{counts} {learner.__name__}: false alarms {false_alarms:.1%}, power {power:.1%} "
            f"at {mean[1].mean():.3f}, coverage {coverage:.1%} of a risk of {mean[2].mean():.2f}"
        )
        assert false_alarms <= 0.07
        assert coverage >= 0.93
        assert counts != SPLITS[0] or power >= 0.8

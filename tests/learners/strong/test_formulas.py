"""Each optimised formula against a direct computation or another library."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime, minimize
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from scipy.stats import multivariate_t, norm, rankdata
from sklearn.covariance import ledoit_wolf
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectFdr
from sklearn.kernel_ridge import KernelRidge as ScikitKernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from betasets.learners.strong import (
    BoostedTrees,
    Forest,
    KernelRidge,
    LocalHull,
    Logistic,
    Metric,
    NaiveBayes,
    Network,
    QuadraticDiscriminant,
    forest,
    gaussian,
    hull,
    marginal_likelihood,
)
from betasets.learners.strong.kernel import solve_leave_one_out
from betasets.learners.strong.scaling import Scaler


@pytest.fixture
def rng():
    return np.random.RandomState(0)


def test_normal_scores_use_mid_ranks(rng):
    X = np.column_stack([rng.lognormal(size=50), rng.randint(3, size=50)])
    expected = norm.ppf(rankdata(X, axis=0) / 51)
    scaler = Scaler(ranks=True).fit(X)
    np.testing.assert_allclose(scaler.transform(X) * scaler.scale_ + scaler.mean_, expected)


def test_point_gradients_match_finite_differences(rng):
    codes = np.arange(15) % 3
    targets = np.eye(3)[codes] - 1 / 3

    def compute_loss(flat_points):
        points = flat_points.reshape(15, 2)
        distances = cdist(points, points) / np.sqrt(2 * points.var(axis=0).sum())
        covariance = np.exp(-distances) + marginal_likelihood.NOISE_VARIANCE * np.eye(15)
        data_term = np.trace(targets.T @ np.linalg.solve(covariance, targets))
        return np.linalg.slogdet(covariance)[1] / 15 + np.log(data_term)

    points, gradients = marginal_likelihood.compute_point_gradients(rng.normal(size=(15, 2)), codes)
    expected = approx_fprime(points.ravel(), compute_loss)
    np.testing.assert_allclose(gradients.ravel(), expected, atol=1e-4)


def test_fit_relevance_upweights_informative_columns(rng):
    X = rng.normal(size=(300, 12))
    factors = marginal_likelihood.fit_relevance(
        X, (X[:, 0] * X[:, 1] > 0).astype(int), [np.arange(300)] * 10
    )
    assert factors[:2].min() > 3 * factors[2:].max()


def test_fit_linear_map_finds_oblique_direction(rng):
    X, direction = rng.normal(size=(300, 8)), np.ones(8) / np.sqrt(8)
    linear_map = marginal_likelihood.fit_linear_map(
        X, np.digitize(X @ direction, [-0.5, 0.5]), [np.arange(300)] * 6
    )
    assert abs(np.linalg.svd(linear_map)[0][:, 0] @ direction) > 0.97


def test_metric_preserves_low_rank_distances(rng):
    X = rng.normal(size=(300, 20)) @ rng.normal(size=(20, 260))
    points = Metric().fit(X, np.arange(300) % 2, rng).transform(X)
    ratios = pdist(points) / pdist(Scaler().fit(X).transform(X))
    assert points.shape == (300, 200)
    np.testing.assert_allclose(ratios, ratios[0])


def test_leave_one_out_matches_refit(rng):
    points, targets = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    kernel = np.exp(-cdist(points, points))
    errors = solve_leave_one_out(kernel, targets, 0.1)[1]
    for row in range(20):
        train = np.arange(20) != row
        refit = ScikitKernelRidge(0.1, kernel="precomputed").fit(
            kernel[train][:, train], targets[train]
        )
        np.testing.assert_allclose(
            errors[row], targets[row] - refit.predict(kernel[[row]][:, train])[0]
        )


def test_tuning_selects_smooth_kernel_for_noisy_labels(rng):
    X = rng.uniform(-1, 1, size=(300, 2))
    clean = (np.sin(7 * X[:, 0]) * np.sin(7 * X[:, 1]) > 0).astype(int)
    assert KernelRidge().fit(X, clean).power_ == 1
    assert KernelRidge().fit(X, X[:, 0] + rng.normal(size=300) > 0).power_ == 2


def test_nystrom_accuracy_is_near_exact(rng):
    X = rng.normal(size=(1600, 3))
    y = np.digitize(np.linalg.norm(X, axis=1), [1.2, 1.8])
    exact, approximate = (
        KernelRidge(n_centres=centres, random_state=0).fit(X[:800], y[:800]).score(X[800:], y[800:])
        for centres in (None, 300)
    )
    assert approximate > exact - 0.03 > 0.88


@pytest.mark.parametrize("n_rows", [5, 30])
def test_hull_distance_is_minimum_kriging_variance(rng, n_rows):
    rows, point = rng.normal(size=(n_rows, 3)), rng.normal(size=(1, 3))
    neighbours = rows[np.argsort(cdist(point, rows)[0])[: hull.N_NEIGHBOURS]]
    to_point, pairwise = cdist(point, neighbours)[0] ** 1.5, cdist(neighbours, neighbours) ** 1.5
    minimum = minimize(
        lambda w: 2 * w @ to_point - w @ pairwise @ w + hull.RIDGE * w @ w,
        np.full(len(neighbours), 1 / len(neighbours)),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).fun
    assert np.exp(-hull.compute_hull_logits(point, [rows]) / hull.LOGIT_SCALE) == pytest.approx(
        minimum
    )


def test_regional_hull_beats_global_metric(rng):
    # In each of four distant clusters, the classes are elongated along a different axis.
    codes = np.tile(np.arange(160), 4)
    X = 0.25 * rng.normal(size=(160, 4))[codes] + 30 * np.eye(4)[codes % 4]
    X += 0.02 * rng.normal(size=X.shape)
    X[np.arange(640), codes % 4] += rng.normal(size=640)
    baseline, regional = (
        LocalHull(regional=regional, random_state=0).fit(X[:320], codes[:320])
        for regional in (False, True)
    )
    assert regional.score(X[320:], codes[320:]) > baseline.score(X[320:], codes[320:]) + 0.02


@pytest.mark.parametrize("shape", [(40, 6), (10, 25)])
def test_solve_ledoit_wolf_matches_sklearn(rng, shape):
    residuals = rng.normal(size=shape) @ rng.normal(size=(shape[1], shape[1]))
    rhs = rng.normal(size=(shape[1], 3))
    expected = np.linalg.solve(ledoit_wolf(residuals, assume_centered=True)[0], rhs)
    np.testing.assert_allclose(gaussian._solve_ledoit_wolf(residuals, rhs), expected)


def test_qda_matches_student_t_mixture(rng):
    y = np.repeat([0, 1, 2], [30, 12, 3])
    X = rng.normal(size=(45, 4)) * (1 + y[:, None]) + y[:, None]
    model = QuadraticDiscriminant().fit(X, y)
    points = model.metric_.transform(X) @ model.map_
    logits = []
    for rows in (points[y == code] for code in range(3)):
        shape = (len(rows) * np.cov(rows.T, bias=True) + 4 * np.eye(4)) / (len(rows) + 4)
        distribution = multivariate_t(rows.mean(axis=0), shape, df=gaussian.DEGREES_OF_FREEDOM)
        logits.append(np.log(len(rows)) + distribution.logpdf(points))
    np.testing.assert_allclose(model.predict_proba(X), softmax(np.transpose(logits), axis=1))


@pytest.mark.parametrize("splitter", ["random", "best"])
def test_forest_votes_match_sklearn(rng, monkeypatch, splitter):
    # Equal rows with different labels produce leaves with several classes.
    X, y = rng.randint(4, size=(200, 3)).astype(float), rng.randint(6, size=200)
    votes = []

    class RecordingTree(DecisionTreeClassifier):
        def fit(self, columns, *args, **kwargs):
            votes.append(super().fit(columns, *args, **kwargs).predict_proba(columns))
            return self

    monkeypatch.setattr("sklearn.tree.DecisionTreeClassifier", RecordingTree)
    probabilities = Forest(splitter, 7, random_state=0).fit(X, y).predict_proba(X)
    expected = (np.mean(votes, axis=0) + forest.SMOOTHING / 6) / (1 + forest.SMOOTHING)
    np.testing.assert_allclose(probabilities, expected, atol=1e-6)


@pytest.mark.parametrize(("splitter", "tree_rows"), [("best", 1000), ("random", 300)])
def test_out_of_bag_scores_do_not_leak_labels(rng, monkeypatch, splitter, tree_rows):
    monkeypatch.setattr(forest, "MAX_TREE_ROWS", tree_rows)
    X = rng.normal(size=(400, 3))
    signal, noise = X[:, 0] > 0, rng.randint(2, size=400)
    model = Forest(splitter, 60, random_state=0)
    predictions = model.fit_held_out(X, 2 * signal + noise).argmax(axis=1)
    assert np.mean(predictions // 2 == signal) > 0.95
    assert np.mean(predictions % 2 == noise) < 0.58
    assert np.mean(model.predict(X) % 2 == noise) > 0.9


def test_cyclic_tree_terminates(rng):
    X = rng.normal(size=(40, 2))
    model = Forest(n_trees=2, random_state=0).fit(X, X[:, 0] > 0)
    model.children_[:] = np.arange(len(model.children_))[::-1, None]
    assert model.predict_proba(X).shape == (40, 2)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_boosted_trees_match_sklearn(rng, n_classes):
    X = rng.normal(size=(400, 3)).round(1)
    y = (3 * X[:, 0] * X[:, 1]).astype(int) % n_classes
    reference = HistGradientBoostingClassifier(max_iter=5).fit(X[:300], y[:300])
    trees = [tree.nodes for round_trees in reference._predictors for tree in round_trees]
    model = BoostedTrees.from_nodes(trees, reference._baseline_prediction, reference.classes_, 3)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_network_matches_sklearn(rng, monkeypatch, n_classes):
    X, y, fits = rng.normal(size=(30, 3)), np.arange(30) % n_classes, []

    class RecordingNetwork(MLPClassifier):
        def fit(self, *args):
            fits.append(self)
            return super().fit(*args)

    monkeypatch.setattr("sklearn.neural_network.MLPClassifier", RecordingNetwork)
    model = Network(random_state=0).fit(X, y)
    expected = fits[-1].predict_proba(model.scaler_.transform(X))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_count_models_match_sklearn_on_indicators(rng, n_classes):
    # All levels are equally frequent, so the smoothing is Laplace's.
    X = np.hstack([np.eye(4)[rng.permutation(np.arange(80) % 4)] for _ in range(4)])
    y = rng.randint(n_classes, size=80)
    pairs = [(NaiveBayes(), MultinomialNB()), (Logistic(C=4), LogisticRegression())]
    for model, reference in pairs:
        probabilities = model.fit(sparse.csr_array(X), y).predict_proba(X)
        np.testing.assert_allclose(probabilities, reference.fit(X, y).predict_proba(X), atol=5e-3)


def test_screen_columns_matches_select_fdr(rng):
    y = np.arange(90) % 3
    X = rng.normal(size=(90, 200)) + np.outer(y, np.linspace(0, 1, 200) ** 8)
    expected = SelectFdr(alpha=gaussian.FALSE_DISCOVERY_RATE).fit(X, y).get_support(indices=True)
    assert sorted(gaussian.screen_columns(X, y)) == expected.tolist()
    assert sorted(gaussian.screen_columns(np.r_[X, X], np.r_[y, y])) == expected.tolist()


def test_kernel_tuning_ignores_duplicates(rng):
    X = rng.uniform(-1, 1, size=(300, 2))
    y = X[:, 0] + rng.normal(size=300) > 0
    original, tripled = (KernelRidge().fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 3))
    assert (tripled.power_, tripled.width_, tripled.ridge_) == (
        original.power_,
        original.width_,
        original.ridge_,
    )
    points = tripled.metric_.transform(X)
    kernel = np.exp(-((cdist(points, points) / tripled.width_) ** tripled.power_))
    exact = ScikitKernelRidge(tripled.ridge_, kernel="precomputed")
    exact.fit(np.tile(kernel, (3, 3)), np.tile(y - y.mean(), 3))
    np.testing.assert_allclose(
        tripled._compute_outputs(X)[:, 1] - y.mean(), exact.predict(np.tile(kernel, 3)), atol=1e-4
    )

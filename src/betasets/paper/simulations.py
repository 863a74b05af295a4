"""Simulations of the paper's theory on Gaussian mixtures, whose class probabilities are known."""

from functools import partial
from typing import cast

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from betasets._base.arrays import Bools, Floats, Ints
from betasets.ensemble import LOSSES, LinearMinimizer, Loss, SuperLearner, solve_weights
from betasets.paper.datasets import GaussianMixture
from betasets.sets import SizeCalibrator, TopRule
from betasets.sets.threshold import find_threshold
from betasets.workers import run_tasks

SIZE = 2
# The theory requires a Lipschitz loss, which the boosting loss is not.
LOSS = cast(Loss, LOSSES["logistic"])
POPULATION_ROWS = 10_000  # for measuring risks
POOL_ROWS = 100_000  # for measuring sizes
LIMIT_ROWS = 100_000  # for fitting the linear minimiser's limit
TEST_ROWS = 30_000  # for the true φ-risk; their noise adds about n/TEST_ROWS of the gap
GAP_CLASSES, GAP_FOLDS = 4, 5

# The values of the columns `setting`, `design` and `method`.
PRINTED_SETTING = "as printed"
VARY_N, VARY_K, VARY_K_AND_SIZE = "K = 10, β = 2", "N = 200, β = 2", "N = 200, β = K/5"
LINEAR_METHOD, ENSEMBLE_METHOD = "linear minimiser", "ensemble"


def run_simulations(
    repetitions: int, seed: int, n_jobs: int | None
) -> tuple[dict[str, pd.DataFrame], dict[str, int]]:
    """Return each simulation's results and its number of draws, by name."""
    draws = {
        "oracle_risk": repetitions,
        "size_error": max(50 * repetitions, 1000),
        "learning_curves": max(repetitions // 5, 2),
        "oracle_gap": max(repetitions // 2, 2),
    }
    frames = {
        "oracle_risk": simulate_oracle_risk(draws["oracle_risk"], seed),
        "size_error": simulate_size_error(draws["size_error"], seed, n_jobs),
        "learning_curves": simulate_learning_curves(draws["learning_curves"], seed, n_jobs),
        "oracle_gap": simulate_oracle_gap(draws["oracle_gap"], seed, n_jobs),
    }
    return frames, draws


def simulate_oracle_risk(draws: int = 100, seed: int = 0) -> pd.DataFrame:
    """Simulate Remark 5: the risks of the oracle β-set and of the top two labels, at β = 2.

    Parameters
    ----------
    draws : int, default=100
        The number of draws of the class means.
    seed : int, default=0
        Seeds the draws.

    Returns
    -------
    risks : DataFrame
        One row per `setting`, with the mean risks `oracle` and `top` and their standard deviations
        `oracle_sd` and `top_sd`.

    Examples
    --------
    >>> risks = simulate_oracle_risk(draws=2)
    >>> bool((risks["oracle"] < risks["top"]).all())
    True
    """
    settings = [(PRINTED_SETTING, 10, 1.0), ("covariance 2·I", 10, 2.0), ("dimension 6", 6, 1.0)]
    rows = []
    for index, (setting, n_features, variance) in enumerate(settings):
        rng = np.random.default_rng([seed, index])
        for _ in range(draws):
            mixture = GaussianMixture.draw(10, n_features, variance, rng)
            posterior = mixture.probabilities(mixture.sample(POPULATION_ROWS, rng)[0])
            top_risk = compute_expected_risk(TopRule(SIZE).predict_set(posterior), posterior)
            rows.append((setting, _compute_beta_set_risk(posterior, posterior), top_risk))
    risks = pd.DataFrame(rows, columns=["setting", "oracle", "top"]).groupby("setting", sort=False)
    return risks.mean().join(risks.std().add_suffix("_sd")).sort_index(axis=1).reset_index()


def simulate_size_error(draws: int = 5000, seed: int = 0, n_jobs: int | None = -1) -> pd.DataFrame:
    """Simulate Proposition 12: the error of the empirical β-set's mean size.

    Parameters
    ----------
    draws : int, default=5000
        The number of calibration samples per design point.
    seed : int, default=0
        Seeds the draws.
    n_jobs : int or None, default=-1
        The number of parallel workers; -1 means all cores. It does not affect the result.

    Returns
    -------
    errors : DataFrame
        One row per `design`, `K`, `size` and `N`, with the `bias`, its standard error `bias_se`,
        the mean `absolute_error`, and the `bound` K/√N.

    Examples
    --------
    >>> errors = simulate_size_error(draws=1000)  # Slow.  # doctest: +SKIP
    """
    class_counts = (10, 20, 40, 80, 160)
    points = [(VARY_N, 10, SIZE, N) for N in (25, 50, 100, 200, 400, 800, 1600)]
    points += [(VARY_K, K, SIZE, 200) for K in class_counts]
    points += [(VARY_K_AND_SIZE, K, K // 5, 200) for K in class_counts]
    grid = pd.DataFrame(points, columns=["design", "K", "size", "N"])
    tasks = [partial(_measure_errors, grid[grid["K"] == K], K, draws, seed) for K in class_counts]
    errors = pd.concat(part for _, part in run_tasks(tasks, n_jobs=n_jobs, label="Proposition 12"))
    return grid.join(errors).assign(bound=grid["K"] / np.sqrt(grid["N"]))


def _measure_errors(grid: pd.DataFrame, n_classes: int, draws: int, seed: int) -> pd.DataFrame:
    """Summarise the size errors at each row of `grid`, on one mixture of `n_classes` classes."""
    rng = np.random.default_rng([seed, n_classes])
    mixture = GaussianMixture.draw(n_classes, variance=2, random_state=rng)
    pool = mixture.probabilities(mixture.sample(POOL_ROWS, rng)[0])
    rows = []
    for size, n_unlabeled in zip(grid["size"], grid["N"], strict=True):
        errors, control_variates = sample_size_errors(pool, size, n_unlabeled, draws, rng)
        biases = errors + control_variates
        rows.append((biases.mean(), biases.std(ddof=1) / np.sqrt(draws), np.abs(errors).mean()))
    return pd.DataFrame(rows, grid.index, ["bias", "bias_se", "absolute_error"])


def sample_size_errors(
    pool: Floats, size: float, n_unlabeled: int, draws: int, rng: Generator
) -> tuple[Floats, Floats]:
    """For each calibration sample, return its mean size on `pool` minus β, and a control variate.

    The control variate is the sample's own size error at the pool's threshold. Its mean is 0 and
    it nearly cancels the error, so their sum estimates the small bias from few draws.
    """
    sorted_scores = np.sort(pool, axis=None)
    n_labels = (pool >= sorted_scores[-round(size * len(pool))]).sum(axis=1)
    thresholds, sample_sizes = np.empty(draws), np.empty(draws)
    for draw in range(draws):
        rows = rng.integers(len(pool), size=n_unlabeled)
        thresholds[draw] = find_threshold(pool[rows].ravel(), size * n_unlabeled)
        sample_sizes[draw] = n_labels[rows].mean()
    n_above = len(sorted_scores) - np.searchsorted(sorted_scores, thresholds, side="right")
    return n_above / len(pool) - size, sample_sizes - n_labels.mean()


def simulate_learning_curves(
    draws: int = 20, seed: int = 0, n_jobs: int | None = -1
) -> pd.DataFrame:
    """Simulate Theorems 10 and 13 and Proposition 15: the excess risks as functions of n.

    Parameters
    ----------
    draws : int, default=20
        The number of labeled samples of each size n.
    seed : int, default=0
        Seeds the draws.
    n_jobs : int or None, default=-1
        The number of parallel workers; -1 means all cores. It does not affect the result.

    Returns
    -------
    curves : DataFrame
        One row per `method` and `n`, with `excess_loss`, `excess_risk` and their standard errors
        (suffix `_se`). No linear score equals the oracle's, so `limit_loss` and `limit_risk` give
        the linear minimiser's limit: its excesses after a fit on 100,000 rows.

    Examples
    --------
    >>> curves = simulate_learning_curves(draws=2)  # Slow.  # doctest: +SKIP
    """
    rng = np.random.default_rng(seed)
    mixture = GaussianMixture.draw(n_features=6, random_state=rng)
    X, _ = mixture.sample(POPULATION_ROWS, rng)
    tasks = [partial(_measure_curve, mixture, X, child_rng) for child_rng in rng.spawn(draws)]
    runs = _run_draws(tasks, n_jobs, "Theorem 13")
    linear_first = runs.sort_values("method", ascending=False, kind="stable")
    grouped = linear_first.groupby(["method", "n"], sort=False)
    curves = grouped.mean().join(grouped.sem().add_suffix("_se")).reset_index()
    limit_model = LinearMinimizer(LOSS).fit(*mixture.sample(LIMIT_ROWS, rng))
    limits = compute_excess_risks(limit_model.class_scores(X), mixture.probabilities(X))
    curves.loc[curves["method"] == LINEAR_METHOD, ["limit_loss", "limit_risk"]] = limits
    return curves


def _measure_curve(mixture: GaussianMixture, population: Floats, rng: Generator) -> pd.DataFrame:
    """Measure both methods' excess risks on `population`, for one labeled sample of each size."""
    library = {
        "linear": LinearMinimizer(LOSS),
        "lda": LinearDiscriminantAnalysis(),
        "knn": KNeighborsClassifier(11),
        "tree": DecisionTreeClassifier(min_samples_leaf=10),
    }
    posterior, rows = mixture.probabilities(population), []
    for n_rows in (200, 400, 800, 1600, 3200):
        X, y = mixture.sample(n_rows, rng)
        seed = int(rng.integers(2**31 - 1))
        ensemble = SuperLearner(library, loss=LOSS, strict=True, n_jobs=1, random_state=seed)
        for method, model in ((LINEAR_METHOD, LinearMinimizer(LOSS)), (ENSEMBLE_METHOD, ensemble)):
            scores = model.fit(X, y).class_scores(population)
            rows.append((method, n_rows, *compute_excess_risks(scores, posterior)))
    return pd.DataFrame(rows, columns=["method", "n", "excess_loss", "excess_risk"])


def simulate_oracle_gap(draws: int = 20, seed: int = 0, n_jobs: int | None = -1) -> pd.DataFrame:
    """Simulate Proposition 14: the φ-risk of the cross-validated weights over the best weights'.

    Parameters
    ----------
    draws : int, default=20
        The number of draws of a labeled sample and a library.
    seed : int, default=0
        Seeds the draws.
    n_jobs : int or None, default=-1
        The number of parallel workers; -1 means all cores. It does not affect the result.

    Returns
    -------
    gaps : DataFrame
        One row per number of learners `M` and of rows `n`, with the mean `gap` and its standard
        error `gap_se`.

    Examples
    --------
    >>> gaps = simulate_oracle_gap(draws=2)  # Slow.  # doctest: +SKIP
    """
    rng = np.random.default_rng(seed)
    mixture = GaussianMixture.draw(GAP_CLASSES, variance=4, random_state=rng)
    tasks = [partial(_measure_gaps, mixture, child_rng) for child_rng in rng.spawn(draws)]
    gaps = _run_draws(tasks, n_jobs, "Proposition 14")
    return gaps.groupby(["M", "n"], as_index=False).agg(gap=("gap", "mean"), gap_se=("gap", "sem"))


def _measure_gaps(mixture: GaussianMixture, rng: Generator) -> pd.DataFrame:
    """Measure the gap once for each number of rows and of learners."""
    X_test, y_test = mixture.sample(TEST_ROWS, rng)
    library_sizes, n_components, rows = (2, 4, 8, 16), 6, []
    for n_rows in (100, 200, 400, 800, 1600):
        X, y = mixture.sample(n_rows, rng)
        projections = rng.standard_normal((max(library_sizes), X.shape[1], n_components))
        cv_scores, test_scores = _score_folds(projections, X, y, X_test)
        for M in library_sizes:
            rows.append((n_rows, M, compute_oracle_gap(cv_scores[:M], y, test_scores[:M], y_test)))
    return pd.DataFrame(rows, columns=["n", "M", "gap"])


def compute_oracle_gap(cv_scores: Floats, y: Ints, test_scores: Floats, y_test: Ints) -> float:
    """Return the test φ-risk of Eq. 13's weights minus its minimum. Scores are (M, rows, K)."""
    candidates = solve_weights(cv_scores, y, LOSS), solve_weights(test_scores, y_test, LOSS)
    losses = [LOSS.mean(np.tensordot(weights, test_scores, 1), y_test) for weights in candidates]
    return float(losses[0] - losses[1])


def _score_folds(projections: Floats, X: Floats, y: Ints, X_test: Floats) -> tuple[Floats, Floats]:
    """Score each fold's held-out rows and 1/V of `X_test`, with one learner per projection."""
    cv_proba = np.empty((len(projections), len(X), GAP_CLASSES))
    test_proba = np.empty((len(projections), len(X_test), GAP_CLASSES))
    for fold, (train, held_out) in enumerate(StratifiedKFold(GAP_FOLDS).split(X, y)):
        test_rows = slice(fold, None, GAP_FOLDS)
        for index, projection in enumerate(projections):
            model = LinearDiscriminantAnalysis().fit(X[train] @ projection, y[train])
            cv_proba[index, held_out] = model.predict_proba(X[held_out] @ projection)
            test_proba[index, test_rows] = model.predict_proba(X_test[test_rows] @ projection)
    return LOSS.link(cv_proba), LOSS.link(test_proba)


def _run_draws(tasks: list[partial[pd.DataFrame]], n_jobs: int | None, label: str) -> pd.DataFrame:
    """Concatenate the results in the order of `tasks`, so that `n_jobs` cannot affect them."""
    results = dict(run_tasks(tasks, n_jobs=n_jobs, label=label, isolate=True))
    return pd.concat([results[index] for index in sorted(results)], ignore_index=True)


def compute_excess_risks(scores: Floats, posterior: Floats) -> tuple[float, float]:
    """Return the excess φ-risk of `scores` and the excess risk of their β-set."""
    oracle_loss = compute_expected_loss(LOSS.link(posterior), posterior)
    oracle_risk = _compute_beta_set_risk(posterior, posterior)
    loss, risk = compute_expected_loss(scores, posterior), _compute_beta_set_risk(scores, posterior)
    return loss - oracle_loss, risk - oracle_risk


def compute_expected_loss(scores: Floats, posterior: Floats) -> float:
    """Return the φ-risk of Eq. 5, given each row's true class probabilities `posterior`."""
    terms = posterior * LOSS.phi(scores) + (1 - posterior) * LOSS.phi(-scores)
    return float(terms.sum() / len(scores))


def compute_expected_risk(sets: Bools, posterior: Floats) -> float:
    """Return the risk given the true class probabilities, without the noise of sampled labels."""
    return float(posterior.sum(where=~sets) / len(sets))


def _compute_beta_set_risk(scores: Floats, posterior: Floats) -> float:
    """Return the expected risk of the sets of Eq. 8, with these rows as the whole population."""
    return compute_expected_risk(SizeCalibrator(SIZE).fit(scores).predict_set(scores), posterior)


def log_log_slopes(
    points: pd.DataFrame, x: str, quantities: list[str], by: str | None = None
) -> pd.DataFrame:
    """Fit the least-squares slope of log(quantity) on log(x).

    Parameters
    ----------
    points : DataFrame
        The measurements.
    x : str
        The column of the independent variable.
    quantities : list of str
        The columns of the dependent variables.
    by : str, default=None
        A column whose values are fitted separately.

    Returns
    -------
    slopes : DataFrame
        One row per value of `by` and `quantity`, with the `slope` and the bounds `low` and `high`
        of its 95% interval. They are NaN for a quantity that is not positive throughout.

    Examples
    --------
    >>> points = pd.DataFrame({"n": [10, 100, 1000], "error": [0.3, 0.03, 0.003]})
    >>> log_log_slopes(points, "n", ["error"]).round(3)
      quantity against  slope  low  high
    0    error       n   -1.0 -1.0  -1.0
    """
    from statsmodels.regression.linear_model import OLS

    rows = []
    for group, curve in points.groupby(by, sort=False) if by else [(None, points)]:
        design = np.column_stack([np.ones(len(curve)), np.log(curve[x])])
        for quantity in quantities:
            slope = low = high = np.nan
            if (curve[quantity] > 0).all():
                fit = OLS(np.log(curve[quantity].to_numpy()), design).fit()
                slope, (low, high) = fit.params[1], fit.conf_int()[1]
            row = {"quantity": quantity, "against": x, "slope": slope, "low": low, "high": high}
            rows.append({by: group, **row} if by else row)
    return pd.DataFrame(rows)

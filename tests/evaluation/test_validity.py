"""Coverage, false alarms and power over 2,000 samples from a known population.

Run with `-s` to see the figures that docs/evaluation.md states.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy.special import softmax

from betasets import SizeCalibrator, evaluate
from betasets.evaluation import check_drift, rows_needed, size_interval

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning"),
]

N_RUNS = 2000
N_CLASSES = 10
SIZE = 2
TARGET_RISK = 0.1
DESIGNS = ["independent", "weighted", "grouped"]
ROWS_PER_SUBJECT = 5


@dataclass
class Population:
    """Subjects of one row each, or of 1 to 9 rows that share most of their scores and noise."""

    design: str
    scores: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    starts: np.ndarray

    def draw_rows(self, rng, n_rows):
        """Return about `n_rows` row indices, and the options that describe their design."""
        n_subjects = n_rows // ROWS_PER_SUBJECT if self.design == "grouped" else n_rows
        subjects = rng.integers(len(self.starts) - 1, size=n_subjects)
        lengths = self.starts[subjects + 1] - self.starts[subjects]
        groups = np.repeat(np.arange(n_subjects), lengths)
        rows = self.starts[subjects][groups] + np.arange(len(groups))
        rows -= (np.cumsum(lengths) - lengths)[groups]
        if self.design == "independent":
            return rows, {}
        if self.design == "weighted":
            return rows, {"sample_weight": self.weights[rows]}
        return rows, {"groups": groups}

    def compute_mean(self, values, rows=slice(None)):
        return np.average(values[rows], weights=self.weights[rows])

    def build_exceedance_function(self, values):
        """Return a function of thresholds: the mean count of a row's `values` above each."""
        order = np.argsort(values, axis=None)
        weights = np.repeat(self.weights, values.size // len(values))[order]
        above = np.r_[np.cumsum(weights[::-1])[::-1], 0] / self.weights.sum()
        ordered = values.ravel()[order]
        return lambda thresholds: above[np.searchsorted(ordered, thresholds, side="right")]


@cache
def make_population(design, sharpness=1.0):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 10, 40_000) if design == "grouped" else np.ones(200_000, dtype=int)
    subject = np.repeat(np.arange(len(lengths)), lengths)
    log_sharpness = rng.normal(size=len(lengths))[subject]
    noise = 0.9 * rng.normal(size=(len(lengths), N_CLASSES))[subject]
    noise += 0.44 * rng.normal(size=noise.shape)
    logits = sharpness * 4 * np.exp(0.5 * log_sharpness)[:, None] * noise
    # Adding Gumbel noise and taking the largest draws a label from the softmax.
    labels = (logits + rng.gumbel(size=(len(lengths), N_CLASSES))[subject]).argmax(axis=1)
    weights = np.exp(0.3 * log_sharpness + 0.5 * rng.normal(size=len(subject)))
    if design != "weighted":
        weights = np.ones(len(subject))
    starts = np.r_[0, np.cumsum(lengths)]
    return Population(design, softmax(logits, axis=1), labels, weights, starts)


def fit_calibrator(population, rng, n_rows, size=SIZE):
    rows, options = population.draw_rows(rng, n_rows)
    return SizeCalibrator(size).fit(population.scores[rows], **options)


def report_rates(title, outcomes):
    means = {name: float(np.mean(values)) for name, values in outcomes.items()}
    print(f"\n{title}: " + "; ".join(f"{name} {rate:.1%}" for name, rate in means.items()))
    return means


@pytest.mark.parametrize("design", DESIGNS)
def test_evaluation_interval_coverage(design):
    population, rng = make_population(design), np.random.default_rng(1)
    calibrator = fit_calibrator(population, rng, 1000)
    scores, labels = population.scores, population.labels
    true_scores = scores[np.arange(len(labels)), labels]
    n_labels = (scores > calibrator.threshold_).sum(axis=1)
    missed = true_scores <= calibrator.threshold_
    rank = (scores > true_scores[:, None]).sum(axis=1)
    site = np.repeat(np.arange(len(population.starts) - 1) % 2, np.diff(population.starts))
    compute_risk = population.build_exceedance_function(
        calibrator.entry_size(scores, labels=labels)
    )
    true_values = {
        "risk": population.compute_mean(missed),
        "size": population.compute_mean(n_labels),
        "top": population.compute_mean(missed) - population.compute_mean(rank >= SIZE),
        "single": population.compute_mean(missed) - population.compute_mean(rank >= 1),
        "site risk": population.compute_mean(missed, site == 0),
        "site size": population.compute_mean(n_labels, site == 0),
    }
    grid = np.linspace(0.5, 6, 111)
    n_rows = 400
    expected_misses = true_values["risk"] * n_rows, true_values["site risk"] * n_rows / 2
    print("\n{}: {:.0f} expected misses, {:.0f} at the site".format(design, *expected_misses))
    assert min(expected_misses) >= 10

    outcomes = defaultdict(list)
    for _ in range(N_RUNS):
        rows, options = population.draw_rows(rng, n_rows)
        result = evaluate(
            calibrator,
            scores[rows],
            labels[rows],
            by=site[rows],
            target_risk=TARGET_RISK,
            **options,
        )
        paired = result.baselines[["difference_low", "difference_high"]].to_numpy()
        first_site, choice = result.by_subgroup.iloc[0], result.choice
        curve, risks = result.curve.at(grid), compute_risk(grid)
        intervals = {
            "risk": result.risk_interval,
            "size": result.size_interval,
            "top": paired[0],
            "single": paired[1],
            "site risk": (first_site["risk_low"], first_site["risk_high"]),
            "site size": (first_site["size_low"], first_site["size_high"]),
        }
        for name, (low, high) in intervals.items():
            outcomes[name].append(low <= true_values[name] <= high)
        outcomes["curve at 1.5"].append(
            curve["low"].iloc[20] <= risks[20] <= curve["high"].iloc[20]
        )
        outcomes["band"].append(
            ((curve["band_low"] <= risks) & (risks <= curve["band_high"])).all()
        )
        outcomes["chosen"].append(compute_risk(choice.size) in choice.risk_interval)
        outcomes["safe"].append(
            choice.safe_size is None or compute_risk(choice.safe_size) <= TARGET_RISK
        )

    for name, coverage in report_rates(design, outcomes).items():
        # Exact binomial bounds are conservative.
        assert 0.93 <= coverage <= (0.999 if name in ("band", "chosen", "safe") else 0.98), name


@pytest.mark.parametrize("design", DESIGNS)
def test_size_interval_coverage_and_drift_false_alarm_rate(design):
    population, rng = make_population(design), np.random.default_rng(2)
    compute_size = population.build_exceedance_function(population.scores)
    outcomes = defaultdict(list)
    for _ in range(N_RUNS):
        calibrator = fit_calibrator(population, rng, 300)
        outcomes["delivered"].append(
            compute_size(calibrator.threshold_) in size_interval(calibrator)
        )
        for n_rows in (30, 3000):
            rows, options = population.draw_rows(rng, n_rows)
            by = options.get("groups", rows) % 10
            drift = check_drift(calibrator, population.scores[rows], by=by, **options)
            outcomes[f"alarm at {n_rows}"].append(drift.drifted)
            outcomes[f"any of 10 subgroups at {n_rows}"].append(drift.by_subgroup["drifted"].any())
    means = report_rates(design, outcomes)
    assert 0.93 <= means.pop("delivered") <= 0.98
    assert max(means.values()) <= 0.07


def test_drift_false_alarm_rate_by_subgroup():
    sites, rng = (
        [make_population("independent"), make_population("independent", 0.7)],
        np.random.default_rng(3),
    )

    def draw_sites(counts):
        scores = [
            site.scores[site.draw_rows(rng, n)[0]] for site, n in zip(sites, counts, strict=True)
        ]
        return {"scores": np.concatenate(scores), "by": np.repeat(["a", "b"], counts)}

    outcomes = defaultdict(list)
    for _ in range(N_RUNS):
        # The batch comes mostly from the site that calibrated least well.
        calibrator, batch = (
            SizeCalibrator(SIZE).fit(**draw_sites([500, 60])),
            draw_sites([100, 900]),
        )
        drift = check_drift(calibrator, batch["scores"], by=batch["by"])
        outcomes["alarm"].append(drift.drifted)
        outcomes["either subgroup"].append(drift.by_subgroup["drifted"].any())
    assert max(report_rates("by subgroup", outcomes).values()) <= 0.07


@pytest.mark.parametrize(("n_rows", "min_power"), [(300, 0.5), (1000, 0.9)])
def test_drift_test_power(n_rows, min_power):
    population, rng = make_population("independent"), np.random.default_rng(4)
    threshold = np.quantile(population.scores, 1 - SIZE / N_CLASSES)
    shifted = [make_population("independent", sharpness) for sharpness in (0.94, 0.88, 0.78)]
    names = [
        f"size {(shifted_population.scores > threshold).sum(axis=1).mean():.2f}"
        for shifted_population in shifted
    ]
    outcomes = defaultdict(list)
    for _ in range(N_RUNS):
        calibrator = fit_calibrator(population, rng, n_rows)
        for name, shifted_population in zip(names, shifted, strict=True):
            scores = shifted_population.scores[shifted_population.draw_rows(rng, n_rows)[0]]
            outcomes[name].append(check_drift(calibrator, scores).drifted)
    power = list(report_rates(f"power with {n_rows} rows", outcomes).values())
    assert power == sorted(power)
    assert power[-1] >= min_power


def test_rows_needed_attains_margin():
    population, rng = make_population("independent"), np.random.default_rng(5)
    compute_size = population.build_exceedance_function(population.scores)
    meets_margin = []
    for _ in range(N_RUNS):
        n_rows = rows_needed(fit_calibrator(population, rng, 200), margin=0.08)
        meets_margin.append(
            abs(compute_size(fit_calibrator(population, rng, n_rows).threshold_) - SIZE) <= 0.08
        )
    assert (
        0.93
        <= report_rates("planned rows", {"within the margin": meets_margin})["within the margin"]
        <= 0.98
    )

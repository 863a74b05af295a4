"""The figures of docs/populations.md.

    python -m benchmarks.populations [portal | prior_shift | long_tails ...]

BETASETS_ARENA is the directory of the tables.
"""

import os
import sys
import warnings

import numpy as np
import pandas as pd

from benchmarks.arena import get_arena_directory, list_tables
from betasets import BetaSetClassifier

SIZE, MAX_TRAINING_ROWS = 1.5, 1000
SEEDS = range(int(os.environ.get("SEEDS", 3)))


def read_arena_table(name):
    return pd.read_csv(get_arena_directory() / f"{name}.csv.gz")


def compute_metrics(model, X, y):
    """Rows of a class that is absent from training count as misses."""
    sets = model.predict_set(X)
    missed = pd.Series(~(sets & (y.to_numpy()[:, None] == model.classes_)).any(axis=1))
    return {
        "risk": missed.mean(),
        "balanced risk": missed.groupby(y.to_numpy()).mean().mean(),
        "mean size": sets.sum(axis=1).mean(),
    }


def fit_and_split(table, seed):
    """Return a fitted model, and the other rows split into calibration and test rows."""
    table = table.sample(frac=1, random_state=seed)
    n_rows = min(MAX_TRAINING_ROWS, len(table) // 2)
    train, held_out = table[:n_rows], table[n_rows : n_rows + 6000]
    model = BetaSetClassifier(size=SIZE, random_state=seed)
    return model.fit(train.drop(columns="target"), train["target"]), held_out[::2], held_out[1::2]


def compare_prior_correction(name, model, calibration, test, y_test):
    """Yield the metrics without and with estimated class shares."""
    calibration, test = model.score_rows(calibration), model.score_rows(test)
    for class_shares in (None, "estimate"):
        model.calibrate(calibration, class_shares=class_shares)
        yield {"data": name, "sets": str(class_shares)} | compute_metrics(model, test, y_test)


def measure_portal():
    table = read_arena_table("portal")
    features = ["month", "plot_type", "sex", "hindfoot_length", "weight"]
    for seed in range(10):
        train = table[table["year"] <= 1996].sample(1200, random_state=seed)
        later = table[table["year"] >= 1998].sample(frac=1, random_state=seed)
        model = BetaSetClassifier(size=SIZE, random_state=seed).fit(train[features], train["label"])
        calibration, test = later[:2000], later[2000:]
        yield from compare_prior_correction("portal", model, calibration, test, test["label"])


def resample_rows(table, n_rows, prior_ratios, rng):
    weights = table["target"].map(prior_ratios)
    return table.sample(n_rows, replace=True, weights=weights, random_state=rng)


def measure_prior_shift():
    """Multiply each class's prior by a Dirichlet(1) draw, four times; then leave it unchanged."""
    for name in list_tables():
        table = read_arena_table(name)
        if len(table) <= 1400:
            continue
        for seed in SEEDS:
            model, calibration, test = fit_and_split(table, seed)
            rng = np.random.default_rng(seed)
            classes = pd.concat([calibration, test])["target"].unique()
            for _ in range(4):
                ratios = dict(zip(classes, rng.dirichlet(np.ones(len(classes))), strict=True))
                unlabeled = resample_rows(calibration, 500, ratios, rng)
                shifted = resample_rows(test, 2000, ratios, rng)
                yield from compare_prior_correction(
                    f"shifted {name}", model, unlabeled, shifted, shifted["target"]
                )
            yield from compare_prior_correction(
                f"unchanged {name}", model, calibration[:500], test, test["target"]
            )


def measure_long_tails():
    variants = {
        "plain": {},
        "sqrt": {"class_weight": "sqrt"},
        "balanced": {"class_weight": "balanced"},
        "interval": {"rule": "interval"},
    }
    for name in ("abalone", "wine_quality_white", "krkopt"):
        for seed in SEEDS:
            model, calibration, test = fit_and_split(read_arena_table(name), seed)
            unlabeled, test_rows = model.score_rows(calibration), model.score_rows(test)
            for variant, parameters in variants.items():
                if variant == "interval" and model.class_order_ is None:
                    continue
                model.set_params(**{"rule": "size", "class_weight": None} | parameters)
                for size in (SIZE, 2):
                    model.set_params(size=size).calibrate(unlabeled)
                    key = {"data": f"{name} at {size}", "sets": variant}
                    yield key | compute_metrics(model, test_rows, test["target"])


def print_shift_summary(means):
    # The 0.001 prevents a table with almost no misses from dominating the ratio.
    log_risks = np.log(means["risk"].unstack() + 0.001)
    scenario = log_risks.index.str.split().str[0]
    print(np.exp((log_risks["estimate"] - log_risks["None"]).groupby(scenario).mean()).round(3))
    print(means["mean size"].unstack().groupby(scenario).mean().round(3), flush=True)


CASES = {
    "portal": measure_portal,
    "prior_shift": measure_prior_shift,
    "long_tails": measure_long_tails,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if not set(sys.argv[1:]) <= set(CASES):
        raise SystemExit(__doc__)
    for case_name in sys.argv[1:] or CASES:
        means = pd.DataFrame(CASES[case_name]()).groupby(["data", "sets"], sort=False).mean()
        print(means.round(4).to_string())
        if case_name == "prior_shift":
            print_shift_summary(means)

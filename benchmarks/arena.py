"""The default library's risk on the arena's real tables, and on simulations that suit one model.

    python -m benchmarks.arena (tables | simulations) [SEED ...]

BETASETS_ARENA is the directory with the tables, protocol.py, holes.py and reference.csv. Risks are
cached in build/arena.csv, from which a later run resumes. After a change to the package, delete
that file.
"""

import os
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from betasets import BetaSetClassifier, SuperLearner, evaluate

CACHE_PATH = Path(__file__).resolve().parents[1] / "build" / "arena.csv"
INDEX_COLUMNS = ["table", "seed", "library"]
LIBRARIES = ["auto", "strong", "paper"]
SIMULATIONS = ["categorical", "wide", "noisy", "log_normal", "sparse_text"]


def get_arena_directory():
    if "BETASETS_ARENA" not in os.environ:
        raise SystemExit("BETASETS_ARENA is not set: expected the arena's directory.")
    return Path(os.environ["BETASETS_ARENA"])


def import_arena_module(name):
    sys.path.append(str(get_arena_directory()))
    return import_module(name)


def list_tables():
    """Return every table but Portal, which has another layout and its own benchmark."""
    names = {path.name.split(".")[0] for path in get_arena_directory().glob("*.csv.gz")}
    return sorted(names - {"portal"})


def fit_library(library, seed, X, y):
    """Return the fitted super learner, and the seconds that the fit took."""
    start = time.perf_counter()
    model = SuperLearner(library, random_state=seed).fit(X, y)
    seconds = time.perf_counter() - start
    assert library == "paper" or not model.failures_, model.failures_
    return model, seconds


def measure_library(library, table_names, seed, max_training_rows=1000):
    """Return the fit's seconds and the risk, by table."""
    protocol, results = import_arena_module("protocol"), []
    for name in table_names:
        path = get_arena_directory() / f"{name}.csv.gz"
        X, y, X_test, y_test = protocol.split(path, seed, max_training_rows)
        model, seconds = fit_library(library, seed, X, y)
        results.append((seconds, protocol.risk(model.class_scores(X_test), model.classes_, y_test)))
    return pd.DataFrame(results, index=table_names, columns=["seconds", "risk"])


def run_tables(seeds):
    if not CACHE_PATH.exists():
        CACHE_PATH.parent.mkdir(exist_ok=True)
        CACHE_PATH.write_text(",".join([*INDEX_COLUMNS, "risk"]) + "\n")
    for seed in seeds:
        for library in LIBRARIES:
            cached = pd.read_csv(CACHE_PATH)
            if not ((cached["seed"] == seed) & (cached["library"] == library)).any():
                results = measure_library(library, list_tables(), seed)
                results = results.assign(seed=seed, library=library)[["seed", "library", "risk"]]
                results.to_csv(CACHE_PATH, mode="a", header=False)
    cached = pd.read_csv(CACHE_PATH).query("seed in @seeds")
    risks = cached.set_index(INDEX_COLUMNS)["risk"].unstack()[LIBRARIES]
    means = risks.groupby("table").mean()
    differences = (risks["auto"] - risks["paper"]).groupby("table")
    means["auto - paper"], means["s.e."] = differences.mean(), differences.sem()
    print(means.to_string(float_format="{:.4f}".format))
    compute_ratio = import_arena_module("protocol").ratio
    for library in ("strong", "paper"):
        print(f"auto over {library}: {compute_ratio(means['auto'], means[library]):.3f}")
    if 0 in seeds:
        auto_risks = risks["auto"].xs(0, level="seed")
        reference = pd.read_csv(get_arena_directory() / "reference.csv", index_col="table")
        for rival in ("autogluon", "realmlp"):
            rival_risks = reference.query("most == 1000").loc[auto_risks.index, rival]
            ratio, n_lower = compute_ratio(auto_risks, rival_risks), sum(auto_risks < rival_risks)
            print(
                f"auto over {rival}, as recorded for seed 0: {ratio:.3f}, lower on {n_lower} tables"
            )


def run_simulations(seeds):
    for name in SIMULATIONS:
        simulate, risks = getattr(import_arena_module("holes"), name), []
        for seed in seeds:
            X, y, n_train, baseline = simulate(np.random.default_rng(seed))
            test_start = n_train + 500
            models = [
                BetaSetClassifier(estimator, size=2, random_state=seed)
                .fit(X[:n_train], y[:n_train])
                .calibrate(X[n_train:test_start])
                for estimator in (None, baseline)
            ]
            risks.append([evaluate(model, X[test_start:], y[test_start:]).risk for model in models])
        print(name, "default {:.4f}, baseline {:.4f}".format(*np.mean(risks, axis=0)), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    commands = {"tables": run_tables, "simulations": run_simulations}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        raise SystemExit(__doc__)
    commands[sys.argv[1]]([int(seed) for seed in sys.argv[2:]] or list(range(5)))

"""Time each workload, beside its rival if it has one: `python -m benchmarks.speed [CASE ...]`.

`CASES` lists the cases. `arena` and `krkopt` need BETASETS_ARENA, as benchmarks.arena does.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.arena import fit_library, list_tables, measure_library
from benchmarks.timing import (
    MEGABYTE,
    format_comparison,
    format_timing,
    make_timer,
    measure_allocated_megabytes,
    measure_child_megabytes,
    run_rounds,
    time_call,
)
from betasets import BetaSetClassifier, SizeCalibrator, SuperLearner
from betasets.data.splits import ThreeWaySplitter
from betasets.ensemble import LOSSES, solve_weights
from betasets.learners import KKNN, SVM, Polyclass, RandomForest
from betasets.paper.printed import EXPERIMENTS
from betasets.rbridge.client import R_WORKERS
from betasets.rbridge.installation import r_home

R_RIVAL = "R, mclapply"
RESULT_COLUMNS = ["workload", "rival", "ours (s)", "rival (s)", "speed", "target", "met", "note"]


def time_r_script(X, y, X_new, *arguments):
    """Return the seconds that rivals.R reports."""
    with tempfile.TemporaryDirectory() as directory:
        for name, values in (("x", X), ("y", y), ("new", X_new)):
            np.savetxt(Path(directory) / f"{name}.csv", values, delimiter=",")
        script = Path(__file__).with_name("rivals.R")
        command = [r_home() / "bin" / "Rscript", "--vanilla", script, directory, *arguments]
        return float(subprocess.check_output(command, text=True).split()[-1])


def run_python(directory, *arguments):
    subprocess.run([sys.executable, *arguments], cwd=directory, check=True, capture_output=True)


def draw_paper_split(dataset, split_index):
    """Return X_train, y_train, X_unlabeled, X_test and y_test, by the paper's protocol."""
    X, y = EXPERIMENTS[dataset].load()
    codes = np.unique(y, return_inverse=True)[1]
    splitter = ThreeWaySplitter(codes, EXPERIMENTS[dataset].split, 2027, balanced=True)
    split = splitter.draw_split(split_index)
    unlabeled, test = X.iloc[split.unlabeled], X.iloc[split.test]
    return X.iloc[split.train], codes[split.train], unlabeled, test, codes[split.test]


def make_mixture(n_rows, n_features, n_classes, spread=0.5):
    rng = np.random.default_rng(0)
    centers = rng.normal(scale=spread, size=(n_classes, n_features))
    y = rng.permutation(np.arange(n_rows) % n_classes)
    return centers[y] + rng.normal(size=(n_rows, n_features)), y


def start_workers():
    SuperLearner().fit(*make_blobs(500, 3, random_state=0))


def time_paper_library(dataset, split_index, **options):
    X, y, unlabeled, test, _ = draw_paper_split(dataset, split_index)
    model = BetaSetClassifier(SuperLearner("paper", **options), random_state=split_index)
    return time_call(lambda: model.fit(X, y).calibrate(unlabeled).predict_set(test))


def time_r_split(dataset, split_index):
    X, y, unlabeled, test, _ = draw_paper_split(dataset, split_index)
    return time_r_script(X, y, pd.concat([unlabeled, test]), "split", str(os.cpu_count()))


def benchmark_plant():
    risks = []

    def time_default_library(split_index):
        X, y, unlabeled, test, y_test = draw_paper_split("plant", split_index)
        model = BetaSetClassifier(size=2, random_state=split_index)

        def run_split():
            sets = model.fit(X, y).calibrate(unlabeled).predict_set(test)
            risks.append(1 - sets[np.arange(len(y_test)), y_test].mean())

        return time_call(run_split)

    times = run_rounds(3, ours=time_default_library, r=partial(time_r_split, "plant"))
    # One split's risk is noisy.
    for split_index in range(len(risks), 10):
        time_default_library(split_index)
    note = f"risk {np.mean(risks):.4f} in {len(risks)} splits"
    yield format_comparison("Plant split", times["ours"], R_RIVAL, times["r"], 2.5, note)


def benchmark_paper_library():
    times = run_rounds(
        3,
        default=partial(time_paper_library, "plant"),
        strict=partial(time_paper_library, "plant", strict=True),
        r=partial(time_r_split, "plant"),
    )
    workload = "Plant split, paper"
    yield format_comparison(workload, times["default"], R_RIVAL, times["r"], 2.5)
    yield format_comparison(f"{workload}, strict", times["strict"], R_RIVAL, times["r"], 1.15)


def benchmark_forest():
    times = run_rounds(
        15, ours=partial(time_paper_library, "forest"), r=partial(time_r_split, "forest")
    )
    yield format_comparison("Forest split, paper", times["ours"], R_RIVAL, times["r"], 2)


def time_arena_fits(workload, table_names, max_training_rows, n_seeds):
    start_workers()
    runs = [
        measure_library("auto", table_names, seed, max_training_rows) for seed in range(n_seeds)
    ]
    note = f"risk {pd.concat(runs)['risk'].mean():.4f}"
    return format_timing(workload, [run["seconds"].sum() for run in runs], note)


def benchmark_arena():
    yield time_arena_fits("The arena's fits", list_tables(), 1000, n_seeds=1)


def benchmark_krkopt():
    yield time_arena_fits("krkopt, 10,000 rows", ["krkopt"], 10_000, n_seeds=5)


def benchmark_large_fit():
    X, y = make_mixture(53_000, 50, 30, spread=0.4)
    start_workers()
    model, seconds = fit_library("auto", 0, X[:50_000], y[:50_000])
    error = np.mean(model.class_scores(X[50_000:]).argmax(axis=1) != y[50_000:])
    yield format_timing("50,000 × 50 × 30", [seconds], f"top-1 error {error:.4f}")


def benchmark_cold_predict():
    """Time `betasets predict`, whose cost depends on which learners have nonzero weight."""
    X, y = make_mixture(2100, 20, 10)
    simulated = pd.DataFrame(X).add_prefix("x").assign(label=y)
    X, y, _, test, _ = draw_paper_split("forest", 0)
    datasets = {
        "simulated": (simulated[:1000], simulated[1000:2000], simulated[2000:]),
        "Forest": (X.assign(label=y), test[100:], test[:100]),
    }
    for name, tables in datasets.items():
        with tempfile.TemporaryDirectory() as directory:
            for stem, table in zip(("train", "unlabeled", "new"), tables, strict=True):
                table.to_csv(Path(directory) / f"{stem}.csv", index=False)
            run_cli = partial(run_python, directory, "-m", "betasets")
            fit_command = "fit train.csv --target label --unlabeled unlabeled.csv -o m.bsets"
            run_cli(*fit_command.split())
            times = run_rounds(
                5, ours=make_timer(partial(run_cli, "predict", "m.bsets", "new.csv"))
            )
        yield format_timing(f"Cold predict, {name}", times["ours"])


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Returns its input as probabilities, so that MAPIE reads a score matrix at no cost."""

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


def calibrate_and_predict(unlabeled, new, size=5):
    return SizeCalibrator(size).fit(unlabeled).predict_set(new)


def predict_with_mapie(labeled, y, new):
    mapie = SplitConformalClassifier(IdentityClassifier().fit(labeled, y), 0.9, "lac", prefit=True)
    return mapie.conformalize(labeled, y).predict_set(new)


def benchmark_calibrator():
    rng = np.random.default_rng(0)
    logits = 4 * rng.standard_normal((2, 25_000, 1000))
    y = (logits[0] + rng.gumbel(size=logits[0].shape)).argmax(axis=1)
    probabilities = softmax(logits, axis=2)
    votes = rng.multinomial(11, probabilities) / 11
    for dtype in ("float64", "float32"):
        untied, tied = probabilities.astype(dtype), votes.astype(dtype)
        functions = {
            "ours": partial(calibrate_and_predict, *untied),
            "mapie": partial(predict_with_mapie, untied[0], y, untied[1]),
            "pass": untied.max,
            # At size 3 the threshold is a vote count; at 12 it lies among the zeros.
            "votes": partial(calibrate_and_predict, *tied, size=3),
            "zeros": partial(calibrate_and_predict, *tied, size=12),
        }
        times = run_rounds(15, **{name: make_timer(call) for name, call in functions.items()})
        output_megabytes = untied[0].size / MEGABYTE
        overhead = {
            name: measure_allocated_megabytes(call) - output_megabytes
            for name, call in functions.items()
        }
        input_megabytes = untied[0].nbytes / MEGABYTE
        note = f"{overhead['ours']:.0f} vs {overhead['mapie']:.0f} MB (input {input_megabytes:.0f})"
        workload = f"Calibrator, {dtype}"
        yield format_comparison(workload, times["ours"], "MAPIE LAC", times["mapie"], 3, note)
        yield format_comparison(workload, times["ours"], "one pass", times["pass"])
        for ties in ("votes", "zeros"):
            note = f"{overhead[ties]:.0f} MB"
            yield format_comparison(
                f"{workload}, tied {ties}", times[ties], "untied", times["ours"], 1 / 3, note
            )


def fit_and_predict(learner, X, y, X_new):
    learner.fit(X, y).predict_proba(X_new)


def benchmark_learners():
    learners = {
        "rforest": (RandomForest(random_state=0), (3000, 30, 20)),
        "svm": (SVM(random_state=0), (5000, 30, 20)),
        "softmax": (Polyclass(), (4000, 20, 10)),
        "kknn": (KKNN(), (12_000, 30, 20)),
    }
    for name, (learner, (n_rows, n_features, n_classes)) in learners.items():
        X, y = make_mixture(2 * n_rows, n_features, n_classes)
        data = X[:n_rows], y[:n_rows], X[n_rows:]
        times = run_rounds(
            3,
            ours=make_timer(partial(fit_and_predict, learner, *data)),
            r=lambda _, arguments=(*data, "learner", name): time_r_script(*arguments),
        )
        yield format_comparison(
            f"{name} alone", times["ours"], "the call in R", times["r"], 1 / 1.1
        )


def benchmark_single_row():
    X, y, unlabeled, test, _ = draw_paper_split("plant", 0)
    model = BetaSetClassifier(SuperLearner("paper"), random_state=0).fit(X, y).calibrate(unlabeled)

    def time_single_rows(round_index):
        return median(time_call(partial(model.predict_set, test[i : i + 1])) for i in range(50))

    times = run_rounds(3, ours=time_single_rows, r=lambda _: time_r_script(X, y, test, "row"))
    workload = "One row, Plant, paper"
    yield format_comparison(workload, times["ours"], "four predicts in R", times["r"], 1 / 2)


def benchmark_weights():
    X, y = make_mixture(20_000, 30, 200, spread=0.7)
    library = [
        GaussianNB(),
        *(LinearDiscriminantAnalysis(solver="lsqr", shrinkage=value) for value in (0, 0.5)),
        *(LogisticRegression(C=value) for value in (0.01, 1)),
        *(KNeighborsClassifier(value) for value in (10, 100)),
        *(ExtraTreesClassifier(50, min_samples_leaf=value) for value in (3, 10, 30)),
    ]
    held_out = []
    predict = partial(cross_val_predict, X=X, y=y, method="predict_proba", n_jobs=-1)
    fit_times = [time_call(lambda: held_out.extend(map(predict, library)))]
    for name in ("boosting", "softmax"):
        scores = np.array([LOSSES[name].link(probabilities) for probabilities in held_out])
        solve = partial(solve_weights, scores, y, LOSSES[name])
        times = [time_call(solve)]
        megabytes = measure_allocated_megabytes(solve)
        note = f"{megabytes:.0f} MB (scores {scores.nbytes / MEGABYTE:.0f})"
        yield format_comparison(f"Weights, {name}", times, "the fold fits", fit_times, 10, note)


STREAMING_SCRIPT = """
import time, numpy as np
from betasets import SizeCalibrator
rng, calibrator, seconds = np.random.default_rng(0), SizeCalibrator(5), 0
for batch_index in range(100):
    scores = rng.random((10_000, 1000))
    start = time.perf_counter()
    calibrator.partial_fit(scores)
    if batch_index == 99:
        assert calibrator.expected_size_ == 5
    seconds += time.perf_counter() - start
print(seconds)
"""


def benchmark_streaming():
    R_WORKERS.kill_idle_workers()
    command = [sys.executable, "-c", STREAMING_SCRIPT]
    output, megabytes = measure_child_megabytes(partial(subprocess.check_output, command))
    row = format_timing("10⁹ scores in batches", [float(output)], f"{megabytes:.0f} MB")
    yield row | {"met": "yes" if megabytes < 2000 else "NO"}


# `billion` measures all child processes, so it runs before any case that starts workers.
CASES = {
    "billion": benchmark_streaming,
    "plant": benchmark_plant,
    "arena": benchmark_arena,
    "forest": benchmark_forest,
    "krkopt": benchmark_krkopt,
    "large": benchmark_large_fit,
    "cold": benchmark_cold_predict,
    "paper": benchmark_paper_library,
    "one_row": benchmark_single_row,
    "learners": benchmark_learners,
    "calibrator": benchmark_calibrator,
    "weights": benchmark_weights,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    selected = set(sys.argv[1:] or CASES)
    if unknown := selected - set(CASES):
        raise SystemExit(f"Unknown cases {sorted(unknown)}: expected any of {list(CASES)}.")
    rows = []
    for case_name, benchmark in CASES.items():
        if case_name in selected:
            print(f"{case_name}...", file=sys.stderr)
            rows += benchmark()
            print(rows[-1], file=sys.stderr)
    print(pd.DataFrame(rows, columns=RESULT_COLUMNS).fillna("").to_string(index=False))

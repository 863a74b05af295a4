"""Time every operation at a typical size, and at ten times that in each dimension.

Python calls are timed warm. Each command starts a new process, so it is timed cold.
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd

import betasets
from benchmarks.speed import make_mixture, run_python
from benchmarks.timing import time_call

# Training rows, columns, classes. There are as many unlabeled rows, and as many test rows.
SHAPES = {
    "typical": (1000, 20, 10),
    "10× rows": (10_000, 20, 10),
    "10× columns": (1000, 200, 10),
    "10× classes": (1000, 20, 100),
}


def time_operations(n_rows, n_features, n_classes, directory):
    X, y = make_mixture(3 * n_rows, n_features, n_classes, spread=(6 / n_features) ** 0.5)
    table = pd.DataFrame(X).add_prefix("feature_").assign(label=[f"class {k}" for k in y])
    train, unlabeled, test = (table[index * n_rows :][:n_rows] for index in range(3))
    for name, split in (("train", train), ("unlabeled", unlabeled), ("test", test)):
        split.to_csv(directory / f"{name}.csv", index=False)
    features = list(table.columns[:-1])
    model, results = betasets.BetaSetClassifier(random_state=0), []

    run_script = partial(run_python, directory)

    def make_command(command_line):
        return partial(run_script, "-m", "betasets", *command_line.split())

    operations = {
        "fit": lambda: model.fit(train[features], train["label"]),
        "calibrate": lambda: model.calibrate(unlabeled),
        "predict_set": lambda: model.predict_set(test),
        "predict_frame": lambda: model.predict_frame(test),
        "evaluate": lambda: results.append(betasets.evaluate(model, test, test["label"])),
        "curve": lambda: results[0].curve.to_frame(),
        "report": lambda: results[0].to_html(directory / "report.html"),
        "read_table": lambda: betasets.read_table(directory / "train.csv"),
        "save": lambda: model.save(directory / "model.bsets"),
        "load": lambda: betasets.load(directory / "model.bsets"),
        "import SizeCalibrator": partial(run_script, "-c", "from betasets import SizeCalibrator"),
        "import BetaSetClassifier": partial(
            run_script, "-c", "from betasets import BetaSetClassifier"
        ),
        "betasets --help": make_command("--help"),
        "betasets fit": make_command(
            "fit train.csv --target label --unlabeled unlabeled.csv -o m.bsets"
        ),
        "betasets calibrate": make_command("calibrate m.bsets unlabeled.csv -o recalibrated.bsets"),
        "betasets predict": make_command("predict m.bsets test.csv -o sets.csv"),
        "betasets evaluate --report": make_command("evaluate m.bsets test.csv --report test.html"),
        "betasets show": make_command("show m.bsets"),
    }
    return {name: time_call(operation) for name, operation in operations.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    times = {}
    for name, shape in {"warm-up": (300, 5, 4), **SHAPES}.items():
        print(f"{name}...", file=sys.stderr)
        with tempfile.TemporaryDirectory() as directory:
            times[name] = time_operations(*shape, Path(directory))
    print(pd.DataFrame(times)[list(SHAPES)].to_string(float_format="{:.2f}".format))

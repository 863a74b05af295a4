"""The excess risk of a library's shortcuts over `strict=True`, on paired splits.

python -m benchmarks.shortcuts [paper | auto | strong]
"""

import sys
import warnings

import pandas as pd
from sklearn.datasets import load_digits

from benchmarks.speed import make_mixture
from betasets import SuperLearner, compare
from betasets.paper import load_forest, load_plant

# The data, the split, β and the number of splits.
CASES = {
    "Plant": (load_plant, (1000, 200, 400), 2, 15),
    "Forest": (load_forest, (200, 100, 223), 2, 40),
    "digits": (lambda: load_digits(return_X_y=True), (100, 600, 1000), 1.5, 40),
    "mixture": (lambda: make_mixture(3000, 10, 20, spread=0.8), (500, 1000, 1500), 3, 20),
}


def measure_excess_risk(library, load_data, split, size, repetitions):
    estimators = {"default": SuperLearner(library), "strict": SuperLearner(library, strict=True)}
    runs = compare(
        estimators, *load_data(), sizes=[size], repetitions=repetitions, split=split
    ).runs
    risks = runs.pivot(index="repetition", columns="method", values="risk")
    excess = risks["default"] - risks["strict"]
    return {
        "β": size,
        "splits": repetitions,
        **risks.mean(),
        "excess": excess.mean(),
        "s.e.": excess.sem(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    library = sys.argv[1] if sys.argv[1:] else "paper"
    results = pd.DataFrame(
        {name: measure_excess_risk(library, *case) for name, case in CASES.items()}
    ).T
    print(results.to_string(float_format="{:.4g}".format))

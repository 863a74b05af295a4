"""The settings and the results published in Denis and Hebiri (2017)."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from betasets.paper.datasets import Dataset, load_forest, load_plant

METHODS = ("rforest", "softmax", "svm", "kknn", "cv")
ENSEMBLE = "cv"
REPETITIONS = 100
TOLERANCE = 0.01  # The paper prints two decimals.
ORACLE_RISK, TOP_RISK = 0.05, 0.09  # Remark 5, at β = 2


@dataclass(frozen=True)
class Experiment:
    """One data set of section 4.3."""

    load: Callable[..., Dataset]
    split: tuple[int, int, int]  # the counts of training, unlabeled and test rows
    sizes: tuple[float, ...]
    single_label_error: float  # of the best learner


EXPERIMENTS = {
    "forest": Experiment(load_forest, (200, 100, 223), (2.0,), 0.15),
    "plant": Experiment(load_plant, (1000, 200, 400), (2.0, 10.0), 0.40),
}

_COLUMNS = ["dataset", "size", "method", "risk", "risk_sd", "information", "information_sd"]
_TABLE1 = [
    ("forest", 2.0, "rforest", 0.02, 0.02, 2.00, 0.09),
    ("forest", 2.0, "softmax", 0.06, 0.02, 2.00, 0.08),
    ("forest", 2.0, "svm", 0.02, 0.01, 2.00, 0.09),
    ("forest", 2.0, "kknn", 0.05, 0.03, 2.00, 0.08),
    ("forest", 2.0, "cv", 0.02, 0.01, 2.00, 0.08),
    ("plant", 2.0, "rforest", 0.18, 0.03, 2.00, 0.09),
    ("plant", 2.0, "softmax", 0.77, 0.02, 2.02, 0.18),
    ("plant", 2.0, "svm", 0.32, 0.04, 1.99, 0.10),
    ("plant", 2.0, "kknn", 0.20, 0.03, 2.00, 0.08),
    ("plant", 2.0, "cv", 0.17, 0.03, 2.00, 0.08),
    ("plant", 10.0, "rforest", 0.02, 0.01, 9.95, 0.38),
    ("plant", 10.0, "softmax", 0.42, 0.04, 10.06, 0.58),
    ("plant", 10.0, "svm", 0.03, 0.02, 9.98, 0.22),
    ("plant", 10.0, "kknn", 0.08, 0.03, 9.98, 0.23),
    ("plant", 10.0, "cv", 0.02, 0.01, 9.96, 0.37),
]


def printed_table1() -> pd.DataFrame:
    """Return Table 1 as the paper prints it.

    Returns
    -------
    table : DataFrame
        One row per data set, size and method, with the columns of `table1.csv`.

    Examples
    --------
    >>> printed_table1().set_index(["dataset", "size", "method"]).risk["plant", 2.0, "cv"].item()
    0.17
    """
    return pd.DataFrame(_TABLE1, columns=_COLUMNS).assign(repetitions=REPETITIONS)

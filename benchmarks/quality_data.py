"""The data sets of the quality run, each with its split and its sizes."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits

from betasets._base.arrays import Floats, Ints
from betasets.data.splits import Split, ThreeWaySplitter
from betasets.paper import load_forest, load_plant
from betasets.rbridge.installation import r_home


@dataclass(frozen=True)
class Sample:
    X: Floats
    codes: Ints
    # The true class probabilities, where they are known.
    oracle: Floats | None = None


@dataclass(frozen=True)
class Dataset:
    draw_sample: Callable[[np.random.Generator], Sample]
    split_counts: tuple[int, int, int]  # training, unlabeled and test rows
    sizes: tuple[float, ...]
    n_splits: int = 20
    balanced: bool = False

    def draw_split(self, seed: int, split_index: int) -> tuple[Sample, Split]:
        sample = self.draw_sample(np.random.default_rng([seed, split_index, 1]))
        splitter = ThreeWaySplitter(sample.codes, self.split_counts, seed, self.balanced)
        return sample, splitter.draw_split(split_index)


def _make_sampler(load_data: Callable[[], tuple]) -> Callable[[np.random.Generator], Sample]:
    @cache
    def load_sample() -> Sample:
        X, y = load_data()
        return Sample(np.asarray(X, dtype=float), np.unique(y, return_inverse=True)[1])

    return lambda rng: load_sample()


def _load_r_dataset(package: str, name: str, first_column: int = 0) -> tuple[Floats, Floats]:
    """Load an R package's data frame, whose last column is the label."""
    code = f"data({name}, package = '{package}'); write.csv(data.matrix({name}), row.names = FALSE)"
    output = subprocess.check_output([r_home() / "bin" / "Rscript", "-e", code], text=True)
    table = np.loadtxt(output.splitlines(), delimiter=",", skiprows=1)
    return table[:, first_column:-1], table[:, -1]


def _sample_mixture(
    rng: np.random.Generator, priors: Floats, means: Floats, factors: Floats, n_rows: int
) -> Sample:
    """Each class has C Gaussian components, with means (K, C, p) and covariances factor·factor'."""
    codes = rng.choice(len(priors), n_rows, p=priors)
    components = codes, rng.integers(means.shape[1], size=n_rows)
    noise = rng.normal(size=(n_rows, means.shape[2]))
    X = means[components] + np.einsum("nij,nj->ni", factors[components], noise)
    densities = [
        [
            multivariate_normal(mean, factor @ factor.T).logpdf(X)
            for mean, factor in zip(*class_parameters, strict=True)
        ]
        for class_parameters in zip(means, factors, strict=True)
    ]
    return Sample(X, codes, softmax(logsumexp(densities, axis=1).T + np.log(priors), axis=1))


def _sample_balanced(rng: np.random.Generator) -> Sample:
    """Ten equally likely spherical classes in ten dimensions."""
    factors = np.tile(np.sqrt(2) * np.eye(10), (10, 1, 1, 1))
    return _sample_mixture(rng, np.full(10, 0.1), rng.uniform(0, 4, (10, 1, 10)), factors, 2400)


def _sample_long_tailed(rng: np.random.Generator) -> Sample:
    """Thirty classes with Zipf priors in twelve correlated dimensions, each of two components."""
    priors = 1 / np.arange(1, 31)
    means = 0.8 * rng.normal(size=(30, 1, 12)) + 0.6 * rng.normal(size=(30, 2, 12))
    factors = 0.8 * np.eye(12) + 0.2 * rng.normal(size=(30, 2, 12, 12))
    sample = _sample_mixture(rng, priors / priors.sum(), means, factors, 2800)
    mixing = np.eye(12) + 0.25 * rng.normal(size=(12, 12))
    return Sample(sample.X @ mixing, sample.codes, sample.oracle)


DATASETS = {
    "plant": Dataset(
        _make_sampler(load_plant), (1000, 200, 400), (2, 10), n_splits=30, balanced=True
    ),
    "forest": Dataset(
        _make_sampler(load_forest), (200, 100, 223), (1.25,), n_splits=30, balanced=True
    ),
    "digits": Dataset(
        _make_sampler(partial(load_digits, return_X_y=True)), (150, 500, 1147), (1.25,)
    ),
    "satellite": Dataset(
        _make_sampler(partial(_load_r_dataset, "mlbench", "Satellite")), (600, 500, 1500), (1.25,)
    ),
    "vehicle": Dataset(
        _make_sampler(partial(_load_r_dataset, "mlbench", "Vehicle")), (400, 150, 296), (1.25,)
    ),
    # Its first column numbers the rows, which are sorted by class.
    "glass": Dataset(
        _make_sampler(partial(_load_r_dataset, "kknn", "glass", 1)),
        (110, 44, 60),
        (1.5,),
        n_splits=30,
    ),
    "balanced": Dataset(_sample_balanced, (400, 500, 1500), (2,)),
    "long-tailed": Dataset(_sample_long_tailed, (800, 500, 1500), (3,)),
}

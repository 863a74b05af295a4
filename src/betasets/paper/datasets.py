"""The paper's data: two data sets from UCI, and the Gaussian mixture of its simulation."""

import csv
import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from betasets._base.arrays import Bools, Floats, Ints
from betasets.sets import SizeCalibrator

type Directory = str | os.PathLike[str]
type Dataset = tuple[pd.DataFrame, pd.Series]
type Seed = int | np.random.Generator | None

ARCHIVE_ROOT = "https://archive.ics.uci.edu/static/public"
# G has no closed form. With this many rows the oracle's size is within about 0.005 of β.
_ORACLE_ROWS = 200_000


def load_forest(data_dir: Directory | None = None) -> Dataset:
    """Load Forest type mapping (Johnson 2012, UCI): its training rows, then its test rows.

    Parameters
    ----------
    data_dir : str or path-like, default=None
        A directory that contains `training.csv` and `testing.csv`, or UCI's zip file, at any
        depth. None means the environment variable BETASETS_DATA. If that is not set, the zip file
        is downloaded and cached.

    Returns
    -------
    X : DataFrame of shape (523, 27)
        The features.
    y : Series of shape (523,)
        The labels: d, h, o and s.

    Raises
    ------
    FileNotFoundError
        If the directory does not contain the files.
    ValueError
        If the files contain other data.
    ConnectionError
        If the download fails.

    Examples
    --------
    >>> X, y = load_forest()  # May download the data.  # doctest: +SKIP
    """
    archive, file_names = "333/forest+type+mapping.zip", ("training.csv", "testing.csv")
    loader = _Loader("Forest", archive, file_names, 27, (83, 86, 159, 195), header_row=0)
    return loader.load_dataset(data_dir)


def load_plant(view: str = "shape", data_dir: Directory | None = None) -> Dataset:
    """Load One-hundred plant species leaves (Mallah, Cope and Orwell 2012, UCI).

    Parameters
    ----------
    view : {"shape", "margin", "texture"}, default="shape"
        The set of 64 features. "shape" has the single-label error that the paper reports.
    data_dir : str or path-like, default=None
        As for `load_forest`, whose exceptions also apply.

    Returns
    -------
    X : DataFrame of shape (1600, 64)
        The features. "texture" has 1599 rows.
    y : Series of shape (1600,)
        The species names.

    Examples
    --------
    >>> X, y = load_plant()  # May download the data.  # doctest: +SKIP
    """
    if view not in ("shape", "margin", "texture"):
        raise ValueError(f"{view=} is invalid: expected 'shape', 'margin' or 'texture'.")
    archive = "241/one+hundred+plant+species+leaves+data+set.zip"
    class_counts = (15 if view == "texture" else 16,) + (16,) * 99
    loader = _Loader("Plant", archive, (f"data_{view[:3].title()}_64.txt",), 64, class_counts)
    X, y = loader.load_dataset(data_dir)
    return X.add_prefix(view), y


@dataclass(frozen=True)
class _Loader:
    """Finds or downloads a data set's files, and validates their dimensions."""

    title: str
    archive: str
    file_names: tuple[str, ...]
    n_features: int
    class_counts: tuple[int, ...]  # ascending
    header_row: int | None = None

    def load_dataset(self, data_dir: Directory | None) -> Dataset:
        data_dir = data_dir or os.environ.get("BETASETS_DATA")
        if not data_dir:
            return self._download_dataset()
        root = Path(data_dir).expanduser()
        if not root.is_dir():
            raise FileNotFoundError(self._add_hint(f"data_dir='{root}' is not a directory."))
        return self._find_dataset(_walk_files(root), root)

    def _download_dataset(self) -> Dataset:
        import pooch

        url = f"{ARCHIVE_ROOT}/{self.archive}"
        cache_path = pooch.os_cache("betasets") / Path(self.archive).name
        if not zipfile.is_zipfile(cache_path):
            cache_path.unlink(missing_ok=True)
        pooch.get_logger().setLevel("WARNING")  # At INFO, it asks the user to pin a hash.
        try:
            paths = pooch.retrieve(url, None, cache_path.name, cache_path.parent, pooch.Unzip())
            return self._find_dataset(map(Path, paths), cache_path)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            cache_path.unlink(missing_ok=True)  # Do not cache, say, a proxy's login page.
            message = f"Downloading the {self.title} data failed ({type(error).__name__})."
            raise ConnectionError(self._add_hint(message)) from error

    def _find_dataset(self, paths: Iterable[Path | zipfile.Path], root: Path) -> Dataset:
        """Parse the first valid match. Names such as training.csv may belong to other data."""
        names, errors = [name.lower() for name in self.file_names], []
        for directory in (path.parent for path in paths if path.name.lower() == names[0]):
            entries = directory.iterdir()  # type: ignore[attr-defined]
            files = {path.name.lower(): path for path in entries if path.is_file()}
            if all(name in files for name in names):
                try:
                    return self._parse_files([io.BytesIO(files[n].read_bytes()) for n in names])
                except (ValueError, csv.Error, zipfile.BadZipFile) as error:
                    errors.append(f"{directory} does not contain the {self.title} data: {error}.")
        if errors:
            raise ValueError(self._add_hint(errors[0]))
        message = f"{root} does not contain {' and '.join(self.file_names)}."
        raise FileNotFoundError(self._add_hint(message))

    def _parse_files(self, files: list[io.BytesIO]) -> Dataset:
        parts = (pd.read_csv(f, header=self.header_row, sep=None, engine="python") for f in files)
        table = pd.concat(parts).dropna(how="all").reset_index(drop=True)
        expected_shape = (sum(self.class_counts), self.n_features + 1)
        if table.shape != expected_shape:
            raise ValueError(f"(rows, columns) is {table.shape}, expected {expected_shape}")
        X = table.iloc[:, 1:].astype(float)
        if n_invalid := np.sum(~np.isfinite(X.to_numpy())):
            raise ValueError(f"{n_invalid} feature values are missing or infinite")
        y = table.iloc[:, 0].astype(str).str.strip().rename("class")
        if tuple(sorted(y.value_counts())) != self.class_counts:
            raise ValueError(f"the class counts differ from the expected {set(self.class_counts)}")
        return X, y

    def _add_hint(self, message: str) -> str:
        return (
            f"{message} Get {' and '.join(self.file_names)} from {ARCHIVE_ROOT}/{self.archive}, "
            "and pass a directory with them or the zip file as data_dir=, --data or BETASETS_DATA."
        )


def _walk_files(root: Path) -> Iterator[Path | zipfile.Path]:
    """Yield the paths under `root`, then the members of the zip files among them."""
    paths = sorted(root.rglob("*"))
    yield from paths
    for path in paths:
        if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from (zipfile.Path(archive, name) for name in archive.namelist())


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Equally likely classes, each normal around its mean with covariance `variance`·I.

    Parameters
    ----------
    means : array-like of shape (n_classes, n_features)
        The class means.
    variance : float, default=1.0
        The variance of each feature within a class.

    Examples
    --------
    >>> mixture = GaussianMixture.draw(variance=2, random_state=0)
    >>> X, y = mixture.sample(5000, random_state=1)
    >>> sets = mixture.oracle_set(X, size=2)
    >>> sets.shape, round(float(sets.sum(axis=1).mean()), 1)
    ((5000, 10), 2.0)
    """

    means: Floats
    variance: float = 1.0

    def __post_init__(self) -> None:
        shape = np.shape(self.means)
        if len(shape) != 2 or shape[0] < 2:
            raise ValueError(f"means has shape {shape}: expected (n_classes >= 2, n_features).")
        if not self.variance > 0:
            raise ValueError(f"variance={self.variance!r} is invalid: expected variance > 0.")
        object.__setattr__(self, "means", np.asarray(self.means, dtype=float))

    @classmethod
    def draw(
        cls,
        n_classes: int = 10,
        n_features: int = 10,
        variance: float = 1.0,
        random_state: Seed = None,
    ) -> GaussianMixture:
        """Draw a mixture whose means are uniform on [0, 4]. The defaults are Remark 5's.

        Parameters
        ----------
        n_classes, n_features : int, default=10
            The shape of `means`.
        variance : float, default=1.0
            The variance of each feature within a class.
        random_state : int or Generator, default=None
            Seeds the means.

        Returns
        -------
        mixture : GaussianMixture
            The new mixture.
        """
        rng = np.random.default_rng(random_state)
        return cls(rng.uniform(0, 4, (n_classes, n_features)), variance)

    def sample(self, n_rows: int, random_state: Seed = None) -> tuple[Floats, Ints]:
        """Draw labeled rows.

        Parameters
        ----------
        n_rows : int
            The number of rows.
        random_state : int or Generator, default=None
            Seeds the sample.

        Returns
        -------
        X : ndarray of shape (n_rows, n_features)
            The features.
        y : ndarray of shape (n_rows,)
            The class indices.
        """
        rng = np.random.default_rng(random_state)
        y = rng.integers(len(self.means), size=n_rows)
        noise = rng.standard_normal((n_rows, self.means.shape[1]))
        return self.means[y] + np.sqrt(self.variance) * noise, y

    def probabilities(self, X: ArrayLike) -> Floats:
        """Compute the exact class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes)
            P(Y = k | X).
        """
        logits = np.asarray(X) @ self.means.T - (self.means**2).sum(axis=1) / 2
        return np.asarray(softmax(logits / self.variance, axis=1))

    def oracle_set(self, X: ArrayLike, size: float) -> Bools:
        """Compute the oracle β-set of Definition 2. Its threshold is simulated once.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.
        size : float
            The target mean size β.

        Returns
        -------
        sets : ndarray of bool, of shape (n_rows, n_classes)
            True where a row's set contains the class.
        """
        return np.asarray(self._oracle.predict_set(self.probabilities(X), size))

    @cached_property
    def _oracle(self) -> SizeCalibrator:
        X, _ = self.sample(_ORACLE_ROWS, random_state=0)
        return SizeCalibrator(1, max_kept_size=len(self.means)).fit(self.probabilities(X))

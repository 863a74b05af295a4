import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from betasets.rbridge.installation import r_home

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def skip_or_fail(reason):
    """A contributor may lack data or a program; CI may not."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data_dir():
    """The directory with the paper's two data sets."""
    directory = Path(os.environ.get("BETASETS_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        skip_or_fail("set BETASETS_DATA to a directory with the Forest and Plant files")
    return directory


@pytest.fixture(scope="session")
def program():
    """Find a program that the environment does not install, such as chromium."""
    return lambda name: shutil.which(name) or skip_or_fail(f"{name} is not on PATH")


@pytest.fixture(scope="session")
def blobs():
    """Makes overlapping Gaussian classes: `blobs(n_rows, n_classes, n_features)` is (X, y)."""

    def make_blobs(n_rows=120, n_classes=4, n_features=5, spread=1.2, seed=0):
        centers = np.random.default_rng(99).normal(scale=spread, size=(n_classes, n_features))
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.arange(n_rows) % n_classes)
        return centers[y] + rng.normal(size=(n_rows, n_features)), y

    return make_blobs


@pytest.fixture
def rscript(tmp_path):
    """Runs R code in a separate Rscript, with matrices bound by name; returns its last value."""

    def run_r(code, **matrices):
        lines = []
        for name, values in matrices.items():
            values = np.asarray(values, dtype=np.float64).reshape(len(values), -1)
            values.ravel(order="F").tofile(tmp_path / name)
            lines.append(
                f'{name} <- matrix(readBin("{name}", "double", {values.size}), {len(values)});'
                f'colnames({name}) <- paste0("v", seq_len(ncol({name})))'
            )
        lines.append(f'out <- {{ {code} }}; writeBin(c(NROW(out), as.double(out)), "out")')
        (tmp_path / "script.R").write_text("\n".join(lines))
        command = [r_home() / "bin" / "Rscript", "--vanilla", "script.R"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        numbers = np.fromfile(tmp_path / "out")
        return numbers[1:].reshape(int(numbers[0]), -1, order="F")

    return run_r

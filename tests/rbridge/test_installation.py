"""Locating and starting R, and the messages when it is missing."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from betasets import SuperLearner
from betasets.errors import RSetupError
from betasets.learners import LDA, RLearner, RModel
from betasets.learners.r.diagnosis import diagnose_installation
from betasets.rbridge.installation import build_worker_environment, format_package_hint
from betasets.workers.pool import WorkerPool


@pytest.fixture
def isolated_pool(monkeypatch):
    """Use a new pool, since a worker keeps the environment variables that it started with."""
    pool = WorkerPool(build_worker_environment, "betasets.r")
    monkeypatch.setattr("betasets.rbridge.client.R_WORKERS", pool)
    yield
    pool.kill_idle_workers()


def make_asserting_learner(condition):
    return RLearner(f"function(x, y) stopifnot({condition})", "c")


def test_diagnosis_reports_r_package_versions(rscript):
    diagnosis = diagnose_installation()
    assert diagnosis.ok
    version = rscript('unlist(packageVersion("kknn"))').ravel()
    assert diagnosis.components["kknn"] == ".".join(f"{part:g}" for part in version)


def test_missing_r_raises_diagnosis_hint(isolated_pool, monkeypatch, tmp_path, blobs):
    monkeypatch.setenv("R_HOME", str(tmp_path))
    diagnosis = diagnose_installation()
    assert not diagnosis.ok
    with pytest.raises(RSetupError, match="unset R_HOME") as raised:
        SuperLearner().fit(*blobs())
    hint, alternative = str(raised.value).splitlines()
    assert hint in str(diagnosis)
    assert 'learners="strong"' in alternative


@pytest.mark.parametrize("r_call", ["absentPkg::fit(x, y)", "library(absentPkg)"])
def test_missing_package_raises_install_command(r_call, blobs):
    with pytest.raises(RSetupError, match=r"(?i)install.*absentpkg") as raised:
        SuperLearner([RLearner(f"function(x, y) {r_call}", "c"), LDA()]).fit(*blobs())
    assert str(raised.value) == format_package_hint("absentPkg")


def test_startup_files_only_contribute_library_paths(
    isolated_pool, monkeypatch, tmp_path, blobs, rscript
):
    rscript('from_workspace <- 1; save(from_workspace, file = ".RData"); 1')
    (tmp_path / "my-library").mkdir()
    (tmp_path / ".Rprofile").write_text("from_profile <- 1\n")
    (tmp_path / ".Renviron").write_text("FROM_RENVIRON=1\nR_LIBS_USER=~/my-library\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    learner = make_asserting_learner(
        '!exists("from_profile"), !exists("from_workspace"), Sys.getenv("FROM_RENVIRON") == "",'
        '"my-library" %in% basename(.libPaths()), Sys.getenv("OPENBLAS_NUM_THREADS") == "1"'
    )
    assert learner.fit(*blobs()).model_


def test_demo_runs_unactivated_and_preserves_process_state():
    program = """
import locale, os, signal, sys
import sklearn  # Importing it sets KMP_ variables.
from betasets.cli.experiments import run_demo

def get_process_state():
    return dict(os.environ), locale.setlocale(locale.LC_ALL), signal.getsignal(signal.SIGINT)

initial_state = get_process_state()
run_demo()
assert get_process_state() == initial_state and "rpy2" not in sys.modules
"""
    blas_variables = {
        name: value for name, value in os.environ.items() if name.startswith("OPENBLAS")
    }
    environment = blas_variables | {"PATH": os.defpath}
    process = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    rows = {line[:12].strip(): line.split()[-2:] for line in process.stdout.splitlines()}
    assert float(rows["β-set, β = 2"][0]) < float(rows["top 2"][0]) < float(rows["single label"][0])
    assert float(rows["β-set, β = 2"][1]) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("variable", ["NOT_UTF8", "LC_ALL"])
def test_r_reads_non_ascii_in_unusual_environment(
    variable, isolated_pool, monkeypatch, tmp_path, rscript
):
    rows = pd.DataFrame({"durée": [1.0, 2.0, 8.0, 9.0], "lieu": ["été", "là", "été", "là"]})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rscript('saveRDS(nnet::multinom(c("é", "é", "à", "à") ~ ., read.csv("rows.csv")), "m.rds"); 1')
    values = {"NOT_UTF8": os.fsdecode(b"caf\xe9"), "LC_ALL": "C"}
    monkeypatch.setenv(variable, values[variable])
    assert RModel(tmp_path / "m.rds").predict(rows).tolist() == ["é", "é", "à", "à"]


def test_startup_failure_includes_worker_output(isolated_pool, monkeypatch, tmp_path):
    (tmp_path / "rpy2").mkdir()
    broken_source = "import sys; print('libR is too old', file=sys.stderr); raise ImportError()"
    (tmp_path / "rpy2" / "__init__.py").write_text(broken_source)
    monkeypatch.syspath_prepend(tmp_path)
    assert "libR is too old" in str(diagnose_installation())

"""The package in a real Jupyter kernel. `make docs` runs the vignettes."""

import time
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

VIGNETTES = sorted((Path(__file__).parent.parent / "vignettes").glob("*.ipynb"))
SETUP_CELL = """
import os, numpy as np
from sklearn.datasets import load_iris
from betasets import SuperLearner
from betasets.learners import LDA, RandomForest, RLearner

X, y = load_iris(return_X_y=True)

def make_faulty_learner(fault, **options):
    return RLearner(f"function(x, y) {{ {fault} }}", "c", **options)

def compute_scores():
    model = SuperLearner([RandomForest(ntree=20), LDA()], random_state=0)
    return model.fit(X, y).class_scores(X)

expected = compute_scores()
"""
REFIT_CELL = "assert np.array_equal(compute_scores(), expected)"


@pytest.mark.parametrize("path", VIGNETTES, ids=lambda path: path.stem)
def test_vignette_is_valid_and_has_no_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)


@pytest.fixture
def kernel(tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run_cell(client, code):
    """Return the name of the cell's exception, if any, and its output as text."""
    outputs = []

    def record_output(message):
        content = message["content"]
        outputs.append(content.get("text") or content.get("data", {}).get("text/plain", ""))

    reply = client.execute_interactive(code, timeout=120, output_hook=record_output)
    return reply["content"].get("ename"), "".join(outputs)


def test_kernel_survives_crash_timeout_and_interrupt(kernel, tmp_path):
    manager, client = kernel
    assert run_cell(client, SETUP_CELL)[0] is None
    # Polyclass dereferences a bad pointer on too many classes for its rows.
    crash = "polspline::polyclass(rep(1:300, 2), matrix(runif(1200), 600))"
    for learner in (
        f"make_faulty_learner({crash!r})",
        "make_faulty_learner('repeat {}', timeout=0.5)",
    ):
        assert run_cell(client, f"{learner}.fit(X, y)")[0] == "RError"
        assert run_cell(client, REFIT_CELL)[0] is None

    hang = 'file.create("busy"); repeat {}'
    client.execute(f"SuperLearner([make_faulty_learner({hang!r})]).fit(X, y)")
    deadline = time.monotonic() + 60
    while not (tmp_path / "busy").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
    assert run_cell(client, REFIT_CELL)[0] is None

    slow_cell = "SuperLearner([make_faulty_learner('Sys.sleep(2)')], cv=2).fit(X, y)"
    assert "Fitting" in run_cell(client, slow_cell)[1]


def test_fit_preserves_rpy2_session_state(kernel):
    _, client = kernel
    r_home_cell = (
        "from betasets.rbridge.installation import r_home\nos.environ['R_HOME'] = str(r_home())"
    )
    for cell in (
        SETUP_CELL,
        r_home_cell,
        "%load_ext rpy2.ipython",
        "%%R\nset.seed(1); state <- .Random.seed",
    ):
        assert run_cell(client, cell)[0] is None
    assert run_cell(client, REFIT_CELL)[0] is None
    assert "TRUE" in run_cell(client, "%%R\nprint(identical(state, .Random.seed))")[1]

"""Worker processes isolate R from the host process: interrupts, threads, forks and memory."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from sklearn.model_selection import cross_val_score

from betasets import BetaSetClassifier, SuperLearner
from betasets.errors import RError
from betasets.learners import LDA, RandomForest, RLearner
from betasets.rbridge.client import R_WORKERS, start_r

# No `__main__` guard. The learner writes its worker's PID to a file, then never returns.
HANGING_SCRIPT = """
import sys
from sklearn.datasets import load_iris
from betasets import SuperLearner
from betasets.learners import LDA, RLearner

X, y = load_iris(return_X_y=True)
hanging = RLearner("function(x, y) { file.create(paste0(Sys.getpid(), '.pid')); repeat {} }", "c")
try:
    SuperLearner([hanging], n_jobs=2).fit(X, y)
except KeyboardInterrupt:
    print(SuperLearner([LDA()]).fit(X, y).score(X, y), "rpy2" in sys.modules, flush=True)
    input()
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def hanging_host(tmp_path):
    (tmp_path / "script.py").write_text(HANGING_SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
    ) as host:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        yield host, [int(path.stem) for path in tmp_path.glob("*.pid")]
        host.kill()


def test_interrupt_kills_busy_workers_and_allows_refit(hanging_host):
    host, worker_pids = hanging_host
    host.send_signal(signal.SIGINT)
    assert host.stdout.readline() == "0.98 False\n"
    wait_until(lambda: all(map(has_exited, worker_pids)))
    assert host.communicate("\n") == ("", "")


def test_workers_exit_with_killed_parent(hanging_host):
    host, worker_pids = hanging_host
    host.kill()
    wait_until(lambda: all(map(has_exited, worker_pids)))


def test_threads_and_processes_match_serial_results(blobs):
    X, y = blobs()

    def fit_and_predict(seed):
        return RandomForest(ntree=30, random_state=seed).fit(X, y).predict_proba(X)

    with ThreadPoolExecutor(3) as threads:
        assert np.array_equal(
            list(threads.map(fit_and_predict, range(6))), list(map(fit_and_predict, range(6)))
        )
    model = BetaSetClassifier(SuperLearner([LDA(), RandomForest(ntree=30)]), random_state=0)
    assert np.array_equal(*(cross_val_score(model, X, y, cv=2, n_jobs=n) for n in (1, 2)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
def test_forked_child_starts_new_workers(blobs):
    X, y = blobs()
    lda = LDA().fit(X, y)
    expected = lda.predict_proba(X)
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(lda.predict_proba(X), expected)))
    assert np.array_equal(lda.predict_proba(X), expected)
    assert os.waitpid(child, 0)[1] == 0


def test_dead_idle_worker_is_replaced(blobs):
    X, y = blobs()
    lda = LDA().fit(X, y)
    expected = lda.predict_proba(X)
    with R_WORKERS.acquire_worker() as worker:
        pass
    worker.process.kill()
    worker.process.wait()
    assert np.array_equal(lda.predict_proba(X), expected)


def test_start_r_preloads_packages(blobs):
    R_WORKERS.kill_idle_workers()
    start_r(["polspline", "no.such.package"])
    learner = RLearner(
        'function(x, y) { stopifnot("polspline" %in% loadedNamespaces()); MASS::lda(x, y) }',
        "function(model, x) predict(model, x)$posterior",
    )
    X, y = blobs()
    np.testing.assert_allclose(learner.fit(X, y).predict_proba(X), LDA().fit(X, y).predict_proba(X))


def test_memory_is_bounded_and_evicted_models_reload(blobs):
    X, y = blobs(300, spread=0.3)
    R_WORKERS.kill_idle_workers()
    first_model = RandomForest(ntree=100).fit(X, y)
    expected = first_model.predict_proba(X)
    with R_WORKERS.acquire_worker() as worker:
        processes = [psutil.Process(), psutil.Process(worker.process.pid)]
    rss_bytes = []
    for _ in range(2):
        for _ in range(100):
            RandomForest(ntree=100).fit(X, y)
        rss_bytes.append(sum(process.memory_info().rss for process in processes))
    assert rss_bytes[1] - rss_bytes[0] < 100 * len(first_model.model_) / 2
    assert np.array_equal(first_model.predict_proba(X), expected)


def test_temp_directory_with_space_fails_until_it_is_changed(blobs, monkeypatch, tmp_path):
    directory = tmp_path / "my files"
    directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    R_WORKERS.kill_idle_workers()
    with pytest.raises(RError, match="'R_TempDir' contains space"):
        LDA().fit(*blobs())
    monkeypatch.undo()
    assert LDA().fit(*blobs()).model_

import os
from functools import partial

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

from betasets import SuperLearner, compare
from betasets.learners import LDA, RandomForest, RLearner
from betasets.workers import run_tasks

# The first R process to run this kills its Dask worker.
KILL_PARENT = """function(x, y, flag) {
  kill <- paste("kill -9 $(ps -o ppid= -p", Sys.getpid(), ")")
  if (suppressWarnings(file.remove(flag))) system(kill)
  MASS::lda(x, y)
}"""


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_cluster_matches_local_results_after_worker_kill(client, blobs, tmp_path):
    X, y = blobs()
    flag = tmp_path / "kill_flag"
    killing_learner = RLearner(
        KILL_PARENT, "function(m, x) predict(m, x)$posterior", {"flag": flag}
    )
    ensemble = SuperLearner([RandomForest(ntree=30), killing_learner], strict=True, random_state=0)
    estimators = {"lda": LDA(), "forest": RandomForest(ntree=30)}
    expected = (
        ensemble.fit(X, y).class_scores(X),
        compare(estimators, X, y, repetitions=3).to_frame(),
    )

    with joblib.parallel_config(backend="dask"):
        assert os.getpid() not in dict(run_tasks([partial(os.getpid)] * 2)).values()
        assert compare(estimators, X, y, repetitions=3).to_frame().equals(expected[1])
        original_pids = set(client.run(os.getpid).values())
        flag.touch()
        assert np.array_equal(ensemble.fit(X, y).class_scores(X), expected[0])
    assert not ensemble.failures_
    assert set(client.run(os.getpid).values()) != original_pids

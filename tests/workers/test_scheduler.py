import threading
from functools import partial

import joblib
import pytest

from betasets.errors import LearnerWarning
from betasets.workers import relay_warning, run_tasks


def test_tasks_run_concurrently_unless_n_jobs_is_one(monkeypatch):
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 2)
    barrier = threading.Barrier(2, timeout=10)
    assert sorted(index for _, index in run_tasks([barrier.wait] * 2)) == [0, 1]
    with joblib.parallel_config(n_jobs=1):
        threads = {thread for _, thread in run_tasks([threading.get_ident] * 2)}
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("isolate", [False, True])
def test_warnings_are_relayed_once(isolate):
    tasks = [partial(relay_warning, message, LearnerWarning) for message in "aab"]
    with pytest.warns(LearnerWarning) as caught:
        list(run_tasks(tasks, n_jobs=1, isolate=isolate))
    assert [str(warning.message) for warning in caught] == ["a", "b"]

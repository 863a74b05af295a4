import pytest


@pytest.fixture(autouse=True)
def skip_forced_garbage_collection(monkeypatch):
    """statsmodels calls `gc.collect` in each Holm adjustment, and these tests make thousands."""
    monkeypatch.setattr("gc.collect", lambda: 0)

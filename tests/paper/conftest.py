import socket

import pooch
import pytest

from betasets.paper import datasets


@pytest.fixture(autouse=True)
def offline_downloads(monkeypatch, tmp_path):
    """Point downloads at a closed loopback port, and the cache at an empty directory."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(datasets, "ARCHIVE_ROOT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache" / project)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield

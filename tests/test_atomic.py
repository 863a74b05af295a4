import os
import threading

import pytest

from betasets._base.atomic import replace_atomically, write_text


def test_failed_write_leaves_only_old_file(tmp_path):
    target = tmp_path / "sets.csv"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(target) as temporary:
        temporary.write_text("half")
        assert (temporary.suffix, target.read_text()) == (".csv", "old")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "old")


def test_write_preserves_symlink_and_permissions(tmp_path):
    target, link = tmp_path / "report.html", tmp_path / "latest.html"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_text(link, "β")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == ("β".encode(), 0o600)


def test_pipe_is_written_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_text(pipe, "rows")
    reader.join(10)
    assert (received, pipe.is_fifo()) == (["rows"], True)


def test_invalid_destination_error_names_cause(tmp_path):
    with pytest.raises(IsADirectoryError, match="it is a directory"):
        write_text(tmp_path, "")
    with pytest.raises(FileNotFoundError, match=r"no directory .*absent"):
        write_text(tmp_path / "absent" / "report.html", "")

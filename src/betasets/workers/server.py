"""The worker process: handles requests until the parent disconnects or exits."""

import io
import os
import pickle
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from typing import Any, BinaryIO

import cloudpickle

is_worker_process = False


def serve_requests(socket_fd: int, parent_pid: int, temp_directory: str) -> None:
    """Run the worker's main loop. It never returns."""
    global is_worker_process
    is_worker_process = True
    os.set_inheritable(socket_fd, False)
    threading.Thread(target=_watch_parent, args=(parent_pid, temp_directory), daemon=True).start()
    stream: Any = socket.socket(fileno=socket_fd).makefile("rwb")
    try:
        while True:
            expects_reply, *request = pickle.load(stream)
            _handle_request(stream if expects_reply else io.BytesIO(), *request)
    except EOFError, OSError:
        _exit_worker(temp_directory)


def _handle_request(stream: BinaryIO, cwd: str, import_path: list[str], payload: bytes) -> None:
    """Run the pickled call. Write one byte when it starts, then its outcome and its warnings."""
    sys.path[:] = import_path
    with suppress(OSError):
        os.chdir(cwd)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            try:
                function, arguments = pickle.loads(payload)
            finally:
                # The imports are done, so the parent's timeout can start.
                stream.write(b".")
                stream.flush()
            outcome = cloudpickle.dumps((function(*arguments), None))
        except Exception as error:
            outcome = cloudpickle.dumps((None, _make_picklable(error)))
    sys.stdout.flush()
    records = list(dict.fromkeys((str(warning.message), warning.category) for warning in caught))
    cloudpickle.dump((outcome, records), stream)
    stream.flush()


def _make_picklable(error: Exception) -> Exception:
    """Return `error`, or a RuntimeError if it cannot be unpickled, with its traceback as a note."""
    note = "In the worker process:\n" + "".join(traceback.format_tb(error.__traceback__)[1:])
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def _watch_parent(parent_pid: int, temp_directory: str) -> None:
    """Exit when the parent does. R releases the GIL, so this also ends a worker that hangs in R."""
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    _exit_worker(temp_directory)


def _exit_worker(temp_directory: str) -> None:
    shutil.rmtree(temp_directory, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)

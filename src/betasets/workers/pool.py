"""The parent process: starts workers, reuses them, and kills those that fail or time out."""

import atexit
import logging
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing.connection import wait
from typing import Any

import cloudpickle

from betasets.errors import RSetupError
from betasets.workers.warning_relay import relay_warning

# Set by the scheduler. A thread cannot be interrupted, so it polls this event.
cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)

_POLL_SECONDS = 0.1
_MAX_LOGGED_BYTES = 100_000
_SINGLE_THREADED = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[4:]; from betasets.workers.server import serve_requests; "
    "serve_requests(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"
)


class WorkerLostError(RuntimeError):
    """A worker crashed, exited or timed out. The message is a predicate, such as "crashed"."""


class TaskCancelled(BaseException):
    """Ends a task whose result is no longer awaited."""


class Worker:
    """A subprocess that runs pickled calls, one at a time.

    Attributes
    ----------
    cached_keys : frozenset of str
        The keys of the objects that the worker has cached. The caller maintains it.
    last_output : str
        The end of what the worker printed during its last call.
    """

    def __init__(self, environment: dict[str, str], logger: logging.Logger) -> None:
        self.logger, self.last_output = logger, ""
        self.cached_keys: frozenset[str] = frozenset()
        self.temp_directory = tempfile.mkdtemp(prefix="betasets-")
        self.output_file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.socket, child_socket = socket.socketpair()
        arguments = [str(child_socket.fileno()), str(os.getpid()), self.temp_directory]
        with child_socket:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_SCRIPT, *arguments, *_get_import_path()],
                stdin=subprocess.DEVNULL,
                stdout=self.output_file,
                stderr=self.output_file,
                pass_fds=[child_socket.fileno()],
                env=environment | _SINGLE_THREADED | {"TMPDIR": self.temp_directory},
                # Its own process group: Ctrl-C does not reach it, and killpg ends its children.
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def call_function[T](
        self, function: Callable[..., T], *args: Any, timeout: float | None = None
    ) -> T:
        """Return `function(*args)` as run in the worker, and relay its warnings or its exception.

        Raises WorkerLostError if the worker exits, or if the call exceeds `timeout` seconds.
        """
        request = _encode_request(function, args, expects_reply=True)
        try:
            self.socket.sendall(request)
            self._wait_for_data(None)
            self.socket.recv(1)  # The call has started.
            self._wait_for_data(timeout)
            with self.socket.makefile("rb") as stream:
                outcome, warning_records = pickle.load(stream)
        except EOFError, ConnectionError, pickle.UnpicklingError:
            raise WorkerLostError(self._describe_exit()) from None
        except BaseException:
            self.kill_process()
            raise
        self.last_output = self._drain_output()
        for record in warning_records:
            relay_warning(*record)
        value: T
        value, error = pickle.loads(outcome)
        if error is not None:
            raise error
        return value

    def submit_function(self, function: Callable[..., Any], *args: Any) -> None:
        """Queue `function(*args)` without waiting. Its result or exception is discarded."""
        with suppress(ConnectionError):
            self.socket.sendall(_encode_request(function, args, expects_reply=False))

    def kill_process(self) -> None:
        """Kill the worker's process group and release its resources. Idempotent."""
        if self.output_file.closed:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._drain_output()
        self.socket.close()
        self.output_file.close()
        shutil.rmtree(self.temp_directory, ignore_errors=True)

    def _wait_for_data(self, timeout: float | None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not wait([self.socket], min(_POLL_SECONDS, deadline - time.monotonic())):
            if (event := cancel_event.get()) is not None and event.is_set():
                raise TaskCancelled
            if not self.is_alive:
                raise EOFError
            if time.monotonic() >= deadline:
                raise WorkerLostError(f"exceeded its timeout of {timeout:g} s")

    def _describe_exit(self) -> str:
        """Reap the worker, and describe its exit status and last output."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        output = self._drain_output()
        self.kill_process()
        code = self.process.returncode
        status = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"quit with status {code}"
        return f"{status}; its last output was: {output}" if output else status

    def _drain_output(self) -> str:
        """Log and clear the worker's output, and return its last 400 characters."""
        if not (end := self.output_file.seek(0, os.SEEK_END)):
            return ""
        self.output_file.seek(max(end - _MAX_LOGGED_BYTES, 0))
        text = self.output_file.read().decode(errors="replace")
        self.output_file.seek(0)  # The worker shares this offset.
        self.output_file.truncate()
        self.logger.info("%s", text.rstrip())
        return text[-400:].strip()


class WorkerPool:
    """Workers that share an environment. It starts them on demand, and keeps the idle ones.

    Parameters
    ----------
    get_environment : callable
        Returns the environment variables of a new worker.
    logger_name : str
        The logger that receives the workers' output.
    """

    def __init__(self, get_environment: Callable[[], dict[str, str]], logger_name: str) -> None:
        self._get_environment, self._logger = get_environment, logging.getLogger(logger_name)
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            # A forked child must not use its parent's workers.
            os.register_at_fork(after_in_child=self._reset_state)
        atexit.register(self.kill_idle_workers)

    def _reset_state(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Worker] = []

    @contextmanager
    def acquire_worker(self, cache_key: str | None = None) -> Iterator[Worker]:
        """Reserve a worker for this block, preferably one that has `cache_key` cached."""
        if not hasattr(os, "register_at_fork"):
            raise RSetupError("R learners and SuperLearner need Unix. On Windows, use WSL.")
        from joblib import cpu_count  # Unlike os.process_cpu_count, it respects cgroup limits.

        worker = self._pop_idle_worker(cache_key) or Worker(self._get_environment(), self._logger)
        try:
            yield worker
        except RSetupError:
            # R cannot start again in a process where it has failed to, even after a repair.
            worker.kill_process()
            raise
        finally:
            with self._lock:
                if is_reusable := worker.is_alive and len(self._idle) < max(cpu_count(), 2):
                    self._idle.append(worker)
            if not is_reusable:
                worker.kill_process()

    def kill_idle_workers(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill_process()

    def _pop_idle_worker(self, cache_key: str | None) -> Worker | None:
        with self._lock:
            while self._idle:
                worker = max(reversed(self._idle), key=lambda idle: cache_key in idle.cached_keys)
                self._idle.remove(worker)
                if worker.is_alive:
                    return worker
                worker.kill_process()
        return None


def _encode_request(function: Callable[..., Any], args: object, *, expects_reply: bool) -> bytes:
    # cloudpickle serialises an importable function by name, and a notebook's by value.
    payload = cloudpickle.dumps((function, args))
    return pickle.dumps((expects_reply, os.getcwd(), _get_import_path(), payload))  # noqa: PTH109


def _get_import_path() -> list[str]:
    return [entry for entry in sys.path if isinstance(entry, str)]

"""Runs tasks concurrently. The threads only wait; the work is done in worker processes."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from typing import Any

from betasets.workers import server
from betasets.workers.pool import WorkerPool, cancel_event
from betasets.workers.warning_relay import WarningRecord, collect_warnings, relay_warning

type _Task[T] = Callable[[], T]

_PYTHON_WORKERS = WorkerPool(lambda: dict(os.environ), "betasets.python")
_blas_limit_lock = threading.Lock()


class _CancelEvent(threading.Event):
    def __reduce__(self) -> tuple[Any, ...]:
        # A remote task is cancelled by its joblib backend, so it gets an event that is never set.
        return type(self), ()


def run_in_worker[T](task: _Task[T], timeout: float | None = None) -> T:
    """Run `task` in a worker process, which has its own GIL and is killed after `timeout` s."""
    if server.is_worker_process and timeout is None:
        return task()
    with _PYTHON_WORKERS.acquire_worker() as worker:
        return worker.call_function(_bind_sklearn_config(task), timeout=timeout)


def run_tasks[T](
    tasks: Sequence[_Task[T]],
    *,
    n_jobs: int | None = -1,
    label: str = "Fitting",
    isolate: bool = False,
    local: bool = False,
) -> Iterator[tuple[int, T]]:
    """Start the tasks in order, and yield their results as they finish.

    A nested call runs its tasks sequentially, since the outer tasks already use every core.

    Parameters
    ----------
    tasks : sequence of callable
        Functions without arguments.
    n_jobs : int or None, default=-1
        The number of concurrent tasks, as in joblib.
    label : str, default="Fitting"
        The label of the progress bar.
    isolate : bool, default=False
        Whether to run each task in a worker process.
    local : bool, default=False
        Whether the tasks compute in this process. If so, they are never sent to a cluster, and
        BLAS is limited to one thread.

    Yields
    ------
    index : int
        The task's index in `tasks`.
    result : object
        Its return value.
    """
    tasks = [partial(run_in_worker, task) for task in tasks] if isolate else tasks
    if cancel_event.get() is not None or server.is_worker_process:
        yield from enumerate(task() for task in tasks)
        return

    event, relayed = _CancelEvent(), set[WarningRecord]()
    jobs = [partial(_run_job, i, _bind_sklearn_config(task), event) for i, task in enumerate(tasks)]
    with ExitStack() as stack:
        stack.callback(event.set)
        bar = _open_progress_bar(stack, len(tasks), label)
        # The BLAS limit is process-wide, so only one caller at a time may set and restore it.
        if local and _blas_limit_lock.acquire(blocking=False):
            stack.callback(_blas_limit_lock.release)
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(1, "blas"))
        for index, result, records in _dispatch_jobs(jobs, n_jobs, local=local):
            for record in records:
                if record not in relayed:
                    relayed.add(record)
                    relay_warning(*record)
            bar.update()
            yield index, result


def _run_job[T](index: int, task: _Task[T], event: _CancelEvent) -> tuple[int, T, list[Any]]:
    """Return `index`, the task's result, and the records of the warnings that it relayed."""
    with cancel_event.set(event), collect_warnings() as records:
        return index, task(), records


def _dispatch_jobs[T](jobs: Sequence[_Task[T]], n_jobs: int | None, *, local: bool) -> Iterator[T]:
    """Yield results in order of completion, from threads or from joblib's configured backend."""
    from joblib import Parallel, delayed
    from joblib.parallel import ThreadingBackend, get_active_backend

    backend, _ = get_active_backend(prefer="threads")
    _, configured_n_jobs = get_active_backend()  # With `prefer`, an unset n_jobs reads as 1.
    if n_jobs in (-1, None):
        n_jobs = configured_n_jobs or n_jobs
    if not (local or isinstance(backend, ThreadingBackend)) and backend.supports_return_generator:
        run = Parallel(n_jobs, batch_size=1, pre_dispatch="all", return_as="generator_unordered")
        yield from run(delayed(job)() for job in jobs)
    elif (n_threads := ThreadingBackend().effective_n_jobs(n_jobs)) == 1:
        yield from (job() for job in jobs)
    else:
        # joblib polls its own threads every 10 ms, which is a tenth of a small fit.
        executor = ThreadPoolExecutor(n_threads)
        try:
            yield from (future.result() for future in as_completed(map(executor.submit, jobs)))
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def _bind_sklearn_config[T](task: _Task[T]) -> _Task[T]:
    """Return `task` bound to the current scikit-learn configuration, which is thread-local."""
    if "sklearn" not in sys.modules:
        return task
    return partial(_run_with_config, sys.modules["sklearn"].get_config(), task)


def _run_with_config[T](config: dict[str, Any], task: _Task[T]) -> T:
    from sklearn import config_context

    with config_context(**config):
        return task()


def _open_progress_bar(stack: ExitStack, total: int, label: str) -> Any:
    """Return a progress bar that appears after one second, and that `stack` closes."""
    from tqdm.auto import tqdm

    bar = tqdm(total=total, desc=label, delay=1, miniters=0, leave=False, disable=None)
    stack.callback(bar.close)
    # tqdm draws only on an update, and the first task may be long.
    first_draw = threading.Timer(1.1, bar.update, [0])
    stack.callback(first_draw.cancel)
    first_draw.start()
    return bar

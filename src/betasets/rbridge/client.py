"""Calling the R workers from the user's process."""

from collections.abc import Container, Sequence
from contextlib import suppress
from functools import partial

from betasets.errors import LearnerSetupError, RError, RSetupError, RWarning
from betasets.rbridge import installation
from betasets.rbridge.engine import run_operation
from betasets.rbridge.installation import PAPER_PACKAGES
from betasets.rbridge.values import Payload, make_strings
from betasets.workers import relay_warning
from betasets.workers.pool import WorkerLostError, WorkerPool

R_WORKERS = WorkerPool(installation.build_worker_environment, "betasets.r")


def start_r(packages: Container[str] = PAPER_PACKAGES) -> None:
    """Start R in a worker and load `packages`, without waiting. The next call reports a failure."""
    # Loading a package runs its code, so a saved file may select only among PAPER_PACKAGES.
    request = {"packages": make_strings([name for name in PAPER_PACKAGES if name in packages])}
    with suppress(RSetupError), R_WORKERS.acquire_worker() as worker:
        worker.submit_function(run_operation, "get_versions", None, request)


def get_r_versions(packages: Sequence[str], *, caller: str) -> dict[str, str]:
    """Return the versions of "R" and of those `packages` that are installed, by loading them."""
    request = {"packages": make_strings(packages)}
    return dict(call_r("get_versions", request, caller, cache_key=None, timeout=None)["versions"])


def call_r(
    operation: str, request: Payload, caller: str, cache_key: str | None, timeout: float | None
) -> Payload:
    """Call `handle_<operation>` of rlib/ in a worker, and re-raise its warnings and its error.

    `caller` prefixes the messages. `cache_key` identifies the model of the request or response.
    """
    with R_WORKERS.acquire_worker(cache_key) as worker:
        send = partial(worker.call_function, run_operation, operation, cache_key, timeout=timeout)
        try:
            if timeout is not None:
                # An empty request starts R, so that start-up does not count against the timeout.
                worker.call_function(run_operation, "get_versions", None, {})
            response: Payload | None = None
            if "model" in request and cache_key in worker.cached_keys:
                response, worker.cached_keys = send(request | {"model": None})
            if response is None:
                response, worker.cached_keys = send(request)
        except WorkerLostError as error:
            raise RError(f"{caller}: R {error}") from None
        except RSetupError as error:
            output = f"\nWorker output: {worker.last_output}" if worker.last_output else ""
            raise RSetupError(f"{error}{output}") from None
    for message in response.pop("warnings"):
        relay_warning(f"{caller}: {message}", RWarning)
    if missing_package := response.get("missing_package"):
        raise RSetupError(installation.format_package_hint(missing_package[0]))
    if "error" in response:
        error_type = LearnerSetupError if response["is_setup_error"][0] else RError
        raise error_type(f"{caller}: {response['error'][0]}")
    return response

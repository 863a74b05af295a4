"""Relays warnings across threads and processes, so that the user gets each one once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from betasets.errors import emit_warning

type WarningRecord = tuple[str, type[Warning]]

# `warnings.catch_warnings` is process-wide unless Python runs with -X context_aware_warnings,
# so it cannot separate concurrent tasks.
_records: ContextVar[list[WarningRecord] | None] = ContextVar("warning_records", default=None)


def relay_warning(message: str, category: type[Warning]) -> None:
    """Pass a warning to the enclosing `collect_warnings` block, or emit it if there is none."""
    if (records := _records.get()) is None:
        emit_warning(message, category)
    else:
        records.append((message, category))


@contextmanager
def collect_warnings() -> Iterator[list[WarningRecord]]:
    """Collect the warnings that are relayed within this block, instead of emitting them."""
    records: list[WarningRecord] = []
    with _records.set(records):
        yield records


@contextmanager
def deduplicate_warnings() -> Iterator[None]:
    """Defer this block's relayed warnings to its end, and relay each distinct one once."""
    with collect_warnings() as records:
        yield
    for record in dict.fromkeys(records):
        relay_warning(*record)

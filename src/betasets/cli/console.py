"""Results go to standard output; notes, warnings and errors to standard error."""

import io
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from betasets.errors import BetasetsWarning, RError
from betasets.readers.options import logger

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141


def print_message(message: object) -> None:
    """Print to standard error."""
    print(message, file=sys.stderr)


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, default=str))


def print_result(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


@contextmanager
def configure_console() -> Iterator[None]:
    """Print notes and warnings as plain lines, and exit on a user error with no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger.addHandler(log_handler := logging.StreamHandler(sys.stderr))
    logger.setLevel(logging.INFO)
    # Exiting by an exception removes a partially written temporary file.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    print_once = cache(print_message)
    try:
        with warnings.catch_warnings(action="always", category=BetasetsWarning):
            warnings.showwarning = lambda message, *_, **__: print_once(f"Warning: {message}")
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_EXIT_BROKEN_PIPE)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer rows, columns or --jobs.")
    except (ValueError, OSError, RError) as error:
        if isinstance(error, OSError) and error.filename and error.strerror:
            sys.exit(f"Error: {error.filename}: {error.strerror}.")
        sys.exit(f"Error: {error}")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        logger.removeHandler(log_handler)
        logger.setLevel(logging.NOTSET)

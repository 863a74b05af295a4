"""Transfers to and from the user's R session: rpy2's, or the one that runs reticulate."""

import os
import sys
from typing import Any

import numpy as np

from betasets.rbridge.installation import read_r_scripts
from betasets.rbridge.values import RFunction

# Evaluated on import, since its methods must be registered before reticulate converts a model.
_serialize_reticulate_argument = None
if "rpycall" in sys.modules:
    _source = read_r_scripts("model_types.R", "reticulate.R")
    _serialize_reticulate_argument = sys.modules["__main__"].r[f"local({{\n{_source}}})"]


def make_picklable(name: str, value: Any) -> Any:
    """Replace an R object by its bytes: unpickling one before R has started would crash."""
    is_function = name in ("r_fit", "r_predict")
    transform = read_r_scripts("capture_globals.R") if is_function else "identity"
    serialized = serialize_r_object(name, value, transform)
    return value if serialized is None else RFunction(serialized)


def serialize_r_object(name: str, value: Any, transform: str = "identity") -> bytes | None:
    """Return R's `serialize(transform(value))`, or None if `value` is not an R object.

    `name` is the parameter that received `value` in the user's current call.
    """
    if any(base.__module__.startswith("rpy2.") for base in type(value).__mro__):
        from rpy2 import rinterface

        transformed = rinterface.evalr(transform)(value)
        return np.asarray(rinterface.baseenv["serialize"](transformed, rinterface.NULL)).tobytes()
    is_python_value = isinstance(value, str | os.PathLike | RFunction | None)
    if _serialize_reticulate_argument is None or is_python_value:
        return None
    serialized = _serialize_reticulate_argument(name, transform)
    return None if serialized is None else bytes(serialized)


def unserialize_r_object(serialized: bytes, packages: list[str]) -> Any:
    """Load `packages` in the user's rpy2 session, and unserialise an object there."""
    from rpy2 import rinterface, robjects

    for package in packages:
        robjects.baseenv["loadNamespace"](package)
    raw_vector = rinterface.ByteSexpVector.from_memoryview(memoryview(serialized))
    # The low-level call bypasses any converters that a notebook has activated.
    return robjects.default_converter.rpy2py(rinterface.baseenv["unserialize"](raw_vector))

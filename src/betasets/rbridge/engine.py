"""The embedded R interpreter of one worker. Only worker processes call these functions."""

from functools import cache, partial
from typing import Any

import numpy as np

from betasets.errors import RSetupError
from betasets.rbridge.installation import find_conda_prefix, format_rpy2_hint, read_r_scripts
from betasets.rbridge.values import Payload, RFunction, RValue, make_strings

_SCRIPTS = ("startup.R", "dispatch.R", "learner.R", "arguments.R", "model_types.R", "inputs.R")
_MIN_CACHED_MODELS, _MAX_CACHED_MODELS = 4, 16
_MAX_CACHED_BYTES = 512 * 2**20

# Each unserialised model with its serialised size, by cache key; the least recently used is first.
_model_cache: dict[str | None, tuple[Any, int]] = {}


@cache
def _get_interpreter() -> tuple[Any, Any]:
    """Start R once, and return rpy2's low-level interface and the R entry point."""
    try:
        from rpy2 import rinterface
        from rpy2.rinterface_lib import callbacks, embedded

        write_output = partial(print, end="", flush=True)
        callbacks.consolewrite_print = callbacks.consolewrite_warnerror = write_output
        embedded.set_initoptions(("betasets", "--quiet", "--vanilla"))
        rinterface.initr(interactive=False)
    except Exception as error:
        raise RSetupError(format_rpy2_hint(error)) from None
    base = rinterface.baseenv
    scope = base["new.env"](parent=rinterface.globalenv)
    base["eval"](base["parse"](text=read_r_scripts(*_SCRIPTS), **{"keep.source": False}), scope)
    scope["set_utf8_locale"]()
    scope["set_library_paths"](is_conda=find_conda_prefix() is not None)
    return rinterface, scope["dispatch_request"]


def run_operation(operation: str, cache_key: str | None, request: Payload) -> tuple[Any, Any]:
    """Call R's `handle_<operation>`, and return its response and the keys of the cached models.

    `request["model"]` is a serialised model, or None to use the one cached under `cache_key`. The
    response is None if that was evicted. A model in the response is cached under `cache_key`.
    """
    _, dispatch_request = _get_interpreter()
    if "model" in request and cache_key in _model_cache:
        _model_cache[cache_key] = _model_cache.pop(cache_key)
        request = request | {"model": None, "cached_model": _model_cache[cache_key][0]}
    elif "model" in request and request["model"] is None:
        return None, frozenset(_model_cache)
    r_response = dispatch_request(operation, _convert_to_r(request))
    r_fields = dict(zip(r_response.do_slot("names"), r_response, strict=True))
    model = r_fields.pop("cached_model", None)
    response = {name: _convert_from_r(value) for name, value in r_fields.items()}
    if model is not None and cache_key is not None and cache_key not in _model_cache:
        _model_cache[cache_key] = model, len(response.get("model") or request["model"])
        while _is_cache_full():
            del _model_cache[next(iter(_model_cache))]
    return response, frozenset(_model_cache)


def _is_cache_full() -> bool:
    is_too_large = sum(size for _, size in _model_cache.values()) > _MAX_CACHED_BYTES
    return len(_model_cache) > (_MIN_CACHED_MODELS if is_too_large else _MAX_CACHED_MODELS)


def _convert_to_r(value: Any) -> Any:
    rinterface, _ = _get_interpreter()
    if value is None:
        return rinterface.NULL
    if isinstance(value, rinterface.Sexp):
        return value
    if isinstance(value, RFunction):
        return rinterface.baseenv["unserialize"](_convert_to_r(value.serialized))
    if isinstance(value, bytes):
        return rinterface.ByteSexpVector.from_memoryview(memoryview(value))
    if isinstance(value, dict):
        return _convert_to_r(RValue(list(value.values()), {"names": make_strings(list(value))}))
    if isinstance(value, list):
        return rinterface.ListSexpVector([_convert_to_r(item) for item in value])
    if isinstance(value, RValue):
        vector = _convert_to_r(value.data)
        for name, attribute in value.attributes.items():
            if name in ("class", "storage.mode"):
                # R does not dispatch on a class that is assigned as a slot.
                vector = rinterface.baseenv[f"{name}<-"](vector, _convert_to_r(attribute))
            else:
                vector.do_slot_assign(name, _convert_to_r(attribute))
        return vector
    array = np.asarray(value)
    flat = array.ravel(order="F")
    if flat.dtype.kind in "OU":
        vector = rinterface.StrSexpVector(flat.tolist())
    elif flat.dtype.kind in "biu":
        vector_type = rinterface.BoolSexpVector if flat.dtype == bool else rinterface.IntSexpVector
        vector = vector_type.from_memoryview(flat.astype(np.int32).data)
    else:
        vector = rinterface.FloatSexpVector.from_memoryview(flat.astype(float, copy=False).data)
    if array.ndim > 1:
        vector.do_slot_assign("dim", _convert_to_r(np.array(array.shape)))
    return vector


def _convert_from_r(value: Any) -> Any:
    """Copy an R vector, since R's garbage collector may free the memory behind a view."""
    rinterface, _ = _get_interpreter()
    if isinstance(value, rinterface.NULLType):
        return None
    if isinstance(value, rinterface.StrSexpVector):
        return [str(string) for string in value]
    if isinstance(value, rinterface.ListSexpVector):
        return [_convert_from_r(item) for item in value]
    if isinstance(value, rinterface.ByteSexpVector):
        return np.asarray(value).tobytes()
    return np.array(value.memoryview(), order="C") if len(value) else np.empty(0)

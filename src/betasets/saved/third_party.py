"""Store other libraries' estimators with skops.

Placeholders replace the values inside them that the codec stores itself, such as this package's
estimators and pandas objects.
"""

import io
import json
import re
import sys
import zipfile
from collections.abc import Callable
from copy import copy
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from betasets.saved.archive import ModelFileError, check_size_limits
from betasets.saved.sklearn_allowlist import is_allowed

SCHEMA_MEMBER = "schema.json"
_LEAF_TYPES = (str, bytes, int, float, type(None), np.generic, type, ModuleType, FunctionType)
_PLACEHOLDER = re.compile(r"<saved part (\d+)>")


def format_placeholder(part_index: int) -> str:
    return f"<saved part {part_index}>"


def parse_placeholder(value: Any) -> int | None:
    """Return the index of the part, or None if `value` is not a placeholder."""
    match = _PLACEHOLDER.fullmatch(value) if type(value) is str else None
    return None if match is None else int(match[1])


def map_nested(value: Any, function: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
    """Apply `function` to `value` and, unless it is replaced, to its children. Copy on write.

    `memo` starts empty, and caches the results by id.
    """
    if id(value) not in memo:
        memo[id(value)] = value, value  # Prevents reuse of the id, and terminates a cycle.
        result = function(value)
        if result is value and not isinstance(value, _LEAF_TYPES):
            result = _map_children(value, partial(map_nested, function=function, memo=memo))
        memo[id(value)] = value, result
    return memo[id(value)][1]


def _map_children(value: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy with `function` applied to each child, or `value` itself if none changes."""
    children: list[Any] = []
    if isinstance(value, np.ndarray):
        children = np.asarray(value).ravel().tolist() if value.dtype == object else []
    elif type(value) in (list, tuple):
        children = list(value)
    elif not isinstance(value, MethodType | partial):
        state = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        children = list(state.values())
    mapped = [function(child) for child in children]
    if all(new is old for new, old in zip(mapped, children, strict=True)):
        return value
    if isinstance(value, np.ndarray):
        array = value.copy()
        np.asarray(array)[...] = np.fromiter(mapped, object, len(mapped)).reshape(value.shape)
        return array
    cls: Any = type(value)
    if cls in (list, tuple):
        return cls(mapped)
    result = cls.__new__(cls)
    (result if isinstance(result, dict) else vars(result)).update(zip(state, mapped, strict=True))
    return result


def detach_owner(value: Any) -> Any:
    """Replace a metadata request's reference to its estimator, since skops rejects cycles."""
    if type(value).__name__ not in ("MetadataRequest", "MethodMetadataRequest"):
        return value
    request = _map_children(copy(value), detach_owner)
    request.owner = value.owner if isinstance(value.owner, str) else type(value.owner).__name__
    return request


def dump_objects(objects: list[Any]) -> tuple[bytes, list[str]]:
    """Return the skops file, and the qualified names in it that need trust."""
    import skops.io

    try:
        content = skops.io.dumps(objects)
    except Exception as error:
        class_names = ", ".join(dict.fromkeys(type(value).__name__ for value in objects))
        raise ModelFileError(
            f"This model cannot be saved, since skops cannot serialise its {class_names}: "
            f"{str(error).splitlines()[0][:200] if str(error) else type(error).__name__}"
        ) from error
    names = find_untrusted_names(content, "The model")
    for name in names:
        module, _, attribute = name.rpartition(".")
        if module.split(".")[0] == "betasets":
            raise ModelFileError(f"This model cannot be saved: the format does not support {name}.")
        if not hasattr(sys.modules.get(module), attribute):
            raise ModelFileError(
                f"This model cannot be saved: {name} cannot be imported. Python code is stored by "
                "name only, so define that function or class at the top level of a module."
            )
    return content, names


def load_objects(content: bytes) -> Any:
    """Build every object in the skops file, unchecked: call `find_untrusted_names` first."""
    import skops.io

    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def find_untrusted_names(content: bytes, path: Any) -> list[str]:
    """Return the qualified names that neither skops nor `sklearn_allowlist` allows."""
    import skops.io

    # skops would allow a trusted name with any loader, so each use of a name is checked.
    loaders: dict[str, set[str]] = {}

    def record_loader(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(loader := node.get("__loader__"), str):
            loaders.setdefault(f"{node['__module__']}.{node['__class__']}", set()).add(loader)
        return node

    def is_name_allowed(name: str) -> bool:
        return all(is_allowed(name, loader) for loader in loaders.get(name, {"unknown"}))

    schema = read_schema(content, path, record_loader)
    names: list[str] = skops.io.get_untrusted_types(data=content)
    # Older protocols store a function's name where `record_loader` would not find it.
    if schema["protocol"] < 2:
        return names
    return [name for name in names if not is_name_allowed(name)]


def read_schema(content: bytes, path: Any, object_hook: Any = None) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as zip_file:
        check_size_limits(zip_file, path)
        return json.loads(zip_file.read(SCHEMA_MEMBER), object_hook=object_hook)

"""Encode objects as JSON and arrays, and decode them.

JSON's own types represent themselves. Any other value is a JSON object with one key, its tag.
A value that may be shared is stored once, as an archive member or in the list `parts`.
"""

import io
import json
import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from betasets.errors import emit_warning
from betasets.learners.r.learner import Adapter
from betasets.saved import r_allowlist, registry, sklearn_allowlist, third_party
from betasets.saved.archive import Archive, ModelFileError
from betasets.saved.builtin_types import CODECS, find_tag
from betasets.saved.checks import UnsafeError

OBJECTS_MEMBER, SKOPS_MEMBER = "objects.json", "foreign.skops"
# The attributes in which scikit-learn's estimators store training rows.
_TRAINING_ROW_ATTRIBUTES = (
    *("_fit_X", "X_train_", "X_fit_", "X_"),
    *("support_vectors_", "component_indices_", "bandwidth_"),
)


class Encoder:
    """Encodes `root` into `members`, the archive's files.

    The other public attributes are collected for the manifest. Dicts of None are ordered sets.
    """

    def __init__(self, root: Any) -> None:
        self.members: dict[str, bytes] = {}
        self.trust_reasons: dict[str, None] = {}
        self.classes_with_rows: dict[str, None] = {}
        self.r_versions: dict[str, str] = {}
        self.packages: set[str] = set()
        self._parts: list[Any] = []
        self._third_party_objects: list[Any] = []
        # By id: the value, which keeps its id from being reused, and its encoding.
        self._cache: dict[int, tuple[Any, Any]] = {}
        document = {"root": self._encode_value(root), "parts": self._parts}
        self.members[OBJECTS_MEMBER] = json.dumps(document, allow_nan=False).encode()
        if self._third_party_objects:
            self.members[SKOPS_MEMBER], names = third_party.dump_objects(self._third_party_objects)
            self.trust_reasons |= dict.fromkeys(names)

    def _encode_value(self, value: Any) -> Any:
        cls = type(value)
        if cls in (type(None), bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self._encode_value(item) for item in value]
        if cls is bytes:
            return self._encode_shared("bytes", value, self._add_bytes)
        if cls is np.ndarray and not value.dtype.hasobject:
            return self._encode_shared("array", value, self._add_array)
        if (name := registry.find_constant_name(value)) is not None:
            return {"constant": name}
        if (entry := registry.find_entry(value)) is not None:
            return self._encode_shared("part", value, lambda _: self._add_object(entry, value))
        if (tag := find_tag(value)) is not None:
            return {tag: self._encode_value(CODECS[tag].split(value))}
        return self._encode_shared("foreign", value, self._add_third_party)

    def _encode_shared(self, tag: str, value: Any, add: Callable[[Any], int | str]) -> Any:
        """Return a reference to `value`. `add` stores it on first use, and returns its key."""
        if id(value) not in self._cache:
            self._cache[id(value)] = value, {tag: add(value)}
        return self._cache[id(value)][1]

    def _add_bytes(self, content: bytes, name_template: str = "bytes/{}.bin") -> str:
        name = name_template.format(len(self.members))
        self.members[name] = content
        return name

    def _add_array(self, array: Any) -> str:
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, array, allow_pickle=False)
        return self._add_bytes(buffer.getvalue(), "arrays/{}.npy")

    def _add_object(self, entry: registry.Entry, value: Any) -> int:
        state = vars(value)
        if unsaved := [name for name in state if name not in entry.fields and name[0] != "_"]:
            emit_warning(f"{entry.name}'s {unsaved} is not saved: the format has no such field.")
        if entry.has_code:
            self.trust_reasons[entry.name] = None
        elif isinstance(value, Adapter):
            self._record_check_failure(r_allowlist.sanitize_adapter, copy(value))
        if entry.has_rows and any(name.endswith("_") for name in state):
            self.classes_with_rows[entry.name + (" (perhaps)" if entry.has_code else "")] = None
        self.r_versions |= state.get("r_versions_", {})
        fields = {name: self._encode_value(state[name]) for name in entry.fields if name in state}
        self._parts.append({"object": [entry.name, fields]})
        return len(self._parts) - 1

    def _record_check_failure(self, check: Callable[[Any], None], value: Any) -> None:
        """Record for the manifest why `load` would reject `value` without trust."""
        try:
            check(value)
        except Exception as error:
            self.trust_reasons[f"{type(value).__name__}: {error}"] = None

    def _add_third_party(self, value: Any) -> int:
        self._record_check_failure(sklearn_allowlist.check_contents, value)
        self._third_party_objects.append(third_party.map_nested(value, self._extract_part, {}))
        return len(self._third_party_objects) - 1

    def _extract_part(self, value: Any) -> Any:
        """Replace with a placeholder a value that skops cannot store, or loads only with trust."""
        package = type(value).__module__.split(".")[0]
        self.packages.add(package)
        state = getattr(value, "__dict__", {})
        if any(state.get(name) is not None for name in _TRAINING_ROW_ATTRIBUTES):
            self.classes_with_rows[type(value).__name__] = None
        is_registered = registry.find_entry(value) or registry.find_constant_name(value)
        skops_supports = package in ("builtins", "numpy") and type(value) is not range
        needs_codec = not skops_supports and find_tag(value) not in (None, "sparse")
        # A user's string that looks like a placeholder is extracted too, which escapes it.
        if is_registered or needs_codec or third_party.parse_placeholder(value) is not None:
            self._parts.append(self._encode_value(value))
            return third_party.format_placeholder(len(self._parts) - 1)
        return third_party.detach_owner(value)


class Decoder:
    """Decodes the current format. Without `trust`, it validates every object that it builds.

    For an older format, `migrations.migrate_document` first edits `parts` and `skops_content`.
    """

    def __init__(self, archive: Archive, trust: bool) -> None:
        self.archive, self._trust = archive, trust
        document = json.loads(archive.read_member(OBJECTS_MEMBER))
        self.root, self.parts = document["root"], document["parts"]
        self._cache: dict[tuple[str, Any], Any] = {}

    @cached_property
    def skops_content(self) -> bytes:
        return self.archive.read_member(SKOPS_MEMBER)

    @cached_property
    def _third_party_objects(self) -> Any:
        if names := third_party.find_untrusted_names(self.skops_content, self.archive.path):
            self._require_trust(names)
        return third_party.load_objects(self.skops_content)

    def decode_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode_value(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in CODECS:
            return CODECS[tag].join(*self.decode_value(content))
        if tag == "object":
            return self._decode_object(*content)
        if tag == "constant" and content in registry.CONSTANTS:
            return registry.CONSTANTS[content]
        if (tag, content) not in self._cache:
            self._cache[tag, content] = self._decode_shared(tag, content)
        return self._cache[tag, content]

    def _decode_shared(self, tag: str, key: Any) -> Any:
        if tag == "bytes":
            return self.archive.read_member(key)
        if tag == "array":
            buffer = io.BytesIO(self.archive.read_member(key))
            return np.lib.format.read_array(buffer, allow_pickle=False)
        if tag == "part":
            return self.decode_value(self.parts[key])
        if tag == "foreign":
            value = third_party.map_nested(self._third_party_objects[key], self._restore_part, {})
            self._run_check(sklearn_allowlist.check_contents, value)
            self._run_check(sklearn_allowlist.disable_caches, value)
            return value
        raise self._make_unknown_name_error(key if tag == "constant" else tag)

    def _decode_object(self, name: str, fields: dict[str, Any]) -> Any:
        entry = registry.ENTRIES.get(name)
        if entry is not None and entry.has_code:
            self._require_trust([name])
        if entry is None or not set(fields) <= set(entry.fields):
            raise self._make_unknown_name_error(name)
        state = {field: self.decode_value(value) for field, value in fields.items()}
        instance: Any = object.__new__(entry.cls)
        vars(instance).update(entry.get_defaults() | state)
        if isinstance(instance, Adapter):
            self._run_check(r_allowlist.sanitize_adapter, instance)
        return instance

    def _run_check(self, check: Callable[[Any], None], value: Any) -> None:
        """Validate or sanitise `value`, unless the file is trusted."""
        if not self._trust:
            try:
                check(value)
            except UnsafeError as error:
                self._require_trust([f"{type(value).__name__}: {error}"])

    def _restore_part(self, value: Any) -> Any:
        index = third_party.parse_placeholder(value)
        return value if index is None else self.decode_value({"part": index})

    def _require_trust(self, reasons: list[str]) -> None:
        if not self._trust:
            raise ModelFileError(
                f"{self.archive.path} may run arbitrary R or Python code "
                f"({', '.join(reasons[:5])}). If you trust its source, pass --trust or trust=True."
            )

    def _make_unknown_name_error(self, name: str) -> ModelFileError:
        return ModelFileError(f"{self.archive.path} has an unknown {name!r}. Upgrade betasets.")

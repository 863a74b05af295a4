"""Export a package's names without importing their modules until they are used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def export_lazily(
    package: str, names_by_module: Mapping[str, list[str]]
) -> tuple[Callable[[str], Any], list[str]]:
    """Return a package's `__getattr__` and `__all__`. Module paths are relative to `betasets`."""
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def get_export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"betasets.{modules[name]}"), name)

    return get_export, sorted(modules)

"""The two services that earlier layers call and later layers implement.

The package's `__init__` binds them, so that no module imports against the data flow.
"""

from collections.abc import Callable
from os import PathLike
from typing import Any

# Returns the `Page` of a model or a result.
build_page: Callable[[Any], Any]
save_model: Callable[[Any, str | PathLike[str]], None]

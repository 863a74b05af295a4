"""The classes and constants that a saved model may contain, and the fields stored for each class.

A file contains a class's name and never its module, so a class can move. Renaming a class or a
field needs a new format, with a line in `migrations.RENAMES`.
"""

import dataclasses
import inspect
from functools import cached_property
from importlib import import_module
from typing import Any

from betasets.ensemble import links
from betasets.ensemble.losses import LOSSES, Objective
from betasets.learners.r.adapters import ADAPTERS
from betasets.sets import RULES


@dataclasses.dataclass(frozen=True)
class Entry:
    """A class that can be saved. It is imported on first use."""

    # Any module from which the class can be imported: absolute, or relative to the package.
    module: str
    name: str
    # Instances contain arbitrary code, so they load only with trust.
    has_code: bool = False
    # Fitted instances contain training rows, or data from which those can be recovered.
    has_rows: bool = False

    @cached_property
    def cls(self) -> Any:
        return getattr(import_module(self.module, "betasets"), self.name)

    @cached_property
    def fields(self) -> list[str]:
        """The constructor's parameters, and the annotated attributes that end in an underscore."""
        declared = (name for base in self.cls.__mro__ for name in inspect.get_annotations(base))
        fitted = (name for name in declared if name.endswith("_") and not name.startswith("_"))
        return list(dict.fromkeys([*inspect.signature(self.cls).parameters, *fitted]))

    def get_defaults(self) -> dict[str, Any]:
        """Return the parameters' defaults, for those that an older file lacks."""
        items = inspect.signature(self.cls).parameters.values()
        defaults = {item.name: item.default for item in items if item.default is not item.empty}
        for field in dataclasses.fields(self.cls) if dataclasses.is_dataclass(self.cls) else ():
            if field.default_factory is not dataclasses.MISSING:
                defaults[field.name] = field.default_factory()
        return defaults


def _make_entries(module: str, *class_names: str, **flags: bool) -> list[Entry]:
    return [Entry(module, class_name, **flags) for class_name in class_names]


_ENTRY_LIST = [
    *(Entry(cls.__module__, cls.__name__) for cls in map(type, RULES.values())),
    *(Entry(x.__module__, x.__name__, has_rows=x.stores_training_rows) for x in ADAPTERS.values()),
    Entry(".classifier", "BetaSetClassifier"),
    Entry(".sets.tail", "Tail"),
    *_make_entries(".data.schema", "FileStyle", "Schema"),
    Entry(".data.column_types", "Column"),
    Entry(".data.duplicates", "SampleFingerprint"),
    *_make_entries(".data.encoder", "TableEncoder", "Factor"),
    Entry(".learners.estimators", "LabelEncodedClassifier"),
    Entry(".learners.encoded", "Encoded"),
    *_make_entries(".ensemble", "SuperLearner", "Loss", "LinearMinimizer"),
    Entry(".ensemble.losses", "NumericalDerivative"),
    Entry(".evaluation.scorer", "CoverageScorer"),
    *_make_entries(".learners", "RLearner", "RModel", has_code=True, has_rows=True),
    *_make_entries(".learners", "Caret", "Tidymodels", "Mlr3", has_code=True, has_rows=True),
    Entry(".rbridge.values", "RFunction", has_code=True),
    Entry(".learners.strong.scaling", "Scaler"),
    *_make_entries(".learners.strong", "Metric", "BoostedTrees", "Forest", "Network", "Logistic"),
    *_make_entries(".learners.strong", "NaiveBayes", "LinearDiscriminant", "QuadraticDiscriminant"),
    *_make_entries(".learners.strong", "KernelRidge", "KernelDiscriminant", has_rows=True),
    Entry(".learners.strong", "LocalHull", has_rows=True),
]
ENTRIES = {entry.name: entry for entry in _ENTRY_LIST}

# The built-in losses, and the functions from which a user may build a loss.
CONSTANTS: dict[str, Any] = {
    **LOSSES,
    **{
        f"{name} {attribute}": getattr(LOSSES[name], attribute)
        for name in ("boosting", "logistic", "squared")
        for attribute in ("phi", "link", "derivative", "inverse_link")
    },
    "compressed logit": links.compressed_logit,
    "inverse compressed logit": links.inverse_compressed_logit,
}


def find_entry(value: Any) -> Entry | None:
    """Return the entry for the exact type of `value`, if it is registered."""
    entry = ENTRIES.get(type(value).__name__)
    return entry if entry is not None and entry.cls is type(value) else None


def find_constant_name(value: Any) -> str | None:
    if not callable(value) and not isinstance(value, Objective):
        return None
    # By equality, since `clone` copies a loss.
    names = (key for key, item in CONSTANTS.items() if type(item) is type(value) and item == value)
    return next(names, None)

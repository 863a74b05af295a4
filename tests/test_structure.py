"""Imports follow the data flow, rules are opaque outside `sets`, and names follow the rule."""

import ast
import inspect
import re
from collections import Counter
from dataclasses import dataclass
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString
from sklearn.naive_bayes import GaussianNB

import betasets
from betasets import BetaSetClassifier, evaluate
from betasets.evaluation import Batch
from betasets.sets import RULES, Rule

SOURCE = Path(betasets.__file__).parent
TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in SOURCE.rglob("*.py")
    if path != SOURCE / "__init__.py"
}
# A package may import only from the lines above its own. docs/contributing.md has the same table.
LAYERS = [
    ["errors", "rlib"],
    ["_base"],
    ["workers", "readers", "document"],
    ["rbridge"],
    ["data", "sets"],
    ["learners"],
    ["ensemble"],
    ["calibration"],
    ["classifier"],
    ["evaluation"],
    ["report", "saved"],
    ["io", "paper"],
    ["cli"],
    ["__main__"],
]
DEPTHS = {package: depth for depth, packages in enumerate(LAYERS) for package in packages}
ROOT_EXPORTS = {name: module for module, names in betasets._EXPORTS.items() for name in names}
PUBLIC_MODULES = ["betasets", *(f"betasets.{name}" for name in betasets._SUBPACKAGES)]


def find_imports(tree):
    """Return our modules that `tree` imports: anywhere, for typing alone, or by a string."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names += [part.value for part in node.args[:1] if isinstance(part, ast.Constant)]
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "_EXPORTS":
            names += [f"betasets.{key.value}" for key in node.value.keys]
    modules = set()
    for name in (name.removeprefix("betasets.") for name in names if name.startswith("betasets.")):
        candidates = [ROOT_EXPORTS.get(name, name), name.rpartition(".")[0]]
        modules.update([candidate for candidate in candidates if candidate in TREES][:1])
    return modules


IMPORTS = {module: find_imports(tree) - {module} for module, tree in TREES.items()}


def get_package(module):
    return module.split(".")[0]


def test_import_finder_sees_deferred_imports():
    tree = ast.parse(
        "def save():\n    from betasets.io import save\n"
        "if TYPE_CHECKING:\n    from betasets import SuperLearner\n"
        "import_module('betasets.report')"
    )
    assert find_imports(tree) == {"io", "ensemble", "report"}


def test_imports_follow_data_flow():
    backward = {
        (module, imported)
        for module, imports in IMPORTS.items()
        for imported in imports
        if get_package(imported) != get_package(module)
        and DEPTHS[get_package(imported)] >= DEPTHS[get_package(module)]
    }
    assert backward == set()


def test_modules_have_no_import_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(TREES)


def test_only_save_and_summary_are_late_bound():
    annotations = inspect.get_annotations(import_module("betasets._base.hooks"))
    assert set(annotations) == {"build_page", "save_model"}


def test_directories_hold_at_most_18_files():
    counts = Counter(path.parent for path in SOURCE.rglob("*.py"))
    assert {directory: count for directory, count in counts.items() if count > 18} == {}


RULE_CLASSES = {type(rule) for rule in RULES.values()}
RULE_INTERFACE = {name for name in [*dir(Rule), *Rule.__annotations__] if not name.startswith("_")}
# The names under which the source holds a rule.
RULE_EXPRESSION = re.compile(
    r"(\w+\.)*(_?(\w+_)?rule|calibrator_?|calibration_)|(\w+\.)*_?get_rule\(.*\)|RULES\[.*\]"
)


def find_rule_probes(tree):
    """Return the expressions that read more of a rule than the public members of `Rule`."""
    probes = []
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=subject, attr=name) if name not in RULE_INTERFACE:
                is_probe = RULE_EXPRESSION.fullmatch(ast.unparse(subject))
                # The option `--rule` and the classifier's parameter are strings.
                is_probe = is_probe and not hasattr(str, name)
            case ast.Call(
                func=ast.Name("getattr" | "hasattr" | "vars" | "type"), args=[subject, *_]
            ):
                is_probe = RULE_EXPRESSION.fullmatch(ast.unparse(subject))
            case ast.Call(func=ast.Name("isinstance"), args=[_, classes]):
                is_probe = any(cls.__name__ in ast.unparse(classes) for cls in RULE_CLASSES)
            case ast.Compare(left=subject, comparators=[other]):
                names = {part.value for part in ast.walk(other) if isinstance(part, ast.Constant)}
                subject = ast.unparse(subject).removesuffix(".name")
                is_probe = RULE_EXPRESSION.fullmatch(subject) and names & set(RULES)
            case _:
                is_probe = False
        if is_probe:
            probes.append(ast.unparse(node))
    return probes


@pytest.mark.parametrize(
    "code",
    [
        "getattr(model.calibration_, 'class_ratios_', None)",
        "hasattr(rule, 'thresholds')",
        "vars(self.rule)",
        "model.calibrator_.threshold_",
        "RULES[name]._needs_probabilities",
        "isinstance(subject, TopRule | CostRule)",
        "rule.name == 'top'",
        "model.rule in ('size', 'interval')",
    ],
)
def test_probe_finder_detects_probe(code):
    assert len(find_rule_probes(ast.parse(code))) == 1


def test_rules_are_opaque_outside_sets():
    outside = {name: tree for name, tree in TREES.items() if get_package(name) != "sets"}
    probes = {name: found for name, tree in outside.items() if (found := find_rule_probes(tree))}
    assert probes == {}


@dataclass(eq=False)
class HalfOfBest(Rule):
    name, _needs_probabilities = "half", True

    def describe_sets(self, size=None):
        return "A set holds the labels at least half as probable as the best."

    def _select_labels(self, block):
        return block.values >= block.values.max(axis=1, keepdims=True) / 2


def test_new_rule_is_one_class_and_one_line(monkeypatch, blobs):
    monkeypatch.setitem(RULES, "half", HalfOfBest())
    X, y = blobs(300)
    model = BetaSetClassifier(GaussianNB(), rule="half").fit(X[:100], y[:100])
    probabilities = model.predict_proba(X[100:])
    sets = 2 * probabilities >= probabilities.max(axis=1, keepdims=True)
    np.testing.assert_array_equal(model.predict_set(X[100:]), sets)
    result, batch = evaluate(model, X[100:], y[100:]), Batch(model)
    batch.add(sets)
    assert result.risk == pytest.approx(1 - sets[np.arange(200), y[100:]].mean())
    for page in (model.summary(), result, batch):
        assert "half as probable" in page.to_html()


def test_few_functions_have_one_word_names():
    names = [
        node.name
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and not node.name.startswith("__")
        and not any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
    conventions = {"fit", "predict", "transform", "score", "split", "main"}
    one_word = [name for name in names if "_" not in name.strip("_") and name not in conventions]
    assert len(one_word) <= 0.05 * len(names), one_word


def iter_public_callables(module_name):
    module = import_module(module_name)
    for value in (getattr(module, name) for name in getattr(module, "__all__", ())):
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
            yield value
        if inspect.isclass(value):
            for name, method in inspect.getmembers(value, inspect.isfunction):
                if not name.startswith("_") and method.__module__.startswith("betasets"):
                    yield method


@pytest.mark.parametrize("module_name", [name for name in PUBLIC_MODULES if "errors" not in name])
def test_public_signatures_resolve_and_match_their_numpydoc(module_name):
    callables = list(iter_public_callables(module_name))
    assert callables
    for function in callables:
        # This fails on an annotation that is imported only for type checking.
        parameters = set(inspect.signature(function).parameters)
        docstring = NumpyDocString(inspect.getdoc(function) or "")
        for entry in docstring["Parameters"]:
            assert entry.desc, f"{function.__qualname__}: {entry.name} has no description"
            names = {name.strip(" *\\") for name in entry.name.split(",")}
            assert names <= parameters, function.__qualname__

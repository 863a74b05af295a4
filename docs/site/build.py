"""Build the manual in build/site. Arguments are passed to sphinx-build.

The pages are first copied to one directory, in the repository's layout so that their links
resolve. The table of contents and the reference are generated there, so the pages stay Markdown.
"""

import inspect
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from sphinx.cmd.build import main as sphinx_build
from sphinx.util.inventory import InventoryFile

import betasets
from betasets.sets import Rule

ROOT = Path(__file__).resolve().parents[2]
SOURCE_DIRECTORY, SITE_DIRECTORY = ROOT / "build" / "site-source", ROOT / "build" / "site"

# The interface through which the package uses any rule. It is documented once, under `Rule`.
RULE_INTERFACE = {name for name in vars(Rule) if not name.startswith("_")}
RULE_INTERFACE -= {"entry_size", "fit", "is_fitted", "predict_set", "subgroups"}
# The methods through which the super learner fits its members.
LEARNER_HOOKS = {
    "fit_held_out",
    "fit_validated",
    "get_skip_reason",
    "predict_fold_proba",
    "takes_weights",
}


def collect_public_names() -> dict[ModuleType, list[str]]:
    """Return each public module's `__all__`, and the classes of `errors`.

    A top-level export is listed only at the top level.
    """
    names = {betasets: betasets.__all__}
    for subpackage in sorted([*betasets._SUBPACKAGES, "learners.strong"]):
        module = import_module(f"betasets.{subpackage}")
        if subpackage == "errors":
            exported = [name for name, _ in inspect.getmembers(module, inspect.isclass)]
        else:
            exported = module.__all__
        names[module] = [name for name in exported if name not in betasets.__all__]
    return names


def write_reference() -> list[str]:
    """Write one page for each module, and return the pages' paths."""
    (SOURCE_DIRECTORY / "reference").mkdir()
    pages = []
    for module, exported in collect_public_names().items():
        names = sorted(exported, key=str.lower)
        lines = [module.__name__, "=" * len(module.__name__), ""]
        lines += [f".. automodule:: {module.__name__}", ""]
        lines += [".. autosummary::", "   :nosignatures:", ""]
        lines += [f"   {name}" for name in names if callable(getattr(module, name))]
        for name in names:
            value = getattr(module, name)
            if inspect.isclass(value):
                lines += ["", f".. autoclass:: {name}"]
                lines += ["   :members:", "   :inherited-members:"]
                excluded = RULE_INTERFACE if Rule in value.__mro__[1:] else LEARNER_HOOKS
                lines += [f"   :exclude-members: {', '.join(sorted(excluded))}"]
            elif callable(value):
                lines += ["", f".. autofunction:: {name}"]
            else:
                keys = ", ".join(f'`"{key}"`' for key in value)
                lines += ["", f".. data:: {name}", "", f"   By name: {keys}."]
        pages.append(f"reference/{module.__name__}.rst")
        (SOURCE_DIRECTORY / pages[-1]).write_text("\n".join(lines) + "\n", "utf-8")
    return pages


def list_in_readme_order(pattern: str, readme: str) -> list[str]:
    """Return the matching files in the order of the README's tables, then the unlisted ones."""
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", readme, re.MULTILINE)
    existing = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern))
    return [path for path in listed if path in existing] + [
        path for path in existing if path not in listed
    ]


def copy_sources() -> None:
    for directory in ("docs", "vignettes"):
        shutil.copytree(
            ROOT / directory,
            SOURCE_DIRECTORY / directory,
            ignore=shutil.ignore_patterns("site", ".*"),
        )
    shutil.copy(ROOT / "CHANGELOG.md", SOURCE_DIRECTORY)
    index = (ROOT / "README.md").read_text("utf-8")
    contents = {
        "Vignettes": list_in_readme_order("vignettes/*.ipynb", index),
        "Manual": [*list_in_readme_order("docs/*.md", index), "CHANGELOG.md"],
        "Reference": write_reference(),
    }
    for caption, pages in contents.items():
        index += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```\n"])
    (SOURCE_DIRECTORY / "index.md").write_text(index, "utf-8")


def find_undocumented_names() -> list[str]:
    inventory = InventoryFile.loads((SITE_DIRECTORY / "objects.inv").read_bytes(), uri="").data
    documented = {name for entries in inventory.values() for name in entries}
    expected = (
        f"{module.__name__}.{name}"
        for module, names in collect_public_names().items()
        for name in names
    )
    return [name for name in expected if name not in documented]


def main() -> None:
    for directory in (SOURCE_DIRECTORY, SITE_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)
    copy_sources()
    options = ["--fail-on-warning", "--quiet", "--conf-dir", Path(__file__).parent]
    options += ["--doctree-dir", SOURCE_DIRECTORY / ".built" / "doctrees"]
    if status := sphinx_build(
        [*map(str, [*options, SOURCE_DIRECTORY, SITE_DIRECTORY]), *sys.argv[1:]]
    ):
        sys.exit(status)
    if missing := find_undocumented_names():
        sys.exit(f"The reference lacks {', '.join(missing)}.")
    print(f"Open {SITE_DIRECTORY / 'index.html'}")


if __name__ == "__main__":
    main()

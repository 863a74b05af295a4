"""Checking which of R and its packages are installed."""

import sys
from dataclasses import dataclass

from betasets._base.versions import get_versions
from betasets.errors import RError
from betasets.learners.r.adapters import ADAPTERS
from betasets.rbridge.client import get_r_versions
from betasets.rbridge.installation import PAPER_PACKAGES, format_package_hint, r_home


@dataclass
class Diagnosis:
    """The state of the installation.

    Attributes
    ----------
    components : dict of str to str
        The version of each program and package, or "missing".
    hints : list of str
        A message for each failure, with the command that fixes it.
    ok : bool
        Whether the paper's library can run. The other adapters' packages are optional.
    """

    components: dict[str, str]
    hints: list[str]
    ok: bool

    def __str__(self) -> str:
        lines = [f"{name:<16} {status}" for name, status in self.components.items()]
        summary = "The paper's learners are ready." if self.ok else "The R learners cannot all run."
        return "\n".join([*lines, "", summary, *self.hints])


def diagnose_installation() -> Diagnosis:
    """Check for R and for the package of each adapter.

    >>> diagnose_installation().ok
    True
    """
    components = get_versions() | {"R": "missing"}
    components["Python"] += f" at {sys.executable}"
    packages = list(dict.fromkeys(adapter.package for adapter in ADAPTERS.values()))
    try:
        components["R"] = f"at {r_home()}"
        versions = get_r_versions(packages, caller="doctor")
    except RError as error:
        return Diagnosis(components, [str(error)], ok=False)
    components["R"] = f"{versions['R']} {components['R']}"
    for name in packages:
        suffix = "" if name in PAPER_PACKAGES else " (optional)"
        components[name] = versions.get(name, "missing") + suffix
    hints = [format_package_hint(name) for name in packages if name not in versions]
    return Diagnosis(components, hints, ok=all(name in versions for name in PAPER_PACKAGES))

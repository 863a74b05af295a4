"""Locating R and the R scripts, and formatting the commands that install what is missing."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path

from betasets.errors import RSetupError

PAPER_PACKAGES = ("randomForest", "polspline", "e1071", "kknn")
_RPY2_REQUIREMENTS = ("rpy2>=3.6,<3.7", "rpy2-rinterface<3.6.6")


def r_home() -> Path:
    """Locate the R installation that the workers use.

    Returns
    -------
    Path
        `R_HOME` if it is set, else the R of this Python environment, else the R on `PATH`.

    Raises
    ------
    RSetupError
        If R is not found, or `R_HOME` is not an R installation.
    """
    if home := os.environ.get("R_HOME"):
        if not Path(home, "library", "base").is_dir():
            raise RSetupError(f"R_HOME={home} is not an R installation. To fix it: unset R_HOME")
        return Path(home)
    # An environment that is not activated sets neither R_HOME nor PATH.
    if (environment_home := Path(sys.prefix, "lib", "R")).is_dir():
        return environment_home
    if executable := shutil.which("R"):
        process = subprocess.run([executable, "RHOME"], capture_output=True, text=True, check=False)
        if process.returncode == 0:
            return Path(process.stdout.splitlines()[-1])
    raise RSetupError(f"R was not found. To fix it: {_format_r_install_command()}")


@cache
def read_r_scripts(*paths: str) -> str:
    """Concatenate the scripts at `paths`, which are relative to rlib/."""
    return "".join(files("betasets.rlib").joinpath(path).read_text("utf-8") for path in paths)


def find_conda_prefix() -> Path | None:
    """Return the conda environment that contains R, if any."""
    prefix = r_home().parent.parent
    return prefix if (prefix / "conda-meta").is_dir() else None


def build_worker_environment() -> dict[str, str]:
    """Return the environment variables of an R worker, or raise RSetupError."""
    home = r_home()
    environment = {
        # kknn loads faster with a larger initial heap, which costs about 50 MB per worker.
        "R_NSIZE": "2M",
        **os.environ,
        "R_HOME": str(home),
        # An embedded R reads these files even with --vanilla.
        "R_PROFILE_USER": os.devnull,
        "R_ENVIRON_USER": os.devnull,
        "BETASETS_RENVIRON": os.environ.get("R_ENVIRON_USER", "~/.Renviron"),
    }
    # R's launcher script would prepend these.
    prepended_paths = {"PATH": home / "bin", "LD_LIBRARY_PATH": home / "lib"}
    # If Python is outside R's environment, numpy loads the system's libstdc++, too old for that R.
    prefix = find_conda_prefix()
    if prefix and prefix != Path(sys.prefix) and (prefix / "lib" / "libstdc++.so.6").exists():
        prepended_paths["LD_PRELOAD"] = prefix / "lib" / "libstdc++.so.6"
    for name, path in prepended_paths.items():
        paths = [str(path), *os.environ.get(name, "").split(os.pathsep)]
        environment[name] = os.pathsep.join(entry for entry in paths if entry and _is_utf8(entry))
    # rpy2 and R both read the whole environment, and fail on a byte that is not UTF-8.
    return {name: value for name, value in environment.items() if _is_utf8(name + value)}


def _is_utf8(value: str) -> bool:
    """Return whether `value` has no surrogate escape of an undecodable byte."""
    return not re.search("[\udc80-\udcff]", value)


def format_rpy2_hint(error: Exception) -> str:
    """Return the message for a missing or broken rpy2, with the command that reinstalls it."""
    pip_install = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-cache-dir"]
    # In ABI mode, rpy2 builds without R and supports every version of it.
    command = shlex.join([*pip_install, *_RPY2_REQUIREMENTS])
    return f"rpy2 could not start R ({error}). If Rscript runs: RPY2_CFFI_MODE=ABI {command}"


def format_package_hint(package: str) -> str:
    """Return the message for a missing R package, with the command that installs it."""
    if prefix := find_conda_prefix():
        command = _format_conda_command("install", prefix, [f"r-{package.lower()}"])
    else:
        r_code = f'chooseCRANmirror(ind = 1); install.packages("{package}")'
        command = shlex.join([str(r_home() / "bin" / "Rscript"), "-e", r_code])
    return f"The R package {package} is not installed. To fix it: {command}"


def _format_r_install_command() -> str:
    packages = ["r-base=4.4", *(f"r-{name.lower()}" for name in PAPER_PACKAGES)]
    if Path(sys.prefix, "conda-meta").is_dir():
        return _format_conda_command("install", Path(sys.prefix), packages)
    prefix = Path(sys.prefix, "r")
    home = shlex.quote(str(prefix / "lib" / "R"))
    return f"{_format_conda_command('create', prefix, packages)} && export R_HOME={home}"


def _format_conda_command(subcommand: str, prefix: Path, packages: list[str]) -> str:
    tool = next(filter(shutil.which, ["micromamba", "mamba"]), "conda")
    return shlex.join([tool, subcommand, "--prefix", str(prefix), "-c", "conda-forge", *packages])

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parent.parent


def test_wheel_contains_every_package_file(tmp_path):
    # A copy, since the artifacts of an earlier build could supply a missing file.
    ignored = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")
    for directory in ("src", "rlib"):
        shutil.copytree(ROOT / directory, tmp_path / directory, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"betasets/{prefix}{path.relative_to(directory)}"
        for prefix, directory in (("", tmp_path / "src" / "betasets"), ("rlib/", tmp_path / "rlib"))
        for path in directory.rglob("*")
        if path.is_file()
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected

"""The zip archive that contains a model, and its manifest. Imports only the standard library."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from betasets._base.versions import __version__

FORMAT_NAME = "betasets model"
FORMAT = 3
MANIFEST_MEMBER = "manifest.json"
MAX_BYTES = 16 * 1024**3
MAX_JSON_BYTES = 256 * 1024**2

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


class ModelFileError(ValueError):
    """A model cannot be saved, or a file cannot be loaded as a model."""


class Archive:
    """An open model file whose size and format version have been validated."""

    def __init__(self, path: str | PathLike[str], zip_file: zipfile.ZipFile) -> None:
        self.path, self._zip_file, self.member_names = path, zip_file, zip_file.namelist()
        check_size_limits(zip_file, path)
        has_manifest = MANIFEST_MEMBER in self.member_names
        try:
            manifest = json.loads(self.read_member(MANIFEST_MEMBER)) if has_manifest else None
        except json.JSONDecodeError, UnicodeError, RecursionError:
            manifest = None
        if not isinstance(manifest, dict) or manifest.get("format_name") != FORMAT_NAME:
            raise ModelFileError(f"{path} is a zip file, but not a betasets model.")
        if manifest.get("format") not in range(1, FORMAT + 1):
            raise ModelFileError(
                f"{path} has model format {manifest.get('format')!r}, from a later release. "
                f"betasets {__version__} supports formats 1 to {FORMAT}: upgrade it."
            )
        self.manifest: dict[str, Any] = manifest

    def read_member(self, name: str) -> bytes:
        try:
            # The size argument limits decompression to the declared size, which was validated.
            with self._zip_file.open(name) as member:
                return member.read(self._zip_file.getinfo(name).file_size + 1)
        except (*_ZIP_ERRORS, KeyError) as error:
            raise make_corruption_error(self.path, error) from None


@contextmanager
def open_archive(path: str | PathLike[str]) -> Iterator[Archive]:
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"The file {path} does not exist.")
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise ModelFileError(f"{path} is not a betasets model. `betasets fit` creates one.")
        try:
            zip_file = zipfile.ZipFile(stream)
        except (*_ZIP_ERRORS, ValueError):
            raise make_corruption_error(path, "the zip directory is missing") from None
        yield Archive(path, zip_file)


def read_manifest(path: str | PathLike[str]) -> dict[str, Any]:
    """Read the description of a saved model, without loading the model.

    Parameters
    ----------
    path : str or path-like
        A file written by `save` or `betasets fit`.

    Returns
    -------
    dict
        The model's classes, columns, weights, rule, calibration, seed and library versions.

    Raises
    ------
    ModelFileError
        If the file is corrupt, is not a model, or has a newer format.
    """
    with open_archive(path) as archive:
        return archive.manifest


def write_archive(path: Path, manifest: dict[str, Any], members: Mapping[str, bytes]) -> None:
    manifest = {"format_name": FORMAT_NAME, "format": FORMAT} | manifest
    text = json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file:
        for name, content in {MANIFEST_MEMBER: text.encode(errors="replace"), **members}.items():
            zip_file.writestr(name, content)


def check_size_limits(zip_file: zipfile.ZipFile, path: str | PathLike[str]) -> None:
    """Reject an archive whose declared uncompressed size exceeds a limit."""
    for content_type, suffix, limit in (("data", "", MAX_BYTES), ("JSON", ".json", MAX_JSON_BYTES)):
        size = sum(info.file_size for info in zip_file.infolist() if info.filename.endswith(suffix))
        if size > limit:
            raise ModelFileError(
                f"{path} contains {size / 1024**2:,.0f} MiB of uncompressed {content_type}, "
                f"and the limit is {limit // 1024**2:,} MiB."
            )


def make_corruption_error(path: str | PathLike[str], cause: object) -> ModelFileError:
    return ModelFileError(f"{path} is truncated or damaged ({cause}). Copy it again.")

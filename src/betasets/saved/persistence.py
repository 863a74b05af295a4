"""`save` and `load`."""

import warnings
from contextlib import suppress
from copy import copy
from os import PathLike
from typing import Any

from betasets._base.atomic import replace_atomically
from betasets._base.versions import get_versions
from betasets.classifier import BetaSetClassifier
from betasets.errors import BetasetsWarning, RError, emit_warning
from betasets.learners.r.adapters import ADAPTERS
from betasets.rbridge.client import get_r_versions
from betasets.saved.archive import FORMAT, Archive, ModelFileError, open_archive, write_archive
from betasets.saved.codec import Decoder, Encoder
from betasets.saved.manifest import build_manifest
from betasets.saved.migrations import migrate_document
from betasets.saved.probes import find_probe_mismatch, make_probe


class TrainingRowsWarning(BetasetsWarning):
    """A saved model contains rows that it was trained on."""


def save(model: BetaSetClassifier, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file.

    Parameters
    ----------
    model : BetaSetClassifier
        A model after `fit` or `calibrate`.
    path : str or path-like
        The destination. An existing file is replaced only after the new one has been loaded back.

    Raises
    ------
    ModelFileError
        If the model is not fitted, or contains something that cannot be stored, such as a lambda.

    Warns
    -----
    TrainingRowsWarning
        If the file contains training rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BetaSetClassifier(GaussianNB(), size=1.5).fit(X[::2], y[::2]).calibrate(X[1::2])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(model, pathlib.Path(directory, "iris.bsets"))
    ...     loaded = load(pathlib.Path(directory, "iris.bsets"))
    >>> bool((loaded.predict_set(X) == model.predict_set(X)).all())
    True
    """
    if type(model) is not BetaSetClassifier or not model.is_fitted:
        actual = "not fitted" if type(model) is BetaSetClassifier else f"a {type(model).__name__}"
        raise ModelFileError(f"model is {actual}: expected a fitted BetaSetClassifier.")
    stored = copy(model)
    if model.training_fingerprint_ is None:
        # The estimator was prefitted, so the parameter would duplicate all of its state.
        stored.estimator = model.estimator_
    with replace_atomically(path) as temporary_path:
        probe = make_probe(model)
        encoder = Encoder({"model": stored, "probe": probe})
        write_archive(temporary_path, build_manifest(model, encoder), encoder.members)
        encoder.members.clear()
        try:
            load(temporary_path, trust=True)
        except ModelFileError as error:
            reason = str(error).replace(str(temporary_path), "the file")
            raise ModelFileError(f"{path} was not written: it fails to load: {reason}") from error
    if probe is None:
        emit_warning(
            f"The estimator gave no reproducible scores for synthetic rows, so loading {path} "
            "cannot verify that newer libraries give the same sets."
        )
    if encoder.classes_with_rows:
        emit_warning(
            f"{path} holds training rows, within {', '.join(encoder.classes_with_rows)}. "
            "Share it only as you would share the data.",
            TrainingRowsWarning,
        )


def load(
    path: str | PathLike[str], *, trust: bool = False, allow_changed: bool = False
) -> BetaSetClassifier:
    """Load a saved model, and verify that it reproduces the scores stored with it.

    Parameters
    ----------
    path : str or path-like
        A file written by `save` or `betasets fit`.
    trust : bool, default=False
        Allow the file to run R or Python code, and skip the validation of its contents. With
        False, no code from the file runs: see docs/saved-models.md.
    allow_changed : bool, default=False
        Warn instead of raising if the installed libraries give different scores.

    Returns
    -------
    BetaSetClassifier
        The fitted model, with its calibration.

    Raises
    ------
    ModelFileError
        If the file is corrupt, has a newer format, needs `trust=True`, or gives different scores.
    """
    with open_archive(path) as archive:
        model, probe = _decode_model(archive, trust)
    if probe is not None and (mismatch := find_probe_mismatch(model, probe)):
        changes = _describe_version_changes(archive.manifest, trust)
        message = f"{path} does not reproduce its saved scores: {mismatch}. {changes}"
        if not allow_changed:
            override = "pass --allow-changed (allow_changed=True) and calibrate again"
            raise ModelFileError(f"{message} Install those versions or fit again; or {override}.")
        emit_warning(f"{message} Calibrate it again.")
    return model


def _decode_model(archive: Archive, trust: bool) -> tuple[BetaSetClassifier, Any]:
    """Return the model and its probe."""
    try:
        with warnings.catch_warnings():
            # scikit-learn warns of any version change; the probe shows whether it matters.
            warnings.filterwarnings("ignore", "Trying to unpickle estimator")
            decoder = Decoder(archive, trust)
            migrate_document(decoder, FORMAT)
            root = decoder.decode_value(decoder.root)
        if type(root["model"]) is not BetaSetClassifier:
            raise TypeError("the root object is not a BetaSetClassifier")
        return root["model"], root["probe"]
    except ModelFileError, MemoryError:
        raise
    except Exception as error:
        raise ModelFileError(
            f"{archive.path} cannot be rebuilt here ({type(error).__name__}: {error}). "
            f"{_describe_version_changes(archive.manifest, trust)}"
        ) from error


def _describe_version_changes(manifest: dict[str, Any], trust: bool) -> str:
    saved_python, saved_r = manifest.get("versions", {}), manifest.get("r_versions", {})
    if not trust:
        # R loads a package to report its version.
        allowed = {"R", *(adapter.package for adapter in ADAPTERS.values())}
        saved_r = {name: version for name, version in saved_r.items() if name in allowed}
    installed_r = {}
    if saved_r:
        with suppress(RError):
            installed_r = get_r_versions([name for name in saved_r if name != "R"], caller="load")
    changes = [
        f"{name} {version} (now {current.get(name, 'missing')})"
        for saved, current in ((saved_python, get_versions(*saved_python)), (saved_r, installed_r))
        for name, version in saved.items()
        if current.get(name) != version
    ]
    return f"It was saved with {', '.join(changes)}." if changes else "No version has changed."

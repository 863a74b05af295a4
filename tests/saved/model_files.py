"""Small models, and helpers that edit their files."""

import json
import subprocess
import zipfile

import numpy as np

from betasets import BetaSetClassifier
from betasets.rbridge.installation import r_home
from betasets.saved import archive, codec

RNG = np.random.default_rng(0)
CODES = np.arange(360) % 3
X = RNG.normal(size=(360, 3)) + np.eye(3)[CODES] * 1.5
Y = np.array(["oak", "pine", "yew"])[CODES]
TRAIN, CALIBRATION, NEW = slice(0, 120), slice(120, 240), slice(240, 360)


def fit_model(estimator, X=X, y=Y, **options):
    model = BetaSetClassifier(estimator, **{"size": 1.5, "random_state": 0} | options)
    return model.fit(X[TRAIN], y[TRAIN]).calibrate(X[CALIBRATION], y[CALIBRATION])


def decode_untrusted(path):
    with archive.open_archive(path) as opened:
        decoder = codec.Decoder(opened, trust=False)
        return decoder.decode_value(decoder.root)


def run_r(code, directory):
    subprocess.run(
        [r_home() / "bin" / "Rscript", "--vanilla", "-e", code], cwd=directory, check=True
    )


def read_members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)


def rewrite_member(path, name, transform):
    members = read_members(path)
    write_members(path, members | {name: transform(members[name])})


def edit_json(path, name, edit):
    def edit_content(content):
        document = json.loads(content)
        edit(document)
        return json.dumps(document)

    rewrite_member(path, name, edit_content)


def get_fitted_fields(document, name):
    """Return the encoded fields of the fitted instance of the class `name`."""
    objects = [part["object"] for part in document["parts"] if "object" in part]
    return max((fields for class_name, fields in objects if class_name == name), key=len)

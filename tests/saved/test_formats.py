"""The stored models of every format, written by formats/make.py, reproduce their sets."""

import json
import shutil
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

from betasets import BetaSetClassifier, load, read_table
from betasets.cli import main
from betasets.io import ModelFileError, read_manifest
from betasets.saved import builtin_types, codec, migrations, persistence, r_format, registry
from betasets.saved.archive import FORMAT, open_archive

from .model_files import edit_json, get_fitted_fields, read_members, rewrite_member

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
MAKE_GLOBALS = run_path(FORMATS_DIRECTORY / "make.py")
INPUT_BUILDERS, describe_levels = MAKE_GLOBALS["INPUT_BUILDERS"], MAKE_GLOBALS["describe_levels"]
NEEDS_TRUST = ("own-code", "r-model", "r-function", "caret", "tidymodels", "mlr3")
NEEDS_TRUST += ("r-code-options", "r-model-options")
# These rules have no calibration, so a model stores only their name and parameters.
UNSTORED_CLASSES = {"TopRule", "CostRule"}


def list_stored_models(expected_key):
    for version in range(1, FORMAT + 1):
        directory = FORMATS_DIRECTORY / str(version)
        records = (
            json.loads(file.read_text()) for file in sorted(directory.glob("expected*.json"))
        )
        for name, expected in (item for record in records for item in record.items()):
            if expected_key in expected:
                yield pytest.param(directory / f"{name}.bsets", expected, id=f"{version}-{name}")


@pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")
@pytest.mark.parametrize(("path", "expected"), list(list_stored_models("sets")))
def test_stored_model_reproduces_sets(path, expected):
    table = read_table(path.with_name("rows.csv"))
    rows = INPUT_BUILDERS[expected.get("form", "frame")](table)
    assert read_manifest(path)["format"] == int(path.parent.name)
    model = load(path, trust=path.stem in NEEDS_TRUST)
    by = table[expected["by"]] if "by" in expected else None
    assert model.predict_frame(rows, by=by)["labels"].tolist() == expected["sets"]
    if "probabilities" in expected:
        actual = model.predict_proba(rows[:2])
        np.testing.assert_allclose(actual, expected["probabilities"], atol=1e-4)
    if "levels" in expected:
        assert describe_levels(model) == expected["levels"]
    # A learner of weight zero does not affect the sets.
    if "learners" in expected:
        actual = model.estimator_.learner_proba(rows[:2])
        assert list(actual) == list(expected["learners"])
        for learner, probabilities in actual.items():
            np.testing.assert_allclose(probabilities, expected["learners"][learner], atol=1e-4)


@pytest.mark.parametrize(("path", "expected"), list(list_stored_models("printed")))
def test_stored_model_reuses_file_options(path, expected, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["predict", str(path), str(path.with_suffix(".csv"))])
    assert exit_info.value.code == 0
    assert capsys.readouterr().out.splitlines() == expected["printed"]


def walk_tagged_values(value):
    """Yield (tag, content) for each tagged value in a part of objects.json, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from walk_tagged_values(item)
    elif isinstance(value, dict):
        ((tag, content),) = value.items()
        yield tag, content
        yield from walk_tagged_values(list(content[1].values()) if tag == "object" else content)


@pytest.fixture(scope="module")
def tagged_values():
    """Every (tag, content) in the stored models of the newest format."""
    paths = (FORMATS_DIRECTORY / str(FORMAT)).glob("*.bsets")
    documents = [json.loads(read_members(path)[codec.OBJECTS_MEMBER]) for path in paths]
    return list(walk_tagged_values([[item["root"], item["parts"]] for item in documents]))


def test_newest_format_covers_registered_classes(tagged_values):
    def has_fitted_field(fields):
        return any(field.endswith("_") for field in fields)

    objects = [content for tag, content in tagged_values if tag == "object"]
    stored_names = {
        name
        for name, fields in objects
        if has_fitted_field(fields) or not has_fitted_field(registry.ENTRIES[name].fields)
    }
    assert set(registry.ENTRIES) - stored_names == UNSTORED_CLASSES


def test_newest_format_covers_constants(tagged_values):
    # A constant with two names is always written under the first.
    expected = {registry.find_constant_name(value) for value in registry.CONSTANTS.values()}
    assert {content for tag, content in tagged_values if tag == "constant"} == expected


def test_newest_format_covers_tags(tagged_values):
    assert set(builtin_types.CODECS) - {tag for tag, _ in tagged_values} == set()


def test_format_1_drops_multinom_rows_and_sklearn_boosters():
    assert b"fitted.values" in b"".join(
        read_members(FORMATS_DIRECTORY / "1" / "ready.bsets").values()
    )
    multinom = load(FORMATS_DIRECTORY / "1" / "ready.bsets").estimator_.learners_["multinom"]
    _, model = r_format.parse_rds(multinom.model_)
    assert [node for node in model.iter_nodes() if len(node) and len(node) % 60 == 0] == []
    boosted = load(FORMATS_DIRECTORY / "1" / "boosted-sklearn-1.7.bsets").estimator_.learners_
    assert codec.SKOPS_MEMBER not in codec.Encoder(boosted).members


def test_format_1_drops_rmodel_directory(tmp_path):
    def add_directory(document):
        get_fitted_fields(document, "RModel")["model"] = "private/fit.rds"

    path = shutil.copy(FORMATS_DIRECTORY / "1" / "r-model.bsets", tmp_path)
    edit_json(path, "objects.json", add_directory)
    assert load(path, trust=True).estimator_.model == "fit.rds"


@pytest.mark.parametrize("path", sorted(FORMATS_DIRECTORY.glob("2/*.bsets")), ids=lambda x: x.stem)
def test_format_2_fields_arrive_under_registered_names(path):
    with open_archive(path) as archive:
        decoder = codec.Decoder(archive, trust=False)
        field_counts = [len(fields) for _, fields in migrations._list_objects(decoder)]
        migrations.migrate_document(decoder, FORMAT)
    objects = migrations._list_objects(decoder)
    # Two fields that are renamed to the same name would lower a count.
    assert [len(fields) for _, fields in objects] == field_counts
    for name, fields in objects:
        assert set(fields) <= set(registry.ENTRIES[name].fields)


def test_every_format_has_migration():
    assert {*migrations.CONVERTERS, *migrations.RENAMES} == set(range(2, FORMAT + 1))


@pytest.fixture
def renamed_objects(monkeypatch):
    """Add two formats: one renames every class and field, and the next restores the names.

    Returns the list that receives the encoded objects between the two.
    """
    forward = {name: f"New{name}" for name in registry.ENTRIES}
    backward = {new: old for old, new in forward.items()}
    for name, entry in registry.ENTRIES.items():
        forward |= {f"{name}.{field}": f"new_{field}" for field in entry.fields}
        backward |= {f"*.new_{field}": field for field in entry.fields}
    intermediate_objects = []

    def record_objects(decoder):
        intermediate_objects.extend(tuple(item) for item in migrations._list_objects(decoder))

    monkeypatch.setitem(migrations.RENAMES, FORMAT + 1, forward)
    monkeypatch.setitem(migrations.CONVERTERS, FORMAT + 2, record_objects)
    monkeypatch.setitem(migrations.RENAMES, FORMAT + 2, backward)
    monkeypatch.setattr(persistence, "FORMAT", FORMAT + 2)
    return intermediate_objects


@pytest.mark.parametrize("name", ["1/kinds", "1/boosted-sklearn-1.7", "1/scorer", "2/kinds"])
def test_renames_chain_after_converters(renamed_objects, name):
    # `load` verifies the stored scores.
    load(FORMATS_DIRECTORY / f"{name}.bsets")
    class_names = {class_name for class_name, _ in renamed_objects}
    assert len(class_names) > 4
    assert class_names <= {f"New{class_name}" for class_name in registry.ENTRIES}
    assert all(field.startswith("new_") for _, fields in renamed_objects for field in fields)


def test_renamed_class_still_needs_trust(monkeypatch, tmp_path):
    def use_old_name(content):
        return content.replace(b'"RLearner"', b'"OldLearner"')

    path = shutil.copy(FORMATS_DIRECTORY / "2" / "own-code.bsets", tmp_path)
    rewrite_member(path, "objects.json", use_old_name)
    monkeypatch.setitem(migrations.RENAMES, FORMAT + 1, {"OldLearner": "RLearner"})
    monkeypatch.setattr(persistence, "FORMAT", FORMAT + 1)
    with pytest.raises(ModelFileError, match=r"RLearner.*trust=True"):
        load(path)
    assert type(load(path, trust=True).estimator_).__name__ == "RLearner"


def test_migrated_model_round_trips(tmp_path):
    original = load(FORMATS_DIRECTORY / "1" / "kinds.bsets")
    with pytest.warns(UserWarning, match="holds training rows"):
        original.save(tmp_path / "new.bsets")
    reloaded, rows = (
        load(tmp_path / "new.bsets"),
        INPUT_BUILDERS["kinds"](read_table(FORMATS_DIRECTORY / "1" / "rows.csv")),
    )
    assert read_manifest(tmp_path / "new.bsets")["format"] == FORMAT
    assert list(reloaded.feature_names_in_) == list(rows.columns)
    assert reloaded.schema_ == original.schema_
    np.testing.assert_array_equal(reloaded.predict_proba(rows), original.predict_proba(rows))
    # The parameters that the file lacks take their defaults.
    defaults = BetaSetClassifier(size=1.5, random_state=0).get_params(deep=False)
    assert original.get_params(deep=False) == defaults | {"estimator": original.estimator}
    assert all(column.missing_share is None for column in original.schema_.columns)

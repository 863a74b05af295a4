import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from betasets import BetaSetClassifier, SuperLearner, load
from betasets.data.holdout import hold_out
from betasets.io import split_labels
from betasets.learners import KKNN

FIT = "fit train.csv --target species --learners lda --folds 2 -o m.bsets"


def parse_sets(result):
    return pd.read_csv(io.StringIO(result.out), dtype=str)["labels"].map(split_labels).tolist()


def list_warnings(result):
    return [line for line in result.err.splitlines() if line.startswith("Warning: ")]


def test_forest_matches_python_api(run_cli, data_dir):
    train, test = (next(data_dir.rglob(name)) for name in ("training.csv", "testing.csv"))
    run_cli("fit --target class --seed 3 -o m.bsets", train, "--unlabeled", test)
    labeled, unlabeled = pd.read_csv(train), pd.read_csv(test)
    model = BetaSetClassifier(size=2, random_state=3)
    model.fit(labeled.drop(columns="class"), labeled["class"].str.strip()).calibrate(unlabeled)
    assert (
        parse_sets(run_cli("predict m.bsets", test))
        == model.predict_frame(unlabeled)["labels"].tolist()
    )


def test_plant_matches_python_api(run_cli, data_dir):
    plant = next(data_dir.rglob("data_Sha_64.txt"))
    run_cli("fit --target 1 --size 10 --learners kknn --folds 2 -o m.bsets", plant)
    table = pd.read_csv(plant, header=None)
    X, y = table.drop(columns=0), table[0]
    train, holdout = hold_out(y, random_state=0)
    model = BetaSetClassifier(SuperLearner([("kknn", KKNN())], cv=2), size=10, random_state=0)
    model.fit(X.iloc[train], y[train]).calibrate(X.iloc[holdout])
    expected = model.predict_frame(X[::40])["labels"].tolist()
    for rows in (table[::40], X[::40]):
        rows.to_csv("new.csv", header=False, index=False)
        assert parse_sets(run_cli("predict m.bsets new.csv")) == expected
    table[:1].to_csv("new.csv", header=False, index=False)
    assert parse_sets(run_cli("predict m.bsets new.csv")) == expected[:1]


def test_integer_labels_and_mixed_columns_match_python_api(run_cli, make_leaves):
    table = make_leaves(400, classes=(2, 10, 33)).assign(
        hairy=pd.array([True, False, None, True] * 100),
        seen=pd.to_datetime(["2024-01-31", "2024-03-01"] * 200),
    )
    table[::2].to_csv("train.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    table[1::2].to_excel("pool.xlsx", index=False)
    run_cli(FIT + " --learners kknn --unlabeled pool.xlsx --size 1.5")
    X = table.drop(columns=["leaf_id", "species"])
    model = BetaSetClassifier(SuperLearner([("kknn", KKNN())], cv=2), size=1.5, random_state=0)
    model.fit(X[::2], table["species"][::2]).calibrate(X[1::2])
    np.testing.assert_array_equal(load("m.bsets").predict_set(X), model.predict_set(X))
    assert load("m.bsets").classes_.tolist() == [2, 10, 33]


def test_sorted_file_gets_random_holdout(run_cli, make_leaves):
    make_leaves(2000).to_csv("train.csv", index=False)
    result = run_cli(FIT)
    assert "Calibrated on 400 rows set aside at random" in result.out
    assert "95% interval" in result.out
    sets = load("m.bsets").predict_set(make_leaves(4000, seed=1))
    assert sets.sum(axis=1).mean() == pytest.approx(2, abs=0.1)


def test_holdout_keeps_groups_and_every_class():
    y, groups = np.array([*"ab" * 49, "c", "d"]), np.arange(100) // 4
    for seed in range(20):
        for subjects in (groups, None):
            train, holdout = hold_out(y, 0.6, groups=subjects, random_state=seed)
            assert sorted([*train, *holdout]) == list(range(100))
            assert set(y[train]) == set("abcd")
            assert subjects is None or not set(groups[train]) & set(groups[holdout])


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "X", "PassengerId", "barcode"])
def test_identifiers_are_not_features(run_cli, make_leaves, name):
    table = make_leaves(120).drop(columns="leaf_id")
    values = {"PassengerId": np.arange(120) * 991, "barcode": [f"b{row}" for row in range(120)]}
    table.insert(0, name, values.get(name, np.arange(1, 121)))
    table.to_csv("train.csv", index=False)
    assert "is the id, not a feature" in run_cli(FIT).err
    assert load("m.bsets").feature_names_in_.tolist() == ["length", "width", "site"]


def test_keep_ignore_and_categorical_options(run_cli, make_leaves):
    make_leaves(120).assign(day=np.arange(120), plot=[1, 2, 3] * 40).to_csv(
        "train.csv", index=False
    )
    result = json.loads(run_cli(FIT + " --keep day --ignore WIDTH --categorical plot --json").out)
    column_types = {column["name"]: column["kind"] for column in result["columns"]}
    assert column_types == {"length": "number", "site": "text", "day": "number", "plot": "text"}


def test_unlabeled_rows_calibrate_only_on_request(run_cli, make_leaves):
    table = make_leaves(300)
    table.loc[::3, "species"] = None
    table.to_csv("train.csv", index=False)
    result = run_cli(FIT + " --holdout 50")
    assert "skipped 100 rows with no label" in result.err
    assert "Trained on 150 rows" in result.out
    result = json.loads(run_cli(FIT + " --calibrate-on-blanks --json").out)
    assert (result["n_training_rows"], result["n_calibration_rows"]) == (200, 100)


def test_duplicate_ids_warn_unless_used_as_groups(run_cli, make_leaves):
    make_leaves(120).assign(leaf_id=np.arange(120) // 3).to_csv("train.csv", index=False)
    # A holdout this small causes a warning of its own in both runs.
    id_warning, _ = list_warnings(run_cli(FIT + " --id leaf_id"))
    assert "--groups leaf_id" in id_warning
    result = run_cli(FIT + " --id leaf_id --groups leaf_id")
    (size_warning,) = list_warnings(result)
    assert "too few" in size_warning
    assert "whole groups" in result.out
    assert set(np.bincount(load("m.bsets").calibrator_.groups_)) == {3}


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("--min-size 1 --max-size 3", {"rule": "size", "min_size": 1, "max_size": 3}),
        ("--rule top --size 3", {"rule": "top", "size": 3}),
        ("--cost 0.2", {"rule": "cost", "cost": 0.2}),
        ("--coverage 0.8", {"rule": "coverage", "coverage": 0.8}),
        ("--rule class-coverage --unlabeled pool.csv", {"rule": "class_coverage"}),
        ("--loss squared --strict", {"estimator__loss": "squared", "estimator__strict": True}),
    ],
)
def test_rules_and_losses(run_cli, make_leaves, options, parameters):
    make_leaves(120).to_csv("train.csv", index=False)
    (pool := make_leaves(80, seed=1)).to_csv("pool.csv", index=False)
    run_cli(f"{FIT} {options}")
    model = load("m.bsets")
    assert parameters.items() <= model.get_params().items()
    assert (
        parse_sets(run_cli("predict m.bsets pool.csv"))
        == model.predict_frame(pool)["labels"].tolist()
    )
    assert parameters.get("rule", "size") in run_cli("show m.bsets").out


def test_subgroups_and_weights_are_saved(run_cli, make_leaves):
    table = make_leaves(400).assign(w=[1, 3] * 200)
    table.to_csv("train.csv", index=False)
    run_cli(FIT + " --by site --weights w --learners multinom")
    model = load("m.bsets")
    assert set(model.calibrator_.threshold_) == {"north", "south"}
    assert set(model.calibrator_.sample_weight_) == {1, 3}
    table.assign(site=table["site"].str.upper()).to_csv("new.csv", index=False)
    expected = model.predict_frame(table, by=table["site"])["labels"].tolist()
    assert parse_sets(run_cli("predict m.bsets new.csv")) == expected


def test_custom_r_learner_requires_trust(run_cli, make_leaves, tmp_path):
    (table := make_leaves(120)).to_csv("train.csv", index=False)
    (tmp_path / "mine.R").write_text(
        "r_fit <- function(x, y) MASS::lda(y ~ length + site, x)\n"
        "r_predict <- function(model, x) predict(model, x)$posterior"
    )
    assert "mine" in run_cli(FIT + " --learners mine.R --r-frame").out
    assert "needs --trust" in run_cli("show m.bsets").out
    assert "--trust" in run_cli("predict m.bsets train.csv", status=1).error
    assert len(parse_sets(run_cli("predict m.bsets train.csv --trust"))) == len(table)


def test_dask_cluster_gives_same_model(run_cli, make_leaves):
    from distributed import LocalCluster

    (table := make_leaves(120)).to_csv("train.csv", index=False)
    run_cli(FIT + " --learners lda,kknn")
    with LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        run_cli(FIT + " --learners lda,kknn -o remote.bsets --scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    local, remote = (load(name).predict_proba(table) for name in ("m.bsets", "remote.bsets"))
    np.testing.assert_array_equal(local, remote)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target specie", "train.csv has no column 'specie'. Did you mean 'species'?"),
        ("--ignore lenght", "Did you mean 'length'?"),
        ("--target length", "looks like a measurement"),
        ("--id species", "cannot have another role"),
        ("--ignore length --ignore width --ignore site", "no column left"),
        ("--size 9", "expected 0 < size <= n_classes (4)"),
        ("--learners rfrest", "Did you mean 'rforest'?"),
        ("--learners missing.R", "The file missing.R does not exist"),
        ("--rule top --holdout 0.3", "needs no calibration"),
        ("--size 2 --coverage 0.9", "does not apply"),
        ("--holdout 500", "Cannot hold out 500 of 120"),
        ("--unlabeled missing.csv", "The file missing.csv does not exist"),
        ("--unlabeled train.csv", "training sample"),
        ("--calibrate-on-blanks", "Every row"),
        ("--weights length", "is not a weight"),
        ("-o ./train.csv", "is also an input"),
        ("-o other.csv", "has a table's extension"),
        ("-o missing/m.bsets", "missing or read-only"),
    ],
)
def test_fit_error_is_one_line_and_writes_nothing(run_cli, make_leaves, tmp_path, options, message):
    make_leaves(120).to_csv("train.csv", index=False)
    result = run_cli(f"{FIT} {options}", status=1)
    assert result.error.startswith("Error: ")
    assert message in result.error
    assert result.out == ""
    assert [path.name for path in tmp_path.iterdir()] == ["train.csv"]


def test_kill_during_save_keeps_previous_model(run_cli, make_leaves, tmp_path):
    make_leaves(120).to_csv("train.csv", index=False)
    (tmp_path / "m.bsets").write_text("previous")
    code = (
        "import os, zipfile; from betasets.cli import main;"
        "zipfile.ZipFile.writestr = lambda *_: os.kill(os.getpid(), 9); main()"
    )
    assert subprocess.run([sys.executable, "-c", code, *FIT.split()]).returncode == -signal.SIGKILL
    assert (tmp_path / "m.bsets").read_text() == "previous"


def test_class_limit(run_cli):
    pd.DataFrame({"x": 0.5, "species": np.arange(30_003) // 3}).to_csv("train.csv", index=False)
    assert "10,001 classes; the limit is 10,000" in run_cli(FIT, status=1).error

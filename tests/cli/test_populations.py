import io
import json

import numpy as np
import pandas as pd
import pytest

from betasets import load, read_table
from betasets.io import split_labels

FIT = "fit train.csv --target species --id leaf_id --learners lda --folds 2 -o m.bsets"


@pytest.mark.parametrize("duplicate_ratio", [0.25, 1, 2])
def test_duplicates_are_counted_and_not_split(run_cli, make_leaves, duplicate_ratio):
    table = make_leaves(400).drop(columns="leaf_id")
    duplicates = table.iloc[
        np.random.default_rng(0).permutation(400 * 2)[: int(400 * duplicate_ratio)] % 400
    ]
    pd.concat([table, duplicates]).to_csv("train.csv", index=False)
    result = run_cli("fit train.csv --target species --learners kknn --size 1.5 -o m.bsets --json")
    assert result.err.count("duplicates, more than chance") == 1
    assert f"contain {len(duplicates)} duplicates" in result.err
    model, interval = load("m.bsets"), json.loads(result.out)["size_interval"]
    assert len(model.training_fingerprint_.hashes) + model.calibrator_.groups_.max() + 1 == 400
    mean_size = model.predict_set(make_leaves(4000, seed=1)).sum(axis=1).mean()
    assert interval["low"] < mean_size < interval["high"]


def test_class_weights_and_shares_match_python_api(run_cli, new_table):
    new_table[(new_table["species"] != "oak") | (new_table.index % 5 == 0)].to_csv(
        "site.csv", index=False
    )
    model = load("m.bsets")
    rows = read_table("site.csv", like=model)
    class_shares = {"birch": 3, "oak": 1, "pine": 3, "yew": 3}
    for flags, weight, shares in [
        ("--class-weight OAK=4,yew=0.5", {"oak": 4, "yew": 0.5}, None),
        ("--class-weight sqrt --class-shares estimate", "sqrt", "estimate"),
        ("--class-shares birch=3,oak=1,pine=3,yew=3", None, class_shares),
    ]:
        run_cli(f"calibrate m.bsets site.csv {flags} -o site.bsets")
        model.set_params(class_weight=weight).calibrate(rows, class_shares=shares)
        assert load("site.bsets").predict_frame(rows).equals(model.predict_frame(rows))
        assert ("class weight" in run_cli("show site.bsets").out) == (weight is not None)
    assert (
        "class prior correction is dropped"
        in run_cli("calibrate site.bsets site.csv -o again.bsets").err
    )
    assert (
        "names 'ash'"
        in run_cli("calibrate m.bsets site.csv --class-weight ash=2 -o x", status=1).error
    )


def test_class_shares_require_unlabeled_rows(run_cli, make_leaves):
    make_leaves(300).to_csv("train.csv", index=False)
    assert "--unlabeled" in run_cli(f"{FIT} --class-shares estimate", status=1).error
    make_leaves(600, seed=1, classes=["birch"]).to_csv("site.csv", index=False)
    result = run_cli(f"{FIT} --class-shares estimate --unlabeled site.csv --json")
    assert json.loads(result.out)["class_shares"]["birch"] > 0.8


def test_interval_bounds_are_written(run_cli, make_leaves):
    order = ["birch", "pine", "oak", "yew"]
    make_leaves(600).to_csv("train.csv", index=False)
    make_leaves(100, seed=1).to_csv("new.csv", index=False)
    assert "needs labels in an order" in run_cli(f"{FIT} --rule interval", status=1).error
    run_cli(f"{FIT} --class-order {','.join(order)} --size 1.5")
    sets = pd.read_csv(io.StringIO(run_cli("predict m.bsets new.csv").out))
    assert sets["n_labels"].max() > 1
    for labels, low, high in sets.loc[sets["n_labels"] > 0, ["labels", "low", "high"]].to_numpy():
        assert set(split_labels(labels)) == set(order[order.index(low) : order.index(high) + 1])
    assert "interval: size 1.5" in run_cli("show m.bsets").out

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import betasets
from betasets import SuperLearner, load
from betasets.learners import KKNN, LDA
from betasets.learners.r.adapters import ADAPTERS
from betasets.sets import RULES


def test_calibrate_reports_and_removes_drift(run_cli, new_table):
    shifted = new_table.assign(length=new_table["length"] * 3)
    shifted.to_csv("new.csv", index=False)
    before = load("m.bsets").predict_set(shifted).sum(axis=1).mean()
    result = json.loads(run_cli("calibrate m.bsets new.csv -o n.bsets --json").out)
    assert result["drift"]["drifted"]
    assert result["drift"]["mean_size"] == pytest.approx(before)
    assert load("n.bsets").predict_set(shifted).sum(axis=1).mean() == 2
    assert run_cli("predict n.bsets new.csv").out.startswith("leaf_id,")
    assert "is also an input" in run_cli("calibrate m.bsets new.csv -o m.bsets", status=1).error


def test_calibrate_changes_rule_and_subgroups(run_cli, new_table):
    assert (
        "old calibration" in run_cli("calibrate m.bsets new.csv --by site --size 3 -o a.bsets").out
    )
    assert set(load("a.bsets").calibrator_.threshold_) == {"north", "south"}
    run_cli("calibrate a.bsets new.csv -o b.bsets")
    assert load("b.bsets").calibrator_.threshold_ == load("a.bsets").calibrator_.threshold_
    assert "calibrated by 'site'" in run_cli("predict b.bsets new.csv --by species", status=1).error
    run_cli("calibrate a.bsets new.csv --pooled -o c.bsets")
    assert load("c.bsets").calibrator_.by_ is None
    run_cli("calibrate a.bsets new.csv --coverage 0.8 -o d.bsets")
    assert load("d.bsets").rule == "coverage"


def test_evaluate_matches_python_api(run_cli, new_table, tmp_path):
    upper_case = new_table.assign(species=new_table["species"].str.upper())
    upper_case.loc[0, "species"] = None
    upper_case.to_csv("new.csv", index=False)
    result = run_cli("evaluate m.bsets new.csv --size 1.5 --by site --report r.html --json")
    rows = new_table[1:]
    expected = betasets.evaluate(load("m.bsets"), rows, rows["species"], size=1.5, by=rows["site"])
    assert json.loads(result.out) == json.loads(json.dumps(expected.to_dict()))
    assert "skipped 1 row with no label" in result.err
    assert "north" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_compare_matches_python_api(run_cli, new_table, tmp_path):
    options = "--size 1 --size 2 --learners lda,kknn --folds 2 --repetitions 2 --report r.tex"
    result = json.loads(run_cli(f"compare new.csv --target species {options} --json").out)
    library = SuperLearner([("lda", LDA()), ("kknn", KKNN())], cv=2)
    X = new_table[["length", "width", "site"]]
    expected = betasets.compare(library, X, new_table["species"], sizes=(1, 2), repetitions=2)
    assert result == json.loads(json.dumps(expected.to_dict()))
    assert "tabular" in (tmp_path / "r.tex").read_text(encoding="utf-8")


def test_replicate_writes_table(run_cli, data_dir):
    result = run_cli("replicate table1 --dataset forest --repetitions 2 --out out --data", data_dir)
    table = pd.read_csv("out/table1.csv")
    assert set(table["dataset"]) == {"forest"}
    assert np.all(table["repetitions"] == 2)
    assert "rforest" in result.out
    assert "table1 or all" in run_cli("replicate table2 --out out", status=1).error


def test_doctor_exit_status(run_cli, monkeypatch, tmp_path):
    assert "randomForest" in run_cli("doctor").out
    monkeypatch.setenv("R_HOME", str(tmp_path))
    assert "is not an R installation" in run_cli("doctor", status=1).out


def test_show_and_help_import_no_numerical_library(run_cli, new_table):
    code = (
        "import atexit, sys; from betasets.cli import main;"
        "atexit.register(lambda: print({'numpy', 'pandas', 'rich', 'skops'} & set(sys.modules)));"
        "main()"
    )
    cases = {"show m.bsets": "'oak'", "--help": "replicate", "predict --help": "--layout"}
    for command, expected_text in cases.items():
        process = subprocess.run(
            [sys.executable, "-c", code, *command.split()], capture_output=True, text=True
        )
        assert expected_text in process.stdout
        assert process.stdout.endswith("set()\n")


def test_help_lists_adapters_and_rules(run_cli):
    tokens = re.findall(r"\w+", re.sub(r"-\s*", "_", run_cli("fit --help").out))
    assert {*ADAPTERS, *RULES} <= set(tokens)


def test_show_distinguishes_missing_from_unneeded_calibration(run_cli, new_table):
    for rule, state in (("top", "not needed"), ("coverage", "none yet")):
        load("m.bsets").set_params(rule=rule).save("n.bsets")
        assert state in run_cli("show n.bsets").out


def test_version_and_invalid_arguments(run_cli, new_table):
    assert run_cli("--version").out == f"betasets {betasets.__version__}\n"
    assert "--size" in run_cli("predict m.bsets new.csv --sise 2", status=2).error
    assert "not a betasets model" in run_cli("predict new.csv m.bsets", status=1).error
    assert "not a betasets model" in run_cli("show new.csv", status=1).error


def test_report_title_explanations_and_table_options(run_cli, new_table):
    extras = "--importance --explain 3 --report r.md --description Spring --title"
    run_cli(f"evaluate m.bsets new.csv {extras}", "Leaves of 2024")
    report = Path("r.md").read_text()
    for expected_text in ("Leaves of 2024", "Spring", "L1-002", "width"):
        assert expected_text in report
    run_cli("evaluate m.bsets new.csv --report t.tex --table classes")
    assert Path("t.tex").read_text().startswith(r"\begin{table}")
    assert "require --report" in run_cli("evaluate m.bsets new.csv --title A", status=1).error
    assert "no labeled row 999" in run_cli("evaluate m.bsets new.csv --explain 999", status=1).error


def test_calibrated_r_model_matches_r_probabilities(run_cli, make_leaves, rscript):
    for name, seed in (("train", 0), ("pool", 1)):
        table = make_leaves(300, seed)
        grade = np.array(["10", "02", "01"])[np.digitize(table["length"], [1, 2])]
        table.assign(grade=grade).to_csv(f"{name}.csv", index=False)
    expected = rscript(
        'load_csv <- function(name) transform(read.csv(name, colClasses = c(grade = "character")),'
        '  grade = ordered(grade, c("10", "02", "01")), species = factor(species));'
        'train <- load_csv("train.csv");'
        "fit <- randomForest::randomForest(species ~ grade + width, train, ntree = 50);"
        'saveRDS(fit, "fit.rds"); saveRDS(train, "train.rds");'
        'unclass(predict(fit, load_csv("pool.csv"), type = "prob"))'
    )
    assert "--trust" in run_cli("calibrate fit.rds pool.csv -o r.bsets", status=1).error
    assert "template" in run_cli("calibrate fit.rds pool.csv --trust -o r.bsets", status=1).error
    run_cli("calibrate fit.rds pool.csv --template train.rds --size 1.5 --trust -o r.bsets")
    run_cli("predict r.bsets pool.csv --size 4 --layout long --trust -o sets.csv")
    actual = pd.read_csv("sets.csv").pivot(index="row", columns="label", values="probability")
    np.testing.assert_allclose(actual, expected)

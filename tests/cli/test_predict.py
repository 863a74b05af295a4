import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB

from betasets import BetaSetClassifier, load, read_table
from betasets.data import alignment
from betasets.io import predictions, split_labels
from betasets.learners import Encoded
from betasets.readers import source

PREDICT = "predict m.bsets new.csv"


def parse_output(result):
    return pd.read_csv(io.StringIO(result.out))


def test_output_is_independent_of_chunk_size(run_cli, new_table, monkeypatch):
    expected = load("m.bsets").predict_frame(new_table, size=0.9)
    unchunked = run_cli(PREDICT + " --size 0.9 --probabilities")
    table = parse_output(unchunked)
    assert table.columns.tolist() == ["leaf_id", "labels", "probabilities", "n_labels"]
    assert table["leaf_id"].tolist() == new_table["leaf_id"].tolist()
    assert table["labels"].map(split_labels).tolist() == expected["labels"].tolist()
    assert table["n_labels"].tolist() == expected["n_labels"].tolist()
    assert set(table["labels"][table["n_labels"] == 0]) == {"(empty set)"}
    monkeypatch.setattr(source, "_CHUNK_ROWS", 64)
    monkeypatch.setattr("betasets.cli.apply._MAX_SCORES_PER_CHUNK", 4 * 50)
    assert run_cli(PREDICT + " --size 0.9 --probabilities").out == unchunked.out


def test_long_and_wide_layouts_match_sets(run_cli, new_table):
    model = load("m.bsets")
    expected = model.predict_frame(new_table, size=0.9)
    long = parse_output(run_cli(PREDICT + " --size 0.9 --layout long"))
    exploded = expected.explode(["labels", "probabilities"])
    assert long["leaf_id"].tolist() == new_table["leaf_id"][exploded.index].tolist()
    assert long["label"].tolist() == exploded["labels"].fillna("(empty set)").tolist()
    np.testing.assert_allclose(long["probability"], exploded["probabilities"].astype(float))
    assert long["rank"].max() == expected["n_labels"].max()
    wide = parse_output(run_cli(PREDICT + " --size 0.9 --layout wide"))
    np.testing.assert_array_equal(wide[model.classes_], model.predict_set(new_table, size=0.9))


def test_output_formats_match_sets(run_cli, new_table):
    expected = load("m.bsets").predict_frame(new_table)["labels"].tolist()
    for name in ("a.csv", "a.tsv", "a.XLSX", "a.parquet", "a.jsonl"):
        assert run_cli(f"{PREDICT} -o {name}").out == ""
    for table in (
        pd.read_csv("a.csv"),
        pd.read_table("a.tsv"),
        pd.read_excel("a.XLSX", engine="openpyxl"),
    ):
        assert table["labels"].map(split_labels).tolist() == expected
    assert pd.read_parquet("a.parquet")["labels"].map(list).tolist() == expected
    assert pd.read_json("a.jsonl", lines=True)["labels"].tolist() == expected
    lines = run_cli(PREDICT + " --json").out.splitlines()
    assert [json.loads(line)["labels"] for line in lines] == expected


def test_column_order_and_case_do_not_change_sets(run_cli, new_table):
    expected = run_cli(PREDICT).out
    other = new_table.assign(site=" " + new_table["site"].str.title(), remark="x").drop(
        columns="species"
    )
    other.rename(columns=str.upper).iloc[:, ::-1].to_parquet("other.parquet")
    assert run_cli("predict m.bsets other.parquet").out == expected.replace("leaf_id", "LEAF_ID")
    like = read_table("other.parquet", like=load("m.bsets"))
    assert like["site"].tolist() == new_table["site"].tolist()
    assert like.index.tolist() == new_table["leaf_id"].tolist()


def test_training_types_and_formats_are_applied(run_cli, make_leaves):
    table = make_leaves(120).assign(
        plot=["007", "7a", "12"] * 40, seen=["31/01/2024", "01/02/2024", "15/06/2024"] * 40
    )
    table.to_csv("train.csv", index=False, sep=";", decimal=",")
    run_cli("fit train.csv --target species --learners kknn --folds 2 -o m.bsets")
    pd.DataFrame(
        {"length": ["1.234"], "width": "?", "site": "east", "plot": "12", "seen": "01/02/2024"}
    ).to_csv("new.csv", index=False, sep=";")
    model = load("m.bsets")
    with pytest.warns(UserWarning):
        row = read_table("new.csv", like=model).iloc[0]
    assert (row["length"], row["plot"], row["seen"]) == (1234, "12", pd.Timestamp("2024-02-01"))
    stderr = run_cli(PREDICT).err
    assert "--dates dmy, as the training file was" in stderr
    assert "'site' has values that training did not: 'east'" in stderr
    assert "its rows are numbered" in stderr
    Path("new.csv").write_text("length,width,site,plot,seen\n1.234,1,north,12,2024-02-01\n")
    assert read_table("new.csv", like=model)["length"].tolist() == [1.234]


SPECIAL_LABELS = ("=1+1", "a|b", 'say "no"', "-1", "@x", "(empty set)", "007", "#REF!", "a\x0bb")


def test_formula_like_text_is_escaped_and_round_trips(run_cli, make_leaves):
    table = make_leaves(180, classes=SPECIAL_LABELS).assign(
        leaf_id=["=A1", "007", "-x", "NA", "17"] * 36
    )
    X = table[["length", "width"]]
    model = BetaSetClassifier(GaussianNB(), size=3, rule="top").fit(X, table["species"])
    model.save("m.bsets")
    table.to_csv("new.csv", index=False)
    for layout in ("wide", "long", "list"):
        rows = list(
            csv.reader(io.StringIO(run_cli(f"{PREDICT} --id leaf_id --layout {layout}").out))
        )
        assert {cell for row in rows for cell in row if cell[:1] in ("=", "@", "-")} <= {"-1"}
        run_cli(f"{PREDICT} --id leaf_id --layout {layout} -o a.xlsx")
        sheet = openpyxl.load_workbook("a.xlsx").active
        assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    assert [split_labels(row[1]) for row in rows[1:]] == model.predict_frame(X)["labels"].tolist()
    assert [row[0] for row in rows[1:6]] == ["'=A1", "007", "'-x", "NA", "17"]
    assert [cell.value for cell in sheet["A"][1:6]] == ["=A1", "007", "-x", "NA", 17]


@given(st.lists(st.text("a1-=|\"' \n") | st.sampled_from(SPECIAL_LABELS), max_size=4))
def test_labels_cell_round_trips(labels):
    cell = predictions.join_quoted([predictions.quote_label(label) for label in labels])
    assert split_labels(cell) == labels
    assert not predictions.FORMULA.match(cell)


def test_evaluate_accepts_model_saved_from_python(run_cli, make_leaves):
    table = make_leaves(120).assign(plot=pd.Categorical([1, 2, 3] * 40))
    y = table["species"] + " "
    for X in (table[["length", "plot"]], table[["length", "width"]].to_numpy()):
        model = BetaSetClassifier(Encoded(GaussianNB())).fit(X[::2], y[::2]).calibrate(X[1::2])
        model.save("m.bsets")
        pd.DataFrame(X).assign(kind=y)[1::2].to_csv("new.csv", index=False)
        assert "--target is required" in run_cli("evaluate m.bsets new.csv", status=1).error
        result = json.loads(run_cli("evaluate m.bsets new.csv --target kind --json").out)
        sets = model.predict_frame(X[1::2])["labels"]
        misses = [label not in labels for label, labels in zip(y[1::2], sets, strict=True)]
        assert result["risk"] == pytest.approx(np.mean(misses))


def test_declared_category_named_na_keeps_its_code(run_cli, make_leaves):
    regions = pd.Categorical(["SA", "NA", "EU"] * 40, ["SA", "NA", "EU"], ordered=True)
    table = make_leaves(120, classes=("K", "NA")).assign(region=regions)
    model = BetaSetClassifier(Encoded(GaussianNB())).fit(table[["region"]], table["species"])
    table[-2:].to_csv("new.csv", index=False)
    actual = read_table("new.csv", like=model, target="species")
    assert actual["region"].dtype == regions.dtype
    assert actual["region"].cat.codes.tolist() == [1, 2]
    assert actual["species"].tolist() == ["NA", "NA"]


def test_unlabeled_report_finds_drift_by_subgroup(run_cli, new_table, tmp_path):
    shifted = new_table.assign(month="June", length=new_table["length"] * 9)
    pd.concat([new_table.assign(month="May"), shifted]).drop(columns="species").to_csv(
        "new.csv", index=False
    )
    result = json.loads(run_cli(PREDICT + " --by month --report r.html -o a.csv --json").out)
    assert result["mean_size"] == pytest.approx(pd.read_csv("a.csv")["n_labels"].mean())
    drifted = {row["subgroup"]: row["drifted"] for row in result["by_subgroup"]}
    assert drifted == {"May": False, "June": True}
    assert "June" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert len(parse_output(run_cli(PREDICT + " --report r.md"))) == 400


@pytest.mark.parametrize(
    ("modify_table", "options", "message"),
    [
        (lambda t: t.rename(columns={"width": "widht"}), "", "'width'. Did you mean 'widht'?"),
        (lambda t: t.assign(width=[1] * 199 + ["wide"]), "", "row 201, column 'width': 'wide'"),
        (lambda t: t[:0], "", "no rows"),
        (lambda t: t, "--size 7", "size <= n_classes (4)"),
        (lambda t: t, "--by mnth", "no column 'mnth'"),
        (lambda t: t, "-o new.csv", "is also an input"),
        (lambda t: t, "-o link.csv", "is also an input"),
        (lambda t: t, "-o sets.doc", "must end in .csv"),
        (lambda t: t, "--report sets.csv", "expected .html"),
    ],
)
def test_predict_error_keeps_previous_output(
    run_cli, new_table, tmp_path, monkeypatch, modify_table, options, message
):
    monkeypatch.setattr(source, "_CHUNK_ROWS", 64)
    modify_table(new_table).to_csv("new.csv", index=False)
    (tmp_path / "link.csv").symlink_to("new.csv")
    for name in ("sets.csv", "sets.xlsx"):
        (tmp_path / name).write_text("previous")
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        assert message in run_cli(f"{PREDICT} -o {name} {options}", status=1).error
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_positional_matching_requires_no_header_option(run_cli, new_table):
    expected = parse_output(run_cli(PREDICT))["labels"].tolist()
    new_table[["length", "width", "site"]].to_csv("new.csv", header=False, index=False)
    assert "--no-header" in run_cli(PREDICT, status=1).error
    assert parse_output(run_cli(PREDICT + " --no-header"))["labels"].tolist() == expected


def test_memory_is_constant_in_row_count(run_cli, new_table, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_ROWS", 1000)
    peaks = []
    for repeat_count in (1, 10, 100):
        pd.concat([new_table] * repeat_count).to_csv("new.csv", index=False)
        tracemalloc.start()
        run_cli(PREDICT + " -o sets.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_kill_during_predict_keeps_previous_output(run_cli, new_table, tmp_path, signal_number):
    X = new_table[["length", "width"]]
    BetaSetClassifier(GaussianNB(), rule="top").fit(X, new_table["species"]).save("m.bsets")
    (tmp_path / "sets.csv").write_text("previous")
    os.mkfifo("pipe.csv")
    command = [
        sys.executable,
        "-m",
        "betasets",
        "predict",
        "m.bsets",
        "pipe.csv",
        "-o",
        "sets.csv",
    ]
    with subprocess.Popen(command) as process, (tmp_path / "pipe.csv").open("w") as pipe:
        pd.concat([X] * 110).to_csv(pipe, index=False)
        pipe.flush()
        while not any(path.stat().st_size for path in tmp_path.glob(".sets*")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal_number)
        assert process.wait() != 0
    assert (tmp_path / "sets.csv").read_text() == "previous"
    assert signal_number == signal.SIGKILL or not list(tmp_path.glob(".sets*"))


def test_changed_unit_warns_and_unchanged_file_does_not(run_cli, new_table):
    (message,) = run_cli("predict m.bsets new.csv").err.splitlines()
    assert message.startswith("Wrote the sets of 200 rows")
    new_table.assign(length=new_table["length"] * 100).to_csv("cm.csv", index=False)
    for options in ("", "-o sets.csv", "-o sets.csv --json", "--report report.md"):
        assert "length" in run_cli(f"predict m.bsets cm.csv {options}").err


def test_columns_are_aligned_once_per_chunk(run_cli, new_table, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_ROWS", 64)
    aligned_lengths, align_table = [], alignment.align_table

    def record_alignment(X, *arguments, **options):
        aligned_lengths.append(len(X))
        return align_table(X, *arguments, **options)

    model = load("m.bsets")
    monkeypatch.setattr("betasets.cli.files.load_model", lambda *_: model)
    monkeypatch.setattr(alignment, "align_table", record_alignment)
    run_cli(PREDICT)
    assert aligned_lengths == [64, 64, 64, 8]


def test_training_encoding_is_saved_with_model(run_cli, make_leaves):
    table = make_leaves(120).assign(site=["Łódź", "Gdańsk"] * 60)
    table.to_csv("train.csv", index=False, encoding="cp1250")
    command = "fit train.csv --target species --learners lda --folds 2 -o m.bsets"
    assert "--encoding cp1252" in run_cli(command, status=1).error
    run_cli(command, "--encoding", "cp1250")
    table.to_csv("new.csv", index=False)
    result = run_cli("predict m.bsets train.csv")
    assert "is read as cp1250" in result.err
    assert result.out == run_cli(PREDICT).out

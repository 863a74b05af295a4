import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from betasets.evaluation.comparison.repeated_splits import RepeatedSplits
from betasets.paper import load_forest, log_log_slopes, replicate_all, replicate_table1
from betasets.paper.simulations import VARY_N
from betasets.paper.table1 import CheckpointStore


@pytest.fixture(scope="module")
def forest_options(data_dir):
    return {"data_dir": data_dir, "datasets": ["forest"]}


@pytest.fixture(scope="module")
def table1_run(tmp_path_factory, forest_options):
    """An output directory with three repetitions, and their result."""
    output_directory = tmp_path_factory.mktemp("table1") / "new" / "directory"
    return output_directory, replicate_table1(output_directory, repetitions=3, **forest_options)


@pytest.fixture
def output_directory(table1_run, tmp_path):
    return shutil.copytree(table1_run[0], tmp_path / "out")


@pytest.fixture(scope="module")
def full_run(table1_run, tmp_path_factory, forest_options):
    output_directory = shutil.copytree(table1_run[0], tmp_path_factory.mktemp("all") / "out")
    return output_directory, replicate_all(output_directory, repetitions=3, **forest_options)


@pytest.fixture
def submitted(monkeypatch):
    """The indices of the repetitions that were submitted, rather than loaded."""
    indices, run_repetitions = [], RepeatedSplits.run_repetitions

    def record_and_run(self, pending, n_jobs):
        indices.extend(pending)
        return run_repetitions(self, pending, n_jobs)

    monkeypatch.setattr(RepeatedSplits, "run_repetitions", record_and_run)
    return indices


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_output_files(table1_run):
    output_directory, result = table1_run
    table, runs = (
        pd.read_csv(output_directory / "table1.csv"),
        pd.read_csv(output_directory / "repetitions.csv"),
    )
    assert ",".join(table) == (
        "dataset,size,method,risk,risk_sd,information,information_sd,repetitions"
    )
    assert list(table["method"]) == ["rforest", "softmax", "svm", "kknn", "cv"]
    risks = runs["risk"].to_numpy().reshape(3, 5)
    np.testing.assert_allclose(table["risk"], risks.mean(axis=0))
    np.testing.assert_allclose(table["risk_sd"], risks.std(axis=0, ddof=1))
    np.testing.assert_allclose(223 * risks, np.round(223 * risks))
    np.testing.assert_allclose(table["information"], 2, atol=0.2)
    assert table["risk"].max() < 0.06
    settings = json.loads((output_directory / "settings.json").read_text())
    assert (settings["seed"], settings["repetitions"]) == (0, 3)
    assert {"R", "polspline", "numpy"} <= set(settings["versions"])
    assert "0.06 (0.02)" in str(result)


def test_headline_compares_ensemble_with_best_learner(table1_run):
    risks = table1_run[1].table.set_index("method")["risk"]
    (test,) = table1_run[1].headline.itertuples()
    assert test.best_learner == risks.drop("cv").idxmin()
    assert test.difference == pytest.approx(risks["cv"] - risks.drop("cv").min())


def test_interrupted_run_resumes(table1_run, tmp_path, forest_options, submitted, monkeypatch):
    save_result = CheckpointStore.save_result

    def save_then_interrupt(*args):
        save_result(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "save_result", save_then_interrupt)
        replicate_table1(tmp_path, repetitions=3, n_jobs=1, **forest_options)
    replicate_table1(tmp_path, repetitions=3, **forest_options)
    assert submitted == [0, 1, 2, 1, 2]
    assert read_files(tmp_path) == read_files(table1_run[0])


def test_fewer_repetitions_reuse_checkpoints(
    table1_run, output_directory, forest_options, submitted
):
    result = replicate_table1(output_directory, repetitions=1, **forest_options)
    pd.testing.assert_frame_equal(result.runs, table1_run[1].runs.head(5))
    assert "too few for a test" in " ".join(result.report().findings)
    json.dumps(result.to_dict(), allow_nan=False)
    assert (submitted, len(list((output_directory / "repetitions").iterdir()))) == ([], 3)


def test_resume_rejects_changed_settings(output_directory, data_dir, tmp_path):
    X, y = load_forest(data_dir)
    X.iloc[0, 0] += 1
    edited = pd.concat([y, X], axis=1)
    edited[:198].to_csv(tmp_path / "training.csv", index=False)
    edited[198:].to_csv(tmp_path / "testing.csv", index=False)
    before = read_files(output_directory)
    with pytest.raises(ValueError, match="seed was 0 and is now 1"):
        replicate_table1(output_directory, data_dir=data_dir, datasets=["plant"], seed=1)
    with pytest.raises(ValueError, match=r"data was \w+ and is now"):
        replicate_table1(output_directory, data_dir=tmp_path, datasets=["forest"])
    assert read_files(output_directory) == before

    checkpoint = output_directory / "repetitions" / "forest-0002.json"
    checkpoint.write_text(checkpoint.read_text().replace('"kknn": "', '"kknn": "0.'))
    with pytest.raises(ValueError, match=r"kknn was 0\."):
        replicate_table1(output_directory, data_dir=data_dir)
    record = json.loads(checkpoint.read_text())
    record["settings"]["betasets"] = "0.1.0"
    checkpoint.write_text(json.dumps(record))
    with pytest.raises(ValueError, match=r"betasets was 0\.1\.0"):
        replicate_table1(output_directory, data_dir=data_dir)
    checkpoint.write_text("{")
    with pytest.raises(ValueError, match=r"forest-0002\.json is not a valid checkpoint"):
        replicate_table1(output_directory, data_dir=data_dir)


def test_resume_reads_version_0_2_checkpoint(table1_run, tmp_path, forest_options, submitted):
    # Written by betasets 0.2.0. Only the versions of Python, R and the libraries are replaced.
    record = json.loads(Path(__file__).with_name("checkpoint-0.2.0.json").read_text())
    record["settings"] |= table1_run[1].versions | {"betasets": record["settings"]["betasets"]}
    (tmp_path / "repetitions").mkdir()
    (tmp_path / "repetitions" / "forest-0000.json").write_text(json.dumps(record))
    result = replicate_table1(tmp_path, repetitions=1, **forest_options)
    assert submitted == []
    assert result.runs["risk"].tolist() == [run["risk"] for run in record["outcome"]["runs"]]


def test_failed_learner_is_reported(output_directory, forest_options):
    path = output_directory / "repetitions" / "forest-0001.json"
    record = json.loads(path.read_text())
    missing_metrics = dict.fromkeys(["risk", "mean_size", "single_label_error", "weight"])
    record["outcome"]["runs"][1] |= {**missing_metrics, "failure": "failed in fold 2: singular"}
    path.write_text(json.dumps(record))
    result = replicate_table1(output_directory, repetitions=3, **forest_options)
    assert list(pd.read_csv(output_directory / "table1.csv")["repetitions"]) == [3, 2, 3, 3, 3]
    assert "“softmax” failed in 1 of 3 splits of Forest" in str(result)
    assert "singular" in result.to_html()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"datasets": ["iris"]}, "datasets=.*iris.*'forest', 'plant'"),
        ({"repetitions": 0}, "repetitions=0 is invalid"),
        ({"seed": -1}, "seed.-1 is invalid"),
        ({"data_dir": "absent"}, "not a directory"),
    ],
)
def test_invalid_input_creates_no_directory(tmp_path, forest_options, overrides, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        replicate_table1(tmp_path / "out", **forest_options | overrides)
    assert not (tmp_path / "out").exists()


def test_simulated_rates_match_theory(full_run):
    output_directory, result = full_run
    errors = pd.read_csv(output_directory / "size_error.csv")
    assert (errors["absolute_error"] < errors["bound"]).all()
    slopes = log_log_slopes(errors[errors["design"] == VARY_N], "N", ["absolute_error", "bias"])
    np.testing.assert_allclose(slopes["slope"], [-0.5, -1], atol=0.2)
    curves = result.simulations["learning_curves"].groupby("method")[["excess_loss", "excess_risk"]]
    assert ((curves.last() > 0) & (curves.last() < 0.9 * curves.first())).all(axis=None)
    gaps = result.simulations["oracle_gap"]
    assert (gaps["gap"] > -1e-9).all()
    assert gaps.query("n == 1600")["gap"].mean() < gaps.query("n == 100")["gap"].mean() / 3


def test_report_lists_every_claim(full_run):
    output_directory, result = full_run
    page = (output_directory / "replication.html").read_text(encoding="utf-8")
    assert len(result.claims) == 8
    for topic in result.claims["topic"]:
        assert f"<td>{topic}</td>" in page
        assert f"- {topic}. Paper:" in str(result)
    assert page.count("<figure>") == 5
    json.dumps(result.to_dict(), allow_nan=False)


def test_tables_compile_in_latex(full_run, program, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    source = f"{preamble}\n{full_run[1].table1.to_latex(table='all')}\\end{{document}}\n"
    (tmp_path / "tables.tex").write_text(source, encoding="utf-8")
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-1000:]

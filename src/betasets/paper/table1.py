"""Replication of the paper's Table 1."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.atomic import write_text
from betasets._base.versions import get_versions
from betasets.data.labels import encode_labels
from betasets.data.row_hashing import hash_rows
from betasets.data.splits import ThreeWaySplitter
from betasets.document.display import ReportMixin, to_records
from betasets.ensemble import SuperLearner
from betasets.errors import NoLearnerError, RSetupError
from betasets.evaluation.comparison import repeated_splits
from betasets.evaluation.comparison.paired_tests import run_paired_tests
from betasets.evaluation.comparison.repeated_splits import RepeatedSplits, RepetitionResult
from betasets.evaluation.statistics.p_values import adjust_holm
from betasets.learners.r.diagnosis import diagnose_installation
from betasets.paper.datasets import Directory
from betasets.paper.printed import ENSEMBLE, EXPERIMENTS, METHODS, REPETITIONS, printed_table1
from betasets.rbridge.installation import PAPER_PACKAGES

# The paper's term for the mean size.
_PAPER_COLUMNS = {"mean_size": "information", "mean_size_sd": "information_sd"}


@dataclass(frozen=True, repr=False, eq=False)
class Table1(ReportMixin):
    """The result of `replicate_table1`. It prints beside the paper's table.

    Attributes
    ----------
    runs : DataFrame
        One row per data set, repetition, size and method.
    seed : int
        The seed of the splits and the learners.
    versions : dict of str to str
        The versions of Python, R and the libraries.
    """

    runs: pd.DataFrame
    seed: int
    versions: dict[str, str]

    @property
    def repetitions(self) -> int:
        """The number of random splits of each data set."""
        return int(self.runs["repetition"].nunique())

    @cached_property
    def table(self) -> pd.DataFrame:
        """The means and standard deviations of `runs`, and the number of failures."""
        by_dataset = self.runs.groupby("dataset", sort=False)
        summaries = {name: repeated_splits.summarize_runs(runs) for name, runs in by_dataset}
        return _concat_datasets(summaries).rename(columns=_PAPER_COLUMNS)

    @cached_property
    def headline(self) -> pd.DataFrame:
        """The ensemble's risk minus its best learner's, with a corrected paired test."""
        learners = self.table[self.table["method"] != ENSEMBLE].dropna(subset="risk")
        best = learners.loc[learners.groupby(["dataset", "size"], sort=False)["risk"].idxmin()]
        parts = []
        for name, size, method in best[["dataset", "size", "method"]].itertuples(index=False):
            runs = self.runs[(self.runs["dataset"] == name) & (self.runs["size"] == size)]
            test = run_paired_tests(runs, [(ENSEMBLE, method)], EXPERIMENTS[name].split)
            parts.append(_concat_datasets({name: test.drop(columns="first")}))
        tests = pd.concat(parts, ignore_index=True).rename(columns={"second": "best_learner"})
        return tests.assign(p_holm=adjust_holm(tests["p_value"].to_numpy()))

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-serialisable values.

        Returns
        -------
        result : dict
            The keys are "repetitions", "seed", "versions", "table", "printed" and "headline".
        """
        return {
            "repetitions": self.repetitions,
            "seed": self.seed,
            "versions": self.versions,
            "table": to_records(self.table),
            "printed": to_records(printed_table1()),
            "headline": to_records(self.headline),
        }


def replicate_table1(
    out: Directory,
    *,
    data_dir: Directory | None = None,
    datasets: Sequence[str] = tuple(EXPERIMENTS),
    repetitions: int = REPETITIONS,
    seed: int = 0,
    n_jobs: int | None = -1,
) -> Table1:
    """Run the protocol of section 4.3 with the paper's four R learners.

    Parameters
    ----------
    out : str or path-like
        The output directory, for `table1.csv`, `repetitions.csv` and `settings.json`. Repetitions
        that it already contains are reused, so a run can be interrupted or extended.
    data_dir : str or path-like, default=None
        As for `load_forest`.
    datasets : sequence of {"forest", "plant"}, default=("forest", "plant")
        The data sets.
    repetitions : int, default=100
        The number of random splits.
    seed : int, default=0
        Seeds the splits and the learners.
    n_jobs : int or None, default=-1
        The number of splits that run in parallel; -1 means all cores.

    Returns
    -------
    result : Table1
        The replicated table.

    Raises
    ------
    ValueError
        If `out` contains repetitions computed with another seed, other versions or other data.
    RSetupError
        If R or one of the paper's R packages is missing.

    Examples
    --------
    >>> replicate_table1("table1", datasets=["forest"], repetitions=5)  # Slow.  # doctest: +SKIP
    """
    names = {str(name).lower() for name in ([datasets] if isinstance(datasets, str) else datasets)}
    if not names or not names <= set(EXPERIMENTS):
        raise ValueError(f"{datasets=} is invalid: expected one or more of {list(EXPERIMENTS)}.")
    repeated_splits.validate_repetitions(repetitions, minimum=1)
    plans = {name: _build_plan(name, data_dir, seed) for name in EXPERIMENTS if name in names}
    digests = {name: _hash_dataset(plan) for name, plan in plans.items()}
    directory, versions = Path(out).expanduser(), _get_required_versions()
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"out='{out}' is a file: expected a directory.")
    checkpoints = CheckpointStore(directory, {"seed": int(seed), **versions}, digests)
    results = checkpoints.load_results()
    (directory / "repetitions").mkdir(parents=True, exist_ok=True)
    runs = {}
    for name, plan in plans.items():
        pending = [index for index in range(repetitions) if (name, index) not in results]
        for index, result in plan.run_repetitions(pending, n_jobs):
            checkpoints.save_result(name, index, result)
            results[name, index] = result
        runs[name] = repeated_splits.build_runs_frame(results[name, i] for i in range(repetitions))

    table1 = Table1(_concat_datasets(runs).drop(columns="balanced_risk"), int(seed), versions)
    write_csv(directory / "table1.csv", table1.table[printed_table1().columns])
    write_csv(directory / "repetitions.csv", table1.runs.rename(columns=_PAPER_COLUMNS))
    settings = {"seed": int(seed), "repetitions": int(repetitions), "data": digests}
    settings["versions"] = versions
    write_text(directory / "settings.json", json.dumps(settings, indent=2) + "\n")
    return table1


@dataclass(frozen=True)
class CheckpointStore:
    """One JSON file per finished repetition, with the settings and the data's digest."""

    directory: Path
    settings: dict[str, object]
    digests: dict[str, str]  # by data set

    def load_results(self) -> dict[tuple[str, int], RepetitionResult]:
        """Return the results by (data set, repetition). Raise if any has other settings."""
        results = {}
        for path in sorted(self.directory.glob("repetitions/[!.]*.json")):
            try:
                record = json.loads(path.read_text(encoding="utf-8"))
                stored, result = dict(record["settings"]), RepetitionResult(**record["outcome"])
                results[record["dataset"], result.runs[0]["repetition"]] = result
            except ValueError, LookupError, TypeError:
                message = f"{path} is not a valid checkpoint. Delete or move it, and run again."
                raise ValueError(message) from None
            # These two versions compute identical repetitions.
            if stored.get("betasets") == "0.2.0":
                stored["betasets"] = "0.3.0"
            changes = [
                f"{key} was {stored.get(key)} and is now {value}"
                for key, value in self._get_settings(record["dataset"]).items()
                if stored.get(key) != value
            ]
            if changes:
                raise ValueError(
                    f"out='{self.directory}' contains repetitions with other settings: "
                    f"{'; '.join(changes)}. They are unchanged. Choose another output directory."
                )
        return results

    def save_result(self, dataset: str, index: int, result: RepetitionResult) -> None:
        if {run["method"] for run in result.runs} != set(METHODS):
            # If every learner failed, the environment is at fault, and a rerun must retry.
            reason = result.runs[-1]["failure"]
            raise NoLearnerError(f"Repetition {index} on {dataset=} failed. {reason}")
        settings = self._get_settings(dataset)
        record = {"dataset": dataset, "settings": settings, "outcome": asdict(result)}
        path = self.directory / f"repetitions/{dataset}-{index:04}.json"
        write_text(path, json.dumps(record, indent=1))

    def _get_settings(self, dataset: str) -> dict[str, object]:
        return self.settings | ({"data": self.digests[dataset]} if dataset in self.digests else {})


def _build_plan(dataset: str, data_dir: Directory | None, seed: int) -> RepeatedSplits:
    experiment = EXPERIMENTS[dataset]
    X, y = experiment.load(data_dir=data_dir)
    splitter = ThreeWaySplitter(encode_labels(y, len(X))[1], experiment.split, seed, balanced=True)
    ensemble = SuperLearner(learners="paper", loss="boosting", cv=5, strict=True)
    return RepeatedSplits({ENSEMBLE: ensemble}, X, y.to_numpy(), experiment.sizes, splitter)


def _get_required_versions() -> dict[str, str]:
    """Return the versions that the results depend on. Raise if R is not ready."""
    diagnosis = diagnose_installation()
    if not diagnosis.ok:
        raise RSetupError("\n".join(diagnosis.hints))
    # R's version is followed by its installation directory.
    r_versions = {name: diagnosis.components[name].split()[0] for name in ("R", *PAPER_PACKAGES)}
    return get_versions() | r_versions


def _hash_dataset(plan: RepeatedSplits) -> str:
    content = np.c_[hash_rows(plan.X), plan.splitter.class_codes.astype(np.uint64)]
    return hashlib.sha256(content.tobytes()).hexdigest()[:12]


def _concat_datasets(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `frames`, with their keys in a leading column `dataset`."""
    return pd.concat(frames, names=["dataset"]).reset_index("dataset").reset_index(drop=True)


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))

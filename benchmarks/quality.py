"""The risk of the default library and of its rivals, on identical splits.

    python -m benchmarks.quality [DATASET ...]

Each finished split is cached in --out, from which a later run resumes. After a change to the
package, delete that directory. Forest and Plant are read from $BETASETS_DATA, or downloaded.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.quality_data import DATASETS
from benchmarks.quality_methods import measure_split
from betasets._base.atomic import write_text
from betasets.report import Table
from betasets.workers import run_tasks

RIVALS = ["paper", "best paper learner", "best auto member", "stacking", "oracle"]
RULES = ["top", "lac", "aps", "raps"]


def run_splits(
    names: list[str], seed: int, output_directory: Path, max_splits: int
) -> pd.DataFrame:
    """Return one row per data set, split, method and size."""
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = {
        (name, split_index): output_directory / f"{name}-seed{seed}-{split_index:02}.csv"
        for name in names
        for split_index in range(min(DATASETS[name].n_splits, max_splits))
    }
    missing = [key for key, path in paths.items() if not path.exists()]
    n_cached = len(paths) - len(missing)
    print(f"{n_cached} of {len(paths)} splits are already in {output_directory}.\n", flush=True)
    tasks = [partial(measure_split, name, seed, split_index) for name, split_index in missing]
    for index, records in run_tasks(tasks, label="Splits", isolate=True):
        write_text(paths[missing[index]], pd.DataFrame(records).to_csv(index=False))
    return pd.concat(map(pd.read_csv, paths.values()))


def pivot_risks(runs: pd.DataFrame) -> pd.DataFrame:
    """Return splits by methods, for one data set and size. The best learners are post hoc."""
    risks = runs.pivot(index="split", columns="method", values="risk")
    for library, title in (("paper", RIVALS[1]), ("auto", RIVALS[2])):
        members = risks[runs.loc[runs["library"] == library, "method"].unique()]
        risks[title] = members[members.mean().idxmin()]
    return risks


def format_risk(risks: pd.DataFrame, method: str) -> str:
    """Format a method's risk, and the paired standard error of its excess over the default."""
    if method not in risks or risks[method].count() < 2:
        return "–"
    differences = (risks[method] - risks["auto"]).dropna()
    if len(differences) == len(risks):
        return f"{risks[method].mean():.4f} ({differences.sem():.4f})"
    # On fewer splits, only the paired difference is comparable.
    return f"{differences.mean():+.4f} ({differences.sem():.4f}), {len(differences)} splits"


def format_report(runs: pd.DataFrame) -> str:
    rows, ratios = [], []
    for (name, size), group in runs.groupby(["dataset", "size"], sort=False):
        risks = pivot_risks(group)
        sizes = group.loc[group["method"] == "auto", "mean_size"]
        row = {
            "data": name,
            "β": f"{size:g}",
            "mean size": f"{sizes.mean():.3f} ({sizes.sem():.3f})",
            "auto": f"{risks['auto'].mean():.4f}",
        }
        rows.append(row | {method: format_risk(risks, method) for method in RIVALS + RULES})
        if name != "plant":
            ratios.append(risks["auto"].mean() / risks["paper"].mean())
    cells = pd.DataFrame(rows)
    members = runs[runs["library"] == "auto"]
    weights = members.pivot_table("weight", "method", "dataset", sort=False)
    tables = [
        Table(cells.drop(columns=RULES), "Mean risk by model (paired standard error)"),
        Table(cells.drop(columns=["mean size", *RIVALS]), "Other rules on the default library"),
        Table(weights.map("{:.2f}".format).replace("nan", "–"), "Mean weight of each member"),
    ]
    sections = [table.to_markdown() for table in tables]
    if ratios:
        mean_ratio = np.exp(np.mean(np.log(ratios)))
        sections.append(f"Risk of auto over paper, geometric mean without Plant: {mean_ratio:.3f}")
    return "\n\n".join(sections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", help=f"default: {', '.join(DATASETS)}")
    parser.add_argument("--seed", type=int, default=2017)
    parser.add_argument("--splits", type=int, default=30, help="maximum splits per data set")
    parser.add_argument("--out", type=Path, default=Path("build/quality"))
    options = parser.parse_args()
    if unknown := set(options.datasets) - set(DATASETS):
        parser.error(f"unknown data sets {sorted(unknown)}; choose from {list(DATASETS)}")
    names = options.datasets or list(DATASETS)
    print(format_report(run_splits(names, options.seed, options.out, options.splits)))


if __name__ == "__main__":
    main()

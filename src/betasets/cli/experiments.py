"""`compare`, `replicate` and `demo`: fit and evaluate, without saving a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import betasets
from betasets.cli import files, flags, settings
from betasets.cli.console import print_result
from betasets.cli.flags import make_option

_SPLIT_OPTION = make_option("Shares or numbers of rows.", "TRAIN CALIBRATE TEST")


def run_compare(
    *,
    path: flags.TablePath,
    columns: flags.ColumnFlags,
    size: Annotated[list[float] | None, Option(help="A mean size; repeat it for more.")] = None,
    reporting: flags.ReportFlags,
    repetitions: Annotated[int, Option(help="Random splits.")] = 30,
    split: Annotated[tuple[float, float, float], _SPLIT_OPTION] = (0.5, 0.2, 0.3),
    groups: flags.GroupsColumn = None,
    library: flags.LearnerFlags,
    run: flags.RunFlags,
    reading: flags.ReadFlags,
    as_json: flags.AsJson = False,
) -> None:
    """Compare the learners and their ensemble over repeated splits."""
    from betasets.calibration.settings import get_default_size

    files.check_report_output(reporting, [path, *library.r_files])
    file = files.read_training_table(path, columns, flags.SamplingFlags(groups=groups), reading)
    rows = files.select_labeled_rows(file.rows, path)
    with settings.use_cluster(run.scheduler):
        result = betasets.compare(
            settings.build_super_learner(library, run, rows),
            rows.X,
            rows.labels,
            sizes=size or [get_default_size(rows.labels.nunique())],
            repetitions=repetitions,
            split=split,
            groups=rows.groups,
            random_state=run.seed,
            n_jobs=run.jobs,
        )
    files.write_report(result, reporting)
    print_result(result, as_json)


def run_replicate(
    *,
    part: Annotated[str, Argument(metavar="table1|all", help="Table 1, or the whole paper.")],
    out: Annotated[Path, Option(help="The output directory. A run resumes from it.")],
    data: Annotated[Path | None, Option(help="A directory with UCI's files.")] = None,
    dataset: Annotated[list[str] | None, make_option("Both by default.", "forest|plant")] = None,
    repetitions: Annotated[int, Option(help="Random splits.")] = 100,
    run: flags.RunFlags,
    as_json: flags.AsJson = False,
) -> None:
    """Repeat the experiments of Denis and Hebiri (2017)."""
    from betasets.paper import replicate_all, replicate_table1

    if part not in ("table1", "all"):
        raise ValueError(f"The part {part!r} is invalid: expected table1 or all.")
    datasets = tuple(dict.fromkeys(name.lower() for name in dataset or ["forest", "plant"]))
    function = replicate_table1 if part == "table1" else replicate_all
    options: dict[str, Any] = {"data_dir": data, "datasets": datasets, "repetitions": repetitions}
    with settings.use_cluster(run.scheduler):
        result = function(out, **options, seed=run.seed, n_jobs=run.jobs)
    print_result(result, as_json)


def run_demo() -> None:
    """Run the paper's library and the default one on handwritten digits."""
    import pandas as pd
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    parts = train_test_split(X, y, train_size=80, stratify=y, random_state=0)
    X_train, X_rest, y_train, y_rest = parts
    X_pool, X_test, y_test = X_rest[:600], X_rest[600:], y_rest[600:]
    counts = f"{len(X_train)} labeled rows, {len(X_pool)} unlabeled, {len(X_test)} to test"
    print(f"Handwritten digits: {counts}.")

    weights, results = {}, {}
    for library in ("paper", "auto"):
        model = betasets.BetaSetClassifier(betasets.SuperLearner(library), size=2, random_state=0)
        scored = model.fit(X_train, y_train).calibrate(X_pool).score_rows(X_test)
        methods = {
            "single label": betasets.TopRule(1).predict_set(scored.scores, row_keys=scored.keys),
            "top 2": betasets.TopRule(2).predict_set(scored.scores, row_keys=scored.keys),
            "β-set, β = 2": model.sets_for(scored),
        }
        y_mask = y_test[:, None] == model.classes_
        weights[library] = model.estimator_.weights_
        results[library, "risk"] = {name: 1 - sets[y_mask].mean() for name, sets in methods.items()}
        results[library, "mean size"] = {name: sets.sum(1).mean() for name, sets in methods.items()}
    for heading, table in [
        ("The learners' weights, in the paper's library and in the default, auto:", weights),
        ("How often the true digit is missed:", results),
    ]:
        print(f"\n{heading}")
        print(pd.DataFrame(table).to_string(float_format="{:.3f}".format, na_rep=""))

    print("\nThe first test rows under the default, best label first:")
    for digit, labels in zip(y_test[:5], model.predict_frame(X_test[:5])["labels"], strict=True):
        print(f"  true digit {digit}: {labels}")

"""`fit` and `calibrate`: the commands that write a model."""

from copy import copy
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from warnings import catch_warnings

from typer import Argument

import betasets
from betasets._base.formatting import format_count, format_values, join_truncated
from betasets.cli import files, flags, settings
from betasets.cli.console import print_json, print_message
from betasets.cli.describe import format_fit
from betasets.cli.flags import CalibrationFlags, ReadFlags, RModelFlags, make_option, make_switch
from betasets.errors import CalibrationWarning, emit_warning
from betasets.saved.archive import read_manifest

if TYPE_CHECKING:
    from betasets import BetaSetClassifier
    from betasets.data.table import Rows
    from betasets.ensemble.scoring import ScoredRows
    from betasets.evaluation import Drift
    from betasets.io.matching import FileRows
    from betasets.io.reading import TrainingFile
    from betasets.sets import Rule

_OLD_SHARES_HELP = "The training class prior of a model that was fitted elsewhere."


def run_fit(
    *,
    path: flags.TablePath,
    output: flags.NewModelPath,
    columns: flags.ColumnFlags,
    rule_flags: flags.RuleFlags,
    source: CalibrationFlags,
    class_shares: flags.ClassShares = None,
    sampling: flags.SamplingFlags,
    library: flags.LearnerFlags,
    run: flags.RunFlags,
    reading: ReadFlags,
    as_json: flags.AsJson = False,
) -> None:
    """Train and calibrate a model."""
    files.check_model_output(output, [path, source.unlabeled, *library.r_files])
    settings.start_r_early(library, run)
    model = betasets.BetaSetClassifier(random_state=run.seed)
    rule = settings.set_rule(model, rule_flags)
    _check_calibration_flags(source, rule, sampling)
    rule.validate_options(class_shares=class_shares)
    if class_shares and source.unlabeled is None and not source.blanks:
        raise ValueError("--class-shares requires --unlabeled: a holdout has the training prior.")
    file = files.read_training_table(path, columns, sampling, reading)
    classes = file.rows.labels.dropna().unique().tolist()
    settings.set_class_parameters(model, rule_flags, classes)
    shares = settings.parse_class_mapping("--class-shares", class_shares, classes)
    train, calibration, origin = _select_rows(file, path, source, rule, run.seed, reading)
    if calibration is not None:
        _warn_design_mismatch(train, calibration)

    model.set_params(estimator=settings.build_super_learner(library, run, train))
    with settings.use_cluster(run.scheduler):
        model.fit(train.X, train.labels, train.weights, train.groups, file_style=file.style)
    if calibration is not None:
        _calibrate_model(model, calibration.X, calibration, class_shares=shares)
    model.save(output)

    manifest, (summary, record) = read_manifest(output), _describe_calibration(model, origin)
    if as_json:
        n_unlabeled = int(file.rows.labels.isna().sum())
        print_json({"model": str(output), "n_rows_without_label": n_unlabeled} | record | manifest)
        return
    print(f"Trained on {format_count(len(train), 'row')} of {len(model.classes_):,} classes.")
    print(*format_fit(manifest), summary, sep="\n")
    print_message(f"Wrote {output}.")


def run_calibrate(
    *,
    model_path: Annotated[Path, Argument(metavar="MODEL", help="A saved model, or R's .rds.")],
    path: flags.TablePath,
    output: flags.NewModelPath,
    rule_flags: flags.RuleFlags,
    class_shares: flags.ClassShares = None,
    old_shares: Annotated[str | None, make_option(_OLD_SHARES_HELP, "SHARES")] = None,
    target: flags.TargetColumn = None,
    pooled: Annotated[bool, make_switch("--pooled", "Drop a calibration by subgroup.")] = False,
    sampling: flags.SamplingFlags,
    r_flags: RModelFlags,
    loading: flags.LoadFlags,
    reading: ReadFlags,
    as_json: flags.AsJson = False,
) -> None:
    """Report the drift on new rows, then calibrate on them."""
    files.check_model_output(output, [model_path, path, r_flags.template])
    if pooled and sampling.by is not None:
        raise ValueError("--pooled and --by are mutually exclusive.")
    if model_path.suffix.lower() == ".rds":
        if not loading.trust:
            raise ValueError(f"{model_path} can run R code. If you trust its source, pass --trust.")
        non_features = [name for name in (target, sampling.groups, sampling.weights) if name]
        old_model = _wrap_r_model(model_path, r_flags, path, reading, non_features)
    elif any(astuple(r_flags)):
        raise ValueError(f"--template and --classes require an .rds model, not {model_path}.")
    else:
        old_model = files.load_model(model_path, loading)
    # The old model keeps its parameters, since the drift is measured under them.
    model = copy(old_model)
    rule = settings.set_rule(model, rule_flags)
    if not rule.needs_calibration:
        raise ValueError(f"The rule {rule.name!r} needs no calibration. Pass --rule size.")
    roles = asdict(sampling) | ({"target": target} if rule.needs_labels else {})
    pooled |= rule.needs_labels or sampling.by not in (None, model.schema_.file.roles.get("by"))
    with files.open_for_model(old_model, path, reading, roles, pooled=pooled) as file:
        rows = file.read_all()
    if rule.needs_labels:
        rows = files.select_labeled_rows(rows, path)

    classes, scored = model.classes_.tolist(), old_model.score_rows(rows.X)
    settings.set_class_parameters(model, rule_flags, classes)
    drift, old_rule = _measure_drift(old_model, scored, rows), old_model.calibration_
    if class_shares is None and old_rule is not None and old_rule.class_factors.is_corrected:
        print_message("The class prior correction is dropped. Pass --class-shares to renew it.")
    new_prior = settings.parse_class_mapping("--class-shares", class_shares, classes)
    old_prior = settings.parse_class_mapping("--old-shares", old_shares, classes)
    _calibrate_model(model, scored, rows, class_shares=new_prior, old_shares=old_prior)
    model.save(output)

    summary, record = _describe_calibration(model, f"of {path}")
    if as_json:
        print_json({"model": str(output), "drift": drift and drift.to_dict(), **record})
        return
    if drift is not None:
        print(f"With the old calibration:\n{drift}\n")
    print(summary)
    print_message(f"Wrote {output}.")


def _wrap_r_model(
    model_path: Path, r_flags: RModelFlags, path: Path, reading: ReadFlags, non_features: list[str]
) -> BetaSetClassifier:
    """Return an uncalibrated model, with the features that R recorded or else the table's."""
    from betasets.learners import RModel
    from betasets.readers.dispatch import open_table

    classes = None if r_flags.classes is None else settings.parse_list(r_flags.classes)
    r_model = RModel(model_path, template=r_flags.template, classes=classes)
    names = list(getattr(r_model, "feature_names_in_", ()))
    with open_table(path, files.build_read_options(reading), names) as source:
        renames = {source.require_column(name): name for name in names}
        categorical = [source.require_column(name) for name in r_model.text_columns]
        dropped = [source.require_column(name) for name in non_features]
    with catch_warnings(action="ignore"):  # The caller reads the file again, with its warnings.
        X = betasets.read_table(path, categorical=categorical, **files.get_passed_options(reading))
    X = X[list(renames)].rename(columns=renames) if names else X.drop(columns=dropped)
    # The top rule needs no calibration, so this call only records the columns.
    model = betasets.BetaSetClassifier(r_model, rule="top", random_state=0).calibrate(X)
    model.set_params(rule="size")
    return model


def _check_calibration_flags(
    source: CalibrationFlags, rule: Rule, sampling: flags.SamplingFlags
) -> None:
    options = {
        "--unlabeled": source.unlabeled is not None,
        "--calibrate-on-blanks": source.blanks,
        "--holdout": source.holdout is not None,
    }
    passed = [name for name, is_passed in options.items() if is_passed]
    if len(passed) > 1:
        raise ValueError(f"{passed[0]} and {passed[1]} are mutually exclusive.")
    if source.unlabeled_sheet is not None and source.unlabeled is None:
        raise ValueError("--unlabeled-sheet requires --unlabeled, which may be the same workbook.")
    if passed and not rule.needs_calibration:
        raise ValueError(f"--rule {rule.name} needs no calibration. Omit {passed[0]}.")
    if rule.needs_labels and (source.blanks or sampling.weights):
        option = "--calibrate-on-blanks" if source.blanks else "--weights"
        raise ValueError(f"--rule {rule.name} requires labeled, unweighted rows. Omit {option}.")
    if sampling.by is not None and not rule.calibrates_size:
        raise ValueError(f"--by does not apply to --rule {rule.name}.")


def _select_rows(
    file: TrainingFile,
    path: Path,
    source: CalibrationFlags,
    rule: Rule,
    seed: int,
    reading: ReadFlags,
) -> tuple[FileRows, FileRows | None, str]:
    """Return the training rows, the calibration rows, and a phrase for the latter's origin."""
    import pandas as pd

    from betasets.data.holdout import split_calibration_rows

    if source.blanks:
        is_unlabeled = file.rows.labels.isna().to_numpy()
        if not is_unlabeled.any():
            raise ValueError(f"Every row of {path} has a label. Omit --calibrate-on-blanks.")
        train, unlabeled = (~is_unlabeled).nonzero()[0], is_unlabeled.nonzero()[0]
        return file.rows.select_rows(train), file.rows.select_rows(unlabeled), "with no label"
    rows = files.select_labeled_rows(file.rows, path)
    if not rule.needs_calibration:
        return rows, None, ""
    if source.unlabeled is not None:
        reading = replace(reading, sheet=source.unlabeled_sheet, skip=None)
        calibration = _read_calibration_file(source.unlabeled, reading, file, rows, rule)
        return rows, calibration, f"of {source.unlabeled}"
    if len(rows) < len(file.rows) and rule.calibrates_size:
        print_message("If they are a random sample of your rows, --calibrate-on-blanks uses them.")
    origin = "set aside at random" + ("" if rows.groups is None else ", in whole groups")
    split = split_calibration_rows(rows.X, rows.labels, source.holdout, rows.groups, seed)
    train, holdout, subject_codes = split
    if subject_codes is not None:
        rows = replace(rows, groups=pd.Series(subject_codes, rows.labels.index))
    return rows.select_rows(train), rows.select_rows(holdout), origin


def _read_calibration_file(
    path: Path, reading: ReadFlags, file: TrainingFile, train: FileRows, rule: Rule
) -> FileRows:
    """Read the --unlabeled file, with the column types and roles of the training file."""
    from betasets.data.schema import Schema
    from betasets.io.matching import ColumnSelection, open_matched_file

    roles, categories = file.style.roles, {"target": file.rows.target, "by": file.rows.by}
    selection = ColumnSelection(
        {"by": roles.get("by"), "target": roles["target"] if rule.needs_labels else None},
        {role: roles.get(role) for role in ("groups", "weights")},
        {role: y.dropna().unique().tolist() for role, y in categories.items() if y is not None},
    )
    schema = replace(Schema.from_table(train.X), file=file.style)
    options = files.build_read_options(reading, sheet_option="unlabeled-sheet")
    with open_matched_file(path, schema, options, selection) as calibration_file:
        rows = calibration_file.read_all()
    if rule.needs_labels:
        rows = files.select_labeled_rows(rows, path)
    if train.weights is not None and rows.weights is None:
        print_message(f"{path} has no column {train.weights.name!r}, so its rows are unweighted.")
    return rows


def _warn_design_mismatch(train: FileRows, calibration: FileRows) -> None:
    """Warn about subjects in both samples, and about subgroups with no calibration rows."""
    if train.groups is not None and calibration.groups is not None:
        shared = sorted(set(map(str, train.groups)) & set(map(str, calibration.groups)))
        if shared:
            message = f"The subjects {format_values(shared, 3)} both train and calibrate"
            emit_warning(f"{message}, so new subjects' mean size may differ.", CalibrationWarning)
    if train.by is not None and calibration.by is not None:
        absent = sorted(set(train.by) - set(calibration.by))
        if absent:
            message = f"The subgroups {format_values(absent)} have no calibration rows"
            emit_warning(f"{message}, so their rows cannot be predicted.", CalibrationWarning)


def _measure_drift(model: BetaSetClassifier, X: ScoredRows, rows: FileRows) -> Drift | None:
    """Return the drift of `rows`, or None if the model has no calibrated size to drift from."""
    from betasets.evaluation import check_drift
    from betasets.sets import get_rule

    if not get_rule(model.rule).calibrates_size or model.calibration_ is None:
        return None
    try:
        return check_drift(model, X, by=rows.by, groups=rows.groups, sample_weight=rows.weights)
    except ValueError as error:
        # A new subgroup has no old threshold, and is a valid reason to calibrate.
        print_message(f"The drift cannot be measured. {error}")
        return None


def _calibrate_model(
    model: BetaSetClassifier, X: Rows | ScoredRows, rows: FileRows, **priors: Any
) -> None:
    """Calibrate on `X`, the features of `rows` or their scores, with the design of `rows`."""
    y = None if rows.target is None else rows.target.tolist()
    model.calibrate(X, y, sample_weight=rows.weights, by=rows.by, groups=rows.groups, **priors)


def _describe_calibration(model: BetaSetClassifier, origin: str) -> tuple[str, dict[str, Any]]:
    """Return a summary of the calibration, and the same values for --json."""
    from betasets.evaluation import size_interval

    rule = model.calibrator_
    record: dict[str, Any] = {"n_calibration_rows": rule.n_calibration_rows, "size_interval": None}
    if not rule.needs_calibration:
        return f"The rule {rule.name!r} needs no calibration.", record
    summary = f"Calibrated on {format_count(rule.n_calibration_rows, 'row')} {origin}. "
    if rule.get_calibration_sizes() is not None:
        interval = size_interval(model)
        record["size_interval"] = interval.to_dict()
        summary += f"On new rows like them the mean size will be {interval.estimate:.2f} "
        summary += f"(95% interval {interval.low:.2f} to {interval.high:.2f})."
    else:
        summary += "Sets "
        if "coverage" in rule.parameter_names:
            summary += f"hold the truth with probability {model.coverage:g} or more, and "
        summary += f"have {model.expected_size_:.2f} labels on average there."
    if rule.class_factors.is_corrected and (prior := rule.class_factors.shares) is not None:
        shares = dict(zip(map(str, model.classes_), prior.tolist(), strict=True))
        record["class_shares"] = shares
        labels = sorted(shares, key=shares.__getitem__, reverse=True)
        listed = join_truncated([f"{label!r} {shares[label]:.1%}" for label in labels], 5)
        outcome = f"is taken as {listed}" if rule.class_factors.has_shift else "seems unchanged"
        summary += f"\nThe class mix {outcome}."
    return summary, record

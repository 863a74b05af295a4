"""Open a command's input files, and validate and write its output files."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

from betasets import io
from betasets._base.formatting import format_count
from betasets.cli.console import print_message
from betasets.cli.flags import ColumnFlags, LoadFlags, ReadFlags, ReportFlags, SamplingFlags
from betasets.errors import NotCalibratedError
from betasets.readers.options import ReadOptions

if TYPE_CHECKING:
    from betasets import BetaSetClassifier
    from betasets.io.matching import FileRows, MatchedFile
    from betasets.io.reading import TrainingFile

type _Roles = Mapping[str, str | None]

_REPORT_METHODS = {".html": "to_html", ".htm": "to_html", ".md": "to_markdown", ".tex": "to_latex"}
_TABLE_EXTENSIONS = ("csv", "tsv", "txt", "gz", "xlsx", "xlsm", "parquet", "rds", "dta", "sav")


def check_output(output: Path | None, inputs: Iterable[Path | None]) -> None:
    """Reject an output path that is not writable or is one of `inputs`, before any work is done."""
    if output is None:
        return
    output = output.expanduser()
    input_paths = [path.expanduser() for path in inputs if path is not None]
    if output.exists() and any(path.exists() and output.samefile(path) for path in input_paths):
        raise ValueError(f"{output} is also an input. Choose another output path.")
    if output.is_dir():
        raise ValueError(f"Cannot write {output}: it is a directory. Pass a file name.")
    directory = output.resolve().parent
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise ValueError(f"Cannot write {output}: {directory} is missing or read-only.")


def check_model_output(output: Path, inputs: Iterable[Path | None]) -> None:
    check_output(output, inputs)
    if output.suffix.lower().removeprefix(".") in _TABLE_EXTENSIONS:
        raise ValueError(f"--output {output} has a table's extension: expected NAME.bsets.")


def check_report_output(flags: ReportFlags, inputs: Iterable[Path | None]) -> None:
    check_output(flags.report, inputs)
    if flags.report is None:
        if any(astuple(flags)):
            raise ValueError("--title, --description and --table require --report.")
    elif flags.report.suffix.lower() not in _REPORT_METHODS:
        raise ValueError(f"--report {flags.report} is invalid: expected .html, .md or .tex.")
    elif flags.table and _REPORT_METHODS[flags.report.suffix.lower()] == "to_html":
        raise ValueError(f"--table requires a .md or .tex report, not {flags.report}.")


def write_report(result: object, flags: ReportFlags) -> None:
    """Write the report of `result`, if --report is set."""
    if flags.report is not None:
        options = get_passed_options(flags)
        write_file = getattr(result, _REPORT_METHODS[flags.report.suffix.lower()])
        write_file(options.pop("report"), **options)
        print_message(f"Wrote {flags.report}.")


def get_passed_options(flags: Any, **overrides: Any) -> dict[str, Any]:
    """Return the fields of a flags dataclass, after `overrides`, that are not None."""
    return {name: value for name, value in (asdict(flags) | overrides).items() if value is not None}


def build_read_options(flags: ReadFlags, **overrides: Any) -> ReadOptions:
    return ReadOptions(**get_passed_options(flags, **overrides), from_command_line=True)


def read_training_table(
    path: Path, columns: ColumnFlags, sampling: SamplingFlags, reading: ReadFlags
) -> TrainingFile:
    from betasets.io.reading import read_training_file

    options = build_read_options(reading, categorical=columns.categorical, case=columns.case)
    roles = {"target": columns.target, "id": columns.id} | asdict(sampling)
    return read_training_file(path, options, roles, columns.ignore or (), columns.keep or ())


def load_model(path: Path, flags: LoadFlags) -> BetaSetClassifier:
    """Load a model. Call this before importing scikit-learn, so that R starts concurrently."""
    from betasets.rbridge.client import start_r

    if isinstance(r_versions := io.read_manifest(path).get("r_versions"), dict) and r_versions:
        start_r(r_versions)
    return io.load(path, **asdict(flags))


def load_calibrated_model(path: Path, flags: LoadFlags) -> BetaSetClassifier:
    model = load_model(path, flags)
    try:
        model.calibrator_  # noqa: B018
    except NotCalibratedError:
        raise ValueError(f"{path} is not calibrated. Run `betasets calibrate` first.") from None
    return model


def get_subgroups(model: BetaSetClassifier) -> list[Any] | None:
    """Return the subgroups that have their own threshold, or None if there is one threshold."""
    from betasets.sets import get_rule

    rule = model.calibration_
    return rule.subgroups if rule is not None and get_rule(model.rule).calibrates_size else None


@contextmanager
def open_for_model(
    model: BetaSetClassifier, path: Path, reading: ReadFlags, roles: _Roles, pooled: bool = False
) -> Iterator[MatchedFile]:
    """Open a file for the model's features and the columns of `roles`.

    A role whose column is None falls back to its column in training. With `pooled`, the model's
    subgroup column is not required.
    """
    from betasets.io.matching import ColumnSelection, open_matched_file

    stored_roles, subgroups = model.schema_.file.roles, None if pooled else get_subgroups(model)
    levels = {"target": model.classes_.tolist()} | ({"by": subgroups} if subgroups else {})
    required = dict(roles)
    for role in (roles.keys() & {"target"}) | (levels.keys() & {"by"}):
        required[role] = roles.get(role) or stored_roles.get(role)
        if required[role] is None:
            content = "labels" if role == "target" else "the model's calibration subgroups"
            raise ValueError(f"--{role} is required: expected the column of {content}.")
    optional = {role: stored_roles.get(role) for role in roles if role != "by"}
    selection = ColumnSelection(required, optional, levels)
    with open_matched_file(path, model.schema_, build_read_options(reading), selection) as file:
        by, stored_by = required.get("by"), stored_roles.get("by", "")
        is_renamed = subgroups and stored_by not in ("", by)
        if is_renamed and file.source.find_column(stored_by) not in (None, file.roles["by"]):
            raise ValueError(f"--by {by} is invalid: the model is calibrated by {stored_by!r}.")
        yield file


def select_labeled_rows(rows: FileRows, path: Path) -> FileRows:
    """Drop the rows with a missing label, and print their count."""
    indices, target = rows.labels.notna().to_numpy().nonzero()[0], rows.labels.name
    if len(indices) == 0:
        raise ValueError(f"{path} has no labels in column {target!r}.")
    if count := len(rows) - len(indices):
        print_message(f"{path}: skipped {format_count(count, 'row')} with no label in {target!r}.")
    return rows.select_rows(indices)

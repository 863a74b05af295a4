"""`predict` and `evaluate`: apply a saved model to a table."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import betasets
from betasets._base.formatting import format_count
from betasets.cli import files, flags
from betasets.cli.console import print_json, print_message, print_result
from betasets.cli.flags import make_option, make_switch

if TYPE_CHECKING:
    from betasets.io.matching import FileRows, MatchedFile

_MAX_SCORES_PER_CHUNK = 2**21
_OUTPUT_HELP = ".csv, .tsv, .xlsx, .parquet or .jsonl; without it, CSV is printed."
_LAYOUT_HELP = "A set's labels go in one cell, in rows or in columns."
_TARGET_RISK_HELP = "Also find the smallest size with at most this risk."


def run_predict(
    *,
    model_path: flags.ModelPath,
    path: flags.TablePath,
    output: Annotated[Path | None, Option("--output", "-o", help=_OUTPUT_HELP)] = None,
    size: flags.SizeOverride = None,
    id: flags.IdColumn = None,
    layout: Annotated[str, make_option(_LAYOUT_HELP, "list|long|wide")] = "list",
    probabilities: Annotated[bool, make_switch("--probabilities", "Add probabilities.")] = False,
    reporting: flags.ReportFlags,
    sampling: flags.SamplingFlags,
    loading: flags.LoadFlags,
    reading: flags.ReadFlags,
    as_json: flags.AsJson = False,
) -> None:
    """Write each row's set of labels, best first."""
    files.check_output(output, [model_path, path])
    files.check_report_output(reporting, [model_path, path])
    if layout not in ("list", "long", "wide"):
        raise ValueError(f"--layout {layout} is invalid: expected list, long or wide.")
    if probabilities and layout == "wide":
        raise ValueError("--probabilities requires --layout list or long, not wide.")
    model = files.load_calibrated_model(model_path, loading)
    # Imported after loading, so that they do not delay R's start.
    from betasets.evaluation import Batch
    from betasets.io.predictions import PredictionTableBuilder
    from betasets.io.writers import get_output_format, write_tables

    stdout_format = "jsonl" if as_json else "csv"
    file_format = stdout_format if output is None else get_output_format(output)
    prints_json = as_json and output is not None
    summarizes = bool(reporting.report or prints_json or any(astuple(sampling)))
    batch = Batch(model, size, alarms_only=not summarizes)
    has_subgroups = files.get_subgroups(model) is not None
    totals: Counter[str] = Counter()

    def iter_tables(file: MatchedFile) -> Generator[Any]:
        builder = PredictionTableBuilder(
            model.classes_,
            file.roles.get("id", "row"),
            layout,
            with_probabilities=probabilities,
            supports_lists=file_format in ("parquet", "jsonl"),
            interval_order=model.calibrator_.get_interval_order(len(model.classes_)),
        )
        for rows in _iter_bounded_chunks(file, len(model.classes_)):
            scored = model.score_rows(rows.X)
            sets = model.sets_for(scored, size, by=rows.by if has_subgroups else None)
            ids = rows.row_numbers if rows.id is None else rows.id
            yield builder.build_table(ids, scored, sets)
            batch.add(sets, rows=scored, by=rows.by, groups=rows.groups, sample_weight=rows.weights)
            totals.update(rows=len(sets), labels=int(sets.sum()))
        if not totals:
            raise ValueError(f"{path} has a header but no rows of data.")

    roles = {"id": id} | (asdict(sampling) if summarizes else {})
    with files.open_for_model(model, path, reading, roles) as file:
        if (id_column := model.schema_.file.roles.get("id")) and "id" not in file.roles:
            print_message(f"{path} has no column {id_column!r}, so its rows are numbered.")
        with closing(iter_tables(file)) as tables:
            write_tables(tables, output, file_format)

    written = format_count(totals["rows"], "row") + (f" to {output}" if output else "")
    mean_size = totals["labels"] / totals["rows"]
    print_message(f"Wrote the sets of {written}; mean size {mean_size:.2f}.")
    files.write_report(batch, reporting)
    if summarizes and not prints_json:
        (print_message if output is None else print)(batch)
        return
    for alarm in batch.alarms():
        print_message(f"Warning: {alarm}")
    if prints_json:
        print_json(batch.to_dict())


def _iter_bounded_chunks(file: MatchedFile, n_classes: int) -> Iterator[FileRows]:
    """Yield the file's rows with a progress bar, in chunks whose score matrices are bounded."""
    import numpy as np
    from tqdm import tqdm

    max_rows = max(_MAX_SCORES_PER_CHUNK // n_classes, 1)
    with tqdm(desc="Predicting", unit=" rows", delay=1, leave=False, disable=None) as progress:
        for chunk in file.read_chunks():
            for start in range(0, len(chunk), max_rows):
                indices = np.arange(start, min(start + max_rows, len(chunk)))
                yield chunk if len(indices) == len(chunk) else chunk.select_rows(indices)
                progress.update(len(indices))


def run_evaluate(
    *,
    model_path: flags.ModelPath,
    path: flags.TablePath,
    reporting: flags.ReportFlags,
    size: flags.SizeOverride = None,
    target: flags.TargetColumn = None,
    target_risk: Annotated[float | None, Option(help=_TARGET_RISK_HELP)] = None,
    importance: Annotated[bool, make_switch("--importance", "Add feature importances.")] = False,
    explain: Annotated[list[int] | None, make_option("Explain a row's set; from 1.", "ROW")] = None,
    sampling: flags.SamplingFlags,
    loading: flags.LoadFlags,
    reading: flags.ReadFlags,
    as_json: flags.AsJson = False,
) -> None:
    """Measure risk and size on labeled rows."""
    files.check_report_output(reporting, [model_path, path])
    model = files.load_calibrated_model(model_path, loading)
    roles = {"target": target, "id": None} | asdict(sampling)
    with files.open_for_model(model, path, reading, roles) as file:
        rows = files.select_labeled_rows(file.read_all(), path)
    X, explained_indices = rows.X, None
    if explain and rows.row_numbers is not None:
        indices = {number: index for index, number in enumerate(rows.row_numbers)}
        for row in explain:
            if row not in indices:
                raise ValueError(f"--explain {row} is invalid: {path} has no labeled row {row}.")
        explained_indices = [indices[number] for number in explain]
        if hasattr(X, "set_axis"):
            X = X.set_axis(rows.row_numbers if rows.id is None else rows.id)
    result = betasets.evaluate(
        model,
        X,
        rows.labels,
        size=size,
        by=rows.by,
        groups=rows.groups,
        sample_weight=rows.weights,
        target_risk=target_risk,
        importance=importance,
        explain=explained_indices,
    )
    files.write_report(result, reporting)
    print_result(result, as_json)

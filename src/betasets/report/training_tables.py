"""Tables of a model's training data: its features, and its classes' counts, priors and weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.formatting import format_count, join_truncated
from betasets.data.schema import Schema
from betasets.document.blocks import Block
from betasets.document.table import Table
from betasets.evaluation.inputs import to_class_index
from betasets.evaluation.inspection import get_class_order
from betasets.evaluation.metrics.result import argsort_labels
from betasets.report.formatting import MAX_NAMED_ROWS, format_percent
from betasets.report.tables import format_columns, truncate_table
from betasets.sets import Rule

_MAX_FEATURE_NAMES = 200


def build_training_blocks(
    model: Any, rule: Rule | None, classes: pd.Index | None = None, order: pd.Index | None = None
) -> Iterator[Block]:
    """Yield the tables that `model` has data for.

    `classes` names the score columns of a bare rule, and `order` overrides the class order.
    """
    columns = {}
    if not isinstance(model, Rule):
        schema = vars(model).get("schema_")
        if schema is not None and schema.is_table and schema.form != "sparse":
            # The schema of a prefitted model describes its calibration rows instead.
            is_training_schema = vars(model).get("n_training_rows_") is not None
            yield from _build_feature_blocks(schema, is_training_schema)
        classes = getattr(model, "classes_", classes)
        columns["rows"] = getattr(model, "training_counts_", None)
        columns["share"] = getattr(model, "training_shares_", None)
    if rule is not None:
        factors = rule.class_factors
        columns["share_used"] = factors.shares if factors.is_corrected else None
        columns["weight"] = factors.costs
    if columns := {name: values for name, values in columns.items() if values is not None}:
        frame = pd.DataFrame(columns, None if classes is None else to_class_index(classes))
        order = get_class_order(model, frame.index) if order is None else order
        frame = frame.iloc[argsort_labels(frame.index, order)].rename_axis("class")
        yield _build_class_table(frame, keep_order=order is not None)


def _build_feature_blocks(schema: Schema, is_training_schema: bool) -> Iterator[Block]:
    # Older model files store a single column for a whole array.
    columns = schema.columns if len(schema.columns) == schema.n_columns else schema.features
    missing = [column.missing_share if is_training_schema else None for column in columns]
    names = pd.Index([str(column.name) for column in schema.features], name="feature")
    type_names = [column.type.name for column in columns]
    frame = pd.DataFrame({"kind": type_names, "missing": np.array(missing, float)}, names)
    shown = frame.set_axis(["Kind", "Missing in training"], axis="columns").rename_axis("Feature")
    note = "How much was missing in training is unknown." if frame["missing"].isna().all() else ""
    if len(frame) > MAX_NAMED_ROWS:
        joined_names = join_truncated(list(names), _MAX_FEATURE_NAMES)
        yield f"The {format_count(len(frame), 'feature')} are {joined_names}."
        shown = shown.groupby("Kind")["Missing in training"].agg(["size", "mean", "max"])
        shown.columns = ["Features", "Missing in training", "Most in one"]
    formats = dict.fromkeys(["Missing in training", "Most in one"], format_percent)
    shown = shown.dropna(axis="columns", how="all")
    yield Table(frame, "Features", note=note, name="features", formats=formats, shown=shown)


def _build_class_table(frame: pd.DataFrame, keep_order: bool) -> Table:
    headings = {"rows": "Training rows", "share": "Training share"}
    headings |= {"share_used": "Share used", "weight": "Weight"}
    shown = format_columns(frame, headings, weight="{:,.3f}".format).rename_axis("Class")
    notes = {
        "share_used": "The probabilities are corrected to the shares used.",
        "weight": "A weight is the cost of missing that class.",
    }
    note = " ".join(text for name, text in notes.items() if name in frame)
    table = Table(frame, "The model's classes", note=note, name="training", shown=shown)
    rank, selection = frame.iloc[:, 0], "that were rarest in training"
    if "share_used" in frame:
        rank = -(frame["share_used"] - frame.get("share", 0)).abs()
        selection = "whose share changed most" if "share" in frame else "with the largest shares"
    elif "weight" in frame:
        rank, selection = -frame["weight"], "with the largest weights"
    return truncate_table(table, rank, f"classes {selection}", keep_order)

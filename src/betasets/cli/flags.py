"""Arguments and options that form a group, or that several commands share.

Typer does not resolve `type` statements, so the aliases are assignments.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def make_option(help_text: str, metavar: str | None = None) -> Any:
    """Declare an option that takes a value."""
    return Option(help=help_text, metavar=metavar)


def make_switch(name: str, help_text: str) -> Any:
    """Declare a boolean option that has no negative form."""
    return Option(name, help=help_text)


_TABLE_HELP = "A CSV, Excel, Parquet, R, Stata, SPSS or SAS file."
_CLASS_SHARES_HELP = (
    "Correct for the calibration rows' class prior: estimate, or oak=0.3,elm=0.7. Valid only if "
    "each class is distributed as in training; otherwise it raises the risk."
)
_CLASS_WEIGHT_HELP = "Costs of a miss: balanced, sqrt, none or oak=5,elm=2."
_ALLOW_CHANGED_HELP = "Continue if newer libraries change the scores."
_BLANKS_HELP = "Calibrate on the rows with no label."
_LOSS_HELP = "auto, boosting, logistic, squared or softmax."
_LEARNERS_HELP = "{libraries}, or a comma-separated list of those, {adapters} and your .R files."

TablePath = Annotated[Path, Argument(metavar="TABLE", help=_TABLE_HELP)]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A saved model.")]
NewModelPath = Annotated[Path, Option("--output", "-o", help="The model to write, as NAME.bsets.")]
SizeOverride = Annotated[float | None, Option(help="A mean size other than the model's.")]
TargetColumn = Annotated[str | None, make_option("The labels, if named differently.", "COLUMN")]
IdColumn = Annotated[str | None, make_option("The column that identifies rows.", "COLUMN")]
GroupsColumn = Annotated[str | None, make_option("Subjects with several rows.", "COLUMN")]
ClassShares = Annotated[str | None, make_option(_CLASS_SHARES_HELP, "SHARES")]
AsJson = Annotated[bool, make_switch("--json", "Print JSON, for scripts.")]


@dataclass
class ReadFlags:
    """How to read a table."""

    sheet: Annotated[str | None, make_option("The worksheet, or R data frame.", "NAME")] = None
    header: Annotated[bool | None, Option(help="Whether a row names the columns.")] = None
    skip: Annotated[int | None, Option(min=0, metavar="N", help="Rows above the table.")] = None
    separator: Annotated[str | None, make_option("A character, or tab.", "CHAR")] = None
    decimal: Annotated[str | None, make_option("The decimal mark.", ".|,")] = None
    dates: Annotated[str | None, make_option("The order in 01/02/2024.", "dmy|mdy")] = None
    years_from: Annotated[int | None, make_option("The earliest year for 1/31/45.", "YEAR")] = None
    encoding: Annotated[str | None, make_option("If not UTF-8, such as cp1252.", "NAME")] = None
    na: Annotated[list[str] | None, make_option("A missing-value marker.", "TEXT")] = None
    keep_na: Annotated[bool, make_switch("--keep-na", "Read NA as a label or category.")] = False


@dataclass
class ColumnFlags:
    """The roles and types of a labeled table's columns."""

    target: Annotated[str, make_option("The column of labels: name or number.", "COLUMN")]
    id: IdColumn = None
    ignore: Annotated[list[str] | None, make_option("Not a feature.", "COLUMN")] = None
    keep: Annotated[list[str] | None, make_option("A feature, even if id-like.", "COLUMN")] = None
    categorical: Annotated[list[str] | None, make_option("Read as categories.", "COLUMN")] = None
    case: Annotated[str | None, make_option("Values that differ in case.", "merge|keep")] = None


@dataclass
class SamplingFlags:
    """The columns that describe the sampling design."""

    by: Annotated[str | None, make_option("Subgroups, such as sites.", "COLUMN")] = None
    groups: GroupsColumn = None
    weights: Annotated[str | None, make_option("Sampling weights.", "COLUMN")] = None


@dataclass
class RuleFlags:
    """The rule that turns scores into sets. None keeps the model's value."""

    size: Annotated[float | None, Option(help="The mean number of labels in a set.")] = None
    rule: Annotated[str | None, make_option("One of {rules}.", "NAME")] = None
    min_size: Annotated[int | None, Option(help="The fewest labels in a set.")] = None
    max_size: Annotated[int | None, Option(help="The most labels in a set.")] = None
    cost: Annotated[float | None, Option(help="Keep the labels at least this probable.")] = None
    coverage: Annotated[float | None, Option(help="The share of sets with the true label.")] = None
    class_weight: Annotated[str | None, make_option(_CLASS_WEIGHT_HELP, "COSTS")] = None
    class_order: Annotated[str | None, make_option("For intervals, low to high.", "A,B,C")] = None


@dataclass
class CalibrationFlags:
    """The source of the calibration rows: another file, the unlabeled rows, or a holdout."""

    unlabeled: Annotated[Path | None, Option(help="Calibrate on this file, not a holdout.")] = None
    unlabeled_sheet: Annotated[str | None, make_option("Its worksheet.", "NAME")] = None
    holdout: Annotated[float | None, Option(help="The share or number of rows to hold out.")] = None
    blanks: Annotated[bool, make_switch("--calibrate-on-blanks", _BLANKS_HELP)] = False


@dataclass
class LearnerFlags:
    """The super learner's members and parameters."""

    learners: Annotated[str, make_option(_LEARNERS_HELP, "NAMES")] = "auto"
    loss: Annotated[str, make_option(_LOSS_HELP, "NAME")] = "auto"
    folds: Annotated[int, Option(min=2, metavar="N", help="Cross-validation folds.")] = 5
    strict: Annotated[bool, make_switch("--strict", "Take no shortcuts.")] = False
    timeout: Annotated[float | None, make_option("For one learner's fit.", "SECONDS")] = None
    r_frame: Annotated[bool, make_switch("--r-frame", "Your .R files take a data.frame.")] = False
    r_logits: Annotated[bool, make_switch("--r-logits", "Your .R files return logits.")] = False

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.learners.split(",")]

    @property
    def r_files(self) -> list[Path]:
        return [Path(name) for name in self.names if name.lower().endswith(".r")]


@dataclass
class RunFlags:
    """The random seed and the parallelism."""

    seed: Annotated[int, Option(min=0, metavar="N", help="Fixes every random choice.")] = 0
    jobs: Annotated[int, make_option("Concurrent fits; -1 is every core.", "N")] = -1
    scheduler: Annotated[str | None, make_option("Run on this Dask cluster.", "ADDRESS")] = None


@dataclass
class ReportFlags:
    """The report's path and front matter."""

    report: Annotated[Path | None, Option(help="Write a report: .html, .md or .tex.")] = None
    title: Annotated[str | None, make_option("The report's title.", "TEXT")] = None
    description: Annotated[str | None, make_option("A paragraph under it.", "TEXT")] = None
    table: Annotated[str | None, make_option("Only this table, as .md or .tex.", "NAME|all")] = None


@dataclass
class RModelFlags:
    """Metadata that a model fitted in R may lack."""

    template: Annotated[Path | None, Option(help="An .rds model's training frame, as .rds.")] = None
    classes: Annotated[str | None, make_option("An .rds model's labels.", "A,B,C")] = None


@dataclass
class LoadFlags:
    """The permissions for loading a saved model."""

    trust: Annotated[bool, make_switch("--trust", "Run the model's own R or Python code.")] = False
    allow_changed: Annotated[bool, make_switch("--allow-changed", _ALLOW_CHANGED_HELP)] = False

"""A model that was fitted in R, as a frozen classifier."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Floats, Ints
from betasets._base.formatting import format_level, format_values
from betasets.data.alignment import align_columns, match_column_names
from betasets.data.column_types import RInput
from betasets.data.table import Rows, as_table, has_column_names
from betasets.errors import LearnerSetupError
from betasets.learners.r import inputs
from betasets.learners.r.fitted import RClassifier, RCode, RObject, is_r_file_path, read_r_code
from betasets.rbridge.session import make_picklable, serialize_r_object
from betasets.rbridge.values import Payload, RValue, make_data_frame, make_strings


class RModel(RClassifier):
    """A fitted R model, for use in `BetaSetClassifier(...).calibrate`. It is never refitted.

    R receives your columns with the types and levels on which the model was fitted; nothing is
    imputed or encoded. Open only files that you trust: an R object can contain code.

    Parameters
    ----------
    model : str, path-like or R object
        The path of a `saveRDS` file, or an object from your R session.
    r_predict : str, path-like or R function, default=None
        For an unsupported type of model: R source, an .R file or an R function.
        `r_predict(model, x)` returns probabilities, with a column named for each class.
    template : DataFrame, str or path-like, default=None
        The training frame or the path of its .rds file, for column types and levels that the model
        does not record. No rows are stored.
    classes : sequence, default=None
        The labels. Required if the model does not record them, or if yours are not strings.
    levels : dict, default=None
        The levels in training order, by column name, for factors that the model does not record.
        A value of None passes that column as strings.
    packages : sequence of str, default=()
        R packages to attach, if `predict` cannot otherwise find the functions that it calls.
    logits : bool, default=False
        Whether `r_predict` returns logits.
    timeout : float, default=None
        The time limit of one call to R, in seconds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    feature_names_in_ : ndarray of str
        The model's columns. Defined only if it names them and `r_predict` is None.
    r_versions_ : dict of str to str
        The versions of R and of the model's packages.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_iris
    >>> from betasets.learners import RandomForest
    >>> X, y = load_iris(return_X_y=True)
    >>> with TemporaryDirectory() as directory:
    ...     RandomForest(ntree=20).fit(X, y).save_rds(f"{directory}/fit.rds")
    ...     forest = RModel(f"{directory}/fit.rds")
    >>> forest.predict_proba(X).shape
    (150, 3)
    """

    # The rank of each of `classes_`, if the response was an ordered factor.
    class_ranks_: Ints | None = None
    # The model's columns, and the `RInput` fields of each known column. Format 1 stores neither.
    input_names_: list[str] | None = None
    inputs_: dict[str, list[Any]]

    def __init__(
        self,
        model: str | os.PathLike[str] | RObject,
        r_predict: RCode | None = None,
        *,
        template: pd.DataFrame | str | os.PathLike[str] | None = None,
        classes: Sequence[Any] | None = None,
        levels: dict[str, Sequence[Any] | None] | None = None,
        packages: Sequence[str] = (),
        logits: bool = False,
        timeout: float | None = None,
    ) -> None:
        source = serialize_r_object("model", model) or _resolve_path(model)
        r_predict = make_picklable("r_predict", r_predict)
        self.code_ = {} if r_predict is None else {"r_predict": read_r_code("r_predict", r_predict)}
        # A saved model must disclose neither a directory nor the template's rows.
        self.r_predict = Path(r_predict).name if is_r_file_path(r_predict) else r_predict
        self.model = Path(source).name if isinstance(source, str) else None
        self.template = Path(template).name if isinstance(template, str | os.PathLike) else None
        self.classes = classes
        self.levels = levels
        self.packages = packages
        self.logits = logits
        self.timeout = timeout
        # Like a frozen estimator, it is fitted on construction.
        response = self._read_model(source)
        self._set_classes(response["classes"], is_ordered=bool(response["is_ordered"][0]))
        for name, r_input in self._read_template(template).items():
            if name in self.inputs_ or self.input_names_ is None or self.code_:
                self.inputs_[name] = list(inputs.merge_template(self._get_input(name), r_input))

    @property
    def feature_names_in_(self) -> Array:
        # The user's r_predict may read other columns than the model does.
        if self.input_names_ is None or self.code_:
            raise AttributeError("feature_names_in_ is undefined: the model's inputs are unknown.")
        return np.array(self.input_names_, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def text_columns(self) -> list[str]:
        """The columns that were factors or strings in R, which must be read from a file as text."""
        names = dict.fromkeys([*self.inputs_, *(self.levels or {})])
        return [name for name in names if self._get_input(name).type in inputs.TEXT_TYPES]

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, X: Rows, y: ArrayLike, **ignored: object) -> Self:  # type: ignore[override]
        """Do nothing, since the model is already fitted.

        Parameters
        ----------
        X, y, **ignored : object
            Ignored.

        Returns
        -------
        self
        """
        return self

    def predict_proba(self, X: Rows) -> Floats:
        """Predict the class probabilities.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to score. Columns are matched by name, and cast to their training types.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, with columns in the order of `classes_`.
        """
        if "inputs_" not in vars(self):
            self._migrate_format_1(X)
        if as_table(X).shape[0] == 0:
            return np.empty((0, len(self.classes_)))
        response = self._call_with_model("predict", self._build_request(x=self._build_x(X), seed=0))
        return self._read_probabilities(response, self.level_names_)

    def _build_x(self, X: Rows) -> RValue:
        table, input_names = as_table(X), self.input_names_
        if hasattr(table, "toarray"):
            table = table.toarray()
        if input_names is not None and not self.code_:
            X = X if has_column_names(X) else table
            table = align_columns(X, match_column_names(X, input_names), len(input_names), "RModel")
            table = pd.DataFrame(table).set_axis(input_names, axis=1)
        if not isinstance(table, pd.DataFrame):
            return RValue(np.asarray(table, float))
        names = [str(name) for name in table.columns]
        # If all of the model's inputs are present, only the user's r_predict reads other columns.
        default_type = "as given" if input_names and set(input_names) <= set(names) else "any"
        r_inputs = enumerate(self._get_input(name, default_type) for name in names)
        columns = [inputs.cast_to_r(table.iloc[:, index], r_input) for index, r_input in r_inputs]
        return make_data_frame(columns, names, len(table))

    def _get_input(self, name: str, default_type: str = "any") -> RInput:
        """Return the column's recorded type and levels, completed by the parameter `levels`."""
        recorded, user_levels = RInput(*self.inputs_.get(name, [default_type])), self.levels or {}
        if name not in user_levels or (recorded.levels and recorded.type in inputs.TEXT_TYPES):
            return recorded
        if (levels := user_levels[name]) is None:
            return RInput("as given")
        factor_type = recorded.type if recorded.type in inputs.FACTOR_TYPES else "levels"
        return RInput(factor_type, [format_level(level) for level in levels])

    def _build_request(self, **fields: Any) -> Payload:
        packages = [self.packages] if isinstance(self.packages, str) else list(self.packages)
        # A formula does not record the package of ns() or bs().
        fields["attached"] = make_strings(["splines", *packages])
        return fields | {"code": self.code_, "packages": make_strings(packages)}

    def _read_model(self, source: bytes | str) -> Payload:
        """Store the model and its inputs, from serialised bytes or the path of an .rds file."""
        response = self._store_model("read_model", self._build_request(source=source))
        self.inputs_ = {name: [r_type, levels] for name, r_type, *levels in response["inputs"]}
        self.input_names_ = [name for name, *_ in response["inputs"]] or None
        return response

    def _migrate_format_1(self, X: Rows) -> None:
        """Read the inputs. In format 1, a column with unknown levels reached R unconverted."""
        self._read_model(self._export_model())
        self.level_names_ = [format_level(label) for label in self.classes_.tolist()]
        for name in map(str, getattr(X, "columns", ())):
            if not self._get_input(name).levels:
                self.inputs_[name] = list(RInput("as given"))

    def _set_classes(self, r_levels: list[str], is_ordered: bool) -> None:
        """Match the parameter `classes` to `r_levels`, the labels that the model records."""
        classes = r_levels if self.classes is None else list(self.classes)
        if len(classes) < 2:
            hint = "If it is a classifier, pass its labels (at least two) as classes=."
            raise LearnerSetupError(f"The R model does not record its classes. {hint}")
        self.classes_, first_indices = np.unique(classes, return_index=True)
        names = [format_level(label) for label in self.classes_.tolist()]
        if not self.code_ and r_levels and set(names) != set(r_levels):
            # xgb.train records its classes only as the codes 0, 1, 2 and so on.
            if r_levels != [str(code) for code in range(len(names))]:
                expected = format_values(r_levels)
                raise LearnerSetupError(f"classes is invalid: the model's classes are {expected}.")
            names = [r_levels[index] for index in first_indices]
        self.level_names_ = names
        is_ordered = is_ordered and set(names) <= set(r_levels)
        self.class_ranks_ = np.array(list(map(r_levels.index, names))) if is_ordered else None

    def _read_template(self, template: Any) -> dict[str, RInput]:
        if template is None:
            return {}
        if isinstance(template, str | os.PathLike):
            response = self._call_r("read_template", {"source": _resolve_path(template)})
            return {name: RInput(r_type, levels) for name, r_type, *levels in response["inputs"]}
        if not has_column_names(template):
            raise LearnerSetupError(f"template must be a DataFrame or path; got {type(template)}")
        frame = pd.DataFrame(as_table(template))
        return {str(name): inputs.describe_r_input(column) for name, column in frame.items()}


def _resolve_path(path: Any) -> str:
    """Return the absolute path of an existing file."""
    if not isinstance(path, str | os.PathLike):
        expected = "an .rds file's path or an R object"
        raise LearnerSetupError(f"model has type {type(path).__name__}: expected {expected}.")
    return str(Path(path).expanduser().resolve(strict=True))

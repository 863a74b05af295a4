"""Any R model as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats, Ints
from betasets.data.encoder import TableEncoder
from betasets.data.labels import align_class_columns, get_class_codes
from betasets.data.schema import Schema
from betasets.data.table import AnyTable, Rows
from betasets.data.training import TrainingData
from betasets.errors import LearnerSetupError
from betasets.learners.base import Seed, resolve_seed
from betasets.learners.r import frames
from betasets.learners.r.export import export_columns
from betasets.learners.r.fitted import RClassifier, RCode, get_chunk_size, read_r_code
from betasets.rbridge.installation import read_r_scripts
from betasets.rbridge.values import Payload, RValue, convert_argument, make_factor, make_strings

_PARAMS_PREFIX = "params__"
_PYTHON_ONLY_PARAMETERS = ("params", "timeout", "random_state")


class RLearner(RClassifier):
    """A classifier defined by two R functions, which run in a worker process.

    Parameters
    ----------
    r_fit : str, path-like or R function
        R source, the path of an .R file, or a function from your R session. It is called as
        `r_fit(x, y, ...)` with a numeric matrix, a factor and `params`. It also receives `weights`
        and `groups` if it has arguments of those names.
    r_predict : str, path-like or R function, default=None
        `r_predict(model, x)` returns probabilities, with a column named for each level of `y`.
        Omit it if the source of `r_fit` defines both `r_fit` and `r_predict`.
    params : dict, default=None
        Arguments for `r_fit`. `set_params` accepts each as `params__name`.
    logits : bool, default=False
        Whether `r_predict` returns logits.
    frame : bool or "raw", default=False
        If True, `x` is a data.frame with your column names and factors, for use in formulas. With
        "raw", missing values also stay NA, and dates and booleans have R's types.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    model_ : bytes or None
        The result of R's `serialize` on the model; None if every feature was constant.
    r_versions_ : dict of str to str
        The versions of R and of the model's packages.

    Notes
    -----
    `fit` and `predict_proba` raise `RError` if R raises an error, crashes or exceeds `timeout`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> lda = RLearner(
    ...     r_fit="function(x, y) MASS::lda(x, y)",
    ...     r_predict="function(model, x) predict(model, x)$posterior",
    ... )
    >>> lda.fit(X, y).predict_proba(X).shape
    (150, 3)
    """

    frame: bool | Literal["raw"] = False
    encoder_: TableEncoder
    seed_: int
    class_shares_: Floats
    # R receives factors and constant columns, instead of a one-hot matrix.
    handles_factors: ClassVar[bool] = False

    def __init__(
        self,
        r_fit: RCode,
        r_predict: RCode | None = None,
        params: dict[str, Any] | None = None,
        *,
        logits: bool = False,
        frame: bool | Literal["raw"] = False,
        timeout: float | None = None,
        random_state: Seed = None,
    ) -> None:
        self.r_fit = r_fit
        self.r_predict = r_predict
        self.params = params
        self.logits = logits
        self.frame = frame
        self.timeout = timeout
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep=False)
        if deep and isinstance(self.params, dict):
            params |= {_PARAMS_PREFIX + name: value for name, value in self.params.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        nested_names = [name for name in params if name.startswith(_PARAMS_PREFIX)]
        r_params = {name.removeprefix(_PARAMS_PREFIX): params.pop(name) for name in nested_names}
        super().set_params(**params)
        if r_params:
            self.params = (self.params or {}) | r_params
        return self

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        """Check whether the learner supports data of this shape.

        Parameters
        ----------
        n_rows, n_features, n_classes : int
            The shape of the training data, after encoding.

        Returns
        -------
        str or None
            The reason why it must not be fitted, or None.
        """
        return None

    def takes_weights(self) -> bool:
        """Check whether `fit` supports `sample_weight`.

        Returns
        -------
        bool
        """
        request = {"code": self._read_code(), "params": self._convert_arguments([], [])}
        return bool(self._call_r("check_weights", request)["accepts_weights"][0])

    def fit_validated(self, training: TrainingData) -> Self:
        self._fit_in_r(training)
        return self

    def predict_proba(self, X: Rows) -> Floats:
        """Predict the class probabilities.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, with columns in the order of `classes_`.
        """
        table = self._align_table(X)
        if self.model_ is None or table.shape[0] == 0:
            return np.tile(self.class_shares_, (table.shape[0], 1))
        return self.encoder_.score_in_chunks(table, self._predict_chunk)

    def predict_fold_proba(self, training: TrainingData, table: AnyTable) -> Floats:
        # Equal to `fit` then `predict_proba`, but the model is never transferred from R.
        encoder = self._fit_encoder(training)
        if not encoder.n_encoded:
            return np.tile(training.class_prior, (table.shape[0], 1))
        request = self._build_fit_request(training, encoder)
        request["new_x"] = self._build_x(encoder, table, training.schema)
        level_names = frames.get_level_names(training.classes)
        return self._align_scores(self._call_r("fit", request), level_names, training.present_codes)

    def _predict_chunk(self, table: AnyTable) -> Floats:
        x = self._build_x(self.encoder_, table, self.schema_)
        response = self._call_with_model("predict", {"x": x, "seed": self.seed_})
        return self._align_scores(response, self.level_names_, np.flatnonzero(self.class_shares_))

    def _export_model(self) -> bytes:
        super()._export_model()  # Raises if there is no model.
        missing_row = pd.DataFrame(np.full((1, self.schema_.n_columns), np.nan))
        prototype = self._build_x(self.encoder_, missing_row, self.schema_)
        labels = frames.get_level_names(self.classes_)
        present_codes = np.flatnonzero(self.class_shares_)
        spec = export_columns(self.encoder_, self.schema_, prototype, self.frame) | {
            "title": f"{type(self).__name__}, fitted by betasets",
            "classes": make_factor(np.empty(0, np.intp), labels),
            "labels": make_strings(labels)[present_codes],
            "levels": make_strings(self.level_names_)[present_codes],
            "logits": self.logits,
        }
        request = {"spec": spec, "script": read_r_scripts("export.R")}
        return bytes(self._call_with_model("export", request)["export"])

    def _fit_in_r(self, training: TrainingData, return_held_out: bool = False) -> Payload:
        """Fit, set the fitted attributes, and return R's response."""
        encoder = self._fit_encoder(training)
        request = self._build_fit_request(training, encoder)
        if encoder.n_encoded:
            response = self._store_model("fit", request | {"return_held_out": return_held_out})
        else:
            # randomForest never returns if every feature is constant. The class prior is predicted.
            self.model_, self.r_versions_, response = None, {}, {}
        self.encoder_, self.seed_ = encoder, request["seed"]
        self.class_shares_ = training.class_prior
        # An .R file may change or be deleted, so its source is stored with the model.
        self.code_ = None if self._is_adapter else request["code"]
        self.level_names_ = frames.get_level_names(training.classes)
        self._store_training_metadata(training)
        return response

    def _fit_encoder(self, training: TrainingData) -> TableEncoder:
        """Fit the encoder, and check that the learner supports the encoded shape."""
        encoder = TableEncoder.from_table(training.table, training.schema)
        shape = len(training.codes), encoder.n_encoded, len(training.present_codes)
        if reason := self.get_skip_reason(*shape):
            raise ValueError(f"{type(self).__name__} does not support this data: {reason}.")
        return encoder

    def _build_fit_request(self, training: TrainingData, encoder: TableEncoder) -> Payload:
        present_codes, ranks = training.present_codes, training.class_ranks
        if ranks is not None:
            present_codes = present_codes[np.argsort(ranks[present_codes])]
        # The adapters expect nominal classes: kknn would return cumulative probabilities.
        is_ordered = ranks is not None and not self._is_adapter
        level_names = frames.get_level_names(training.classes)
        levels = [level_names[code] for code in present_codes]
        row_data: Payload = {"weights": training.weights, "groups": None}
        if training.groups is not None:
            group_names, group_codes = np.unique(training.groups.astype(str), return_inverse=True)
            row_data["groups"] = make_factor(group_codes, group_names.tolist())
        arguments = self._convert_arguments(level_names, levels)
        if conflicts := sorted(name for name in arguments if row_data.get(name) is not None):
            raise LearnerSetupError(f"{conflicts[0]} is passed both to fit and in params.")
        return {
            "code": self._read_code(),
            "x": self._build_x(encoder, training.table, training.schema),
            "y": make_factor(get_class_codes(training.codes, present_codes), levels, is_ordered),
            "params": arguments,
            "optional_data": row_data | {"indicators": frames.get_indicator_mask(encoder)},
            "seed": resolve_seed(self.random_state),
            "chunk_size": get_chunk_size(len(level_names)),
        }

    def _get_arguments(self) -> dict[str, Any]:
        """Return the arguments for `r_fit`, as Python values."""
        if not isinstance(self.params, dict | None):
            raise LearnerSetupError(f"params={self.params!r} is invalid: expected a dict or None.")
        return self.params or {}

    def _convert_arguments(self, all_levels: list[str], levels: list[str]) -> dict[str, Any]:
        """Convert the arguments to R values. One that is keyed by class keeps only `levels`."""
        return {
            name: convert_argument(name, frames.filter_class_argument(value, all_levels, levels))
            for name, value in self._get_arguments().items()
        }

    def _read_code(self) -> dict[str, Any]:
        """Return the R code that the current parameters define, by function name."""
        code = {"r_fit": read_r_code("r_fit", self.r_fit)}
        if self.r_predict is not None:
            code["r_predict"] = read_r_code("r_predict", self.r_predict)
        return code

    def _call_with_model(self, operation: str, request: Payload) -> Payload:
        # An adapter never runs code from a saved file.
        code = self._read_code() if self._is_adapter or not self.code_ else self.code_
        return super()._call_with_model(operation, request | {"code": code})

    def _build_x(self, encoder: TableEncoder, table: AnyTable, schema: Schema) -> RValue:
        if self.frame not in (False, True, "raw"):
            raise LearnerSetupError(f'frame={self.frame!r} is invalid: expected a bool or "raw".')
        if self.frame:
            return frames.build_named_frame(encoder, table, schema, raw=self.frame == "raw")
        build = frames.build_factor_frame if self.handles_factors else frames.build_matrix
        return build(encoder, table, schema)

    def _align_scores(self, response: Payload, levels: list[str], present_codes: Ints) -> Floats:
        """Return a column for each of `levels`, with zeros for the classes absent from the fit."""
        probabilities = self._read_probabilities(response, [levels[code] for code in present_codes])
        return align_class_columns(probabilities, present_codes, np.arange(len(levels)))


class ScriptLearner(RLearner):
    """An RLearner whose code is `base.R` followed by `script`, from a directory of rlib/."""

    script_directory: ClassVar[str]
    script: ClassVar[str]

    def _read_code(self) -> dict[str, Any]:
        directory = self.script_directory
        return {"r_fit": read_r_scripts(f"{directory}/base.R", f"{directory}/{self.script}")}


@dataclass(eq=False, repr=False, kw_only=True)
class Adapter(ScriptLearner):
    """A built-in learner, whose code is a script in rlib/adapters/.

    A subclass's parameters are passed to R with dots for underscores; None selects R's default.
    It overrides `get_skip_reason` to reject data on which R would crash or not terminate.

    Parameters
    ----------
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    _is_adapter, script_directory = True, "adapters"
    # Its name in `--learners`, and the R package that it requires.
    short_name: ClassVar[str]
    package: ClassVar[str]
    # The fields of the fitted model that contain strings. A string elsewhere requires trust.
    text_fields: ClassVar[tuple[str, ...]] = ()
    # If True, saving the fitted model emits a warning.
    stores_training_rows: ClassVar[bool] = False
    # The approximate cost of a fit. The most expensive fits are scheduled first.
    relative_cost: ClassVar[float] = 1.0

    params: dict[str, Any] | None = None
    timeout: float | None = None
    random_state: Seed = None

    def takes_weights(self) -> bool:
        return True

    def _get_packages(self) -> list[str]:
        # Loading a package runs its code, so a saved file must not choose it.
        return [self.package]

    def _get_arguments(self) -> dict[str, Any]:
        params = self.get_params(deep=False)
        names = [name for name in params if name not in _PYTHON_ONLY_PARAMETERS]
        named = {name.replace("_", "."): params[name] for name in names if params[name] is not None}
        return named | super()._get_arguments()


class UnweightedAdapter(Adapter):
    """An adapter for an R function that does not support row weights."""

    def takes_weights(self) -> bool:
        return False

    # scikit-learn detects support for weights from the signature, so it omits `sample_weight`.
    def fit(self, X: Rows, y: ArrayLike, **row_data: ArrayLike | None) -> Self:  # type: ignore[override]
        """Fit the model in R.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The labels.
        **row_data : array-like of shape (n_rows,)
            `groups` is accepted. `sample_weight` raises a ValueError.

        Returns
        -------
        self
        """
        if row_data.get("sample_weight") is not None:
            raise ValueError(f"{type(self).__name__} does not support sample_weight.")
        return super().fit(X, y, **row_data)

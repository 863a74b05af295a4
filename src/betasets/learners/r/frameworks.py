"""Any classifier of caret, tidymodels or mlr3 as a learner, refitted in each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, ClassVar, Literal

from betasets.errors import LearnerSetupError
from betasets.learners.base import Seed, generate_init
from betasets.learners.r.fitted import RCode
from betasets.learners.r.learner import ScriptLearner
from betasets.rbridge.values import convert_argument


class FrameworkLearner(ScriptLearner):
    """A learner whose code is a script in rlib/frameworks/."""

    script_directory = "frameworks"
    # `r_fit` receives these parameters by name, and `params` as `settings`.
    script_parameters: ClassVar[tuple[str, ...]]

    def _convert_arguments(self, all_levels: list[str], levels: list[str]) -> dict[str, Any]:
        arguments = {}
        for name in self.script_parameters:
            value = arguments[name] = convert_argument(name, getattr(self, name))
            is_path = isinstance(value, str) and value.lower().endswith(".rds")
            if is_path and not Path(value).expanduser().is_file():
                raise LearnerSetupError(f"{name}={value!r} is invalid: the file does not exist.")
        return arguments | {"settings": super()._convert_arguments(all_levels, levels)}


@generate_init
class Caret(FrameworkLearner):
    """A method of `caret::train`, tuned for log loss within each fit.

    Parameters
    ----------
    method : str
        The name of the method in caret, such as "ranger".
    tune_grid : dict, default=None
        The values of each tuning parameter. All combinations are evaluated; None selects caret's
        grid. A single combination skips tuning, which is much faster.
    cv : int, default=5
        The number of folds for tuning.
    params : dict, default=None
        Additional arguments for `train`, such as `preProcess` or those of the model.
    frame : bool or "raw", default=False
        The form of the training data in R, as for `RLearner`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> Caret("rpart", {"cp": 0.01}).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    script, script_parameters = "caret.R", ("method", "tune_grid", "cv")

    method: str
    tune_grid: Mapping[str, Sequence[Any] | float | str] | None = None
    _: KW_ONLY
    cv: int = 5
    params: dict[str, Any] | None = None
    frame: bool | Literal["raw"] = False
    timeout: float | None = None
    random_state: Seed = None


@generate_init
class Tidymodels(FrameworkLearner):
    """A tidymodels workflow or a parsnip model.

    Parameters
    ----------
    workflow : str, path-like or R object
        The path of an .rds file, R source, or an object from your R session.
    params : dict, default=None
        Main arguments of the parsnip model, such as `trees`.
    frame : bool or "raw", default="raw"
        The form of the training data in R, as for `RLearner`. With "raw" a recipe receives the
        missing values; True imputes them.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> Tidymodels("decision_tree()", params={"tree_depth": 2}).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    script, script_parameters = "tidymodels.R", ("workflow",)

    workflow: RCode
    _: KW_ONLY
    params: dict[str, Any] | None = None
    frame: bool | Literal["raw"] = "raw"
    timeout: float | None = None
    random_state: Seed = None


@generate_init
class Mlr3(FrameworkLearner):
    """An mlr3 learner.

    Parameters
    ----------
    learner : str, path-like or R object
        A key such as "classif.rpart", the path of an .rds file, R source, or an object from your R
        session.
    params : dict, default=None
        The learner's hyperparameters.
    frame : bool or "raw", default=False
        The form of the training data in R, as for `RLearner`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> Mlr3("classif.rpart", params={"maxdepth": 2}).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    script, script_parameters = "mlr3.R", ("learner",)

    learner: RCode
    _: KW_ONLY
    params: dict[str, Any] | None = None
    frame: bool | Literal["raw"] = False
    timeout: float | None = None
    random_state: Seed = None

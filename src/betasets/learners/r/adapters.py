"""The built-in R learners. Each is a class here and a script in rlib/adapters/.

The package's exports, `--learners`, `betasets doctor`, the saved format and the conformance test
all read `ADAPTERS`. A class's name is its name in saved files, so it must never change.
The results of `get_skip_reason` are clauses of the model's summary.
"""

from dataclasses import dataclass
from typing import Any, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats
from betasets.data.table import Rows
from betasets.data.training import TrainingData
from betasets.learners.r.learner import Adapter, UnweightedAdapter

# By `short_name`. These load from a saved file without trust, so a subclass is never registered
# implicitly.
ADAPTERS: dict[str, type[Adapter]] = {}

_SIZE_HINT = 'use learners="strong" for data of this size'


@dataclass_transform(eq_default=False)
def _register_adapter[T: Adapter](adapter: type[T]) -> type[T]:
    """Add the class to ADAPTERS, and generate its constructor from its annotated attributes."""
    if adapter.short_name in ADAPTERS:
        raise TypeError(f"short_name={adapter.short_name!r} is already registered.")
    ADAPTERS[adapter.short_name] = adapter
    return dataclass(eq=False, repr=False)(adapter)


@_register_adapter
class RandomForest(Adapter):
    """A random forest from `randomForest::randomForest`.

    Parameters
    ----------
    ntree : int, default=500
        The number of trees.
    mtry : int, default=None
        The number of candidate features per split. None selects R's default.
    nodesize : int, default=None
        The minimum size of a leaf. None selects R's default.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> RandomForest(ntree=50, random_state=0).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    short_name, package, script = "rforest", "randomForest", "random_forest.R"
    text_fields = ("type", "classes", "forest")
    handles_factors = True
    relative_cost = 1.6

    ntree: int = 500
    mtry: int | None = None
    nodesize: int | None = None

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        arguments = self._get_arguments()
        if n_rows * arguments.get("ntree", 500) > 50_000_000 and "maxnodes" not in arguments:
            return f"its trees would take over 8 GB at {n_rows:,} rows; {_SIZE_HINT}"
        return None

    def fit_held_out(
        self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Floats | None:
        """Fit the forest, and return its out-of-bag probabilities.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The labels.
        sample_weight : array-like of shape (n_rows,), default=None
            The row weights.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or None
            None if a row may be out of bag in too few trees: with weights, with custom sampling or
            with fewer than 300 trees. The forest may then be unfitted.
        """
        arguments = self._get_arguments()
        has_custom_sampling = not {"sampsize", "strata", "replace"}.isdisjoint(arguments)
        if sample_weight is not None or has_custom_sampling or arguments.get("ntree", 500) < 300:
            return None
        training = TrainingData.from_rows(X, y)
        response = self._fit_in_r(training, return_held_out=True)
        if "scores" not in response or not np.isfinite(response["scores"]).all():
            return None
        return self._align_scores(response, self.level_names_, training.present_codes)


@_register_adapter
class Polyclass(Adapter):
    """`polspline::polyclass` on standardised features: the paper's "softmax regression".

    Parameters
    ----------
    penalty : float, default=None
        The AIC penalty per basis function. None selects R's default.
    maxdim : int, default=None
        The maximum dimension of the model. None selects R's default.
    additive : bool, default=False
        Whether to exclude interactions.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "softmax", "polspline", "polyclass.R"
    text_fields = ("covnames", "classnames")
    relative_cost = 0.6

    penalty: float | None = None
    maxdim: int | None = None
    additive: bool = False

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        # Beyond the first two limits polyclass raises an error, and far beyond them it crashes R.
        if n_classes > 125:
            return f"it takes at most 125 classes, not {n_classes}"
        if n_rows < (min_rows := max(25, 4 * (n_classes - 1))):
            return f"it needs {min_rows} rows for {n_classes} classes, but has {n_rows}"
        if n_features > 500:
            return f"its memory grows with the square of the features, and {n_features} is past 500"
        return None


@_register_adapter
class SVM(UnweightedAdapter):
    """A support vector machine from `e1071::svm`, with probabilities.

    Parameters
    ----------
    kernel : {"radial", "linear", "polynomial", "sigmoid"}, default="radial"
        The kernel.
    cost : float, default=1.0
        The penalty on margin violations.
    gamma : float, default=None
        The kernel coefficient. None selects R's default, 1 / n_features.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "svm", "e1071", "svm.R"
    text_fields = ("levels",)
    stores_training_rows = True
    relative_cost = 0.5

    kernel: str = "radial"
    cost: float = 1.0
    gamma: float | None = None

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        if n_rows < 1.5 * n_classes:
            return "most classes have one row, and its probabilities then rank the true class last"
        if n_rows > 50_000 or n_classes > 1000:
            return f"it would take hours at {n_rows:,} rows and {n_classes} classes; {_SIZE_HINT}"
        return None


@_register_adapter
class KKNN(UnweightedAdapter):
    """Weighted nearest neighbours from `kknn::kknn`. The fitted model stores the training rows.

    Parameters
    ----------
    k : int, default=11
        The number of neighbours. The default is the paper's.
    distance : float, default=2.0
        The exponent of the Minkowski distance.
    kernel : str, default="optimal"
        The kernel that weights the neighbours.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "kknn", "kknn", "kknn.R"
    text_fields = ("arguments",)
    stores_training_rows = True
    handles_factors = True
    relative_cost = 0.03

    k: int = 11
    distance: float = 2.0
    kernel: str = "optimal"

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        # The (k + 1)-th neighbour sets the kernel's width.
        k = self._get_arguments()["k"]
        return f"k={k} needs more than {k} rows, but it has {n_rows}" if n_rows <= k else None


@_register_adapter
class Glmnet(Adapter):
    """Penalised multinomial regression from `glmnet::glmnet`.

    Parameters
    ----------
    alpha : float, default=1.0
        The elastic-net mixing parameter: 1 is the lasso, and 0 is ridge.
    s : float, default=0.01
        The penalty on the regularisation path at which to predict.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "glmnet", "glmnet", "glmnet.R"
    text_fields = ("classnames",)

    alpha: float = 1.0
    s: float = 0.01


@_register_adapter
class Ranger(Adapter):
    """A probability forest from `ranger::ranger`.

    Parameters
    ----------
    num_trees : int, default=500
        The number of trees.
    mtry : int, default=None
        The number of candidate features per split. None selects R's default.
    min_node_size : int, default=None
        The minimum size of a node that is split. None selects R's default.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "ranger", "ranger", "ranger.R"
    text_fields = ("forest", "splitrule", "treetype", "importance.mode")
    handles_factors = True

    num_trees: int = 500
    mtry: int | None = None
    min_node_size: int | None = None


@_register_adapter
class Multinom(Adapter):
    """Multinomial regression from `nnet::multinom`, on standardised features.

    Parameters
    ----------
    decay : float, default=0.0
        The weight decay.
    maxit : int, default=100
        The maximum number of iterations.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "multinom", "nnet", "multinom.R"
    text_fields = ("lev", "lab", "coefnames", "vcoefnames")

    decay: float = 0.0
    maxit: int = 100

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        n_weights = (n_features + 2) * n_classes
        reason = f"its optimiser keeps a square matrix of {n_weights:,} weights, past 20,000"
        return reason if n_weights > 20_000 else None

    def _get_arguments(self) -> dict[str, Any]:
        # nnet's default limit of 1,000 weights would reject most problems with many classes.
        return {"MaxNWts": 20_000} | super()._get_arguments()


@_register_adapter
class LDA(UnweightedAdapter):
    """Linear discriminant analysis from `MASS::lda`, on standardised features.

    Parameters
    ----------
    method : {"moment", "mle", "mve", "t"}, default="moment"
        The estimator of the means and the covariance.
    params : dict, default=None
        Additional arguments for the R function. `set_params` accepts each as `params__name`.
    timeout : float, default=None
        The time limit of one call to R, in seconds.
    random_state : int, RandomState or Generator, default=None
        The seed for R's `set.seed`.
    """

    short_name, package, script = "lda", "MASS", "lda.R"
    text_fields = ("lev",)
    relative_cost = 0.05

    method: str = "moment"

"""A scikit-learn scorer that tunes any classifier for the coverage of its sets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from betasets.data.labels import get_class_codes, validate_nonmissing
from betasets.data.table import Rows
from betasets.ensemble.scoring import compute_scores
from betasets.evaluation.inspection import is_set_classifier
from betasets.learners.base import Estimator
from betasets.sets.rules import compute_coverage_at_size


@dataclass
class CoverageScorer:
    """The scorer that `coverage_scorer` returns."""

    size: float
    min_size: int
    max_size: int | None
    sample_weight_request: bool | str | None = True

    def __call__(
        self, estimator: Estimator, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        if is_set_classifier(estimator):
            scores = estimator.score_rows(X).scores
        else:
            scores = compute_scores(estimator, X)[0]
        codes = get_class_codes(validate_nonmissing("y", y, len(scores)), estimator.classes_)
        # Row indices break ties between rows, so every candidate is scored at the same mean size.
        options: dict[str, Any] = {"min_size": self.min_size, "max_size": self.max_size}
        options |= {"row_keys": np.arange(len(codes)), "sample_weight": sample_weight}
        return compute_coverage_at_size(scores, codes, self.size, **options)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Configure the metadata routing of `sample_weight`.

        Parameters
        ----------
        sample_weight : bool, str or None
            Whether to request the weights, or the alias under which to request them.

        Returns
        -------
        CoverageScorer
            This scorer.
        """
        self.sample_weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the request for `sample_weight`, for scikit-learn's metadata routing."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.sample_weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """A multimetric search calls this on each scorer when metadata routing is disabled."""
        return True


def coverage_scorer(
    size: float, *, min_size: int = 0, max_size: int | None = None
) -> CoverageScorer:
    """Make a scorer of the coverage when the scored rows' sets have mean size `size`.

    Higher is better. A class that is absent from a fold's training rows counts as a miss.

    Parameters
    ----------
    size : float
        The mean size β at which candidates are compared.
    min_size : int, default=0
        The minimum number of labels in a set.
    max_size : int, default=None
        The maximum number of labels in a set. None means no limit.

    Returns
    -------
    callable
        A value for scikit-learn's `scoring` parameter.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.naive_bayes import GaussianNB
    >>> grid = {"var_smoothing": [1e-9, 0.1]}
    >>> search = GridSearchCV(GaussianNB(), grid, scoring=coverage_scorer(size=2))
    >>> search.fit(*load_digits(return_X_y=True)).best_params_
    {'var_smoothing': 0.1}
    """
    return CoverageScorer(size, min_size, max_size)

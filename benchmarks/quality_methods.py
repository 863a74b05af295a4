"""Every method of the quality run, measured on one split."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.quality_data import DATASETS, Sample
from betasets import SizeCalibrator, SuperLearner
from betasets._base.arrays import Bools, Floats
from betasets.data.splits import Split
from betasets.errors import CalibrationWarning
from betasets.learners.base import clone_with_seed
from betasets.learners.estimators import predict_class_probabilities
from betasets.learners.libraries import LIBRARIES
from betasets.sets import TopRule

# With a hundred classes the stacking classifier costs more than all else together.
STACKING_SPLITS = {"plant": 10}

Record = dict[str, Any]


def measure_split(name: str, seed: int, split_index: int) -> list[Record]:
    """Return one record for each method and size, on one split of a data set."""
    dataset = DATASETS[name]
    run = _SplitRun(*dataset.draw_split(seed, split_index), dataset.sizes)
    with warnings.catch_warnings():
        # The size error is measured, so its warning is redundant.
        warnings.simplefilter("ignore", CalibrationWarning)
        warnings.filterwarnings("ignore", "The least populated class")
        records = [*run.measure_library("auto"), *run.measure_library("paper")]
        if split_index < STACKING_SPLITS.get(name, dataset.n_splits):
            records += run.measure_size_rule(
                "stacking", run.predict_scores(run.fit_estimator(_build_stacking()))
            )
        if run.sample.oracle is not None:
            records += run.measure_size_rule("oracle", run.sample.oracle[run.held_out])
    return [{"dataset": name, "split": split_index, **record} for record in records]


def _build_stacking() -> Any:
    members = {
        "forest": RandomForestClassifier(),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "svm": make_pipeline(StandardScaler(), SVC()),
        "neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier()),
    }
    # The SVM gives margins, on another scale than the others' probabilities.
    final_estimator = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return StackingClassifier(list(members.items()), final_estimator)


@dataclass
class _SplitRun:
    """The methods on one split. Score matrices contain the unlabeled rows, then the test rows."""

    sample: Sample
    split: Split
    sizes: tuple[float, ...]

    def __post_init__(self) -> None:
        self.held_out = np.concatenate([self.split.unlabeled, self.split.test])
        self.unlabeled, self.test = np.split(
            np.arange(len(self.held_out)), [len(self.split.unlabeled)]
        )
        self.classes = np.arange(self.sample.codes.max() + 1)

    def fit_estimator(self, estimator: Any) -> Any:
        X, codes = self.sample.X[self.split.train], self.sample.codes[self.split.train]
        return clone_with_seed(estimator, self.split.seed).fit(X, codes)

    def predict_scores(self, fitted: Any) -> Floats:
        return predict_class_probabilities(fitted, self.sample.X[self.held_out], self.classes)

    def measure_library(self, name: str) -> Iterator[Record]:
        """Measure the super learner and each member; for the default, the other rules too."""
        model = self.fit_estimator(SuperLearner(name, n_jobs=1))
        scores = model.class_scores(self.sample.X[self.held_out])
        records = list(self.measure_size_rule(name, scores))
        yield from records
        shape = len(self.split.train), self.sample.X.shape[1], len(self.classes)
        for member, learner in LIBRARIES[name].list_members(*shape):
            if member in model.weights_ and member not in model.failures_:
                fitted = (
                    model.learners_[member]
                    if member in model.learners_
                    else self.fit_estimator(learner)
                )
                for record in self.measure_size_rule(
                    f"{name}: {member}", self.predict_scores(fitted)
                ):
                    yield record | {"library": name, "weight": model.weights_[member]}
        if name == "auto":
            for size in self.sizes:
                sets = TopRule(size).predict_set(scores[self.test], row_keys=self.split.test)
                yield self._make_record("top", size, sets)
            for conformity_score in ("lac", "aps", "raps"):
                yield from self._measure_mapie(conformity_score, np.exp(scores), records)

    def measure_size_rule(self, method: str, scores: Floats) -> Iterator[Record]:
        calibrator = SizeCalibrator(max(self.sizes), random_state=self.split.seed)
        calibrator.fit(scores[self.unlabeled], row_keys=self.split.unlabeled)
        for size in self.sizes:
            sets = calibrator.predict_set(scores[self.test], size, row_keys=self.split.test)
            yield self._make_record(method, size, sets)

    def _measure_mapie(
        self, conformity_score: str, probabilities: Floats, size_rule_records: list[Record]
    ) -> Iterator[Record]:
        """Interpolate MAPIE's risk at our mean size, between the two nearest confidence levels.

        It is given the unlabeled rows' labels. A size that no level reaches gives NaN.
        """
        # RAPS holds out a stratified fifth of the rows, and rejects classes that are too small for
        # that. Repeating rows invalidates only the nominal level, which is not used here.
        rows = np.tile(self.unlabeled, 10)
        levels = 1 - np.geomspace(10.5 / len(rows), 0.7, 50)
        mapie = SplitConformalClassifier(
            _LookupClassifier(probabilities).fit(),
            levels.tolist(),
            conformity_score,
            random_state=self.split.seed,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            mapie.conformalize(rows[:, None], self.sample.codes[self.held_out[rows]])
            options = {"include_last_label": "randomized"}
            by_level = mapie.predict_set(self.test[:, None], options)[1]
        curve = [
            self._make_record(conformity_score, 0, sets) for sets in np.moveaxis(by_level, 2, 0)
        ]
        sizes, risks = np.transpose(sorted((point["mean_size"], point["risk"]) for point in curve))
        for record in size_rule_records:
            risk = np.interp(record["mean_size"], sizes, risks, left=np.nan, right=np.nan)
            yield record | {"method": conformity_score, "risk": risk}

    def _make_record(self, method: str, size: float, sets: Bools) -> Record:
        covered = sets[np.arange(len(sets)), self.sample.codes[self.split.test]]
        mean_size = sets.sum() / len(sets)
        return {"method": method, "size": size, "risk": 1 - covered.mean(), "mean_size": mean_size}


class _LookupClassifier(ClassifierMixin, BaseEstimator):
    """Returns precomputed probabilities by row index, so that MAPIE does not score again."""

    def __init__(self, probabilities: Floats) -> None:
        self.probabilities = probabilities

    def fit(self, X: Any = None, y: Any = None) -> _LookupClassifier:
        self.classes_, self.n_features_in_ = np.arange(self.probabilities.shape[1]), 1
        return self

    def predict_proba(self, X: Any) -> Floats:
        return self.probabilities[np.asarray(X)[:, 0].astype(int)]

    def predict(self, X: Any) -> Any:
        return self.predict_proba(X).argmax(axis=1)

"""The repeated three-way split of section 4.3: fit, calibrate without labels, then test."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Bools, Floats, Keys
from betasets.classifier import BetaSetClassifier
from betasets.data.labels import get_class_codes
from betasets.data.row_hashing import hash_rows
from betasets.data.splits import Split, ThreeWaySplitter
from betasets.data.table import AnyTable, take_rows
from betasets.ensemble import SuperLearner
from betasets.errors import CalibrationWarning, CopiedRowsWarning, LearnerSetupError, RSetupError
from betasets.evaluation.inspection import get_r_versions
from betasets.evaluation.statistics.intervals import balance_weights
from betasets.learners.base import clone_with_seed
from betasets.sets import SizeCalibrator, TopRule
from betasets.sets.rules import find_misses
from betasets.workers import run_in_worker, run_tasks
from betasets.workers.pool import WorkerLostError

_MAX_REPETITIONS = 10_000
_METRICS = ("risk", "balanced_risk", "mean_size", "single_label_error", "weight")

# The metrics of one method at one size in one repetition.
type Run = dict[str, Any]
type ComparedModel = BetaSetClassifier | SuperLearner


@dataclass
class RepetitionResult:
    """A repetition's runs, and the versions of the R packages that it used."""

    runs: list[Run]
    r_versions: dict[str, str]


@dataclass(frozen=True)
class RepeatedSplits:
    """Runs the protocol. A result depends on the repetition's number, and not on the workers.

    A SuperLearner must have `strict=True`. Its learners are measured too, from the same fits.
    """

    models: Mapping[str, ComparedModel]
    X: AnyTable
    labels: Array | pd.Categorical
    sizes: Sequence[float]
    splitter: ThreeWaySplitter

    def run_repetitions(
        self, repetitions: Sequence[int], n_jobs: int | None
    ) -> Iterator[tuple[int, RepetitionResult]]:
        """Yield each repetition's number and result, in order of completion."""
        tasks = [partial(self._run_repetition, repetition) for repetition in repetitions]
        for index, result in run_tasks(tasks, n_jobs=n_jobs, label="Splits"):
            yield repetitions[index], result

    def _run_repetition(self, repetition: int) -> RepetitionResult:
        split, combined = self.splitter.draw_split(repetition), RepetitionResult([], {})
        for name, model in self.models.items():
            # The other models are not sent to the worker.
            task = partial(replace(self, models={})._run_model, name, model, split)
            try:
                result = run_in_worker(partial(_suppress_warnings, task))
            except WorkerLostError as error:
                # Run from here, an ensemble isolates each fit, which finds the crashing learner.
                failure = RepetitionResult(self._record_failure(name, f"Its process {error}"), {})
                result = task() if isinstance(model, SuperLearner) else failure
            combined.runs += [{"repetition": repetition, **run} for run in result.runs]
            combined.r_versions |= result.r_versions
        return combined

    def _run_model(self, name: str, unfitted: ComparedModel, split: Split) -> RepetitionResult:
        """Fit and measure one model. An exception becomes a recorded failure."""
        try:
            model = clone_with_seed(unfitted, split.seed)
            runs = list(self._fit_and_measure(name, model, split))
        except RSetupError, LearnerSetupError:
            raise  # These would recur on any data.
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            return RepetitionResult(self._record_failure(name, reason), {})
        return RepetitionResult(runs, get_r_versions(model))

    def _fit_and_measure(self, name: str, model: ComparedModel, split: Split) -> Iterator[Run]:
        parts = split.train, split.unlabeled, split.test
        train, unlabeled, test = (take_rows(self.X, indices) for indices in parts)
        subjects, class_codes = self.splitter.group_codes, self.splitter.class_codes
        groups = None if subjects is None else subjects[split.train]
        # A training part may lack a rare class, and so have fewer classes than a size.
        max_size = min(max(self.sizes), len(np.unique(class_codes[split.train])))
        if isinstance(model, BetaSetClassifier):
            model.set_params(size=max_size, class_weight=self._filter_class_weight(model, split))
        model.fit(train, self.labels[split.train], groups=groups)
        true_codes = get_class_codes(np.asarray(self.labels[split.test]), model.classes_)
        balanced_weights = balance_weights(class_codes[split.test])

        def measure_sets(predict: Callable[[float], Bools], scores: Floats, keys: Keys) -> Any:
            top_label = TopRule(1, random_state=split.seed).predict_set(scores, row_keys=keys)
            for size in self.sizes:
                sets = predict(min(size, max_size))
                missed = find_misses(sets, true_codes)
                yield {
                    "size": size,
                    "method": name,
                    "risk": float(missed.mean()),
                    "balanced_risk": float(np.average(missed, weights=balanced_weights)),
                    "mean_size": float(sets.sum() / len(sets)),
                    "single_label_error": float(find_misses(top_label, true_codes).mean()),
                }

        if isinstance(model, BetaSetClassifier):
            rows = model.calibrate(unlabeled).score_rows(test)
            yield from measure_sets(partial(model.sets_for, rows), rows.scores, rows.keys)
            return
        unlabeled_keys, test_keys = hash_rows(unlabeled), hash_rows(test)
        unlabeled_scores, test_scores = model.learner_proba(unlabeled), model.learner_proba(test)
        for scores in (unlabeled_scores, test_scores):
            scores[name] = model.combine(scores)
        for method, weight in [*model.weights_.items(), (name, None)]:
            if method in model.failures_:
                yield from self._record_failure(method, model.failures_[method])
                continue
            calibrator = SizeCalibrator(max_size, random_state=split.seed)
            calibrator.fit(unlabeled_scores[method], row_keys=unlabeled_keys)
            predict = partial(calibrator.predict_set, test_scores[method], row_keys=test_keys)
            for run in measure_sets(predict, test_scores[method], test_keys):
                yield run | {"method": method, "weight": weight}

    def _filter_class_weight(self, model: BetaSetClassifier, split: Split) -> Any:
        """Return the model's `class_weight` without the classes that this training part lacks."""
        if model.class_weight is None or isinstance(model.class_weight, str):
            return model.class_weight
        absent = {*pd.Index(self.labels).unique()} - {*pd.Index(self.labels[split.train]).unique()}
        return {label: cost for label, cost in model.class_weight.items() if label not in absent}

    def _record_failure(self, method: str, reason: str) -> list[Run]:
        return [{"size": size, "method": method, "failure": reason} for size in self.sizes]


def _suppress_warnings(task: Callable[[], RepetitionResult]) -> RepetitionResult:
    """Run `task`. The size error is itself measured, and duplicates have had their one warning."""
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):
        warnings.simplefilter("ignore", CopiedRowsWarning)
        return task()


def validate_repetitions(repetitions: object, minimum: int) -> None:
    if not isinstance(repetitions, Integral) or not minimum <= int(repetitions) <= _MAX_REPETITIONS:
        expected = f"an integer from {minimum} to {_MAX_REPETITIONS:,}"
        raise ValueError(f"repetitions={repetitions!r} is invalid: expected {expected}.")


def build_runs_frame(results: Iterable[RepetitionResult]) -> pd.DataFrame:
    """Return one row per repetition, size and method. A failed method's metrics are NaN."""
    runs = pd.DataFrame([run for result in results for run in result.runs])
    runs = runs.reindex(columns=["repetition", "size", "method", *_METRICS, "failure"])
    return runs.astype(dict.fromkeys(_METRICS, float) | {"failure": "string"})


def summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return means and standard deviations over the successful repetitions, by size and method."""
    summary = runs.groupby(["size", "method"], sort=False).agg(
        risk=("risk", "mean"),
        risk_sd=("risk", "std"),
        mean_size=("mean_size", "mean"),
        mean_size_sd=("mean_size", "std"),
        single_label_error=("single_label_error", "mean"),
        repetitions=("risk", "count"),
        failures=("risk", lambda risks: risks.isna().sum()),
    )
    return summary.reset_index().sort_values("size", kind="stable", ignore_index=True)


def count_failures(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each failed method, its number of failed repetitions, and the first reason."""
    failed = runs.dropna(subset="failure").groupby("method", sort=False, as_index=False)
    return failed.agg(failures=("repetition", "nunique"), reason=("failure", "first"))

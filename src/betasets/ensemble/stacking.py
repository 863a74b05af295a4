"""The scheduling of one super learner fit: folds, weights and refits, with failures and pruning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betasets._base.arrays import Floats
from betasets.data.training import TrainingData
from betasets.ensemble.folds import Fold
from betasets.ensemble.losses import Objective
from betasets.ensemble.members import ENSEMBLE_NAME, Member
from betasets.ensemble.weights import compute_row_losses, solve_weights
from betasets.errors import LearnerSetupError, NoLearnerError, RError, RSetupError
from betasets.workers import run_tasks

_SCREENING_FOLDS = 2
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 5000, 500_000
# A learner is pruned if its weight is negligible and its loss far above the best learner's.
_NEGLIGIBLE_WEIGHT, _PRUNING_STANDARD_ERRORS, _MIN_PRUNING_ROWS = 0.02, 3.0, 50
# Few rows cannot distinguish many similar learners, whose average then does better.
_RIDGE = 3.0
# One fold suffices only for large data, on which a refit is expensive.
_MIN_SINGLE_FOLD_WEIGHT = 0.05


@dataclass(frozen=True, eq=False)
class Task:
    """One fold of a member, or with `fold=None` its fit on all rows."""

    member: Member
    fold: int | None
    function: Callable[[], Any]
    raise_errors: bool
    # Shared by a member's tasks, so that a member that hangs costs a single timeout.
    failed_folds: list[int]

    def __call__(self) -> Any:
        """Return the result of `function`, the reason for its failure, or None if skipped."""
        # A member's fit on all rows starts before its folds.
        order = -1 if self.fold is None else self.fold
        if any(failed < order for failed in self.failed_folds):
            return None
        try:
            return self.function()
        except RSetupError:
            raise
        except Exception as error:
            self.failed_folds.append(order)
            stage = "the fit on all rows" if self.fold is None else f"fold {self.fold + 1}"
            context = f"The learner {self.member.name!r} failed in {stage}"
            if isinstance(error, RError | LearnerSetupError):
                if self.raise_errors or isinstance(error, LearnerSetupError):
                    raise type(error)(f"{context}: {error}") from None
                return f"failed in {stage}: {error}"
            if self.raise_errors:
                error.add_note(f"{context}.")
                raise
            return f"failed in {stage}: {type(error).__name__}: {error}"


def format_failures(failures: dict[str, str]) -> str:
    return "".join(f"\n- {name}: {reason}" for name, reason in failures.items())


@dataclass(eq=False)
class Stacking:
    """The state of one fit. No decision depends on the order in which tasks finish.

    Attributes
    ----------
    failures, shortcuts : dict
        By member, why it was dropped and what work was saved.
    strict : bool
        Fit every member on every fold and on all rows.
    low_cost : bool
        Fit cheaper members on the folds, regularize the weights, and zero the negligible ones.
    allow_out_of_bag : bool
        A member's own held-out scores may replace its fold fits.
    """

    members: dict[str, Member]
    training: TrainingData
    folds: list[Fold]
    loss: Objective
    failures: dict[str, str]
    strict: bool
    low_cost: bool
    allow_out_of_bag: bool
    raise_errors: bool
    n_jobs: int | None

    def __post_init__(self) -> None:
        self.fitted: dict[str, Any] = {}
        self.shortcuts: dict[str, str] = {}
        sizes = [len(rows) for _, rows in self.folds]
        self._held_out_rows = np.concatenate([rows for _, rows in self.folds])
        self._offsets = np.cumsum([0, *sizes])
        self._codes = self.training.codes[self._held_out_rows]
        # Eq. 12 averages the folds' means.
        self._row_weights = 1 / np.repeat(sizes, sizes)
        if self.training.weights is not None:
            self._row_weights *= self.training.weights[self._held_out_rows]
        self._indices = {name: index for index, name in enumerate(self.members)}
        self._scores = np.zeros((len(self.members), len(self._codes), len(self.training.classes)))
        self._completed: dict[str, set[int]] = {name: set() for name in self.members}
        self._pruned: set[str] = set()

    def fit_members(self) -> Floats:
        """Cross-validate and refit the members, and return the coefficient of each."""
        to_refit = self._list_active() if self.strict else self._screen_members()
        while True:
            n_failures = len(self.failures)
            self._run_pending(len(self.folds), refit=to_refit)
            if len(self.failures) > n_failures and self._pruned:
                # They were compared with a member that has since failed.
                self._pruned.clear()
                continue
            coefficients = self._solve_coefficients(len(self.folds))
            to_refit = [name for name, w in coefficients.items() if w and name not in self.fitted]
            if not to_refit:
                break
        if not self.strict:
            self._drop_unused(coefficients)
        return np.array([coefficients.get(name, 0.0) for name in self.members])

    def compute_cv_losses(self, coefficients: Floats) -> dict[str, Any]:
        """Return the members' losses on the folds that they ran, or NaN, then the ensemble's."""
        losses: dict[str, Any] = dict.fromkeys(self.members, np.nan)
        for name in self.members.keys() - self.failures.keys():
            row_losses = self._compute_losses(name, len(self._completed[name]))
            losses[name] = np.average(row_losses, weights=self._row_weights[: len(row_losses)])
        row_losses = compute_row_losses(self._scores, self._codes, self.loss, coefficients)
        return losses | {ENSEMBLE_NAME: np.average(row_losses, weights=self._row_weights)}

    def sample_probabilities(self, coefficients: Floats, seed: int) -> Floats:
        """Return the ensemble's probabilities for a weighted sample of the held-out rows."""
        n_rows, n_classes = self._scores.shape[1:]
        n_sampled = min(n_rows, _MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_CELLS // n_classes, 100))
        is_weighted = self.training.weights is not None
        p = self._row_weights / self._row_weights.sum() if is_weighted else None
        rows = np.random.default_rng(seed).choice(n_rows, n_sampled, replace=is_weighted, p=p)
        scores = self.loss.normalize_scores(np.tensordot(coefficients, self._scores[:, rows], 1))
        return self.loss.to_probabilities(scores).astype(np.float32)

    def _compute_losses(self, name: str, n_folds: int) -> Floats:
        """Return one member's loss on each held-out row of the first `n_folds` folds."""
        scores = self._scores[self._indices[name], None, : self._offsets[n_folds]]
        return compute_row_losses(scores, self._codes[: scores.shape[1]], self.loss, np.ones(1))

    def _list_active(self) -> list[str]:
        active = [name for name in self.members if name not in {*self.failures, *self._pruned}]
        if not active:
            raise NoLearnerError(f"No learner could be fitted.{format_failures(self.failures)}")
        return active

    def _screen_members(self) -> list[str]:
        """Run the first folds, prune the clearly worse members, and list those to refit."""
        n_folds = min(_SCREENING_FOLDS, len(self.folds))
        # One low-cost fold is cheaper than a fit on all rows, which may never be needed.
        if self.allow_out_of_bag and (not self.low_cost or len(self.folds) > 1):
            names = [name for name, m in self.members.items() if hasattr(m.learner, "fit_held_out")]
            self._run_pending(n_folds, out_of_bag=names)
        # This includes the folds of a member that returned no held-out scores.
        self._run_pending(n_folds)
        coefficients = self._solve_coefficients(n_folds)
        n_rows, total = self._offsets[n_folds], sum(coefficients.values())
        weights = self._row_weights[:n_rows]
        losses = {name: weights * self._compute_losses(name, n_folds) for name in coefficients}
        best_losses = min(losses.values(), key=np.sum)
        for name, coefficient in coefficients.items():
            excess = losses[name] - best_losses
            is_worse = excess.mean() > _PRUNING_STANDARD_ERRORS * excess.std() / np.sqrt(n_rows)
            can_prune = n_rows >= _MIN_PRUNING_ROWS and len(self._completed[name]) < len(self.folds)
            if can_prune and is_worse and coefficient < _NEGLIGIBLE_WEIGHT * total:
                self._pruned.add(name)
        return [name for name in self._list_active() if coefficients[name]]

    def _solve_coefficients(self, n_folds: int) -> dict[str, float]:
        names, rows = self._list_active(), slice(self._offsets[n_folds])
        scores, codes, weights = self._scores[:, rows], self._codes[rows], self._row_weights[rows]
        if len(names) < len(scores):
            scores = scores[[self._indices[name] for name in names]]
        ridge = _RIDGE / len(codes) if self.low_cost else 0.0
        coefficients = solve_weights(scores, codes, self.loss, weights, ridge)
        min_weight = _MIN_SINGLE_FOLD_WEIGHT if len(self.folds) == 1 else _NEGLIGIBLE_WEIGHT
        is_kept = coefficients >= min_weight * coefficients.sum()
        if self.low_cost and coefficients[~is_kept].any():
            coefficients[:] = 0
            coefficients[is_kept] = solve_weights(scores[is_kept], codes, self.loss, weights, ridge)
        return dict(zip(names, coefficients.tolist(), strict=True))

    def _run_pending(
        self, n_folds: int, refit: Sequence[str] = (), out_of_bag: Sequence[str] = ()
    ) -> None:
        """Run what is missing of the first `n_folds` folds, and of the named fits on all rows."""
        tasks = []
        for name in self._list_active():
            member, failed_folds = self.members[name], list[int]()
            if name in (*refit, *out_of_bag) and name not in self.fitted:
                fit = partial(member.fit_all_rows, with_held_out=name in out_of_bag)
                tasks.append(Task(member, None, fit, self.raise_errors, failed_folds))
            for fold in range(0 if name in out_of_bag else n_folds):
                if fold not in self._completed[name]:
                    score = partial(member.score_fold, self.folds[fold], self.low_cost)
                    tasks.append(Task(member, fold, score, self.raise_errors, failed_folds))
        # Longest first, so that no core is idle at the end.
        tasks.sort(key=lambda task: -task.member.relative_cost * (1.3 if task.fold is None else 1))
        reasons = {}
        for index, result in run_tasks(tasks, n_jobs=self.n_jobs) if tasks else ():
            if isinstance(result, str):
                reasons[index] = result
            elif result is not None:
                self._store_result(tasks[index].member.name, tasks[index].fold, result)
        for index in sorted(reasons):
            self.failures.setdefault(tasks[index].member.name, reasons[index])

    def _store_result(self, name: str, fold: int | None, result: Any) -> None:
        scores = self._scores[self._indices[name]]
        if fold is not None:
            scores[self._offsets[fold] : self._offsets[fold + 1]] = self.loss.link(result)
            self._completed[name].add(fold)
            return
        model, probabilities = result
        if model is not None:
            self.fitted[name] = model
        if probabilities is not None:
            scores[:] = self.loss.link(probabilities[self._held_out_rows])
            self._completed[name] = set(range(len(self.folds)))
            self.shortcuts[name] = "its out-of-bag votes stood in for fold fits"

    def _drop_unused(self, coefficients: dict[str, float]) -> None:
        for name in self.members:
            if name in self._pruned:
                self.shortcuts[name] = f"stopped as clearly hopeless after {_SCREENING_FOLDS} folds"
            elif coefficients.get(name) == 0:
                self.fitted.pop(name, None)
                prefix = f"{self.shortcuts[name]}; " if name in self.shortcuts else ""
                self.shortcuts[name] = f"{prefix}weight 0, so no model is kept"

"""Plots of results and models. Each draws on the given axes, or on new ones, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betasets._base.formatting import format_confidence
from betasets.document import figure
from betasets.document.escape import escape_plot_text
from betasets.document.figure import BLUE, GREY, ORANGE, Axes
from betasets.evaluation.drift.batch import Batch
from betasets.evaluation.drift.check import Drift
from betasets.evaluation.inspection import SetModel, find_ensemble, get_calibrated_rule
from betasets.evaluation.metrics.result import Evaluation
from betasets.report.formatting import MAX_NAMED_ROWS, format_rounded_up

if TYPE_CHECKING:
    from betasets.classifier import BetaSetClassifier
    from betasets.ensemble import SuperLearner

type EnsembleModel = SuperLearner | BetaSetClassifier
# A value to mark, and its legend label.
type _ReferenceLine = tuple[float, str]

MAX_PLOTTED_FEATURES = 15
_N_CURVE_POINTS = 400
_MAX_BARS = 60
_MAX_NAMED_LINES = 8
_TOP_LABEL = "Fixed number of labels"
_CURVE_LABELS = {"size": "These sets", "top": _TOP_LABEL, "preview": "Sets of a chosen mean size"}


def plot_curve(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot risk against mean size, with its confidence band and the top-β baseline.

    Parameters
    ----------
    result : Evaluation
        The evaluation of a model or a rule.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `result` evaluates precomputed sets, which have no curve.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import TopRule, evaluate
    >>> result = evaluate(TopRule(2), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], [1, 0])
    >>> plot_curve(result, Figure().subplots()).get_ylabel()
    'Risk'
    """
    curve, choice = result.curve, result.choice
    if curve is None:
        raise ValueError(
            "result.curve is None, since result evaluates precomputed sets. Pass the model that "
            "predicted them to evaluate."
        )
    ax = ax or figure.create_axes()
    chosen_sizes = [size for size in (choice.size, choice.safe_size) if size] if choice else []
    evaluated_size = result.size or result.mean_size
    start = max(min(1, evaluated_size, *chosen_sizes), curve.sizes[0])
    stop = min(max(*curve.round_sizes(), 1.5 * evaluated_size, *chosen_sizes), curve.largest_size)
    is_log_scale = stop > 20 * start
    make_grid: Any = np.geomspace if is_log_scale else np.linspace
    frame = curve.at(make_grid(start, stop, _N_CURVE_POINTS).clip(start, stop))
    sizes, level = frame.index, format_confidence(curve.confidence)

    ax.step(sizes, frame["risk"], where="post", color=BLUE, label=_CURVE_LABELS[curve.kind])
    for low, high, alpha, label in (
        (frame["low"], frame["high"], 0.22, f"{level} interval at one size"),
        (frame["band_low"], frame["band_high"], 0.1, f"{level} band for all sizes at once"),
    ):
        ax.fill_between(sizes, low, high, step="post", color=BLUE, alpha=alpha, lw=0, label=label)
    if curve.top is not None:
        ax.plot(sizes, frame["top_risk"], color=ORANGE, linestyle="--", label=_TOP_LABEL)
    ax.plot(evaluated_size, result.risk, "o", c="black", clip_on=False, label="The size evaluated")
    if choice:
        suffix = f", reached at {format_rounded_up(choice.size)}" if choice.size else ""
        ax.axhline(choice.target_risk, color=GREY, linestyle=":", label=f"Target risk{suffix}")
    if is_log_scale:
        figure.set_log_xscale(ax)
    ax.set(xlabel="Mean size (labels per set)", ylabel="Risk", ylim=(0, None))
    figure.set_percent_ticks(ax.yaxis)
    ax.legend(loc="upper right")
    return ax


def plot_sizes(result: Evaluation | Batch, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the set sizes.

    Parameters
    ----------
    result : Evaluation or Batch
        The source of the sizes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import TopRule, evaluate
    >>> result = evaluate(TopRule(2), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], [1, 0])
    >>> plot_sizes(result, Figure().subplots()).get_xlabel()
    'Labels in the set'
    """
    from matplotlib.ticker import MaxNLocator

    ax = ax or figure.create_axes()
    shares, mean_size = result.sizes["share"], result.mean_size
    nonempty = shares[shares.index > 0]
    bin_width = 1 + int(np.ptp(nonempty.index)) // _MAX_BARS if len(nonempty) else 1
    bin_centers = (nonempty.index - 1) // bin_width * bin_width + (bin_width + 1) / 2
    heights = nonempty.groupby(bin_centers).sum()
    ax.bar(heights.index, heights, width=0.85 * bin_width, color=BLUE)
    if 0 in shares.index:
        ax.bar((1 - bin_width) / 2, shares[0], width=0.85 * bin_width, color=ORANGE, label="Empty")
    ax.axvline(mean_size, color="black", ls="--", lw=1, label=f"Mean, {mean_size:.2f}")
    suffix = f", in steps of {bin_width}" if bin_width > 1 else ""
    ax.set(xlabel=f"Labels in the set{suffix}", ylabel="Share of rows")
    ax.set_xlim(shares.index.min() - bin_width, shares.index.max() + bin_width)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, prune="both", min_n_ticks=1))
    figure.set_percent_ticks(ax.yaxis)
    ax.legend(loc="upper right")
    return ax


def plot_class_risk(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot each class's risk with its interval.

    Above 25 classes, unordered classes are ranked by risk and not named.

    Parameters
    ----------
    result : Evaluation
        The source of the risks.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import TopRule, evaluate
    >>> result = evaluate(TopRule(2), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], [1, 0])
    >>> plot_class_risk(result, Figure().subplots()).get_xlabel()
    'Risk'
    """
    return _draw_risks(result.by_class, result.risk, "Classes", ax, result.is_ordered)


def plot_subgroup_risk(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot each subgroup's risk with its interval.

    Parameters
    ----------
    result : Evaluation
        An evaluation made with `by`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `result` has no subgroups.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import TopRule, evaluate
    >>> result = evaluate(TopRule(2), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], [1, 0], by=["a", "b"])
    >>> plot_subgroup_risk(result, Figure().subplots()).get_xlabel()
    'Risk'
    """
    return _draw_risks(_require_subgroups(result), result.risk, "Subgroups", ax)


def plot_subgroup_sizes(result: Evaluation | Batch | Drift, ax: Axes | None = None) -> Axes:
    """Plot each subgroup's mean size with its interval.

    Parameters
    ----------
    result : Evaluation, Batch or Drift
        A result made with `by`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `result` has no subgroups.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import TopRule, evaluate
    >>> result = evaluate(TopRule(2), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], [1, 0], by=["a", "b"])
    >>> plot_subgroup_sizes(result, Figure().subplots()).get_xlabel()
    'Mean size'
    """
    frame = _require_subgroups(result)[["mean_size", "size_low", "size_high"]]
    ax = ax or figure.create_axes()
    reference = (result.mean_size, "Overall") if result.size is None else (result.size, "Target")
    axis = _draw_intervals(frame, reference, "Mean size", "Subgroups", ax, keep_order=False)
    # Clip the wide interval of a tiny subgroup, which would compress the others.
    margin = 3 * (frame["size_high"] - frame["size_low"]).median()
    means, (low, high) = [*frame["mean_size"].dropna(), reference[0]], axis.get_view_interval()
    if margin > 0:
        set_limits = ax.set_xlim if axis is ax.xaxis else ax.set_ylim
        set_limits(max(low, min(means) - margin), min(high, max(means) + margin))
    return ax


def _require_subgroups(result: Evaluation | Batch | Drift) -> pd.DataFrame:
    if (frame := result.by_subgroup) is None:
        raise ValueError("result.by_subgroup is None. Pass by= when computing the result.")
    return frame


def _draw_risks(
    frame: pd.DataFrame, overall: float, noun: str, ax: Axes | None, keep_order: bool = False
) -> Axes:
    ax, risks = ax or figure.create_axes(), frame[["risk", "risk_low", "risk_high"]]
    axis = _draw_intervals(risks, (overall, "Overall"), "Risk", noun, ax, keep_order)
    figure.set_percent_ticks(axis)
    return ax


def _draw_intervals(
    frame: pd.DataFrame, line: _ReferenceLine, metric: str, noun: str, ax: Axes, keep_order: bool
) -> Any:
    """Draw (estimate, low, high) rows and a (value, label) line, and return the value axis."""
    frame, (value, label) = frame.dropna(), line
    line_style: dict[str, Any] = {"color": ORANGE, "linestyle": "--", "lw": 1, "label": label}
    is_named = len(frame) <= MAX_NAMED_ROWS
    if is_named:
        estimate, low, high = frame.to_numpy().T
        ax.hlines(range(len(frame)), low, high, color=BLUE, alpha=0.5, lw=2)
        ax.plot(estimate, range(len(frame)), "o", color=BLUE, markersize=4)
        ax.axvline(value, **line_style)
        figure.set_row_labels(ax, frame.index)
        ax.set(xlabel=metric, ylabel=escape_plot_text(frame.index.name, max_length=24))
    else:
        ranked = frame.round(9).sort_values(list(frame.columns[::2]), ascending=False)
        estimate, low, high = (frame if keep_order else ranked).to_numpy().T
        edges = np.arange(len(frame) + 1) + 0.5
        ax.stairs(high, edges, baseline=low, fill=True, color=BLUE, alpha=0.15, label="Interval")
        ax.stairs(estimate, edges, baseline=None, color=BLUE, lw=1.5, label=metric)
        ax.axhline(value, **line_style)
        ax.use_sticky_edges = False
        ax.set(xlabel=f"{noun}, ranked by {metric.lower()}", ylabel=metric)
        if keep_order:
            ticks = np.linspace(0, len(frame) - 1, 6).round().astype(int)
            ax.set_xticks(ticks + 1, [escape_plot_text(name, 10) for name in frame.index[ticks]])
            ax.set_xlabel(f"{noun}, in their order")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    return ax.xaxis if is_named else ax.yaxis


def plot_reliability(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the reliability diagram: observed frequency against predicted probability.

    Parameters
    ----------
    result : Evaluation
        The evaluation of a model that gives probabilities.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `result` has no probabilities.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import TopRule, evaluate
    >>> result = evaluate(TopRule(2), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], [1, 0])
    >>> plot_reliability(result, Figure().subplots()).get_xlabel()
    'Probability given to a label'
    """
    if (frame := result.reliability) is None:
        raise ValueError("result.reliability is None. Evaluate a model that gives probabilities.")
    ax = ax or figure.create_axes()
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="Perfect probabilities")
    ax.vlines(frame["probability"], frame["low"], frame["high"], color=BLUE, alpha=0.5, lw=2)
    ax.plot(frame["probability"], frame["observed"], "o-", color=BLUE, ms=4, lw=1, label="Observed")
    ax.set(xlabel="Probability given to a label", ylabel="How often it was true")
    figure.set_percent_ticks(ax.xaxis)
    figure.set_percent_ticks(ax.yaxis)
    ax.legend(loc="upper left")
    return ax


def plot_importance(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot the permutation importance of the 15 most important features.

    Parameters
    ----------
    result : Evaluation
        An evaluation made with `importance=True`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `result` has no feature importance.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from betasets import BetaSetClassifier, evaluate
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BetaSetClassifier(GaussianNB(), rule="top").fit(X[::2], y[::2])
    >>> result = evaluate(model, X[1::2], y[1::2], importance=True)
    >>> len(plot_importance(result, Figure().subplots()).patches)
    4
    """
    if result.importance is None:
        raise ValueError("result.importance is None. Pass importance=True to evaluate.")
    ax, frame = ax or figure.create_axes(), 100 * result.importance.head(MAX_PLOTTED_FEATURES)
    increases, errors = frame["risk_increase"], frame["risk_increase_sd"]
    ax.barh(range(len(frame)), increases, xerr=errors, height=0.6, color=BLUE, ecolor=GREY)
    figure.set_row_labels(ax, frame.index)
    ax.set_xlabel("Rise in risk (percentage points)")
    return ax


def plot_weights(model: EnsembleModel, ax: Axes | None = None) -> Axes:
    """Plot each learner's weight in the ensemble.

    Parameters
    ----------
    model : SuperLearner or BetaSetClassifier
        A fitted super learner, or a classifier that wraps one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `model` contains no fitted super learner.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from betasets import SuperLearner
    >>> model = SuperLearner([("bayes", GaussianNB())], n_jobs=1).fit(*load_iris(return_X_y=True))
    >>> plot_weights(model, Figure().subplots()).get_xlabel()
    'Weight'
    """
    return _draw_bars(_require_ensemble(model).weights_, "Weight", "%.2f", ax, margin=0.15)


def plot_cv_losses(model: EnsembleModel, ax: Axes | None = None) -> Axes:
    """Plot the cross-validated loss of each learner, and of the ensemble.

    Parameters
    ----------
    model : SuperLearner or BetaSetClassifier
        A fitted super learner, or a classifier that wraps one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If `model` contains no fitted super learner.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from betasets import SuperLearner
    >>> model = SuperLearner([("bayes", GaussianNB())], n_jobs=1).fit(*load_iris(return_X_y=True))
    >>> plot_cv_losses(model, Figure().subplots()).get_xlabel()
    'Cross-validated loss'
    """
    losses = _require_ensemble(model).cv_loss_.dropna()
    return _draw_bars(losses, "Cross-validated loss", "%#.3g", ax, margin=0.2)


def _require_ensemble(model: object) -> Any:
    if (ensemble := find_ensemble(model)) is None:
        raise ValueError(
            f"model of type {type(model).__name__} has no weights or cross-validated losses: "
            "expected a fitted SuperLearner, or a model that wraps one."
        )
    return ensemble


def _draw_bars(values: pd.Series, metric: str, spec: str, ax: Axes | None, margin: float) -> Axes:
    """Draw one bar per learner, labeled in the format `spec`, and highlight the ensemble's."""
    ax = ax or figure.create_axes()
    colors = [ORANGE if name == "ensemble" else BLUE for name in values.index]
    ax.bar_label(ax.barh(range(len(values)), values, height=0.6, color=colors), fmt=spec, padding=3)
    figure.set_row_labels(ax, values.index)
    ax.set_xlabel(metric)
    ax.margins(x=margin)
    return ax


def plot_threshold(model: SetModel, ax: Axes | None = None, *, size: float | None = None) -> Axes:
    """Plot Ĝ, the calibration rows' mean set size at each threshold, and where it equals β.

    Parameters
    ----------
    model : BetaSetClassifier or SizeCalibrator
        A model calibrated with the rule "size" or "interval".
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    size : float, optional
        The β to mark. By default, the model's.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If the rule of `model` has no calibrated threshold.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from betasets import SizeCalibrator
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(10), size=500)
    >>> plot_threshold(SizeCalibrator(size=2).fit(scores), Figure().subplots()).get_xlabel()
    'Threshold on the score'
    """
    rule = get_calibrated_rule(model)
    if not (thresholds := rule.get_thresholds(size)):
        raise ValueError(f"rule={rule.name!r} has no calibrated size. Use 'size' or 'interval'.")
    ax, target, n_classes = ax or figure.create_axes(), rule.resolve_size(size), rule.n_classes
    assert target is not None and n_classes is not None  # A rule with thresholds has both.
    max_size = min(max(3 * target, 4), n_classes)
    size_curves, is_named = rule.get_size_curves(max_size), 1 < len(thresholds) <= _MAX_NAMED_LINES
    legend = {}
    for subgroup, (scores, sizes) in size_curves.items():
        style = {} if is_named else {"color": BLUE, "alpha": 1 if subgroup is None else 0.3}
        (line,) = ax.plot(scores, sizes, drawstyle="steps-pre", **style)  # type: ignore[arg-type]
        threshold = thresholds[subgroup]
        (marker,) = ax.plot(threshold, target, "o", color=line.get_color() if is_named else ORANGE)
        if is_named:
            legend[line] = escape_plot_text(subgroup, max_length=30)
        elif subgroup is None and np.isfinite(threshold):
            legend[marker] = f"Threshold, {threshold:.3g}"
    legend[ax.axhline(target, color=GREY, linestyle=":")] = f"Target size, {target:g}"
    all_scores = np.concatenate([scores for scores, _ in size_curves.values()])
    if len(all_scores) and 1e-12 < all_scores.min() < all_scores.max() / 200:
        figure.set_log_xscale(ax)
    ax.set_xlabel(f"Threshold on the {rule.score_scale}")
    ax.set(ylabel="Mean size", ylim=(0, max_size * 1.03))
    ax.legend(legend.keys(), legend.values(), loc="upper right")
    return ax

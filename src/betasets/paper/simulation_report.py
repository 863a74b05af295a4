"""The report on the paper's theory: each claim with its simulated measurement."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from betasets.document.figure import BLUE, GREY, ORANGE
from betasets.paper import simulations
from betasets.paper.printed import ORACLE_RISK, TOLERANCE, TOP_RISK
from betasets.paper.simulations import VARY_K, VARY_K_AND_SIZE, VARY_N, log_log_slopes
from betasets.paper.table1_report import Claim
from betasets.report import Plot, Section, Table
from betasets.report.comparison_report import format_intervals, format_mean_sd
from betasets.report.formatting import format_decimal, format_range, join_words

_LINE_STYLES = (("o", BLUE), ("s", ORANGE), ("^", GREY), ("v", "black"))
_LABELS = {
    "n": "labeled rows n",
    "N": "unlabeled rows N",
    "K": "classes K",
    "absolute_error": "absolute error",
    "bias": "bias",
    "excess_loss": "excess φ-risk",
    "excess_risk": "excess risk",
    "loss_above_limit": "φ-risk above its limit",
}


def build_claims(frames: dict[str, pd.DataFrame], draws: dict[str, int]) -> list[Claim]:
    """Build the claims in the paper's order, from the results of `run_simulations`."""
    curves = frames["learning_curves"]
    return [
        _build_oracle_risk_claim(frames["oracle_risk"], draws["oracle_risk"]),
        _build_size_error_claim(frames["size_error"], draws["size_error"]),
        _build_curve_claim(
            curves[curves["method"] == simulations.LINEAR_METHOD],
            "Theorems 10 and 13",
            "As n grows, the minimiser of Eq. 7 nears the best scores of its class, and its excess "
            "φ-risk bounds its excess risk.",
            f"Each point is the mean over {draws['learning_curves']} labeled samples from a "
            f"mixture of 10 classes in 6 dimensions, at β = {simulations.SIZE}. The loss is "
            "logistic, since the theory asks for a Lipschitz one. Excesses are over the oracle, "
            "and the threshold is exact, so that only n is at work. No linear score equals the "
            "oracle's, so the excesses tend to a limit: Theorem 13's approximation term, here from "
            f"a fit on {simulations.LIMIT_ROWS:,} rows.",
        ),
        _build_oracle_gap_claim(frames["oracle_gap"], draws["oracle_gap"]),
        _build_curve_claim(
            curves[curves["method"] == simulations.ENSEMBLE_METHOD],
            "Proposition 15",
            "As n grows, the ensemble's excess risk is bounded by the excess φ-risk of its best "
            "weights, plus a term that vanishes.",
            "On the samples used for Theorem 13, the ensemble weighs the linear minimiser, linear "
            "discriminant analysis, 11 neighbours and a tree. The second can approach the true "
            "probabilities, so the limit is near zero. The proposition concerns the fold fits; we "
            "measure the refit on all rows, which is what predicts.",
        ),
    ]


def _build_oracle_risk_claim(risks: pd.DataFrame, draws: int) -> Claim:
    cells = risks[["setting"]]
    cells["oracle β-set"] = format_mean_sd(risks, "oracle", 3)
    cells["top 2 labels"] = format_mean_sd(risks, "top", 3)
    title = f"Mean risk over {draws} draws of the means, with standard deviations in brackets"
    table = Table(risks, title, name="oracle_risk", shown=cells)
    description = (
        "As printed, there are 10 equally likely normal classes in 10 dimensions, with identity "
        "covariance and means uniform on [0, 4]. The two other settings each change one of these, "
        "and were chosen because they come near the printed figures. Each draw has "
        f"{simulations.POPULATION_ROWS:,} rows, with exact class probabilities."
    )
    pairs = (f"{row.oracle:.3f} and {row.top:.3f} ({row.setting})" for row in risks.itertuples())
    measured = risks.set_index("setting").loc[simulations.PRINTED_SETTING]
    distance = max(abs(measured["oracle"] - ORACLE_RISK), abs(measured["top"] - TOP_RISK))
    verdict = "gives" if distance <= TOLERANCE else "does not give"
    return Claim(
        "Remark 5",
        f"On a Gaussian mixture at β = 2, the oracle's risk is {ORACLE_RISK}, against {TOP_RISK} "
        "for the top two labels.",
        f"The two risks are {'; '.join(pairs)}. "
        f"The setting as printed {verdict} the printed figures.",
        Section("Remark 5: the oracle against the top labels", [description, table]),
    )


def _build_size_error_claim(errors: pd.DataFrame, draws: int) -> Claim:
    quantities = ["absolute_error", "bias"]
    x_by_design = {VARY_N: "N", VARY_K: "K", VARY_K_AND_SIZE: "K"}
    slopes = pd.concat(
        log_log_slopes(errors[errors["design"] == design], x, quantities, by="design")
        for design, x in x_by_design.items()
    ).set_index(["design", "quantity"])

    def draw_panels(axes: Any) -> None:
        for ax, (design, x) in zip(axes, x_by_design.items(), strict=True):
            curves = errors[errors["design"] == design].set_index(x)
            _draw_curves(ax, x, {_LABELS[name]: curves[name] for name in quantities})
            ax.set_title(design)
            if design != VARY_N:
                ax.sharey(axes[0])
        axes[0].set_ylabel("error in size, in labels")
        axes[0].legend()
        axes[0].autoscale()

    description = (
        f"Each point calibrates the mixture's exact probabilities {draws:,} times, on N rows from "
        f"a pool of {simulations.POOL_ROWS:,}, and measures the size on the whole pool. The bias "
        "is the mean of that size minus β, and the absolute error is its mean distance from β."
    )
    plot = Plot(draw_panels, "The error in size, on logarithmic axes.", (7.5, 3), panels=3)
    format_slope, table = partial(_format_slope, slopes), _build_slopes_table(slopes.reset_index())
    return Claim(
        "Proposition 12",
        "The size is β to within a term of order K/√N.",
        f"The absolute error is at most {(errors['absolute_error'] / errors['bound']).max():.2f}"
        f"·K/√N. Its log-log slope in N is {format_slope(VARY_N, 'absolute_error')}, and that of "
        f"the bias is {format_slope(VARY_N, 'bias')}. The absolute error's slope in K is "
        f"{format_slope(VARY_K, 'absolute_error')} at β = 2, "
        f"and {format_slope(VARY_K_AND_SIZE, 'absolute_error')} at β = K/5.",
        Section("Proposition 12: the error in size", [description, plot, table]),
    )


def _build_curve_claim(curve: pd.DataFrame, topic: str, stated: str, description: str) -> Claim:
    """Build the claim about one method's learning curve."""
    curve = curve.assign(loss_above_limit=curve["excess_loss"] - curve["limit_loss"])
    method, first, last = curve["method"].iloc[0], curve.iloc[0], curve.iloc[-1]
    limits = {"excess_loss": first["limit_loss"], "excess_risk": first["limit_risk"]}
    has_limit = pd.notna(first["limit_loss"])
    quantities = ["loss_above_limit"] if has_limit else list(limits)
    slopes = log_log_slopes(curve, "n", quantities).set_index(["against", "quantity"])

    def draw_panels(axes: Any) -> None:
        for ax, (name, limit) in zip(axes, limits.items(), strict=True):
            _draw_curves(ax, "n", {method: curve.set_index("n")[name]})
            ax.set_ylabel(_LABELS[name])
            if has_limit:
                ax.axhline(limit, color=GREY, linestyle="--")
                ax.set_yscale("linear")

    caption = f"The {method}'s excesses over the oracle."
    if has_limit:
        caption += " The dashes are its limit."
    changes = (
        f"the {_LABELS[name]} goes from {first[name]:.3f} to {last[name]:.3f}"
        + (f" (limit {limit:.3f})" if has_limit else "")
        for name, limit in limits.items()
    )
    rates = (f"{_format_slope(slopes, 'n', name)} for the {_LABELS[name]}" for name in quantities)
    measured = f"From n = {first['n']:,} to {last['n']:,}, {join_words(changes)}. "
    measured += f"The log-log slope is {join_words(rates)}."
    plot = Plot(draw_panels, caption, (7.5, 2.6), panels=2)
    return Claim(topic, stated, measured, Section(f"{topic}: the {method}", [description, plot]))


def _build_oracle_gap_claim(gaps: pd.DataFrame, draws: int) -> Claim:
    # The bound is a product of a term in n and one in M, so each slope averages over the other.
    slopes = pd.concat(
        log_log_slopes(gaps.groupby(x, as_index=False)["gap"].mean(), x, ["gap"]) for x in "nM"
    ).set_index(["against", "quantity"])
    n_classes, n_folds = simulations.GAP_CLASSES, simulations.GAP_FOLDS
    bound = n_classes * gaps["M"] * np.log(gaps["n"]) / (gaps["n"] // n_folds)

    def draw_panel(ax: Any) -> None:
        curves = gaps.set_index("n").groupby("M")["gap"]
        _draw_curves(ax, "n", {f"M = {n_learners}": curve for n_learners, curve in curves})
        ax.set_ylabel("gap in φ-risk")
        ax.legend()

    description = (
        f"Each point is the mean over {draws} samples from a mixture of {n_classes} "
        "classes. The M learners are linear discriminants on random projections, and the loss is "
        "logistic. The gap is the fold fits' φ-risk under the weights of Eq. 13, less their φ-risk "
        f"under the best weights, both on {simulations.TEST_ROWS:,} fresh rows. Each slope is "
        "that of the gap averaged over the other variable."
    )
    plot = Plot(draw_panel, "The gap to the best weights, on logarithmic axes.", (7.5, 3))
    return Claim(
        "Proposition 14",
        "The cross-validated weights lose to the best weights a φ-risk of order at most "
        "K·M·log(n)/⌊n/V⌋, for M learners and V folds.",
        f"The gap is at most {(gaps['gap'] / bound).max():.2g} times that. Its log-log slope is "
        f"{_format_slope(slopes, 'n', 'gap')} in n, and {_format_slope(slopes, 'M', 'gap')} in M.",
        Section("Proposition 14: the weights", [description, plot]),
    )


def _format_slope(slopes: pd.DataFrame, *key: str) -> str:
    """Format the slope at the two-level index `key`, with its interval."""
    slope, low, high = slopes.loc[key, ["slope", "low", "high"]]
    if pd.isna(slope):
        return "too noisy to fit"
    return f"{format_decimal(slope)} ({format_range(low, high, format_decimal)})"


def _build_slopes_table(slopes: pd.DataFrame) -> Table:
    cells = slopes[["design", "quantity", "against"]].replace({"quantity": _LABELS})
    cells["slope"] = slopes["slope"].map(format_decimal, na_action="ignore")
    cells["95% interval"] = format_intervals(slopes, format_decimal)
    return Table(slopes, "Fitted log-log slopes", name="size_error_slopes", shown=cells)


def _draw_curves(ax: Any, x: str, curves: dict[str, pd.Series]) -> None:
    """Draw `curves`, each indexed by the variable `x`, on logarithmic axes."""
    from matplotlib.ticker import LogLocator

    for (label, curve), (marker, color) in zip(curves.items(), _LINE_STYLES, strict=False):
        ax.plot(curve.where(curve > 0), marker=marker, color=color, markersize=4, label=label)
    ax.set(xscale="log", yscale="log", xlabel=_LABELS[x])
    ticks = curve.index[:: 1 + len(curve) // 6]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")

"""The findings of an evaluation report, as sentences."""

from collections.abc import Iterator

import pandas as pd

import betasets.report.formatting as fmt
from betasets._base.formatting import format_confidence, format_count
from betasets.evaluation.inspection import get_calibrated_rule
from betasets.evaluation.metrics.curve import Choice
from betasets.evaluation.metrics.result import Baseline, Evaluation
from betasets.report.formatting import format_percent
from betasets.report.shared_text import describe_drift, describe_few_groups, describe_subgroup_sizes

# With fewer rows per class or subgroup, the tests of its risk have little power.
_MIN_INFORMATIVE_ROWS = 20


def list_main_findings(result: Evaluation) -> Iterator[str]:
    """Yield the sentences that open the report: at most four."""
    has_drifted = result.drift is not None and result.drift.size_drifted
    drift = f", which is clearly off the target of {result.size:g}" if has_drifted else ""
    yield (
        f"Each row gets a set of possible labels, on average {fmt.format_decimal(result.mean_size)}"
        f" of the {format_count(len(result.classes), 'class', 'classes')}{drift}."
    )
    interval = fmt.format_interval(result.risk_interval, result.confidence, format_percent)
    risk = f"{format_percent(result.risk)} of rows {interval}"
    yield f"The set misses the true label in {risk}; that share is the risk."
    if result.baselines is not None:
        risks = result.baselines["risk"].map(format_percent)
        yield (
            f"The model's single best label misses {risks[Baseline.SINGLE_LABEL]}, and equally "
            f"large sets that ignore the features miss {risks[Baseline.MOST_FREQUENT]}."
        )
    risk = format_percent(result.balanced_risk)
    if n_never_returned := len(result.never_returned):
        risk += f", with {format_count(n_never_returned, 'class', 'classes')} in no set at all"
    yield f"When rare classes count as much as common ones, the risk is {risk}."


def list_further_findings(result: Evaluation) -> Iterator[str]:
    if result.drift and result.drift.drifted:
        yield describe_drift(result.drift)
    if result.never_returned:
        yield _describe_never_returned(result)
    if len(result.unseen):
        rows = format_count(result.unseen.sum(), "row")
        counts = (f"{fmt.quote_label(label)} ({count:,})" for label, count in result.unseen.items())
        labels = fmt.join_words(counts)
        yield f"Labels that training never saw count as misses, in {rows}: {labels}."
    if result.n_copies:
        yield (
            f"The rows hold {format_count(result.n_copies, 'copy', 'copies')} of others among "
            "them. The intervals count a row and its copies as one subject."
        )
    if result.empty_share:
        yield f"Empty sets make up {format_percent(result.empty_share)}, and count as misses."
    if result.baselines is not None:
        for name, baseline in result.baselines.iterrows():
            if name == Baseline.TOP or (name == Baseline.SINGLE_LABEL and result.empty_share):
                yield _describe_baseline(baseline, result, name == Baseline.SINGLE_LABEL)
    if result.distances is not None and len(result.distances):
        yield _describe_distances(result.distances)
    if result.choice:
        yield describe_choice(result.choice)
    yield _describe_high_risks(result.by_class, "class", "classes")
    if result.by_subgroup is not None:
        yield _describe_high_risks(result.by_subgroup, "subgroup", "subgroups")
        yield describe_subgroup_sizes(result.by_subgroup, result.drift)
    if len(result.pairs) and len(result.classes) > 2 and result.mean_size < len(result.classes):
        pair = next(result.pairs.itertuples())
        labels, share = fmt.join_labels([pair.first, pair.second]), format_percent(pair.share)
        yield f"The classes most often returned together are {labels}, in {share} of sets."
    yield from describe_few_groups(result.n_groups)


def describe_choice(choice: Choice) -> str:
    target, rows = format_confidence(choice.target_risk), format_count(choice.n_rows, "row")
    risk, max_size = choice.risk_interval, f"{choice.largest_size:g}"
    if choice.size is None or risk is None:
        return f"No size up to {max_size} brings the risk down to {target} on these {rows}."
    level = f"with {format_confidence(choice.confidence)} confidence"
    advice = f"They are too few to show {level} that any size up to {max_size} meets the target"
    if choice.safe_size is not None:
        safe_size = fmt.format_rounded_up(choice.safe_size)
        advice = f"To meet the target on new rows {level}, take a size of {safe_size}"
    return (
        f"The smallest size with a measured risk of at most {target} is "
        f"{fmt.format_rounded_up(choice.size)}. These same {rows} chose it; allowing for that, its "
        f"risk is {fmt.format_range(risk.low, risk.high, format_percent)} "
        f"({fmt.format_interval_name(choice.confidence)}). {advice}."
    )


def _describe_never_returned(result: Evaluation) -> str:
    labels = result.never_returned
    finding = f"No set ever held {fmt.join_labels(labels, max_items=10)}."
    if n_rows := result.by_class["rows"][result.by_class.index.isin(labels)].sum():
        return f"{finding} That misses {format_count(n_rows, 'row')} here."
    reference = "that label" if len(labels) == 1 else "one of those labels"
    return f"{finding} No row here has {reference}."


def _describe_distances(distances: pd.DataFrame) -> str:
    max_distance, adjacent_share = distances.index.max(), distances["share"].get(1, 0)
    if max_distance == 1:
        return "Every label that fell outside its interval was one step away."
    return (
        f"Of the labels that fell outside their interval, {format_percent(adjacent_share)} were "
        f"one step away, and the farthest was {max_distance} steps."
    )


def _describe_baseline(baseline: pd.Series, result: Evaluation, is_single_label: bool) -> str:
    if is_single_label:
        subject = "The single best label"
    elif baseline["size"].is_integer():
        subject = f"Giving every row its {baseline['size']:g} best labels"
    else:
        subject = f"Giving every row about {baseline['size']:.3g} of its best labels"
    if baseline["p_value"] >= 1 - result.confidence:
        verdict = "These rows do not tell the two apart"
    else:
        verdict = f"The sets miss clearly {'less' if baseline['difference'] < 0 else 'more'} often"
        excess = result.mean_size / baseline["mean_size"] - 1
        if not is_single_label and abs(excess) > 0.02 and excess * baseline["difference"] < 0:
            verdict += f", but are {abs(excess):.0%} {'larger' if excess > 0 else 'smaller'} here"
    test = f"paired test, {fmt.format_p_clause(baseline['p_value'])}"
    finding = f"{subject} misses {format_percent(baseline['risk'])}. {verdict} ({test})."
    rule = None if result.model is None else get_calibrated_rule(result.model)
    if rule is not None and rule.class_factors.costs is not None:
        finding += (
            " The class weights trade some risk for the costly classes: the balanced risk is "
            f"{format_percent(result.balanced_risk)}, against "
            f"{format_percent(baseline['balanced_risk'])}."
        )
    return finding


def _describe_high_risks(frame: pd.DataFrame, noun: str, plural: str) -> str:
    observed = frame.dropna(subset="risk")
    high = observed[observed["high_risk"]].sort_values("risk_low", ascending=False, kind="stable")
    grouping = "" if frame.index.name == noun else f" by {frame.index.name}"
    finding = f"No {noun}{grouping} has a risk clearly above the overall one."
    if len(high):
        count, risks = format_count(len(high), noun, plural), fmt.join_risks(high["risk"].items())
        finding = f"The risk is clearly above the overall one in {count}{grouping}: {risks}."
    if (median_rows := round(observed["rows"].median())) < _MIN_INFORMATIVE_ROWS:
        rows = format_count(median_rows, "row")
        finding += f" A typical {noun} has only {rows} here, so little can show."
    return finding

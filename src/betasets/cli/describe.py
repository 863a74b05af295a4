"""`show` and `doctor`: describe a saved model, or the R installation."""

from collections import defaultdict
from typing import Any

from typer import Exit

from betasets._base.formatting import format_values, join_truncated
from betasets.cli.console import print_json
from betasets.cli.flags import AsJson, ModelPath
from betasets.saved.archive import make_corruption_error, read_manifest

# Any other column type is headed by its own name.
_TYPE_HEADINGS = {
    "number": "Numbers",
    "boolean": "True or false",
    "date": "Dates",
    "duration": "Durations",
    "text": "Categories",
    "category": "Categories",
}


def run_doctor() -> None:
    """Check R and its packages, and say how to repair them."""
    from betasets.learners.r.diagnosis import diagnose_installation

    print(diagnosis := diagnose_installation())
    raise Exit(0 if diagnosis.ok else 1)


def run_show(model_path: ModelPath, as_json: AsJson = False) -> None:
    """Describe a saved model, without loading it."""
    manifest = read_manifest(model_path)
    if as_json:
        print_json(manifest)
        return
    try:
        lines = _format_manifest(manifest)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise make_corruption_error(model_path, f"its manifest: {error}") from None
    for line in lines:
        # An untrusted file must not send control codes to the terminal.
        print("".join(character if character.isprintable() else "?" for character in line))


def format_fit(manifest: dict[str, Any]) -> list[str]:
    """Return the lines that list a model's columns, and its learners' weights and losses."""
    return _format_lines([*_describe_columns(manifest), *_describe_ensemble(manifest)])


def _describe_columns(manifest: dict[str, Any]) -> list[tuple[str, str]]:
    by_type = defaultdict(list)
    for column in manifest["columns"]:
        heading = _TYPE_HEADINGS.get(column["kind"], column["kind"].capitalize())
        by_type[heading].append(column["name"])
    entries = [(f"{key} ({len(names):,})", format_values(names)) for key, names in by_type.items()]
    return entries or [("Columns", f"{manifest['n_columns']:,}, matched by position")]


def _describe_ensemble(manifest: dict[str, Any]) -> list[tuple[str, str]]:
    if (ensemble := manifest["ensemble"]) is None:
        return [("Estimator", manifest["estimator"])]
    entries = [("Learner", f"weight  CV {ensemble['loss']} loss")]
    for name, loss in ensemble["cv_loss"].items():
        weight = f"{ensemble['weights'][name]:.3f}" if name in ensemble["weights"] else ""
        outcome = ensemble["failures"].get(name) or ("" if loss is None else f"{loss:.4g}")
        entries.append((f"  {name}", f"{weight:<6}  {outcome and outcome.splitlines()[0]}"))
    for name, reason in ensemble.get("left_out", {}).items():
        entries.append((f"  {name}", f"left out, since {reason}"))
    return entries


def _format_manifest(manifest: dict[str, Any]) -> list[str]:
    params, calibration = dict(manifest["rule"]), manifest["calibration"]
    rule_name, row_count = params.pop("name"), manifest["n_training_rows"]
    parameters = [
        f"{key.replace('_', ' ')} {_format_value(value)}" for key, value in params.items() if value
    ]
    if calibration is None:
        from betasets.sets import get_rule

        status = "none yet" if get_rule(rule_name).needs_calibration else "not needed"
    else:
        status = f"{calibration['n_rows']:,} rows, mean size {calibration['mean_size']:.2f}"
        if calibration["subgroups"]:
            status += f", within each of {format_values(calibration['subgroups'])}"
    shares = manifest.get("class_shares")
    learners = ", ".join(manifest["holds_training_rows"])
    trust_reasons = ", ".join(manifest["needs_trust"])
    stored_data = f"training rows, within {learners}" if learners else "no training rows"
    versions = [*manifest["versions"].items(), *manifest["r_versions"].items()]
    entries = [
        (f"Classes ({len(manifest['classes']):,})", format_values(manifest["classes"], 8)),
        *((role.capitalize(), repr(column)) for role, column in manifest["roles"].items()),
        *_describe_columns(manifest),
        ("Rule", f"{rule_name}: {', '.join(parameters)}"),
        ("Training", "done elsewhere" if row_count is None else f"{row_count:,} rows"),
        ("Calibration", status),
        *([("Class shares", _format_value(shares))] if shares else []),
        ("Seed", manifest["seed"]),
        *_describe_ensemble(manifest),
        ("Data in the file", stored_data),
        ("Code in the file", f"{trust_reasons}; needs --trust" if trust_reasons else "none"),
        ("Saved with", ", ".join(f"{name} {version}" for name, version in versions)),
    ]
    return _format_lines(entries)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return join_truncated([f"{label}={number:.3g}" for label, number in value.items()], 5)
    if isinstance(value, list):
        return format_values(value)
    return value if isinstance(value, str) else f"{value:g}"


def _format_lines(entries: list[tuple[str, str]]) -> list[str]:
    return [f"{heading:<22} {text}" for heading, text in entries]

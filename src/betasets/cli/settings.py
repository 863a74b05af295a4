"""Convert flags to the parameters and objects of the Python API."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import betasets
from betasets.cli.files import get_passed_options
from betasets.cli.flags import LearnerFlags, RuleFlags, RunFlags
from betasets.readers.normalization import NameMatcher, suggest_name

if TYPE_CHECKING:
    from betasets import BetaSetClassifier, SuperLearner
    from betasets.io.matching import FileRows
    from betasets.sets import Rule


def set_rule(model: BetaSetClassifier, flags: RuleFlags) -> Rule:
    """Set the model's rule and its parameters. Without --rule, the parameters imply the rule."""
    from betasets.sets import RULES, get_rule

    options = get_passed_options(flags)
    name = options.pop("rule", "").lower().replace("-", "_")
    if not name:
        candidates = map(get_rule, (model.rule, *RULES))
        matches = (rule.name for rule in candidates if set(options) <= set(rule.parameter_names))
        name = next(matches, model.rule)
    if name not in RULES:
        hint = suggest_name(name, [*RULES], "choices")
        raise ValueError(f"--rule {flags.rule} is invalid. {hint}")
    rule = get_rule(name)
    if unused := sorted(set(options) - set(rule.parameter_names)):
        raise ValueError(f"--{unused[0].replace('_', '-')} does not apply to --rule {name}.")
    if name != model.rule:
        model.set_params(rule=name, **rule.get_unused_defaults())
    model.set_params(**options)
    return rule


def set_class_parameters(model: BetaSetClassifier, flags: RuleFlags, classes: list[Any]) -> None:
    """Set the parameters that name labels, once the model's `classes` are known."""
    if flags.class_weight is not None:
        costs = parse_class_mapping("--class-weight", flags.class_weight, classes)
        model.set_params(class_weight=None if costs == "none" else costs)
    if flags.class_order is not None:
        model.set_params(class_order=_match_labels(parse_list(flags.class_order), classes))


def parse_class_mapping(option: str, text: str | None, classes: Iterable[object]) -> Any:
    """Parse "oak=5,elm=2" as a dict by label. Text without `=` is a keyword, in lower case."""
    if text is None or "=" not in text:
        return text and text.lower()
    names, _, numbers = zip(*(pair.rpartition("=") for pair in parse_list(text)), strict=True)
    try:
        return dict(zip(_match_labels(names, classes), map(float, numbers), strict=True))
    except ValueError:
        raise ValueError(f"{option} {text} is invalid: expected pairs like oak=5,elm=2.") from None


def parse_list(text: str) -> list[str]:
    """Split a comma-separated list, whose items may be quoted."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True))]


def _match_labels(names: Iterable[str], classes: Iterable[object]) -> list[Any]:
    matcher = NameMatcher(classes)
    return [name if (label := matcher.find_match(name)) is None else label for name in names]


def start_r_early(library: LearnerFlags, run: RunFlags) -> None:
    """Start R if it will be needed, while scikit-learn is imported and the table is read."""
    from betasets.rbridge.client import start_r

    if run.scheduler is None and {"auto", "paper"} & set(map(str.lower, library.names)):
        start_r()


def build_super_learner(flags: LearnerFlags, run: RunFlags, rows: FileRows) -> SuperLearner:
    from betasets.learners.libraries import LIBRARIES

    keys, loss = [name.lower() for name in flags.names], flags.loss
    learners: Any = keys[0]
    if len(keys) > 1 or learners not in LIBRARIES:
        shape = (*rows.X.shape, rows.labels.nunique())
        learners = [member for name in flags.names for member in _build_members(name, flags, shape)]
        library_losses = {LIBRARIES[key].loss for key in keys if key in LIBRARIES}
        if loss == "auto" and "softmax" in library_losses:
            loss = "softmax"
    return betasets.SuperLearner(
        learners, loss, cv=flags.folds, strict=flags.strict, n_jobs=run.jobs, timeout=flags.timeout
    )


def _build_members(name: str, flags: LearnerFlags, shape: tuple[int, int, int]) -> list[Any]:
    """Return the (name, estimator) pairs for an .R file, a library or an R adapter."""
    from betasets.learners import RLearner
    from betasets.learners.libraries import LIBRARIES
    from betasets.learners.r.adapters import ADAPTERS

    key = name.lower()
    if key.endswith(".r"):
        if not Path(name).expanduser().is_file():
            raise FileNotFoundError(f"The file {name} does not exist.")
        return [(Path(name).stem, RLearner(name, logits=flags.r_logits, frame=flags.r_frame))]
    if key in LIBRARIES:
        return LIBRARIES[key].list_members(*shape)
    if key not in ADAPTERS:
        hint = suggest_name(key, [*LIBRARIES, *ADAPTERS], "choices")
        raise ValueError(f"--learners {name} is invalid. {hint}")
    return [(key, ADAPTERS[key]())]


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Send joblib's tasks to the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield
        return
    from joblib import parallel_config

    try:
        from distributed import Client

        client = Client(address)
    except ImportError:
        raise ValueError("--scheduler requires Dask: pip install 'betasets[dask]'") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot connect to --scheduler {address}: {error}") from None
    with client, parallel_config(backend="dask"):
        yield

"""The exceptions and warnings that callers may want to catch or filter."""

import warnings

_PACKAGE_DIRECTORY = __file__.removesuffix("errors.py")


class RError(RuntimeError):
    """R raised an error, crashed, quit or ran out of time."""


class RSetupError(RError):
    """R, rpy2 or an R package is missing. The message gives the command that installs it."""


class LearnerSetupError(ValueError):
    """A learner is wrongly specified, so no data could make it work."""


class NoLearnerError(RuntimeError, ValueError):
    """Every learner of a library failed or was left out. The message says why."""


class NotCalibratedError(ValueError, AttributeError):
    """Sets were requested before calibration."""


class BetasetsWarning(UserWarning):
    """The base of every warning that this package emits."""


class CalibrationWarning(BetasetsWarning):
    """The mean size may be far from the target."""


class CopiedRowsWarning(BetasetsWarning):
    """Some rows are duplicates of others, and count as one subject with them."""


class LeakWarning(BetasetsWarning):
    """A feature seems to be the label under another name."""


class LearnerWarning(BetasetsWarning):
    """A learner was left out, was dropped, or could not use the sample weights."""


class RWarning(BetasetsWarning):
    """A warning that R emitted."""


def emit_warning(message: str, category: type[Warning] = BetasetsWarning) -> None:
    """Warn, and attribute the warning to the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))

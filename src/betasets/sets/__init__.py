"""Rules that turn score matrices into label sets. Importing this package loads only NumPy."""

from betasets.sets.base import Rule
from betasets.sets.calibrator import SizeCalibrator
from betasets.sets.rules import (
    RULES,
    CostRule,
    CoverageCalibrator,
    IntervalCalibrator,
    TopRule,
    get_rule,
)

# The interface, then the rules.
__all__ = ["RULES", "Rule", "get_rule"]
__all__ += ["CostRule", "CoverageCalibrator", "IntervalCalibrator", "SizeCalibrator", "TopRule"]

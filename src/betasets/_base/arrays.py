"""The array types that modules pass to each other, and the validation of common arguments."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Keys = NDArray[np.uint64]


def validate_row_values(name: str, values: ArrayLike, n_rows: int) -> Array:
    """Return the argument `name` as an array with one value per row."""
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = np.array(values, dtype=object)  # Or a number or NaN among strings becomes one.
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one value per row, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(f"The lengths differ: {name} has {len(array)} values for {n_rows} rows.")
    return array


def validate_fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name}={value!r} is invalid: expected a number between 0 and 1.")
    return float(value)


def validate_weights(
    sample_weight: ArrayLike | None, n_rows: int, scale: float | None = None
) -> Floats | None:
    """Return the weights divided by `scale`, which the batches of one sample must share."""
    if sample_weight is None:
        return None
    weights = validate_row_values("sample_weight", sample_weight, n_rows).astype(np.float64)
    if len(invalid := weights[~np.isfinite(weights) | (weights < 0)]):
        raise ValueError(f"sample_weight must be finite and not negative, but holds {invalid[0]}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be positive.")
    return weights / (scale or compute_weight_scale(weights))


def compute_weight_scale(sample_weight: ArrayLike | None) -> float:
    """Return 1, or a power of two if the weights' squares could overflow or underflow."""
    largest = 1 if sample_weight is None else np.asarray(sample_weight, float).max(initial=0)
    is_extreme = 0 < largest < 1e-15 or 1e15 < largest < np.inf
    return float(np.ldexp(0.5, np.frexp(largest)[1])) if is_extreme else 1.0

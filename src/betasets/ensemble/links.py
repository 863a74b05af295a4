"""Logarithms of probabilities that stay finite and strictly increasing at 0 and 1.

Clipping would erase the order among a confident model's small probabilities, and plain logs would
let them dominate every average. So the tails are compressed.
"""

import numpy as np
from scipy.special import expit

from betasets._base.arrays import Floats

_TAIL_SLOPE = 0.01
MIN_PROBABILITY = 5e-324


def compress_tails(logs: Floats, limit: float) -> Floats:
    """Leave values within ±limit unchanged, and let larger ones grow only logarithmically."""
    magnitude = np.abs(logs)
    tail = _TAIL_SLOPE * np.log1p(np.maximum(magnitude - limit, 0))
    return np.copysign(np.minimum(magnitude, limit) + tail, logs)


def compressed_logit(probabilities: Floats) -> Floats:
    """Return finite logits. The last axis is the classes, whose number sets the tails' limit."""
    p = np.asarray(probabilities, dtype=np.float64)
    logits = np.log(np.maximum(p, MIN_PROBABILITY)) - np.log(np.maximum(1 - p, 2.0**-54))
    return compress_tails(logits, _get_logit_limit(p.shape[-1]))


def inverse_compressed_logit(scores: Floats) -> Floats:
    """Invert `compressed_logit`."""
    limit, magnitude = _get_logit_limit(scores.shape[-1]), np.abs(scores)
    tail = np.expm1(np.clip(magnitude - limit, 0, 1) / _TAIL_SLOPE)
    return expit(np.copysign(np.minimum(magnitude, limit) + tail, scores))  # type: ignore[no-any-return]


def _get_logit_limit(n_classes: int) -> float:
    epsilon = min(1e-3, 0.1 / n_classes)
    return float(np.log((1 - epsilon) / epsilon))

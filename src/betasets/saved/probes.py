"""Synthetic rows whose scores are saved with a model, to verify its scores after loading."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from betasets._base.arrays import Floats
from betasets.data.column_types import TEXT
from betasets.data.schema import Schema
from betasets.errors import RSetupError

_N_ROWS = 8
_MAX_NONZEROS = 200
# Above the float32 rounding differences between processors, and too small to change a set.
_RTOL, _ATOL = 1e-4, 1e-5


def make_probe(model: Any) -> dict[str, Any] | None:
    """Return rows and their scores, or None if the estimator accepts none of the candidates."""
    for rows in _generate_candidates(model.schema_):
        try:
            first, second = _score_silently(model, rows), _score_silently(model, rows)
        except RSetupError:
            raise
        except Exception:
            continue
        if len(first) == _N_ROWS and not np.isnan(first).any() and _are_close(first, second):
            return {"rows": rows, "scores": first}
    return None


def find_probe_mismatch(model: Any, probe: dict[str, Any]) -> str | None:
    """Describe how the model's scores now differ from the saved ones, or return None."""
    try:
        scores = _score_silently(model, probe["rows"])
    except RSetupError, MemoryError:
        raise
    except Exception as error:
        return f"scoring fails with {type(error).__name__}: {error}"
    if _are_close(scores, probe["scores"]):
        return None
    if scores.shape != probe["scores"].shape:
        return f"its scores have the shape {scores.shape}, not {probe['scores'].shape}"
    return f"its scores differ by up to {np.nanmax(np.abs(scores - probe['scores'])):.2g}"


def _score_silently(model: Any, rows: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return model.score_rows(rows).scores


def _are_close(first: Floats, second: Floats) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=_RTOL, atol=_ATOL)


def _generate_candidates(schema: Schema) -> Iterator[Any]:
    """Yield varied rows first, then narrower ones for pipelines that take only counts or codes."""
    rng, columns = np.random.default_rng(0), schema.columns
    width = min(schema.n_columns, _MAX_NONZEROS) if schema.form == "sparse" else schema.n_columns
    centers, spreads = np.array([(column.center, column.spread) for column in columns]).T
    for scale, are_integers in ((1.0, False), (0.3, False), (0.5, True), (0.0, True)):
        numbers = centers + scale * spreads * rng.standard_normal((_N_ROWS, width))
        numbers = np.round(numbers) if are_integers else numbers
        if schema.form == "array":
            yield numbers
        elif schema.form == "sparse":
            indices = [np.sort(rng.choice(schema.n_columns, width, replace=False)) for _ in numbers]
            # Many estimators take 32-bit indices only.
            offsets = np.arange(_N_ROWS + 1, dtype=np.int32) * width
            parts = numbers.ravel(), np.concatenate(indices, dtype=np.int32), offsets
            yield sparse.csr_array(parts, shape=(_N_ROWS, schema.n_columns))
        else:
            pairs = zip(columns, numbers.T, strict=True)
            values = [column.type.generate_values(column, drawn) for column, drawn in pairs]
            if len(columns) == 1 and columns[0].type is TEXT:
                yield values[0].tolist()  # A list of documents.
            yield pd.concat(values, axis=1).set_axis([column.name for column in columns], axis=1)

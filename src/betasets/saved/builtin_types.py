"""The types that JSON lacks. Each is stored under a stable tag, as a list of simpler values."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import scipy
from scipy.sparse import csr_array


class Codec(NamedTuple):
    """How the values of one type are split into components, and joined again."""

    # An exact type, or a predicate.
    selector: type | Callable[[Any], bool]
    split: Callable[[Any], list[Any]]
    join: Callable[..., Any]

    def matches_value(self, value: Any) -> bool:
        selector = self.selector
        return type(value) is selector if isinstance(selector, type) else selector(value)


def _split_text(value: Any) -> list[Any]:
    return [str(value)]


def _join_dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _join_sparse(data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


def _split_column(column: Any) -> list[Any]:
    """Return the values and dtype of a Series or an Index."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [column.array, None]
    if isinstance(column.dtype, np.dtype):
        return [column.to_numpy(), str(column.dtype)]
    return [column.to_numpy(dtype=object, na_value=None), str(column.dtype)]


def _split_frame(frame: Any) -> list[Any]:
    """Store the float columns as one array, since there may be thousands of them."""
    is_float = (frame.dtypes == np.float64).to_numpy()
    others = [column for _, column in frame.loc[:, ~is_float].items()]
    return [frame.columns, frame.index, is_float, frame.loc[:, is_float].to_numpy(float), others]


def _join_frame(names: Any, index: Any, is_float: Any, floats: Any, others: list[Any]) -> Any:
    frame = pd.concat([pd.DataFrame(floats, index), *others], axis=1)
    column_order = np.argsort(np.argsort(~is_float, kind="stable"))
    return frame.iloc[:, column_order].set_axis(names, axis=1)


def _join_timestamp(value: Any, zone: str | None) -> Any:
    return pd.Timestamp(value) if zone is None else pd.Timestamp(value, tz="UTC").tz_convert(zone)


def is_distribution(value: Any) -> bool:
    """Return whether `value` is a frozen named scipy distribution, as randomised searches use."""
    if type(value).__name__ not in ("rv_continuous_frozen", "rv_discrete_frozen"):
        return False
    return type(value.dist) is type(getattr(scipy.stats, value.dist.name, None))


def _join_frozen(name: str, args: Any, kwargs: Any) -> Any:
    """Rebuild a frozen distribution by name: its state contains source that scipy would execute."""
    family = getattr(scipy.stats, name)
    if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        raise TypeError(f"scipy.stats.{name} is not a distribution")
    return family(*args, **kwargs)


def _is_spline(value: Any) -> bool:
    # The name is compared first, to avoid importing scipy.interpolate.
    cls = type(value)
    return cls.__name__ == "BSpline" and cls is scipy.interpolate.BSpline and value.axis == 0


def _join_spline(knots: Any, coefficients: Any, degree: int, extrapolate: Any) -> Any:
    if not 0 <= degree < len(knots) - degree - 1 <= len(coefficients):
        raise ValueError(f"a spline's knots do not match its coefficients and degree={degree}")
    # The constructor would reject the equal knots of a constant column.
    return scipy.interpolate.BSpline.construct_fast(knots, coefficients, degree, extrapolate)


# Saved files depend on these tags and on the order of the components. The first match is used.
CODECS = {
    "tuple": Codec(tuple, list, lambda *items: items),
    "dict": Codec(dict, lambda x: [list(x), list(x.values())], _join_dict),
    "float": Codec(float, _split_text, float),
    "range": Codec(range, lambda x: [x.start, x.stop, x.step], range),
    "scalar": Codec(lambda x: isinstance(x, np.generic), lambda x: [np.array(x)], lambda x: x[()]),
    "objects": Codec(
        lambda value: type(value) is np.ndarray and value.dtype == object,
        lambda array: [list(array.shape), array.ravel().tolist()],
        lambda shape, items: np.fromiter(items, dtype=object, count=len(items)).reshape(shape),
    ),
    "sparse": Codec(csr_array, lambda x: [x.data, x.indices, x.indptr, x.shape], _join_sparse),
    "index": Codec(
        lambda value: isinstance(value, pd.Index),
        lambda index: [*_split_column(index), index.name],
        lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    ),
    "series": Codec(
        pd.Series,
        lambda series: [*_split_column(series), series.index, series.name],
        lambda values, dtype, index, name: pd.Series(values, index, dtype, name),
    ),
    "frame": Codec(pd.DataFrame, _split_frame, _join_frame),
    "categorical": Codec(
        pd.Categorical, lambda x: [x.codes, x.categories, x.ordered], pd.Categorical.from_codes
    ),
    "timestamp": Codec(pd.Timestamp, lambda x: [x.to_numpy(), x.tz and str(x.tz)], _join_timestamp),
    "duration": Codec(pd.Timedelta, lambda x: [x.to_timedelta64()], pd.Timedelta),
    "period": Codec(pd.Period, lambda x: [str(x), x.freqstr], pd.Period),
    "interval": Codec(pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "missing": Codec(lambda x: x is pd.NA, lambda _: [], lambda: pd.NA),
    "datetime": Codec(datetime, _split_text, datetime.fromisoformat),
    "date": Codec(date, _split_text, date.fromisoformat),
    "time": Codec(time, _split_text, time.fromisoformat),
    "timedelta": Codec(timedelta, lambda x: [x.days, x.seconds, x.microseconds], timedelta),
    "decimal": Codec(Decimal, _split_text, Decimal),
    "fraction": Codec(Fraction, lambda x: [x.numerator, x.denominator], Fraction),
    "uuid": Codec(UUID, _split_text, UUID),
    "path": Codec(lambda x: isinstance(x, PurePath), _split_text, Path),
    "distribution": Codec(is_distribution, lambda x: [x.dist.name, x.args, x.kwds], _join_frozen),
    "spline": Codec(_is_spline, lambda x: [x.t, x.c, x.k, x.extrapolate], _join_spline),
}


def find_tag(value: Any) -> str | None:
    return next((tag for tag, codec in CODECS.items() if codec.matches_value(value)), None)

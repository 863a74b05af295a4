"""Mixins that give models and results their output formats.

Workers import this module, so it imports pandas and the page only for type checking.
"""

import json
from typing import TYPE_CHECKING, Any, cast

from betasets._base import hooks
from betasets._base.atomic import Destination
from betasets.document.formats import ExportMixin

if TYPE_CHECKING:
    import pandas

    from betasets.document import page

# Aliases are lazy, so `inspect.signature` works without these imports.
type DataFrame = pandas.DataFrame
type Page = page.Page


class SummaryMixin:
    """Adds `summary()` to a model, and displays it in a notebook once the model is fitted."""

    @property
    def is_fitted(self) -> bool:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def summary(self) -> Page:
        """Summarize the fitted model, without running any learner.

        Returns
        -------
        Page
            Sample sizes, thresholds, learner weights and losses, failures and R versions. It
            prints as text, and displays as HTML tables in a notebook.

        Raises
        ------
        NotCalibratedError
            If the model is not fitted.
        """
        return cast(Page, hooks.build_page(self))

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_() if self.is_fitted else None

    def _repr_mimebundle_(self, **options: Any) -> Any:
        # An unfitted estimator keeps scikit-learn's parameter diagram.
        if not self.is_fitted and hasattr(super(), "_repr_mimebundle_"):
            return super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return {"text/plain": repr(self)}


class ReportMixin(ExportMixin):
    """Adds the report formats to a result. A dataclass that inherits it needs `repr=False`."""

    def report(self) -> Page:
        """Build the report.

        Returns
        -------
        Page
            The page from which every output format is rendered.
        """
        return cast(Page, hooks.build_page(self))

    def to_frame(self, table: str | None = None) -> DataFrame:
        """Return the data of one of the report's tables.

        Parameters
        ----------
        table : str, optional
            The table's name. By default, the first table.

        Returns
        -------
        DataFrame
            All its rows, with unformatted values.

        Raises
        ------
        ValueError
            If `table` is unknown.
        """
        return self.report().to_frame(table)

    def _export(self, path: Destination, output_format: str, **options: str | None) -> str | None:
        return self.report()._export(path, output_format, **options)

    def __repr__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def to_records(frame: DataFrame, key: str | None = None) -> list[dict[str, Any]]:
    """Convert rows to JSON-ready dicts, with the index under `key` or its name, and NaN as None."""
    frame = frame.rename_axis(key) if key else frame
    text = frame.reset_index(drop=not any(frame.index.names)).to_json(
        orient="records", double_precision=15, date_format="iso", default_handler=str
    )
    return list(json.loads(text))

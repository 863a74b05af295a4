"""The export methods that a page and a result share. Workers import this module."""

from betasets._base.atomic import Destination


class ExportMixin:
    """Adds `to_html`, `to_latex` and `to_markdown` to a class that implements `_export`."""

    def to_html(
        self, path: Destination = None, *, title: str | None = None, description: str | None = None
    ) -> str | None:
        """Render the report as one self-contained HTML page.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write, atomically.
        title : str, optional
            Plain text that replaces the title.
        description : str, optional
            Plain text below the title. A blank line starts a paragraph.

        Returns
        -------
        str or None
            The text if `path` is None.
        """
        return self._export(path, "html", title=title, description=description)

    def to_latex(
        self,
        path: Destination = None,
        *,
        title: str | None = None,
        description: str | None = None,
        table: str | None = None,
    ) -> str | None:
        """Render the report, or only its tables, for pdflatex.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write, atomically. Figures are written beside it as PDF files.
        title : str, optional
            Plain text that replaces the title.
        description : str, optional
            Plain text below the title. A blank line starts a paragraph.
        table : str, optional
            A table name, or "all", to render only tables. They need booktabs and longtable.

        Returns
        -------
        str or None
            The text if `path` is None, without figures.

        Raises
        ------
        ValueError
            If `table` is unknown, or is combined with `title` or `description`.
        """
        return self._export(path, "latex", title=title, description=description, table=table)

    def to_markdown(
        self,
        path: Destination = None,
        *,
        title: str | None = None,
        description: str | None = None,
        table: str | None = None,
    ) -> str | None:
        """Render the report, or only its tables, as Markdown.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write, atomically. Figures are written beside it as PNG files.
        title : str, optional
            Plain text that replaces the title.
        description : str, optional
            Plain text below the title. A blank line starts a paragraph.
        table : str, optional
            A table name, or "all", to render only tables and no figures.

        Returns
        -------
        str or None
            The text if `path` is None, without figures.

        Raises
        ------
        ValueError
            If `table` is unknown, or is combined with `title` or `description`.
        """
        return self._export(path, "markdown", title=title, description=description, table=table)

    def _export(self, path: Destination, output_format: str, **options: str | None) -> str | None:
        """Render as "html", "latex" or "markdown", with the keyword options of that method."""
        raise NotImplementedError

"""A page's plot, drawn only on export, and the colours and axis helpers that plots share."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from betasets.document.escape import escape_plot_text, render_template

if TYPE_CHECKING:
    import matplotlib.axes

# An alias is lazy, so `inspect.signature` works without importing matplotlib.
type Axes = matplotlib.axes.Axes

BLUE, ORANGE, GREY = "#1f5fa8", "#c8600f", "#6b7280"

# In inches. On a phone, a wider plot scrolls instead of shrinking.
DEFAULT_WIDTH = 5.4
_NO_DATE_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    # The browser renders the text, so labels in any script appear.
    "svg.fonttype": "none",
    "svg.hashsalt": "betasets",
    # Journals reject Type 3 fonts.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Plot:
    """A figure of a page.

    Parameters
    ----------
    draw : callable
        Draws on the matplotlib axes that it is given. It is called on each export.
    caption : str
        Plain text below the figure.
    size : tuple of float, default=(5.4, 3.0)
        Width and height in inches.
    panels : int, default=1
        The number of axes, side by side. If it is above 1, `draw` gets an array of them.

    Examples
    --------
    >>> Plot(lambda ax: ax.plot([1, 2]), "A line").to_html().startswith("<figure>")
    True
    """

    draw: Callable[[Any], object]
    caption: str
    size: tuple[float, float] = (DEFAULT_WIDTH, 3.0)
    panels: int = 1

    def to_image(self, kind: str, creator: str | None = None) -> bytes:
        """Render the figure as an image file.

        Parameters
        ----------
        kind : {"svg", "png", "pdf"}
            The image format.
        creator : str, optional
            The "Creator" field of the file's metadata.

        Returns
        -------
        bytes
            The file's content. It holds no date, so it is reproducible.
        """
        import matplotlib.style
        from matplotlib.figure import Figure

        image = io.BytesIO()
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            figure = Figure(figsize=self.size, layout="constrained")
            self.draw(figure.subplots(1, self.panels))
            metadata = {"Creator": creator, **_NO_DATE_METADATA[kind]}
            figure.savefig(image, format=kind, dpi=200, metadata=metadata)
        return image.getvalue()

    def to_html(self) -> str:
        """Render the figure as HTML.

        Returns
        -------
        str
            A `<figure>` element with an embedded SVG image.
        """
        image = base64.b64encode(self.to_image("svg")).decode()
        is_wide = self.size[0] > DEFAULT_WIDTH
        return render_template("plot.html", plot=self, image=image, is_wide=is_wide)


def create_axes() -> Axes:
    """Create the axes of a new pyplot figure."""
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def set_row_labels(ax: Axes, names: Collection[Any]) -> None:
    """Label the y positions 0, 1, ... from the top down."""
    ax.set_yticks(range(len(names)), [escape_plot_text(name, 30) for name in names], usetex=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def set_percent_ticks(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{round(100 * value, 8):zg}%".replace("-", "−"))


def set_log_xscale(ax: Axes) -> None:
    """Use a log x axis, with ticks at 1, 2, 5, 10, or at powers of ten if its range is wide."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = ax.xaxis.get_data_interval()
    ax.set_xscale("log")
    if high <= 2000 * low:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def compute_plot_height(n_rows: int, max_rows: float = math.inf) -> float:
    """Return the inches that `n_rows` labeled rows need, or a fixed height above `max_rows`."""
    return 3.0 if n_rows > max_rows else 1.1 + 0.2 * n_rows

"""Escape plain text for HTML, LaTeX, Markdown and matplotlib."""

import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a row's closing \\, these would be parsed as its options.
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "Ĝ": r"\ensuremath{\hat{G}}",
}
# Symbols that pdfLaTeX supports only in math mode.
_MATH_SYMBOLS = {
    "−": "-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "≠": r"\neq",
    "∞": r"\infty",
    "√": r"\surd",
    "∈": r"\in",
    "∉": r"\notin",
    "∅": r"\emptyset",
    "λ": r"\lambda",
    "Λ": r"\Lambda",
    **{
        letter: "\\" + unicodedata.name(letter).split()[-1].lower()
        for letter in "αβγδεζηθικμνξπρστυφχψω"
    },
    **{letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΥΦΨΩ"},
}
_MATH_ESCAPES = {symbol: rf"\ensuremath{{{code}}}" for symbol, code in _MATH_SYMBOLS.items()}
_LATEX_TRANSLATION = str.maketrans(_LATEX_ESCAPES | _MATH_ESCAPES)


def to_single_line(text: object) -> str:
    """Replace each run of line breaks and other control characters by a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", str(text))


def escape_latex(text: object) -> str:
    r"""Escape text for LaTeX.

    >>> print(escape_latex("a_b & 5%"))
    a\_b \& 5\%
    """
    escaped = unicodedata.normalize("NFC", to_single_line(text)).translate(_LATEX_TRANSLATION)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Prevents ligatures.


def estimate_latex_width(text: str) -> int:
    """Bound the width in characters: pdfLaTeX prints an unsupported letter as [U+0416]."""
    return len(text) + 7 * len(re.findall(r"[^\x00-\u03ff\u2000-\u22ff]", text))


def escape_markdown(text: object) -> str:
    r"""Escape text for a Markdown cell or sentence.

    >>> print(escape_markdown("<b> | $x$"))
    \<b\> \| \$x\$
    """
    return re.sub(r"([\\`*_\[\]<>|$&~#^@])", r"\\\1", to_single_line(text))


def escape_markdown_block(text: object) -> str:
    r"""Escape a heading or paragraph, whose prefix could also start a list or a thematic break.

    >>> print(escape_markdown_block("1. a {.b}"), escape_markdown_block("--- c"))
    1\. a \{.b\} \-\-\- c
    """
    escaped = re.sub(r"[{}]|-(?=-)|(?<=-)-", r"\\\g<0>", escape_markdown(text).strip())
    return re.sub(r"^(\w+(?=[.)](?: |$))|(?=[-+:%(]))", r"\1\\", escaped)


def escape_plot_text(text: object, max_length: int | None = None) -> str:
    r"""Escape text for matplotlib, and elide its middle if it is longer than `max_length`.

    >>> print(escape_plot_text("$x$"), escape_plot_text("Quercus x hispanica", max_length=9))
    \$x\$ Quer…nica
    """
    line = to_single_line(text)
    if max_length is not None and len(line) > max_length:
        line = f"{line[: max_length // 2]}…{line[-((max_length - 1) // 2) :]}"
    return line.replace("$", r"\$")


def render_template(name: str, **context: object) -> str:
    """Render an HTML template, with every value in `context` autoescaped."""
    return _load_environment().get_template(name).render(**context)


@cache
def _load_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("betasets.document"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

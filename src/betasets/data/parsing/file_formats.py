"""The value formats of one file, and the subset of them that a model stores."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from betasets._base.arrays import Array
from betasets.data.parsing.date_formats import DEFAULT_YEARS_FROM, parse_dates
from betasets.readers.normalization import NameMatcher
from betasets.readers.number_formats import parse_numbers
from betasets.readers.options import MISSING_MARKERS, logger
from betasets.readers.source import TableSource

type Parser = Callable[[pa.Array, str], Array]
# The options that resolve an ambiguous format, each with its two choices.
FORMAT_CHOICES = {"decimal": (".", ","), "dates": ("dmy", "mdy")}
_PARSERS: dict[str, Parser] = {"decimal": parse_numbers, "dates": parse_dates}


class FileFormats:
    """The formats of one file's values. A format detected in one chunk applies to later ones.

    `training` is `to_dict()` of the training file, if this file is read for a fitted model. It
    resolves only the formats that are ambiguous in this file.
    """

    def __init__(self, source: TableSource, training: Mapping[str, Any] | None = None) -> None:
        self.source, self.options = source, source.options
        self.is_for_model = training is not None
        self.training = training or {}
        self.na = [*self.training.get("na", ()), *self.options.na]
        self._keep_na = self.options.keep_na or self.training.get("keep_na", False)
        self.missing_markers = ["", *self.na, *(() if self._keep_na else MISSING_MARKERS)]
        # A model of format 1 has no such key, and was read with the default.
        stored_year = self.training.get("years_from", DEFAULT_YEARS_FROM) if training else None
        self.years_from: int | None = self.options.years_from or stored_year
        # By option, then by column: the detected choice.
        self.choices: dict[str, dict[str, str]] = {option: {} for option in FORMAT_CHOICES}
        # By column: whether its numbers have a percent sign, and whether they are codes.
        self.is_percent: dict[str, bool] = {}
        self.is_coded: dict[str, bool] = {}
        # The columns that changed between 35% and 0.35 since training.
        self.rescaled_columns: set[str] = set()
        # By column: the training levels, and some of the values that are none of them.
        self.level_matchers: dict[str, NameMatcher[object]] = {}
        self.unseen_levels: dict[str, dict[str, None]] = defaultdict(dict)
        self._logged: set[tuple[str, str]] = set()
        self._detected: dict[str, str | None] = {}

    def to_dict(self) -> dict[str, object]:
        """Return the formats that a model stores."""
        stored = {
            "na": self.na,
            "keep_na": self._keep_na,
            "encoding": self.options.encoding,
            "years_from": self.years_from,
            "percent": [name for name, is_percent in self.is_percent.items() if is_percent],
            "codebooks": {name: asdict(book) for name, book in self.source.codebooks.items()},
        }
        for option, by_column in self.choices.items():
            choices = {*by_column.values(), getattr(self.options, option)} - {None}
            if len(choices) == 1:
                stored[option] = choices.pop()
        return stored

    def log_once(self, column_name: str, topic: str, message: str) -> None:
        if (column_name, topic) not in self._logged:
            self._logged.add((column_name, topic))
            logger.info(message)

    @cached_property
    def has_decimal_point(self) -> bool:
        """Whether the decimal mark is known to be a point."""
        if decimal_mark := self.options.decimal or self._detect_choice("decimal"):
            return decimal_mark == "."
        separator = self.source.separator
        return separator == "," or (separator != ";" and self.training.get("decimal") != ",")

    def get_default_choice(self, option: str) -> str | None:
        """Return the choice for an ambiguous column: the other columns', or else training's."""
        if detected := self._detect_choice(option):
            return detected
        if choice := self.training.get(option):
            setting = self.options.format_option(option, choice)
            message = f"{self.source.location} is read with {setting}, as the training file was."
            self.log_once("", option, message)
        return choice

    def _detect_choice(self, option: str) -> str | None:
        """Return the choice that some cells of the first rows need, if none needs the other."""
        if option not in self._detected:
            texts, choices = pa.array(self.source.sample_texts, pa.string()), FORMAT_CHOICES[option]
            first, second = (pd.notna(_PARSERS[option](texts, choice)) for choice in choices)
            needs_first, needs_second = (first & ~second).any(), (second & ~first).any()
            choice = choices[0] if needs_first else choices[1]
            self._detected[option] = None if needs_first == needs_second else choice
        return self._detected[option]

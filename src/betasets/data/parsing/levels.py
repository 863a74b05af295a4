"""Cells as the levels of a category, as class labels, or as the names of groups."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Array
from betasets._base.formatting import format_count, format_level, format_value, format_values
from betasets.data.parsing.cells import Cells, cast_to_text, parse_codes
from betasets.data.parsing.date_formats import map_distinct
from betasets.errors import emit_warning
from betasets.readers.normalization import NameMatcher, normalize_text, normalize_value
from betasets.readers.options import TableError, TableWarning

# A case variant this rare is a typing error. A more frequent one may be a distinct level.
_MAX_TYPO_SHARE = 0.1
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


def parse_strings(cells: Cells) -> Array:
    """Return normalized strings, or None if missing. A declared level is a value, even NA."""
    declared = set(cells.levels) - {"", *cells.formats.na}
    texts = cells.get_texts(set(cells.formats.missing_markers) - declared)
    return map_distinct(texts, normalize_text)


def parse_groups(cells: Cells) -> Array:
    groups = map_distinct(cells.get_texts(), normalize_text)
    cells.reject_cells(pd.isna(groups), "names no group. Every row needs one")
    return groups


def parse_labels(cells: Cells) -> pd.Series:
    """Return labels as they are written. Plain integers are cast, so that 2 sorts before 10."""
    strings = merge_case_variants(cells, is_label=True)
    if not cells.levels:
        return cast_plain_integers(strings)
    labels = build_categorical(cells, strings).cat.remove_unused_categories()
    names = np.array([format_level(label) for label in labels.cat.categories], dtype=object)
    return labels.cat.rename_categories(cast_plain_integers(names).tolist())


def build_categorical(cells: Cells, strings: Array) -> pd.Series:
    """Use the file's declared levels, less those that were merged or that mean missing."""
    # Parquet keeps the order of text levels only.
    levels = cells.levels if cells.is_text else pd.Index(cells.levels).sort_values().tolist()
    names = map(normalize_text, cast_to_text(pa.array(levels, cells.array.type)).to_pylist())
    dropped = {"", *cells.options.na} | (set(parse_strings(cells)) - set(strings))
    kept = {name: level for name, level in zip(names, levels, strict=True) if name not in dropped}
    index = pd.Index(list(kept))
    values = pd.Categorical.from_codes(index.get_indexer(strings), index, cells.is_ordered)
    return pd.Series(values if cells.is_text else values.rename_categories(kept))


def cast_plain_integers(strings: Array) -> pd.Series:
    """Return integers if every string is a plain one, and otherwise the strings."""
    is_missing = pd.isna(strings)
    if is_missing.all() or not all(map(_PLAIN_INTEGER.fullmatch, set(strings[~is_missing]))):
        return to_series(strings)
    if is_missing.any():
        return pd.Series([None if text is None else int(text) for text in strings], dtype="Int64")
    return pd.Series(strings.astype(np.int64))


def to_series(strings: Array) -> pd.Series:
    return pd.Series(np.where(pd.isna(strings), np.nan, strings)).infer_objects()


def merge_case_variants(cells: Cells, is_label: bool = False) -> Array:
    """Return the strings, with a rare variant such as `oak` among `Oak` merged into the rest."""
    strings, case = parse_strings(cells), cells.options.case
    counts = pd.Series(strings, dtype=object).value_counts()
    is_free_text = len(counts) > max(20, len(strings) // 2)
    if case == "keep" or (is_free_text and not is_label):
        return strings
    variants = defaultdict(list)
    for text in counts.index:
        variants[normalize_value(text)].append(text)
    merged = {rare: frequent for frequent, *others in variants.values() for rare in others}
    if not merged:
        return strings
    if case is None:
        merge, keep = (cells.options.format_option("case", choice) for choice in ("merge", "keep"))
        for rare, frequent in merged.items():
            is_single_typo = counts[rare] == 1 and counts[frequent] > 2
            if counts[rare] > _MAX_TYPO_SHARE * counts[frequent] and not is_single_typo:
                raise TableError(
                    f"{cells.location}: {format_value(frequent)} is on "
                    f"{format_count(counts[frequent], 'row')} and {format_value(rare)} on "
                    f"{counts[rare]:,}, first on row {cells.row_numbers[strings == rare][0]:,}. "
                    f"Pass {merge} if they are the same, or {keep}."
                )
        changes = f"read {format_values(list(merged))} as {format_values(list(merged.values()))}"
        emit_warning(f"{cells.location}: {changes}. {keep} keeps them apart.", TableWarning)
    return np.array([merged.get(text, text) for text in strings], dtype=object)


def match_levels(cells: Cells, known: NameMatcher[object]) -> Array:
    """Return each cell as the `known` level that it matches, if any. NA may be a level."""
    markers = cells.formats.missing_markers
    texts = cells.get_texts(text for text in markers if not text or known.find_match(text) != text)
    codebook, training_codebook = cells.codebook, cells.training_codebook
    translations: dict[str, str] = {}
    if training_codebook is not None and not cells.levels:
        texts = pc.if_else(training_codebook.is_missing_code(parse_codes(texts)), None, texts)
        labels = _get_value_labels(cells, texts, training_codebook.labels)
        distinct = texts.drop_null().unique().to_pylist()
        translations = {text: labels.get(_normalize_code(text), text) for text in distinct}
    elif training_codebook is None and cells.levels and codebook is not None:
        # A model that was trained on bare codes knows those, even if they look like labels.
        n_codes = sum(known.find_match(code) is not None for code in codebook.labels)
        if n_codes > sum(known.find_match(label) is not None for label in codebook.labels.values()):
            translations = {label: code for code, label in codebook.labels.items()}

    def match_level(text: str) -> object:
        name = translations.get(text, text)
        level = known.find_match(name)
        if level is None and name.isdecimal():
            level = known.find_match(name.zfill(2))  # A worksheet's 07 is the number 7.
        return normalize_text(text) if level is None else level

    return map_distinct(texts, match_level)


def _get_value_labels(cells: Cells, texts: pa.Array, labels: dict[str, str]) -> dict[str, str]:
    """Return the training file's value labels by code if `texts` are codes, and otherwise none."""
    labels = {normalize_value(code): label for code, label in labels.items()}
    names = {normalize_value(label) for label in labels.values()}
    ambiguous = {code for code in names & set(labels) if normalize_value(labels[code]) != code}
    if not ambiguous:
        return labels
    if cells.name not in cells.formats.is_coded:
        keys = map_distinct(texts, _normalize_code)
        distinct = set(keys) - {None}
        if (distinct <= set(labels)) != (distinct <= names):
            cells.formats.is_coded[cells.name] = distinct <= set(labels)
        elif distinct & ambiguous:
            problem = "is both a code and a value label of the training file"
            hint = "Pass these rows in that file's format, which distinguishes the two"
            cells.reject_cells(np.isin(keys, list(ambiguous)), f"{problem}. {hint}")
    return labels if cells.formats.is_coded.get(cells.name) else {}


def _normalize_code(text: str) -> str:
    """SPSS exports the code 1 as 1.00, or as 1,00."""
    return normalize_value(re.sub(r"(?<=\d)[.,]0+$", "", text))

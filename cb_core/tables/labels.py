"""A column of labels as action indices."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cb_core.arrays import FloatArray, IntArray
from cb_core.labels import format_label, normalize_label
from cb_core.numerals import parse_number
from cb_core.tables.cells import factorize_cells
from cb_core.tables.columns import format_names, is_identifier_name

MAX_LABEL_COUNT = 10_000
SMALL_LABEL_COUNT = 20  # up to this many distinct values are plausible classes, however rare
SUMMARY_LABEL_COUNT = 12

# One word whose case a person would not type: "aB3x" and "xKcd", unlike "Plan2" and "SMS".
_GENERATED_ID = re.compile(r"(?=.*[a-z])(?=.*[A-Za-z0-9][A-Z])[A-Za-z0-9_+/=-]+")
_TYPED_MIXED_CASE = re.compile(r"(?:[A-Z]?[a-z]{2,}+[_-]?|[A-Z]++[_-])+[A-Z]?\d*")


class Labels(NamedTuple):
    codes: IntArray  # each row's index into `names`, or -1 for an empty cell
    names: list[str]
    merged: dict[str, str]  # the name that stands for each alternative spelling

    def format_summary(self) -> str:
        summary = format_names(self.names, SUMMARY_LABEL_COUNT)
        merges = [f"{spelling!r} as {name!r}" for spelling, name in self.merged.items()]
        return f"{summary} (read {', '.join(merges)})" if merges else summary


def parse_labels(column: pd.Series, case_sensitive: bool = False) -> Labels:
    """Read labels as they are written, sorted by value if all are numbers, else alphabetically.

    Spellings with the same `normalize_label` are one label, named by the most frequent of them,
    unless they look like generated ids.

    >>> parse_labels(pd.Series(["push", "none", "Push", None, "push"]))
    Labels(codes=array([ 1,  0,  1, -1,  1]), names=['none', 'push'], merged={'Push': 'push'})
    """
    codes, spellings = factorize_cells(column)
    counts = _count_codes(codes, spellings)
    labels = merge_spellings(counts, case_sensitive or is_identifier_name(column.name))
    return labels._replace(codes=np.append(labels.codes, -1)[codes])


def count_spellings(column: pd.Series) -> dict[str, int]:
    """Return the number of rows of each distinct text."""
    return _count_codes(*factorize_cells(column))


def _count_codes(codes: IntArray, spellings: list[str]) -> dict[str, int]:
    return dict(zip(spellings, np.bincount(codes[codes >= 0]).tolist(), strict=True))


def match_spellings(spellings: list[str], labels: list[str]) -> dict[str, int]:
    """Return the index of the label that each typed spelling stands for, if there is just one."""
    indices = {label: index for index, label in enumerate(labels)}
    matches = {text: indices[text] for text in spellings if text in indices}
    for group in _group_spellings(dict.fromkeys([*labels, *spellings], 1), case_sensitive=False):
        if len(found := [indices[text] for text in group if text in indices]) == 1:
            matches |= dict.fromkeys(group, found[0])
    return matches


def merge_spellings(counts: Mapping[str, int], case_sensitive: bool = False) -> Labels:
    """Return the labels of spellings with these row counts; `codes` has one for each spelling."""
    groups = _group_spellings(counts, case_sensitive)
    renamed = {spelling: group[0] for group in groups for spelling in group}
    names = sort_labels(group[0] for group in groups)
    indices = {name: index for index, name in enumerate(names)}
    codes = np.array([indices[renamed[spelling]] for spelling in counts], np.int64)
    merged = {spelling: name for spelling, name in sorted(renamed.items()) if spelling != name}
    if all(format_label(name).lstrip("-").isdecimal() for name in names):
        names = [format_label(name) for name in names]  # integers, exported from a float column
    return Labels(codes, names, merged)


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Sort by value if all labels are numbers, and otherwise alphabetically."""
    names = sorted(labels)
    values = _parse_numeric_labels(names)
    return names if values is None else [names[i] for i in np.argsort(values, kind="stable")]


def _group_spellings(counts: Mapping[str, int], case_sensitive: bool) -> list[list[str]]:
    """Return the spellings of each label, the most frequent first."""
    generated_keys = {normalize_label(text) for text in counts if _is_generated_id(text)}
    case_sensitive |= 2 * len(generated_keys) > len(set(map(normalize_label, counts)))
    groups = defaultdict(list)
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        key = normalize_label(spelling)
        is_exact = case_sensitive or key in generated_keys
        groups[format_label(spelling) if is_exact else key].append(spelling)
    return list(groups.values())


def _is_generated_id(text: str) -> bool:
    return bool(_GENERATED_ID.fullmatch(text)) and not _TYPED_MIXED_CASE.fullmatch(text)


def check_label_cardinality(column: pd.Series, labels: Labels, role: str) -> None:
    """Reject a column that is empty, continuous or an identifier. `role` is for the message."""
    label_count = len(labels.names)
    if label_count == 0:
        raise ValueError(f"the {role} column {column.name!r} is empty")
    values = _parse_numeric_labels(labels.names)
    singleton_fraction = float(np.mean(np.bincount(labels.codes[labels.codes >= 0]) == 1))
    has_many_labels = label_count > SMALL_LABEL_COUNT
    if values is None:
        is_invalid = has_many_labels and singleton_fraction > 0.5
    elif (values % 1).any():
        is_invalid = singleton_fraction > (0.05 if has_many_labels else 0.5) and label_count > 2
    elif values[0] in (0, 1) and values[-1] < 1.5 * label_count:  # class indices, or row numbers
        is_invalid = has_many_labels and singleton_fraction > 0.9
    else:  # the tails of a measurement have values that occur once
        is_invalid = has_many_labels and singleton_fraction > (0.05 if label_count > 100 else 0.3)
    if is_invalid or label_count > MAX_LABEL_COUNT:
        description = "like an identifier or free text" if values is None else "continuous"
        raise ValueError(
            f"the {role} column {column.name!r} looks {description}: it has {label_count:,} "
            f"distinct values in {len(labels.codes):,} rows; choose another {role} column, or bin "
            "this one"
        )


def _parse_numeric_labels(names: list[str]) -> FloatArray | None:
    """Return the labels' values, or None unless every label is a finite number."""
    values = []
    for name in names:
        value = parse_number(name, allow_unit=False)
        value = parse_number(name, ",", allow_unit=False) if value is None else value
        if value is None or not math.isfinite(value):
            return None
        values.append(value)
    return np.array(values)

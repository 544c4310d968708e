"""The leaves of a tree policy as rules that a person can read."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cb_agents.logs.log import Log
from cb_agents.policies.tree import Pruning
from cb_core.arrays import BoolArray, FloatArray, IntArray

MIN_CATEGORY_COVERAGE = 0.9  # of the rows; a column whose categories reach it needs no words

Bounds = dict[int, tuple[float, float]]  # by feature: low < value <= high


class Leaf(NamedTuple):
    bounds: Bounds
    action: int

    def select_rows(self, features: FloatArray) -> BoolArray:
        is_selected = np.ones(len(features), bool)
        for feature, (low, high) in self.bounds.items():
            is_selected &= (low < features[:, feature]) & (features[:, feature] <= high)
        return is_selected


class FeatureName(NamedTuple):
    """An encoded feature: a column, and the category, word or missing value that it indicates."""

    column: str
    relation: str = ""
    value: str = ""


NEGATIONS = {"=": "is not", "has": "lacks", "is": "is not"}
_INDICATOR_SUFFIX = re.compile(r"(=)(.*)| (has|is) (.+)", re.DOTALL)


def parse_feature_name(name: str, input_names: Sequence[str]) -> FeatureName:
    """Split the name of an encoded feature; `input_names` are the columns."""
    for column in sorted(input_names, key=len, reverse=True):
        if name == column:
            break
        if name.startswith(column) and (match := _INDICATOR_SUFFIX.fullmatch(name, len(column))):
            return FeatureName(column, match[1] or match[3], match[2] or match[4] or "")
    return FeatureName(name)


def iterate_leaves(tree: Pruning, node: int = 0, bounds: Bounds | None = None) -> Iterator[Leaf]:
    bounds, policies = bounds or {}, tree.policies
    if not tree.is_split[node]:
        yield Leaf(bounds, int(tree.actions[node]))
        return
    feature, threshold = int(policies.split_features[node]), float(policies.thresholds[node])
    low, high = bounds.get(feature, (-math.inf, math.inf))
    for side, ends in enumerate([(low, min(high, threshold)), (max(low, threshold), high)]):
        if ends[0] < ends[1]:
            yield from iterate_leaves(
                tree, policies.children[node] + side, bounds | {feature: ends}
            )


def format_conditions(
    bounds: Bounds, names: Sequence[FeatureName], is_binary: BoolArray | None
) -> list[str]:
    """Return one condition for each feature. `is_binary` marks those that are only 0 or 1."""
    equal_columns = {
        names[feature].column
        for feature, (low, _) in bounds.items()
        if names[feature].relation == "=" and low >= 0
    }
    conditions: list[str] = []
    exclusions: dict[str, int] = {}  # the index of each column's condition that lists categories
    for feature, (low, high) in bounds.items():
        column, relation, value = names[feature]
        if relation and low >= 0:
            conditions.append(f"{column} {relation.replace('=', 'is')} {value}")
        elif relation == "=" and column in exclusions:
            conditions[exclusions[column]] += f" or {value}"
        elif relation:
            if relation != "=" or column not in equal_columns:
                exclusions |= {column: len(conditions)} if relation == "=" else {}
                conditions.append(f"{column} {NEGATIONS[relation]} {value}")
        elif is_binary is not None and is_binary[feature]:
            conditions.append(f"{column} = {int(low >= 0)}")
        elif high == math.inf:
            conditions.append(f"{column} > {low:.12g}")
        else:
            conditions.append(f"{low:.12g} < " * (low > -math.inf) + f"{column} ≤ {high:.12g}")
    return conditions


def find_readable_features(log: Log, features: FloatArray, names: list[str]) -> IntArray:
    """Return the features that a rule may use.

    Those are not hashed, not the id of a cluster, and not words of a column of categories.
    """
    encoder = log.encoding.dense_encoder
    input_names = [] if encoder is None else encoder.input_names
    parsed = [parse_feature_name(name, input_names) for name in names]
    coverages = dict.fromkeys(input_names, 0.0)
    for name, mean in zip(parsed, features.mean(axis=0), strict=True):
        if name.relation == "=":
            coverages[name.column] += mean
    return np.flatnonzero(
        [
            name.column != log.cluster_name
            and (name.column in coverages or not name.column.startswith("hash "))
            and (name.relation != "has" or coverages[name.column] < MIN_CATEGORY_COVERAGE)
            for name in parsed
        ]
    )

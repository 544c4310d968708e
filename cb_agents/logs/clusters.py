"""Clusters: groups of rows, such as one user's, that are not independent of each other."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.logs.digests import Digests, mix_bits
from cb_agents.logs.raw_rows import is_data_frame
from cb_core.arrays import FloatArray, IntArray
from cb_core.inputs import ContextBatch
from cb_core.labels import format_id

DETECT_CLUSTERS = "auto"
CLUSTER_NAME_PATTERN = re.compile(
    r"(?:.*[\W_]|.*[a-z](?=[A-Z]))?(?i:(?:user|customer|visitor|account|subject)"
    r"(?P<id>[\W_]?(?:id|uuid|key|hash|number))?)"
)
MIN_CLUSTER_COUNT = 20  # fewer values of a column such as "customer" are kinds, not ids
SHARED_ACTION_Z_SCORE = 4  # standard errors by which a cluster's actions agree more than expected


def hash_clusters(ids: ArrayLike | Iterable[object]) -> Digests:
    """Return a digest of each id. A row whose id is missing is a cluster of its own."""
    import pandas as pd

    codes, distinct_ids = pd.factorize(ids if hasattr(ids, "dtype") else pd.Series(ids, dtype="O"))
    texts = np.array([*map(format_id, distinct_ids.tolist()), ""], object)
    digests = pd.util.hash_array(texts, categorize=False)
    return mix_bits(np.where(codes < 0, np.arange(len(codes), dtype=np.uint64), digests[codes]))


def find_cluster_column(contexts: ContextBatch) -> tuple[str, Digests] | None:
    """Return the name and the digests of a repeating id of users, if the contexts have one.

    Of several, the coarsest is chosen that has enough values for a variance estimate.
    """
    choices = []
    for name, column in _iterate_id_columns(contexts):
        if any(isinstance(value, list | dict | set | np.ndarray) for value in column):
            continue
        digests, match = hash_clusters(column), CLUSTER_NAME_PATTERN.fullmatch(name)
        _, sizes = np.unique(digests, return_counts=True)
        count = len(sizes)
        is_id = count > 1 if match and match["id"] else np.sum(sizes > 1) >= MIN_CLUSTER_COUNT
        if is_id and count < len(digests):
            rank = count < MIN_CLUSTER_COUNT, abs(count - MIN_CLUSTER_COUNT)
            choices.append((rank, name, digests))
    return min(choices, key=lambda choice: choice[:2])[1:] if choices else None


def _iterate_id_columns(contexts: Any) -> Iterable[tuple[str, Any]]:
    if is_data_frame(contexts):
        return (item for item in contexts.items() if CLUSTER_NAME_PATTERN.fullmatch(item[0]))
    if not isinstance(contexts, list):
        return ()
    records = [context if isinstance(context, Mapping) else {} for context in contexts]
    names = [name for name in set().union(*records) if CLUSTER_NAME_PATTERN.fullmatch(str(name))]
    return ((name, get_id_column(contexts, name)) for name in names)


def get_id_column(contexts: ContextBatch, name: str) -> list[object]:
    """Return the value of `name` in each of a list of contexts; of an object, its "id"."""
    rows = contexts if isinstance(contexts, list) else []
    return [_get_id(row.get(name)) if isinstance(row, Mapping) else None for row in rows]


def split_id_column(contexts: Any, name: str) -> tuple[ContextBatch, ContextBatch | None]:
    """Return the contexts without the column `name`, and that column alone if it has scalars."""
    if is_data_frame(contexts) and name in contexts:
        return contexts.drop(columns=name), contexts[[name]]
    if not isinstance(contexts, list) or not all(
        isinstance(row, Mapping) and not isinstance(row.get(name), Mapping) for row in contexts
    ):
        return contexts, None
    others = [{key: value for key, value in row.items() if key != name} for row in contexts]
    return others, [{name: row.get(name)} for row in contexts]


def _get_id(value: object) -> object:
    return value.get("id") if isinstance(value, Mapping) else value


def find_independent_rows(
    clusters: Digests | None, actions: IntArray, propensities: FloatArray
) -> IntArray:
    """Return rows whose actions were drawn independently: all, or else the first of each cluster.

    If each row's action is drawn anew, the weight 1/propensity of a row that repeats its cluster's
    previous action averages at most 1. It is higher if whole clusters were randomized.
    """
    if clusters is None:
        return np.arange(len(actions))
    order = np.argsort(clusters, kind="stable")
    is_repeat = clusters[order[1:]] == clusters[order[:-1]]
    rows, previous_rows = order[1:][is_repeat], order[:-1][is_repeat]
    excess = (actions[rows] == actions[previous_rows]) / propensities[rows].clip(1e-50) - 1
    if excess.sum() <= SHARED_ACTION_Z_SCORE * math.sqrt(excess @ excess):
        return np.arange(len(actions))
    return np.sort(order[np.append(True, ~is_repeat)])

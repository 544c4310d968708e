"""Explanations of a learned policy: its rules, its segments and the columns that matter."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from cb_agents.logs.clusters import split_id_column
from cb_agents.logs.log import Log
from cb_agents.logs.raw_rows import is_data_frame, take_rows
from cb_agents.offline import rules
from cb_agents.offline.estimators import PolicyEvaluator
from cb_agents.offline.findings import Importance, Rule, Segment
from cb_agents.offline.learned_policies import ClassPolicy, GreedyPolicy, LearnedPolicy
from cb_agents.offline.learners import MAX_TREE_ACTIONS
from cb_agents.offline.rule_trees import RuleTreeFitter, select_thresholds
from cb_agents.offline.target_policies import AnyPolicy
from cb_agents.policies.tree import Pruning
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import Array, ContextBatch
from cb_core.labels import format_id

MAX_RULE_ROWS = 10_000
MAX_PERMUTED_ROWS, MAX_PERMUTED_CELLS = 5000, 2**17  # the latter of rows × actions
MAX_PERMUTED_COLUMNS = 100
IMPORTANCE_Z_SCORE = 2.5  # standard errors by which shuffling must raise the squared error
MAX_SEGMENT_COUNT = 6  # of one column; further categories are combined
NUMERIC_SEGMENT_COUNT = 4
MISSING_SEGMENT, OTHER_SEGMENT = "missing", "all others"


def name_choices(log: Log, actions: IntArray) -> Array | None:
    """Return the label or the candidate's id of each row's action; None if there are no ids."""
    if log.candidates is None:
        return np.array(log.labels, object)[actions]
    if log.get_candidate_ids(0) is None:
        return None
    return np.array(list(map(str, log.candidates.pool.ids)), object)[
        log.get_candidate_codes(actions)
    ]


def extract_rules(policy: LearnedPolicy, log: Log, choices: Array) -> tuple[list[Rule], float]:
    """Return a tree's own rules, or rules fitted to `choices`; and how many of those they match."""
    log, choices, encoder = log[:MAX_RULE_ROWS], choices[:MAX_RULE_ROWS], log.encoding.dense_encoder
    if encoder is None or len(set(choices)) == 1:
        return [], 1.0
    features = log.contexts.take(np.argsort(log.encoding.column_order), axis=1)
    if isinstance(policy, ClassPolicy) and isinstance(policy.rule, Pruning):
        tree, labels = policy.rule, log.labels
    else:
        labels = [label for label, _ in Counter(choices.tolist()).most_common(MAX_TREE_ACTIONS)]
        scores = 1.0 * (choices[:, None] == np.array(labels, object))
        columns = rules.find_readable_features(log, features, encoder.feature_names)
        if len(columns) == 0:
            return [], 1.0
        tree = RuleTreeFitter(features, scores, columns).fit_tree(
            np.arange(len(labels)), len(labels)
        )
    names = [rules.parse_feature_name(name, encoder.input_names) for name in encoder.feature_names]
    is_binary, found, agreement = ((features == 0) | (features == 1)).all(axis=0), [], 0.0
    for leaf in rules.iterate_leaves(tree):
        rows, label = leaf.select_rows(features), labels[leaf.action]
        found.append(
            Rule(rules.format_conditions(leaf.bounds, names, is_binary), label, rows.mean())
        )
        agreement += np.mean(rows & (choices == label))
    return sorted(found, key=lambda rule: -rule.share), agreement


def list_columns(contexts: ContextBatch) -> dict[str, Any]:
    """Return the values of each column of raw contexts. Sparse contexts and text have none."""
    if is_data_frame(contexts):
        return {name: column.to_numpy() for name, column in contexts.items()}  # type: ignore[union-attr]
    if isinstance(contexts, np.ndarray):
        columns = (
            {f"x{index}": column for index, column in enumerate(contexts.T)}
            if contexts.ndim > 1
            else {}
        )
        return {"context": contexts} if contexts.ndim == 1 else columns
    if not isinstance(contexts, list) or not all(isinstance(row, Mapping) for row in contexts):
        return {}
    names = sorted(set().union(*contexts), key=str)[:MAX_PERMUTED_COLUMNS]
    return {name: [row.get(name) for row in contexts] for name in names}


def _replace_column(contexts: Any, name: str, values: Any) -> ContextBatch:
    if is_data_frame(contexts):
        return contexts.assign(**{name: values})
    if isinstance(contexts, list):
        return [{**row, name: value} for row, value in zip(contexts, values, strict=True)]
    if contexts.ndim == 1:
        return values
    contexts = contexts.copy()
    contexts[:, int(name.removeprefix("x"))] = values
    return contexts


def measure_importances(policy: LearnedPolicy, greedy: GreedyPolicy, log: Log) -> list[Importance]:
    """Return each column's permutation importance (Breiman, 2001), the highest first.

    Args:
        greedy: the greedy policy of the reward model.
        log: shuffled rows that neither policy was fitted on.
    """
    log = log[: min(MAX_PERMUTED_ROWS, MAX_PERMUTED_CELLS // log.n_actions + 1)]
    contexts, order = log.raw_contexts, np.roll(np.arange(len(log)), 1)
    contexts = split_id_column(contexts, name)[0] if (name := log.encoding.id_name) else contexts
    columns = list_columns(contexts)
    names = sorted(columns, key=lambda name: name not in policy.required_names)[
        :MAX_PERMUTED_COLUMNS
    ]

    def apply_models(batch: ContextBatch) -> tuple[IntArray, FloatArray]:
        actions = policy.probabilities_batch(batch, log.candidates).argmax(axis=1)
        predictions = greedy.predict_rewards(batch, log.candidates, log.n_actions)
        return actions, (predictions[np.arange(len(log)), log.actions] - log.rewards) ** 2

    actions, errors = apply_models(contexts)
    ranked = []
    for name in names:
        permuted = apply_models(_replace_column(contexts, name, take_rows(columns[name], order)))
        share, increases = float(np.mean(permuted[0] != actions)), permuted[1] - errors
        z_score = increases.sum() / (np.linalg.norm(increases) or 1)
        increase = increases.sum() / (errors.sum() or 1) if z_score > IMPORTANCE_Z_SCORE else 0.0
        ranked.append(((share, increase, z_score), Importance(name, share, float(increase))))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def create_segments(
    values: Array | list[object],
    choices: Array | None,
    evaluator: PolicyEvaluator | None,
    policies: tuple[AnyPolicy, AnyPolicy] | None,
) -> list[Segment]:
    """Split the evaluator's rows by `values`. `policies` are a policy and its baseline."""
    import pandas as pd

    with pd.option_context("mode.string_storage", "python"):  # Arrow rejects lone surrogates
        masks = _split_values(values)
    lifts = (
        evaluator.estimate_segments(*policies, list(masks.values()))
        if evaluator and policies
        else [None] * len(masks)
    )
    return [
        Segment(
            name,
            float(rows.mean()),
            {}
            if choices is None
            else pd.Series(choices[rows], dtype=object).value_counts(normalize=True).to_dict(),
            lift,
        )
        for (name, rows), lift in zip(masks.items(), lifts, strict=True)
    ]


def _split_values(values: Array | list[object]) -> dict[str, BoolArray]:
    """Return the rows of each frequent value, or of each quartile of numbers with many values."""
    import pandas as pd

    column = pd.Series(values).infer_objects()
    is_missing = column.isna().to_numpy()
    if column.dtype.kind in "iuf" and column.nunique() > MAX_SEGMENT_COUNT:
        numbers = column.to_numpy(np.float64)
        thresholds = select_thresholds(numbers[~is_missing])
        shares = np.searchsorted(np.sort(numbers[~is_missing]), thresholds, "right") / np.sum(
            ~is_missing
        )
        targets = np.arange(1, NUMERIC_SEGMENT_COUNT) / NUMERIC_SEGMENT_COUNT
        edges = [
            -np.inf,
            *np.unique(thresholds[np.abs(shares[:, None] - targets).argmin(axis=0)]),
            np.inf,
        ]
        masks = {
            _format_range(low, high): (low < numbers) & (numbers <= high)
            for low, high in itertools.pairwise(edges)
        }
    else:
        texts = column.map(format_id).mask(is_missing)
        frequent = texts.value_counts().index[:MAX_SEGMENT_COUNT]
        masks = {text: (texts == text).to_numpy(bool) for text in sorted(frequent)}
        masks[OTHER_SEGMENT] = ~(texts.isin(frequent).to_numpy() | is_missing)
    return {
        name: rows for name, rows in (masks | {MISSING_SEGMENT: is_missing}).items() if rows.any()
    }


def _format_range(low: float, high: float) -> str:
    if low == -np.inf:
        return f"up to {high:.12g}"
    return f"over {low:.12g}" + (f", up to {high:.12g}" if high < np.inf else "")

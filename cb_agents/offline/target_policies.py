"""Adapters from every form of a target policy to its distributions over a log's actions."""

import copy
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.interface.agent import Agent
from cb_agents.logs.log import Log
from cb_agents.logs.raw_rows import is_data_frame
from cb_agents.offline.learned_policies import LearnedPolicy
from cb_agents.policies.policy import Policy, convert_to_distributions, validate_distributions
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.features import count_rows, split_rows, validate_candidates
from cb_core.labels import normalize_label
from cb_core.validation import format_value, validate_index, validate_real_array

# Maps a slice of a log to rows × actions. A row sums to less than 1 if the policy has an action
# that the log does not have.
TargetPolicy = Callable[[Log], FloatArray]


class ActionMatcher:
    """Finds the index of an action that a policy gives by label or by index."""

    def __init__(self, labels: Iterable[Any]) -> None:
        self.labels = list(labels)
        self.indices = {
            normalize_label(label): index
            for index, label in enumerate(self.labels)
            if label is not None
        }
        # With the labels 1, 2, 3, an integer can only be read one way.
        self._accepts_indices = all(
            self.indices.get(str(index), index) == index for index in range(len(self.labels))
        )

    def find_index(self, name: str, action: Any) -> int:
        index = self.indices.get(normalize_label(action))
        if index is not None:
            return index
        is_number = isinstance(action, numbers.Real | np.bool_)
        if is_number and self._accepts_indices:
            return validate_index(name, action + 0, len(self.labels))
        raise ValueError(
            f"{name} is {format_value(action)}, which is not among the log's actions, "
            f"{format_value(self.labels)}"
        )


def is_per_row_array(policy: Any) -> bool:
    return not callable(policy) and not isinstance(policy, str | Mapping) and np.ndim(policy) > 0


def validate_per_row_array(name: str, policy: Any, log: Log) -> IntArray | FloatArray:
    """Return an action index, or a distribution, for each row of the log."""
    if is_data_frame(policy) and log.has_named_actions:
        matcher, distributions = ActionMatcher(log.labels), np.zeros((len(policy), log.n_actions))
        for label, column in policy.items():
            distributions[:, matcher.find_index(f"a column of {name}", label)] = column
        policy = distributions
    array = np.asarray(policy)
    if array.shape not in ((len(log),), (len(log), log.n_actions)):
        raise ValueError(
            f"{name} must be callable, or give an action or a distribution for each of the "
            f"{len(log):,} rows, not have shape {array.shape}"
        )
    if array.ndim == 2:
        return validate_distributions(name, array, 2)
    actions = array.tolist()
    if log.candidates is not None:
        pairs = zip(actions, log.candidates, strict=True)
        return np.array([_find_candidate(f"an entry of {name}", *pair) for pair in pairs])
    matcher = ActionMatcher(log.labels)
    indices = {key: matcher.find_index(f"an entry of {name}", key) for key in set(actions)}
    return np.array([indices[action] for action in actions], np.int64)


def find_training_rows(policy: Any, log: Log) -> BoolArray:
    """Return which rows of the log the policy was fitted or warm-started on."""
    if hasattr(policy, "find_training_rows"):
        return policy.find_training_rows(log.row_digests)
    return np.zeros(len(log), bool)


def find_absent_labels(policy: Any, log: Log) -> list[str]:
    """Return the policy's action labels that the log does not have."""
    labels = policy.labels if isinstance(policy, Agent | LearnedPolicy) else None
    indices = ActionMatcher(log.labels).indices if log.has_named_actions else None
    if labels is None or indices is None:
        return []
    return [label for label in labels if label and normalize_label(label) not in indices]


def adapt_policy(name: str, policy: Any, log: Log) -> TargetPolicy:
    """Accept an agent, a policy, a callable, one action or a mapping from action to probability."""
    if isinstance(policy, Agent | LearnedPolicy):
        return _adapt_batch_policy(name, policy, log)
    if isinstance(policy, Policy) and log.candidates is None:
        return _adapt_class_member(name, policy, log)
    function = getattr(policy, "probabilities", policy)
    if callable(function):
        return _adapt_callable(f"the answer of {name}", function, log)
    if not isinstance(policy, str | numbers.Real | np.bool_ | Mapping):
        raise TypeError(
            f"{name} must be an agent, a callable, an action, or an array with an entry for each "
            f"row, not {format_value(policy)}"
        )
    if log.candidates is None:
        distribution = _convert_answers(name, [policy], ActionMatcher(log.labels))
        return lambda rows: distribution.repeat(len(rows), axis=0)
    if not isinstance(policy, str):
        distribution = np.arange(log.n_actions) == validate_index(name, policy, log.n_actions)
        return lambda rows: np.tile(1.0 * distribution, (len(rows), 1))
    return _adapt_candidate_id(name, policy, log)


def _match_actions(name: str, policy: Any, log: Log) -> IntArray:
    """Return the policy's index of each action of the log, or -1 where it has none."""
    labels = getattr(policy, "labels", None)
    if labels is not None and log.has_named_actions:
        indices = ActionMatcher(labels).indices
        matches = np.array([indices.get(normalize_label(label), -1) for label in log.labels])
        if matches.max() < 0:
            raise ValueError(
                f"{name} has the actions {format_value(labels)}, none of which is among the "
                f"log's, {format_value(log.labels)}"
            )
        return matches
    if labels is not None:  # the log's indices may be labels of the policy, or its indices
        matcher = ActionMatcher(labels)
        if any(label in matcher.indices for label in log.labels):
            return np.array([matcher.indices.get(label, -1) for label in log.labels])
    action_count = policy.n_actions
    if action_count == log.n_actions:
        return np.arange(action_count)
    if set(log.labels) <= set(map(str, range(action_count or 0))):  # some were never taken
        return np.array(list(map(int, log.labels)))
    raise ValueError(
        f"{name} has {action_count} actions, but the log has {log.n_actions}: "
        f"{format_value(log.labels)}; give the log's n_actions if some were never taken"
    )


def _select_actions(distributions: FloatArray, matches: IntArray) -> FloatArray:
    return distributions[:, matches] * (matches >= 0)


def _adapt_class_member(name: str, policy: Policy, log: Log) -> TargetPolicy:
    policies = policy.policies
    matches = _match_actions(name, policies, log)
    reads_names = policy.context_encoder is not None or policies.feature_encoder is not None

    def compute_distributions(rows: Log) -> FloatArray:
        advice = policy.advise_batch(rows.raw_contexts if reads_names else rows.contexts)
        return _select_actions(convert_to_distributions(advice, policies.n_actions), matches)

    return compute_distributions


def _adapt_batch_policy(name: str, policy: Agent | LearnedPolicy, log: Log) -> TargetPolicy:
    reads_table = bool(policy.input_names) and log.is_table
    if reads_table:
        _check_columns(name, policy.input_names or [], log)
    # A policy without fixed actions gets the log's labels as its candidates.
    has_fixed_actions = log.candidates is None and policy.n_actions is not None
    matches = _match_actions(name, policy, log) if has_fixed_actions else None

    def compute_distributions(rows: Log) -> FloatArray:
        contexts = rows.get_table() if reads_table else rows.raw_contexts
        if matches is None:
            return _compute_candidate_distributions(policy, contexts, rows)
        masks = None
        if rows.masks is not None:
            masks = np.zeros((len(rows), policy.n_actions or 0), bool)
            masks[:, matches[matches >= 0]] = rows.masks[:, matches >= 0]
        return _select_actions(policy.probabilities_batch(contexts, mask=masks), matches)

    return compute_distributions


def _compute_candidate_distributions(policy: Any, contexts: Any, rows: Log) -> FloatArray:
    candidates = [rows.labels] * len(rows) if rows.candidates is None else rows.candidates
    masks: Any = rows.masks
    if masks is not None and isinstance(candidates, list):
        masks = [mask[: count_rows(entry)] for mask, entry in zip(masks, candidates, strict=True)]
    distributions = policy.probabilities_batch(contexts, actions=candidates, mask=masks)
    return np.pad(distributions, [(0, 0), (0, rows.n_actions - distributions.shape[1])])


def _check_columns(name: str, input_names: list[str], log: Log) -> None:
    columns = set(log[:1].get_table().columns)
    for input_name in input_names:
        container_name = re.split(r"[.\[]", input_name)[0]  # of a dict's or a list's element
        if input_name not in columns and container_name not in columns:
            raise ValueError(
                f"{name} reads the feature {input_name!r}, which is not among the log's columns, "
                f"{format_value(sorted(columns))}; add that column, with empty cells if unknown"
            )


def _adapt_callable(name: str, function: Callable[..., Any], log: Log) -> TargetPolicy:
    matcher = ActionMatcher(log.labels)

    def compute_distributions(rows: Log) -> FloatArray:
        contexts = _list_contexts(rows)
        if rows.candidates is None:
            return _convert_answers(name, list(map(function, contexts)), matcher)
        distributions = np.zeros((len(rows), rows.n_actions))
        for index, (context, entry) in enumerate(zip(contexts, rows.candidates, strict=True)):
            slots = np.arange(count_rows(entry))
            if isinstance(entry, np.ndarray) and rows.masks is not None:  # hide the padding
                slots = slots[rows.masks[index, : len(slots)]]
                entry = entry[slots]
            answer = function(context, entry)
            distributions[index, slots] = _convert_candidate_answer(name, answer, entry)
        return distributions

    return compute_distributions


def _list_contexts(rows: Log) -> list[Any]:
    """Return copies of the contexts, which a callable may modify."""
    raw_contexts = rows.raw_contexts
    if rows.is_table:
        return rows.get_table().to_dict("records")
    if isinstance(raw_contexts, np.ndarray) and raw_contexts.ndim == 1:
        return raw_contexts.tolist()
    return list(map(copy.copy, split_rows(raw_contexts)))


def _convert_answers(name: str, answers: list[Any], matcher: ActionMatcher) -> FloatArray:
    """Convert actions, sequences of probabilities, and mappings from action to probability."""
    action_count = len(matcher.labels)
    distributions = np.zeros((len(answers), action_count))
    indices: dict[Any, int] = {}
    for distribution, answer in zip(distributions, answers, strict=True):
        if isinstance(answer, Action):
            answer = answer.id
        if isinstance(answer, str | numbers.Real | np.bool_):
            if answer not in indices:
                indices[answer] = matcher.find_index(name, answer)
            distribution[indices[answer]] = 1
        elif hasattr(answer, "items"):
            for action, probability in answer.items():
                if probability != 0:
                    distribution[matcher.find_index(name, action)] += probability
        else:
            distribution[:] = _convert_sequence(name, answer, action_count)
    return validate_distributions(name, distributions, 2)


def _convert_sequence(name: str, answer: Any, action_count: int) -> FloatArray:
    if np.shape(answer) == (action_count,) and (action_count > 1 or answer[0]):
        return validate_real_array(name, answer)
    if np.size(answer) == 1:
        return 1.0 * (np.arange(action_count) == validate_index(name, answer, action_count))
    raise ValueError(
        f"{name} must be an action or {action_count} probabilities, not {format_value(answer)}"
    )


def _get_candidate_ids(entry: Any) -> list[str]:
    return list(map(str, validate_candidates(entry).ids or ()))


def _find_candidate(name: str, answer: Any, entry: Any) -> int:
    """Return the index of a candidate that is given by index, or by its id as a string."""
    if not isinstance(answer, str):
        return validate_index(name, answer, count_rows(entry))
    ids = _get_candidate_ids(entry)
    if answer not in ids:
        raise ValueError(
            f"{name} is {answer!r}, which is not among the row's candidates, {format_value(ids)}"
        )
    return ids.index(answer)


def _convert_candidate_answer(name: str, answer: Any, entry: Any) -> FloatArray:
    answer = _find_candidate(name, answer, entry) if isinstance(answer, str) else answer
    return validate_distributions(name, _convert_sequence(name, answer, count_rows(entry)), 1)


def _adapt_candidate_id(name: str, candidate_id: str, log: Log) -> TargetPolicy:
    if not any(candidate_id in _get_candidate_ids(entry) for entry in log.candidates):
        raise ValueError(f"{name} is {candidate_id!r}, which is not the id of any candidate")

    def compute_distributions(rows: Log) -> FloatArray:
        distributions = np.zeros((len(rows), rows.n_actions))
        for distribution, ids in zip(
            distributions, map(_get_candidate_ids, rows.candidates), strict=True
        ):
            if candidate_id in ids:
                distribution[ids.index(candidate_id)] = 1
        return distributions

    return compute_distributions

"""Adapters from every form of a slate policy to its slates and probabilities on a log."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cb_agents.algorithms.slates import SlateAgent
from cb_agents.interface.action import Action
from cb_agents.interface.matching import find_action
from cb_agents.logs.candidate_pool import count_candidates
from cb_agents.logs.log import Log
from cb_agents.logs.slate_log import SlateLog
from cb_agents.logs.slate_parsing import NO_ACTION, find_repeated, is_sequence
from cb_agents.offline.target_policies import find_fixed_action, list_contexts, match_actions
from cb_agents.offline.variant_evaluator import list_agent_contexts
from cb_core.arrays import FloatArray, IntArray
from cb_core.labels import format_id
from cb_core.validation import format_value, validate_index


class TargetSlates(NamedTuple):
    """What a policy does in each row of a log, as rows × positions.

    Attributes:
        actions: its slate, or a sample of it; -1 for an action that the row does not have.
        conditionals: its probability of the logged action, given the earlier logged ones.
        marginals: its probability of the logged action, whatever the other positions show.
        inclusions: its probability of the logged action at any position.
    """

    actions: IntArray
    conditionals: FloatArray
    marginals: FloatArray
    inclusions: FloatArray


def apply_slate_policy(name: str, policy: object, log: SlateLog, order: IntArray) -> TargetSlates:
    """Accept a `SlateAgent`, a callable that returns a slate, one slate, or one for each row.

    Args:
        order: the index of each row of `log` in a policy that has a slate for each row.
    """
    if isinstance(policy, SlateAgent):
        return _apply_agent(name, policy, log)
    if callable(policy):
        actions = _find_slates(f"the slate of {name}", _call_policy(policy, log.rounds), log)
    elif not is_sequence(policy) or len(policy) == 0:
        raise TypeError(
            f"{name} must be a SlateAgent, a list of {log.slate_size} actions or a callable that "
            f"returns one, since the log has slates, not {format_value(policy)}"
        )
    elif is_per_row(policy):
        slates = policy if isinstance(policy, list | tuple) else np.asarray(policy).tolist()
        if len(slates) != len(log):
            raise ValueError(f"{name} has {len(slates):,} slates, but the log has {len(log):,}")
        actions = _find_slates(f"a slate of {name}", [slates[row] for row in order.tolist()], log)
    else:
        actions = _find_fixed_slate(name, list(policy), log)
    matches = 1.0 * (log.is_logged & (actions == log.actions))
    is_shared = find_repeated(np.hstack([actions, log.actions]))[:, log.slate_size :]
    return TargetSlates(actions, matches, matches, is_shared.astype(float))


def is_per_row(policy: object) -> bool:
    """Return whether `policy` is a list of slates, as opposed to one slate."""
    if getattr(policy, "ndim", 1) == 2:
        return True
    return is_sequence(policy) and is_sequence(next(iter(policy), None))


def _call_policy(function: Callable[..., object], rounds: Log) -> Iterator[object]:
    for row, context in enumerate(list_contexts(rounds)):
        if rounds.candidates is None:
            yield function(context)
        else:
            yield function(context, rounds.candidates[row])


def _list_items(name: str, slate: object, length: int, slate_size: int) -> Sequence[object]:
    """Return the items for a row with `length` positions."""
    if not is_sequence(slate) or not length <= len(slate) <= slate_size:
        raise ValueError(
            f"{name} must be a list of {length} actions, one for each position, not "
            f"{format_value(slate)}"
        )
    return list(slate)[:length]


def _get_id(item: object) -> object:
    return item.id if isinstance(item, Action) else item


def _find_slates(name: str, slates: Iterator[object] | list[object], log: SlateLog) -> IntArray:
    rounds, actions = log.rounds, np.full(log.actions.shape, NO_ACTION)
    lengths = log.is_filled.sum(axis=1).tolist()
    counts = None if rounds.candidates is None else count_candidates(rounds.candidates).tolist()
    find_label = functools.cache(
        lambda item: find_fixed_action(f"an action in {name}", item, rounds.labels)
    )
    for row, slate in enumerate(slates):
        items = _list_items(name, slate, lengths[row], log.slate_size)
        if counts is None:
            indices = [find_label(_get_id(item)) for item in items]
        else:
            ids = rounds.get_candidate_ids(row)
            indices = [find_action(item, ids, counts[row], f"in {name}, action") for item in items]
        if len(set(indices)) < len(indices):
            raise ValueError(f"{name} repeats an action: {format_value(slate)}")
        actions[row, : len(indices)] = indices
    return actions


def _find_fixed_slate(name: str, slate: list[object], log: SlateLog) -> IntArray:
    """Return the indices of one slate's items. A row need not offer all of them."""
    rounds = log.rounds
    items = _list_items(name, slate, log.slate_size, log.slate_size)
    if rounds.candidates is None:
        first_full_row = int(log.is_filled[:, -1].argmax())
        return np.where(
            log.is_filled, _find_slates(name, [slate], log[[first_full_row]]), NO_ACTION
        )
    keys = [format_id(_get_id(item)) for item in items]
    actions = np.full(log.actions.shape, NO_ACTION)
    for row in range(len(log)):
        indices = {
            format_id(key): index for index, key in enumerate(rounds.get_candidate_ids(row) or ())
        }
        actions[row] = [indices.get(key, NO_ACTION) for key in keys]
    is_unknown = (actions == NO_ACTION).all(axis=0)
    if is_unknown.all() and not any(isinstance(item, str) for item in items):  # they are indices
        actions[:] = [
            validate_index(f"each action of {name}", item, rounds.n_actions) for item in items
        ]
        actions[actions >= count_candidates(rounds.candidates)[:, None]] = NO_ACTION
    elif is_unknown.any():
        raise ValueError(
            f"{name} has {format_value(items[is_unknown.argmax()])}, which is not the id of any "
            "candidate"
        )
    if find_repeated(actions).any():
        raise ValueError(f"{name} repeats an action: {format_value(slate)}")
    return np.where(log.is_filled, actions, NO_ACTION)


def _apply_agent(name: str, agent: SlateAgent, log: SlateLog) -> TargetSlates:
    rounds, agent = log.rounds, agent.copy_with_seed(0)
    if agent.slate_size != log.slate_size and not _can_truncate(agent, log):
        raise ValueError(
            f"{name} has slate_size={agent.slate_size}, but the log has {log.slate_size} positions"
        )
    has_fixed_actions = rounds.candidates is None and agent.n_actions is not None
    width = agent.n_actions if has_fixed_actions and agent.n_actions else rounds.n_actions
    agent_indices = (
        match_actions(name, agent.agent, rounds) if has_fixed_actions else np.arange(width)
    )
    is_known = agent_indices >= 0
    log_indices = np.full(width, NO_ACTION)
    log_indices[agent_indices[is_known]] = np.flatnonzero(is_known)
    target = TargetSlates(np.full(log.actions.shape, NO_ACTION), *np.zeros((3, *log.actions.shape)))
    counts = None if rounds.candidates is None else count_candidates(rounds.candidates)
    is_logged = log.is_logged
    for row, context in enumerate(list_agent_contexts(agent, rounds)):
        offered = (
            None
            if has_fixed_actions
            else rounds.labels
            if counts is None
            else rounds.candidates[row]
        )
        mask = None
        if rounds.masks is not None:
            mask = rounds.masks[row, log_indices] & (log_indices >= 0)
            mask = mask if counts is None else mask[: counts[row]]
        slate = agent.act(context, offered, mask)[: log.slate_size]
        target.actions[row, : len(slate)] = log_indices[list(slate)]
        positions = np.flatnonzero(is_logged[row, : len(slate)])
        logged = agent_indices[log.actions[row, positions]]
        if log.marginal_probabilities is not None:
            marginals = agent.probabilities(context, offered, mask)
            target.marginals[row, positions] = marginals[positions, logged] * (logged >= 0)
            target.inclusions[row, positions] = marginals[:, logged].sum(axis=0) * (logged >= 0)
        prefix = logged[np.logical_and.accumulate(logged >= 0)]
        if log.slate_probabilities is not None and len(prefix):
            conditionals = agent.slate_probabilities(context, prefix, offered, mask)
            target.conditionals[row, : len(prefix)] = conditionals
    return target


def _can_truncate(agent: SlateAgent, log: SlateLog) -> bool:
    """Return whether the agent has more positions than the log, but no actions to fill them."""
    return agent.slate_size > log.slate_size >= log.rounds.count_available_actions().max()

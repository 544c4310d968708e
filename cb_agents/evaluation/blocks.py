"""Played rounds in blocks, and their assembly from single steps."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env
from cb_core.arrays import BoolArray, FloatArray
from cb_core.inputs import Array
from cb_core.rounds import NO_ROWS
from cb_core.validation import (
    validate_finite_array,
    validate_index,
    validate_indices,
    validate_number,
)
from cb_envs.rounds import Contexts, Observation, Rounds, concatenate_blocks

Value = TypeVar("Value")
EnvAction = int | Array  # an index, a slate's indices, or an array with one continuous action
# The observation, the agent's action, that action as the environment got it, the reward and `info`.
Step = tuple[Observation, object, EnvAction, float, dict[str, ArrayLike]]


class PlayedRounds(NamedTuple):
    """Consecutive rounds with the agent's decisions, one per row. `Run` describes most fields."""

    contexts: Contexts
    actions: Array
    rewards: FloatArray  # of the selected actions
    probabilities: FloatArray
    all_rewards: FloatArray | None
    mean_rewards: FloatArray | None
    candidates: FloatArray | None = None
    masks: BoolArray | None = None
    pseudo_regrets: FloatArray | None = None  # in place of `mean_rewards`
    decisions: Array | None = None
    feedback: FloatArray | None = None


def create_action_validator(env: Env, name: str) -> Callable[[Any], EnvAction]:
    """Return a function that converts an agent's action to one of `env`, or raises an error."""
    action_count = env_adapter.get_action_count(env)
    if env_adapter.get_action_bounds(env):
        return functools.partial(_validate_continuous_action, name)
    validate = validate_index if env_adapter.has_discrete_actions(env) else validate_indices
    return functools.partial(validate, name, size=action_count)


def _validate_continuous_action(name: str, action: object) -> FloatArray:
    return np.array([validate_number(name, action)])


def copy_if_mutable(value: Value) -> Value:
    """Copy a value that the environment may reuse or the agent may modify."""
    if isinstance(value, dict):
        return {key: copy_if_mutable(item) for key, item in value.items()}  # type: ignore[return-value]
    return value.copy() if isinstance(value, np.ndarray | list) else value  # type: ignore[return-value]


def stack_steps(steps: Sequence[Step], action_count: int | None) -> PlayedRounds:
    """Validate steps and stack them. `action_count` is None for slates and continuous actions."""
    observations, decisions, env_actions, rewards, infos = zip(*steps, strict=True)
    contexts, candidates, masks = _stack_observations(observations)
    rounds = PlayedRounds(
        contexts,
        np.array(env_actions),
        validate_finite_array("the environment's rewards", rewards, 1),
        np.array([getattr(action, "probability", math.nan) for action in decisions]),
        stack_info(infos, "rewards", 2, action_count),
        None if action_count is None else stack_info(infos, "mean_rewards", 2, action_count),
        candidates,
        masks,
    )
    if action_count is not None:
        return rounds
    position_rewards = stack_info(infos, "position_rewards", 2)
    return rounds._replace(
        actions=rounds.actions[:, 0] if rounds.actions.dtype.kind == "f" else rounds.actions,
        pseudo_regrets=stack_info(infos, "pseudo_regret", 1),
        decisions=np.fromiter(decisions, object, len(steps)),
        feedback=rounds.rewards if position_rewards is None else position_rewards,
    )


def _stack_observations(
    observations: Sequence[Observation],
) -> tuple[Contexts, FloatArray | None, BoolArray | None]:
    """Return the contexts, the candidates' features and the masks."""
    if hasattr(observations[0], "raw_context"):
        return _stack_raw_contexts([item.raw_context for item in observations]), None, None
    if not isinstance(observations[0], dict):
        contexts = np.array(observations)
        if contexts.ndim == 2:
            contexts = validate_finite_array("contexts", contexts, 2)
        return contexts, None, None
    columns = {key: [observation[key] for observation in observations] for key in observations[0]}
    return (
        _stack_observations(columns["context"])[0],
        validate_finite_array("action_features", columns["action_features"], 3),
        np.array(columns["action_mask"], bool),
    )


def _stack_raw_contexts(contexts: list[object]) -> Contexts:
    """Convert strings, dicts or sparse rows to the batch type of the environment's own blocks."""
    import pandas as pd

    if isinstance(contexts[0], str):
        return pd.Series(contexts)
    return pd.DataFrame(contexts) if isinstance(contexts[0], dict) else concatenate_column(contexts)


def stack_info(
    infos: Sequence[dict[str, ArrayLike]], key: str, ndim: int, action_count: int | None = None
) -> FloatArray | None:
    """Return `info[key]` by round, or None if a round lacks it."""
    if any(info.get(key) is None for info in infos):
        return None
    matrix = validate_finite_array(f'info["{key}"]', [info[key] for info in infos], ndim)
    if action_count is not None and matrix.shape[1] != action_count:
        raise ValueError(
            f'info["{key}"] has {matrix.shape[1]} entries; expected one for each of the '
            f"{action_count} actions"
        )
    return matrix


def concatenate_column(batches: Sequence[Contexts]) -> Contexts:
    """Concatenate arrays, pandas objects or sparse matrices by rows. Nones give None."""
    return concatenate_blocks([Rounds(batch, NO_ROWS) for batch in batches]).contexts

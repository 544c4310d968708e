"""The conformance checks that every built-in environment passes, for use on your own."""

import copy
import pickle
import warnings
from collections.abc import Callable
from typing import NamedTuple, cast

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import env_checker

from cb_core.inputs import Array
from cb_envs.base import BanditEnv, Info
from cb_envs.rounds import Observation

ROUND_COUNT = 300  # spans several blocks


class Step(NamedTuple):
    observation: Observation
    action: int | Array
    reward: float
    info: Info


def check_env(env: str | gym.Env) -> None:
    """Raise AssertionError, with the likely cause, unless `env` is a valid contextual bandit.

    Args:
        env: an id or an environment.

    >>> check_env("cb/Tabular-v0")
    """
    unwrapped_env = (gym.make(env) if isinstance(env, str) else env).unwrapped
    for check in CHECKS:
        check(cast(BanditEnv, copy.deepcopy(unwrapped_env)))  # any other has its members too


def assert_true(condition: object, message: str) -> None:
    """Like `assert`, but also under `python -O`."""
    if not condition:
        raise AssertionError(message)


def assert_raises(function: Callable[..., object], *arguments: object, message: str) -> None:
    """Assert that `function(*arguments)` raises ValueError or TypeError."""
    try:
        function(*arguments)
    except (ValueError, TypeError):
        return
    raise AssertionError(message)


def check_seed_determinism(env: BanditEnv) -> None:
    assert_true(
        _are_equal(_play_rounds(env, 1, ROUND_COUNT), _play_rounds(env, 1, ROUND_COUNT)),
        "one seed gave different rounds: take all randomness from the rng argument of draw()",
    )


def check_gymnasium_api(env: BanditEnv) -> None:
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        env_checker.check_env(env, skip_render_check=env.spec is None)
    messages = [str(record.message) for record in records]
    assert_true(not messages, f"Gymnasium's checker warns: {messages}")


def check_rewards(env: BanditEnv) -> None:
    for observation, action, reward, info in _play_rounds(env, 0, ROUND_COUNT):
        if observation not in env.observation_space:
            raise AssertionError(f"{observation} is outside the observation space")
        if not isinstance(env.action_space, spaces.Discrete):
            assert_true(
                reward == info.get("reward") and info.get("pseudo_regret", -1) >= 0,
                'info["reward"] must equal the reward, and info["pseudo_regret"] be at least 0',
            )
            continue
        assert_true("rewards" in info, 'info["rewards"] must contain the reward of every action')
        rewards = np.asarray(info["rewards"])
        assert_true(
            rewards.shape == (env.action_space.n,),
            f'info["rewards"] has shape {rewards.shape}; expected ({env.action_space.n},)',
        )
        assert_true(((rewards >= 0) & (rewards <= 1)).all(), "rewards must be in [0, 1]")
        assert_true(reward == rewards[action], 'the reward must equal info["rewards"][action]')


def check_action_masks(env: BanditEnv) -> None:
    if "action_mask" not in getattr(env.observation_space, "spaces", ()):
        return
    assert_true(hasattr(env, "action_masks"), "an environment with candidates needs action_masks()")
    for round_index in range(_limit_round_count(env, ROUND_COUNT)):
        observation, _ = env.reset(seed=None if round_index else 5)
        mask = np.asarray(observation["action_mask"], bool)
        assert_true(mask.any(), "every round needs at least one available candidate")
        assert_true(
            np.array_equal(env.action_masks(), np.tile(mask, env.action_space.shape or 1)),
            'action_masks() must equal observation["action_mask"]',
        )
        *_, info = env.step(_create_action(env.action_space, int(mask.argmax())))
        assert_true(not np.asarray(info["rewards"])[~mask].any(), "a masked action must pay 0")


def check_repeated_reset(env: BanditEnv) -> None:
    observation, _ = env.reset(seed=0)
    assert_true(
        _are_equal(observation, env.reset()[0]), "a second reset() must return the same round"
    )


def check_copies(env: BanditEnv) -> None:
    _play_rounds(env, 2)
    env_copies = copy.deepcopy(env), pickle.loads(cloudpickle.dumps(env))
    expected = _play_rounds(env, None)
    for env_copy in env_copies:
        assert_true(
            _are_equal(_play_rounds(env_copy, None), expected),
            "a copy must continue with the same rounds as the original",
        )


def check_invalid_actions(env: BanditEnv) -> None:
    expected = _play_rounds(env, 3)
    env.reset(seed=3)
    actions: list[object] = [-1, np.nan, None, "0", 2**40]
    if isinstance(env.action_space, spaces.Discrete):
        actions += env.action_space.n, 0.5
    for action in actions:
        assert_raises(env.step, action, message=f"step({action!r}) must raise ValueError")
    assert_true(
        _are_equal(_play_rounds(env, None), expected), "a rejected action must not change the state"
    )


def check_blocks_match_steps(env: BanditEnv) -> None:
    if not isinstance(env, BanditEnv) or env.kind == "adaptive":
        return
    steps = _play_rounds(env, 4, ROUND_COUNT)
    env.reset(seed=4)
    blocks = [env.rounds(len(rows)) for rows in np.array_split(range(len(steps)), 7) if len(rows)]
    observations = [row for block in blocks for row in env.create_observations(block)]
    rewards = [row for block in blocks for row in block.rewards]
    assert_true(
        _are_equal(observations, [step.observation for step in steps])
        and _are_equal(rewards, [step.info["rewards"] for step in steps]),
        "rounds(n) must return the rounds that step() plays: override draw(), and not step()",
    )


CHECKS = (
    check_seed_determinism,
    check_gymnasium_api,
    check_rewards,
    check_action_masks,
    check_repeated_reset,
    check_copies,
    check_invalid_actions,
    check_blocks_match_steps,
)


def _play_rounds(
    env: BanditEnv, seed: int | None, round_count: int = ROUND_COUNT // 2
) -> list[Step]:
    steps = []
    for round_index in range(_limit_round_count(env, round_count)):
        observation, _ = env.reset(seed=None if round_index else seed)
        action = _create_action(env.action_space, round_index)
        _, reward, terminated, truncated, info = env.step(action)
        assert_true(
            terminated is True and truncated is False,
            f"step() returned {terminated=} and {truncated=}; expected True and False",
        )
        steps.append(Step(observation, action, reward, info))
    return steps


def _create_action(space: spaces.Space, index: int) -> int | Array:
    """Return an action that varies with `index`."""
    if isinstance(space, spaces.MultiDiscrete):
        return (index + np.arange(len(space))) % space.nvec
    if isinstance(space, spaces.Box):
        return space.low + (space.high - space.low) * (index % 5 / 4)
    return index % int(cast(spaces.Discrete, space).n)


def _limit_round_count(env: BanditEnv, round_count: int) -> int:
    """Use at most half of a finite environment's rounds, because a check may play twice."""
    max_rounds = getattr(env, "max_rounds", None)
    return min(round_count, max_rounds // 2) if max_rounds else round_count


def _are_equal(first: object, second: object) -> bool:
    """Compare nested observations and steps exactly, including their types and dtypes."""
    return env_checker.data_equivalence(first, second, exact=True)

"""The properties of a Gymnasium environment that agents and the evaluator depend on."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from cb_agents.interface.requests import OBSERVATION_KEYS
from cb_agents.policies.base import PolicyClass, adapt_policy_class
from cb_agents.policies.named import create_named_policy_class
from cb_core.inputs import Array
from cb_core.validation import format_value
from cb_envs import SAMPLE_SEED, BanditEnv

Env = gym.Env
Policies = PolicyClass | str  # a class or its name

DEFAULT_HORIZON = 10_000
GRID_SIZE = 16  # the intervals into which an agent with fixed actions divides a continuous range
CONTEXT_SAMPLE_SIZE = 1024  # for the thresholds of stumps
TREE_SAMPLE_SIZE = 2**14  # for the splits of a tree, which has far more of them
PASS_THROUGH_WRAPPERS = gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing


def resolve_env(env: object, horizon: int | None = None, /, **settings: Any) -> Env:
    """Return `env`, or create it from its id, passing `horizon` if its constructor takes one."""
    if isinstance(env, gym.Env):
        return env
    if not isinstance(env, str):
        raise TypeError(f"env must be an id or one Gymnasium environment, not {format_value(env)}")
    try:
        created_env = gym.make(env, **settings)
    except gym.error.Error as error:
        raise ValueError(f"env {env!r} is unknown: {error}") from error
    except TypeError as error:  # Gymnasium appends every argument to the message
        raise TypeError(str(error).partition(" was raised from the env")[0]) from error
    spec = created_env.unwrapped.spec
    if horizon is None or spec is None:
        return created_env
    if "horizon" in inspect.signature(load_env_constructor(spec.entry_point)).parameters:
        settings.setdefault("horizon", horizon)
        return gym.make(env, **settings)
    return created_env


def load_env_constructor(entry_point: object) -> Callable[..., Env]:
    constructor = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    return cast(Callable[..., Env], constructor)


def get_single_env(env: object) -> object:
    """Return one sub-environment of a vector environment, and any other value unchanged."""
    unwrapped = getattr(env, "unwrapped", None)
    if isinstance(unwrapped, gym.vector.SyncVectorEnv):
        return unwrapped.envs[0]
    return unwrapped.env_fns[0]() if isinstance(unwrapped, gym.vector.AsyncVectorEnv) else env


def get_env_name(env: Env) -> str:
    spec = env.unwrapped.spec
    return type(env.unwrapped).__name__ if spec is None else spec.id


def get_default_horizon(env: Env) -> int | None:
    unwrapped = env.unwrapped
    return (unwrapped.length or unwrapped.max_rounds) if isinstance(unwrapped, BanditEnv) else None


def get_action_count(env: Env) -> int:
    """Return the number of actions, of a slate's items, or of intervals of a continuous action."""
    space = env.action_space
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        if len(set(space.nvec)) == 1 and not space.start.any():
            return int(space.nvec[0])
    elif isinstance(space, spaces.Box) and space.shape == (1,) and space.is_bounded():
        return GRID_SIZE
    raise TypeError(
        "env.action_space must be Discrete and start at 0, MultiDiscrete with equal sizes (a "
        f"slate) or a bounded Box of shape (1,), not {space}"
    )


def has_discrete_actions(env: Env) -> bool:
    """Whether an action is one index, as opposed to a slate or a continuous action."""
    return isinstance(env.action_space, spaces.Discrete)


def get_slate_size(env: Env) -> int | None:
    space = env.action_space
    return len(space.nvec) if isinstance(space, spaces.MultiDiscrete) else None


def get_action_bounds(env: Env) -> tuple[float, float] | None:
    """Return the lowest and the highest action, if actions are continuous."""
    space = env.action_space
    return (space.low.item(0), space.high.item(0)) if isinstance(space, spaces.Box) else None


def has_candidates(env: Env) -> bool:
    """Whether the observation is a dict of "context", "action_features" and "action_mask"."""
    space = env.observation_space
    return isinstance(space, spaces.Dict) and space.keys() == OBSERVATION_KEYS


def has_raw_contexts(env: Env) -> bool:
    """Whether agents receive text or sparse rows, of which the observation is only a hash."""
    return getattr(env.unwrapped, "has_raw_contexts", False)


def get_context_space(env: Env) -> spaces.Space:
    space: Any = env.observation_space
    return space["context"] if has_candidates(env) else space


def get_context_count(env: Env) -> int | None:
    space = get_context_space(env)
    return int(space.n + space.start) if isinstance(space, spaces.Discrete) else None


def get_feature_count(env: Env) -> int | None:
    shape = get_context_space(env).shape or ()
    return shape[0] if len(shape) == 1 else None


def get_block_source(env: Env) -> BanditEnv | None:
    """Return the unwrapped environment if its blocks equal the rounds that stepping generates."""
    while type(env) in PASS_THROUGH_WRAPPERS:
        env = env.env  # type: ignore[attr-defined]
    if not isinstance(env, BanditEnv) or env.kind == "adaptive":
        return None
    return env if inherits_methods(env, BanditEnv, "reset", "step") else None


def inherits_methods(instance: object, base: type, *names: str) -> bool:
    """Whether `instance` overrides none of these methods of `base`."""
    return all(
        getattr(getattr(instance, name), "__func__", None) is getattr(base, name) for name in names
    )


def sample_contexts(env: Env, count: int = CONTEXT_SAMPLE_SIZE) -> Array:
    """Return a deterministic sample of up to `count` contexts, without advancing `env`."""
    if (block_source := get_block_source(env)) is not None:
        return block_source.sample_contexts(count)
    env_copy, contexts = copy.deepcopy(env), []
    env_copy.action_space.seed(SAMPLE_SEED)
    action_count, is_masked = get_action_count(env), has_candidates(env)
    for t in range(min(count, getattr(env.unwrapped, "max_rounds", None) or count)):
        observation, _ = env_copy.reset(seed=None if t else SAMPLE_SEED)
        contexts.append(np.array(observation["context"] if is_masked else observation))
        index = int(np.argmax(observation["action_mask"])) if is_masked else t % action_count
        env_copy.step(index if has_discrete_actions(env) else env_copy.action_space.sample())
    return np.array(contexts)


def get_default_class_name(env: Env) -> str:
    """Return the name of a policy class that fits the contexts and has an exact oracle."""
    if has_raw_contexts(env) or has_candidates(env):
        return "constant"
    if get_context_count(env) is not None:
        return "tabular"
    if get_feature_count(env) is None:
        raise TypeError(
            f"env.observation_space must be Discrete or a flat Box, not {env.observation_space}; "
            "wrap the environment in gymnasium.wrappers.FlattenObservation"
        )
    return "stumps"


def create_default_policies(env: Env) -> PolicyClass:
    return _create_policy_class(get_default_class_name(env), env)


def validate_policy_class(name: str, policies: Policies, env: Env) -> PolicyClass:
    """Accept a policy class whose dimensions match `env`, or the name of a built-in class."""
    if isinstance(policies, str):
        return _create_policy_class(policies, env)
    policies = adapt_policy_class(name, policies)
    check_action_count(f"{name}={policies!r}", policies.n_actions, env)
    context_count, expected = get_context_count(env), None
    if policies.n_contexts is not None and (context_count or np.inf) > policies.n_contexts:
        expected = f"{policies.n_contexts} contexts"
    if policies.n_features not in (None, 1 if context_count else get_feature_count(env)):
        expected = f"{policies.n_features} features"
    if expected:
        shape = get_context_space(env).shape
        actual = f"{context_count} contexts" if context_count else f"contexts of shape {shape}"
        raise ValueError(
            f"{name}={policies!r} expects {expected}, but the environment has {actual}; "
            "construct the class with the environment's dimensions"
        )
    return policies


def check_action_count(description: str, action_count: int | None, env: Env) -> None:
    """Check a number of fixed actions against `env`. None stands for per-call candidates."""
    expected = get_action_count(env)
    if action_count != expected and not (action_count is None and has_candidates(env)):
        raise ValueError(
            f"{description} has {action_count or 'no fixed'} actions, but the environment has "
            f"{expected}; construct it with n_actions={expected}"
        )


def _create_policy_class(class_name: str, env: Env) -> PolicyClass:
    if class_name == "constant":
        contexts = np.empty(0)
    elif has_raw_contexts(env):
        raise ValueError(
            f"the policy class {class_name!r} needs dense numeric contexts, but the environment "
            "has text or sparse ones; use 'constant'"
        )
    elif class_name == "tabular" and (context_count := get_context_count(env)) is not None:
        contexts = np.array([context_count - 1])
    else:
        sample_size = TREE_SAMPLE_SIZE if class_name == "trees" else CONTEXT_SAMPLE_SIZE
        contexts = sample_contexts(env, sample_size)
    return create_named_policy_class(class_name, contexts, get_action_count(env))

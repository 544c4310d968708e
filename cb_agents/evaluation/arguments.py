"""Validation of the arguments that `evaluate`, `compare` and `RegretRecorder` share."""

from collections.abc import Iterable

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env, Policies
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.constant import ConstantPolicies
from cb_core.validation import (
    format_value,
    validate_integer,
    validate_number_in_range,
    validate_positive_integer,
)

MAX_SEED_COUNT = 10**6
MAX_HORIZON = 10**14


def validate_seeds(seeds: int | Iterable[int]) -> list[int]:
    """Accept a number of seeds, or an iterable of distinct seeds."""
    if not isinstance(seeds, Iterable):
        seed_count = validate_positive_integer("seeds", seeds)
        validate_number_in_range("seeds", seed_count, 1, MAX_SEED_COUNT)
        return list(range(seed_count))
    seed_list = [validate_integer("each of seeds", seed) for seed in seeds]
    if not seed_list:
        raise ValueError("seeds is empty; pass a count, or a list of at least one seed")
    if len(set(seed_list)) < len(seed_list):
        raise ValueError(f"seeds must be distinct, not {format_value(seed_list)}")
    return seed_list


def resolve_env_and_horizon(
    env: str | Env, horizon: int | None, agent_horizon: object = None
) -> tuple[Env, int]:
    """Create the environment if `env` is an id, and apply the default to `horizon`."""
    if horizon is not None:
        horizon = validate_positive_integer("horizon", horizon)
        validate_number_in_range("horizon", horizon, 1, MAX_HORIZON)
    if not isinstance(agent_horizon, int):
        agent_horizon = None
    env = env_adapter.resolve_env(env, horizon or agent_horizon)
    if horizon is None:
        horizon = (
            env_adapter.get_default_horizon(env) or agent_horizon or env_adapter.DEFAULT_HORIZON
        )
    max_rounds = getattr(env.unwrapped, "max_rounds", None)
    if max_rounds is not None and horizon > max_rounds:
        raise ValueError(
            f"horizon is {horizon:,}, but the environment has only {max_rounds:,} rounds; "
            "omit horizon to use them all"
        )
    return env, horizon


def validate_optional_class(name: str, policies: Policies | None, env: Env) -> PolicyClass | None:
    return None if policies is None else env_adapter.validate_policy_class(name, policies, env)


def resolve_comparator(
    env: Env, against: Policies | None, fallback: PolicyClass | None
) -> PolicyClass | None:
    """Return the comparator class: `against`, else `fallback`, else the default class of `env`.

    Candidates and slates have none, because a policy maps a context to one fixed action. That of
    continuous actions is the environment's `constant_actions`.
    """
    if not env_adapter.has_discrete_actions(env):
        constant_actions = getattr(env.unwrapped, "constant_actions", None)
        if against is not None and (constant_actions is None or against != "constant"):
            raise ValueError(
                f"against={format_value(against)} does not apply to the action space "
                f"{env.action_space}; omit it"
            )
        return None if constant_actions is None else ConstantPolicies(len(constant_actions))
    if env_adapter.has_candidates(env):
        if against is not None:
            raise ValueError(
                f"against={format_value(against)} does not apply to an environment with "
                "candidates; omit it and read pseudo_regret, which is against the best available "
                "candidate"
            )
        return None
    if against is not None:
        return env_adapter.validate_policy_class("against", against, env)
    return env_adapter.create_default_policies(env) if fallback is None else fallback

"""The conformance checks that every built-in agent passes, for use on other agents."""

import copy
import functools
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env
from cb_agents.evaluation import evaluate
from cb_agents.evaluation.agent_factory import AgentFactory
from cb_agents.interface.agent import Agent
from cb_envs.testing import assert_raises, assert_true

AnyAgent = Any  # an object with `act` and `observe`, of which the checks probe the other members
Observation = Any  # as the environment returns it
CreateAgent = Callable[[int], AnyAgent]  # from a seed

ROUND_COUNT = 150
PROBABILITY_TOLERANCE = 1e-9


def check_agent(agent: AnyAgent, env: str | Env = "cb/Linear-v0") -> None:
    """Raise AssertionError, with the likely cause, if an agent violates the interface.

    Args:
        agent: an agent in any form that `evaluate` takes. Checks of methods that it lacks are
            skipped, and only subclasses of `Agent` must reject invalid input.
        env: an id or an environment that the agent supports.

    >>> check_agent("exp3")
    """
    env, factory = env_adapter.resolve_env(env), AgentFactory.from_specification(agent)

    def create_agent(seed: int) -> AnyAgent:
        return factory.create_agent(env, ROUND_COUNT, seed, None).agent

    for check in CHECKS:
        check(create_agent, copy.deepcopy(env))


def _play_rounds(
    agent: AnyAgent, env: Env, seed: int, before_act: Callable[[Observation], None] | None = None
) -> list[int]:
    actions = []
    for t in range(ROUND_COUNT):
        observation, _ = env.reset(seed=None if t else seed)
        original = copy.deepcopy(observation)
        if before_act is not None:
            before_act(observation)
        action = agent.act(observation)
        assert_true(
            action in env.action_space, f"act() returned {action!r}, not in {env.action_space}"
        )
        assert_true(
            not env_adapter.has_candidates(env) or original["action_mask"][action],
            f'act() returned {action!r}, which observation["action_mask"] excludes',
        )
        agent.observe(observation, action, env.step(action)[1])
        assert_true(
            data_equivalence(observation, original, exact=True),
            "the agent must not modify the context",
        )
        actions.append(int(action))
    return actions


def check_seed_determinism(create_agent: CreateAgent, env: Env) -> None:
    assert_true(
        _play_rounds(create_agent(1), env, 1) == _play_rounds(create_agent(1), env, 1),
        "one seed gave different actions: accept seed=, and sample from a private generator",
    )


def check_evaluator_equivalence(create_agent: CreateAgent, env: Env) -> None:
    result = evaluate(create_agent, env, ROUND_COUNT, seeds=[2], record=True)
    assert_true(
        result.actions[0].tolist() == _play_rounds(create_agent(2), env, 2),
        "evaluate() and the hand-written loop must select the same actions",
    )


def check_copies(create_agent: CreateAgent, env: Env) -> None:
    agent = create_agent(3)
    _play_rounds(agent, env, 3)
    agent_copies = copy.deepcopy(agent), pickle.loads(cloudpickle.dumps(agent))
    expected = _play_rounds(agent, env, 4)
    for agent_copy in agent_copies:
        assert_true(
            _play_rounds(agent_copy, env, 4) == expected,
            "a deep copy and an unpickled copy must select the same actions as the original",
        )


def check_probabilities(create_agent: CreateAgent, env: Env) -> None:
    agent = create_agent(5)
    if hasattr(agent, "probabilities"):
        _play_rounds(agent, env, 5, functools.partial(_check_sampled_probability, agent))


def _check_sampled_probability(agent: AnyAgent, observation: Observation) -> None:
    probabilities = np.asarray(agent.probabilities(observation))
    assert_true(
        probabilities.min() >= 0 and abs(probabilities.sum() - 1) < PROBABILITY_TOLERANCE,
        f"probabilities() returned {probabilities}, which is not a distribution",
    )
    action = agent.act(observation)
    expected = probabilities[action]
    assert_true(expected > 0, f"act() returned {action!r}, whose probability is 0")
    assert_true(
        abs(getattr(action, "probability", expected) - expected) < PROBABILITY_TOLERANCE,
        "action.probability must equal probabilities(context)[action]",
    )


def check_queries_are_read_only(create_agent: CreateAgent, env: Env) -> None:
    agent = create_agent(6)

    def call_queries(observation: Observation) -> None:
        for name in "probabilities", "predict":
            if hasattr(agent, name):
                getattr(agent, name)(observation)

    assert_true(
        _play_rounds(agent, env, 6, call_queries) == _play_rounds(create_agent(6), env, 6),
        "probabilities() and predict() must change neither the model nor the random state",
    )


def check_invalid_input(create_agent: CreateAgent, env: Env) -> None:
    agent = create_agent(7)
    if isinstance(agent, Agent):
        pass_invalid_input = functools.partial(_pass_invalid_input, agent, env)
        assert_true(
            _play_rounds(agent, env, 7, pass_invalid_input)
            == _play_rounds(create_agent(7), env, 7),
            "rejected input must not change the agent",
        )


def _pass_invalid_input(agent: AnyAgent, env: Env, observation: Observation) -> None:
    action_count, valid_action = env_adapter.get_action_count(env), 0
    if env_adapter.has_candidates(env):
        valid_action = int(np.argmax(observation["action_mask"]))
    invalid_calls: list[tuple[Any, ...]] = [
        *((observation, action, 1.0, 0.5) for action in (-1, action_count, 0.5)),
        *((observation, valid_action, reward, 0.5) for reward in (np.nan, np.inf, None)),
        *((observation, valid_action, 1.0, probability) for probability in (0, 1.5, np.nan)),
    ]
    if agent.reward_range is not None:
        invalid_calls.append((observation, valid_action, -1e99, 0.5))
    if not env_adapter.has_raw_contexts(env):
        non_finite = _replace_context_with_nan(observation)
        assert_raises(agent.act, non_finite, message="act() must reject a context with NaN")
        invalid_calls.append((non_finite, valid_action, 1.0, 0.5))
    for arguments in invalid_calls:
        assert_raises(agent.observe, *arguments, message=f"observe{arguments} must raise")


def _replace_context_with_nan(observation: Observation) -> Observation:
    if isinstance(observation, dict):
        return observation | {"context": observation["context"] * np.nan}
    return observation * np.nan


CHECKS = (
    check_seed_determinism,
    check_evaluator_equivalence,
    check_copies,
    check_probabilities,
    check_queries_are_read_only,
    check_invalid_input,
)

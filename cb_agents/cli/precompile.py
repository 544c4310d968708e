"""Fill the compilation cache, so that later processes start quickly. Useful in images and CI.

examples:
  cbgym precompile
  cbgym precompile --agents auto squarecb

The cache is written beside the installed package, or to NUMBA_CACHE_DIR. Any user can then read it.
It is specific to the CPU model, unless NUMBA_CPU_NAME=generic is set both here and at run time.
"""

import contextlib
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from cb_agents.algorithms import registry
from cb_agents.algorithms.env_adapter import Env
from cb_agents.cli import options, policy_selection
from cb_agents.evaluation import evaluate
from cb_agents.interface.agent import Agent
from cb_core.parameters import get_signature_parameters

ROUND_COUNT = 300  # enough for the first refits, which call kernels of their own
SPARSE_COLUMN_COUNT = 10_000  # too many to be converted to dense features


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--agents", nargs="+", metavar="NAME[:SETTING=VALUE,...]", help="(default: all)"
    )


def run_command(args: Namespace) -> None:
    agents = {text: options.parse_agent(text) for text in args.agents or registry.BUILT_IN_AGENTS}
    for name, _ in agents.values():
        registry.get_constructor(name)  # reject an unknown name before anything is compiled
    for label, (name, settings) in agents.items():
        start = time.perf_counter()
        for agent, env in _create_agents(name, settings):
            evaluate(agent, env, ROUND_COUNT)
            _call_methods(agent, env)
        print(f"{label}: {time.perf_counter() - start:.1f} s", flush=True)


def _create_agents(name: str, settings: dict[str, Any]) -> Iterator[tuple[Any, Env]]:
    """Yield the agent for each kind of context and each policy class that it supports."""
    dense_env = gym.make("cb/Linear-v0", n_actions=3, n_features=2)
    tabular_env = gym.make("cb/Tabular-v0", n_actions=3, n_contexts=2)
    settings = {"horizon": ROUND_COUNT} | settings
    for env in tabular_env, dense_env:
        yield (agent := registry.make(name, env, **settings)), env
    if "policies" in get_signature_parameters(registry.get_constructor(name)):
        for class_name in ("constant", *policy_selection.TABLE_CLASS_NAMES):
            settings["policies"] = class_name
            with contextlib.suppress(TypeError):  # the agent does not support this class
                yield registry.make(name, dense_env, **settings), dense_env
    if getattr(agent, "supports_candidates", False):
        for env in _create_raw_envs():
            yield registry.make(name, env, **settings), env


def _create_raw_envs() -> Iterator[Env]:
    """Yield environments with candidates, text, sparse rows and dicts."""
    import pandas as pd
    from scipy import sparse

    yield gym.make("cb/Recommendation-v0")
    labels = np.arange(ROUND_COUNT) % 3
    texts = [f"this is row {row} of class {label}" for row, label in enumerate(labels)]
    sparse_rows = sparse.eye(ROUND_COUNT, SPARSE_COLUMN_COUNT, format="csr")
    for contexts in texts, sparse_rows, pd.DataFrame({"text": texts, "number": labels / 2}):
        yield gym.make("cb/Classification-v0", data=(contexts, labels))


def _call_methods(agent: Any, env: Env) -> None:
    """Make each single call and each batch call once."""
    observation, _ = env.reset(seed=0)
    for _ in range(2):  # the first call of an agent takes another path than later calls
        agent.observe(observation, agent.act(observation), 1.0)
    if not isinstance(agent, Agent):
        return
    agent.probabilities(observation)
    if hasattr(agent, "mean_rewards") and not isinstance(observation, dict):
        agent.mean_rewards(observation)
    rounds = env.get_wrapper_attr("rounds")(2)
    arguments = rounds.contexts, rounds.action_features, rounds.action_mask
    agent.probabilities_batch(*arguments)
    actions, probabilities = agent.act_batch(*arguments)
    agent.observe_batch(
        rounds.contexts,
        actions,
        np.ones(len(actions)),
        probabilities,
        candidates=rounds.action_features,
        mask=rounds.action_mask,
    )

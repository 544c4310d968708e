"""The regression agents under the feedback of real services: delays, odd scales and changes.

Each figure is the share of the attainable lift over uniform play that an agent earns with its
defaults, after the first half of the rounds. It is computed from the true mean rewards.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy.special import expit

import cb_agents
from benchmarks.measure import print_table
from cb_agents.algorithms.registry import get_constructor
from cb_core.arrays import FloatArray, IntArray

HORIZON, ACTION_COUNT, FEATURE_COUNT, SEED_COUNT = 30_000, 4, 8, 5
AGENTS = "auto", "linucb", "lints", "squarecb", "fastcb", "epsilon-greedy", "kernel-ucb"
LATENCY_SHAPES, LATENCY_ROUND_COUNT = [(4, 8), (6, 384), (10, 784), (1000, 768)], 3000


class Scenario(NamedTuple):
    contexts: Any
    means: FloatArray  # rounds × actions, up to a constant factor
    rewards: FloatArray
    delay: Any = 0
    reward_range: tuple[float, float] = (0, 1)
    n_contexts: int | None = None


def draw_rounds(contexts: Any, means: FloatArray, rng: np.random.Generator) -> Scenario:
    return Scenario(contexts, means, (rng.random(means.shape) < means).astype(float))


def create_logistic(rng: np.random.Generator, max_mean: float = 1.0) -> Scenario:
    contexts = rng.normal(size=(HORIZON, FEATURE_COUNT))
    scores = contexts @ rng.normal(size=(FEATURE_COUNT, ACTION_COUNT))
    return draw_rounds(contexts, max_mean * expit(scores), rng)


def create_late_zeros(rng: np.random.Generator) -> Scenario:
    return create_logistic(rng, 0.2)._replace(delay=lambda reward: 0 if reward else 1000)


def create_batched_zeros(rng: np.random.Generator, interval: int = 300) -> Scenario:
    return create_logistic(rng)._replace(
        delay=lambda reward, round_index: 0 if reward else -(round_index + 1) % interval
    )


def create_small_rewards(rng: np.random.Generator) -> Scenario:
    scenario = create_logistic(rng)
    return scenario._replace(rewards=1e-4 * scenario.rewards)


def create_offset_rewards(rng: np.random.Generator) -> Scenario:
    scenario = create_logistic(rng)
    return scenario._replace(rewards=100 + scenario.rewards, reward_range=(0, 1000))


def create_heavy_tail(rng: np.random.Generator) -> Scenario:
    scenario = create_logistic(rng)
    amounts = rng.lognormal(3, 1, scenario.rewards.shape).clip(max=5000)
    return scenario._replace(rewards=amounts * scenario.rewards, reward_range=(0, 5000))


def create_improved_action(rng: np.random.Generator, is_noisy: bool = True) -> Scenario:
    means = np.tile([0.8, 0.5, 0.4, 0.2], (HORIZON, 1))
    means[HORIZON // 2 :, rng.integers(1, ACTION_COUNT)] = 1
    scenario = draw_rounds(rng.normal(size=(HORIZON, FEATURE_COUNT)), means, rng)
    return scenario if is_noisy else scenario._replace(rewards=means)


def create_permuted_actions(rng: np.random.Generator) -> Scenario:
    contexts, means, *_ = create_logistic(rng)
    means[HORIZON // 2 :] = means[HORIZON // 2 :, ::-1]
    return draw_rounds(contexts, means, rng)


def create_unscaled_features(rng: np.random.Generator) -> Scenario:
    scenario, units = create_logistic(rng), np.logspace(-4, 4, FEATURE_COUNT)
    return scenario._replace(contexts=units * (scenario.contexts + rng.uniform(0, 50, len(units))))


def create_late_feature(rng: np.random.Generator) -> Scenario:
    """The most informative feature is constant at first, and has its own unit."""
    contexts = rng.normal(size=(HORIZON, FEATURE_COUNT))
    contexts[: HORIZON // 3, 0] = 0
    weights = 0.3 * rng.normal(size=(FEATURE_COUNT, ACTION_COUNT))
    weights[0] = np.linspace(-2, 2, ACTION_COUNT)
    means = expit(contexts @ weights)
    contexts[:, 0] *= 1e-3
    return draw_rounds(contexts, means, rng)


def create_integer_contexts(rng: np.random.Generator, context_count: int = 100) -> Scenario:
    contexts = rng.integers(context_count, size=HORIZON)
    means = rng.random((context_count, ACTION_COUNT))[contexts]
    return draw_rounds(contexts, means, rng)._replace(n_contexts=context_count)


SCENARIOS: dict[str, Callable[[np.random.Generator], Scenario]] = {
    "immediate 0/1 rewards": create_logistic,
    "zeros 1,000 rounds late, 10% base rate": create_late_zeros,
    "zeros in a batch every 300 rounds": create_batched_zeros,
    "zeros in a batch every 3,000 rounds": lambda rng: create_batched_zeros(rng, 3000),
    "a success pays 0.0001": create_small_rewards,
    "rewards of 100 or 101": create_offset_rewards,
    "a success pays lognormal(3, 1)": create_heavy_tail,
    "an abandoned action becomes the best": create_improved_action,
    "the same without noise": lambda rng: create_improved_action(rng, is_noisy=False),
    "the actions are permuted": create_permuted_actions,
    "features in units from 1e-4 to 1e4": create_unscaled_features,
    "a feature starts to vary at round 10,000": create_late_feature,
    "100 integer contexts": create_integer_contexts,
}


def play_scenario(agent_name: str, scenario: Scenario, seed: int) -> IntArray:
    """Return the agent's actions. An environment takes only rewards in [0, 1]."""
    if scenario.delay:
        env = gym.make("cb/Sequence-v0", contexts=scenario.contexts, rewards=scenario.rewards)
        against = cb_agents.ConstantPolicies(ACTION_COUNT)
        return cb_agents.evaluate(
            agent_name, env, seeds=[seed], against=against, delay=scenario.delay, record=True
        ).actions[0]
    agent = get_constructor(agent_name)(
        ACTION_COUNT, n_contexts=scenario.n_contexts, seed=seed, reward_range=scenario.reward_range
    )
    return agent.play_rounds(scenario.contexts, scenario.rewards)[0]


def measure_lift(agent_name: str, scenario_name: str, seed: int) -> float:
    scenario = SCENARIOS[scenario_name](np.random.default_rng(seed))
    actions = play_scenario(agent_name, scenario, seed)[HORIZON // 2 :]
    means = scenario.means[HORIZON // 2 :]
    earned = means[np.arange(len(actions)), actions].mean()
    return (earned - means.mean()) / (means.max(axis=1).mean() - means.mean())


def main(agents: Sequence[str] | None = None) -> None:
    names = agents or AGENTS
    rows = (
        [scenario, *(_format_mean_lift(name, scenario) for name in names)] for scenario in SCENARIOS
    )
    print_table([f"Lift, mean of {SEED_COUNT} seeds", *(f"`{name}`" for name in names)], rows)
    print_table(
        ["`auto`, actions × features", "ms a round", "slowest call, ms"],
        ([f"{shape[0]} × {shape[1]}", *measure_latency(*shape)] for shape in LATENCY_SHAPES),
    )


def measure_latency(action_count: int, feature_count: int) -> tuple[float, float]:
    """Return the CPU time in ms of a mean round and of the slowest call, after compilation."""
    rng, agent, times = np.random.default_rng(0), cb_agents.Auto(action_count, seed=0), []
    for context in rng.normal(size=(LATENCY_ROUND_COUNT, feature_count)):
        start = time.thread_time()
        action = agent.act(context)
        middle = time.thread_time()
        agent.observe(context, action, float(action == context[:action_count].argmax()))
        times.append([middle - start, time.thread_time() - middle])
    milliseconds = 1000 * np.array(times[1:])
    return milliseconds.sum(axis=1).mean(), milliseconds.max()


def _format_mean_lift(agent_name: str, scenario_name: str) -> str:
    lifts = [measure_lift(agent_name, scenario_name, seed) for seed in range(SEED_COUNT)]
    return f"{np.mean(lifts):.0%}"

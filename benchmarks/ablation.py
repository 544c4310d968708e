"""What each part of `Auto`'s model contributes: its regret without that part, over that with all.

The columns are the tables of a directory, synthetic classification problems, and environments.
"""

import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import cb_agents
from benchmarks.measure import print_table
from cb_agents.models.auto_model import AutoModel
from cb_agents.models.stacked import dense_models, inputs
from cb_agents.models.stacked.model import StackedState
from cb_core.arrays import FloatArray
from cb_core.rounds import RoundLayout

ROUND_COUNT = 4000  # of each generated problem
PEER_LOSSES = "peer-losses.csv"
PARTS = {
    "linear discriminant": [dense_models.LINEAR_POSTERIOR],
    "quadratic discriminant": [dense_models.QUADRATIC_POSTERIOR],
    "additive classifier": [dense_models.ADDITIVE_POSTERIOR],
    "local Gaussian process": [dense_models.LOCAL_REWARD, dense_models.LOCAL_RIDGE],
    "neighbors' other actions": [dense_models.SAME_ACTION_REWARD, dense_models.OTHER_ACTION_REWARD],
    "wide smoother": [dense_models.SMOOTHED_REWARD, dense_models.SMOOTHED_WEIGHT],
    "forest": [inputs.FOREST_FINE, inputs.FOREST_COARSE, inputs.FOREST_POSTERIOR],
}

Problem = tuple[FloatArray, FloatArray, FloatArray]  # contexts, rewards, mean rewards


class AblatedModel(AutoModel):
    def __init__(self, ablated: Collection[int]) -> None:
        self.ablated = ablated

    def create_state(self, layout: RoundLayout) -> StackedState:
        """Fix the stacker's weights on the ablated inputs at 0."""
        state, ablated = super().create_state(layout), list(self.ablated)
        regression = state.arm_stacker.regression
        diagonal = regression.covariances.row_offsets[1:] - 1
        regression.coefficients[0, ablated] = regression.covariances.entries[
            0, diagonal[ablated]
        ] = 0
        return state


class AblatedAuto(cb_agents.Auto):
    def __init__(self, n_actions: int, ablated: Collection[int], seed: int) -> None:
        model, rule = AblatedModel(ablated), cb_agents.exploration.UCB()
        cb_agents.RegressionAgent.__init__(self, model, rule, n_actions, seed=seed)


def draw_unequal_variances(seed: int) -> Problem:
    """Two classes with the same mean, as in Breiman's ringnorm."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=ROUND_COUNT)
    contexts = rng.normal(size=(ROUND_COUNT, 24)) * (1 + 0.8 * labels[:, None])
    return contexts, np.eye(2)[labels], np.eye(2)[labels]


def draw_correlated_classes(seed: int) -> Problem:
    """Eight linearly separable classes, which differ mostly in directions of low variance."""
    rng, width = np.random.default_rng(seed), 32
    labels = rng.integers(8, size=ROUND_COUNT)
    latent = rng.normal(size=(ROUND_COUNT, width)) + 0.8 * rng.normal(size=(8, width))[labels]
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    contexts = latent * np.arange(1, width + 1) ** -1.3 @ rotation
    return contexts, np.eye(8)[labels], np.eye(8)[labels]


def draw_from_env(env: Any, round_count: int, seed: int) -> Problem:
    env.reset(seed=seed)
    contexts, rewards, means = env.rounds(round_count)
    return contexts, rewards, rewards if means is None else means


def measure_regret(problem: Problem, ablated: Collection[int], seed: int) -> float:
    contexts, rewards, means = problem
    actions = AblatedAuto(rewards.shape[1], ablated, seed).play_rounds(contexts, rewards)[0]
    return (means.max(axis=1) - means[np.arange(len(actions)), actions]).sum()


def main(directory: str, seed_count: int = 3) -> None:
    paths = sorted(path for path in Path(directory).glob("*.csv*") if path.name != PEER_LOSSES)
    tables = [gym.make("cb/Classification-v0", data=path).unwrapped for path in paths]
    wheel = gym.make("cb/Wheel-v0").unwrapped
    groups: dict[str, list[Callable[[int], Problem]]] = {
        "tables": [functools.partial(draw_from_env, env, env.length) for env in tables],
        "unequal variances": [draw_unequal_variances],
        "correlated classes": [draw_correlated_classes],
        "`cb/Wheel-v0`": [functools.partial(draw_from_env, wheel, ROUND_COUNT)],
    }

    def measure_groups(ablated: Collection[int]) -> FloatArray:
        """Return each group's geometric mean over problems of the regret summed over seeds."""
        log_regrets = (
            [
                np.log(sum(measure_regret(draw(seed), ablated, seed) for seed in range(seed_count)))
                for draw in group
            ]
            for group in groups.values()
        )
        return np.exp([np.mean(values) for values in log_regrets])

    reference = measure_groups(())
    rows = (
        [part, *(f"{ratio:.2f}" for ratio in measure_groups(ablated) / reference)]
        for part, ablated in PARTS.items()
    )
    print_table(["Without", *groups], rows)

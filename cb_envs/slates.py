"""The base class of the environments whose action is a slate."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from cb_core.arrays import BoolArray, FloatArray
from cb_core.validation import format_value, validate_indices, validate_positive_integer
from cb_envs.base import BuiltInEnv, StepResult


class SlateEnv(BuiltInEnv):
    """The action is an item for each position. A block has each item's reward if it is examined.

    The reward is the total over the positions, and a repeated item earns nothing. `info` also has
    "position_rewards", "reward" (their sum) and "pseudo_regret" (against the best slate).

    A subclass calls `_set_slate_size` after `BanditEnv.__init__`. By default, every position is
    examined.
    """

    def step(self, action: ArrayLike) -> StepResult:
        """Play the slate `action`: the index of an item for each position."""
        items = validate_indices("action", action, self.n_actions).tolist()
        if len(items) != self.slate_size:
            raise ValueError(
                f"action must have slate_size={self.slate_size} items, not {format_value(items)}"
            )
        row = self._cursor
        observation, _, _, _, info = super().step(items[0])
        is_first = [item not in items[:position] for position, item in enumerate(items)]
        rewards, means = (
            info["rewards"],
            info["mean_rewards" if "mean_rewards" in info else "rewards"],
        )
        position_rewards = self._examine_positions(rewards[items] * is_first, row)
        best_total = self._compute_best_total(np.sort(means)[: -self.slate_size - 1 : -1])
        regret = best_total - self._compute_mean_total(means[items] * is_first)
        reward = float(position_rewards.sum())
        info |= {
            "position_rewards": position_rewards,
            "reward": reward,
            "pseudo_regret": max(regret, 0.0),
        }
        return observation, reward, True, False, info

    def action_masks(self) -> BoolArray:
        """Return the available items of each position, concatenated as sb3-contrib expects."""
        return np.tile(super().action_masks(), self.slate_size)

    def _set_slate_size(self, slate_size: int) -> None:
        self.slate_size = validate_positive_integer("slate_size", slate_size)
        if self.slate_size > self.n_actions:
            raise ValueError(
                f"slate_size must be at most the number of items, {self.n_actions:,}, "
                f"not {slate_size}"
            )
        self.action_space = spaces.MultiDiscrete([self.n_actions] * self.slate_size)

    def _examine_positions(self, rewards: FloatArray, row: int) -> FloatArray:
        """Return `rewards` with 0 at each position not examined in round `row` of the block."""
        return rewards

    def _compute_mean_total(self, means: FloatArray) -> float:
        """Return the mean reward of a slate whose items have these `means` if examined."""
        return float(means.sum())

    def _compute_best_total(self, descending_means: FloatArray) -> float:
        """Return the mean reward of the best arrangement of these items."""
        return self._compute_mean_total(descending_means)

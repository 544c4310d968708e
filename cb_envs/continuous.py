"""The base class of the environments whose action is a number."""

from abc import abstractmethod

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from cb_core.arrays import FloatArray
from cb_core.validation import validate_number_in_range, validate_real_array
from cb_envs.base import BuiltInEnv, StepResult
from cb_envs.rounds import Contexts, Rounds
from cb_envs.spaces import ContextSpace

CONSTANT_ACTIONS = np.linspace(0, 1, 201)  # the comparator class
CONSTANT_ACTIONS.flags.writeable = False


class ContinuousEnv(BuiltInEnv):
    """The action is a number from 0 to 1, and each round has a hidden *target*.

    A block and `info["rewards"]` have the rewards of `constant_actions`, which are evenly spaced.
    `info` also has "reward" and "pseudo_regret" (against the best action of the round).
    """

    constant_actions = CONSTANT_ACTIONS

    def __init__(self, observation_space: ContextSpace, render_mode: str | None) -> None:
        super().__init__(observation_space, len(CONSTANT_ACTIONS), render_mode)
        self.action_space = spaces.Box(0, 1, (1,), np.float32)

    def step(self, action: ArrayLike) -> StepResult:
        """Play `action`: a number from 0 to 1, or an array that contains one."""
        if not isinstance(action, float):
            action = validate_real_array("action", action)
        value, row = validate_number_in_range("action", action, 0, 1), self._cursor
        observation, _, _, _, info = super().step(0)
        reward = float(self._compute_payoffs(value, self._targets.item(row)))
        info |= {"reward": reward, "pseudo_regret": max(self._compute_regret(value, row), 0.0)}
        return observation, reward, True, False, info

    def _create_rounds(self, contexts: Contexts, targets: FloatArray) -> Rounds:
        """Return the block that `draw` returns, and keep its `targets` for `step`."""
        self._targets = targets
        return Rounds(
            contexts, np.asarray(self._compute_payoffs(CONSTANT_ACTIONS, targets[:, None]))
        )

    @abstractmethod
    def _compute_payoffs(
        self, actions: float | FloatArray, targets: float | FloatArray
    ) -> float | FloatArray:
        """Return the realized rewards, with broadcasting."""

    @abstractmethod
    def _compute_regret(self, action: float, row: int) -> float:
        """Return the best mean reward in round `row` of the block, minus that of `action`."""

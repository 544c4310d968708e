"""cb/Sequence-v0"""

import numpy as np
from numpy.typing import ArrayLike

from cb_core.arrays import copy_read_only
from cb_core.validation import check_equal_lengths, validate_finite_array
from cb_envs.base import BuiltInEnv, sample_row_indices
from cb_envs.rounds import Contexts, Rounds, validate_contexts
from cb_envs.spaces import create_bounding_space


class SequenceEnv(BuiltInEnv):
    """Any fixed sequence of rounds, played once and in order.

    Args:
        contexts: flat non-negative integers give `Discrete` contexts, and rounds × features a
            `Box`. Any other flat array is one feature.
        rewards: rounds × actions, in [0, 1].

    >>> SequenceEnv([0, 2], [[1, 0], [0, 1]]).observation_space
    Discrete(3)
    """

    def __init__(
        self, contexts: ArrayLike, rewards: ArrayLike, render_mode: str | None = None
    ) -> None:
        self.contexts = copy_read_only(validate_contexts(contexts))
        self.rewards = copy_read_only(validate_finite_array("rewards", rewards, 2, 0, 1))
        check_equal_lengths(contexts=self.contexts, rewards=self.rewards)
        super().__init__(create_bounding_space(self.contexts), self.rewards.shape[1], render_mode)
        self.length = self.max_rounds = len(self.rewards)

    def draw(self, rng: np.random.Generator, start: int, n: int) -> Rounds:
        return Rounds(self.contexts, self.rewards).slice_rows(start, start + n)

    def sample_contexts(self, n: int) -> Contexts:
        """Sample from the whole sequence, whose first rounds may be unrepresentative."""
        return self.contexts[sample_row_indices(len(self.contexts), n)]

"""One round of any learner, and the loops over it. Every compiled interface goes through here.

The loop reaches the learner through a link, so it is compiled once for all agents. With a plain
Python learner, the same code runs in the interpreter.
"""

import functools
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from cb_agents.backend import (
    BOOL_MATRIX,
    FLOAT,
    FLOAT_MATRIX,
    FLOAT_VECTOR,
    INT,
    INT_VECTOR,
    Kernel,
    RoundView,
    State,
    compile_method,
    kernel,
    link_generator,
    noinline_kernel,
    variable,
)
from cb_agents.backend.arithmetic import copy_vector, sample_index
from cb_agents.backend.masks import restrict_probabilities
from cb_agents.interface.feedback import RewardRange
from cb_agents.runtime.learner_interface import LEARNER_INTERFACE
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.rounds import NO_INDICES, NO_MASKS, NO_ROWS, NO_VALUES, RoundLayout
from cb_core.validation import MAX_MAGNITUDE

STATUS_OK, STATUS_REFIT, STATUS_INVALID_CONTEXT = 0, 1, -1
MIN_PROBABILITY = 1e-100  # keeps importance weights, and their sums, finite
INVALID_DISTRIBUTION = "compute_probabilities() must write probabilities that sum to 1"

FEATURE_ROWS_TYPES = FLOAT_MATRIX, INT_VECTOR, INT_VECTOR, FLOAT_VECTOR
ARGUMENT_TYPES = {
    "load_batch": (*FEATURE_ROWS_TYPES, BOOL_MATRIX, INT_VECTOR, *FEATURE_ROWS_TYPES),
    "load_round": (INT,),
    "compute_probabilities": (),
    "act_once": (INT,),
    "observe_once": (INT, INT, FLOAT, FLOAT, FLOAT),
    "compute_row_probabilities": (FLOAT_MATRIX,),
    "act_on_rows": (INT_VECTOR, FLOAT_VECTOR),
    "observe_rows": (INT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_MATRIX),
    "play_rows": (FLOAT_MATRIX, INT_VECTOR, FLOAT_VECTOR),
}


class RoundLoop(State):
    """Plays the rows of a `RoundBatch` with a `Learner`. A single call's batch has one row.

    Args:
        reward_scale: the rewards that the learner sees as 0 and 1.

    Attributes:
        mask_of_round, first_candidates_of_round: the buffers of a single call's batch.
        last_input: the dense context of the last single call that sampled an action.
    """

    action_count: int = variable()  # of the current round
    # The arrays of the current `RoundBatch`.
    contexts: FloatArray = variable()
    context_offsets: IntArray = variable()
    context_indices: IntArray = variable()
    context_values: FloatArray = variable()
    masks: BoolArray = variable()
    first_candidates: IntArray = variable()
    candidates: FloatArray = variable()
    candidate_offsets: IntArray = variable()

    def __init__(
        self, learner: Any, rng: np.random.Generator, layout: RoundLayout, reward_scale: RewardRange
    ) -> None:
        self.learner, self.rng = LEARNER_INTERFACE.link(learner), link_generator(rng)
        has_sampling_state = hasattr(learner, "record_sampling_state")
        self.sampling_state = learner.sampling_state if has_sampling_state else NO_VALUES
        self.reward_offset, self.reward_span = reward_scale[0], reward_scale[1] - reward_scale[0]
        self.action_count = capacity = layout.action_count
        self.probabilities, self.last_input = np.zeros(capacity), np.zeros(layout.feature_count)
        self.all_actions = np.arange(capacity, dtype=np.int64)
        self.available_actions = self.all_actions.copy()
        self.mask_of_round = np.zeros((1, capacity), np.bool_)
        self.first_candidates_of_round = np.zeros(2, np.int64)
        self.round = RoundView()
        self.contexts, self.candidates, self.masks = NO_ROWS, NO_ROWS, NO_MASKS
        self.context_offsets = self.context_indices = NO_INDICES
        self.first_candidates = self.candidate_offsets = NO_INDICES
        self.context_values = NO_VALUES

    # One round, which has been loaded.

    @kernel
    def compute_probabilities(self) -> None:
        probabilities = self.probabilities[: self.action_count]
        self.learner.compute_probabilities(self.round, probabilities)
        if len(self.round.actions) < len(probabilities):
            self.remove_masked_actions(probabilities)

    @noinline_kernel
    def remove_masked_actions(self, probabilities: FloatArray) -> None:
        restrict_probabilities(self.round.actions, probabilities)

    @kernel
    def sample_action(self) -> int:
        self.compute_probabilities()
        probabilities = self.probabilities[: self.action_count]
        action = sample_index(probabilities, self.rng.random())
        if not 0 < probabilities[action] < 2:  # only a user's kernel can fail this
            raise ValueError(INVALID_DISTRIBUTION)
        if len(self.sampling_state):
            self.learner.record_sampling_state(self.round, action, probabilities)
        return action

    @kernel
    def update_learner(self, action: int, reward: float, probability: float, weight: float) -> bool:
        """A sampling state that starts with NaN is missing, and is recomputed."""
        if len(self.sampling_state) and np.isnan(self.sampling_state[0]):
            self.recompute_sampling_state(action)
        scaled_reward = (reward - self.reward_offset) / self.reward_span
        probability = probability if probability > MIN_PROBABILITY else MIN_PROBABILITY
        return self.learner.update(self.round, action, scaled_reward, probability, weight)

    @noinline_kernel
    def recompute_sampling_state(self, action: int) -> None:
        self.compute_probabilities()
        self.learner.record_sampling_state(self.round, action, self.probabilities)

    # Loading a round.

    @kernel
    def load_batch(
        self,
        contexts: FloatArray,
        context_offsets: IntArray,
        context_indices: IntArray,
        context_values: FloatArray,
        masks: BoolArray,
        first_candidates: IntArray,
        candidates: FloatArray,
        candidate_offsets: IntArray,
        candidate_indices: IntArray,
        candidate_values: FloatArray,
    ) -> None:
        self.contexts, self.context_offsets = contexts, context_offsets
        self.context_indices, self.context_values = context_indices, context_values
        self.masks, self.first_candidates = masks, first_candidates
        self.candidates, self.candidate_offsets = candidates, candidate_offsets
        self.round.candidate_indices = candidate_indices
        self.round.candidate_values = candidate_values
        self.round.context_indices = context_indices[:0]
        self.round.context_values = context_values[:0]

    @noinline_kernel
    def load_row(self, t: int, has_mask: bool) -> None:
        round = self.round
        round.context = self.contexts[t]
        if len(self.context_offsets):
            start, stop = self.context_offsets[t], self.context_offsets[t + 1]
            round.context_indices = self.context_indices[start:stop]
            round.context_values = self.context_values[start:stop]
        if len(self.first_candidates):
            start, stop = self.first_candidates[t], self.first_candidates[t + 1]
            round.candidate_features, self.action_count = self.candidates[start:stop], stop - start
            round.candidate_offsets = self.candidate_offsets[start : stop + 1]
        if has_mask:
            count, mask = 0, self.masks[t]
            for action in range(self.action_count):
                self.available_actions[count] = action
                count += int(mask[action])
            round.actions = self.available_actions[:count]
        else:
            round.actions = self.all_actions[: self.action_count]

    # Single calls. Numba's dispatcher takes an int faster than a bool.

    @kernel
    def load_round(self, has_mask: int) -> bool:
        """Return whether the dense context is finite, which is slow to check in Python."""
        self.load_row(0, has_mask != 0)
        context, is_valid = self.round.context, True
        for i in range(len(context)):
            is_valid &= abs(context[i]) <= MAX_MAGNITUDE
        return is_valid

    @kernel
    def act_once(self, has_mask: int) -> tuple[int, float]:
        if not self.load_round(has_mask):
            return STATUS_INVALID_CONTEXT, 0.0
        copy_vector(self.last_input, self.round.context)
        action = self.sample_action()
        return action, float(self.probabilities[action])

    @kernel
    def observe_once(
        self, has_mask: int, action: int, reward: float, probability: float, weight: float
    ) -> int:
        """With candidates, the learner's round has only the chosen one."""
        if len(self.first_candidates):
            self.first_candidates[0], self.first_candidates[1], action = action, action + 1, 0
        if not self.load_round(has_mask):
            return STATUS_INVALID_CONTEXT
        needs_refit = self.update_learner(action, reward, probability, weight)
        return STATUS_REFIT if needs_refit else STATUS_OK

    # Batch calls, on validated arrays. Each runs until the rows end or a refit is due, and returns
    # the number of rows and whether one is due.

    @kernel
    def compute_row_probabilities(self, distributions: FloatArray) -> tuple[int, bool]:
        for t in range(len(distributions)):
            self.load_row(t, len(self.masks) > 0)
            self.compute_probabilities()
            copy_vector(distributions[t], self.probabilities[: self.action_count])
        return len(distributions), False

    @kernel
    def act_on_rows(self, actions: IntArray, probabilities: FloatArray) -> tuple[int, bool]:
        for t in range(len(actions)):
            self.load_row(t, len(self.masks) > 0)
            actions[t] = self.sample_action()
            probabilities[t] = self.probabilities[actions[t]]
        return len(actions), False

    @kernel
    def observe_rows(
        self,
        actions: IntArray,
        rewards: FloatArray,
        probabilities: FloatArray,
        weights: FloatArray,
        sampling_states: FloatArray,
    ) -> tuple[int, bool]:
        for t in range(len(actions)):
            self.load_row(t, len(self.masks) > 0)
            for i in range(len(self.sampling_state)):
                self.sampling_state[i] = sampling_states[t, i] if len(sampling_states) else np.nan
            if self.update_learner(actions[t], rewards[t], probabilities[t], weights[t]):
                return t + 1, True
        return len(actions), False

    @kernel
    def play_rows(
        self, rewards: FloatArray, actions: IntArray, probabilities: FloatArray
    ) -> tuple[int, bool]:
        """Act and learn in turn."""
        for t in range(len(actions)):
            self.load_row(t, len(self.masks) > 0)
            action = actions[t] = self.sample_action()
            probabilities[t] = self.probabilities[action]
            if self.update_learner(action, rewards[t, action], probabilities[t], 1.0):
                return t + 1, True
        return len(actions), False


class LoopKernels:
    """The kernels of a `RoundLoop` as attributes, each compiled at its first call."""

    __slots__ = (*ARGUMENT_TYPES, "__weakref__")

    def __init__(self, loop: RoundLoop) -> None:
        for name in ARGUMENT_TYPES:  # `__getattr__` would slow down the access to all of them
            setattr(self, name, functools.partial(_compile_and_call, weakref.ref(self), loop, name))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Kernel: ...


def _compile_and_call(
    kernels: weakref.ref[LoopKernels], loop: RoundLoop, name: str, *arguments: object
) -> object:
    function = compile_method(getattr(loop, name), *ARGUMENT_TYPES[name])
    setattr(kernels(), name, function)
    return function(*arguments)

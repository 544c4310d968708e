"""One round of any learner, and the loops over it. Every compiled interface goes through here.

The loop reaches the learner through a link, so it is compiled once for all agents. With a plain
Python learner, the same code runs in the interpreter.
"""

from typing import Any

import numpy as np

from cb_agents.backend import RoundView, State, kernel, link_generator, noinline_kernel, variable
from cb_agents.backend.arithmetic import copy_vector, sample_index
from cb_agents.backend.masks import restrict_probabilities
from cb_agents.interface.feedback import RewardRange
from cb_agents.runtime.learner_interface import LEARNER_INTERFACE
from cb_core.arrays import BoolArray, FloatArray, IntArray, StridedVector
from cb_core.rounds import NO_INDICES, NO_MASKS, NO_ROWS, NO_VALUES
from cb_core.validation import MAX_MAGNITUDE

STATUS_OK, STATUS_REFIT, STATUS_INVALID_INPUT = 0, 1, -1
# Bit flags of a single call: the caller holds the agent's lock; it has written the context to
# `row`; it has written a mask to `mask`.
LOCK_HELD, CONTEXT_IN_ROW, HAS_MASK = 1, 2, 4
MIN_PROBABILITY = 1e-100  # keeps importance weights, and their sums, finite


class RoundLoop(State):
    """Plays rounds with a learner, whose methods `CompiledAgent.create_learner` describes.

    Args:
        lock_depth: see `AgentLock`.
        row: the buffer for the dense features of a single call's context.
        action_capacity: the number of fixed actions, or the maximum number of candidates.
        reward_bounds: the rewards that are accepted.
        reward_scale: the rewards that the learner sees as 0 and 1.
        ignores_context: whether contexts of any length are accepted.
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
        self,
        learner: Any,
        rng: np.random.Generator,
        lock_depth: IntArray,
        row: FloatArray,
        action_capacity: int,
        reward_bounds: RewardRange,
        reward_scale: RewardRange,
        ignores_context: bool,
    ) -> None:
        self.learner, self.rng = LEARNER_INTERFACE.link(learner), link_generator(rng)
        has_sampling_state = hasattr(learner, "record_sampling_state")
        self.sampling_state = learner.sampling_state if has_sampling_state else NO_VALUES
        self.row, self.last_input, self.ignores_context = row, np.zeros(len(row)), ignores_context
        self.min_reward, self.max_reward = reward_bounds
        self.reward_offset, self.reward_span = reward_scale[0], reward_scale[1] - reward_scale[0]
        self.action_count, self.probabilities = action_capacity, np.zeros(action_capacity)
        self.all_actions, self.available_actions = (
            np.arange(action_capacity),
            np.arange(action_capacity),
        )
        self.lock_depth, self.mask = lock_depth, np.zeros(action_capacity, np.bool_)
        self.round = RoundView(row, self.all_actions)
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

    # Single calls.

    @kernel
    def load_sparse_context(self, indices: IntArray, values: FloatArray) -> None:
        self.round.context_indices, self.round.context_values = indices, values

    @kernel
    def load_candidates(
        self, features: FloatArray, offsets: IntArray, indices: IntArray, values: FloatArray
    ) -> None:
        round, self.action_count = self.round, len(features)
        round.candidate_features, round.candidate_offsets = features, offsets
        round.candidate_indices, round.candidate_values = indices, values

    @noinline_kernel
    def load_round(self, context: StridedVector, flags: int) -> bool:
        """Copy a context to `row`. Return False if it is invalid, or the agent is locked."""
        if self.lock_depth[0] and not flags & LOCK_HELD:
            return False
        row, is_valid = self.row, self.action_count <= len(self.probabilities)
        if not flags & CONTEXT_IN_ROW:
            if self.ignores_context:
                checksum = 0.0  # lets `observe` recognize the last context
                for i in range(len(context)):
                    is_valid &= abs(context[i]) <= MAX_MAGNITUDE
                    checksum += context[i] * (i + np.pi)
                row[0] = checksum
            elif len(context) == len(row):
                for i in range(len(row)):
                    is_valid &= abs(context[i]) <= MAX_MAGNITUDE
                    row[i] = context[i]
            else:
                return False
        self.round.context, self.round.actions = row, self.all_actions[: self.action_count]
        if is_valid and flags & HAS_MASK:
            self.load_mask(self.mask)
        return is_valid and len(self.round.actions) > 0

    @noinline_kernel
    def load_mask(self, mask: BoolArray) -> None:
        count = 0
        for action in range(self.action_count):
            self.available_actions[count] = action
            count += int(mask[action])
        self.round.actions = self.available_actions[:count]

    @kernel
    def act_once(self, context: FloatArray, flags: int) -> tuple[int, float]:
        if not self.load_round(context, flags):
            return STATUS_INVALID_INPUT, 0.0
        copy_vector(self.last_input, self.row)
        action = self.sample_action()
        return action, self.probabilities[action]

    @kernel
    def observe_once(
        self,
        context: FloatArray,
        flags: int,
        action: int,
        reward: float,
        probability: float,
        weight: float,
    ) -> int:
        is_valid = (action >= 0) & (action < self.action_count)
        is_valid &= (self.min_reward <= reward) & (reward <= self.max_reward)
        is_valid &= (probability > 0) & (probability <= 1)
        if not (is_valid and self.load_round(context, flags)):
            return STATUS_INVALID_INPUT
        return (
            STATUS_REFIT if self.update_learner(action, reward, probability, weight) else STATUS_OK
        )

    # Batch calls, on validated arrays.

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
        self.load_sparse_context(context_indices[:0], context_values[:0])

    @kernel
    def load_row(self, t: int) -> None:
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
        if len(self.masks):
            self.load_mask(self.masks[t])
        else:
            round.actions = self.all_actions[: self.action_count]

    @kernel
    def compute_row_probabilities(self, distributions: FloatArray) -> None:
        for t in range(len(distributions)):
            self.load_row(t)
            self.compute_probabilities()
            copy_vector(distributions[t], self.probabilities[: self.action_count])

    @kernel
    def act_on_rows(self, actions: IntArray, probabilities: FloatArray) -> None:
        for t in range(len(actions)):
            self.load_row(t)
            actions[t] = self.sample_action()
            probabilities[t] = self.probabilities[actions[t]]

    @kernel
    def observe_rows(
        self,
        actions: IntArray,
        rewards: FloatArray,
        probabilities: FloatArray,
        weights: FloatArray,
        sampling_states: FloatArray,
    ) -> tuple[int, bool]:
        """Learn until the rows end or a refit is due. Return the row count, and whether one is."""
        for t in range(len(actions)):
            self.load_row(t)
            for i in range(len(self.sampling_state)):
                self.sampling_state[i] = sampling_states[t, i] if len(sampling_states) else np.nan
            if self.update_learner(actions[t], rewards[t], probabilities[t], weights[t]):
                return t + 1, True
        return len(actions), False

    @kernel
    def play_rows(
        self, rewards: FloatArray, actions: IntArray, probabilities: FloatArray
    ) -> tuple[int, bool]:
        """Act and learn in turn, and return as `observe_rows` does."""
        for t in range(len(actions)):
            self.load_row(t)
            action = actions[t] = self.sample_action()
            probabilities[t] = self.probabilities[action]
            if self.update_learner(action, rewards[t, action], probabilities[t], 1.0):
                return t + 1, True
        return len(actions), False

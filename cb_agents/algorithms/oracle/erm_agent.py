"""The base class of agents that follow an empirical risk minimizer (ERM) from the oracle."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from cb_agents.algorithms.policy_class_agent import PolicyClassAgent
from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import copy_vector
from cb_agents.backend.masks import fill_masked
from cb_agents.policies.advice_encoder import AdviceEncoder
from cb_agents.policies.base import PolicyClass
from cb_agents.policies.encoders import ContextEncoder
from cb_agents.policies.named_encoders import RawEncoder
from cb_agents.policies.oracles import Tally
from cb_agents.policies.policy import bind_encoder
from cb_core.arrays import FloatArray
from cb_core.inputs import PolicyFunction
from cb_core.rounds import Round, RoundLayout
from cb_core.saved_state import SavedState
from cb_core.validation import MAX_MAGNITUDE, validate_index

NEVER = -1
BUFFER_ELEMENTS, MIN_BUFFER_ROWS = 2**15, 16  # size of the buffer between two oracle updates


class SampleBuffer(State):
    """Rounds that the oracle has not seen yet, with inverse-propensity estimates of all rewards.

    The row of a round contains the current policy's advice, and then the context.
    """

    total_count: int = stored("total_count")
    pending_count: int = stored("pending_count")
    next_fit_count: int = stored("next_fit_count")
    contexts: FloatArray = stored("contexts")
    ips_rewards: FloatArray = stored("rewards")

    def __init__(self, layout: RoundLayout, first_fit_count: int) -> None:
        capacity = max(MIN_BUFFER_ROWS, BUFFER_ELEMENTS // layout.feature_count)
        self.total_count, self.pending_count, self.next_fit_count = 0, 0, first_fit_count
        self.contexts = np.zeros((capacity, layout.feature_count - layout.action_count))
        self.ips_rewards = np.zeros((capacity, layout.action_count))

    @kernel
    def append_sample(self, round: Round, action: int, reward: float, probability: float) -> bool:
        """Return whether the buffer is full or a fit is due."""
        row = self.pending_count
        if self.next_fit_count == NEVER:
            return False
        if row == len(self.contexts):  # the last refit raised an error
            return True
        copy_vector(self.contexts[row], round.context[self.ips_rewards.shape[1] :])
        estimate = reward / probability  # a subnormal probability makes it infinite
        self.ips_rewards[row, action] = min(max(estimate, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        fill_masked(round.actions, self.ips_rewards[row], reward)
        self.total_count += 1
        self.pending_count += 1
        return row + 1 == len(self.contexts) or self.total_count >= self.next_fit_count

    def set_state(self, values: Mapping[str, Any]) -> None:
        super().set_state(values)
        validate_index("pending_count", self.pending_count, len(self.contexts) + 1)


class ERMAgent(PolicyClassAgent):
    """Gives importance-weighted rewards to the class's oracle, and follows its best policy.

    The learner has a `SampleBuffer` named `pending_samples`.

    Attributes:
        policy: the last best policy, or None before the first fit.
    """

    policy: PolicyFunction | None = None
    _oracle: Tally | None = None
    _oracle_snapshot: Tally | None = None  # at the last fit; a loaded agent refits its policy to it

    @abstractmethod
    def compute_next_fit_count(self, sample_count: int) -> int:
        """Return the number of rounds at which to fit next, after `sample_count`; or `NEVER`."""

    def create_oracle(self) -> Tally:
        """Return the accumulator of the importance-weighted rewards."""
        return self.policies.tally()

    def find_policy(self, oracle: Tally) -> PolicyFunction:
        """Return the policy to follow until the next fit. It must depend on `oracle` only."""
        return oracle.best().policy

    def _select_kernel_policies(self) -> PolicyClass:
        return self.policies

    def _create_kernel_encoder(self, context_encoder: ContextEncoder) -> ContextEncoder:
        if isinstance(context_encoder, RawEncoder):
            raise TypeError(
                f"{type(self).__name__} stores contexts as numbers, so it cannot give dicts or "
                "strings to the functions of FinitePolicies; use Exp4, or pass vectors"
            )
        return AdviceEncoder(context_encoder, self.n_actions, lambda: self.policy)

    def create_sample_buffer(self, layout: RoundLayout) -> SampleBuffer:
        return SampleBuffer(layout, self.compute_next_fit_count(0))

    def refit(self) -> None:
        runtime = self.runtime
        samples = runtime.learner.pending_samples
        contexts, rewards = (
            samples.contexts[: samples.pending_count],
            samples.ips_rewards[: samples.pending_count],
        )
        self._oracle = self._oracle or self.create_oracle()
        is_vector = bool(runtime.context_encoder.shape)
        self._oracle.count(contexts if is_vector else contexts[:, 0].astype(np.int64), rewards)
        samples.pending_count = contexts[:] = rewards[:] = 0
        if samples.total_count >= samples.next_fit_count:
            self._fit_policy(self._oracle)
            self._oracle_snapshot = copy.deepcopy(self._oracle)
            samples.next_fit_count = self.compute_next_fit_count(int(samples.total_count))

    def _fit_policy(self, oracle: Tally) -> None:
        self.policy = self.find_policy(oracle)
        bind_encoder(self.policy, self.runtime.context_encoder)
        assert isinstance(self.runtime.encoder, AdviceEncoder)
        self.runtime.encoder.clear_cache()

    def get_learned_state(self) -> SavedState | None:
        state = super().get_learned_state()
        for key, oracle in ("oracle", self._oracle), ("oracle_snapshot", self._oracle_snapshot):
            if state is not None and oracle is not None:
                state[key] = oracle.get_state()
        return state

    def set_learned_state(self, state: SavedState | None) -> None:
        super().set_learned_state(state)
        self._oracle = self._restore_oracle((state or {}).get("oracle"))
        self._oracle_snapshot = self._restore_oracle((state or {}).get("oracle_snapshot"))
        if self._oracle_snapshot is not None:
            self._fit_policy(self._oracle_snapshot)

    def _restore_oracle(self, state: SavedState | None) -> Tally | None:
        if state is None:
            return None
        oracle = self.create_oracle()
        oracle.set_state(state)
        return oracle

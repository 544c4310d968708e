"""Agents whose algorithm is a learner in the compiled round loop."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.interface.action import Action, create_int
from cb_agents.interface.agent import Agent, copy_arrays
from cb_agents.interface.feedback import Feedback, FeedbackBatch, RewardRange
from cb_agents.interface.requests import Request, RequestBatch, is_observation
from cb_agents.interface.resolver import COMMON_NUMBER_TYPES
from cb_agents.runtime.agent_runtime import AgentRuntime
from cb_agents.runtime.round_loop import STATUS_INVALID_INPUT, STATUS_OK, STATUS_REFIT
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.features import CandidateEncoder, is_sparse
from cb_core.features.encoders import ContextEncoder, NullEncoder, get_row
from cb_core.rounds import RoundLayout
from cb_core.validation import MAX_MAGNITUDE

Result = TypeVar("Result")

DEFAULT_WEIGHT = 1.0  # compared by identity, which is safe for an argument of any type
ARRAY = np.ndarray  # a global is faster to look up than a module's attribute


class _DirectCalls:
    """The kernels of single calls whose `Action` carries nothing but its probability."""

    __slots__ = ("act", "dtype", "encode", "observe")

    def __init__(self, runtime: AgentRuntime) -> None:
        self.act, self.observe = runtime.kernels.act_once, runtime.kernels.observe_once
        self.encode, self.dtype = runtime.encoder.encode_context, runtime.encoder.vector_dtype

    @staticmethod
    def is_supported(runtime: AgentRuntime) -> bool:
        return (
            runtime.encoder.is_stateless
            and not (runtime.layout.has_candidates or runtime.has_sampling_state)
            and runtime.loop.get_field_table() is not None  # only a compiled call is atomic
        )


class CompiledAgent(Agent):
    """An agent whose single calls, batch calls and evaluation share two compiled kernels.

    A subclass implements `create_learner`, and `create_context_encoder` if it reads contexts.

    Attributes:
        runtime: None until the first call that changes the agent.
    """

    def __init__(
        self,
        n_actions: int | None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        super().__init__(n_actions, seed, reward_range)
        self.runtime: AgentRuntime | None = None
        self._direct: _DirectCalls | None = None

    @abstractmethod
    def create_learner(self, layout: RoundLayout) -> Any:
        """Return the untrained learner: a `backend.State`, or a plain object with these methods.

        - `compute_probabilities(round, probabilities)` fills a distribution over all actions, and
          changes nothing that it has learned. The loop removes the masked actions from it.
        - `update(round, action, reward, probability, weight)` learns from a reward in [0, 1]. It
          returns True to have the agent's `refit` called before the next round.
        - Optionally, `record_sampling_state(round, action, probabilities)` writes the learner's
          array `sampling_state`. The `Action` carries it, and it is restored before `update`.
        """

    def create_context_encoder(self, context: Any) -> ContextEncoder:
        """Return the encoder for contexts like this first one."""
        return NullEncoder()

    def create_kernel_encoder(self, context_encoder: ContextEncoder) -> ContextEncoder:
        """Return the encoder of the rows that the learner reads."""
        return context_encoder

    def get_reward_scale(self) -> RewardRange:
        """Return the rewards that the learner sees as 0 and 1."""
        return self.reward_range or (0.0, 1.0)

    def refit(self) -> None:
        """Do the Python work that the learner's `update` has requested."""
        raise NotImplementedError

    @property
    def is_initialized(self) -> bool:
        return self.runtime is not None

    # A single call takes the shortest of three paths. A direct call is one kernel, which validates
    # its input. A plain call leaves validation to the encoders. `Agent` handles the general case,
    # and raises the errors.

    def act(self, context: Any, actions: Any = None, mask: ArrayLike | None = None) -> Action:
        direct = self._direct
        if direct is not None and actions is None and mask is None:
            vector = context
            if not (type(context) is ARRAY and context.dtype is direct.dtype and context.ndim == 1):
                if type(context) is dict:  # it may be an observation with a mask
                    return super().act(context)
                vector = direct.encode(context)
            index, probability = direct.act(vector, 0)
            if index >= 0:
                action = self.last_action = create_int(Action, index)
                action.probability = probability
                if self.labels is not None:
                    action.id = self.labels[index] or index
                return action
        if (
            direct is None
            and actions is None
            and self.runtime
            and _DirectCalls.is_supported(self.runtime)
        ):
            with self.lock:
                self._direct = _DirectCalls(self.runtime) if self.runtime else None
        if mask is not None or not self._is_plain_call(context, actions):
            return super().act(context, actions, mask)
        with self.lock:
            assert self.runtime is not None
            action = self.last_action = self.runtime.act(context, actions, None)
        return action

    act.__doc__ = Agent.act.__doc__

    def observe(
        self,
        context: Any,
        action: int | str,
        reward: float,
        probability: float | None = None,
        actions: Any = None,
        mask: ArrayLike | None = None,
        weight: float = DEFAULT_WEIGHT,
    ) -> None:
        direct = self._direct
        if (
            type(action) is Action
            and direct is not None
            and probability is actions is mask is None
            and len(attributes := action.__dict__) == 1
            and "probability" in attributes
            and type(reward) in COMMON_NUMBER_TYPES
            and weight is DEFAULT_WEIGHT
            and type(context) is not dict
        ):
            vector = context
            if not (type(context) is ARRAY and context.dtype is direct.dtype and context.ndim == 1):
                vector = direct.encode(context)
            try:
                status = direct.observe(vector, 0, action, reward, attributes["probability"], 1.0)
            except (TypeError, OverflowError):  # not convertible to machine numbers
                status = STATUS_INVALID_INPUT
            if status == STATUS_OK:
                return
            if status == STATUS_REFIT:
                with self.lock:
                    self.refit()
                return
        is_complete = probability is actions is mask is None and weight is DEFAULT_WEIGHT
        if not (is_complete and self._observe_plain_call(context, action, reward)):
            super().observe(context, action, reward, probability, actions, mask, weight)

    observe.__doc__ = Agent.observe.__doc__

    def _is_plain_call(self, context: Any, candidates: Any) -> bool:
        """Return whether the runtime's encoders can validate the call's input by themselves."""
        runtime = self.runtime
        return (
            runtime is not None
            and (candidates is None) == (runtime.candidate_encoder is None)
            and self.labels is None
            and not is_observation(context)
        )

    def _observe_plain_call(self, context: Any, action: Any, reward: Any) -> bool:
        """Learn from an `Action`. Return False, with no change, if it needs full validation."""
        if type(action) is not Action or action.mask is not None:
            return False
        (low, high), candidate, index = self.reward_bounds, action.candidate, +action
        probability = getattr(action, "probability", None)
        if not (
            (type(reward) is not int or abs(reward) <= MAX_MAGNITUDE)
            and type(reward) in COMMON_NUMBER_TYPES
            and low <= (reward := float(reward)) <= high
            and type(probability) is float
            and 0 < probability <= 1
            and self._is_plain_call(context, candidate)
            and (candidate is not None or 0 <= index < self.n_actions)
        ):
            return False
        with self.lock:
            assert self.runtime is not None
            self.runtime.observe(
                context, None, index, reward, probability, 1.0, candidate, action.sampling_state
            )
        return True

    def play_rounds(
        self,
        contexts: Any,
        rewards: FloatArray,
        candidates: FloatArray | None = None,
        mask: BoolArray | None = None,
    ) -> tuple[IntArray, FloatArray]:
        """Act and learn on an environment's valid rounds. Return actions and probabilities.

        Args:
            rewards: rounds × actions, within the agent's `reward_range`.
            candidates: rounds × slots × features; ignored by an agent that takes none.
        """
        candidates = candidates if self.accepts_candidates() else None
        if rewards.shape[1] != (self.n_actions if candidates is None else candidates.shape[1]):
            raise ValueError(
                f"rewards has shape {rewards.shape}; expected a column for each action"
            )
        requests = RequestBatch(contexts, candidates, mask, *rewards.shape)
        with self.lock:
            if isinstance(contexts, np.ndarray) or is_sparse(contexts):
                return self._call_runtime(AgentRuntime.play_rounds, requests, rewards)
            actions = []  # an encoder of named features is fitted round by round
            for request, row in zip(requests.split_requests(), rewards, strict=True):
                actions.append(action := self.act(request.context, request.actions, request.mask))
                self.observe(request.context, action, row[action])
            return np.array(actions), np.array([action.probability for action in actions])

    # The general case.

    def check_context(self, context: Any) -> None:
        """The encoder validates contexts."""

    def compute_probabilities(self, request: Request) -> FloatArray:
        return self.get_runtime(request).compute_probabilities(request)

    def compute_distribution(self, request: Request) -> FloatArray:
        return self.compute_probabilities(request)

    def compute_distributions(self, requests: RequestBatch) -> FloatArray:
        return self.get_runtime(requests).compute_distributions(requests)

    def sample_action(self, request: Request) -> Action:
        return self._call_runtime(AgentRuntime.sample_action, request)

    def sample_actions(self, requests: RequestBatch) -> tuple[IntArray, FloatArray]:
        return self._call_runtime(AgentRuntime.sample_actions, requests)

    def update(self, request: Request, feedback: Feedback) -> None:
        self._call_runtime(AgentRuntime.update, request, feedback)

    def update_batch(self, requests: RequestBatch, feedback: FeedbackBatch) -> None:
        self._call_runtime(AgentRuntime.update_batch, requests, feedback)

    def is_last_context(self, context: Any) -> bool:
        runtime = self.get_runtime(Request(context))
        runtime.load_round(Request(context))
        return bool(np.array_equal(runtime.loop.row, runtime.loop.last_input))

    def has_integer_contexts(self) -> bool:
        return self.runtime is None or not self.runtime.context_encoder.shape

    def accepts_candidates(self) -> bool:
        return self.runtime.layout.has_candidates if self.runtime else self.supports_candidates

    @property
    def input_names(self) -> list[str] | None:
        encoder = self.runtime and self.runtime.context_encoder
        feature_encoder = getattr(encoder, "feature_encoder", None)
        names = getattr(feature_encoder, "input_names", getattr(encoder, "column_names", None))
        return names or None

    # The runtime.

    def get_runtime(self, request: Request | RequestBatch) -> AgentRuntime:
        """Return the runtime, or a temporary one, for a call that must not change the agent."""
        return self.runtime or self._create_runtime(request)

    def _call_runtime(self, method: Callable[..., Result], request: Any, *arguments: Any) -> Result:
        """Call a method of the runtime. A new runtime is kept only if its first call succeeds."""
        if self.runtime is not None:
            return method(self.runtime, request, *arguments)
        runtime = self._create_runtime(request, *arguments)
        self.runtime = runtime
        try:
            return method(runtime, request, *arguments)
        except BaseException:
            self.runtime = None
            raise

    def _create_runtime(
        self, request: Request | RequestBatch, feedback: Any = None
    ) -> AgentRuntime:
        if isinstance(request, Request):
            context, actions = request.context, request.actions
            candidate = getattr(feedback, "candidate", None)
        else:
            context = get_row(request.contexts, 0)
            actions = None if request.candidates is None else request.candidates[0]
            candidate = (getattr(feedback, "candidates", None) or [None])[0]
        if actions is None and candidate is None:
            return AgentRuntime(self, self.create_context_encoder(context), None, self.n_actions)
        candidate_encoder = CandidateEncoder()
        if _is_matrix(actions):
            candidate_encoder.fit(actions)  # positional features keep the width of their first call
        encoder = self.create_context_encoder({} if context is None else context)
        return AgentRuntime(self, encoder, candidate_encoder, 1)

    # Saving and copying.

    def get_learned_state(self) -> dict[str, Any] | None:
        if (runtime := self.runtime) is None:
            return None
        state = {"last_input": runtime.loop.last_input, "learner": runtime.learner.get_state()}
        if runtime.context_encoder.is_positional:
            state["context_shape"] = runtime.context_encoder.shape
        else:
            state["context_encoder"] = copy.deepcopy(runtime.context_encoder)
        if runtime.candidate_encoder is not None:
            state["candidate_encoder"] = runtime.candidate_encoder.copy()
            state["candidate_capacity"] = runtime.layout.action_count
        return state

    def set_learned_state(self, state: dict[str, Any] | None) -> None:
        self._restore_runtime(state)

    def _restore_runtime(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        encoder = state.get("context_encoder")
        if encoder is None:
            encoder = self.create_context_encoder(np.zeros(state["context_shape"], np.int64))
        capacity = state.get("candidate_capacity", self.n_actions)
        runtime = AgentRuntime(self, encoder, state.get("candidate_encoder"), capacity)
        runtime.learner.set_state(state["learner"])
        runtime.loop.last_input[:] = state["last_input"]
        self.runtime, self._direct = runtime, None

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            runtime_state = copy_arrays(CompiledAgent.get_learned_state(self))
            return super().__getstate__() | {"runtime": runtime_state, "_direct": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes | {"runtime": None})
        self._restore_runtime(attributes["runtime"])


def _is_matrix(actions: Any) -> bool:
    return is_sparse(actions) or (isinstance(actions, np.ndarray) and actions.ndim == 2)

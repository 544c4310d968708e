"""Feeding an agent's requests to its round loop: encoding, growth and chunking."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cb_agents.backend import (
    BOOL_MATRIX,
    FLOAT,
    FLOAT_MATRIX,
    FLOAT_VECTOR,
    INT,
    INT_VECTOR,
    STRIDED_VECTOR,
    compile_method,
)
from cb_agents.interface.action import Action, create_int
from cb_agents.interface.feedback import Feedback, FeedbackBatch
from cb_agents.interface.requests import Request, RequestBatch, is_padded_array
from cb_agents.runtime.round_loop import (
    CONTEXT_IN_ROW,
    HAS_MASK,
    LOCK_HELD,
    STATUS_INVALID_INPUT,
    STATUS_REFIT,
    RoundLoop,
)
from cb_core.arrays import BoolArray, FloatArray, IntArray, iterate_chunks
from cb_core.features import Candidate, CandidateEncoder, CandidateSet, concatenate_rows
from cb_core.features.encoders import ContextEncoder, NullEncoder, TransformEncoder
from cb_core.features.named_encoders import GrowingEncoder
from cb_core.features.rows import compute_offsets
from cb_core.rounds import (
    NO_FEATURE_ROWS,
    NO_INDICES,
    NO_MASKS,
    NO_ROWS,
    NO_VALUES,
    FeatureRows,
    RoundBatch,
    RoundLayout,
)
from cb_core.validation import format_value

SPARSE_WIDTH_ESTIMATE = 32  # elements of a row's sparse part, for the purpose of sizing chunks
FEATURE_ROWS_TYPES = FLOAT_MATRIX, INT_VECTOR, INT_VECTOR, FLOAT_VECTOR
ARGUMENT_TYPES = {
    "compute_probabilities": (),
    "load_sparse_context": (INT_VECTOR, FLOAT_VECTOR),
    "load_candidates": FEATURE_ROWS_TYPES,
    "load_round": (STRIDED_VECTOR, INT),
    "act_once": (STRIDED_VECTOR, INT),
    "observe_once": (STRIDED_VECTOR, INT, INT, FLOAT, FLOAT, FLOAT),
    "load_batch": (*FEATURE_ROWS_TYPES, BOOL_MATRIX, INT_VECTOR, *FEATURE_ROWS_TYPES),
    "compute_row_probabilities": (FLOAT_MATRIX,),
    "act_on_rows": (INT_VECTOR, FLOAT_VECTOR),
    "observe_rows": (INT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_MATRIX),
    "play_rows": (FLOAT_MATRIX, INT_VECTOR, FLOAT_VECTOR),
}


class LoopKernels:
    """The kernels of a `RoundLoop` as attributes, each compiled at its first use."""

    def __init__(self, loop: RoundLoop) -> None:
        self.loop = loop

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ARGUMENT_TYPES:
            raise AttributeError(name)
        setattr(self, name, compile_method(getattr(self.loop, name), *ARGUMENT_TYPES[name]))
        return vars(self)[name]


class AgentRuntime:
    """The encoders, the learner and the round loop of an agent that has seen its first context.

    Attributes:
        context_encoder: validates contexts, and is saved.
        encoder: produces the rows that the learner reads; often the same object.
        candidate_encoder: None if the actions are fixed.
    """

    learner: Any = None

    def __init__(
        self,
        agent: Any,
        context_encoder: ContextEncoder,
        candidate_encoder: CandidateEncoder | None,
        action_capacity: int,
    ) -> None:
        self._agent = weakref.proxy(agent)  # so that deleting the agent frees its arrays at once
        self.context_encoder, self.candidate_encoder = context_encoder, candidate_encoder
        self.encoder: ContextEncoder = agent.create_kernel_encoder(context_encoder)
        self._create_learner(self._compute_layout(action_capacity))

    def _compute_layout(self, action_capacity: int) -> RoundLayout:
        encoder, candidates = self.encoder, self.candidate_encoder
        return RoundLayout(
            action_capacity,
            encoder.width,
            encoder.has_sparse_features,
            candidates is not None,
            0 if candidates is None else candidates.feature_count,
        )

    def _create_learner(self, layout: RoundLayout) -> None:
        agent, encoder = self._agent, self.encoder
        learner = agent.create_learner(layout)
        if self.learner is not None:
            learner.copy_from(self.learner)
        loop = RoundLoop(
            learner,
            agent.rng,
            agent.lock.depth,
            encoder.row,
            layout.action_count,
            agent.reward_bounds,
            agent.get_reward_scale(),
            isinstance(encoder, NullEncoder),
        )
        self.layout, self.learner, self.loop, self.kernels = (
            layout,
            learner,
            loop,
            LoopKernels(loop),
        )
        self.has_sampling_state = len(loop.sampling_state) > 0
        self._vocabularies = [
            (encoder, encoder.get_state()) for encoder in self._get_vocabularies()
        ]

    def _get_vocabularies(self) -> list[Any]:
        growing = [self.encoder] if isinstance(self.encoder, GrowingEncoder) else []
        candidates = [] if self.candidate_encoder is None else [self.candidate_encoder]
        return [*(encoder.feature_encoder for encoder in growing), *candidates]

    def _grow_learner(self, candidate_count: int = 0) -> None:
        """Follow the encoders, and make room for this many candidates."""
        capacity = self.layout.action_count
        if candidate_count > capacity:
            capacity = max(candidate_count, 2 * capacity)
        if (layout := self._compute_layout(capacity)) == self.layout:
            return
        try:
            self._create_learner(layout)
        except (ValueError, MemoryError):  # the model would exceed a size limit
            for encoder, state in self._vocabularies:
                encoder.set_state(state)
            if isinstance(self.encoder, GrowingEncoder):
                self.encoder.row = self.loop.row
                self.encoder.has_sparse_features = self.layout.has_sparse_context
            raise

    def _check_action_source(self, has_candidates: bool) -> None:
        if has_candidates != self.layout.has_candidates:
            expected = "with actions=" if self.layout.has_candidates else "on its fixed actions"
            raise ValueError(
                f"the agent has played its earlier rounds {expected}; "
                "give actions= in every call, or in none"
            )

    # Single calls. The arrays that the loop points at must stay referenced until it returns.

    def _load_inputs(
        self, context: Any, actions: Any
    ) -> tuple[CandidateSet | None, FloatArray | None]:
        """Load all but the dense context, which is returned for a kernel to validate."""
        candidates = None
        if self.candidate_encoder is not None:
            candidates = self.candidate_encoder.encode(actions)
            if len(candidates.rows.dense) > self.layout.action_count:
                self._grow_learner(candidates.size)
            self.kernels.load_candidates(*candidates.rows)
        dense_context = self.encoder.encode_context(context)
        if self.layout.has_sparse_context:
            self.kernels.load_sparse_context(*self.encoder.sparse_row)
        return candidates, dense_context

    def load_round(self, request: Request) -> CandidateSet | None:
        self._check_action_source(request.actions is not None)
        candidates, context = self._load_inputs(request.context, request.actions)
        if not self.kernels.load_round(*self._load_mask(context, request.mask)):
            self.raise_context_error(request.context)
        return candidates

    def _load_mask(
        self, context: FloatArray | None, mask: BoolArray | None
    ) -> tuple[FloatArray, int]:
        """Return the context and the flags that the kernels of a single call take."""
        flags = LOCK_HELD
        if mask is not None:
            self.loop.mask[: len(mask)], flags = mask, flags | HAS_MASK
        return (NO_VALUES, flags | CONTEXT_IN_ROW) if context is None else (context, flags)

    def raise_context_error(self, context: Any) -> NoReturn:
        self.encoder.validate_context(context)
        raise ValueError(f"context must contain finite numbers, not {format_value(context)}")

    def compute_probabilities(self, request: Request) -> FloatArray:
        candidates = self.load_round(request)
        self.kernels.compute_probabilities()
        count = self.layout.action_count if candidates is None else candidates.size
        return self.loop.probabilities[:count].copy()

    def sample_action(self, request: Request) -> Action:
        self._check_action_source(request.actions is not None)
        return self.act(request.context, request.actions, request.mask)

    def act(self, context: Any, actions: Any, mask: BoolArray | None) -> Action:
        """Sample an action. `actions` is None exactly if the actions are fixed."""
        candidates, dense_context = self._load_inputs(context, actions)
        index, probability = self.kernels.act_once(*self._load_mask(dense_context, mask))
        if index == STATUS_INVALID_INPUT:
            self.raise_context_error(context)
        action = create_int(Action, index)
        action.probability = float(probability)
        if mask is not None:
            action.mask = mask
        if self.candidate_encoder is not None and candidates is not None:
            candidate = self.candidate_encoder.choose_candidate(candidates, index)
            action.candidate = candidate
            if candidate.id is not None:
                action.id = candidate.id
        if self.has_sampling_state:
            action.sampling_state = self.loop.sampling_state.copy()
        return action

    def update(self, request: Request, feedback: Feedback) -> None:
        self._check_action_source(feedback.candidate is not None)
        self.observe(request.context, request.mask, *feedback)

    def observe(
        self,
        context: Any,
        mask: BoolArray | None,
        action: int,
        reward: float,
        probability: float,
        weight: float,
        candidate: Candidate | None,
        sampling_state: Any,
    ) -> None:
        """Learn from valid feedback. With candidates, the round has only the chosen one."""
        encoder, layout, rows = self.encoder, self.layout, NO_FEATURE_ROWS
        may_fit_context = encoder.is_adaptive and context is not None
        if self.candidate_encoder is not None and candidate is not None and may_fit_context:
            self.candidate_encoder.check_candidate(candidate)
        dense_context = encoder.fit_context(context)
        if self.candidate_encoder is not None and candidate is not None:
            if not (
                encoder.is_adaptive
                or self.kernels.load_round(*self._load_mask(dense_context, None))
            ):
                self.raise_context_error(context)
            rows, action, mask = self.candidate_encoder.fit_candidate(candidate), 0, None
        if (
            len(encoder.row) != layout.feature_count
            or encoder.has_sparse_features != layout.has_sparse_context
            or rows.dense.shape[1] != layout.candidate_feature_count
        ):
            self._grow_learner()
        kernels = self.kernels
        if candidate is not None:
            kernels.load_candidates(*rows)
        if encoder.has_sparse_features:
            kernels.load_sparse_context(*encoder.sparse_row)
        if self.has_sampling_state:
            self.loop.sampling_state[:] = self._validate_sampling_state(sampling_state)
        row, flags = self._load_mask(dense_context, mask)
        status = kernels.observe_once(row, flags, action, reward, probability, weight)
        if status == STATUS_INVALID_INPUT:
            self.raise_context_error(context)
        if status == STATUS_REFIT:
            self._agent.refit()

    def _validate_sampling_state(self, sampling_state: Any) -> FloatArray:
        """Return NaN unless the state has the learner's format."""
        shape = self.loop.sampling_state.shape
        is_valid = (
            isinstance(sampling_state, np.ndarray | list) and np.shape(sampling_state) == shape
        )
        return np.asarray(sampling_state, float) if is_valid else np.full(shape, np.nan)

    # Batch calls.

    def compute_distributions(self, requests: RequestBatch) -> FloatArray:
        distributions = np.zeros((requests.row_count, requests.action_count))
        for chunk in self._load_chunks(self._validate_requests(requests)):
            self.kernels.compute_row_probabilities(distributions[chunk])
        return distributions

    def sample_actions(self, requests: RequestBatch) -> tuple[IntArray, FloatArray]:
        actions, probabilities = (
            np.empty(requests.row_count, np.int64),
            np.empty(requests.row_count),
        )
        requests = self._validate_requests(requests)
        self._check_later_chunks(requests)
        for chunk in self._load_chunks(requests):
            self.kernels.act_on_rows(actions[chunk], probabilities[chunk])
        return actions, probabilities

    def play_rounds(
        self, requests: RequestBatch, rewards: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        actions, probabilities = (
            np.empty(requests.row_count, np.int64),
            np.empty(requests.row_count),
        )
        requests = self._validate_requests(requests, is_finite=True)
        self._learn_from_rows(requests, "play_rows", rewards, actions, probabilities)
        return actions, probabilities

    def update_batch(self, requests: RequestBatch, feedback: FeedbackBatch) -> None:
        actions, rewards, probabilities, weights, chosen, sampling_states = feedback
        self._check_action_source(chosen is not None or requests.candidates is not None)
        encoder, candidate_encoder = self.encoder, self.candidate_encoder
        if candidate_encoder is not None and chosen is None:
            features = requests.candidates[np.arange(len(actions)), actions]
            requests = requests._replace(candidates=features[:, None], action_count=1)
            for chunk in self._split_rows(requests):
                self._encode_candidates(requests.candidates[chunk])  # validates
        elif candidate_encoder is not None:
            for candidate in chosen or ():
                candidate_encoder.check_candidate(candidate)
        encoder.fit_batch(requests.contexts)
        requests = requests._replace(contexts=encoder.validate_batch(requests.contexts))
        if candidate_encoder is not None:
            for candidate in chosen or ():
                candidate_encoder.fit_candidate(candidate)
            if chosen is not None:
                requests = requests._replace(candidates=chosen, action_count=1)
            requests, actions = requests._replace(masks=None), np.zeros_like(actions)
        self._grow_learner()
        if isinstance(encoder, TransformEncoder):
            self._check_later_chunks(requests)
        states = NO_ROWS
        if sampling_states is not None and len(self.loop.sampling_state):
            states = np.array(list(map(self._validate_sampling_state, sampling_states)))
        self._learn_from_rows(
            requests, "observe_rows", actions, rewards, probabilities, weights, states
        )

    def _validate_requests(self, requests: RequestBatch, is_finite: bool = False) -> RequestBatch:
        self._check_action_source(requests.candidates is not None)
        contexts = self.encoder.validate_batch(requests.contexts, is_finite)
        if requests.action_count > self.layout.action_count:
            self._grow_learner(requests.action_count)
        return RequestBatch(contexts, *requests[1:])

    def _check_later_chunks(self, requests: RequestBatch) -> None:
        """Raise now any error that encoding would raise after the first chunk has taken effect."""
        is_lazy = isinstance(self.encoder, TransformEncoder | GrowingEncoder)
        if is_lazy or requests.candidates is not None:
            for chunk in list(self._split_rows(requests))[1:]:
                self._encode_rows(requests, chunk)

    def _learn_from_rows(self, requests: RequestBatch, kernel: str, *arrays: NDArray[Any]) -> None:
        for chunk in self._split_rows(requests):
            start = chunk.start
            while start < chunk.stop:  # a refit may change the encoding of the remaining rows
                rows = slice(start, chunk.stop)
                batch = self._load_rows(requests, rows)
                count, needs_refit = getattr(self.kernels, kernel)(
                    *[array[rows] for array in arrays]
                )
                start += count
                if needs_refit:
                    self._agent.refit()  # may read the current round, which points into the batch
                del batch

    def _load_chunks(self, requests: RequestBatch) -> Iterator[slice]:
        for chunk in self._split_rows(requests):
            batch = self._load_rows(requests, chunk)
            yield chunk
            del batch

    def _split_rows(self, requests: RequestBatch) -> Iterator[slice]:
        layout = self.layout
        width = layout.feature_count + SPARSE_WIDTH_ESTIMATE * layout.has_sparse_context
        if layout.has_candidates:
            width += requests.action_count * (
                layout.candidate_feature_count + SPARSE_WIDTH_ESTIMATE
            )
        return iterate_chunks(requests.row_count, width)

    def _load_rows(self, requests: RequestBatch, rows: slice) -> RoundBatch:
        """Point the loop at a new batch, which the caller keeps until the loop has returned."""
        batch = self._encode_rows(requests, rows)
        self.kernels.load_batch(
            *batch.contexts, batch.masks, batch.candidate_offsets, *batch.candidates
        )
        return batch

    def _encode_rows(self, requests: RequestBatch, rows: slice) -> RoundBatch:
        contexts = self.encoder.encode_batch(requests.contexts[rows])
        masks: BoolArray = NO_MASKS if requests.masks is None else requests.masks[rows]
        offsets, candidates = NO_INDICES, NO_FEATURE_ROWS
        if requests.candidates is not None:
            offsets, candidates = self._encode_candidates(requests.candidates[rows])
        return RoundBatch(contexts, masks, offsets, candidates)

    def _encode_candidates(self, candidates: Any) -> tuple[IntArray, FeatureRows]:
        encoder: Any = self.candidate_encoder
        if is_padded_array(candidates):
            row_count, slot_count, width = candidates.shape
            rows = encoder.encode(candidates.reshape(row_count * slot_count, width)).rows
            return np.arange(row_count + 1) * slot_count, rows
        blocks = [
            encoder.encode_candidate(row)
            if isinstance(row, Candidate)
            else encoder.encode(row).rows
            for row in candidates
        ]
        return compute_offsets([len(block.dense) for block in blocks]), concatenate_rows(blocks)

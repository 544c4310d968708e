"""What an agent's public calls run once their arguments are parsed."""

import hashlib
import weakref
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.backend.arithmetic import sample_index
from cb_agents.backend.masks import restrict_probabilities
from cb_agents.interface.action import Action
from cb_agents.interface.feedback import Feedback, FeedbackBatch
from cb_agents.interface.requests import Request, RequestBatch
from cb_agents.interface.resolver import Resolver
from cb_agents.policies.policy import validate_distributions
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.features import CandidateSet, has_names, is_sparse, validate_candidates
from cb_core.features.records import convert_to_dict
from cb_core.inputs import Context


class Driver(Protocol):
    """Runs an algorithm. The agent's lock is held, and the driver validates the contexts.

    The calls of a round take no `Request`, since building one costs a tenth of a compiled round.
    """

    def sample_action(
        self, context: Context, candidates: CandidateSet | None, mask: BoolArray | None
    ) -> Action:
        """Return an action with its probability and its sampling state."""

    def update(
        self,
        context: Context,
        candidates: CandidateSet | None,
        action: Action,
        reward: float,
        weight: float,
    ) -> None: ...

    def compute_distribution(self, request: Request) -> FloatArray: ...

    def is_last_context(self, context: Context) -> bool:
        """Return whether `sample_action` was last called with this context."""

    def sample_actions(self, requests: RequestBatch) -> tuple[IntArray, FloatArray]: ...

    def update_batch(self, requests: RequestBatch, feedback: FeedbackBatch) -> None: ...

    def compute_distributions(self, requests: RequestBatch) -> FloatArray: ...


class Algorithm(Protocol):
    """The members of an agent that `PythonDriver` uses."""

    rng: np.random.Generator
    resolver: Resolver

    @property
    def requires_probability(self) -> bool: ...

    def check_context(self, context: Context) -> None: ...

    def compute_probabilities(self, request: Request) -> ArrayLike: ...

    def update(self, request: Request, feedback: Feedback) -> None: ...

    def _get_sampling_state(self, action: int) -> FloatArray | None: ...


class PythonDriver:
    """Calls an agent's `compute_probabilities` and `update`, one round at a time."""

    def __init__(self, agent: Algorithm) -> None:
        self._agent: Algorithm = weakref.proxy(agent)
        self._name = f"{type(agent).__name__}.compute_probabilities()"
        self.last_context_digest: str | None = None

    def compute_distribution(self, request: Request) -> FloatArray:
        agent, candidates = self._agent, request.candidates
        agent.resolver.check_action_source(candidates is not None)
        agent.check_context(request.context)
        count = (
            agent.resolver.n_actions if candidates is None else len(validate_candidates(candidates))
        )
        probabilities = validate_distributions(self._name, agent.compute_probabilities(request), 1)
        if len(probabilities) != count:
            raise ValueError(
                f"{self._name} must return {count} probabilities, not {len(probabilities)}"
            )
        if request.mask is not None:
            restrict_probabilities(np.flatnonzero(request.mask), probabilities)
        return probabilities

    def sample_action(
        self, context: Context, candidates: CandidateSet | None, mask: BoolArray | None
    ) -> Action:
        agent = self._agent
        probabilities = self.compute_distribution(Request(context, candidates, mask))
        index = sample_index(probabilities, agent.rng.random())
        if agent.requires_probability:
            self.last_context_digest = digest_context(context)
        sampling_state = agent._get_sampling_state(index)
        return Action(index, float(probabilities[index]), sampling_state=sampling_state)

    def update(
        self,
        context: Context,
        candidates: CandidateSet | None,
        action: Action,
        reward: float,
        weight: float,
    ) -> None:
        self._agent.check_context(context)
        feedback = Feedback(
            int(action), reward, action.probability, weight, action.candidate, action.sampling_state
        )
        is_whole_round = candidates is not None or action.candidate is None
        request = Request(context, candidates, action.mask if is_whole_round else None)
        self._agent.update(request, feedback)

    def is_last_context(self, context: Context) -> bool:
        self._agent.check_context(context)
        return digest_context(context) == self.last_context_digest

    def compute_distributions(self, requests: RequestBatch) -> FloatArray:
        distributions = np.zeros((requests.row_count, requests.action_count))
        for row, request in zip(distributions, requests.split_requests(), strict=True):
            probabilities = self.compute_distribution(request)
            row[: len(probabilities)] = probabilities
        return distributions

    def sample_actions(self, requests: RequestBatch) -> tuple[IntArray, FloatArray]:
        distributions, rng = self.compute_distributions(requests), self._agent.rng
        actions = np.array([sample_index(row, rng.random()) for row in distributions], np.int64)
        return actions, distributions[np.arange(len(actions)), actions]

    def update_batch(self, requests: RequestBatch, feedback: FeedbackBatch) -> None:
        if feedback.candidates is None or requests.candidates is not None:
            self.compute_distributions(requests)  # an invalid context must fail before any update
        for row, request in enumerate(requests.split_requests()):
            row_feedback = feedback.get_row(row)
            if row_feedback.candidate is None and request.candidates is not None:
                candidate = request.candidates.get_candidate(row_feedback.action)
                row_feedback = row_feedback._replace(candidate=candidate)
            self._agent.update(request, row_feedback)


def digest_context(context: object) -> str:
    """Return a key that is equal for equal contexts, whatever their container or dtype."""
    if is_sparse(context):
        context = context.shape[-1], context.nonzero()[-1].tolist(), context.tocsr().data.tolist()
    elif has_names(context):
        context = sorted(convert_to_dict(context).items(), key=repr)
    elif (array := np.asarray(context)).dtype.kind in "biuf":
        context = array.astype(np.float64).tolist()
    return hashlib.sha256(repr(context).encode()).hexdigest()

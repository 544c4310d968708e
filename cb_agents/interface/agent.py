"""The interface of every agent, implemented in plain Python."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cb_agents.backend.arithmetic import sample_index
from cb_agents.backend.masks import restrict_probabilities
from cb_agents.interface.action import Action
from cb_agents.interface.feedback import (
    UNBOUNDED,
    Feedback,
    FeedbackBatch,
    RewardRange,
    validate_reward_range,
)
from cb_agents.interface.labels import Labels, extend_labels, find_labels
from cb_agents.interface.locking import AgentLock, track_agent
from cb_agents.interface.requests import (
    Request,
    RequestBatch,
    count_candidates,
    digest_context,
    is_observation,
)
from cb_agents.interface.resolver import Resolver
from cb_agents.policies.policy import validate_distributions
from cb_agents.serialization import save_object
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.atomic import FilePath
from cb_core.features import is_sparse, validate_candidates
from cb_core.features.encoders import NullEncoder, count_rows, has_names
from cb_core.labels import format_label, normalize_label
from cb_core.parameters import format_constructor_call
from cb_core.random_streams import Stream
from cb_core.validation import check_array_size, format_value, validate_positive_integer


class Agent(ABC):
    """A learner that chooses an action and observes the reward of that action only.

    A subclass implements `compute_probabilities` and `update`, and inherits validation, sampling,
    masks, batch calls and locking. To be saved, it also implements `get_learned_state` and
    `set_learned_state`. Every public call holds the agent's lock, so threads may share an agent.

    Args:
        n_actions: the number of actions, or None if every call brings its candidates.
        seed: fixes the agent's draws. They are independent of an environment with the same seed.
        reward_range: the lowest and highest possible reward.

    Attributes:
        labels: the name of each action, once `set_labels` or a log has given them.
        requires_probability: whether `update` weights by the probability of the action.
        requires_reward_range: whether `reward_range=None` is rejected.
        supports_candidates: whether calls may pass `actions=`.
    """

    requires_probability: ClassVar[bool] = False
    requires_reward_range: ClassVar[bool] = True
    supports_candidates = False
    n_actions: Any
    reward_range: Any

    def __init__(
        self,
        n_actions: int | None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        if n_actions is not None or not self.supports_candidates:
            n_actions = validate_positive_integer("n_actions", n_actions)
            check_array_size("a distribution over the actions", n_actions)
        if reward_range is not None or self.requires_reward_range:
            reward_range = validate_reward_range(reward_range)
        self.rng, self.lock = Stream.AGENT.create_generator(seed), AgentLock()
        self.n_actions, self.reward_range = n_actions, reward_range
        self.seed = None if seed is None else int(seed)
        self.labels: Labels | None = None
        self.last_action: Action | None = None
        self._last_context_digest: str | None = None
        self._training_row_digests = np.empty(0, np.uint64)
        self._prediction_rng: np.random.Generator | None = None
        track_agent(self)

    # The public interface.

    def act(self, context: Any, actions: Any = None, mask: ArrayLike | None = None) -> Action:
        """Sample an action for this context.

        Args:
            actions: this round's candidates: a mapping from id to features, a list of ids or of
                dicts, a 2-D array, a sparse matrix or a DataFrame. The action is an index into it.
            mask: for each action, whether it is available.
        """
        with self.lock:
            action = self.sample_action(self.resolver.parse_request(context, actions, mask))
            if self.labels is not None and action.candidate is None:
                action.id = self.labels[action] or int(action)
            self.last_action = action
            return action

    def observe(
        self,
        context: Any,
        action: int | str,
        reward: float,
        probability: float | None = None,
        actions: Any = None,
        mask: ArrayLike | None = None,
        weight: float = 1.0,
    ) -> None:
        """Learn from the reward of an action. Rewards may come late, in any order, or never.

        An `Action` carries its probability, candidate and mask. A plain integer or a label needs
        `actions` again, and `probability` unless the agent does not weight by it or it is the last
        action sampled for this context.

        Args:
            weight: an importance weight; 2 counts as much as observing the round twice.
        """
        with self.lock:
            request, feedback = self.resolver.create_feedback(
                (context, actions, mask), action, reward, probability, weight
            )
            self.check_context(request.context)
            self.update(request, feedback)

    def probabilities(
        self, context: Any, actions: Any = None, mask: ArrayLike | None = None
    ) -> FloatArray:
        """Return the distribution from which `act` would sample. The agent does not change."""
        with self.lock:
            return self.compute_distribution(self.resolver.parse_request(context, actions, mask))

    def act_batch(
        self, contexts: Any, actions: Any = None, mask: Any = None
    ) -> tuple[IntArray, FloatArray]:
        """Sample an action for each row. Return the actions and their probabilities."""
        with self.lock:
            requests = self.resolver.create_request_batch(contexts, actions, mask)
            if requests.row_count == 0:
                return np.empty(0, np.int64), np.empty(0)
            return self.sample_actions(requests)

    def observe_batch(
        self,
        contexts: Any,
        actions: Any,
        rewards: ArrayLike,
        probabilities: ArrayLike | None = None,
        *,
        candidates: Any = None,
        mask: Any = None,
        weights: ArrayLike | None = None,
    ) -> None:
        """Learn from many rounds in order. If any is invalid, none is learned."""
        with self.lock:
            requests, feedback = self.resolver.create_feedback_batch(
                (contexts, candidates, mask), actions, rewards, probabilities, weights
            )
            if requests.row_count:
                self.update_batch(requests, feedback)

    def probabilities_batch(
        self, contexts: Any, actions: Any = None, mask: Any = None
    ) -> FloatArray:
        """Return rows × actions probabilities. A row with fewer candidates is padded with 0."""
        with self.lock:
            requests = self.resolver.create_request_batch(contexts, actions, mask)
            if requests.row_count == 0:
                return np.empty((0, requests.action_count))
            return self.compute_distributions(requests)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[np.int64], Any]:
        """Return actions for one observation or a batch, with Stable-Baselines3's signature.

        With `deterministic`, each is the most probable action. `act` and learning are unaffected.
        """
        if is_batch := self._is_batch(observation):
            scores = self.probabilities_batch(observation)
        else:
            scores = self.probabilities(observation)[None]
        if not deterministic:  # the argmax of p / Exponential(1) is distributed as p
            self._prediction_rng = self._prediction_rng or Stream.PREDICTION.create_generator(
                self.seed
            )
            scores = scores / self._prediction_rng.standard_exponential(scores.shape)
        actions = scores.argmax(axis=1)
        return (actions if is_batch else actions.reshape(())), state

    def _is_batch(self, observation: Any) -> bool:
        if is_observation(observation):
            return np.ndim(observation["action_mask"]) > 1
        if is_sparse(observation):
            return observation.ndim > 1 and count_rows(observation) > 1
        if has_names(observation):
            return hasattr(observation, "columns")
        array = np.asarray(observation)
        if array.ndim != 1:
            return array.ndim > 1
        return has_names(array[0]) or (array.dtype.kind in "iu" and self.has_integer_contexts())

    def warm_start(self, log: Any) -> None:
        """Learn from every row of a `Log`, matching features by name and actions by label."""
        with self.lock:
            labels, actions, candidates, masks = self.labels, log.actions, log.candidates, log.masks
            if candidates is not None:
                masks = masks if isinstance(candidates, np.ndarray) else None
            elif self.n_actions is None:
                candidates = [log.labels] * len(log)
            else:
                if not log.has_named_actions and log.n_actions > self.n_actions:
                    raise ValueError(
                        f"log has {log.n_actions} actions, but the agent has {self.n_actions}"
                    )
                columns = np.arange(log.n_actions)
                if log.has_named_actions:
                    labels = extend_labels(log.labels, labels, self.n_actions)
                    columns = find_labels(log.labels, labels, self.n_actions)
                actions = columns[actions]
                if masks is not None:
                    masks = np.zeros((len(log), self.n_actions), np.bool_)
                    masks[:, columns] = log.masks
            digests = np.union1d(self._training_row_digests, log.row_digests)
            self.observe_batch(
                log.raw_contexts,
                actions,
                log.rewards,
                log.probabilities,
                candidates=candidates,
                mask=masks,
            )
            self.labels, self._training_row_digests = labels, digests

    def set_labels(self, labels: Sequence[object]) -> None:
        """Name the actions, in order. `Action.id` is then a label, and logs are matched by it."""
        if len(labels) != self.n_actions or len(set(map(normalize_label, labels))) < len(labels):
            raise ValueError(
                f"labels must be {self.n_actions} distinct names, not {format_value(labels)}"
            )
        self.labels = list(map(format_label, labels))

    def match_actions(self, labels: Sequence[object]) -> IntArray:
        """Return the agent's action for each label."""
        return find_labels(labels, self.labels, self.n_actions)

    def find_training_rows(self, row_digests: NDArray[np.uint64]) -> BoolArray:
        """Return which rows of a log the agent has been warm-started on."""
        return np.isin(row_digests, self._training_row_digests)

    def validate_reward(self, reward: Any, name: str = "reward") -> float:
        """Return `reward` as a float, or raise the error that `observe` would."""
        return self.resolver.validate_reward(reward, name)

    @property
    def resolver(self) -> Resolver:
        return Resolver(self)

    @property
    def reward_bounds(self) -> RewardRange:
        return self.reward_range or UNBOUNDED

    @property
    def input_names(self) -> list[str] | None:
        """The names of the context features that the agent has learned from, if they had names."""
        return None

    def save(self, path: FilePath) -> None:
        """Write the agent to one file, atomically. `cb_agents.load` reads it."""
        save_object(self, path)

    def copy_with_seed(self, seed: int | None) -> Self:
        """Return a copy that keeps what has been learned, and samples as a new agent would."""
        agent_copy = copy.deepcopy(self, {id(self.rng): Stream.AGENT.create_generator(seed)})
        vars(agent_copy)["seed"] = None if seed is None else int(seed)
        return agent_copy

    # What an algorithm implements. The arguments have been validated, and the lock is held.

    @abstractmethod
    def compute_probabilities(self, request: Request) -> ArrayLike:
        """Return a distribution over the actions or candidates. Masked ones are removed from it."""

    @abstractmethod
    def update(self, request: Request, feedback: Feedback) -> None:
        """Learn from one round. With candidates, `feedback.candidate` is the chosen one."""

    def get_learned_state(self) -> Any:
        """Return what has been learned: JSON values, arrays and agents, in lists and dicts."""
        raise TypeError(
            f"{type(self).__name__} must implement get_learned_state() and "
            "set_learned_state(state) to be saved"
        )

    def set_learned_state(self, state: Any) -> None:
        raise TypeError(f"{type(self).__name__} must implement set_learned_state(state)")

    # What an algorithm may override.

    def check_context(self, context: Any) -> None:
        NullEncoder().validate_context(context)

    def compute_distribution(self, request: Request) -> FloatArray:
        """Return `compute_probabilities`, validated and restricted to the available actions."""
        self.check_context(request.context)
        name = f"{type(self).__name__}.compute_probabilities()"
        probabilities = validate_distributions(name, self.compute_probabilities(request), 1)
        count = self.n_actions if request.actions is None else count_candidates(request.actions)
        if len(probabilities) != count:
            raise ValueError(f"{name} must return {count} probabilities, not {len(probabilities)}")
        if request.mask is not None:
            restrict_probabilities(np.flatnonzero(request.mask), probabilities)
        return probabilities

    def sample_action(self, request: Request) -> Action:
        candidates = None if request.actions is None else validate_candidates(request.actions)
        probabilities = self.compute_distribution(request)
        index = sample_index(probabilities, self.rng.random())
        if self.requires_probability:
            self._last_context_digest = digest_context(request.context)
        candidate = None if candidates is None else candidates.get_candidate(index)
        return Action(
            index,
            float(probabilities[index]),
            id=None if candidate is None else candidate.id,
            candidate=candidate,
            mask=request.mask,
        )

    def is_last_context(self, context: Any) -> bool:
        """Return whether `last_action` was sampled for this context."""
        self.check_context(context)
        return digest_context(context) == self._last_context_digest

    def has_integer_contexts(self) -> bool:
        """Return whether a 1-D integer array is a batch of contexts, and not one vector."""
        return True

    def accepts_candidates(self) -> bool:
        """Return whether to use the `action_features` of an environment's observation."""
        return self.supports_candidates

    def compute_distributions(self, requests: RequestBatch) -> FloatArray:
        distributions = np.zeros((requests.row_count, requests.action_count))
        for row, request in zip(distributions, requests.split_requests(), strict=True):
            probabilities = self.compute_distribution(request)
            row[: len(probabilities)] = probabilities
        return distributions

    def sample_actions(self, requests: RequestBatch) -> tuple[IntArray, FloatArray]:
        distributions = self.compute_distributions(requests)
        actions = np.array([sample_index(row, self.rng.random()) for row in distributions])
        return actions, distributions[np.arange(len(actions)), actions]

    def update_batch(self, requests: RequestBatch, feedback: FeedbackBatch) -> None:
        if feedback.candidates is None or requests.candidates is not None:
            self.compute_distributions(requests)  # an invalid context must fail before any update
        for row, request in enumerate(requests.split_requests()):
            self.update(request, feedback.get_row(row))

    # Saving and copying.

    def get_state(self) -> dict[str, Any]:
        with self.lock:
            action = self.last_action
            last_action = None
            if self.requires_probability and action is not None and action.candidate is None:
                last_action = {"index": int(action), **vars(action)}
            state = {
                "rng": self.rng.bit_generator.state,
                "labels": self.labels,
                "training_rows": self._training_row_digests,
                "last_action": last_action,
                "last_context": self._last_context_digest,
                "learned": self.get_learned_state(),
            }
            return copy_arrays(state)  # another thread may update the agent while it is written

    def set_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.labels, self._training_row_digests = state["labels"], state["training_rows"]
        self.last_action = state["last_action"] and Action(**state["last_action"])
        self._last_context_digest = state.get("last_context")
        self.set_learned_state(state["learned"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None, "_prediction_rng": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, lock=AgentLock())
        track_agent(self)

    def __repr__(self) -> str:
        return format_constructor_call(self)


def copy_arrays(value: Any) -> Any:
    """Copy the arrays within nested dicts, and share everything else."""
    if isinstance(value, dict):
        return {key: copy_arrays(element) for key, element in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value

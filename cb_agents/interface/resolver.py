"""Conversion of the arguments of an agent's public calls to requests and feedback."""

from typing import Any

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.interface.feedback import (
    Feedback,
    FeedbackBatch,
    collect_attribute,
    validate_rewards,
)
from cb_agents.interface.requests import (
    Request,
    RequestBatch,
    count_candidates,
    count_row_candidates,
    create_request_batch,
    is_observation,
    is_padded_array,
    validate_mask,
)
from cb_core.arrays import FloatArray, IntArray
from cb_core.features import validate_candidates
from cb_core.features.encoders import count_rows
from cb_core.validation import (
    MAX_MAGNITUDE,
    check_equal_lengths,
    format_value,
    validate_finite_array,
    validate_index,
    validate_indices,
    validate_number,
    validate_positive_number,
    validate_probabilities,
)

COMMON_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
MAX_INDEX = 2**53  # bounds the index of a candidate whose `Action` does not say how many there were


class Resolver:
    """Validates arguments against an agent's configuration. It changes nothing."""

    __slots__ = ("agent",)

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    def parse_request(self, context: Any, actions: Any, mask: Any) -> Request:
        context, actions, mask = self._unpack_observation(context, actions, mask)
        self._check_action_source(actions is not None)
        count = self.agent.n_actions if actions is None else count_candidates(actions)
        return Request(context, actions, None if mask is None else validate_mask(mask, (count,)))

    def create_request_batch(self, contexts: Any, candidates: Any, masks: Any) -> RequestBatch:
        contexts, candidates, masks = self._unpack_observation(contexts, candidates, masks)
        self._check_action_source(candidates is not None)
        return create_request_batch(contexts, candidates, masks, self.agent.n_actions)

    def create_feedback(
        self, inputs: tuple[Any, Any, Any], action: Any, reward: Any, probability: Any, weight: Any
    ) -> tuple[Request, Feedback]:
        """Validate one round. `inputs` are the context, the candidates and the mask."""
        agent, (context, actions, mask) = self.agent, self._unpack_observation(*inputs)
        candidate = getattr(action, "candidate", None)
        if candidate is not None and actions is None and mask is None:
            self._check_action_source(has_candidates=True)
            request, index = Request(context), int(action)
        else:
            request = self.parse_request(
                context, actions, getattr(action, "mask", None) if mask is None else mask
            )
            if actions is None:
                index = self._find_fixed_action(action)
            else:
                candidates = validate_candidates(actions)
                index = _find_candidate(action, candidates.ids, candidates.size)
                candidate = candidates.get_candidate(index)
            if request.mask is not None and not request.mask[index]:
                raise ValueError(f"action {index} is excluded by mask; pass the mask of its round")
        reward = self.validate_reward(reward, "reward")
        if (
            probability is None
            and agent.requires_probability
            and not hasattr(action, "probability")
        ):
            action = self._get_last_action(context, index)
            request = request if request.mask is not None else request._replace(mask=action.mask)
        if probability is None:
            probability = getattr(action, "probability", 1.0)
        if not (type(probability) is float and 0 < probability <= 1):
            probability = validate_positive_number("probability", probability, maximum=1)
        if not (type(weight) is float and 0 < weight <= MAX_MAGNITUDE):
            weight = validate_positive_number("weight", weight)
        sampling_state = getattr(action, "sampling_state", None)
        return request, Feedback(index, reward, probability, weight, candidate, sampling_state)

    def create_feedback_batch(
        self,
        inputs: tuple[Any, Any, Any],
        actions: Any,
        rewards: Any,
        probabilities: Any,
        weights: Any,
    ) -> tuple[RequestBatch, FeedbackBatch]:
        contexts, candidates, masks = self._unpack_observation(*inputs)
        chosen = collect_attribute(actions, "candidate") if candidates is None else None
        if chosen is not None:
            self._check_action_source(has_candidates=True)
            if any(candidate is None for candidate in chosen):
                raise ValueError("some actions do not carry their candidate; pass candidates=")
            contexts = [None] * len(chosen) if contexts is None else contexts
            requests = RequestBatch(contexts, None, None, count_rows(contexts), 1)
            indices = validate_indices("actions", actions, MAX_INDEX)
        else:
            if (
                masks is None
                and candidates is None
                and (masks := collect_attribute(actions, "mask"))
            ):
                masks = [np.ones(self.agent.n_actions) if mask is None else mask for mask in masks]
            requests = self.create_request_batch(contexts, candidates, masks)
            indices = self._validate_batch_actions(actions, requests)
            if candidates is not None and not is_padded_array(candidates):
                chosen = [
                    validate_candidates(row).get_candidate(index)
                    for row, index in zip(candidates, indices.tolist(), strict=True)
                ]
        rewards = validate_rewards("rewards", rewards, self.agent.reward_bounds)
        probabilities = self._validate_batch_probabilities(actions, probabilities)
        weights = np.ones(len(rewards)) if weights is None else _validate_weights(weights)
        check_equal_lengths(
            contexts=range(requests.row_count),
            actions=indices,
            rewards=rewards,
            probabilities=probabilities,
            weights=weights,
        )
        sampling_states = collect_attribute(actions, "sampling_state")
        return requests, FeedbackBatch(
            indices, rewards, probabilities, weights, chosen, sampling_states
        )

    def validate_reward(self, reward: Any, name: str = "reward") -> float:
        low, high = self.agent.reward_bounds
        if type(reward) is float and low <= reward <= high:
            return reward
        if low <= (number := validate_number(name, reward)) <= high:
            return number
        return float(validate_rewards(name, np.ravel(reward), (low, high))[0])

    def _unpack_observation(self, context: Any, actions: Any, mask: Any) -> tuple[Any, Any, Any]:
        if not is_observation(context):
            return context, actions, mask
        if actions is None and self.agent.accepts_candidates():
            actions = np.asarray(context["action_features"])
        return context["context"], actions, context["action_mask"] if mask is None else mask

    def _check_action_source(self, has_candidates: bool) -> None:
        agent = self.agent
        if has_candidates and not agent.supports_candidates:
            raise TypeError(
                f"{agent!r} has fixed actions and does not take actions=; pass mask= to exclude "
                "some, or use Auto, SquareCB or LinUCB"
            )
        if not has_candidates and agent.n_actions is None:
            raise ValueError(
                f"{agent!r} has no n_actions, so it needs the round's candidates: pass actions= "
                "(candidates= in observe_batch), or observe the Action that act() returned"
            )

    def _find_fixed_action(self, action: Any) -> int:
        if isinstance(action, str) and self.agent.labels is not None:
            return int(self.agent.match_actions([action])[0])
        return validate_index("action", action, self.agent.n_actions)

    def _get_last_action(self, context: Any, index: int) -> Action:
        agent = self.agent
        if agent.is_last_context(context) and agent.last_action == index:
            return agent.last_action
        raise ValueError(
            f"{type(agent).__name__} needs the probability with which action {index} was sampled: "
            "pass the Action that act() returned, or give probability="
        )

    def _validate_batch_actions(self, actions: Any, requests: RequestBatch) -> IntArray:
        has_labels = self.agent.labels is not None and requests.candidates is None
        if has_labels and isinstance(next(iter(actions), None), str):
            actions = self.agent.match_actions(list(actions))
        indices = validate_indices("actions", actions, requests.action_count)
        check_equal_lengths(contexts=range(requests.row_count), actions=indices)
        if requests.masks is not None and len(indices):
            is_available = requests.masks[np.arange(len(indices)), indices]
        elif requests.candidates is not None:
            is_available = indices < count_row_candidates(requests.candidates)
        else:
            return indices
        if not is_available.all():
            row = int(is_available.argmin())
            raise ValueError(
                f"actions[{row}] is {indices[row]}, which is masked or beyond that row's candidates"
            )
        return indices

    def _validate_batch_probabilities(self, actions: Any, probabilities: Any) -> FloatArray:
        if probabilities is None:
            carried = collect_attribute(actions, "probability")
            if carried is not None and None not in carried:
                probabilities = carried
            elif self.agent.requires_probability and len(actions):
                raise ValueError(
                    f"{type(self.agent).__name__} needs each action's probability: "
                    "pass the probabilities that act_batch() returned"
                )
            else:
                return np.ones(len(actions))
        return validate_probabilities("probabilities", probabilities)


def _find_candidate(action: Any, ids: list[Any] | None, count: int) -> int:
    """Return the index of an action. An `Action` or a string is matched by id, if there are ids."""
    candidate = getattr(action, "candidate", None)
    candidate_id = action if isinstance(action, str) else getattr(candidate, "id", None)
    if candidate_id is None or ids is None:
        return validate_index("action", action, count)
    if candidate_id not in ids:
        raise ValueError(f"action {candidate_id!r} is not among the candidates {format_value(ids)}")
    return ids.index(candidate_id)


def _validate_weights(weights: Any) -> FloatArray:
    array = validate_finite_array("weights", weights, 1, low=0)
    if not array.all():
        raise ValueError(f"weights[{array.argmin()}] is 0; it must be positive")
    return array

"""Policies learned from a log, which keep its feature names and action labels."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.logs.candidate_pool import count_candidates, encode_rounds
from cb_agents.logs.digests import Digests
from cb_agents.logs.encoding import encode_categories
from cb_agents.logs.raw_rows import validate_raw_contexts
from cb_agents.offline.reward_models import BilinearModel
from cb_agents.policies.estimator import FittedPolicy
from cb_agents.policies.policy import Policy, compute_advice, convert_to_distributions
from cb_agents.serialization import register_class, save_object
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.atomic import FilePath
from cb_core.features import FeatureEncoder, count_rows, validate_candidates
from cb_core.validation import MAX_CONTEXT_COUNT, format_value, validate_indices

MAX_LISTED_NAMES = 12  # in the description of a policy


class LearnedPolicy(ABC):
    """A fixed policy that takes raw contexts, by name where they have names.

    Args:
        encoder: of the contexts; None if they are integers.
        labels: the actions' names; None if they have none.
        action_values: the estimated mean reward of each fixed action, by which the best available
            one is chosen if the policy's own is masked. None if the policy takes candidates.
        training_digests: the `row_digests` of the rows that the policy was fitted on.
    """

    def __init__(
        self,
        encoder: FeatureEncoder | None,
        labels: list[str] | None,
        action_values: FloatArray | None,
        training_digests: Digests,
    ) -> None:
        self.encoder, self.labels, self.action_values = encoder, labels, action_values
        self.training_digests = training_digests
        self.n_actions = None if action_values is None else len(action_values)

    @property
    def input_names(self) -> list[str]:
        """The names of the context's fields; empty if contexts are positional."""
        return [] if self.encoder is None else self.encoder.input_names

    def find_training_rows(self, row_digests: Digests) -> BoolArray:
        return np.isin(row_digests, self.training_digests)

    @abstractmethod
    def _compute_distributions(self, contexts: Any, candidates: Any, masks: Any) -> FloatArray:
        """Return contexts × actions. `masks` is a Boolean array of that shape."""

    def __call__(self, context: Any, actions: Any = None, mask: Any = None) -> Action:
        """Return the most probable action: its index, with its label or candidate id as `id`."""
        distribution = self.probabilities(context, actions, mask)
        index = int(distribution.argmax())
        ids = self.labels if actions is None else validate_candidates(actions).ids
        action_id = None if ids is None else ids[index]
        return Action(index, probability=float(distribution[index]), id=action_id)

    def probabilities(self, context: Any, actions: Any = None, mask: Any = None) -> FloatArray:
        """Return the distribution over the fixed actions, or over the candidates in `actions`."""
        candidates, masks = (None if value is None else [value] for value in (actions, mask))
        return self.probabilities_batch([context], candidates, masks)[0]

    def probabilities_batch(
        self, contexts: Any, actions: Any = None, mask: Any = None
    ) -> FloatArray:
        """Return contexts × actions, padded with zeros where a row has fewer candidates."""
        if (actions is None) == (self.n_actions is None):
            expected = "candidates in actions=" if actions is None else "no actions= argument"
            raise ValueError(f"this policy takes {expected}, like the log that it was learned from")
        row_count = count_rows(contexts)
        counts = (
            np.full(row_count, self.n_actions) if actions is None else count_candidates(actions)
        )
        if len(counts) != row_count:
            raise ValueError(f"actions has {len(counts)} entries for {row_count} contexts")
        masks = np.arange(counts.max(initial=0)) < counts[:, None]
        if mask is not None:
            if list(map(len, mask)) != counts.tolist() or not all(map(np.any, mask)):
                raise ValueError(
                    "mask must have an entry for each action, at least one of them True, not "
                    f"{format_value(mask)}"
                )
            masks[masks] = validate_indices("mask", np.concatenate(mask), 2)
        return self._compute_distributions(contexts, actions, masks)

    def save(self, path: FilePath) -> None:
        """Write the policy to one file, atomically. `cb_agents.load` reads it."""
        save_object(self, path)


def _select_best(scores: FloatArray, masks: BoolArray) -> FloatArray:
    """Return the distributions that are uniform over the available actions with the top score."""
    scores = np.where(masks, scores, -np.inf)
    is_best = masks & (scores == scores.max(axis=1, keepdims=True))
    return is_best / is_best.sum(axis=1, keepdims=True)


@register_class("learned-class-policy")
class ClassPolicy(LearnedPolicy):
    """A member of a policy class, applied to the dense encoding of the contexts.

    Args:
        column_order: which of the encoder's columns is each feature of `rule`; None if `rule`
            reads raw contexts itself.
    """

    action_values: FloatArray

    def __init__(
        self,
        rule: Any,
        column_order: IntArray | None,
        encoder: FeatureEncoder | None,
        labels: list[str] | None,
        action_values: FloatArray,
        training_digests: Digests,
    ) -> None:
        super().__init__(encoder, labels, action_values, training_digests)
        self.rule, self.column_order = rule, column_order

    def _compute_distributions(self, contexts: Any, candidates: Any, masks: Any) -> FloatArray:
        if self.encoder is None:
            features = validate_raw_contexts(contexts, len(masks))
        elif self.column_order is None:
            features = contexts
        else:
            features = self.encoder.encode_batch(contexts).dense.take(self.column_order, axis=1)
        if isinstance(self.rule, Policy):
            advice = self.rule.advise_batch(features)
        else:
            advice = compute_advice(self.rule, features, masks.shape[1])
        distributions = convert_to_distributions(advice, masks.shape[1])
        masked_mass = (distributions * ~masks).sum(axis=1, keepdims=True)
        return distributions * masks + masked_mass * _select_best(self.action_values, masks)

    def save(self, path: FilePath) -> None:
        if isinstance(self.rule, FittedPolicy):
            raise TypeError(
                f"cannot save {self.rule!r}, because files store no code; use pickle, or learn in "
                "a built-in class"
            )
        super().save(path)

    def __repr__(self) -> str:
        if not isinstance(self.rule, Policy):
            return repr(self.rule)
        names = ["context"] if self.encoder is None else self.encoder.feature_names
        if self.column_order is not None:
            names = [names[column] for column in self.column_order]
        return self.rule.describe(names, self.labels)


@register_class("learned-greedy-policy")
class GreedyPolicy(LearnedPolicy):
    """Plays the action or candidate with the highest predicted reward."""

    def __init__(
        self,
        model: BilinearModel,
        candidate_encoder: FeatureEncoder | None,
        encoder: FeatureEncoder | None,
        labels: list[str] | None,
        action_values: FloatArray | None,
        training_digests: Digests,
    ) -> None:
        super().__init__(encoder, labels, action_values, training_digests)
        self.model, self.candidate_encoder = model, candidate_encoder

    def _compute_distributions(self, contexts: Any, candidates: Any, masks: Any) -> FloatArray:
        if self.encoder is None:
            rows = encode_categories(
                validate_indices(
                    "contexts", validate_raw_contexts(contexts, len(masks)), MAX_CONTEXT_COUNT
                )
            )
        else:
            rows = self.encoder.encode_batch(contexts)
        if self.candidate_encoder is None:
            return self._select_actions(self.model.predict_actions(rows, masks.shape[1]), masks)
        encoded = encode_rounds(self.candidate_encoder, candidates)
        predictions = self.model.predict_candidates(rows, encoded, masks.shape[1])
        return self._select_actions(predictions, masks)

    def _select_actions(self, predictions: FloatArray, masks: BoolArray) -> FloatArray:
        """Return the greedy distributions. An action that the log never took ranks last."""
        if self.action_values is not None:
            predictions = np.where(np.isfinite(self.action_values), predictions, -np.inf)
        return _select_best(predictions, masks)

    def __repr__(self) -> str:
        from cb_core.tables import format_names

        choice = "candidate" if self.n_actions is None else "action"
        if self.labels is not None:
            choice += f" among {format_names(self.labels, MAX_LISTED_NAMES)}"
        inputs = sorted(self.input_names) or ["the context"]
        if self.candidate_encoder is not None:
            inputs += [f"the candidate's {name}" for name in self.candidate_encoder.feature_names]
        return (
            f"the {choice} with the highest predicted reward, by ridge regression on "
            f"{format_names(inputs, MAX_LISTED_NAMES)}"
        )

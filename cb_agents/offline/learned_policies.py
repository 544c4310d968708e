"""Policies learned from a log, which keep its feature names and action labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.interface.action import Action
from cb_agents.interface.matching import validate_masks
from cb_agents.logs.candidate_pool import count_candidates, encode_rounds
from cb_agents.logs.digests import Digests
from cb_agents.logs.encoding import encode_categories
from cb_agents.logs.raw_rows import is_data_frame, validate_raw_contexts
from cb_agents.logs.table_schema import INTEGER_CONTEXT_COLUMN
from cb_agents.offline import rules, scoring
from cb_agents.offline.forests import Forest
from cb_agents.offline.reward_models import BilinearModel
from cb_agents.policies.constant import ConstantPolicy
from cb_agents.policies.estimator import FittedPolicy
from cb_agents.policies.policy import (
    Policy,
    compute_advice,
    convert_to_distributions,
    format_action,
)
from cb_agents.policies.tree import MAX_PRINTED_LEAVES, Pruning
from cb_agents.serialization import register_class, save_object
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.atomic import FilePath
from cb_core.features import FeatureEncoder, count_rows, parse_candidates
from cb_core.inputs import Array, Candidates, Context, ContextBatch, Table
from cb_core.validation import MAX_CONTEXT_COUNT, validate_indices

Offers = Sequence[Candidates] | Array | None  # the candidates of each row

MAX_LISTED_NAMES = 12  # in the description of a policy


class LearnedPolicy(ABC):
    """A fixed policy that takes raw contexts, by name where they have names.

    Args:
        encoder: of the contexts; None if they are integers.
        labels: the actions' names; None if they have none.
        action_values: a low estimate of each fixed action's mean reward, by which the best
            available one is chosen if the policy's own is masked. None if it takes candidates.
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

    @property
    def required_names(self) -> list[str]:
        """Those of `input_names` that can change a decision."""
        return self.input_names

    def find_training_rows(self, row_digests: Digests) -> BoolArray:
        """Return which of a log's `row_digests` the policy was fitted on."""
        return np.isin(row_digests, self.training_digests)

    @abstractmethod
    def _compute_distributions(
        self, contexts: ContextBatch, candidates: Offers, masks: BoolArray
    ) -> FloatArray:
        """Return contexts × actions. `masks` has that shape."""

    def __call__(
        self, context: Context, actions: Candidates | None = None, mask: ArrayLike | None = None
    ) -> Any:
        """Return the most probable action: its index, with its label or candidate id as `id`.

        Args:
            context: one context. A DataFrame has one in each row, and is returned with a new last
                column of labels: "action", or "policy_action" if it has that column already.
            actions: the candidates, if the policy was learned from a log with candidates.
            mask: for each action, whether it is available.
        """
        ids = self.labels if actions is None else parse_candidates(actions).ids
        if is_data_frame(context):
            return self._score_table(context, actions, mask, ids)
        distribution = self.probabilities(context, actions, mask)
        index = int(distribution.argmax())
        action_id = None if ids is None else ids[index]
        return Action(index, probability=float(distribution[index]), id=action_id)

    def _score_table(
        self, table: Any, actions: Candidates | None, mask: ArrayLike | None, ids: Any
    ) -> Table:
        def compute_distributions(contexts: ContextBatch) -> FloatArray:
            offers, masks = (v if v is None else [v] * len(contexts) for v in (actions, mask))
            return self.probabilities_batch(contexts, offers, masks)  # type: ignore[arg-type]

        count = self.n_actions or 0 if actions is None else parse_candidates(actions).size
        contexts = self._extract_contexts(table)
        return scoring.append_actions(table, contexts, compute_distributions, ids or range(count))

    def _extract_contexts(self, table: Table) -> ContextBatch:
        if self.encoder is None:
            names = [INTEGER_CONTEXT_COLUMN]
            return scoring.extract_positional_contexts(table, names)[:, 0].astype(np.int64)
        names = self.encoder.feature_names
        if self.input_names or not names:
            return scoring.extract_named_contexts(
                table, self.input_names, names, self.required_names
            )
        return scoring.extract_positional_contexts(table, names)

    def probabilities(
        self, context: Context, actions: Candidates | None = None, mask: ArrayLike | None = None
    ) -> FloatArray:
        """Return the distribution for `context` over the fixed actions, or those in `actions`.

        Args:
            mask: for each action, whether it is available.
        """
        candidates = None if actions is None else [actions]
        return self.probabilities_batch([context], candidates, None if mask is None else [mask])[0]

    def probabilities_batch(
        self,
        contexts: ContextBatch,
        actions: Offers = None,
        mask: Sequence[ArrayLike] | BoolArray | None = None,
    ) -> FloatArray:
        """Return contexts × actions, padded with zeros where a row has fewer candidates.

        Args:
            contexts, actions, mask: as in `probabilities`, with an entry for each row.
        """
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
        return self._compute_distributions(
            contexts, actions, masks if mask is None else validate_masks(mask, counts)
        )

    def save(self, path: FilePath) -> None:
        """Write the policy to the file `path`, atomically. `cb_agents.load` reads it."""
        save_object(self, path)

    def _describe_inputs(self) -> tuple[str, list[str]]:
        """Return what the policy chooses, and the names of its inputs."""
        from cb_core.tables import format_names

        choice = "candidate" if self.n_actions is None else "action"
        if self.labels is not None:
            choice += f" among {format_names(self.labels, MAX_LISTED_NAMES)}"
        return choice, sorted(self.input_names) or ["the context"]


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
        is_binary: whether each feature of `rule` was only 0 or 1, for the description.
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
        is_binary: BoolArray | None = None,
    ) -> None:
        super().__init__(encoder, labels, action_values, training_digests)
        self.rule, self.column_order, self.is_binary = rule, column_order, is_binary

    @property
    def required_names(self) -> list[str]:
        if isinstance(self.rule, ConstantPolicy):
            return []
        if not isinstance(self.rule, Pruning):
            return self.input_names
        names = self.parse_feature_names()
        return [names[j].column for j in self.rule.policies.split_features[self.rule.is_split]]

    def _extract_contexts(self, table: Table) -> ContextBatch:
        if isinstance(self.rule, ConstantPolicy):
            return np.zeros(len(table), np.int64)
        return super()._extract_contexts(table)

    def _get_feature_names(self) -> list[str]:
        names = ["context"] if self.encoder is None else self.encoder.feature_names
        return names if self.column_order is None else [names[j] for j in self.column_order]

    def parse_feature_names(self) -> list[rules.FeatureName]:
        """Return the column of each feature of `rule`, and what the feature indicates."""
        return [rules.parse_feature_name(n, self.input_names) for n in self._get_feature_names()]

    def _compute_distributions(
        self, contexts: ContextBatch, candidates: Offers, masks: BoolArray
    ) -> FloatArray:
        if isinstance(self.rule, ConstantPolicy):
            features: Any = np.zeros(len(masks), np.int64)
        elif self.encoder is None:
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
        if masks.all():
            return distributions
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
        if not isinstance(self.rule, Pruning):
            return self.rule.describe(self._get_feature_names(), self.labels)
        leaves, names = list(rules.iterate_leaves(self.rule)), self.parse_feature_names()
        if len(leaves) > MAX_PRINTED_LEAVES:
            return f"a tree with {len(leaves)} leaves"
        lines = [
            f"  {format_action(action, self.labels)} if "
            + (" and ".join(rules.format_conditions(bounds, names, self.is_binary)) or "True")
            for bounds, action in leaves
        ]
        return "\n".join([f"a tree with {len(leaves)} leaves:", *lines])


@register_class("learned-forest-policy")
class ForestPolicy(LearnedPolicy):
    """Takes the action with the highest score of a forest on the dense encoding of the contexts."""

    action_values: FloatArray
    encoder: FeatureEncoder

    def __init__(
        self,
        forest: Forest,
        encoder: FeatureEncoder | None,
        labels: list[str] | None,
        action_values: FloatArray,
        training_digests: Digests,
    ) -> None:
        super().__init__(encoder, labels, action_values, training_digests)
        self.forest = forest

    def _compute_distributions(
        self, contexts: ContextBatch, candidates: Offers, masks: BoolArray
    ) -> FloatArray:
        scores = np.full(masks.shape, -np.inf)
        features = self.encoder.encode_batch(contexts).dense
        scores[:, self.forest.actions] = self.forest.predict_scores(features)
        return _select_best(scores, masks)

    def __repr__(self) -> str:
        from cb_core.tables import format_names

        choice, inputs = self._describe_inputs()
        return (
            f"the {choice} with the highest score of a forest of {len(self.forest.roots)} trees on "
            f"{format_names(inputs, MAX_LISTED_NAMES)}"
        )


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

    def predict_rewards(self, contexts: ContextBatch, candidates: Offers, width: int) -> FloatArray:
        """Return contexts × `width` actions, for `contexts` and their `candidates`."""
        if self.encoder is None:
            rows = encode_categories(
                validate_indices(
                    "contexts",
                    validate_raw_contexts(contexts, count_rows(contexts)),
                    MAX_CONTEXT_COUNT,
                )
            )
        else:
            rows = self.encoder.encode_batch(contexts)
        if self.candidate_encoder is None or candidates is None:
            return self.model.predict_actions(rows, width)
        encoded = encode_rounds(self.candidate_encoder, candidates)
        return self.model.predict_candidates(rows, encoded, width)

    def _compute_distributions(
        self, contexts: ContextBatch, candidates: Offers, masks: BoolArray
    ) -> FloatArray:
        """Return the greedy distributions. An action that the log never took ranks last."""
        predictions = self.predict_rewards(contexts, candidates, masks.shape[1])
        if self.action_values is not None:
            predictions = np.where(np.isfinite(self.action_values), predictions, -np.inf)
        return _select_best(predictions, masks)

    def __repr__(self) -> str:
        from cb_core.tables import format_names

        choice, inputs = self._describe_inputs()
        if self.candidate_encoder is not None:
            inputs = inputs if self.model.context_design.column_count > 1 else []
            inputs += [f"the candidate's {name}" for name in self.candidate_encoder.input_names]
            inputs += ["the candidate"] * (not self.candidate_encoder.input_names)
        return (
            f"the {choice} with the highest predicted reward, by ridge regression on "
            f"{format_names(inputs, MAX_LISTED_NAMES)}"
        )

"""Policies that the user lists: as functions, as a table or as coefficients."""

import itertools
from collections.abc import Iterable, Mapping, Sized

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.policies.advice import AdviceState, TableAdvice
from cb_agents.policies.base import MAX_ENUMERATED_POLICIES, ImmutablePolicies
from cb_agents.policies.encoders import ContextEncoder, Contexts
from cb_agents.policies.listed import ListedPolicies, check_policy_count
from cb_agents.policies.named_encoders import RawEncoder
from cb_agents.policies.policy import (
    Advice,
    Names,
    compute_advice,
    convert_to_distributions,
    format_action,
    format_feature,
    format_output_name,
    validate_distributions,
    validate_outputs,
)
from cb_agents.serialization import register_class
from cb_core.arrays import MAX_CHUNK_ELEMENTS, copy_read_only, iterate_chunks, view_read_only
from cb_core.features import FeatureEncoder, has_names
from cb_core.inputs import Array, Context, PolicyFunction
from cb_core.validation import (
    check_array_size,
    check_index_range,
    format_value,
    validate_finite_array,
    validate_positive_integer,
    validate_real_array,
)

MAX_PRINTED_TERMS = 6  # of each action's score, the largest coefficients first


class FinitePolicies(ListedPolicies, ImmutablePolicies):
    """Policies given as functions of the context, each returning an action or a distribution.

    A function must be deterministic. It receives a vector or an integer as such, a string as it
    is, and a dict or a pandas row with categories as a dict.

    Args:
        callables: the functions.
        n_actions: the number of actions.

    >>> policies = FinitePolicies([lambda x: 0, lambda x: x % 2], n_actions=2)
    >>> best = policies.best([0, 1], [[1, 0], [0, 1]])
    >>> best.value, best.policy(3)
    (2.0, 1)
    """

    def __init__(self, callables: Iterable[PolicyFunction], n_actions: int) -> None:
        if isinstance(callables, Sized):
            check_policy_count(len(callables))
        self.callables = list(itertools.islice(callables, MAX_ENUMERATED_POLICIES + 1))
        if not self.callables or not all(map(callable, self.callables)):
            raise TypeError(
                "callables must be one or more functions of the context, "
                f"not {format_value(self.callables)}; for a table, use FinitePolicies.from_table"
            )
        super().__init__(len(self.callables), n_actions, randomised=True)
        self._output_names = list(map(format_output_name, self.callables))

    @staticmethod
    def from_table(table: ArrayLike, n_actions: int) -> "TablePolicies":
        """Return the class of the policies that a table lists, for integer contexts.

        Args:
            table: policies × contexts actions, or policies × contexts × actions probabilities.
            n_actions: the number of actions.
        """
        return TablePolicies(table, n_actions)

    @staticmethod
    def from_weights(weights: ArrayLike, biases: ArrayLike | None = None) -> "ArgmaxPolicies":
        """Return the class in which policy k maximizes `weights[k, a] @ x + biases[k, a]`.

        Args:
            weights: policies × actions × features.
            biases: policies × actions; 0 by default.
        """
        return ArgmaxPolicies(weights, biases)

    def create_context_encoder(self, context: Context) -> ContextEncoder:
        has_categories = has_names(context) and np.asarray(context).dtype.kind not in "biuf"
        if has_categories or isinstance(context, Mapping):
            return RawEncoder()
        return super().create_context_encoder(context)

    def advise(self, contexts: Contexts) -> Advice:
        if len(contexts) == 1:  # one conversion for all policies
            get_context = contexts[0].copy if contexts.ndim == 2 else contexts.item
            outputs = [policy(get_context()) for policy in self.callables]
            advice = validate_outputs(self._output_names, outputs, self.n_actions)
            return convert_to_distributions(advice, self.n_actions)[None]
        columns = [compute_advice(policy, contexts, self.n_actions) for policy in self.callables]
        if all(column.ndim == 1 for column in columns):
            return (np.array(columns).T[..., None] == np.arange(self.n_actions)).astype(float)
        distributions = [convert_to_distributions(column, self.n_actions) for column in columns]
        return np.stack(distributions, axis=1)

    compute_valid_advice = advise

    def __getitem__(self, index: int) -> PolicyFunction:
        return self.callables[index]


@register_class("table-policies")
class TablePolicies(ListedPolicies, ImmutablePolicies):
    """The result of `FinitePolicies.from_table`."""

    advises_single_contexts = True

    def __init__(self, table: ArrayLike, n_actions: int) -> None:
        table = validate_real_array("table", table)
        if table.ndim < 2 or table.size == 0 or table.shape[2:] not in ((), (n_actions,)):
            raise ValueError(
                f"table must be policies × contexts, or that × {n_actions} probabilities, "
                f"not of shape {table.shape}"
            )
        super().__init__(len(table), n_actions, randomised=table.ndim == 3)
        check_array_size("table", *table.shape, hint="use TabularPolicies")
        self.n_contexts = table.shape[1]
        if self.randomised:
            validate_distributions("table", table, 3)
        else:
            check_index_range("table", table, self.n_actions)
        dtype = np.float64 if self.randomised else np.min_scalar_type(self.n_actions - 1)
        self._advice_by_context = np.array(table.swapaxes(0, 1), dtype, order="C")

    @property
    def table(self) -> Array:
        return view_read_only(self._advice_by_context).swapaxes(0, 1)

    def advise(self, contexts: Contexts) -> Advice:
        return self._advice_by_context[contexts]

    def create_kernel_encoder(self, context_encoder: ContextEncoder) -> ContextEncoder:
        if self.randomised:
            return super().create_kernel_encoder(context_encoder)
        return context_encoder

    def create_advice_state(self) -> AdviceState:
        if self.randomised:
            return super().create_advice_state()
        return TableAdvice(self._advice_by_context)

    def compute_policy_advice(self, index: int, contexts: Contexts) -> Advice:
        advice = self._advice_by_context[contexts, index]
        return np.array(advice, float if self.randomised else np.int64)


@register_class("argmax-policies")
class ArgmaxPolicies(ListedPolicies, ImmutablePolicies):
    """The result of `FinitePolicies.from_weights`. Ties go to the lowest action."""

    advises_single_contexts = True

    def __init__(
        self,
        coefficients: ArrayLike,
        biases: ArrayLike | None = None,
        feature_encoder: FeatureEncoder | None = None,
    ) -> None:
        coefficients = validate_finite_array("weights", coefficients, 3)
        size, n_actions, n_features = coefficients.shape
        super().__init__(size, n_actions)
        self.n_features = validate_positive_integer("the number of features", n_features)
        biases = np.zeros((size, n_actions)) if biases is None else biases
        self.biases = copy_read_only(validate_finite_array("biases", biases, 2))
        if self.biases.shape != (size, n_actions):
            raise ValueError(f"biases must have shape {size, n_actions}, not {self.biases.shape}")
        self.coefficients, self.feature_encoder = copy_read_only(coefficients), feature_encoder

    def advise(self, contexts: Contexts) -> Advice:
        if len(contexts) > 1 and len(contexts) * self.biases.size > MAX_CHUNK_ELEMENTS:
            chunks = iterate_chunks(len(contexts), self.biases.size)
            return np.concatenate([self.advise(contexts[chunk]) for chunk in chunks])
        scores = contexts.dot(self.coefficients.reshape(self.biases.size, -1).T)
        return (scores.reshape(-1, *self.biases.shape) + self.biases).argmax(2)

    compute_valid_advice = advise

    def compute_policy_advice(self, index: int, contexts: Contexts) -> Advice:
        return (contexts.dot(self.coefficients[index].T) + self.biases[index]).argmax(-1)

    def describe_policy(self, index: int, feature_names: Names, labels: Names) -> str:
        if feature_names is None:
            return super().describe_policy(index, feature_names, labels)
        lines = ["the action with the highest score:"]
        for action, coefficients in enumerate(self.coefficients[index]):
            order = np.argsort(-np.abs(coefficients))[: np.count_nonzero(coefficients)]
            terms = [
                f"{coefficients[feature]:+.3g}·[{format_feature(feature, feature_names)}]"
                for feature in order[:MAX_PRINTED_TERMS]
            ]
            terms += ["+ ..."] * (len(order) > MAX_PRINTED_TERMS)
            bias = f"{self.biases[index, action]:.3g}"
            lines.append(f"  {format_action(action, labels)}: {' '.join([bias, *terms])}")
        return "\n".join(lines)

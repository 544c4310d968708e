"""The interface of a policy class."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.policies.encoders import (
    ContextEncoder,
    DenseEncoder,
    IndexEncoder,
    create_positional_encoder,
    infer_context_shape,
)
from cb_agents.policies.named_encoders import ColumnEncoder, FixedWidthEncoder
from cb_agents.policies.oracles import Best, HistoryTally, Tally
from cb_agents.policies.weights import PolicyWeights
from cb_core.arrays import FloatArray, IntArray
from cb_core.features import FeatureEncoder, count_rows, get_row, has_names
from cb_core.features.records import convert_to_dict
from cb_core.inputs import Context, ContextBatch
from cb_core.parameters import format_constructor_call, get_parameters
from cb_core.saved_state import SavedState
from cb_core.validation import format_value, validate_action_count, validate_feature_matrix

MAX_ENUMERATED_POLICIES = 10**7


class PolicyClass:
    """A set of policies, with an oracle that finds the best of them.

    A subclass implements `best`, or `tally` if it does not need the history. That serves the
    evaluator and the oracle-based agents. For Exp4 too, subclass `ListedPolicies`.

    Args:
        n_actions, log_size, exact: the attributes of those names.

    Attributes:
        n_actions: the number of actions.
        log_size: ln |Π|, or `inf` for a continuous class.
        exact: whether the oracle always finds the best policy.
        n_contexts: if set, contexts are the integers below it.
        n_features: if set, the policies read vectors of this length.
        feature_encoder: if set, it converts named contexts to those vectors.
        is_rate_change_costly: whether a new learning rate recomputes every exponential weight.
    """

    log_size: float = math.inf
    exact: bool = True
    n_contexts: int | None = None
    n_features: int | None = None
    feature_encoder: FeatureEncoder | None = None
    is_rate_change_costly = False

    def __init__(self, n_actions: int, log_size: float = math.inf, exact: bool = True) -> None:
        self.n_actions = validate_action_count(n_actions)
        self.log_size, self.exact = log_size, exact

    def best(self, contexts: ContextBatch, rewards: ArrayLike) -> Best:
        """Return the best policy on `contexts`, for rounds × actions `rewards` of any sign."""
        tally = self.tally()
        tally.add(contexts, rewards)
        return tally.best()

    def tally(self) -> Tally:
        """Return an online oracle that has seen no rounds."""
        if type(self).best is PolicyClass.best:
            raise TypeError(f"{type(self).__name__} must implement best() or tally()")
        return HistoryTally(self, self.best)

    def create_context_encoder(self, context: Context) -> ContextEncoder:
        """Return the encoder for contexts like `context`, the first one."""
        if self.n_contexts is not None:
            return IndexEncoder(self.n_contexts)
        if self.feature_encoder is not None:
            return FixedWidthEncoder(self.feature_encoder, self.n_features or 0, is_adaptive=False)
        if has_names(context):
            names = list(map(str, convert_to_dict(context)))
            if self.n_features not in (None, len(names)):
                raise ValueError(
                    f"a context must have {self.n_features} features, not {len(names)}: "
                    f"{format_value(names)}; build the class with from_contexts(table)"
                )
            return ColumnEncoder(names)
        if self.n_features is not None:
            return DenseEncoder(self.n_features)
        return create_positional_encoder(infer_context_shape(context))

    def create_kernel_encoder(self, context_encoder: ContextEncoder) -> ContextEncoder:
        """Return the encoder of the rows that the kernels read, given `context_encoder`."""
        return context_encoder

    def create_weights(self) -> PolicyWeights:
        """Return exponential weights over the class, at its prior."""
        raise NotImplementedError

    @property
    def has_weights(self) -> bool:
        return type(self).create_weights is not PolicyClass.create_weights

    @property
    def complexity(self) -> float:
        """The divergence from the prior for which learning rates are tuned."""
        return self.log_size

    def compute_divergence(self, tags: IntArray) -> FloatArray:
        """Return -ln prior of the policies that the oracle identified by `tags`."""
        return np.full(len(tags), self.log_size)

    def enumerate_policies(self) -> Any:
        """Return the same policies as `ListedPolicies`."""
        raise TypeError(
            f"{self!r} cannot be enumerated; use FinitePolicies, ListedPolicies, "
            "ConstantPolicies, LinearPolicies.sample(m), or small TabularPolicies or StumpPolicies"
        )

    def check_enumerable(self) -> None:
        if self.log_size > math.log(MAX_ENUMERATED_POLICIES) + 1e-9:
            raise ValueError(
                f"{self!r} has {self.size_description} policies, above the limit of "
                f"{MAX_ENUMERATED_POLICIES:,} for enumerating them; Exp4 without a prior runs "
                "exactly on TabularPolicies, StumpPolicies and TreePolicies of any size"
            )

    @property
    def size_description(self) -> str:
        if self.log_size == math.inf:
            return "infinitely many"
        if self.log_size < math.log(1e12):
            return f"{round(math.exp(self.log_size)):,}"
        return f"about 10^{self.log_size / math.log(10):.0f}"

    def describe_user_code(self) -> SavedState:
        """Return what a saved file records about a class whose code it cannot store."""
        return {
            "kind": type(getattr(self, "estimator", self)).__name__,
            "n_actions": self.n_actions,
            "size": self.size_description,
            "names": [getattr(policy, "__name__", "") for policy in getattr(self, "callables", [])],
        }

    def __repr__(self) -> str:
        return format_constructor_call(self)


class ImmutablePolicies(PolicyClass):
    """A class that is compared by its parameters, and that copies of an agent share."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        if self is other or type(self) is not type(other):
            return self is other
        return all(map(_is_equal, get_parameters(self).values(), get_parameters(other).values()))

    def __hash__(self) -> int:
        return hash((type(self), self.n_actions, self.log_size))


def _is_equal(first: object, second: object) -> bool:
    if isinstance(first, FeatureEncoder) and isinstance(second, FeatureEncoder):
        return first.get_state() == second.get_state()
    return (
        np.array_equal(first, np.asarray(second))
        if isinstance(first, np.ndarray)
        else first == second
    )


class _OracleOnly(PolicyClass):
    """Adapts an object with `n_actions`, `log_size` and `best`. Saved files record this name."""

    def __init__(self, original: Any) -> None:
        super().__init__(original.n_actions, original.log_size, getattr(original, "exact", True))
        self.original = original

    def best(self, contexts: ContextBatch, rewards: ArrayLike) -> Best:
        return self.original.best(contexts, rewards)

    def __repr__(self) -> str:
        return type(self.original).__name__


def adapt_policy_class(name: str, policies: Any) -> PolicyClass:
    if isinstance(policies, PolicyClass):
        return policies
    if all(hasattr(policies, attribute) for attribute in ("n_actions", "log_size", "best")):
        return _OracleOnly(policies)
    raise TypeError(
        f"{name} must be a policy class, such as TabularPolicies(n_contexts, n_actions) or "
        f"FinitePolicies(callables, n_actions), not {format_value(policies)}"
    )


def encode_sample(contexts: ContextBatch) -> tuple[FloatArray, FeatureEncoder | None]:
    """Return a sample of contexts as a matrix and, if they have names, the fitted encoder."""
    if not (count_rows(contexts) and has_names(get_row(contexts, 0))):
        return validate_feature_matrix(contexts), None
    feature_encoder = FeatureEncoder.create_dense()
    feature_encoder.fit(contexts)
    return validate_feature_matrix(feature_encoder.encode_batch(contexts).dense), feature_encoder

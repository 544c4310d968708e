"""Single policies, and the validation of their advice."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.policies.encoders import COMMON_INTEGER_TYPES, ContextEncoder, Contexts, ValidContext
from cb_core.arrays import FloatArray
from cb_core.features import get_row
from cb_core.inputs import Array, Context, ContextBatch, PolicyFunction
from cb_core.saved_state import SavedState
from cb_core.validation import (
    format_value,
    validate_finite_array,
    validate_index,
    validate_real_array,
)

Advice = Array  # an action for each context (n,), or a distribution (n, n_actions)
Names = Sequence[str] | None

DISTRIBUTION_TOLERANCE = 1e-5  # by which probabilities may fail to sum to 1


class Policy(ABC):
    """A member of a policy class: a callable from a context to an action or a distribution.

    Attributes:
        policies: its class.
        context_encoder: the encoder of the contexts that it was fitted to, if they had names.
    """

    def __init__(self, policies: Any) -> None:
        self.policies = policies
        self.context_encoder: ContextEncoder | None = None

    @abstractmethod
    def advise(self, contexts: Contexts) -> Advice:
        """Return the advice for validated contexts."""

    @abstractmethod
    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        """Return the policy as text, with these names for the features and the actions."""

    def advise_context(self, context: ValidContext) -> int | FloatArray:
        """Return the advice for one validated context. Override it if `advise` is slow for one."""
        advice = self.advise(np.asarray(context)[None])
        return advice[0] if advice.ndim == 2 else int(advice.item())

    def advise_batch(self, contexts: ContextBatch) -> Advice:
        """Validate contexts, and return the advice for them."""
        return self.advise(self._get_encoder(get_row(contexts, 0)).validate_batch(contexts))

    def __call__(self, context: Context) -> int | FloatArray:
        return self.advise_context(self._get_encoder(context).validate_context(context))

    def _get_encoder(self, context: Context) -> ContextEncoder:
        return self.context_encoder or self.policies.create_context_encoder(context)

    def get_state(self) -> SavedState:
        return {"context_encoder": self.context_encoder}

    def set_state(self, state: SavedState) -> None:
        self.context_encoder = state["context_encoder"]

    def __repr__(self) -> str:
        feature_encoder = self.policies.feature_encoder
        return self.describe(None if feature_encoder is None else feature_encoder.feature_names)


def format_action(action: int, labels: Names) -> str:
    return f"action {action}" if labels is None else repr(labels[action])


def format_feature(feature: int, feature_names: Names) -> str:
    return f"x[{feature}]" if feature_names is None else feature_names[feature]


def format_condition(feature: int, threshold: float, is_above: bool, feature_names: Names) -> str:
    """Return one side of a split. The indicator of a category reads as a truth value."""
    name = format_feature(feature, feature_names)
    if "=" in name and 0 <= threshold < 1:
        return name if is_above else name.replace("=", "≠", 1)
    return f"{name} {'>' if is_above else '<='} {threshold:g}"


def bind_encoder(policy: PolicyFunction, encoder: ContextEncoder | None) -> None:
    """Let a fitted policy read named contexts as its training contexts were read."""
    if isinstance(policy, Policy) and encoder is not None and not encoder.is_positional:
        policy.context_encoder = encoder


def compute_advice(policy: PolicyFunction, contexts: Contexts, n_actions: int) -> Advice:
    """Return the validated advice of any callable for validated contexts."""
    if isinstance(policy, Policy):
        return policy.advise(contexts)
    # A policy may modify its input, so it gets a copy.
    outputs = list(map(policy, contexts.tolist() if contexts.ndim == 1 else contexts.copy()))
    return validate_outputs([format_output_name(policy)] * len(outputs), outputs, n_actions)


def add_advice(
    policy: PolicyFunction, context: ValidContext, weight: float, distribution: FloatArray
) -> None:
    """Add `weight` times the advice of any callable for one validated context."""
    if isinstance(policy, Policy):
        advice = policy.advise_context(context)
    else:
        advice = compute_advice(policy, np.asarray(context)[None], len(distribution))[0]
    if isinstance(advice, np.ndarray):
        distribution += weight * advice
    else:
        distribution[advice] += weight


def format_output_name(policy: PolicyFunction) -> str:
    return f"the output of policy {getattr(policy, '__name__', None) or format_value(policy)}"


def validate_outputs(names: Sequence[str], outputs: list[Any], n_actions: int) -> Advice:
    """Convert what callables returned to one form. An error uses the output's entry in `names`."""
    has_integers = COMMON_INTEGER_TYPES.issuperset(map(type, outputs))
    if not outputs or (has_integers and min(outputs) >= 0 and max(outputs) < n_actions):
        return np.array(outputs, np.int64)
    advice = np.zeros((len(outputs), n_actions))
    for name, row, output in zip(names, advice, outputs, strict=True):
        if np.shape(output) == (n_actions,) and (n_actions > 1 or output[0]):
            row[:] = validate_real_array(name, output)
        elif np.size(output) == 1:
            row[validate_index(name, output, n_actions)] = 1
        else:
            raise ValueError(
                f"{name} must be an action or {n_actions} probabilities, not {format_value(output)}"
            )
    is_valid = (advice >= 0).all(axis=1) & (abs(advice.sum(axis=1) - 1) <= DISTRIBUTION_TOLERANCE)
    return validate_distributions(names[is_valid.argmin()], advice, 2)


def convert_to_distributions(advice: Advice, n_actions: int) -> FloatArray:
    """Return either form of advice as contexts × actions."""
    return advice if advice.ndim == 2 else (advice[:, None] == np.arange(n_actions)).astype(float)


def validate_distributions(name: str, values: ArrayLike, ndim: int) -> FloatArray:
    """Check that the last axis contains probabilities, and normalize away their rounding error."""
    array = validate_finite_array(name, values, ndim, 0, 1 + 1e-9)
    sums = array.sum(axis=-1, keepdims=True)
    if sums.size and np.abs(sums - 1).max() > DISTRIBUTION_TOLERANCE:
        invalid_sum = sums.flat[np.abs(sums - 1).argmax()]
        raise ValueError(f"{name} must have probabilities that sum to 1, not to {invalid_sum:g}")
    return array / sums

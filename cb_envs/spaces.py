"""Observation spaces."""

import numpy as np
from gymnasium import spaces

from cb_core.inputs import Array
from cb_core.validation import format_value

ContextSpace = spaces.Space  # `Discrete` or a flat `Box`


def create_bounding_space(contexts: Array) -> ContextSpace:
    """Return the smallest `Discrete` or `Box` space that contains `contexts`."""
    if contexts.size == 0:
        raise ValueError(f"contexts must not be empty, but their shape is {contexts.shape}")
    if contexts.ndim == 1:
        return spaces.Discrete(int(contexts.max()) + 1)
    return create_box(contexts.min(axis=0), contexts.max(axis=0))


def create_box(low: Array, high: Array) -> spaces.Box:
    """Return a float64 `Box`, with a margin where `low == high`, of which Gymnasium warns."""
    margin = (low == high) * np.maximum(1, np.abs(low))
    return spaces.Box(low - margin, high + margin, dtype=np.float64)


def create_symmetric_box(feature_count: int, bound: float = 1.0) -> spaces.Box:
    """Return the float64 `Box` [-bound, bound]^feature_count."""
    return spaces.Box(-bound, bound, (feature_count,), np.float64)


def create_candidate_space(
    context_space: ContextSpace, action_feature_space: object, slot_count: int
) -> spaces.Dict:
    """Return the space of a context with `slot_count` candidates, which are padded with zeros."""
    if not isinstance(action_feature_space, spaces.Box) or len(action_feature_space.shape) != 1:
        raise TypeError(
            "action_feature_space must be a flat Box that describes one candidate, "
            f"not {format_value(action_feature_space)}"
        )
    low = np.tile(np.minimum(action_feature_space.low, 0), (slot_count, 1))
    high = np.tile(np.maximum(action_feature_space.high, 0), (slot_count, 1))
    return spaces.Dict(
        context=context_space,
        action_features=spaces.Box(low, high, dtype=low.dtype.type),
        action_mask=spaces.MultiBinary(slot_count),
    )


def check_context_space(space: object) -> None:
    if isinstance(space, spaces.Discrete):
        if space.start != 0:
            raise ValueError(f"observation_space must start at 0, not {space}")
    elif len(getattr(space, "shape", None) or ()) != 1:
        raise TypeError(
            f"observation_space must be Discrete or a flat Box, not {space}; to offer candidates, "
            "pass the context's space together with action_feature_space"
        )

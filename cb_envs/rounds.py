"""Blocks of consecutive rounds, and their validation."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from cb_core.arrays import BoolArray, FloatArray
from cb_core.inputs import Array
from cb_core.validation import (
    format_value,
    validate_feature_matrix,
    validate_finite_array,
    validate_indices,
    validate_real_array,
)

Contexts: TypeAlias = Any  # an array; a pandas object or a CSR matrix if they are raw
Observation: TypeAlias = Any  # an integer, an array, or a dict of arrays
Observations: TypeAlias = Sequence[Observation] | Array


class Rounds(NamedTuple):
    """Consecutive rounds with fixed actions, one per row.

    Args:
        contexts: n integers or n × d features; a DataFrame or a CSR matrix if they are raw.
        rewards: n × actions, from 0 to 1.
        mean_rewards: their means, if they are known.
    """

    contexts: Contexts
    rewards: FloatArray
    mean_rewards: FloatArray | None = None

    @property
    def action_features(self) -> None:
        """None, because the actions are fixed. See `CandidateRounds`."""

    @property
    def action_mask(self) -> None:
        """None, because every action is available. See `CandidateRounds`."""

    def slice_rows(self, start: int, stop: int) -> "Rounds":
        return Rounds(*_slice_fields(self, start, stop))


class CandidateRounds(NamedTuple):
    """Consecutive rounds, one per row, whose candidates are padded to `n_actions` slots.

    Args:
        contexts, rewards, mean_rewards: as in `Rounds`. Padding has reward 0.
        action_features: n × slots × features; 0 in padding.
        action_mask: n × slots; False in padding.
    """

    contexts: Contexts
    rewards: FloatArray
    mean_rewards: FloatArray | None
    action_features: FloatArray
    action_mask: BoolArray

    def slice_rows(self, start: int, stop: int) -> "CandidateRounds":
        return CandidateRounds(*_slice_fields(self, start, stop))


Block = Rounds | CandidateRounds


def bernoulli_rounds(rng: np.random.Generator, contexts: Array, means: FloatArray) -> Rounds:
    """Return rounds whose rewards are independent Bernoulli variables.

    Args:
        rng: the generator that `draw` received.
        contexts: one for each round.
        means: rounds × actions.
    """
    uniforms = rng.random(means.shape)
    return Rounds(contexts, np.less(uniforms, means, out=uniforms), means)


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Return the rounds of all `blocks`, in new arrays."""
    return type(blocks[0])(*map(_concatenate_rows, zip(*blocks, strict=True)))


def validate_block(
    block: Block,
    round_count: int,
    action_count: int,
    context_space: spaces.Space,
    action_feature_space: spaces.Box | None,
) -> Block:
    """Validate what a user's `draw` returned against the environment's spaces."""
    if isinstance(block, CandidateRounds) != (action_feature_space is not None):
        raise TypeError(
            "draw() must return CandidateRounds if and only if the environment has an "
            f"action_feature_space; it returned {type(block).__name__} with "
            f"action_feature_space={action_feature_space}"
        )
    contexts, rewards, means = block[:3] if isinstance(block, CandidateRounds) else Rounds(*block)
    if isinstance(context_space, spaces.Discrete):
        contexts = validate_indices("contexts", contexts, int(context_space.n))
        _check_shape("contexts", contexts, (round_count,))
    else:
        contexts = _validate_features("contexts", contexts, (round_count,), context_space)
    shape = round_count, action_count
    rewards = _validate_rewards("rewards", rewards, shape)
    means = None if means is None else _validate_rewards("mean_rewards", means, shape)
    if action_feature_space is None or not isinstance(block, CandidateRounds):
        return Rounds(contexts, rewards, means)
    features = _validate_features(
        "action_features", block.action_features, shape, action_feature_space
    )
    mask = _validate_mask(block.action_mask, shape)
    means = None if means is None else means * mask
    return CandidateRounds(contexts, rewards * mask, means, features * mask[:, :, None], mask)


def validate_contexts(contexts: ArrayLike) -> Array:
    """Return integers (n,) for a flat array of non-negative integers, else features (n, d)."""
    array = validate_real_array("contexts", contexts)
    if array.ndim == 1 and array.dtype.kind in "biu" and (array >= 0).all():
        return np.ascontiguousarray(array, np.int64)
    return validate_feature_matrix(array)


def _slice_fields(block: Block, start: int, stop: int) -> list[Any]:
    return [None if field is None else field[start:stop] for field in block]


def _concatenate_rows(chunks: Sequence[Contexts]) -> Contexts:
    if chunks[0] is None:
        return None
    if isinstance(chunks[0], np.ndarray):
        return np.concatenate(chunks)
    import pandas as pd
    from scipy import sparse

    if sparse.issparse(chunks[0]):
        return sparse.vstack(chunks, format="csr")
    return pd.concat(chunks, ignore_index=True)


def _validate_features(
    name: str, values: ArrayLike, leading_shape: tuple[int, ...], space: spaces.Space
) -> FloatArray:
    """Return float64 features, rounded to `space.dtype` as the observations will be."""
    shape = leading_shape + (space.shape or ())
    rounded = validate_finite_array(name, values, len(shape)).astype(space.dtype, copy=False)
    _check_shape(name, rounded, shape)
    return validate_finite_array(name, rounded, len(shape))


def _validate_rewards(name: str, values: ArrayLike, shape: tuple[int, int]) -> FloatArray:
    rewards = validate_finite_array(name, values, 2, 0, 1)
    _check_shape(name, rewards, shape)
    return rewards


def _validate_mask(values: ArrayLike, shape: tuple[int, int]) -> BoolArray:
    mask = validate_indices("action_mask", values, 2, ndim=2).astype(bool)
    _check_shape("action_mask", mask, shape)
    if not (has_candidate := mask.any(axis=1)).all():
        row_index = has_candidate.argmin()
        raise ValueError(
            f"action_mask[{row_index}] is {format_value(mask[row_index].tolist())}; "
            "every round needs at least one available candidate"
        )
    return mask


def _check_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} for {shape[0]} rounds must have shape {shape}, not {array.shape}")

"""What a decision is asked about: a context, and optionally candidates and a mask."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cb_core.arrays import BoolArray, IntArray
from cb_core.features import is_sparse
from cb_core.features.encoders import count_rows, has_names, split_rows
from cb_core.features.records import convert_to_dict
from cb_core.validation import check_equal_lengths, format_value, validate_real_array

OBSERVATION_KEYS = frozenset({"context", "action_features", "action_mask"})


class Request(NamedTuple):
    """One decision's input, as the caller gave it. `mask` has been validated."""

    context: Any
    actions: Any = None  # the candidates; None if the actions are fixed
    mask: BoolArray | None = None


class RequestBatch(NamedTuple):
    """Many decisions' input.

    Attributes:
        candidates: None, a sequence with one `actions=` for each row, or a rows × slots ×
            features array.
        masks: None, or rows × `action_count`, padded with False.
        action_count: the number of fixed actions, or the largest number of candidates.
    """

    contexts: Any
    candidates: Any
    masks: BoolArray | None
    row_count: int
    action_count: int

    def split_requests(self) -> list[Request]:
        requests = []
        for row, context in enumerate(split_rows(self.contexts)):
            actions = None if self.candidates is None else self.candidates[row]
            count = self.action_count if actions is None else count_rows(actions)
            mask = None if self.masks is None else self.masks[row, :count]
            requests.append(Request(context, actions, mask))
        return requests


def is_observation(context: Any) -> bool:
    """Return whether `context` is the `Dict` observation of an environment with candidates."""
    return isinstance(context, dict) and context.keys() == OBSERVATION_KEYS


def digest_context(context: Any) -> str:
    """Return a key that is equal for equal contexts, whatever their container or dtype."""
    if is_sparse(context):
        context = context.shape[-1], context.nonzero()[-1].tolist(), context.tocsr().data.tolist()
    elif has_names(context):
        context = sorted(convert_to_dict(context).items(), key=repr)
    elif (array := np.asarray(context)).dtype.kind in "biuf":
        context = array.astype(np.float64).tolist()
    return hashlib.sha256(repr(context).encode()).hexdigest()


def count_candidates(actions: Any) -> int:
    if isinstance(actions, str) or not (hasattr(actions, "__len__") or hasattr(actions, "shape")):
        raise TypeError(
            "actions must be a mapping from id to features, a list of ids or dicts, a 2-D array, "
            f"a sparse matrix or a DataFrame, not {format_value(actions)}"
        )
    if (count := count_rows(actions)) == 0:
        raise ValueError("actions is empty; pass at least one candidate")
    return count


def validate_mask(mask: Any, shape: tuple[int, ...]) -> BoolArray:
    """Return a new boolean array of this shape, in which every row has an available action."""
    array = validate_real_array("mask", mask)
    if array.shape != shape:
        raise ValueError(
            f"mask must have shape {shape}, with one entry for each action, not {array.shape}"
        )
    is_available = np.array(array, np.bool_, order="C")
    if array.dtype.kind != "b" and not np.array_equal(array, is_available):
        raise ValueError(f"mask must contain only True and False, not {format_value(mask)}")
    if not is_available.any(axis=-1).all():
        raise ValueError("mask excludes every action; make at least one entry True")
    return is_available


def create_request_batch(
    contexts: Any, candidates: Any, masks: Any, n_actions: int | None
) -> RequestBatch:
    """Validate the lengths and the masks. With candidates, `contexts` may be None."""
    if isinstance(contexts, str | Mapping):
        raise TypeError(
            f"contexts must have one context for each row, not be {format_value(contexts)}; "
            "pass a list, an array or a DataFrame"
        )
    if candidates is None:
        row_count, action_count = count_rows(contexts), n_actions or 0
        if masks is not None and row_count:
            masks = validate_mask(masks, (row_count, action_count))
        return RequestBatch(contexts, None, masks, row_count, action_count)
    if isinstance(candidates, Mapping) or hasattr(candidates, "columns"):
        raise TypeError("a batch call needs a list with one set of candidates for each row")
    row_count = len(candidates)
    contexts = [None] * row_count if contexts is None else contexts
    check_equal_lengths(contexts=range(count_rows(contexts)), candidates=candidates)
    counts = count_row_candidates(candidates)
    action_count = int(counts.max(initial=0))
    if masks is not None and row_count:
        check_equal_lengths(candidates=candidates, mask=masks)
        if counts.min() < action_count:
            masks = [
                np.pad(validate_mask(mask, (count,)), (0, action_count - count))
                for mask, count in zip(masks, counts.tolist(), strict=True)
            ]
        masks = validate_mask(masks, (row_count, action_count))
    return RequestBatch(contexts, candidates, masks, row_count, action_count)


def is_padded_array(candidates: Any) -> bool:
    return isinstance(candidates, np.ndarray) and candidates.ndim == 3


def count_row_candidates(candidates: Any) -> IntArray:
    if is_padded_array(candidates) and len(candidates):
        return np.full(len(candidates), count_candidates(candidates[0]))
    return np.array(list(map(count_candidates, candidates)), np.int64)

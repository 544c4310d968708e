"""The contexts of a policy class, whose dimensions are fixed: their validation and their rows.

The first context selects an encoder, which then holds every later context to the same form. This
module has the positional encoders; `named_encoders` has those that read contexts by name.
"""

import functools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

import numpy as np

from cb_core.arrays import FloatArray
from cb_core.features import RowBuffer, count_rows, has_names, is_sparse
from cb_core.inputs import Array, Context, ContextBatch
from cb_core.rounds import NO_VALUES, FeatureRows
from cb_core.validation import (
    MAX_CONTEXT_COUNT,
    MAX_MAGNITUDE,
    check_array_size,
    format_value,
    validate_finite_array,
    validate_index,
    validate_indices,
    validate_real_array,
)

Contexts = Array  # validated: integers (n,), float64 features (n, d), or objects (n,)
ValidContext = Any  # one row of those: an int, a vector, or a dict or a string for users' functions
Shape = tuple[int, ...]  # of one validated context: (), or (d,)

FLOAT64 = np.dtype(np.float64)
COMMON_INTEGER_TYPES = frozenset({int, np.int64, np.int32})
CHECKSUM_CACHE_SIZE = 16  # lengths of contexts whose checksum weights are kept


class ContextEncoder(ABC):
    """Validates contexts, and converts them to rows of `feature_count` dense features.

    Attributes:
        shape: of one validated context.
        is_positional: whether `shape` is all that the encoder knows about its contexts.
    """

    shape: Shape = ()
    is_positional = True
    has_sparse_features = False
    feature_count = 1

    @abstractmethod
    def validate_context(self, context: Context) -> ValidContext:
        """Return one context in canonical form, or raise an error that names the cause."""

    @abstractmethod
    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        """Return many contexts in canonical form."""

    def compute_rows(self, contexts: Contexts) -> FloatArray:
        """Return the rows of validated contexts."""
        return np.asarray(contexts, np.float64).reshape(len(contexts), self.feature_count)

    def encode_batch(self, contexts: ContextBatch) -> FeatureRows:
        return FeatureRows(self.compute_rows(self.validate_batch(contexts)))

    def write_context(self, context: Context, buffer: RowBuffer) -> bool:
        """Write the row of one context. Return whether `fit_context` may change the encoding."""
        buffer.first_cells[0] = self.validate_context(context)
        return False

    def fit_context(self, context: Context) -> None:
        self.fit([context])

    def fit(self, contexts: ContextBatch) -> None:  # noqa: B027
        """Register the names and categories of contexts that are about to be learned from."""


class NullEncoder(ContextEncoder):
    """Accepts any context, except positional numbers that are not finite.

    The row of a single call is a checksum, by which `observe` recognizes the last context.
    """

    def validate_context(self, context: Context) -> int:
        check_finite_context(context)
        return 0

    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        _extract_numbers(contexts)
        return np.zeros(count_rows(contexts), np.int64)

    def write_context(self, context: Any, buffer: RowBuffer) -> bool:
        if context is None or type(context) in COMMON_INTEGER_TYPES:
            checksum = (context or 0) * math.pi
        else:
            vector = context if _is_float_vector(context) else _extract_numbers(context)
            checksum = np.vdot(vector, _get_checksum_weights(len(vector)))
        if not abs(checksum) <= MAX_MAGNITUDE:
            check_finite_context(context)
            checksum = MAX_MAGNITUDE
        buffer.first_cells[0] = checksum
        return False


@functools.lru_cache(CHECKSUM_CACHE_SIZE)
def _get_checksum_weights(length: int) -> FloatArray:
    return np.arange(length, dtype=np.float64) + math.pi


def check_finite_context(context: Context) -> None:
    """Raise if `context` consists of positional numbers, and one is not finite."""
    if not (context is None or _is_valid_vector(context)):
        _extract_numbers(context)


def _extract_numbers(context: object) -> FloatArray:
    is_array = hasattr(context, "__array__") and not has_names(context)
    if not (is_array or isinstance(context, numbers.Real | list | tuple)):
        return NO_VALUES
    if isinstance(context, list | tuple) and any(row is None or has_names(row) for row in context):
        return NO_VALUES
    try:
        array = np.asarray(context, np.float64)
    except (TypeError, ValueError):
        return NO_VALUES
    return validate_finite_array("context", array, array.ndim).ravel()


class IndexEncoder(ContextEncoder):
    """Encodes the contexts 0, 1, ..., `context_count` - 1 as their own value."""

    def __init__(self, context_count: int = MAX_CONTEXT_COUNT) -> None:
        self.context_count = context_count

    def validate_context(self, context: Any) -> int:
        if type(context) in COMMON_INTEGER_TYPES and 0 <= context < self.context_count:
            return int(context)
        return validate_index("context", context, self.context_count)

    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        return validate_indices("contexts", contexts, self.context_count)


class DenseEncoder(ContextEncoder):
    """Accepts vectors of one length. A sparse row is converted to its dense form."""

    def __init__(self, width: int) -> None:
        self.feature_count, self.shape = width, (width,)

    def validate_context(self, context: Any) -> FloatArray:
        if _is_valid_vector(context) and len(context) == self.feature_count:
            return context
        return self._validate_width(validate_finite_array("context", self.to_vector(context), 1))

    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        array = self.to_matrix(contexts)
        if array.ndim == 1 and (array.size == 0 or self.feature_count == 1):
            array = array.reshape(-1, self.feature_count)
        return self._validate_width(validate_finite_array("contexts", array, 2))

    def write_context(self, context: Any, buffer: RowBuffer) -> bool:
        is_row = _is_float_vector(context) and len(context) == self.feature_count
        buffer.first_cells[:] = context if is_row else self.validate_context(context)
        return False

    def to_vector(self, context: Context) -> Array:
        if is_sparse(context):
            return np.atleast_1d(self.to_matrix(context).squeeze())
        if isinstance(context, str | Mapping):
            raise TypeError(
                f"context must be a vector of {self.feature_count} features, as in earlier rounds, "
                f"not {format_value(context)}; use named features from the first round on"
            )
        return np.atleast_1d(validate_real_array("context", context))

    def to_matrix(self, contexts: ContextBatch) -> Array:
        if is_sparse(contexts):
            check_array_size("the dense form of contexts", *contexts.shape, hint="use SquareCB")
            return contexts.toarray()
        return validate_real_array("contexts", contexts)

    def _validate_width(self, features: FloatArray) -> FloatArray:
        if features.shape[-1] != self.feature_count:
            raise ValueError(
                f"a context must have {self.feature_count} features, not {features.shape[-1]}; "
                "give the same features in every round"
            )
        return features


class TransformEncoder(ContextEncoder):
    """Computes rows from validated contexts in Python, such as the advice of users' policies."""

    _last_key: object

    def __init__(
        self, source: ContextEncoder, transform: Callable[[Contexts], Array], feature_count: int
    ) -> None:
        self.source, self.transform, self.feature_count = source, transform, feature_count
        self._is_adaptive = getattr(source, "is_adaptive", False)
        self.clear_cache()

    def validate_context(self, context: Context) -> ValidContext:
        return self.source.validate_context(context)

    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        return self.source.validate_batch(contexts)

    def compute_rows(self, contexts: Contexts) -> FloatArray:
        rows = np.ascontiguousarray(self.transform(contexts), np.float64)
        return rows.reshape(len(contexts), self.feature_count)

    def compute_row(self, context: ValidContext) -> FloatArray:
        """Return a new row for one validated context."""
        return self.compute_rows(np.asarray(context)[None])[0]

    def write_context(self, context: Any, buffer: RowBuffer) -> bool:
        """Reuse the row if the context repeats, as it does when `observe` follows `act`."""
        is_vector = _is_float_vector(context)
        context = context if is_vector else self.source.validate_context(context)
        key: object = context if type(context) in (int, str) else None
        if isinstance(context, np.ndarray):
            key = is_vector, context.tobytes()
        if key is None or key != self._last_key:
            row = self.compute_row(self.source.validate_context(context) if is_vector else context)
            self._last_key, self._last_row = key, row
        buffer.first_cells[:] = self._last_row
        return self._is_adaptive

    def fit(self, contexts: ContextBatch) -> None:
        self.source.fit(contexts)
        self.clear_cache()

    def clear_cache(self) -> None:
        self._last_key, self._last_row = None, NO_VALUES


def create_one_hot_encoder(source: IndexEncoder) -> TransformEncoder:
    """Return the encoder that gives each of the integer contexts a feature of its own."""
    contexts = np.arange(source.context_count)
    return TransformEncoder(source, lambda indices: indices[:, None] == contexts, len(contexts))


def _is_float_vector(context: object) -> TypeGuard[FloatArray]:
    return type(context) is np.ndarray and context.dtype is FLOAT64 and context.ndim == 1


def _is_valid_vector(context: object) -> bool:
    """A quick test that is sufficient, but not necessary."""
    return _is_float_vector(context) and bool(np.vdot(context, context) < MAX_MAGNITUDE**2)


def infer_context_shape(context: Context) -> Shape:
    """Return () for an integer, and (d,) for a vector or a sparse row."""
    if is_sparse(context):
        return context.shape[-1:]
    array = validate_real_array("context", context)
    if array.ndim == 0 and array.dtype.kind != "f":
        return ()
    if array.ndim > 1 or array.size == 0:
        raise ValueError(
            f"context must be an integer or a 1-D array of features, not of shape {array.shape}"
        )
    return (array.size,)


def create_positional_encoder(shape: Shape) -> ContextEncoder:
    return DenseEncoder(*shape) if shape else IndexEncoder()

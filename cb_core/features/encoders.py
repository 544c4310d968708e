"""Context encoders: the validation and conversion that an agent applies to its contexts.

The first context selects an encoder, which then holds every later context to the same form. This
module has the positional encoders; `named_encoders` has those that read contexts by name.
"""

import functools
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cb_core.arrays import FloatArray
from cb_core.features.matrices import is_sparse
from cb_core.features.records import is_named, is_pandas
from cb_core.rounds import NO_INDICES, NO_VALUES, FeatureRows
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

Contexts = NDArray[Any]  # validated: integers (n,), float64 features (n, d), or objects (n,)
Shape = tuple[int, ...]  # of one validated context: (), or (d,)

FLOAT64 = np.dtype(np.float64)
COMMON_INTEGER_TYPES = frozenset({int, np.int64, np.int32})
INDEX_CACHE_SIZE = 4096  # rows of integer contexts that are reused


class ContextEncoder(ABC):
    """Converts contexts to rows of `width` dense features, and possibly sparse ones.

    Attributes:
        row: the buffer for the dense features of a single context.
        sparse_row: the indices and values of the context that was encoded last.
        is_positional: whether `shape` is all that the encoder knows about its contexts.
        is_adaptive: whether `fit_context` and `fit_batch` change the encoding.
        is_stateless: whether `encode_context` always returns its vector, and changes nothing.
        vector_dtype: the dtype of the vectors that `encode_context` returns unchanged, if any.
    """

    shape: Shape = ()
    is_positional = True
    is_adaptive = False
    is_stateless = False
    vector_dtype: np.dtype[Any] | None = None
    has_sparse_features = False
    sparse_row = NO_INDICES, NO_VALUES

    def __init__(self, width: int) -> None:
        self.row = np.zeros(width)

    @property
    def width(self) -> int:
        return len(self.row)

    @abstractmethod
    def validate_context(self, context: Any) -> Any:
        """Return one context in canonical form, or raise an error that names the cause."""

    @abstractmethod
    def validate_batch(self, contexts: Any, is_finite: bool = False) -> Contexts:
        """Validate many contexts. With `is_finite`, the caller vouches for a float64 matrix."""

    def encode_batch(self, contexts: Contexts) -> FeatureRows:
        """Encode validated contexts."""
        return FeatureRows(np.asarray(contexts, np.float64).reshape(len(contexts), self.width))

    def encode_context(self, context: Any) -> FloatArray | None:
        """Write one context to `row`, or return a vector that the caller validates and copies."""
        self.row[:] = self.encode_batch(np.array([self.validate_context(context)])).dense[0]
        return None

    def fit_context(self, context: Any) -> FloatArray | None:
        """`encode_context` for a context that is about to be learned from."""
        return self.encode_context(context)

    def fit_batch(self, contexts: Any) -> None:  # noqa: B027
        """Register the names and categories of contexts that are about to be learned from."""


class NullEncoder(ContextEncoder):
    """Accepts any context, except positional numbers that are not finite."""

    is_stateless, vector_dtype = True, FLOAT64

    def __init__(self) -> None:
        super().__init__(1)

    def validate_context(self, context: Any) -> int:
        if not (context is None or _is_valid_vector(context)):
            self._extract_numbers(context)
        return 0

    def validate_batch(self, contexts: Any, is_finite: bool = False) -> Contexts:
        if not is_finite:
            self._extract_numbers(contexts)
        return np.zeros(count_rows(contexts), np.int64)

    def encode_context(self, context: Any) -> FloatArray | None:
        if type(context) is np.ndarray and context.dtype is FLOAT64 and context.ndim == 1:
            return context
        if context is None or type(context) in COMMON_INTEGER_TYPES:
            return _get_index_row(context or 0)
        return self._extract_numbers(context)

    def _extract_numbers(self, context: Any) -> FloatArray:
        is_array = hasattr(context, "__array__") and not has_names(context)
        if not (is_array or isinstance(context, numbers.Real | list | tuple)):
            return NO_VALUES
        if isinstance(context, list | tuple) and any(
            row is None or has_names(row) for row in context
        ):
            return NO_VALUES
        try:
            array = np.asarray(context, np.float64)
        except (TypeError, ValueError):
            return NO_VALUES
        return validate_finite_array("context", array, array.ndim).ravel()


class IndexEncoder(ContextEncoder):
    """Encodes the contexts 0, 1, ..., `context_count` - 1 as their own value."""

    is_stateless = True

    def __init__(self, context_count: int = MAX_CONTEXT_COUNT, width: int = 1) -> None:
        super().__init__(width)
        self.context_count = context_count

    def validate_context(self, context: Any) -> int:
        return validate_index("context", context, self.context_count)

    def validate_batch(self, contexts: Any, is_finite: bool = False) -> Contexts:
        return validate_indices("contexts", contexts, self.context_count)

    def encode_context(self, context: Any) -> FloatArray | None:
        is_valid = type(context) in COMMON_INTEGER_TYPES and 0 <= context < self.context_count
        return _get_index_row(context if is_valid else self.validate_context(context))


@functools.lru_cache(INDEX_CACHE_SIZE)
def _get_index_row(index: int) -> FloatArray:
    return np.array([index], np.float64)


class OneHotEncoder(IndexEncoder):
    """Encodes the contexts 0, 1, ..., `context_count` - 1 as one feature each."""

    is_stateless = False

    def __init__(self, context_count: int) -> None:
        super().__init__(context_count, width=context_count)

    def encode_batch(self, contexts: Contexts) -> FeatureRows:
        rows = np.zeros((len(contexts), self.context_count))
        rows[np.arange(len(contexts)), contexts] = 1
        return FeatureRows(rows)

    def encode_context(self, context: Any) -> None:
        index = self.validate_context(context)
        self.row.fill(0)
        self.row[index] = 1


class DenseEncoder(ContextEncoder):
    """Accepts vectors of one length. A sparse row is converted to its dense form."""

    is_stateless, vector_dtype = True, FLOAT64

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.shape = (width,)

    def validate_context(self, context: Any) -> FloatArray:
        if self.is_stateless and _is_valid_vector(context) and len(context) == len(self.row):
            return context
        return self._validate_width(validate_finite_array("context", self.to_vector(context), 1))

    def validate_batch(self, contexts: Any, is_finite: bool = False) -> Contexts:
        if not (is_finite and type(contexts) is np.ndarray and contexts.ndim == 2):
            array = self.to_matrix(contexts)
            if array.ndim == 1 and (array.size == 0 or self.width == 1):
                array = array.reshape(-1, self.width)
            contexts = validate_finite_array("contexts", array, 2)
        return self._validate_width(contexts)

    def encode_context(self, context: Any) -> FloatArray:
        if type(context) is np.ndarray and context.dtype is FLOAT64 and context.ndim == 1:
            return context
        vector = self.to_vector(context)
        return vector.astype(np.float64) if vector.ndim == 1 else self.validate_context(context)

    def to_vector(self, context: Any) -> NDArray[Any]:
        if is_sparse(context):
            return np.atleast_1d(self.to_matrix(context).squeeze())
        if isinstance(context, str | Mapping):
            raise TypeError(
                f"context must be a vector of {self.width} features, as in earlier rounds, not "
                f"{format_value(context)}; use named features from the first round on"
            )
        return np.atleast_1d(validate_real_array("context", context))

    def to_matrix(self, contexts: Any) -> NDArray[Any]:
        if is_sparse(contexts):
            check_array_size("the dense form of contexts", *contexts.shape, hint="use SquareCB")
            return contexts.toarray()
        return validate_real_array("contexts", contexts)

    def _validate_width(self, features: FloatArray) -> FloatArray:
        if features.shape[-1] != self.width:
            raise ValueError(
                f"a context must have {self.width} features, not {features.shape[-1]}; "
                "give the same features in every round"
            )
        return features


class TransformEncoder(ContextEncoder):
    """Computes rows from validated contexts in Python, such as the advice of users' policies."""

    def __init__(
        self, source: ContextEncoder, transform: Callable[[Contexts], Any], width: int
    ) -> None:
        super().__init__(width)
        self.source, self.transform = source, transform
        self.shape, self.is_adaptive = source.shape, source.is_adaptive
        self.is_stateless = source.is_stateless
        self.clear_cache()

    def validate_context(self, context: Any) -> Any:
        return self.source.validate_context(context)

    def validate_batch(self, contexts: Any, is_finite: bool = False) -> Contexts:
        return self.source.validate_batch(contexts, is_finite)

    def encode_batch(self, contexts: Contexts) -> FeatureRows:
        rows = np.ascontiguousarray(self.transform(contexts), np.float64)
        return FeatureRows(rows.reshape(len(contexts), self.width))

    def encode_context(self, context: Any) -> FloatArray:
        """Reuse the row if the context repeats, as it does when `observe` follows `act`."""
        is_vector = type(context) is np.ndarray and context.dtype is FLOAT64
        context = context if is_vector else self.source.validate_context(context)
        key: Any = context if type(context) in (int, str) else None
        if isinstance(context, np.ndarray):
            key = is_vector, context.shape, context.tobytes()
        cache = self._cache  # another thread may replace it, and must not get a stale row
        cached_key, row = cache[0]
        if key is None or key != cached_key:
            row = self.compute_row(self.source.validate_context(context) if is_vector else context)
            cache[0] = key, row
        return row

    def compute_row(self, context: Any) -> FloatArray:
        """Return a new row for one validated context."""
        return np.asarray(self.transform(np.asarray(context)[None]), np.float64).ravel()

    def fit_context(self, context: Any) -> FloatArray:
        if self.is_adaptive:
            self.source.fit_context(context)
            self.clear_cache()
        return self.encode_context(context)

    def fit_batch(self, contexts: Any) -> None:
        self.source.fit_batch(contexts)
        self.clear_cache()

    def clear_cache(self) -> None:
        self._cache: list[tuple[Any, FloatArray]] = [(None, NO_VALUES)]


def _is_valid_vector(context: Any) -> bool:
    """A quick test that is sufficient, but not necessary."""
    is_vector = type(context) is np.ndarray and context.dtype is FLOAT64 and context.ndim == 1
    return is_vector and np.vdot(context, context) < MAX_MAGNITUDE * MAX_MAGNITUDE


def has_names(context: Any) -> bool:
    """Return whether a context is read by name. A pandas row with the default index is not."""
    if is_pandas(context, "Series") or is_pandas(context, "DataFrame"):
        names = context.axes[-1]
        is_numeric = np.asarray(context).dtype.kind in "biuf"
        return not (is_numeric and names.tolist() == list(range(len(names))))
    return is_named(context)


def infer_context_shape(context: Any) -> Shape:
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


def count_rows(rows: Any) -> int:
    return rows.shape[0] if is_sparse(rows) else len(rows)


def get_row(rows: Any, index: int) -> Any:
    """Return one row of a sequence, an array, a sparse matrix or a DataFrame."""
    if is_sparse(rows):
        return rows.tocsr()[index : index + 1]
    return rows.iloc[index] if hasattr(rows, "iloc") else rows[index]


def split_rows(rows: Any) -> list[Any]:
    """Return every row, in the form that a single call takes."""
    if is_pandas(rows, "DataFrame"):
        return rows.to_dict("records") if has_names(rows) else list(rows.to_numpy())
    if is_sparse(rows):
        rows = rows.tocsr()
        return [get_row(rows, index) for index in range(count_rows(rows))]
    return list(rows)

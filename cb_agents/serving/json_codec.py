"""Contexts and candidates as JSON. Decoding runs no stored code.

A value that JSON lacks is an object with the key "$type", such as
`{"$type": "tuple", "value": [1, 2]}`. NaN and the infinities are written as in JSON5.
"""

import base64
import datetime
import enum
import itertools
import json
import numbers
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, overload

import numpy as np

from cb_core.inputs import ActionId
from cb_core.validation import format_value

TYPE_KEY = "$type"
MAX_NESTING_DEPTH = 32
MAX_JSON_LENGTH = 2**26
STRING_TYPE = frozenset({str})
JSON_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


@overload
def encode_json(name: str, value: list[Any] | dict[str, Any] | ActionId) -> str: ...
@overload
def encode_json(name: str, value: object) -> str | None: ...
def encode_json(name: str, value: object) -> str | None:
    """Return JSON text, or None (SQL's NULL) for None. `name` is for error messages."""
    if value is None:
        return None
    if type(value) is int:  # the encoder's set-up would take ten times as long
        return repr(value)
    try:
        text = _ENCODER.encode(_convert_value(value, 0))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be stored: {error}") from None
    if len(text) > MAX_JSON_LENGTH:
        raise ValueError(
            f"{name} takes {len(text):,} bytes as JSON, above the limit of {MAX_JSON_LENGTH:,}"
        )
    return text


def encode_json_pairs(name: str, keys: Sequence[object], values: Sequence[object]) -> list[str]:
    """Return the JSON of each `[key, value]`. One check shows if none needs a conversion."""
    pairs = list(map(list, zip(keys, values, strict=True)))
    records = [value for value in values if type(value) is dict]
    names = set().union(*records)
    if (
        {dict, type(None)}.issuperset(map(type, values))
        and TYPE_KEY not in names
        and STRING_TYPE.issuperset(map(type, names))
        and JSON_SCALAR_TYPES.issuperset(
            map(type, itertools.chain(keys, *map(dict.values, records)))
        )
    ):
        return list(map(_ENCODER.encode, pairs))
    return [encode_json(name, pair) for pair in pairs]


def decode_json(text: str | None) -> Any:
    if text is None:
        return None
    return (_TYPED_DECODER if TYPE_KEY in text else _PLAIN_DECODER).raw_decode(text)[0]


def _tag(type_name: str, value: Any) -> dict[str, Any]:
    return {TYPE_KEY: type_name, "value": value}


def _convert_value(value: Any, depth: int) -> Any:
    if type(value) in JSON_SCALAR_TYPES:
        return value
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"it has more than {MAX_NESTING_DEPTH} nesting levels")
    if type(value) is dict and TYPE_KEY not in value and STRING_TYPE.issuperset(map(type, value)):
        if JSON_SCALAR_TYPES.issuperset(map(type, value.values())):
            return value
        return dict(zip(value, _convert_elements(value.values(), depth), strict=True))
    if isinstance(value, np.ndarray):
        return _convert_array(value, depth)
    if isinstance(value, Mapping):
        return _tag("dict", [_convert_elements(item, depth) for item in value.items()])
    if isinstance(value, list | range):
        return _convert_elements(value, depth)
    if isinstance(value, tuple):
        return _tag("tuple", _convert_elements(value, depth))
    if isinstance(value, set | frozenset):
        return _tag("set", _convert_elements(value, depth))
    return _convert_library_value(value, depth)


def _convert_elements(elements: Any, depth: int) -> list[Any]:
    return [
        element if type(element) in JSON_SCALAR_TYPES else _convert_value(element, depth + 1)
        for element in elements
    ]


def _convert_array(array: np.ndarray, depth: int) -> Any:
    if (raw_context := getattr(array, "raw_context", None)) is not None:  # a HashedObservation
        return _convert_value(raw_context, depth + 1)
    if array.dtype.kind in "biufMm":
        return _tag(
            "array", [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]
        )
    return _convert_value(array.tolist(), depth + 1)


def _convert_library_value(value: Any, depth: int) -> Any:
    """Convert a scalar, table or matrix. An unimported library cannot have made `value`."""
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Series):
            return _tag("series", _convert_elements([value.tolist(), list(value.index)], depth))
        if isinstance(value, pandas.DataFrame):
            columns = [column.tolist() for _, column in value.items()]
            parts = [columns, list(value.index), list(value.columns)]
            return _tag("dataframe", _convert_elements(parts, depth))
        if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
            return _convert_elements(value, depth)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        matrix = sparse.csr_matrix(value.reshape(1, -1) if value.ndim == 1 else value)
        parts = [matrix.data, matrix.indices, matrix.indptr, list(matrix.shape)]
        return _tag("sparse", _convert_elements(parts, depth))
    return _convert_scalar(value)


def _convert_scalar(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _convert_value(value.value, 0)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _convert_value(value.astype(f"{value.dtype.kind}8[us]").item(), 0)
    if isinstance(value, datetime.timedelta):
        return _tag("timedelta", [value.days, value.seconds, value.microseconds])
    if isinstance(value, datetime.time):
        return _tag("time", value.isoformat())
    if isinstance(value, datetime.date):
        return _tag(
            "datetime" if isinstance(value, datetime.datetime) else "date", value.isoformat()
        )
    if isinstance(value, uuid.UUID):
        return _tag("uuid", str(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    raise TypeError(
        f"it contains the {type(value).__name__} {format_value(value)}; use numbers, strings, "
        "dates, lists, dicts, arrays, sparse matrices or pandas objects"
    )


def _restore_array(dtype: str, shape: list[int], data: str) -> np.ndarray:
    return np.frombuffer(bytearray(base64.b64decode(data)), dtype).reshape(shape)


def _restore_series(values: list[Any], index: list[Any]) -> Any:
    import pandas as pd

    return pd.Series(values, index)


def _restore_dataframe(columns: list[list[Any]], index: list[Any], names: list[Any]) -> Any:
    import pandas as pd

    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)


def _restore_sparse(data: Any, indices: Any, row_offsets: Any, shape: list[int]) -> Any:
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((data, indices, row_offsets), tuple(shape))
    matrix.check_format()  # damaged indices must not reach compiled code
    return matrix


RESTORE_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": frozenset,
    "uuid": uuid.UUID,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "array": lambda parts: _restore_array(*parts),
    "series": lambda parts: _restore_series(*parts),
    "dataframe": lambda parts: _restore_dataframe(*parts),
    "sparse": lambda parts: _restore_sparse(*parts),
}


def _restore_value(members: dict[str, Any]) -> Any:
    if TYPE_KEY in members:
        return RESTORE_FUNCTIONS[members[TYPE_KEY]](members["value"])
    return members


_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_PLAIN_DECODER = json.JSONDecoder()
_TYPED_DECODER = json.JSONDecoder(object_hook=_restore_value)

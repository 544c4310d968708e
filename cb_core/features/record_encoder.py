"""Row-wise encoding of named features: one Python loop over a cache of encoded values."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cb_core.arrays import FloatArray, IntArray
from cb_core.features.fields import NO_COLUMN, Field
from cb_core.features.hashing import CategoryHasher, pack_id
from cb_core.features.records import (
    CategorySet,
    RawRecord,
    format_element_names,
    is_plain_category,
    normalize_scalar,
)
from cb_core.features.value_encoding import ValueEncoding, encode_value, pack_float
from cb_core.features.vocabulary import ColumnValues, Vocabulary
from cb_core.inputs import ActionId
from cb_core.rounds import FeatureRows
from cb_core.validation import MAX_MAGNITUDE, check_array_size

MAX_CACHE_BYTES = 2**25
CACHE_ENTRY_BYTES = 200  # approximate size of the Python objects of one entry
MIN_VECTOR_LENGTH = 4  # from here on, NumPy writes a vector faster than a loop does
NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.int64})
CACHED_TYPES = frozenset({*NUMBER_TYPES, np.str_, type(None), CategorySet})
STRING_TYPE, FLOAT_TYPE = frozenset({str}), frozenset({float})
MIN_NUMBER, PACKED_ONE = -MAX_MAGNITUDE, pack_float(1)
FIRST_OFFSET = array("q", [0])

# The loop sums a checksum: 1 for each number of a field that has never been missing, and this much
# for each value that fitting would learn from. Any total but the expected one calls for a fit.
NEEDS_FIT = 2**40

# The flat parts of `FeatureRows` in Python's own buffers, which are quick to append to:
# the dense cells, the offsets, and the sparse indices and values as bytes.
PackedRows = tuple["array[float]", "array[int]", bytearray, bytearray]


def unpack_rows(packed: PackedRows) -> FeatureRows:
    cells, offsets, indices, values = map(np.frombuffer, packed, "dqqd")
    row_count = len(offsets) - 1
    dense = cells.reshape(row_count, len(cells) // max(row_count, 1))
    return FeatureRows(dense, offsets, indices, values) if len(indices) else FeatureRows(dense)


class _FieldCache:
    """What the loop needs to know about one name.

    Attributes:
        checksum: what one of its numbers adds to the loop's checksum.
        number_encoding: that of the number 1, if every number is encoded as a multiple of it.
        hasher: set if a plain category is encoded as nothing but its hash.
        sparse_entries: the packed indices and values of each value that has no other effect.
        encodings: those of the other values.
    """

    __slots__ = (
        *("checksum", "column", "encodings", "hasher", "indicator_column", "name"),
        *("number_encoding", "offset", "sparse_entries"),
    )

    def __init__(self, vocabulary: Vocabulary, name: str) -> None:
        field = vocabulary.fields.get(name) or Field(name)
        self.name, self.offset = name, field.offset
        self.column, self.indicator_column = field.column, field.indicator_column
        self.checksum = NEEDS_FIT if field.needs_samples else int(name in vocabulary.complete_names)
        is_proportional = vocabulary.is_proportional(field)
        self.number_encoding = encode_value(vocabulary, name, 1) if is_proportional else None
        self.hasher = CategoryHasher(name) if vocabulary.hashes_categories(field) else None
        self.sparse_entries: dict[object, tuple[bytes, bytes]] = {}
        self.encodings: dict[object, ValueEncoding] = {}


class _VectorCache(NamedTuple):
    """The dense columns of the elements of a vector."""

    columns: IntArray
    offsets: FloatArray
    indicator_columns: IntArray
    checksum: int


class RecordEncoder:
    """Encodes dicts under a `Vocabulary`. A new value or name costs constant time.

    Attributes:
        missing_row: the dense encoding of a record without any value.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._load_columns()

    def fit(self, columns: dict[str, ColumnValues], row_count: int) -> None:
        vocabulary = self.vocabulary
        layout, changed_names = vocabulary.describe_layout(), vocabulary.fit(columns, row_count)
        if layout != vocabulary.describe_layout():
            self._load_columns()
            return
        for name in changed_names:
            self._fields.pop(name, None)
        for name in self._names_needing_samples & columns.keys():
            field = vocabulary.fields[name]
            self.missing_row[field.column] = field.mean - field.offset
            if not field.needs_samples:
                self._names_needing_samples.remove(name)
                self._fields.pop(name, None)
                self._vectors.clear()

    def _load_columns(self) -> None:
        fields = [self.vocabulary.fields[name] for name in self.vocabulary.numeric_names]
        self._names_needing_samples = {field.name for field in fields if field.needs_samples}
        self.missing_row = array("d", [0]) * len(self.vocabulary.column_names)
        for field in fields:
            self.missing_row[field.column] = field.mean - field.offset
            if field.indicator_column != NO_COLUMN:
                self.missing_row[field.indicator_column] = 1
        self._clear_cache()

    def _clear_cache(self) -> None:
        self._fields: dict[object, _FieldCache] = {}
        self._vectors: dict[tuple[str, int], _VectorCache | None] = {}
        self._cache_bytes = 0

    def encode_records(
        self,
        records: Sequence[RawRecord],
        ids: Sequence[ActionId | None] | None = None,
        sort_names: bool = True,
    ) -> tuple[PackedRows, bool]:
        """Return the rows, and whether fitting on them would change the vocabulary.

        Args:
            ids: the first sparse feature of each row that has one.
            sort_names: if not, the order of a record's keys affects the rounding of a model's sums.
        """
        if (row_count := len(records)) > 1:
            hint = "pass fewer rows at a time"
            check_array_size("the features", row_count, len(self.missing_row), hint=hint)
        rows = self.missing_row * row_count, FIRST_OFFSET[:], bytearray(), bytearray()
        checksum = self._append_records(records, ids, sort_names, rows, 0)
        return rows, checksum != row_count * len(self.vocabulary.complete_names)

    def _append_records(
        self,
        records: Sequence[RawRecord],
        ids: Sequence[ActionId | None] | None,
        sort_names: bool,
        rows: PackedRows,
        start: int,
    ) -> int:
        """Write the first record's cells from `start` on, and return the checksum."""
        cells, offsets, indices, values = rows
        fields, width, checksum = self._fields, len(self.missing_row), 0
        for row, record in enumerate(records):
            if ids is not None and (candidate_id := ids[row]) is not None:
                indices += pack_id(candidate_id)
                values += PACKED_ONE
            for name in sorted(record, key=str) if sort_names else record:
                try:
                    field = fields[name]
                except KeyError:
                    field = self._cache_field(name)
                value = record[name]
                if (value_type := type(value)) is not str:
                    if value_type in NUMBER_TYPES and MIN_NUMBER <= value <= MAX_MAGNITUDE:
                        if field.column >= 0:
                            cells[start + field.column] = value - field.offset
                            if field.indicator_column >= 0:
                                cells[start + field.indicator_column] = 0.0
                            checksum += field.checksum
                            continue
                        if (encoding := field.number_encoding) is not None:
                            checksum += NEEDS_FIT if encoding.is_new else 0
                            indices += encoding.packed_indices
                            values += pack_float(value) if encoding.packed_indices else b""
                            continue
                    elif value_type is list and STRING_TYPE.issuperset(map(type, value)):
                        value = tuple(value)
                    elif value_type not in CACHED_TYPES:
                        checksum += self._append_container(field.name, value, rows, start)
                        continue
                if (entry := field.sparse_entries.get(value)) is not None:
                    indices += entry[0]
                    values += entry[1]
                else:
                    checksum += self._append_value(field, value, rows, start)
            offsets.append(len(indices) >> 3)
            start += width
        return checksum

    def _append_value(self, field: _FieldCache, value: Any, rows: PackedRows, start: int) -> int:
        """Write a value that is not cached yet, or that has more than sparse entries."""
        cells, _, indices, values = rows
        if field.hasher is not None and type(value) is str and is_plain_category(value):
            self._charge_cache(0)
            entry = field.sparse_entries[value] = field.hasher.pack_category(value), PACKED_ONE
            indices += entry[0]
            values += PACKED_ONE
            return 0
        encoding = field.encodings.get(value) or self._cache_value(field, value)
        indices += encoding.packed_indices
        values += encoding.packed_values
        for column, amount in encoding.dense_cells:
            cells[start + column] += amount
        checksum = NEEDS_FIT if encoding.is_new else 0
        if encoding.number is not None:
            checksum += self._append_record({field.name: encoding.number}, rows, start)
        return checksum

    def _append_container(self, name: str, value: Any, rows: PackedRows, start: int) -> int:
        """Write a vector, a nested dict, or any other value that must be converted first."""
        vector = _convert_to_vector(value)
        if vector is None or (cache := self._get_vector_cache(name, len(vector))) is None:
            return self._append_record(self.vocabulary.flatten_record({name: value}), rows, start)
        cells = np.frombuffer(rows[0])[start:]
        cells[cache.columns], cells[cache.indicator_columns] = vector - cache.offsets, 0
        return cache.checksum

    def _append_record(self, record: RawRecord, rows: PackedRows, start: int) -> int:
        """Add more features to the current row."""
        checksum = self._append_records([record], None, True, rows, start)
        rows[1].pop()
        return checksum

    def _charge_cache(self, byte_count: int) -> None:
        self._cache_bytes += CACHE_ENTRY_BYTES + byte_count
        if self._cache_bytes > MAX_CACHE_BYTES:
            self._fields.clear()
            self._vectors.clear()
            self._cache_bytes = 0

    def _cache_field(self, name: object) -> _FieldCache:
        """Only a string is a key of the cache, since 1, 1.0 and True are different names."""
        if (field := self._fields.get(name := str(name))) is None:
            self._charge_cache(2 * CACHE_ENTRY_BYTES + len(name))
            field = self._fields[name] = _FieldCache(self.vocabulary, name)
        return field

    def _cache_value(self, field: _FieldCache, key: Any) -> ValueEncoding:
        name = field.name
        if isinstance(key, tuple):
            value = self.vocabulary.flatten_record({name: key})[name]
        else:
            value = normalize_scalar(name, key)
        encoding = encode_value(self.vocabulary, name, value)
        number, dense_cells, indices, values, is_new = encoding
        if key == key:  # a NaN is never found again
            cell_bytes = CACHE_ENTRY_BYTES // 2 * len(dense_cells)
            self._charge_cache(len(str(key)) + 2 * len(indices) + cell_bytes)
            if number is None and not dense_cells and not is_new:
                field.sparse_entries[key] = indices, values
            else:
                field.encodings[key] = encoding
        return encoding

    def _get_vector_cache(self, name: str, length: int) -> _VectorCache | None:
        """Return None unless every element has a dense column."""
        if (name, length) in self._vectors:
            return self._vectors[name, length]
        fields, cache = list(map(self._cache_field, format_element_names(name, length))), None
        if all(field.column != NO_COLUMN for field in fields):
            indicator_columns = [field.indicator_column for field in fields]
            cache = _VectorCache(
                np.array([field.column for field in fields]),
                np.array([field.offset for field in fields]),
                np.array([column for column in indicator_columns if column != NO_COLUMN], np.int64),
                sum(field.checksum for field in fields),
            )
        self._vectors[name, length] = cache
        return cache


def _convert_to_vector(value: object) -> FloatArray | None:
    """Return a list or an array of finite floats as a vector, and anything else as None."""
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "f":
        vector = np.asarray(value, np.float64)
    elif type(value) is list and FLOAT_TYPE.issuperset(map(type, value)):
        vector = np.array(value)
    else:
        return None
    is_valid = len(vector) >= MIN_VECTOR_LENGTH and np.vdot(vector, vector) <= MAX_MAGNITUDE**2
    return vector if is_valid else None

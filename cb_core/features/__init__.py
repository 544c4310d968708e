"""Parsing of contexts and candidates, and the encoder that converts them to numbers."""

from cb_core.features.batches import count_rows, get_row, has_names, split_rows
from cb_core.features.candidates import (
    MAX_CANDIDATES,
    Candidate,
    CandidateSet,
    parse_candidates,
    validate_candidates,
)
from cb_core.features.feature_encoder import FeatureEncoder
from cb_core.features.matrices import is_sparse
from cb_core.features.records import is_named
from cb_core.features.row_buffer import RowBuffer
from cb_core.features.rows import concatenate_rows, slice_rows

__all__ = [
    "MAX_CANDIDATES",
    "Candidate",
    "CandidateSet",
    "FeatureEncoder",
    "RowBuffer",
    "concatenate_rows",
    "count_rows",
    "get_row",
    "has_names",
    "is_named",
    "is_sparse",
    "parse_candidates",
    "slice_rows",
    "split_rows",
    "validate_candidates",
]

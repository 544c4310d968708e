"""Encoders that convert contexts and candidates to numbers."""

from cb_core.features.candidate_encoder import (
    MAX_CANDIDATES,
    Candidate,
    CandidateEncoder,
    CandidateSet,
    validate_candidates,
)
from cb_core.features.encoders import count_rows, get_row, has_names, split_rows
from cb_core.features.feature_encoder import FeatureEncoder
from cb_core.features.matrices import is_sparse
from cb_core.features.records import is_named
from cb_core.features.rows import concatenate_rows, slice_rows

__all__ = [
    "MAX_CANDIDATES",
    "Candidate",
    "CandidateEncoder",
    "CandidateSet",
    "FeatureEncoder",
    "concatenate_rows",
    "count_rows",
    "get_row",
    "has_names",
    "is_named",
    "is_sparse",
    "slice_rows",
    "split_rows",
    "validate_candidates",
]

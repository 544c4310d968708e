"""Hashes of a log's rows that depend neither on row order, column order nor file format."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cb_core.arrays import FloatArray, iterate_chunks
from cb_core.features.hashing import hash_token
from cb_core.features.rows import get_offsets
from cb_core.rounds import FeatureRows

Digests = NDArray[np.uint64]

MANTISSA_BITS = 24  # hashed of each number, so that the last digits that a file keeps do not count
MAX_DUPLICATE_SHARE = 0.005  # up to this, equal rows in two logs are taken to be one decision


def mix_bits(values: NDArray[np.integer]) -> Digests:
    """Apply the finalizer of the SplitMix64 generator, a bijection on 64-bit integers."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def hash_names(names: Sequence[str]) -> Digests:
    return np.array([hash_token(name) for name in names], np.uint64)


def hash_numbers(keys: Digests, values: FloatArray) -> Digests:
    """Hash each value with its key. A value of 0 gives 0, as an absent feature does."""
    dropped_bits = np.uint64(52 - MANTISSA_BITS)
    bits = np.ascontiguousarray(values, np.float64).view(np.uint64)
    rounded = ((bits >> (dropped_bits - np.uint64(1))) + np.uint64(1)) >> np.uint64(1)
    return mix_bits(keys ^ (rounded << dropped_bits)) * (values != 0)


def hash_feature_rows(rows: FeatureRows, dense_names: Sequence[str]) -> Digests:
    """Return for each row the sum of its features' hashes."""
    sums = np.zeros(len(rows.values) + 1, np.uint64)
    np.cumsum(hash_numbers(mix_bits(rows.indices), rows.values), out=sums[1:])
    digests = np.diff(sums[get_offsets(rows)])
    keys = hash_names(dense_names)
    for chunk in iterate_chunks(*rows.dense.shape):
        digests[chunk] += hash_numbers(keys, rows.dense[chunk]).sum(axis=1)
    return digests


def identify_rows(content_digests: Digests, tie_breakers: FloatArray) -> Digests:
    """Return a distinct digest for each row, which recognizes that decision in another log.

    If many rows are equal, as with a few discrete contexts, an independent log has the same rows
    too. The digests then include the whole log's, and match only this log and its slices.
    """
    order = np.lexsort((tie_breakers, content_digests))
    ordered = content_digests[order]
    occurrences = np.empty(len(order), np.int64)
    occurrences[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    digests = content_digests + mix_bits(occurrences)
    if np.mean(occurrences > 0) > MAX_DUPLICATE_SHARE:
        digests = mix_bits(digests + content_digests.sum(keepdims=True))
    return digests

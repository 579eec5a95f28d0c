"""Hashes of raw rows. Saved policies store them, so they must not change."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, Integers
from balancing.data.contexts import factorise_levels, split_contexts
from balancing.data.labels import canonicalise_label
from balancing.data.locator import RowLocator


def mix_bits(values: Integers) -> Integers:
    """Apply the SplitMix64 bijection to an array of uint64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def get_float_bits(values: Floats) -> Integers:
    """Return the float32 bits, which usually survive a text file or another summation order."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32) + np.float32(0)  # -0 becomes 0
    return np.where(np.isnan(rounded), np.uint32(2**32 - 1), rounded.view(np.uint32))


def hash_labels(labels: Iterable[Any]) -> Integers:
    texts = (str(canonicalise_label(label)).encode(errors="replace") for label in labels)
    return np.frombuffer(b"".join(blake2b(text, digest_size=8).digest() for text in texts), "<u8")


def hash_contexts(contexts: Any) -> Integers:
    """Hash each row. Equal values give equal hashes in a DataFrame, an array or a sparse matrix."""
    matrix, categorical = split_contexts(contexts, RowLocator())
    multipliers = mix_bits(np.arange(matrix.shape[1], dtype=np.uint64)) | np.uint64(1)
    if sparse.issparse(matrix):
        bits = get_float_bits(matrix.data).astype(np.uint64)
        return sparse.csr_array((bits, matrix.indices, matrix.indptr), matrix.shape) @ multipliers
    hashes = np.einsum("ij,j->i", get_float_bits(matrix), multipliers)
    for j, column in categorical.items():
        codes, levels = factorise_levels(column)
        hashes += np.append(hash_labels(levels), np.uint64(0))[codes] * multipliers[j]
    return hashes

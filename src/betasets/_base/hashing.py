"""Hashes that are the same in every process and release: saved models depend on them."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from betasets._base.arrays import Array, Keys


def mix_bits(bits: Array) -> Keys:
    """Scramble 64-bit integers, one to one, with SplitMix64's constants."""
    mixed = bits.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


@lru_cache(maxsize=16)
def get_column_salts(n_columns: int) -> Keys:
    """One odd 64-bit number for each column position."""
    return mix_bits(np.arange(n_columns)) | np.uint64(1)


def hash_texts(texts: Iterable[object]) -> Keys:
    digests = (blake2b(str(text).encode(errors="replace"), digest_size=8) for text in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), dtype="<u8").copy()

"""Stateless random number generation.

Each result is a pure function of a seed. A node's seed depends only on its path from the root, so thread scheduling
cannot change a tree.
"""

import hashlib

from hornbeam.runtime.jit import inline
from hornbeam.runtime.jit.intrinsics import shift_right_logical

# The SplitMix64 constants, as signed 64-bit integers.
_INCREMENT, _FIRST_MULTIPLIER, _SECOND_MULTIPLIER = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15
_LCG_MULTIPLIER = 6364136223846793005  # Knuth's multiplier for a 64-bit linear congruential generator


def derive_seed(seed: int, *path: int) -> int:
    """Hash `seed` and `path` (such as a tree index) to a signed 64-bit seed that is independent for each path."""
    return int.from_bytes(hashlib.blake2b(repr((seed, *path)).encode(), digest_size=8).digest(), signed=True)


@inline
def mix_bits(word: int) -> int:
    """Return the SplitMix64 finalizer of the 64-bit `word`."""
    word = (word ^ shift_right_logical(word, 30)) * _FIRST_MULTIPLIER
    word = (word ^ shift_right_logical(word, 27)) * _SECOND_MULTIPLIER
    return word ^ shift_right_logical(word, 31)


@inline
def sample_uniform(seed: int, index: int) -> float:
    """Return element `index` of the SplitMix64 stream of `seed`, as a float in [0, 1)."""
    return shift_right_logical(mix_bits(seed + (index + 1) * _INCREMENT), 11) * 2.0**-53


@inline
def sample_integer(seed: int, limit: int) -> tuple[int, int]:
    """Return the next seed and a random integer in [0, `limit`)."""
    seed = seed * _LCG_MULTIPLIER + 1
    return seed, shift_right_logical(seed, 32) * limit >> 32

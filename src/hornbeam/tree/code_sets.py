"""Immutable sets of category codes, which can have millions of members."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_FROZENSET_SIZE = 128  # above it, NumPy's set operations are faster


class SortedCodes(Set[int]):
    """A set of more than `MAX_FROZENSET_SIZE` codes as a sorted array, about 15 times smaller than a frozenset."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray[np.integer]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[int]:
        return iter(self.array.tolist())

    def __contains__(self, code: Any) -> bool:
        return bool(self.array.take(self.array.searchsorted(code), mode="clip") == code)

    def __eq__(self, other: object) -> bool:
        return np.array_equal(self.array, other.array) if isinstance(other, SortedCodes) else super().__eq__(other)

    def __hash__(self) -> int:
        return hash((len(self.array), self.array.item(0), self.array.item(-1)))


def create_code_set(sorted_codes: NDArray[np.integer]) -> Set[int]:
    """Return the set of the distinct `sorted_codes`. Its size determines its type, so equal sets have equal hashes."""
    return SortedCodes(sorted_codes) if len(sorted_codes) > MAX_FROZENSET_SIZE else frozenset(sorted_codes.tolist())


def to_sorted_array(codes: Set[int]) -> NDArray[np.integer]:
    return codes.array if isinstance(codes, SortedCodes) else np.array(sorted(codes), np.int32)


def list_smallest_codes(codes: Set[int], max_count: int | None) -> list[int]:
    """Return the `max_count` smallest of `codes` in ascending order, or all of them if it is None."""
    return codes.array[:max_count].tolist() if isinstance(codes, SortedCodes) else sorted(codes)[:max_count]


def intersect_codes(first: Set[int], second: Set[int]) -> Set[int]:
    if isinstance(first, frozenset) and isinstance(second, frozenset):
        return first & second
    smaller, larger = sorted(map(to_sorted_array, (first, second)), key=len)
    return create_code_set(smaller[_find_members(smaller, larger)])


def subtract_codes(first: Set[int], second: Set[int]) -> Set[int]:
    if isinstance(first, frozenset) and isinstance(second, frozenset):
        return first - second
    array = to_sorted_array(first)
    return create_code_set(array[~_find_members(array, to_sorted_array(second))])


def unite_codes(first: Set[int], second: Set[int]) -> Set[int]:
    if (
        isinstance(first, frozenset)
        and isinstance(second, frozenset)
        and len(union := first | second) <= MAX_FROZENSET_SIZE
    ):
        return union
    smaller, larger = sorted(map(to_sorted_array, (first, second)), key=len)
    added = smaller[~_find_members(smaller, larger)]
    return create_code_set(np.sort(np.concatenate([larger, added]), kind="stable"))  # timsort merges the two runs


def _find_members(codes: NDArray[np.integer], members: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return the mask of the `codes` that are in `members`. Both arrays are sorted."""
    if not len(codes) or not len(members):
        return np.zeros(len(codes), bool)
    table_size = max(codes.item(-1), members.item(-1)) + 1
    if 32 * len(codes) < len(members) + table_size // 16:  # binary searches cost less than filling a lookup table
        return members.take(members.searchsorted(codes), mode="clip") == codes
    is_member = np.zeros(table_size, bool)
    is_member[members] = True
    return is_member.take(codes)

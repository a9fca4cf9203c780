"""The layout of packed trees, in memory and in a model file.

A node is two 64-bit words: its test, then its link. From the most significant bit, the link holds:

    | first child: 32 bits | column: 26 | continuation: 1 | has missing: 1 | node type: 3 | missing branch: 1 |

The test of a split is a float64 threshold, a bitmask of the categories that take branch 1, or the offset in
`category_lists` of the categories that take branch 0. A leaf is its own first child, and its test is a NaN whose
payload is its row of `value` or, if `IS_PURE` is set, its class index. Every index is relative to its own tree.

The accessors below work in kernels, and in Python on integers and on int64 arrays.
"""

from collections.abc import Callable
from typing import Any

from hornbeam.runtime.jit import inline

type Words = Any  # an integer, or an int64 array

# Flags of the link word.
IS_LEAF, IS_MASK_SPLIT, IS_LIST_SPLIT, HAS_MISSING, IS_CONTINUATION = 2, 4, 8, 16, 32
IS_CATEGORICAL_SPLIT = IS_MASK_SPLIT | IS_LIST_SPLIT
COLUMN_SHIFT, FIRST_CHILD_SHIFT = 6, 32
LOW_32_BITS = 0xFFFFFFFF
MASK_CATEGORY_COUNT = 63  # codes with a bit of their own in a bitmask; bit 63 represents all higher codes
# Bits of a leaf's test word.
LEAF_NAN_BITS, IS_PURE = 0x7FF8 << 48, 1 << 32

# The columns of `PackedTrees.offsets`, and the arrays that each column indexes.
NODE_SECTION, LIST_SECTION, SPLIT_SECTION, STATISTICS_SECTION, VALUE_SECTION, SAMPLED_TARGET_SECTION = range(6)
SECTION_ARRAYS = (
    ("nodes",),
    ("category_lists",),
    ("threshold_margin",),
    ("row_counts", "weight", "impurity"),
    ("value",),
    ("sampled_targets",),
)
SECTION_COUNT = len(SECTION_ARRAYS)


def _accessor[Function: Callable[..., Any]](function: Function) -> Function:
    """Make the Python `function` callable from kernels too, which inline it."""
    dispatcher: Any = inline(function)
    # The Numba type holds only a weak reference to the dispatcher.
    vars(function).update(dispatcher=dispatcher, _numba_type_=dispatcher._numba_type_)
    return function


@_accessor
def get_column(link: Words) -> Words:
    """Return the feature index of a split, which `DerivedFeatures` resolves; 0 for a leaf."""
    return (link & LOW_32_BITS) >> COLUMN_SHIFT


@_accessor
def get_first_child(link: Words) -> Words:
    """Return the node of branch 0. The node of branch 1 follows it."""
    return link >> FIRST_CHILD_SHIFT & LOW_32_BITS


@_accessor
def get_missing_branch(link: Words) -> Words:
    return link & 1


@_accessor
def has_flag(word: Words, flags: int) -> Any:
    """Return whether any of `flags` is set in `word`."""
    return word & flags != 0


@_accessor
def get_value_index(test: Words) -> Words:
    """Return a leaf's row of `value` or, if `IS_PURE` is set, its class index."""
    return test & LOW_32_BITS


@_accessor
def make_split_link(first_child: Words, column: Words, flags: Words) -> Words:
    """Return the link word of a split. `flags` includes the missing branch."""
    return first_child << FIRST_CHILD_SHIFT | column << COLUMN_SHIFT | flags


@_accessor
def replace_first_child(link: Words, first_child: Words) -> Words:
    return first_child << FIRST_CHILD_SHIFT | link & LOW_32_BITS


@_accessor
def make_leaf_link(node: Words) -> Words:
    return node << FIRST_CHILD_SHIFT | IS_LEAF


@_accessor
def make_leaf_test(value_index: Words) -> Words:
    """Return the test word of a leaf. For a pure leaf, pass `IS_PURE | class_index`."""
    return LEAF_NAN_BITS | value_index

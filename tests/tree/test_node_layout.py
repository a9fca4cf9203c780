"""The accessors of a packed node, compared with the bit layout of the model file."""

import numpy as np
import pytest

from hornbeam.tree import node_layout as layout


@pytest.mark.parametrize("convert", [int, lambda value: np.array([value])], ids=["integer", "array"])
@pytest.mark.parametrize(("first_child", "column", "flags"), [(1, 0, 0), (7, 5, 0b010101), (2**31 - 1, 2**26 - 1, 63)])
def test_split_link_matches_file_layout(convert, first_child, column, flags):
    link = layout.make_split_link(convert(first_child), convert(column), convert(flags))
    assert link == int(f"{first_child:032b}{column:026b}{flags:06b}", 2)
    assert layout.get_first_child(link) == first_child
    assert layout.get_column(link) == column
    assert layout.get_missing_branch(link) == flags % 2
    assert layout.has_flag(link, layout.IS_CATEGORICAL_SPLIT) == bool(flags & 0b001100)
    assert layout.replace_first_child(link, 3) == layout.make_split_link(3, column, flags)


@pytest.mark.parametrize("pure_flag", [0, layout.IS_PURE])
def test_leaf_is_its_own_child_with_nan_threshold(pure_flag):
    nodes = np.array([0, 2**31 - 1])
    link = layout.make_leaf_link(nodes)
    test = layout.make_leaf_test(pure_flag | nodes)
    assert layout.has_flag(link, layout.IS_LEAF).all()
    assert np.isnan(test.view(np.float64)).all()
    np.testing.assert_array_equal(layout.get_first_child(link), nodes)
    np.testing.assert_array_equal(layout.get_value_index(test), nodes)
    np.testing.assert_array_equal(layout.has_flag(test, layout.IS_PURE), bool(pure_flag))

"""Splits on target encodings, compared with a direct lookup of the encoded values."""

import numpy as np
import pytest

from hornbeam.data.derived_features import DerivedFeatures, FeatureType
from hornbeam.tree.conditions import get_branches
from hornbeam.tree.derived_splits import decode_target_encodings, merge_derived_features
from hornbeam.tree.packed import pack_tree
from hornbeam.tree.structure import Tree

COLUMN_COUNT = 2
ENCODED_VALUES = np.array([4.0, 1.0, 5.0, 3.0, 2.0])  # three categories, unseen and missing


def make_encoding(values):
    return DerivedFeatures(np.array([1]), np.array([0, len(values)]), values)


def make_stump(feature_index, threshold=0.0):
    """Return a tree of one split, whose leaves hold the index of their branch."""
    tree = Tree.allocate_nodes(3, 1)
    tree.column[0] = feature_index
    tree.first_child[0] = 1
    tree.threshold[0] = threshold
    tree.value[2] = 1
    return tree


def test_feature_index_resolves_to_column_or_derived_feature():
    features = make_encoding(-ENCODED_VALUES).concatenate(make_encoding(ENCODED_VALUES))
    assert features.resolve_feature(1, COLUMN_COUNT)[:2] == (FeatureType.COLUMN, (1,))
    feature = features.resolve_feature(3, COLUMN_COUNT)
    assert feature[:2] == (FeatureType.TARGET_ENCODING, (1,))
    np.testing.assert_array_equal(feature.parameters, ENCODED_VALUES)


@pytest.mark.parametrize("threshold", [0.5, 1.0, 2.0, 3.0, 4.5, 5.0])
def test_decoded_split_routes_codes_like_threshold(threshold):
    tree = decode_target_encodings(make_stump(COLUMN_COUNT, threshold), make_encoding(ENCODED_VALUES), COLUMN_COUNT)
    assert tree.column[0] == 1
    for child, condition in get_branches(tree, 0):
        expected = (threshold < ENCODED_VALUES) == tree.value[child, 0]
        np.testing.assert_array_equal(condition.evaluate(np.array([0, 1, 2, 3, np.nan])), expected)


@pytest.mark.parametrize(("shift", "expected_index", "expected_count"), [(0, 2, 2), (1, 3, 2), (2, 4, 3)])
def test_merge_reuses_identical_features_and_renumbers_splits(shift, expected_index, expected_count):
    existing = make_encoding(ENCODED_VALUES).concatenate(make_encoding(ENCODED_VALUES + 1))
    chunks = [pack_tree(make_stump(1)), pack_tree(make_stump(COLUMN_COUNT))]
    merged = merge_derived_features(existing, make_encoding(ENCODED_VALUES + shift), chunks, COLUMN_COUNT)
    assert len(merged) == expected_count
    assert [chunk.unpack_tree(0).column[0] for chunk in chunks] == [1, expected_index]
    feature = merged.resolve_feature(expected_index, COLUMN_COUNT)
    np.testing.assert_array_equal(feature.parameters, ENCODED_VALUES + shift)

"""`binarize_tree` against a direct traversal of the multiway tree."""

import itertools

import numpy as np
import pytest
from scipy.stats import entropy

from hornbeam.growers.multiway.binarize import binarize_tree
from hornbeam.growers.multiway.state import MultiwayConfig, MultiwayData, MultiwayGrower, MultiwayNodes
from hornbeam.tree.structure import LEAF

NUMERIC, CATEGORICAL, DISCRETIZED = range(3)  # the columns
CATEGORY_COUNT, CLASS_COUNT = 9, 3
EDGES = np.array([1.5, 2.5, 4.5, 6.5])
INTERVALS = {DISCRETIZED: (EDGES, np.full(len(EDGES), 0.5, np.float32))}
# Every combination of values, with an unseen category and with values equal to the thresholds.
ROWS = list(itertools.product([0, 1, 2, 3, np.nan], [*range(CATEGORY_COUNT + 1), np.nan], [1, 2, 2.5, 4, 6, 7, np.nan]))


def make_node(**fields):
    defaults = {"column": 0, "threshold": 0.0, "missing_branch": -1, "entries": {}, "children": []}
    return defaults | fields


def make_random_tree(rng, depth):
    """Return a multiway tree as nested dicts. `entries` maps a code to its branch."""
    if depth == 0 or (depth < 3 and rng.random() < 0.2):
        return make_node(class_weights=rng.uniform(0.1, 5, CLASS_COUNT), row_count=rng.integers(1, 9))
    node = make_node(column=rng.integers(3))
    has_missing_branch = rng.random() < 0.5
    if node["column"] == NUMERIC:
        node["threshold"] = rng.integers(3)
        branch_count = 2
    elif node["column"] == CATEGORICAL:
        # Branch 0 is for missing values, if they have a branch, and the last branch takes the unlisted codes.
        listed_count = rng.integers(1, 7)
        codes = rng.permutation(CATEGORY_COUNT)[: rng.integers(listed_count, CATEGORY_COUNT)]
        node["entries"] = {code: has_missing_branch + index % listed_count for index, code in enumerate(codes)}
        node["missing_branch"] = 0 if has_missing_branch else -1
        branch_count = has_missing_branch + listed_count + 1
    else:
        node["entries"] = {code: code for code in range(len(EDGES) + 1)}
        node["missing_branch"] = len(EDGES) + 1 if has_missing_branch else -1
        branch_count = len(EDGES) + 1 + has_missing_branch
    return add_children(node, [make_random_tree(rng, depth - 1) for _ in range(branch_count)])


def add_children(node, children):
    totals = {name: sum(child[name] for child in children) for name in ("class_weights", "row_count")}
    return node | totals | {"children": children}


def list_nodes(root):
    """Return the nodes in breadth-first order, in which siblings are contiguous."""
    nodes = [root]
    for node in nodes:
        nodes += node["children"]
    return nodes


def binarize(root, class_costs=None, **config):
    nodes = list_nodes(root)
    child_counts = np.array([len(node["children"]) for node in nodes], np.int32)
    entry_counts = np.array([len(node["entries"]) for node in nodes], np.int32)
    multiway_nodes = MultiwayNodes(
        column=np.array([node["column"] for node in nodes], np.int32),
        child_count=child_counts,
        first_child=1 + np.cumsum(child_counts, dtype=np.int32) - child_counts,
        missing_branch=np.array([node["missing_branch"] for node in nodes], np.int32),
        threshold=np.array([node["threshold"] for node in nodes], np.float64),
        first_entry=np.cumsum(entry_counts, dtype=np.int64) - entry_counts,
        entry_count=entry_counts,
        class_weights=np.array([node["class_weights"] for node in nodes], np.float64),
        fractional_row_count=np.array([node["row_count"] for node in nodes], np.float64),
        entry_code=np.array([code for node in nodes for code in node["entries"]], np.int32),
        entry_branch=np.array([branch for node in nodes for branch in node["entries"].values()], np.int32),
    )
    data = MultiwayData(
        category_counts=np.array([0, CATEGORY_COUNT, len(EDGES) + 1]),
        is_discretized=np.array([0, 0, 1], np.uint8),
        class_count=CLASS_COUNT,
    )
    grower = MultiwayGrower(config=MultiwayConfig(**config), data=data, nodes=multiway_nodes)
    return binarize_tree(grower, INTERVALS, class_costs)


def traverse_multiway(node, row):
    """Yield the nodes on the path of `row`."""
    yield node
    while children := node["children"]:
        value = row[node["column"]]
        if np.isnan(value):
            heaviest_branch = np.argmax([child["class_weights"].sum() for child in children])
            branch = heaviest_branch if node["missing_branch"] < 0 else node["missing_branch"]
        elif node["column"] == NUMERIC:
            branch = int(value > node["threshold"])
        else:
            code = np.searchsorted(EDGES, value) if node["column"] == DISCRETIZED else value
            branch = node["entries"].get(code, len(children) - 1)
        node = children[branch]
        yield node


def traverse_binary(tree, row):
    """Yield the nodes on the path of `row`, without the continuation nodes."""
    node = 0
    yield node
    while tree.column[node] != LEAF:
        value = row[tree.column[node]]
        if np.isnan(value):
            branch = tree.missing_branch[node]
        elif np.isnan(tree.threshold[node]):
            branch = value not in tree.category_codes[tree.get_category_slice(node)]
        else:
            branch = value > tree.threshold[node]
        node = tree.first_child[node] + branch
        if not tree.is_continuation[node]:
            yield node


@pytest.mark.parametrize("uses_gini", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_paths_and_statistics_match_multiway_tree(seed, uses_gini):
    root = make_random_tree(np.random.default_rng(seed), depth=3)
    tree = binarize(root, uses_gini=uses_gini)
    assert len(tree.visible_nodes) == len(list_nodes(root))
    multiway_nodes = {}
    for row in ROWS:
        for node, expected in zip(traverse_binary(tree, row), traverse_multiway(root, row), strict=True):
            assert multiway_nodes.setdefault(node, expected) is expected
    for node, expected in multiway_nodes.items():
        fractions = expected["class_weights"] / expected["class_weights"].sum()
        np.testing.assert_allclose(tree.value[node], fractions)
        assert tree.weight[node] == pytest.approx(expected["class_weights"].sum())
        assert tree.row_counts[node] == expected["row_count"]
        assert tree.impurity[node] == pytest.approx(
            1 - fractions @ fractions if uses_gini else entropy(fractions, base=2)
        )
        assert tree.has_missing[node] == (expected["missing_branch"] >= 0)


def make_stump(leaf_weights):
    """Return a split with one category per branch."""
    split = make_node(column=CATEGORICAL, entries={code: code for code in range(len(leaf_weights) - 1)})
    leaves = [make_node(class_weights=np.array(weights), row_count=sum(weights)) for weights in leaf_weights]
    return add_children(split, leaves)


@pytest.mark.parametrize(("branch_count", "expected_depth"), [(2, 1), (3, 2), (8, 3), (9, 4)])
def test_multiway_split_becomes_balanced_tree(branch_count, expected_depth):
    tree = binarize(make_stump([[1, 2, 3]] * branch_count))
    assert tree.leaf_count == branch_count
    assert tree.is_continuation.sum() == branch_count - 2
    assert tree.sum_over_ancestors(np.ones(len(tree), np.int64)).max() == expected_depth
    assert tree.depth.max() == 1


def test_empty_branch_inherits_parent_distribution():
    root = add_children(make_node(), [make_stump([[3, 0, 0], [0, 0, 0], [0, 1, 0]]), make_stump([[0, 0, 4]] * 2)])
    tree = binarize(root)
    (empty_leaf,) = np.flatnonzero(tree.weight == 0)
    assert tree.row_counts[empty_leaf] == 0
    assert tree.value[empty_leaf].tolist() == [0.75, 0.25, 0]


def test_fraction_of_a_row_counts_as_one_row():
    assert binarize(make_stump([[0.2, 0, 0], [0, 2.4, 0]])).row_counts.tolist() == [3, 1, 2]


def test_class_costs_are_divided_out_of_probabilities_only():
    tree = binarize(make_node(class_weights=[2, 6, 8], row_count=8), np.array([1.0, 3.0, 2.0]))
    assert tree.value.tolist() == [[0.25, 0.25, 0.5]]
    assert tree.weight.tolist() == [16]


@pytest.mark.parametrize("is_c45", [False, True])
def test_only_c45_uses_fractional_instances(is_c45):
    assert binarize(make_stump([[1, 0, 0], [0, 1, 0]]), is_c45=is_c45).uses_fractional_instances is is_c45

"""Conversion of a grown tree to `PackedTrees`, with a node order that does not depend on thread scheduling."""

import numpy as np

from hornbeam.growers.cart.state import THREAD_RANK_SHIFT, NodeBuffers
from hornbeam.growers.packer import Packer, allocate_packer, get_packed_trees
from hornbeam.runtime.jit import Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import copy_buffer
from hornbeam.tree.node_layout import (
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_PURE,
    LIST_SECTION,
    NODE_SECTION,
    SAMPLED_TARGET_SECTION,
    SECTION_COUNT,
    SPLIT_SECTION,
    STATISTICS_SECTION,
    VALUE_SECTION,
    get_first_child,
    make_leaf_link,
    make_leaf_test,
    replace_first_child,
)
from hornbeam.tree.packed import PackedTrees

LIST_OFFSET_MASK = (1 << THREAD_RANK_SHIFT) - 1


class GrownTree(Struct):
    """A fully grown tree, before packing."""

    nodes: NodeBuffers
    category_lists: Int32s  # the lists of all threads, concatenated
    category_list_offsets: Ints  # per thread, the start of its lists


def pack_grown_tree(tree: GrownTree, output_count: int) -> PackedTrees:
    """Return `tree` as `PackedTrees` of length 1, with statistics for every node."""
    packer = allocate_packer(1, int(tree.nodes.node_count[0]), output_count)
    packer.category_lists = np.empty(len(tree.category_lists), np.int32)
    _append_tree_kernel(packer, tree)
    return get_packed_trees(packer)


@kernel
def _append_tree_kernel(packer: Packer, tree: GrownTree) -> None:
    append_tree(packer, tree)


@inline
def _renumber_nodes(packer: Packer, links: Ints, nodes: Ints) -> int:
    """Write the packed link words to `nodes`, fill `packer.source_indices`, and return the node count.

    Nodes are numbered depth-first, so that a root-to-leaf path touches few cache lines.
    """
    source_indices = packer.source_indices
    stack = packer.stack
    source_indices[0] = stack[0] = 0
    node_count = stack_size = 1
    while stack_size > 0:
        stack_size -= 1
        node = stack[stack_size]
        link = links[source_indices[node]]
        source_child = get_first_child(link)
        if source_child:
            nodes[2 * node + 1] = replace_first_child(link, node_count)
            stack[stack_size], stack[stack_size + 1] = node_count + 1, node_count
            source_indices[node_count], source_indices[node_count + 1] = source_child, source_child + 1
            node_count += 2
            stack_size += 2
        else:
            nodes[2 * node + 1] = make_leaf_link(node)
    return node_count


@helper
def append_tree(packer: Packer, tree: GrownTree) -> None:
    """Append `tree` to `packer`, which must have the capacity for it and for its category lists."""
    source = tree.nodes
    source_indices = packer.source_indices
    output_count = packer.output_count
    starts = packer.offsets[packer.tree_count * SECTION_COUNT :]
    list_offset, value_offset = starts[LIST_SECTION], starts[VALUE_SECTION]
    split_index, statistics_index = starts[SPLIT_SECTION], starts[STATISTICS_SECTION]
    nodes = packer.nodes[2 * starts[NODE_SECTION] :]
    node_count = _renumber_nodes(packer, source.links, nodes)
    lists_size = value_count = 0
    for node in range(node_count):
        source_node = source_indices[node]
        link = nodes[2 * node + 1]
        test = source.tests[source_node]
        value = source.values[source_node * output_count : (source_node + 1) * output_count]
        if link & IS_LIST_SPLIT:
            thread_offset = tree.category_list_offsets[test >> THREAD_RANK_SHIFT]
            category_list = tree.category_lists[thread_offset + (test & LIST_OFFSET_MASK) :]
            copy_buffer(category_list[: category_list[0] + 1], packer.category_lists[list_offset + lists_size :])
            test = lists_size
            lists_size += category_list[0] + 1
        if link & IS_LEAF:
            test = make_leaf_test(value_count)
        else:
            packer.threshold_margin[split_index] = source.threshold_margins[source_node]
            split_index += 1
        if link & IS_LEAF or packer.stores_split_statistics:
            packer.row_counts[statistics_index] = source.row_counts[source_node]
            packer.weight[statistics_index] = source.weights[source_node]
            packer.impurity[statistics_index] = source.impurities[source_node]
            statistics_index += 1
            if packer.is_classification and not packer.stores_split_statistics and source.impurities[source_node] == 0:
                # A pure leaf stores its class in its test word, and needs no row of values.
                label = 0
                for class_index in range(output_count):
                    label += class_index * (value[class_index] > 0.5)
                test = make_leaf_test(IS_PURE | label)
            else:
                for output in range(output_count):
                    packer.value[(value_offset + value_count) * output_count + output] = value[output]
                if len(source.sampled_targets):
                    packer.sampled_targets[value_offset + value_count] = source.sampled_targets[source_node]
                value_count += 1
        nodes[2 * node] = test
    ends = starts[SECTION_COUNT:]
    ends[NODE_SECTION] = starts[NODE_SECTION] + node_count
    ends[LIST_SECTION] = list_offset + lists_size
    ends[SPLIT_SECTION] = split_index
    ends[STATISTICS_SECTION] = statistics_index
    ends[VALUE_SECTION] = value_offset + value_count
    ends[SAMPLED_TARGET_SECTION] = ends[VALUE_SECTION] if len(source.sampled_targets) else 0
    packer.tree_count += 1

"""Write a grown tree in the packed format that prediction uses."""

from hornbeam.data.bin_edges import EDGE_TABLE_STRIDE, MAX_EDGE_COUNT
from hornbeam.growers.histogram.state import (
    BITSET_MASK,
    FIRST_BIN_CODE,
    GrowerState,
    Node,
    compute_leaf_value,
    get_bitsets,
    get_gain_scale,
    get_left_bit,
    get_node,
    get_row_count,
    get_split,
    is_wide_column,
)
from hornbeam.growers.packer import Packer
from hornbeam.runtime.jit import Int32s, helper, inline
from hornbeam.runtime.jit.intrinsics import float_to_bits, shift_right_logical
from hornbeam.tree.node_layout import (
    HAS_MISSING,
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    LIST_SECTION,
    NODE_SECTION,
    SECTION_COUNT,
    SPLIT_SECTION,
    STATISTICS_SECTION,
    VALUE_SECTION,
    make_leaf_link,
    make_leaf_test,
    make_split_link,
)


@inline
def _write_leaf(grower: GrowerState, node: Node, index: int, packer: Packer, tree_offset: int) -> None:
    """Write `node` and its statistics as a leaf, at `index` of the packed tree that starts at node `tree_offset`."""
    node.packed_index = index
    packer.nodes[2 * (tree_offset + index)] = make_leaf_test(index)
    packer.nodes[2 * (tree_offset + index) + 1] = make_leaf_link(index)
    packer.row_counts[tree_offset + index] = get_row_count(grower, node.hessian_and_count)
    packer.weight[tree_offset + index] = node.weight
    packer.value[tree_offset + index] = compute_leaf_value(grower, node)
    packer.impurity[tree_offset + index] = 0.0


@helper
def _has_swapped_children(grower: GrowerState, node_index: int) -> int:
    """Return 1 if the children of a node are swapped in the packed tree, else 0.

    A packed tree sends unseen categories to branch 1. In a wide column they belong to the last bin. In a byte column
    they take the side of the last bit of the bitset's first word, which no category has.
    """
    binned, column = grower.binned, get_split(grower, node_index).column
    if not binned.is_categorical[column]:
        return 0
    unseen_code = binned.bin_counts[column] if is_wide_column(binned, column) else BITSET_MASK
    return get_left_bit(get_bitsets(grower, grower.tree.splits, node_index), unseen_code)


@helper
def _write_category_list(grower: GrowerState, node_index: int, category_list: Int32s) -> int:
    """Write the length and the categories of branch 0 of a split on a wide column, and return that length."""
    binned, column = grower.binned, get_split(grower, node_index).column
    bitsets = get_bitsets(grower, grower.tree.splits, node_index)
    categories = binned.frequent_categories[binned.frequent_category_offsets[column - binned.byte_column_count] :]
    is_swapped = _has_swapped_children(grower, node_index)
    length = 0
    for index in range(binned.bin_counts[column] - 1):
        category_list[1 + length] = categories[index]
        length += get_left_bit(bitsets, FIRST_BIN_CODE + index) ^ is_swapped
    category_list[0] = length
    return length


@helper
def pack_tree(grower: GrowerState, packer: Packer) -> None:
    """Append the grown tree to `packer`.

    Every node is first written as a leaf; the children of split `k` get the indices 2k + 1 and 2k + 2. Internal nodes
    are then overwritten bottom-up. A node's impurity is the total gain of its subtree divided by its weight.
    """
    binned = grower.binned
    internal_nodes = grower.tree.internal_nodes
    margins = grower.scratch.threshold_margins
    starts = packer.offsets[packer.tree_count * SECTION_COUNT :]
    tree_offset = starts[NODE_SECTION]
    split_count = grower.tree.leaf_count - 1
    node_count = 2 * split_count + 1
    nodes = packer.nodes[2 * tree_offset :]
    impurity = packer.impurity[tree_offset:]
    weight = packer.weight[tree_offset:]
    _write_leaf(grower, get_node(grower, 0), 0, packer, tree_offset)
    for split_index in range(split_count):
        is_swapped = _has_swapped_children(grower, internal_nodes[split_index])
        left_child = get_node(grower, internal_nodes[split_index]).left_child
        for branch in range(2):
            child = get_node(grower, left_child + (branch ^ is_swapped))
            _write_leaf(grower, child, 2 * split_index + 1 + branch, packer, tree_offset)

    gain_scale = get_gain_scale(grower)
    for split_index in range(split_count - 1, -1, -1):
        index = get_node(grower, internal_nodes[split_index]).packed_index
        split = get_split(grower, internal_nodes[split_index])
        left = 2 * split_index + 1
        is_swapped = _has_swapped_children(grower, internal_nodes[split_index])
        missing_branch = int(not split.missing_goes_left) ^ is_swapped
        flags = HAS_MISSING * split.has_missing | missing_branch
        link_word = make_split_link(left, binned.source_columns[split.column], flags)
        if is_wide_column(binned, split.column):
            nodes[2 * index] = internal_nodes[split_index]  # until the lists are written, in node order
            nodes[2 * index + 1] = link_word | IS_LIST_SPLIT
            margins[index] = 0.0
        elif binned.is_categorical[split.column]:
            left_bitset = get_bitsets(grower, grower.tree.splits, internal_nodes[split_index])[0]
            first_branch_bitset = ~left_bitset if is_swapped else left_bitset
            # The shift drops the bit of MISSING_CODE. The packed mask marks the categories of branch 1.
            nodes[2 * index] = ~shift_right_logical(first_branch_bitset, FIRST_BIN_CODE)
            nodes[2 * index + 1] = link_word | IS_MASK_SPLIT
            margins[index] = 0.0
        else:
            threshold = binned.edges[split.column * EDGE_TABLE_STRIDE + split.threshold_bin]
            nodes[2 * index] = float_to_bits(threshold)
            nodes[2 * index + 1] = link_word
            margins[index] = binned.threshold_margins[split.column * (MAX_EDGE_COUNT + 1) + split.threshold_bin]
        descendant_gain = impurity[left] * weight[left] + impurity[left + 1] * weight[left + 1]
        impurity[index] = (split.gain * gain_scale + descendant_gain) / weight[index]

    split_offset = starts[SPLIT_SECTION]
    list_size = 0
    for index in range(node_count):
        if not nodes[2 * index + 1] & IS_LEAF:
            packer.threshold_margin[split_offset] = margins[index]
            split_offset += 1
        if nodes[2 * index + 1] & IS_LIST_SPLIT:
            category_list = packer.category_lists[starts[LIST_SECTION] + list_size :]
            length = _write_category_list(grower, nodes[2 * index], category_list)
            if length:
                nodes[2 * index] = list_size
                list_size += 1 + length
            else:  # the split separates only the missing values, and a list cannot be empty
                nodes[2 * index] = ~0
                nodes[2 * index + 1] ^= IS_LIST_SPLIT | IS_MASK_SPLIT
    ends = starts[SECTION_COUNT:]
    ends[NODE_SECTION] = ends[STATISTICS_SECTION] = ends[VALUE_SECTION] = tree_offset + node_count
    ends[SPLIT_SECTION] = split_offset
    ends[LIST_SECTION] = starts[LIST_SECTION] + list_size
    packer.tree_count += 1

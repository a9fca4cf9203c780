"""Path-dependent TreeSHAP by Gauss-Legendre quadrature, vectorized over blocks of up to 64 rows.

For a column on a leaf's path, let `one` be the fraction of a row that passes the column's splits, and `zero` the
fraction of the training weight that does. With `f = zero + (one - zero) * t`, the leaf's contribution to the column's
Shapley value is the leaf value times

    the integral from t = 0 to 1 of (one - zero) / f * (the product of f over all columns on the path).

The integrand is a polynomial, so the quadrature is exact. Products are propagated down the tree and sums back up, so
the cost of a node does not depend on the number of leaves below it.
"""

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.inference.features import load_feature_values
from hornbeam.inference.tree_buffers import BOTH_BRANCHES, TreeBuffers, add_leaf_value, select_branch
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, inline, kernel
from hornbeam.runtime.jit.intrinsics import bits_to_float, copy_buffer, fill_with_zeros, is_flag_set
from hornbeam.runtime.jit.simd import LANES, broadcast, load, store, where
from hornbeam.tree.node_layout import (
    IS_CATEGORICAL_SPLIT,
    IS_LEAF,
    LIST_SECTION,
    NODE_SECTION,
    SECTION_COUNT,
    STATISTICS_SECTION,
    VALUE_SECTION,
    get_column,
    get_first_child,
    get_missing_branch,
    has_flag,
)

MAX_BLOCK_SIZE = 8 * LANES
EPSILON = 1e-300
# Offsets in a group of the lookup table: for a row that passes the split, and for one that this split is the first on
# its column to block.
LOOKUP_FIELD_COUNT = 4
PASSING_FACTOR, BLOCKED_FACTOR, PASSING_COEFFICIENT, BLOCKED_COEFFICIENT = range(0, LOOKUP_FIELD_COUNT * LANES, LANES)


class EnsembleStatistics(Struct):
    """Statistics of a model's trees that do not depend on the rows to explain."""

    tree_buffers: TreeBuffers
    source_column: Ints  # per feature: the table column that is credited with its contribution
    cover: Floats  # per node: the total weight of its leaves
    depth: Int32s  # per tree
    degree: Int32s  # per tree: the maximum number of distinct columns on a path
    expected_value: Floats  # per output: the cover-weighted mean raw score
    parent: Int32s  # scratch, per node of one tree
    path_counts: Int32s  # scratch, per column: its splits on the current path; zero between trees


@kernel
def compute_ensemble_statistics(statistics: EnsembleStatistics) -> None:
    """Compute the `cover`, `expected_value`, `depth` and `degree` of `statistics`, in place."""
    tree_buffers = statistics.tree_buffers
    for tree in range(len(tree_buffers.tree_weights)):
        offsets = tree_buffers.offsets[tree * SECTION_COUNT :]
        root = offsets[NODE_SECTION]
        nodes = tree_buffers.nodes[2 * root : 2 * offsets[SECTION_COUNT + NODE_SECTION]]
        weight = tree_buffers.weight[offsets[STATISTICS_SECTION] : offsets[SECTION_COUNT + STATISTICS_SECTION]]
        value = tree_buffers.value[offsets[VALUE_SECTION] * tree_buffers.output_count :]
        expected_value = statistics.expected_value[tree_buffers.output_offsets[tree] :]
        cover = statistics.cover[root:]
        _compute_cover(nodes, weight, cover, statistics.parent)
        for leaf in range(len(nodes) // 2):
            if nodes[2 * leaf + 1] & IS_LEAF:
                leaf_weight = tree_buffers.tree_weights[tree] * cover[leaf] / cover[0]
                add_leaf_value(tree_buffers, nodes[2 * leaf], value, leaf_weight, expected_value)
        statistics.depth[tree], statistics.degree[tree] = _measure_paths(statistics, nodes)


@inline
def _compute_cover(nodes: Ints, weight: Floats, cover: Floats, parent: Int32s) -> None:
    """Fill `cover` and `parent` for one tree. `weight` has one entry per node, or else one per leaf."""
    node_count = len(nodes) // 2
    has_split_weights = len(weight) == node_count
    weight_index = len(weight)
    for node in range(node_count - 1, -1, -1):
        link = nodes[2 * node + 1]
        weight_index -= has_split_weights or has_flag(link, IS_LEAF)
        if link & IS_LEAF:
            cover[node] = weight[weight_index]
        else:
            left = get_first_child(link)
            cover[node] = cover[left] + cover[left + 1]
            parent[left] = parent[left + 1] = node


@inline
def _measure_paths(statistics: EnsembleStatistics, nodes: Ints) -> tuple[int, int]:
    """Return the maximum number of splits on a path, and of distinct columns, by one depth-first traversal."""
    parent, path_counts = statistics.parent, statistics.path_counts
    node = depth = degree = max_depth = max_degree = 0
    while True:
        link = nodes[2 * node + 1]
        if not link & IS_LEAF:
            column = statistics.source_column[get_column(link)]
            depth += 1
            degree += path_counts[column] == 0
            path_counts[column] += 1
            node = get_first_child(link)
            continue
        max_depth, max_degree = max(max_depth, depth), max(max_degree, degree)
        while node and node != get_first_child(nodes[2 * parent[node] + 1]):  # ascend until the node is a left child
            node = parent[node]
            column = statistics.source_column[get_column(nodes[2 * node + 1])]
            path_counts[column] -= 1
            degree -= path_counts[column] == 0
            depth -= 1
        if not node:
            return max_depth, max_degree
        node += 1


class ShapWorkspace(Struct):
    """The inputs, result and scratch buffers of one thread. "Row" means a row of the current block."""

    statistics: EnsembleStatistics
    table: EncodedTable
    cancel_flag: Bytes
    quadrature_rules: Floats  # for each point count in use: the points, then their weights
    point_counts: Ints  # per tree
    rule_offsets: Ints  # per point count: the offset of its rule
    skipped_output_count: int  # leading outputs of a leaf that the caller derives from the others
    output_count: int
    block_size: int  # rows per block: a multiple of LANES
    result: Floats  # per table row, column and output

    values: Floats  # per feature and row
    contributions: Floats  # per column, output and row
    one_fractions: Floats  # per column and row
    zero_fractions: Floats  # per column
    leaf_values: Floats  # per output of the current leaf
    lookup_table: Floats  # per point: two factors and two coefficients, interleaved in groups of LANES

    # Stacks with one entry per level of the current path.
    path: Int32s  # the node
    right_fractions: Floats  # per row
    saved_one_fractions: Floats  # per row; restored on ascent
    saved_zero_fractions: Floats  # restored on ascent
    products: Floats  # per point and row: the product of f over the path
    coefficients: Floats  # per point and row: the quadrature weight times the change in (one - zero) / f
    sums: Floats  # per output, point and row: the sum of leaf value times product over the subtree
    has_sum: Floats  # per output; if 0, the sums are stale and represent zeros
    active_rule: Floats  # the current tree's points, then their weights
    point_count: int


@kernel
def compute_shap_rows(workspace: ShapWorkspace, start: int, end: int) -> None:
    """Write the SHAP values of rows `start` to `end` (exclusive) to `workspace.result`. Return early if canceled."""
    tree_buffers = workspace.statistics.tree_buffers
    table = workspace.table
    column_count, block_size = len(workspace.table.addresses), workspace.block_size
    for block_start in range(start, end, block_size):
        row_count = min(block_size, end - block_start)
        for used_index in range(len(tree_buffers.used_features)):
            feature = tree_buffers.used_features[used_index]
            values = workspace.values[feature * block_size :]
            load_feature_values(tree_buffers.derived_features, table, feature, block_start, row_count, values, 1, False)
        fill_with_zeros(workspace.contributions)
        padded_row_count = row_count + -row_count % LANES
        for tree in range(len(tree_buffers.tree_weights)):
            if is_flag_set(workspace.cancel_flag):
                return
            if workspace.statistics.depth[tree]:
                _accumulate_tree(workspace, tree, padded_row_count)
        for row in range(row_count):
            result = workspace.result[(block_start + row) * column_count * workspace.output_count :]
            for offset in range(column_count * workspace.output_count):
                result[offset] = workspace.contributions[offset * block_size + row]


@inline
def _accumulate_tree(workspace: ShapWorkspace, tree: int, row_count: int) -> None:
    """Add the SHAP values of `tree` to `workspace.contributions`, by an iterative depth-first traversal.

    `row_count` is a multiple of `LANES`.
    """
    tree_buffers = workspace.statistics.tree_buffers
    path, block_size = workspace.path, workspace.block_size
    offsets = tree_buffers.offsets[tree * SECTION_COUNT :]
    nodes = tree_buffers.nodes[2 * offsets[NODE_SECTION] :]
    cover = workspace.statistics.cover[offsets[NODE_SECTION] :]
    category_lists = tree_buffers.category_lists[offsets[LIST_SECTION] :]
    value = tree_buffers.value[offsets[VALUE_SECTION] * tree_buffers.output_count :]
    first_output = tree_buffers.output_offsets[tree]
    workspace.point_count = point_count = workspace.point_counts[tree]
    workspace.active_rule = workspace.quadrature_rules[workspace.rule_offsets[point_count] :]
    output_count = tree_buffers.output_count - workspace.skipped_output_count
    for offset in range(0, point_count * block_size, LANES):
        store(workspace.products, offset, broadcast(1.0))
    level = node = path[0] = 0
    while True:
        test, link = nodes[2 * node], nodes[2 * node + 1]
        if not link & IS_LEAF:
            node = get_first_child(link)
            _evaluate_split(workspace, level, test, link, category_lists, cover[node:], row_count)
        else:
            fill_with_zeros(workspace.leaf_values)
            add_leaf_value(tree_buffers, test, value, tree_buffers.tree_weights[tree], workspace.leaf_values)
            is_leaf = True
            while True:  # ascend until the node is a left child
                level -= 1
                link = nodes[2 * path[level] + 1]
                is_left = node == get_first_child(link)
                _ascend_edge(workspace, level, link, first_output, output_count, is_leaf, not is_left, row_count)
                if is_left:
                    break
                if level == 0:
                    return
                node = path[level]
                is_leaf = False
            node += 1
        cover_fraction = cover[node] / max(cover[path[level]], EPSILON)
        _descend_edge(workspace, level, link, node != get_first_child(link), cover_fraction, row_count)
        level += 1
        path[level] = node


@inline
def _evaluate_split(
    workspace: ShapWorkspace, level: int, test: int, link: int, category_lists: Int32s, cover: Floats, row_count: int
) -> None:
    """Store the fraction of each row that goes to the right child of the split at `level`.

    `cover` starts at the left child. A fractional instance is divided in proportion to the children's cover.
    """
    tree_buffers, block_size = workspace.statistics.tree_buffers, workspace.block_size
    right_fractions = workspace.right_fractions[level * block_size :]
    values = workspace.values[get_column(link) * block_size :]
    if link & IS_CATEGORICAL_SPLIT or tree_buffers.uses_fractional_instances:
        for row in range(row_count):
            branch = select_branch(tree_buffers, test, link, category_lists, values[row])
            right_fractions[row] = cover[1] / max(cover[0] + cover[1], EPSILON) if branch == BOTH_BRANCHES else branch
        return
    for row in range(0, row_count, LANES):
        lane_values = load(values, row)
        branches = where(lane_values > bits_to_float(test), 1.0, 0.0)
        store(right_fractions, row, where(lane_values == lane_values, branches, get_missing_branch(link)))


@inline
def _descend_edge(
    workspace: ShapWorkspace, level: int, link: int, is_right: bool, cover_fraction: float, row_count: int
) -> None:
    """Update the fractions, products and coefficients for the edge from the split at `level` to one of its children.

    If the split's column already occurs on the path, its previous factor is divided out of the products, and its
    previous term is subtracted from the coefficients.
    """
    column = workspace.statistics.source_column[get_column(link)]
    point_count, block_size = workspace.point_count, workspace.block_size
    lookup_table = workspace.lookup_table
    one_fractions = workspace.one_fractions[column * block_size :]
    saved_one_fractions = workspace.saved_one_fractions[level * block_size :]
    right_fractions = workspace.right_fractions[level * block_size :]
    previous_zero = workspace.saved_zero_fractions[level] = workspace.zero_fractions[column]
    zero = workspace.zero_fractions[column] = previous_zero * cover_fraction
    level_size = point_count * block_size
    uses_fractional_instances = workspace.statistics.tree_buffers.uses_fractional_instances
    rule = workspace.active_rule
    parent_products = workspace.products[level * level_size :]
    child_products = workspace.products[(level + 1) * level_size :]
    coefficients = workspace.coefficients[level * level_size :]
    # Without fractional instances `one` is 0 or 1, so the divisions can be precomputed for all rows.
    for first_point in range(0, point_count, LANES):
        t = load(rule, first_point)
        weight = load(rule, point_count + first_point)
        inverse = 1.0 / (previous_zero + (1 - previous_zero) * t)
        passing_factor = zero + (1 - zero) * t
        previous_term = (1 - previous_zero) * inverse
        entry = lookup_table[LOOKUP_FIELD_COUNT * first_point :]
        store(entry, PASSING_FACTOR, passing_factor * inverse)
        store(entry, BLOCKED_FACTOR, zero * (1.0 - t) * inverse)
        store(entry, PASSING_COEFFICIENT, weight * ((1 - zero) / passing_factor - previous_term))
        store(entry, BLOCKED_COEFFICIENT, weight * (1.0 / (t - 1.0) - previous_term))
    for row in range(0, row_count, LANES):
        previous_one = load(one_fractions, row)
        one = previous_one * (load(right_fractions, row) if is_right else 1.0 - load(right_fractions, row))
        store(saved_one_fractions, row, previous_one)
        store(one_fractions, row, one)
        is_passing, was_passing = one > 0.0, previous_one > 0.0
        for point in range(point_count):
            if uses_fractional_instances:
                old_factor = previous_zero + (previous_one - previous_zero) * rule[point] + EPSILON
                new_factor = zero + (one - zero) * rule[point] + EPSILON
                factor = new_factor / old_factor
                coefficient = rule[point_count + point] * (
                    (one - zero) / new_factor - (previous_one - previous_zero) / old_factor
                )
            else:
                lane = point & LANES - 1
                entry = lookup_table[LOOKUP_FIELD_COUNT * (point - lane) + lane :]
                factor = where(
                    is_passing, entry[PASSING_FACTOR], where(was_passing, entry[BLOCKED_FACTOR], cover_fraction)
                )
                coefficient = where(
                    is_passing, entry[PASSING_COEFFICIENT], where(was_passing, entry[BLOCKED_COEFFICIENT], 0.0)
                )
            store(child_products, point * block_size + row, load(parent_products, point * block_size + row) * factor)
            store(coefficients, point * block_size + row, coefficient)


@inline
def _ascend_edge(
    workspace: ShapWorkspace,
    level: int,
    link: int,
    first_output: int,
    output_count: int,
    is_leaf: bool,
    is_right: bool,
    row_count: int,
) -> None:
    """Undo `_descend_edge` at `level`, and add the child's sums to the column's contributions and the parent's sums."""
    column = workspace.statistics.source_column[get_column(link)]
    block_size = workspace.block_size
    level_size = workspace.point_count * block_size
    coefficients = workspace.coefficients[level * level_size :]
    workspace.zero_fractions[column] = workspace.saved_zero_fractions[level]
    copy_buffer(
        workspace.saved_one_fractions[level * block_size :][:row_count], workspace.one_fractions[column * block_size :]
    )
    for output in range(output_count):
        # With many classes, most subtrees contain only a few; skip the others.
        slot = level * output_count + output
        child_slot = slot + output_count
        leaf_output = workspace.skipped_output_count + output
        value = workspace.leaf_values[leaf_output] if is_leaf else workspace.has_sum[child_slot]
        has_sum = is_right and workspace.has_sum[slot] != 0
        workspace.has_sum[slot] = 1.0 if has_sum or value != 0 else 0.0
        if value == 0:
            continue
        parent_sums = workspace.sums[slot * level_size :]
        if is_leaf:
            child_sums = workspace.products[(level + 1) * level_size :]
        else:
            child_sums = workspace.sums[child_slot * level_size :]
        contribution_index = column * workspace.output_count + first_output + leaf_output
        contributions = workspace.contributions[contribution_index * block_size :]
        for row in range(0, row_count, LANES):
            total = load(contributions, row)
            for offset in range(row, level_size, block_size):
                term = load(child_sums, offset) * value
                total += term * load(coefficients, offset)
                store(parent_sums, offset, term + load(parent_sums, offset) if has_sum else term)
            store(contributions, row, total)

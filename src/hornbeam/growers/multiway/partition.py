"""Partitioning of a node's rows among its branches.

A row with a missing value becomes a fractional instance in every branch. It is copied lazily, when the traversal
reaches the branch.
"""

import math

from hornbeam.data.encoded_table import gather_column_values
from hornbeam.growers.multiway.state import MultiwayGrower, StackFrame, get_frame
from hornbeam.runtime.jit import Floats, Int32s, helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, fill_with_zeros


@helper
def gather_rows(grower: MultiwayGrower, frame: StackFrame) -> bool:
    """Merge the rows and fractional instances of `frame` into one range. Return False if the row buffer is full."""
    missing_count = frame.missing_end - frame.missing_start
    if missing_count and frame.missing_fraction > grower.config.tolerance:
        rows = grower.traversal.row_indices
        fractions = grower.traversal.row_fractions
        start = frame.free_start
        known_end = start + frame.end - frame.start
        if known_end + missing_count > len(rows):
            return False
        copy_buffer(rows[frame.start : frame.end], rows[start:])
        copy_buffer(fractions[frame.start : frame.end], fractions[start:])
        copy_buffer(rows[frame.missing_start : frame.missing_end], rows[known_end:])
        for index in range(missing_count):
            fractions[known_end + index] = fractions[frame.missing_start + index] * frame.missing_fraction
        frame.start = start
        frame.end = frame.free_start = known_end + missing_count
    frame.missing_end = frame.missing_start
    return True


@helper
def accumulate_class_weights(grower: MultiwayGrower, frame: StackFrame, class_weights: Floats) -> float:
    """Fill `class_weights` and the weights and labels of `grower.rows`, and return the fractional row count."""
    rows = grower.traversal.row_indices[frame.start : frame.end]
    fractions = grower.traversal.row_fractions[frame.start :]
    weights, labels = grower.data.weights, grower.data.labels
    row_weights, row_labels = grower.rows.weights, grower.rows.labels
    fraction_sum = 0.0
    fill_with_zeros(class_weights[: grower.data.class_count])
    for index in range(len(rows)):
        weight = row_weights[index] = fractions[index] * weights[rows[index]]
        label = row_labels[index] = labels[rows[index]]
        class_weights[label] += weight
        fraction_sum += fractions[index]
    return fraction_sum


@helper
def push_children(grower: MultiwayGrower, parent: StackFrame) -> None:
    """Partition the rows of `parent` by the split of its node, and push one frame per child, the first child on top."""
    # `parent` may be the frame that was just popped, so it is read before a push overwrites it.
    node, depth, start, end, free_start = parent.node, parent.depth, parent.start, parent.end, parent.free_start
    traversal = grower.traversal
    branch_count = grower.nodes.child_count[node]
    rows = traversal.row_indices[start:end]
    _find_branches(grower, node, rows)
    _sort_by_branch(grower, rows, traversal.row_fractions[start:end], branch_count)
    partition = grower.partition
    known_weight = 0.0
    for branch in range(branch_count):
        known_weight += partition.weights[branch]
    has_known_rows = known_weight > grower.config.tolerance
    for branch in range(branch_count - 1, -1, -1):
        frame = get_frame(traversal, traversal.stack_size)
        frame.node = grower.nodes.first_child[node] + branch
        frame.depth = depth + 1
        frame.stage = 0
        frame.free_start = free_start
        frame.end = start + partition.ends[branch]
        frame.start = frame.end - partition.row_counts[branch]
        frame.missing_start = end - partition.row_counts[branch_count]
        frame.missing_end = end
        frame.missing_fraction = partition.weights[branch] / known_weight if has_known_rows else 1 / branch_count
        traversal.stack_size += 1


@inline
def _find_branches(grower: MultiwayGrower, node: int, rows: Int32s) -> None:
    """Store the branch of each of `rows` in `partition.row_branches`. A fractional instance gets the branch count."""
    nodes = grower.nodes
    values = grower.rows.values
    branches = grower.partition.row_branches
    code_to_branch = grower.partition.code_to_branch
    branch_count = nodes.child_count[node]
    threshold = nodes.threshold[node]
    is_categorical = grower.data.category_counts[nodes.column[node]] > 0
    missing_branch = branch_count if nodes.missing_branch[node] < 0 else nodes.missing_branch[node]
    codes = nodes.entry_code[nodes.first_entry[node] :][: nodes.entry_count[node]]
    gather_column_values(grower.data.table, nodes.column[node], rows, values)
    for index in range(len(codes)):
        code_to_branch[codes[index]] = nodes.entry_branch[nodes.first_entry[node] + index]
    for index in range(len(rows)):
        value = values[index]
        if math.isnan(value):
            branches[index] = missing_branch
        elif is_categorical:
            listed_branch = code_to_branch[int(value)]
            branches[index] = listed_branch if listed_branch >= 0 else branch_count - 1
        else:
            branches[index] = value > threshold
    for index in range(len(codes)):
        code_to_branch[codes[index]] = -1


@inline
def _sort_by_branch(grower: MultiwayGrower, rows: Int32s, fractions: Floats, branch_count: int) -> None:
    """Sort `rows` and `fractions` stably by `partition.row_branches`, and fill the partition's per-branch arrays."""
    partition = grower.partition
    branches = partition.row_branches
    ends = partition.ends
    weights = grower.data.weights
    row_counts = partition.row_counts[: branch_count + 1]
    branch_weights = partition.weights[: branch_count + 1]
    fill_with_zeros(row_counts)
    fill_with_zeros(branch_weights)
    for index in range(len(rows)):
        branch = branches[index]
        row_counts[branch] += 1
        branch_weights[branch] += fractions[index] * weights[rows[index]]
    ends[0] = 0
    for branch in range(branch_count):
        ends[branch + 1] = ends[branch] + row_counts[branch]
    sorted_indices = partition.sorted_indices[: len(rows)]
    sorted_fractions = partition.sorted_fractions[: len(rows)]
    for index in range(len(rows)):
        position = ends[branches[index]]
        ends[branches[index]] = position + 1
        sorted_indices[position] = rows[index]
        sorted_fractions[position] = fractions[index]
    copy_buffer(sorted_indices, rows)
    copy_buffer(sorted_fractions, fractions)

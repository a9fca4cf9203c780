"""Explanation of one row by its decision path in a tree, or by the rules that match it."""

import numpy as np

from hornbeam.data.column_types import ColumnType
from hornbeam.explain.row.explanation import RowContext, RowExplanation, format_prediction
from hornbeam.export.formatting import MAX_LISTED_CATEGORIES, format_condition, format_count, get_output_names
from hornbeam.export.rules import rules_of
from hornbeam.model.model import Model
from hornbeam.tree.conditions import Condition, compute_branch_fractions, get_branches, iterate_leaf_paths
from hornbeam.tree.structure import LEAF, Tree

MAX_LISTED_LEAVES = 3


def find_reached_children(row: RowContext, tree: Tree, node: int) -> list[tuple[int, Condition, float]]:
    """Return `(child, condition, fraction)` for each child of `node` that receives a positive fraction of `row`."""
    column = int(tree.column[node])
    value = row.feature_values[column : column + 1]
    unseen_code = int(row.model.schema.category_counts[column])
    reached_children = [
        (child, condition, compute_branch_fractions(tree, node, child, condition, value, unseen_code)[0])
        for child, condition in get_branches(tree, node)
    ]
    return [entry for entry in reached_children if entry[2] > 0]


def add_decision_path(explanation: RowExplanation, row: RowContext) -> RowExplanation:
    """Add the decision path of `row`, up to a leaf or the first split that divides the row among its branches."""
    tree = row.model.tree
    node = 0
    path = []
    while tree.column[node] != LEAF and len(reached_children := find_reached_children(row, tree, node)) == 1:
        node, condition, _ = reached_children[0]
        path.append(_format_step(row, condition))
    if tree.column[node] == LEAF:
        ending = [f"It ends in {_describe_leaf(row.model, node)}." if path else "The tree asks no question."]
    else:
        path.append(
            f"{row.describe_value(int(tree.column[node]))}, "
            f"so the row is spread over {len(reached_children):,} branches"
        )
        ending = _describe_fractional_leaves(row, node)
    steps = [f"  {number}. {step}." for number, step in enumerate(path, 1)]
    return explanation.append_sentences(steps + ending, path=path)


def _format_step(row: RowContext, condition: Condition) -> str:
    """Describe the value of `row` and the `condition` that it satisfies."""
    column_index = condition.column
    column = row.model.schema.columns[column_index]
    value = row.feature_values[column_index]
    value_description = row.describe_value(column_index)
    if np.isnan(value) and not condition.node_has_missing:
        value_description += ", which training never saw here"
    category_count = len(column.categories)
    if condition.is_negated and 0 < condition.count_complement(column) <= len(condition.codes or ()):
        condition = condition.expand_negation(category_count)
    name = row.format_name(column_index)
    text = format_condition(condition._replace(includes_missing=False), column, name, MAX_LISTED_CATEGORIES)
    if text in (value_description, f"{name} = {row.format_value(column_index)}"):
        return value_description
    is_unseen = column.column_type == ColumnType.CATEGORY and value == category_count
    if np.isnan(value) or is_unseen:
        return f"{value_description}, so it goes the way of {text}"
    return f"{value_description}, so {text}"


def _describe_leaf(model: Model, leaf: int) -> str:
    """Describe the training row count and the prediction of `leaf`."""
    tree = model.tree
    values = tree.value[leaf]
    if not tree.row_counts[leaf]:
        return "a leaf that no training row reached, which answers as the node above it does"
    prefix = f"a leaf of {format_count(int(tree.row_counts[leaf]), 'training row')}"
    if model.target_schema.is_regression:
        statistic_name = "median" if model.parameters.get("criterion") == "absolute_error" else "mean"
        return f"{prefix}, whose {statistic_name} is {format_prediction(model, values)}"
    predicted_class = model.target_schema.select_class_indices(values)
    return f"{prefix}, {values[predicted_class]:.1%} {get_output_names(model)[predicted_class]}"


def _describe_fractional_leaves(row: RowContext, node: int) -> list[str]:
    """Describe the leaves below `node` that receive the largest fractions of `row`."""
    tree = row.model.tree
    stack = [(node, 1.0)]
    leaves = []
    while stack:
        node, fraction = stack.pop()
        if tree.column[node] == LEAF:
            leaves.append((fraction, node))
        else:
            for child, _, child_fraction in find_reached_children(row, tree, node):
                stack.append((child, fraction * child_fraction))
    leaves.sort(key=lambda entry: (-entry[0], entry[1]))
    lines = [
        f"  {fraction:.1%} of it ends in {_describe_leaf(row.model, leaf)}."
        for fraction, leaf in leaves[:MAX_LISTED_LEAVES]
    ]
    if remaining := leaves[MAX_LISTED_LEAVES:]:
        remaining_text = format_count(len(remaining), "other leaf", "other leaves")
        lines.append(f"  {sum(fraction for fraction, _ in remaining):.1%} of it ends in {remaining_text}.")
    return [f"The prediction is the mean of {len(leaves):,} leaves, by their shares of the row:", *lines]


def add_matching_rules(explanation: RowExplanation, row: RowContext) -> RowExplanation:
    """Add the rules of a rule set that match `row`."""
    model = row.model
    path = []
    trial_starts = np.cumsum([0, *model.trial_sizes])
    for index, rule in enumerate(rules_of(model, max_categories=MAX_LISTED_CATEGORIES)):
        tree = model.unpack_tree(index)
        conditions = next(conditions for leaf, conditions in iterate_leaf_paths(tree) if leaf == rule.node)
        matches = (condition.evaluate(row.feature_values[[condition.column]])[0] for condition in conditions)
        if conditions and all(matches):
            name = f"Rule {index - trial_starts[rule.tree] + 1}"
            if len(model.trial_sizes) > 1:
                name += f" of trial {rule.tree + 1}"
            path.append(f"{name}: if {rule.conditions} then {rule.prediction} (confidence {rule.accuracy:.1%})")
    heading = "The rules that hold vote with their confidence:" if path else "No rule holds, so the default decides."
    return explanation.append_sentences([heading, *(f"  {line}" for line in path)], path=path)

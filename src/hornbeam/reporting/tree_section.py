"""The report's tree and rules. An ensemble is too large to read, so a small surrogate tree represents it."""

from dataclasses import dataclass, field, replace

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.export.columns import find_used_columns
from hornbeam.export.formatting import escape_unprintable, format_condition, format_count, format_predictions
from hornbeam.export.rules import Rule, rules_of
from hornbeam.metrics.classification import compute_accuracy
from hornbeam.metrics.regression import compute_r2
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.plotting.svg import export_svg
from hornbeam.reporting.charts import format_percent, format_quantity
from hornbeam.reporting.evaluation_data import EvaluationData
from hornbeam.reporting.privacy import MIN_GROUP_SIZE, mask_rare_categories, redact_tree
from hornbeam.training.cart import TreeParameters, train_cart_tree
from hornbeam.tree.conditions import iterate_edges
from hornbeam.tree.packed import pack_tree
from hornbeam.tree.structure import LEAF, Tree

MAX_SVG_NODES = 13
MAX_OUTLINE_NODES = 1000
MAX_OUTLINE_DEPTH = 20
MAX_RULES = 15
MAX_CATEGORIES = 6
SURROGATE_LEAF_COUNT = 10
MAX_SURROGATE_ROWS = 50_000


@dataclass(frozen=True)
class OutlineNode:
    """A node of the collapsible outline of a tree."""

    condition: str
    prediction: str  # empty in the placeholder for suppressed branches
    children: list[OutlineNode] = field(default_factory=list)


@dataclass(frozen=True)
class TreeSection:
    """The content of the report's sections on the tree and on the rules."""

    notes: list[str]
    svg: Markup | None  # the top of the tree; None if there is no split to show
    root: OutlineNode | None  # None if the entire tree is suppressed
    rules_note: str
    rules: list[tuple[str, str]]  # (antecedent, consequent)


def build_tree_section(data: EvaluationData, id_columns: list[int]) -> TreeSection:
    """Return the diagram, outline and largest rules of the model of `data`, without small groups or `id_columns`."""
    model = data.model
    notes = []
    if model.aggregation is not None:
        model, note = _fit_surrogate_tree(data.sample_rows(MAX_SURROGATE_ROWS), id_columns)
        notes.append(note)
    if model.tree.row_counts[0] < MIN_GROUP_SIZE:
        return TreeSection(
            [f"A tree of fewer than {MIN_GROUP_SIZE} rows would give them away."], None, None, "None.", []
        )

    svg_tree, outline_tree = (redact_tree(model.tree, id_columns, keep_multiway_splits=keep) for keep in (False, True))
    if len(svg_tree) < len(model.tree):
        notes.append(
            f"Splits that set fewer than {MIN_GROUP_SIZE} rows apart, or that ask about an id, are left out so that no "
            "row can be recognised. The model itself still uses them."
        )
    if len(truncated_tree := _truncate_tree(outline_tree)) < len(outline_tree):
        notes.append(
            f"The list holds the {len(truncated_tree.visible_nodes):,} largest "
            f"of {len(outline_tree.visible_nodes):,} branches."
        )
    notes.append(
        "Follow the answers that fit a row. Click a line to fold or unfold it. A wide picture scrolls sideways."
    )
    model = replace(model, schema=mask_rare_categories(data, [truncated_tree]))
    svg = None
    if len(svg_tree) > 1:  # export_svg escapes all text
        svg = Markup(export_svg(replace(model, trees=pack_tree(svg_tree)), max_nodes=MAX_SVG_NODES))
    rules_note, rules = _format_largest_rules(data.model, replace(model, trees=pack_tree(truncated_tree)), id_columns)
    return TreeSection(notes, svg, _build_outline(model, truncated_tree), rules_note, rules)


def _format_largest_rules(
    model: Model, outline_model: Model, id_columns: list[int]
) -> tuple[str, list[tuple[str, str]]]:
    """Return a note, and the largest rules of `model` if it is a rule set and otherwise of `outline_model`.

    `outline_model` holds the redacted tree, and the schema in which rare categories are masked.
    """
    if model.is_rule_set:
        rules = rules_of(replace(model, schema=outline_model.schema), max_categories=MAX_CATEGORIES, max_trees=1)
        rules = [
            rule for index, rule in enumerate(rules) if not np.isin(model.unpack_tree(index).column, id_columns).any()
        ]
        note = "The model's own rules, which vote where several hold. "
    else:
        rules = rules_of(outline_model, max_categories=MAX_CATEGORIES)
        note = "Each rule is one path through the tree above. "
    rules = sorted((rule for rule in rules if rule.rows >= MIN_GROUP_SIZE), key=lambda rule: -rule.rows)
    if len(rules) > MAX_RULES:
        note += f"These are the {MAX_RULES} largest of {len(rules):,}. "
    uses_surrogate = model.aggregation is not None and not model.is_rule_set
    note += "The figures count the model's answers." if uses_surrogate else "The figures count the training rows."
    return note, [_format_rule(rule, is_only_rule=len(rules) == 1) for rule in rules[:MAX_RULES]]


def _fit_surrogate_tree(data: EvaluationData, id_columns: list[int]) -> tuple[Model, str]:
    """Fit a small CART tree to the model's predictions for `data`, and return it with a sentence on its fidelity."""
    model = data.model
    table, column_indices = _select_surrogate_columns(data, id_columns)
    column_count = len(column_indices)
    class_count = model.output_count if data.labels else 0
    criterion = "gini" if class_count else "squared_error"
    targets: NDArray = data.predictions
    if class_count:
        targets = model.target_schema.select_class_indices(data.predictions).astype(np.int32)
    dataset = Dataset(model.schema, model.target_schema, table, np.ascontiguousarray(targets))
    dataset = dataset.select_columns(column_indices)
    config = TreeParameters(
        criterion=criterion,
        min_samples_leaf=max(MIN_GROUP_SIZE, len(data) // 200),
        max_features=column_count,
        max_leaf_nodes=max(SURROGATE_LEAF_COUNT, min(2 * class_count, 40)),
        monotonic_constraints=np.zeros(column_count, np.int64),
    )
    tree = train_cart_tree(dataset, config, dataset.get_weighted_rows(), None, 1).unpack_tree(0)
    trees = pack_tree(replace(tree, column=np.where(tree.column == LEAF, LEAF, column_indices[tree.column])))
    target_schema = replace(model.target_schema, costs=None)  # `targets` already reflect the costs
    estimator_name = "DecisionTree" + ("Classifier" if class_count else "Regressor")
    surrogate = Model(
        model.schema, target_schema, trees, estimator_name, {"criterion": criterion}, TrainingMetadata(ccp_alpha=0.0)
    )
    predictions = surrogate.predict_encoded(table, 1)
    if class_count:
        accuracy = compute_accuracy(targets, predictions.argmax(axis=1))
        fidelity = f"gives the same answer on {format_percent(accuracy)} of the rows"
    else:
        r2 = compute_r2(targets, predictions, pool_targets=True)  # NaN if the model's predictions are constant
        fidelity = f"follows {format_percent(1.0 if np.isnan(r2) else r2)} of the variation in its predictions"
    return surrogate, f"The model is not one tree. This small tree was made to imitate it, and {fidelity}."


def _select_surrogate_columns(data: EvaluationData, id_columns: list[int]) -> tuple[EncodedTable, NDArray[np.intp]]:
    """Return the surrogate tree's training table and the indices of the columns that it may split on.

    These are the columns that the model uses, except `id_columns`: a split on an unused column would be spurious and
    misleading. If none remains, column 0 is replaced by a constant and selected, so that the tree is a single leaf.
    """
    table = data.table
    column_indices = np.setdiff1d(find_used_columns(data.model), id_columns).astype(np.intp)
    if not len(column_indices):
        return table.replace_column(0, np.zeros(len(data))), np.zeros(1, np.intp)
    for column_index in column_indices.tolist():
        # The grower has no code for an unseen category, so treat it as missing.
        if category_count := data.model.schema.category_counts[column_index]:
            codes = data.get_column(column_index)
            table = table.replace_column(column_index, np.where(codes < category_count, codes, np.nan))
    return table, column_indices


def _truncate_tree(tree: Tree) -> Tree:
    """Collapse the splits of `tree` that are not among its `MAX_OUTLINE_NODES` largest nodes, or are too deep.

    Browsers are slow with very many elements, and limit their nesting depth.
    """
    row_counts = np.sort(tree.row_counts[tree.visible_nodes])
    min_row_count = row_counts[-MAX_OUTLINE_NODES] if len(row_counts) > MAX_OUTLINE_NODES else 0
    is_collapsed = (tree.row_counts < min_row_count) | (tree.depth >= MAX_OUTLINE_DEPTH)
    return tree.collapse_nodes(is_collapsed & (tree.column != LEAF) & (tree.is_continuation == 0))


def _build_outline(model: Model, tree: Tree) -> OutlineNode:
    """Return the outline of `tree`, with one placeholder for the small and empty branches of each split."""
    nodes = {0: OutlineNode("All rows", _format_node_prediction(model, tree, 0))}
    redacted_parents = set()
    for edge in iterate_edges(tree, model.schema):
        if tree.row_counts[edge.node] < MIN_GROUP_SIZE or edge.parent not in nodes:
            redacted_parents.add(edge.parent)
            continue
        column = model.schema.columns[edge.condition.column]
        condition = format_condition(edge.condition, column, escape_unprintable(column.name), MAX_CATEGORIES)
        nodes[edge.node] = OutlineNode(condition, _format_node_prediction(model, tree, edge.node))
        nodes[edge.parent].children.append(nodes[edge.node])
    for parent in redacted_parents & nodes.keys():
        nodes[parent].children.append(OutlineNode(f"other branches, of fewer than {MIN_GROUP_SIZE} rows each", ""))
    return nodes[0]


def _format_node_prediction(model: Model, tree: Tree, node: int) -> str:
    values = tree.value[node]
    rows_text = format_count(int(tree.row_counts[node]), "row")
    if model.target_schema.is_regression:
        return f"{format_predictions(values, tree.value[0])} ({rows_text})"
    class_index = model.target_schema.select_class_indices(values)
    return (
        f"{escape_unprintable(model.target_schema.classes[class_index])} "
        f"({format_percent(values[class_index])} of {rows_text})"
    )


def _format_rule(rule: Rule, *, is_only_rule: bool) -> tuple[str, str]:
    """Return the antecedent of `rule`, and its prediction with statistics."""
    statistics = format_count(rule.rows, "row")
    if rule.accuracy is not None:
        statistics = f"{format_percent(rule.accuracy)} of {statistics}"
    elif rule.spread is not None:
        statistics = f"give or take {format_quantity(rule.spread)}, in {statistics}"
    default_antecedent = "Always" if is_only_rule else "Otherwise"
    antecedent = f"If {rule.conditions}, then" if rule.conditions else default_antecedent
    return antecedent, f"{rule.prediction} ({statistics})"

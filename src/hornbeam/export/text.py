"""Export of a model as an indented text tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from hornbeam.export.formatting import (
    escape_unprintable,
    format_condition,
    format_count,
    format_number,
    format_predictions,
)
from hornbeam.export.options import (
    CategoryLimit,
    resolve_class_names,
    resolve_feature_names,
    resolve_max_categories,
    validate_optional_count,
)
from hornbeam.export.rules import Rule, rules_of
from hornbeam.model.model import Model, get_model
from hornbeam.tree.conditions import iterate_edges
from hornbeam.tree.structure import LEAF


def export_text(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = None,
    max_categories: CategoryLimit = "auto",
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    """Return a fitted model as indented text, with one line per branch.

    Conditions use the column names and categories of the training table. An ensemble is listed tree by tree, and a
    C5.0 rule set rule by rule.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    feature_names : sequence of str, default=None
        One name per column. If None, the names seen in `fit` are used.
    class_names : sequence of str, default=None
        One name per class, in the order of `classes_`. If None, the class labels are used.
    max_depth : int, default=None
        Depth at which subtrees are collapsed. In a C5.0 rule set, the maximum number of conditions shown per rule. If
        None, nothing is collapsed.
    max_categories : int, "auto" or None, default="auto"
        Maximum number of categories listed in a condition. If None, all are listed. "auto" is None, or 10 if the
        model's leaf count times the category count of its split columns exceeds 2,000,000.
    decimals : int, default=None
        Number of decimal places of predictions and percentages. If None, it is chosen automatically. Thresholds always
        keep the digits that separate the training rows.
    show_weights : bool, default=False
        Whether to show the training weight of each class, or of the node in regression. In a C5.0 rule set, the
        weights are those of the rule's votes.

    Returns
    -------
    text : str
        The text representation of the model.
    """
    model = get_model(model)
    validate_optional_count("max_depth", max_depth, 0)
    max_categories = resolve_max_categories(model, max_categories)
    validate_optional_count("decimals", decimals, 0)
    labels = resolve_class_names(model, class_names)
    formatter = _TextFormatter(
        resolve_feature_names(model, feature_names), labels, max_depth, max_categories, decimals, show_weights
    )
    if model.is_rule_set:
        name_options: dict[str, Any] = {"feature_names": feature_names, "class_names": class_names}
        rules = rules_of(
            model, **name_options, max_categories=max_categories, spell_missing=False, max_conditions=max_depth
        )
        return formatter.format_rule_set(rules, len(model.trial_sizes))
    if model.aggregation is None:
        return formatter.format_tree(model.view_tree_model(0))
    tree_count = len(model.trees)
    return "\n".join(
        f"Tree {index + 1} of {tree_count}\n{formatter.format_tree(model.view_tree_model(index))}"
        for index in range(tree_count)
    )


@dataclass(frozen=True)
class _TextFormatter:
    """Formats trees and rule sets with the options of `export_text`."""

    feature_names: list[str]
    class_names: list[str]  # empty for regression
    max_depth: int | None
    max_categories: int | None
    decimals: int | None
    show_weights: bool

    def format_tree(self, model: Model) -> str:
        """Format the single tree of `model`: one line for the root, then one per edge in depth-first order."""
        tree, columns = model.tree, model.schema.columns
        is_regression = model.target_schema.is_regression  # also true for the trees of a boosted classifier
        format_node = self._format_regression_node if is_regression else self._format_classification_node

        def format_suffix(node: int, depth: int) -> str:
            is_collapsed = depth == self.max_depth and tree.column.item(node) != LEAF
            return f" → {format_node(model, node)}{' …' if is_collapsed else ''}"

        # `indents` maps a depth to its line prefix, which has a vertical bar for each ancestor with later siblings.
        lines = [(", ".join(map(escape_unprintable, model.target_schema.names)) or "all rows") + format_suffix(0, 0)]
        indents = {1: ""}
        for _, node, depth, is_last, condition in iterate_edges(tree, model.schema, self.max_depth):
            column_index = condition.column
            text = format_condition(
                condition, columns[column_index], self.feature_names[column_index], self.max_categories
            )
            if tree.column.item(node) == LEAF or depth == self.max_depth:
                text += format_suffix(node, depth)
            else:
                indents[depth + 1] = indents[depth] + ("   " if is_last else "│  ")
            lines.append(f"{indents[depth]}{'└' if is_last else '├'}─ {text}")
        return "\n".join(lines) + "\n"

    def format_rule_set(self, rules: list[Rule], trial_count: int) -> str:
        """Format the `rules` of a C5.0 rule set, with a heading per trial if `trial_count` is above 1."""
        lines = []
        for trial, trial_rules in groupby(rules, lambda rule: rule.tree):
            if trial_count > 1:
                lines.append(f"Trial {trial + 1} of {trial_count}")
            for rule_number, rule in enumerate(trial_rules, 1):
                prefix = f"Rule {rule_number}: if {rule.conditions} then" if rule.conditions else "Default:"
                confidence = self._format_percent(rule.accuracy or 0.0)
                rows_text = format_count(rule.rows, "row")
                votes_text = f"; votes {self._format_class_weights(rule.votes)}" if self.show_weights else ""
                lines.append(f"{prefix} {rule.prediction} (confidence {confidence}, {rows_text}{votes_text})")
        return "\n".join(lines) + "\n"

    def _format_percent(self, fraction: float) -> str:
        return f"{fraction:.{1 if self.decimals is None else self.decimals}%}"

    def _format_class_weights(self, weights: Sequence[float]) -> str:
        return ", ".join(
            f"{label}: {format_number(weight)}" for label, weight in zip(self.class_names, weights, strict=True)
        )

    def _format_classification_node(self, model: Model, node: int) -> str:
        probabilities = model.tree.value[node]
        row_count = model.tree.row_counts.item(node)
        class_index = int(model.target_schema.select_class_indices(probabilities))
        rows_text = format_count(row_count, "row")
        if not row_count:
            return f"{self.class_names[class_index]} (no rows)"
        if self.show_weights:
            rows_text += "; " + self._format_class_weights((probabilities * model.tree.weight[node]).tolist())
        percentage = self._format_percent(probabilities.item(class_index))
        return f"{self.class_names[class_index]} ({percentage} of {rows_text})"

    def _format_regression_node(self, model: Model, node: int) -> str:
        tree = model.tree
        values = tree.value[node]
        rows_text = format_count(tree.row_counts.item(node), "row")
        if self.show_weights:
            rows_text += f"; weight {format_number(tree.weight[node])}"
        if self.decimals is None:
            return f"{format_predictions(values, tree.value[0])} ({rows_text})"
        return f"{', '.join(f'{value:.{self.decimals}f}' for value in values)} ({rows_text})"

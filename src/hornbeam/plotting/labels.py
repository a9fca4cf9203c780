"""Text labels for the nodes and edges of a tree diagram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from hornbeam.data.column_types import ColumnType
from hornbeam.data.schema import Column
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import (
    MAX_LISTED_CATEGORIES,
    compute_dispersion,
    escape_unprintable,
    format_count,
    format_missing_test,
    format_number,
    format_predictions,
    format_threshold,
    get_finite_upper_bound,
)
from hornbeam.export.options import resolve_class_names, resolve_feature_names, validate_optional_count
from hornbeam.model.model import Model
from hornbeam.tree.code_sets import list_smallest_codes
from hornbeam.tree.conditions import Condition

MAX_LIST_CHARACTERS = 48
MAX_FULL_LABEL_CATEGORIES = 100  # in a tooltip or a DOT label
_IMPURITY_NAMES = {"log_loss": "entropy"}


@dataclass(frozen=True, kw_only=True)
class NodeOptions:
    """Options for the content of node labels. The names are scikit-learn's, except for `counts`."""

    feature_names: Sequence[str] | None = None
    class_names: Sequence[str] | bool | None = None
    impurity: bool = False
    counts: bool = False  # show the weight of each class, or the prediction of a regression split
    node_ids: bool = False
    proportion: bool = False  # show fractions instead of counts
    precision: int | None = None  # number of decimals; None gives three significant digits
    label: str = "all"  # nodes that name their statistics: "all", "root" or "none"
    fill_colors: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        validate_optional_count("precision", self.precision, 0)
        if self.label not in ("all", "root", "none"):
            raise InputError(f"label must be 'all', 'root' or 'none', not {self.label!r}.")


class LabelFormatter:
    """Formatter of the node and edge labels of a single-tree `model`.

    `has_raw_scores` is True for a gradient-boosted tree, whose leaf values are increments of the raw score.
    """

    def __init__(self, model: Model, options: NodeOptions, *, has_raw_scores: bool) -> None:
        self.model = model
        self.tree = model.tree
        self.options = options
        self.has_raw_scores = has_raw_scores
        self.feature_names = resolve_feature_names(model, options.feature_names)
        # As in scikit-learn, regression ignores class_names.
        user_class_names = None if isinstance(options.class_names, bool) else options.class_names
        self.class_labels = [] if model.target_schema.is_regression else resolve_class_names(model, user_class_names)
        criterion = model.parameters.get("criterion", _get_default_criterion(model))
        self.criterion = _IMPURITY_NAMES.get(criterion, criterion)

    def format_split(self, node: int) -> str:
        return self.feature_names[self.tree.column[node]].removesuffix("?") + "?"

    def format_edge(self, condition: Condition, *, is_full_label: bool = False) -> str:
        return format_edge_label(condition, self.model.schema.columns[condition.column], is_full_label=is_full_label)

    def format_prediction(self, node: int) -> str:
        """Return the predicted class or value of `node`, with its dispersion if it has one."""
        values = self.tree.value[node]
        if self.class_labels:
            return self.class_labels[self.model.target_schema.select_class_indices(values)]
        if self.options.precision is None:
            text = format_predictions(values, self.tree.value[0])
        else:
            text = ", ".join(map(self._format_number, values))
        if self.has_raw_scores:
            return f"+{text}" if values[0] > 0 else text
        dispersion = self.get_dispersion(node)
        return text + ("" if dispersion is None else f" ± {self._format_number(dispersion)}")

    def get_dispersion(self, node: int) -> float | None:
        """Return the dispersion of the target at `node`, in target units, or None if the impurity does not give it."""
        if self.class_labels or self.has_raw_scores or self.tree.value.shape[1] > 1:
            return None
        return compute_dispersion(self.criterion, self.tree.impurity.item(node))

    def describe_leaf_values(self) -> str:
        """Return a note that explains the numbers in the leaves of a regression tree."""
        targets = ", ".join(map(escape_unprintable, self.model.target_schema.names))
        if self.has_raw_scores:
            return f"Leaves show this tree's {targets}"
        center, dispersion = "mean", "standard deviation"
        if self.criterion == "absolute_error":
            center, dispersion = "median", "mean absolute deviation"
        note = f"Leaves show the {center} {targets}".rstrip()
        return note if self.get_dispersion(0) is None else f"{note} ± {dispersion}"

    def format_row_count(self, row_count: int) -> str:
        if self.options.proportion:
            return f"{_format_percent(row_count / max(1, self.tree.row_counts[0]))} of rows"
        return format_count(row_count, "row")

    def format_details(self, node: int, *, is_terminal: bool) -> list[str]:
        """Return the lines below the heading of `node`: its row count, then the statistics that the options select."""
        tree, options = self.tree, self.options
        values = tree.value[node]
        row_count = tree.row_counts.item(node)
        row_text = self.format_row_count(row_count)
        if not row_count:
            row_text = "no rows"
        elif is_terminal and self.class_labels:
            percentage = _format_percent(values.item(self.model.target_schema.select_class_indices(values)))
            row_text = f"{percentage}; {row_text}" if options.proportion else f"{percentage} of {row_text}"
        statistics = {}
        if options.node_ids:
            statistics["node"] = f"#{tree.get_node_ids(node)}"
        # A gradient-boosted tree stores gains instead of impurities.
        if options.impurity and not self.has_raw_scores:
            statistics[f"{self.criterion} ="] = self._format_number(max(0.0, tree.impurity.item(node)))
        if options.counts and self.class_labels:
            class_weights = values if options.proportion else values * tree.weight.item(node)
            texts = [_format_rounded(weight, self._decimals) if weight else "0" for weight in class_weights.tolist()]
            statistics["value ="] = f"[{', '.join(texts)}]"
        elif options.counts and not is_terminal:
            statistics["value ="] = self.format_prediction(node)
        is_labeled = options.label == "all" or (options.label == "root" and node == 0)
        return [row_text, *(map(" ".join, statistics.items()) if is_labeled else statistics.values())]

    @property
    def _decimals(self) -> int:
        return 3 if self.options.precision is None else self.options.precision

    def _format_number(self, value: float) -> str:
        if self.options.precision is None:
            return format_number(value, 3)
        return _format_rounded(value, self.options.precision)


def _get_default_criterion(model: Model) -> str:
    """Return the impurity criterion of a `model` that has no `criterion` parameter."""
    if model.target_schema.is_regression:
        return "squared_error"
    return "entropy" if model.trees.uses_fractional_instances else "gini"  # only C4.5 and C5.0 use fractions


@lru_cache(1024)  # most inputs are small, recurring counts
def _format_rounded(value: float, decimals: int) -> str:
    return np.format_float_positional(value + 0.0, decimals, trim="-")


def _format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, without rounding it to 0% or 100%."""
    if 1e-12 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-12 else f"{fraction:.0%}"


def format_edge_label(condition: Condition, column: Column, *, is_full_label: bool = False) -> str:
    """Return the edge label for `condition` on `column`. With `is_full_label`, list more categories."""
    if missing_label := format_missing_test(condition):
        return missing_label
    if condition.codes:
        max_count = MAX_FULL_LABEL_CATEGORIES if is_full_label else MAX_LISTED_CATEGORIES
        categories = [column.categories[code] for code in list_smallest_codes(condition.codes, max_count)]
        text = _format_category_list(categories, len(condition.codes), None if is_full_label else MAX_LIST_CHARACTERS)
        if condition.is_negated:
            text = f"{'not' if len(condition.codes) == 1 else 'any but'} {text}"
    elif column.column_type == ColumnType.BOOLEAN:
        text = "yes" if condition.lower_bound else "no"
    else:
        bounds = (
            ("after" if column.column_type == ColumnType.DATE else "over", condition.lower_bound),
            ("up to", get_finite_upper_bound(condition)),
        )
        text = ", ".join([f"{prefix} {format_threshold(limit, column)}" for prefix, limit in bounds if limit])
    if condition.includes_missing and condition.node_has_missing:
        # Without the comma, "not red or missing" could be read as neither.
        text += ", or missing" if condition.is_negated else " or missing"
    return text


def _format_category_list(categories: list[str], total_count: int, max_characters: int | None) -> str:
    """Join `categories`, the first of `total_count`, with commas, up to `max_characters`. Quote ambiguous names."""
    listed: list[str] = []
    for name in categories:
        if listed and max_characters is not None and len(", ".join([*listed, name])) > max_characters:
            break
        is_unambiguous = name == name.strip() and "," not in name and name != "missing"
        listed.append(escape_unprintable(name if is_unambiguous else f'"{name}"'))
    return ", ".join(listed) + (f" and {total_count - len(listed):,} more" if len(listed) < total_count else "")

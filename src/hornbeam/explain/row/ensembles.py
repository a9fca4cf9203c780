"""Explanation of an ensemble's prediction for one row: the trees' votes and the columns' contributions."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.explain.row.explanation import Contribution, RowContext, RowExplanation, format_prediction
from hornbeam.explain.row.paths import find_reached_children
from hornbeam.explain.shap import shap_values
from hornbeam.export.formatting import format_at_scale, format_count, format_number, format_votes, get_output_names
from hornbeam.tree.structure import LEAF


def _predict_per_tree(row: RowContext) -> NDArray[np.float64]:
    """Return each tree's prediction for `row`, with shape (tree_count, output_count)."""
    model = row.model
    if model.trees.uses_fractional_instances:
        tree_indices = range(len(model.trees))
        return np.vstack([model.extract_tree_model(index).predict_encoded(row.encoded, 1) for index in tree_indices])
    return np.vstack(list(model.iterate_estimator_outputs(row.table)))


def add_votes(explanation: RowExplanation, row: RowContext) -> RowExplanation:
    """Add the trees' class votes or, in regression, the range of their predictions."""
    aggregation = row.model.aggregation
    classes = row.model.target_schema.classes
    values = _predict_per_tree(row)
    assert aggregation is not None
    is_weighted = bool((aggregation.tree_weights != aggregation.tree_weights[0]).any())
    if row.model.target_schema.is_regression:
        low, high = (format_prediction(row.model, end) for end in (values.min(axis=0), values.max(axis=0)))
        aggregation_name = ("weighted " if is_weighted else "") + aggregation.method.name.lower()
        return explanation.append_sentences(
            [f"It is the {aggregation_name} of {format_count(len(values), 'tree')}, from {low} to {high}."]
        )
    names = get_output_names(row.model)
    tree_classes = values.argmax(axis=1)
    votes = np.bincount(tree_classes, minlength=len(classes))
    sentences = [f"{format_votes(votes, classes)}."]
    predicted_class = row.model.target_schema.select_class_indices(row.outputs)
    if is_weighted:
        tree_weights = aggregation.tree_weights
        weight_fraction = tree_weights[tree_classes == predicted_class].sum() / tree_weights.sum()
        sentences.append(
            f"Better trees count for more: {names[predicted_class]} has {weight_fraction:.1%} of the weight."
        )
    elif votes[predicted_class] < votes.max() and not aggregation.uses_hard_voting:
        sentences.append("The trees' probabilities are averaged, so a few sure trees can outweigh many unsure ones.")
    return explanation.append_sentences(sentences, votes=dict(zip(names, votes.tolist(), strict=True)))


def add_shap_contributions(explanation: RowExplanation, row: RowContext, max_contributions: int) -> RowExplanation:
    """Add the SHAP values of the predicted class, or of each regression target."""
    shap = shap_values(row.model, row.table)
    names = get_output_names(row.model)
    target_schema = row.model.target_schema
    amounts = shap.values[0].reshape(len(row.feature_values), -1)
    base_values = np.ravel(shap.base_values[0])
    if target_schema.is_classification:
        predicted_class = int(target_schema.select_class_indices(row.outputs))
        # With one score for two classes, the contributions to class 0 are the negated ones to class 1.
        output_index, sign = (predicted_class, 1) if len(base_values) > 1 else (0, 1 if predicted_class else -1)
        name = names[predicted_class]
        explained_outputs = [(name, f"the {shap.unit} of {name}", output_index, sign)]
    else:
        prefix = "" if shap.unit == "prediction" else f"the {shap.unit} of "
        explained_outputs = [
            (name, prefix + ("the prediction" if name == "prediction" else name), output_index, 1)
            for output_index, name in enumerate(names)
        ]
    for output, subject, output_index, sign in explained_outputs:
        base_value = sign * base_values[output_index]
        output_amounts = sign * amounts[:, output_index]
        scale = np.abs(output_amounts).max()
        start = format_at_scale(base_value, scale)
        end = format_at_scale(base_value + output_amounts.sum(), scale)
        heading = f"The columns move {subject} from {start}, its mean in training, to {end}:"
        explanation = _add_contributions(explanation, row, heading, output, output_amounts, max_contributions)
    return replace(explanation, unit=shap.unit)


def add_median_path(explanation: RowExplanation, row: RowContext, max_contributions: int) -> RowExplanation:
    """Add the change in the prediction per column, along the path in the tree that gives the weighted median.

    The median is one tree's prediction, so that tree's path accounts for all of it.
    """
    tree_index = int(np.abs(_predict_per_tree(row)[:, 0] - row.outputs[0]).argmin())
    tree = row.model.unpack_tree(tree_index, is_lazy=True)
    node = 0
    amounts = np.zeros(len(row.feature_values))
    while tree.column[node] != LEAF:
        child = find_reached_children(row, tree, node)[0][0]
        amounts[tree.column[node]] += tree.value[child, 0] - tree.value[node, 0]
        node = child
    start = format_at_scale(tree.value[0, 0], np.abs(amounts).max())
    heading = f"Tree {tree_index + 1} gives that median. Its questions move the prediction from {start}:"
    output = get_output_names(row.model)[0]
    explanation = _add_contributions(explanation, row, heading, output, amounts, max_contributions)
    return replace(explanation, unit="prediction")


def _add_contributions(
    explanation: RowExplanation,
    row: RowContext,
    heading: str,
    output: str,
    amounts: NDArray[np.float64],
    max_contributions: int,
) -> RowExplanation:
    """Add all nonzero `amounts` as contributions, and sentences for the `max_contributions` largest in magnitude."""
    order = [column for column in np.argsort(-np.abs(amounts), kind="stable").tolist() if amounts[column]]
    if not order:
        return explanation.append_sentences(["No column moves the prediction."])

    def format_change(amount: float) -> str:
        return f"{'adds' if amount >= 0 else 'takes away'} {format_number(abs(amount), 3)}"

    lines = [
        f"  {row.describe_value(column)}, which {format_change(amounts[column])}."
        for column in order[:max_contributions]
    ]
    if remaining := order[max_contributions:]:
        lines.append(
            f"  The rest, {format_count(len(remaining), 'column')}, {format_change(amounts[remaining].sum())}."
        )
    contributions = [
        Contribution(row.model.schema.names[column], row.format_value(column), float(amounts[column]), output)
        for column in order
    ]
    return explanation.append_sentences([heading, *lines], contributions=explanation.contributions + contributions)

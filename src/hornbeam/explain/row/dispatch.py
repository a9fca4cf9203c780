"""`explain_row`, which selects the explanations that apply to the type of model."""

from typing import Any

import numpy as np

from hornbeam.data.indexing import row_as_table, to_dense_matrix
from hornbeam.exceptions import InputError, suppress_unseen_category_warning
from hornbeam.explain.row.ensembles import add_median_path, add_shap_contributions, add_votes
from hornbeam.explain.row.explanation import RowContext, RowExplanation, format_prediction
from hornbeam.explain.row.paths import add_decision_path, add_matching_rules
from hornbeam.export.columns import find_used_columns
from hornbeam.export.formatting import escape_unprintable, format_cell, get_output_names
from hornbeam.export.options import validate_count
from hornbeam.inference.aggregation import AggregationMethod
from hornbeam.model.model import get_model


def explain_row(model: Any, row: Any, *, max_contributions: int = 5) -> RowExplanation:
    """Explain the prediction for one row.

    The explanation gives a tree's decision path, a rule set's matching rules, or an ensemble's votes and largest
    contributions.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    row : dict, pandas.Series, list or table of one row
        The row to explain.
    max_contributions : int, default=5
        Maximum number of contributions that the text lists individually for each output.

    Returns
    -------
    RowExplanation
        The explanation, as sentences and as structured fields.
    """
    model = get_model(model)
    table = row_as_table(row)
    validate_count("max_contributions", max_contributions, 1)
    encoded = model.encode_table(table)
    if encoded.row_count != 1:
        raise InputError(f"explain_row expects one row; got {encoded.row_count:,}. Use shap_values for multiple rows.")
    feature_values = to_dense_matrix(encoded)[0]
    with suppress_unseen_category_warning():  # encoding has already issued the warning
        context = RowContext(model, table, encoded, feature_values, model.predict_encoded(encoded, 1)[0])
        return _build_explanation(context, max_contributions)


def _build_explanation(row: RowContext, max_contributions: int) -> RowExplanation:
    """Return the prediction for `row`, followed by the explanations that apply to its model."""
    model = row.model
    explanation = _describe_prediction(row)
    if model.aggregation is None:
        explanation = add_decision_path(explanation, row)
    elif model.is_rule_set:
        explanation = add_matching_rules(explanation, row)
    elif model.aggregation.is_gradient_boosting:
        explanation = add_shap_contributions(explanation, row, max_contributions)
    elif model.aggregation.method is AggregationMethod.MEDIAN:
        explanation = add_median_path(add_votes(explanation, row), row, max_contributions)
    else:
        explanation = add_shap_contributions(add_votes(explanation, row), row, max_contributions)
    return _add_out_of_range_columns(explanation, row) if model.target_schema.is_regression else explanation


def _describe_prediction(row: RowContext) -> RowExplanation:
    """Return an explanation that states only the prediction."""
    target_schema = row.model.target_schema
    names = get_output_names(row.model)
    prediction = target_schema.decode_predictions(row.outputs[None]).tolist()[0]
    subject = f" for {escape_unprintable(', '.join(target_schema.names))}" if target_schema.names else ""
    if target_schema.is_regression:
        return RowExplanation(prediction, [f"The prediction{subject} is {format_prediction(row.model, row.outputs)}."])
    predicted_class = target_schema.select_class_indices(row.outputs)
    sentences = [
        f"The prediction{subject} is {names[predicted_class]}, with probability {row.outputs[predicted_class]:.1%}."
    ]
    if row.outputs[predicted_class] < row.outputs.max():
        sentences.append(f"{names[row.outputs.argmax()]} is likelier, but predicting it is expected to cost more.")
    return RowExplanation(prediction, sentences, dict(zip(names, row.outputs.tolist(), strict=True)))


def _add_out_of_range_columns(explanation: RowExplanation, row: RowContext) -> RowExplanation:
    """Add a sentence for each column that the model uses whose value is outside its training range."""
    columns = row.model.schema.columns
    out_of_range = [
        index
        for index in find_used_columns(row.model)
        if row.feature_values[index] < columns[index].min_value or row.feature_values[index] > columns[index].max_value
    ]
    sentences = []
    for index in out_of_range:
        column = columns[index]
        value = row.feature_values[index]
        training_range = column.max_value - column.min_value
        resolution = min(abs(value - column.min_value), abs(value - column.max_value), training_range or np.inf)
        low, high = (format_cell(column, end, resolution) for end in (column.min_value, column.max_value))
        nearest_bound = "lowest" if value < column.min_value else "highest"
        sentences.append(
            f"{row.describe_value(index)}, outside the training range of {low} to {high}. "
            f"Trees cannot extrapolate: the prediction is the same as for the {nearest_bound} value."
        )
    return explanation.append_sentences(sentences, outside_range=[columns[index].name for index in out_of_range])

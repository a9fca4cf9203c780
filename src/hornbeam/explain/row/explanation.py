"""The input and result types of `explain_row`."""

import html
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.export.formatting import escape_unprintable, format_cell, format_predictions
from hornbeam.model.model import Model


@dataclass(frozen=True)
class Contribution:
    """The contribution of one column to a prediction.

    Attributes
    ----------
    column : str
        Name of the column.
    value : str
        The row's value in the column, as text.
    amount : float
        Signed contribution, in the explanation's `unit`.
    output : str
        The class or target to which it contributes.
    """

    column: str
    value: str
    amount: float
    output: str


@dataclass(frozen=True, repr=False)
class RowExplanation:
    """The result of `explain_row`. It prints as its `sentences`. Fields that do not apply to the model are empty.

    Attributes
    ----------
    prediction : class label, float or list of float
        The prediction for the row.
    sentences : list of str
        The explanation as text.
    probabilities : dict of str to float
        Predicted probability of each class.
    path : list of str
        The conditions on a tree's decision path, or the matching rules of a rule set.
    votes : dict of str to int
        Number of trees that predict each class.
    contributions : list of Contribution
        All nonzero contributions, in order of decreasing magnitude for each output.
    unit : str
        Unit of the contributions.
    outside_range : list of str
        In regression, the columns that the model uses whose value is outside the training range.
    """

    prediction: Any
    sentences: list[str]
    probabilities: dict[str, float] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    votes: dict[str, int] = field(default_factory=dict)
    contributions: list[Contribution] = field(default_factory=list)
    unit: str = ""
    outside_range: list[str] = field(default_factory=list)

    def append_sentences(self, sentences: list[str], **fields: Any) -> RowExplanation:
        """Return a copy with `sentences` appended and `fields` replaced."""
        return replace(self, sentences=self.sentences + sentences, **fields)

    def __repr__(self) -> str:
        return "\n".join(self.sentences)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@dataclass(frozen=True)
class RowContext:
    """The row to explain, with the model and its outputs for that row."""

    model: Model
    table: Any  # the row as an unencoded one-row table
    encoded: EncodedTable
    feature_values: NDArray[np.float64]  # the encoded value of each column
    outputs: NDArray[np.float64]  # the class probabilities, or the prediction for each target

    def format_name(self, column: int) -> str:
        return escape_unprintable(self.model.schema.names[column])

    def format_value(self, column: int) -> str:
        return format_cell(self.model.schema.columns[column], self.feature_values[column])

    def describe_value(self, column: int) -> str:
        return f"{self.format_name(column)} is {self.format_value(column)}"


def format_prediction(model: Model, values: NDArray[np.float64]) -> str:
    """Format `values` with enough digits to distinguish them from the baseline prediction of `model`."""
    aggregation = model.aggregation
    if aggregation is None:
        baseline = model.tree.value[0]
    elif aggregation.is_gradient_boosting:
        baseline = aggregation.apply_inverse_link(aggregation.initialize_raw_scores(1))[0]
    else:
        baseline = model.unpack_tree(0).value[0]
    return format_predictions(values, baseline)

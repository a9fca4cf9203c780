"""The `hornbeam explain` command."""

from pathlib import Path
from typing import Any

from hornbeam.cli.model_table import read_for_model
from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_json
from hornbeam.exceptions import InputError
from hornbeam.explain.row import explain_row
from hornbeam.explain.row.explanation import RowExplanation
from hornbeam.export.formatting import format_count
from hornbeam.files.model_file import read_model


def print_explanation(model_path: Path, file: TableFile, row_index: int, *, as_json: bool) -> None:
    """Print the explanation of the prediction for row `row_index` of `file`."""
    model = read_model(model_path)
    frame = read_for_model(model, file, {})
    if row_index >= frame.height:
        raise InputError(
            f"--row cannot be {row_index}: {file.path} has {format_count(frame.height, 'row')}, indexed from 0."
        )
    explanation = explain_row(model, frame.slice(row_index, 1))
    if as_json:
        print_json({"row": row_index} | _serialize_explanation(explanation))
    else:
        print(explanation)


def _serialize_explanation(explanation: RowExplanation) -> dict[str, Any]:
    return {
        "prediction": explanation.prediction,
        "sentences": explanation.sentences,
        "probabilities": explanation.probabilities,
        "path": explanation.path,
        "votes": explanation.votes,
        "contributions": [
            {
                "column": contribution.column,
                "value": contribution.value,
                "amount": contribution.amount,
                "output": contribution.output,
            }
            for contribution in explanation.contributions
        ],
        "unit": explanation.unit,
        "outside_range": explanation.outside_range,
    }

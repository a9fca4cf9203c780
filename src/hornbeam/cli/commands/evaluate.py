"""The `hornbeam evaluate` command. It does not import scikit-learn."""

from pathlib import Path

from hornbeam.cli.model_table import read_labeled_table
from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_json, wrap_text
from hornbeam.cli.row_metadata import describe_weights
from hornbeam.cli.scores import format_scores, serialize_scores
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_count
from hornbeam.files.model_file import read_model
from hornbeam.metrics.evaluation import evaluate_predictions


def print_evaluation(
    model_path: Path, file: TableFile, target_names: list[str] | None, weight_name: str | None, *, as_json: bool
) -> None:
    """Print the scores on `file` of the model in `model_path`, and of a constant baseline fitted on `file`."""
    model = read_model(model_path)
    table = read_labeled_table(model, file, target_names, weight_name)
    if weight_name is not None and table.weights is None:
        raise InputError(f"--weight: {file.path} has no column {weight_name!r}.")
    predictions = model.predict_values(table.features)
    scores = evaluate_predictions(model.target_schema, predictions, table.targets, table.sample_weight)
    if as_json:
        print_json(serialize_scores(scores) | table.serialize_metadata_names())
    else:
        print(wrap_text(f"Score on {format_count(scores.row_count, 'row')}{describe_weights(table.weights)}"))
        print(format_scores(scores))
        print("The baseline guesses from these rows, and not from the training rows.")

"""The `hornbeam predict` command. It processes one batch of rows at a time, and does not import scikit-learn."""

import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hornbeam.cli.model_table import build_read_options, conform_to_model
from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_message
from hornbeam.data.labels import list_printable_labels
from hornbeam.exceptions import InputError, UnseenCategoryWarning
from hornbeam.files.model_file import read_model
from hornbeam.files.tables import find_column, read_batches, write_batches
from hornbeam.files.tables.cells import trim_text
from hornbeam.files.tables.read import Batch
from hornbeam.model.model import Model

BATCH_BYTES = 8 * 2**20


def write_predictions(
    model_path: Path, file: TableFile, output_path: Path | None, keep: list[str], *, with_probabilities: bool
) -> None:
    """Write the columns `keep` and the predictions for `file` to `output_path`, or to standard output if it is None."""
    model = read_model(model_path)
    if with_probabilities and model.target_schema.is_regression:
        raise InputError("--proba requires a classifier, but this model is a regressor.")
    write_batches(_predict_batches(model, file, keep, with_probabilities), output_path)


def _predict_batches(
    model: Model, file: TableFile, keep: list[str], with_probabilities: bool
) -> Iterator[pl.DataFrame]:
    """Yield one output frame per batch of `file`."""
    predictor = _BatchPredictor(model)
    for batch in _read_input_batches(model, file):
        kept_columns = {
            name: trim_text(batch.raw[name]) for name in (find_column(batch.raw.columns, name) for name in keep)
        }
        features = batch.parsed
        if not model.schema.has_column_names and features.width > len(model.schema.columns):
            features = pl.DataFrame([column for column in features if column.name not in kept_columns])
        values = predictor.predict(conform_to_model(model, features, file.path, {}))
        output_columns = _build_output_columns(model, values, with_probabilities)
        if conflicts := [name for name in kept_columns if name in output_columns]:
            raise InputError(f"--keep {conflicts[0]!r} conflicts with an output column. Rename it in the file.")
        yield pl.DataFrame(kept_columns | output_columns)
    predictor.emit_warning()


def _read_input_batches(model: Model, file: TableFile) -> Iterator[Batch]:
    """Yield the batches of `file`, printing each distinct note from the reader when it first appears."""
    notes: list[str] = []
    printed_notes: set[str] = set()
    batches = read_batches(file.path, BATCH_BYTES, notes, **build_read_options(model, {}), **file.read_options)
    for batch in chain(batches, [None]):  # a note, such as the one for a row of totals, may follow the last batch
        for note in notes:
            if note not in printed_notes:
                print_message(note)
                printed_notes.add(note)
        if batch is not None:
            yield batch


def _build_output_columns(model: Model, values: NDArray[np.float64], with_probabilities: bool) -> dict[str, pl.Series]:
    """Return the prediction and probability columns for `values`, which has shape (row_count, output_count)."""
    classes = model.target_schema.classes
    if model.target_schema.is_classification:
        columns = {
            "prediction": pl.Series(list_printable_labels(classes)).gather(
                model.target_schema.select_class_indices(values)
            )
        }
        names = [f"proba_{label}" for label in list_printable_labels(classes)] if with_probabilities else []
    else:
        columns = {}
        target_names = model.target_schema.names or range(values.shape[1])
        names = ["prediction"] if values.shape[1] == 1 else [f"prediction_{name}" for name in target_names]
    return columns | {name: pl.Series(values[:, index]) for index, name in enumerate(names)}


class _BatchPredictor:
    """A predictor that merges the UnseenCategoryWarning of each batch into a single warning."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.unseen_counts: Counter[str] = Counter()

    def predict(self, features: pl.DataFrame) -> NDArray[np.float64]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnseenCategoryWarning)
            values = self.model.predict_values(features)
        for warning in caught:
            if isinstance(warning.message, UnseenCategoryWarning):
                self.unseen_counts.update(warning.message.counts)
            else:
                warnings.warn(warning.message, stacklevel=1)
        return values

    def emit_warning(self) -> None:
        if self.unseen_counts:
            counts = {name: self.unseen_counts[name] for name in self.model.schema.names if name in self.unseen_counts}
            warnings.warn(UnseenCategoryWarning(counts), stacklevel=1)

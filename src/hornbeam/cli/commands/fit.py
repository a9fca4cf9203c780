"""The output of the `hornbeam fit` command: the summary, the model file and the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import hornbeam
from hornbeam.cli.fitting import has_early_stopping
from hornbeam.cli.model_summary import format_model, summarize_model
from hornbeam.cli.output import print_json, print_message, wrap_text
from hornbeam.cli.row_metadata import describe_weights
from hornbeam.cli.scores import format_scores, serialize_scores
from hornbeam.cli.splits import describe_split_rules
from hornbeam.cli.training_table import TrainingTable
from hornbeam.cli.validation import ValidationMethod, ValidationResult
from hornbeam.data.column_types import ColumnType
from hornbeam.data.schema import Schema
from hornbeam.data.task import Task
from hornbeam.export.formatting import escape_unprintable, format_count
from hornbeam.export.text_table import format_table
from hornbeam.model.model import Model


@contextmanager
def save_and_confirm(
    estimator: Any, table: TrainingTable, output_path: Path | None, *, include_row_data: bool
) -> Iterator[None]:
    """Save `estimator` with the column formats of `table` to `output_path` on entry, and print a confirmation on exit.

    Saving comes first because a closed pipe may abort the block while it prints.
    """
    if output_path is not None:
        model = estimator.model_
        names = [*model.schema.names, *table.targets.columns, *table.serialize_metadata_names().values()]
        formats = {name: table.formats[name] for name in names if name in table.formats}
        metadata = replace(model.training_metadata, column_formats=formats or None)
        estimator._set_model(replace(model, training_metadata=metadata))
        hornbeam.save(estimator, output_path, include_row_data)
    yield
    print_message("The model was not saved; -o MODEL.hbm saves it." if output_path is None else f"Saved {output_path}.")


def print_fit_summary(
    model: Model, table: TrainingTable, validation: ValidationResult | None, metric: str | None, *, as_json: bool
) -> None:
    """Print the columns of `table`, a brief form of `model`, and the validation scores with `metric` first."""
    if as_json:
        print_json(summarize_model(model) | {"held_out": validation and _serialize_validation(validation, metric)})
    else:
        sections = (
            _format_table_summary(table, model.schema),
            format_model(model, is_brief=True),
            _format_validation(validation, metric),
        )
        print(*sections, sep="\n\n")


def write_fit_report(estimator: Any, table: TrainingTable, validation: ValidationResult | None, path: Path) -> None:
    """Write the HTML report to `path`, evaluated on the rows of `validation`, or on `table` if it is None."""
    from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus
    from hornbeam.reporting.page import write_report

    evaluation_data = training_data = EvaluationData.from_estimator(
        estimator, table.features, table.y, HoldoutStatus.TRAINING
    )
    if validation is not None:
        # The status of a validation file is inferred, since it may repeat training rows.
        holdout_status = {
            ValidationMethod.SPLIT: HoldoutStatus.BEFORE_REFIT,
            ValidationMethod.OUT_OF_BAG: HoldoutStatus.OUT_OF_BAG,
        }.get(validation.method)
        evaluation_data = EvaluationData.from_estimator(
            validation.estimator, validation.table.features, validation.table.y, holdout_status, validation.predictions
        )
    evaluation_table = table if validation is None else validation.table
    write_report(
        replace(training_data, weights=table.sample_weight),
        replace(evaluation_data, weights=evaluation_table.sample_weight),
        path,
    )
    print_message(f"Wrote {path}.")


def _is_used_for_early_stopping(validation: ValidationResult) -> bool:
    return validation.method == ValidationMethod.FILE and has_early_stopping(validation.estimator)


def _serialize_validation(validation: ValidationResult, metric: str | None) -> dict[str, Any]:
    summary = {"method": validation.method} | serialize_scores(validation.compute_scores(), metric)
    if validation.period is not None:
        summary["time"] = asdict(validation.period)
    if validation.method == ValidationMethod.FILE:
        summary["used_for_early_stopping"] = _is_used_for_early_stopping(validation)
    return summary | validation.table.serialize_metadata_names()


def _format_validation(validation: ValidationResult | None, metric: str | None) -> str:
    if validation is None:
        return "There are too few rows to hold any out for a score."
    heading = map(wrap_text, _describe_validation_rows(validation))
    return "\n".join([*heading, format_scores(validation.compute_scores(), metric)])


def _describe_validation_rows(validation: ValidationResult) -> list[str]:
    """Return the heading of the scores, and sentences on how the validation rows were selected."""
    table, period = validation.table, validation.period
    row_text, weight_text = format_count(table.row_count, "row"), describe_weights(table.weights)
    if validation.method == ValidationMethod.OUT_OF_BAG:
        return [f"Out-of-bag score on {row_text}, each from the trees that did not see it"]
    if validation.method == ValidationMethod.FILE:
        warning = "These rows were also used for early stopping, so the score is optimistic."
        heading = f"Score on {row_text} of the validation file{weight_text}"
        return [heading, warning] if _is_used_for_early_stopping(validation) else [heading]
    if period is None:
        row_text = format_count(table.row_count, "held-out row")
    else:
        row_text = f"the latest {row_text}" if table.groups is None else f"{row_text} of the latest period"
    lines = [f"Score on {row_text}{weight_text}, before the refit on all rows"]
    if period is not None:
        lines.append(f"Validation period: {period}.")
    return lines + describe_split_rules(table, period)


def _format_table_summary(table: TrainingTable, schema: Schema) -> str:
    """Format each feature's type, category count and missing-value count, followed by the task."""
    lines = []
    for column, cells in zip(schema.columns, table.features, strict=True):
        is_categorical = column.column_type == ColumnType.CATEGORY
        category_text = format_count(len(column.categories), "value") if is_categorical else ""
        missing_count = cells.null_count() + (int(cells.is_nan().sum()) if cells.dtype.is_float() else 0)
        missing_text = f"{missing_count:,} missing" if missing_count else ""
        lines.append([escape_unprintable(column.name), column.column_type, category_text, missing_text])
    task_text = f"Task: {table.task} of {escape_unprintable(', '.join(table.targets.columns))}"
    if table.task == Task.CLASSIFICATION:
        task_text += f", with {format_count(table.targets.n_unique(), 'class', 'classes')}"
    size_text = f"Read {format_count(table.row_count, 'row')} and {format_count(len(lines), 'column')} to learn from"
    return f"{size_text} (--kind overrides)\n{format_table(lines, '<<>>')}\n{task_text} (--task overrides)"

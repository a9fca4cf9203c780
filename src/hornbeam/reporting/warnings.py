"""The report's warnings: identifier columns, target leakage, overfitting and problems with the evaluation data."""

from collections.abc import Iterator

import numpy as np

from hornbeam.data.column_types import ColumnType
from hornbeam.export.formatting import escape_unprintable, format_count
from hornbeam.metrics.regression import compute_r2_from_errors
from hornbeam.model.model import Model
from hornbeam.reporting.charts import argsort_with_random_ties, format_percent, format_quantity
from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus
from hornbeam.reporting.privacy import MIN_GROUP_SIZE
from hornbeam.tree.structure import LEAF

ReportWarning = tuple[str, str]  # (heading, explanation)
MIN_EVALUATION_ROWS = 100
MIN_PAIRS = 30
MIN_LEAK_SCORE = 0.95
MAX_SCORE_GAP = 0.1
MAX_SMALL_LEAF_FRACTION = 0.2
MAX_UNSEEN_FRACTION = 0.01
MAX_NAMES = 8


def collect_warnings(
    full_data: EvaluationData, test_data: EvaluationData, sample: EvaluationData, id_columns: list[int]
) -> list[ReportWarning]:
    """Return all warnings about the model of `full_data`, as scored on `test_data`.

    The leakage check uses only `sample`, a sample of `full_data`.
    """
    return [
        *_check_id_columns(full_data.model, id_columns),
        *_check_leakage(sample),
        *_check_overfitting(full_data, test_data),
        *_check_test_data(test_data, id_columns),
    ]


def _format_names(names: list[str]) -> str:
    suffix = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return ", ".join(f"“{escape_unprintable(name)}”" for name in names[:MAX_NAMES]) + suffix


def _check_id_columns(model: Model, id_columns: list[int]) -> Iterator[ReportWarning]:
    if id_columns:
        is_used = model.compute_feature_importances()[id_columns].any()
        usage = "The model uses it, and" if is_used else "The model does not use it, but"
        yield (
            f"Looks like an id: {_format_names([model.schema.names[index] for index in id_columns])}",
            f"Such a column has another value every row or two, so it says little about new rows. {usage} it is "
            "best left out. This report shows none of its values.",
        )


def _check_leakage(data: EvaluationData) -> Iterator[ReportWarning]:
    all_names = data.model.schema.names
    if names := [name for index, name in enumerate(all_names) if _compute_leak_score(data, index) >= MIN_LEAK_SCORE]:
        yield (
            f"A likely leak: {_format_names(names)}",
            "Such a column gives the answer away almost by itself. If it is worked out from the answer, or is known "
            "only afterwards, the model will fail in real use. Check where it comes from.",
        )


def _compute_leak_score(data: EvaluationData, column_index: int) -> float:
    """Return how well one column alone determines the target: about 0 if not at all, and 1 if exactly.

    Rows are sorted by the column and paired with their neighbors, within the same category for a categorical column.
    The score is 1 minus the ratio of the mean target distance of these pairs to that of random pairs, with the 0-1 loss
    or the squared difference as the distance. It is 0 if there are too few pairs.
    """
    values = data.get_column(column_index)
    order = argsort_with_random_ties(values)  # the input may be sorted by target
    column = data.model.schema.columns[column_index]
    y_true = data.y_true[order]
    is_pair = np.ones(len(data) - 1, bool)
    if column.column_type == ColumnType.CATEGORY:
        is_pair = np.diff(np.nan_to_num(values[order], nan=-1)) == 0
    if is_pair.sum() < max(MIN_PAIRS, len(data) / 2):
        return 0.0
    if data.labels:
        neighbor_distance = (np.diff(y_true) != 0)[is_pair].mean()
        random_distance = 1 - np.square(np.bincount(y_true) / len(data)).sum()
    else:
        neighbor_distance = np.square(np.diff(y_true, axis=0))[is_pair].mean()
        random_distance = 2 * y_true.var(axis=0).mean()
    return float(1 - neighbor_distance / random_distance) if random_distance > 0 else 0.0


def _compute_training_score(model: Model) -> float | None:
    """Return the training accuracy or R² of a single unweighted tree from its leaf statistics.

    Return None for an ensemble, a weighted tree, a constant regression target or a regression criterion other than
    "squared_error".
    """
    if model.aggregation is not None or not np.allclose(model.tree.weight, model.tree.row_counts, atol=1):
        return None
    tree = model.tree
    is_leaf = tree.column == LEAF
    if model.target_schema.is_classification:
        accuracies = tree.value[np.arange(len(tree)), model.target_schema.select_class_indices(tree.value)]
        return float(np.average(accuracies[is_leaf], weights=tree.weight[is_leaf]))
    if model.parameters.get("criterion") != "squared_error" or not tree.impurity[0]:
        return None
    return compute_r2_from_errors(np.average(tree.impurity[is_leaf], weights=tree.weight[is_leaf]), tree.impurity[0])


def _check_overfitting(full_data: EvaluationData, test_data: EvaluationData) -> Iterator[ReportWarning]:
    """Yield a warning if the training score is far above the held-out score, or a single tree has many small leaves."""
    model = full_data.model
    test_score = test_data.compute_score(test_data.predictions)
    if full_data.holdout_status == HoldoutStatus.TRAINING:
        training_score: float | None = full_data.compute_score(full_data.predictions)
    else:
        training_score = _compute_training_score(model)
    # A bagged ensemble fits its training rows almost exactly by design, without harm to generalization.
    is_bagged = model.training_metadata.sampling is not None
    if (
        test_data.holdout_status.is_held_out
        and training_score is not None
        and training_score - test_score > MAX_SCORE_GAP
        and not is_bagged
    ):
        metric_name, format_score = ("accuracy", format_percent) if full_data.labels else ("R²", format_quantity)
        yield (
            "Overfitting",
            f"The model's {metric_name} is {format_score(training_score)} on the rows that it learnt from, but "
            f"{format_score(test_score)} on the held-out ones. Part of what it learnt is chance, and a smaller model "
            "may do as well or better.",
        )
    elif model.aggregation is None:
        leaf_sizes = model.tree.row_counts[model.tree.column == LEAF]
        if (fraction := leaf_sizes[leaf_sizes < MIN_GROUP_SIZE].sum() / leaf_sizes.sum()) > MAX_SMALL_LEAF_FRACTION:
            yield (
                "Possible overfitting",
                f"{format_percent(fraction)} of the training rows end in leaves of fewer than {MIN_GROUP_SIZE} rows, "
                "which may hold chance and no pattern. Pruning would remove them.",
            )


def _check_test_data(data: EvaluationData, id_columns: list[int]) -> Iterator[ReportWarning]:
    """Yield warnings about a small sample, unseen classes, classes that are never predicted and unseen categories."""
    if len(data) < MIN_EVALUATION_ROWS:
        yield (
            "Few rows",
            f"The score rests on {format_count(len(data), 'row')}, so trust its range more than its value.",
        )
    if data.labels:
        class_count = data.model.output_count
        if unseen_count := int((data.y_true >= class_count).sum()):
            yield (
                "Classes that training never saw",
                f"They make up {format_count(unseen_count, 'row')}, all counted as wrong.",
            )
        y_pred = data.model.target_schema.select_class_indices(data.predictions)
        predicted_counts = np.bincount(y_pred, minlength=class_count)
        is_frequent = np.bincount(data.y_true, minlength=class_count)[:class_count] >= MIN_GROUP_SIZE
        unpredicted_labels = [data.labels[index] for index in np.flatnonzero(is_frequent & (predicted_counts == 0))]
        if unpredicted_labels:
            yield (
                f"Never predicted: {_format_names(unpredicted_labels)}",
                "Such rows occur, but the model never gives that answer. If they matter, give their class more weight.",
            )
    column_names = [
        column.name
        for index, column in enumerate(data.model.schema.columns)
        if column.categories
        and not column.omitted_category_count
        and index not in id_columns
        and (data.get_column(index) == len(column.categories)).mean() > MAX_UNSEEN_FRACTION
    ]
    if column_names:
        yield (
            f"New categories in {_format_names(column_names)}",
            "Training never saw them, so the model treats them as typical.",
        )

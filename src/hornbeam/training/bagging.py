"""What all bagged ensembles share, whatever their base estimators: the sampling plan and the out-of-bag score."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.exceptions import InputError, warn_caller
from hornbeam.inference.aggregation import Aggregation
from hornbeam.metrics.scorers import compute_default_score
from hornbeam.model.category_omission import restore_categories
from hornbeam.model.metadata import ColumnSampling, OutOfBagResult, RowSampling, SamplingHistory, TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.training.copies import exclude_modes, find_copies
from hornbeam.training.sampling import append_stage

MAX_SAMPLE_COUNT = (1 << 31) - 1
CHECKSUM_ROW_COUNT, CHECKSUM_COLUMN_COUNT = 64, 8


@dataclass(frozen=True, kw_only=True)
class BaggingParameters:
    """Validated hyperparameters of a bagged ensemble, with the meanings that they have in scikit-learn."""

    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    oob_score: bool | Callable[[Any, Any], float]
    column_sampling: ColumnSampling | None  # None if every base estimator may use all columns
    uses_hard_voting: bool
    seed: int

    def build_aggregation(self, dataset: Dataset, estimator_count: int) -> Aggregation:
        return Aggregation.build_mean(estimator_count, dataset.output_count, uses_hard_voting=self.uses_hard_voting)


def plan_sampling(dataset: Dataset, parameters: BaggingParameters, previous: SamplingHistory | None) -> SamplingHistory:
    """Return the sampling of all base estimators. In a warm start, it extends `previous`."""
    row_count = len(dataset.get_weighted_rows())
    sample_count = _resolve_sample_count(parameters, row_count)
    omits_rows = parameters.bootstrap or sample_count < row_count or dataset.class_weights is not None
    rows = RowSampling(
        dataset.row_count,
        sample_count,
        parameters.bootstrap,
        _compute_probabilities(dataset, parameters.bootstrap),
        parameters.seed,
        exclude_modes(find_copies(dataset), dataset) if omits_rows else None,
    )
    if previous and previous.columns != parameters.column_sampling:
        raise InputError(
            "With warm_start=True, max_features and bootstrap_features must be the same as in the first fit."
        )
    stages = append_stage(previous, rows, compute_checksum(dataset), parameters.n_estimators)
    return SamplingHistory(stages, parameters.column_sampling)


def restore_training_data(model: Model, dataset: Dataset) -> Model:
    """Return `model` with the categories and the row sampling that its file omitted, as far as `dataset` has them."""
    model = restore_categories(model, dataset.schema)
    if (sampling := model.training_metadata.sampling) is None:
        return model
    checksum = compute_checksum(dataset)
    stages = tuple(
        replace(stage, rows=_restore_row_sampling(stage.rows, dataset)) if stage.dataset_checksum == checksum else stage
        for stage in sampling.stages
    )
    return replace(model, training_metadata=replace(model.training_metadata, sampling=replace(sampling, stages=stages)))


def _restore_row_sampling(rows: RowSampling, dataset: Dataset) -> RowSampling:
    if rows.omits_probabilities:
        rows = replace(rows, probabilities=_compute_probabilities(dataset, rows.with_replacement))
    if rows.omits_copies:
        rows = replace(rows, copies=exclude_modes(find_copies(dataset), dataset))
    return replace(rows, omits_probabilities=False, omits_copies=False)


def _resolve_sample_count(parameters: BaggingParameters, row_count: int) -> int:
    """Convert `max_samples` to a number of rows, and validate it against `bootstrap` and `oob_score`."""
    max_samples = row_count if parameters.max_samples is None else parameters.max_samples
    sample_count = (
        int(max_samples) if isinstance(max_samples, int | np.integer) else max(1, int(max_samples * row_count))
    )
    if sample_count > (MAX_SAMPLE_COUNT if parameters.bootstrap else row_count):
        limit = f"{MAX_SAMPLE_COUNT:,}" if parameters.bootstrap else f"{row_count:,} with bootstrap=False"
        raise InputError(f"max_samples requests {sample_count:,} rows; expected at most {limit}.")
    if parameters.oob_score and not parameters.bootstrap and sample_count == row_count:
        raise InputError(
            "oob_score requires bootstrap=True or a max_samples below the row count; otherwise no row is out-of-bag."
        )
    return sample_count


def _compute_probabilities(dataset: Dataset, with_replacement: bool) -> NDArray[np.float64] | None:
    """Return the sampling weights or, without replacement, the probability that a drawn row is kept.

    Class weights barely affect trees with pure leaves, so classes with lower weights are also undersampled.
    """
    if dataset.weights is None or with_replacement:
        return dataset.weights
    has_weight = dataset.weights > 0
    class_weights = (
        np.ones(dataset.row_count) if dataset.class_weights is None else dataset.class_weights[dataset.target]
    )
    return np.where(has_weight, np.minimum(class_weights / class_weights[has_weight].mean(), 1.0), 0.0)


def compute_checksum(dataset: Dataset) -> int:
    """Return a CRC-32 of the target, the weights and an evenly spaced sample of the table's cells.

    This is enough to detect different or reordered rows, and adds negligible time to a fit.
    """
    rows = dataset.get_weighted_rows()
    columns = range(dataset.column_count)
    rows = rows[:: -(-len(rows) // CHECKSUM_ROW_COUNT)].copy()
    cells = [
        dataset.table.read_column(column, rows) for column in columns[:: -(-len(columns) // CHECKSUM_COLUMN_COUNT)]
    ]
    checksum = zlib.crc32(np.nan_to_num(cells).data)
    if dataset.weights is not None:
        checksum = zlib.crc32(np.ascontiguousarray(dataset.weights).data, checksum)
    return zlib.crc32(np.ascontiguousarray(dataset.target).data, checksum)


def add_out_of_bag_result(
    metadata: TrainingMetadata,
    dataset: Dataset,
    values: NDArray[np.float64],
    metric: bool | Callable[[Any, Any], float],
    *,
    is_final: bool,
) -> TrainingMetadata:
    """Return `metadata` with the out-of-bag predictions `values` and their score. Rows that are NaN are not scored.

    Those are expected in the first iterations of a fit, so they cause a warning only if the model `is_final`.
    """
    is_scored = ~np.isnan(values[:, 0])
    if not is_scored.any():
        if is_final:
            warn_caller(UserWarning("No row has an out-of-bag prediction, so the out-of-bag score is NaN."))
        return replace(metadata, out_of_bag=OutOfBagResult(values, np.nan))
    target, target_schema = dataset.target[is_scored], dataset.target_schema
    if is_final:
        _warn_if_class_unscored(dataset, target)
    if callable(metric):
        classes = target_schema.classes
        y_true = target_schema.decode_predictions(target) if target_schema.is_regression else classes[target]
        score = float(metric(y_true, target_schema.decode_predictions(values[is_scored])))
    else:
        score = compute_default_score(target_schema, target, values[is_scored])
    return replace(metadata, out_of_bag=OutOfBagResult(values, score))


def _warn_if_class_unscored(dataset: Dataset, scored_labels: NDArray) -> None:
    """Warn if more than half the rows of a class have no out-of-bag prediction.

    Rows with large weights are in-bag for every tree, so the score can be uninformative about their class.
    """
    classes = dataset.target_schema.classes
    if dataset.target_schema.is_regression or dataset.weights is None:
        return
    counts = np.bincount(dataset.target[dataset.weights > 0], minlength=len(classes))
    unscored_counts = counts - np.bincount(scored_labels, minlength=len(classes))
    index = np.argmax(unscored_counts / np.maximum(counts, 1))
    if 2 * unscored_counts[index] > counts[index]:
        warn_caller(
            UserWarning(
                f"{unscored_counts[index]:,} of the {counts[index]:,} rows of class {classes.tolist()[index]!r} are "
                "in-bag for every tree, so the out-of-bag score excludes them. Use a validation set instead."
            )
        )

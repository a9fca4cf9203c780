"""Validation of a model on held-out rows, out-of-bag rows or a validation file."""

import sys
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hornbeam.cli.fitting import FitSettings, fit_estimator
from hornbeam.cli.splits import DEFAULT_FOLD_COUNT, Period, Split, plan_holdout
from hornbeam.cli.training_table import TrainingTable
from hornbeam.data.adapters import to_raw_table
from hornbeam.data.columns import to_factorized_column
from hornbeam.data.target_schema import TargetSchema
from hornbeam.exceptions import suppress_unseen_category_warning
from hornbeam.metrics.classification import encode_class_labels
from hornbeam.metrics.evaluation import Evaluation, evaluate_predictions
from hornbeam.runtime import progress


class ValidationMethod(StrEnum):
    """The source of the validation rows. The values are those of the JSON key `method`."""

    SPLIT = "split"
    OUT_OF_BAG = "out_of_bag"
    FILE = "file"


@dataclass(frozen=True)
class ValidationResult:
    """Out-of-sample predictions for a set of validation rows."""

    estimator: Any  # that made the predictions, before any refit
    table: TrainingTable  # the validation rows
    predictions: NDArray[np.float64]  # (row_count, output_count): class probabilities or regression values
    method: ValidationMethod
    baseline_table: TrainingTable  # the rows that the baseline is fitted on; only their targets and weights are used
    period: Period | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, table: TrainingTable, method: ValidationMethod, baseline_table: TrainingTable
    ) -> Self:
        """Predict `table` with the fitted `estimator`."""
        # Unseen categories are normal in validation rows, and can result from an internal split.
        with suppress_unseen_category_warning():
            predictions = estimator.model_.predict_values(table.features, estimator.n_jobs)
        return cls(estimator, table, predictions, method, replace(baseline_table, features=pl.DataFrame()))

    def compute_scores(self) -> Evaluation:
        """Score the predictions, and a constant: the mean or the class frequencies of `baseline_table`."""
        target_schema = self.estimator.model_.target_schema
        scores = evaluate_predictions(target_schema, self.predictions, self.table.targets, self.table.sample_weight)
        label, constant = _fit_baseline(target_schema, self.baseline_table)
        constants = np.tile(constant, (self.table.row_count, 1))
        baseline = evaluate_predictions(
            replace(target_schema, costs=None), constants, self.table.targets, self.table.sample_weight
        )
        return replace(scores, baseline=baseline.model, baseline_prediction=label)


def fit_and_validate(
    estimator: Any, table: TrainingTable, settings: FitSettings
) -> tuple[Any, ValidationResult | None]:
    """Return `estimator` fitted on all of `table`, and out-of-sample predictions, or None if there are too few rows."""
    with progress.show_progress_bar("Fitting", is_enabled=sys.stderr.isatty()):
        if settings.validation_table is not None:
            fitted = fit_estimator(estimator, table, settings)
            return fitted, ValidationResult.from_estimator(
                fitted, settings.validation_table, ValidationMethod.FILE, table
            )
        uses_default_split = settings.cv is None and table.groups is None and table.times is None
        if uses_default_split and table.row_count < DEFAULT_FOLD_COUNT:
            return fit_estimator(estimator, table, settings), None
        allows_out_of_bag = uses_default_split and _has_uniform_bootstrap(estimator, table)
        if allows_out_of_bag and not any(dtype.is_temporal() for dtype in table.features.dtypes):
            return _validate_out_of_bag(estimator, table)  # skips the pass over the table that planning takes
        split = plan_holdout(table, settings.cv, estimator.random_state or 0)
        if allows_out_of_bag and (split is None or split.period is None):
            return _validate_out_of_bag(estimator, table)
        if split is None:
            return fit_estimator(estimator, table, settings), None
        return _validate_and_refit(estimator, table, split, settings)


def _has_uniform_bootstrap(estimator: Any, table: TrainingTable) -> bool:
    """Return whether each row is equally often out of bag. Every tree samples a heavily weighted row or class."""
    is_unweighted = table.weights is None and getattr(estimator, "class_weight", None) in (None, "balanced_subsample")
    return getattr(estimator, "bootstrap", False) and is_unweighted


def _validate_out_of_bag(estimator: Any, table: TrainingTable) -> tuple[Any, ValidationResult | None]:
    """Fit once on `table`, and return the predictions for the rows that are out of bag for at least one tree."""
    estimator.set_params(oob_score=True).fit(table.X, table.y)
    values = estimator.model_.training_metadata.out_of_bag.values
    if not len(rows := np.flatnonzero(~np.isnan(values[:, 0]))):
        return estimator, None
    return estimator, ValidationResult(
        estimator, table.select_rows(rows), values[rows], ValidationMethod.OUT_OF_BAG, table
    )


def _validate_and_refit(
    estimator: Any, table: TrainingTable, split: Split, settings: FitSettings
) -> tuple[Any, ValidationResult]:
    """Fit on the training rows of `split`, predict its validation rows, and then refit on all of `table`."""
    with progress.track_subtask(0, 2):
        training_table = table.select_rows(split.training_rows)
        # The baseline is that of the final tree's root, unless that would reveal the level of the latest period.
        result = ValidationResult.from_estimator(
            fit_estimator(estimator, training_table, settings),
            table.select_rows(split.validation_rows),
            ValidationMethod.SPLIT,
            table if split.period is None else training_table,
        )
        del training_table  # frees a copy of most of the table before the refit
    with progress.track_subtask(1, 2):
        return fit_estimator(estimator, table, settings), replace(result, period=split.period)


def _fit_baseline(target_schema: TargetSchema, table: TrainingTable) -> tuple[str, NDArray[np.float64]]:
    """Return the label ("the mean", or the most frequent class) and the prediction of the best constant on `table`."""
    if target_schema.is_regression:
        return "the mean", np.average(table.targets.cast(pl.Float64).to_numpy(), axis=0, weights=table.sample_weight)
    labels = to_factorized_column(to_raw_table(table.targets).read_column(0))
    class_indices, class_names = encode_class_labels(target_schema.classes, labels.unique_values, labels.codes)
    class_weights = np.bincount(class_indices, table.sample_weight, len(class_names))[: len(target_schema.classes)]
    return class_names[class_weights.argmax()], class_weights / class_weights.sum()

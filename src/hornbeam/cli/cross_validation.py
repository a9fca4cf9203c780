"""Cross-validation of every model type on the same folds, for `hornbeam compare`."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.cli.fitting import FitSettings, fit_estimator
from hornbeam.cli.model_types import build_estimator, get_model_types
from hornbeam.cli.output import print_message
from hornbeam.cli.splits import Split
from hornbeam.cli.training_table import TrainingTable
from hornbeam.cli.validation import ValidationMethod, ValidationResult
from hornbeam.exceptions import InputError
from hornbeam.metrics.evaluation import Evaluation
from hornbeam.runtime import progress

WARM_UP_ROWS = 60


@dataclass(frozen=True)
class CrossValidationResult:
    """The cross-validation statistics of one model type."""

    model_type: str
    evaluations: list[Evaluation]  # per fold
    mean_tree_count: float
    mean_leaf_count: float
    mean_fit_seconds: float

    def get_fold_scores(self, metric: str) -> NDArray[np.float64]:
        """Return `metric` per fold, with NaN where it is undefined."""
        return np.array([evaluation.model.get(metric, np.nan) for evaluation in self.evaluations])

    def compute_score_std(self, metric: str) -> float:
        """Return the standard deviation of `metric` over the folds, or NaN if fewer than two define it."""
        scores = drop_undefined_scores(self.get_fold_scores(metric))
        return float(scores.std(ddof=1)) if len(scores) > 1 else np.nan

    @property
    def mean_scores(self) -> dict[str, float]:
        return _average_scores([evaluation.model for evaluation in self.evaluations])

    @property
    def mean_baseline_scores(self) -> dict[str, float]:
        return _average_scores([evaluation.baseline for evaluation in self.evaluations])


def drop_undefined_scores(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return scores[~np.isnan(scores)]


def _average_scores(fold_scores: list[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each metric over the folds that define it."""
    names = dict.fromkeys(name for scores in fold_scores for name in scores)
    defined = {
        name: drop_undefined_scores(np.array([scores.get(name, np.nan) for scores in fold_scores])) for name in names
    }
    return {name: float(values.mean()) if len(values) else np.nan for name, values in defined.items()}


def cross_validate_all(
    table: TrainingTable, splits: list[Split], settings: FitSettings
) -> tuple[list[CrossValidationResult], dict[str, str]]:
    """Return the results of the model types that accept `table`, and the error message of each that rejects it.

    If `settings` has a validation table, that replaces `splits`.
    """
    model_types = get_model_types(table.task)
    results = []
    errors = {}
    with progress.show_progress_bar("Comparing", is_enabled=sys.stderr.isatty()):
        for index, model_type in enumerate(model_types):
            try:
                with progress.track_subtask(index, len(model_types)):
                    results.append(_cross_validate(model_type, table, splits, settings))
            except InputError as error:
                errors[model_type] = str(error)
    if not results:
        raise InputError(errors[model_types[0]])
    for model_type, message in errors.items():
        print_message(f"Skipped {model_type}: {message}")
    return results, errors


def _iterate_fold_tables(
    table: TrainingTable, splits: list[Split], settings: FitSettings
) -> Iterator[tuple[TrainingTable, TrainingTable, ValidationMethod]]:
    """Yield the training rows, the validation rows and the method of each fold."""
    if settings.validation_table is not None:
        yield table, settings.validation_table, ValidationMethod.FILE
    for split in splits:
        yield table.select_rows(split.training_rows), table.select_rows(split.validation_rows), ValidationMethod.SPLIT


def _cross_validate(
    model_type: str, table: TrainingTable, splits: list[Split], settings: FitSettings
) -> CrossValidationResult:
    """Fit and score `model_type` with its command-line defaults on each fold."""
    estimator = build_estimator(model_type, table.task, {})
    _warm_up_kernels(model_type, table)
    evaluations = []
    fit_statistics = []
    for fold, (training_table, validation_table, method) in enumerate(_iterate_fold_tables(table, splits, settings)):
        with progress.track_subtask(fold, len(splits) or 1):
            start_time = time.perf_counter()
            fitted = fit_estimator(estimator, training_table, settings)
        trees = fitted.model_.trees
        fit_statistics.append((len(trees), trees.leaf_count, time.perf_counter() - start_time))
        evaluations.append(
            ValidationResult.from_estimator(fitted, validation_table, method, training_table).compute_scores()
        )
    return CrossValidationResult(model_type, evaluations, *np.mean(fit_statistics, axis=0).tolist())


def _warm_up_kernels(model_type: str, table: TrainingTable) -> None:
    """Fit on a small sample, so that the measured fit times exclude loading or compiling kernels."""
    estimator = build_estimator(model_type, table.task, {})
    if "n_estimators" in estimator.get_params():
        estimator.set_params(n_estimators=2)
    sample = table.select_rows(np.arange(0, table.row_count, max(1, table.row_count // WARM_UP_ROWS)))
    # The estimator may reject the sample even if it accepts the full table.
    with suppress(InputError), warnings.catch_warnings(action="ignore"), progress.track_subtask(0, 1000):
        estimator.fit(sample.X, sample.y)

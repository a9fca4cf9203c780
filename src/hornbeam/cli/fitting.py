"""One fit of an estimator, with the weights, groups, times, validation table and metric that apply to it."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import metrics

from hornbeam.cli.model_table import read_validation_table
from hornbeam.cli.options import TableFile
from hornbeam.cli.scores import check_metric
from hornbeam.cli.splits import count_period_folds, is_time_order_detected, name_options_in_errors, plan_time_pairs
from hornbeam.cli.training_table import TrainingTable, convert_targets
from hornbeam.cli.validation_options import ValidationOptions
from hornbeam.data.columns import to_category_name
from hornbeam.data.task import Task
from hornbeam.estimators.validation import ValidatingEstimator
from hornbeam.exceptions import InputError
from hornbeam.training.cross_validation import FOLD_COUNT as PRUNING_FOLD_COUNT

# scikit-learn's scorer names, where they differ from the names of the metrics.
_SCORER_NAMES = {
    "brier": "neg_brier_score",
    "log_loss": "neg_log_loss",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
}
_MULTICLASS_SCORER_NAMES = _SCORER_NAMES | {
    "roc_auc": "roc_auc_ovr",
    "precision": "precision_macro",
    "recall": "recall_macro",
    "f1": "f1_macro",
}
_POSITIVE_CLASS_METRICS = {
    "average_precision": (metrics.average_precision_score, "predict_proba"),
    "precision": (metrics.precision_score, "predict"),
    "recall": (metrics.recall_score, "predict"),
    "f1": (metrics.f1_score, "predict"),
}


@dataclass(frozen=True)
class FitSettings:
    """The values of `--cv`, `--metric` and `--validation`."""

    cv: int | None = None
    metric: str | None = None
    validation_table: TrainingTable | None = None

    @classmethod
    def from_options(cls, options: ValidationOptions, table: TrainingTable, file: TableFile) -> FitSettings:
        """Check `options` against `table`, which was read from `file`, and read the validation file in the same way."""
        check_metric(options.metric, table.task)
        if options.validation is None:
            return cls(options.cv, options.metric)
        return cls(options.cv, options.metric, read_validation_table(replace(file, path=options.validation), table))


def has_early_stopping(estimator: Any) -> bool:
    return bool(getattr(estimator, "early_stopping", False))


def build_scoring(metric: str, table: TrainingTable) -> Any:
    """Return the value of `scoring` that computes `metric` for the target of `table`."""
    if table.task == Task.REGRESSION:
        return _SCORER_NAMES.get(metric, metric)
    classes = table.targets.to_series().unique().sort().to_list()
    if len(classes) == 2 and classes[0] == 1 and metric in _POSITIVE_CLASS_METRICS:
        # The named scorers describe the class 1, but the printed metrics describe the second class.
        function, response_method = _POSITIVE_CLASS_METRICS[metric]
        return metrics.make_scorer(function, response_method=response_method, pos_label=classes[1])
    return (_MULTICLASS_SCORER_NAMES if len(classes) > 2 else _SCORER_NAMES).get(metric, metric)


def fit_estimator(estimator: Any, table: TrainingTable, settings: FitSettings) -> Any:
    """Return a copy of `estimator` that is fitted on `table`."""
    estimator = copy.copy(estimator)
    arguments = {}
    if has_early_stopping(estimator) and settings.metric is not None:
        estimator.set_params(scoring=build_scoring(settings.metric, table))
    if has_early_stopping(estimator) and settings.validation_table is not None:
        arguments = _build_validation_arguments(settings.validation_table, table)
    elif isinstance(estimator, ValidatingEstimator) and estimator._uses_validation_folds():
        table = table.sort_by_time()
        _set_cv(estimator, table, settings.cv)
        arguments = {"groups": table.groups}
    with name_options_in_errors():
        return estimator.fit(table.X, table.y, table.sample_weight, **arguments)


def _set_cv(estimator: Any, table: TrainingTable, cv: int | None) -> None:
    """Make the internal validation of `estimator` follow `cv` or the times of `table`."""
    if table.groups is not None:
        if (group_count := table.groups.n_unique()) < 2:
            raise InputError(
                f"--group {table.groups.name!r} leaves 1 group for training, and this model holds out another one "
                "for pruning or early stopping. Use more groups, or --model forest."
            )
        cv = cv and min(cv, group_count)  # the training side of a split has fewer groups than the file
    if cv is not None:
        estimator.set_params(cv=min(cv, max(table.row_count, 2)))
    elif table.times is not None and not is_time_order_detected(table):
        # A detected order is preferable: the booster then also coarsens the bins of that column.
        if has_early_stopping(estimator):
            _set_boosting_periods(estimator, table)
        else:
            estimator.set_params(cv=plan_time_pairs(table, count_period_folds(PRUNING_FOLD_COUNT), PRUNING_FOLD_COUNT))


def _set_boosting_periods(estimator: Any, table: TrainingTable) -> None:
    """Set `cv` to the periods that `estimator` would hold out if a date column ordered the rows of `table`."""
    config = estimator._resolve_parameters(
        table.build_dataset(table.features),
        table.row_count,
        has_validation=False,
        has_groups=table.groups is not None,
        cv=None,
    )
    split_count = min(len(config.booster_configs), config.fold_count)
    if split_count and (pairs := plan_time_pairs(table, config.fold_count, split_count)):
        estimator.set_params(cv=pairs, validation_fraction=None)


def _build_validation_arguments(validation_table: TrainingTable, table: TrainingTable) -> dict[str, Any]:
    """Return the arguments of `fit` for early stopping, without the rows of classes that `table` lacks."""
    if table.task == Task.CLASSIFICATION:
        class_names = set(map(to_category_name, table.targets.to_series().unique()))
        labels = validation_table.targets.to_series()
        known_labels = [label for label in labels.unique() if to_category_name(label) in class_names]
        if not known_labels:
            raise InputError("--validation has none of the classes of the training file.")
        validation_table = validation_table.select_rows(np.flatnonzero(labels.is_in(known_labels).to_numpy()))
    return {
        "X_val": validation_table.features,
        "y_val": convert_targets(validation_table.targets, table.task).to_series(),
        "sample_weight_val": validation_table.sample_weight,
    }

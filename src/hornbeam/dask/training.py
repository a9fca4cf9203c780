"""Training of estimators on the current Dask client."""

from numbers import Integral
from typing import Any

from dask.delayed import Delayed
from distributed import get_client

from hornbeam.dask.alignment import build_partitions
from hornbeam.dask.boosting import train_distributed_boosting
from hornbeam.dask.forests import train_distributed_forest
from hornbeam.dask.partitions import scan_partitions
from hornbeam.estimators.base_bagging import BaggedEnsemble
from hornbeam.estimators.cart import is_native_tree
from hornbeam.estimators.gradient_boosting import BaseGradientBoosting
from hornbeam.exceptions import InputError
from hornbeam.runtime.progress import show_progress_bar


def fit(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
) -> Any:
    """Fit a gradient boosting, forest or bagging estimator on Dask collections.

    Training runs on the current `distributed.Client`, and the client process never holds the data. The collections are
    computed several times, so their partitions must be deterministic.

    Parameters
    ----------
    estimator : estimator
        A gradient boosting, random forest or extra-trees estimator, or a bagging estimator of Hornbeam trees. It is
        fitted in place. `warm_start` cannot extend a fitted model, `cv` must be None or a fold count, and callbacks are
        not supported.
    X : Dask array or dataframe of shape (n_samples, n_features)
        Training rows.
    y : Dask collection of shape (n_samples,) or (n_samples, n_outputs)
        Class labels or regression targets. Rows are matched with those of `X` by position.
    sample_weight : Dask array or series of shape (n_samples,), default=None
        Non-negative row weights. If None, all rows have equal weight.
    groups : Dask array or series of shape (n_samples,), default=None
        Group of each row. The rows of a group are held out together. Gradient boosting only.
    X_val : Dask array or dataframe of shape (n_val_samples, n_features), default=None
        Validation rows for early stopping. Gradient boosting only.
    y_val : Dask array or series of shape (n_val_samples,), default=None
        Target of the validation rows.
    sample_weight_val : Dask array or series of shape (n_val_samples,), default=None
        Weights of the validation rows.

    Returns
    -------
    estimator : estimator
        The fitted estimator, which can be used without a cluster.
    """
    has_validation = any(argument is not None for argument in (X_val, y_val, sample_weight_val))
    if has_validation and (X_val is None or y_val is None):
        raise InputError("X_val and y_val must be passed together.")
    validation = build_partitions(X_val, y_val, sample_weight_val) if has_validation else []
    return fit_partitions(estimator, build_partitions(X, y, sample_weight, groups), validation)


def validate_model_type(estimator: Any) -> None:
    """Raise `InputError` unless `estimator` supports distributed training."""
    if not isinstance(estimator, BaseGradientBoosting) and not (
        isinstance(estimator, BaggedEnsemble) and is_native_tree(estimator._get_base_estimator())
    ):
        raise InputError(
            f"{type(estimator).__name__} does not support training on a cluster. Use gradient boosting or a "
            "forest (--model boost or forest), or fit a sample on one machine; any fitted model can predict "
            "on a cluster."
        )


def fit_partitions(estimator: Any, partitions: list[Delayed], validation: list[Delayed]) -> Any:
    """Fit `estimator` in place on delayed (X, y, sample_weight, groups) `partitions`, and return it."""
    validate_model_type(estimator)
    builder = estimator._get_dataset_builder()
    if estimator.warm_start and estimator.__sklearn_is_fitted__():
        raise InputError("warm_start cannot extend a fitted model on a cluster. Refit with warm_start=False.")
    if validation and not isinstance(estimator, BaseGradientBoosting):
        raise InputError("X_val is supported only by gradient boosting, for early stopping.")
    if hasattr(estimator, "_skl_callbacks"):
        raise InputError("Callbacks are not supported on a cluster. Remove them with set_callbacks().")
    if not isinstance(getattr(estimator, "cv", None), Integral | None):
        raise InputError(
            "On a cluster, cv must be None or a fold count. Pass groups, or X_val and y_val, for other splits."
        )
    try:
        client = get_client()
    except ValueError:
        raise InputError(
            "No Dask client is running. Create one first, for example with distributed.Client()."
        ) from None
    with show_progress_bar("Fitting", is_enabled=bool(estimator.verbose)):
        table, partitions = scan_partitions(client, builder, partitions)
        dataset = table.create_empty_dataset()
        if isinstance(estimator, BaseGradientBoosting):
            config = estimator._resolve_parameters(
                dataset,
                int(table.partition_sizes.sum()),
                has_validation=bool(validation),
                has_groups=table.has_groups,
                cv=estimator.cv and int(estimator.cv),
            )
            model = train_distributed_boosting(
                client, table, partitions, validation, config, estimator.n_jobs, bool(estimator.verbose)
            )
        elif table.has_groups:
            raise InputError("groups is supported only by gradient boosting, for early stopping.")
        else:
            parameters = estimator._resolve_parameters(dataset)
            model = train_distributed_forest(
                client, table, partitions, parameters, estimator.n_jobs, bool(estimator.verbose)
            )
    return estimator._set_trained_model(model)

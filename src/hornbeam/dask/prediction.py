"""Lazy, partition-wise prediction on Dask collections."""

from typing import Any

import dask
import numpy as np

from hornbeam.data.adapters import to_raw_table
from hornbeam.exceptions import InputError


def predict(model: Any, X: Any) -> Any:
    """Lazily predict the class or regression target of each row of `X`.

    Parameters
    ----------
    model : estimator
        Any fitted Hornbeam estimator.
    X : Dask array or dataframe of shape (n_samples, n_features)
        Input rows.

    Returns
    -------
    predictions : Dask array, series or dataframe of shape (n_samples,) or (n_samples, n_outputs)
        An array if `X` is an array. Otherwise a series, or a dataframe for multi-output regression, with the index of
        `X`.
    """
    return _predict_lazily(model, X, "predict")


def predict_proba(model: Any, X: Any) -> Any:
    """Lazily predict the class probabilities of each row of `X`.

    Parameters
    ----------
    model : estimator
        Any fitted Hornbeam classifier.
    X : Dask array or dataframe of shape (n_samples, n_features)
        Input rows.

    Returns
    -------
    probabilities : Dask array or dataframe of shape (n_samples, n_classes)
        An array if `X` is an array, otherwise a dataframe with the index of `X`. Columns are in the order of
        `model.classes_`.
    """
    if model._fitted_model.target_schema.is_regression:
        raise InputError("predict_proba requires a classifier, but the model is a regressor.")
    return _predict_lazily(model, X, "predict_proba")


def _predict_lazily(model: Any, X: Any, method: str) -> Any:
    """Map the estimator's `method` over the partitions of `X`, after checking its columns on the client."""
    if not dask.is_dask_collection(X):
        raise InputError(f"X must be a Dask array or dataframe, not a {type(X).__name__}.")
    fitted_model = model._fitted_model
    lazy_model = dask.delayed(model, traverse=False)
    values = np.zeros((0, fitted_model.output_count))
    meta = values if method == "predict_proba" else fitted_model.target_schema.decode_predictions(values)
    if hasattr(X, "chunks"):
        fitted_model.schema.find_column_indices(to_raw_table(np.empty((0, *X.shape[1:]))), fitted_model.estimator_name)
        shape_options = {"drop_axis": 1} if meta.ndim == 1 else {"chunks": (X.chunks[0], meta.shape[1:])}
        return X.rechunk({1: -1}).map_blocks(
            _predict_block, lazy_model, method, meta=meta, dtype=meta.dtype, **shape_options
        )
    fitted_model.schema.find_column_indices(to_raw_table(X._meta), fitted_model.estimator_name)
    return X.map_partitions(_predict_frame, lazy_model, method, meta=_to_pandas(meta, X._meta, model, method))


def _predict_block(rows: Any, model: Any, method: str) -> Any:
    return getattr(model, method)(rows)


def _predict_frame(rows: Any, model: Any, method: str) -> Any:
    return _to_pandas(_predict_block(rows, model, method), rows, model, method)


def _to_pandas(values: np.ndarray, rows: Any, model: Any, method: str) -> Any:
    """Wrap the predictions `values` in a pandas Series or DataFrame with the index of `rows`."""
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, rows.index, object if values.dtype.kind in "OU" else None, "prediction")
    target_schema = model._fitted_model.target_schema
    return pd.DataFrame(
        values, rows.index, target_schema.classes if method == "predict_proba" else target_schema.names or None
    )

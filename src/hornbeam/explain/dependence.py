"""Partial dependence: the mean prediction when one column is set to the same value in every row."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import normalize_unicode
from hornbeam.data.indexing import read_column_values, sample_row_indices
from hornbeam.data.schema import Column
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_cell, get_output_names
from hornbeam.export.options import validate_count, validate_optional_count
from hornbeam.model.category_omission import restore_categories_from_table
from hornbeam.model.model import Model, get_model
from hornbeam.runtime.threads import resolve_thread_count


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """The result of `partial_dependence`.

    Attributes
    ----------
    column : str
        Name of the column.
    kind : ColumnType
        Type of the column.
    grid : ndarray of shape (n_points,)
        Encoded grid values: numbers, microseconds since 1970, 0 or 1, or category codes.
    labels : list of str
        The grid values as text.
    means : ndarray of shape (n_points, n_outputs)
        Mean predicted probability of each class, or mean prediction of each target.
    outputs : list of str
        Names of the classes or targets.
    shares : ndarray of shape (n_points,)
        Fraction of the rows with a valid value that are at, or nearest to, each grid point.
    missing_mean : ndarray of shape (n_outputs,) or None
        Mean prediction when the value is missing. None if no row has a missing value in the column.
    """

    column: str
    kind: ColumnType
    grid: NDArray[np.float64]
    labels: list[str]
    means: NDArray[np.float64]
    outputs: list[str]
    shares: NDArray[np.float64]
    missing_mean: NDArray[np.float64] | None

    @property
    def values(self) -> NDArray:
        """The grid decoded to the column's type: numbers, `datetime64[us]`, booleans or category names."""
        if self.kind == ColumnType.CATEGORY:
            return np.array(self.labels, object)
        if self.kind == ColumnType.DATE:
            return self.grid.astype(np.int64).astype("datetime64[us]")
        return self.grid.astype(bool) if self.kind == ColumnType.BOOLEAN else self.grid


def partial_dependence(
    model: Any,
    X: Any,
    column: str | int,
    *,
    grid_resolution: int = 40,
    percentiles: tuple[float, float] = (0.05, 0.95),
    max_rows: int | None = 2000,
) -> PartialDependence:
    """Compute the partial dependence of the prediction on one column.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table of shape (n_samples, n_features)
        Rows that determine the grid, and over which the predictions are averaged.
    column : str or int
        Name or index of the column.
    grid_resolution : int, default=40
        Maximum number of grid points. If the column has no more distinct values than this, they are the grid. Otherwise
        the grid is the most frequent categories, or evenly spaced between the `percentiles`.
    percentiles : tuple of float, default=(0.05, 0.95)
        Lower and upper quantile of an evenly spaced grid, in [0, 1].
    max_rows : int or None, default=2000
        Maximum number of rows to average over. The sample is deterministic. None uses all rows.

    Returns
    -------
    PartialDependence
        The grid and the mean prediction at each of its points.
    """
    thread_count = resolve_thread_count(getattr(model, "n_jobs", None))
    model = restore_categories_from_table(get_model(model), X)
    validate_count("grid_resolution", grid_resolution, 2)
    validate_optional_count("max_rows", max_rows, 1)
    if len(percentiles) != 2 or not 0 <= percentiles[0] < percentiles[1] <= 1:
        raise InputError(f"percentiles must be two increasing fractions in [0, 1]; got {percentiles}.")
    column_index = resolve_column_index(model, column)
    encoded = model.encode_table(X)
    column_schema = model.schema.columns[column_index]
    values = read_column_values(encoded, column_index)
    valid_values = select_valid_values(column_schema, values)
    grid = build_grid(column_schema, valid_values, grid_resolution, percentiles)
    sample = encoded.select_rows(sample_row_indices(encoded.row_count, max_rows))

    def compute_mean(value: float) -> NDArray[np.float64]:
        table = sample.replace_column(column_index, np.full(sample.row_count, value))
        return model.predict_encoded(table, thread_count).mean(axis=0)

    if column_schema.column_type == ColumnType.CATEGORY:
        counts = np.bincount(valid_values.astype(np.intp))[grid.astype(np.intp)]
    else:
        counts = np.bincount(np.searchsorted(grid[:-1] / 2 + grid[1:] / 2, valid_values), minlength=len(grid))
    grid_spacing = np.diff(grid).min() if len(grid) > 1 else 0.0
    labels = [format_cell(column_schema, value, grid_spacing) for value in grid]
    means = np.array([compute_mean(value) for value in grid])
    missing_mean = compute_mean(np.nan) if np.isnan(values).any() else None
    return PartialDependence(
        column_schema.name,
        column_schema.column_type,
        grid,
        labels,
        means,
        get_output_names(model),
        counts / len(valid_values),
        missing_mean,
    )


def resolve_column_index(model: Model, column: str | int) -> int:
    """Return the index of `column`, which is a name or an index, in the schema of `model`."""
    names = model.schema.names
    if isinstance(column, str) and normalize_unicode(column) in names:
        return names.index(normalize_unicode(column))
    if isinstance(column, numbers.Integral) and 0 <= int(column) < len(names):
        return int(column)
    listed_names = ", ".join(map(repr, names[:10])) + (" and more" if len(names) > 10 else "")
    raise InputError(f"The model has no column {column!r}. Its columns are {listed_names}.")


def select_valid_values(column: Column, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `values` without missing values, infinities and unseen categories. Raise InputError if none remain."""
    is_valid = values < len(column.categories) if column.column_type == ColumnType.CATEGORY else np.isfinite(values)
    valid_values = values[is_valid]
    if not len(valid_values):
        raise InputError(f"Column {column.name!r} of X has only missing values, infinite values or unseen categories.")
    return valid_values


def build_grid(
    column: Column, valid_values: NDArray[np.float64], max_points: int, percentiles: tuple[float, float]
) -> NDArray:
    """Return up to `max_points` sorted grid values for `column`, as described in `partial_dependence`."""
    distinct, counts = np.unique(valid_values, return_counts=True)
    if len(distinct) <= max_points:
        return distinct
    if column.column_type == ColumnType.CATEGORY:
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:max_points]])
    low, high = np.quantile(valid_values, percentiles)
    grid = np.linspace(low, high, max_points) if low < high else np.linspace(distinct[0], distinct[-1], max_points)
    return np.unique(np.round(grid / column.resolution) * column.resolution if column.resolution else grid)

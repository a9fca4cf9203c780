"""Decision boundary plots over one or two columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.indexing import read_column_values, sample_row_indices
from hornbeam.exceptions import InputError
from hornbeam.explain.dependence import resolve_column_index
from hornbeam.export.formatting import get_output_names
from hornbeam.export.options import validate_count
from hornbeam.metrics.scorers import encode_targets
from hornbeam.model.category_omission import restore_categories_from_table
from hornbeam.model.model import Model, get_model
from hornbeam.plotting.plots.axis import ColumnAxis
from hornbeam.plotting.plots.common import (
    LINE_STYLES,
    MARKERS,
    MAX_LEGEND_ENTRIES,
    add_legend,
    finalize_axes,
    format_output_title,
    get_or_create_axes,
    select_outputs,
)
from hornbeam.plotting.style import BACKGROUND_COLOR, MUTED_COLOR, find_font_families, get_class_colors, mix_colors
from hornbeam.runtime.threads import resolve_thread_count

MAX_SCATTER_POINTS = 2000


@dataclass(frozen=True, eq=False)
class _PlotData:
    """Predictions on a grid, and the sampled rows to draw over them."""

    model: Model
    axes: list[ColumnAxis]
    values: NDArray[np.float64]  # shape (grid point count, output_count)
    points: list[NDArray[np.float64]]  # coordinates of the sampled rows on each axis
    y_true: NDArray | None  # encoded targets of the sampled rows

    def get_target_values(self, output_index: int) -> NDArray[np.float64]:
        """Return target `output_index` of the sampled rows or, in classification, the 0/1 indicator of that class."""
        assert self.y_true is not None
        if self.model.target_schema.is_regression:
            return self.y_true[:, output_index]
        return (self.y_true == output_index).astype(np.float64)


def plot_decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    columns: Sequence[str | int] | str | int | None = None,
    output: Any = None,
    grid_resolution: int = 300,
    ax: Any = None,
) -> Any:
    """Plot the predictions as regions over two columns, or as steps over one.

    The other columns are fixed at their median or most frequent category in `X`.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table of shape (n_samples, n_features)
        Rows that determine the plotted range and the values of the other columns.
    y : array-like, default=None
        Targets of `X`. If given, up to 2,000 rows are drawn over the predictions.
    columns : str, int or sequence of these, default=None
        Names or indices of one or two columns. If None, the two most important columns in classification, or the most
        important one in regression.
    output : class label or target name, default=None
        The class whose probability is plotted, or the target to plot.
    grid_resolution : int, default=300
        Number of grid points per numeric axis. A plot over one column uses four times as many.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    thread_count = resolve_thread_count(getattr(model, "n_jobs", None))
    fitted_model = restore_categories_from_table(get_model(model), X)
    validate_count("grid_resolution", grid_resolution, 2)
    column_indices = _resolve_columns(fitted_model, columns)
    output_indices = select_outputs(fitted_model, output)
    encoded = fitted_model.encode_table(X)
    y_true = None
    if y is not None:
        y_true = encode_targets(fitted_model.target_schema, y, encoded.row_count, fitted_model.output_count)
    point_count = grid_resolution * (4 if len(column_indices) == 1 else 1)
    axes = [
        ColumnAxis.from_values(fitted_model.schema.columns[index], read_column_values(encoded, index), point_count)
        for index in column_indices
    ]
    grids = np.meshgrid(*(axis.grid for axis in axes))
    mesh = {index: grid.ravel() for index, grid in zip(column_indices, grids, strict=True)}
    values = fitted_model.predict_encoded(_build_grid_table(fitted_model, encoded, mesh), thread_count)

    rows = sample_row_indices(encoded.row_count, MAX_SCATTER_POINTS)
    ax = get_or_create_axes(ax)
    points = [
        axis.to_coordinates(encoded.read_column(column_index, rows), seed=column_index)
        for axis, column_index in zip(axes, column_indices, strict=True)
    ]
    plot_data = _PlotData(fitted_model, axes, values, points, None if y_true is None else y_true[rows])
    if len(axes) == 1:
        _draw_steps(ax, plot_data, output_indices)
    else:
        if fitted_model.target_schema.is_classification and output is None:
            _draw_regions(ax, plot_data)
        else:
            _draw_heatmap(ax, plot_data, output_indices[0])
        axes[1].set_labels(ax.yaxis)
    axes[0].set_labels(ax.xaxis)
    if len(column_indices) < len(fitted_model.schema.columns):
        ax.set_title("Other columns are at their median or commonest value", color=MUTED_COLOR, fontsize="medium")
    return finalize_axes(ax)


def _resolve_columns(model: Model, columns: Sequence[str | int] | str | int | None) -> list[int]:
    """Return the indices of the one or two `columns`, or of the most important columns if it is None."""
    if columns is None:
        column_count = 1 if model.target_schema.is_regression else 2
        return sorted(np.argsort(-model.compute_feature_importances(), kind="stable")[:column_count].tolist())
    if isinstance(columns, str | int | np.integer):
        columns = [columns]
    column_indices = [resolve_column_index(model, column) for column in columns]
    if len(column_indices) not in (1, 2) or len(set(column_indices)) < len(column_indices):
        raise InputError(f"columns must specify one column or two distinct columns; got {columns!r}.")
    return column_indices


def _build_grid_table(model: Model, encoded: EncodedTable, mesh: dict[int, NDArray[np.float64]]) -> EncodedTable:
    """Return a table with the columns in `mesh`, and every other column fixed at its median or mode in `encoded`."""
    point_count = len(next(iter(mesh.values())))
    columns = []
    for index, column in enumerate(model.schema.columns):
        values = read_column_values(encoded, index)
        values = np.sort(values[~np.isnan(values)])
        if not len(values):
            fill_value: Any = np.nan
        elif column.column_type == ColumnType.CATEGORY:
            fill_value = np.bincount(values.astype(int)).argmax()
        else:
            fill_value = values[len(values) // 2]
        # A broadcast constant needs no memory, regardless of the number of columns.
        columns.append(mesh[index] if index in mesh else np.broadcast_to(np.float64(fill_value), point_count))
    return EncodedTable.from_columns(columns, point_count)


def _draw_steps(ax: Any, plot_data: _PlotData, output_indices: list[int]) -> None:
    """Draw the outputs in `output_indices` as step functions of one column."""
    model, y_true = plot_data.model, plot_data.y_true
    lines = []
    colors = get_class_colors(model.output_count)
    names = get_output_names(model)
    for style_index, output_index in enumerate(output_indices):
        color = colors[output_index]
        style = {"color": color, "linewidth": 2, "linestyle": LINE_STYLES[style_index % len(LINE_STYLES)]}
        predictions = plot_data.values[:, output_index]
        lines.append(ax.stairs(predictions, plot_data.axes[0].edges, baseline=None, zorder=3, **style))
        if y_true is not None:
            target_values = plot_data.get_target_values(output_index)
            tint = mix_colors(color, BACKGROUND_COLOR, 0.4)
            ax.scatter(plot_data.points[0], target_values, s=10, color=tint, alpha=0.6, linewidths=0)
    ax.set_ylabel(format_output_title(model, output_indices))
    if len(output_indices) > 1:
        add_legend(ax, lines, [names[output_index] for output_index in output_indices])


def _draw_regions(ax: Any, plot_data: _PlotData) -> None:
    """Draw the region in which each class is predicted, over two columns."""
    from matplotlib.colors import ListedColormap, to_rgba_array
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    model = plot_data.model
    y_true = plot_data.y_true
    colors = get_class_colors(model.output_count)
    tints = [mix_colors(color, BACKGROUND_COLOR, 0.65) for color in colors]
    predicted_classes = model.target_schema.select_class_indices(plot_data.values)
    _draw_image(ax, plot_data, predicted_classes, cmap=ListedColormap(tints), vmin=-0.5, vmax=len(colors) - 0.5)
    if y_true is not None:
        for style_index, marker in enumerate(MARKERS[: len(colors)]):
            rows = np.flatnonzero((y_true >= 0) & (y_true % len(MARKERS) == style_index))
            # Matplotlib draws points of a single color faster.
            fill = colors[style_index] if len(colors) <= len(MARKERS) else to_rgba_array(colors)[y_true[rows]]
            coordinates = (axis_points[rows] for axis_points in plot_data.points)
            ax.scatter(*coordinates, s=18, color=fill, marker=marker, edgecolors=BACKGROUND_COLOR, linewidths=0.4)

    def build_legend_handle(index: int) -> tuple[Any, ...]:
        point = Line2D([], [], color=colors[index], marker=MARKERS[index % len(MARKERS)], markersize=5, linestyle="")
        return Patch(color=tints[index]), *([] if y_true is None else [point])

    region_sizes = np.bincount(predicted_classes, minlength=len(colors))
    legend_classes = np.sort(np.argsort(-region_sizes, kind="stable")[:MAX_LEGEND_ENTRIES])
    handles = list(map(build_legend_handle, legend_classes))
    names = get_output_names(model)
    title = ", ".join(model.target_schema.names)
    add_legend(ax, handles, [names[class_index] for class_index in legend_classes], title, total_count=len(names))


def _draw_heatmap(ax: Any, plot_data: _PlotData, output_index: int) -> None:
    """Draw output `output_index` as a heatmap over two columns."""
    image = _draw_image(ax, plot_data, plot_data.values[:, output_index], cmap="cividis")
    if plot_data.y_true is not None:
        style = {"s": 18, "cmap": image.cmap, "norm": image.norm, "edgecolors": BACKGROUND_COLOR, "linewidths": 0.4}
        ax.scatter(*plot_data.points, c=plot_data.get_target_values(output_index), **style)
    title = format_output_title(plot_data.model, [output_index])
    ax.figure.colorbar(image, ax=ax).set_label(title, fontfamily=find_font_families([title]))


def _draw_image(ax: Any, plot_data: _PlotData, values: NDArray, **color_options: Any) -> Any:
    x_edges, y_edges = (axis.edges for axis in plot_data.axes)
    # The grid is uniform, so draw it as an image, which is much faster than a mesh.
    return ax.pcolorfast(x_edges[[0, -1]], y_edges[[0, -1]], values.reshape(len(y_edges) - 1, -1), **color_options)

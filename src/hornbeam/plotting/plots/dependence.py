"""Partial dependence plots."""

from typing import Any

from hornbeam.data.column_types import ColumnType
from hornbeam.explain.dependence import partial_dependence, resolve_column_index
from hornbeam.model.category_omission import restore_categories_from_table
from hornbeam.model.model import get_model
from hornbeam.plotting.plots.axis import MAX_AXIS_CATEGORIES, ColumnAxis
from hornbeam.plotting.plots.common import (
    LINE_STYLES,
    MARKERS,
    add_legend,
    finalize_axes,
    format_output_title,
    get_or_create_axes,
    select_outputs,
)
from hornbeam.plotting.style import MUTED_COLOR, get_class_colors


def plot_partial_dependence(
    model: Any, X: Any, column: str | int | None = None, *, output: Any = None, ax: Any = None, **options: Any
) -> Any:
    """Plot the mean prediction as a function of one column.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table of shape (n_samples, n_features)
        Rows over which the predictions are averaged.
    column : str or int, default=None
        Name or index of the column. If None, the most important column.
    output : class label or target name, default=None
        The class or target to plot. If None, all are plotted, or the second class in binary classification.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. If None, a new figure is created.
    **options
        `grid_resolution`, `percentiles` and `max_rows`, passed to `partial_dependence`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    fitted_model = restore_categories_from_table(get_model(model), X)
    if column is None:
        column_index = int(fitted_model.compute_feature_importances().argmax())
    else:
        column_index = resolve_column_index(fitted_model, column)
    if fitted_model.schema.columns[column_index].column_type == ColumnType.CATEGORY:
        options.setdefault("grid_resolution", MAX_AXIS_CATEGORIES)  # more tick labels would overlap
    dependence = partial_dependence(model, X, column_index, **options)
    output_indices = select_outputs(fitted_model, output)
    colors = get_class_colors(fitted_model.output_count)
    ax = get_or_create_axes(ax)
    axis = ColumnAxis(fitted_model.schema.columns[column_index], dependence.grid)
    coordinates = axis.to_coordinates(dependence.grid)
    lines = []
    for style_index, output_index in enumerate(output_indices):
        if axis.is_categorical:
            style = {"linestyle": "", "marker": MARKERS[style_index % len(MARKERS)]}
        else:
            style = {
                "linestyle": LINE_STYLES[style_index % len(LINE_STYLES)],
                "marker": "." if len(coordinates) < 15 else "",
            }
        lines += ax.plot(coordinates, dependence.means[:, output_index], color=colors[output_index], **style)
    names = [dependence.outputs[output_index] for output_index in output_indices]
    if dependence.missing_mean is not None and len(output_indices) == 1:
        missing_mean = dependence.missing_mean[output_indices[0]]
        lines.append(ax.axhline(missing_mean, color=MUTED_COLOR, linewidth=1, linestyle=":"))
        names.append("when missing")
    axis.set_labels(ax.xaxis)
    ax.grid(axis="x" if axis.is_categorical else "y", alpha=0.3)
    ax.set_ylabel("mean " + format_output_title(fitted_model, output_indices))
    if len(lines) > 1:
        add_legend(ax, lines, names)
    return finalize_axes(ax)

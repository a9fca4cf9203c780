"""Mapping of a column to a plot axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import MICROSECONDS_PER_DAY
from hornbeam.data.schema import Column
from hornbeam.explain.dependence import build_grid, select_valid_values
from hornbeam.export.formatting import format_cell
from hornbeam.plotting.plots.common import format_label

MAX_AXIS_CATEGORIES = 20


@dataclass(frozen=True, eq=False)
class ColumnAxis:
    """A mapping from the encoded values of `column` to plot coordinates."""

    column: Column
    grid: NDArray[np.float64]  # sorted encoded values at which the model is evaluated

    @classmethod
    def from_values(cls, column: Column, values: NDArray[np.float64], point_count: int) -> ColumnAxis:
        """Return an axis with `point_count` points that span `values`, or with their most frequent categories."""
        valid_values = select_valid_values(column, values)
        if column.column_type in (ColumnType.CATEGORY, ColumnType.BOOLEAN):
            return cls(column, build_grid(column, valid_values, MAX_AXIS_CATEGORIES, (0, 1)))
        margin = 0.04 * np.ptp(valid_values) or column.resolution or 0.5
        return cls(column, np.linspace(valid_values.min() - margin, valid_values.max() + margin, point_count))

    @property
    def is_categorical(self) -> bool:
        return self.column.column_type in (ColumnType.CATEGORY, ColumnType.BOOLEAN)

    def to_coordinates(self, values: NDArray[np.float64], seed: int | None = None) -> NDArray[np.float64]:
        """Return the plot coordinates of `values`. With `seed`, jitter categories to reduce overplotting."""
        if self.is_categorical:
            coordinates = np.where(np.isin(values, self.grid), np.searchsorted(self.grid, values), np.nan)
            if seed is not None:
                coordinates += np.random.default_rng(seed).uniform(-0.3, 0.3, len(coordinates))
            return coordinates
        if self.column.column_type == ColumnType.DATE:
            from matplotlib.dates import date2num

            return values / MICROSECONDS_PER_DAY + date2num(np.datetime64("1970-01-01"))
        return values

    @property
    def edges(self) -> NDArray[np.float64]:
        """The boundaries of the intervals centered on the grid points, in plot coordinates."""
        coordinates = self.to_coordinates(self.grid)
        half_step = 0.5 if self.is_categorical else (coordinates[1] - coordinates[0]) / 2
        return np.append(coordinates - half_step, coordinates[-1] + half_step)

    def set_labels(self, plot_axis: Any) -> None:
        """Set the ticks and title of the Matplotlib axis `plot_axis`."""
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        title = format_label(self.column.name)
        if self.is_categorical:
            names = [format_label(format_cell(self.column, value)) for value in self.grid]
            is_crowded = plot_axis.axis_name == "x" and len(names) * max(map(len, names)) > 45
            rotation_options = {
                "rotation": 45 if len(names) <= MAX_AXIS_CATEGORIES else 90,
                "ha": "right",
                "rotation_mode": "anchor",
            }
            plot_axis.set_ticks(range(len(names)), names, **rotation_options if is_crowded else {})
            plot_axis.axes.set(**{f"{plot_axis.axis_name}lim": (-0.5, len(names) - 0.5)})
            if len(names) < len(self.column.categories):
                title += f" ({len(names)} of {len(self.column.categories):,} categories)"
        elif self.column.column_type == ColumnType.DATE:
            plot_axis.set_major_locator(locator := AutoDateLocator(maxticks=8))
            plot_axis.set_major_formatter(ConciseDateFormatter(locator))
        plot_axis.set_label_text(title)

"""Geometry of the report's bar and line charts.

Coordinates are percentages of the plot area. Labels are rendered as HTML, so they keep their size on small screens.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hornbeam.export.formatting import format_number
from hornbeam.plotting.style import get_class_colors

NumberFormatter = Callable[[float], str]
MAX_POINTS = 200  # approximate limit per line
REFERENCE_COLOR = "#55606a"


@dataclass(frozen=True)
class Bar:
    """One horizontal bar of a chart."""

    label: str
    value_text: str
    start: float  # left edge, in percent
    width: float  # in percent


@dataclass(frozen=True)
class Line:
    """One series of a line chart."""

    label: str
    color: str
    points: str  # the `points` attribute of an SVG polyline


@dataclass(frozen=True)
class Curve:
    """The data of one series of a chart whose axes are both fractions."""

    label: str
    x: NDArray
    y: NDArray


@dataclass(frozen=True)
class Chart:
    """A bar chart if `bars` is not empty, and otherwise a line chart."""

    title: str
    bars: list[Bar] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    x_title: str = ""
    x_ticks: Sequence[str] = ()  # labels at the left, the center and the right
    y_ticks: Sequence[str] = ()  # labels at the top, the center and the bottom
    marker_x: float | None = None  # position of a vertical marker line, in percent
    marker_label: str = ""
    y_title: str = ""
    reference_line: Line | None = None  # dashed
    has_point_markers: bool = False


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with one decimal. Only exactly 0 and 1 are shown as 0.0% and 100.0%."""
    if 0.9995 <= fraction < 1:
        return ">99.9%"
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def format_quantity(value: float) -> str:
    """Format `value` with three significant digits, or from 1,000 as an integer. A non-finite value is a dash."""
    if not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e16 else format_number(value + 0.0, 3)


def format_ratio(value: float) -> str:
    """Format `value` with three decimals from 0.1 to 1, where only exactly 1 is 1.000, and otherwise as a quantity."""
    if 0.9995 <= value < 1:
        return ">0.999"
    return f"{value:.3f}" if 0.1 <= value <= 1 else format_quantity(value)


def select_formatter(values: NDArray) -> NumberFormatter:
    """Return a formatter with enough digits to distinguish `values`, even if their range is far from zero."""
    span = float(np.ptp(values))
    magnitude = float(np.abs(values).max())
    digits = min(15, 2 + math.ceil(math.log10(magnitude / span))) if span and magnitude else 3
    return format_quantity if digits <= 3 or span >= 100 else lambda value: format_number(value, digits)


def argsort_with_random_ties(values: NDArray) -> NDArray[np.intp]:
    """Return the indices that sort `values`, with equal values in a random but reproducible order."""
    return np.lexsort((np.random.default_rng(0).random(len(values)), values))


def build_bar_chart(
    title: str, labels: Sequence[str], values: Sequence[float] | NDArray, value_texts: Sequence[str]
) -> Chart:
    """Return a horizontal bar chart of `values`, with every bar starting from zero."""
    axis_min, axis_max = min([0.0, *values]), max([0.0, *values])
    scale = 100 / (axis_max - axis_min or 1.0)
    bars = [
        Bar(label, text, round((min(value, 0) - axis_min) * scale, 2), round(abs(value) * scale, 2))
        for label, value, text in zip(labels, values, value_texts, strict=True)
    ]
    return Chart(title, bars)


def build_line_chart(
    title: str,
    x: NDArray,
    series: Sequence[tuple[str, NDArray]],
    x_title: str,
    formatters: tuple[NumberFormatter, NumberFormatter],
    *,
    marker: tuple[float, str] | None = None,
    is_logarithmic: bool = False,
) -> Chart:
    """Return a line chart of `series`, a list of (label, y values), over the ascending values `x`.

    `formatters` format the x and y ticks. `marker` is the x value and the label of a vertical line. `is_logarithmic`
    applies to the x axis.
    """
    transform: Callable = np.log if is_logarithmic else np.asarray
    x_scaled = transform(np.asarray(x, np.float64))
    x_min = x_scaled.min()
    x_range = np.ptp(x_scaled) or 1.0
    x_fractions = (x_scaled - x_min) / x_range
    y_values = np.concatenate([values for _, values in series])
    y_min, y_max = y_values.min(), y_values.max()
    if y_min == y_max:
        y_min = y_min - (abs(y_min) / 100 or 0.01)
        y_max = y_max + (abs(y_max) / 100 or 0.01)
    # Downsample to the first point in each of MAX_POINTS equal-width intervals, plus the last point.
    _, first_indices = np.unique(np.floor(x_fractions * MAX_POINTS), return_index=True)
    indices = np.append(first_indices, len(x) - 1)
    lines = []
    for (label, values), color in zip(series, get_class_colors(len(series)), strict=True):
        y_fractions = (y_max - values[indices]) / (y_max - y_min)
        lines.append(Line(label, color, _format_points(x_fractions[indices], y_fractions)))
    x_ticks = (np.geomspace if is_logarithmic else np.linspace)(x.min(), x.max(), 3)
    format_x, format_y = formatters
    x_labels = [format_x(tick) for tick in x_ticks]
    if x_labels[1] in (x_labels[0], x_labels[2]):
        x_labels[1] = ""
    y_labels = [format_y(tick) for tick in np.linspace(y_max, y_min, 3)]
    if marker is None:
        return Chart(title, [], lines, x_title, x_labels, y_labels)
    marker_x = round(float((transform(marker[0]) - x_min) / x_range * 100), 1)
    return Chart(title, [], lines, x_title, x_labels, y_labels, marker_x, marker[1])


def build_fraction_chart(
    title: str,
    curves: Sequence[Curve],
    reference: Curve | None,
    axis_titles: tuple[str, str],
    *,
    limit: float = 1.0,
    has_markers: bool = False,
) -> Chart:
    """Return a line chart of `curves` and a dashed `reference`, with both axes from 0 to `limit`."""

    def build_line(curve: Curve, color: str) -> Line:
        return Line(curve.label, color, _format_points(curve.x / limit, 1 - curve.y / limit))

    ticks = [f"{100 * tick:g}%" for tick in (0, limit / 2, limit)]
    return Chart(
        title,
        lines=list(map(build_line, curves, get_class_colors(len(curves)), strict=True)),
        x_title=axis_titles[0],
        y_title=axis_titles[1],
        x_ticks=ticks,
        y_ticks=ticks[::-1],
        reference_line=None if reference is None else build_line(reference, REFERENCE_COLOR),
        has_point_markers=has_markers,
    )


def _format_points(x_fractions: NDArray, y_fractions: NDArray) -> str:
    """Return the `points` of an SVG polyline. The fractions are measured from the top left corner."""
    return " ".join(f"{100 * left:.1f},{100 * top:.1f}" for left, top in zip(x_fractions, y_fractions, strict=True))

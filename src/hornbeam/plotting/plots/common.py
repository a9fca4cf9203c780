"""Labels, legends and fonts shared by all plots."""

from collections.abc import Sequence
from typing import Any

from hornbeam.data.columns import to_category_name
from hornbeam.data.labels import list_labels
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import escape_unprintable, get_output_names
from hornbeam.model.model import Model
from hornbeam.plotting.style import find_font_families

MAX_LABEL_LENGTH = 32
LEGEND_ROWS, MAX_LEGEND_ENTRIES = 14, 28
MARKERS = "os^DvPX"
LINE_STYLES = ("-", "--", ":", "-.")
SCORE_NAMES = {"r2": "R²"}


def select_outputs(model: Model, output: Any) -> list[int]:
    """Return the indices of the classes or targets to plot. In binary classification the default is class 1 only."""
    classes = model.target_schema.classes
    if output is None:
        return [1] if len(classes) == 2 else list(range(model.output_count))
    targets: Sequence[Any] = model.target_schema.names or range(model.output_count)
    valid_outputs = list(targets) if model.target_schema.is_regression else list_labels(classes)
    names = list(map(to_category_name, valid_outputs))
    if to_category_name(output) not in names:
        raise InputError(f"output must be one of {valid_outputs[:20]}; got {output!r}.")
    return [names.index(to_category_name(output))]


def format_output_title(model: Model, output_indices: list[int]) -> str:
    """Return the axis title for the outputs in `output_indices`."""
    name = format_label(get_output_names(model)[output_indices[0]])
    if model.target_schema.is_classification:
        return "probability" if len(output_indices) > 1 else f"probability of {name}"
    return f"predicted {name}" if len(output_indices) == 1 and name != "prediction" else "prediction"


def format_label(text: Any) -> str:
    """Truncate `text`, and escape the dollar signs that Matplotlib would parse as math text."""
    text = escape_unprintable(text)
    return (text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…").replace("$", r"\$")


def get_or_create_axes(ax: Any, height: float = 4.4) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7, height), layout="constrained")[1]


def add_legend(
    ax: Any, handles: list[Any], names: list[str], title: str = "", *, total_count: int | None = None
) -> None:
    """Add a legend beside `ax`, where it covers no data.

    The legend is truncated to `MAX_LEGEND_ENTRIES` to leave space for the plot. If it has fewer than `total_count`
    entries, its title says so.
    """
    total_count = total_count or len(handles)
    handles = handles[:MAX_LEGEND_ENTRIES]
    names = names[:MAX_LEGEND_ENTRIES]
    title = format_label(title)
    if len(handles) < total_count:
        title = f"{title} ({len(handles)} of {total_count:,})" if title else f"{len(handles)} of {total_count:,}"
    placement = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": -(-len(handles) // LEGEND_ROWS)}
    ax.legend(handles, list(map(format_label, names)), title=title or None, frameon=False, **placement)


def finalize_axes(ax: Any) -> Any:
    """Select fonts that cover the text of `ax`, hide its top and right spines, and return it."""
    legend = ax.get_legend()
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.get_xticklabels(), *ax.get_yticklabels()]
    texts += [*legend.get_texts(), legend.get_title()] if legend else []
    families = find_font_families(text.get_text() for text in texts)
    ax.tick_params(labelfontfamily=families)  # applies to ticks that are created later
    for text in texts:
        text.set_fontfamily(families)
    ax.spines[["top", "right"]].set_visible(False)
    return ax

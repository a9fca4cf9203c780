"""Boxes for a node, an edge label and the legend, each in coordinates relative to its top left corner."""

from dataclasses import dataclass

from hornbeam.plotting.diagram import Diagram, DiagramNode
from hornbeam.plotting.node_data import Histogram
from hornbeam.plotting.shapes import Box, Group, Text
from hornbeam.plotting.style import BACKGROUND_COLOR, HIGHLIGHT_COLOR, LINE_COLOR, MUTED_COLOR, PALETTE, TEXT_COLOR
from hornbeam.plotting.text_layout import LINE_HEIGHT, TextMeasurer, wrap_text

MAX_LINES = 4
# Sizes in pixels.
MIN_TEXT_WIDTH, TEXT_WIDTH, EDGE_LABEL_WIDTH = 56, 190, 150
PADDING = 7
BASELINE = 13
CORNER_RADIUS = 6
BAR_HEIGHT = 7
HISTOGRAM_WIDTH, HISTOGRAM_HEIGHT = 120, 32
SWATCH_SIZE = 12
BORDER_COLOR, BAR_BACKGROUND_COLOR = "#7a8088", "#e6e8eb"


@dataclass(frozen=True)
class LayoutBox:
    """A group of shapes and its size in pixels."""

    width: float
    height: float
    group: Group


def build_node_box(node: DiagramNode, measure_text: TextMeasurer, *, filled: bool, rounded: bool) -> LayoutBox:
    """Return the box of `node`: its frame, text, histogram and class or value bar."""
    heading_lines = wrap_text(node.heading, TEXT_WIDTH, measure_text, is_bold=True, max_lines=MAX_LINES)
    lines = [(line, True) for line in heading_lines]
    lines += [(line, False) for detail in node.detail_lines for line in wrap_text(detail, TEXT_WIDTH, measure_text)]
    inner_width = max(MIN_TEXT_WIDTH, *(measure_text(*line) for line in lines))
    if node.histogram:
        labels_width = sum(measure_text(label, False) for label in node.histogram.end_labels) + 2 * PADDING
        inner_width = max(inner_width, HISTOGRAM_WIDTH, labels_width)
    width = inner_width + 2 * PADDING
    y = PADDING - 2.0
    shapes: list[Box | Text] = []
    for line, is_bold in lines:
        shapes.append(Text(width / 2, y + BASELINE, line, is_bold=is_bold))
        y += LINE_HEIGHT
    if node.histogram:
        shapes += _build_histogram_shapes(node.histogram, inner_width, y + 4)
        y += 6 + HISTOGRAM_HEIGHT + LINE_HEIGHT
    if node.bar:
        shapes.append(Box(PADDING, y + 3, inner_width, BAR_HEIGHT, BAR_BACKGROUND_COLOR))
        for start, end, color in node.bar:
            if (length := (end - start) * inner_width) >= 0.1:
                shapes.append(Box(PADDING + start * inner_width, y + 3, length, BAR_HEIGHT, color))
        y += 3 + BAR_HEIGHT
    border = (HIGHLIGHT_COLOR, 2.5) if node.is_highlighted else (BORDER_COLOR, 1.0)
    fill = node.fill_color if filled else BACKGROUND_COLOR
    radius = CORNER_RADIUS if rounded else 0
    frame = Box(0, 0, width, y + PADDING, fill, *border, radius=radius, is_dashed=node.is_folded)
    tooltip = node.heading if len(heading_lines) == MAX_LINES else ""
    return LayoutBox(width, frame.height, Group("node", [frame, *shapes], tooltip))


def _build_histogram_shapes(histogram: Histogram, width: float, top: float) -> list[Box | Text]:
    """Return the baseline, bars, split markers and end labels of `histogram`, with its top edge at `top`."""
    bar_width = width / len(histogram.heights)
    bottom = top + HISTOGRAM_HEIGHT
    shapes: list[Box | Text] = [Box(PADDING, bottom, width, 1, LINE_COLOR)]
    for index, fraction in enumerate(histogram.heights):
        if fraction:
            height = max(1.0, fraction * HISTOGRAM_HEIGHT)
            shapes.append(Box(PADDING + index * bar_width + 0.5, bottom - height, bar_width - 1, height, BORDER_COLOR))
    shapes += [
        Box(PADDING + position * width - 1, top - 2, 2, HISTOGRAM_HEIGHT + 4, PALETTE[5])
        for position in histogram.split_positions
    ]
    end_labels = zip((PADDING, PADDING + width), histogram.end_labels, ("start", "end"), strict=True)
    return shapes + [
        Text(x, bottom + 2 + BASELINE, text, anchor, color=MUTED_COLOR) for x, text, anchor in end_labels if text
    ]


def build_edge_label_box(node: DiagramNode, measure_text: TextMeasurer) -> LayoutBox:
    """Return the label of the edge that leads to `node`. The root's is empty."""
    if node.parent is None:
        return LayoutBox(0, 0, Group("answer", []))
    is_bold = node.is_highlighted
    lines = wrap_text(node.edge_label, EDGE_LABEL_WIDTH, measure_text, is_bold=is_bold, max_lines=MAX_LINES + 1)
    width = max(measure_text(line, is_bold) for line in lines)
    texts: list[Box | Text] = [
        Text(width / 2, 1 + BASELINE + index * LINE_HEIGHT, line, is_bold=is_bold) for index, line in enumerate(lines)
    ]
    tooltip = "" if " ".join(lines) == node.full_edge_label else node.full_edge_label
    return LayoutBox(width, len(lines) * LINE_HEIGHT + 4, Group("answer", texts, tooltip))


def build_legend_box(diagram: Diagram, width: float, measure_text: TextMeasurer) -> LayoutBox:
    """Return the title, class colors and notes of `diagram`, wrapped to `width` pixels."""
    shapes: list[Box | Text] = []
    right = y = 0.0

    def add_text(text: str, is_bold: bool, color: str) -> None:
        nonlocal right, y
        for line in wrap_text(text, width, measure_text, is_bold=is_bold, max_lines=MAX_LINES):
            shapes.append(Text(0, y + BASELINE, line, "start", is_bold, color))
            right = max(right, measure_text(line, is_bold))
            y += LINE_HEIGHT + 2

    if diagram.title:
        add_text(diagram.title, True, TEXT_COLOR)
    x = row_height = 0.0
    for name, color in diagram.legend:
        lines = wrap_text(name, width - SWATCH_SIZE - 5, measure_text, max_lines=2)
        entry_width = SWATCH_SIZE + 5 + max(measure_text(line, False) for line in lines)
        if x and x + entry_width > width:
            y += row_height
            x = row_height = 0.0
        shapes.append(Box(x, y + 2.5, SWATCH_SIZE, SWATCH_SIZE, color))
        shapes += [
            Text(x + SWATCH_SIZE + 5, y + BASELINE + index * LINE_HEIGHT, line, "start")
            for index, line in enumerate(lines)
        ]
        right = max(right, x + entry_width)
        x = x + entry_width + 14
        row_height = max(row_height, len(lines) * LINE_HEIGHT + 2)
    y += row_height
    for note in diagram.notes:
        add_text(note, False, MUTED_COLOR)
    return LayoutBox(right, y, Group("legend", shapes))

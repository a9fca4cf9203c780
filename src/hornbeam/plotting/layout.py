"""Layout of a tree diagram. The SVG and Matplotlib renderers only draw the result.

Each depth occupies its own band, and edges curve only between bands, so no edge crosses a box or a label.
"""

from itertools import accumulate

from hornbeam.exceptions import InputError
from hornbeam.plotting.boxes import LayoutBox, build_edge_label_box, build_legend_box, build_node_box
from hornbeam.plotting.diagram import Diagram, DiagramNode
from hornbeam.plotting.shapes import Drawing, EdgePath
from hornbeam.plotting.style import HIGHLIGHT_COLOR, LINE_COLOR
from hornbeam.plotting.text_layout import TextMeasurer

MARGIN, NODE_GAP, BAND_GAP = 12, 12, 36
MIN_LEGEND_WIDTH, PAGE_WIDTH = 360, 1100
MIN_EDGE_WIDTH, MAX_EDGE_WIDTH = 1.2, 14.0

Span = tuple[float, float]


def compute_layout(
    diagram: Diagram, measure_text: TextMeasurer, *, direction: str, filled: bool, rounded: bool
) -> Drawing:
    """Position the nodes, edges and legend of `diagram`.

    With `direction="auto"` the tree is vertical, unless that is wider than `PAGE_WIDTH` and the horizontal layout is
    more than 15% narrower.
    """
    if direction not in ("auto", "down", "right"):
        raise InputError(f"direction must be 'auto', 'down' or 'right', not {direction!r}.")
    node_boxes = [build_node_box(node, measure_text, filled=filled, rounded=rounded) for node in diagram.nodes]
    label_boxes = [build_edge_label_box(node, measure_text) for node in diagram.nodes]
    drawing = _arrange_boxes(diagram, node_boxes, label_boxes, measure_text, is_vertical=direction != "right")
    if direction == "auto" and drawing.width > PAGE_WIDTH:
        horizontal = _arrange_boxes(diagram, node_boxes, label_boxes, measure_text, is_vertical=False)
        return horizontal if horizontal.width < 0.85 * drawing.width else drawing
    return drawing


def _arrange_boxes(
    diagram: Diagram,
    node_boxes: list[LayoutBox],
    label_boxes: list[LayoutBox],
    measure_text: TextMeasurer,
    *,
    is_vertical: bool,
) -> Drawing:
    """Position the boxes in one orientation. An edge label is always above its node.

    Coordinates are axial (along increasing depth) and lateral (across it) until they are mapped to x and y.
    """
    nodes = diagram.nodes
    depths = range(max(node.depth for node in diagram.nodes) + 1)
    spans = []
    label_heights = [0.0 for _ in depths]
    band_lengths = [0.0 for _ in depths]
    for node, node_box, label_box in zip(nodes, node_boxes, label_boxes, strict=True):
        width = max(node_box.width, label_box.width)
        if is_vertical:
            spans.append((-width / 2, width / 2))
            label_heights[node.depth] = max(label_heights[node.depth], label_box.height)
        else:
            spans.append((-node_box.height / 2 - label_box.height, node_box.height / 2))
        band_lengths[node.depth] = max(band_lengths[node.depth], node_box.height if is_vertical else width)
    centers, breadth = _compute_node_centers(nodes, spans)
    # Edges with a large lateral offset need a wider gap for their curve.
    gaps = [float(BAND_GAP) for _ in depths]
    for node, center in zip(nodes, centers, strict=True):
        if node.parent is not None:
            curve_gap = min(2.0 * BAND_GAP, abs(center - centers[node.parent]) / 6)
            gaps[node.depth - 1] = max(gaps[node.depth - 1], curve_gap)
    band_starts = [0.0, *accumulate(map(sum, zip(label_heights, band_lengths, gaps, strict=True)))]
    width, height = (breadth, band_starts[-1] - gaps[-1]) if is_vertical else (band_starts[-1] - gaps[-1], breadth)

    legend = build_legend_box(diagram, min(PAGE_WIDTH, max(width, MIN_LEGEND_WIDTH)), measure_text)
    left = MARGIN + max(0.0, legend.width - width) / 2
    top = MARGIN + legend.height + NODE_GAP
    groups = [legend.group.translate(MARGIN, MARGIN)]
    edges = []
    exits: list[float] = []
    for node, node_box, label_box, center in zip(nodes, node_boxes, label_boxes, centers, strict=True):
        start = band_starts[node.depth] + label_heights[node.depth]
        if is_vertical:
            entry = start - label_box.height
            x, y = center - node_box.width / 2, start
        else:
            entry = start + max(0.0, label_box.width - node_box.width) / 2
            x, y = entry, center - node_box.height / 2
        exits.append(y + node_box.height if is_vertical else x + node_box.width)
        groups.append(node_box.group.translate(left + x, top + y))
        if node.parent is None:
            continue
        label_left = left + x + (node_box.width - label_box.width) / 2
        groups.append(label_box.group.translate(label_left, top + y - label_box.height))
        band_start = band_starts[node.depth]
        gap = gaps[node.depth - 1]
        gap_middle = band_start - gap / 2
        axial_coordinates = (exits[node.parent], band_start - gap, gap_middle, gap_middle, band_start, entry)
        coordinates = zip([centers[node.parent]] * 3 + [center] * 3, axial_coordinates, strict=True)
        points = tuple(
            (left + lateral, top + axial) if is_vertical else (left + axial, top + lateral)
            for lateral, axial in coordinates
        )
        edges.append(EdgePath(points, compute_edge_width(node), HIGHLIGHT_COLOR if node.is_highlighted else LINE_COLOR))
    edges.sort(key=lambda edge: edge.color == HIGHLIGHT_COLOR)
    return Drawing(max(width, legend.width) + 2 * MARGIN, top + height + MARGIN, edges, groups)


def compute_edge_width(node: DiagramNode) -> float:
    """Return the width in pixels of the edge that leads to `node`, linear in its fraction of the rows."""
    return MIN_EDGE_WIDTH + (MAX_EDGE_WIDTH - MIN_EDGE_WIDTH) * float(node.row_fraction)


def _compute_node_centers(nodes: list[DiagramNode], spans: list[Span]) -> tuple[list[float], float]:
    """Return the lateral center of each node, and the total breadth.

    Sibling subtrees are packed until their contours are `NODE_GAP` apart at some depth. Each parent is centered between
    its first and last child.
    """
    children: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        if node.parent is not None:
            children[node.parent].append(index)
    offsets = [0.0] * len(nodes)  # relative to the parent
    contours: dict[int, list[Span]] = {}  # a subtree's span at each depth, relative to its root
    for index in reversed(range(len(nodes))):
        merged_contour: list[Span] = []
        for child in children[index]:
            child_contour = contours.pop(child)
            adjacent_spans = zip(merged_contour, child_contour, strict=False)
            shift = max((left[1] + NODE_GAP - right[0] for left, right in adjacent_spans), default=0.0)
            offsets[child] = shift
            for depth, (low, high) in enumerate(child_contour):
                if depth < len(merged_contour):
                    merged_contour[depth] = (merged_contour[depth][0], high + shift)
                else:
                    merged_contour.append((low + shift, high + shift))
        middle = offsets[children[index][-1]] / 2 if children[index] else 0.0
        for child in children[index]:
            offsets[child] -= middle
        contours[index] = [spans[index], *((low - middle, high - middle) for low, high in merged_contour)]
    low = min(span[0] for span in contours[0])
    high = max(span[1] for span in contours[0])
    centers: list[float] = []
    for node, offset in zip(nodes, offsets, strict=True):
        centers.append(-low if node.parent is None else centers[node.parent] + offset)
    return centers, high - low

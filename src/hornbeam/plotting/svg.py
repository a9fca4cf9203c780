"""Export of a tree to SVG. The output has no ids, style sheets or scripts, so a page can inline several trees."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

from hornbeam.plotting.diagram import NodeLimit, build_diagram
from hornbeam.plotting.labels import NodeOptions
from hornbeam.plotting.layout import compute_layout
from hornbeam.plotting.shapes import Box, EdgePath, Group, Text
from hornbeam.plotting.style import BACKGROUND_COLOR, TEXT_COLOR
from hornbeam.plotting.text_layout import FONT_SIZE, estimate_text_width

FONT_FAMILIES = "Helvetica, Arial, 'Liberation Sans', sans-serif"


def export_svg(
    model: Any,
    *,
    tree: int | None = None,
    max_depth: int | None = None,
    max_nodes: NodeLimit = "auto",
    highlight: Any = None,
    data: Any = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    impurity: bool = False,
    counts: bool = False,
    node_ids: bool = False,
    proportion: bool = False,
    precision: int | None = None,
    filled: bool = True,
    fill_colors: Sequence[Any] | None = None,
    rounded: bool = True,
    direction: str = "auto",
) -> str:
    """Export a tree as an SVG image.

    Parameters
    ----------
    model : estimator
        A fitted tree or tree ensemble.
    tree : int, default=None
        Zero-based index of the tree in an ensemble. If None, the first tree.
    max_depth : int, default=None
        Depth at which subtrees are folded into one node. If None, depth is not limited.
    max_nodes : int, "auto" or None, default="auto"
        Maximum number of visible nodes; the splits with the largest weight are expanded first. "auto" is 41, or no
        limit if `max_depth` is given. None is no limit.
    highlight : dict, list or table of one row, default=None
        A row whose decision path is highlighted, and expanded even beyond `max_nodes`.
    data : table, default=None
        If given, each split shows a histogram of its column over the rows of `data` that reach it.
    feature_names : sequence of str, default=None
        Names of the features. If None, the model's column names are used.
    class_names : sequence of str, default=None
        Names of the classes, in the order of `classes_`. Ignored in regression.
    impurity : bool, default=False
        Whether to show each node's impurity. Gradient-boosted trees have none.
    counts : bool, default=False
        Whether to show the weight of each class in every node or, in regression, the prediction at each split.
    node_ids : bool, default=False
        Whether to show each node's number, as used by `apply` and `explain_split`.
    proportion : bool, default=False
        Whether to show proportions instead of row counts and class weights.
    precision : int or None, default=None
        Number of decimals of impurities and values; None chooses it automatically. Thresholds always keep the digits
        that separate the training rows.
    filled : bool, default=True
        Whether to color each node by its predicted class or value.
    fill_colors : sequence of Matplotlib colors, default=None
        One color per class, or one color in regression. If None, a colorblind-safe palette is used.
    rounded : bool, default=True
        Whether to round the corners of the nodes.
    direction : {"auto", "down", "right"}, default="auto"
        Orientation of the tree. "auto" is "right" if the tree is otherwise wider than 1,100 px and that makes it
        narrower.

    Returns
    -------
    str
        The SVG source.
    """
    options = NodeOptions(
        feature_names=feature_names,
        class_names=class_names,
        impurity=impurity,
        counts=counts,
        node_ids=node_ids,
        proportion=proportion,
        precision=precision,
        fill_colors=fill_colors,
    )
    diagram = build_diagram(
        model, options, tree=tree, max_depth=max_depth, max_nodes=max_nodes, highlight=highlight, data=data
    )
    drawing = compute_layout(diagram, estimate_text_width, direction=direction, filled=filled, rounded=rounded)
    width, height = math.ceil(drawing.width), math.ceil(drawing.height)
    aria_label = escape(": ".join(filter(None, ("Decision tree", diagram.title))))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" aria-label="{aria_label}" font-family="{FONT_FAMILIES}" '
        f'font-size="{FONT_SIZE}" fill="{TEXT_COLOR}">',
        f'<rect width="{width}" height="{height}" fill="{BACKGROUND_COLOR}"/>',
        *map(_render_edge, drawing.edges),
        *map(_render_group, drawing.groups),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _render_edge(edge: EdgePath) -> str:
    path_data = "M{} L{} C{} {} {} L{}".format(*(f"{x:.1f},{y:.1f}" for x, y in edge.points))
    return f'<path d="{path_data}" fill="none" stroke="{edge.color}" stroke-width="{edge.width:.1f}"/>'


def _render_group(group: Group) -> str:
    tooltip = f"<title>{escape(group.tooltip)}</title>" if group.tooltip else ""
    shapes = "".join(_render_box(shape) if isinstance(shape, Box) else _render_text(shape) for shape in group.shapes)
    return f'<g class="hornbeam-{group.role}">{tooltip}{shapes}</g>'


def _render_box(box: Box) -> str:
    attributes = f' rx="{box.radius:g}"' if box.radius else ""
    attributes += f' stroke="{box.border}" stroke-width="{box.border_width:g}"' if box.border else ""
    attributes += ' stroke-dasharray="5 3"' if box.is_dashed else ""
    size = f'width="{box.width:.1f}" height="{box.height:.1f}"'
    return f'<rect x="{box.x:.1f}" y="{box.y:.1f}" {size} fill="{box.fill}"{attributes}/>'


def _render_text(text: Text) -> str:
    attributes = ' font-weight="bold"' if text.is_bold else ""
    attributes += f' fill="{text.color}"' if text.color != TEXT_COLOR else ""
    return f'<text x="{text.x:.1f}" y="{text.y:.1f}" text-anchor="{text.anchor}"{attributes}>{escape(text.text)}</text>'

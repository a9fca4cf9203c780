"""Rendering of a tree diagram with Matplotlib."""

import math
import warnings
from collections.abc import Sequence
from functools import cache
from numbers import Real
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, Rectangle
from matplotlib.path import Path
from matplotlib.text import Annotation
from matplotlib.transforms import Affine2D, ScaledTranslation

from hornbeam.exceptions import InputError
from hornbeam.plotting.diagram import Diagram, NodeLimit, build_diagram
from hornbeam.plotting.labels import NodeOptions
from hornbeam.plotting.layout import compute_layout
from hornbeam.plotting.shapes import Box, Drawing, Point, Text
from hornbeam.plotting.style import BACKGROUND_COLOR, find_font_families
from hornbeam.plotting.text_layout import FONT_SIZE, TextMeasurer

POINTS_PER_INCH = 72
MIN_FONT_SIZE, DEFAULT_FONT_SIZE, MAX_FONT_SIZE = 9.0, 10.0, 14.0  # in points; 9 pt is 12 px
MAX_FIGURE_INCHES = 200  # per side; a larger figure needs gigabytes to render
HINTING_FACTOR = 1.06  # hinting snaps small text to pixels, which can widen it
FALLBACK_NODE_LIMITS = (31, 21, 15, 11, 7, 3)
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_EDGE_PATH_CODES = [Path.MOVETO, Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4, Path.LINETO]


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | bool | None = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int | None = 3,
    ax: Axes | None = None,
    fontsize: float | None = None,
    fill_colors: Sequence[Any] | None = None,
    counts: bool = True,
    tree: int | None = None,
    max_nodes: NodeLimit = "auto",
    highlight: Any = None,
    data: Any = None,
    direction: str = "auto",
) -> list[Annotation]:
    """Plot a tree with Matplotlib.

    A figure that contains only the tree is enlarged until the text is readable. In a figure with other axes, more nodes
    are folded instead; if `max_depth` or `max_nodes` prevents that, the text shrinks, with a warning.

    Parameters
    ----------
    decision_tree : estimator
        A fitted tree or tree ensemble.
    max_depth : int, default=None
        Depth at which subtrees are folded into one node. If None, depth is not limited.
    feature_names : sequence of str, default=None
        Names of the features. If None, the model's column names are used.
    class_names : sequence of str or bool, default=None
        Names of the classes, in the order of `classes_`. With None or a bool, the class labels are used. Ignored in
        regression.
    label : {"all", "root", "none"}, default="all"
        The nodes in which statistics are labeled with their names.
    filled : bool, default=False
        Whether to color each node by its predicted class or value.
    impurity : bool, default=True
        Whether to show each node's impurity. Gradient-boosted trees have none.
    node_ids : bool, default=False
        Whether to show each node's number, as used by `apply` and `explain_split`.
    proportion : bool, default=False
        Whether to show proportions instead of row counts and class weights.
    rounded : bool, default=False
        Whether to round the corners of the nodes.
    precision : int or None, default=3
        Number of decimals of impurities and values; None chooses it automatically. Thresholds always keep the digits
        that separate the training rows.
    ax : matplotlib.axes.Axes, default=None
        Axes to clear and draw on. If None, the current axes are used.
    fontsize : float, default=None
        Font size in points. If None, the largest size that fits, from 9 to 14.
    fill_colors : sequence of Matplotlib colors, default=None
        One color per class, or one color in regression. If None, a colorblind-safe palette is used.
    counts : bool, default=True
        Whether to show the weight of each class in every node or, in regression, the prediction at each split.
    tree : int, default=None
        Zero-based index of the tree in an ensemble. If None, the first tree.
    max_nodes : int, "auto" or None, default="auto"
        Maximum number of visible nodes; the splits with the largest weight are expanded first. "auto" is 41, or no
        limit if `max_depth` is given. None is no limit.
    highlight : dict, list or table of one row, default=None
        A row whose decision path is highlighted, and expanded even beyond `max_nodes`.
    data : table, default=None
        If given, each split shows a histogram of its column over the rows of `data` that reach it.
    direction : {"auto", "down", "right"}, default="auto"
        Orientation of the tree. "auto" is "right" if the tree is otherwise wider than 1,100 px and that makes it
        narrower.

    Returns
    -------
    list of matplotlib.text.Annotation
        One annotation per line of text.
    """
    if fontsize is not None and not (isinstance(fontsize, Real) and 0 < fontsize < math.inf):
        raise InputError(f"fontsize must be a positive number of points; got {fontsize!r}.")
    options = NodeOptions(
        feature_names=feature_names,
        class_names=class_names,
        impurity=impurity,
        counts=counts,
        node_ids=node_ids,
        proportion=proportion,
        precision=precision,
        label=label,
        fill_colors=fill_colors,
    )

    def build_limited_diagram(node_limit: NodeLimit) -> Diagram:
        return build_diagram(
            decision_tree, options, tree=tree, max_depth=max_depth, max_nodes=node_limit, highlight=highlight, data=data
        )

    diagram = build_limited_diagram(max_nodes)
    families = find_font_families(diagram.get_texts())
    measure_text = build_text_measurer(families)
    drawing = compute_layout(diagram, measure_text, direction=direction, filled=filled, rounded=rounded)
    ax = _get_current_axes() if ax is None else ax
    ax.clear()
    ax.set_axis_off()
    required_size = fontsize or MIN_FONT_SIZE
    figure = ax.figure
    if isinstance(figure, Figure) and len(figure.axes) == 1:
        if _compute_fitting_font_size(drawing, ax) < required_size:
            _enlarge_figure(figure, ax, drawing, fontsize or DEFAULT_FONT_SIZE)
    elif max_depth is None and max_nodes == "auto":
        for node_limit in FALLBACK_NODE_LIMITS:
            if _compute_fitting_font_size(drawing, ax) < required_size:
                diagram = build_limited_diagram(node_limit)
                drawing = compute_layout(diagram, measure_text, direction=direction, filled=filled, rounded=rounded)
    fitting_size = _compute_fitting_font_size(drawing, ax)
    if fitting_size < 0.99 * required_size:
        warnings.warn(
            f"The tree fits its axes only at font size {fitting_size:.1f}. Enlarge the axes or reduce max_depth.",
            stacklevel=2,
        )
    return _render_drawing(drawing, ax, families, min(fitting_size, fontsize or MAX_FONT_SIZE))


def build_text_measurer(families: list[str]) -> TextMeasurer:
    """Return a cached function that measures text in the font `families`."""
    scale = 4  # measure at a large size, where hinting has little effect
    renderer = RendererAgg(1, 1, POINTS_PER_INCH * scale)
    fonts = [FontProperties(family=families, size=FONT_SIZE, weight=weight) for weight in ("normal", "bold")]

    @cache
    def measure_text(text: str, is_bold: bool) -> float:
        return renderer.get_text_width_height_descent(text, fonts[is_bold], False)[0] / scale * HINTING_FACTOR

    return measure_text


def _get_current_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.gca()


def _compute_fitting_font_size(drawing: Drawing, ax: Axes) -> float:
    """Return the largest font size, in points, at which `drawing` fits in `ax`."""
    pixels_per_unit = min(ax.bbox.width / drawing.width, ax.bbox.height / drawing.height)
    return pixels_per_unit / ax.figure.dpi * POINTS_PER_INCH * FONT_SIZE


def _enlarge_figure(figure: Figure, ax: Axes, drawing: Drawing, fontsize: float) -> None:
    """Enlarge `figure`, up to `MAX_FIGURE_INCHES` per side, so that `drawing` fits in `ax` at `fontsize`."""
    inches_per_unit = fontsize / FONT_SIZE / POINTS_PER_INCH
    position = ax.get_position()
    required_size = drawing.width * inches_per_unit / position.width, drawing.height * inches_per_unit / position.height
    width, height = (
        max(current, min(required, MAX_FIGURE_INCHES))
        for current, required in zip(figure.get_size_inches(), required_size, strict=True)
    )
    figure.set_size_inches(width, height)


def _render_drawing(drawing: Drawing, ax: Axes, families: list[str], fontsize: float) -> list[Annotation]:
    """Add the shapes of `drawing` to `ax`, scaled to `fontsize`, and return the text annotations."""
    # Use inches from the center of the axes, so that boxes still fit their text after the axes are resized.
    points_per_unit = fontsize / FONT_SIZE
    to_inches = Affine2D().translate(-drawing.width / 2, -drawing.height / 2).scale(points_per_unit / POINTS_PER_INCH)
    to_center = ScaledTranslation(0.5, 0.5, ax.transAxes)  # type: ignore[arg-type]
    transform = to_inches.scale(1, -1) + ax.figure.dpi_scale_trans + to_center
    artist_options: dict[str, Any] = {"transform": transform, "clip_on": False, "in_layout": False}
    # The text is always dark, so it needs a light background in every Matplotlib style.
    background = Rectangle(
        (0, 0), drawing.width, drawing.height, color=BACKGROUND_COLOR, linewidth=0, zorder=0, **artist_options
    )
    ax.add_artist(background)
    edges = PathCollection(
        [Path(edge.points, _EDGE_PATH_CODES) for edge in drawing.edges],
        facecolors="none",
        edgecolors=[edge.color for edge in drawing.edges],
        linewidths=[edge.width * points_per_unit for edge in drawing.edges],
        zorder=0.5,
        **artist_options,
    )
    ax.add_collection(edges, autolim=False)
    shapes = [shape for group in drawing.groups for shape in group.shapes]
    boxes = [shape for shape in shapes if isinstance(shape, Box)]
    for frame in (box for box in boxes if box.border):
        ax.add_artist(_build_frame_patch(frame, points_per_unit, artist_options))
    # With many classes, bars have thousands of segments, which only a collection renders quickly.
    bars = [box for box in boxes if not box.border]
    fills = PolyCollection(
        list(map(_get_corners, bars)), facecolors=[bar.fill for bar in bars], linewidths=0, **artist_options
    )
    ax.add_collection(fills, autolim=False).set_zorder(1.5)
    # Dollar signs in a name must not start math text.
    style: dict[str, Any] = {"parse_math": False, "usetex": False, "va": "baseline", "xycoords": transform}
    fonts = [FontProperties(family=families, size=fontsize, weight=weight) for weight in ("normal", "bold")]
    return [
        ax.annotate(
            text.text,
            (text.x, text.y),
            annotation_clip=False,
            fontproperties=fonts[text.is_bold],
            color=text.color,
            ha=_ALIGNMENTS[text.anchor],
            **style,
        )
        for text in shapes
        if isinstance(text, Text)
    ]


def _build_frame_patch(box: Box, points_per_unit: float, artist_options: dict[str, Any]) -> FancyBboxPatch:
    style = f"round,pad=0,rounding_size={box.radius}" if box.radius else "square,pad=0"
    patch_options: dict[str, Any] = {
        "facecolor": box.fill,
        "edgecolor": box.border,
        "linewidth": box.border_width * points_per_unit,
    }
    linestyle = "--" if box.is_dashed else "-"
    return FancyBboxPatch(
        (box.x, box.y), box.width, box.height, style, linestyle=linestyle, **patch_options | artist_options
    )


def _get_corners(box: Box) -> list[Point]:
    right, bottom = box.x + box.width, box.y + box.height
    return [(box.x, box.y), (right, box.y), (right, bottom), (box.x, bottom)]

"""Export of a tree to Graphviz's DOT language."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any, TextIO

from hornbeam.export.formatting import escape_unprintable
from hornbeam.files.atomic import replace_atomically
from hornbeam.plotting.boxes import EDGE_LABEL_WIDTH, TEXT_WIDTH
from hornbeam.plotting.diagram import NodeLimit, build_diagram
from hornbeam.plotting.labels import NodeOptions
from hornbeam.plotting.layout import compute_edge_width
from hornbeam.plotting.style import BACKGROUND_COLOR, HIGHLIGHT_COLOR, LINE_COLOR
from hornbeam.plotting.text_layout import estimate_text_width, wrap_text

MAX_LINES = 40  # Graphviz rejects strings longer than 16,384 bytes


def export_graphviz(
    decision_tree: Any,
    out_file: str | os.PathLike[str] | TextIO | None = None,
    *,
    max_depth: int | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | bool | None = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int | None = 3,
    fontname: str = "helvetica",
    fill_colors: Sequence[Any] | None = None,
    counts: bool = True,
    tree: int | None = None,
    max_nodes: NodeLimit = None,
    highlight: Any = None,
) -> str | None:
    """Export a tree in DOT format. By default no node is folded.

    Parameters
    ----------
    decision_tree : estimator
        A fitted tree or tree ensemble.
    out_file : str, path-like or text stream, default=None
        Destination of the DOT source. If None, the source is returned.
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
    leaves_parallel : bool, default=False
        Whether to draw all leaves at the same rank.
    impurity : bool, default=True
        Whether to show each node's impurity. Gradient-boosted trees have none.
    node_ids : bool, default=False
        Whether to show each node's number, as used by `apply` and `explain_split`.
    proportion : bool, default=False
        Whether to show proportions instead of row counts and class weights.
    rotate : bool, default=False
        Whether to orient the tree from left to right instead of from top to bottom.
    rounded : bool, default=False
        Whether to round the corners of the nodes.
    special_characters : bool, default=False
        Whether to use the symbols ± and …, which PostScript fonts may lack. Names are never altered.
    precision : int or None, default=3
        Number of decimals of impurities and values; None chooses it automatically. Thresholds always keep the digits
        that separate the training rows.
    fontname : str, default="helvetica"
        Name of the font.
    fill_colors : sequence of Matplotlib colors, default=None
        One color per class, or one color in regression. If None, a colorblind-safe palette is used.
    counts : bool, default=True
        Whether to show the weight of each class in every node or, in regression, the prediction at each split.
    tree : int, default=None
        Zero-based index of the tree in an ensemble. If None, the first tree.
    max_nodes : int, "auto" or None, default=None
        Maximum number of visible nodes; the splits with the largest weight are expanded first. "auto" is 41, or no
        limit if `max_depth` is given. None is no limit.
    highlight : dict, list or table of one row, default=None
        A row whose decision path is highlighted, and expanded even beyond `max_nodes`.

    Returns
    -------
    str or None
        The DOT source if `out_file` is None.
    """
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
    diagram = build_diagram(
        decision_tree, options, tree=tree, max_depth=max_depth, max_nodes=max_nodes, highlight=highlight
    )

    def replace_symbols(text: str) -> str:
        return text if special_characters else text.replace("±", "+/-").replace("…", "...")

    @cache  # most lines recur
    def wrap_label(text: str, width: float) -> str:
        return "\\n".join(map(_escape_text, wrap_text(text, width, estimate_text_width, max_lines=MAX_LINES)))

    def quote_label(texts: Sequence[str], width: float) -> str:
        return '"' + "\\n".join([wrap_label(text, width) for text in texts if text]) + '"'

    font = f'"{_escape_text(escape_unprintable(fontname))}"'
    notes = [diagram.title, *map(replace_symbols, diagram.notes)]
    if counts and diagram.legend:
        notes.append("Classes: " + ", ".join(name for name, _ in diagram.legend))
    lines = [
        "digraph Tree {",
        f"graph [fontname={font}, label={quote_label(notes, 4 * TEXT_WIDTH)}, labelloc=t, ordering=out, "
        f"rankdir={'LR' if rotate else 'TB'}];",
        f"node [fontname={font}, shape=box];",
        f"edge [fontname={font}, arrowhead=none];",
    ]
    for node in diagram.nodes:
        style_flags = {"filled": True, "rounded": rounded, "dashed": node.is_folded, "bold": node.is_highlighted}
        style = ",".join(name for name, is_set in style_flags.items() if is_set)
        heading = replace_symbols(node.heading) if node.is_terminal and not diagram.legend else node.heading
        text = quote_label([heading, *map(replace_symbols, node.detail_lines)], TEXT_WIDTH)
        fill = node.fill_color if filled else BACKGROUND_COLOR
        lines.append(f'"{node.name}" [label={text}, style="{style}", fillcolor="{fill}"];')
        if node.parent is not None:
            edge_label = quote_label([node.full_edge_label], EDGE_LABEL_WIDTH)
            edge_color = HIGHLIGHT_COLOR if node.is_highlighted else LINE_COLOR
            attributes = f'label={edge_label}, penwidth={compute_edge_width(node) / 2:.1f}, color="{edge_color}"'
            lines.append(f'"{diagram.nodes[node.parent].name}" -> "{node.name}" [{attributes}];')
    if leaves_parallel:
        lines.append("{rank=same; " + " ".join(f'"{node.name}";' for node in diagram.nodes if node.is_terminal) + "}")
    dot = "\n".join([*lines, "}\n"])
    if out_file is None:
        return dot
    if isinstance(out_file, str | os.PathLike):
        with replace_atomically(out_file) as stream:
            stream.write(dot.encode())
    else:
        out_file.write(dot)
    return None


def _escape_text(text: str) -> str:
    # Graphviz interprets entities such as &lt; even in a non-HTML string.
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

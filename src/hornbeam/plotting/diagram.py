"""The content of a tree diagram before layout: its visible nodes, with their labels and colors."""

import heapq
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from hornbeam.exceptions import InputError
from hornbeam.export.formatting import escape_unprintable, format_count
from hornbeam.export.options import validate_optional_count
from hornbeam.model.category_omission import restore_categories_from_table
from hornbeam.model.model import Model, get_model
from hornbeam.plotting.labels import LabelFormatter, NodeOptions
from hornbeam.plotting.node_data import Histogram, compute_decision_path, compute_histograms
from hornbeam.plotting.style import BACKGROUND_COLOR, PALETTE, get_class_colors, mix_colors
from hornbeam.tree.conditions import get_branches, iterate_edges
from hornbeam.tree.structure import LEAF, Tree

DEFAULT_MAX_NODES, MAX_BRANCHES, MAX_LEGEND_ENTRIES = 41, 12, 40
_MAX_TINT = 0.45  # keeps dark text readable
_MARKER_WIDTH = 0.04  # of the prediction marker, as a fraction of the bar

NodeLimit = int | Literal["auto"] | None


@dataclass
class DiagramNode:
    """A visible node: a split, a leaf, a folded subtree, or a summary of a split's hidden branches."""

    name: str  # unique in the diagram
    parent: int | None  # index in Diagram.nodes
    depth: int
    heading: str
    detail_lines: list[str]
    row_fraction: float  # of the root's rows
    is_terminal: bool = True  # has no visible children
    is_folded: bool = False  # represents hidden nodes
    is_highlighted: bool = False
    edge_label: str = ""  # label of the incoming edge
    full_edge_label: str = ""  # with a longer list of categories
    fill_color: str = BACKGROUND_COLOR
    bar: list[tuple[float, float, str]] = field(default_factory=list)  # (start, end, color), within [0, 1]
    histogram: Histogram | None = None


class _LabeledEdge(NamedTuple):
    """An edge to `node`. It keeps no condition, whose category set can be large."""

    node: int
    depth: int
    label: str
    full_label: str


@dataclass(frozen=True)
class Diagram:
    """The nodes, title, notes and legend of a tree diagram."""

    nodes: list[DiagramNode]  # in depth-first order
    title: str
    notes: list[str]
    legend: list[tuple[str, str]]  # (class name, color)

    def get_texts(self) -> list[str]:
        texts = [self.title, *self.notes, *(name for name, _ in self.legend)]
        return texts + [text for node in self.nodes for text in (node.heading, node.edge_label, *node.detail_lines)]


def build_diagram(
    estimator: Any,
    options: NodeOptions,
    *,
    tree: int | None,
    max_depth: int | None,
    max_nodes: NodeLimit,
    highlight: Any = None,
    data: Any = None,
) -> Diagram:
    """Return the diagram of one tree of `estimator`. The keyword parameters are those of `export_svg`."""
    full_model = get_model(estimator)
    if data is not None:  # a histogram has one bar per category
        full_model = restore_categories_from_table(full_model, data)
    model, title = _select_tree(full_model, tree)
    validate_optional_count("max_depth", max_depth, 0)
    auto_node_limit = DEFAULT_MAX_NODES if max_depth is None else None
    node_limit = auto_node_limit if max_nodes == "auto" else max_nodes
    validate_optional_count("max_nodes", node_limit, 1)
    has_raw_scores = full_model.aggregation is not None and full_model.aggregation.is_gradient_boosting
    formatter = LabelFormatter(model, options, has_raw_scores=has_raw_scores)
    path = {} if highlight is None else compute_decision_path(model, highlight)
    expanded = _select_expanded_splits(model.tree, max_depth, node_limit, path)
    edges = _collect_edges(formatter, expanded)
    nodes, node_by_tree_node = _build_nodes(formatter, edges, expanded, path)
    colors = _resolve_colors(options.fill_colors, len(formatter.class_labels) or 1)
    if formatter.class_labels:
        _assign_class_colors(formatter, node_by_tree_node, colors)
    elif model.tree.value.shape[1] == 1:
        _assign_regression_colors(formatter, node_by_tree_node, colors[0])
    if data is not None:
        histograms = compute_histograms(model, data, {node: [edge.node for edge in edges[node]] for node in edges})
        for tree_node, diagram_node in node_by_tree_node.items():
            diagram_node.histogram = histograms.get(tree_node)

    notes = [] if formatter.class_labels else [formatter.describe_leaf_values() + "."]
    legend = []
    if formatter.class_labels:
        legend = list(zip(formatter.class_labels, colors, strict=True))
        if len(legend) > MAX_LEGEND_ENTRIES:
            most_frequent = np.sort(np.argsort(-model.tree.value[0], kind="stable")[:MAX_LEGEND_ENTRIES])
            notes.append(f"The legend has the commonest {MAX_LEGEND_ENTRIES} of {len(legend):,} classes.")
            legend = [legend[index] for index in most_frequent]
    if any(node.is_folded for node in nodes):
        notes.append(
            f"Dashed boxes are folded: the whole tree has {format_count(model.tree.leaf_count, 'leaf', 'leaves')}."
        )
    if path:
        notes.append("The row's path is in black.")
    return Diagram(nodes, title, notes, legend)


def _select_tree(model: Model, index: int | None) -> tuple[Model, str]:
    """Return tree `index` of `model` as a single-tree model, and the title of its diagram."""
    if model.is_rule_set:
        raise InputError("Cannot draw a rule set as a tree. Export its rules instead.")
    validate_optional_count("tree", index, 0)
    index = int(index or 0)
    tree_count = len(model.trees)
    if index >= tree_count:
        raise InputError(
            f"tree={index} is out of range: the model has {format_count(tree_count, 'tree')}, indexed from 0."
        )
    title_parts = [", ".join(map(escape_unprintable, model.target_schema.names))]
    if model.aggregation is not None:
        title_parts.append(f"Tree {index + 1:,} of {tree_count:,} in this {model.estimator_name}")
    return model.view_tree_model(index), ": ".join(filter(None, title_parts))


def _select_expanded_splits(
    tree: Tree, max_depth: int | None, node_limit: int | None, path: dict[int, float]
) -> dict[int, set[int]]:
    """Return the splits to expand, each with its visible children.

    Splits are expanded in order of decreasing weight, up to `node_limit` nodes. Those on `path` are expanded regardless
    of that limit.
    """
    node_limit = len(tree) if node_limit is None else node_limit
    max_branches = max(2, min(MAX_BRANCHES, node_limit - 1))  # for a split whose children do not all fit
    expanded: dict[int, set[int]] = {}
    heap = [(not path, 0.0, 0, 0)]  # (is_optional, negated weight, node, depth)
    node_count = 1
    while heap:
        is_optional, _, node, depth = heapq.heappop(heap)
        if tree.column.item(node) == LEAF or depth == max_depth:
            continue
        children = [child for child, _ in get_branches(tree, node)]
        children.sort(key=lambda child: (-path.get(child, 0.0), -tree.weight.item(child)))
        added_count = len(children) if node_count + len(children) <= node_limit else min(max_branches, len(children))
        if is_optional and node_count + added_count > node_limit:
            continue
        node_count += added_count
        expanded[node] = set(children if added_count == len(children) else children[: added_count - 1])
        for child in expanded[node]:
            heapq.heappush(heap, (is_optional or child != children[0], -tree.weight.item(child), child, depth + 1))
    return expanded


def _collect_edges(formatter: LabelFormatter, expanded: dict[int, set[int]]) -> dict[int, list[_LabeledEdge]]:
    """Return the outgoing edges of each split in `expanded`. Only those to visible children have labels."""
    edges: dict[int, list[_LabeledEdge]] = {node: [] for node in expanded}
    for edge in iterate_edges(formatter.tree, formatter.model.schema, expanded_nodes=expanded):
        label = full_label = ""
        if edge.node in expanded[edge.parent]:
            label = formatter.format_edge(edge.condition)
            full_label = formatter.format_edge(edge.condition, is_full_label=True) if edge.condition.codes else label
        edges[edge.parent].append(_LabeledEdge(edge.node, edge.depth, label, full_label))
    return edges


def _build_nodes(
    formatter: LabelFormatter,
    edges: dict[int, list[_LabeledEdge]],
    expanded: dict[int, set[int]],
    path: dict[int, float],
) -> tuple[list[DiagramNode], dict[int, DiagramNode]]:
    """Return the diagram's nodes, and those that are not summary nodes by their index in the tree."""
    tree = formatter.tree
    leaf_counts = tree.sum_over_subtrees((tree.column == LEAF).astype(np.float64))
    total_row_count = max(1, int(tree.row_counts[0]))
    nodes: list[DiagramNode] = []
    node_by_tree_node: dict[int, DiagramNode] = {}
    stack: list[tuple[int | None, _LabeledEdge | DiagramNode | None]] = [(None, None)]
    while stack:
        parent, edge = stack.pop()
        if isinstance(edge, DiagramNode):
            nodes.append(edge)
            continue
        node, depth = (edge.node, edge.depth) if edge else (0, 0)
        is_terminal = node not in expanded
        index = len(nodes)
        diagram_node = DiagramNode(
            name=str(tree.get_node_ids(node)),
            parent=parent,
            depth=depth,
            heading=formatter.format_prediction(node) if is_terminal else formatter.format_split(node),
            detail_lines=formatter.format_details(node, is_terminal=is_terminal),
            row_fraction=tree.row_counts.item(node) / total_row_count,
            is_terminal=is_terminal,
            is_folded=is_terminal and tree.column.item(node) != LEAF,
            is_highlighted=node in path,
        )
        if diagram_node.is_folded:
            diagram_node.detail_lines.append(f"… {leaf_counts[node]:,.0f} leaves")
        if edge:
            diagram_node.edge_label, diagram_node.full_edge_label = edge.label, edge.full_label
        nodes.append(diagram_node)
        node_by_tree_node[node] = diagram_node
        if is_terminal:
            continue
        if hidden_children := [child_edge.node for child_edge in edges[node] if child_edge.node not in expanded[node]]:
            row_count = int(tree.row_counts[hidden_children].sum())
            summary_node = DiagramNode(
                name=f"{diagram_node.name}+",
                parent=index,
                depth=depth + 1,
                heading=f"{len(hidden_children):,} more branches",
                detail_lines=[formatter.format_row_count(row_count)],
                row_fraction=row_count / total_row_count,
                is_folded=True,
                is_highlighted=any(child in path for child in hidden_children),
                edge_label="the others",
                full_edge_label="the others",
            )
            stack.append((index, summary_node))
        stack.extend((index, child_edge) for child_edge in reversed(edges[node]) if child_edge.node in expanded[node])
    return nodes, node_by_tree_node


def _resolve_colors(fill_colors: Any, count: int) -> list[str]:
    """Return `count` hexadecimal colors from `fill_colors`, or from the default palette if it is None."""
    if fill_colors is None:
        return get_class_colors(count)
    from matplotlib.colors import is_color_like, to_hex

    if (
        isinstance(fill_colors, str)
        or not hasattr(fill_colors, "__len__")
        or len(fill_colors) < count
        or not all(map(is_color_like, fill_colors))
    ):
        raise InputError(f"fill_colors must list {format_count(count, 'Matplotlib color')}; got {fill_colors!r}.")
    return [to_hex(color) for color in fill_colors][:count]


def _assign_class_colors(
    formatter: LabelFormatter, node_by_tree_node: dict[int, DiagramNode], colors: list[str]
) -> None:
    """Tint each node by its predicted class, and stack the class probabilities in its bar, in place."""
    tree_nodes, nodes = list(node_by_tree_node), list(node_by_tree_node.values())
    probabilities = formatter.tree.value[tree_nodes]
    predicted_classes = formatter.model.target_schema.select_class_indices(probabilities)
    uniform_probability = 1 / max(2, len(colors))
    margins = np.maximum(0, probabilities[np.arange(len(nodes)), predicted_classes] - uniform_probability)
    tints = _MAX_TINT * margins / (1 - uniform_probability)
    for node, class_index, tint in zip(nodes, predicted_classes.tolist(), tints.tolist(), strict=True):
        node.fill_color = mix_colors(BACKGROUND_COLOR, colors[class_index], tint)
    segments = np.nonzero(probabilities * formatter.tree.row_counts[tree_nodes, None])  # (node indices, class indices)
    ends = np.cumsum(probabilities, axis=1)[segments]
    starts = ends - probabilities[segments]
    for index, class_index, start, end in zip(*(array.tolist() for array in (*segments, starts, ends)), strict=True):
        nodes[index].bar.append((start, end, colors[class_index]))


def _assign_regression_colors(formatter: LabelFormatter, node_by_tree_node: dict[int, DiagramNode], color: str) -> None:
    """Tint each node by its prediction, and show that and the dispersion in its bar on a common scale, in place."""
    centers = formatter.tree.value[list(node_by_tree_node), 0]
    dispersions = np.array([formatter.get_dispersion(tree_node) or 0.0 for tree_node in node_by_tree_node])
    low = (centers - dispersions).min()
    span = (centers + dispersions).max() - low or 1.0
    for node, center, dispersion in zip(
        node_by_tree_node.values(), (centers - low) / span, dispersions / span, strict=True
    ):
        marker_start = center * (1 - _MARKER_WIDTH)
        node.fill_color = mix_colors(BACKGROUND_COLOR, color, _MAX_TINT * center)
        node.bar = [
            (center - dispersion, center + dispersion, PALETTE[4]),
            (marker_start, marker_start + _MARKER_WIDTH, PALETTE[7]),
        ]

"""Training of one ID3, C4.5 or C5.0 tree from an encoded table."""

import heapq
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bin_edges import compute_midpoints
from hornbeam.data.dataset import Dataset
from hornbeam.growers.multiway.binarize import Intervals, binarize_tree
from hornbeam.growers.multiway.grower import grow_nodes
from hornbeam.growers.multiway.pruning import prune_nodes
from hornbeam.growers.multiway.state import MultiwayConfig, MultiwayData, MultiwayGrower, MultiwayNodes
from hornbeam.growers.multiway.workspace import create_grower, run_from_root
from hornbeam.runtime.progress import track_subtask
from hornbeam.runtime.threads import ThreadPool
from hornbeam.training.cart import LONG_CALL_CELL_COUNT, NO_LIMIT
from hornbeam.training.quinlan.discretization import find_cut_points
from hornbeam.tree.structure import Tree

J48_TOLERANCE, ID3_TOLERANCE = 1e-6, 1e-11
HIGH_CARDINALITY_RATIO = 0.3  # categories per case from which a column is excluded from C4.5's average gain
MAX_REPEAT_COUNT = 1000


@dataclass(frozen=True)
class QuinlanParameters:
    """Everything that configures the training of a multiway tree."""

    config: MultiwayConfig
    intervals: Intervals  # the numeric columns that are discretized
    column_order: NDArray[np.int64]  # the columns to search, in order
    max_leaves: int | None = None
    is_pruned: bool = False
    class_costs: NDArray[np.float64] | None = None  # they weight the rows, but not the leaves' probabilities


def build_id3_config(
    criterion: str, max_depth: int | None, min_samples_split: int, min_samples_leaf: int, max_leaves: int | None
) -> MultiwayConfig:
    """Return the grower configuration of ID3."""
    return MultiwayConfig(
        uses_gini=criterion == "gini",
        tolerance=ID3_TOLERANCE,
        min_samples_split=min_samples_split,
        min_samples_leaf=min_samples_leaf,
        max_depth=min(max_depth or NO_LIMIT, NO_LIMIT),
        max_branches=min(max_leaves or NO_LIMIT, NO_LIMIT),
        max_enumerated_categories=64,
    )


def build_c45_config(
    confidence: float, min_cases: float, max_depth: int | None, *, groups_categories: bool
) -> MultiwayConfig:
    """Return the grower configuration of C4.5, or of C5.0 with `groups_categories`."""
    return MultiwayConfig(
        is_c45=True,
        groups_categories=groups_categories,
        tolerance=J48_TOLERANCE,
        min_branch_weight=min_cases,
        max_depth=min(max_depth or NO_LIMIT, NO_LIMIT),
        max_branches=NO_LIMIT,
        max_enumerated_categories=0 if groups_categories else 1024,
        confidence=confidence,
        z_score=-NormalDist().inv_cdf(confidence),
    )


def compute_case_weights(weights: NDArray[np.float64] | None, row_count: int) -> NDArray[np.float64]:
    """Convert sample weights to the case counts that pruning needs.

    Integer multiples of the smallest weight, up to `MAX_REPEAT_COUNT`, count as repeated rows. Other weights are scaled
    so that the positive ones have a mean of 1.
    """
    if weights is None:
        return np.ones(row_count)
    weights = weights / weights.max()
    with np.errstate(over="ignore"):  # a subnormal minimum gives infinity, which exceeds MAX_REPEAT_COUNT
        multiples = weights / weights[weights > 0].min()
    if multiples.max() <= MAX_REPEAT_COUNT and np.allclose(multiples, np.rint(multiples), 1e-12, 0):
        return np.rint(multiples)
    return weights / weights[weights > 0].mean()


def find_intervals(dataset: Dataset, columns: NDArray[np.intp], max_bins: int) -> Intervals:
    """Discretize each of `columns` into at most `max_bins` intervals. Equal values always share an interval."""
    rows = dataset.get_weighted_rows()
    weights = compute_case_weights(dataset.weights, len(rows))[rows]
    labels = dataset.target[rows]
    intervals = {}
    for column in columns.tolist():
        values = dataset.table.read_column(column, rows)
        is_known = ~np.isnan(values)
        distinct, ranks = np.unique(values[is_known], return_inverse=True)
        cut_points = np.arange(len(distinct) - 1)
        if len(distinct) > max_bins:
            cut_points = find_cut_points(ranks, labels[is_known], weights[is_known], max_bins)
        intervals[column] = compute_midpoints(distinct[cut_points], distinct[cut_points + 1])
    return intervals


def _prepare_data(dataset: Dataset, parameters: QuinlanParameters, case_weights: NDArray[np.float64]) -> MultiwayData:
    """Return the grower's training data. Discretized columns are replaced by interval codes."""
    table = dataset.table
    category_counts = dataset.category_counts.copy()
    all_rows = np.arange(len(case_weights), dtype=np.int32)
    for column, (edges, _) in parameters.intervals.items():
        values = table.read_column(column, all_rows)
        codes = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
        table = table.replace_column(column, codes.astype(np.float32))
        category_counts[column] = len(edges) + 1
    is_low_cardinality = category_counts < HIGH_CARDINALITY_RATIO * case_weights.sum() - J48_TOLERANCE
    return MultiwayData(
        table=table,
        category_counts=category_counts,
        is_discretized=(category_counts != dataset.category_counts).astype(np.uint8),
        column_order=parameters.column_order,
        is_in_average_gain=(is_low_cardinality | ~is_low_cardinality[parameters.column_order].any()).astype(np.uint8),
        labels=dataset.target,
        weights=apply_class_costs(case_weights, dataset, parameters.class_costs),
        class_count=dataset.class_count,
    )


def apply_class_costs(
    weights: NDArray[np.float64], dataset: Dataset, class_costs: NDArray | None
) -> NDArray[np.float64]:
    """Return `weights` times the cost of each row's class, rescaled to the original total."""
    if class_costs is None:
        return weights
    cost_weights = weights * class_costs[dataset.target]
    return cost_weights * (weights.sum() / cost_weights.sum())


def train_quinlan_tree(dataset: Dataset, parameters: QuinlanParameters, case_weights: NDArray[np.float64]) -> Tree:
    """Grow and prune a multiway tree on the rows with nonzero `case_weights`, and return it as a binary `Tree`."""
    rows = np.flatnonzero(case_weights).astype(np.int32)
    data = _prepare_data(dataset, parameters, case_weights)
    grower = create_grower(parameters.config, data, rows, np.ones(len(rows)))
    thread_pool = ThreadPool(1, has_long_calls=len(rows) * len(parameters.column_order) > LONG_CALL_CELL_COUNT)
    grower.cancel_flag = thread_pool.cancel_flag

    def grow_and_prune() -> None:
        with track_subtask(0, 1 + parameters.is_pruned):
            run_from_root(grower, grow_nodes)
        if parameters.config.is_c45 and not thread_pool.cancel_flag[0]:
            prune_nodes(grower, 0)  # the stack is empty, so this only collapses subtrees that reduce no errors
        if parameters.is_pruned and not thread_pool.cancel_flag[0]:
            with track_subtask(1, 2):
                run_from_root(grower, prune_nodes)

    thread_pool.run(grow_and_prune)
    if parameters.max_leaves:
        _keep_best_splits(grower.nodes, parameters.max_leaves)
    return _finalize_tree(grower, dataset, parameters, rows)


def _finalize_tree(
    grower: MultiwayGrower, dataset: Dataset, parameters: QuinlanParameters, rows: NDArray[np.int32]
) -> Tree:
    """Binarize the grown tree, and lower each numeric threshold to the nearest value in `rows`, as C4.5 does.

    This does not change the path of any training row.
    """
    tree = binarize_tree(grower, parameters.intervals, parameters.class_costs)
    for column in np.unique(tree.column[tree.split_nodes]).tolist():
        if not grower.data.category_counts[column]:
            values = np.sort(dataset.table.read_column(column, rows))
            uses_column = tree.column == column
            upper_indices = np.searchsorted(values, tree.threshold[uses_column], "right")
            lower_values = values[upper_indices - 1]
            upper_values = values[np.minimum(upper_indices, len(values) - 1)]
            tree.threshold[uses_column] = lower_values
            tree.threshold_margin[uses_column] = -compute_midpoints(lower_values, upper_values)[1]
    return tree


def _keep_best_splits(nodes: MultiwayNodes, max_leaves: int) -> None:
    """Keep splits in best-first order up to `max_leaves` leaves. A split that would exceed the limit is skipped."""
    weighted_gains = nodes.gain * nodes.class_weights.sum(axis=1)
    child_count = nodes.child_count.copy()
    nodes.child_count[:] = 0
    frontier = [(0.0, 0)]
    leaf_count = 1
    while frontier:
        node = heapq.heappop(frontier)[1]
        if child_count[node] and leaf_count + child_count[node] - 1 <= max_leaves:
            nodes.child_count[node] = child_count[node]
            leaf_count += child_count[node] - 1
            for child in range(nodes.first_child[node], nodes.first_child[node] + child_count[node]):
                heapq.heappush(frontier, (-float(np.float32(weighted_gains[child])), child))


def grow_stump(
    dataset: Dataset, parameters: QuinlanParameters, column: int, fractions: NDArray[np.float64]
) -> tuple[Tree, float, float]:
    """Split a node on `column`, even with zero gain, and return the stump, its gain and its gain ratio.

    `fractions` holds the fraction of each row that reaches the node.
    """
    config = parameters.config.copy()
    config.max_depth = 1
    config.accepts_any_split = True
    case_weights = compute_case_weights(dataset.weights, len(fractions))
    intervals = {column: parameters.intervals[column]} if column in parameters.intervals else {}
    parameters = replace(parameters, config=config, intervals=intervals, column_order=np.array([column]))
    rows = np.flatnonzero(fractions * case_weights).astype(np.int32)
    grower = create_grower(config, _prepare_data(dataset, parameters, case_weights), rows, fractions[rows])
    run_from_root(grower, grow_nodes)
    stump = _finalize_tree(grower, dataset, parameters, dataset.get_weighted_rows())
    return stump, grower.nodes.gain[0], grower.nodes.gain_ratio[0]

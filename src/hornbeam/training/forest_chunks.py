"""Parallel growth of the trees of a forest.

The table is presorted once. The trees are divided into chunks, and each thread grows one chunk per kernel call.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.growers.cart.absolute_error import MedianBuffers
from hornbeam.growers.cart.grower import UNBOUNDED, expand_frontier, initialize_root
from hornbeam.growers.cart.packing import GrownTree, append_tree
from hornbeam.growers.cart.state import CartGrower
from hornbeam.growers.cart.workspace import (
    allocate_median_buffers,
    allocate_node_buffers,
    allocate_row_buffers,
    compute_max_leaf_count,
    create_grower,
    reserve_category_lists,
)
from hornbeam.growers.packer import Packer, allocate_packer, get_packed_trees
from hornbeam.model.metadata import SamplingHistory
from hornbeam.preprocessing.presort import (
    BINS,
    MAX_BIN_COUNT,
    UNSORTED,
    PresortConfig,
)
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, inline, kernel
from hornbeam.runtime.jit.intrinsics import fill_with_zeros, is_flag_set
from hornbeam.runtime.progress import get_progress_callback
from hornbeam.runtime.random import derive_seed, mix_bits
from hornbeam.runtime.threads import ThreadPool, WorkQueue
from hornbeam.training.bagging import BaggingParameters
from hornbeam.training.cart import NO_LIMIT, GrowerInputs, TreeParameters, prepare_grower_inputs
from hornbeam.training.category_evidence import prepare_ensemble_categories
from hornbeam.training.pruning import prune_packed_tree
from hornbeam.training.sampling import Sample, Sampler, draw_columns, draw_sample
from hornbeam.tree.criteria import ABSOLUTE_DIVERGENCE
from hornbeam.tree.node_layout import LIST_SECTION, SECTION_ARRAYS, SECTION_COUNT
from hornbeam.tree.packed import PackedTrees

MAX_NODES_PER_CHUNK, CHUNKS_PER_THREAD, MIN_CELLS_PER_CHUNK = 400_000, 6, 200_000
MAX_VALUES_PER_CHUNK = 4_000_000  # nodes times classes or targets
MIN_PARALLEL_CELL_COUNT, LONG_CALL_CELL_COUNT = 3_000, 200_000  # sampled rows times columns of one tree
GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2  # its multiples modulo 1 are a low-discrepancy sequence


@dataclass(frozen=True, kw_only=True)
class ForestParameters:
    """Validated hyperparameters of a forest."""

    tree: TreeParameters
    bagging: BaggingParameters
    max_bins: int | None  # None for exact splits
    balances_samples: bool = False  # class_weight="balanced_subsample"


@dataclass(frozen=True)
class SharedState:
    """The inputs that all threads share."""

    dataset: Dataset
    parameters: ForestParameters
    sampling: SamplingHistory
    sampler: Sampler
    inputs: GrowerInputs
    derived_features: DerivedFeatures
    column_variants: NDArray[np.int64]  # alternative column sets, which differ in their target encodings
    thread_pool: ThreadPool


def prepare_shared_state(
    dataset: Dataset, parameters: ForestParameters, sampling: SamplingHistory, thread_count: int
) -> SharedState:
    """Encode and presort the table."""
    evidence, target_encoded = prepare_ensemble_categories(dataset, sampling.seed)
    rows = dataset.get_weighted_rows()
    sampler = Sampler(sampling.stages[-1].rows)
    column_count = dataset.column_count
    cell_count = sampler.max_row_count * column_count
    thread_pool = ThreadPool(
        thread_count if cell_count >= MIN_PARALLEL_CELL_COUNT else 1, has_long_calls=cell_count > LONG_CALL_CELL_COUNT
    )
    max_bins = parameters.max_bins
    inputs = prepare_grower_inputs(
        replace(target_encoded.extend_dataset(dataset), weights=sampler.adjust_weights(dataset.weights)),
        evidence.configure_tree(parameters.tree),
        rows,
        PresortConfig(MAX_BIN_COUNT, UNSORTED) if max_bins is None else PresortConfig(max_bins, BINS),
        thread_pool,
        is_seeded=True,
        sample_fraction=sampler.sampling.sample_count / len(rows),
    )
    config = inputs.config
    config.is_pruned = float(parameters.tree.ccp_alpha) > 0
    config.source_columns = target_encoded.build_source_columns(column_count)
    variants = target_encoded.build_variant_columns(column_count)
    return SharedState(
        dataset, parameters, sampling, sampler, inputs, target_encoded.derived_features, variants, thread_pool
    )


def grow_chunks(shared: SharedState, tree_indices: range) -> list[PackedTrees]:
    """Grow the trees in parallel, and return their chunks in tree order."""
    dataset, config, thread_pool = shared.dataset, shared.inputs.config, shared.thread_pool
    cell_count = shared.sampler.max_row_count * dataset.column_count
    # Several chunks per thread balance the load, but each chunk adds Python overhead.
    chunk_size = max(
        len(tree_indices) // (thread_pool.thread_count * CHUNKS_PER_THREAD), MIN_CELLS_PER_CHUNK // cell_count
    )
    max_node_count = min(MAX_NODES_PER_CHUNK, MAX_VALUES_PER_CHUNK // shared.inputs.targets.output_count)
    chunk_size = min(
        chunk_size,
        -(-len(tree_indices) // thread_pool.thread_count),
        max_node_count // (2 * compute_max_leaf_count(shared.sampler.max_row_count, config)),
    )
    chunk_size = 1 if config.is_pruned else max(1, chunk_size)
    tasks = [tree_indices[start : start + chunk_size] for start in range(0, len(tree_indices), chunk_size)]
    pending_tasks = WorkQueue(tasks)
    chunks = {}
    report_progress = get_progress_callback()

    def run_worker() -> None:
        workspace = _allocate_workspace(shared)
        medians = (
            allocate_median_buffers(len(workspace.sample.row_indices), dataset.output_count)
            if config.divergence_type == ABSOLUTE_DIVERGENCE
            else None
        )
        for task in pending_tasks:
            if chunk := _grow_chunk(shared, workspace, task, medians):
                chunks[task.start] = chunk
                report_progress(len(chunks) / len(tasks))

    thread_pool.run(run_worker, max(1, min(thread_pool.thread_count, len(tasks))))
    return [chunks.pop(task.start) for task in tasks]


class _ForestWorkspace(Struct):
    """One thread's buffers, reused for all its trees."""

    grower: CartGrower
    grown_tree: GrownTree
    sample: Sample
    seed: int
    class_totals: Floats  # draws per class in the current sample; empty unless samples are class-balanced
    max_features: int
    packer: Packer
    columns: Ints  # the columns that each tree of the chunk may use, concatenated
    column_offsets: Ints  # each tree's start in `columns`, followed by the total length
    has_started_tree: bool  # the tree after the last packed one is partly or fully grown


def _allocate_workspace(shared: SharedState) -> _ForestWorkspace:
    """Allocate one thread's workspace, with private copies of the targets and the configuration."""
    sample = shared.sampler.allocate_sample()
    targets = shared.inputs.targets.copy()
    config = shared.inputs.config.copy()
    if sample.with_replacement:
        targets.weights = sample.counts
    nodes = allocate_node_buffers(compute_max_leaf_count(shared.sampler.max_row_count, config), targets.output_count)
    if not len(targets.labels) and targets.output_count == 1:
        nodes.sampled_targets = np.empty(len(nodes.links), np.float32)
    return _ForestWorkspace(
        grower=create_grower(
            shared.inputs.columns,
            targets,
            config,
            allocate_row_buffers(sample.row_indices, targets),
            nodes,
            shared.thread_pool.cancel_flag,
        ),
        grown_tree=GrownTree(nodes=nodes, category_list_offsets=np.zeros(1, np.int64)),
        sample=sample,
        seed=derive_seed(shared.sampling.seed),
        class_totals=np.empty(targets.output_count if shared.parameters.balances_samples else 0),
        max_features=config.max_features,
    )


def _grow_chunk(
    shared: SharedState, workspace: _ForestWorkspace, tree_indices: range, medians: MedianBuffers | None
) -> PackedTrees | None:
    """Grow and pack the trees numbered `tree_indices`. Return None if the fit is cancelled."""
    parameters, config, targets = shared.parameters, shared.inputs.config, shared.inputs.targets
    stores_split_statistics = bool(
        config.is_monotonic or config.is_pruned or config.divergence_type == ABSOLUTE_DIVERGENCE
    )
    workspace.packer = allocate_packer(
        len(tree_indices),
        len(workspace.grown_tree.nodes.links),
        targets.output_count,
        is_classification=len(targets.labels) > 0,
        stores_split_statistics=stores_split_statistics,
    )
    columns = [
        shared.column_variants[tree_index % len(shared.column_variants)][
            draw_columns(shared.sampling, tree_index, shared.column_variants.shape[1])
        ]
        for tree_index in tree_indices
    ]
    workspace.columns = np.concatenate(columns)
    workspace.column_offsets = np.cumsum([0, *map(len, columns)])
    while not _grow_trees(workspace, tree_indices.start, medians):
        _enlarge_category_lists(workspace)
    if shared.thread_pool.cancel_flag[0]:
        return None
    trees = shared.inputs.scales.unscale_trees(
        get_packed_trees(workspace.packer, "" if stores_split_statistics else parameters.tree.criterion)
    )
    trees = _release_spare_capacity(trees, workspace.packer)
    workspace.packer = Packer()  # free its arrays before the next chunk allocates its own
    return prune_packed_tree(trees, float(parameters.tree.ccp_alpha))


def _release_spare_capacity(trees: PackedTrees, packer: Packer) -> PackedTrees:
    """Copy the arrays of `trees` that use less than a quarter of their buffer in `packer`, which a view keeps alive."""
    arrays = {name: getattr(trees, name) for names in SECTION_ARRAYS for name in names}
    copies = {name: array.copy() for name, array in arrays.items() if 4 * len(array) < len(getattr(packer, name))}
    return replace(trees, **copies)


def _enlarge_category_lists(workspace: _ForestWorkspace) -> None:
    """Make room for more category lists in the grower, and for all of the grower's lists in the packer."""
    packer, lists = workspace.packer, workspace.grower.category_lists
    reserve_category_lists(workspace.grower)
    packed_size = packer.offsets[packer.tree_count, LIST_SECTION]
    if packed_size + lists.size > len(packer.category_lists):
        spare_capacity = np.empty(packed_size + len(lists.values), np.int32)
        packer.category_lists = np.append(packer.category_lists[:packed_size], spare_capacity)


@kernel
def _grow_trees(workspace: _ForestWorkspace, first_tree_index: int, medians: MedianBuffers | None) -> bool:
    """Grow each remaining tree of a chunk, and append it to `workspace.packer`.

    Return False if the category lists must be enlarged first. Another call resumes the work.
    """
    grower, packer = workspace.grower, workspace.packer
    while packer.tree_count < len(workspace.column_offsets) - 1:
        if not workspace.has_started_tree:
            _start_tree(workspace, first_tree_index + packer.tree_count)
        expand_frontier(grower, NO_LIMIT, medians)
        if is_flag_set(grower.cancelled):
            break
        lists_end = packer.offsets[packer.tree_count * SECTION_COUNT + LIST_SECTION] + grower.category_lists.size
        if grower.frontier.size or lists_end > len(packer.category_lists):
            return False
        workspace.grown_tree.category_lists = grower.category_lists.values
        append_tree(packer, workspace.grown_tree)
        workspace.has_started_tree = False
    return True


@inline
def _start_tree(workspace: _ForestWorkspace, tree_index: int) -> None:
    """Sample the rows of the chunk's next tree, select its columns, and initialize its root."""
    grower, offsets = workspace.grower, workspace.column_offsets[workspace.packer.tree_count :]
    row_count = draw_sample(workspace.sample, workspace.seed, tree_index)
    if len(workspace.class_totals):
        _balance_classes(workspace, workspace.sample.row_indices[:row_count])
    grower.column_order = workspace.columns[offsets[0] : offsets[1]]
    grower.config.max_features = min(workspace.max_features, len(grower.column_order))
    grower.nodes.sampling_quantile = (tree_index + 0.5) * GOLDEN_RATIO_CONJUGATE % 1
    initialize_root(grower, row_count, mix_bits(~workspace.seed + tree_index))
    workspace.has_started_tree = True


@inline
def _balance_classes(workspace: _ForestWorkspace, rows: Int32s) -> None:
    """Rescale the draw counts of `rows` so that every class in the sample has the same total weight."""
    labels, counts, totals = workspace.grower.targets.labels, workspace.sample.counts, workspace.class_totals
    fill_with_zeros(totals)
    class_count, min_weight, config = 0, UNBOUNDED, workspace.grower.config
    for index in range(len(rows)):
        class_count += totals[labels[rows[index]]] == 0
        totals[labels[rows[index]]] += counts[rows[index]]
    for index in range(len(rows)):
        counts[rows[index]] *= workspace.sample.sample_count / (class_count * totals[labels[rows[index]]])
        min_weight = min(min_weight, counts[rows[index]])
    config.min_row_weight = min_weight

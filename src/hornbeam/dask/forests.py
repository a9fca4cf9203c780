"""Forest training on a Dask cluster.

Each worker grows a subset of the trees, on the full table if it fits in memory and on a row sample otherwise.
"""

import math
from dataclasses import replace
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from distributed import Client
from numpy.typing import NDArray

from hornbeam.dask.partitions import Partition, PartitionedTable, hash_partition_rows
from hornbeam.dask.tasks import get_workers, limit_thread_count, monitor_task, run_on_workers, run_with_retries
from hornbeam.data.dataset import Dataset
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.exceptions import InputError
from hornbeam.model.model import Model
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.training.forest import ForestBuilder, score_out_of_bag
from hornbeam.training.forest_chunks import ForestParameters
from hornbeam.tree.derived_splits import merge_derived_features
from hornbeam.tree.packed import concatenate_trees

# The byte estimates cover the chunks, their concatenation, its bins and the workspace of one tree.
USABLE_MEMORY_FRACTION, BYTES_PER_CELL, BYTES_PER_ROW = 0.5, 20, 200
Chunk = tuple[NDArray, NDArray, NDArray | None, NDArray]  # encoded features, target, weights, fingerprint hashes


def train_distributed_forest(
    client: Client,
    table: PartitionedTable,
    partitions: list[Delayed],
    parameters: ForestParameters,
    n_jobs: int | None,
    shows_progress: bool,
) -> Model:
    """Train a forest on `partitions`, with one group of consecutive trees per worker at a time.

    If the table fits in a worker's memory, every worker receives all of it and the model equals a local fit. Otherwise
    each group is grown on its own row sample, with enough groups that the samples add up to about the size of the
    table. After the loss of a worker, completed batches of groups are kept.
    """
    seed, tree_count = parameters.bagging.seed, parameters.bagging.n_estimators
    lazy_table = dask.delayed(table, traverse=False)

    def build_chunk_tasks(sample_fraction: float, group_index: int) -> list[Any]:
        return [
            dask.delayed(_sample_chunk)(
                lazy_table, partition, fingerprint_indices, sample_fraction, [seed, group_index, partition_index]
            )
            for partition_index, (partition, fingerprint_indices) in enumerate(
                zip(partitions, table.get_fingerprint_indices(), strict=True)
            )
        ]

    workers = get_workers(client)
    memory_limit = min(worker["memory_limit"] or math.inf for worker in workers.values())
    sample_fraction = (
        USABLE_MEMORY_FRACTION
        * memory_limit
        / (table.row_count * (BYTES_PER_CELL * len(table.schema.columns) + BYTES_PER_ROW))
    )
    if sample_fraction < 1 and parameters.bagging.oob_score:
        raise InputError(
            "oob_score requires the full table to fit in one worker's memory, and it does not. Use a "
            "validation set instead."
        )
    full_chunks = client.compute(build_chunk_tasks(1.0, 0)) if sample_fraction >= 1 else []
    batch_count = 1 if full_chunks else math.ceil(1 / (sample_fraction * len(workers)))
    groups = [
        range(indices[0], indices[-1] + 1)
        for indices in np.array_split(np.arange(tree_count), batch_count * len(workers))
        if len(indices)
    ]
    models: list[Model] = []

    def run_attempt() -> None:
        while pending_groups := list(enumerate(groups))[len(models) :]:
            live_workers = get_workers(client)
            batch = list(zip(live_workers.items(), pending_groups, strict=False))
            chunks = (
                [full_chunks for _ in batch]
                if full_chunks
                else _compute_groups(
                    client, [build_chunk_tasks(sample_fraction, group_index) for _, (group_index, _) in batch]
                )
            )
            arguments = {
                address: (table, worker_chunks, parameters, tree_indices, worker["nthreads"], n_jobs)
                for ((address, worker), (_, tree_indices)), worker_chunks in zip(batch, chunks, strict=True)
            }
            models.extend(run_on_workers(client, _grow_tree_range, arguments, shows_progress))

    def add_oob_results() -> Model:
        arguments = table, full_chunks, parameters, client.scatter([model], hash=False)[0], n_jobs
        return run_on_workers(client, _score_out_of_bag, {min(get_workers(client)): arguments})[0]

    run_with_retries(run_attempt)
    model = (
        replace(models[0], trees=concatenate_trees([partial_model.trees for partial_model in models]))
        if full_chunks
        else _merge_subsample_models(models)
    )
    if full_chunks and parameters.bagging.oob_score:
        model = run_with_retries(add_oob_results)
    return model


def _compute_groups(client: Client, groups: list[list[Any]]) -> list[list[Any]]:
    """Submit all `groups` of tasks as one graph, so that each partition is read once; return the grouped futures."""
    futures = iter(client.compute([chunk for group in groups for chunk in group]))
    return [[next(futures) for _ in group] for group in groups]


def _sample_chunk(
    table: PartitionedTable, partition: Partition, fingerprint_indices: NDArray, sample_fraction: float, seed: list[int]
) -> Chunk:
    """Encode `partition` and keep each row with probability `sample_fraction`."""
    dataset = table.encode_partition(partition)
    sample_indices = np.flatnonzero(np.random.default_rng(seed).random(len(dataset.target)) < sample_fraction).astype(
        np.int32
    )
    cells = np.column_stack(
        [dataset.table.read_column(column, sample_indices) for column in range(len(table.schema.columns))]
    )
    weights = None if dataset.weights is None else dataset.weights[sample_indices]
    return cells, dataset.target[sample_indices], weights, hash_partition_rows(dataset, fingerprint_indices)


def _concatenate_chunks(table: PartitionedTable, chunks: list[Chunk]) -> Dataset:
    """Concatenate `chunks` into the training data of one worker."""
    cells, targets, weights, hashes = zip(*chunks, strict=True)
    return Dataset(
        table.with_fingerprint(list(hashes)).schema,
        table.target_schema,
        EncodedTable.from_matrix(np.concatenate(cells)),
        np.concatenate(targets),
        None if weights[0] is None else np.concatenate(weights),
        table.class_weights,
        uses_category_order=True,
    )


def _grow_tree_range(
    table: PartitionedTable,
    chunks: list[Chunk],
    parameters: ForestParameters,
    tree_indices: range,
    worker_thread_count: int,
    n_jobs: int | None,
) -> Model:
    """Grow the trees numbered `tree_indices` on this worker."""
    thread_count = limit_thread_count(worker_thread_count, n_jobs)
    with monitor_task():
        builder = ForestBuilder(_concatenate_chunks(table, chunks), parameters, None, thread_count)
        builder.grow_trees(tree_indices)
        return builder.finish_model(parameters.bagging.n_estimators)  # with the metadata of the complete forest


def _merge_subsample_models(models: list[Model]) -> Model:
    """Merge forests that were grown on different row samples.

    Their target encodings are concatenated, and the leaves' sampled targets are rescaled to the unit of the first
    model.
    """
    first = models[0]
    metadata, derived_features = first.training_metadata, first.derived_features
    assert metadata.sampling is not None
    tree_groups = []
    for model in models:
        scale = (model.training_metadata.sampled_target_scale or 1.0) / (metadata.sampled_target_scale or 1.0)
        sampled_targets = model.trees.sampled_targets * np.float32(scale)
        tree_groups.append(replace(model.trees, nodes=model.trees.nodes.copy(), sampled_targets=sampled_targets))
        derived_features = merge_derived_features(
            derived_features, model.derived_features, tree_groups[-1:], len(first.schema.columns)
        )
    metadata = replace(metadata, sampling=replace(metadata.sampling, is_subsampled=True))
    return replace(
        first, trees=concatenate_trees(tree_groups), derived_features=derived_features, training_metadata=metadata
    )


def _score_out_of_bag(
    table: PartitionedTable, chunks: list[Chunk], parameters: ForestParameters, model: Model, n_jobs: int | None
) -> Model:
    """Return `model` with out-of-bag results computed on the full table."""
    return score_out_of_bag(model, _concatenate_chunks(table, chunks), parameters, resolve_thread_count(n_jobs))

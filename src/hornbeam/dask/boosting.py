"""Data-parallel gradient boosting on a Dask cluster.

Each worker holds a contiguous range of rows as one byte per cell, and the workers exchange only histograms.
"""

import uuid
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from distributed import Client, secede, wait
from numpy.typing import NDArray

from hornbeam.boosting.binned_dataset import Shard, bin_dataset, build_bin_mapper, concatenate_shards
from hornbeam.boosting.config import BoostingConfig
from hornbeam.boosting.merge import merge_boosters
from hornbeam.boosting.splits import plan_folds, requires_plan
from hornbeam.boosting.train import EnsembleTrainer
from hornbeam.dask.communicator import DaskCommunicator, register_message_handler
from hornbeam.dask.partitions import Partition, PartitionedTable, hash_partition_rows
from hornbeam.dask.tasks import get_workers, limit_thread_count, monitor_task, run_on_workers, run_with_retries
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.exceptions import InputError
from hornbeam.model.model import Model
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.preprocessing.binning import BinMapper, sample_binning_rows
from hornbeam.runtime.threads import ThreadPool


def train_distributed_boosting(
    client: Client,
    table: PartitionedTable,
    partitions: list[Delayed],
    validation: list[Delayed],
    config: BoostingConfig,
    n_jobs: int | None,
    shows_progress: bool,
) -> Model:
    """Train a gradient boosting model on `partitions`, with the `validation` partitions for early stopping.

    Bin edges are computed from the same row sample as in a local fit. Each partition is then binned, and consecutive
    partitions are assigned to workers in ranges of about equal row counts. The last worker also holds the validation
    rows. One task assigns all rows to folds, from their `RowSummary`. Training restarts if a worker is lost.
    """
    row_count = int(table.partition_sizes.sum())
    lazy_table = dask.delayed(table, traverse=False)
    sample_indices = sample_binning_rows(row_count, len(table.schema.columns))
    sample_inputs = zip(
        partitions, table.to_local_indices(sample_indices), table.get_fingerprint_indices(), strict=True
    )
    samples = [dask.delayed(_sample_partition)(lazy_table, *sample_input) for sample_input in sample_inputs]
    bins, hashes = dask.delayed(_compute_bins)(
        lazy_table, samples, config.max_bins, len(sample_indices) == row_count
    ).compute(scheduler=client)
    lazy_bins = dask.delayed(bins, traverse=False)
    has_plan = requires_plan(table.create_empty_dataset(), config)
    binned = [dask.delayed(_bin_partition)(lazy_table, partition, lazy_bins, "", has_plan) for partition in partitions]
    lazy_plan = dask.delayed(_plan_folds)(
        lazy_table, [pair[1] for pair in binned], dask.delayed(config, traverse=False)
    )
    plan, *shards = client.compute([lazy_plan, *(pair[0] for pair in binned)])
    validation_shards = client.compute(
        [dask.delayed(_bin_partition)(lazy_table, partition, lazy_bins, "_val", False)[0] for partition in validation]
    )

    def run_attempt() -> Any:
        # Avoid a deadlock: a worker that started early would wait for peers whose binning tasks need its thread.
        wait([plan, *shards, *validation_shards])
        workers = get_workers(client)
        worker_indices = (
            (np.cumsum(table.partition_sizes) - table.partition_sizes / 2) * len(workers) // row_count
        ).astype(int)
        addresses = [list(workers)[worker_index] for worker_index in np.unique(worker_indices)]
        thread_count = limit_thread_count(min(workers[address]["nthreads"] for address in addresses), n_jobs)
        job_id = uuid.uuid4().hex
        run_on_workers(client, register_message_handler, dict.fromkeys(addresses, ()))
        arguments, local_plans = {}, []
        for rank, (address, worker_index) in enumerate(zip(addresses, np.unique(worker_indices), strict=True)):
            local_shards = [shards[index] for index in np.flatnonzero(worker_indices == worker_index)]
            sizes = table.partition_sizes[worker_indices == worker_index].tolist()
            start = int(table.partition_sizes[worker_indices < worker_index].sum())
            local_plans.append(client.submit(_select_plan_rows, plan, start, start + sum(sizes)))
            arguments[address] = (
                local_shards,
                sizes,
                local_plans[-1],
                validation_shards if address == addresses[-1] else [],
                config,
                thread_count,
                (addresses, rank, job_id),
            )
        wait(local_plans)
        return run_on_workers(client, _train_shard, arguments, shows_progress)[0]

    results, objective = run_with_retries(run_attempt)
    dataset = table.with_fingerprint(hashes).create_empty_dataset()
    return merge_boosters(dataset, table.row_count, config, results, objective, None)


def _sample_partition(
    table: PartitionedTable, partition: Partition, sample_indices: NDArray, fingerprint_indices: NDArray
) -> tuple[NDArray, NDArray]:
    """Return a partition's rows of the binning sample, and its row hashes for the fingerprint."""
    dataset = table.encode_partition(partition)
    row_indices = dataset.get_weighted_rows()[sample_indices]
    cells = np.column_stack(
        [dataset.table.read_column(column, row_indices) for column in range(len(table.schema.columns))]
    )
    return cells, hash_partition_rows(dataset, fingerprint_indices)


def _compute_bins(
    table: PartitionedTable, samples: list[tuple[NDArray, NDArray]], max_bins: int, is_full_table: bool
) -> tuple[BinMapper, list]:
    """Compute the bins from the concatenated `samples`, and return them with each partition's row hashes."""
    cells, hashes = zip(*samples, strict=True)
    sample = EncodedTable.from_matrix(np.concatenate(cells))
    category_counts = table.create_empty_dataset().category_counts
    return build_bin_mapper(sample, category_counts, max_bins, ThreadPool(1), is_full_table), list(hashes)


def _bin_partition(
    table: PartitionedTable, partition: Partition, bins: BinMapper, suffix: str, has_plan: bool
) -> tuple[Shard | None, RowSummary | None]:
    """Encode one partition, and return its shard and, if `has_plan`, its row summary. Both are None if it is empty."""
    if not partition[0].shape[0]:
        return None, None
    dataset = table.encode_partition(partition, suffix)
    return bin_dataset(dataset, bins, ThreadPool(1)), RowSummary.from_dataset(dataset) if has_plan else None


def _plan_folds(table: PartitionedTable, summaries: list[RowSummary], config: BoostingConfig) -> ValidationPlan | None:
    if not all(summaries):
        return None
    return plan_folds(RowSummary.concatenate(summaries, table.schema.category_counts > 0), config)


def _select_plan_rows(plan: ValidationPlan | None, start: int, end: int) -> ValidationPlan | None:
    return plan and plan.select_rows(slice(start, end))


def _train_shard(
    shards: list[Shard],
    sizes: list[int],
    plan: ValidationPlan | None,
    validation_shards: list[Shard | None],
    config: BoostingConfig,
    thread_count: int,
    communicator_arguments: tuple[list[str], int, str],
) -> Any:
    """Run one worker's part of the training. Only rank 0 returns the result; the other ranks return None.

    `sizes` are the expected row counts of `shards`. `communicator_arguments` holds the worker addresses, this worker's
    rank and the job ID.
    """
    if [len(partition_shard.target) for partition_shard in shards] != sizes:
        raise InputError(
            "The partitions of the table changed between two passes. Persist the collection, or seed its shuffle."
        )
    nonempty_validation_shards = [partition_shard for partition_shard in validation_shards if partition_shard]
    secede()  # free the thread pool slot, which recomputing a lost shard may need
    with monitor_task() as check_cancelled:
        communicator = DaskCommunicator(*communicator_arguments, check_cancelled)
        try:
            shard = concatenate_shards(
                shards + nonempty_validation_shards,
                sum(len(partition_shard.target) for partition_shard in nonempty_validation_shards),
            )
            trainer = EnsembleTrainer(shard, plan, config, thread_count, communicator)
            results = trainer.train()
        finally:
            communicator.discard_messages()
    return None if communicator.rank else (results, trainer.objective)

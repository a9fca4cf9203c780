"""Coarser bins for the date column that orders the rows.

Every future row falls in that column's last bin. If the bin were narrow, its noise would shift all predictions.
"""

from dataclasses import replace

import numpy as np

from hornbeam.boosting.binned_dataset import Shard
from hornbeam.data.bin_edges import MISSING_CODE, build_edge_table
from hornbeam.runtime.communicator import Communicator

MAX_TIME_BINS = 32


def merge_time_bins(shard: Shard, source_column: int, communicator: Communicator) -> Shard:
    """Return `shard` with at most MAX_TIME_BINS bins of similar size in `source_column`."""
    mapper = shard.bin_mapper
    (column,) = np.flatnonzero(mapper.source_columns == source_column)
    code_counts = np.bincount(shard.codes[: shard.training_row_count, column], minlength=mapper.bin_counts[column] + 1)
    counts = communicator.allreduce_sum(code_counts[MISSING_CODE + 1 :])
    later_counts = counts.sum() - np.cumsum(counts)
    is_kept_edge = np.diff(later_counts * MAX_TIME_BINS // (counts.sum() + 1)) != 0
    kept_edges = np.flatnonzero(is_kept_edge)
    new_codes = np.concatenate([[MISSING_CODE, 1], 1 + np.cumsum(is_kept_edge)]).astype(np.uint8)
    codes = shard.codes.copy()
    codes[:, column] = new_codes[codes[:, column]]
    edges = mapper.edges.copy()
    edges[column] = build_edge_table(np.zeros_like(kept_edges), mapper.edges[column, kept_edges], 1)
    bin_counts, margins = mapper.bin_counts.copy(), mapper.threshold_margins.copy()
    bin_counts[column] = len(kept_edges) + 1
    margins[column] = np.pad(margins[column, kept_edges], (0, margins.shape[1] - len(kept_edges)))
    return replace(
        shard, codes=codes, bin_mapper=replace(mapper, bin_counts=bin_counts, edges=edges, threshold_margins=margins)
    )

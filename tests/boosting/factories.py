"""Build a `Booster` from arrays, for tests that inspect the stages of an iteration."""

import numpy as np

from hornbeam.boosting.booster import Booster, TrainingData, build_histogram_config
from hornbeam.boosting.config import BoosterConfig
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.growers.histogram.workspace import create_binned_matrix
from hornbeam.model_selection.roles import TRAINING, VALIDATION
from hornbeam.objectives.base import TrainingTarget
from hornbeam.objectives.factory import build_objective
from hornbeam.preprocessing.binning import bin_rows, find_bins
from hornbeam.preprocessing.sparse_binning import bin_sparse_matrix, find_sparse_bins
from hornbeam.runtime.communicator import LOCAL_COMMUNICATOR
from hornbeam.runtime.threads import ThreadPool

QUANTILE = 0.8


def create_target(y, class_count=0, weights=None, communicator=LOCAL_COMMUNICATOR):
    values = np.asarray(y, np.int32) if class_count else np.asarray(y, np.float64)[:, None]
    return TrainingTarget(values, class_count, weights, len(y), np.arange(len(y)), communicator)


def create_booster(
    X,
    target,
    loss="squared_error",
    *,
    category_count=0,
    is_validation=False,
    initial_scores=None,
    thread_count=1,
    **parameters,
):
    """Return a booster that has run no iteration. `parameters` are fields of `BoosterConfig`.

    `X` and `is_validation` cover the rows of all machines, and `target` those of this machine.
    """
    row_count, column_count = X.shape
    thread_pool = ThreadPool(thread_count)
    if isinstance(X, np.ndarray):
        table = EncodedTable.from_matrix(X)
        mapper = find_bins(table, np.full(column_count, category_count), 255, thread_pool, is_full_table=True)
        codes = bin_rows(mapper, table, np.arange(row_count, dtype=np.int32), thread_pool)
    else:
        mapper = find_sparse_bins(X, 255, thread_pool)
        codes = bin_sparse_matrix(mapper, X)
    objective = build_objective(loss, QUANTILE, target)
    roles = np.full(row_count, np.where(is_validation, VALIDATION, TRAINING), np.uint8)
    config = BoosterConfig(**{"max_features": column_count} | parameters)
    row_offset = target.communicator.sum_lower_ranks(len(target.values))
    local_rows = slice(row_offset, row_offset + len(target.values))
    return Booster(
        TrainingData(target, row_offset, objective),
        create_binned_matrix(mapper, codes[local_rows], row_count),
        build_histogram_config(config, objective, row_count, np.zeros(column_count, np.int64)),
        config,
        roles[local_rows],
        thread_pool,
        initial_scores=objective.base_score[:, None] if initial_scores is None else initial_scores,
        first_iteration=0,
        seed=0,
    )

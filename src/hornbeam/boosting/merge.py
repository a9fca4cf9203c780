"""Merge boosters into one weighted sum of trees, and truncate it or recover each booster's scores from it.

Trees are ordered by booster, then by iteration, then by output.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.booster_factory import WarmStart
from hornbeam.boosting.config import BoostingConfig
from hornbeam.boosting.train import BoosterResult
from hornbeam.data.dataset import Dataset
from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.traversal import accumulate_leaf_values
from hornbeam.inference.tree_buffers import build_tree_buffers
from hornbeam.model.metadata import BoostingHistory, TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.objectives.base import Objective
from hornbeam.preprocessing.target_encoding import ColumnEncoding, append_encoded_columns
from hornbeam.tree.derived_splits import merge_derived_features
from hornbeam.tree.packed import concatenate_trees


def get_boosting_history(model: Model) -> BoostingHistory:
    assert model.training_metadata.boosting is not None
    return model.training_metadata.boosting


def get_booster_tree_range(model: Model, booster_index: int) -> range:
    """Return the indices of the trees of `model` that belong to booster `booster_index`."""
    assert model.aggregation is not None
    iteration_counts, output_count = get_boosting_history(model).iteration_counts, len(model.aggregation.base_score)
    return range(
        sum(iteration_counts[:booster_index]) * output_count, sum(iteration_counts[: booster_index + 1]) * output_count
    )


def merge_boosters(
    dataset: Dataset,
    row_count: int,
    config: BoostingConfig,
    results: list[BoosterResult],
    objective: Objective,
    previous_model: Model | None,
) -> Model:
    """Concatenate the trees of `results`, with tree weights that average the boosters.

    After a warm start, each booster's new trees and losses follow those that it has in `previous_model`. `row_count`
    is the number of training rows over all workers.
    """
    derived_features = previous_model.derived_features if previous_model else DerivedFeatures()
    output_count = len(objective.base_score)
    chunks, iteration_counts, loss_curves, score_curves = [], [], [], []
    for booster_index, result in enumerate(results):
        booster_chunks, loss_curve, score_curve = [], result.loss_curve, result.score_curve
        if previous_model:
            previous_trees = get_booster_tree_range(previous_model, booster_index)
            booster_chunks.append(previous_model.trees.slice_trees(previous_trees.start, previous_trees.stop))
            previous, previous_count = get_boosting_history(previous_model), len(previous_trees) // output_count
            loss_curve = np.concatenate([previous.loss_curves[booster_index][:previous_count], loss_curve])
            if previous.score_curves:
                score_curve = np.append(previous.score_curves[booster_index][:previous_count], score_curve)
        if (trees := result.trees) is not None:
            if len(result.derived_features):  # renumbering must not change a booster that is still training
                trees = replace(trees, nodes=trees.nodes.copy())
            derived_features = merge_derived_features(
                derived_features, result.derived_features, [trees], dataset.column_count
            )
            booster_chunks.append(trees)
        chunks += booster_chunks
        iteration_counts.append(sum(map(len, booster_chunks)) // output_count)
        loss_curves.append(loss_curve)
        score_curves.append(score_curve)
    output_offsets = np.tile(np.arange(output_count, dtype=np.int32), sum(iteration_counts))
    base_score = (
        previous_model.aggregation.base_score if previous_model and previous_model.aggregation else objective.base_score
    )
    aggregation = Aggregation(
        np.full(len(output_offsets), 1 / len(results)),
        output_offsets,
        base_score + np.mean([result.base_shift for result in results], axis=0),
        AggregationMethod.SUM,
        objective.link,
    )
    history = BoostingHistory(
        iteration_counts,
        loss_curves,
        config.seed,
        config.fold_count,
        score_curves if config.scoring else None,
        config.get_resolved_parameters(),
    )
    metadata = TrainingMetadata(row_count=row_count, boosting=history)
    return Model.from_dataset(dataset, concatenate_trees(chunks), metadata, aggregation, derived_features)


def truncate_boosters(model: Model, iteration_count: int) -> Model:
    """Return `model` with only the first `iteration_count` iterations of each booster."""
    assert model.aggregation is not None
    history, output_count = get_boosting_history(model), len(model.aggregation.base_score)
    iteration_counts = [min(count, iteration_count) for count in history.iteration_counts]
    starts = [get_booster_tree_range(model, index).start for index in range(len(iteration_counts))]
    chunks = [
        model.trees.slice_trees(start, start + count * output_count)
        for start, count in zip(starts, iteration_counts, strict=True)
    ]
    history = replace(
        history,
        iteration_counts=iteration_counts,
        loss_curves=[curve[: iteration_count + 1] for curve in history.loss_curves],
        score_curves=history.score_curves and [curve[: iteration_count + 1] for curve in history.score_curves],
    )
    return replace(
        model,
        trees=concatenate_trees(chunks),
        aggregation=model.aggregation.truncate(sum(iteration_counts) * output_count),  # its entries are periodic
        training_metadata=replace(model.training_metadata, boosting=history),
    )


def build_warm_start(
    previous_model: Model, dataset: Dataset, validation: Dataset | None, thread_count: int
) -> WarmStart:
    """Return the state from which `previous_model` continues. Its scores cover `dataset`, followed by `validation`."""

    def compute_scores(subset: Dataset, booster_index: int, encodings: list[ColumnEncoding]) -> NDArray[np.float64]:
        assert previous_model.aggregation is not None
        rows = subset.get_weighted_rows()
        table = subset.table
        tree_range = get_booster_tree_range(previous_model, booster_index)
        buffers = build_tree_buffers(previous_model.trees, subset.category_counts, previous_model.derived_features)
        if subset is dataset and encodings:
            # The model's encodings include each training row's own target, so use the leakage-free values instead.
            table = append_encoded_columns(
                table, rows, encodings * (len(previous_model.derived_features) // len(encodings))
            )
            buffers = build_tree_buffers(
                previous_model.trees, np.pad(subset.category_counts, (0, len(previous_model.derived_features)))
            )
        buffers.output_offsets = previous_model.aggregation.output_offsets
        raw_scores = np.zeros((table.row_count, len(previous_model.aggregation.base_score)))
        accumulate_leaf_values(buffers, table, raw_scores, thread_count, tree_range)
        return (raw_scores[rows] + previous_model.aggregation.base_score).T  # a large base would absorb leaf values

    subsets = [dataset] if validation is None else [dataset, validation]
    return WarmStart(
        get_boosting_history(previous_model).iteration_counts,
        lambda booster_index, encodings: np.concatenate(
            [compute_scores(subset, booster_index, encodings) for subset in subsets], axis=1
        ),
    )

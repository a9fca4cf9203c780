"""Training of random forests, extra trees and bagged trees."""

from dataclasses import replace

from hornbeam.data.dataset import Dataset
from hornbeam.exceptions import InputError
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.training.bagging import add_out_of_bag_result, plan_sampling
from hornbeam.training.batches import fit_in_batches
from hornbeam.training.forest_chunks import ForestParameters, grow_chunks, prepare_shared_state
from hornbeam.training.out_of_bag import OutOfBagEvaluator
from hornbeam.tree.derived_splits import merge_derived_features
from hornbeam.tree.packed import PackedTrees, concatenate_trees


def train_forest(
    dataset: Dataset,
    parameters: ForestParameters,
    previous_model: Model | None,
    thread_count: int,
    monitor: IterationMonitor | None,
) -> Model:
    """Train a forest, with its out-of-bag results if requested. A warm start appends trees to `previous_model`."""
    builder = ForestBuilder(dataset, parameters, previous_model, thread_count)

    def add_scores(model: Model, *, is_final: bool) -> Model:
        if not parameters.bagging.oob_score:
            return model
        return score_out_of_bag(model, dataset, parameters, thread_count, is_final=is_final)

    tree_count = fit_in_batches(
        range(len(previous_model.trees) if previous_model else 0, parameters.bagging.n_estimators),
        builder.grow_trees,
        lambda count: add_scores(builder.build_snapshot(count), is_final=False),
        monitor,
        thread_count,
    )
    return add_scores(builder.finish_model(tree_count), is_final=True)


def score_out_of_bag(
    model: Model, dataset: Dataset, parameters: ForestParameters, thread_count: int, *, is_final: bool = True
) -> Model:
    """Return `model`, which was trained on `dataset`, with its out-of-bag predictions and score."""
    values = OutOfBagEvaluator.from_model(model, dataset).predict_values(thread_count)
    metric = parameters.bagging.oob_score
    metadata = add_out_of_bag_result(model.training_metadata, dataset, values, metric, is_final=is_final)
    return replace(model, training_metadata=metadata)


class ForestBuilder:
    """Grows ranges of trees on a table that is presorted once, and assembles them into a model.

    A tree does not depend on which other trees are grown with it, so workers can grow disjoint ranges.
    """

    def __init__(
        self, dataset: Dataset, parameters: ForestParameters, previous_model: Model | None, thread_count: int
    ) -> None:
        previous_metadata = previous_model.training_metadata if previous_model else TrainingMetadata()
        self._dataset, self._bagging, self._previous_model = dataset, parameters.bagging, previous_model
        self._sampling = plan_sampling(dataset, parameters.bagging, previous_metadata.sampling)
        self._shared = prepare_shared_state(dataset, parameters, self._sampling, thread_count)
        self._chunks = [previous_model.trees] if previous_model else []
        self._derived_features = self._shared.derived_features
        self._target_scale = self._shared.inputs.scales.value
        if previous_model:
            self._target_scale = previous_metadata.sampled_target_scale or 1.0
            self._adapt_chunks([], previous_model)

    def grow_trees(self, tree_indices: range) -> None:
        """Grow and append the trees numbered `tree_indices`."""
        chunks = grow_chunks(self._shared, tree_indices)
        if self._previous_model:
            self._adapt_chunks(chunks, self._previous_model)
        self._chunks += chunks

    def _adapt_chunks(self, chunks: list[PackedTrees], previous_model: Model) -> None:
        """Convert `chunks` in place to the target scale and the derived features of a warm start."""
        if any(chunk.statistics_criterion != previous_model.trees.statistics_criterion for chunk in chunks):
            raise InputError("With warm_start=True, criterion, ccp_alpha and monotonic_cst must match the first fit.")
        for chunk in chunks:
            chunk.sampled_targets[:] *= self._shared.inputs.scales.value / self._target_scale
        self._derived_features = merge_derived_features(
            previous_model.derived_features, self._shared.derived_features, chunks, self._dataset.column_count
        )

    def build_snapshot(self, tree_count: int) -> Model:
        """Return the model of the first `tree_count` trees."""
        self._chunks = [concatenate_trees(self._chunks)]
        trees, dataset = self._chunks[0], self._dataset
        return Model.from_dataset(
            dataset,
            trees.slice_trees(0, tree_count) if tree_count < len(trees) else trees,
            TrainingMetadata(
                row_count=dataset.row_count,
                sampling=self._sampling.truncate(tree_count),
                sampled_target_scale=self._target_scale,
            ),
            self._bagging.build_aggregation(dataset, tree_count),
            self._derived_features,
        )

    def finish_model(self, tree_count: int) -> Model:
        """Free the presorted table, after which no tree can be grown, and return the model of `tree_count` trees."""
        del self._shared
        return self.build_snapshot(tree_count)

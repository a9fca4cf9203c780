"""The fitted model: everything that prediction, the exporters and the model file need, without training state."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import to_raw_table
from hornbeam.data.dataset import Dataset
from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.schema import Schema
from hornbeam.data.target_schema import TargetSchema
from hornbeam.data.task import Task
from hornbeam.exceptions import InputError
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.decision_paths import build_decision_paths
from hornbeam.inference.links import Link
from hornbeam.inference.predictor import Predictor, is_small_batch
from hornbeam.inference.traversal import accumulate_leaf_values
from hornbeam.inference.tree_buffers import TreeBuffers
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.tree.derived_splits import decode_target_encodings, find_swapped_splits
from hornbeam.tree.node_layout import IS_CONTINUATION, NODE_SECTION, has_flag
from hornbeam.tree.packed import PackedTrees, pack_tree
from hornbeam.tree.statistics import compute_impurity_decrease_by_column
from hornbeam.tree.structure import LEAF, Tree

# Rows times trees and columns. No kernel uses threads below the first; the second is worth an import of joblib.
MIN_PARALLEL_COST, MIN_CORE_COUNT_COST = 8_000, 1_000_000


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted tree, ensemble or rule set, as held by an estimator's `model_` attribute and by a model file.

    Attributes
    ----------
    schema : Schema
        Names, types and categories of the input columns.
    target_schema : TargetSchema
        Target names, classes and misclassification costs.
    trees : PackedTrees
        All trees of the model.
    estimator_name : str
        Name of the estimator class that fitted the model.
    parameters : dict
        Constructor parameters of that estimator.
    training_metadata : TrainingMetadata
        Results of fitting other than the trees, such as the `ccp_alpha` selected by cross-validation.
    aggregation : Aggregation or None
        How the trees are combined. None for a single tree.
    derived_features : DerivedFeatures
        Encodings of high-cardinality categorical columns, which the trees split as derived columns.
    """

    schema: Schema
    target_schema: TargetSchema
    trees: PackedTrees
    estimator_name: str
    parameters: dict[str, Any]
    training_metadata: TrainingMetadata
    aggregation: Aggregation | None = None
    derived_features: DerivedFeatures = field(default_factory=DerivedFeatures)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        trees: PackedTrees,
        metadata: TrainingMetadata,
        aggregation: Aggregation | None = None,
        derived_features: DerivedFeatures | None = None,
    ) -> Model:
        """Return the model of `trees`, which were trained on `dataset`. The estimator adds its name and parameters."""
        return cls(
            dataset.schema,
            dataset.target_schema,
            trees,
            "",
            {},
            metadata,
            aggregation,
            derived_features or DerivedFeatures(),
        )

    def __getstate__(self) -> dict[str, Any]:
        # Cached properties are excluded: they hold raw pointers, or can be recomputed.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def output_count(self) -> int:
        """The number of classes, or of target columns in regression."""
        return self.trees.output_count if self.target_schema.is_regression else len(self.target_schema.classes)

    @property
    def is_rule_set(self) -> bool:
        """Whether the model is a C5.0 rule set, in which each rule is stored as one tree."""
        return self.aggregation is not None and self.aggregation.method is AggregationMethod.RULE_VOTE

    @property
    def trial_sizes(self) -> list[int]:
        """The number of consecutive trees in each trial of C5.0. Any other model is one trial."""
        return self.training_metadata.trial_sizes or [len(self.trees)]

    def unpack_tree(self, tree_index: int, *, is_lazy: bool = False) -> Tree:
        """Return tree `tree_index`, with splits on target encodings converted to categorical splits.

        With `is_lazy`, their category lists are available only through `hornbeam.tree.conditions`.
        """
        return decode_target_encodings(
            self.trees.unpack_tree(tree_index), self.derived_features, len(self.schema.columns), is_lazy=is_lazy
        )

    def view_tree_model(self, tree_index: int) -> Model:
        """Return tree `tree_index` as a model for display. It shares this model's arrays, and its `tree` is lazy."""
        trees = self.trees.slice_trees(tree_index, tree_index + 1)
        model = self if self.aggregation is None else self._create_tree_model(tree_index, self.schema, trees)
        view = replace(model, derived_features=self.derived_features)
        vars(view)["tree"] = view.unpack_tree(0, is_lazy=True)
        return view

    def extract_tree_model(self, tree_index: int, columns: NDArray[np.intp] | None = None) -> Model:
        """Return tree `tree_index` of an ensemble as a standalone model.

        If `columns` is not None, the result takes only those columns as input. They must be sorted, and include every
        column that the tree splits on.
        """
        if self.aggregation is None:
            return self
        tree = self.unpack_tree(tree_index)
        schema = self.schema
        if columns is not None:
            tree = replace(tree, column=np.where(tree.column == LEAF, LEAF, np.searchsorted(columns, tree.column)))
            schema = replace(schema, columns=tuple(schema.columns[column] for column in columns))
        return self._create_tree_model(tree_index, schema, pack_tree(tree))

    def _create_tree_model(self, tree_index: int, schema: Schema, trees: PackedTrees) -> Model:
        """Return a single-tree model of `trees`, with the target and the parameters of tree `tree_index`."""
        assert self.aggregation is not None
        parameters = self.training_metadata.tree_parameters or {}
        target_schema = (
            self._build_boosted_tree_target_schema(tree_index)
            if self.aggregation.is_gradient_boosting
            else self.target_schema
        )
        estimator_name = "DecisionTree" + ("Regressor" if target_schema.is_regression else "Classifier")
        metadata = TrainingMetadata(ccp_alpha=parameters.get("ccp_alpha", 0.0))
        if (winnowed_columns := self.training_metadata.winnowed_columns) is not None:  # a trial of C5.0
            estimator_name, metadata = self.estimator_name, TrainingMetadata(winnowed_columns=winnowed_columns)
        return Model(schema, target_schema, trees, estimator_name, parameters, metadata)

    def _build_boosted_tree_target_schema(self, tree_index: int) -> TargetSchema:
        """Return the regression target of one gradient-boosted tree, named after the raw score that it updates."""
        assert self.aggregation is not None
        if self.target_schema.is_regression:
            return TargetSchema(Task.REGRESSION, ("step",))
        label = self.target_schema.classes[
            -1 if self.aggregation.link is Link.LOGIT else self.aggregation.output_offsets[tree_index]
        ]
        return TargetSchema(Task.REGRESSION, (f"step toward {label}",))

    def require_single_tree(self) -> None:
        """Raise `InputError` if the model is an ensemble or a rule set."""
        if self.is_rule_set:
            raise InputError("Expected a single tree, but the model is a rule set. Use export_rules to print it.")
        if self.aggregation is not None:
            raise InputError(
                f"Expected a single tree, but this {self.estimator_name} has {len(self.trees):,} trees. "
                "Select one from its estimators_."
            )

    @cached_property
    def tree(self) -> Tree:
        """The unpacked tree of a single-tree model."""
        self.require_single_tree()
        return self.unpack_tree(0)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.schema, self.trees, self.aggregation, self.derived_features)

    @property
    def tree_buffers(self) -> TreeBuffers:
        return self.predictor.tree_buffers

    @cached_property
    def _prediction_by_node(self) -> NDArray:
        return self.target_schema.decode_predictions(self.trees.value)

    def encode_table(self, table: Any, thread_count: int = 1) -> EncodedTable:
        """Encode `table`, in any supported container, with the model's schema."""
        return self.schema.encode_table(to_raw_table(table), self.estimator_name, thread_count)

    def _encode_for_prediction(self, table: Any, n_jobs: int | None) -> tuple[EncodedTable, int]:
        """Return the encoded `table` and its thread count. The cores are not counted for a small table."""
        raw_table = to_raw_table(table)
        min_cost = MIN_PARALLEL_COST if "joblib" in sys.modules else MIN_CORE_COUNT_COST
        is_small = raw_table.row_count * (len(self.trees) + len(self.schema.columns)) < min_cost
        thread_count = 1 if is_small else resolve_thread_count(n_jobs)
        return self.schema.encode_table(raw_table, self.estimator_name, thread_count), thread_count

    def find_leaves(self, table: Any, n_jobs: int | None = None) -> NDArray[np.int64]:
        """Return the packed node index of each row's leaf in each tree, with shape (row_count, tree_count)."""
        return self.predictor.find_leaves(*self._encode_for_prediction(table, n_jobs))

    @cached_property
    def node_ids(self) -> NDArray[np.int64]:
        """The user-facing ID of each packed node. IDs run on from tree to tree, and skip continuation nodes."""
        node_ids = np.cumsum(~has_flag(self.trees.nodes[:, 1], IS_CONTINUATION)) - 1
        column_count = len(self.schema.columns)
        for tree_index, root in enumerate(self.trees.offsets[:-1, NODE_SECTION] if len(self.derived_features) else ()):
            tree = self.trees.unpack_tree(tree_index)
            node_ids[root : root + len(tree)] = root + tree.compute_swap_permutation(
                find_swapped_splits(tree, self.derived_features, column_count)
            )
        return node_ids

    def find_leaf_ids(self, table: Any, n_jobs: int | None = None) -> NDArray[np.int64]:
        """Return the leaves of `find_leaves` as user-facing node IDs, relative to the root of each tree."""
        leaves = self.find_leaves(table, n_jobs)
        roots = self.trees.offsets[:-1, NODE_SECTION]
        if not len(self.derived_features) and self.node_ids[-1] + 1 == len(self.node_ids):
            return leaves
        return self.node_ids.take(leaves + roots) - self.node_ids[roots]

    def find_decision_paths(self, table: Any, n_jobs: int | None = None) -> Any:
        """Return a CSR indicator matrix of the node IDs that each row of `table` visits."""
        return build_decision_paths(self.find_leaves(table, n_jobs), self.trees, self.node_ids)

    def predict(self, table: Any, n_jobs: int | None = None) -> NDArray:
        """Return the class label or regression prediction for each row of `table`."""
        if self.aggregation is None and not self.trees.uses_fractional_instances and not is_small_batch(table):
            return self._prediction_by_node.take(self.find_leaves(table, n_jobs)[:, 0], axis=0)
        return self.target_schema.decode_predictions(self.predict_values(table, n_jobs))

    def predict_values(self, table: Any, n_jobs: int | None = None) -> NDArray[np.float64]:
        """Return class probabilities or regression predictions, with shape (row_count, output_count)."""
        raw_scores = self.predictor.try_predict_small_batch(table)
        return self._apply_inverse_link(self.predict_raw_scores(table, n_jobs) if raw_scores is None else raw_scores)

    def predict_encoded(self, table: EncodedTable, thread_count: int) -> NDArray[np.float64]:
        """Return the result of `predict_values` for a `table` that is already encoded."""
        return self._apply_inverse_link(self.predictor.predict_raw_scores(table, thread_count))

    def predict_raw_scores(self, table: Any, n_jobs: int | None = None) -> NDArray[np.float64]:
        """Return the scores of each row of `table` before the inverse link."""
        return self.predictor.predict_raw_scores(*self._encode_for_prediction(table, n_jobs))

    def _apply_inverse_link(self, raw_scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return raw_scores if self.aggregation is None else self.aggregation.apply_inverse_link(raw_scores)

    def iterate_estimator_outputs(self, table: Any, n_jobs: int | None = None) -> Iterator[NDArray[np.float64]]:
        """Yield each tree's unweighted leaf values, or one-hot votes, with shape (row_count, output_count)."""
        encoded, thread_count = self._encode_for_prediction(table, n_jobs)
        tree_buffers = self.tree_buffers.copy()
        tree_buffers.tree_weights = np.ones(len(self.trees))
        for tree_index in range(len(self.trees)):
            values = np.zeros((encoded.row_count, self.output_count))
            accumulate_leaf_values(tree_buffers, encoded, values, thread_count, range(tree_index, tree_index + 1))
            yield values

    def compute_feature_importances(self) -> NDArray[np.float64]:
        """Return each column's fraction of the total impurity decrease."""
        source_columns = self.derived_features.build_column_mapping(len(self.schema.columns))
        aggregation = self.aggregation
        tree_weights = (
            np.ones(1)
            if aggregation is None
            else None
            if aggregation.is_gradient_boosting or self.is_rule_set
            else aggregation.tree_weights
        )
        decrease = np.bincount(
            source_columns, compute_impurity_decrease_by_column(self.trees, len(source_columns), tree_weights)
        )
        return decrease / (decrease.sum() or 1.0)


def get_model(estimator: Any) -> Model:
    """Return the `Model` of a fitted `estimator`, or `estimator` itself if it is a `Model`."""
    if isinstance(estimator, Model):
        return estimator
    if not hasattr(type(estimator), "model_"):
        raise InputError(
            f"Expected a fitted Hornbeam estimator, not a {type(estimator).__module__}.{type(estimator).__name__}."
        )
    return estimator.model_

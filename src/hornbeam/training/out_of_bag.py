"""Out-of-bag evaluation: each training row is predicted by the trees whose samples did not contain it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.inference.traversal import accumulate_leaf_values
from hornbeam.inference.tree_buffers import TreeBuffers, build_tree_buffers
from hornbeam.metrics.classification import compute_brier_losses
from hornbeam.metrics.regression import compute_mse
from hornbeam.model.model import Model
from hornbeam.preprocessing.target_encoding import TargetEncodedTable
from hornbeam.runtime.progress import get_progress_callback
from hornbeam.training.category_evidence import prepare_ensemble_categories
from hornbeam.training.sampling import iterate_in_bag_masks


@dataclass(frozen=True)
class OutOfBagEvaluator:
    """Out-of-bag predictions and permutation importances of a forest on its training data."""

    tree_buffers: TreeBuffers
    target_encoded: TargetEncodedTable  # unlike the model's encodings, these exclude each row's own target
    in_bag_bits: NDArray[np.uint8]  # per tree, a little-endian bitset of its in-bag rows
    tree_counts: NDArray[np.float64]  # per row, the trees for which it is out-of-bag; NaN if none or if its weight is 0

    @classmethod
    def from_model(cls, model: Model, dataset: Dataset) -> OutOfBagEvaluator:
        """Replay the row sampling of `model`. `dataset` must be the data of its most recent fit."""
        sampling = model.training_metadata.sampling
        assert sampling is not None
        _, target_encoded = prepare_ensemble_categories(dataset, sampling.seed)
        # Trees fitted on a previous dataset have their own target encodings; copies of the current ones fill in.
        copy_count = len(model.derived_features) // max(1, len(target_encoded.derived_features))
        if copy_count > 1:
            target_encoded = target_encoded.repeat_encodings(copy_count)
        tree_buffers = build_tree_buffers(model.trees, target_encoded.extend_dataset(dataset).category_counts)
        tree_buffers.uses_hard_voting = model.tree_buffers.uses_hard_voting
        row_count = len(dataset.target)
        # A tree fitted on a previous dataset may have seen any of these rows, so all count as in-bag.
        in_bag_bits = np.full((len(model.trees), -(-row_count // 8)), 0xFF, np.uint8)
        for tree_index, is_in_bag in iterate_in_bag_masks(sampling):
            in_bag_bits[tree_index] = np.packbits(is_in_bag, bitorder="little")
        tree_counts = np.full(row_count, float(len(in_bag_bits)))
        for bits in in_bag_bits:
            tree_counts -= np.unpackbits(bits, count=len(tree_counts), bitorder="little")
        tree_counts[tree_counts == 0] = np.nan
        if dataset.weights is not None:
            tree_counts[dataset.weights == 0] = np.nan
        return cls(tree_buffers, target_encoded, in_bag_bits, tree_counts)

    def predict_values(self, thread_count: int, table: EncodedTable | None = None) -> NDArray[np.float64]:
        """Return the mean out-of-bag leaf values, with shape (row_count, output_count); NaN where `tree_counts` is.

        `table` replaces the training table, for example by one with a permuted column.
        """
        raw_scores = np.zeros((len(self.tree_counts), self.tree_buffers.output_count))
        accumulate_leaf_values(
            self.tree_buffers,
            table or self.target_encoded.table,
            raw_scores,
            thread_count,
            range(len(self.in_bag_bits)),
            self.in_bag_bits,
        )
        return raw_scores / self.tree_counts[:, None]

    def compute_permutation_importances(
        self, dataset: Dataset, repeat_count: int, seed: int, thread_count: int
    ) -> NDArray[np.float64]:
        """Return the increase in the Brier score or the mean squared error when each column is permuted.

        The result has shape (column_count, repeat_count). A column's target encodings are permuted with it.
        """
        rows = np.flatnonzero(self.tree_counts > 0).astype(np.int32)
        column_count = len(dataset.category_counts)
        y_true = dataset.target[rows]

        def compute_loss(table: EncodedTable) -> float:
            values = self.predict_values(thread_count, table)[rows]
            if dataset.class_count:
                return float(compute_brier_losses(y_true, values).mean())
            return compute_mse(y_true, values)

        sources = self.target_encoded.derived_features.build_column_mapping(column_count)
        generator = np.random.default_rng(seed)
        importances = np.zeros((column_count, repeat_count))
        baseline_loss = compute_loss(self.target_encoded.table)
        report_progress = get_progress_callback()
        for column, repeat in np.ndindex(column_count, repeat_count):
            table = self.target_encoded.table
            permuted_rows = generator.permutation(rows)
            for table_column in np.flatnonzero(sources == column).tolist():
                values = np.zeros(table.row_count)
                values[rows] = table.read_column(table_column, permuted_rows)
                table = table.replace_column(table_column, values)
            importances[column, repeat] = compute_loss(table) - baseline_loss
            report_progress((column * repeat_count + repeat + 1) / importances.size)
        return importances

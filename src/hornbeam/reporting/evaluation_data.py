"""The evaluation data of a report, and whether it was held out from training."""

import copy
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.fingerprint import compute_fingerprint, compute_fingerprint_checksum, estimate_training_overlap
from hornbeam.data.indexing import read_column_values, sample_row_indices, take_rows, to_indexable
from hornbeam.exceptions import InputError, suppress_unseen_category_warning
from hornbeam.export.formatting import escape_unprintable
from hornbeam.metrics.classification import compute_accuracy
from hornbeam.metrics.estimator_evaluation import encode_true_targets
from hornbeam.metrics.evaluation import Evaluation, evaluate_encoded
from hornbeam.metrics.regression import compute_r2
from hornbeam.model.category_omission import restore_categories_from_table
from hornbeam.model.model import Model
from hornbeam.runtime.threads import resolve_thread_count

# The overlap is the estimated fraction of the evaluation rows that are training rows.
MIN_TRAINING_OVERLAP = 0.9
MAX_HELD_OUT_OVERLAP = 0.05
MIN_EXPECTED_MATCHES = 5


class HoldoutStatus(Enum):
    """The relation of the evaluation rows to the training rows."""

    HELD_OUT = auto()  # according to the row hashes in the model
    DECLARED_HELD_OUT = auto()  # according to `held_out=True`
    BEFORE_REFIT = auto()  # held out from a model that was then refitted on all rows
    OUT_OF_BAG = auto()
    UNKNOWN = auto()  # too few rows to detect an overlap
    UNVERIFIABLE = auto()  # not the training table itself, but the model has no row hashes to detect an overlap
    OVERLAPPING = auto()
    TRAINING = auto()

    @property
    def is_held_out(self) -> bool:
        return self not in (
            HoldoutStatus.UNKNOWN,
            HoldoutStatus.UNVERIFIABLE,
            HoldoutStatus.OVERLAPPING,
            HoldoutStatus.TRAINING,
        )


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """A fitted estimator with labeled rows, both raw and encoded, and its predictions for them."""

    estimator: Any
    X: Any
    y: Any
    table: EncodedTable  # `X`, encoded
    y_true: NDArray  # indices into `labels`, or shape (row_count, target_count) for regression
    labels: list[str]  # the model's classes, then those that occur only in `y`; empty for regression
    predictions: NDArray[np.float64]  # shape (row_count, output_count): class probabilities or target values
    holdout_status: HoldoutStatus
    weights: NDArray[np.float64] | None = None  # positive; they apply to the metrics and the threshold analysis

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, holdout_status: HoldoutStatus | None, predictions: NDArray | None = None
    ) -> EvaluationData:
        """Validate and encode `X` and `y` for the fitted `estimator`.

        If `holdout_status` is None, it is inferred from the row hashes in the model. If `predictions` is None, they are
        computed from `X`.
        """
        model = restore_categories_from_table(estimator.model_, X)
        if model is not estimator.model_:
            estimator = copy.copy(estimator)._set_model(model)
        with suppress_unseen_category_warning():  # the report has its own warning about unseen categories
            table = model.encode_table(X)
        if table.row_count == 0:
            raise InputError("X has 0 rows; a report requires at least 1.")
        y_true, labels = encode_true_targets(model.target_schema, y, (table.row_count, model.output_count))
        if predictions is None:
            predictions = model.predict_encoded(table, resolve_thread_count(estimator.n_jobs))
        holdout_status = holdout_status or _infer_holdout_status(model, table)
        labels = [escape_unprintable(label) for label in labels]
        return cls(estimator, X, y, table, y_true, labels, predictions, holdout_status)

    def __len__(self) -> int:
        return self.table.row_count

    @property
    def model(self) -> Model:
        return self.estimator.model_

    @property
    def target_names(self) -> list[str]:
        """The printable name of each target column, with placeholders if they had no names."""
        if names := self.model.target_schema.names:
            return [escape_unprintable(name) for name in names]
        if self.labels or self.model.output_count == 1:
            return ["the target"]
        return [f"target {index + 1}" for index in range(self.model.output_count)]

    @cached_property
    def scores(self) -> Evaluation:
        """The metrics of the model and of the baseline on these rows."""
        return evaluate_encoded(self.model.target_schema, self.predictions, self.y_true, self.labels, self.weights)

    @property
    def effective_row_count(self) -> float:
        """Kish's effective sample size: the number of unweighted rows whose mean is as precise as theirs."""
        weights = self.get_weights()
        return float(weights.sum() ** 2 / np.square(weights).sum())

    def get_weights(self) -> NDArray[np.float64]:
        """Return the weight of each row, scaled to a maximum of 1 so that its square does not overflow."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.max()

    def compute_score(self, predictions: NDArray[np.float64]) -> float:
        """Return the accuracy of `predictions` on these rows, or their R² for regression."""
        if self.labels:
            return compute_accuracy(self.y_true, self.model.target_schema.select_class_indices(predictions))
        return compute_r2(self.y_true, predictions, pool_targets=True)

    def get_column(self, column_index: int) -> NDArray[np.float64]:
        """Return the encoded values of the column at `column_index`, with NaN for missing values."""
        return read_column_values(self.table, column_index)

    def sample_rows(self, max_rows: int) -> EvaluationData:
        """Return a sample of `max_rows` rows, or `self` if it has no more than that."""
        if len(self) <= max_rows:
            return self
        row_indices = sample_row_indices(len(self), max_rows)
        return replace(
            self,
            X=take_rows(to_indexable(self.X), row_indices),
            y=take_rows(to_indexable(self.y), row_indices),
            table=self.table.select_rows(row_indices),
            y_true=self.y_true[row_indices],
            predictions=self.predictions[row_indices],
            weights=None if self.weights is None else self.weights[row_indices],
        )


def get_training_row_count(model: Model) -> int:
    return int(model.tree.row_counts[0] if model.aggregation is None else model.training_metadata.row_count or 0)


def _infer_holdout_status(model: Model, table: EncodedTable) -> HoldoutStatus:
    """Infer whether `table` was held out, from the hashes of training rows in `model`."""
    if model.schema.fingerprint_checksum is not None:
        checksum = compute_fingerprint_checksum(compute_fingerprint(table, np.arange(table.row_count)))
        return HoldoutStatus.TRAINING if checksum == model.schema.fingerprint_checksum else HoldoutStatus.UNVERIFIABLE
    overlap = estimate_training_overlap(model.schema, table)
    training_row_count, *hashes = model.schema.fingerprint.tolist()
    if overlap > MAX_HELD_OUT_OVERLAP:
        return HoldoutStatus.TRAINING if overlap >= MIN_TRAINING_OVERLAP else HoldoutStatus.OVERLAPPING
    # Only a sample of the training rows is hashed, so a small subset of a large training table may match none of them.
    is_conclusive = (
        len(hashes) >= training_row_count > 0
        or len(hashes) * table.row_count >= MIN_EXPECTED_MATCHES * training_row_count > 0
    )
    return HoldoutStatus.HELD_OUT if is_conclusive else HoldoutStatus.UNKNOWN

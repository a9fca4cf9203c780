"""Evidence from the whole table that a categorical column carries signal which a node's own test would miss.

A large effect of another column hides a small one until nodes have too few rows per category, and an interaction is
invisible until its other column is split. Both are visible in the residuals of a *pilot tree* on the columns with fewer
categories: the first in their mean per category, the second in their mean product with a *contrast* of another column.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.growers.category_significance import MAX_UNTESTED_CATEGORIES
from hornbeam.inference.traversal import find_leaf_indices
from hornbeam.inference.tree_buffers import TreeBuffers, build_tree_buffers
from hornbeam.preprocessing.target_encoding import (
    MAX_UNENCODED_CATEGORIES,
    CategoryCodes,
    TargetEncodedTable,
    build_target_encoded_table,
    clip_outliers,
)
from hornbeam.runtime.progress import use_progress_callback
from hornbeam.training.cart import TreeParameters, train_cart_tree
from hornbeam.training.copies import count_copies, find_copies, merge_weights

MAX_UNMEASURED_IN_TREE = 16  # such columns are discounted little, and a pilot would double the time of a single tree
MAX_SAMPLE_ROWS, MAX_OUTPUTS, MAX_CONTRASTS = 8000, 4, 32  # these bound the cost on a large table
PILOT_LEAF_ROWS = 32
CHANCE_Z_SCORE = 4.0  # high, because the best of many contrasts is selected
MIN_IMPROVEMENT_RATIO, MIN_IMPROVEMENT = 2.0, 0.02  # in explained fraction, for a signal to replace a simpler one
# Between these explained fractions, the lower limit on a column's discount rises from 0 to 1.
MIN_DOMINANT_FRACTION, FULL_DOMINANT_FRACTION = 0.4, 0.7


@dataclass(frozen=True)
class Contrast:
    """A division of the rows in two: by one category of `column`, or by a threshold if it is numeric."""

    column: int
    value: float

    def compute_values(self, dataset: Dataset, rows: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return the centered indicator of one side, for each of `rows`."""
        values = dataset.table.read_column(self.column, rows)
        indicator = values == self.value if dataset.category_counts[self.column] else values > self.value
        return indicator - indicator.mean()


@dataclass(frozen=True)
class PilotTree:
    """A tree on some `columns` of the table."""

    columns: NDArray[np.intp]
    tree_buffers: TreeBuffers

    def find_leaves(self, dataset: Dataset, rows: NDArray[np.int32]) -> NDArray:
        table = dataset.table.select_rows(rows).select_columns(self.columns)
        return find_leaf_indices(self.tree_buffers, table, 1)[:, 0]


@dataclass(frozen=True)
class Signal:
    """A quantity per row whose mean can differ between categories. By default it is the target itself."""

    pilot: PilotTree | None = None  # the target's mean in each leaf is subtracted
    contrast: Contrast | None = None  # multiplies the result

    def compute_values(self, dataset: Dataset, rows: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return the signal on `rows`, with shape (output count, row count)."""
        weights, values = _get_weights(dataset, rows), _build_outputs(dataset, rows)
        leaves = np.zeros(len(rows), np.intp) if self.pilot is None else self.pilot.find_leaves(dataset, rows)
        leaf_weights = np.bincount(leaves, weights)[leaves]
        for output in values:
            output -= np.bincount(leaves, weights * output)[leaves] / leaf_weights
        return values if self.contrast is None else values * self.contrast.compute_values(dataset, rows)


@dataclass(frozen=True)
class CategoryEvidence:
    """What each categorical column explains. Columns of few categories have no evidence."""

    explained_fractions: NDArray[np.float64]  # per column, the largest of any signal
    signals: dict[int, Signal]  # for the columns that explain another signal much better than the target
    copy_counts: NDArray[np.float64]  # per row; empty if no column is tested or no row has a copy

    def compute_min_discounts(self) -> NDArray[np.float64]:
        """Return, per column, the fraction of its gain that it keeps in a node with too few rows to test it.

        If a column explains most of what the others leave, even a single row mostly shows its category's effect.
        """
        fractions = np.interp(self.explained_fractions, [MIN_DOMINANT_FRACTION, FULL_DOMINANT_FRACTION], [0, 1])
        return fractions.round(2)  # so that rounding errors do not break ties between columns

    def configure_tree(self, parameters: TreeParameters) -> TreeParameters:
        """Return `parameters` with what the nodes' tests against chance need from the whole table."""
        return replace(parameters, min_discounts=self.compute_min_discounts(), copy_counts=self.copy_counts)


def prepare_ensemble_categories(dataset: Dataset, seed: int) -> tuple[CategoryEvidence, TargetEncodedTable]:
    """Return the evidence for subset splits, and the table with encodings of each high-cardinality column's signal."""
    evidence = measure_category_evidence(dataset, MAX_UNTESTED_CATEGORIES)
    is_encoded = dataset.category_counts > MAX_UNENCODED_CATEGORIES
    column_targets = {
        column: signal.compute_values(dataset, dataset.get_weighted_rows()).T
        for column, signal in evidence.signals.items()
        if is_encoded[column]
    }
    evidence.explained_fractions[is_encoded] = 0  # the encoding already carries the table's evidence into small nodes
    return evidence, build_target_encoded_table(dataset, seed, column_targets)


def measure_category_evidence(dataset: Dataset, max_unmeasured: int = MAX_UNMEASURED_IN_TREE) -> CategoryEvidence:
    """Measure the columns of more than `max_unmeasured` categories, on a fixed sample of the rows."""
    category_counts = dataset.category_counts
    evidence = CategoryEvidence(np.zeros(dataset.column_count), {}, np.empty(0))
    if category_counts.max() <= MAX_UNTESTED_CATEGORIES:
        return evidence
    if (copies := find_copies(dataset)) is not None:
        evidence = replace(evidence, copy_counts=count_copies(copies, dataset.row_count))
        dataset = replace(dataset, weights=merge_weights(copies, dataset.weights, dataset.row_count))
    for low, high in (max_unmeasured, MAX_UNENCODED_CATEGORIES), (MAX_UNENCODED_CATEGORIES, np.inf):
        columns = np.flatnonzero((category_counts > low) & (category_counts <= high))
        if len(columns) and dataset.column_count > 1:
            _measure_columns(dataset, columns, np.flatnonzero(category_counts <= low), evidence)
    return evidence


def _measure_columns(
    dataset: Dataset, columns: NDArray[np.intp], pilot_columns: NDArray[np.intp], evidence: CategoryEvidence
) -> None:
    """Add the evidence of `columns` to `evidence`, with a pilot tree on `pilot_columns`."""
    rows, category_counts = dataset.get_weighted_rows(), dataset.category_counts
    if len(rows) > MAX_SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MAX_SAMPLE_ROWS, replace=False))
    contrasts = _list_contrasts(dataset, rows)
    contrast_values = np.reshape([contrast.compute_values(dataset, rows) for contrast in contrasts], (-1, len(rows)))
    pilot = _train_pilot(dataset, pilot_columns, rows)
    residuals = Signal(pilot).compute_values(dataset, rows)
    signals = [Signal(), Signal(pilot), *(Signal(pilot, contrast) for contrast in contrasts)]
    analysis = _VarianceAnalysis.from_signals(
        [Signal().compute_values(dataset, rows), residuals, *(residuals[:1] * contrast_values)[:, None]],
        _get_weights(dataset, rows),
    )
    for column in columns.tolist():
        codes = CategoryCodes.from_table(dataset.table, column, category_counts[column], rows).codes
        fractions = analysis.compute_explained_fractions(codes.astype(np.intp))
        evidence.explained_fractions[column] = fractions.max()
        if index := _select_signal(fractions):
            evidence.signals[column] = signals[index]


@dataclass(frozen=True)
class _VarianceAnalysis:
    """A one-way analysis of variance of several signals, each of which has one or more outputs."""

    weights: NDArray[np.float64]
    deviations: NDArray[np.float64]  # weighted, with shape (total output count, row count)
    first_outputs: NDArray[np.intp]  # per signal
    total_squares: NDArray[np.float64]  # per signal

    @classmethod
    def from_signals(cls, signals: list[NDArray[np.float64]], weights: NDArray[np.float64]) -> _VarianceAnalysis:
        values = np.concatenate(signals)
        values -= np.einsum("or,r->o", values, weights)[:, None] / weights.sum()
        deviations = values * weights
        first_outputs = np.cumsum([0, *map(len, signals[:-1])])
        total_squares = np.add.reduceat(np.einsum("or,or->o", deviations, values), first_outputs)
        return cls(weights, deviations, first_outputs, np.where(total_squares > 1e-24, total_squares, np.inf))

    def compute_explained_fractions(self, codes: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return a lower confidence bound on the fraction of each signal's variance that the categories explain.

        Only products of distinct rows count, so a category with one row explains nothing.
        """
        inverse_weights = 1 / np.bincount(codes, self.weights)[codes]
        # For each row, the sum over the other rows of its category.
        pair_products = [
            np.einsum("r,r,r->", np.bincount(codes, output)[codes] - output, output, inverse_weights)
            for output in self.deviations
        ]
        effective_row_count = self.weights.sum() ** 2 / np.square(self.weights).sum()
        chance_fraction = CHANCE_Z_SCORE * np.sqrt(2 * np.count_nonzero(np.bincount(codes) > 1)) / effective_row_count
        return np.maximum(np.add.reduceat(pair_products, self.first_outputs) / self.total_squares - chance_fraction, 0)


def _select_signal(fractions: NDArray[np.float64]) -> int:
    """Return the index of the signal to encode. `fractions` holds the target, the residuals, then the interactions."""
    selected = 0
    for index in 1, int(fractions.argmax()):
        if fractions[index] > MIN_IMPROVEMENT_RATIO * fractions[selected] + MIN_IMPROVEMENT:
            selected = index
    return selected


def _get_weights(dataset: Dataset, rows: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return the weights of `rows` relative to the largest, with a lower limit that keeps their reciprocals finite."""
    if dataset.weights is None:
        return np.ones(len(rows))
    return np.maximum(dataset.weights[rows] / dataset.weights[rows].max(), 1e-100)


def _build_outputs(dataset: Dataset, rows: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return the indicators of the most frequent classes, or the first targets scaled to [-1, 1], one per array row."""
    target = dataset.target[rows]
    if dataset.class_count:
        classes = np.argsort(-np.bincount(target), kind="stable")[: min(max(dataset.class_count - 1, 1), MAX_OUTPUTS)]
        return (target == classes[:, None]).astype(np.float64)
    outputs = np.ascontiguousarray(clip_outliers(target[:, :MAX_OUTPUTS]).T)
    outputs -= outputs[:, :1].copy()
    return outputs / (np.abs(outputs).max() or 1.0)


def _list_contrasts(dataset: Dataset, rows: NDArray[np.int32]) -> list[Contrast]:
    """Return a contrast per category of the untested categorical columns, then one at each numeric column's median."""
    contrasts = [
        Contrast(column, category)
        for column, category_count in enumerate(dataset.category_counts.tolist())
        if category_count <= MAX_UNTESTED_CATEGORIES
        for category in range(category_count == 2, category_count)  # two categories give the same contrast
    ][:MAX_CONTRASTS]
    for column in np.flatnonzero(dataset.category_counts == 0)[: MAX_CONTRASTS - len(contrasts)].tolist():
        values = np.sort(dataset.table.read_column(column, rows))
        values = values[~np.isnan(values)]
        if len(values) and values[0] < values[-1]:
            last_below_max = np.searchsorted(values, values[-1]) - 1
            contrasts.append(Contrast(column, values[min(len(values) // 2, last_below_max)]))
    return contrasts


def _train_pilot(dataset: Dataset, columns: NDArray[np.intp], rows: NDArray[np.int32]) -> PilotTree | None:
    """Return a pilot tree that is grown on `columns` and `rows`, or None if it cannot split."""
    if not len(columns) or len(rows) < 2 * PILOT_LEAF_ROWS:
        return None
    dataset = dataset.select_columns(columns)
    if not dataset.class_count:
        target = np.zeros((dataset.row_count, min(dataset.output_count, MAX_OUTPUTS)))
        target[rows] = _build_outputs(dataset, rows).T
        dataset = replace(dataset, target=target)
    parameters = TreeParameters(
        criterion="gini" if dataset.class_count else "squared_error",
        min_samples_leaf=PILOT_LEAF_ROWS,
        max_features=len(columns),
        monotonic_constraints=np.zeros(len(columns), np.int64),
    )
    with use_progress_callback(lambda _: None):  # the pilot's progress is not the fit's
        tree = train_cart_tree(dataset, parameters, rows.copy(), None, 1)
    return PilotTree(columns, build_tree_buffers(tree, dataset.category_counts))

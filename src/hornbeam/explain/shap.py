"""Exact path-dependent TreeSHAP: the contribution of each column to each prediction."""

from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import format_date
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.indexing import to_dense_matrix
from hornbeam.exceptions import InputError
from hornbeam.explain.quadrature import (
    LOOKUP_FIELD_COUNT,
    MAX_BLOCK_SIZE,
    EnsembleStatistics,
    ShapWorkspace,
    compute_ensemble_statistics,
    compute_shap_rows,
)
from hornbeam.inference.aggregation import AggregationMethod
from hornbeam.inference.chunks import RowChunks
from hornbeam.inference.links import Link
from hornbeam.model.model import Model, get_model
from hornbeam.runtime.jit.simd import LANES, allocate_aligned_zeros
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.tree.node_layout import NODE_SECTION

MIN_VISITS_PER_THREAD, LONG_CALL_VISITS = 200_000, 50_000_000
MAX_BLOCK_VALUES = 1 << 23  # per thread; blocks shrink to keep the workspace below it, down to LANES rows
QUADRATURE_ERROR_EXPONENT = 45  # exp(-45) is far below the rounding error of float64
_UNIT_BY_LINK = {Link.LOG: "logarithm", Link.LOGIT: "log odds", Link.SOFTMAX: "log odds"}
_UNIT_BY_METHOD = {AggregationMethod.SAMME: "score", AggregationMethod.RULE_VOTE: "votes"}
# Computing the statistics takes as long as explaining a row.
_STATISTICS_CACHE: WeakKeyDictionary[Model, EnsembleStatistics] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ShapValues:
    """The result of `shap_values`.

    A row's `values`, summed over the columns and added to its `base_values`, equal the model's output in `unit`.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        Contribution of each column to each prediction.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Expected output of the model, repeated for each row.
    data : ndarray of shape (n_samples, n_features)
        The input values, with categories and dates as text.
    feature_names : list of str
        Names of the columns.
    output_names : list of str or None
        Names of the classes or targets along the last axis, if there is such an axis and they have names.
    unit : {"probability", "prediction", "log odds", "logarithm", "score", "votes"}
        Scale of the explained output.
    """

    values: NDArray[np.float64]
    base_values: NDArray[np.float64]
    data: NDArray
    feature_names: list[str]
    output_names: list[str] | None
    unit: str

    def to_shap(self) -> Any:
        """Convert to the input type of the `shap` package's plots. That package must be installed.

        Returns
        -------
        shap.Explanation
            The same values, base values, data and names.
        """
        import shap

        keyword_arguments = {} if self.output_names is None else {"output_names": self.output_names}
        return shap.Explanation(
            self.values, self.base_values, self.data, feature_names=self.feature_names, **keyword_arguments
        )


def shap_values(model: Any, X: Any) -> ShapValues:
    """Compute exact path-dependent TreeSHAP values.

    They explain the probabilities or predictions of trees and forests, and the raw scores of boosted models.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator. `AdaBoostRegressor` and ensembles of other libraries' estimators are not supported.
    X : table of shape (n_samples, n_features)
        Rows to explain.

    Returns
    -------
    ShapValues
        The contribution of each column to each row's output, and the base values.
    """
    fitted_model = get_model(model)
    resolved_thread_count = resolve_thread_count(getattr(model, "n_jobs", None))
    aggregation, classes = fitted_model.aggregation, fitted_model.target_schema.classes
    if aggregation is not None and aggregation.method is AggregationMethod.MEDIAN:
        raise InputError(
            f"SHAP values cannot explain {fitted_model.estimator_name}: its weighted median is not a sum of trees."
        )
    table = fitted_model.encode_table(X)
    statistics = _get_ensemble_statistics(fitted_model)
    values = _compute_contributions(fitted_model, statistics, table, resolved_thread_count)
    base_values = statistics.expected_value[None]
    if aggregation is not None and aggregation.method is AggregationMethod.SAMME:
        flat_values = aggregation.compute_decision_scores(values.reshape(-1, len(aggregation.base_score)))
        flat_values -= aggregation.compute_decision_scores(0 * base_values)  # the constant term of the affine map
        values = flat_values.reshape(*values.shape[:2], *flat_values.shape[1:] or [1])
        base_values = aggregation.compute_decision_scores(base_values).reshape(1, -1)
    elif aggregation is not None and aggregation.method is not AggregationMethod.RULE_VOTE:
        values *= aggregation.score_scale
        base_values = base_values * aggregation.score_scale + aggregation.base_score
    output_names = (
        list(
            map(str, fitted_model.target_schema.names if fitted_model.target_schema.is_regression else classes.tolist())
        )
        or None
    )
    if values.shape[2] == 1 and (fitted_model.target_schema.is_regression or len(classes) > 1):
        values, base_values, output_names = values[:, :, 0], base_values[:, 0], None
    unit = "prediction" if fitted_model.target_schema.is_regression else "probability"
    if aggregation is not None:
        unit = _UNIT_BY_METHOD.get(aggregation.method) or _UNIT_BY_LINK.get(aggregation.link, unit)
    return ShapValues(
        values,
        base_values.repeat(len(values), 0),
        _decode_table(fitted_model, table),
        list(fitted_model.schema.names),
        output_names,
        unit,
    )


def _get_ensemble_statistics(model: Model) -> EnsembleStatistics:
    """Return the row-independent statistics of `model`, which are computed on first use and cached."""
    if model in _STATISTICS_CACHE:
        return _STATISTICS_CACHE[model]
    trees, column_count = model.trees, len(model.schema.columns)
    statistics = EnsembleStatistics(
        tree_buffers=model.tree_buffers,
        source_column=model.derived_features.build_column_mapping(column_count),
        cover=np.empty(len(trees.nodes)),
        depth=np.zeros(len(trees), np.int32),
        degree=np.zeros(len(trees), np.int32),
        expected_value=np.zeros(trees.output_count if model.aggregation is None else len(model.aggregation.base_score)),
        parent=np.empty(np.diff(trees.offsets[:, NODE_SECTION]).max(), np.int32),
        path_counts=np.zeros(column_count, np.int32),
    )
    compute_ensemble_statistics(statistics)
    _STATISTICS_CACHE[model] = statistics
    return statistics


@cache
def _compute_gauss_legendre_rule(point_count: int) -> NDArray[np.float64]:
    """Return `point_count` Gauss-Legendre points on [0, 1], followed by their weights."""
    points, weights = np.polynomial.legendre.leggauss(point_count)
    return np.concatenate([points + 1, weights]) / 2


def _count_quadrature_points(degrees: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the number of points for each tree, whose paths have up to `degrees` distinct columns.

    Half the degree d is exact, but a deep tree reaches float64 precision with fewer points. Each factor of the
    integrand is at most |t| + |1 - t|, which is cosh(s) on the Bernstein ellipse of parameter exp(s). The error of n
    points is thus of the order of cosh(s)^d * exp(-2ns), which is below exp(-2n² / d) at s = 2n / d.
    """
    sufficient_counts = np.ceil(np.sqrt(QUADRATURE_ERROR_EXPONENT / 2 * degrees)).astype(np.int64)
    sufficient_counts += -sufficient_counts % LANES  # so that trees share their rules, which take cubic time
    return np.minimum((degrees + 1) // 2, sufficient_counts).clip(1)


def _compute_contributions(
    model: Model, statistics: EnsembleStatistics, table: EncodedTable, thread_count: int
) -> NDArray[np.float64]:
    """Return the SHAP values of the weighted sum of the trees, with shape (row_count, column_count, output_count)."""
    column_count = len(model.schema.columns)
    output_count = len(statistics.expected_value)
    leaf_output_count = model.trees.output_count
    result = np.empty((table.row_count, column_count, output_count))
    # Two class probabilities sum to 1, so their contributions are opposite.
    is_antisymmetric = leaf_output_count == 2 and model.target_schema.is_classification and not model.is_rule_set
    tree_point_counts = _count_quadrature_points(statistics.degree)
    point_counts = np.unique(tree_point_counts)
    rules = list(map(_compute_gauss_legendre_rule, point_counts.tolist()))
    max_point_count = int(point_counts[-1])
    rule_offsets = np.zeros(max_point_count + 1, np.int64)
    rule_offsets[point_counts] = np.cumsum(2 * point_counts) - 2 * point_counts
    level_count = int(statistics.depth.max()) + 1
    sum_count = leaf_output_count - is_antisymmetric
    values_per_row = level_count * max_point_count * (2 + sum_count) + column_count * (2 + output_count)
    max_block_size = min(MAX_BLOCK_SIZE, max(1, MAX_BLOCK_VALUES // (values_per_row * LANES)) * LANES)
    chunks = RowChunks(
        table.row_count,
        thread_count,
        row_cost=len(model.trees.nodes),
        min_thread_cost=MIN_VISITS_PER_THREAD,
        max_chunk_size=table.row_count,
        alignment=LANES,
        has_long_calls=table.row_count * len(model.trees.nodes) > LONG_CALL_VISITS,
    )

    def explain_chunk(start: int, end: int) -> None:
        block_size = min(max_block_size, end - start + (start - end) % LANES)
        stack_size = level_count * max_point_count * block_size
        workspace = ShapWorkspace(
            statistics=statistics,
            table=table,
            cancel_flag=chunks.cancel_flag,
            quadrature_rules=np.concatenate([*rules, np.zeros(LANES)]),
            point_counts=tree_point_counts,
            rule_offsets=rule_offsets,
            skipped_output_count=is_antisymmetric,
            output_count=output_count,
            block_size=block_size,
            result=result,
            values=allocate_aligned_zeros(len(statistics.source_column) * block_size),
            contributions=allocate_aligned_zeros(column_count * output_count * block_size),
            one_fractions=np.ones(column_count * block_size),
            zero_fractions=np.ones(column_count),
            leaf_values=allocate_aligned_zeros(leaf_output_count),
            lookup_table=allocate_aligned_zeros(LOOKUP_FIELD_COUNT * (max_point_count + LANES)),
            path=np.empty(level_count, np.int32),
            right_fractions=allocate_aligned_zeros(level_count * block_size),
            saved_one_fractions=allocate_aligned_zeros(level_count * block_size),
            saved_zero_fractions=allocate_aligned_zeros(level_count),
            products=allocate_aligned_zeros(stack_size),
            coefficients=allocate_aligned_zeros(stack_size),
            sums=allocate_aligned_zeros(stack_size * sum_count),
            has_sum=allocate_aligned_zeros(level_count * leaf_output_count),
        )
        compute_shap_rows(workspace, start, end)

    chunks.run(explain_chunk)
    if is_antisymmetric:
        result[:, :, 0] = -result[:, :, 1]
    return result


def _decode_table(model: Model, table: EncodedTable) -> NDArray:
    """Return `table` as a matrix, with categories and dates as text."""
    encoded = to_dense_matrix(table)
    if model.schema.is_numeric:
        return encoded
    decoded = encoded.astype(object)
    for index, column in enumerate(model.schema.columns):
        values = encoded[:, index]
        if column.column_type == ColumnType.CATEGORY:
            names = np.array(
                [*column.categories, "(other)" if column.omitted_category_count else "(unseen)", "(missing)"], object
            )
            decoded[:, index] = names[np.nan_to_num(values, nan=len(names) - 1).astype(np.intp)]
        elif column.column_type == ColumnType.DATE:
            decoded[:, index] = [format_date(value) if value == value else "(missing)" for value in values]
    return decoded

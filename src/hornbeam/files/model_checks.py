"""Validation of a loaded model.

Kernels have no bounds checks, so every index in a model file is validated before one runs. Error messages use the key
names of the file format, which docs/model-file.md describes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import MICROSECONDS_PER_DAY
from hornbeam.data.labels import list_labels
from hornbeam.data.schema import MAX_CATEGORIES
from hornbeam.files.metadata_checks import QUINLAN_ESTIMATORS, check_training_metadata, is_array, require
from hornbeam.files.node_checks import check_nodes
from hornbeam.files.scalar_format import STORABLE_TYPES
from hornbeam.inference.aggregation import AggregationMethod
from hornbeam.inference.links import Link
from hornbeam.model.model import Model
from hornbeam.tree.criteria import ABSOLUTE_DIVERGENCE, CRITERIA
from hornbeam.tree.node_layout import (
    IS_LEAF,
    LIST_SECTION,
    NODE_SECTION,
    SAMPLED_TARGET_SECTION,
    SECTION_COUNT,
    SPLIT_SECTION,
    STATISTICS_SECTION,
    VALUE_SECTION,
    get_column,
    has_flag,
)

# The criteria whose internal-node statistics can be summed from the leaves; "" means that every node stores its own.
SUMMABLE_CRITERIA = (
    "",
    *(name for name, criterion in CRITERIA.items() if criterion.divergence_type != ABSOLUTE_DIVERGENCE),
)
_AGGREGATIONS_BY_ESTIMATOR = {  # other ensembles take the mean
    "AdaBoostClassifier": [(AggregationMethod.SAMME, Link.SOFTMAX)],
    "AdaBoostRegressor": [(AggregationMethod.MEDIAN, Link.IDENTITY)],
    "C50Classifier": [(AggregationMethod.MEAN, Link.IDENTITY), (AggregationMethod.RULE_VOTE, Link.IDENTITY)],
    "GradientBoostingClassifier": [(AggregationMethod.SUM, Link.LOGIT), (AggregationMethod.SUM, Link.SOFTMAX)],
    "GradientBoostingRegressor": [(AggregationMethod.SUM, Link.IDENTITY), (AggregationMethod.SUM, Link.LOG)],
}
_NON_NEGATIVE_KEYS = ("trees.rows", "trees.weight", "blend.factors")


def check_model(model: Model) -> None:
    """Raise ValueError unless `model` is consistent and safe to pass to kernels.

    The order matters: each check relies on the types, shapes and indices that the earlier ones validate. A missing
    key or a value of the wrong type may instead raise LookupError, TypeError or AttributeError.
    """
    _check_schema(model)
    _check_arrays(model)
    _check_target_encodings(model)
    _check_trees(model)
    _check_weight_sums(model)
    _check_ranges(model)
    _check_target_schema(model)
    _check_aggregation(model)
    if model.is_rule_set:
        _check_rules(model)
    check_training_metadata(model)


def _check_schema(model: Model) -> None:
    """Check the names, the columns and the fingerprint."""
    columns = model.schema.columns
    names = [
        model.estimator_name,
        *model.target_schema.names,
        *(name for column in columns for name in (column.name, *column.categories)),
    ]
    require(
        columns and all(isinstance(name, str) for name in names),
        "estimator, targets or columns is invalid; expected at least one column, and strings for all names",
    )
    require(
        all(column.column_type == ColumnType.CATEGORY or not column.categories for column in columns),
        "columns has categories in a non-categorical column; expected them only for kind='category'",
    )
    require(
        all(column.resolution in (0, 1, MICROSECONDS_PER_DAY) for column in columns),
        f"columns has an invalid step; expected 0, 1 or {MICROSECONDS_PER_DAY:.0f}",
    )
    require(len(set(model.schema.names)) == len(columns), "columns has duplicate names; expected unique names")
    require(
        all(len({"", *column.categories}) > len(column.categories) for column in columns),
        "columns has a duplicate or empty category; expected unique, non-empty names",
    )
    require(
        all(
            isinstance(count := column.omitted_category_count, int)
            and 0 <= count <= (MAX_CATEGORIES if column.column_type == ColumnType.CATEGORY else 0)
            for column in columns
        ),
        "omitted_categories is invalid; expected a count per column, and 0 unless kind='category'",
    )
    fingerprint, checksum = model.schema.fingerprint, model.schema.fingerprint_checksum
    require(
        is_array(fingerprint, "i", None)
        and 0 < len(fingerprint) <= int(fingerprint[0]) + 1
        and isinstance(checksum, int if len(fingerprint) == 1 else type(None)),
        "fingerprint is invalid; expected an integer array of the row count followed by 1 to that many hashes, or "
        "by none and a fingerprint_checksum",
    )


def _check_arrays(model: Model) -> None:
    """Check each array on its own, and the lengths of the trees' arrays against their offsets."""
    trees, offsets = model.trees, model.trees.offsets
    _check_array("trees.starts", offsets, np.int64, 2)
    require(
        offsets.shape[1] == SECTION_COUNT and len(offsets) > 1 and not offsets[0].any(),
        f"trees.starts is invalid; expected {SECTION_COUNT} columns, at least 2 rows, and zeros in the first row",
    )
    require(
        (offsets >= 0).all() and (np.diff(offsets, axis=0) >= 0).all(),
        "trees.starts has a negative or decreasing offset; expected non-decreasing offsets",
    )
    tree_arrays: list[tuple[str, NDArray, type, int, int]] = [
        ("trees.nodes", trees.nodes, np.int64, 2, NODE_SECTION),
        ("trees.lists", trees.category_lists, np.int32, 1, LIST_SECTION),
        ("trees.clearance", trees.threshold_margin, np.float32, 1, SPLIT_SECTION),
        ("trees.rows", trees.row_counts, np.int32, 1, STATISTICS_SECTION),
        ("trees.weight", trees.weight, np.float64, 1, STATISTICS_SECTION),
        ("trees.impurity", trees.impurity, np.float64, 1, STATISTICS_SECTION),
        ("trees.value", trees.value, np.float64, 2, VALUE_SECTION),
        ("trees.draws", trees.sampled_targets, np.float32, 1, SAMPLED_TARGET_SECTION),
    ]
    for key, array, dtype, dimension_count, section in tree_arrays:
        _check_array(key, array, dtype, dimension_count)
        expected_length = offsets[-1, section]
        require(
            len(array) == expected_length, f"{key} has the wrong length; expected {expected_length}, as in trees.starts"
        )
    _check_array("orderings.column", model.derived_features.source_columns, np.int64)
    _check_array("orderings.start", model.derived_features.offsets, np.int64)
    _check_array("orderings.rank", model.derived_features.values, np.float64)
    if model.aggregation is not None:
        _check_array("blend.factors", model.aggregation.tree_weights, np.float64)
        _check_array("blend.first_outputs", model.aggregation.output_offsets, np.int32)
        _check_array("blend.base", model.aggregation.base_score, np.float64)


def _check_array(key: str, array: NDArray, dtype: type, dimension_count: int = 1) -> None:
    """Check the dtype, dimension count and value range of `array`, which the file stores under `key`."""
    require(
        isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == dimension_count,
        f"{key} has the wrong dtype or shape; expected a {dimension_count}-D {dtype.__name__} array",
    )
    is_non_negative = key in _NON_NEGATIVE_KEYS
    if array.dtype.kind == "f" or is_non_negative:
        minimum, maximum = array.min(initial=0), array.max(initial=0)
        require(-np.inf < minimum <= maximum < np.inf, f"{key} contains NaN or infinity; expected finite values")
        require(minimum >= 0 or not is_non_negative, f"{key} has a negative value; expected values >= 0")


def _check_weight_sums(model: Model) -> None:
    """Check that the weights of each tree's leaves, and those of the trees, have finite sums."""
    trees = model.trees
    leaf_weights = trees.weight if trees.statistics_criterion else trees.weight * has_flag(trees.nodes[:, 1], IS_LEAF)
    with np.errstate(over="ignore"):
        sums = {"trees.weight": np.add.reduceat(leaf_weights, trees.offsets[:-1, STATISTICS_SECTION]).max()}
        if model.aggregation is not None:
            sums["blend.factors"] = model.aggregation.tree_weights.sum()
    for key, total in sums.items():
        require(math.isfinite(total), f"{key} sums to infinity; expected a finite sum")


def _check_ranges(model: Model) -> None:
    """Check that categorical columns have no range, and that dates fit the int64 through which they are formatted."""
    columns = model.schema.columns
    require(
        all(
            math.isnan(column.min_value) and math.isnan(column.max_value)
            for column in columns
            if column.column_type == ColumnType.CATEGORY
        ),
        "ranges has a value for a category column; expected NaN",
    )
    date_indices = [index for index, column in enumerate(columns) if column.column_type == ColumnType.DATE]
    if date_indices:
        tests, links = model.trees.nodes.T
        is_date = np.zeros(len(columns) + len(model.derived_features), bool)  # per feature
        is_date[date_indices] = True
        # A leaf's test is NaN, which passes the check. An infinite threshold separates missing values from the rest.
        thresholds = tests[is_date[get_column(links)]].view(np.float64)
        timestamps = np.append(
            thresholds[thresholds != np.inf],
            [(columns[index].min_value, columns[index].max_value) for index in date_indices],
        )
        require(
            not (np.abs(timestamps) >= 2.0**63).any(),
            "trees.nodes or ranges has a date out of range; expected microseconds that fit in int64",
        )


def _check_target_schema(model: Model) -> None:
    """Check the target names, the classes, the cost matrix and the leaves' class probabilities."""
    classes, costs, output_count = model.target_schema.classes, model.target_schema.costs, model.output_count
    require(
        len(model.target_schema.names) in (0, output_count if model.target_schema.is_regression else 1),
        "targets has the wrong length; expected one name per target column, or none",
    )
    if model.target_schema.is_regression:
        require(costs is None, "costs is set; expected null for a regressor")
        return
    require(
        is_array(classes, "biufUOMm", output_count) and output_count > 0,
        "classes is invalid; expected a non-empty 1-D array",
    )
    labels = list_labels(classes)
    are_scalars = all(isinstance(label, STORABLE_TYPES) and label == label for label in labels)
    require(
        are_scalars and len(set(labels)) == output_count,
        "classes has a duplicate or invalid label; expected unique strings, numbers, dates or other scalars",
    )
    if costs is not None:
        require(
            is_array(costs, "f", output_count, output_count) and 0 <= costs.min() <= costs.max() < np.inf,
            f"costs is invalid; expected finite, non-negative floats with shape ({output_count}, {output_count})",
        )
    if model.aggregation is None or not model.aggregation.is_gradient_boosting:
        probabilities = model.trees.value
        require(
            probabilities.min(initial=0) >= 0 and probabilities.max(initial=0) <= 1 + 1e-6,
            "trees.value is out of range; expected class probabilities in [0, 1]",
        )


def _check_rules(model: Model) -> None:
    """Check a rule set, in which each rule is a tree with one nonzero leaf, and the last tree is the default rule."""
    trees = model.trees
    is_voting_leaf = has_flag(trees.nodes[:, 1], IS_LEAF) & trees.value.any(axis=1)
    require(
        (np.add.reduceat(is_voting_leaf, trees.offsets[:-1, NODE_SECTION]) == 1).all(),
        "trees.value has an invalid rule; expected exactly one nonzero leaf per rule",
    )
    last_tree_bounds = trees.offsets[-2:, NODE_SECTION]
    require(
        last_tree_bounds[1] - last_tree_bounds[0] == 1 and not trees.uses_fractional_instances,
        "trees is not a valid rule set; expected a single-leaf default rule last, and spreads=false",
    )


def _check_target_encodings(model: Model) -> None:
    """Check that each encoding has one value per category of its column, plus one each for unseen and missing."""
    column_indices = model.derived_features.source_columns
    offsets = model.derived_features.offsets
    category_counts = model.schema.category_counts
    require(
        ((column_indices >= 0) & (column_indices < len(category_counts))).all(),
        f"orderings.column is out of range; expected indices in [0, {len(category_counts)})",
    )
    require(
        all(model.schema.columns[index].column_type == ColumnType.CATEGORY for index in column_indices),
        "orderings.column refers to a non-categorical column; expected kind='category'",
    )
    ends = np.cumsum(category_counts[column_indices] + 2)
    require(
        np.array_equal(offsets, np.append(0, ends)) and offsets[-1] == len(model.derived_features.values),
        "orderings.start or orderings.rank is invalid; expected one rank per category plus 2 for each ordering",
    )


def _check_aggregation(model: Model) -> None:
    """Check that the aggregation is consistent with the trees, the outputs and the estimator."""
    aggregation, trees = model.aggregation, model.trees
    if aggregation is None:
        require(
            len(trees) == 1 and not trees.statistics_criterion,
            "blend is null but trees is an ensemble; expected 1 tree and an empty trees.summed_by",
        )
        require(
            trees.output_count == model.output_count, "trees.value has the wrong column count; expected one per class"
        )
        return
    require(isinstance(aggregation.uses_hard_voting, bool), "blend.counts_votes is invalid; expected a boolean")
    require(
        len(aggregation.tree_weights) == len(aggregation.output_offsets) == len(trees),
        f"blend.factors or blend.first_outputs has the wrong length; expected {len(trees)}, one entry per tree",
    )
    output_start = int(aggregation.output_offsets.min())
    output_end = int(aggregation.output_offsets.max()) + trees.output_count
    output_count = len(aggregation.base_score) + (aggregation.link is Link.LOGIT)
    require(
        output_start >= 0 and output_end <= len(aggregation.base_score) and output_count == model.output_count,
        f"blend.first_outputs spans [{output_start}, {output_end}) and blend.base implies {output_count} outputs; "
        "expected indices within blend.base, and one output per class or target",
    )
    require(
        aggregation.is_gradient_boosting or aggregation.tree_weights.sum() > 0,
        "blend.factors sums to 0; expected a positive sum",
    )
    require(
        trees.output_count == (1 if aggregation.is_gradient_boosting else output_count),
        f"trees.value has {trees.value.shape[1]} columns; expected 1 for gradient boosting, otherwise {output_count}",
    )
    require(
        not aggregation.uses_hard_voting or aggregation.method in (AggregationMethod.MEAN, AggregationMethod.SAMME),
        "blend.counts_votes is true; expected false unless link is 'mean' or 'samme'",
    )
    require(
        not aggregation.uses_hard_voting or model.target_schema.is_classification,
        "blend.counts_votes is true; expected false for a regressor",
    )
    require(
        aggregation.is_gradient_boosting or not aggregation.base_score.any(),
        "blend.base is nonzero; expected zeros except for gradient boosting",
    )
    require(
        aggregation.method is AggregationMethod.MEAN or not trees.statistics_criterion,
        "trees.summed_by is set; expected an empty string unless link='mean'",
    )
    require(
        aggregation.link is not Link.LOGIT or output_count == 2,
        f"blend.base implies {output_count} classes; expected 2 for link='logistic'",
    )
    supported = _AGGREGATIONS_BY_ESTIMATOR.get(model.estimator_name, [(AggregationMethod.MEAN, Link.IDENTITY)])
    require(
        (aggregation.method, aggregation.link) in supported,
        "blend.link is invalid; expected a link that the file's estimator supports",
    )


def _check_trees(model: Model) -> None:
    """Check that the parts of the packed trees are consistent with each other and with the estimator."""
    trees, offsets = model.trees, model.trees.offsets
    require(
        trees.statistics_criterion in SUMMABLE_CRITERIA and trees.nodes.shape[1] == 2 and trees.output_count > 0,
        "trees.summed_by, trees.nodes or trees.value is invalid; "
        "expected a summable criterion or an empty string, 2 columns, and at least 1 column, respectively",
    )
    require(
        not len(trees.sampled_targets) or np.array_equal(offsets[:, SAMPLED_TARGET_SECTION], offsets[:, VALUE_SECTION]),
        "trees.draws has the wrong length; expected one entry per row of trees.value, or none",
    )
    require(
        not trees.statistics_criterion or (trees.weight.all() and not trees.uses_fractional_instances),
        "trees.weight has a zero or trees.spreads is true; expected neither if trees.summed_by is set",
    )
    is_quinlan = model.estimator_name in QUINLAN_ESTIMATORS
    require(
        trees.uses_fractional_instances is False or (trees.uses_fractional_instances is True and is_quinlan),
        "trees.spreads is invalid; expected a boolean that is true only for ID3, C4.5 or C5.0",
    )
    require(
        not is_quinlan or not (len(model.derived_features) or trees.statistics_criterion),
        "orderings or trees.summed_by is set; expected both to be empty for ID3, C4.5 and C5.0",
    )
    category_counts = model.derived_features.build_category_counts(model.schema.category_counts)
    check_nodes(trees, category_counts, allows_continuation_nodes=is_quinlan)
    require(
        trees.weight[offsets[:-1, STATISTICS_SECTION]].all(),
        "trees.weight is 0 at the start of a tree; expected a positive weight",
    )

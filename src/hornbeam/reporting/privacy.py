"""Disclosure control for the report: suppression of small groups, rare categories and identifier columns."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.schema import Schema
from hornbeam.model.category_omission import is_identifier_like
from hornbeam.reporting.evaluation_data import EvaluationData, get_training_row_count
from hornbeam.tree.conditions import get_branches
from hornbeam.tree.structure import LEAF, Tree

# A group of fewer than MIN_GROUP_SIZE rows could identify a person.
MIN_GROUP_SIZE = 5
MIN_IDENTIFIER_GROUP_SIZE = 25  # in a column whose categories average few rows, even more rows may be one person's
COUNT_Z_SCORE = 1.5
RARE_LABEL = "(rare)"
MIN_ID_COUNT = 10
MAX_ROWS_PER_ID = 3
MIN_UNIQUE_FRACTION = 0.95
_ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|key|index|phone|ssn))$|[a-z]I[dD]$|번호$")


def find_id_columns(data: EvaluationData) -> list[int]:
    """Return the indices of the columns that look like row identifiers.

    A categorical column qualifies if it has at most `MAX_ROWS_PER_ID` training rows per category. A numeric column
    qualifies if its values are almost all distinct integers, and either they are nearly consecutive or its name
    suggests an identifier.
    """
    training_row_count = get_training_row_count(data.model)
    id_columns = []
    for column_index, column in enumerate(data.model.schema.columns):
        if column.column_type not in (ColumnType.CATEGORY, ColumnType.NUMBER):
            continue
        values = data.get_column(column_index)
        values = values[np.isfinite(values)]
        if column.column_type == ColumnType.CATEGORY:
            non_missing_count = training_row_count * (len(values) / len(data) or 1.0)  # estimated from `data`
            is_id = len(column.categories) + column.omitted_category_count >= max(
                MIN_ID_COUNT, non_missing_count / MAX_ROWS_PER_ID
            )
        elif (
            len(values) < MIN_ID_COUNT
            or (values % 1).any()
            or len(np.unique(values)) < MIN_UNIQUE_FRACTION * len(values)
        ):
            is_id = False
        else:
            # Prices can all be distinct too, but they are not consecutive.
            is_sequential = len(values) >= 3 * MIN_ID_COUNT and np.ptp(values) <= 1.5 * (training_row_count + len(data))
            is_id = bool(is_sequential or _ID_NAME_PATTERN.search(column.name))
        if is_id:
            id_columns.append(column_index)
    return id_columns


def _get_min_category_rows(data: EvaluationData, column_index: int) -> int:
    is_identifier = is_identifier_like(data.model.schema.columns[column_index], get_training_row_count(data.model))
    return MIN_IDENTIFIER_GROUP_SIZE if is_identifier else MIN_GROUP_SIZE


def find_frequent_categories(data: EvaluationData, column_index: int) -> NDArray[np.bool_]:
    """Return the mask of the categories of a column that enough rows hold to be printed.

    The rows of a small `data` are scaled up to the training set, with a lower confidence bound for each count.
    """
    codes, category_count = data.get_column(column_index), data.model.schema.category_counts[column_index]
    counts = np.bincount(codes[codes < category_count].astype(np.intp), minlength=category_count)
    scale = get_training_row_count(data.model) / len(data)
    return np.maximum(counts, (counts - COUNT_Z_SCORE * np.sqrt(counts)) * scale) >= _get_min_category_rows(
        data, column_index
    )


def mask_rare_categories(data: EvaluationData, trees: list[Tree]) -> Schema:
    """Return the model's schema with the name of every rare category replaced by `RARE_LABEL`.

    A split can list a category that only one row has. A category keeps its name if it is frequent in `data`, or if a
    branch of one of `trees` contains only that category and has enough rows.
    """
    schema = data.model.schema
    categorical_columns = np.flatnonzero(schema.category_counts).tolist()
    is_frequent = {column_index: find_frequent_categories(data, column_index) for column_index in categorical_columns}
    for tree in trees:
        for node in np.intersect1d(tree.split_nodes, tree.visible_nodes).tolist():
            for child, condition in get_branches(tree, node):
                branch_codes = list(condition.expand_negation(schema.category_counts[condition.column]).codes or ())
                # If the branch also receives missing values, they may account for all of its rows.
                has_missing = condition.node_has_missing and condition.includes_missing
                min_rows = _get_min_category_rows(data, condition.column)
                if len(branch_codes) == 1 and tree.row_counts[child] >= min_rows and not has_missing:
                    is_frequent[condition.column][branch_codes] = True
    columns = list(schema.columns)
    for column_index, flags in is_frequent.items():
        names = tuple(
            name if flag else RARE_LABEL for name, flag in zip(columns[column_index].categories, flags, strict=False)
        )
        columns[column_index] = replace(columns[column_index], categories=names)
    return replace(schema, columns=tuple(columns))


def redact_tree(tree: Tree, id_columns: list[int], *, keep_multiway_splits: bool) -> Tree:
    """Return `tree` collapsed at every split that uses one of `id_columns` or has a small nonempty branch.

    Hiding only the small branch of a binary split is not enough, because it equals the parent minus the other branch.
    With `keep_multiway_splits`, a split stays if at least two of its branches have `MIN_GROUP_SIZE` rows, and the
    caller must omit its small branches.
    """
    # Map each continuation node to the first node of its multiway split.
    split_roots = np.arange(len(tree))
    for continuation_node in np.flatnonzero(tree.is_continuation):  # parents precede their children
        split_roots[continuation_node] = split_roots[tree.parent[continuation_node]]
    children = tree.visible_nodes[1:]
    parents = split_roots[tree.parent[children]]
    row_counts = tree.row_counts[children]
    is_collapsed = np.bincount(parents[(row_counts > 0) & (row_counts < MIN_GROUP_SIZE)], minlength=len(tree)) > 0
    if keep_multiway_splits:
        is_collapsed &= np.bincount(parents[row_counts >= MIN_GROUP_SIZE], minlength=len(tree)) < 2
    return tree.collapse_nodes((is_collapsed | np.isin(tree.column, id_columns)) & (tree.column != LEAF))

"""Omission of the categories that a model treats like unseen ones, and their restoration from a table."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import to_raw_table
from hornbeam.data.derived_features import MISSING_INDEX, UNSEEN_INDEX, DerivedFeatures
from hornbeam.data.schema import Column, Schema
from hornbeam.exceptions import InputError
from hornbeam.model.model import Model
from hornbeam.tree.node_layout import (
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    LIST_SECTION,
    MASK_CATEGORY_COUNT,
    NODE_SECTION,
    get_column,
    has_flag,
)
from hornbeam.tree.packed import PackedTrees, concatenate_ranges

MIN_IDENTIFIER_CATEGORIES, MIN_ROWS_PER_CATEGORY = 10, 10
# Stands for one omitted category in a column that is split only by missing values, since a split needs a category.
PLACEHOLDER = "(omitted)"


def is_identifier_like(column: Column, row_count: int) -> bool:
    """Return whether `column` has many categories that average few of the `row_count` training rows."""
    category_count = len(column.categories) + column.omitted_category_count
    return category_count >= MIN_IDENTIFIER_CATEGORIES and row_count < MIN_ROWS_PER_CATEGORY * category_count


def omit_categories(model: Model) -> Model:
    """Return a model with the same predictions, and only the categories that those need."""
    if not model.schema.category_counts.any():
        return model
    columns = list(model.schema.columns)
    for index, is_needed, is_split in _find_needed_categories(model):
        categories = tuple(compress(columns[index].categories, is_needed)) or (PLACEHOLDER,) * is_split
        omitted_count = columns[index].omitted_category_count + len(is_needed) - len(categories)
        columns[index] = replace(columns[index], categories=categories, omitted_category_count=omitted_count)
    return _recode_model(model, columns)


def restore_categories(model: Model, schema: Schema) -> Model:
    """Return `model` with its omitted categories taken from `schema`, which has the same columns.

    A column is restored only if `schema` has all of its remaining categories. Predictions do not change.
    """
    columns = list(model.schema.columns)
    for index, (column, source) in enumerate(
        zip(_remove_placeholders(model.schema).columns, schema.columns, strict=True)
    ):
        if column.omitted_category_count and source.categories and set(column.categories) <= set(source.categories):
            # With more categories than in training, some are new, and so omitted ones may remain.
            shortfall = column.omitted_category_count + len(column.categories) - len(source.categories)
            omitted_count = shortfall if shortfall >= 0 else 1
            columns[index] = replace(column, categories=source.categories, omitted_category_count=omitted_count)
    return _recode_model(model, columns)


def restore_categories_from_table(model: Model, X: Any) -> Model:
    """Return `model` with those of its omitted categories that occur in `X`."""
    if not any(column.omitted_category_count for column in model.schema.columns):
        return model
    return restore_categories(
        model, _remove_placeholders(model.schema).add_omitted_categories(to_raw_table(X), model.estimator_name)
    )


def _remove_placeholders(schema: Schema) -> Schema:
    columns = (
        replace(column, categories=(), omitted_category_count=column.omitted_category_count + 1)
        if column.categories == (PLACEHOLDER,)
        else column
        for column in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def _find_needed_categories(model: Model) -> Iterator[tuple[int, NDArray[np.bool_], bool]]:
    """Yield, per column that may omit categories, its index, the mask of those to keep, and whether it is split.

    A category is needed if some split sends it to another branch than an unseen one. A column of few, frequent
    categories that is split at all keeps them all, so that prediction can warn about unseen ones.
    """
    schema, trees, features = model.schema, model.trees, model.derived_features
    tests, links = trees.nodes[~has_flag(trees.nodes[:, 1], IS_LEAF)].T
    feature_indices = get_column(links)
    is_split = np.bincount(feature_indices, minlength=len(schema.columns) + len(features)) > 0
    split_columns = set(features.build_column_mapping(len(schema.columns))[is_split].tolist())
    list_positions, list_columns = _locate_listed_codes(trees)
    for index in np.flatnonzero(schema.category_counts).tolist():
        column = schema.columns[index]
        is_small = len(column.categories) <= MASK_CATEGORY_COUNT
        is_vocabulary = is_small and not is_identifier_like(column, int(schema.fingerprint[0]))
        # Under fractional instances, an unseen category takes every branch, so it is like no other.
        if index in split_columns and (is_vocabulary or column.is_ordered or trees.uses_fractional_instances):
            continue
        is_needed = np.zeros(len(column.categories), bool)
        if index not in split_columns:
            yield index, is_needed, False
            continue
        is_needed[trees.category_lists[list_positions[list_columns == index]]] = True
        listed_bits = np.bitwise_or.reduce(~tests[(feature_indices == index) & has_flag(links, IS_MASK_SPLIT)])
        is_needed[np.flatnonzero(listed_bits >> np.arange(MASK_CATEGORY_COUNT) & 1)] = True
        for feature in np.flatnonzero(features.source_columns == index).tolist():
            thresholds = np.sort(tests[feature_indices == len(schema.columns) + feature].view(np.float64))
            intervals = np.searchsorted(thresholds, features[feature].parameters)
            is_needed |= intervals[:UNSEEN_INDEX] != intervals[UNSEEN_INDEX]
        yield index, is_needed, True


def _locate_listed_codes(trees: PackedTrees) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the position of every code in `trees.category_lists`, and its column."""
    nodes = np.flatnonzero(has_flag(trees.nodes[:, 1], IS_LIST_SPLIT))
    tree_indices = np.searchsorted(trees.offsets[:, NODE_SECTION], nodes, "right") - 1
    starts = trees.offsets[tree_indices, LIST_SECTION] + trees.nodes[nodes, 0]
    lengths = trees.category_lists[starts]
    return concatenate_ranges(starts + 1, lengths), np.repeat(get_column(trees.nodes[nodes, 1]), lengths)


def _recode_model(model: Model, columns: list[Column]) -> Model:
    """Return `model` for `columns`, which keep every category that a split lists. A new one is like an unseen one."""
    changed = {
        index: (old, new)
        for index, (old, new) in enumerate(zip(model.schema.columns, columns, strict=True))
        if old.categories != new.categories
    }
    if not changed:
        return model
    nodes, category_lists = model.trees.nodes.copy(), model.trees.category_lists.copy()
    list_positions, list_columns = _locate_listed_codes(model.trees)
    mask_nodes = np.flatnonzero(has_flag(nodes[:, 1], IS_MASK_SPLIT))
    for index, (old, new) in changed.items():
        new_codes = _map_codes(old, new, -1)
        if (np.diff(new_codes[new_codes >= 0]) < 0).any():
            raise _create_mismatch_error(old)
        positions = list_positions[list_columns == index]
        category_lists[positions] = new_codes[category_lists[positions]]
        column_nodes = mask_nodes[get_column(nodes[mask_nodes, 1]) == index]
        nodes[column_nodes, 0] = _recode_masks(nodes[column_nodes, 0], new_codes, old)
    return replace(
        model,
        schema=replace(model.schema, columns=tuple(columns)),
        trees=replace(model.trees, nodes=nodes, category_lists=category_lists),
        derived_features=_recode_features(model.derived_features, changed),
    )


def _map_codes(source: Column, target: Column, default: int) -> NDArray[np.int64]:
    """Return the code in `target` of each category of `source`, or `default` if it has none."""
    return np.array([target.code_by_category.get(name, default) for name in source.categories], np.int64)


def _recode_masks(masks: NDArray[np.int64], new_codes: NDArray[np.int64], column: Column) -> NDArray[np.int64]:
    listed_bits = np.zeros_like(masks)
    for code, new_code in enumerate(new_codes[:MASK_CATEGORY_COUNT].tolist()):
        if (is_listed := ~masks >> code & 1).any():
            if new_code >= MASK_CATEGORY_COUNT:
                raise _create_mismatch_error(column)
            listed_bits |= is_listed << new_code
    return ~listed_bits


def _recode_features(features: DerivedFeatures, changed: dict[int, tuple[Column, Column]]) -> DerivedFeatures:
    old_codes = {
        index: np.append(_map_codes(new, old, UNSEEN_INDEX), [UNSEEN_INDEX, MISSING_INDEX])
        for index, (old, new) in changed.items()
    }
    values = [
        features[feature].parameters[old_codes.get(column, slice(None))]
        for feature, column in enumerate(features.source_columns.tolist())
    ]
    return replace(features, offsets=np.cumsum([0, *map(len, values)]), values=np.concatenate([np.empty(0), *values]))


def _create_mismatch_error(column: Column) -> InputError:
    return InputError(
        f"The model was saved without some categories of {column.name!r}, and those of this table differ from the "
        "training table's. Pass the training table, or save the model with include_row_data=True."
    )

"""Iteration over a tree's edges and their split conditions. Every human-readable export is built on it."""

import math
from collections.abc import Container, Iterator, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.schema import Column, Schema
from hornbeam.tree.code_sets import (
    create_code_set,
    intersect_codes,
    list_smallest_codes,
    subtract_codes,
    to_sorted_array,
    unite_codes,
)
from hornbeam.tree.derived_splits import list_left_categories
from hornbeam.tree.structure import LEAF, Tree

SHORT_LIST_LENGTH = 4  # up to this many categories are listed rather than shown as a negation


# These are named tuples because a large tree creates very many, and a frozen dataclass is slow to construct.
class Bound(NamedTuple):
    """One end of a numeric interval."""

    threshold: float
    threshold_margin: float  # no training value is this close to the threshold; if negative, only from above


class Condition(NamedTuple):
    """A predicate on one column: the interval (lower_bound, upper_bound], or membership in a set of category codes."""

    column: int
    includes_missing: bool  # always False in a tree that uses fractional instances
    node_has_missing: bool  # the node had missing values in this column during training
    lower_bound: Bound | None = None  # exclusive
    upper_bound: Bound | None = None  # inclusive
    codes: Set[int] | None = None  # None for a numeric column
    is_negated: bool = False  # matches every category except `codes`

    def intersect(self, other: Condition) -> Condition:
        """Return the conjunction with `other`, which must be on the same column."""
        includes_missing = self.includes_missing and other.includes_missing
        node_has_missing = self.node_has_missing or other.node_has_missing
        if self.codes is None or other.codes is None:
            lower = self.lower_bound or other.lower_bound
            if self.lower_bound and other.lower_bound:
                lower = max(self.lower_bound, other.lower_bound)
            upper = self.upper_bound or other.upper_bound
            if self.upper_bound and other.upper_bound:
                upper = min(self.upper_bound, other.upper_bound)
            return Condition(self.column, includes_missing, node_has_missing, lower, upper)
        if self.is_negated == other.is_negated:
            codes = (unite_codes if self.is_negated else intersect_codes)(self.codes, other.codes)
        else:
            codes = (
                subtract_codes(other.codes, self.codes) if self.is_negated else subtract_codes(self.codes, other.codes)
            )
        is_negated = self.is_negated and other.is_negated
        return Condition(self.column, includes_missing, node_has_missing, codes=codes, is_negated=is_negated)

    def evaluate(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return the mask of the encoded `values` that satisfy the condition."""
        if self.codes is not None:
            is_match = np.isin(values, to_sorted_array(self.codes)) != self.is_negated
        else:
            is_match = np.ones(len(values), bool) if self.lower_bound is None else values > self.lower_bound.threshold
            is_match &= self.upper_bound is None or values <= self.upper_bound.threshold
        return np.where(np.isnan(values), self.includes_missing, is_match)

    def count_complement(self, column: Column) -> float:
        """Return the number of categories of `column` outside `codes`, or infinity if some are omitted."""
        return math.inf if column.omitted_category_count else len(column.categories) - len(self.codes or ())

    def expand_negation(self, category_count: int) -> Condition:
        """Replace a negated set by the categories that it allows. The result does not cover unseen categories."""
        if self.codes is None or not self.is_negated:
            return self
        all_codes = create_code_set(np.arange(category_count, dtype=np.int32))
        return self._replace(codes=subtract_codes(all_codes, self.codes), is_negated=False)

    def to_simple_conditions(self, category_count: int) -> list[Condition]:
        """Return one condition per bound of an interval, or a single non-negated set of categories."""
        if self.lower_bound and self.upper_bound:
            return [self._replace(upper_bound=None), self._replace(lower_bound=None)]
        return [self.expand_negation(category_count)]


def _get_binary_branches(tree: Tree, node: int) -> list[tuple[int, Condition]]:
    """Return the two direct children of `node`, each with its condition."""
    column = tree.column.item(node)
    threshold = tree.threshold.item(node)
    left = tree.first_child.item(node)
    missing_branch = None if tree.uses_fractional_instances else tree.missing_branch.item(node)
    has_missing = tree.has_missing.item(node) != 0
    is_numeric = threshold == threshold
    bound = Bound(threshold, tree.threshold_margin.item(node)) if is_numeric else None
    codes = None if is_numeric else create_code_set(list_left_categories(tree, node))
    return [
        (left, Condition(column, missing_branch == 0, has_missing, None, bound, codes, False)),
        (left + 1, Condition(column, missing_branch == 1, has_missing, bound, None, codes, not is_numeric)),
    ]


def get_branches(tree: Tree, node: int) -> list[tuple[int, Condition]]:
    """Return the (child, condition) pairs of the split at `node`, with its continuation nodes expanded."""
    branches = _get_binary_branches(tree, node)
    index = 0
    while index < len(branches):
        child, prefix = branches[index]
        if tree.is_continuation.item(child):
            branches[index : index + 1] = [
                (grandchild, prefix.intersect(condition)) for grandchild, condition in _get_binary_branches(tree, child)
            ]
        else:
            index += 1
    return branches


def iterate_leaf_paths(tree: Tree) -> Iterator[tuple[int, list[Condition]]]:
    """Yield each leaf, depth first, with one merged condition per column on its path."""
    stack: list[tuple[int, dict[int, Condition]]] = [(0, {})]
    while stack:
        node, path_conditions = stack.pop()
        if tree.column.item(node) == LEAF:
            yield node, list(path_conditions.values())
            continue
        for child, condition in reversed(get_branches(tree, node)):
            previous = path_conditions.get(condition.column)
            merged = condition if previous is None else previous.intersect(condition)
            stack.append((child, path_conditions | {condition.column: merged}))


class Edge(NamedTuple):
    """A branch of a split, from `parent` to `node`."""

    parent: int
    node: int
    depth: int  # of `node`
    is_last: bool  # among its siblings
    condition: Condition


def iterate_edges(
    tree: Tree,
    schema: Schema,
    max_depth: int | None = None,
    expanded_nodes: Container[int] | None = None,
) -> Iterator[Edge]:
    """Yield the edges of `tree` depth first, with conditions simplified for display.

    A negated set is replaced by the categories that the path still allows, if that list is short. Traversal stops at
    `max_depth` and, if `expanded_nodes` is not None, at every split that is not in it.
    """
    stack: list[tuple[Edge, dict[int, Condition]]] = []
    path_conditions: dict[int, Condition] = {}  # per categorical column, the categories that the path still allows
    node = depth = 0
    while True:
        column = tree.column.item(node)
        if column != LEAF and depth != max_depth and (expanded_nodes is None or node in expanded_nodes):
            is_last = True
            if schema.columns[column].categories:
                branches = _get_simplified_branches(tree, node, path_conditions.get(column), schema.columns[column])
                for child, condition, allowed in reversed(branches):
                    edge = Edge(node, child, depth + 1, is_last, condition)
                    stack.append((edge, path_conditions | {column: allowed}))
                    is_last = False
            else:
                for child, condition in reversed(get_branches(tree, node)):
                    stack.append((Edge(node, child, depth + 1, is_last, condition), path_conditions))
                    is_last = False
        if not stack:
            return
        edge, path_conditions = stack.pop()
        node, depth = edge.node, edge.depth
        yield edge


def _get_simplified_branches(
    tree: Tree, node: int, path_condition: Condition | None, column: Column
) -> list[tuple[int, Condition, Condition]]:
    """Return (child, displayed condition, allowed categories) for each branch of a categorical split.

    The branches of a multiway split are sorted by category, with the default branch last.
    """
    branches = [
        (child, *_simplify_condition(condition, path_condition, column))
        for child, condition in get_branches(tree, node)
    ]
    if len(branches) > 2:
        branches.sort(
            key=lambda branch: (
                branch[1].is_negated or not branch[1].codes,
                list_smallest_codes(branch[1].codes or {0}, 1),
            )
        )
    return branches


def _simplify_condition(
    condition: Condition, path_condition: Condition | None, column: Column
) -> tuple[Condition, Condition]:
    """Return the form of `condition` to display, and the categories that remain allowed below it."""
    if not condition.is_negated or condition.codes is None:
        return condition, condition
    allowed = condition
    if path_condition is not None:
        allowed = condition.intersect(path_condition)._replace(
            includes_missing=condition.includes_missing, node_has_missing=condition.node_has_missing
        )
    if allowed.is_negated and allowed.count_complement(column) <= len(allowed.codes or ()) + SHORT_LIST_LENGTH:
        allowed = allowed.expand_negation(len(column.categories))
    max_length = max(SHORT_LIST_LENGTH, len(condition.codes))
    is_short = condition.codes and not allowed.is_negated and len(allowed.codes or ()) <= max_length
    return allowed if is_short else condition, allowed


def compute_branch_fractions(
    tree: Tree, parent: int, child: int, condition: Condition, values: NDArray, unseen_code: int
) -> NDArray:
    """Return the fraction of each row that follows the edge from `parent` to `child`.

    `values` is the encoded split column. `unseen_code` is the code of an unseen category, or 0 for a numeric column.
    Fractions are 0 or 1 unless the tree uses fractional instances.
    """
    fractions = condition.evaluate(values).astype(np.float64)
    if tree.uses_fractional_instances:
        is_unknown = np.isnan(values) | (values == (unseen_code or np.nan))
        fractions[is_unknown] = tree.weight[child] / (tree.weight[parent] or 1.0)
    return fractions

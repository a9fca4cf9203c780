"""Translation of splits to SQL predicates, and of a tree to a CASE expression."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.derived_features import FeatureType
from hornbeam.export.columns import find_split_columns
from hornbeam.export.sql.dialects import Dialect
from hornbeam.model.model import Model
from hornbeam.tree.structure import LEAF, Tree

MASK_BITS = 63  # of a non-negative BIGINT


class ConditionBuilder:
    """Builds the SQL predicates of a model's splits.

    Feature `f` of the packed trees has the alias `x<f>`. For a target encoding, it holds the dense rank of the encoded
    value, so that its splits compare integers.
    """

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self.dialect = dialect
        self._columns = model.schema.columns
        self._derived_features = model.derived_features
        self._features = {
            index: model.derived_features.resolve_feature(index, len(self._columns))
            for index in find_split_columns(model).tolist()
        }
        self._distinct_values = {
            index: np.unique(feature.parameters)
            for index, feature in self._features.items()
            if feature.feature_type == FeatureType.TARGET_ENCODING
        }

    def build_rank_lookup(self, derived_index: int) -> str:
        """Return an expression that maps a category code to its dense rank in the target encoding `derived_index`."""
        _, (source_column,), values = self._derived_features[derived_index]
        _, dense_ranks = np.unique(values, return_inverse=True)
        return self.dialect.build_array_lookup(dense_ranks.tolist(), f"x{source_column}")

    def build_predicate(self, tree: Tree, node: int, branch: int) -> str:
        """Return a predicate that is true for the rows that take `branch` (0 or 1) of `node`, else false or NULL."""
        dialect = self.dialect
        feature_index = tree.column.item(node)
        feature = self._features[feature_index]
        alias = f"x{feature_index}"
        operator = ">" if branch else "<="
        if feature.feature_type == FeatureType.TARGET_ENCODING:
            max_left_rank = np.searchsorted(self._distinct_values[feature_index], tree.threshold[node], "right") - 1
            return f"{alias} {operator} {dialect.wrap_constant(str(max_left_rank), alias)}"
        column = self._columns[feature.source_columns[0]]
        if column.column_type == ColumnType.CATEGORY:
            return self._build_category_predicate(tree, node, branch, alias, len(column.categories))
        threshold = dialect.wrap_constant(dialect.format_double(tree.threshold.item(node)), alias)
        predicate = f"{alias} {operator} {threshold}"
        includes_missing = tree.missing_branch[node] == branch and not tree.uses_fractional_instances
        return f"{predicate} OR {alias} IS NULL" if includes_missing else predicate

    def _build_category_predicate(self, tree: Tree, node: int, branch: int, alias: str, category_count: int) -> str:
        """Return a bit test or, for many categories, a membership test of the code in `alias`."""
        missing_code = category_count + 1
        left_codes = tree.category_codes[tree.get_category_slice(node)].tolist()
        if tree.missing_branch[node] == 0:
            left_codes.append(missing_code)
        if missing_code < MASK_BITS:
            left_mask = sum(1 << code for code in set(left_codes))
            all_codes_mask = (2 << missing_code) - 1
            return self.dialect.build_bit_test(left_mask ^ all_codes_mask if branch else left_mask, alias)
        predicate = self.dialect.build_membership_test(alias, left_codes or [-1])
        return f"NOT ({predicate})" if branch else predicate


class CaseBuilder:
    """Builds the CASE expressions of one tree, one per output, and caches the predicates that they have in common."""

    def __init__(self, tree: Tree, conditions: ConditionBuilder) -> None:
        self._tree = tree
        self._conditions = conditions
        self._left_child: list[int] = tree.first_child.tolist()
        self._splits: list[int] = tree.split_nodes[::-1].tolist()  # children before parents
        self._predicates: dict[tuple[int, int], str] = {}

    def build(self, values: NDArray[np.float64]) -> str:
        """Return an expression for the entry of `values`, with shape (node_count,), at the leaf that a row reaches."""
        left_child = self._left_child
        node_values = values.tolist()
        format_double = self._conditions.dialect.format_double
        # Nesting depth of each node's CASE: 0 if all leaves below it have the same value, so that it needs no test.
        nesting = [0] * len(left_child)
        for node in self._splits:
            left = left_child[node]
            left_nesting, right_nesting = nesting[left], nesting[left + 1]
            if left_nesting == right_nesting == 0 and node_values[left] == node_values[left + 1]:
                node_values[node] = node_values[left]
            else:
                nesting[node] = max(left_nesting, right_nesting) + (left_nesting == right_nesting)
        # Only the shallower child opens a nested CASE; the other continues the current one with more WHEN clauses.
        # The nesting depth is therefore at most log2(leaf_count).
        fragments: list[str] = []
        stack = [(0, 0, False)]
        while stack:
            node, indent, is_continuation = stack.pop()
            if node == LEAF:  # sentinel that closes a CASE
                fragments.append(" END")
            elif nesting[node] == 0:
                fragments.append(" ELSE " * is_continuation + format_double(node_values[node]))
            else:
                if not is_continuation:
                    fragments.append("CASE")
                    stack.append((LEAF, 0, False))
                branch = int(nesting[left_child[node] + 1] < nesting[left_child[node]])
                fragments.append(f"\n    {' ' * indent}WHEN {self._get_predicate(node, branch)} THEN ")
                stack += [(left_child[node] + 1 - branch, indent, True), (left_child[node] + branch, indent + 1, False)]
        return "".join(fragments)

    def _get_predicate(self, node: int, branch: int) -> str:
        if (node, branch) not in self._predicates:
            self._predicates[node, branch] = self._conditions.build_predicate(self._tree, node, branch)
        return self._predicates[node, branch]

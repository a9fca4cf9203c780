"""CART's splits against rpart's reference trees.

A split may differ only if the weighted impurities tie, or if rpart's is on a column whose gain Hornbeam discounts.
"""

import json

import numpy as np
import pandas as pd
import pytest
from support import get_shared_path

from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor

RPART_LIMITS = {"min_samples_split": 20, "min_samples_leaf": 7, "max_depth": 30}


def read_reference(name):
    directory = get_shared_path(f"reference/{name}")
    columns = json.loads((directory / "columns.json").read_text())
    dtypes = {column["name"]: str for column in columns if column["kind"] == "nominal"}
    table = pd.read_csv(directory / "data.csv", dtype=dtypes, keep_default_na=False, na_values=[""])
    return table.iloc[:, :-1], table.iloc[:, -1], pd.read_csv(directory / "rpart_pred.csv")["leaf"].to_numpy()


def compute_weighted_impurity(y):
    if y.dtype.kind in "if":
        return ((y - y.mean()) ** 2).sum()
    return len(y) * (1 - (y.value_counts(normalize=True) ** 2).sum())


def is_same_partition(first, second):
    return (first == second).all() or (first != second).all()


def compare_splits(name):
    """Refit a stump at every internal node of rpart's tree, and count the outcomes. Node n has children 2n, 2n + 1."""
    X, y, leaves = read_reference(name)
    estimator_class = DecisionTreeRegressor if y.dtype.kind in "if" else DecisionTreeClassifier
    depths = np.log2(leaves).astype(int)
    discounted_columns = [column for column in X.select_dtypes(exclude="number") if X[column].nunique() > 8]
    outcomes = []
    for node in {int(leaf) >> shift for leaf in set(leaves) for shift in range(1, int(leaf).bit_length())}:
        child = leaves >> np.maximum(depths - node.bit_length(), 0)
        in_node = child >> 1 == node
        stump = estimator_class(**RPART_LIMITS | {"max_depth": 1})
        is_left = stump.fit(X[in_node], y[in_node]).apply(X[in_node]) == 1
        expected_is_left = child[in_node] == 2 * node
        impurity, expected_impurity = (
            compute_weighted_impurity(y[in_node][mask]) + compute_weighted_impurity(y[in_node][~mask])
            for mask in (is_left, expected_is_left)
        )
        if is_same_partition(is_left, expected_is_left):
            outcomes.append("same")
        elif impurity == pytest.approx(expected_impurity):
            outcomes.append("tie")
        elif any(
            is_same_partition(stump.fit(column, y[in_node]).apply(column) == 1, expected_is_left)
            for column in (X.loc[in_node, [column_name]] for column_name in discounted_columns)
        ):
            outcomes.append("discounted")
        else:
            outcomes.append("worse")
    return pd.Series(outcomes).value_counts().to_dict()


@pytest.mark.parametrize("name", ["credit-g", "vowel", "car", "cpu.with.vendor", "abalone"])
def test_splits_match_rpart_or_tie(name):
    outcomes = compare_splits(name)
    assert "worse" not in outcomes
    assert outcomes["same"] >= 0.8 * sum(outcomes.values())

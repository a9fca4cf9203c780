"""The `hornbeam compile` command."""

import numpy as np
import polars as pl
import scipy.sparse

import hornbeam
from hornbeam.files.model_checks import check_model
from hornbeam.metrics.multiclass_ranking import compute_class_rankings


def compile_all_kernels() -> None:
    """Compile and cache every kernel by running it once on a small table."""
    table = np.arange(16.0).reshape(8, 2)
    for criterion in ("squared_error", "absolute_error"):
        hornbeam.DecisionTreeRegressor(criterion=criterion, ccp_alpha="cv").fit(table, table[:, 0]).predict(table)
        hornbeam.RandomForestRegressor(2, criterion=criterion).fit(table, table[:, 0])
    categorical_table = pl.DataFrame({"name": np.arange(200).astype(str)})
    forest = hornbeam.RandomForestRegressor(2).fit(categorical_table, np.arange(200) % 3)
    check_model(forest.model_)
    forest.model_.compute_feature_importances()
    forest.decision_path(categorical_table)
    labels = table[:, 0] > 7
    hornbeam.evaluate(hornbeam.C50Classifier(trials=2, rules=True).fit(table, labels), table, labels)
    compute_class_rankings(np.arange(2), np.eye(2), None)
    sparse_table = scipy.sparse.eye(1 << 13, format="csr")
    hornbeam.GradientBoostingRegressor(n_estimators=1, n_members=1).fit(sparse_table, sparse_table.indices)
    hornbeam.DecisionTreeRegressor(max_depth=40).fit(sparse_table, sparse_table.indices).predict(sparse_table)
    hornbeam.GradientBoostingRegressor(n_estimators=1, n_members=1).fit(np.eye(64), np.arange(64))
    hornbeam.shap_values(forest, categorical_table)
    hornbeam.AdaBoostRegressor(n_estimators=2).fit(table, table[:, 0]).predict(table)
    booster = hornbeam.GradientBoostingRegressor(n_estimators=2).fit(categorical_table, np.arange(200) % 2)
    booster.predict(categorical_table)

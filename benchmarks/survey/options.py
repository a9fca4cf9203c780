"""Fitting with each criterion, loss and option."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, model_selection, tree
from sklearn.naive_bayes import GaussianNB

import hornbeam
from benchmarks.libraries import (
    FOREST_PARAMETERS,
    LIGHTGBM_PARAMETERS,
    MAX_LEAVES,
    THREAD_COUNT,
    XGBOOST_PARAMETERS,
    Trainer,
    make_boosting_trainer,
    make_trainer,
)
from benchmarks.survey.case import BenchmarkCase, LibraryCalls
from benchmarks.survey.datasets import make_numeric_workload
from benchmarks.survey.shapes import iter_fit_predict_cases
from benchmarks.workloads import Workload

MONOTONIC_CONSTRAINTS = [0] * 5 + [1] * 4 + [0] * 11


def _make_positive_workload(row_count: int = 30_000) -> Workload:
    workload = make_numeric_workload(row_count, class_count=0)
    return replace(workload, y=np.exp(workload.y / 2), y_test=np.exp(workload.y_test / 2))


def _make_multioutput_workload() -> Workload:
    workload = make_numeric_workload(class_count=0)
    splits = (workload.X, workload.y), (workload.X_test, workload.y_test)
    y, y_test = (np.column_stack([y, y * X[:, 0], X[:, 9]]) for X, y in splits)
    return replace(workload, y=y, y_test=y_test)


TREE_OPTIONS: dict[str, tuple[dict[str, Any], Callable[[], Workload]]] = {
    "entropy": ({"criterion": "entropy"}, partial(make_numeric_workload, class_count=4)),
    "Poisson": ({"criterion": "poisson"}, _make_positive_workload),
    "absolute error": ({"criterion": "absolute_error"}, partial(_make_positive_workload, 5_000)),
    "depth 3": ({"max_depth": 3}, make_numeric_workload),
    "50 leaves": ({"max_leaf_nodes": 50}, make_numeric_workload),
    "20 rows per leaf": ({"min_samples_leaf": 20}, make_numeric_workload),
    "monotonic": ({"monotonic_cst": MONOTONIC_CONSTRAINTS}, make_numeric_workload),
    "three targets": ({}, _make_multioutput_workload),
    "cost-complexity pruning": ({"ccp_alpha": 1e-4}, make_numeric_workload),
}
# The parameters for Hornbeam, LightGBM and, optionally, XGBoost.
BOOSTING_OPTIONS: dict[str, tuple[dict[str, Any], ...]] = {
    "absolute error": ({"loss": "absolute_error"}, {"objective": "l1"}, {"objective": "reg:absoluteerror"}),
    "Huber": ({"loss": "huber"}, {"objective": "huber"}, {"objective": "reg:pseudohubererror"}),
    "quantile": ({"loss": "quantile"}, {"objective": "quantile"}),
    "Poisson": ({"loss": "poisson"}, {"objective": "poisson"}, {"objective": "count:poisson"}),
    "gamma": ({"loss": "gamma"}, {"objective": "gamma"}, {"objective": "reg:gamma"}),
    "custom loss": tuple({name: lambda y, score: (score - y, np.ones(len(y)))} for name in ("loss", "objective")),
    "monotonic": ({"monotonic_cst": MONOTONIC_CONSTRAINTS}, {"monotone_constraints": MONOTONIC_CONSTRAINTS}),
    "row fraction 0.5": ({"subsample": 0.5}, {"subsample": 0.5, "subsample_freq": 1}),
    "column fraction 0.2": ({"max_features": 0.2}, {"feature_fraction_bynode": 0.2}),
    "one-side sampling": ({"sampling": "goss"}, {"data_sample_strategy": "goss"}),
}


def _make_fit_case(name: str, trainers: dict[str, Trainer], make_workload: Callable[[], Workload]) -> BenchmarkCase:
    return next(iter_fit_predict_cases(name, trainers, make_workload))


def _make_trainers(class_prefix: str, baseline_modules: dict[str, str], **parameters: Any) -> dict[str, Trainer]:
    """Return trainers with the same `parameters` for Hornbeam and for each of `baseline_modules`."""
    modules = {"Hornbeam": "hornbeam"} | baseline_modules
    return {library: make_trainer(module, class_prefix, **parameters) for library, module in modules.items()}


def _prepare_pruning_calls() -> LibraryCalls:
    workload = make_numeric_workload(5_000)
    X, y = workload.X, workload.y

    def run_grid_search() -> Any:
        alphas = tree.DecisionTreeClassifier().cost_complexity_pruning_path(X, y).ccp_alphas
        grid = {"ccp_alpha": np.quantile(alphas, np.linspace(0.5, 1, 8))}
        return model_selection.GridSearchCV(tree.DecisionTreeClassifier(), grid, n_jobs=THREAD_COUNT).fit(X, y)

    model = hornbeam.DecisionTreeClassifier(ccp_alpha="cv", n_jobs=THREAD_COUNT)
    return {"Hornbeam": partial(model.fit, X, y), "scikit-learn": run_grid_search}


def _prepare_external_bagging_calls() -> LibraryCalls:
    workload = make_numeric_workload()
    return {
        library: partial(module.BaggingClassifier(GaussianNB(), n_jobs=THREAD_COUNT).fit, workload.X, workload.y)
        for library, module in {"Hornbeam": hornbeam, "scikit-learn": ensemble}.items()
    }


def iter_cases() -> Iterator[BenchmarkCase]:
    sklearn_baseline = {"scikit-learn": "sklearn.ensemble"}
    forest_baselines = {"oneDAL": "sklearnex.ensemble"} | sklearn_baseline
    forest_parameters: dict[str, Any] = FOREST_PARAMETERS | {"n_estimators": 10}
    for name, (parameters, make_workload) in TREE_OPTIONS.items():
        trainers = _make_trainers("DecisionTree", {"scikit-learn": "sklearn.tree"}, **parameters)
        yield _make_fit_case(f"tree, {name}", trainers, make_workload)
        trainers = _make_trainers("RandomForest", forest_baselines, **parameters, **forest_parameters)
        yield _make_fit_case(f"forest, {name}", trainers, make_workload)
    yield BenchmarkCase("tree, pruned by cross-validation: fit", _prepare_pruning_calls)

    trainers = _make_trainers("RandomForest", forest_baselines, oob_score=True, **forest_parameters)
    yield _make_fit_case("forest, out-of-bag score", trainers, make_numeric_workload)
    trainers = _make_trainers("RandomForest", sklearn_baseline, **forest_parameters)
    trainers["Hornbeam"] = make_trainer("hornbeam", "RandomForest", max_bins=None, **forest_parameters)
    yield _make_fit_case("forest, exact splits", trainers, make_numeric_workload)
    for task, make_workload in (("classification", make_numeric_workload), ("regression", _make_positive_workload)):
        trainers = _make_trainers("ExtraTrees", forest_baselines, **forest_parameters)
        yield from iter_fit_predict_cases(f"extra trees, {task}", trainers, make_workload)
    trainers = _make_trainers("Bagging", sklearn_baseline, **forest_parameters)
    yield from iter_fit_predict_cases("bagging", trainers, make_numeric_workload)
    yield BenchmarkCase("bagging, external estimator: fit", _prepare_external_bagging_calls)

    for name, (hornbeam_options, lightgbm_options, *xgboost_options) in BOOSTING_OPTIONS.items():
        trainers = {
            "Hornbeam": make_boosting_trainer(max_leaf_nodes=MAX_LEAVES, **hornbeam_options),
            "LightGBM": make_trainer("lightgbm", "LGBM", **LIGHTGBM_PARAMETERS, **lightgbm_options),
        }
        if xgboost_options:
            trainers["XGBoost"] = make_trainer("xgboost", "XGB", **XGBOOST_PARAMETERS, **xgboost_options[0])
        yield _make_fit_case(f"boost, {name}", trainers, _make_positive_workload)

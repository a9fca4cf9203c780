"""Trainers for Hornbeam and each baseline, through their public estimators and with equivalent parameters.

A trainer fits a model on a workload and returns its prediction function.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workloads import Workload

THREAD_COUNT = 2
MAX_LEAVES = 63
FOREST_PARAMETERS: dict[str, Any] = {"n_estimators": 50, "n_jobs": THREAD_COUNT, "random_state": 0}
BOOSTING_PARAMETERS: dict[str, Any] = {"n_estimators": 100, "learning_rate": 0.1}

type Predictor = Callable[[Any], np.ndarray]
type Trainer = Callable[[Workload], Predictor]


def _identity(X: Any) -> Any:
    return X


def _encode_columns(X: pd.DataFrame) -> list[np.ndarray]:
    return [column.array.codes if column.dtype == "category" else column.to_numpy() for _, column in X.items()]


def _find_categorical_indices(X: Any) -> list[int]:
    return [index for index, dtype in enumerate(getattr(X, "dtypes", ())) if dtype == "category"]


def encode_ordinal(X: Any) -> np.ndarray:
    """Replace categories with their integer codes, the cheapest encoding that scikit-learn accepts."""
    if not isinstance(X, pd.DataFrame):
        return X
    return np.array(_encode_columns(X), np.float32).T


def encode_and_impute(X: Any) -> np.ndarray:
    """Encode ordinally and replace NaN with -1, because oneDAL falls back to scikit-learn on NaN."""
    return np.nan_to_num(encode_ordinal(X), copy=False, nan=-1.0) if isinstance(X, pd.DataFrame) else X


def encode_high_cardinality(X: Any) -> Any:
    """Replace columns of more than 255 categories, which HistGradientBoosting rejects, with their integer codes."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.assign(
        **{name: column.cat.codes for name, column in X.items() if len(getattr(column.dtype, "categories", ())) > 255}
    )


def encode_categorical_columns(X: Any) -> Any:
    """Replace categorical columns with their integer codes, so that no category is missing."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.assign(**{name: column.cat.codes for name, column in X.items() if column.dtype == "category"})


def rename_columns(X: Any) -> Any:
    """Name the columns x0, x1, ..., because LightGBM and XGBoost reject some characters in column names."""
    return X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1) if isinstance(X, pd.DataFrame) else X


def make_trainer(
    module: str,
    class_prefix: str,
    encode: Callable[[Any], Any] = _identity,
    fit_parameters: dict | None = None,
    **parameters: Any,
) -> Trainer:
    """Return a trainer for the classifier or regressor of `module` whose name starts with `class_prefix`."""

    def fit(workload: Workload) -> Predictor:
        class_name = class_prefix + ("Classifier" if workload.class_count else "Regressor")
        model = getattr(importlib.import_module(module), class_name)(**parameters)
        weight_parameters = {} if workload.weights is None else {"sample_weight": workload.weights}
        if workload.estimator_fraction < 1 and "n_estimators" in parameters:
            model.set_params(n_estimators=round(parameters["n_estimators"] * workload.estimator_fraction))
        model.fit(encode(workload.X), workload.y, **weight_parameters, **fit_parameters or {})
        return lambda X: (model.predict_proba if workload.class_count else model.predict)(encode(X))

    return fit


def make_ydf_trainer(learner: str, **parameters: Any) -> Trainer:
    def to_columns(X: Any) -> dict[str, np.ndarray]:
        if not isinstance(X, pd.DataFrame):
            return {"x": X}
        # Integer codes save YDF the cost of converting strings.
        return {f"x{index}": values for index, values in enumerate(_encode_columns(X))}

    def fit(workload: Workload) -> Predictor:
        import ydf

        ydf.verbose(0)
        features = [(f"x{index}", ydf.Semantic.CATEGORICAL) for index in _find_categorical_indices(workload.X)]
        weight_column = {} if workload.weights is None else {"weight": workload.weights}
        model = getattr(ydf, learner)(
            label="y",
            weights=None if workload.weights is None else "weight",
            task=ydf.Task.CLASSIFICATION if workload.class_count else ydf.Task.REGRESSION,
            features=features or None,
            include_all_columns=True,
            num_threads=THREAD_COUNT,
            max_depth=-1,
            min_examples=1,
            **parameters,
        ).train(to_columns(workload.X) | {"y": workload.y} | weight_column)
        class_order = np.argsort([int(label) for label in model.label_classes()]) if workload.class_count else None

        def predict(X: Any) -> np.ndarray:
            predictions = model.predict(to_columns(X), num_threads=THREAD_COUNT)
            if class_order is None:
                return predictions
            if predictions.ndim == 1:
                predictions = np.column_stack([1 - predictions, predictions])
            return predictions[:, class_order]

        return predict

    return fit


def fit_ydf_forest(workload: Workload) -> Predictor:
    column_count = workload.X.shape[1]
    return make_ydf_trainer(
        "RandomForestLearner",
        num_trees=FOREST_PARAMETERS["n_estimators"],
        num_candidate_attributes=int(column_count**0.5) if workload.class_count else column_count,
        compute_oob_performances=False,
        winner_take_all=False,
    )(workload)


def make_cat_features_trainer(module: str, class_prefix: str, **parameters: Any) -> Trainer:
    """Return a trainer that passes the indices of the categorical columns to `fit` as `cat_features`."""

    def fit(workload: Workload) -> Predictor:
        indices = _find_categorical_indices(workload.X)
        fit_parameters = {"cat_features": indices} if indices else {}
        return make_trainer(module, class_prefix, encode_categorical_columns, fit_parameters, **parameters)(workload)

    return fit


def fit_hornbeam_adaboost(workload: Workload) -> Predictor:
    """Fit Hornbeam's AdaBoost on decision stumps, for regression as well as classification."""
    from hornbeam import DecisionTreeRegressor

    stump = None if workload.class_count else DecisionTreeRegressor(max_depth=1)
    return make_trainer("hornbeam", "AdaBoost", estimator=stump, n_jobs=THREAD_COUNT, random_state=0)(workload)


def fit_sklearn_adaboost(workload: Workload) -> Predictor:
    """Fit scikit-learn's AdaBoost on decision stumps, for regression as well as classification."""
    from sklearn.tree import DecisionTreeRegressor

    stump = None if workload.class_count else DecisionTreeRegressor(max_depth=1)
    return make_trainer("sklearn.ensemble", "AdaBoost", encode_and_impute, estimator=stump, random_state=0)(workload)


def make_boosting_trainer(**parameters: Any) -> Trainer:
    """Return a trainer for Hornbeam's gradient boosting, without early stopping."""
    return make_trainer(
        "hornbeam", "GradientBoosting", early_stopping=False, n_jobs=THREAD_COUNT, **BOOSTING_PARAMETERS, **parameters
    )


LIGHTGBM_PARAMETERS: dict[str, Any] = {
    "num_leaves": MAX_LEAVES,
    "n_jobs": THREAD_COUNT,
    "verbose": -1,
    **BOOSTING_PARAMETERS,
}
XGBOOST_PARAMETERS = {
    "max_leaves": MAX_LEAVES,
    "max_depth": 0,
    "grow_policy": "lossguide",
    "n_jobs": THREAD_COUNT,
    **BOOSTING_PARAMETERS,
}
CATBOOST_PARAMETERS = {"thread_count": THREAD_COUNT, "verbose": 0, "allow_writing_files": False}
# Trainers by model type and library. Hornbeam must be the first library of each model type.
TRAINERS: dict[str, dict[str, Trainer]] = {
    "tree": {
        "Hornbeam": make_trainer("hornbeam", "DecisionTree", n_jobs=THREAD_COUNT, random_state=0),
        "scikit-learn": make_trainer("sklearn.tree", "DecisionTree", encode_ordinal, random_state=0),
        "YDF": make_ydf_trainer("CartLearner", validation_ratio=0.0),
    },
    "forest": {
        "Hornbeam": make_trainer("hornbeam", "RandomForest", **FOREST_PARAMETERS),
        "oneDAL": make_trainer("sklearnex.ensemble", "RandomForest", encode_and_impute, **FOREST_PARAMETERS),
        "scikit-learn": make_trainer("sklearn.ensemble", "RandomForest", encode_ordinal, **FOREST_PARAMETERS),
        "YDF": fit_ydf_forest,
    },
    "extra-trees": {
        "Hornbeam": make_trainer("hornbeam", "ExtraTrees", **FOREST_PARAMETERS),
        "oneDAL": make_trainer("sklearnex.ensemble", "ExtraTrees", encode_and_impute, **FOREST_PARAMETERS),
        "scikit-learn": make_trainer("sklearn.ensemble", "ExtraTrees", encode_ordinal, **FOREST_PARAMETERS),
    },
    "boost": {
        "Hornbeam": make_boosting_trainer(max_leaf_nodes=MAX_LEAVES, min_samples_leaf=20),
        "LightGBM": make_trainer("lightgbm", "LGBM", rename_columns, **LIGHTGBM_PARAMETERS),
        "quantised": make_trainer("lightgbm", "LGBM", rename_columns, use_quantized_grad=True, **LIGHTGBM_PARAMETERS),
        "XGBoost": make_trainer("xgboost", "XGB", rename_columns, enable_categorical=True, **XGBOOST_PARAMETERS),
        "scikit-learn": make_trainer(
            "sklearn.ensemble",
            "HistGradientBoosting",
            encode_high_cardinality,
            max_leaf_nodes=MAX_LEAVES,
            early_stopping=False,
        ),
    },
    "symmetric": {
        "Hornbeam": make_boosting_trainer(
            grow_policy="symmetric", max_depth=6, min_samples_leaf=1, l2_regularization=3
        ),
        "CatBoost": make_cat_features_trainer(
            "catboost", "CatBoost", depth=6, **BOOSTING_PARAMETERS, **CATBOOST_PARAMETERS
        ),
    },
    "adaboost": {
        "Hornbeam": fit_hornbeam_adaboost,
        "scikit-learn": fit_sklearn_adaboost,
    },
}
# Trainers that use each library's default parameters.
DEFAULT_TRAINERS: dict[str, dict[str, Trainer]] = {
    "boost": {
        "Hornbeam": make_trainer("hornbeam", "GradientBoosting", n_jobs=THREAD_COUNT, random_state=0),
        "CatBoost": make_cat_features_trainer("catboost", "CatBoost", **CATBOOST_PARAMETERS),
        "ChimeraBoost": make_cat_features_trainer("chimeraboost", "ChimeraBoost", random_state=0),
    },
    "forest": {
        "Hornbeam": make_trainer("hornbeam", "RandomForest", n_jobs=THREAD_COUNT, random_state=0),
        "scikit-learn": make_trainer(
            "sklearn.ensemble", "RandomForest", encode_ordinal, n_jobs=THREAD_COUNT, random_state=0
        ),
    },
}


def select_trainers(trainers: dict[str, Trainer], baselines: list[str] | None) -> dict[str, Trainer]:
    """Return the trainers of Hornbeam and of `baselines`, or all trainers if `baselines` is None."""
    return {name: fit for name, fit in trainers.items() if baselines is None or name in ("Hornbeam", *baselines)}

"""Time SHAP values: python -m benchmarks.shap"""

from functools import partial

import lightgbm
import shap
import xgboost
from sklearn import ensemble

import hornbeam
from benchmarks.libraries import (
    BOOSTING_PARAMETERS,
    FOREST_PARAMETERS,
    LIGHTGBM_PARAMETERS,
    MAX_LEAVES,
    XGBOOST_PARAMETERS,
)
from benchmarks.speed import format_values, measure_best_time
from benchmarks.workloads import make_synthetic_workload


def main() -> None:
    print("| Model | Baselines | Hornbeam / baselines, ms | Speedup |\n|---|---|--:|--:|")
    for task, class_count in {"two classes": 2, "six classes": 6, "regression": 0}.items():
        workload = make_synthetic_workload("", 5_000, 30, class_count)
        X, y = workload.X, workload.y
        suffix = "Classifier" if class_count else "Regressor"
        forest = getattr(hornbeam, "RandomForest" + suffix)(**FOREST_PARAMETERS).fit(X, y)
        sklearn_forest = getattr(ensemble, "RandomForest" + suffix)(**FOREST_PARAMETERS).fit(X, y)
        booster = getattr(hornbeam, "GradientBoosting" + suffix)(
            early_stopping=False, max_leaf_nodes=MAX_LEAVES, **BOOSTING_PARAMETERS
        )
        lightgbm_model = getattr(lightgbm, "LGBM" + suffix)(**LIGHTGBM_PARAMETERS).fit(X, y)
        xgboost_model = getattr(xgboost, "XGB" + suffix)(**XGBOOST_PARAMETERS).fit(X, y).get_booster()
        small_batch = workload.X_test[:100]
        large_batch = workload.X_test[:2_000]
        cases = {
            f"forest, {task} | shap": [
                partial(hornbeam.shap_values, forest, small_batch),
                partial(shap.TreeExplainer(sklearn_forest).shap_values, small_batch, check_additivity=False),
            ],
            f"booster, {task} | XGBoost, LightGBM": [
                partial(hornbeam.shap_values, booster.fit(X, y), large_batch),
                partial(xgboost_model.predict, xgboost.DMatrix(large_batch), pred_contribs=True),
                partial(lightgbm_model.predict, large_batch, pred_contrib=True),
            ],
        }
        hornbeam.shap_values(forest, small_batch[:1])  # warm-up
        for name, calls in cases.items():
            times = [1000 * measure_best_time(call)[0] for call in calls]
            print(f"| {name} | {format_values(times, 3)} | {min(times[1:]) / times[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()

"""Time fitting and prediction on a wide sparse matrix: python -m benchmarks.sparse"""

from functools import partial
from typing import Any

import lightgbm
import numpy as np
import scipy.sparse
from sklearn import ensemble, tree

import hornbeam
from benchmarks.libraries import THREAD_COUNT
from benchmarks.speed import format_values, measure_best_time

ROW_COUNT = 50_000
COLUMN_COUNT = 20_000
DENSITY = 0.001


def main() -> None:
    rng = np.random.default_rng(0)
    parameters: dict[str, Any] = {"n_jobs": THREAD_COUNT, "random_state": 0}
    model_pairs = {
        "tree | scikit-learn": (
            hornbeam.DecisionTreeClassifier(max_depth=200),
            tree.DecisionTreeClassifier(max_depth=200),
        ),
        "forest | scikit-learn": [module.RandomForestClassifier(10, **parameters) for module in (hornbeam, ensemble)],
        "booster | LightGBM": (
            hornbeam.GradientBoostingClassifier(early_stopping=False, **parameters),
            lightgbm.LGBMClassifier(verbose=-1, **parameters),
        ),
    }
    X = scipy.sparse.random(ROW_COUNT, COLUMN_COUNT, DENSITY, "csr", random_state=rng)
    y = X @ rng.standard_normal(COLUMN_COUNT) > 0
    print("| Values | Model | Baseline | Fit, s | Speedup | Predict, s | Speedup |\n|---|---|---|--:|--:|--:|--:|")
    for value_type, matrix in {"continuous": X, "binary": X.sign()}.items():
        for name, models in model_pairs.items():
            models[0].fit(matrix[:2000], y[:2000]).predict(matrix[:2000])  # warm-up
            fit_times = [measure_best_time(partial(model.fit, matrix, y))[0] for model in models]
            predict_times = [measure_best_time(partial(model.predict_proba, matrix))[0] for model in models]
            cells = (f"{format_values(times, 3)} | {times[1] / times[0]:.1f}" for times in (fit_times, predict_times))
            print(f"| {value_type} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""Measure the effect of each C5.0 option: python -m benchmarks.c50 --tables DIRECTORY"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from benchmarks.workloads import TABLES_HELP, load_workload
from hornbeam import C50Classifier

MAX_ROWS = 6_667
NOISE_COLUMN_COUNT = 10
RAREST_CLASS_COST = 10


def evaluate_fold(X: pd.DataFrame, y: np.ndarray, train_rows: np.ndarray, validation_rows: np.ndarray) -> list[float]:
    costs = 1 - np.eye(y.max() + 1)
    costs[np.bincount(y).argmin()] *= RAREST_CLASS_COST
    noise = pd.DataFrame(np.random.default_rng(0).random((len(y), NOISE_COLUMN_COUNT))).add_prefix("noise")
    X_noisy = X.join(noise)
    y_true = y[validation_rows]
    parameter_sets: list[dict[str, Any]] = [{}, {"trials": 10}, {"rules": True}, {"costs": costs}]
    models = [C50Classifier(**parameters).fit(X.iloc[train_rows], y[train_rows]) for parameters in parameter_sets]
    predictions = [model.predict(X.iloc[validation_rows]) for model in models]
    winnowed = C50Classifier(winnow=True).fit(X_noisy.iloc[train_rows], y[train_rows])
    winnowed_predictions = winnowed.predict(X_noisy.iloc[validation_rows])
    return [
        *(100 * np.mean(y_pred != y_true) for y_pred in (*predictions[:3], winnowed_predictions)),
        models[0].get_n_leaves(),
        models[2].n_rules_,
        sum(name.startswith("noise") for name in winnowed.winnowed_),
        *(costs[y_true, predictions[index]].sum() for index in (0, 3)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True, help=TABLES_HELP)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    errors = "Error %: tree | 10 trials | rules | winnowed"
    print(f"| Dataset | {errors} | Leaves | Rules | Noise dropped | Cost: tree | with costs |\n|---|{'--:|' * 9}")
    for path in sorted(options.tables.glob("*.parquet")):
        workload = load_workload(path, 0, MAX_ROWS)
        if workload.class_count:
            metrics = [evaluate_fold(workload.X, workload.y, *rows) for rows in KFold(5).split(workload.y)]
            print(f"| {path.stem} | {' | '.join(f'{mean:.1f}' for mean in np.mean(metrics, axis=0))} |", flush=True)


if __name__ == "__main__":
    main()

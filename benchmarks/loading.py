"""Time the loading of a saved forest: python -m benchmarks.loading [ROWS ...]"""

import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from sklearn import ensemble

import hornbeam
from benchmarks.speed import measure_best_time
from benchmarks.workloads import make_synthetic_workload

TREE_COUNT = 100
COLUMN_COUNT = 20
DEFAULT_ROW_COUNTS = (10_000, 100_000)


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def measure_loading(row_count: int, class_count: int, directory: Path) -> str:
    """Return a Markdown table row with the file sizes and load times of Hornbeam's and scikit-learn's forests."""
    workload = make_synthetic_workload("", row_count, COLUMN_COUNT, class_count)
    class_name = "RandomForest" + ("Classifier" if class_count else "Regressor")
    model_path = directory / "forest.hbm"
    pickle_path = directory / "forest.pickle"
    parameters = {"n_estimators": TREE_COUNT, "random_state": 0}
    hornbeam.save(getattr(hornbeam, class_name)(**parameters).fit(workload.X, workload.y), model_path)
    with pickle_path.open("wb") as file:
        pickle.dump(
            getattr(ensemble, class_name)(**parameters, n_jobs=-1).fit(workload.X, workload.y),
            file,
            pickle.HIGHEST_PROTOCOL,
        )
    hornbeam_time = measure_best_time(partial(hornbeam.load, model_path))[0]
    baseline_time = measure_best_time(partial(load_pickle, pickle_path))[0]
    sizes = " / ".join(f"{path.stat().st_size / 1e6:.1f}" for path in (model_path, pickle_path))
    times = f"{1000 * hornbeam_time:.1f} / {1000 * baseline_time:.1f}"
    return f"| {class_name} | {row_count:,} | {sizes} | {times} | {baseline_time / hornbeam_time:.1f} |"


def main() -> None:
    print("| Model | Rows | Hornbeam / pickle, MB | Hornbeam / pickle, ms | Speedup |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for row_count in list(map(int, sys.argv[1:])) or DEFAULT_ROW_COUNTS:
            for class_count in (2, 0):
                print(measure_loading(row_count, class_count, Path(directory)), flush=True)


if __name__ == "__main__":
    main()

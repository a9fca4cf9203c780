"""Time a boosting iteration under each stopping metric: python -m benchmarks.stopping [--tables DIRECTORY]"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import hornbeam
from benchmarks.libraries import THREAD_COUNT
from benchmarks.speed import format_values
from benchmarks.workloads import TABLES_HELP, Workload, iter_workloads

ITERATION_COUNT, ROUND_COUNT = 60, 5


def measure_iteration_time(workload: Workload, scoring: str) -> float:
    """Return the seconds per iteration of the default boosters, as the difference of a long and a short fit."""
    times = []
    for n_estimators in (1, 1 + ITERATION_COUNT):
        model = hornbeam.GradientBoostingClassifier(
            scoring=scoring,
            n_estimators=n_estimators,
            n_iter_no_change=ITERATION_COUNT,
            n_jobs=THREAD_COUNT,
            random_state=0,
        )
        start = time.perf_counter()
        model.fit(workload.X, workload.y)
        times.append(time.perf_counter() - start)
    return (times[1] - times[0]) / ITERATION_COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help=TABLES_HELP)
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Workload | Log loss, ms | ROC AUC, ms | Ratio |\n|---|--:|--:|--:|")
    for workload in iter_workloads(options.tables, options.only):
        if workload.class_count:
            metrics = "neg_log_loss", "roc_auc" if workload.class_count == 2 else "roc_auc_ovr"
            rounds = [[measure_iteration_time(workload, metric) for metric in metrics] for _ in range(1 + ROUND_COUNT)]
            loss_time, auc_time = (1000 * statistics.median(times) for times in zip(*rounds[1:], strict=True))
            cells = (
                workload.name,
                format_values([loss_time], 3),
                format_values([auc_time], 3),
                f"{auc_time / loss_time:.2f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

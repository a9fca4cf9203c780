"""Time fitting and prediction: python -m benchmarks.speed MODEL_TYPE [--tables DIRECTORY] [--only WORKLOAD ...]"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.libraries import TRAINERS, select_trainers
from benchmarks.workloads import TABLES_HELP, iter_workloads, make_synthetic_workload

MIN_RUNS = 3
MAX_RUNS = 25
MIN_TOTAL_SECONDS = 0.5
MAX_TOTAL_SECONDS = 4.0  # takes precedence over MIN_RUNS


def measure_best_time(call: Callable[[], Any]) -> tuple[float, Any]:
    """Run `call` repeatedly, and return its minimum time in seconds and its last result."""
    times: list[float] = []
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and sum(times) < MIN_TOTAL_SECONDS):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if sum(times) > MAX_TOTAL_SECONDS:
            break
    return min(times), result


def format_values(values: Iterable[float], digits: int) -> str:
    """Join `values` with slashes, each with `digits` significant digits or its full integer part."""
    return " / ".join(f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}" for value in values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_type", choices=TRAINERS)
    parser.add_argument("--tables", type=Path, help=TABLES_HELP)
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD")
    parser.add_argument("--peers", dest="baselines", nargs="*", metavar="BASELINE", help="time only these baselines")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    trainers = select_trainers(TRAINERS[options.model_type], options.baselines)
    warm_up = make_synthetic_workload("", 500, 12, 2)
    for fit in trainers.values():
        fit(warm_up)(warm_up.X_test)

    print(f"Each cell: {' / '.join(trainers)}. Speedups are relative to the fastest baseline.\n")
    print("| Workload | Fit, ms | Speedup | Predict, ms | Speedup | Test loss |\n|---|--:|--:|--:|--:|--:|")
    speedups: list[tuple[float, float]] = []
    for workload in iter_workloads(options.tables, options.only):
        fit_times, predict_times, losses = [], [], []
        for fit in trainers.values():
            fit_time, predict = measure_best_time(partial(fit, workload))
            predict_time, predictions = measure_best_time(partial(predict, workload.X_test))
            fit_times.append(fit_time * 1000)
            predict_times.append(predict_time * 1000)
            losses.append(workload.compute_loss(predictions))
            del predict
        fit_speedup, predict_speedup = (
            min(times[1:], default=times[0]) / times[0] for times in (fit_times, predict_times)
        )
        speedups.append((fit_speedup, predict_speedup))
        fit_cells = f"{format_values(fit_times, 3)} | {fit_speedup:.1f}"
        predict_cells = f"{format_values(predict_times, 3)} | {predict_speedup:.1f}"
        print(f"| {workload.name} | {fit_cells} | {predict_cells} | {format_values(losses, 4)} |", flush=True)
    fit_mean, predict_mean = map(statistics.geometric_mean, zip(*speedups, strict=True))
    print(f"| **Geometric mean** | | **{fit_mean:.1f}** | | **{predict_mean:.1f}** | |")


if __name__ == "__main__":
    main()

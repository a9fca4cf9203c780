"""Measure test loss with default parameters: python -m benchmarks.accuracy MODEL_TYPE --tables DIRECTORY"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.libraries import DEFAULT_TRAINERS, select_trainers
from benchmarks.speed import format_values
from benchmarks.workloads import TABLES_HELP, load_workload, make_synthetic_workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_type", choices=DEFAULT_TRAINERS)
    parser.add_argument("--tables", type=Path, required=True, help=TABLES_HELP)
    parser.add_argument("--only", nargs="+", default=[], metavar="DATASET")
    parser.add_argument("--splits", type=int, default=3, help="number of train/test splits")
    parser.add_argument("--most-rows", dest="max_rows", type=int, default=100_000, help="subsample larger datasets")
    parser.add_argument("--peers", dest="baselines", nargs="*", metavar="BASELINE", help="fit only these baselines")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    trainers = select_trainers(DEFAULT_TRAINERS[options.model_type], options.baselines)
    warm_up = make_synthetic_workload("", 500, 12, 2)
    for fit in trainers.values():
        fit(warm_up)(warm_up.X_test)

    print(f"Each cell: {' / '.join(trainers)}. Ratios compare Hornbeam with the first baseline.\n")
    print("| Dataset | Test loss | Loss ratio | Fit, s | Speedup |\n|---|--:|--:|--:|--:|")
    ratios = []
    for path in sorted(options.tables.glob("*.parquet")):
        if options.only and path.stem not in options.only:
            continue
        totals = np.zeros((2, len(trainers)))
        for seed in range(options.splits):
            workload = load_workload(path, seed, options.max_rows)
            for index, fit in enumerate(trainers.values()):
                start = time.perf_counter()
                predict = fit(workload)
                fit_time = time.perf_counter() - start
                loss = workload.compute_loss(predict(workload.X_test), use_log_loss=options.model_type == "boost")
                totals[:, index] += loss, fit_time
        losses, fit_times = totals / options.splits
        loss_ratios = losses[0] / losses[1:]
        speedups = fit_times[1:] / fit_times[0]
        ratios.append([*loss_ratios, *speedups])
        cells = format_values(losses, 4), f"{loss_ratios[0]:.3f}", format_values(fit_times, 3), f"{speedups[0]:.1f}"
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    mean_loss_ratios, mean_speedups = (format_values(values, 3) for values in np.reshape(means, (2, -1)))
    print(f"| **Geometric mean, per baseline** | | **{mean_loss_ratios}** | | **{mean_speedups}** |")


if __name__ == "__main__":
    main()

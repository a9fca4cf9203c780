"""Measure the peak memory of each fit in a separate process: python -m benchmarks.memory MODEL_TYPE (Linux only)"""

import argparse
import ctypes
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.libraries import TRAINERS
from benchmarks.workloads import make_synthetic_workload

COLUMN_COUNT = 30


def _read_status_mb(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def _measure_resident_mb() -> float:
    ctypes.CDLL(None).malloc_trim(0)
    return _read_status_mb("VmRSS")


def measure_memory(model_type: str, library: str, row_count: int, class_count: int) -> tuple[float, float]:
    """Return the peak memory of the fit and the memory retained after a prediction, in MB, excluding the input."""
    warnings.simplefilter("ignore")
    fit = TRAINERS[model_type][library]
    warm_up = make_synthetic_workload("", 500, 12, class_count)
    workload = make_synthetic_workload("", row_count, COLUMN_COUNT, class_count)
    fit(warm_up)(warm_up.X_test)
    initial_mb = _measure_resident_mb()
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak resident set size
    predict = fit(workload)
    peak_mb = _read_status_mb("VmHWM")
    predict(workload.X_test[:100])
    return peak_mb - initial_mb, _measure_resident_mb() - initial_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_type", choices=TRAINERS)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--only", nargs="+", metavar="LIBRARY")
    options = parser.parse_args()
    size_mb = options.rows * COLUMN_COUNT * 8 / 1e6
    print(f"{options.rows:,} rows by {COLUMN_COUNT} columns: {size_mb:,.0f} MB as float64.\n")
    print("| Task | Library | Peak, MB | Model, MB |\n|---|---|--:|--:|")
    for task, class_count in {"two classes": 2, "regression": 0}.items():
        for library in options.only or TRAINERS[options.model_type]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                future = executor.submit(measure_memory, options.model_type, library, options.rows, class_count)
                peak_mb, retained_mb = future.result()
            print(f"| {task} | {library} | {peak_mb:,.0f} | {retained_mb:,.0f} |", flush=True)


if __name__ == "__main__":
    main()

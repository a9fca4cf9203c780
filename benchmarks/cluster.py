"""Time boosting on two single-threaded Dask workers: python -m benchmarks.cluster [--rows N] [--memory 500MB]

LightGBM and XGBoost listen on every interface, so the script re-executes itself in a loopback-only network namespace.
"""

import argparse
import resource
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, wait

import hornbeam
from benchmarks.libraries import BOOSTING_PARAMETERS, MAX_LEAVES
from benchmarks.workloads import make_synthetic_workload, make_target

COLUMN_COUNT = 30
CHUNK_ROWS = 100_000


def _make_labels(X: np.ndarray, block_id: tuple = (0,)) -> np.ndarray:
    return (make_target(X, np.random.default_rng(block_id[0])) > 0.75).astype(np.int32)


def _make_trainers(client: Client, iteration_count: int) -> dict[str, Callable[[Any, Any], Any]]:
    import lightgbm
    import xgboost.dask

    hornbeam_model = hornbeam.GradientBoostingClassifier(
        early_stopping=False, max_leaf_nodes=MAX_LEAVES, **BOOSTING_PARAMETERS
    )
    hornbeam_model.set_params(n_estimators=iteration_count)
    lightgbm_model = lightgbm.DaskLGBMClassifier(
        num_leaves=MAX_LEAVES, verbose=-1, client=client, **BOOSTING_PARAMETERS
    )
    xgboost_model = xgboost.dask.DaskXGBClassifier(
        max_leaves=MAX_LEAVES, max_depth=0, grow_policy="lossguide", **BOOSTING_PARAMETERS
    )
    return {
        "Hornbeam": lambda X, y: hornbeam.dask.fit(hornbeam_model, X, y).predict_proba,
        "LightGBM": lambda X, y: lightgbm_model.fit(X, y).to_local().predict_proba,
        "XGBoost": lambda X, y: xgboost_model.fit(X, y).get_booster().inplace_predict,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument(
        "--memory", help="memory limit per worker; if set, the dataset is not persisted and only Hornbeam runs"
    )
    options = parser.parse_args()
    if not options.memory and [name for _, name in socket.if_nameindex()] != ["lo"]:
        command = shlex.join([sys.executable, "-m", "benchmarks.cluster", *sys.argv[1:]])
        isolated_command = ["unshare", "--net", "--map-root-user", "sh", "-c", f"ip link set lo up && {command}"]
        sys.exit(subprocess.run(isolated_command).returncode)

    X_test = make_synthetic_workload("", 100_000, COLUMN_COUNT, 2).X_test
    y_test = _make_labels(X_test, (999,))
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with Client(n_workers=2, threads_per_worker=1, memory_limit=options.memory or "auto", **loopback) as client:
        shape = options.rows, COLUMN_COUNT
        X = da.random.default_rng(1).standard_normal(shape, chunks=(CHUNK_ROWS, -1), dtype=np.float32)
        y = X.map_blocks(_make_labels, drop_axis=1, dtype=np.int32)
        if not options.memory:
            X, y = client.persist([X, y])
            wait([X, y])
        size_mb = options.rows * COLUMN_COUNT * 8 / 1e6
        print(f"{options.rows:,} rows by {COLUMN_COUNT} columns: {size_mb:,.0f} MB as float64.\n")
        print("| Library | Fit, s | Test loss |\n|---|--:|--:|")
        iteration_count = 5 if options.memory else BOOSTING_PARAMETERS["n_estimators"]
        for name, fit in _make_trainers(client, iteration_count).items():
            if name == "Hornbeam":
                fit(X[: 2 * CHUNK_ROWS : 100], y[: 2 * CHUNK_ROWS : 100])  # warm-up: each worker loads its kernels
            start = time.perf_counter()
            predict = fit(X, y)
            fit_time = time.perf_counter() - start
            probabilities = predict(X_test).reshape(len(X_test), -1)[:, -1]
            print(f"| {name} | {fit_time:.1f} | {np.square(probabilities - y_test).mean():.4f} |", flush=True)
            if options.memory:
                peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6).values()
                print(f"\nThe memory limit per worker is {options.memory}. The higher peak was {max(peaks):,.0f} MB.")
                break


if __name__ == "__main__":
    main()

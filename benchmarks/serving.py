"""Time prediction on small and large batches: python -m benchmarks.serving"""

import timeit
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl

import hornbeam
from benchmarks.libraries import THREAD_COUNT, encode_ordinal
from benchmarks.workloads import make_synthetic_workload


def measure_microseconds(call: partial, row_count: int) -> float:
    call_count = max(1, 200 // row_count)
    return 1e6 * min(timeit.repeat(call, number=call_count, repeat=7)) / call_count


def main() -> None:
    workload = make_synthetic_workload("", 100_000, 14, 2)
    categories = np.array(["low", "mid", "high", "top"])
    frame = pd.DataFrame(workload.X).add_prefix("x").mask(lambda values: values > 2.5)
    frame = frame.assign(
        **{name: pd.Categorical(categories[np.digitize(frame[name], [-1, 0, 1])]) for name in frame.columns[8:]}
    )
    encoded = np.ascontiguousarray(encode_ordinal(frame), np.float64)
    frame_model, array_model = (
        hornbeam.GradientBoostingClassifier(early_stopping=False).fit(X, workload.y) for X in (frame, encoded)
    )
    baseline = lightgbm.LGBMClassifier(n_jobs=THREAD_COUNT, verbose=-1).fit(frame, workload.y).booster_
    print("| Input | Rows | Hornbeam, µs | LightGBM, µs | Speedup |\n|---|--:|--:|--:|--:|")
    for row_count in (1, 100, 100_000):
        polars_frame = pl.from_pandas(frame[:row_count]).cast({pl.Categorical: pl.String})
        inputs = {
            "NumPy": (array_model, encoded[:row_count], encoded[:row_count]),
            "pandas": (frame_model, frame[:row_count], frame[:row_count]),
            "Polars": (frame_model, polars_frame, encoded[:row_count]),
        }
        if row_count == 1:
            inputs["dict"] = frame_model, frame[:1].to_dict("records")[0] | {"x0": None}, encoded[:1]
        for name, (model, hornbeam_input, baseline_input) in inputs.items():
            hornbeam_time = measure_microseconds(partial(model.predict_proba, hornbeam_input), row_count)
            baseline_time = measure_microseconds(partial(baseline.predict, baseline_input), row_count)
            cells = f"{hornbeam_time:,.0f}", f"{baseline_time:,.0f}", f"{baseline_time / hornbeam_time:.1f}"
            print(f"| {name} | {row_count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

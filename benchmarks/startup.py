"""Time commands end to end on a table of 5,000 rows: python -m benchmarks.startup [--model MODEL_TYPE]"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import hornbeam
from benchmarks.workloads import make_synthetic_workload

RUN_COUNT = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tree")
    model_type = parser.parse_args().model
    workload = make_synthetic_workload("", 5_000, 12, 2)
    table = pd.DataFrame(workload.X).add_prefix("x").mask(lambda values: values > 2.5)
    table = table.assign(colour=np.array(["red", "green", "blue"])[np.arange(len(table)) % 3], y=workload.y)

    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(f"{directory}/table.csv", index=False)
        # The commands import this copy. Like a new installation, it has bytecode but no compiled kernels.
        shutil.copytree(hornbeam.__path__[0], f"{directory}/hornbeam", ignore=shutil.ignore_patterns("*.kernel"))
        compileall.compile_dir(directory, quiet=1)
        environment = os.environ | {"NUMBA_CACHE_DIR": f"{directory}/kernels", "PYTHONDONTWRITEBYTECODE": ""}

        def time_command(*arguments: str) -> float:
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments], cwd=directory, env=environment, check=True, capture_output=True
            )
            return time.perf_counter() - start

        fit = ("-m", "hornbeam", "fit", "table.csv", "--target", "y", "--model", model_type, "-o", "model.hbm")
        predict = ("-m", "hornbeam", "predict", "model.hbm", "table.csv", "--proba")
        reference_time = min(time_command("-c", "import pandas, sklearn.tree") for _ in range(RUN_COUNT))
        times = {
            "First `fit`, which compiles": time_command(*fit),
            "Later `fit`": min(time_command(*fit) for _ in range(RUN_COUNT)),
            "`predict`": min(time_command(*predict) for _ in range(RUN_COUNT)),
        }
    print(f"The reference time is {reference_time:.2f} s.\n\n| Command | Seconds | Relative time |\n|---|--:|--:|")
    for command, seconds in times.items():
        print(f"| {command} | {seconds:.2f} | {seconds / reference_time:.1f} |")


if __name__ == "__main__":
    main()

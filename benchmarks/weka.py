"""Compare C4.5's fit time and tree with Weka's J48: python -m benchmarks.weka DATASET ... --tables DIRECTORY"""

import argparse
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import hornbeam
from benchmarks.speed import measure_best_time
from benchmarks.workloads import TABLES_HELP

J48_COMMAND = ("java", "-Xmx8g", "-Xss64m", "-cp", "/usr/share/java/weka.jar", "weka.classifiers.trees.J48")
J48_METRICS = ("Time taken to build model", "Number of Leaves", "Incorrectly Classified Instances")


def write_arff(table: pd.DataFrame, path: Path) -> None:
    lines = ["@relation table"]
    columns = {}
    for index, (_, column) in enumerate(table.items()):
        is_nominal = column.dtype == "category"
        column_type = "{" + ",".join(map(str, range(len(column.cat.categories)))) + "}" if is_nominal else "numeric"
        lines.append(f"@attribute x{index} {column_type}")
        columns[index] = column.cat.codes.astype("Int32").replace(-1, None) if is_nominal else column
    path.write_text("\n".join([*lines, "@data", pd.DataFrame(columns).to_csv(header=False, index=False, na_rep="?")]))


def run_j48(table: pd.DataFrame) -> list[float]:
    """Train J48 on `table`, and return the values of `J48_METRICS` from its output."""
    with tempfile.TemporaryDirectory() as directory:
        write_arff(table, path := Path(directory, "table.arff"))
        output = subprocess.run([*J48_COMMAND, "-t", path, "-no-cv"], check=True, capture_output=True, text=True).stdout
    return [float(re.findall(label + r"[\s:]*([\d.]+)", output)[0]) for label in J48_METRICS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="DATASET")
    parser.add_argument("--tables", type=Path, required=True, help=TABLES_HELP)
    parser.add_argument("--most-rows", dest="max_rows", type=int, help="subsample larger datasets")
    options = parser.parse_args()
    hornbeam.C45Classifier().fit([[0], [1]] * 4, [0, 1] * 4)  # warm-up
    print("Each cell: Hornbeam / J48.\n")
    print("| Dataset | Fit, s | Speedup | Leaves | Training errors |\n|---|--:|--:|--:|--:|")
    for name in options.names:
        table = pd.read_parquet(options.tables / f"{name}.parquet").sample(frac=1, random_state=0)[: options.max_rows]
        table = table.astype(dict.fromkeys([*table.select_dtypes(exclude="number"), table.columns[-1]], "category"))
        X, y = table.iloc[:, :-1], table.iloc[:, -1]
        fit_time, model = measure_best_time(partial(hornbeam.C45Classifier().fit, X, y))
        j48_time, j48_leaf_count, j48_error_count = run_j48(table)
        error_count = np.count_nonzero(model.predict(X) != np.asarray(y))
        cells = (
            f"{fit_time:.3g} / {j48_time:.3g}",
            f"{j48_time / fit_time:.1f}",
            f"{model.get_n_leaves():,} / {j48_leaf_count:,.0f}",
            f"{error_count:,} / {j48_error_count:,.0f}",
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

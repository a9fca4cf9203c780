"""List the speedup over the fastest baseline in every case, lowest first: python -m benchmarks.survey [PATTERN]"""

import argparse
import re
import warnings
from collections.abc import Iterator

from benchmarks.speed import format_values, measure_best_time
from benchmarks.survey import containers, files, fitted_models, options, shapes
from benchmarks.survey.case import BenchmarkCase
from hornbeam.cli.commands.compile import compile_all_kernels


def iter_cases() -> Iterator[BenchmarkCase]:
    for module in (shapes, options, containers, fitted_models, files):
        yield from module.iter_cases()


def run_case(case: BenchmarkCase) -> tuple[float, str]:
    """Return Hornbeam's speedup over the fastest baseline, and the Markdown table row of `case`."""
    times, losses = {}, {}
    for library, call in case.prepare_calls().items():
        times[library], result = measure_best_time(call)
        if case.compute_loss:
            losses[library] = case.compute_loss(result)
    baseline = min(list(times)[1:], key=times.__getitem__)
    speedup = times[baseline] / times["Hornbeam"]
    libraries = "Hornbeam", baseline
    cells = [
        case.name,
        baseline,
        format_values((times[library] * 1000 for library in libraries), 3),
        f"{speedup:.1f}" if speedup > 1 else f"{speedup:.2f}",
        format_values((losses[library] for library in libraries), 3) if losses else "",
    ]
    return speedup, f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match this regex")
    pattern = parser.parse_args().pattern
    warnings.simplefilter("ignore")
    compile_all_kernels()  # excludes compilation from the timings
    results = sorted(run_case(case) for case in iter_cases() if re.search(pattern, case.name))
    print("| Case | Fastest baseline | Hornbeam / baseline, ms | Speedup | Test loss |\n|---|---|--:|--:|--:|")
    print("\n".join(line for _, line in results))


if __name__ == "__main__":
    main()

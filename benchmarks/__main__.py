"""Rerun the benchmarks named in the docs' marker comments, and update their results and the chart."""

import argparse
import re
import shlex
import subprocess
import sys

from benchmarks.chart import draw_chart
from benchmarks.doc_sections import read_sections
from benchmarks.workloads import TABLES_HELP

MODULES_WITH_TABLES_OPTION = ("speed", "accuracy", "stopping", "weka", "c50")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="sections to rerun (default: all)")
    parser.add_argument("--tables", required=True, help=TABLES_HELP)
    options = parser.parse_args()
    sections = {section.name: section for section in read_sections()}
    for name in options.sections or sections:
        module, *arguments = shlex.split(sections[name].command)
        if module in MODULES_WITH_TABLES_OPTION:
            arguments += ["--tables", options.tables]
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        results = re.sub(r"(?m)^(\[|Finding random).*\n", "", output)  # remove the baselines' log lines
        print(f"{name}\n{results}", flush=True)
        sections[name].write_results(results)
    draw_chart()


if __name__ == "__main__":
    main()

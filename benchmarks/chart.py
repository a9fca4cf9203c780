"""Plot the speedups recorded in docs/benchmarks.md: python -m benchmarks.chart"""

import re
import statistics

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.doc_sections import DOCS_DIRECTORY, read_sections

MODEL_LABELS = {
    "tree": "A single tree",
    "forest": "Random forest",
    "extra-trees": "Extra trees",
    "boost": "Gradient boosting",
    "symmetric": "Symmetric trees",
    "adaboost": "AdaBoost",
}
TICKS = [0.5, 1, 2, 4, 8, 16, 32]


def _parse_speedups(results: str, column: int) -> list[float]:
    cells = [line.split("|")[column].strip() for line in results.splitlines() if line.startswith("|")]
    return [float(cell) for cell in cells if re.fullmatch(r"[\d.]+", cell)]


def draw_chart() -> None:
    results = {section.name: section.results for section in read_sections()}
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for ax, title, column in zip(figure.subplots(1, 2, sharey=True), ("Fit", "Predict"), (3, 5), strict=True):
        for index, name in enumerate(MODEL_LABELS):
            speedups = _parse_speedups(results[name], column)
            mean = statistics.geometric_mean(speedups)
            ax.scatter(speedups, [index] * len(speedups), 22, "#2f7d5b", alpha=0.45, linewidths=0)
            ax.scatter(mean, index, 200, "black", marker="|")
            ax.annotate(f"{mean:.1f}", (mean, index), (0, 9), textcoords="offset points", ha="center", fontsize=9)
        ax.axvline(1, color="gray", linewidth=1)
        ax.set(xscale="log", title=title, ylim=(len(MODEL_LABELS) - 0.5, -0.8), xlim=(0.5, 50))
        ax.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
        ax.set_yticks(range(len(MODEL_LABELS)), MODEL_LABELS.values())
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "Speedup over the fastest baseline. Each dot is a dataset; the bar is their geometric mean.", fontsize=10
    )
    with mpl.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(DOCS_DIRECTORY / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw_chart()

"""The metrics of the command line: the check of `--metric`, and scores as text and as JSON."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hornbeam.cli.output import wrap_text
from hornbeam.data.task import Task
from hornbeam.exceptions import InputError
from hornbeam.metrics.evaluation import Evaluation
from hornbeam.metrics.registry import METRICS, PredictionType

MAX_LABEL_LENGTH = 14  # characters of a class in the table's header, each of which can be two cells wide


def check_metric(name: str | None, task: Task) -> None:
    """Raise InputError unless `name`, the value of `--metric`, is None or a metric of `task`."""
    is_regression = task == Task.REGRESSION
    names = [
        key for key, metric in METRICS.items() if (metric.prediction_type is PredictionType.VALUES) == is_regression
    ]
    if name is not None and name not in names:
        raise InputError(f"--metric must be one of {', '.join(names)} in {task}, not {name!r}.")


def order_metrics(names: Iterable[str], first_name: str | None) -> list[str]:
    """Return the distinct `names` in the registry's order, but with `first_name` first."""
    return sorted(set(names), key=lambda name: (name != first_name, list(METRICS).index(name)))


def format_scores(scores: Evaluation, metric: str | None = None) -> str:
    """Return `scores` as an aligned text table with `metric` first, and the notes that are needed to read it."""
    label = scores.baseline_prediction
    label = label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"
    ordered_scores = {name: scores[name] for name in order_metrics(scores, metric)}
    lines = replace(scores, model=ordered_scores, baseline_prediction=label).format_text().splitlines()
    if metric is not None and metric not in scores:
        lines.append(f"{METRICS[metric].title} is undefined on these rows.")
    table_line_count = 1 + len(scores)
    return "\n".join([*lines[:table_line_count], *map(wrap_text, lines[table_line_count:])])


def serialize_scores(scores: Evaluation, metric: str | None = None) -> dict[str, Any]:
    """Return `scores` with the keys that `--json` prints, with `metric` first."""
    return {
        "rows": scores.row_count,
        "model": {name: scores.model[name] for name in order_metrics(scores.model, metric)},
        "baseline": {name: scores.baseline[name] for name in order_metrics(scores.baseline, metric)},
        "baseline_guess": scores.baseline_prediction,
        **({} if scores.positive_class is None else {"positive_class": scores.positive_class}),
        **({} if metric is None else {"metric": metric}),
    }

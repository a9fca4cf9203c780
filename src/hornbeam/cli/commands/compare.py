"""The `hornbeam compare` command."""

import math
import shlex
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hornbeam.cli.cross_validation import CrossValidationResult, cross_validate_all, drop_undefined_scores
from hornbeam.cli.fitting import FitSettings
from hornbeam.cli.output import format_wrapped_table, print_json, wrap_text
from hornbeam.cli.row_metadata import describe_weights
from hornbeam.cli.scores import order_metrics
from hornbeam.cli.splits import DEFAULT_FOLD_COUNT, Period, Split, describe_split_rules, plan_folds
from hornbeam.cli.training_table import TrainingTable
from hornbeam.cli.validation_options import MAX_FOLD_COUNT
from hornbeam.data.task import Task
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import escape_unprintable, format_count
from hornbeam.metrics.evaluation import format_score
from hornbeam.metrics.registry import METRICS

# Unlike the log loss, the Brier score is bounded for a tree that predicts a probability of exactly 0.
_DEFAULT_METRICS = {Task.CLASSIFICATION: "brier", Task.REGRESSION: "rmse"}
_SHORT_TITLES = {"balanced_accuracy": "balanced", "brier": "Brier", "average_precision": "avg prec"}


@dataclass(frozen=True)
class _Comparison:
    """The ranked results of the model types, and the rows that they were computed from."""

    table: TrainingTable
    validation_table: TrainingTable | None
    periods: list[Period]  # per fold; empty unless the folds follow the time order
    metric: str
    results: list[CrossValidationResult]  # the best first
    errors: dict[str, str]  # by model type
    fit_command: str

    @property
    def fold_count(self) -> int:
        return len(self.results[0].evaluations)


def print_comparison(
    table: TrainingTable, fold_count: int | None, settings: FitSettings, fit_arguments: list[str], *, as_json: bool
) -> None:
    """Cross-validate every model type on the same folds, and print them ranked by the metric of `settings`.

    `fit_arguments` are the arguments with which `hornbeam fit` reads and validates the table in the same way.
    """
    splits = [] if settings.validation_table is not None else _plan_splits(table, fold_count, settings.cv)
    metric = settings.metric or _DEFAULT_METRICS[table.task]
    results, errors = cross_validate_all(table, splits, settings)
    if any(math.isnan(result.mean_scores.get(metric, math.nan)) for result in results):
        raise InputError(
            f"--metric {metric} is undefined on the validation rows, whose target is constant in each fold."
        )
    results.sort(key=lambda result: result.mean_scores[metric], reverse=METRICS[metric].greater_is_better)
    command = shlex.join(["hornbeam", "fit", *fit_arguments, "--model", results[0].model_type, "-o", "model.hbm"])
    periods = [split.period for split in splits if split.period is not None]
    comparison = _Comparison(table, settings.validation_table, periods, metric, results, errors, command)
    if as_json:
        print_json(_serialize_comparison(comparison))
    else:
        print(*map(wrap_text, _describe_folds(comparison)), _format_results(comparison), sep="\n")
        print(*map(wrap_text, _describe_results(comparison)), sep="\n")
        print(f"To fit the best model on all rows:\n  {escape_unprintable(command)}")


def _plan_splits(table: TrainingTable, fold_count: int | None, cv: int | None) -> list[Split]:
    """Return the splits. Only the default `fold_count` may be reduced to the number of groups or distinct rows."""
    if fold_count is not None and fold_count > table.row_count:
        raise InputError(f"--folds cannot be {fold_count}: the table has {format_count(table.row_count, 'row')}.")
    if fold_count is not None and fold_count > MAX_FOLD_COUNT:
        raise InputError(f"--folds cannot be {fold_count}; expected at most {MAX_FOLD_COUNT}.")
    splits = plan_folds(table, cv, cv or fold_count or DEFAULT_FOLD_COUNT)
    if not splits:
        raise InputError(f"The table's {format_count(table.row_count, 'row')} cannot be split into folds. Add rows.")
    if fold_count is not None and len(splits) < fold_count:
        raise InputError(
            f"--folds cannot be {fold_count}: the table's groups, times and distinct rows fill only "
            f"{format_count(len(splits), 'fold')}."
        )
    return splits


def _serialize_comparison(comparison: _Comparison) -> dict[str, Any]:
    table, baseline_scores = comparison.table, comparison.results[0].mean_baseline_scores
    summary = {
        "task": table.task,
        "rows": table.row_count,
        "folds": comparison.fold_count,
        "metric": comparison.metric,
        "baseline": baseline_scores[comparison.metric],
        "baseline_scores": baseline_scores,
        "models": [_serialize_result(result, comparison.metric) for result in comparison.results],
        "left_out": comparison.errors,
        "command": comparison.fit_command,
    }
    if comparison.periods:
        summary["periods"] = list(map(asdict, comparison.periods))
    if comparison.validation_table is not None:
        summary["validation_rows"] = comparison.validation_table.row_count
    return summary | table.serialize_metadata_names()


def _serialize_result(result: CrossValidationResult, metric: str) -> dict[str, Any]:
    return {
        "model": result.model_type,
        "score": result.mean_scores[metric],
        "spread": result.compute_score_std(metric),
        "fold_scores": result.get_fold_scores(metric).tolist(),
        "scores": result.mean_scores,
        "trees": result.mean_tree_count,
        "leaves": result.mean_leaf_count,
        "fit_seconds": result.mean_fit_seconds,
    }


def _describe_folds(comparison: _Comparison) -> list[str]:
    """Return the heading, and sentences on how the validation rows were selected."""
    table, periods = comparison.table, comparison.periods
    target_text = escape_unprintable(", ".join(table.targets.columns))
    heading = f"{table.task.capitalize()} of {target_text}: {format_count(table.row_count, 'row')}"
    if (validation_table := comparison.validation_table) is not None:
        row_text = format_count(validation_table.row_count, "row") + describe_weights(validation_table.weights)
        return [f"{heading}, the best first", f"Scores are on the validation file's {row_text}."]
    lines = [
        f"{heading} in {format_count(comparison.fold_count, 'fold')}{describe_weights(table.weights)}, the best first"
    ]
    if periods:
        span = Period(periods[0].column, periods[0].start, periods[-1].end)
        lines.append(f"Each fold is a later period than its training rows: {span}.")
    return lines + describe_split_rules(table, periods[0] if periods else None)


def _describe_results(comparison: _Comparison) -> list[str]:
    """Return the notes below the table."""
    best, *others = comparison.results
    metric = METRICS[comparison.metric]
    constant = "the mean" if comparison.table.task == Task.REGRESSION else "the class frequencies"
    lines = [
        f"Ranked by {metric.title}; {'higher' if metric.greater_is_better else 'lower'} is better.",
        f"The baseline predicts {constant} of the training rows.",
        *filter(None, [best.evaluations[-1].describe_per_class_metrics()]),
    ]
    if comparison.fold_count > 1:
        lines.append("± is the standard deviation over the folds. Size and time are those of one fit.")
    if undefined_count := int(np.isnan(best.get_fold_scores(comparison.metric)).sum()):
        lines.append(f"The mean omits {format_count(undefined_count, 'fold')} in which {metric.title} is undefined.")
    if comparison.validation_table is not None and "boost" not in comparison.errors:
        lines.append("boost also used these rows for early stopping, so its score is optimistic.")
    if tied := [other.model_type for other in others if _is_within_standard_error(best, other, comparison.metric)]:
        lines.append(f"Within the noise of {best.model_type}: {', '.join(tied)}.")
    best_score, baseline_score = best.mean_scores[comparison.metric], best.mean_baseline_scores[comparison.metric]
    if best_score <= baseline_score if metric.greater_is_better else best_score >= baseline_score:
        lines.append("No model is better than the baseline.")
    return lines


def _is_within_standard_error(best: CrossValidationResult, other: CrossValidationResult, metric: str) -> bool:
    """Return whether the mean per-fold difference between `best` and `other` is at most one standard error.

    The standard error includes Nadeau and Bengio's correction for the overlap between the folds' training sets.
    """
    differences = drop_undefined_scores(best.get_fold_scores(metric) - other.get_fold_scores(metric))
    if (fold_count := len(differences)) < 2:
        return False
    standard_error = differences.std(ddof=1) * np.sqrt(1 / fold_count + 1 / (fold_count - 1))
    return bool(abs(differences.mean()) <= standard_error)


def _format_results(comparison: _Comparison) -> str:
    """Format a row per model type and one for the baseline, with the ranking metric first."""
    results = comparison.results
    row_scores = [*(result.mean_scores for result in results), results[0].mean_baseline_scores]
    columns = [["model", *(result.model_type for result in results), "baseline"]]
    for name in order_metrics(row_scores[0], comparison.metric):
        title = _SHORT_TITLES.get(name, METRICS[name].title)
        columns.append([title, *(_format_cell(scores.get(name, math.nan)) for scores in row_scores)])
    if comparison.fold_count > 1:
        columns.insert(2, ["±", *(_format_cell(result.compute_score_std(comparison.metric)) for result in results), ""])
    columns += [
        ["trees", *(f"{result.mean_tree_count:,.0f}" for result in results), ""],
        ["leaves", *(f"{result.mean_leaf_count:,.0f}" for result in results), ""],
        ["seconds", *(f"{result.mean_fit_seconds:.3f}" for result in results), ""],
    ]
    return format_wrapped_table(columns)


def _format_cell(score: float) -> str:
    return "n/a" if math.isnan(score) else format_score(score)

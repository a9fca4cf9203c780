"""The train/validation splits of a training table, from `ValidationPlan`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hornbeam.cli.training_table import TrainingTable
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import escape_unprintable
from hornbeam.model_selection.plan import IndexPairs, ValidationPlan
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.model_selection.time_order import find_time_column
from hornbeam.model_selection.time_splits import MIN_TRAINING_PERIOD

DEFAULT_FOLD_COUNT = 5


@dataclass(frozen=True)
class Period:
    """The range of a time column in the validation rows of a split."""

    column: str
    start: Any  # a number, or a date as ISO 8601 text
    end: Any

    @classmethod
    def from_times(cls, times: pl.Series) -> Period:
        start, end = (bound if isinstance(bound, int | float) else str(bound) for bound in (times.min(), times.max()))
        return cls(times.name, start, end)

    def __str__(self) -> str:
        bounds = self.start if self.start == self.end else f"{self.start} to {self.end}"
        return f"{escape_unprintable(self.column)} {bounds}"


@dataclass(frozen=True)
class Split:
    """The row indices of both sides of a split."""

    training_rows: NDArray[np.intp]
    validation_rows: NDArray[np.intp]
    period: Period | None  # None unless the split follows the time order


def plan_holdout(table: TrainingTable, cv: int | None, seed: int) -> Split | None:
    """Return a split that validates on the latest rows or on one fold, or None if no row can be held out."""
    fold_count = cv or DEFAULT_FOLD_COUNT
    plan = _plan_validation(table, _summarize_rows(table), cv, fold_count, fold_count, seed)
    return next(_iterate_splits(table, plan), None)


def plan_folds(table: TrainingTable, cv: int | None, fold_count: int) -> list[Split]:
    """Return up to `fold_count` splits whose validation rows are disjoint. Periods are in chronological order."""
    summary = _summarize_rows(table)
    plan = _plan_validation(table, summary, cv, fold_count, fold_count, 0)
    if plan.units.time_fractions is None:
        return list(_iterate_splits(table, plan))
    plan = _plan_validation(table, summary, None, count_period_folds(fold_count), fold_count, 0)
    return list(_iterate_splits(table, plan))[::-1]


def plan_time_pairs(table: TrainingTable, fold_count: int, split_count: int) -> IndexPairs | None:
    """Return an estimator's `cv` for the times of `table`, or None if they do not order its rows."""
    plan = _plan_validation(table, _summarize_rows(table), None, fold_count, split_count, 0)
    return None if plan.units.time_fractions is None else list(plan.iterate_splits()) or None


def is_time_order_detected(table: TrainingTable) -> bool:
    """Return whether an estimator finds the same periods as `plan_time_pairs` by itself, from a date feature."""
    if table.times is None or table.times.name not in table.features.columns:
        return False
    return find_time_column(_summarize_rows(table)) == table.times.name


def describe_split_rules(table: TrainingTable, period: Period | None) -> list[str]:
    """Return a sentence on the groups of `table`, and one on a time order that the user did not ask for."""
    sentences = []
    if table.groups is not None:
        sentences.append(f"No group of {escape_unprintable(table.groups.name)} has both training and validation rows.")
    if period is not None and table.times is None:
        sentences.append(
            f"The rows are ordered by {escape_unprintable(period.column)}; --cv 5 uses shuffled folds instead."
        )
    return sentences


@contextmanager
def name_options_in_errors() -> Iterator[None]:
    """Rewrite an InputError about the library's `cv`, `groups` or `scoring`, so that it names the option."""
    try:
        yield
    except InputError as error:
        for prefix, option_name in {"cv=": "--cv ", "groups ": "--group ", "scoring=": "--metric "}.items():
            if str(error).startswith(prefix):
                raise InputError(option_name + str(error).removeprefix(prefix)) from None
        raise


def count_period_folds(period_count: int) -> int:
    """Return the fold count at which `period_count` validation periods do not overlap."""
    return round(period_count / (1 - MIN_TRAINING_PERIOD))


def _summarize_rows(table: TrainingTable) -> RowSummary:
    # Equal rows with different times are not copies, even if the time column is not a feature.
    features = table.features if table.times is None else table.features.with_columns(table.times)
    return RowSummary.from_dataset(table.build_dataset(features))


def _encode_times(table: TrainingTable) -> NDArray[np.float64] | None:
    if table.times is None:
        return None
    return (table.times.to_physical() if table.times.dtype.is_temporal() else table.times).cast(pl.Float64).to_numpy()


def _plan_validation(
    table: TrainingTable, summary: RowSummary, cv: int | None, fold_count: int, split_count: int, seed: int
) -> ValidationPlan:
    if table.groups is not None and table.groups.n_unique() < 2:
        raise InputError(f"--group {table.groups.name!r} has 1 distinct value; expected at least 2.")
    with name_options_in_errors():
        return ValidationPlan.from_summary(summary, cv, fold_count, split_count, seed, _encode_times(table))


def _iterate_splits(table: TrainingTable, plan: ValidationPlan) -> Iterator[Split]:
    """Yield the splits of `plan`, without the validation rows of earlier ones, which few distinct times can repeat."""
    times = table.times if plan.units.time_column is None else table.features[plan.units.time_column]
    is_validated = np.zeros(table.row_count, bool)
    for training_rows, planned_rows in plan.iterate_splits():
        if len(validation_rows := planned_rows[~is_validated[planned_rows]]):
            is_validated[validation_rows] = True
            period = None if times is None else Period.from_times(times.gather(validation_rows))
            yield Split(training_rows, validation_rows, period)

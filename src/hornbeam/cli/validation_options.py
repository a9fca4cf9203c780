"""The options of `fit` and `compare` that select the validation rows, the row weights and the metric."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from hornbeam.cli.options import build_option_group
from hornbeam.exceptions import InputError

MAX_FOLD_COUNT = 250  # that of `model_selection`, which imports Numba


@dataclass(frozen=True)
class ValidationOptions:
    """The values of the options with these names, or None for those that the user did not pass."""

    group: str | None = None
    time: str | None = None
    validation: Path | None = None
    cv: int | None = None
    weight: str | None = None
    metric: str | None = None

    def __post_init__(self) -> None:
        if len(names := self.select_passed("time", "validation", "cv")) > 1:
            raise InputError(f"{names[0]} and {names[1]} both select the validation rows. Pass only one of them.")

    def check_parameters(self, parameters: dict[str, Any]) -> None:
        """Raise InputError if the estimator's `parameters` select its validation rows, and an option does too."""
        if parameters.get("validation_fraction") is not None and (names := self.select_passed("validation", "cv")):
            raise InputError(f"--validation-fraction cannot be combined with {names[0]}. Pass only one of them.")

    def check_validation_path(self, *training_paths: Path) -> None:
        """Raise InputError if the validation file is one of `training_paths`."""
        if self.validation is not None and self.validation.resolve() in {path.resolve() for path in training_paths}:
            raise InputError(f"--validation {self.validation} is also a training file. Pass a file of other rows.")

    def select_passed(self, *names: str) -> list[str]:
        """Return the option names, such as "--group", of those of the fields `names` that are set."""
        return [f"--{name}" for name in names if getattr(self, name) is not None]


def _create_option(metavar: str, help_text: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="Validation", **settings)


WeightOption = Annotated[
    str | None, _create_option("COLUMN", "Column of non-negative row weights. Rows of weight 0 are dropped.")
]

_VALIDATION_OPTIONS = {
    "group": Annotated[
        str | None, _create_option("COLUMN", "Keep the rows of each group, such as a customer, in one fold.")
    ],
    "time": Annotated[
        str | None,
        _create_option(
            "COLUMN", "Validate on the latest rows by this date or number. Default: a date column that orders the rows."
        ),
    ],
    "validation": Annotated[
        Path | None, _create_option("FILE", "Score on this table instead of held-out rows. Boosting stops early on it.")
    ],
    "cv": Annotated[
        int | None,
        _create_option("N", "Use N shuffled folds, even if the rows are ordered by a date.", min=2, max=MAX_FOLD_COUNT),
    ],
    "weight": WeightOption,
    "metric": Annotated[
        str | None,
        _create_option(
            "NAME",
            "Metric to show first, to rank by and to stop boosting on. Classification: accuracy, balanced_accuracy, "
            "brier, log_loss, roc_auc, average_precision, precision, recall or f1. Regression: rmse, mae or r2.",
        ),
    ],
}

with_validation_options = build_option_group("validation_options", _VALIDATION_OPTIONS, lambda value: value)

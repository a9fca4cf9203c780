"""The parameters of the gradient boosting estimators, and their resolution to a training configuration."""

from dataclasses import dataclass, replace
from typing import Any

from hornbeam.boosting.config import (
    USER_PARAMETER_NAMES,
    BoostingConfig,
    build_booster_configs,
    get_default_booster_count,
)
from hornbeam.boosting.merge import get_boosting_history
from hornbeam.boosting.validation_scores import Scoring
from hornbeam.data.column_parameters import resolve_max_features, resolve_monotonic_constraints
from hornbeam.data.dataset import Dataset
from hornbeam.estimators.parameters import UNSTORED_VALUE
from hornbeam.estimators.validation import ValidatingEstimator
from hornbeam.exceptions import InputError
from hornbeam.metrics.scorers import require_suitable_scorer
from hornbeam.model_selection.plan import IndexPairs
from hornbeam.objectives.losses import REGRESSION_LOSSES

MIN_EARLY_STOPPING_ROWS, SMALL_ENSEMBLE_FOLD_COUNT = 40, 10
GOSS_SUBSAMPLE = 0.3
FUNCTION_PARAMETERS = ("loss", "scoring")
STOPPING_DEFAULTS = {"n_iter_no_change": None, "validation_fraction": None, "cv": None, "scoring": "loss"}


@dataclass(kw_only=True, repr=False, eq=False)
class BoostingParameters(ValidatingEstimator):
    """The parameters that the gradient boosting estimators share."""

    loss: Any
    n_estimators: int | None = None
    learning_rate: float | None = None
    grow_policy: str | None = None
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    l2_regularization: float | None = None
    subsample: float | None = None
    sampling: str = "uniform"
    max_features: Any = None
    splitter: str | None = None
    max_bins: int = 255
    monotonic_cst: Any = None
    early_stopping: bool | str = "auto"
    n_iter_no_change: int | None = None
    validation_fraction: float | None = None
    cv: Any = None
    scoring: Any = "loss"
    n_members: int | None = None
    warm_start: bool = False
    verbose: int = 0

    def _serialize_parameters(self) -> dict[str, Any]:
        functions = [name for name in FUNCTION_PARAMETERS if callable(getattr(self, name))]
        return super()._serialize_parameters() | dict.fromkeys(functions, UNSTORED_VALUE)

    def _uses_validation_folds(self) -> bool:
        return bool(self.early_stopping)

    def _validate_parameters(self) -> None:
        """Also reject parameter combinations that contradict each other."""
        super()._validate_parameters()
        if self.sampling == "goss" and self.subsample == 1:
            raise InputError("sampling set to 'goss' requires subsample < 1.")
        if self.cv is not None and self.validation_fraction:
            raise InputError("Set either validation_fraction or cv, not both.")
        for name, default in STOPPING_DEFAULTS.items():
            value = getattr(self, name)
            if not self.early_stopping and (value is not None if default is None else value != default):
                raise InputError(f"{name} applies only to early stopping and cannot be set with early_stopping=False.")

    def _get_quantile_level(self) -> float:
        """Return the quantile level of the quantile and Huber losses."""
        return 0.5

    def _resolve_parameters(
        self,
        dataset: Dataset,
        row_count: int,
        *,
        has_validation: bool,
        has_groups: bool,
        cv: int | IndexPairs | None,
        previous_model: Any = None,
    ) -> BoostingConfig:
        """Resolve the parameters for `dataset`, choosing defaults for the parameters that are None.

        `row_count` is the number of training rows with positive weight, over all workers. `cv` is the resolved
        form of that parameter.
        """
        self._require_functions(previous_model)
        self._reject_unused_arguments(has_validation, has_groups)
        is_requested = self.early_stopping != "auto" or has_groups or cv is not None or self.scoring != "loss"
        min_row_count = 2 if is_requested else MIN_EARLY_STOPPING_ROWS
        uses_early_stopping = bool(self.early_stopping) and (has_validation or row_count >= min_row_count)
        output_count = dataset.class_count if dataset.class_count > 2 else 1
        split_count = len(cv) if isinstance(cv, list) else cv or 0
        default_count = max(get_default_booster_count(row_count, output_count), split_count)
        booster_count = self._resolve_booster_count(default_count if uses_early_stopping else 1, previous_model)
        fold_count = 0
        if uses_early_stopping and not has_validation:
            fold_count = split_count or self._resolve_fold_count(booster_count, previous_model)
        user_parameters = {name: value for name in USER_PARAMETER_NAMES if (value := getattr(self, name)) is not None}
        if self.sampling == "goss":
            user_parameters.setdefault("subsample", GOSS_SUBSAMPLE)
        booster_configs = build_booster_configs(
            row_count,
            output_count,
            booster_count,
            user_parameters,
            uses_early_stopping=uses_early_stopping,
            loss=None if callable(self.loss) else REGRESSION_LOSSES.get(self.loss),
        )
        return BoostingConfig(
            loss=self.loss,
            quantile=self._get_quantile_level(),
            booster_configs=[
                replace(
                    booster_config, max_features=resolve_max_features(booster_config.max_features, dataset.column_count)
                )
                for booster_config in booster_configs
            ],
            uses_early_stopping=uses_early_stopping,
            fold_count=fold_count,
            cv=cv,
            scoring=self._resolve_scoring(dataset),
            max_bins=self.max_bins,
            column_names=dataset.schema.names,
            monotonic_constraints=resolve_monotonic_constraints(self.monotonic_cst, dataset),
            seed=get_boosting_history(previous_model).seed
            if previous_model
            else self._resolve_seed(is_random=True) or 0,
        )

    def _require_functions(self, previous_model: Any) -> None:
        """Require the functions that a loaded model lacks, and in a warm start the same as in the first fit."""
        for name in FUNCTION_PARAMETERS:
            if getattr(self, name) == UNSTORED_VALUE:
                raise InputError(
                    f"This model was trained with a custom {name}, which a model file cannot store. Set {name} again "
                    "before fitting."
                )
            if previous_model and previous_model.parameters.get(name, "loss") != self._serialize_parameters()[name]:
                raise InputError(f"With warm_start=True, {name} must be the same as in the first fit.")

    def _reject_unused_arguments(self, has_validation: bool, has_groups: bool) -> None:
        for name, is_passed in {"X_val": has_validation, "groups": has_groups}.items():
            if is_passed and not self.early_stopping:
                raise InputError(
                    f"{name} is used only for early stopping and cannot be passed with early_stopping=False."
                )
        fold_settings = {
            "validation_fraction": self.validation_fraction is not None,
            "cv": self.cv is not None,
            "groups": has_groups,
        }
        for name, is_passed in fold_settings.items():
            if is_passed and has_validation:
                raise InputError(f"Pass either {name} or X_val, not both.")

    def _resolve_scoring(self, dataset: Dataset) -> Scoring | None:
        """Return None if the metric is the negative loss, which the kernel computes anyway."""
        if self.scoring == "loss" or (self.scoring, self.loss) == ("neg_log_loss", "log_loss"):
            return None
        require_suitable_scorer(self.scoring, dataset.target_schema)
        return Scoring(self.scoring, dataset.target_schema)

    def _resolve_booster_count(self, default_count: int, previous_model: Any) -> int:
        if not previous_model:
            return self.n_members or default_count
        booster_count = len(get_boosting_history(previous_model).iteration_counts)
        if self.n_members not in (None, booster_count):
            raise InputError(f"With warm_start=True, n_members must be {booster_count}, as in the first fit.")
        return booster_count

    def _resolve_fold_count(self, booster_count: int, previous_model: Any) -> int:
        if self.validation_fraction:
            return round(1 / self.validation_fraction)
        if previous_model and (fold_count := get_boosting_history(previous_model).fold_count):
            return fold_count
        return booster_count if booster_count > 3 else SMALL_ENSEMBLE_FOLD_COUNT

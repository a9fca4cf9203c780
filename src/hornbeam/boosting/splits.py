"""The validation splits of a gradient boosting ensemble."""

import numpy as np

from hornbeam.boosting.binned_dataset import MAX_BITSET_CATEGORIES
from hornbeam.boosting.config import BoostingConfig
from hornbeam.data.dataset import Dataset
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.model_selection.units import RowUnits


def requires_plan(dataset: Dataset, config: BoostingConfig) -> bool:
    """Return whether rows are assigned to folds, for early stopping or for target encodings."""
    return bool(config.fold_count or (dataset.category_counts > MAX_BITSET_CATEGORIES).any())


def plan_splits(dataset: Dataset, config: BoostingConfig) -> ValidationPlan | None:
    """Return the plan for a fit on one machine. With fewer boosters than index pairs, the last pairs are used."""
    if isinstance(config.cv, list):
        pairs = config.cv[-len(config.booster_configs) :]
        return ValidationPlan.from_dataset(dataset, pairs, len(pairs), len(pairs), config.seed)
    return plan_folds(RowSummary.from_dataset(dataset), config) if requires_plan(dataset, config) else None


def plan_folds(summary: RowSummary, config: BoostingConfig) -> ValidationPlan:
    """Return a plan with a split for each booster or fold, or with none if no training row is held out."""
    assert not isinstance(config.cv, list)
    if not config.fold_count:
        no_roles = np.empty((0, len(summary.targets)), np.uint8)
        return ValidationPlan(RowUnits.from_summary(summary), no_roles, requires_refit=False)
    split_count = min(len(config.booster_configs), config.fold_count)
    return ValidationPlan.from_summary(summary, config.cv, config.fold_count, split_count, config.seed)

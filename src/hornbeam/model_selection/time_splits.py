"""Splits of time-ordered rows, which train on earlier rows and validate on a later period."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.model_selection.roles import TRAINING, UNUSED, VALIDATION
from hornbeam.model_selection.units import RowUnits

MIN_TRAINING_PERIOD = 0.5  # the fraction of the rows that precede every validation period
MAX_PURGED_FRACTION = 0.5  # of the training rows, that may be unused because their group is in the validation period
GROUP_FOLD_COUNT = 5


def split_by_time(units: RowUnits, fold_count: int, split_count: int, seed: int) -> NDArray[np.uint8]:
    """Return the roles for periods of 1 / `fold_count` of the rows, which overlap if the later half is too short."""
    time_fractions = units.time_fractions
    assert time_fractions is not None
    length = 1 / fold_count
    step = min(length, (1 - MIN_TRAINING_PERIOD - length) / max(split_count - 1, 1))
    boundaries = np.append(np.unique(time_fractions), 1.0)  # rows with equal times stay together
    roles = np.full((split_count, len(time_fractions)), UNUSED, np.uint8)
    for index in range(split_count):
        start = 1 + np.abs(boundaries[1:-1] - (1 - index * step - length)).argmin()
        end = start + 1 + np.abs(boundaries[start + 1 :] - (1 - index * step)).argmin()
        roles[index, time_fractions < boundaries[end]] = VALIDATION
        roles[index, time_fractions < boundaries[start]] = TRAINING
        if units.has_groups:
            _separate_groups(roles[index], units, index, seed)
    return roles


def _separate_groups(roles: NDArray[np.uint8], units: RowUnits, split_index: int, seed: int) -> None:
    """Stop training on the groups of the validation period. If they are long, validate on only one fold of them."""
    is_training, is_validation = roles == TRAINING, roles == VALIDATION
    is_held_out = np.isin(units.indices, units.indices[is_validation])
    if (is_held_out & is_training).sum() > MAX_PURGED_FRACTION * is_training.sum():
        folds = units.assign_folds(GROUP_FOLD_COUNT, seed)
        candidate_folds = np.unique(folds[is_validation])
        is_held_out &= folds == candidate_folds[split_index % len(candidate_folds)]
    roles[np.where(is_held_out, is_training, is_validation)] = UNUSED

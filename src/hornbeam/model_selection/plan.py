"""Train/validation splits, from the default folds, from the time order or from the user's indices."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.exceptions import InputError
from hornbeam.model_selection.roles import TRAINING, UNUSED, VALIDATION
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.model_selection.time_splits import split_by_time
from hornbeam.model_selection.units import RowUnits
from hornbeam.runtime.random import derive_seed

type IndexPairs = list[tuple[NDArray[np.intp], NDArray[np.intp]]]


@dataclass(frozen=True)
class ValidationPlan:
    """The role of each row of positive weight in each split."""

    units: RowUnits
    roles: NDArray[np.uint8]  # shape (split_count, row_count)
    # Whether some rows are left out of training by design, so that the final model needs a fit on all rows.
    requires_refit: bool

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, cv: int | IndexPairs | None, fold_count: int, split_count: int, seed: int
    ) -> ValidationPlan:
        """Plan the splits that `cv` asks for, or else `split_count` of `fold_count` folds.

        A count in `cv` replaces `fold_count` and the time order. The indices of its pairs refer to all rows of
        `dataset`, whatever their weights.
        """
        summary = RowSummary.from_dataset(dataset)
        if isinstance(cv, list):
            roles = _convert_index_pairs(cv, dataset.row_count)[:, dataset.get_weighted_rows()]
            return cls.from_roles(RowUnits.from_summary(summary).ignore_time(), roles)
        return cls.from_summary(summary, cv, fold_count, split_count, seed)

    @classmethod
    def from_summary(
        cls,
        summary: RowSummary,
        cv: int | None,
        fold_count: int,
        split_count: int,
        seed: int,
        times: NDArray[np.float64] | None = None,
    ) -> ValidationPlan:
        """Plan up to `split_count` splits that each validate on about one of `cv`, or else `fold_count`, folds.

        There are fewer if there are fewer units. Without `cv`, time-ordered rows are validated on their latest
        periods, the last one first. A split may have no validation rows unless `cv` or groups were passed.
        """
        units = RowUnits.from_summary(summary, times)
        if units.has_groups and units.unit_count < 2:
            raise InputError("groups has one distinct value; validation requires at least 2.")
        if cv is not None:
            if cv > units.unit_count:
                noun = "groups" if units.has_groups else "distinct rows"
                raise InputError(f"cv={cv} would leave a fold empty: there are only {units.unit_count} {noun}.")
            units, fold_count = units.ignore_time(), cv
        if units.time_fractions is not None:
            roles = split_by_time(units, fold_count, split_count, derive_seed(seed))
            if (is_usable := _has_both_sides(roles)).any():  # separating groups can empty a side
                return cls(units, roles[is_usable], requires_refit=True)
            units = units.ignore_time()
        fold_count = max(min(fold_count, units.unit_count), 2)
        folds = units.assign_folds(fold_count, derive_seed(seed))
        can_validate = ~_find_training_only_rows(summary, units, folds, fold_count)
        is_validation = (folds == np.arange(min(split_count, fold_count))[:, None]) & can_validate
        if (cv or units.has_groups) and not is_validation.any():
            name = "groups" if units.has_groups else f"cv={cv}"
            raise InputError(f"{name} leaves no rows for validation, since each class lies within one fold.")
        return cls(units, is_validation.astype(np.uint8) + TRAINING, requires_refit=False)

    @classmethod
    def from_roles(cls, units: RowUnits, roles: NDArray[np.uint8]) -> ValidationPlan:
        """Check the user's `roles`. A copy of a row takes the role of its original.

        A split that this leaves with an empty side, such as a fold of appended copies, is dropped if another remains.
        """
        if units.is_copy is not None:
            unit_roles = np.empty((len(roles), units.unit_count), np.uint8)
            unit_roles[:, units.indices[~units.is_copy]] = roles[:, ~units.is_copy]
            is_emptied = _has_both_sides(roles) & ~_has_both_sides(unit_roles)
            roles = (unit_roles if is_emptied.all() else unit_roles[~is_emptied])[:, units.indices]
        for index, split_roles in enumerate(roles):
            training_units, validation_units = (units.indices[split_roles == role] for role in (TRAINING, VALIDATION))
            if not (len(training_units) and len(validation_units)):
                raise InputError(
                    f"Split {index} of cv has no {'validation' if len(training_units) else 'training'} rows, apart "
                    "from rows of weight 0 and copies of other rows."
                )
            if units.has_groups and np.isin(validation_units, training_units).any():
                raise InputError(
                    f"Split {index} of cv has rows of one of the groups on both sides. Use a splitter such as "
                    "GroupKFold, or a fold count."
                )
        return cls(units, roles, requires_refit=not (roles == TRAINING).any(axis=0).all())

    def select_rows(self, rows: slice) -> ValidationPlan:
        return ValidationPlan(self.units.select_rows(rows), self.roles[:, rows], self.requires_refit)

    def iterate_splits(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Yield the training and validation indices, among the rows of positive weight, of each split that has both."""
        for split_roles in self.roles[_has_both_sides(self.roles)]:
            yield np.flatnonzero(split_roles == TRAINING), np.flatnonzero(split_roles == VALIDATION)


def _has_both_sides(roles: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return, per split, whether it has both training and validation rows."""
    return (roles == TRAINING).any(axis=1) & (roles == VALIDATION).any(axis=1)


def _find_training_only_rows(
    summary: RowSummary, units: RowUnits, folds: NDArray[np.uint8], fold_count: int
) -> NDArray[np.bool_]:
    """Return the mask of the rows whose unit must never be held out.

    Those are the units of a class that lies within one fold, which would then be missing from training, and a row that
    with its copies outweighs a fold, which would alone determine the score.
    """
    is_training_only = np.zeros(units.unit_count, bool)
    if summary.class_count:
        has_class = np.zeros((summary.class_count, fold_count), bool)
        has_class[summary.targets, folds] = True
        is_training_only[units.indices[(has_class.sum(axis=1) == 1)[summary.targets]]] = True
    if not units.has_groups and (summary.weights is not None or units.is_copy is not None):
        weights = np.bincount(units.indices, summary.weights)
        is_training_only |= weights > weights.sum() * max(1 / fold_count, 2 / units.unit_count)
    return is_training_only[units.indices]


def _convert_index_pairs(pairs: IndexPairs, row_count: int) -> NDArray[np.uint8]:
    """Return the roles of `row_count` rows in the splits `pairs`."""
    roles = np.full((len(pairs), row_count), UNUSED, np.uint8)
    for index, (training_rows, validation_rows) in enumerate(pairs):
        rows = np.append(training_rows, validation_rows)
        if len(invalid_rows := rows[(rows < 0) | (rows >= row_count)]):
            raise InputError(f"Split {index} of cv has the index {invalid_rows[0]}; expected 0 to {row_count - 1}.")
        roles[index, training_rows] = TRAINING
        if roles[index, validation_rows].any():
            raise InputError(f"Split {index} of cv has rows that are both training and validation rows.")
        roles[index, validation_rows] = VALIDATION
    return roles

"""Access to the base estimators of a fitted ensemble, and validation of warm starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import normalize_unicode
from hornbeam.data.dataset import Dataset
from hornbeam.data.labels import find_class_indices
from hornbeam.estimators.base import Estimator
from hornbeam.estimators.external import ExternalEnsemble
from hornbeam.estimators.persistence import create_estimator
from hornbeam.exceptions import InputError
from hornbeam.model.model import Model
from hornbeam.model.ordered_splits import convert_to_training_splits
from hornbeam.training.bagging import restore_training_data


class LazyEstimators(Sequence):
    """A read-only sequence of an ensemble's trees as fitted estimators.

    Each tree is unpacked on access, because unpacking all of them would take several times the ensemble's memory.
    """

    def __init__(self, model: Model, columns: Sequence[np.ndarray] | None = None) -> None:
        self._model, self._columns = model, columns

    def __len__(self) -> int:
        return len(self._model.trees)

    def __getitem__(self, index: Any) -> Any:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return [self[tree_index] for tree_index in selection]
        ensemble = self._model
        model = (
            ensemble.extract_tree_model(selection)
            if self._columns is None
            else _extract_tree_model(ensemble, selection, self._columns[selection])
        )
        return create_estimator(model.estimator_name, model.parameters)._set_model(model)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a list, which names no internal class."""
        return list, (self[:],)

    def __repr__(self) -> str:
        return f"<{len(self):,} fitted trees>"


class BaseEnsemble(Estimator):
    """Base class of ensembles whose base estimators all have the same class and parameters."""

    def _get_base_estimator(self) -> Any:
        """Return the unfitted base estimator."""
        raise NotImplementedError

    def _serialize_tree_parameters(self) -> dict[str, Any]:
        return self._get_base_estimator()._serialize_parameters()

    def _get_estimator_columns(self) -> Sequence[np.ndarray] | None:
        """Return the column indices of each base estimator, or None if all of them use every column."""
        return None

    @property
    def estimator_(self) -> Any:
        """estimator : The unfitted base estimator from which the ensemble is built."""
        check_is_fitted(self)
        return self._get_base_estimator()

    @property
    def estimators_(self) -> Sequence[Any]:
        """sequence of estimators : The fitted base estimators."""
        model = self._fitted_model
        return (
            model.estimators
            if isinstance(model, ExternalEnsemble)
            else LazyEstimators(model, self._get_estimator_columns())
        )


def _extract_tree_model(ensemble: Model, index: int, columns: np.ndarray) -> Model:
    """Return tree `index` of `ensemble` as a model over its sampled `columns`.

    Parameters that refer to columns are remapped to that subset, so that the tree can be refitted on it.
    """
    column_count = len(ensemble.schema.columns)
    if len(columns) < column_count:
        tree = ensemble.trees.unpack_tree(index)
        if not np.isin(
            ensemble.derived_features.build_column_mapping(column_count)[tree.column[tree.split_nodes]], columns
        ).all():
            raise InputError(f"Invalid model: tree {index} splits on a column that is not among its sampled columns.")
    model = ensemble.extract_tree_model(index, columns)
    parameters = dict(model.parameters)
    monotonic_cst = model.parameters["monotonic_cst"]
    if any(source.get("categorical_features") is not None for source in (ensemble.parameters, parameters)):
        parameters["categorical_features"] = [
            column.column_type == ColumnType.CATEGORY for column in model.schema.columns
        ]
    if monotonic_cst is not None and len(columns) < column_count:
        constraints = monotonic_cst.items() if isinstance(monotonic_cst, Mapping) else enumerate(monotonic_cst)
        sign_by_name = {
            normalize_unicode(key) if isinstance(key, str) else ensemble.schema.names[key]: sign
            for key, sign in constraints
        }
        parameters["monotonic_cst"] = [sign_by_name.get(name, 0) for name in model.schema.names]
    return replace(model, parameters=parameters)


def get_warm_start_model(estimator: Any, dataset: Dataset) -> Any:
    """Return the fitted model that a warm start extends, or None if the fit is not a warm start.

    Raise `InputError` if `n_estimators` has decreased, or if the columns or target of `dataset` do not match the
    model.
    """
    if not (estimator.warm_start and Estimator.__sklearn_is_fitted__(estimator)):
        return None
    previous_model = estimator._fitted_model
    boosting = previous_model.training_metadata.boosting
    fitted_count = max(boosting.iteration_counts) if boosting else len(previous_model.aggregation.tree_weights)
    if estimator.n_estimators is not None and estimator.n_estimators < fitted_count:
        raise InputError(
            f"With warm_start=True, n_estimators must be at least the {fitted_count:,} already fitted, not "
            f"{estimator.n_estimators}."
        )
    if isinstance(previous_model, Model) and previous_model.schema.names == dataset.schema.names:
        previous_model = restore_training_data(previous_model, dataset)
    column_lists = [
        [replace(column, resolution=float(column.is_ordered)) for column in source.schema.columns]
        for source in (previous_model, dataset)
    ]
    if column_lists[0] != column_lists[1]:
        raise InputError("With warm_start=True, X must have the same columns and categories as in the first fit.")
    classes = previous_model.target_schema.classes
    class_indices = find_class_indices(classes, dataset.target_schema.classes)
    has_other_classes = not np.array_equal(class_indices, np.arange(len(classes)))
    if dataset.output_count != previous_model.output_count or has_other_classes:
        raise InputError(
            "With warm_start=True, the target y must have the same classes or columns as in the first fit."
        )
    return convert_to_training_splits(previous_model) if isinstance(previous_model, Model) else previous_model

"""Saving and loading of fitted estimators."""

import os
from typing import Any

import numpy as np

import hornbeam
from hornbeam.estimators.base import Classifier, Estimator
from hornbeam.estimators.single_tree import BaseSingleTree
from hornbeam.exceptions import InputError
from hornbeam.files.model_file import read_model, write_model
from hornbeam.model.model import get_model
from hornbeam.model.redaction import redact_model


def save(model: Estimator, path: str | os.PathLike[str], include_row_data: bool = False) -> None:
    """Save a fitted estimator to a `.hbm` model file.

    The write is atomic: if it fails, an existing file at `path` is left unchanged.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    path : str or path-like
        Path of the file to write.
    include_row_data : bool, default=False
        Whether to also write what the estimator keeps per training row, such as out-of-bag predictions and row hashes,
        and the categories that prediction does not need.
    """
    if not isinstance(include_row_data, bool | np.bool_):
        raise InputError(f"include_row_data must be True or False, not {include_row_data!r}.")
    write_model(get_model(model) if include_row_data else redact_model(get_model(model)), path)


def load(path: str | os.PathLike[str]) -> Estimator:
    """Load a fitted estimator from a `.hbm` model file.

    The file contains only data, so loading does not execute code from it.

    Parameters
    ----------
    path : str or path-like
        Path of a file written by `save` or by `hornbeam fit`.

    Returns
    -------
    estimator : estimator
        The fitted estimator, of the class that was saved.

    Raises
    ------
    InputError
        If the file is not a valid model file.
    """
    model = read_model(path)
    try:
        estimator = create_estimator(model.estimator_name, model.parameters)
        if isinstance(estimator, Classifier) != model.target_schema.is_classification:
            raise ValueError(f"the target type does not match estimator {model.estimator_name!r}.")
        if isinstance(estimator, BaseSingleTree) != (
            model.aggregation is None or model.training_metadata.trial_sizes is not None
        ):
            raise ValueError(f"the tree aggregation does not match estimator {model.estimator_name!r}.")
        if (tree_parameters := model.training_metadata.tree_parameters) is not None:
            task_suffix = "Classifier" if isinstance(estimator, Classifier) else "Regressor"
            tree_class_name = (
                model.estimator_name if isinstance(estimator, BaseSingleTree) else "DecisionTree" + task_suffix
            )
            create_estimator(tree_class_name, tree_parameters)
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(f"Invalid model file '{path}': {error}") from None
    return estimator._set_model(model)


def create_estimator(name: str, parameters: dict[str, Any]) -> Estimator:
    """Create and validate an unfitted estimator from its class `name` and serialized `parameters`."""
    estimator_class = getattr(hornbeam, name) if name in hornbeam.__all__ else None
    if not (isinstance(estimator_class, type) and issubclass(estimator_class, Estimator)):
        raise ValueError(f"estimator {name!r} does not exist in this version of Hornbeam.")
    if base_estimator := parameters.get("estimator"):
        parameters = parameters | {
            "estimator": create_estimator(base_estimator["estimator"], base_estimator["parameters"])
        }
    # The constructor is faster than `set_params`, which inspects the signature on every call.
    estimator = estimator_class(**parameters)
    estimator._validate_parameters()
    return estimator

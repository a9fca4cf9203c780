"""Construction of an estimator from `--model` and the parameter options."""

import re
from typing import Any

import hornbeam
from hornbeam.cli.options import to_option_name
from hornbeam.data.task import Task
from hornbeam.estimators.parameters import ALL_MODELS, CLASS_NAME_PREFIXES, PARAMETERS
from hornbeam.exceptions import InputError

# The defaults that differ from the library's, by model type.
_DEFAULT_OVERRIDES: dict[str, dict[str, Any]] = {
    "tree": {"ccp_alpha": "cv"},
    "bagging": {"n_estimators": 100, "random_state": 0},
    "forest": {"random_state": 0},
    "extra-trees": {"bootstrap": True, "random_state": 0},
    "adaboost": {"random_state": 0},
    "boost": {"random_state": 0},
}


def get_model_types(task: Task) -> list[str]:
    """Return the model types that support `task`."""
    return [model_type for model_type in ALL_MODELS if _get_class_name(model_type, task) in hornbeam.__all__]


def _get_class_name(model_type: str, task: Task) -> str:
    return CLASS_NAME_PREFIXES[model_type] + ("Classifier" if task == Task.CLASSIFICATION else "Regressor")


def build_estimator(model_type: str, task: Task, parameters: dict[str, Any]) -> Any:
    """Return an unfitted estimator of `model_type` for `task`, with validated `parameters`.

    Bagging and AdaBoost pass the parameters that they lack to their base tree. Errors name the command-line option.
    """
    if model_type not in ALL_MODELS:
        raise InputError(f"--model must be one of {', '.join(ALL_MODELS)}, not {model_type!r}.")
    if model_type not in get_model_types(task):
        raise InputError(
            f"--model {model_type} supports only classification, but the target is numeric. "
            "Use --model tree for a regression tree, or --task classification to treat the numbers as classes."
        )
    estimator = getattr(hornbeam, _get_class_name(model_type, task))()
    estimator_parameters = estimator.get_params()
    base_tree = estimator._get_base_estimator() if "estimator" in estimator_parameters else None
    tree_parameters = {name: value for name, value in parameters.items() if name not in estimator_parameters}
    if unsupported := [name for name in tree_parameters if base_tree is None or name not in base_tree.get_params()]:
        raise InputError(f"{to_option_name(unsupported[0])} does not apply to --model {model_type} in {task}.")
    if base_tree is not None:
        parameters = {name: value for name, value in parameters.items() if name in estimator_parameters}
        parameters["estimator"] = base_tree.set_params(**tree_parameters)
    try:
        estimator.set_params(**_DEFAULT_OVERRIDES.get(model_type, {}) | parameters)._validate_parameters()
    except InputError as error:
        message = re.sub(rf"^({'|'.join(PARAMETERS)})\b", lambda match: to_option_name(match[0]), str(error))
        raise InputError(message) from None
    return estimator

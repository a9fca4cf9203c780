"""The table of estimator parameters, used by validation, the command-line options, the docstrings and the reference."""

import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.exceptions import InputError

MAX_ITERATIONS = 2**31 - 1


@dataclass(frozen=True)
class Constraint:
    """A set of valid values for a parameter, defined by the predicate `accepts`."""

    description: str
    accepts: Callable[[Any], bool]


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def accept_integers(low: int, high: float = np.inf) -> Constraint:
    """Return a constraint that accepts integers in [`low`, `high`]."""
    description = "an integer " + (f">= {low}" if high == np.inf else f"in [{low}, {high}]")
    return Constraint(description, lambda value: _is_integer(value) and low <= value <= high)


def accept_numbers(low: float, high: float = np.inf) -> Constraint:
    """Return a constraint that accepts finite real numbers in [`low`, `high`]."""
    description = "a number " + (f">= {low}" if high == np.inf else f"in [{low}, {high}]")
    return Constraint(description, lambda value: _is_number(value) and low <= value <= high and value < np.inf)


def accept_strings(*choices: str, listed_count: int | None = None) -> Constraint:
    """Return a constraint that accepts the strings `choices`. Its description lists `choices[:listed_count]`."""
    return Constraint(
        ", ".join(map(repr, choices[:listed_count])), lambda value: isinstance(value, str) and value in choices
    )


NONE = Constraint("None", lambda value: value is None)
FLOAT_FRACTION = Constraint(
    "a float in (0.0, 1.0]", lambda value: _is_number(value) and not _is_integer(value) and 0 < value <= 1
)
LIST = Constraint("a list", lambda value: not isinstance(value, str | Mapping) and np.asarray(value, object).ndim == 1)
DICT = Constraint("a dict", lambda value: isinstance(value, Mapping))
BOOLEAN = Constraint("True, False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE_FLOAT = Constraint(
    "a float > 0.0", lambda value: _is_number(value) and not _is_integer(value) and 0 < value < np.inf
)
ESTIMATOR = Constraint(
    "an estimator", lambda value: hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)
)
POSITIVE_NUMBER = Constraint("a number > 0", lambda value: _is_number(value) and 0 < value < np.inf)
OPEN_UNIT_INTERVAL = Constraint("a number in (0, 1)", lambda value: _is_number(value) and 0 < value < 1)
CALLABLE = Constraint("a callable", callable)
UNSTORED_VALUE = "own"  # what a model file holds in place of a parameter that is not data, such as a function
SPLITS = Constraint(
    "a splitter, (train, validation) index pairs",
    lambda value: (
        value == UNSTORED_VALUE
        if isinstance(value, str)
        else not isinstance(value, type) and (hasattr(value, "split") or isinstance(value, Iterable))
    ),
)
CLASS_WEIGHT_CONSTRAINTS = (DICT, accept_strings("balanced"), NONE)
# Duplicated here so that the command-line help need not import Numba. Estimators validate against the defining tables.
_CRITERIA = accept_strings("gini", "entropy", "log_loss", "squared_error", "absolute_error", "poisson")
_BOOSTING_LOSSES = accept_strings(
    "log_loss", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma"
)
_ADABOOST_LOSSES = accept_strings("linear", "square", "exponential")


def format_constraints(constraints: Iterable[Constraint]) -> str:
    """Format the values that satisfy any of `constraints`, such as "an integer >= 1 or None"."""
    *others, last = (constraint.description for constraint in constraints)
    return f"{', '.join(others)} or {last}" if others else last


# Per model type, which is a value of `hornbeam fit --model`: its class names without "Classifier" or "Regressor".
CLASS_NAME_PREFIXES = {
    "tree": "DecisionTree",
    "id3": "ID3",
    "c45": "C45",
    "c50": "C50",
    "bagging": "Bagging",
    "forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "adaboost": "AdaBoost",
    "boost": "GradientBoosting",
}
ModelTypes = tuple[str, ...]
ALL_MODELS = tuple(CLASS_NAME_PREFIXES)
FORESTS = ("forest", "extra-trees")
CART_MODELS = ("tree", *FORESTS)
BAGGED_MODELS = ("bagging", *FORESTS)
BOOSTED_MODELS = ("adaboost", "boost")
ENSEMBLES = (*BAGGED_MODELS, *BOOSTED_MODELS)
QUINLAN_MODELS = ("id3", "c45", "c50")


@dataclass(frozen=True)
class Parameter:
    """The description and constraints of a parameter. A value is valid if it satisfies any one constraint."""

    description: str  # the part that holds for all of `model_types`; may be empty
    constraints: tuple[Constraint, ...]
    model_types: ModelTypes  # those whose classifier or regressor has the parameter
    model_descriptions: Mapping[ModelTypes, str] = field(default_factory=dict)  # the parts that hold for some only
    is_cli_option: bool = True  # whether `hornbeam fit` exposes the parameter as an option

    def describe(self, model_type: str) -> str:
        """Return the description for `model_type`, without the parts that hold for other model types only."""
        parts = (text for model_types, text in self.model_descriptions.items() if model_type in model_types)
        return " ".join([self.description, *parts]).lstrip()


PARAMETERS = {
    "criterion": Parameter("Impurity measure used to evaluate splits.", (_CRITERIA,), (*CART_MODELS, "id3")),
    "splitter": Parameter(
        "Split strategy: 'best' searches for each feature's best threshold; 'random' draws one at random.",
        (accept_strings("best", "random"),),
        ("tree", "boost"),
    ),
    "max_depth": Parameter(
        "Maximum depth of a tree.", (accept_integers(1), NONE), (*CART_MODELS, *QUINLAN_MODELS, "boost")
    ),
    "min_samples_split": Parameter(
        "Minimum number of rows required to split a node. A float is a fraction of the training rows.",
        (accept_integers(2), FLOAT_FRACTION),
        (*CART_MODELS, "id3"),
    ),
    "min_samples_leaf": Parameter(
        "",
        (accept_integers(1), FLOAT_FRACTION),
        (*CART_MODELS, *QUINLAN_MODELS, "boost"),
        {
            (*CART_MODELS, "id3"): "Minimum number of rows in a leaf. A float is a fraction of the training rows.",
            ("c45", "c50"): "Minimum number of rows that at least two branches of a split must have.",
            ("boost",): "Minimum number of sampled rows in a leaf, regardless of their weights.",
        },
    ),
    "min_weight_fraction_leaf": Parameter(
        "Minimum fraction of the total sample weight in a leaf.", (accept_numbers(0, 0.5),), CART_MODELS
    ),
    "max_features": Parameter(
        "Number of features to sample. A float is a fraction of the features.",
        (accept_integers(1), FLOAT_FRACTION, accept_strings("sqrt", "log2"), NONE),
        (*CART_MODELS, "bagging", "boost"),
        {
            CART_MODELS: "They are sampled for each split.",
            ("bagging",): "They are sampled once for each base estimator.",
            ("boost",): "They are sampled for each split, or for each level of a symmetric tree.",
        },
    ),
    "max_leaf_nodes": Parameter(
        "Maximum number of leaves in a tree. Splits are made in best-first order.",
        (accept_integers(2), NONE),
        (*CART_MODELS, "id3", "boost"),
    ),
    "min_impurity_decrease": Parameter(
        "Minimum weighted impurity decrease required to split a node.", (accept_numbers(0),), CART_MODELS
    ),
    "ccp_alpha": Parameter(
        "Complexity parameter (penalty per leaf) for minimal cost-complexity pruning. Larger values prune more.",
        (accept_numbers(0), accept_strings("cv")),
        CART_MODELS,
        {("tree",): "'cv' selects it by cross-validation, with 5 splits unless cv is set."},
    ),
    "class_weight": Parameter(
        "Class weights, multiplied with the sample weights. 'balanced' gives every class the same total weight.",
        (DICT, accept_strings("balanced", "balanced_subsample"), NONE),
        ("tree", "c45", "c50", *BAGGED_MODELS, "boost"),
        {FORESTS: "'balanced_subsample' does so within each tree's bootstrap sample."},
    ),
    "monotonic_cst": Parameter(
        "Monotonic constraint per feature, as a list or as a dict keyed by feature name: 1 for "
        "increasing, -1 for decreasing, 0 for no constraint. A categorical feature must be ordered.",
        (LIST, DICT, NONE),
        (*CART_MODELS, "boost"),
    ),
    "n_estimators": Parameter(
        "",
        (accept_integers(1),),
        ENSEMBLES,
        {BAGGED_MODELS: "Number of base estimators.", BOOSTED_MODELS: "Maximum number of boosting iterations."},
    ),
    "estimator": Parameter(
        "Base estimator that is cloned to build the ensemble. None uses a Hornbeam decision tree.",
        (ESTIMATOR, NONE),
        ("bagging", "adaboost"),
        is_cli_option=False,
    ),
    "bootstrap": Parameter(
        "Whether the rows of each base estimator are sampled with replacement.", (BOOLEAN,), BAGGED_MODELS
    ),
    "max_samples": Parameter(
        "Number of rows sampled for each base estimator. A float is a multiple of the number of training "
        "rows, and None is equivalent to 1.0.",
        (accept_integers(1), POSITIVE_FLOAT, NONE),
        BAGGED_MODELS,
    ),
    "bootstrap_features": Parameter(
        "Whether the features of each base estimator are sampled with replacement.", (BOOLEAN,), ("bagging",)
    ),
    "max_bins": Parameter(
        "Maximum number of bins per numeric feature.",
        (accept_integers(2, 255), NONE),
        ("id3", *BAGGED_MODELS, "boost"),
        {
            ("id3",): "A split has one branch per bin.",
            BAGGED_MODELS: "None disables binning and searches every distinct value.",
        },
    ),
    "voting": Parameter(
        "Voting rule of a classifier: 'soft' averages the predicted probabilities; 'hard' counts one vote per base "
        "estimator.",
        (accept_strings("soft", "hard"),),
        BAGGED_MODELS,
    ),
    "oob_score": Parameter(
        "Whether to compute out-of-bag predictions and their score (accuracy or R²). A callable "
        "metric(y_true, y_pred) replaces the default metric.",
        (BOOLEAN, CALLABLE),
        BAGGED_MODELS,
        is_cli_option=False,
    ),
    "loss": Parameter(
        "",
        (_BOOSTING_LOSSES, _ADABOOST_LOSSES),
        BOOSTED_MODELS,
        {
            ("adaboost",): "Function that converts a regressor's relative errors to losses for the weight update: "
            "'linear', 'square' or 'exponential'.",
            ("boost",): "Loss function to minimize. In Python, it can be a callable that takes the target and the raw "
            "scores, and returns the gradients and Hessians.",
        },
    ),
    "alpha": Parameter(
        "Quantile level of the quantile loss; for the Huber loss, the fraction of residuals in the quadratic region.",
        (OPEN_UNIT_INTERVAL,),
        ("boost",),
    ),
    "quantile": Parameter(
        "Quantile level of the quantile loss, as an alternative to alpha.", (OPEN_UNIT_INTERVAL, NONE), ("boost",)
    ),
    "learning_rate": Parameter(
        "Shrinkage factor applied to the contribution of each boosting iteration.",
        (POSITIVE_NUMBER, NONE),
        BOOSTED_MODELS,
    ),
    "grow_policy": Parameter(
        "Tree growth policy: 'leafwise' splits the leaf with the highest gain; 'depthwise' splits level "
        "by level; 'symmetric' uses one split condition per level.",
        (accept_strings("leafwise", "depthwise", "symmetric"), NONE),
        ("boost",),
    ),
    "l2_regularization": Parameter(
        "L2 penalty on leaf values. It is added to each leaf's Hessian sum, so small leaves shrink most.",
        (accept_numbers(0), NONE),
        ("boost",),
    ),
    "subsample": Parameter(
        "Fraction of the rows sampled to fit each tree.",
        (Constraint("a number in (0, 1]", lambda value: _is_number(value) and 0 < value <= 1), NONE),
        ("boost",),
    ),
    "sampling": Parameter(
        "Row sampling method: 'uniform', or 'goss' for gradient-based one-side sampling, which keeps the "
        "rows with the largest gradients.",
        (accept_strings("uniform", "goss"),),
        ("boost",),
    ),
    "early_stopping": Parameter(
        "Whether to stop training when the validation metric stops improving. 'auto' enables early "
        "stopping for 40 or more rows.",
        (BOOLEAN, accept_strings("auto")),
        ("boost",),
    ),
    "n_iter_no_change": Parameter(
        "Number of iterations without an improvement in the validation metric after which training stops.",
        (accept_integers(1), NONE),
        ("boost",),
    ),
    "validation_fraction": Parameter(
        "Fraction of the rows that each booster holds out for early stopping, rounded to 1/k for an integer k.",
        (accept_numbers(0.004, 0.5), NONE),
        ("boost",),
    ),
    "cv": Parameter(
        "Splits for the internal validation. None uses stratified folds, or the latest periods if the rows are ordered "
        "by a date column.",
        (accept_integers(2, 250), SPLITS, NONE),
        ("tree", "boost"),
        {("tree",): "It requires ccp_alpha='cv'.", ("boost",): "Each booster stops early on one split."},
        is_cli_option=False,
    ),
    "scoring": Parameter(
        "Metric for early stopping: 'loss', the name of a scikit-learn scorer, or a result of make_scorer.",
        (Constraint("a string", lambda value: isinstance(value, str)), CALLABLE),
        ("boost",),
        is_cli_option=False,
    ),
    "n_members": Parameter(
        "Number of boosters to average. With early stopping, each holds out a different validation fold.",
        (accept_integers(1, 250), NONE),
        ("boost",),
    ),
    "confidence": Parameter(
        "Confidence factor for error-based pruning. Smaller values prune more; None disables pruning.",
        (Constraint("a number in (0, 0.5]", lambda value: _is_number(value) and 0 < value <= 0.5), NONE),
        ("c45", "c50"),
    ),
    "prune": Parameter("Whether to apply error-based pruning after the tree is grown.", (BOOLEAN,), ("c45", "c50")),
    "group_categories": Parameter(
        "Whether to merge categories with similar class distributions into one branch.", (BOOLEAN,), ("c50",)
    ),
    "trials": Parameter("Maximum number of boosting iterations. 1 disables boosting.", (accept_integers(1),), ("c50",)),
    "rules": Parameter("Whether to convert each tree to a simplified rule set.", (BOOLEAN,), ("c50",)),
    "winnow": Parameter(
        "Whether to drop the features that do not improve the cross-validated score before training.",
        (BOOLEAN,),
        ("c50",),
    ),
    "costs": Parameter(
        "Misclassification costs: a dict keyed by (true class, predicted class), or a matrix with one "
        "row per true class and one column per predicted class.",
        (DICT, Constraint("a matrix", lambda value: np.asarray(value, object).ndim == 2), NONE),
        ("c50",),
    ),
    "warm_start": Parameter(
        "Whether fit keeps the existing base estimators and adds more, instead of starting again.",
        (BOOLEAN,),
        (*BAGGED_MODELS, "boost"),
        is_cli_option=False,
    ),
    "verbose": Parameter(
        "Verbosity level. A value above 0 shows a progress bar during fit.",
        (accept_integers(0), BOOLEAN),
        ENSEMBLES,
        is_cli_option=False,
    ),
    "categorical_features": Parameter(
        "Features to treat as categorical in addition to string and categorical columns, as names, "
        "indices or a boolean mask.",
        (LIST, accept_strings("from_dtype"), NONE),
        ALL_MODELS,
        is_cli_option=False,
    ),
    "random_state": Parameter(
        "Seed for random sampling and for breaking ties between splits. With None, a fit that samples "
        "nothing breaks ties by feature order.",
        (accept_integers(0), Constraint("a RandomState", lambda value: isinstance(value, np.random.RandomState)), NONE),
        ALL_MODELS,
    ),
    "n_jobs": Parameter(
        "Number of threads, at most one per available core. None or -1 uses all of them; -2 uses all but one.",
        (Constraint("a nonzero integer", lambda value: _is_integer(value) and value != 0), NONE),
        ALL_MODELS,
    ),
}


def get_model_type(estimator_class: type) -> str:
    """Return the model type of the public `estimator_class`, such as "forest" for `RandomForestRegressor`."""
    return next(name for name, prefix in CLASS_NAME_PREFIXES.items() if estimator_class.__name__.startswith(prefix))


def check_integer_limits(values: Mapping[str, Any]) -> None:
    """Raise `InputError` for an integer in `values` that would overflow in training. A saved model may hold one."""
    for name, value in values.items():
        limit = MAX_ITERATIONS if name in ("n_estimators", "trials") else sys.float_info.max
        if _is_integer(value) and abs(int(value)) > limit:
            raise InputError(f"{name} is too large in magnitude; the limit is {limit:,}.")


def validate_parameters(values: Mapping[str, Any], overrides: Mapping[str, tuple[Constraint, ...]]) -> None:
    """Raise `InputError` for the first invalid parameter in `values`.

    `overrides` maps parameter names to estimator-specific constraints that replace those in `PARAMETERS`.
    """
    for name, value in values.items():
        constraints = overrides.get(name) or PARAMETERS[name].constraints
        if not any(constraint.accepts(value) for constraint in constraints):
            raise InputError(f"{name} must be {format_constraints(constraints)}, not {value!r}.")

"""Detection of a shift in the target's distribution between the training rows and the evaluation rows.

A model stores no training targets, but its base score, or the roots of its trees, are their weighted class frequencies,
mean or median.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.targets import resolve_class_weight_mapping
from hornbeam.model.model import Model
from hornbeam.reporting.charts import format_percent, select_formatter
from hornbeam.reporting.evaluation_data import EvaluationData, get_training_row_count

MIN_ROWS = 20
MIN_Z_SCORE = 3.5  # high, since every class or target is tested
MIN_RATE_DIFFERENCE, MIN_RATE_RATIO = 0.05, 1.25
MIN_STANDARDIZED_DIFFERENCE = 0.2
MAX_ROOT_COUNT = 10
_MEAN_LOSSES = ("squared_error", "friedman_mse", "poisson", "gamma")
_MEDIAN_LOSSES = ("absolute_error", "huber")


def describe_target_shift(data: EvaluationData) -> str | None:
    """Return a sentence on a class rate or a target that clearly differs from training, or None if none does."""
    if len(data) < MIN_ROWS or (training_values := _estimate_root_values(data.model)) is None:
        return None
    # The variance of a difference between the two means, per unit of one row's variance. The root of a bootstrap
    # sample varies up to twice as much as the training rows' mean.
    variance_factor = 1 / data.effective_row_count + 2 / max(get_training_row_count(data.model), 1)
    describe_shift = _describe_rate_shift if data.labels else _describe_location_shift
    return describe_shift(data, training_values, variance_factor)


def _estimate_root_values(model: Model) -> NDArray[np.float64] | None:
    """Return the prediction of `model` before any split, or None if it is not known."""
    if model.is_rule_set:
        return None
    aggregation = model.aggregation
    if aggregation is not None and aggregation.is_gradient_boosting:
        return aggregation.apply_inverse_link(aggregation.initialize_raw_scores(1))[0]
    # In AdaBoost and C5.0, only the first tree has the original weights.
    root_count = min(len(model.trees), MAX_ROOT_COUNT) if model.training_metadata.sampling else 1
    return np.mean([model.trees.unpack_tree(index).value[0] for index in range(root_count)], axis=0)


def _get_parameter(model: Model, name: str) -> object:
    """Return the parameter `name` of the estimator or, failing that, of its base estimator."""
    return model.parameters.get(name) or (model.training_metadata.tree_parameters or {}).get(name)


def _describe_rate_shift(data: EvaluationData, training_rates: NDArray, variance_factor: float) -> str | None:
    if class_weight := _get_parameter(data.model, "class_weight"):
        if not isinstance(class_weight, Mapping):  # "balanced" leaves no trace of the rates
            return None
        class_weights = resolve_class_weight_mapping(class_weight, data.model.target_schema.classes)
        if not class_weights.all():
            return None
        training_rates = training_rates / class_weights / (training_rates / class_weights).sum()
    rates = np.bincount(data.y_true, data.get_weights(), len(data.labels)) / data.get_weights().sum()
    training_rates = np.pad(training_rates, (0, len(rates) - len(training_rates))).clip(0, 1)
    differences = np.abs(rates - training_rates)
    variances = np.maximum(rates * (1 - rates), training_rates * (1 - training_rates))
    is_large = (differences >= MIN_RATE_DIFFERENCE) | (
        np.maximum(rates, training_rates) >= MIN_RATE_RATIO * np.minimum(rates, training_rates)
    )
    is_shifted = is_large & (differences > MIN_Z_SCORE * np.sqrt(variances * variance_factor))
    if not is_shifted.any():
        return None
    index = 1 if len(rates) == 2 else int(np.argmax(differences * is_shifted))
    return (
        f"The class rates have shifted: “{data.labels[index]}” is {format_percent(rates[index])} of these rows, but "
        f"was {format_percent(training_rates[index])} in training."
    )


def _describe_location_shift(data: EvaluationData, training_values: NDArray, variance_factor: float) -> str | None:
    is_boosted = data.model.aggregation is not None and data.model.aggregation.is_gradient_boosting
    loss = _get_parameter(data.model, "loss" if is_boosted else "criterion")
    means = np.average(data.y_true, axis=0, weights=data.weights)
    spreads = np.sqrt(np.average(np.square(data.y_true - means), axis=0, weights=data.weights))
    if loss in _MEAN_LOSSES:
        statistic, values = "mean", means
    elif loss in _MEDIAN_LOSSES:
        statistic = "median"
        values = np.quantile(data.y_true, 0.5, axis=0, method="inverted_cdf", weights=data.weights)
    else:
        return None
    differences = np.abs(values - training_values)
    min_differences = spreads * max(MIN_STANDARDIZED_DIFFERENCE, MIN_Z_SCORE * np.sqrt(variance_factor))
    is_shifted = (differences > min_differences) & ~np.isclose(values, training_values, rtol=1e-12, atol=0)
    if not is_shifted.any():
        return None
    index = int(np.argmax(is_shifted))
    format_value = select_formatter(np.array([values[index], training_values[index]]))
    return (
        f"The {statistic} of {data.target_names[index]} has shifted: it is {format_value(values[index])} in these "
        f"rows, but was {format_value(training_values[index])} in training."
    )

"""Validation of the training metadata of a loaded model, which the file stores under the key `findings`."""

from typing import Any

import numpy as np

from hornbeam.model.metadata import PruningCurve, RowSampling, TrainingMetadata
from hornbeam.model.model import Model

BAGGED_ESTIMATOR_PREFIXES = ("Bagging", "RandomForest", "ExtraTrees")
QUINLAN_ESTIMATORS = ("ID3Classifier", "C45Classifier", "C50Classifier")
MAX_SEED = (1 << 63) - 1


def require(condition: object, message: str) -> None:
    """Raise ValueError with `message` unless `condition` is true.

    `message` names the file's keys. It is evaluated even if the check passes, so it may interpolate only values that
    are cheap and safe to read from a corrupt model.
    """
    if not condition:
        raise ValueError(message)


def is_array(value: Any, dtype_kinds: str, *shape: int | None) -> bool:
    """Return whether `value` is an array with a `dtype.kind` in `dtype_kinds` and `shape` (None matches any length)."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in dtype_kinds or value.ndim != len(shape):
        return False
    return all(expected in (None, length) for expected, length in zip(shape, value.shape, strict=True))


def check_training_metadata(model: Model) -> None:
    """Raise ValueError if the training metadata of `model` is inconsistent with its estimator or its trees."""
    metadata, name = model.training_metadata, model.estimator_name
    is_c50 = name == "C50Classifier"
    is_bagged = name.startswith(BAGGED_ESTIMATOR_PREFIXES)
    require(
        is_c50 or (metadata.winnowed_columns is None and metadata.trial_sizes is None),
        "findings has winnowed or trial_sizes; expected them only for C50Classifier",
    )
    require(is_c50 or model.target_schema.costs is None, "costs is set; expected null except for C50Classifier")
    require(is_bagged or not metadata.sampling, "findings has a sampler; expected one only for forests and bagging")
    if model.aggregation is not None:
        require(_is_integer_in_range(metadata.row_count, 1), "findings.row_count is invalid; expected a positive int32")
    require(
        metadata.column_formats is None or _are_column_formats(metadata.column_formats),
        "findings.column_formats is invalid; expected a decimal, date_order or unit per column",
    )
    if metadata.pruning_curve:
        _check_pruning_curve(metadata.pruning_curve)
    if is_c50:
        _check_c50_metadata(model)
    elif name.startswith("DecisionTree"):
        require(
            isinstance(metadata.ccp_alpha, int | float) and metadata.ccp_alpha >= 0,
            "findings.ccp_alpha is invalid; expected a non-negative number",
        )
    elif is_bagged:
        _check_bagging_metadata(model)
    elif name.startswith(("AdaBoost", "GradientBoosting")):
        _check_boosting_metadata(model)


def _are_column_formats(formats: Any) -> bool:
    return isinstance(formats, dict) and all(
        isinstance(entry, dict)
        and entry.get("decimal") in (None, ".", ",")
        and entry.get("date_order") in (None, "day first", "month first", "year first")
        and isinstance(entry.get("unit", ""), str)
        for entry in formats.values()
    )


def _check_pruning_curve(curve: PruningCurve) -> None:
    count = len(curve.alphas)
    require(
        count
        and is_array(curve.alphas, "f", count)
        and is_array(curve.leaf_counts, "i", count)
        and is_array(curve.losses, "f", count),
        "findings.cv_alphas, cv_leaves or cv_losses is invalid; "
        "expected non-empty float, integer and float arrays of equal length",
    )


def _check_c50_metadata(model: Model) -> None:
    metadata = model.training_metadata
    winnowed, trial_sizes = metadata.winnowed_columns, metadata.trial_sizes
    column_count = len(model.schema.columns)
    require(
        winnowed is not None and is_array(winnowed, "i", None) and ((winnowed >= 0) & (winnowed < column_count)).all(),
        f"findings.winnowed is invalid; expected an array of column indices in [0, {column_count})",
    )
    require(
        (model.aggregation is None) == (trial_sizes is None),
        "only one of blend and findings.trial_sizes is set; expected both or neither",
    )
    require(
        bool(model.parameters["rules"]) == model.is_rule_set,
        "parameters.rules does not match blend.link; expected link='share' if and only if rules is true",
    )
    if trial_sizes is None:
        return
    require(isinstance(metadata.tree_parameters, dict), "findings.tree_parameters is invalid; expected a mapping")
    require(
        isinstance(trial_sizes, list) and all(_is_integer_in_range(size, 1) for size in trial_sizes),
        "findings.trial_sizes is invalid; expected a list of positive integers",
    )
    require(
        sum(trial_sizes) == len(model.trees) and (model.is_rule_set or max(trial_sizes) == 1),
        "findings.trial_sizes does not match trees; "
        "expected a sum equal to the tree count, and one tree per trial unless link='share'",
    )


def _check_boosting_metadata(model: Model) -> None:
    """Check the metadata of AdaBoost or gradient boosting."""
    metadata, aggregation, tree_count = model.training_metadata, model.aggregation, len(model.trees)
    if aggregation is None:
        raise ValueError("blend is null; expected one for boosting")
    require(
        model.target_schema.is_classification or model.output_count == 1,
        "trees.value has several columns; expected 1 for a boosted regressor",
    )
    if not aggregation.is_gradient_boosting:
        require(
            is_array(metadata.estimator_errors, "f", tree_count),
            f"findings.errors is invalid; expected a float array of length {tree_count}",
        )
        _check_tree_parameters(metadata)
        return
    if (history := metadata.boosting) is None:
        raise ValueError("findings.member_rounds is missing; expected it for gradient boosting")
    require(
        all(_is_integer_in_range(count, 1) for count in history.iteration_counts) and model.trees.output_count == 1,
        "findings.member_rounds or trees.value is invalid; expected positive iteration counts and 1 value per leaf",
    )
    require(
        sum(history.iteration_counts) * len(aggregation.base_score) == tree_count,
        f"findings.member_rounds does not match trees; expected sum(member_rounds) * len(blend.base) == {tree_count}",
    )
    curves = zip(history.loss_curves, history.iteration_counts, strict=True)
    require(
        all(is_array(curve, "f", None, 2) and len(curve) > iteration_count for curve, iteration_count in curves),
        "findings.curves is invalid; expected float arrays with 2 columns and more rows than member_rounds",
    )
    score_curves = (
        zip(history.score_curves, history.loss_curves, strict=True) if history.score_curves is not None else ()
    )
    require(
        all(is_array(scores, "f", len(losses)) for scores, losses in score_curves),
        "findings.score_curves is invalid; expected float arrays as long as those of findings.curves",
    )
    parameters = history.resolved_parameters
    require(
        parameters is None or [type(entry) for entry in parameters] == [dict] * len(history.iteration_counts),
        "findings.member_parameters is invalid; expected an object per entry of member_rounds",
    )
    # A warm start recomputes the fold assignment from these values.
    require(
        _is_integer_in_range(history.seed, 0, MAX_SEED) and _is_integer_in_range(history.fold_count, 0, 250),
        "findings.seed or findings.fold_count is invalid; expected a non-negative int64 and an integer in [0, 250]",
    )


def _is_integer_in_range(value: Any, minimum: int, maximum: int = (1 << 31) - 1) -> bool:
    return isinstance(value, int) and minimum <= value <= maximum


def _is_finite_non_negative(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < np.inf


def _check_tree_parameters(metadata: TrainingMetadata) -> None:
    require(
        metadata.tree_parameters and _is_finite_non_negative(metadata.tree_parameters["ccp_alpha"]),
        "findings.tree_parameters.ccp_alpha is invalid; expected a finite, non-negative number",
    )


def _check_bagging_metadata(model: Model) -> None:
    """Check the metadata of a forest or a bagged ensemble.

    Each tree's row and column samples are regenerated from it, the rows by a kernel without bounds checks.
    """
    metadata = model.training_metadata
    if (sampling := metadata.sampling) is None:
        raise ValueError("findings.sampler is missing; expected it for forests and bagging")
    _check_tree_parameters(metadata)
    require(
        _is_finite_non_negative(metadata.sampled_target_scale),
        "findings.draw_unit is invalid; expected a finite, non-negative number",
    )
    if out_of_bag := metadata.out_of_bag:
        require(
            is_array(out_of_bag.values, "f", None, model.output_count)
            and len(out_of_bag.values) in (0, metadata.row_count)
            and isinstance(out_of_bag.score, int | float),
            "findings.oob_values or findings.oob_score is invalid; "
            "expected a float array with one value per training row and output, or none, and a number",
        )
    if model.estimator_name.startswith("Bagging"):
        require(
            sampling.columns and _is_integer_in_range(sampling.columns.sample_count, 1, len(model.schema.columns)),
            "findings.column_draws is invalid; expected an integer from 1 to the column count",
        )
    for stage in sampling.stages:
        require(
            stage.estimator_indices.start <= stage.estimator_indices.stop,
            f"findings.earlier_stages has an invalid stage; expected ends that ascend to at most {len(model.trees)}",
        )
        _check_row_sampling(stage.rows)
    require(
        all(stage.rows.row_count == metadata.row_count for stage in sampling.current_stages),
        "sampler.row_count differs from findings.row_count; expected equal counts for the same checksum",
    )


def _check_row_sampling(rows: RowSampling) -> None:
    require(
        _is_integer_in_range(rows.row_count, 1)
        and _is_integer_in_range(rows.sample_count, 1)
        and isinstance(rows.with_replacement, bool),
        "sampler.row_count, draws or replaces is invalid; expected two positive integers and a boolean",
    )
    require(_is_integer_in_range(rows.seed, 0, MAX_SEED), "sampler.seed is invalid; expected a non-negative int64")
    if rows.probabilities is not None:
        _check_probabilities(rows, rows.probabilities)
    if rows.copies is not None:
        _check_copies(rows, rows.copies)


def _check_copies(rows: RowSampling, copies: np.ndarray) -> None:
    require(
        is_array(copies, "i", 2, None)
        and ((copies >= 0) & (copies < rows.row_count)).all()
        and (np.diff(copies[0]) > 0).all()
        and not np.isin(copies[1], copies[0]).any()
        and (rows.probabilities is None or rows.probabilities[copies].all()),
        "sampler.copies is invalid; expected an array of the ascending indices of copies and the indices of their "
        "originals, which are no copies, all of them rows with positive chances",
    )


def _check_probabilities(rows: RowSampling, probabilities: np.ndarray) -> None:
    require(
        probabilities.dtype == np.float64 and probabilities.shape == (rows.row_count,),
        f"sampler.chances is invalid; expected a float64 array of length {rows.row_count}",
    )
    # Sampling without replacement always keeps the class with the largest weight; otherwise it might not terminate.
    has_valid_maximum = 0 < probabilities.max() < np.inf if rows.with_replacement else probabilities.max() > 0.5
    require(
        probabilities.min() >= 0 and has_valid_maximum,
        "sampler.chances is out of range; expected non-negative values whose maximum is "
        "positive and finite with replacement, or above 0.5 without",
    )

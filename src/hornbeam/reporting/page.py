"""Rendering of the report: one offline HTML file, written for readers who do not program."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

import hornbeam
from hornbeam.estimators.base import Estimator
from hornbeam.exceptions import InputError, suppress_unseen_category_warning
from hornbeam.export.formatting import escape_unprintable, format_count
from hornbeam.files.atomic import replace_atomically
from hornbeam.model.model import Model, get_model
from hornbeam.reporting.complexity_curve import build_complexity_chart
from hornbeam.reporting.error_analysis import build_confusion_table, build_residual_charts
from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus, get_training_row_count
from hornbeam.reporting.feature_charts import build_dependence_charts, build_importance_charts
from hornbeam.reporting.privacy import find_id_columns
from hornbeam.reporting.summary import build_performance_summary
from hornbeam.reporting.threshold_analysis import build_threshold_analysis
from hornbeam.reporting.tree_section import build_tree_section
from hornbeam.reporting.warnings import collect_warnings

MAX_SAMPLE_ROWS = 5000
MAX_PARAMETER_LENGTH = 200


def report(model: Any, X: Any, y: Any, path: str | os.PathLike[str], *, held_out: bool | None = None) -> None:
    """Write a self-contained HTML report that evaluates a fitted model and shows how it works.

    The report states whether the rows were held out from training. It contains aggregates only, and none of the rows.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table-like of shape (n_samples, n_features)
        The evaluation rows, in any format that `predict` accepts.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The true targets of `X`.
    path : str or path-like
        The output file. An existing file is replaced atomically.
    held_out : bool, default=None
        Whether `X` was held out from training. If None, this is estimated from the hashes of training rows that the
        model stores. If True, the report attributes the claim to its author.
    """
    get_model(model)
    if not isinstance(model, Estimator):
        raise InputError("model must be the fitted estimator itself, not its model_ attribute.")
    if not (held_out is None or isinstance(held_out, bool | np.bool_)):
        raise InputError(f"held_out must be True, False or None; got {held_out!r}.")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a str or os.PathLike; got {type(path).__name__}.")
    holdout_status = None
    if held_out is not None:
        holdout_status = HoldoutStatus.DECLARED_HELD_OUT if held_out else HoldoutStatus.TRAINING
    data = EvaluationData.from_estimator(model, X, y, holdout_status)
    write_report(data, data, path)


def write_report(full_data: EvaluationData, test_data: EvaluationData, path: str | os.PathLike[str]) -> None:
    """Write the report to `path`.

    `full_data` holds the model to describe and all available rows. The metrics come from `test_data`, whose model may
    be one fitted before the final refit.
    """
    loader = PackageLoader("hornbeam.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    # Open the file first, so that an invalid path fails before the computation.
    with replace_atomically(path) as stream, suppress_unseen_category_warning():
        page = environment.get_template("page.html").render(_build_context(full_data, test_data))
        stream.write(page.lstrip().encode())


def _build_context(full_data: EvaluationData, test_data: EvaluationData) -> dict[str, Any]:
    """Return the variables of the template page.html."""
    id_columns = find_id_columns(full_data)
    sample = full_data.sample_rows(MAX_SAMPLE_ROWS)
    test_sample = test_data.sample_rows(MAX_SAMPLE_ROWS)
    importance_charts, ranked_columns = build_importance_charts(full_data, test_sample)
    changed_parameters, default_parameters = _format_parameters(full_data.estimator)
    return {
        "target_names": ", ".join(full_data.target_names),
        "model_description": _describe_model(full_data.model),
        "summary": build_performance_summary(test_data),
        "warnings": collect_warnings(full_data, test_data, sample, id_columns),
        "threshold_analysis": build_threshold_analysis(test_data) if test_data.labels else None,
        "tree_section": build_tree_section(full_data, id_columns),
        "importance_charts": importance_charts,
        "dependence_charts": build_dependence_charts(
            sample, [index for index in ranked_columns if index not in id_columns]
        ),
        "confusion_table": build_confusion_table(test_data) if test_data.labels else None,
        "residual_charts": [] if test_data.labels else build_residual_charts(test_data),
        "complexity_chart": build_complexity_chart(full_data, test_sample),
        "changed_parameters": changed_parameters,
        "default_parameters": default_parameters,
        "version": hornbeam.__version__,
    }


def _describe_model(model: Model) -> str:
    """Return one sentence on the size of `model` and of its training data."""
    if model.aggregation is None:
        subject = f"A decision tree of {format_count(model.tree.leaf_count, 'leaf', 'leaves')}"
    else:
        subject = f"A model of {format_count(len(model.trees), 'rule' if model.is_rule_set else 'tree')}"
    rows_text = format_count(get_training_row_count(model), "row")
    columns_text = format_count(len(model.schema.columns), "column")
    return f"{subject}, learnt from {rows_text} and {columns_text}."


def _format_parameters(estimator: Estimator) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the parameters of `estimator` at fit time as two lists of (name, text): non-default, then default."""
    default_values = type(estimator)()._serialize_parameters()
    changed_parameters = [("model", estimator.model_.estimator_name)]
    default_parameters: list[tuple[str, str]] = []
    for name, value in sorted(estimator.model_.parameters.items()):
        if name == "estimator" and isinstance(value, Mapping):
            base_defaults = getattr(hornbeam, value["estimator"])()._serialize_parameters()
            arguments = (
                f"{key}={argument}"
                for key, argument in value["parameters"].items()
                if str(argument) != str(base_defaults.get(key))
            )
            value = f"{value['estimator']}({', '.join(arguments)})"
        text = escape_unprintable(value)
        parameters = default_parameters if text == escape_unprintable(default_values.get(name)) else changed_parameters
        parameters.append((name, text if len(text) <= MAX_PARAMETER_LENGTH else text[:MAX_PARAMETER_LENGTH] + "…"))
    return changed_parameters, default_parameters

"""Bar charts of feature importances."""

from typing import Any

import numpy as np

from hornbeam.exceptions import InputError
from hornbeam.explain.permutation import PermutationImportances, permutation_importance
from hornbeam.export.options import validate_count
from hornbeam.model.model import get_model
from hornbeam.plotting.plots.common import SCORE_NAMES, finalize_axes, format_label, get_or_create_axes
from hornbeam.plotting.style import MUTED_COLOR, TEXT_COLOR, get_class_colors


def plot_importances(
    model: Any, X: Any = None, y: Any = None, *, max_columns: int = 20, ax: Any = None, **options: Any
) -> Any:
    """Plot impurity-based or permutation feature importances as horizontal bars.

    Parameters
    ----------
    model : estimator or PermutationImportances
        A fitted estimator, or a result of `permutation_importance`.
    X : table of shape (n_samples, n_features), default=None
        Rows on which to compute permutation importances. If None, an estimator's impurity-based importances are
        plotted.
    y : array-like, default=None
        Targets of `X`. Required with `X`.
    max_columns : int, default=20
        Maximum number of columns to plot, most important first.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. If None, a new figure is created.
    **options
        Passed to `permutation_importance`. They require `X` and `y`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    validate_count("max_columns", max_columns, 1)
    if (X is None) != (y is None) or (options and X is None):
        raise InputError(f"{next(iter(options), 'Permutation importance')} requires both X and y.")
    if X is not None:
        model = permutation_importance(model, X, y, **options)
    if isinstance(model, PermutationImportances):
        names, means, standard_deviations = model.feature_names, model.importances_mean, model.importances_std
        title = f"fall in {SCORE_NAMES.get(model.scoring, model.scoring)} when shuffled"
    else:
        standard_deviations = None
        title = "share of the impurity removed"
        if hasattr(type(model), "model_") and not hasattr(model, "model_") and hasattr(model, "feature_importances_"):
            means = model.feature_importances_  # an ensemble of another library's trees
            names = list(getattr(model, "feature_names_in_", [f"x{index}" for index in range(len(means))]))
        else:
            names = get_model(model).schema.names
            means = get_model(model).compute_feature_importances()
    order = np.argsort(-means, kind="stable")[:max_columns]
    ax = get_or_create_axes(ax, height=1.2 + 0.28 * len(order))
    errors = None if standard_deviations is None else standard_deviations[order]
    ax.barh(range(len(order)), means[order], xerr=errors, color=get_class_colors(1)[0], ecolor=TEXT_COLOR)
    ax.set_yticks(range(len(order)), [format_label(names[index]) for index in order])
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.axvline(0, color=MUTED_COLOR, linewidth=0.8)
    ax.set_xlabel(title + (f" (the first {len(order)} of {len(names):,} columns)" if len(order) < len(names) else ""))
    return finalize_axes(ax)

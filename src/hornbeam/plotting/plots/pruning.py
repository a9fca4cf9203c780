"""Plots of training and validation scores against model size."""

from typing import Any

from hornbeam.explain.curves import compute_size_curve
from hornbeam.export.formatting import format_number
from hornbeam.plotting.plots.common import SCORE_NAMES, finalize_axes, get_or_create_axes
from hornbeam.plotting.style import BACKGROUND_COLOR, MUTED_COLOR, TEXT_COLOR, get_class_colors


def plot_pruning_curve(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    X_val: Any = None,
    y_val: Any = None,
    scoring: str | None = None,
    ax: Any = None,
) -> Any:
    """Plot training and validation scores against the number of leaves, trees or iterations, and mark the best.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table of shape (n_samples, n_features), default=None
        Training rows. If None, the loss that was recorded during fitting is plotted, which requires gradient boosting
        or a tree with `ccp_alpha="cv"`.
    y : array-like, default=None
        Targets of `X`. Required with `X`.
    X_val : table, default=None
        Validation rows. If None, a clone of `model` is fitted on three quarters of `X` and scored on the rest.
    y_val : array-like, default=None
        Targets of `X_val`. Required with `X_val`.
    scoring : str, default=None
        Name of a scikit-learn scorer. If None, accuracy or R². Requires `X` and `y`.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. If None, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

    curve = compute_size_curve(model, X, y, X_val=X_val, y_val=y_val, scoring=scoring)
    ax = get_or_create_axes(ax)
    marker = "." if len(curve.sizes) <= 40 else None
    lines = zip(
        ("training", "validation"), (curve.training, curve.validation), get_class_colors(2), ("--", "-"), strict=True
    )
    for name, scores, color, linestyle in lines:
        if scores is not None:
            ax.plot(curve.sizes, scores, color=color, linestyle=linestyle, marker=marker, label=name)
    if curve.validation is not None and curve.best_index is not None:
        size = int(curve.sizes[curve.best_index])
        score = float(curve.validation[curve.best_index])
        unit = curve.size_name if size != 1 else curve.size_name.replace("leaves", "leaf").removesuffix("s")
        ax.axvline(size, color=MUTED_COLOR, linewidth=0.8, linestyle=":")
        label = f"best: {format_number(score)} with {size:,} {unit}"
        ax.plot(size, score, "*", color=TEXT_COLOR, markersize=12, label=label)
    if curve.size_name == "leaves" and curve.sizes[-1] > 40:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=curve.size_name, ylabel=SCORE_NAMES.get(curve.score_name, curve.score_name))
    ax.legend(framealpha=0.9, edgecolor=BACKGROUND_COLOR)
    return finalize_axes(ax)

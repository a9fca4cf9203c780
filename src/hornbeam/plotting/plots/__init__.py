"""Diagnostic plots of fitted models. Each function draws on `ax`, or on a new figure, and returns the axes."""

from hornbeam.plotting.plots.boundary import plot_decision_boundary
from hornbeam.plotting.plots.dependence import plot_partial_dependence
from hornbeam.plotting.plots.importances import plot_importances
from hornbeam.plotting.plots.pruning import plot_pruning_curve

__all__ = ["plot_decision_boundary", "plot_importances", "plot_partial_dependence", "plot_pruning_curve"]

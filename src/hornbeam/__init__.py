"""Decision trees and tree ensembles for tables with categorical columns and missing values.

Public names are imported lazily, because importing scikit-learn takes longer than a command-line prediction.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # editors and type checkers do not run `__getattr__`; `as` marks a name as exported
    from hornbeam import dask as dask
    from hornbeam.estimators.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from hornbeam.estimators.adaboost import AdaBoostRegressor as AdaBoostRegressor
    from hornbeam.estimators.bagging import BaggingClassifier as BaggingClassifier
    from hornbeam.estimators.bagging import BaggingRegressor as BaggingRegressor
    from hornbeam.estimators.cart import DecisionTreeClassifier as DecisionTreeClassifier
    from hornbeam.estimators.cart import DecisionTreeRegressor as DecisionTreeRegressor
    from hornbeam.estimators.forests import ExtraTreesClassifier as ExtraTreesClassifier
    from hornbeam.estimators.forests import ExtraTreesRegressor as ExtraTreesRegressor
    from hornbeam.estimators.forests import RandomForestClassifier as RandomForestClassifier
    from hornbeam.estimators.forests import RandomForestRegressor as RandomForestRegressor
    from hornbeam.estimators.gradient_boosting import GradientBoostingClassifier as GradientBoostingClassifier
    from hornbeam.estimators.gradient_boosting import GradientBoostingRegressor as GradientBoostingRegressor
    from hornbeam.estimators.migration import migrate as migrate
    from hornbeam.estimators.persistence import load as load
    from hornbeam.estimators.persistence import save as save
    from hornbeam.estimators.quinlan import C45Classifier as C45Classifier
    from hornbeam.estimators.quinlan import C50Classifier as C50Classifier
    from hornbeam.estimators.quinlan import ID3Classifier as ID3Classifier
    from hornbeam.estimators.split_explanation import explain_split as explain_split
    from hornbeam.exceptions import InputError as InputError
    from hornbeam.exceptions import UnseenCategoryWarning as UnseenCategoryWarning
    from hornbeam.explain.permutation import permutation_importance as permutation_importance
    from hornbeam.explain.row import explain_row as explain_row
    from hornbeam.explain.shap import shap_values as shap_values
    from hornbeam.export.onnx import export_onnx as export_onnx
    from hornbeam.export.rules import export_rules as export_rules
    from hornbeam.export.sql import export_sql as export_sql
    from hornbeam.export.text import export_text as export_text
    from hornbeam.files.tables import read_table as read_table
    from hornbeam.metrics.estimator_evaluation import evaluate as evaluate
    from hornbeam.plotting.dot import export_graphviz as export_graphviz
    from hornbeam.plotting.plots import plot_decision_boundary as plot_decision_boundary
    from hornbeam.plotting.plots import plot_importances as plot_importances
    from hornbeam.plotting.plots import plot_partial_dependence as plot_partial_dependence
    from hornbeam.plotting.plots import plot_pruning_curve as plot_pruning_curve
    from hornbeam.plotting.svg import export_svg as export_svg
    from hornbeam.plotting.tree_plot import plot_tree as plot_tree
    from hornbeam.reporting.page import report as report

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "exceptions": ("InputError", "UnseenCategoryWarning"),
    "plotting.dot": ("export_graphviz",),
    "plotting.plots": ("plot_decision_boundary", "plot_importances", "plot_partial_dependence", "plot_pruning_curve"),
    "plotting.svg": ("export_svg",),
    "plotting.tree_plot": ("plot_tree",),
    "estimators.adaboost": ("AdaBoostClassifier", "AdaBoostRegressor"),
    "estimators.bagging": ("BaggingClassifier", "BaggingRegressor"),
    "estimators.cart": ("DecisionTreeClassifier", "DecisionTreeRegressor"),
    "estimators.forests": (
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
        "RandomForestClassifier",
        "RandomForestRegressor",
    ),
    "estimators.gradient_boosting": ("GradientBoostingClassifier", "GradientBoostingRegressor"),
    "estimators.migration": ("migrate",),
    "estimators.persistence": ("load", "save"),
    "estimators.quinlan": ("C45Classifier", "C50Classifier", "ID3Classifier"),
    "estimators.split_explanation": ("explain_split",),
    "explain.permutation": ("permutation_importance",),
    "explain.row": ("explain_row",),
    "explain.shap": ("shap_values",),
    "export.onnx": ("export_onnx",),
    "export.sql": ("export_sql",),
    "export.rules": ("export_rules",),
    "export.text": ("export_text",),
    "files.tables": ("read_table",),
    "metrics.estimator_evaluation": ("evaluate",),
    "reporting.page": ("report",),
}
__all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)


def __getattr__(name: str) -> Any:
    """Import and return the public object `name` on first access."""
    if name == "dask":
        return importlib.import_module("hornbeam.dask")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"hornbeam.{module}"), name)
    raise AttributeError(f"module 'hornbeam' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

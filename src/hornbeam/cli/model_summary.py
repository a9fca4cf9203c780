"""Text and JSON summaries of a model, for `hornbeam fit` and `hornbeam show`."""

from typing import Any

import numpy as np

from hornbeam.data.labels import list_printable_labels
from hornbeam.export.formatting import escape_unprintable, format_count, format_number
from hornbeam.export.text import export_text
from hornbeam.export.text_table import format_table
from hornbeam.model.model import Model

BRIEF_MAX_LINES = 48
BRIEF_MAX_CATEGORIES = 6
BRIEF_MAX_COLUMNS = 15
BAR_WIDTH = 30  # characters, for the largest importance


def summarize_model(model: Model) -> dict[str, Any]:
    """Return the summary of `model` that `--json` prints."""
    classes = model.target_schema.classes
    return {
        "estimator": model.estimator_name,
        "task": model.target_schema.task.value,
        "targets": model.target_schema.names,
        "classes": None if model.target_schema.is_regression else list_printable_labels(classes),
        "columns": {column.name: column.column_type for column in model.schema.columns},
        **(_summarize_tree(model) if model.aggregation is None else _summarize_ensemble(model)),
        "importances": dict(zip(model.schema.names, model.compute_feature_importances().tolist(), strict=True)),
    }


def _summarize_tree(model: Model) -> dict[str, Any]:
    ccp_alpha = model.training_metadata.ccp_alpha
    return {
        "rows": int(model.tree.row_counts[0]),
        "leaves": model.tree.leaf_count,
        "depth": int(model.tree.depth.max()),
        **({} if ccp_alpha is None else {"ccp_alpha": float(ccp_alpha)}),
    }


def _summarize_ensemble(model: Model) -> dict[str, Any]:
    return {"rows": model.training_metadata.row_count, "trees": len(model.trees), "leaves": model.trees.leaf_count}


def _export_model_text(model: Model, is_brief: bool, max_depth: int | None) -> str:
    return export_text(model, max_depth=max_depth, max_categories=BRIEF_MAX_CATEGORIES if is_brief else "auto")


def _format_tree(model: Model, summary: dict[str, Any], is_brief: bool, max_depth: int | None) -> str:
    """Format a single tree. If `is_brief`, use the largest depth that shows at most `BRIEF_MAX_LINES` nodes."""
    heading = f"Tree of {format_count(summary['leaves'], 'leaf', 'leaves')} and depth {summary['depth']}"
    if is_cross_validated := model.parameters.get("ccp_alpha") == "cv":
        heading += f", pruned by cross-validation (alpha {format_number(summary['ccp_alpha'], 3)})"
    if is_brief:
        node_counts_by_depth = np.bincount(model.tree.depth[model.tree.visible_nodes])
        max_depth = int(np.searchsorted(np.cumsum(node_counts_by_depth), BRIEF_MAX_LINES, "right")) - 1
    text = _export_model_text(model, is_brief, max_depth)
    if is_brief and (max_depth or 0) < summary["depth"]:
        text += "Branches marked … go on; `hornbeam show` prints them all.\n"
    if is_brief and is_cross_validated and summary["leaves"] == 1:
        text += "Cross-validation pruned every split; --ccp-alpha 0 disables pruning.\n"
    return f"{heading}\n{text}"


def format_model(model: Model, *, is_brief: bool, max_depth: int | None = None) -> str:
    """Format the tree, rules or ensemble size of `model`, followed by a bar chart of its feature importances."""
    summary = summarize_model(model)
    if model.aggregation is None:
        text = _format_tree(model, summary, is_brief, max_depth)
    elif model.is_rule_set:
        lines = _export_model_text(model, is_brief, max_depth).splitlines(keepends=True)
        if is_brief and len(lines) > BRIEF_MAX_LINES:
            lines[BRIEF_MAX_LINES:] = ["`hornbeam show` prints the rest.\n"]
        text = "".join(lines)
    else:
        mean_leaves = format_number(summary["leaves"] / summary["trees"], 3)
        tree_count = format_count(summary["trees"], "tree")
        text = f"{model.estimator_name} of {tree_count}, with {mean_leaves} leaves on average\n"
    return f"{text}\nImportances\n{_format_importances(summary['importances'], is_brief)}"


def _format_importances(importances: dict[str, float], is_brief: bool) -> str:
    """Format the positive `importances` as a bar chart. If `is_brief`, the smallest ones are summed in one row."""
    ranked = sorted((item for item in importances.items() if item[1] > 0), key=lambda item: -item[1])
    if not ranked:
        return "  No column is used."
    _, max_importance = ranked[0]
    displayed_count = BRIEF_MAX_COLUMNS if is_brief else len(ranked)
    rows = [
        [escape_unprintable(name), f"{importance:.3f}", "█" * round(BAR_WIDTH * importance / max_importance)]
        for name, importance in ranked[:displayed_count]
    ]
    if omitted := [importance for _, importance in ranked[displayed_count:]]:
        rows.append([f"{len(omitted):,} more", f"{sum(omitted):.3f}", ""])
    return format_table(rows, "<><")

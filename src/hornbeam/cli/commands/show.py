"""The `hornbeam show` command."""

from pathlib import Path
from typing import Any

from hornbeam.cli.model_summary import format_model, summarize_model
from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_json
from hornbeam.exceptions import InputError
from hornbeam.explain.split_table import SplitTable
from hornbeam.export.formatting import format_count
from hornbeam.files.model_file import read_model
from hornbeam.model.model import Model


def to_tree_index(model: Model, tree_number: int) -> int:
    """Validate `tree_number`, the 1-based value of `--tree`, and convert it to an index."""
    if model.is_rule_set:
        raise InputError("This model is a rule set, and has no tree to select. Omit --tree.")
    if tree_number > len(model.trees):
        raise InputError(f"--tree cannot be {tree_number}: the model has {format_count(len(model.trees), 'tree')}.")
    return tree_number - 1


def read_selected_model(
    model_path: Path, tree_number: int | None, max_depth: int | None, *, for_split_tables: bool
) -> Model:
    """Return the model in `model_path`, or its tree `tree_number`, after checking that the options apply to it."""
    model = read_model(model_path)
    if for_split_tables and model.aggregation is not None and model.aggregation.is_gradient_boosting:
        raise InputError(
            "--working does not support gradient boosting, whose trees fit gradients instead of the target."
        )
    if tree_number is not None:
        model = model.extract_tree_model(to_tree_index(model, tree_number))
    elif model.aggregation is not None and not model.is_rule_set and max_depth is not None:
        raise InputError("--max-depth applies to a single tree. Select one from the ensemble with --tree.")
    return model


def print_split_tables(
    model: Model, file: TableFile, target_names: list[str] | None, max_depth: int | None, *, as_json: bool
) -> None:
    """Print each column's best split at every node down to `max_depth`, recomputed from the training table `file`."""
    from hornbeam.cli.model_table import read_labeled_table
    from hornbeam.estimators.split_explanation import explain_all_splits

    training_table = read_labeled_table(model, file, target_names)
    tables = explain_all_splits(model, training_table.features, training_table.y, max_depth)
    if as_json:
        print_json({"nodes": [_serialize_split_table(table) for table in tables]})
        return
    for table in tables:
        print(table, end="\n\n")


def _serialize_split_table(table: SplitTable) -> dict[str, Any]:
    candidates = [
        {
            "column": candidate.column,
            "branches": [
                {"condition": branch.condition, "rows": branch.rows, "counts": branch.counts}
                for branch in candidate.branches
            ],
            "impurity_before": candidate.impurity_before,
            "impurity_after": candidate.impurity_after,
            "gain": candidate.gain,
            "gain_ratio": candidate.gain_ratio,
            "is_chosen": candidate.is_chosen,
        }
        for candidate in table.candidates
    ]
    return {"node": table.node, "heading": table.heading, "candidates": candidates, "note": table.note}


def print_model(model: Model, max_depth: int | None, *, as_json: bool) -> None:
    """Print `model` down to `max_depth`, or its JSON summary."""
    if as_json and max_depth is not None:
        raise InputError("--max-depth cannot be combined with --json, whose output does not include the tree.")
    if as_json:
        print_json(summarize_model(model))
    else:
        print(format_model(model, is_brief=False, max_depth=max_depth))

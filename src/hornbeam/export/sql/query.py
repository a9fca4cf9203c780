"""Assembly of the SQL query: encode the inputs, sum the trees, apply the inverse link and name the outputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hornbeam.exceptions import InputError
from hornbeam.export.columns import find_split_columns, find_used_columns
from hornbeam.export.options import resolve_names
from hornbeam.export.sql.conditions import CaseBuilder, ConditionBuilder
from hornbeam.export.sql.dialects import DIALECTS
from hornbeam.export.sql.fractional import add_fractional_raw_scores
from hornbeam.export.sql.inputs import build_input_expression
from hornbeam.export.sql.links import add_class_selection, add_inverse_link
from hornbeam.export.sql.names import build_result_names, fold_identifier, parse_names, validate_distinct_identifiers
from hornbeam.export.sql.query_builder import QueryBuilder
from hornbeam.export.sql.raw_scores import add_raw_scores
from hornbeam.inference.aggregation import Aggregation
from hornbeam.model.model import Model, get_model


def export_sql(
    model: Any,
    table: str | Sequence[str] = "t",
    dialect: str = "sqlite",
    keep: Iterable[str] = (),
    *,
    feature_names: Sequence[str] | None = None,
    fold_case: bool = False,
) -> str:
    """Return a SQL query that computes the predictions of a fitted model for every row of a table.

    The query reads the raw columns by name, and only those that a split uses.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    table : str or sequence of str, default="t"
        Name of the table or view. Pass a pair such as `("sales", "parcels")` for a table in a schema.
    dialect : {"sqlite", "duckdb", "postgres"}, default="sqlite"
        The database engine.
    keep : iterable of str, default=()
        Columns of `table` to pass through to the result, such as a key to join on.
    feature_names : sequence of str, default=None
        The name in `table` of each column of the model. If None, the names seen in `fit` are used.
    fold_case : bool, default=False
        Whether to convert the table and column names to lower case, as PostgreSQL does with those that were created
        without quotes. Names that require quotes, such as those with a space, are unchanged.

    Returns
    -------
    query : str
        One `WITH ... SELECT` statement without a semicolon. Its columns are the `keep` columns, `prediction` and, for a
        classifier, one `proba_<class>` per class. A multi-output regressor has one `prediction_<target>` per target.
        Output names that collide in the engine get the suffix `_<index>`, the index of the class or target.

    Raises
    ------
    InputError
        If an argument is invalid, a name is invalid or ambiguous in `dialect`, or the query exceeds an engine limit.
    """
    fitted_model = get_model(model)
    if not isinstance(dialect, str) or dialect not in DIALECTS:
        raise InputError(f"dialect must be one of {', '.join(map(repr, DIALECTS))}; got {dialect!r}.")
    sql_dialect = DIALECTS[dialect]
    keep_names = parse_names(keep, "keep")
    table_names = parse_names(table, "table")
    if not table_names:
        raise InputError("table must be a table name or a (schema, table) pair; got an empty sequence.")
    column_names = resolve_names(feature_names, fitted_model.schema.names, "feature_names")
    if not isinstance(fold_case, bool | np.bool_):
        raise InputError(f"fold_case must be True or False; got {fold_case!r}.")
    if fold_case:
        table_names, keep_names, column_names = (
            list(map(fold_identifier, names)) for names in (table_names, keep_names, column_names)
        )
    result_names = build_result_names(fitted_model, keep_names, sql_dialect)
    query = QueryBuilder(sql_dialect, table_names)
    conditions = ConditionBuilder(fitted_model, sql_dialect)
    keep_aliases = _add_inputs(fitted_model, column_names, keep_names, conditions, query)
    expressions = keep_aliases + _add_model(fitted_model, keep_aliases, conditions, query)
    return query.build(dict(zip(map(sql_dialect.quote_identifier, result_names), expressions, strict=True)))


def _add_inputs(
    model: Model, column_names: list[str], keep_names: list[str], conditions: ConditionBuilder, query: QueryBuilder
) -> list[str]:
    """Add the stages that encode every column used by a split, and return the internal aliases of `keep_names`."""
    dialect = query.dialect
    columns = model.schema.columns
    split_indices = find_split_columns(model)
    input_indices = find_used_columns(model)
    validate_distinct_identifiers(model.schema.names, column_names, input_indices, dialect)

    # Qualify the names: SQLite reads the unqualified name of a nonexistent column as a string literal.
    expressions = {f"k{index}": f"source.{dialect.quote_identifier(name)}" for index, name in enumerate(keep_names)}
    keep_aliases = list(expressions)
    for index in input_indices:
        reference = f"source.{dialect.quote_identifier(column_names[index])}"
        expressions[f"x{index}"] = build_input_expression(
            columns[index], reference, dialect, model.trees.uses_fractional_instances
        )
    query.add_stage(expressions)
    query.passthrough_columns = keep_aliases + [f"x{index}" for index in split_indices if index < len(columns)]
    derived_indices = [index for index in split_indices if index >= len(columns)]
    if ranks := {f"x{index}": conditions.build_rank_lookup(index - len(columns)) for index in derived_indices}:
        query.add_stage(ranks)
        query.passthrough_columns += ranks
    return keep_aliases


def _add_model(model: Model, keep_aliases: list[str], conditions: ConditionBuilder, query: QueryBuilder) -> list[str]:
    """Add the stages that evaluate `model`, and return one expression per output column."""
    aggregation = model.aggregation or Aggregation.build_mean(1, model.output_count)
    target_schema = model.target_schema
    is_fractional = model.trees.uses_fractional_instances
    add_scores = add_fractional_raw_scores if is_fractional else add_raw_scores
    raw_scores = add_scores(model, aggregation, conditions, query)
    # The leaf of a single tree determines the class, so the probabilities need not be compared.
    has_class_per_leaf = target_schema.is_classification and model.aggregation is None and not is_fractional
    leaf_class = {"choice": _build_leaf_class(model, conditions)} if has_class_per_leaf else {}
    query.add_stage(raw_scores | leaf_class)
    query.passthrough_columns = [*keep_aliases, *leaf_class]
    outputs = add_inverse_link(aggregation, list(raw_scores), query)
    if target_schema.is_regression:
        return outputs
    if not has_class_per_leaf:
        class_index, outputs = add_class_selection(target_schema, outputs, query)
        query.add_stage({name: name for name in outputs} | {"choice": class_index})
    when_clauses = " ".join(
        f"WHEN {index} THEN {query.dialect.format_label(label)}" for index, label in enumerate(target_schema.classes)
    )
    return [f"CASE choice {when_clauses} END", *outputs]


def _build_leaf_class(model: Model, conditions: ConditionBuilder) -> str:
    """Return an expression for the class index of a row's leaf in the single tree of `model`."""
    tree = model.trees.unpack_tree(0)
    class_indices = model.target_schema.select_class_indices(tree.value)
    return CaseBuilder(tree, conditions).build(class_indices.astype(np.float64))

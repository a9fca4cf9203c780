"""SQL for the inverse link and the class selection, with the same operations as `predict`."""

import math
import sys

from hornbeam.data.target_schema import TargetSchema
from hornbeam.export.sql.dialects import MAX_GROUP_SIZE, join_terms
from hornbeam.export.sql.query_builder import QueryBuilder
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.links import MAX_EXPONENT, Link


def add_inverse_link(aggregation: Aggregation, score_aliases: list[str], query: QueryBuilder) -> list[str]:
    """Add the stages of the inverse link to `query`, and return expressions for the probabilities or predictions.

    `score_aliases` are the raw score columns of the last stage.
    """
    dialect = query.dialect
    format_double = dialect.format_double
    score_columns = {alias: alias for alias in score_aliases}

    def build_exp(exponent: str) -> str:
        # PostgreSQL raises an underflow error where the other engines round to zero.
        return (
            f"CASE WHEN {exponent} < {format_double(-MAX_EXPONENT)} THEN {format_double(0.0)} ELSE exp({exponent}) END"
        )

    def normalize_scores() -> list[str]:
        query.add_stage(score_columns | {"total": join_terms(score_aliases, " + ")})
        return [f"{alias} / total" for alias in score_aliases]

    match aggregation.method, aggregation.link:
        case AggregationMethod.MEAN, _ if (total_weight := float(aggregation.tree_weights.sum())) != 1:
            return [f"{alias} / {format_double(total_weight)}" for alias in score_aliases]
        case AggregationMethod.RULE_VOTE, _:
            return normalize_scores()
        case _, Link.LOG:
            max_exponent = format_double(math.log(sys.float_info.max))
            return [
                f"CASE WHEN {alias} > {max_exponent} THEN {format_double(math.inf)} ELSE {build_exp(alias)} END"
                for alias in score_aliases
            ]
        case _, Link.LOGIT:
            query.add_stage({"odds": build_exp(f"{dialect.min_function}(s0, {format_double(MAX_EXPONENT)})")})
            return ["1 / (odds + 1)", "odds * (1 / (odds + 1))"]
        case method, Link.SOFTMAX:
            query.add_stage(score_columns | {"peak": join_terms(score_aliases, ", ", dialect.max_function)})
            scale = f" * {format_double(float(aggregation.score_scale))}" if method is AggregationMethod.SAMME else ""
            query.add_stage({alias: build_exp(f"({alias} - peak){scale}") for alias in score_aliases})
            return normalize_scores()
    return score_aliases


def add_class_selection(
    target_schema: TargetSchema, probabilities: list[str], query: QueryBuilder
) -> tuple[str, list[str]]:
    """Add the stages that select a class, and return an expression for its index and the aliases of `probabilities`.

    The class has the highest probability, or the lowest expected cost if there is a cost matrix. The lowest index wins
    a tie.
    """
    dialect = query.dialect
    aliases = [f"p{index}" for index in range(len(probabilities))]
    query.add_stage(dict(zip(aliases, probabilities, strict=True)))
    scores = aliases
    best_function = dialect.max_function
    if target_schema.costs is not None:
        scores = [f"cost{index}" for index in range(len(aliases))]
        best_function = dialect.min_function
        expected_costs = [
            join_terms(
                [f"{alias} * {dialect.format_double(cost)}" for alias, cost in zip(aliases, column, strict=True)], " + "
            )
            for column in target_schema.costs.T.tolist()
        ]
        query.add_stage({alias: alias for alias in aliases} | dict(zip(scores, expected_costs, strict=True)))
    best_score = join_terms(scores, ", ", best_function)
    if len(scores) > MAX_GROUP_SIZE:  # DuckDB would recompute the best score for each WHEN clause
        query.add_stage({alias: alias for alias in aliases + scores} | {"best": best_score})
        best_score = "best"
    when_clauses = " ".join(f"WHEN {score} THEN {index}" for index, score in enumerate(scores))
    return f"CASE {best_score} {when_clauses} END", aliases

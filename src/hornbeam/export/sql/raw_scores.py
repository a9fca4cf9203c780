"""SQL expressions for the raw scores, the weighted sums of leaf values. Raw score `k` has the alias `s<k>`."""

from hornbeam.export.leaf_values import apply_voting
from hornbeam.export.sql.conditions import CaseBuilder, ConditionBuilder
from hornbeam.export.sql.dialects import MAX_GROUP_SIZE, join_terms
from hornbeam.export.sql.query_builder import QueryBuilder
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.model.model import Model
from hornbeam.tree.structure import LEAF

# A running sum is split into at most TARGET_STAGE_COUNT stages, unless that exceeds MAX_TERMS_PER_STAGE.
TARGET_STAGE_COUNT, MAX_TERMS_PER_STAGE = 32, 256


def add_raw_scores(
    model: Model, aggregation: Aggregation, conditions: ConditionBuilder, query: QueryBuilder
) -> dict[str, str]:
    """Add any partial-sum stages to `query`, and return the raw scores by alias, as expressions over its last stage."""
    dialect = query.dialect
    trees = map(model.trees.unpack_tree, range(len(model.trees)))
    if aggregation.method is AggregationMethod.MEDIAN:
        predictions = [CaseBuilder(tree, conditions).build(tree.value[:, 0]) for tree in trees]
        half_weight = float(aggregation.tree_weights.sum()) / 2
        return {"s0": dialect.build_weighted_median(predictions, aggregation.tree_weights.tolist(), half_weight)}

    terms_by_output: list[list[str]] = [[] for _ in aggregation.base_score]
    for tree, tree_weight, output_offset in zip(
        trees, aggregation.tree_weights, aggregation.output_offsets, strict=True
    ):
        case_builder = CaseBuilder(tree, conditions)
        is_leaf = tree.column == LEAF
        for output, values in enumerate((tree_weight * apply_voting(tree.value, aggregation)).T, output_offset):
            if values[is_leaf].any():
                terms_by_output[output].append(case_builder.build(values))
    raw_scores = {
        f"s{output}": dialect.format_double(base_score)
        for output, base_score in enumerate(aggregation.base_score.tolist())
    }
    if model.target_schema.is_regression or aggregation.is_gradient_boosting:
        # The base score comes last, since a large one would round each term away.
        return {
            alias: join_terms([*terms, raw_scores[alias]], "\n  + ")
            for alias, terms in zip(raw_scores, terms_by_output, strict=True)
        }

    # Votes often tie up to rounding error, so add them in the same order as `predict`, with a running sum over stages.
    term_count = max(map(len, terms_by_output))
    chunk_size = min(max(MAX_GROUP_SIZE, -(-term_count // TARGET_STAGE_COUNT)), MAX_TERMS_PER_STAGE)
    for start in range(0, term_count, chunk_size):
        if start:
            query.add_stage(raw_scores)
            raw_scores = {alias: alias for alias in raw_scores}
        for alias, terms in zip(list(raw_scores), terms_by_output, strict=True):
            raw_scores[alias] = "\n  + ".join([raw_scores[alias], *terms[start : start + chunk_size]])
    return raw_scores

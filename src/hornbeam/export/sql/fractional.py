"""SQL for the raw scores of C4.5 and C5.0 trees, which send a fraction of a row with missing values down each branch.

The fraction that reaches a leaf is a product of factors along its path. The operations and their order match those of
`predict`, because the classes of a row with many missing values often tie up to rounding error.
"""

from collections.abc import Iterator

from hornbeam.exceptions import InputError
from hornbeam.export.leaf_values import apply_voting
from hornbeam.export.sql.conditions import ConditionBuilder
from hornbeam.export.sql.query_builder import QueryBuilder
from hornbeam.inference.aggregation import Aggregation
from hornbeam.model.model import Model
from hornbeam.tree.structure import LEAF, Tree

LEAVES_PER_STAGE, FACTORS_PER_STAGE = 128, 500
MAX_PATH_OPERATIONS = 800  # plus the additions of one stage, this stays within the expression depth limit of 1,000

PathEdge = tuple[int, int]  # (split node, branch)


def add_fractional_raw_scores(
    model: Model, aggregation: Aggregation, conditions: ConditionBuilder, query: QueryBuilder
) -> dict[str, str]:
    """Add the stages that sum over all leaves, and return the raw scores by alias, as expressions over the last stage.

    Leaves are processed in chunks of two stages: the first computes the factors of the edges on their paths, and the
    second adds the leaves to the running sums.
    """
    format_double = query.dialect.format_double
    aliases = [f"s{output}" for output in range(model.output_count)]
    previous_scores = dict.fromkeys(aliases, format_double(0.0))
    raw_scores = {alias: alias for alias in aliases}
    leaf_count = 0
    factors: dict[str, str] = {}
    for tree_index, tree_weight in enumerate(aggregation.tree_weights.tolist()):
        tree = model.trees.unpack_tree(tree_index)
        values = apply_voting(tree.value, aggregation)
        for leaf, path in _iter_leaf_paths(tree):
            if not values[leaf].any():
                continue
            if leaf_count == LEAVES_PER_STAGE or len(factors) > FACTORS_PER_STAGE:
                query.add_stage(previous_scores | factors)
                query.add_stage(raw_scores)
                previous_scores = {alias: alias for alias in aliases}
                raw_scores = {alias: alias for alias in aliases}
                factors = {}
                leaf_count = 0
            if len(path) + sum(branch for _, branch in path) > MAX_PATH_OPERATIONS:
                raise InputError(
                    f"A tree distributes missing values over a path of {len(path):,} splits, which would exceed the SQL"
                    " expression depth limit of 1,000. Fit a shallower tree."
                )
            fraction = format_double(tree_weight)
            for node, branch in path:
                name = f"{tree_index}_{node}_{branch}"
                if f"m{name}" not in factors:
                    factors |= _build_edge_factors(name, tree, (node, branch), conditions)
                fraction += f" * m{name} / d{name}" if branch else f" * m{name}"
            for alias, value in zip(aliases, values[leaf].tolist(), strict=True):
                if value:
                    raw_scores[alias] += f"\n  + {fraction}" + (f" * {format_double(value)}" if value != 1 else "")
            leaf_count += 1
    query.add_stage(previous_scores | factors)
    return raw_scores


def _iter_leaf_paths(tree: Tree) -> Iterator[tuple[int, list[PathEdge]]]:
    """Yield each leaf of `tree` with its path from the root, depth first and branch 0 first."""
    stack: list[tuple[int, list[PathEdge]]] = [(0, [])]
    while stack:
        node, path = stack.pop()
        if tree.column[node] == LEAF:
            yield node, path
        else:
            stack += [(int(tree.first_child[node]) + branch, [*path, (node, branch)]) for branch in (1, 0)]


def _build_edge_factors(name: str, tree: Tree, edge: PathEdge, conditions: ConditionBuilder) -> dict[str, str]:
    """Return the multiplier `m<name>` of a row's fraction on `edge` and, for branch 1, the divisor `d<name>`.

    Their quotient is the branch's fraction of the training weight for a missing value, and 1 or 0 otherwise.
    """
    node, branch = edge
    format_double = conditions.dialect.format_double
    left_weight, right_weight = tree.weight[tree.first_child[node] :][:2].tolist()
    divisor = 1.0
    if not (left_weight > 0 and right_weight > 0):
        multiplier = float(branch == (left_weight == 0))
    elif branch:
        multiplier, divisor = right_weight, left_weight + right_weight
    else:
        multiplier = left_weight / (left_weight + right_weight)
    when_missing = f"CASE WHEN x{tree.column[node]} IS NULL THEN"
    factors = {
        f"m{name}": f"{when_missing} {format_double(multiplier)} "
        f"WHEN {conditions.build_predicate(tree, node, branch)} THEN 1 ELSE 0 END"
    }
    if branch:
        factors[f"d{name}"] = f"{when_missing} {format_double(divisor)} ELSE 1 END"
    return factors

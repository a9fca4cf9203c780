"""C5.0's rule sets: turn each path of a tree into a rule, drop its redundant conditions, then drop redundant rules.

A rule is stored as a tree with a single path, whose other leaves hold zeros. The default rule has no conditions.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.growers.multiway.pruning import estimate_pessimistic_errors
from hornbeam.growers.multiway.state import MultiwayConfig
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, inline, kernel
from hornbeam.runtime.jit.intrinsics import count_trailing_zeros
from hornbeam.runtime.progress import get_progress_callback
from hornbeam.training.quinlan.row_sets import Bitset, RowSets, WeightedRows, count_rows, pack_mask, sum_word_weights
from hornbeam.tree.conditions import Condition, iterate_leaf_paths
from hornbeam.tree.structure import Tree

DEFAULT_RULE_WEIGHT = 1e-6  # so small that the default rule matters only where no other rule applies
ERRORS_PER_CONDITION = 0.25


@dataclass(frozen=True)
class Rule:
    """A conjunction of conditions, with statistics of the training rows that it covers."""

    conditions: tuple[Condition, ...]
    row_count: int
    class_weights: NDArray[np.float64]  # the weight of the covered rows in each class

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """The class probabilities, with Laplace smoothing."""
        return (self.class_weights + 2 / len(self.class_weights)) / (self.class_weights.sum() + 2)

    @property
    def confidence(self) -> float:
        return float(self.probabilities.max())


class _RuleWorkspace(Struct):
    """Inputs and buffers for the simplification of one rule."""

    config: MultiwayConfig
    rows: WeightedRows
    all_rows: Ints  # the bitset of the rows of positive weight
    class_rows: Ints  # the bitset of the rows of the rule's class
    bitsets: Ints  # per condition, a bitset of the rows that satisfy it
    is_kept: Ints  # per condition: 1, or 0 once it is dropped
    # Per condition, of the rows that fail only this condition. The last entry is of the rows that fail none.
    weights: Floats
    errors: Floats


@kernel
def _simplify_rule(workspace: _RuleWorkspace) -> None:
    """Greedily drop conditions, keeping at least one, while the pessimistic error rate does not increase."""
    weights, errors, covered = workspace.weights, workspace.errors, len(workspace.is_kept)
    dropped = -1
    for _ in range(len(workspace.is_kept) - 1):
        _add_near_misses(workspace, dropped)
        dropped = -1
        best_rate = 1.0
        if weights[covered]:
            best_rate = _estimate_error_rate(weights[covered], errors[covered], workspace.config)
        for condition in range(len(workspace.is_kept)):
            if not workspace.is_kept[condition]:
                continue
            relaxed_weight = weights[covered] + weights[condition]
            error_rate = _estimate_error_rate(relaxed_weight, errors[covered] + errors[condition], workspace.config)
            if error_rate <= best_rate:
                dropped, best_rate = condition, error_rate
        if dropped < 0:
            return
        workspace.is_kept[dropped] = 0
        weights[covered] += weights[dropped]
        errors[covered] += errors[dropped]


@inline
def _estimate_error_rate(weight: float, errors: float, config: MultiwayConfig) -> float:
    return estimate_pessimistic_errors(weight, errors, config.confidence, config.z_score) / weight


@inline
def _add_near_misses(workspace: _RuleWorkspace, dropped: int) -> None:
    """Add the rows that fail one condition now that `dropped` is gone. If it is -1, add all that fail at most one."""
    bitsets, is_kept, word_count = workspace.bitsets, workspace.is_kept, len(workspace.all_rows)
    for word in range(word_count):
        candidates = workspace.all_rows[word]
        if dropped >= 0:
            candidates &= ~bitsets[dropped * word_count + word]
        failed = 0
        for condition in range(len(is_kept)):
            failures = ~bitsets[condition * word_count + word] * is_kept[condition]
            candidates &= ~(failed & failures)
            failed |= failures
        if not candidates:
            continue
        if dropped < 0:
            _add_rows(workspace, len(is_kept), word, candidates & ~failed)
        for condition in range(len(is_kept)):
            if is_kept[condition]:
                _add_rows(workspace, condition, word, candidates & ~bitsets[condition * word_count + word])


@inline
def _add_rows(workspace: _RuleWorkspace, index: int, word: int, bits: int) -> None:
    workspace.weights[index] += sum_word_weights(workspace.rows, word, bits)
    workspace.errors[index] += sum_word_weights(workspace.rows, word, bits & ~workspace.class_rows[word])


def extract_rule_set(tree: Tree, dataset: Dataset, row_sets: RowSets, config: MultiwayConfig) -> list[Rule]:
    """Return the simplified rules of `tree` by descending confidence, followed by the default rule.

    `row_sets` must have the row weights that `tree` was grown with.
    """
    workspace = _RuleWorkspace(config=config, rows=row_sets.rows, all_rows=row_sets.all_rows)
    simplified = {}
    report_progress = get_progress_callback()
    for path_index, (leaf, path_conditions) in enumerate(iterate_leaf_paths(tree)):
        conditions = [
            simple
            for merged in path_conditions
            for simple in merged.to_simple_conditions(dataset.category_counts[merged.column])
        ]
        if tree.weight[leaf] > 0 and conditions:
            workspace.class_rows = row_sets.select_class(int(tree.value[leaf].argmax()))
            workspace.bitsets = np.array(list(map(row_sets.evaluate_condition, conditions)))
            workspace.weights, workspace.errors = np.zeros((2, len(conditions) + 1))
            workspace.is_kept = np.ones(len(conditions), np.int64)
            _simplify_rule(workspace)
            kept = tuple(condition for condition, is_kept in zip(conditions, workspace.is_kept, strict=True) if is_kept)
            simplified[frozenset(kept)] = kept
        report_progress(path_index / tree.leaf_count)
    rules = [_build_rule(kept, row_sets.select_rows(kept), row_sets) for kept in simplified.values()]
    rules = sorted((rule for rule in rules if rule.row_count), key=lambda rule: -round(rule.confidence, 9))
    return _select_rules(rules, row_sets)


def _build_rule(conditions: tuple[Condition, ...], covered_rows: Bitset, row_sets: RowSets) -> Rule:
    return Rule(conditions, count_rows(covered_rows), row_sets.sum_class_weights(covered_rows))


class _VoteTally(Struct):
    """The votes of a rule set on each training row."""

    rows: WeightedRows
    votes: Floats  # per row and class
    rule_counts: Int32s  # per row, the rules that cover it
    default_class: int
    # Outputs of `_measure_rule`.
    error_reduction: float  # the weight of the errors that the rule prevents, minus that of the errors it causes
    exclusive_weight: float  # of the rows that no other rule covers


@kernel
def _add_votes(tally: _VoteTally, covered_rows: Ints, rule_votes: Floats, sign: int) -> None:
    """Add a rule to `tally`, or remove it if `sign` is -1."""
    votes, rule_counts, class_count = tally.votes, tally.rule_counts, len(rule_votes)
    for word in range(len(covered_rows)):
        bits = covered_rows[word]
        while bits:
            row = 64 * word + count_trailing_zeros(bits)
            bits &= bits - 1
            rule_counts[row] += sign
            for label in range(class_count):
                votes[row * class_count + label] += sign * rule_votes[label]


@kernel
def _measure_rule(tally: _VoteTally, covered_rows: Ints, rule_votes: Floats) -> None:
    """Set the outputs of `tally` for one of its rules."""
    error_reduction = exclusive_weight = 0.0
    for word in range(len(covered_rows)):
        bits = covered_rows[word]
        while bits:
            row = 64 * word + count_trailing_zeros(bits)
            bits &= bits - 1
            votes = tally.votes[row * len(rule_votes) :]
            class_with = class_without = 0
            for label in range(1, len(rule_votes)):
                if votes[label] > votes[class_with]:
                    class_with = label
                if votes[label] - rule_votes[label] > votes[class_without] - rule_votes[class_without]:
                    class_without = label
            if tally.rule_counts[row] == 1:
                class_without = tally.default_class
                exclusive_weight += tally.rows.weights[row]
            if class_with != class_without:
                label = tally.rows.labels[row]
                error_reduction += tally.rows.weights[row] * (int(class_with == label) - int(class_without == label))
    tally.error_reduction, tally.exclusive_weight = error_reduction, exclusive_weight


def _select_rules(rules: list[Rule], row_sets: RowSets) -> list[Rule]:
    """Remove the rules that prevent at most `ERRORS_PER_CONDITION` errors per condition, and append the default rule.

    `rules` are sorted by descending confidence. Two passes visit them from the least confident to the most.
    """
    row_count = len(row_sets.rows.labels)
    tally = _VoteTally(
        rows=row_sets.rows,
        votes=np.zeros((row_count, row_sets.class_count)),
        rule_counts=np.zeros(row_count, np.int32),
        default_class=row_sets.sum_class_weights(row_sets.all_rows).argmax(),
    )
    for rule in rules:
        _add_votes(tally, row_sets.select_rows(rule.conditions), rule.confidence * rule.probabilities, 1)
    for _ in range(2):
        kept = []
        for rule in reversed(rules):
            covered_rows, rule_votes = row_sets.select_rows(rule.conditions), rule.confidence * rule.probabilities
            _measure_rule(tally, covered_rows, rule_votes)
            # A rule for the default class is still useful for its probabilities on rows that no other rule covers.
            is_sole_cover = tally.exclusive_weight > max(0.02 * row_sets.total_weight, 0.5 * rule.class_weights.sum())
            if tally.error_reduction > ERRORS_PER_CONDITION * len(rule.conditions) or is_sole_cover:
                kept.append(rule)
            else:
                _add_votes(tally, covered_rows, rule_votes, -1)
        rules = kept[::-1]
    default_rows = row_sets.all_rows & pack_mask(tally.rule_counts == 0)
    return [*rules, _build_rule((), default_rows if default_rows.any() else row_sets.all_rows, row_sets)]


def convert_rule_to_tree(rule: Rule, row_sets: RowSets, class_costs: NDArray | None) -> Tree:
    """Return `rule` as a chain of splits whose final leaf holds its class probabilities times its confidence.

    A missing value satisfies no condition. `class_costs` are divided out of the probabilities.
    """
    tree = Tree.allocate_nodes(2 * len(rule.conditions) + 1, row_sets.class_count)
    rows = row_sets.all_rows
    tree.row_counts[0] = count_rows(rows) if rule.conditions else rule.row_count
    tree.weight[0] = row_sets.total_weight
    node = 0
    entries = []
    for index, condition in enumerate(rule.conditions):
        matching_rows = rows & row_sets.evaluate_condition(condition)
        left = 2 * index + 1
        branch = int(condition.lower_bound is not None)
        tree.column[node] = condition.column
        tree.first_child[node] = left
        tree.missing_branch[node] = 1 - branch
        if bound := condition.lower_bound or condition.upper_bound:
            tree.threshold[node] = bound.threshold
            tree.threshold_margin[node] = bound.threshold_margin
        else:
            tree.threshold[node] = np.nan
        # A synthetic impurity: each condition then adds the rule's covered weight to the importance of its column.
        tree.impurity[node] = (len(rule.conditions) - index) * rule.class_weights.sum() / tree.weight[node]
        entries += [(node, code) for code in sorted(condition.codes or ())]
        for child, child_rows in ((left + branch, matching_rows), (left + 1 - branch, rows ^ matching_rows)):
            tree.row_counts[child] = count_rows(child_rows)
            tree.weight[child] = row_sets.sum_weights(child_rows)
        node = left + branch
        rows = matching_rows
    probabilities = rule.probabilities if class_costs is None else rule.probabilities / class_costs
    vote_weight = rule.confidence if rule.conditions else DEFAULT_RULE_WEIGHT
    tree.value[node] = probabilities / probabilities.sum() * vote_weight
    entry_nodes, entry_codes = np.array(entries, np.int32).reshape(-1, 2).T
    return replace(tree, category_nodes=entry_nodes.copy(), category_codes=entry_codes.copy())

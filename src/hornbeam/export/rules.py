"""Export of a model as if-then rules, one per leaf."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from hornbeam.export.formatting import (
    compute_dispersion,
    format_condition,
    format_count,
    format_number,
    format_predictions,
)
from hornbeam.export.options import (
    CategoryLimit,
    resolve_class_names,
    resolve_feature_names,
    resolve_max_categories,
    validate_optional_count,
)
from hornbeam.inference.aggregation import AggregationMethod
from hornbeam.inference.links import Link
from hornbeam.model.model import Model, get_model
from hornbeam.tree.conditions import SHORT_LIST_LENGTH, Condition, iterate_leaf_paths
from hornbeam.tree.node_layout import HAS_MISSING
from hornbeam.tree.structure import Tree

LEAF_VALUE_DIGITS = 6  # an ensemble sums hundreds of leaf values, so their rounding errors accumulate
_LINK_DESCRIPTIONS = {
    Link.IDENTITY: "The sum is the prediction.",
    Link.LOG: "The prediction is exp(sum).",
    Link.LOGIT: "The sum is the log odds of {positive_class}, whose probability is 1 / (1 + exp(-sum)).",
    Link.SOFTMAX: "Each class has its own sum, and their softmax gives the probabilities.",
}


@dataclass(frozen=True)
class Rule:
    """A leaf and the conditions on the path to it. All statistics describe the training rows.

    Attributes
    ----------
    conditions : str
        The conditions, joined by "and". Empty if the rule applies to every row.
    prediction : str
        The class, one number per target, or the signed leaf value of a gradient boosting tree.
    rows : int
        Number of training rows that satisfy the conditions. For the default rule of a C5.0 rule set, the number that
        no other rule covers.
    support : float
        The leaf's fraction of the tree's training weight.
    accuracy : float or None
        The predicted class's fraction of the leaf's weight; in a C5.0 rule set, the confidence. None for regression,
        for gradient boosting and for a leaf of zero weight.
    spread : float or None
        Standard deviation of the target, or its mean absolute deviation from the prediction with
        `criterion="absolute_error"`. None for classification, for gradient boosting and for other criteria.
    tree : int
        Index of the tree in the ensemble; in a rule set, index of the trial.
    node : int
        Index of the leaf, as `apply` returns it.
    votes : tuple of float
        In a rule set, the weight that the rule adds to each class when it applies. Otherwise empty.
    """

    conditions: str
    prediction: str
    rows: int
    support: float
    accuracy: float | None
    spread: float | None
    tree: int = 0
    node: int = 0
    votes: tuple[float, ...] = ()


def rules_of(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_categories: CategoryLimit = "auto",
    max_trees: int | None = None,
    spell_missing: bool | None = None,
    max_conditions: int | None = None,
) -> list[Rule]:
    """Return the rules of a fitted model as records, one per leaf of each tree.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    feature_names : sequence of str, default=None
        One name per column. If None, the names seen in `fit` are used.
    class_names : sequence of str, default=None
        One name per class, in the order of `classes_`. If None, the class labels are used.
    max_categories : int, "auto" or None, default="auto"
        Maximum number of categories listed in a condition. If None, all are listed. "auto" is None, or 10 if the
        model's leaf count times the category count of its split columns exceeds 2,000,000.
    max_trees : int, default=None
        Maximum number of trees, or of trials in a C5.0 rule set. If None, all are included.
    spell_missing : bool, default=None
        If True, append "or missing" to every condition that a missing value satisfies. If False, append it only where
        the split had missing values in training. None means True if any split had missing values in training.
    max_conditions : int, default=None
        Maximum number of conditions per rule; "…" replaces the rest. The statistics still describe the full rule.

    Returns
    -------
    rules : list of Rule
        The rules, ordered by tree.
    """
    model = get_model(model)
    max_categories = resolve_max_categories(model, max_categories)
    validate_optional_count("max_trees", max_trees, 1)
    validate_optional_count("max_conditions", max_conditions, 0)
    names = resolve_feature_names(model, feature_names)
    labels = resolve_class_names(model, class_names)
    builder = _RuleBuilder(
        model, names, labels, max_categories, max_conditions, _resolve_spell_missing(model, spell_missing)
    )
    if model.is_rule_set:
        return list(builder.iter_rule_set_rules(max_trees))
    return [rule for tree_index in range(len(model.trees))[:max_trees] for rule in builder.iter_tree_rules(tree_index)]


def export_rules(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_categories: CategoryLimit = "auto",
    max_trees: int | None = None,
    spell_missing: bool | None = None,
) -> str:
    """Return a fitted model as text, with one if-then rule per leaf.

    A rule has one condition per column, followed by its support and its accuracy or spread on the training rows. An
    ensemble is listed tree by tree, after a sentence on how the trees are combined.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    feature_names : sequence of str, default=None
        One name per column. If None, the names seen in `fit` are used.
    class_names : sequence of str, default=None
        One name per class, in the order of `classes_`. If None, the class labels are used.
    max_categories : int, "auto" or None, default="auto"
        Maximum number of categories listed in a condition. If None, all are listed. "auto" is None, or 10 if the
        model's leaf count times the category count of its split columns exceeds 2,000,000.
    max_trees : int, default=None
        Maximum number of trees, or of trials in a C5.0 rule set. If None, all are included.
    spell_missing : bool, default=None
        If True, append "or missing" to every condition that a missing value satisfies. If False, append it only where
        the split had missing values in training. None means True if any split had missing values in training.

    Returns
    -------
    text : str
        The rules, one per line.
    """
    model = get_model(model)
    rules = rules_of(
        model,
        feature_names=feature_names,
        class_names=class_names,
        max_categories=max_categories,
        max_trees=max_trees,
        spell_missing=spell_missing,
    )
    is_rule_set = model.is_rule_set
    labels = resolve_class_names(model, class_names)
    noun, tree_count = ("trial", len(model.trial_sizes)) if is_rule_set else ("tree", len(model.trees))
    lines = [] if model.aggregation is None else [_describe_aggregation(model, labels)]
    for tree_index, tree_rules in groupby(rules, lambda rule: rule.tree):
        if model.aggregation is not None:
            lines.append("")
            if tree_count > 1 or not is_rule_set:
                suffix = _format_heading_suffix(model, tree_index, labels)
                lines.append(f"{noun.capitalize()} {tree_index + 1} of {tree_count}{suffix}")
        lines += [_format_rule(model, rule, rule_number) for rule_number, rule in enumerate(tree_rules, 1)]
    notes = []
    if hidden_count := tree_count - 1 - rules[-1].tree:
        notes.append(f"Not shown: {format_count(hidden_count, 'more ' + noun)}.")
    if is_rule_set:
        notes.append("A condition on a missing value does not hold.")
    elif model.trees.uses_fractional_instances:
        notes.append(
            "A row with a missing value or an unseen category is spread over every branch of a question that it "
            "cannot answer, by their training weights, and gets the mean of those rules' class shares."
        )
    elif not _resolve_spell_missing(model, spell_missing):
        notes.append("Where training met no missing value, one follows the branch that had more training weight.")
    if notes:
        lines += ["", *notes]
    return "\n".join(lines) + "\n"


def _describe_aggregation(model: Model, labels: Sequence[str]) -> str:
    """Return the sentences that explain how the rules of the ensemble `model` combine into one prediction."""
    aggregation = model.aggregation
    assert aggregation is not None
    if aggregation.method is AggregationMethod.RULE_VOTE:
        text = "Every rule that holds votes with its confidence. The default decides where none does."
    elif aggregation.is_gradient_boosting:
        base_scores = [np.format_float_positional(value, trim="-") for value in aggregation.base_score]
        if len(base_scores) > 1:
            base_scores = [f"{score} for {label}" for score, label in zip(base_scores, labels, strict=True)]
        text = f"Start from {', '.join(base_scores)}, and add the step of the one rule that holds in each tree. "
        text += _LINK_DESCRIPTIONS[aggregation.link].format(positive_class=labels[-1] if labels else "")
    else:
        qualifier = "weighted " if (aggregation.tree_weights != 1).any() else ""
        text = "One rule holds in each tree. "
        if aggregation.method is AggregationMethod.MEDIAN:
            text += f"The prediction is the {qualifier}median of theirs."
        elif not labels:
            text += f"The prediction is the {qualifier}mean of theirs."
        elif aggregation.uses_hard_voting:
            text += f"Each votes for its class, and the largest {qualifier}vote wins."
        else:
            text += f"The probabilities are the {qualifier}mean of their class shares."
    return text if model.target_schema.costs is None else f"{text} The class of least expected cost is chosen."


@dataclass(frozen=True)
class _RuleBuilder:
    """Converts the leaves of a model to `Rule` records."""

    model: Model
    feature_names: list[str]
    class_names: list[str]  # empty for regression
    max_categories: int | None
    max_conditions: int | None
    always_show_missing: bool  # append "or missing" even where training had no missing value

    def iter_tree_rules(self, tree_index: int) -> Iterator[Rule]:
        """Yield one rule per leaf of the tree at `tree_index`."""
        tree = self.model.unpack_tree(tree_index, is_lazy=True)
        texts: dict[Condition, str] = {}
        for leaf, conditions in iterate_leaf_paths(tree):
            # Consecutive leaves have most of their conditions in common.
            texts = {condition: texts.get(condition) or self._format_condition(condition) for condition in conditions}
            prediction, accuracy, dispersion = self._summarize_leaf(tree, tree_index, leaf)
            yield Rule(
                conditions=_join_conditions(list(texts.values()), self.max_conditions),
                prediction=prediction,
                rows=tree.row_counts.item(leaf),
                support=tree.weight.item(leaf) / (tree.weight.item(0) or 1.0),
                accuracy=accuracy,
                spread=dispersion,
                tree=tree_index,
                node=int(tree.get_node_ids(leaf)),
            )

    def iter_rule_set_rules(self, max_trials: int | None) -> Iterator[Rule]:
        """Yield the rules of the first `max_trials` trials of a C5.0 rule set.

        Each rule is stored as a tree with exactly one nonzero leaf.
        """
        assert self.model.aggregation is not None
        trial_sizes = self.model.trial_sizes[:max_trials]
        total_row_count = 0
        for tree_index, trial in enumerate(np.repeat(np.arange(len(trial_sizes)), trial_sizes).tolist()):
            tree = self.model.unpack_tree(tree_index)
            leaf, conditions = next(path for path in iterate_leaf_paths(tree) if tree.value[path[0]].any())
            probabilities = tree.value[leaf] / tree.value[leaf].sum()
            class_index = self.model.target_schema.select_class_indices(probabilities)
            row_count = int(tree.row_counts[leaf])
            if conditions:
                support = float(tree.weight[leaf] / tree.weight[0])
                total_row_count = int(tree.row_counts[0])
            else:  # the default rule stores the count of uncovered rows, but the weight of all rows
                support = row_count / max(total_row_count, row_count, 1)
            yield Rule(
                conditions=_join_conditions(list(map(self._format_condition, conditions)), self.max_conditions),
                prediction=self.class_names[class_index],
                rows=row_count,
                support=support,
                accuracy=float(probabilities[class_index]),
                spread=None,
                tree=trial,
                node=leaf,
                votes=tuple((tree.value[leaf] * self.model.aggregation.tree_weights[tree_index]).tolist()),
            )

    def _summarize_leaf(self, tree: Tree, tree_index: int, leaf: int) -> tuple[str, float | None, float | None]:
        """Return the formatted prediction, the accuracy and the dispersion of `leaf`; None where not applicable."""
        model, aggregation = self.model, self.model.aggregation
        values = tree.value[leaf]
        if aggregation is not None and aggregation.is_gradient_boosting:
            leaf_value = float(values[0] * aggregation.tree_weights[tree_index])
            sign = "+" if leaf_value >= 0 else ""
            return sign + format_number(leaf_value + 0.0, LEAF_VALUE_DIGITS), None, None
        if self.class_names:
            uses_hard_voting = aggregation is not None and aggregation.uses_hard_voting
            class_index = values.argmax() if uses_hard_voting else model.target_schema.select_class_indices(values)
            return self.class_names[class_index], float(values[class_index]) if tree.weight[leaf] else None, None
        dispersion = compute_dispersion(_get_criterion(model), tree.impurity.item(leaf))
        return format_predictions(values, tree.value[0]), None, dispersion

    def _format_condition(self, condition: Condition) -> str:
        """Format `condition`, listing the allowed categories instead of the excluded ones where that reads better."""
        column = self.model.schema.columns[condition.column]
        name = self.feature_names[condition.column]
        suffix = ""
        if condition.is_negated and condition.codes:
            excluded_count, allowed_count = len(condition.codes), condition.count_complement(column)
            is_fractional = self.model.trees.uses_fractional_instances
            # The last branch of a multiway split is stored as the complement of the other branches.
            is_long_exclusion = excluded_count > max(SHORT_LIST_LENGTH, allowed_count)
            if 0 < allowed_count <= excluded_count and (is_fractional or is_long_exclusion):
                condition = condition.expand_negation(len(column.categories))
                suffix = "" if is_fractional else " or unseen"
        text = format_condition(
            condition, column, name, self.max_categories, always_show_missing=self.always_show_missing
        )
        return text + suffix


def _join_conditions(texts: list[str], max_conditions: int | None) -> str:
    """Join the condition `texts` with "and", replacing those after the first `max_conditions` by an ellipsis."""
    if max_conditions is not None and len(texts) > max_conditions:
        texts = [*texts[:max_conditions], "…"]
    if len(texts) == 1:
        return texts[0]
    # Without parentheses, "a or missing and b" would be ambiguous.
    return " and ".join([f"({text})" if text.endswith((" or missing", " or unseen")) else text for text in texts])


def _format_rule(model: Model, rule: Rule, rule_number: int) -> str:
    """Format the conditions and the prediction of `rule`, followed by its statistics in parentheses."""
    if rule.conditions:
        prefix = f"Rule {rule_number}: if {rule.conditions} then"
    else:
        prefix = "Default:" if model.is_rule_set else f"Rule {rule_number}: always"
    statistics = [format_count(rule.rows, "row"), f"support {rule.support:.1%}"]
    if rule.accuracy is not None:
        statistics.append(f"{'confidence' if model.is_rule_set else 'accuracy'} {rule.accuracy:.1%}")
    if rule.spread is not None:
        statistics.append(f"spread {format_number(rule.spread)}")
    return f"{prefix} {rule.prediction} ({', '.join(statistics)})"


def _format_heading_suffix(model: Model, tree_index: int, labels: list[str]) -> str:
    """Return the suffix of a tree's heading: its class in multiclass boosting, its weight if weighted, or ""."""
    aggregation = model.aggregation
    assert aggregation is not None
    if aggregation.is_gradient_boosting:
        return f", for {labels[aggregation.output_offsets[tree_index]]}" if aggregation.link is Link.SOFTMAX else ""
    is_weighted = aggregation.method is not AggregationMethod.RULE_VOTE and (aggregation.tree_weights != 1).any()
    return f", weight {format_number(aggregation.tree_weights[tree_index], LEAF_VALUE_DIGITS)}" if is_weighted else ""


def _get_criterion(model: Model) -> str:
    return (model.training_metadata.tree_parameters or model.parameters).get("criterion", "squared_error")


def _resolve_spell_missing(model: Model, spell_missing: bool | None) -> bool:
    """Return `spell_missing`, or if it is None, whether any split of `model` had missing values in training."""
    return bool((model.trees.nodes[:, 1] & HAS_MISSING).any()) if spell_missing is None else spell_missing

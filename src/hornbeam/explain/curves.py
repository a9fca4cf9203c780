"""Scores of a model as a function of its size, for `plot_pruning_curve`."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import to_raw_table
from hornbeam.data.alignment import require_aligned_indexes
from hornbeam.data.dataset_builder import DatasetBuilder
from hornbeam.data.indexing import take_rows, to_indexable
from hornbeam.exceptions import InputError, suppress_unseen_category_warning
from hornbeam.metrics.scorers import build_scorer, encode_targets, get_default_scoring, get_target_schema
from hornbeam.model.model import Model, get_model
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.tree.packed import pack_tree

MAX_SIZE_COUNT = 25
FOLD_COUNT = 4  # one of these folds is the validation set


@dataclass(frozen=True, eq=False)
class SizeCurve:
    """Training and validation scores at each model size."""

    sizes: NDArray[np.int64]  # in ascending order
    training: NDArray[np.float64] | None
    validation: NDArray[np.float64] | None
    size_name: str  # "leaves", "trees", "rounds", "trials" or "rules"
    score_name: str
    is_loss: bool = False  # whether lower scores are better

    @property
    def best_index(self) -> int | None:
        """The index of the best validation score, or None if there are none. The smallest model wins ties."""
        if self.validation is None:
            return None
        losses = self.validation if self.is_loss else -self.validation
        min_loss = np.nanmin(losses)
        return int(np.argmax(losses <= min_loss + abs(min_loss) * 1e-9))


def compute_size_curve(
    model: Any, X: Any = None, y: Any = None, *, X_val: Any = None, y_val: Any = None, scoring: str | None = None
) -> SizeCurve:
    """Return the scores of `model` at a range of sizes.

    Without `X`, return the curve that was recorded during fitting. Without `X_val`, fit a clone on three quarters of
    `X` and validate it on the rest.
    """
    if (X is None) != (y is None) or (X_val is None) != (y_val is None):
        raise InputError("X and y must be passed together, and so must X_val and y_val.")
    if X is None:
        if X_val is not None or scoring is not None:
            raise InputError("X_val and scoring require the training data X and y.")
        return _get_recorded_curve(model)
    if isinstance(model, Model) or not hasattr(type(model), "model_"):
        raise InputError(f"Expected a fitted Hornbeam estimator; got {type(model).__name__}.")
    require_aligned_indexes(X_val, "_val", y=y_val)
    if X_val is None:
        X, y, X_val, y_val = _split_train_validation(model, to_indexable(X), to_indexable(y))
        # Indices in `cv` refer to all rows, so they do not apply to the training rows of this split.
        has_index_pairs = isinstance(getattr(model, "cv", None), Iterable)
        model = _clone_estimator(model, **({"cv": None} if has_index_pairs else {})).fit(X, y)
    else:
        require_aligned_indexes(X, y=y)
    # Validation rows may contain unseen categories; do not repeat that warning for every size.
    with suppress_unseen_category_warning():
        return _evaluate_sizes(model, [(X, y), (X_val, y_val)], scoring)


def _get_recorded_curve(model: Any) -> SizeCurve:
    """Return the cross-validation or boosting losses that were recorded when `model` was fitted."""
    if curve := get_model(model).training_metadata.pruning_curve:
        leaf_counts, losses = curve.leaf_counts[::-1], curve.losses[::-1]
        return SizeCurve(leaf_counts, None, losses, "leaves", "cross-validated loss", is_loss=True)
    if hasattr(model, "train_loss_"):
        training = model.train_loss_
        validation = model.validation_loss_ if len(model.validation_loss_) else None
        return SizeCurve(np.arange(len(training)), training, validation, "rounds", "loss", is_loss=True)
    raise InputError('Only gradient boosting and a tree with ccp_alpha="cv" record a curve. Pass X and y.')


def _clone_estimator(model: Any, **parameters: Any) -> Any:
    from sklearn.base import clone

    return clone(model).set_params(**parameters)


def _split_train_validation(model: Any, X: Any, y: Any) -> tuple[Any, ...]:
    """Return `X_train, y_train, X_val, y_val`. Copies stay together, and time-ordered rows are split by time."""
    builder = DatasetBuilder(
        estimator_name=type(model).__name__,
        task=get_target_schema(model).task,
        is_single_output=False,
        categorical_features=model.categorical_features,
        class_weight=None,
    )
    # As in `fit`, a fold count in `cv` overrides the time order.
    cv = FOLD_COUNT if isinstance(getattr(model, "cv", None), numbers.Integral) else None
    plan = ValidationPlan.from_dataset(builder.build_dataset(X, y, None), cv, FOLD_COUNT, split_count=1, seed=0)
    if (split := next(plan.iterate_splits(), None)) is None:
        raise InputError("X has too few rows for a validation split. Pass X_val and y_val.")
    return tuple(take_rows(table, rows.astype(np.int32)) for rows in split for table in (X, y))


def _evaluate_sizes(model: Any, datasets: list[tuple[Any, Any]], scoring: str | None) -> SizeCurve:
    """Score `model` at each size on `datasets`, which holds the training and the validation `(X, y)`."""
    target_schema = get_target_schema(model)
    score_name = scoring or get_default_scoring(target_schema)
    scored_tables = []  # (scorer, X) for the training rows, then for the validation rows
    for X, y in datasets:
        y_true = encode_targets(target_schema, y, to_raw_table(X).row_count, model.n_outputs_)
        scored_tables.append((build_scorer(score_name, target_schema, y_true), X))
    if hasattr(model, "staged_predict"):
        predict_stages: Callable = model.staged_predict if target_schema.is_regression else model.staged_predict_proba
        training, validation = (
            np.array([score(values.reshape(len(values), -1)) for values in predict_stages(X)])
            for score, X in scored_tables
        )
        if not len(training):
            raise InputError("Cannot compute a curve: the model kept no boosting iteration.")
        return SizeCurve(np.arange(1, len(training) + 1), training, validation, "rounds", score_name)
    size_name, submodels = _build_submodels(model, *datasets[0])
    scores = {
        size: [score(submodel.predict_values(X, model.n_jobs)) for score, X in scored_tables]
        for size, submodel in submodels
    }
    training, validation = np.array([scores[size] for size in sorted(scores)]).T
    return SizeCurve(np.array(sorted(scores)), training, validation, size_name, score_name)


def select_sizes(max_size: int) -> list[int]:
    """Return up to `MAX_SIZE_COUNT` sizes from 1 to `max_size`, denser at the start, where scores change fastest."""
    if max_size <= MAX_SIZE_COUNT:
        return list(range(1, max_size + 1))
    return np.unique(np.geomspace(1, max_size, MAX_SIZE_COUNT).round()).astype(int).tolist()


def _build_submodels(estimator: Any, X: Any, y: Any) -> tuple[str, Iterable[tuple[int, Model]]]:
    """Return the unit of size of `estimator`, and a lazy sequence of `(size, submodel)` pairs."""
    model = get_model(estimator)
    if model.aggregation is None:
        is_cart = hasattr(estimator, "cost_complexity_pruning_path")
        trees = _fit_pruned_trees(estimator, X, y) if is_cart else iterate_truncated_trees(model)
        return "leaves", ((submodel.trees.leaf_count, submodel) for submodel in trees)
    if not model.is_rule_set:
        return "trees", ((count, take_first_trees(model, count)) for count in select_sizes(len(model.trees)))
    trial_ends = np.cumsum(model.trial_sizes).tolist()
    if len(trial_ends) > 1:
        trial_counts = select_sizes(len(trial_ends))
        return "trials", ((count, take_first_trees(model, trial_ends[count - 1])) for count in trial_counts)
    return "rules", ((size - 1, _take_first_rules(model, size - 1)) for size in select_sizes(len(model.trees)))


def _fit_pruned_trees(estimator: Any, X: Any, y: Any) -> Iterator[Model]:
    """Yield models that are refitted with decreasing `ccp_alpha` along the cost-complexity pruning path."""
    # Every size must be pruned from the same tree, so fix the seed if growing is randomized.
    is_random = estimator.splitter == "random" or estimator.max_features is not None
    seed_parameters = {"random_state": 0} if is_random and estimator.random_state is None else {}
    pruning_path = _clone_estimator(estimator, **seed_parameters).cost_complexity_pruning_path(X, y)
    alphas = np.unique(pruning_path.ccp_alphas)[::-1]
    for rank in select_sizes(len(alphas)):
        alpha = float(alphas[rank - 1])
        yield _clone_estimator(estimator, ccp_alpha=alpha, cv=None, **seed_parameters).fit(X, y).model_


def iterate_truncated_trees(model: Model) -> Iterator[Model]:
    """Yield copies of the single-tree `model` that are truncated at increasing depths, from its root to all of it."""
    tree = model.tree
    for level_count in select_sizes(int(tree.depth.max()) + 1):
        is_collapsed = (tree.depth == level_count - 1) & (tree.is_continuation == 0)
        yield replace(model, trees=pack_tree(tree.collapse_nodes(is_collapsed)))


def _take_first_rules(model: Model, rule_count: int) -> Model:
    """Return the rule set `model` with zero weight for all but its first `rule_count` rules and its default rule."""
    assert model.aggregation is not None
    tree_weights = model.aggregation.tree_weights.copy()
    tree_weights[rule_count:-1] = 0  # the default rule is last
    return replace(model, aggregation=replace(model.aggregation, tree_weights=tree_weights))


def take_first_trees(model: Model, tree_count: int) -> Model:
    """Return the ensemble of the first `tree_count` trees of `model`."""
    assert model.aggregation is not None
    return replace(
        model, trees=model.trees.slice_trees(0, tree_count), aggregation=model.aggregation.truncate(tree_count)
    )

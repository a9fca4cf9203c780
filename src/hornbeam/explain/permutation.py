"""Permutation importance: the decrease in a model's score when one column is shuffled."""

import copy
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import is_sparse, to_raw_table
from hornbeam.data.alignment import require_aligned_indexes
from hornbeam.data.indexing import RowIndices, permute_column, take_rows, to_indexable
from hornbeam.data.targets import validate_sample_weight
from hornbeam.exceptions import ExternalModelError, InputError
from hornbeam.export.columns import find_used_columns
from hornbeam.export.formatting import escape_unprintable, format_number
from hornbeam.export.text_table import format_table
from hornbeam.metrics.scorers import Scorer, build_scorer, encode_targets, get_default_scoring, get_target_schema
from hornbeam.model.model import Model, get_model
from hornbeam.runtime.threads import resolve_thread_count

# Takes a column index, or None to shuffle no column, and the permutation of the rows.
PermutedScorer = Callable[[int | None, RowIndices], float]


@dataclass(frozen=True, repr=False, eq=False)
class PermutationImportances:
    """The result of `permutation_importance`. It prints as a table, with the most important column first.

    Attributes
    ----------
    importances : ndarray of shape (n_features, n_repeats)
        Decrease in the score for each column and repetition.
    feature_names : list of str
        Names of the columns, in the model's order.
    baseline_score : float
        Score with no column shuffled.
    scoring : str
        Name of the score.
    """

    importances: NDArray[np.float64]
    feature_names: list[str]
    baseline_score: float
    scoring: str

    @property
    def importances_mean(self) -> NDArray[np.float64]:
        """The mean importance of each column over the repetitions, with shape (n_features,)."""
        return self.importances.mean(axis=1)

    @property
    def importances_std(self) -> NDArray[np.float64]:
        """The standard deviation of each column's importance over the repetitions, with shape (n_features,)."""
        return self.importances.std(axis=1)

    def __getitem__(self, name: str) -> Any:
        """Return the attribute `name`. scikit-learn's result also supports access by key."""
        if not hasattr(self, name):
            raise KeyError(name)
        return getattr(self, name)

    def __repr__(self) -> str:
        means, deviations = self.importances_mean, self.importances_std
        lines = [
            [escape_unprintable(self.feature_names[index]), f"{means[index]:.4f}", f"± {deviations[index]:.4f}"]
            for index in np.argsort(-means, kind="stable")
        ]
        heading = f"Fall in {self.scoring}, from {format_number(self.baseline_score)}, when a column is shuffled"
        return f"{heading}\n{format_table(lines, '<><')}"


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    scoring: str | Callable[..., float] | None = None,
    n_repeats: int = 5,
    random_state: Any = 0,
    sample_weight: Any = None,
    max_samples: float = 1.0,
    n_jobs: int | None = None,
) -> PermutationImportances:
    """Compute the decrease in the score when each column is shuffled.

    Use rows that were not seen in training: on training rows, a memorized column appears important.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table of shape (n_samples, n_features)
        Rows to score.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        Targets of `X`.
    scoring : str or callable, default=None
        Name of a scikit-learn scorer, or a function of `(estimator, X, y)`. If None, accuracy or R².
    n_repeats : int, default=5
        Number of times that each column is shuffled.
    random_state : int, Generator, RandomState or None, default=0
        Seed for the row sample and the permutations.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative row weights for scoring. Rows with weight 0 are excluded.
    max_samples : int or float, default=1.0
        Number (int) or fraction (float) of rows to use. They are sampled once, without replacement.
    n_jobs : int, default=None
        Number of threads for prediction. If None, the estimator's `n_jobs` is used.

    Returns
    -------
    PermutationImportances
        The `importances`, with their `importances_mean`, `importances_std` and `feature_names`.
    """
    if not isinstance(n_repeats, numbers.Integral) or n_repeats < 1:
        raise InputError(f"n_repeats must be an integer of at least 1; got {n_repeats!r}.")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise InputError(f"scoring must be a scorer name, a callable or None; got {scoring!r}.")
    try:
        native_model: Model | None = get_model(model)
    except ExternalModelError:
        native_model = None
    if n_jobs is not None and (native_model is None or callable(scoring)):
        model = copy.copy(model).set_params(n_jobs=n_jobs)  # the estimator itself will predict
    target_schema = get_target_schema(model)
    require_aligned_indexes(X, y=y, sample_weight=sample_weight)
    X = to_indexable(X)
    row_count = X.shape[0]
    if row_count == 0:
        raise InputError("X has no rows.")
    output_count = native_model.output_count if native_model else model.n_outputs_
    y_true = encode_targets(target_schema, y, row_count, output_count)
    rng = _resolve_generator(random_state)
    rows = _sample_row_indices(row_count, max_samples, rng)
    weights = validate_sample_weight(sample_weight, row_count)
    if weights is not None:  # drop zero-weight rows, so that their values are not permuted into other rows
        rows = rows[weights[rows] > 0]
        weights = weights[rows]
        if not len(rows):
            raise InputError("sample_weight is zero for every selected row.")

    X_sample = take_rows(X, rows)
    if callable(scoring):
        scorer_arguments = {} if weights is None else {"sample_weight": weights}
        y_sample = take_rows(to_indexable(y), rows)
        score_name = getattr(scoring, "__name__", "the score")
        names, score_permuted = _build_raw_scorer(
            model, native_model, X_sample, lambda table: scoring(model, table, y_sample, **scorer_arguments)
        )
    else:
        score_name = scoring or get_default_scoring(target_schema)
        score = build_scorer(score_name, target_schema, y_true[rows], weights)
        if native_model is None:
            predict = model.predict if target_schema.is_regression else model.predict_proba
            names, score_permuted = _build_raw_scorer(
                model, native_model, X_sample, lambda table: score(predict(table).reshape(len(rows), -1))
            )
        else:
            thread_count = resolve_thread_count(getattr(model, "n_jobs", None) if n_jobs is None else n_jobs)
            names = native_model.schema.names
            score_permuted = _build_encoded_scorer(native_model, X_sample, score, thread_count)

    baseline = float(score_permuted(None, rows))
    importances = np.zeros((len(names), n_repeats))
    evaluated_columns = find_used_columns(native_model) if native_model and not callable(scoring) else range(len(names))
    for repeat in range(n_repeats):
        # Use one permutation for all columns, so that they share the same sampling noise.
        permutation = rng.permutation(len(rows)).astype(np.int32)
        for column in evaluated_columns:
            importances[column, repeat] = baseline - score_permuted(column, permutation)
    return PermutationImportances(importances, list(names), baseline, score_name)


def _build_encoded_scorer(model: Model, X: Any, score: Scorer, thread_count: int) -> PermutedScorer:
    """Return a function of `(column, permutation)` that scores `model` on `X`, which is encoded only once."""
    encoded = model.encode_table(X)

    def score_permuted(column: int | None, permutation: RowIndices) -> float:
        table = encoded if column is None else encoded.replace_column(column, encoded.read_column(column, permutation))
        return score(model.predict_encoded(table, thread_count))

    return score_permuted


def _build_raw_scorer(
    estimator: Any, native_model: Model | None, X: Any, score: Callable[[Any], float]
) -> tuple[list[str], PermutedScorer]:
    """Return the feature names, and a function of `(column, permutation)` that calls `score` on a shuffled `X`.

    External estimators and custom scorers must receive the type of table that the user passed.
    """
    table = to_raw_table(X[:0] if is_sparse(X) else X)
    if native_model is not None:
        names = native_model.schema.names
        indices = list(native_model.schema.find_column_indices(table, native_model.estimator_name))
    else:
        default_names = [f"x{index}" for index in range(estimator.n_features_in_)]
        names = list(getattr(estimator, "feature_names_in_", default_names))
        index_by_name = {name: index for index, name in enumerate(table.names or ())}
        has_all_names = all(name in index_by_name for name in names)
        indices = [index_by_name[name] for name in names] if has_all_names else list(range(len(names)))

    def score_permuted(column: int | None, permutation: RowIndices) -> float:
        return score(X if column is None else permute_column(X, indices[column], permutation))

    return names, score_permuted


def _resolve_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(1 << 31)
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise InputError(f"random_state must be a non-negative seed or a generator; got {random_state!r}.") from None


def _sample_row_indices(row_count: int, max_samples: float, rng: np.random.Generator) -> RowIndices:
    """Return the sorted indices of `max_samples` rows, sampled without replacement."""
    is_count = isinstance(max_samples, numbers.Integral)
    if not isinstance(max_samples, numbers.Real) or not 0 < max_samples <= (np.inf if is_count else 1):
        raise InputError(f"max_samples must be a positive row count or a fraction in (0, 1]; got {max_samples!r}.")
    sample_count = int(max_samples) if is_count else max(1, int(max_samples * row_count))
    if sample_count >= row_count:
        return np.arange(row_count, dtype=np.int32)
    return np.sort(rng.choice(row_count, sample_count, replace=False)).astype(np.int32)

"""Properties of the validation splits: stratification, copies, groups, time order and partitions."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor, InputError
from hornbeam.data.row_hashes import hash_rows
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.model_selection.roles import VALIDATION
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.model_selection.units import RowUnits


def build_dataset(X, y, weights=None, groups=None):
    estimator = DecisionTreeRegressor() if np.asarray(y).dtype.kind == "f" else DecisionTreeClassifier()
    return estimator._get_dataset_builder().build_dataset(X, y, weights, groups)


def build_plan(X, y, *, cv=None, fold_count=5, seed=0, **arguments):
    return ValidationPlan.from_dataset(build_dataset(X, y, **arguments), cv, fold_count, cv or fold_count, seed)


def count_units(X, y):
    return RowUnits.from_dataset(build_dataset(X, y)).unit_count


def make_dated_table(days, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.random(len(days)), "날짜": pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D")})
    return X, rng.random(len(days))


@pytest.mark.parametrize("fold_count", [2, 5, 16])
def test_folds_are_balanced_and_stratified(fold_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y = rng.choice(5, 2 ** (seed + 1), p=rng.dirichlet(np.full(5, 0.5)))
        folds = RowUnits.from_dataset(build_dataset(rng.random((len(y), 2)), y)).assign_folds(fold_count, seed)
        assert np.ptp(np.bincount(folds, minlength=fold_count)) <= 1
        for label in set(y):
            assert np.ptp(np.bincount(folds[y == label], minlength=fold_count)) <= 2


def test_each_row_is_validated_once_and_the_seed_determines_where():
    X, y = np.random.default_rng(0).random((103, 2)), np.arange(103) % 3
    first, repeated, reseeded = (build_plan(X, y, seed=seed).roles for seed in (7, 7, 8))
    assert ((first == VALIDATION).sum(axis=0) == 1).all()
    assert np.array_equal(first, repeated) and not np.array_equal(first, reseeded)


def test_every_class_is_in_every_training_set():
    for seed in range(10):
        y = np.append(np.arange(37) % 2, [2, 3, 3])
        for training, _ in build_plan(np.random.default_rng(seed).random((40, 2)), y, seed=seed).iterate_splits():
            assert set(y[training]) == {0, 1, 2, 3}


@pytest.mark.parametrize("column_count", [1, 3, 40])
@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("repeats", ["twice", "ten times", "at random", "minority"])
def test_copies_are_never_on_both_sides(repeats, is_regression, column_count):
    rng = np.random.default_rng(0)
    X, y = rng.random((300, column_count)), rng.random(300)
    X[::7, -1] = np.nan if column_count > 1 else X[::7, -1]
    counts = {"twice": 2, "ten times": 10, "at random": rng.integers(1, 6, 300), "minority": 1 + 29 * (y < 0.03)}
    originals = rng.permutation(np.repeat(np.arange(300), counts[repeats]))
    splits = list(build_plan(X[originals], (y if is_regression else y < 0.03)[originals]).iterate_splits())
    assert len(splits) == 5
    for training, validation in splits:
        assert not set(originals[training]) & set(originals[validation])


def test_copies_with_discrete_features_are_found_by_their_continuous_target():
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(200, 2)), rng.random(200)
    assert count_units(np.tile(X, (3, 1)), np.tile(y, 3)) == 200


def make_natural_tables():
    rng = np.random.default_rng(0)
    bits, stores = rng.integers(2, size=(400, 2)), rng.integers(500, size=2000)
    grid = np.array(list(itertools.product(range(4), repeat=5)))[rng.integers(1024, size=1500)]
    products = rng.integers(30, size=600)
    return {
        "xor": (bits, bits[:, 0] ^ bits[:, 1]),
        "one categorical column": (np.char.add("매장", stores.astype(str))[:, None], stores % 2),
        "noisy classes": (np.char.add("매장", stores.astype(str))[:, None], rng.random(2000) < 0.5),
        "most of a grid": (grid, grid.sum(axis=1) % 2),
        "few distinct rows": (rng.random((30, 6))[products], rng.random(30)[products]),
    }


@pytest.mark.parametrize("name", make_natural_tables())
def test_naturally_equal_rows_are_separate_units(name):
    X, y = make_natural_tables()[name]
    assert count_units(X, y) == len(y)


def test_frequent_counts_are_separate_units_beside_many_distinct_ones():
    X = np.arange(2000)[:, None] % 2
    y = np.random.default_rng(0).poisson(np.array([0.2, 1e12])[X[:, 0]]) * 1.0
    assert count_units(X, y) > 0.98 * len(y)


def test_sparse_and_dense_rows_have_equal_hashes():
    X = sparse.random(3000, 12_000, density=0.0001, format="csr", rng=np.random.default_rng(0))
    sparse_table = build_dataset(X, np.arange(3000) % 2).table
    dense_table = build_dataset(X[:300].toarray(), np.arange(300) % 2).table
    rows = np.arange(300, dtype=np.int32)
    assert sparse_table.is_sparse
    np.testing.assert_array_equal(hash_rows(sparse_table, rows), hash_rows(dense_table, rows))


@pytest.mark.parametrize("group_count", [2, 3, 40])
def test_groups_are_never_on_both_sides(group_count):
    rng = np.random.default_rng(0)
    groups = np.char.add("고객", rng.integers(group_count, size=400).astype(str))
    splits = list(build_plan(rng.random((400, 2)), np.arange(400) % 2, groups=groups).iterate_splits())
    assert len(splits) == min(group_count, 5)
    for training, validation in splits:
        assert not set(groups[training]) & set(groups[validation])


ORDERED_DAYS = {
    "ascending": np.arange(300),
    "descending": np.arange(300)[::-1],
    "tied": np.arange(300) // 40,
    "three dates": np.arange(300) // 100,
    "one series after another": np.arange(300) % 60,
    "late entries": np.arange(300) - 5 * (np.arange(300) % 30 == 29),
    "missing dates": np.where(np.arange(300) % 9, np.arange(300), np.nan),
}


@pytest.mark.parametrize("order", ORDERED_DAYS)
def test_ordered_rows_are_validated_on_later_dates(order):
    days = ORDERED_DAYS[order]
    plan = build_plan(*make_dated_table(days))
    splits = list(plan.iterate_splits())
    assert (plan.units.time_column, plan.requires_refit, len(splits)) == ("날짜", True, 5)
    assert days[splits[0][1]].max() == np.nanmax(days)
    for training, validation in splits:
        assert np.nanmax(days[training]) < days[validation].min()


def test_time_order_is_ignored_if_shuffled_constant_or_overridden():
    assert not build_plan(*make_dated_table(np.random.default_rng(0).permutation(300))).requires_refit
    assert not build_plan(*make_dated_table(np.zeros(300))).requires_refit
    assert not build_plan(*make_dated_table(np.arange(300)), cv=5).requires_refit
    assert not build_plan(make_dated_table(np.arange(300))[0], np.arange(300) > 200).requires_refit


@pytest.mark.parametrize("group_span", [10, 300])
def test_groups_and_time_order_hold_together(group_span):
    days = np.arange(300)
    groups = (days + np.random.default_rng(0).integers(6, size=300)) // 10 if group_span == 10 else days % 12
    assert len(build_plan(*make_dated_table(days), groups=groups).roles) == 5
    for training, validation in build_plan(*make_dated_table(days), groups=groups).iterate_splits():
        assert not set(groups[training]) & set(groups[validation])
        assert days[training].max() < days[validation].min()


def test_rows_of_weight_zero_are_as_if_absent():
    rng = np.random.default_rng(0)
    X, y, weights = rng.random((200, 2)), np.arange(200) % 2, rng.integers(2, size=200)
    expected = build_plan(X[weights > 0], y[weights > 0]).roles
    np.testing.assert_array_equal(build_plan(X, y, weights=weights).roles, expected)


@pytest.mark.parametrize("value_count", [3, 64, 65, 1000])
def test_summaries_of_partitions_give_the_same_plan(value_count):
    rng = np.random.default_rng(0)
    X = np.sort(rng.integers(value_count, size=(150, 1)), axis=0).repeat(2, axis=0)
    y = X[:, 0] * 0.5
    summaries = [RowSummary.from_dataset(build_dataset(X[rows], y[rows])) for rows in np.split(np.arange(300), [7, 99])]
    plan = ValidationPlan.from_summary(RowSummary.concatenate(summaries, np.array([False])), None, 5, 5, 0)
    np.testing.assert_array_equal(plan.roles, build_plan(X, y).roles)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.zeros(20), "groups has one distinct value"),
        (np.arange(19), "X has 20 rows, but groups has 19"),
        (np.zeros((20, 2)), r"groups has shape \(20, 2\)"),
        (["a", "b", None, "c"] * 5, "groups is missing in 5"),
        (np.arange(20) % 2, "groups leaves no rows for validation"),
    ],
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises(InputError, match=message):
        build_plan(np.arange(20.0)[:, None], np.arange(20) % 2, groups=groups)

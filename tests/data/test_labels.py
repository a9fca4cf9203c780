"""Labels come back as they were given, and every method that takes labels agrees with them."""

import datetime
import decimal
import pickle
import unicodedata
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hornbeam as hb

X = np.repeat([[0], [1], [2]], 10, axis=0)
DATES = [datetime.date(2026, month, 1) for month in (3, 1, 2)]
DECOMPOSED = [unicodedata.normalize("NFD", text) for text in ("서울", "부산", "대구")]
LARGE_INTEGERS = [2**60 + offset for offset in (2, 0, 1)]
DECIMALS = [decimal.Decimal(text) for text in ("1.10", "0.25", "1.00")]
STORABLE_LABELS = {
    "NFD": (DECOMPOSED, list),
    "NFD in pandas": (DECOMPOSED, pd.Series),
    "dates": (DATES, list),
    "dates in polars": (DATES, pl.Series),
    "dates in arrow": (DATES, pa.array),
    "nanoseconds": (list(np.array([3, 1, 2], "M8[ns]")), np.array),
    "timestamps": (list(pd.to_datetime(DATES).as_unit("ns")), pd.Series),
    "time zone": (list(pd.to_datetime(DATES).tz_localize("Asia/Seoul")), pd.Series),
    "durations": (list(pd.to_timedelta([1500, 1, 20], "ms")), pd.Series),
    "times": ([datetime.time(hour) for hour in (3, 1, 2)], pl.Series),
    "bytes": ([b"a\0", b"a", b"\xff"], list),
    "decimals": (DECIMALS, pd.Series),
    "decimals in polars": (DECIMALS, pl.Series),
    "uuids": ([uuid.UUID(int=value) for value in (3, 1, 2)], list),
    "nullable": (LARGE_INTEGERS, lambda labels: pd.Series(labels, dtype="Int64")),
    "small nullable": ([3, 1, 2], lambda labels: pd.array(labels, dtype="Int8")),
    "128 bits": ([2**100 + offset for offset in (2, 0, 1)], lambda labels: pl.Series(labels, dtype=pl.Int128)),
    "mixed signs": ([2**63 + 1, -1, 2**63], list),
}
UNSTORABLE_LABELS = {
    "Interval": (
        [pd.Interval(start, start + 1) for start in (3, 1, 2)],
        lambda labels: pd.Series(labels, dtype="category"),
    ),
    "Period": ([pd.Period(date, "M") for date in DATES], pd.Series),
    "tuple": ([(1, 2), (0, 5), (1, 1)], pd.Series),
}
LABELS = STORABLE_LABELS | UNSTORABLE_LABELS


def make_target(name):
    labels, container = LABELS[name]
    expected = [labels[index] for index in X[:, 0]]
    return expected, container(expected)


@pytest.mark.parametrize("name", LABELS)
def test_labels_are_returned_and_scored_as_given(name):
    expected, y = make_target(name)
    model = hb.DecisionTreeClassifier(class_weight={expected[0]: 3}).fit(X, y)
    assert list(model.classes_) == sorted(set(expected))
    assert list(model.predict(X)) == list(pickle.loads(pickle.dumps(model)).predict(X)) == expected
    assert model.score(X, y) == model.score(X, expected if name != "tuple" else y) == 1
    assert model.score(X[::-1], y) == hb.evaluate(model, X[::-1], y)["accuracy"] == pytest.approx(1 / 3)
    stump = hb.DecisionTreeClassifier(class_weight={expected[0]: 3}, min_samples_split=99).fit(X, y)
    assert stump.predict_proba(X)[0, sorted(set(expected)).index(expected[0])] == pytest.approx(0.6)


@pytest.mark.parametrize("name", ["NFD", "nanoseconds", "timestamps", "decimals", "nullable", "Interval"])
def test_validation_and_staged_methods_agree_with_labels(name):
    expected, y = make_target(name)
    model = hb.GradientBoostingClassifier(n_estimators=5, min_samples_leaf=1, n_jobs=1).fit(X, y, X_val=X, y_val=y)
    assert list(list(model.staged_predict(X))[-1]) == expected
    assert list(model.staged_score(X, y))[-1] == 1


@pytest.mark.parametrize("name", STORABLE_LABELS)
def test_labels_survive_saving(name, tmp_path):
    expected, y = make_target(name)
    model = hb.DecisionTreeClassifier(class_weight={expected[0]: 3}).fit(X, y)
    hb.save(model, tmp_path / "model.hbm")
    loaded = hb.load(tmp_path / "model.hbm")
    assert list(loaded.predict(X)) == expected
    assert loaded.classes_.dtype == model.classes_.dtype
    assert list(loaded.class_weight) == expected[:1]


@pytest.mark.parametrize("name", UNSTORABLE_LABELS)
def test_other_labels_are_refused_by_type_when_saving(name, tmp_path):
    with pytest.raises(hb.InputError, match=f"of type {name}"):
        hb.save(hb.DecisionTreeClassifier().fit(X, make_target(name)[1]), tmp_path / "model.hbm")


def test_unicode_forms_of_a_label_are_one_class():
    y = ["서울", DECOMPOSED[0], DECOMPOSED[1]]
    model = hb.DecisionTreeClassifier().fit([[0], [1], [2]], y)
    assert model.classes_.tolist() == [DECOMPOSED[1], "서울"]
    assert model.score([[0], [1], [2]], y) == 1


def test_large_integers_beside_a_null_are_exact():
    y = pl.Series([*LARGE_INTEGERS, None])
    model = hb.DecisionTreeClassifier().fit([[0], [1], [2], [3]], y, sample_weight=[1, 1, 1, 0])
    assert model.predict([[0], [1], [2]]).tolist() == LARGE_INTEGERS


@pytest.mark.parametrize("estimator", [hb.DecisionTreeClassifier, hb.DecisionTreeRegressor])
def test_masked_targets_weights_and_groups_are_refused(estimator):
    masked = np.ma.array(X[:, 0] + 1, mask=np.arange(len(X)) == 4)
    with pytest.raises(hb.InputError, match=r"missing .* in 1 of the rows"):
        estimator().fit(X, masked)
    with pytest.raises(hb.InputError, match="sample_weight has masked values"):
        estimator().fit(X, X[:, 0], sample_weight=masked)
    with pytest.raises(hb.InputError, match="groups is missing"):
        estimator(ccp_alpha="cv").fit(X, X[:, 0], groups=masked)


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups"])
def test_permuted_index_is_refused(name):
    frame = pd.DataFrame(X)
    arguments = dict.fromkeys(["y", "sample_weight", "groups"], frame[0] + 1)
    arguments[name] = arguments[name][::-1]
    with pytest.raises(hb.InputError, match=rf"{name}\.loc\[X\.index\].*{name}\.to_numpy\(\)"):
        hb.DecisionTreeClassifier(ccp_alpha="cv").fit(frame, **arguments)


@pytest.mark.filterwarnings("error")
def test_unrelated_and_reset_indexes_are_paired_by_position():
    frame = pd.DataFrame(X).sample(frac=1, random_state=0)
    y = frame[0]
    for index in (y.index, y.index + 1, y.index.astype(str), y.index.astype("Int64"), [0] * len(y)):
        assert hb.DecisionTreeClassifier().fit(frame, y.set_axis(index)).score(frame, y) == 1
    model = hb.DecisionTreeClassifier().fit(frame[:-1], y[:-1].reset_index(drop=True))
    with pytest.raises(hb.InputError, match="another order"):  # X was shuffled, and y was not
        model.fit(frame, y.sort_index())
    with pytest.raises(hb.InputError, match="another order"):
        model.score(frame, y[::-1])

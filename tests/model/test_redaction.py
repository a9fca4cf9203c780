"""What a saved model and a report reveal, and what a model can still do without its row data."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support import ALL_ESTIMATORS, make_target, predict_values

import hornbeam as hb
from hornbeam.cli.main import main
from hornbeam.explain.dependence import partial_dependence
from hornbeam.files.model_format import serialize_model
from hornbeam.model.category_omission import restore_categories_from_table

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")

ROW_COUNT = 503
rng = np.random.default_rng(0)
STORES = rng.integers(90, size=ROW_COUNT)
X = pd.DataFrame(
    {
        "x": rng.standard_normal(ROW_COUNT),
        "email": [f"사용자{index}@example.com" for index in range(ROW_COUNT)],
        "store": [f"store{code:02}" for code in STORES],
        "color": rng.choice(["red", "green", "blue"], ROW_COUNT),
        "clerk": rng.choice([f"clerk{code:02}" for code in range(60)], ROW_COUNT),
        "grade": pd.Categorical(rng.choice(list("DCBA"), ROW_COUNT), list("DCBA"), ordered=True),
    }
)
SIGNAL = (X["x"] + 4 * (STORES % 9 == 0) + (X["color"] == "red") + 3 * (X["clerk"] < "clerk04")).to_numpy()
WEIGHTS = rng.uniform(1, 2, ROW_COUNT)


@pytest.fixture
def save_and_load(tmp_path):
    def run(model, **options):
        hb.save(model, tmp_path / "model.hbm", **options)
        return hb.load(tmp_path / "model.hbm")

    return run


def create_model(estimator_class, **parameters):
    defaults = {"n_estimators": 6, "n_members": 2, "oob_score": True, "bootstrap": True, "random_state": 0}
    model = estimator_class()
    return model.set_params(
        **{name: value for name, value in (defaults | parameters).items() if name in model.get_params()}
    )


def iterate_sequences(value):
    if isinstance(value, np.ndarray | list | tuple):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from iterate_sequences(item)


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_saved_model_predicts_the_same_without_row_data(estimator_class, save_and_load):
    model = create_model(estimator_class)
    model.fit(X, make_target(model, SIGNAL), WEIGHTS)
    loaded = save_and_load(model)
    probe = pd.concat([X, X.apply(lambda column: column.sample(frac=1, random_state=len(column.name)).to_numpy())])
    probe.iloc[::11, 1:5], probe.iloc[::13, 1:5] = "new", None
    np.testing.assert_array_equal(predict_values(loaded, probe), predict_values(model, probe))
    np.testing.assert_array_equal(predict_values(loaded, probe[:3]), predict_values(model, probe[:3]))
    if estimator_class is not hb.AdaBoostRegressor:
        np.testing.assert_array_equal(hb.shap_values(loaded, X[:5]).values, hb.shap_values(model, X[:5]).values)
    stored = serialize_model(loaded.model_)
    del stored["trees"], stored["orderings"]
    assert max(map(len, iterate_sequences(stored))) < 256
    assert save_and_load(loaded).model_.schema == loaded.model_.schema
    assert save_and_load(model, include_row_data=True).model_.schema == model.model_.schema


def test_only_the_categories_that_splits_separate_are_saved(save_and_load, tmp_path, recwarn):
    model = hb.DecisionTreeRegressor(max_leaf_nodes=4).fit(X, SIGNAL - X["x"])
    loaded = save_and_load(model)
    categories = {column.name: column.categories for column in loaded.model_.schema.columns}
    assert (categories["email"], categories["grade"], len(categories["color"])) == ((), (), 3)
    assert len(categories["store"]) < 90 and len(categories["clerk"]) < 60
    assert b"example.com" not in (tmp_path / "model.hbm").read_bytes()
    loaded.predict(X)
    assert not recwarn
    with pytest.warns(hb.UnseenCategoryWarning):
        loaded.predict(X.assign(color="purple"))


def test_column_that_is_split_only_by_missing_values_keeps_no_name(save_and_load, tmp_path):
    table = X[["email"]].mask(X["x"] > 0)
    model = hb.DecisionTreeClassifier().fit(table, X["x"] > 0)
    loaded = save_and_load(model)
    assert b"example.com" not in (tmp_path / "model.hbm").read_bytes()
    np.testing.assert_array_equal(loaded.predict(table), X["x"] > 0)
    assert restore_categories_from_table(loaded.model_, table).schema == model.model_.schema


def test_attributes_that_need_row_data_say_so(save_and_load):
    model = hb.RandomForestClassifier(8, class_weight="balanced", oob_score=True).fit(X, SIGNAL > 1)
    redacted, whole = save_and_load(model), save_and_load(model, include_row_data=True)
    assert redacted.oob_score_ == model.oob_score_
    for name in ("oob_decision_function_", "estimators_samples_"):
        np.testing.assert_equal(getattr(whole, name), getattr(model, name))
        with pytest.raises(AttributeError, match="include_row_data=True"):
            getattr(redacted, name)


@pytest.mark.parametrize("estimator_class", [hb.RandomForestRegressor, hb.GradientBoostingRegressor])
def test_training_table_restores_what_a_warm_start_needs(estimator_class, save_and_load):
    rows = np.append(np.arange(ROW_COUNT), np.arange(50))  # with copies
    data = X.iloc[rows], SIGNAL[rows], WEIGHTS[rows]
    model = create_model(estimator_class, n_estimators=3, max_depth=2, warm_start=True).fit(*data)
    loaded = save_and_load(model)
    assert any(column.omitted_category_count for column in loaded.model_.schema.columns)
    if estimator_class is hb.RandomForestRegressor:
        np.testing.assert_equal(*(each.oob_permutation_importance(*data).importances for each in (loaded, model)))
    expected = clone(model).set_params(n_estimators=6).fit(*data)
    np.testing.assert_allclose(loaded.set_params(n_estimators=6).fit(*data).predict(X), expected.predict(X), atol=1e-5)
    assert getattr(loaded, "oob_score_", None) == getattr(expected, "oob_score_", None)


def test_explanations_take_omitted_categories_from_their_table(save_and_load):
    model = hb.DecisionTreeRegressor(max_depth=1).fit(X, SIGNAL)
    loaded = save_and_load(model)
    assert str(hb.explain_split(loaded, X, SIGNAL)) == str(hb.explain_split(model, X, SIGNAL))
    for name in ("color", "store"):
        actual, expected = (partial_dependence(each, X, name) for each in (loaded, model))
        assert actual.labels == expected.labels and np.array_equal(actual.means, expected.means)


def test_report_recognizes_the_training_table_without_row_hashes(save_and_load, tmp_path):
    loaded = save_and_load(hb.DecisionTreeRegressor(max_depth=3).fit(X[:400], SIGNAL[:400]))
    for rows, expected in ((slice(400), "were not held out"), (slice(300, None), "saved without its row data")):
        hb.report(loaded, X[rows], SIGNAL[rows], tmp_path / "report.html")
        assert expected in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("report_rows", [500, 100])
@pytest.mark.parametrize("estimator_class", [hb.DecisionTreeRegressor, hb.RandomForestRegressor, hb.C45Classifier])
def test_report_prints_no_value_of_a_few_rows(estimator_class, report_rows, tmp_path):
    codes = np.where(np.arange(500) % 10, np.random.default_rng(0).integers(1, 120, 500), 0)
    table = pd.DataFrame({"contact": [f"user{code}@example.com" for code in codes], "x": X["x"][:500]})
    model = create_model(estimator_class)
    y = make_target(model, 5.0 * (codes % 3) + table["x"].to_numpy())
    hb.report(model.fit(table, y), table[:report_rows], y[:report_rows], tmp_path / "report.html")
    assert set(re.findall(r"user(\d+)@", (tmp_path / "report.html").read_text(encoding="utf-8"))) <= {"0"}


@pytest.mark.parametrize("options", [[], ["--include-row-data"]])
def test_command_line_saves_row_data_only_on_request(options, tmp_path):
    X[["x", "color"]].assign(y=SIGNAL > 1).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(SystemExit):
        main(
            [
                "fit",
                str(tmp_path / "data.csv"),
                "--target",
                "y",
                "--model",
                "forest",
                "-o",
                str(tmp_path / "m.hbm"),
                *options,
            ]
        )
    assert hasattr(hb.load(tmp_path / "m.hbm"), "oob_decision_function_") == bool(options)

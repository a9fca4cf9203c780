"""Ordered categorical columns, against the same estimator fitted on their ranks as numbers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier

import hornbeam as hb
from hornbeam.exceptions import InputError, UnseenCategoryWarning

GRADES = ["하", "중", "상", "최상"]  # not in lexicographic order
BOOSTER = hb.GradientBoostingRegressor(n_estimators=8, n_members=2, random_state=0)
FOREST = hb.RandomForestRegressor(8, max_depth=5, oob_score=True, random_state=0)
ESTIMATORS = [
    hb.DecisionTreeClassifier(),
    hb.DecisionTreeRegressor(ccp_alpha="cv", random_state=0),
    hb.ID3Classifier(),
    hb.C45Classifier(),
    hb.C50Classifier(trials=3),
    hb.C50Classifier(rules=True),
    hb.ExtraTreesClassifier(3, random_state=0),
    hb.BaggingClassifier(n_estimators=3, max_features=2, random_state=0),
    hb.AdaBoostRegressor(n_estimators=4, random_state=0),
    FOREST,
    BOOSTER,
]


def make_tables(level_count, row_count=600):
    """Return a table with an ordered column, the same table with its ranks, and a target."""
    rng = np.random.default_rng(0)
    names = GRADES if level_count == 4 else [f"등급{index}" for index in rng.permutation(level_count)]
    codes = np.where(rng.random(row_count) < 0.05, -1, rng.integers(level_count, size=row_count))
    table = pd.DataFrame(
        {
            "x": rng.random(row_count),
            "grade": pd.Categorical.from_codes(codes, names, ordered=True),
            "store": rng.integers(70, size=row_count).astype(str),
        }
    )
    y = np.sin(7 * codes / level_count) + table["x"].to_numpy() - 0.5 + rng.normal(0, 0.3, row_count)
    return table, table.assign(grade=np.where(codes < 0, np.nan, codes)), y


def predict_values(model, table):
    return model.predict_proba(table) if is_classifier(model) else model.predict(table)


@pytest.mark.parametrize("level_count", [4, 63, 64, 300])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_model_equals_model_of_ranks(estimator, level_count, tmp_path):
    table, ranks, y = make_tables(level_count)
    if isinstance(estimator, hb.ID3Classifier):
        table, ranks = table.drop(columns="store"), ranks.drop(columns="store")
    y = y > 0 if is_classifier(estimator) else y
    model, reference = clone(estimator).fit(table, y), clone(estimator).fit(ranks, y)
    expected = predict_values(reference, ranks)
    hb.save(model, tmp_path / "model.hbm")
    for restored in (model, hb.load(tmp_path / "model.hbm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(predict_values(restored, table.astype({"grade": object})), expected)
    np.testing.assert_allclose(predict_values(model, table[:9].to_dict("records")), expected[:9])
    np.testing.assert_allclose(model.feature_importances_, reference.feature_importances_)
    with pytest.warns(UnseenCategoryWarning):
        unseen = predict_values(model, table.assign(grade="unseen"))
    np.testing.assert_allclose(unseen, predict_values(reference, ranks.assign(grade=np.nan)))


@pytest.mark.parametrize("estimator", [FOREST, BOOSTER], ids=["forest", "booster"])
def test_warm_start_equals_warm_start_on_ranks(estimator):
    table, ranks, y = make_tables(100)
    model, reference = (
        clone(estimator).fit(X, y).set_params(warm_start=True, n_estimators=14).fit(X, y) for X in (table, ranks)
    )
    np.testing.assert_allclose(model.predict(table), reference.predict(ranks))
    np.testing.assert_allclose(model.estimators_[-1].predict(table), reference.estimators_[-1].predict(ranks))
    if estimator is FOREST:
        assert model.oob_score_ == reference.oob_score_
        np.testing.assert_allclose(
            model.oob_permutation_importance(table, y).importances,
            reference.oob_permutation_importance(ranks, y).importances,
        )


def test_unseen_category_in_validation_set_is_missing():
    table, _, y = make_tables(4)
    unseen, missing = (clone(BOOSTER).fit(table, y, X_val=table.assign(grade=name), y_val=y) for name in ("?", None))
    np.testing.assert_array_equal(unseen.validation_loss_, missing.validation_loss_)


@pytest.mark.parametrize("estimator", [hb.DecisionTreeRegressor(), FOREST, BOOSTER], ids=["tree", "forest", "booster"])
def test_monotonic_constraint_holds_for_categories_with_and_without_rows(estimator):
    table, _, y = make_tables(300)
    model = clone(estimator).set_params(monotonic_cst={"grade": -1}).fit(table, y)
    predictions = model.predict([{"x": 0.5, "grade": name, "store": "1"} for name in table["grade"].cat.categories])
    assert (np.diff(predictions) <= 1e-12).all()
    assert predictions[0] > predictions[-1]


def test_exports_and_explanations_name_adjacent_categories():
    table = pd.DataFrame({"grade": pd.Categorical(GRADES * 10, GRADES, ordered=True)})
    y = np.tile([0.0, 3.0, 2.0, 9.0], 10)
    model = hb.DecisionTreeRegressor(monotonic_cst=[1]).fit(table, y)
    np.testing.assert_allclose(model.predict(table[:4]), [0, 2.5, 2.5, 9])
    for text in (
        hb.export_text(model),
        hb.export_rules(model),
        hb.export_svg(model),
        hb.explain_split(model, table, y),
    ):
        assert "최상" in str(text)


@pytest.mark.parametrize("estimator", [hb.DecisionTreeRegressor(max_depth=4), BOOSTER], ids=["tree", "booster"])
def test_shap_values_equal_those_of_ranks_and_report_is_written(estimator, tmp_path):
    table, ranks, y = make_tables(100)
    model, reference = clone(estimator).fit(table, y), clone(estimator).fit(ranks, y)
    actual, expected = hb.shap_values(model, table[:40]), hb.shap_values(reference, ranks[:40])
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-9)
    assert "등급" in str(hb.explain_row(model, table.dropna()[:1]))
    hb.report(model, table, y, tmp_path / "report.html")


def test_order_comes_from_pandas_and_arrow_but_not_from_polars_enum():
    table, _, y = make_tables(4)
    arrow_table = pa.Table.from_pandas(table)
    chunked_table = pa.concat_tables([arrow_table[:100], arrow_table[100:]])
    expected = hb.DecisionTreeRegressor(max_depth=3).fit(table, y).predict(table)
    for X in (chunked_table, arrow_table.to_batches()[0], arrow_table.to_pandas(types_mapper=pd.ArrowDtype)):
        model = hb.DecisionTreeRegressor(max_depth=3).fit(X, y)
        assert model.model_.schema.columns[1].categories == tuple(GRADES)
        np.testing.assert_array_equal(model.predict(X), expected)
    with pytest.raises(InputError, match="ordered=True"):
        hb.DecisionTreeRegressor(monotonic_cst=[1]).fit(pl.Series("k", GRADES, pl.Enum(GRADES)).to_frame(), y[:4])

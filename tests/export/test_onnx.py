"""ONNX export: the graph passes the ONNX checker, and its outputs in two runtimes match `predict`."""

import importlib
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from omitted_categories import OMISSION_MODELS, fit_model_with_omitted_categories
from sklearn.base import clone, is_classifier
from special_values import fit_special_values_model
from support import (
    ALL_ESTIMATORS,
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    bin_into_classes,
    import_onnxruntime,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_single_booster,
    make_target,
)

import hornbeam as hb
from hornbeam.data.column_types import ColumnType
from hornbeam.export.onnx import serialize_onnx

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")

REFERENCE_ROW_COUNT = 60  # the reference evaluator is pure Python
TABLE, SIGNAL = make_mixed_table(400)
X_TEST = make_mixed_table(300, seed=1)[0].replace(
    {"색": {"pink": "unseen", "빨강": unicodedata.normalize("NFD", "빨강")}}
)
CLASSES = bin_into_classes(SIGNAL, 3)
COSTS = [[0, 1, 1], [5, 0, 1], [2, 9, 0]]
CASES = {
    "string classes": (hb.DecisionTreeClassifier(), np.array(["낮음", "mid", "high"])[CLASSES]),
    "boolean classes": (hb.DecisionTreeClassifier(max_depth=4), CLASSES > 0),
    "one class": (hb.DecisionTreeClassifier(), np.zeros(400)),
    "tree": (hb.DecisionTreeRegressor(), SIGNAL),
    "two targets": (make_ensemble(hb.ExtraTreesRegressor, 3), np.c_[SIGNAL, CLASSES]),
    "id3": (hb.ID3Classifier(), CLASSES),
    "rules": (hb.C50Classifier(rules=True, trials=3), CLASSES),
    "costs": (hb.C50Classifier(rules=True, costs=COSTS), CLASSES),
    **{
        estimator_class.__name__: (make_ensemble(estimator_class), make_target(estimator_class(), SIGNAL))
        for estimator_class in BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS
    },
    "hard voting": (make_ensemble(hb.RandomForestClassifier, voting="hard", max_depth=3), CLASSES),
    "logistic": (make_single_booster(hb.GradientBoostingClassifier), CLASSES > 0),
    "poisson": (make_single_booster(hb.GradientBoostingRegressor, loss="poisson"), CLASSES),
    "one boosted class": (make_single_booster(hb.GradientBoostingClassifier, 2), np.zeros(400, int)),
}


def build_inputs(model, table):
    def convert_column(column):
        cells = table[column.name]
        if column.column_type == ColumnType.CATEGORY:
            return cells.astype(object).fillna("").to_numpy(object)
        if column.column_type == ColumnType.DATE:
            cells = (cells - pd.Timestamp(0)) / pd.Timedelta(microseconds=1)
        return cells.to_numpy(np.float64, na_value=np.nan)

    return {column.name: convert_column(column) for column in model.model_.schema.columns}


def assert_session_matches_predict(session, model, table):
    if is_classifier(model):
        prediction, probabilities = session.run(["prediction", "probabilities"], build_inputs(model, table))
        np.testing.assert_allclose(probabilities, model.predict_proba(table), rtol=1e-12, strict=True)
        assert prediction.tolist() == model.predict(table).tolist()
    else:
        (prediction,) = session.run(None, build_inputs(model, table))
        np.testing.assert_allclose(prediction, model.predict(table), rtol=1e-12, atol=1e-14, strict=True)


def assert_matches_predict(model, *tables, uses_reference_evaluator=True):
    """Validate the graph of `model`, then compare its outputs on `tables` in both runtimes."""
    content = serialize_onnx(model)
    onnx.checker.check_model(content, full_check=True)
    if uses_reference_evaluator:
        evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator(content)
        for table in filter(len, tables):  # its TreeEnsemble rejects an empty batch
            assert_session_matches_predict(evaluator, model, table[:REFERENCE_ROW_COUNT])
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for table in tables:
        assert_session_matches_predict(session, model, table)


@pytest.mark.parametrize("columns", [["size"], ["색", "size"]], ids=["numbers", "categories"])
@pytest.mark.parametrize("estimator_class", [hb.RandomForestRegressor, hb.RandomForestClassifier])
def test_single_leaf_trees_in_ensemble_match_predict(estimator_class, columns):
    table, y = TABLE[columns][:30], np.arange(30) == 3  # a bootstrap sample without row 3 has a constant target
    model = estimator_class(12, min_samples_leaf=1, random_state=0).fit(table, y * 2 + 1)
    is_single_leaf = [len(model.model_.unpack_tree(index)) == 1 for index in range(12)]
    assert any(is_single_leaf[1:]) and not all(is_single_leaf)
    assert_matches_predict(model, table, X_TEST)


@pytest.mark.parametrize("dropped_columns", [[], ["색", "shop"]], ids=["categories", "numbers"])
@pytest.mark.parametrize("case", CASES)
def test_outputs_match_predict(case, dropped_columns):
    estimator, y = CASES[case]
    assert_matches_predict(
        clone(estimator).fit(TABLE.drop(columns=dropped_columns), y), TABLE, X_TEST, X_TEST[:1], X_TEST[:0]
    )


@pytest.mark.parametrize("estimator", [hb.DecisionTreeRegressor(), hb.RandomForestRegressor(3, random_state=0)])
def test_ordered_categories_match_predict(estimator):
    names = [f"등급{70 - index}" for index in range(70)]
    model = estimator.fit(pd.DataFrame({"grade": pd.Categorical(names, names, ordered=True)}), np.sin(np.arange(70)))
    assert_matches_predict(model, pd.DataFrame({"grade": [*names, "unseen", None]}))


def test_values_one_ulp_from_threshold_match_predict():
    X, y = make_numeric_table(100, 4)
    model = hb.DecisionTreeRegressor().fit(X[:, :1], y)
    thresholds = model.model_.tree.threshold
    boundary_values = np.r_[
        thresholds, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf), np.inf, -np.inf, np.nan
    ]
    assert_matches_predict(model, pd.DataFrame({"x0": boundary_values}))


@pytest.mark.parametrize("category_count", [3, 30, 45, 70])
@pytest.mark.parametrize(
    "estimator_class", [hb.DecisionTreeClassifier, hb.ExtraTreesClassifier, hb.RandomForestRegressor]
)
def test_deep_categorical_trees_match_predict(estimator_class, category_count):
    rng = np.random.default_rng(category_count)
    codes = rng.integers(category_count + 1, size=(1500, 4))
    table = pd.DataFrame(np.array([None, *(f"c{code}" for code in range(category_count))])[codes], columns=list("abcd"))
    model = (
        estimator_class(random_state=0)
        if estimator_class is hb.DecisionTreeClassifier
        else make_ensemble(estimator_class, 3)
    )
    assert_matches_predict(model.fit(table, rng.integers(3, size=1500)), table, table.replace("c1", "unseen"))


@pytest.mark.parametrize("name", OMISSION_MODELS)
def test_omitted_categories_match_predict(name, tmp_path):
    assert_matches_predict(*fit_model_with_omitted_categories(name, tmp_path)[1:])


def test_tree_of_depth_1199_matches_predict():
    table = pd.DataFrame({"x": np.arange(1200)})
    model = hb.DecisionTreeClassifier().fit(table, table["x"] % 2)
    assert_matches_predict(model, table, uses_reference_evaluator=False)  # it would exceed the recursion limit


def test_column_names_do_not_collide_with_internal_tensors():
    table = TABLE.rename(columns={"size": "_constant0", "count": "__Unsqueeze0_0"})
    assert_matches_predict(hb.DecisionTreeRegressor(max_depth=4).fit(table, SIGNAL), table)


@pytest.mark.parametrize("name", ["", "prediction", "probabilities"])
def test_reserved_input_name_is_rejected(name):
    model = hb.DecisionTreeClassifier(max_depth=2).fit(TABLE.rename(columns={"size": name}), CLASSES)
    with pytest.raises(hb.InputError, match="Rename that column"):
        serialize_onnx(model)


@pytest.mark.parametrize("model", [hb.C45Classifier(), hb.C50Classifier(), hb.C50Classifier(trials=2)], ids=repr)
def test_fractional_instances_are_rejected(model, tmp_path):
    with pytest.raises(hb.InputError, match="down every branch"):
        hb.export_onnx(model.fit(TABLE, CLASSES), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_export_writes_file_and_requires_onnx_package(tmp_path, monkeypatch):
    model = hb.DecisionTreeRegressor(max_depth=2).fit(TABLE, SIGNAL)
    path = tmp_path / "모델.onnx"
    hb.export_onnx(model, path)
    assert path.read_bytes() == serialize_onnx(model)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(hb.InputError, match=r"pip install 'hornbeam\[onnx\]'"):
        hb.export_onnx(model, path)


@pytest.mark.parametrize(
    "estimator_class", [cls for cls in ALL_ESTIMATORS if cls not in (hb.C45Classifier, hb.C50Classifier)]
)
def test_special_names_and_values_match_predict(estimator_class):
    assert_matches_predict(*fit_special_values_model(estimator_class))

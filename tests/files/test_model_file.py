import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import (
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    bin_into_classes,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_target,
)

from hornbeam import (
    BaggingClassifier,
    BaggingRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    InputError,
    RandomForestClassifier,
    RandomForestRegressor,
    export_text,
    load,
    save,
)

TABLE, SIGNAL = make_mixed_table(200)
CLASSES = bin_into_classes(SIGNAL, 3)
ROW_INDICES = np.arange(1200).reshape(-1, 1)
CASES = {
    "string classes": (DecisionTreeClassifier(ccp_alpha="cv"), TABLE, np.array(["낮음", "mid", "high"])[CLASSES]),
    "weighted classes": (DecisionTreeClassifier(class_weight={0: 2.0, 3: 0.5}), TABLE, np.array([0, 1, 3])[CLASSES]),
    "boolean classes": (DecisionTreeClassifier(max_features=0.5, random_state=1), TABLE, CLASSES > 0),
    "one class": (DecisionTreeClassifier(), TABLE, np.zeros(200, int)),
    "monotonic constraint": (
        DecisionTreeRegressor(monotonic_cst={"size": 1}, categorical_features=["count"]),
        TABLE,
        SIGNAL,
    ),
    "two targets": (DecisionTreeRegressor(max_depth=4), TABLE, np.c_[SIGNAL, CLASSES]),
    "unnamed columns": (DecisionTreeRegressor(criterion="absolute_error"), *make_numeric_table(100)),
    "depth 1,199": (DecisionTreeClassifier(), ROW_INDICES, ROW_INDICES[:, 0] % 2),
    # The shop column has too many categories for a bitmask.
    **{
        estimator_class.__name__: (make_ensemble(estimator_class, 3), TABLE, make_target(estimator_class(), SIGNAL))
        for estimator_class in BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS
    },
    "hard voting": (
        make_ensemble(RandomForestClassifier, 3, voting="hard", max_depth=3, oob_score=True),
        TABLE,
        CLASSES,
    ),
    "undersampled classes": (make_ensemble(ExtraTreesClassifier, 3, class_weight={0: 5}), TABLE, CLASSES),
    "pruned forest": (make_ensemble(RandomForestRegressor, 3, ccp_alpha=0.02, oob_score=True), TABLE, SIGNAL),
    "forest of two targets": (make_ensemble(ExtraTreesRegressor, 3), TABLE, np.c_[SIGNAL, CLASSES]),
    "sampled columns": (make_ensemble(BaggingRegressor, 3, max_features=3, monotonic_cst={"size": 1}), TABLE, SIGNAL),
    "early stopping": (
        make_ensemble(GradientBoostingClassifier, 300, learning_rate=0.8, n_members=2),
        TABLE,
        SIGNAL > 2,
    ),
    "poisson boosting": (make_ensemble(GradientBoostingRegressor, 3, loss="poisson"), TABLE, CLASSES),
    "one boosted class": (make_ensemble(GradientBoostingClassifier, 2), TABLE, np.zeros(200, int)),
    "deep bagged trees": (
        make_ensemble(BaggingClassifier, 2, bootstrap=False, max_bins=None),
        ROW_INDICES,
        ROW_INDICES[:, 0] % 2,
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "모델.hbm"


@pytest.fixture
def content(path):
    save(DecisionTreeClassifier(max_depth=2).fit(TABLE.drop(columns="shop"), CLASSES), path)
    return path.read_bytes()


@pytest.mark.parametrize("serialization", ["file", "pickle"])
@pytest.mark.parametrize("case", CASES)
def test_model_round_trips(case, serialization, path):
    estimator, X, y = CASES[case]
    model = clone(estimator).fit(X, y)
    predicted = model.predict(X)
    save(model, path, include_row_data=True)
    restored = load(str(path)) if serialization == "file" else pickle.loads(pickle.dumps(model))

    assert type(restored) is type(model)
    assert restored.get_params() | {"estimator": None} == model.get_params() | {"estimator": None}
    assert export_text(restored) == export_text(model)
    np.testing.assert_array_equal(restored.predict(X), predicted, strict=True)
    if hasattr(model, "predict_proba"):
        np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    for name in ("classes_", "feature_names_in_", "n_features_in_", "feature_importances_"):
        np.testing.assert_array_equal(getattr(restored, name, None), getattr(model, name, None), name)
    for name in (
        "oob_score_",
        "oob_prediction_",
        "oob_decision_function_",
        "estimators_samples_",
        "estimators_features_",
        "estimator_weights_",
        "estimator_errors_",
        "member_rounds_",
        "train_loss_",
        "validation_loss_",
    ):
        np.testing.assert_equal(getattr(restored, name, None), getattr(model, name, None), name)
    for tree, expected_tree in zip(
        getattr(restored, "estimators_", ()), getattr(model, "estimators_", ()), strict=True
    ):
        assert (tree.get_params(), export_text(tree)) == (expected_tree.get_params(), export_text(expected_tree))
    is_monotonic = any(value for name, value in model.get_params().items() if name.endswith("monotonic_cst"))
    if hasattr(model, "predict_quantiles") and predicted.ndim == 1 and not is_monotonic:
        np.testing.assert_array_equal(restored.predict_quantiles(X), model.predict_quantiles(X))
    np.testing.assert_array_equal(restored.fit(X, y).predict(X), predicted)


def test_saving_loaded_model_writes_identical_bytes(path, content):
    save(load(path), path)
    assert path.read_bytes() == content


def test_random_state_instance_round_trips(path):
    model = DecisionTreeRegressor(random_state=np.random.RandomState(5)).fit(TABLE, SIGNAL)
    save(model, path)
    assert load(path).random_state.rand() == model.random_state.rand()


def test_failed_save_preserves_existing_file(path, content):
    with pytest.raises(NotFittedError):
        save(DecisionTreeClassifier(), path)
    with pytest.raises(InputError, match="Hornbeam estimator"):
        save(object(), path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


def test_file_truncated_at_any_offset_is_rejected(path, content):
    for size in range(1, len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="truncated"):
            load(path)


def test_file_with_bit_flipped_at_any_offset_is_rejected(path, content):
    for offset in range(len(content)):
        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << offset % 8
        path.write_bytes(corrupted)
        with pytest.raises(InputError, match=path.name):
            load(path)


def test_file_with_trailing_bytes_is_rejected(path, content):
    path.write_bytes(content + b"\n")
    with pytest.raises(InputError, match="corrupt"):
        load(path)


@pytest.mark.parametrize("other_content", [b"", b"x,y\n1,2\n", pickle.dumps([1, 2])], ids=["empty", "table", "pickle"])
def test_file_of_other_format_is_rejected(path, other_content):
    path.write_bytes(other_content)
    with pytest.raises(InputError, match="not a Hornbeam model"):
        load(path)


def test_missing_file_raises_input_error(path):
    with pytest.raises(InputError, match=path.name):
        load(path)

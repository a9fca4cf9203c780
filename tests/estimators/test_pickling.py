"""Pickles of estimators store the model format under public names."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from support import ALL_ESTIMATORS, make_mixed_table, make_numeric_table, make_target, predict_values

import hornbeam as hb

X, SIGNAL = make_mixed_table(200)


class TreeSubclass(hb.DecisionTreeRegressor):
    def fit(self, X, y):
        self.row_count_ = len(X)
        return super().fit(X, y)


def load_with_names(content):
    """Unpickle `content`, and also return the names that it takes from Hornbeam."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("hornbeam"):
                names.add(f"{module}.{name}")
            return super().find_class(module, name)

    return RecordingUnpickler(io.BytesIO(content)).load(), names


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_pickle_names_only_the_public_class(estimator_class, tmp_path):
    model = estimator_class(random_state=0)
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=3)
    expected = predict_values(model.fit(X, make_target(model, SIGNAL)), X)
    loaded, names = load_with_names(pickle.dumps(model))
    assert names == {f"hornbeam.{estimator_class.__name__}"}
    joblib.dump(model, tmp_path / "model.joblib")
    hb.save(model, tmp_path / "model.hbm")
    for other in (loaded, copy.deepcopy(model), joblib.load(tmp_path / "model.joblib", mmap_mode="r")):
        np.testing.assert_array_equal(predict_values(other, X), expected)
        hb.save(other, tmp_path / "other.hbm")
        assert (tmp_path / "other.hbm").read_bytes() == (tmp_path / "model.hbm").read_bytes()


def test_external_ensemble_and_tree_list_name_only_public_classes():
    table, y = make_numeric_table()
    model = hb.BaggingRegressor(Ridge(), 20, max_features=3, oob_score=True, random_state=0).fit(table, y)
    loaded, names = load_with_names(pickle.dumps(model))
    assert names == {"hornbeam.BaggingRegressor"}
    assert loaded.oob_score_ == model.oob_score_
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    trees, names = load_with_names(pickle.dumps(hb.RandomForestRegressor(2).fit(table, y).estimators_))
    assert (len(trees), names) == (2, {"hornbeam.DecisionTreeRegressor"})


def test_subclass_keeps_its_type_and_attributes():
    model = TreeSubclass(max_depth=2).fit(X, SIGNAL)
    loaded = pickle.loads(pickle.dumps(model))
    assert (type(loaded), loaded.row_count_) == (TreeSubclass, len(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_newer_format_is_rejected():
    state = hb.DecisionTreeRegressor(max_depth=1).fit(X, SIGNAL).__getstate__()
    state["model_"]["format"] += 1
    with pytest.raises(hb.InputError, match="newer Hornbeam"):
        hb.DecisionTreeRegressor().__setstate__(state)

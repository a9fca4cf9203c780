"""Migration of the pickles that release 0.1 wrote."""

import json
import pickle
import runpy
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest

import hornbeam as hb
from hornbeam.cli.main import main

# The pickles also hold scikit-learn's own estimators, from the version of their time.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

DIRECTORY = Path(__file__).with_name("legacy_pickles")
GENERATOR = runpy.run_path(str(DIRECTORY / "generate.py"))
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
COMPOSITE_NAMES = [name for name in EXPECTED if name.startswith(("pipeline", "external", "search"))]
X, Y, LABELS = GENERATOR["make_table"]()


def assert_predicts_as_released(model, name):
    values = GENERATOR["predict_values"](model, GENERATOR["select_features"](name, X)[:8])
    np.testing.assert_allclose(values, EXPECTED[name], rtol=1e-12)


def migrate_to_pickle(name, tmp_path):
    hb.migrate(DIRECTORY / name, tmp_path / "new.pkl")
    return pickle.loads((tmp_path / "new.pkl").read_bytes())


def run_migrate(capsys, source, destination):
    with pytest.raises(SystemExit) as exit_info:
        main(["migrate", str(source), "-o", str(destination)])
    return exit_info.value.code, capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in COMPOSITE_NAMES])
def test_estimator_becomes_model_file(name, tmp_path, capsys):
    status, message = run_migrate(capsys, DIRECTORY / name, tmp_path / "new.hbm")
    assert status == 0
    assert "runs the code" in message
    assert_predicts_as_released(hb.load(tmp_path / "new.hbm"), name)


@pytest.mark.parametrize("name", EXPECTED)
def test_any_content_becomes_pickle(name, tmp_path):
    assert_predicts_as_released(migrate_to_pickle(name, tmp_path), name)
    assert_predicts_as_released(joblib.load(tmp_path / "new.pkl"), name)
    assert b"hornbeam." not in (tmp_path / "new.pkl").read_bytes()
    assert "hornbeam.core.model" not in sys.modules


@pytest.mark.parametrize("name", [*COMPOSITE_NAMES, "unfitted.pkl"])
def test_content_without_model_file_requires_pickle_path(name, tmp_path):
    with pytest.raises(hb.InputError, match=r"ends in \.pkl"):
        hb.migrate(DIRECTORY / name, tmp_path / "new.hbm")
    assert not list(tmp_path.iterdir())
    hb.migrate(DIRECTORY / name, tmp_path / "new")
    assert hasattr(pickle.loads((tmp_path / "new").read_bytes()), "predict")


def test_date_labels_become_model_file(tmp_path):
    hb.migrate(DIRECTORY / "date-labels.pkl", tmp_path / "new.hbm")
    expected = migrate_to_pickle("date-labels.pkl", tmp_path).classes_
    assert hb.load(tmp_path / "new.hbm").classes_.tolist() == expected.tolist()


def test_training_results_survive(tmp_path):
    forest = migrate_to_pickle("forest.joblib", tmp_path)
    assert forest.oob_prediction_.shape == Y.shape
    assert [len(rows) for rows in forest.estimators_samples_] == [len(X)] * 3
    assert forest.predict_interval(X).shape == (len(X), 2)
    first_tree = forest[0].predict(X)
    np.testing.assert_array_equal(forest.set_params(n_estimators=5).fit(X, Y)[0].predict(X), first_tree)
    assert len(forest) == 5
    tree = migrate_to_pickle("tree.pkl", tmp_path)
    assert tree.ccp_alpha_ in tree.cv_results_.alphas
    assert len(migrate_to_pickle("boosting.joblib", tmp_path).validation_loss_) == 4


def test_parameters_labels_and_tree_lists_survive(tmp_path):
    unfitted = migrate_to_pickle("unfitted.pkl", tmp_path)
    assert (unfitted.n_estimators, unfitted.estimator.max_depth) == (7, 2)
    assert [label.month for label in migrate_to_pickle("date-labels.pkl", tmp_path).classes_] == [1, 2]
    trees = migrate_to_pickle("trees.pkl", tmp_path)["trees"]
    np.testing.assert_allclose(np.mean([tree.predict(X[:8]) for tree in trees], axis=0), EXPECTED["forest.joblib"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "not a valid pickle"),
        (b"x,y\n1,2\n", "not a valid pickle"),
        ((DIRECTORY / "tree.pkl").read_bytes()[:900], "not a valid pickle"),
        (b"HORNBEAM" + bytes(24), "opens without migration"),
        (b"cno_such_module\nThing\n.", "no_such_module.* must be importable"),
    ],
    ids=["absent", "empty", "table", "truncated", "model file", "unknown class"],
)
def test_invalid_source_is_rejected_and_output_is_kept(content, message, tmp_path):
    if content is not None:
        (tmp_path / "old.pkl").write_bytes(content)
    (tmp_path / "new.hbm").write_bytes(b"previous")
    with pytest.raises(hb.InputError, match=message):
        hb.migrate(tmp_path / "old.pkl", tmp_path / "new.hbm")
    assert (tmp_path / "new.hbm").read_bytes() == b"previous"


def test_source_is_never_overwritten(tmp_path, capsys):
    path = shutil.copy(DIRECTORY / "tree.pkl", tmp_path)
    assert run_migrate(capsys, path, path)[0] == 2
    with pytest.raises(hb.InputError, match="would be overwritten"):
        hb.migrate(path, path)
    assert Path(path).read_bytes() == (DIRECTORY / "tree.pkl").read_bytes()


def compute_squared_error_derivatives(y_true, raw_scores):
    return raw_scores - y_true, np.ones_like(raw_scores)


def test_dropping_a_function_parameter_is_reported(tmp_path):
    model = hb.GradientBoostingRegressor(loss=compute_squared_error_derivatives, n_estimators=2).fit(X, Y)
    joblib.dump(model, tmp_path / "old.joblib")
    with pytest.warns(UserWarning, match="function in loss"):
        hb.migrate(tmp_path / "old.joblib", tmp_path / "new.hbm")

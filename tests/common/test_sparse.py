"""A sparse matrix produces the same model and predictions as its dense equivalent."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from support import make_target

import hornbeam as hb
from hornbeam.data import schema
from hornbeam.inference import sparse

RNG = np.random.default_rng(0)
DENSE = np.where(RNG.random((900, 40)) < 0.06, RNG.standard_normal((900, 40)).round(1), 0.0)
DENSE[:, 0] = RNG.integers(1, 4, 900)
SIGNAL = DENSE[:, :20].sum(axis=1) + RNG.standard_normal(900) / 4
DENSE[RNG.random(DENSE.shape) < 0.002] = np.nan
DENSE = np.hstack([DENSE, np.eye(900, 10)])
BOOSTING_PARAMETERS = {"n_estimators": 8, "min_samples_leaf": 3, "random_state": 0}
MODELS = [
    hb.DecisionTreeClassifier(),
    hb.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=3, max_leaf_nodes=30),
    hb.DecisionTreeRegressor(max_depth=12, ccp_alpha="cv"),
    hb.DecisionTreeRegressor(criterion="absolute_error", max_depth=4),
    hb.RandomForestClassifier(4, oob_score=True, random_state=0),
    hb.ExtraTreesRegressor(3, max_depth=8, random_state=0),
    hb.AdaBoostClassifier(n_estimators=6),
    hb.GradientBoostingClassifier(early_stopping=False, **BOOSTING_PARAMETERS),
    hb.GradientBoostingRegressor(n_members=4, **BOOSTING_PARAMETERS),
    hb.GradientBoostingRegressor(max_bins=8, early_stopping=False, **BOOSTING_PARAMETERS),
]


@pytest.fixture(autouse=True)
def _disable_densification(monkeypatch):
    monkeypatch.setattr(schema, "MAX_DENSIFIED_CELLS", 0)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_sparse_fit_matches_dense_fit(model, is_weighted):
    y = make_target(model, SIGNAL)
    weights = np.arange(900) % 3 if is_weighted else None
    matrix = scipy.sparse.csc_array(DENSE)
    sparse_model, dense_model = (clone(model).fit(X, y, weights) for X in (matrix, DENSE))
    assert sparse_model.model_.encode_table(matrix).is_sparse
    np.testing.assert_allclose(
        sparse_model.model_.predict_values(matrix), dense_model.model_.predict_values(DENSE), atol=1e-9
    )
    np.testing.assert_allclose(sparse_model.feature_importances_, dense_model.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("model", MODELS[::3], ids=repr)
def test_zero_skipping_traversal_matches_dense_prediction(model, monkeypatch):
    fitted_model = clone(model).fit(DENSE, make_target(model, SIGNAL)).model_
    matrix = scipy.sparse.csr_matrix(DENSE)
    for nodes_per_step in (0, np.inf):
        monkeypatch.setattr(sparse, "NODES_PER_STEP", nodes_per_step)
        np.testing.assert_array_equal(fitted_model.predict_values(matrix), fitted_model.predict_values(DENSE))


def test_sparse_validation_and_explanations_match_dense():
    matrix = scipy.sparse.csr_matrix(DENSE)
    model = hb.GradientBoostingRegressor(**BOOSTING_PARAMETERS)
    sparse_validated, dense_validated = (
        clone(model).fit(matrix, SIGNAL, X_val=X[:300], y_val=SIGNAL[:300]) for X in (matrix, DENSE)
    )
    np.testing.assert_array_equal(sparse_validated.validation_loss_, dense_validated.validation_loss_)
    np.testing.assert_array_equal(*(hb.shap_values(sparse_validated, X).values for X in (matrix, DENSE)))
    importances = (
        hb.permutation_importance(sparse_validated, X, SIGNAL, n_repeats=1, random_state=0).importances
        for X in (matrix, DENSE)
    )
    np.testing.assert_allclose(*importances, atol=1e-12)


@pytest.mark.parametrize("model", [hb.RandomForestClassifier(2, max_depth=9), MODELS[-3]], ids=repr)
def test_peak_memory_scales_with_stored_entries(model):
    matrix = scipy.sparse.random(40_000, 5_000, 0.0005, "coo", random_state=np.random.default_rng(0))
    y = np.arange(40_000) % 2
    clone(model).fit(matrix, y).predict(matrix)  # warm up, to exclude the compiler's allocations
    tracemalloc.start()
    clone(model).fit(matrix, y).predict(matrix)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40_000 * 5_000  # one byte per dense cell

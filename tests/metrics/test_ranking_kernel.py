import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from hornbeam.metrics.ranking import compute_average_precision, compute_roc_auc
from hornbeam.metrics.ranking_kernel import compute_binary_aucs


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_aucs_equal_scikit_learn_with_ties_and_weights(decimals):
    rng = np.random.default_rng(decimals)
    is_positive, weights = rng.random(200) < 0.3, rng.integers(4, size=200) / 3
    scores = (rng.standard_normal((3, 200)) + is_positive).round(decimals)
    for sample_weight in (None, weights):
        expected = [roc_auc_score(is_positive, row, sample_weight=sample_weight) for row in scores]
        assert compute_binary_aucs(is_positive, scores, sample_weight) == pytest.approx(expected, rel=1e-12)


def test_auc_of_one_class_is_nan():
    assert np.isnan(compute_binary_aucs(np.ones(3, bool), np.arange(3.0)[None])).all()


@pytest.mark.parametrize("decimals", [2, 12])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_metrics_of_many_classes_equal_scikit_learn(decimals, is_weighted):
    rng = np.random.default_rng(0)
    y = rng.choice(np.setdiff1d(np.arange(30), [0, 7, 29]), 300)
    probabilities = (rng.dirichlet(np.ones(30), 300) + 0.03 * np.eye(30)[y]).round(decimals)
    weights = rng.integers(3, size=300) * rng.random(300) * (y != 3) if is_weighted else None
    classes = np.flatnonzero(np.bincount(y, weights))
    for compute, oracle in [(compute_roc_auc, roc_auc_score), (compute_average_precision, average_precision_score)]:
        expected = np.mean([oracle(y == label, probabilities[:, label], sample_weight=weights) for label in classes])
        assert compute(y, probabilities, weights) == pytest.approx(expected, abs=1e-12)
    assert np.isnan(compute_roc_auc(np.ones(300, int), probabilities))

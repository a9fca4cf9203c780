"""The fraction of variance that a categorical column explains is close to the true one, and is 0 for noise."""

import numpy as np
import pandas as pd
import pytest

import hornbeam as hb
from hornbeam.growers.category_significance import MAX_UNTESTED_CATEGORIES
from hornbeam.training.category_evidence import MAX_SAMPLE_ROWS, MAX_UNMEASURED_IN_TREE, measure_category_evidence


def make_table(row_count, level_count):
    """Return a table with a text column and a number, each row's category effect, and noise. Both have variance 1."""
    generator = np.random.default_rng(0)
    levels = generator.integers(level_count, size=row_count)
    X = pd.DataFrame({"k": np.char.add("level", levels.astype(str)), "x": generator.uniform(-1, 1, row_count)})
    return X, 2.0 * (levels % 2) - 1, generator.normal(size=row_count)


def measure_evidence(X, y, sample_weight=None, max_unmeasured=MAX_UNTESTED_CATEGORIES):
    return measure_category_evidence(hb.DecisionTreeRegressor()._build_dataset(X, y, sample_weight), max_unmeasured)


@pytest.mark.parametrize("max_unmeasured", [MAX_UNTESTED_CATEGORIES, MAX_UNMEASURED_IN_TREE])
@pytest.mark.parametrize("extra_levels", [0, 1])
def test_column_is_measured_only_above_the_category_limit(max_unmeasured, extra_levels):
    X, effect, noise = make_table(2000, max_unmeasured + extra_levels)
    evidence = measure_evidence(X, effect + noise, max_unmeasured=max_unmeasured)
    assert (evidence.explained_fractions[0] > 0.4) == bool(extra_levels)


@pytest.mark.parametrize("row_count", [MAX_SAMPLE_ROWS, 2 * MAX_SAMPLE_ROWS])
@pytest.mark.parametrize("level_count", [10, 62, 64, 300])
@pytest.mark.parametrize("signal", ["target", "residuals", "interaction"])
def test_explained_fraction_is_close_to_the_true_half(signal, level_count, row_count):
    X, effect, noise = make_table(row_count, level_count)
    y = noise + {"target": effect, "residuals": effect + 30 * X["x"], "interaction": effect * np.sign(X["x"])}[signal]
    evidence = measure_evidence(X, y)
    assert 0.4 < evidence.explained_fractions[0] < 0.53
    assert (0 in evidence.signals) == (signal != "target")


@pytest.mark.parametrize("level_count", [10, 300, 3000, 10**9])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_noise_column_has_no_evidence(level_count, is_weighted):
    X, _, noise = make_table(2000, level_count)
    weights = np.random.default_rng(1).exponential(size=len(X)) if is_weighted else None
    evidence = measure_evidence(X, X["x"] + noise, weights)
    assert not evidence.signals
    assert not evidence.compute_min_discounts().any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("origin", "scale"), [(-1e14, 1), (0, 1e-140), (0, 1e140)])
@pytest.mark.parametrize("weight", [1e-290, 1e300])
def test_evidence_is_independent_of_the_origin_and_the_scales(origin, scale, weight):
    X, effect, noise = make_table(2000, 100)
    y = effect + noise + 30 * X["x"]
    evidence = measure_evidence(X, origin + scale * y, np.full(len(X), weight))
    np.testing.assert_allclose(evidence.explained_fractions, measure_evidence(X, y).explained_fractions, atol=0.01)

"""Row-wise weighted medians, compared with NumPy."""

import numpy as np
import pytest

from hornbeam.inference.weighted_median import compute_weighted_medians


@pytest.mark.parametrize("value_count", [1, 2, 7, 8, 9, 50])
def test_weighted_medians_match_numpy(value_count):
    rng = np.random.default_rng(value_count)
    shape = 50, value_count
    tied = rng.integers(-3, 3, shape)
    heavy_tailed = rng.standard_cauchy(shape) ** 9
    adjacent_floats = 1 + rng.integers(3, size=shape) * 2.0**-52
    values = np.vstack([tied, heavy_tailed, adjacent_floats])
    weights = rng.integers(1, 4, value_count).astype(float)
    expected = [np.quantile(row, 0.5, weights=weights, method="inverted_cdf") for row in values]
    np.testing.assert_array_equal(compute_weighted_medians(values, weights)[:, 0], expected)

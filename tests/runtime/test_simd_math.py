"""The SIMD math functions against NumPy."""

import numpy as np

from hornbeam.runtime.jit import Floats, Struct, kernel
from hornbeam.runtime.jit.simd import LANES, load, store
from hornbeam.runtime.jit.simd_math import absolute, exp, log, reduce_max, reduce_sum


class MathTask(Struct):
    inputs: Floats
    exponentials: Floats
    logarithms: Floats
    maxima: Floats
    sums: Floats


@kernel
def evaluate_functions(task):
    for start in range(0, len(task.inputs), LANES):
        vector = load(task.inputs, start)
        store(task.exponentials, start, exp(vector))
        store(task.logarithms, start, log(absolute(vector)))
        task.maxima[start // LANES] = reduce_max(vector)
        task.sums[start // LANES] = reduce_sum(vector)


def test_simd_functions_match_numpy():
    rng = np.random.default_rng(0)
    inputs = np.r_[rng.uniform(-700, 700, 4000), rng.normal(1, 1e-3, 800), -np.logspace(-300, 300, 800), np.ones(8)]
    exponentials, logarithms = np.empty((2, len(inputs)))
    maxima, sums = np.empty((2, len(inputs) // LANES))
    evaluate_functions(
        MathTask(inputs=inputs, exponentials=exponentials, logarithms=logarithms, maxima=maxima, sums=sums)
    )
    np.testing.assert_allclose(exponentials, np.exp(inputs.clip(-700, 700)), rtol=1e-9)
    np.testing.assert_allclose(logarithms, np.log(np.abs(inputs)), rtol=3e-9)
    np.testing.assert_array_equal(maxima, inputs.reshape(-1, LANES).max(axis=1))
    np.testing.assert_allclose(sums, inputs.reshape(-1, LANES).sum(axis=1), rtol=1e-10)

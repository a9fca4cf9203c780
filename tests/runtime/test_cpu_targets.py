"""Kernels use SIMD vectors wider than most CPUs support, so LLVM must be able to lower them for any target."""

import json
import os
import subprocess
import sys

import numpy as np

PROGRAM = """
import json, numpy as np, polars as pl, hornbeam as hb

rng = np.random.default_rng(0)
X = pl.DataFrame(rng.integers(0, 300, (2000, 4))).with_columns(name=rng.integers(0, 20, 2000).astype(str))
y = (X[:, 0] + 10 * X["name"].cast(int) + rng.normal(0, 50, 2000) > 250).to_numpy()
models = hb.DecisionTreeClassifier(), hb.ExtraTreesClassifier(3), hb.GradientBoostingClassifier(n_estimators=3)
fitted = [model.set_params(random_state=0).fit(X[:1500], y[:1500]) for model in models]
print(json.dumps([model.predict_proba(X).tolist() for model in fitted]))
"""


def predict_in_subprocess(**environment):
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=os.environ | environment, capture_output=True, check=True
    )
    return json.loads(process.stdout)


def test_generic_cpu_target_gives_same_predictions():
    np.testing.assert_allclose(
        predict_in_subprocess(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=""), predict_in_subprocess(), atol=1e-9
    )

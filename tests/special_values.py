"""A table whose column names and values need escaping or full precision in exports."""

import functools

import numpy as np
import pandas as pd
from support import make_target


@functools.cache
def fit_special_values_model(estimator_class):
    """Return a fitted model and rows to predict: the training rows, then a copy with additional missing values."""
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(6, 160))
    X = pd.DataFrame(
        {
            "größe": 1_700_000_000.0 + codes[0],
            "价格": 1 + codes[1] * 1e-9,
            "len [cm]": 52.52001 + codes[2] * 3e-5,
            "age<30": np.array([-np.inf, 0, np.nan, np.inf])[codes[3]],
            "a b": np.array(["it's", 'a "b"', "<&>", "$x_$"])[codes[4]],
            "a_b": codes[5] * -1e300,
        }
    )
    model = estimator_class(random_state=0)
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=6)
    model.fit(X, make_target(model, codes.sum(axis=0) + rng.random(160)))
    return model, pd.concat([X, X.mask(rng.random(X.shape) < 0.2)], ignore_index=True)

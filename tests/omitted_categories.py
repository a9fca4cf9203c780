"""Models whose files omit some categories of one column, and all categories of another."""

import numpy as np
import pandas as pd
from sklearn.base import clone

import hornbeam as hb

# name: (estimator, category count)
OMISSION_MODELS = {
    "masks": (hb.DecisionTreeClassifier(max_depth=3), 40),
    "lists": (hb.DecisionTreeClassifier(max_depth=3), 100),
    "encodings": (hb.RandomForestClassifier(2, max_depth=2, max_features=None, random_state=0), 400),
    "missing only": (hb.DecisionTreeClassifier(max_depth=1), 100),
}


def fit_model_with_omitted_categories(name, directory):
    """Return the fitted model `name`, its copy after a save to `directory` and a load, and its training table."""
    estimator, category_count = OMISSION_MODELS[name]
    codes = np.arange(6 * category_count) % category_count
    x = np.random.default_rng(0).standard_normal(len(codes))
    X = pd.DataFrame({"unused": "u", "shop": [f"s{code}" if code > 4 else None for code in codes], "x": x})
    y = codes <= 4 if name == "missing only" else (codes % 5 == 0) | (x > 1.5)
    model = clone(estimator).fit(X, y)
    hb.save(model, directory / "model.hbm")
    loaded = hb.load(directory / "model.hbm")
    unused_column, shop_column, _ = loaded.model_.schema.columns
    assert not unused_column.categories and shop_column.omitted_category_count
    return model, loaded, X

"""The low-latency path for small batches, compared with the general path."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import make_mixed_table, make_numeric_table, make_target

import hornbeam as hb

X, SIGNAL = make_mixed_table(400)
ROWS = X.astype(object).where(X.notna(), None).to_dict("records")
ESTIMATORS = [
    hb.DecisionTreeClassifier(),
    hb.DecisionTreeRegressor(),
    hb.C45Classifier(),
    hb.RandomForestClassifier(5, voting="hard"),
    hb.AdaBoostRegressor(n_estimators=3),
    hb.GradientBoostingClassifier(n_estimators=5),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_small_batches_match_large_batch_on_concurrent_threads(estimator):
    predict = getattr(estimator.fit(X, make_target(estimator, SIGNAL)), "predict_proba", estimator.predict)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(predict, ROWS))), predict(X))
    np.testing.assert_array_equal(estimator.predict(ROWS[:7]), estimator.predict(X)[:7])

    table, signal = make_numeric_table()
    estimator.fit(table, make_target(estimator, signal))
    np.testing.assert_array_equal(predict(table[:5].astype(np.float32)), predict(table)[:5])


def test_single_row_raises_general_errors_and_warnings():
    estimator = hb.DecisionTreeRegressor().fit(X, SIGNAL)
    with pytest.warns(hb.UnseenCategoryWarning, match="색"):
        estimator.predict(ROWS[0] | {"색": "보라"})
    with pytest.raises(hb.InputError, match="'size'"):
        estimator.predict(ROWS[0] | {"size": "large"})
    with pytest.raises(hb.InputError, match="is missing a column required by the model: 'day'"):
        estimator.predict({name: value for name, value in ROWS[0].items() if name != "day"})
    with pytest.raises(hb.InputError, match="A dict is treated as one row, but its values are sequences"):
        estimator.predict(X.to_dict("list"))

"""The model and its predictions do not depend on the input container."""

import datetime
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from support import assert_same_tree, bin_into_classes, make_mixed_table, make_numeric_table

from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor, UnseenCategoryWarning

CONTAINERS = {
    "polars": pl.from_pandas,
    "polars categoricals": lambda X: pl.from_pandas(X).cast({"색": pl.Categorical, "day": pl.Date}),
    "arrow": pa.Table.from_pandas,
    "pandas categoricals": lambda X: X.astype(
        {"색": pd.CategoricalDtype(["pink", "x", "파랑", "grey", "빨강", "green"])}
    ),
    "pandas on arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "pandas objects": lambda X: X.astype(object),
    "time zones": lambda X: X.assign(day=X["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Seoul")),
    "object array": lambda X: X.to_numpy(),
    "rows": lambda X: pl.from_pandas(X).rows(),
    "dicts": lambda X: pl.from_pandas(X).to_dicts(),
}
MATRICES = {
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "int8": lambda X: X.astype(np.int8),
    "int32": lambda X: X.astype(np.int32),
    "int64": lambda X: X.astype(np.int64),
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "strings": lambda X: X.astype(str),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_mixed_table_containers_give_identical_models(container):
    X, y = make_mixed_table()
    converted = CONTAINERS[container](X)
    model = DecisionTreeRegressor().fit(X, y)
    assert_same_tree(model, DecisionTreeRegressor().fit(converted, y), exactly=True)
    np.testing.assert_array_equal(model.predict(converted), model.predict(X))


@pytest.mark.parametrize("container", MATRICES)
def test_matrix_formats_give_identical_models(container):
    X, y = make_numeric_table()
    X = np.round(X * 3)
    converted = MATRICES[container](X)
    model = DecisionTreeRegressor().fit(X, y)
    assert_same_tree(model, DecisionTreeRegressor().fit(converted, y), exactly=True)
    np.testing.assert_array_equal(model.predict(converted), model.predict(X))


def test_columns_are_matched_by_name():
    X, y = make_mixed_table()
    model = DecisionTreeRegressor().fit(X, y)
    assert [column.column_type for column in model.model_.schema.columns] == [
        *("number", "number", "category", "category", "boolean", "date")
    ]
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1].assign(extra=[[1]] * len(X))), model.predict(X))
    assert model.predict(X.iloc[7].to_dict()).tolist() == [model.predict(X)[7]]
    assert model.predict(X[:0]).shape == (0,)


def test_single_row_accepts_equivalent_cell_representations():
    X = pd.DataFrame({"도시": ["서울", "부산"] * 2, "day": pd.to_datetime(["2024-01-01"] * 2 + ["2024-06-01"] * 2)})
    model = DecisionTreeRegressor().fit(X, [0, 1, 2, 3])
    city, name = (unicodedata.normalize("NFD", text) for text in ("부산", "도시"))
    for day in ("2024-05-30", datetime.date(2024, 5, 30), np.datetime64("2024-05-30")):
        assert model.predict({name: city, "day": day}).tolist() == [3]


def test_numeric_column_can_be_declared_categorical():
    X = pd.DataFrame({"code": [1, 2, 3, 10]})
    for categorical_features in (["code"], [0], [True]):
        model = DecisionTreeClassifier(categorical_features=categorical_features).fit(X, [0, 1, 0, 1])
        assert model.get_n_leaves() == 2
        for equivalent in (X.astype(float), X.astype(str), X.to_numpy()):
            assert model.predict(equivalent).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("category_count", [3, 200])
def test_unseen_category_follows_heavier_child_and_warns_once(category_count):
    names = [f"c{code:03}" for code in range(category_count)]
    X = pd.DataFrame({"shop": [*names, *names, None]})
    model = DecisionTreeClassifier().fit(X, X["shop"].isin(names[-1:]) | X["shop"].isna())
    with pytest.warns(UnseenCategoryWarning, match="2 in 'shop'") as records:
        assert model.predict(pd.DataFrame({"shop": ["new", "newer", None]})).tolist() == [False, False, True]
    assert len(records) == 1


@pytest.mark.parametrize(
    "y",
    [["나", "가"], np.array(["b", "a"]), pd.Series(["b", "a"], dtype="category"), pl.Series([True, False]), [7.0, 3.0]],
)
def test_predictions_preserve_label_values_and_types(y):
    predicted = DecisionTreeClassifier().fit([[0], [1]], y).predict([[0], [1]]).tolist()
    assert [(label, type(label)) for label in predicted] == [(label, type(label)) for label in np.array(y).tolist()]


def test_fit_does_not_modify_inputs():
    X, signal = make_numeric_table()
    y, weights = bin_into_classes(signal, 2).astype(np.int32), np.arange(len(X), dtype=float)
    copies = [array.copy() for array in (X, y, weights)]
    DecisionTreeClassifier(ccp_alpha="cv", class_weight="balanced").fit(X, y, weights)
    for array, copy in zip((X, y, weights), copies, strict=True):
        np.testing.assert_array_equal(array, copy)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["안 씀", "서울", "부산", "", "대구"])])
@pytest.mark.parametrize("cells", [["부산", None, "서울", "", "대구"], [None, "대구"], [None]])
def test_long_polars_string_columns_are_fitted(dtype, cells):
    cells = cells * 2500
    y = [len(cell or "") and ord(cell[0]) for cell in cells]
    frame = pl.DataFrame({"도시": pl.Series(cells, dtype=dtype)})
    tree = DecisionTreeRegressor().fit(frame, y)
    assert tree.model_.schema.columns[0].categories == tuple(sorted(filter(None, set(cells))))
    assert tree.predict(frame).tolist() == y


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_long_polars_table_handles_decomposed_empty_and_unseen_strings(dtype):
    cells = ["서울", "부산", None]
    tree = DecisionTreeRegressor().fit(pl.DataFrame({"^도시$": cells}), [1, 2, 3])
    for extra_cells in ([], [unicodedata.normalize("NFD", "부산"), ""]):
        frame = pl.DataFrame(
            {"n": range(1000 * (3 + len(extra_cells))), "^도시$": pl.Series((cells + extra_cells) * 1000, dtype=dtype)}
        )
        assert tree.predict(frame).tolist() == [1, 2, 3, 2, 3][: 3 + len(extra_cells)] * 1000
    with pytest.warns(UnseenCategoryWarning):
        tree.predict(pl.DataFrame({"^도시$": pl.Series(["서울", "광주"] * 1000, dtype=dtype)}))

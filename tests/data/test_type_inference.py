"""Types are inferred once, at fit time, and equal values are the same category."""

import decimal
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hornbeam as hb
from hornbeam.cli.main import main
from hornbeam.files.model_format import deserialize_model, serialize_model

pytestmark = pytest.mark.filterwarnings("error")


def fit_column(cells, **parameters):
    return hb.DecisionTreeRegressor(**parameters).fit(pd.DataFrame({"x": cells}), np.arange(len(cells)))


def get_column(model):
    return model.model_.schema.columns[0]


@pytest.mark.parametrize(
    ("cells", "expected_type"),
    [
        (["1.5", " ", "20", "-3e2"], "number"),
        (["1.5", 2.5, "NA"], "number"),
        (["2026-01-31", "", "2026-02-01 09:30:00+09:00"], "date"),
        (["2026/1/31", "2026. 2. 1.", "2026년 3월 1일 9:30"], "date"),
        (["10", "20", " "], "category"),
        (["008.45", "250.01"], "category"),
        (["1E5", "2E3"], "category"),
        (["1.5", "1,5"], "category"),
        (["1.2.3", "1.5"], "category"),
        (["01/02/2026", "03/04/2026"], "category"),
        (["2026-13-45", "2026-01-01"], "category"),
        (["2026-01-01", "1.5"], "category"),
        (["NA", "None"], "category"),
        (pd.Categorical(["1.5", "2.5"]), "category"),
    ],
)
def test_only_unambiguous_text_is_parsed(cells, expected_type):
    model = fit_column(cells)
    assert get_column(model).column_type == expected_type
    assert [model.predict({"x": cell})[0] for cell in cells] == list(range(len(cells)))
    assert get_column(fit_column(cells, categorical_features=["x"])).column_type == "category"


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns, dtype=object)])
def test_text_gives_the_model_of_the_typed_table(container):
    rng = np.random.default_rng(0)
    typed = {"price": rng.normal(size=300).round(2), "day": np.datetime64("2026-01-01") + rng.integers(0, 900, 300)}
    y = typed["price"] + typed["day"].astype(int) / 300
    text = {name: [" ", *values[1:].astype(str).tolist()] for name, values in typed.items()}
    typed["price"][0], typed["day"][0] = np.nan, np.datetime64("NaT", "D")
    model, reference = (hb.DecisionTreeRegressor(max_depth=4).fit(X, y) for X in (container(text), pl.DataFrame(typed)))
    assert model.model_.schema == reference.model_.schema
    np.testing.assert_array_equal(model.predict(container(text)), reference.predict(pl.DataFrame(typed)))


def test_text_in_rows_without_weight_does_not_affect_the_type():
    model = hb.DecisionTreeRegressor().fit([["1.5"], ["2.5"], ["tall"]], [0, 1, 2], sample_weight=[1, 1, 0])
    assert get_column(model).column_type == "number"


def test_false_beside_zero_is_one_category_in_any_order():
    for cells in ([False, 0, "a"], [0, False, "a"]):
        model = fit_column(cells)
        assert get_column(model).categories == ("0", "a")
        assert model.predict([[False], [0], ["a"]]).tolist() == [0.5, 0.5, 2]
    assert fit_column(["false", "0"]).predict([[False], [0]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("fitted", "unseen"), [(2**60, 2**60 + 1), (2.0**24 + 1, 2.0**24), (0.5, 0.5 + 1e-9), ("01", 1)]
)
def test_nearby_values_are_not_aliases(fitted, unseen):
    with pytest.warns(hb.UnseenCategoryWarning):
        fit_column([fitted], categorical_features=["x"]).predict({"x": unseen})


@pytest.mark.parametrize(
    ("names", "X"),
    [
        (("1.10", "2.00"), pd.DataFrame({"x": [decimal.Decimal("1.10"), decimal.Decimal("2.00")]})),
        ((str(2**60), str(2**61)), pd.DataFrame({"x": pd.array([2**60 + 1, 2**61 + 1], "Int64")})),
        (("1", "2.5"), np.array([["01"], ["2.50"]])),
        (("0:00:01", "0:00:02"), [[pd.Timedelta(seconds=count).to_pytimedelta()] for count in (1, 2)]),
    ],
)
def test_categories_of_format_1_match_the_values_that_they_were_named_from(names, X):
    model = fit_column(["a", "b"]).model_
    schema = replace(model.schema, columns=(replace(model.schema.columns[0], categories=names),))
    stored = serialize_model(replace(model, schema=schema))
    del stored["exact_categories"]
    assert deserialize_model(serialize_model(deserialize_model(stored))).predict(X).tolist() == [0, 1]


def test_integer_that_is_both_a_column_name_and_an_index_is_ambiguous():
    X = pd.DataFrame({1: [0, 1], 2: [0, 1]})
    for parameters in ({"categorical_features": [1]}, {"monotonic_cst": {1: 1}}):
        with pytest.raises(hb.InputError, match=r"ambiguous.* such as '1'"):
            hb.DecisionTreeRegressor(**parameters).fit(X, [0, 1])
    assert get_column(
        hb.DecisionTreeRegressor(categorical_features=["1"], monotonic_cst=[0, 1]).fit(X, [0, 1])
    ).categories
    assert hb.DecisionTreeRegressor(categorical_features=[1]).fit(X.set_axis([0, 1], axis=1), [0, 1])


def test_column_that_the_file_reader_made_categorical_stays_so(tmp_path):
    (path := tmp_path / "table.csv").write_text("version,y\n" + "1.1,a\n1.10,b\n" * 10)
    frame = hb.read_table(path, kinds={"version": "category"})
    assert get_column(hb.DecisionTreeClassifier().fit(frame[["version"]], frame["y"])).categories == ("1.1", "1.10")
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), "--target", "y", "--kind", "version=category", "-o", str(tmp_path / "model.hbm")])
    assert get_column(hb.load(tmp_path / "model.hbm")).column_type == "category"

"""SQL export: the query runs in every engine, and its result matches `predict`."""

import contextlib
import datetime
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from omitted_categories import OMISSION_MODELS, fit_model_with_omitted_categories
from sklearn.base import clone, is_classifier
from special_values import fit_special_values_model
from support import (
    ALL_ESTIMATORS,
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    make_ensemble,
    make_mixed_table,
    make_single_booster,
    make_target,
    predict_values,
)

import hornbeam
from hornbeam.exceptions import InputError
from hornbeam.export.sql.names import split_qualified_name

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
SQL_TYPES = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp"}


@contextlib.contextmanager
def start_postgres():
    """Start a temporary PostgreSQL server on a free loopback port, and yield a connection to it."""
    psycopg = pytest.importorskip("psycopg")
    initdb_paths = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not initdb_paths:
        pytest.skip("PostgreSQL is not installed")
    bin_directory = Path(initdb_paths[0]).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:

        def run_tool(tool, *arguments):
            subprocess.run([bin_directory / tool, "-D", "data", *arguments], cwd=directory, user=user, check=True)

        password = os.urandom(12).hex()
        Path(directory, "password").write_text(password)
        if user:
            shutil.chown(directory, user)
            shutil.chown(Path(directory, "password"), user)
        run_tool(
            "initdb", "-U", "test", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        run_tool("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F -c jit=off", "-w", "start")
        try:
            login = {"user": "test", "password": password, "dbname": "postgres"}
            with psycopg.connect(host="127.0.0.1", port=port, autocommit=True, **login) as connection:
                yield connection
        finally:
            run_tool("pg_ctl", "-m", "immediate", "-w", "stop")


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


class Engine:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load_table(self, X, table="t"):
        columns = ", ".join(f"{quote_identifier(name)} {SQL_TYPES.get(X[name].dtype.kind, 'text')}" for name in X)
        self.connection.execute(f"DROP TABLE IF EXISTS {quote_identifier(table)}")
        self.connection.execute(f"CREATE TABLE {quote_identifier(table)} ({columns})")
        cells = [self.convert_cell(cell) for cell in X.astype(object).to_numpy().ravel()]
        placeholders = f"({', '.join(['%s' if self.dialect == 'postgres' else '?'] * X.shape[1])})"
        self.connection.execute(
            f"INSERT INTO {quote_identifier(table)} VALUES {', '.join([placeholders] * len(X))}", cells
        )

    def convert_cell(self, cell):
        if isinstance(cell, pd.Timestamp):
            return str(cell) if self.dialect == "sqlite" else cell.to_pydatetime()
        return None if pd.isna(cell) else cell

    def create_typed_table(self, sql_type, literals):
        """Create the table `t` with one column of `sql_type`, and return its rows as the driver fetches them."""
        self.connection.execute("DROP TABLE IF EXISTS t")
        self.connection.execute(f"CREATE TABLE t (c {sql_type})")
        self.connection.execute(f"INSERT INTO t VALUES {', '.join(f'({literal})' for literal in [*literals, 'NULL'])}")
        return pd.DataFrame(self.connection.execute("SELECT c FROM t").fetchall(), columns=["c"], dtype=object)

    def run_model(self, model, **options):
        cursor = self.connection.execute(hornbeam.export_sql(model, dialect=self.dialect, **options))
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])

    def assert_matches_predict(self, model, X, table="t"):
        self.load_table(X, table)
        result = self.run_model(model, table=table)
        if is_classifier(model):
            assert list(result) == ["prediction", *(f"proba_{label}" for label in model.classes_)]
            assert result.pop("prediction").tolist() == model.predict(X).tolist()
        np.testing.assert_allclose(result, predict_values(model, X).reshape(len(X), -1), rtol=1e-11, atol=1e-13)


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgres"])
def engine(request):
    if request.param == "postgres":
        connection_context = start_postgres()
    else:
        module = sqlite3 if request.param == "sqlite" else pytest.importorskip("duckdb")
        connection_context = contextlib.closing(module.connect(":memory:"))
    with connection_context as connection:
        yield Engine(request.param, connection)


MODELS = {
    "tree": (hornbeam.DecisionTreeClassifier(random_state=0), 3),
    "regression tree": (hornbeam.DecisionTreeRegressor(random_state=0), 0),
    "id3": (hornbeam.ID3Classifier(), 3),
    "c45": (hornbeam.C45Classifier(), 3),
    "c50 trials": (hornbeam.C50Classifier(trials=3), 3),
    "c50 rules": (hornbeam.C50Classifier(rules=True), 3),
    "c50 costs": (hornbeam.C50Classifier(costs=[[0, 1, 4], [2, 0, 1], [1, 3, 0]]), 3),
    "hard voting": (make_ensemble(hornbeam.RandomForestClassifier, 40, voting="hard", max_depth=3), 3),
    "logistic": (make_single_booster(hornbeam.GradientBoostingClassifier), 2),
    "poisson": (make_single_booster(hornbeam.GradientBoostingRegressor, loss="poisson"), 0),
} | {
    estimator_class.__name__: (make_ensemble(estimator_class, 4), 3)
    for estimator_class in BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS
}


@pytest.mark.parametrize("name", MODELS)
def test_result_matches_predict(engine, name):
    model, class_count = MODELS[name]
    X, signal = make_mixed_table(300)
    if not model.__sklearn_is_fitted__():
        model.fit(X, np.exp(signal) if name == "poisson" else make_target(model, signal, class_count))
    X_test = make_mixed_table(120, seed=1)[0]
    X_test.loc[:9, "색"], X_test.loc[10:14, "색"] = "unseen", ""
    X_test = X_test.mask(np.broadcast_to((X_test.index == 20)[:, None], X_test.shape))
    engine.assert_matches_predict(model, X_test)


@pytest.mark.parametrize("name", ["tree", "c45", "c50 rules", "hard voting", "logistic"])
def test_ordered_categories_match_predict(engine, name):
    model, class_count = MODELS[name]
    X, signal = make_mixed_table(300)
    X = X.assign(grade=pd.qcut(signal, 70, [f"등급{70 - index}" for index in range(70)]))
    model = clone(model).fit(X, make_target(model, signal, class_count))
    X = X.astype({"grade": "str"})
    X.loc[:9, "grade"], X.loc[10:19, "grade"] = "unseen", None
    engine.assert_matches_predict(model, X)


@pytest.mark.parametrize("name", OMISSION_MODELS)
def test_omitted_categories_match_predict(engine, name, tmp_path):
    _, loaded, X = fit_model_with_omitted_categories(name, tmp_path)
    engine.assert_matches_predict(loaded, X[:120])


def test_values_one_ulp_from_threshold_match_predict(engine):
    rng = np.random.default_rng(0)
    x = np.sort(rng.standard_normal(60) * 10.0 ** rng.integers(-305, 300, 60))
    model = hornbeam.DecisionTreeRegressor().fit(pd.DataFrame({"x": x}), np.arange(60.0))
    thresholds = model.tree_.threshold[model.tree_.children_left >= 0]
    boundary_values = [
        *thresholds,
        *np.nextafter(thresholds, np.inf),
        *np.nextafter(thresholds, -np.inf),
        np.inf,
        -np.inf,
        np.nan,
    ]
    engine.assert_matches_predict(model, pd.DataFrame({"x": boundary_values}))


def test_timestamps_keep_microsecond_precision(engine):
    X = pd.DataFrame({"at": pd.Timestamp("2024-02-29 23:59:59.999990") + pd.to_timedelta(np.arange(20), "us")})
    engine.assert_matches_predict(hornbeam.DecisionTreeRegressor().fit(X, np.arange(20.0)), X)


def test_special_identifiers_and_categories_are_escaped(engine):
    categories = ["it's", 'a "b"', "back\\slash\\", "한글", "a", "A", "a ", "100%", "?", "two\nlines", "--", "3", "3.0"]
    for name in ['we"ird\\ 이름', "prediction", "x0", "source"]:
        model = hornbeam.DecisionTreeClassifier().fit(
            pd.DataFrame({name: categories}), [f"{index}'\\" for index in range(13)]
        )
        engine.assert_matches_predict(
            model, pd.DataFrame({name: [*categories, unicodedata.normalize("NFD", "한글"), ""]}), "stage0"
        )


@pytest.mark.parametrize(
    "cells", [[1, 2, 30], [1.0, 0.1, 1e20], [True, False], pd.to_datetime(["2024-01-01 00:00", "2024-01-01 10:30"])]
)
def test_non_string_categories_match_predict(engine, cells):
    X = pd.DataFrame({"c": cells})
    engine.assert_matches_predict(
        hornbeam.DecisionTreeRegressor(categorical_features=["c"]).fit(X, np.arange(len(X)) * 1.0), X
    )


def quote_strings(*texts):
    return [f"'{text}'" for text in texts]


UUIDS = quote_strings(*(f"{digit * 8}-0000-4000-8000-00000000000A" for digit in "123"))
TIMESTAMPS = quote_strings("2024-01-01 00:00:00+09", "2024-01-01 10:30:00.25+00", "2024-03-01 00:00:00+00")
# SQL type: (dialects, literals, the statement that defines the type)
COLUMN_TYPES = {
    "char(5)": ("sqlite duckdb postgres", quote_strings("a", "ab", "abcde", "한글", " a", ""), None),
    "varchar(5)": ("sqlite duckdb postgres", quote_strings("a", "a ", "A", "t", "true", "NaN"), None),
    "inet": ("postgres", quote_strings("192.0.2.1", "192.0.2.1/24", "2001:db8::1"), None),
    "cidr": ("postgres", quote_strings("192.0.2.1", "192.0.2.0/24"), None),
    "uuid": ("duckdb postgres", UUIDS, None),
    "mood": ("duckdb postgres", quote_strings("sad", "좋음"), "CREATE TYPE mood AS ENUM ('sad', '좋음')"),
    "real": ("sqlite postgres", ["0.1", "0.2", "3", "1e10"], None),
    "smallint": ("sqlite duckdb postgres", ["0", "1", "-7"], None),
    "boolean": ("sqlite duckdb postgres", ["TRUE", "FALSE"], None),
    "code": ("postgres", quote_strings("a", "abc"), "CREATE DOMAIN code AS char(3)"),
    "flag": ("postgres", ["TRUE", "FALSE"], "CREATE DOMAIN flag AS boolean"),
    "ratio": ("postgres", ["0.5", "1e15", "2", "'NaN'"], "CREATE DOMAIN ratio AS float8"),
    "price": ("postgres", ["1.50", "2.00", "0.25"], "CREATE DOMAIN price AS numeric(6, 2)"),
    "instant": ("postgres", TIMESTAMPS, "CREATE DOMAIN instant AS timestamptz"),
}


@pytest.mark.parametrize("sql_type", COLUMN_TYPES)
def test_categories_of_sql_type_match_predict_on_fetched_rows(engine, sql_type):
    dialects, literals, definition = COLUMN_TYPES[sql_type]
    if engine.dialect not in dialects:
        return
    if definition:
        engine.connection.execute(definition)
    X = engine.create_typed_table(sql_type, literals)
    model = hornbeam.DecisionTreeRegressor(categorical_features=["c"]).fit(X, np.arange(len(X)) ** 2.0)
    assert engine.run_model(model)["prediction"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("sql_type", ["real", "float8", "numeric(6, 1)", "numeric(38, 25)", "text"])
def test_decimals_at_thresholds_match_predict_on_fetched_rows(engine, sql_type):
    odd_tenths = pd.DataFrame({"c": np.arange(1, 100, 2) / 10})  # the thresholds are the even tenths
    model = hornbeam.DecisionTreeRegressor().fit(odd_tenths, np.arange(50.0))
    X = engine.create_typed_table(sql_type, quote_strings(*np.arange(100) / 10))
    assert engine.run_model(model)["prediction"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("cells", [[0, 1, None], [False, True, None]], ids=["number", "boolean"])
@pytest.mark.parametrize(
    ("sql_type", "literals"),
    [
        ("boolean", ["FALSE", "TRUE"]),
        ("smallint", ["0", "1"]),
        ("real", ["0", "1"]),
        ("text", quote_strings("False", "true", "0", "1", "", "NaN", "Infinity", "-inf")),
    ],
)
def test_booleans_and_numbers_are_interchangeable(engine, cells, sql_type, literals):
    model = hornbeam.DecisionTreeRegressor().fit(pd.DataFrame({"c": cells}, dtype=object), [0.0, 1.0, 5.0])
    X = engine.create_typed_table(sql_type, literals)
    assert engine.run_model(model)["prediction"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    "day_format", ["2026/3/{}", "2026. 3. {}.", "2026년 3월 {}일", "2026-03-{:02}", "2026.03.{:02}"]
)
def test_dates_stored_as_text_are_parsed(engine, day_format):
    clocks = ["", " 9:05", " 10:30:15.5", " 23:30+09:00", "T23:45:00Z"]
    texts = [*(day_format.format(day) + clock for day in (1, 9, 28) for clock in clocks), ""]
    X = engine.create_typed_table("text", quote_strings(*texts))
    model = hornbeam.DecisionTreeRegressor().fit(X, np.arange(len(X)) * 1.0)
    assert model.model_.schema.columns[0].column_type == "date"
    assert engine.run_model(model)["prediction"].tolist() == model.predict(X).tolist()


def test_sqlite_parses_iso_8601_variants():
    clocks = ["T10", " 10:30", "T10:30:15", " 10:30:15.5", "T10:30:15,000001", " 10:30:15.1234567", "T103015"]
    zones = ["", "Z", "+09", "+0900", "+09:00", "-03", "-0330", "-03:30", "+08:27:52"]
    dates = ["2024-02-29", "19691231"]
    texts = [*dates, *(date + clock + zone for date in dates for clock in clocks for zone in zones)]
    instants = pd.to_datetime([datetime.datetime.fromisoformat(text) for text in texts], utc=True)
    neighbors = instants.unique().union(instants - pd.Timedelta(1, "us")).union(instants + pd.Timedelta(1, "us"))
    model = hornbeam.DecisionTreeRegressor().fit(pd.DataFrame({"c": neighbors}), np.arange(len(neighbors)) * 1.0)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        engine = Engine("sqlite", connection)
        engine.create_typed_table("text", quote_strings(*texts, ""))
        expected = model.predict(pd.DataFrame({"c": [*instants, pd.NaT, pd.NaT]}))
        assert engine.run_model(model)["prediction"].tolist() == expected.tolist()


@pytest.mark.parametrize("labels", [["Yes", "no", "yes"], ["A", "a", "a_1"], ["É", "ß", "é"]])
def test_colliding_output_names_stay_distinct_in_subquery(engine, labels):
    X = pd.DataFrame({"x": [0.0, 1.0, 2.0]})
    model = hornbeam.DecisionTreeClassifier().fit(X, labels)
    engine.load_table(X)
    query = hornbeam.export_sql(model, dialect=engine.dialect)
    names = list(engine.run_model(model))[1:]
    rows = engine.connection.execute(f"SELECT {', '.join(map(quote_identifier, names))} FROM ({query}) AS q").fetchall()
    np.testing.assert_array_equal(rows, model.predict_proba(X))
    if labels[0] == "Yes" and engine.dialect != "postgres":
        assert names == ["proba_Yes_0", "proba_no", "proba_yes_2"]


def test_fold_case_and_feature_names_select_columns_of_qualified_table(engine):
    X = pd.DataFrame({"Age": [1, 1, 2, 2], "Work Hours": [1, 2, 1, 2]})
    model = hornbeam.DecisionTreeRegressor().fit(X, [0.0, 1.0, 2.0, 3.0])
    engine.connection.execute("ATTACH ':memory:' AS Sales" if engine.dialect == "sqlite" else "CREATE SCHEMA Sales")
    engine.connection.execute('CREATE TABLE Sales.Q (Id int, Age int, "Work Hours" int)')
    engine.connection.execute("INSERT INTO Sales.Q VALUES (7, 2, 1)")
    result = engine.run_model(model, table=split_qualified_name("Sales.Q"), keep=["Id"], fold_case=True)
    assert result.to_dict("records") == [{"id": 7, "prediction": 2.0}]
    assert engine.run_model(model, table=("sales", "q"), feature_names=["Work Hours", "age"])["prediction"][0] == 1
    with pytest.raises(InputError, match="cannot distinguish the columns 'Age' and 'Work Hours'"):
        engine.run_model(model, feature_names=["age", "AGE"], fold_case=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("날씨 표", ["날씨 표"]),
        ('"a.b"', ["a.b"]),
        ('a."b"".c".d', ["a", 'b".c', "d"]),
        ('a"b', ['a"b']),
        ("a.", ["a."]),
    ],
)
def test_qualified_name_is_split_outside_quotes(text, expected):
    assert split_qualified_name(text) == expected


def test_nan_is_missing(engine):
    X = pd.DataFrame({"x": [np.nan, 1.0, 2.0, 3.0]})
    model = hornbeam.DecisionTreeRegressor().fit(X, [0.0, 0.0, 1.0, 1.0])
    engine.load_table(X)
    if engine.dialect != "sqlite":
        engine.connection.execute("UPDATE t SET x = 'NaN'::float8")
    assert engine.run_model(model)["prediction"][0] == 0


def test_deep_tree_single_leaf_and_multi_output_match_predict(engine):
    X = pd.DataFrame({"x": np.arange(1200.0)})
    engine.assert_matches_predict(hornbeam.DecisionTreeClassifier().fit(X, np.arange(1200) % 2), X[::7])
    engine.assert_matches_predict(hornbeam.DecisionTreeClassifier().fit(X, np.ones(1200, bool)), X[:3])
    engine.assert_matches_predict(hornbeam.DecisionTreeRegressor(max_depth=2).fit(X, np.c_[X.x, -X.x]), X[::99])


def test_keep_columns_precede_outputs(engine):
    X = pd.DataFrame({"s0": [3, 1, 2], "x": [0.0, 1.0, 2.0]})
    engine.load_table(X)
    result = engine.run_model(hornbeam.DecisionTreeRegressor().fit(X[["x"]], X.x), keep=["s0", "x"])
    pd.testing.assert_frame_equal(result, X.assign(prediction=X.x))


def test_nonexistent_column_raises_error(engine):
    engine.load_table(pd.DataFrame({"other": [1.0]}))
    with pytest.raises(Exception, match="height"):
        engine.run_model(hornbeam.DecisionTreeRegressor().fit(pd.DataFrame({"height": [0, 1]}), [0.0, 1.0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "oracle"}, "dialect must be"),
        ({"keep": ["prediction"]}, "two columns"),
        ({"keep": [1]}, "keep must be"),
        ({"table": ""}, "empty"),
        ({"fold_case": "yes"}, "fold_case must be"),
        ({"feature_names": ["a", "b"]}, "feature_names has 2 names"),
        ({"dialect": "postgres"}, "63 bytes"),
        ({"keep": [f"c{index}" for index in range(2000)]}, "2,000"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    model = hornbeam.DecisionTreeClassifier().fit([[0], [1]], ["가" * 20, "나"])
    with pytest.raises(InputError, match=message):
        hornbeam.export_sql(model, **options)


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_special_names_and_values_match_predict(engine, estimator_class):
    engine.assert_matches_predict(*fit_special_values_model(estimator_class))

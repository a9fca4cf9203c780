"""Text export, checked by parsing the printed tree and routing the training rows through it."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from support import bin_into_classes, make_mixed_table, make_numeric_table

from hornbeam import C50Classifier, DecisionTreeClassifier, DecisionTreeRegressor, InputError, export_text

LINE = re.compile(
    r"(?P<indent>[│ ]*)[├└]─ (?P<condition>.*?)(?: → (?P<prediction>.*) \((?:.* of )?(?P<row_count>[\d,]+) rows?\))?"
)
CONDITION = re.compile(r"(?P<name>.+?) (?P<operator><=|>|=|!=|not in|in|is) (?P<value>.+?)(?P<or_missing> or missing)?")


def evaluate_condition(condition, X):
    name, operator, value, or_missing = CONDITION.fullmatch(condition).groups()
    cells = X[name]
    if value in ("missing", "not missing"):
        return cells.isna().to_numpy() == (value == "missing")
    if operator == "is":
        mask = cells == (value == "true")
    elif operator in ("<=", ">"):
        threshold = pd.Timestamp(value) if cells.dtype.kind == "M" else float(value)
        mask = (cells <= threshold) == (operator == "<=")
    else:
        mask = cells.isin(value.strip("{}").split(", ")) == (operator in ("=", "in"))
    return np.where(cells.isna(), bool(or_missing), mask.fillna(False)).astype(bool)


def assert_text_matches_model(model, X):
    leaves, predicted = model.apply(X), model.predict(X)
    path = [np.ones(len(X), bool)]
    leaf_counts = np.zeros(len(X), int)
    for line in map(LINE.fullmatch, export_text(model).splitlines()[1:]):
        del path[len(line["indent"]) // 3 + 1 :]
        path.append(node_mask := path[-1] & evaluate_condition(line["condition"], X))
        if line["prediction"]:
            leaf_counts += node_mask
            first_row = node_mask.argmax()
            np.testing.assert_array_equal(node_mask, leaves == leaves[first_row], line[0])
            assert node_mask.sum() == int(line["row_count"].replace(",", ""))
            if hasattr(model, "classes_"):
                assert line["prediction"] == str(predicted[first_row])
            else:
                assert float(line["prediction"]) == pytest.approx(predicted[first_row], rel=1e-3)
    assert (leaf_counts == 1).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_text_matches_model_for_every_column_type(seed, splitter):
    X, signal = make_mixed_table(300, seed)
    parameters = {"splitter": splitter, "random_state": seed}
    assert_text_matches_model(DecisionTreeRegressor(min_samples_leaf=3, **parameters).fit(X, signal), X)
    X_low_cardinality = X.drop(columns="shop")
    assert_text_matches_model(
        DecisionTreeClassifier(**parameters).fit(X_low_cardinality, bin_into_classes(signal, 3)), X_low_cardinality
    )


OFFSETS = np.arange(12)
CLOSE_VALUES = {
    "fifth decimal": 52.52001 + OFFSETS * 3e-5,
    "epoch seconds": 1_700_000_000 + OFFSETS,
    "tiny": OFFSETS * 1e-9,
    "huge": (OFFSETS - 6) * 1e300,
    "adjacent floats": 1 + OFFSETS * np.finfo(float).eps,
    "negative integers": OFFSETS - 20,
    "infinite and missing": [-np.inf, 0.0, 1.5, np.inf, np.nan],
    "seconds": pd.Timestamp("2026-03-04 23:59:55") + pd.to_timedelta(OFFSETS, "s"),
    "milliseconds": pd.Timestamp("2026-03-04") + pd.to_timedelta(OFFSETS, "ms"),
    "days around 1970": pd.Timestamp("1969-12-26") + pd.to_timedelta(OFFSETS, "D"),
}


@pytest.mark.parametrize("case", CLOSE_VALUES)
def test_printed_thresholds_separate_close_values(case):
    X = pd.DataFrame({"x": CLOSE_VALUES[case]})
    model = DecisionTreeClassifier().fit(X, np.arange(len(X)) % 2)
    assert model.score(X, np.arange(len(X)) % 2) == 1
    assert_text_matches_model(model, X)


def test_text_matches_tree_of_depth_1199():
    X = pd.DataFrame({"x": np.arange(1200)})
    model = DecisionTreeClassifier().fit(X, X["x"] % 2)
    assert model.get_depth() == 1199
    assert_text_matches_model(model, X)


def test_text_matches_model_with_special_column_names():
    values, signal = make_numeric_table(200)
    X = pd.DataFrame(values, columns=["größe", "价格", "len [cm]", "age<30", "a b", "a_b"])
    assert_text_matches_model(DecisionTreeClassifier().fit(X, bin_into_classes(signal, 2)), X)


def test_control_characters_and_delimiters_are_escaped():
    X = pd.DataFrame({"two\nlines": ["a, b", "\x1b[2J", "c", "d"]})
    text = export_text(DecisionTreeClassifier().fit(X, ["p", "p", "q", "q"]))
    assert len(text.splitlines()) == 3
    assert "\x1b" not in text
    assert '"a, b"' in text


@pytest.fixture(scope="module")
def small_tree():
    return DecisionTreeClassifier().fit([[1.0], [2.0], [3.0], [4.0], [5.0]], [0, 0, 0, 1, 0])


def test_custom_names_and_max_depth_are_applied(small_tree):
    assert export_text(small_tree, feature_names=["키"], class_names=["no", "yes"], max_depth=1).splitlines() == [
        "all rows → no (80.0% of 5 rows)",
        "├─ 키 <= 3.5 → no (100.0% of 3 rows)",
        "└─ 키 > 3.5 → no (50.0% of 2 rows) …",
    ]


def test_decimals_and_show_weights_are_applied(small_tree):
    text = export_text(small_tree, max_depth=0, decimals=0, show_weights=True)
    assert text == "all rows → 0 (80% of 5 rows; 0: 4, 1: 1) …\n"


def test_predictions_with_large_offset_stay_distinct():
    text = export_text(DecisionTreeRegressor().fit([[0], [1]], [1e9, 1e9 + 0.5]))
    assert "→ 1000000000 (" in text
    assert "→ 1000000000.5 (" in text


@pytest.mark.parametrize("options", [{"feature_names": ["a", "b"]}, {"class_names": ["a"]}, {"max_depth": -1}])
def test_invalid_option_is_named_in_error(small_tree, options):
    with pytest.raises(InputError, match=next(iter(options))):
        export_text(small_tree, **options)


def test_unfitted_or_non_estimator_model_is_rejected():
    with pytest.raises(NotFittedError):
        export_text(DecisionTreeClassifier())
    with pytest.raises(InputError, match="Hornbeam estimator"):
        export_text("model.hbm")


def test_rule_set_uses_custom_names():
    model = C50Classifier(rules=True).fit(np.arange(40)[:, None], np.arange(40) >= 20)
    text = export_text(model, feature_names=["나이"], class_names=["young", "old"])
    assert "if 나이 > 19 then old" in text


@pytest.mark.parametrize("max_depth", [0, 1, 2])
def test_max_depth_truncates_rule_conditions(max_depth):
    X = np.indices((6, 6)).reshape(2, -1).T
    model = C50Classifier(rules=True).fit(X, (X > 2).all(axis=1))
    full_text = export_text(model)
    assert "if x0 > 2 and x1 > 2 then True" in full_text
    expected_by_depth = [
        re.sub("if .* then", "if … then", full_text),
        full_text.replace("and x1 > 2", "and …"),
        full_text,
    ]
    assert export_text(model, max_depth=max_depth) == expected_by_depth[max_depth]


@pytest.mark.parametrize("options", [{}, {"trials": 3}, {"costs": {(0, 1): 4}}], ids=str)
def test_printed_rule_votes_reproduce_probabilities(options):
    X, signal = make_numeric_table(200)
    X = pd.DataFrame(X).add_prefix("x")
    model = C50Classifier(rules=True, **options).fit(
        X, bin_into_classes(signal, 3), sample_weight=1 + np.arange(200) % 3
    )
    votes = np.zeros((len(X), 3))
    text = export_text(model, show_weights=True)
    for conditions, weights in re.findall(r"(?:if (.*) then|Default:) .*; votes (.*)\)", text):
        votes[X.eval(conditions) if conditions else ...] += [float(item.split(": ")[1]) for item in weights.split(", ")]
    np.testing.assert_allclose(votes / votes.sum(axis=1, keepdims=True), model.predict_proba(X), atol=1e-3)

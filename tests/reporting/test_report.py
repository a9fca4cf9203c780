"""The content of the HTML report, and its disclosure control."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import bin_into_classes, make_mixed_table, make_numeric_table, make_target

import hornbeam
from hornbeam.cli.main import main

SECTION_IDS = ["verdict", "warnings", "tree", "rules", "importances", "effects", "mistakes", "size", "settings"]
CLASSIFIER_SECTION_IDS = [*SECTION_IDS[:-2], "curves", "thresholds", *SECTION_IDS[-2:]]
ESTIMATOR_NAMES = [name for name in hornbeam.__all__ if name.endswith(("Classifier", "Regressor"))]


def get_section_ids(estimator_name):
    return CLASSIFIER_SECTION_IDS if estimator_name.endswith("Classifier") else SECTION_IDS


def read_sections(path):
    sections = re.findall(r'<section id="(\w+)">(.*?)</section>', path.read_text(encoding="utf-8"), re.DOTALL)
    return {name: html.unescape(re.sub("<[^>]*>", " ", content)) for name, content in sections}


@pytest.fixture
def render_report(tmp_path):
    """Return a function that writes a report and returns the text of its sections, by id."""

    def render(model, X, y, **options):
        hornbeam.report(model, X, y, tmp_path / "report.html", **options)
        return read_sections(tmp_path / "report.html")

    return render


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
@pytest.mark.parametrize(
    ("name", "parameters"),
    [*((name, {}) for name in ESTIMATOR_NAMES), ("C50Classifier", {"rules": True}), ("C50Classifier", {"trials": 3})],
)
def test_report_has_all_sections_for_every_estimator(render_report, name, parameters):
    model = getattr(hornbeam, name)(**parameters)
    X, signal = make_mixed_table()
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=5, random_state=0)
    y = make_target(model, signal)
    sections = render_report(model.fit(X[:400], y[:400]), X[400:], y[400:])
    assert list(sections) == get_section_ids(name)
    assert "shifted" not in sections["verdict"]
    assert "These rows were held out." in sections["verdict"]
    assert "leak" not in sections["warnings"]
    assert not re.search(r"\bnan\b", " ".join(sections.values()))
    if name.endswith("Classifier"):
        assert f"right {model.score(X[400:], y[400:]):.1%} of the time" in sections["verdict"]


def test_summary_states_the_holdout_status(render_report):
    X, y = make_numeric_table(600)
    model = hornbeam.DecisionTreeRegressor(max_depth=3).fit(X[:400], y[:400])
    assert "were not held out" in render_report(model, X[:400], y[:400])["verdict"]
    assert "were not held out" in render_report(model, X[:300], y[:300])["verdict"]
    assert "overlap" in render_report(model, X[200:], y[200:])["verdict"]
    assert "according to the author" in render_report(model, X[:400], y[:400], held_out=True)["verdict"]
    assert "were not held out" in render_report(model, X[400:], y[400:], held_out=False)["verdict"]


def test_holdout_status_is_unknown_for_a_small_subset_of_the_training_rows(render_report):
    X, y = make_numeric_table(20_000)
    model = hornbeam.DecisionTreeRegressor(max_depth=2).fit(X, y)
    assert "not known" in render_report(model, X[1:40], y[1:40])["verdict"]
    assert "were not held out" in render_report(model, X, y)["verdict"]


def test_model_of_noise_is_reported_as_overfitted_and_not_better_than_the_baseline(render_report):
    X, _ = make_numeric_table(600)
    y = np.random.default_rng(1).integers(2, size=600)
    sections = render_report(hornbeam.DecisionTreeClassifier().fit(X[:400], y[:400]), X[400:], y[400:])
    assert "clearly better" not in sections["verdict"].replace("not clearly better", "")
    assert "Overfitting" in sections["warnings"]


def test_leakage_is_detected_in_a_table_sorted_by_target(render_report):
    X, y = make_mixed_table()
    X, y = X.assign(refund=2 * y).iloc[np.argsort(y)], np.sort(y)
    assert "leak: “refund”." in render_report(hornbeam.DecisionTreeRegressor(max_depth=3).fit(X, y), X, y)["warnings"]


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "RandomForestRegressor", "ID3Classifier", "C50Classifier"])
def test_identifiers_and_small_groups_are_suppressed(render_report, tmp_path, name):
    X, signal = make_mixed_table(300)
    X = X.assign(who=[f"person-{row}" for row in range(300)], serial=77_123_000 + signal.argsort().argsort())
    X.loc[7, ["색", "size"]] = "only-one", 987654.0
    model = getattr(hornbeam, name)(**({"rules": True} if name == "C50Classifier" else {}))
    y = make_target(model, signal)
    sections = render_report(model.fit(X, y), X, y)
    assert re.search("like an id: .*“who”, “serial”", sections["warnings"])
    assert not re.search("person-|77,?123|only-one|987,?654", (tmp_path / "report.html").read_text(encoding="utf-8"))
    X = X.drop(columns=["who", "serial", "shop"])
    sections = render_report(model.fit(X, y), X, y)
    assert not re.search(r"(?<![\d,])[1-4] rows?\b", sections["tree"] + sections["rules"])


@pytest.mark.parametrize("row_count", [1, 3, 12])
@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor", "RandomForestRegressor"])
def test_report_has_all_sections_for_a_small_table_with_a_constant_target(render_report, name, row_count):
    X, _ = make_numeric_table(row_count)
    y = np.ones(row_count)
    assert list(render_report(getattr(hornbeam, name)().fit(X, y), X, y)) == get_section_ids(name)


def test_report_accepts_sparse_input_lists_multiple_targets_and_unseen_classes(render_report, tmp_path):
    X, signal = make_numeric_table(6000)
    y = pd.DataFrame({"a": signal, "b": -signal})
    hornbeam.save(hornbeam.DecisionTreeRegressor(max_depth=3).fit(X, y), tmp_path / "model.hbm")
    assert (
        "predicted: b" in render_report(hornbeam.load(tmp_path / "model.hbm"), scipy.sparse.coo_array(X), y)["mistakes"]
    )
    y = bin_into_classes(signal, 40)
    model = hornbeam.DecisionTreeClassifier(max_depth=4).fit(X[y > 0], y[y > 0])
    sections = render_report(model, X.tolist(), y.tolist())
    assert "training never saw" in sections["warnings"]
    assert "(all others)" in sections["mistakes"]


def test_invalid_arguments_are_rejected_without_writing_a_file(render_report, tmp_path):
    X, signal = make_numeric_table()
    model = hornbeam.DecisionTreeClassifier(max_depth=2).fit(X, signal > 0)
    for arguments, options, message in [
        ((model, X, signal[:9] > 0), {}, "y has 9"),
        ((model, X, ["cat"] * len(X)), {}, "none of the model's classes"),
        ((model, X, signal > 0), {"held_out": "yes"}, "held_out must be"),
        ((object(), X, signal > 0), {}, "Hornbeam estimator"),
    ]:
        with pytest.raises(hornbeam.InputError, match=message):
            render_report(*arguments, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model_type", "expected_text"), [("tree", "fitted again"), ("forest", "out of bag"), ("boost", "again")]
)
def test_fit_command_reports_the_printed_accuracy(tmp_path, monkeypatch, capsys, model_type, expected_text):
    monkeypatch.chdir(tmp_path)
    X, signal = make_mixed_table(300)
    X.drop(columns="shop").assign(sold=np.where(signal > 2, "yes", "no")).to_csv("sales.csv", index=False)
    with pytest.raises(SystemExit) as exit_info:
        main(["fit", "sales.csv", "--target", "sold", "--model", model_type, "--report", "report.html"])
    assert exit_info.value.code == 0
    summary = read_sections(tmp_path / "report.html")["verdict"]
    printed_accuracy = float(re.search(r"^ *accuracy +([\d.]+)", capsys.readouterr().out, re.MULTILINE)[1])
    assert float(re.search(r"right ([\d.]+)%", summary)[1]) == pytest.approx(100 * printed_accuracy, abs=0.06)
    assert expected_text in summary


def test_surrogate_tree_splits_only_on_columns_that_the_model_uses(render_report):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": (np.arange(400) % 6).astype(str), "a": rng.random(400), "b": rng.random(400)})
    y = X["a"] + X["b"]
    # "town" is independent of the target in training, but is a binned copy of it in the report's rows.
    model = hornbeam.GradientBoostingRegressor(n_estimators=30, max_depth=1, early_stopping=False).fit(X, y)
    assert model.feature_importances_[0] == 0
    X["town"] = (y.rank() * 6 // 401).astype(int).astype(str)
    rules = render_report(model, X, y)["rules"]
    assert "a >" in rules
    assert "town" not in rules

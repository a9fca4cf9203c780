"""Tree diagrams in SVG, Graphviz DOT and Matplotlib."""

import io
import re
import shutil
import subprocess
import warnings
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from support import bin_into_classes, make_mixed_table, make_numeric_table

import hornbeam
from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor, InputError, export_graphviz, export_svg, plot_tree
from hornbeam.plotting.diagram import build_diagram
from hornbeam.plotting.labels import NodeOptions
from hornbeam.plotting.style import find_font_families, get_class_colors

SVG = "{http://www.w3.org/2000/svg}"
SPECIAL_TEXT = '<script>&lt;"\\N $a_$\x00\ufffe'
CASES = ["mixed", "multiway", "long names", "26 classes", "regression"]


@cache
def fit_case(name):
    X, signal = make_mixed_table()
    if name == "multiway":
        X = X[["색", "shop", "flag"]]
        return hornbeam.ID3Classifier().fit(X, np.where(signal > 2, "예", "아니오")), X
    if name == "long names":
        X = X.assign(shop="Wholesale warehouse " + X["shop"]).add_prefix("WWW_measured over the long term " * 4)
        return DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, np.where(signal > 2, "M" * 90, "가" * 40)), X
    if name == "regression":
        return DecisionTreeRegressor(max_depth=3, random_state=0).fit(X.drop(columns="shop"), signal), X
    y = np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))[bin_into_classes(signal, 26 if name == "26 classes" else 3)]
    return DecisionTreeClassifier(max_depth=2 if name == "26 classes" else None, random_state=0).fit(X, y), X


def find_texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(SVG + "text")]


def find_frames(svg):
    groups = ElementTree.fromstring(svg).findall(SVG + "g[@class='hornbeam-node']")
    return [group.find(SVG + "rect") for group in groups]


def assert_no_overlap(texts, frames):
    """Assert that bounding boxes (x0, y0, x1, y1) are disjoint, except for a text entirely inside a frame."""

    def compute_overlaps(first, second):
        return (
            np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2]) > 0.5
        ).all(2)

    texts, frames = np.array(texts), np.array(frames)
    assert not np.triu(compute_overlaps(texts, texts), 1).any()
    assert not np.triu(compute_overlaps(frames, frames), 1).any()
    is_inside = ((texts[:, None, :2] >= frames[:, :2]) & (texts[:, None, 2:] <= frames[:, 2:])).all(2)
    assert (compute_overlaps(texts, frames) == is_inside).all()


@pytest.fixture(scope="module")
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium).new_page()


@pytest.mark.parametrize("direction", ["down", "right"])
@pytest.mark.parametrize("name", CASES)
def test_svg_elements_do_not_overlap_in_browser(page, name, direction):
    model, X = fit_case(name)
    svg = export_svg(model, direction=direction, data=X, highlight=X.iloc[0], impurity=True, counts=True)
    page.set_content(svg + svg.replace("Helvetica", "DejaVu Sans"))
    boxes_script = (
        "all => all.map(item => item.getBoundingClientRect()).map(box => [box.left, box.top, box.right, box.bottom])"
    )
    selectors = "text", ".hornbeam-node > rect:first-of-type", "svg"
    texts, frames, canvases = (page.eval_on_selector_all(selector, boxes_script) for selector in selectors)
    assert_no_overlap(texts, frames)
    assert_no_overlap(texts, canvases)
    assert page.eval_on_selector_all(
        "text", "all => all.every(item => parseFloat(getComputedStyle(item).fontSize) >= 12)"
    )


@pytest.mark.filterwarnings("ignore:No installed font")
@pytest.mark.parametrize("name", CASES)
def test_matplotlib_elements_do_not_overlap(name):
    model, X = fit_case(name)
    figure = Figure()
    ax = figure.add_subplot()
    texts = plot_tree(model, ax=ax, highlight=X[:1], max_nodes=7)
    frames = [box for box in ax.patches if isinstance(box, FancyBboxPatch) and box.get_edgecolor()[3]]
    extents = [text.get_window_extent().extents for text in texts]
    assert_no_overlap(extents, [frame.get_window_extent().extents for frame in frames])
    assert_no_overlap(extents, [figure.bbox.extents])
    assert min(text.get_fontsize() for text in texts) >= 9


@pytest.mark.filterwarnings("error")
def test_plot_tree_accepts_scikit_learn_arguments():
    X, signal = make_numeric_table()
    model = DecisionTreeClassifier(random_state=0).fit(X, signal > np.median(signal))
    names = {"feature_names": np.array(["$a_$"] * 6), "class_names": ["low", "high"]}
    texts = plot_tree(model, max_depth=2, filled=True, rounded=True, fontsize=10, **names)
    pyplot.tight_layout()
    pyplot.savefig(io.BytesIO())
    pyplot.close()
    assert {"$a_$?", "gini = 0.5", "400 rows", "value = [200, 200]", "high"} <= {text.get_text() for text in texts}
    assert all(text.get_fontsize() == pytest.approx(10) for text in texts)


def test_tree_in_subplot_collapses_or_warns():
    model = DecisionTreeRegressor(random_state=0).fit(*make_numeric_table())
    figure = Figure(figsize=(12, 6))
    left, right = figure.subplots(1, 2)
    assert plot_tree(model, ax=left)[0].get_fontsize() >= 9
    with pytest.warns(UserWarning, match="Enlarge the axes"):
        plot_tree(model, ax=right, max_depth=4)
    assert figure.get_size_inches().tolist() == [12, 6]


@pytest.mark.parametrize(
    ("column", "edge_labels"),
    [
        (pd.array([1, 2, 3, 4, None, 4], "Int64"), {"up to 2", "over 2 or missing"}),
        ([52.52, 52.52001, 52.52004, 53, 53, 53], {"up to 52.520025", "over 52.520025"}),
        (pd.date_range("2024-01-01", periods=6), {"up to 2024-01-02", "after 2024-01-02"}),
        ([False, False, True, True, True, True], {"no", "yes"}),
        (["a", "b", "c", "c", "d,e", "c"], {"a, b", 'c, "d,e"'}),
    ],
)
def test_edge_labels_describe_conditions(column, edge_labels):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": column}), list("ppqqqq"))
    assert edge_labels | {"x?", "100% of 2 rows", "100% of 4 rows"} <= set(find_texts(export_svg(model)))
    widths = [float(path.get("stroke-width")) for path in ElementTree.fromstring(export_svg(model)).iter(SVG + "path")]
    assert max(widths) > 1.5 * min(widths)


def test_regression_leaf_shows_mean_and_standard_deviation():
    model = DecisionTreeRegressor().fit([[0], [0], [1], [1]], [1, 3, 10, 16])
    assert {"2 ± 1", "13 ± 3"} <= set(find_texts(export_svg(model)))


def test_special_characters_are_escaped():
    model = DecisionTreeClassifier().fit(
        pd.DataFrame({SPECIAL_TEXT: [SPECIAL_TEXT, "b"]}), pd.Series([SPECIAL_TEXT, "b"], name=SPECIAL_TEXT)
    )
    svg = export_svg(model)
    assert {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(svg).iter()} <= {
        "svg",
        "g",
        "rect",
        "path",
        "text",
        "title",
    }
    assert " id=" not in svg
    assert any(text.startswith('<script>&lt;"\\N') for text in find_texts(svg))
    if shutil.which("dot"):
        process = subprocess.run(
            ["dot", "-Tsvg"], input=export_graphviz(model).encode(), capture_output=True, check=True
        )
        assert any(text.startswith('<script>&lt;"\\N') for text in find_texts(process.stdout))


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("name", CASES)
def test_graphviz_parses_dot_output(name, tmp_path):
    model = fit_case(name)[0]
    export_graphviz(model, tmp_path / "tree.dot", max_nodes=30, filled=True, leaves_parallel=True, rotate=True)
    process = subprocess.run(["dot", "-Tsvg", tmp_path / "tree.dot"], capture_output=True, check=True)
    assert process.stdout.count(b'class="node"') == len(find_frames(export_svg(model, max_nodes=30)))


def test_large_trees_are_collapsed():
    chain = DecisionTreeClassifier().fit(np.arange(1200)[:, None], np.arange(1200) % 2)
    codes = np.random.default_rng(0).integers(5, size=(1200, 3))
    multiway = hornbeam.ID3Classifier().fit(codes.astype(str), codes.sum(axis=1) % 4)
    for model in (chain, fit_case("mixed")[0], multiway):
        frames = find_frames(export_svg(model))
        assert 10 < len(frames) <= 41
        assert any(frame.get("stroke-dasharray") for frame in frames)
    assert export_graphviz(chain).count(" -> ") == 2 * 1199
    assert len(find_frames(export_svg(chain, max_depth=0))) == 1


def test_highlighted_nodes_match_decision_path():
    model, X = fit_case("mixed")
    for row in range(10):
        highlighted_nodes = re.findall(
            r'^"(\d+)" \[.*bold"', export_graphviz(model, max_nodes=5, highlight=X.iloc[row]), re.M
        )
        assert sorted(map(int, highlighted_nodes)) == sorted(model.decision_path(X[row : row + 1]).indices)


@pytest.mark.parametrize(("name", "has_index"), [("my size", False), ("size", True)])
def test_highlight_accepts_itertuples_row(name, has_index):
    X, y = make_mixed_table(100)
    X = X.rename(columns={"size": name})
    model = DecisionTreeRegressor(max_depth=3).fit(X, y)
    row = next(X.itertuples(index=has_index))
    assert export_svg(model, highlight=row) == export_svg(model, highlight=X[:1])


@pytest.mark.parametrize("estimator_class", [hornbeam.RandomForestClassifier, hornbeam.GradientBoostingClassifier])
def test_ensemble_diagram_names_tree_index(estimator_class):
    X, signal = make_mixed_table()
    model = estimator_class(n_estimators=3, random_state=0).fit(X, signal > 2)
    assert "Tree 1 of" in export_svg(model, data=X, highlight=X[:1])
    assert "Tree 3 of" in export_svg(model, tree=2)


def test_single_leaf_and_multi_output_trees_are_drawn():
    assert "7 ± 0" in find_texts(export_svg(DecisionTreeRegressor().fit([[0], [1]], [7, 7])))
    assert "3, 4" in find_texts(export_svg(DecisionTreeRegressor().fit([[0], [1]], [[1, 2], [3, 4]])))


@pytest.mark.parametrize(
    "options",
    [
        {"tree": 1},
        {"max_depth": -1},
        {"max_nodes": "all"},
        {"direction": "up"},
        {"class_names": ["a"]},
        {"highlight": 3},
        {"fill_colors": ["red"]},
    ],
)
def test_invalid_option_is_named_in_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        export_svg(fit_case("mixed")[0], **options)


def test_missing_glyphs_warn_at_most_once():
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        model = DecisionTreeClassifier().fit([[0], [1]], ["\U00016fe1", "\U00018800"])
        plot_tree(model, ax=(figure := Figure()).add_subplot())
        figure.savefig(io.BytesIO())
    assert len(records) <= 1
    assert all("Install" in str(record.message) for record in records)


@pytest.mark.skipif(not Path("/usr/share/fonts/truetype/nanum").exists(), reason="fonts-nanum is not installed")
@pytest.mark.filterwarnings("error")
def test_hangul_font_is_found_automatically():
    assert len(find_font_families(["날씨"])) == 2
    plot_tree(fit_case("multiway")[0], ax=(figure := Figure()).add_subplot(), max_nodes=4)
    figure.savefig(io.BytesIO())


def test_class_colors_are_distinct():
    assert len(set(get_class_colors(40))) == 40


def test_histogram_categories_follow_edge_order():
    X = pd.DataFrame({"x": list("abbbbcc")})
    model = hornbeam.ID3Classifier().fit(X, X["x"])
    diagram = build_diagram(model, NodeOptions(), tree=None, max_depth=None, max_nodes=None, data=X)
    assert [node.edge_label for node in diagram.nodes[1:]] == ["a", "b", "c"]
    assert diagram.nodes[0].histogram.heights == [0.25, 1, 0.5]
    assert diagram.nodes[0].histogram.split_positions == pytest.approx([1 / 3, 2 / 3])


def test_fractional_instance_highlights_every_branch():
    X = pd.DataFrame({"x": list("abc") * 9})
    svg = export_svg(hornbeam.C45Classifier().fit(X, X["x"]), highlight={"x": None}, impurity=True)
    assert [frame.get("stroke") for frame in find_frames(svg)] == ["#000000"] * 4
    assert "entropy = 1.58" in find_texts(svg)
    with pytest.raises(InputError, match="rule set"):
        export_svg(hornbeam.C50Classifier(rules=True).fit(X, X["x"]))


def test_class_colors_contrast_with_background():
    colors = get_class_colors(100)
    assert len(set(colors)) == 100
    assert max(min(bytes.fromhex(color[1:])) for color in colors) < 230

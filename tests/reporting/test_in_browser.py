"""Rendering of a report in headless Chromium."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import make_mixed_table

import hornbeam

MARKUP = ["<script>window.ran=1</script>", '"><img src=x onerror="window.ran=1">', "</svg>{{ 7*7 }}&amp; 한글"]


@pytest.fixture(scope="module")
def browser():
    if (executable_path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    X, signal = make_mixed_table(900)
    X = X.drop(columns="shop").rename(columns={"size": MARKUP[0], "count": "long" * 30})
    X[MARKUP[1]] = np.array(MARKUP)[np.searchsorted([1.5, 3], signal + np.random.default_rng(1).normal(size=900))]
    y = pd.Series(np.array(MARKUP)[np.searchsorted([1.5, 2.5], signal)], name="</title>" + MARKUP[0])
    model = hornbeam.DecisionTreeClassifier(max_depth=5, class_weight=dict.fromkeys(MARKUP, 1)).fit(X[:600], y[:600])
    path = tmp_path_factory.mktemp("report") / "report.html"
    hornbeam.report(model, X[600:], y[600:], path)
    return path


@pytest.mark.parametrize("width", [360, 1200])
def test_report_is_self_contained_escaped_and_fits_the_viewport(browser, report_path, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests = []
    messages = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(report_path.as_uri())
    assert (requests, messages) == ([report_path.as_uri()], [])
    assert page.locator("script, img, [onerror], [href], [src]").count() == 0
    assert page.title() == "Predicting </title>" + MARKUP[0]
    assert all(text in page.inner_text("#mistakes") for text in MARKUP)
    assert page.locator(".picture svg").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    font_sizes = "[...document.querySelectorAll('body *')].map(node => parseFloat(getComputedStyle(node).fontSize))"
    assert min(page.evaluate(font_sizes)) >= 12


def test_outline_collapses_and_expands(browser, report_path):
    page = browser.new_page(offline=True)
    page.goto(report_path.as_uri())
    root = page.locator(".outline summary").first
    child = page.locator(".outline summary").nth(1)
    for is_open in (False, True):
        root.click()
        assert child.is_visible() == is_open

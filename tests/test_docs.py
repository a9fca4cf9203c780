"""Checks of the documentation against the code.

A page's examples run in order, in one directory and one namespace: every `python` block, and every `hornbeam` line of
an `sh` block. A `text` block that follows an example must be a substring of the example's output. A block that imports
LightGBM or CatBoost runs only if that library is installed. A page is skipped at a block that imports onnxruntime, if
that is not installed.
"""

import gzip
import re
import runpy
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from support import import_onnxruntime

from hornbeam.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OPTIONAL_IMPORT = re.compile(r"^import (lightgbm|catboost)$", re.MULTILINE)
ONNXRUNTIME_IMPORT = re.compile(r"^import onnxruntime\b", re.MULTILINE)
SETUP_COMMANDS = ("pip install ", "make ")

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Change to a temporary directory with a copy of examples/ and a synthetic table for every file the pages read."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    rng = np.random.default_rng(0)
    age, job = rng.integers(18, 80, 200), rng.choice(["clerk", "farmer", "pilot"], 200)
    income = np.where(age + 20 * (job == "pilot") + rng.normal(0, 5, 200) > 60, ">50K", "<=50K")
    census = pl.DataFrame({"age": age, "job": job, "income": income})
    census.write_csv("census.csv")
    census.drop("income").head().write_csv("new.csv")
    census.write_csv("census.data", include_header=False)
    Path("adult.data.gz").write_bytes(gzip.compress(census.write_csv(include_header=False).encode()))
    sales = pl.DataFrame({"store": [1, 2, 3], "amount": [9.5, 12.0, 7.25]})
    sales.write_csv("sales.csv")
    with xlsxwriter.Workbook("book.xlsx") as workbook:
        sales.write_excel(workbook, worksheet="2026")


def run_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("hornbeam "):
            with pytest.raises(SystemExit) as exit_info:
                main(shlex.split(line, comments=True)[1:])
            assert exit_info.value.code == 0, line


def test_demo_commands_succeed(example_files):
    pl.read_csv("census.csv").rename({"income": "species"}).write_csv("penguins.csv")
    run_commands(re.sub(r"(?m)^run ", "", Path("examples/penguins.sh").read_text(encoding="utf-8")))
    assert pl.read_csv("predictions.csv").height == 200


def test_reference_page_matches_generator():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["build_reference"](), (
        "Run: python docs/make_reference.py"
    )


@parametrize_pages
def test_examples_produce_documented_output(page, example_files, capsys):
    text, namespace, output = page.read_text(encoding="utf-8"), {}, None
    for block in CODE_BLOCK.finditer(text):
        language, content = block.groups()
        if language == "python" and ONNXRUNTIME_IMPORT.search(content):
            import_onnxruntime()
        if language == "python" and all(map(find_spec, OPTIONAL_IMPORT.findall(content))):
            padding = "\n" * text.count("\n", 0, block.start(2))  # so tracebacks show the page's line number
            exec(compile(padding + content, str(page), "exec"), namespace)
        elif language == "sh":
            run_commands(content)
        elif language == "text" and output:
            assert content in output
        output = capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "benchmarks.md"], ids=lambda page: page.name)
def test_shell_blocks_contain_only_tested_or_setup_commands(page):
    scripts = [
        content for language, content in CODE_BLOCK.findall(page.read_text(encoding="utf-8")) if language == "sh"
    ]
    lines = "".join(scripts).replace("\\\n", " ").splitlines()
    assert [line for line in lines if line and not line.startswith(("hornbeam ", *SETUP_COMMANDS))] == []


@parametrize_pages
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in read_anchors(target), link


def test_readme_links_to_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []

"""C4.5 and ID3 against the reference results of Weka's J48 and Id3."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import get_shared_path

from hornbeam import C45Classifier, ID3Classifier

NOMINAL_DATASETS = ["weather.nominal", "contact-lenses", "car", "tic-tac-toe"]
DATASETS = [*NOMINAL_DATASETS, "weather.numeric", "iris", "labor", "vote", "diabetes", "credit-g", "hypothyroid"]


def read_reference(name):
    directory = get_shared_path(f"reference/{name}")
    columns = json.loads((directory / "columns.json").read_text())
    dtypes = {column["name"]: str for column in columns if column["kind"] == "nominal"}
    table = pd.read_csv(directory / "data.csv", dtype=dtypes, keep_default_na=False, na_values=[""])
    return table.iloc[:, :-1], table.iloc[:, -1], directory


@pytest.mark.parametrize("prune", [True, False])
@pytest.mark.parametrize("name", DATASETS)
def test_c45_matches_j48(name, prune):
    X, y, directory = read_reference(name)
    model = C45Classifier(prune=prune).fit(X, y)
    stem = "j48" if prune else "j48_unpruned"
    expected = pd.read_csv(directory / f"{stem}_proba.csv")
    expected.columns = json.loads((directory / "columns.json").read_text())[-1]["categories"]
    np.testing.assert_allclose(model.predict_proba(X), expected[model.classes_], atol=1e-6)

    expected_weights = sorted(map(float, re.findall(r": .* \(([\d.]+)[/)]", (directory / f"{stem}.txt").read_text())))
    tree = model.model_.tree
    leaf_weights = np.sort(tree.weight[tree.column < 0])
    np.testing.assert_allclose(
        leaf_weights[leaf_weights >= 0.005], [weight for weight in expected_weights if weight], atol=0.0051
    )


@pytest.mark.parametrize("name", NOMINAL_DATASETS)
def test_id3_matches_weka(name):
    X, y, directory = read_reference(name)
    model = ID3Classifier().fit(X, y)
    lines = (directory / "id3.txt").read_text().strip().splitlines()
    assert model.get_n_leaves() == sum(": " in line for line in lines)
    assert model.get_depth() == 1 + max(line.count("|") for line in lines)
    assert model.score(X, y) == 1

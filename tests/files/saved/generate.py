"""Save a model of each type with its predictions: python tests/files/saved/generate.py

Later releases must open these files, so an existing one is never overwritten. To add a model, give it a new name.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import hornbeam as hb

SAVED_DIRECTORY = Path(__file__).parent
SMALL_ENSEMBLE = {"n_estimators": 3, "max_depth": 3}
MODELS = {
    "tree-classes": hb.DecisionTreeClassifier(max_depth=3, ccp_alpha="cv"),
    "tree-numbers": hb.DecisionTreeRegressor(max_depth=3),
    "id3": hb.ID3Classifier(max_depth=2, categorical_features=["count"]),
    "c45": hb.C45Classifier(max_depth=3),
    "c50-costs": hb.C50Classifier(max_depth=3, winnow=True, costs={("low", "높음"): 4}),
    "c50-trials": hb.C50Classifier(max_depth=3, trials=3),
    "c50-rules": hb.C50Classifier(max_depth=3, trials=2, rules=True),
    "forest-classes": hb.RandomForestClassifier(**SMALL_ENSEMBLE, voting="hard"),
    "forest-numbers": hb.RandomForestRegressor(**SMALL_ENSEMBLE, oob_score=True),
    "extra-trees": hb.ExtraTreesClassifier(**SMALL_ENSEMBLE),
    "bagging": hb.BaggingRegressor(estimator=hb.DecisionTreeRegressor(max_depth=3), n_estimators=3, max_features=4),
    "adaboost-classes": hb.AdaBoostClassifier(n_estimators=3),
    "adaboost-numbers": hb.AdaBoostRegressor(n_estimators=3),
    "boost-classes": hb.GradientBoostingClassifier(**SMALL_ENSEMBLE, early_stopping=False),
    "boost-numbers": hb.GradientBoostingRegressor(**SMALL_ENSEMBLE, n_members=2),
    "format-2-forest": hb.RandomForestClassifier(**SMALL_ENSEMBLE, class_weight="balanced", oob_score=True),
    "format-2-boost": hb.GradientBoostingRegressor(**SMALL_ENSEMBLE, n_members=2, scoring="r2"),
}


def make_table(row_count: int = 200) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    size = rng.normal(size=row_count).round(2)
    count, colour, day = rng.integers([[4], [3], [900]], size=(3, row_count))
    shop = rng.integers(90, size=row_count)
    flag = rng.random(row_count) < 0.4
    table = pd.DataFrame(
        {
            "size": size,
            "count": count,
            "색": np.array(["빨강", "green", "grey"])[colour],
            "shop": [f"s{code}" for code in shop],
            "flag": pd.array(flag, "boolean"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        }
    )
    return table.mask(rng.random(table.shape) < 0.08), size + count / 3 + colour + shop % 2 + flag + day / 900


def main() -> None:
    table, signal = make_table()
    classes = np.array(["low", "mid", "높음"])[np.digitize(signal, [2.3, 3.7])]
    if not (SAVED_DIRECTORY / "rows.json").exists():
        (SAVED_DIRECTORY / "rows.json").write_text(table[:12].to_json(orient="records", date_format="iso") + "\n")
    rows = json.loads((SAVED_DIRECTORY / "rows.json").read_text())
    for name, model in MODELS.items():
        if (SAVED_DIRECTORY / f"{name}.hbm").exists():
            continue
        X = table.drop(columns="shop") if name == "id3" else table  # a branch per shop would make a large file
        model.set_params(random_state=0).fit(X, classes if is_classifier(model) else signal)
        expected: dict[str, Any] = {"predict": model.predict(rows).tolist()}
        if is_classifier(model):
            expected["predict_proba"] = model.predict_proba(rows).tolist()
        (SAVED_DIRECTORY / f"{name}.json").write_text(json.dumps(expected) + "\n")
        hb.save(model, SAVED_DIRECTORY / f"{name}.hbm")


if __name__ == "__main__":
    main()

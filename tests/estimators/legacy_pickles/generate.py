"""Writes the pickles in this directory, and what they predict. It must run under release 0.1 (commit c8820fc).

Every later release must migrate these files, so one that exists is never written again.
"""

import datetime
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hornbeam as hb

DIRECTORY = Path(__file__).parent
NUMERIC_COLUMNS = ["size", "count"]


def make_table(row_count=160):
    """Return a table with numeric, categorical, boolean and date columns, a regression target and class labels."""
    index = np.arange(row_count)
    X = pd.DataFrame(
        {
            "size": index * 37 % 101 / 10,
            "count": index * 7 % 5,
            "색": np.array(["빨강", "green", None])[index % 3],
            "shop": [f"s{code}" for code in index * 11 % 70],
            "flag": index % 4 == 0,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(index * 13 % 200, "D"),
        }
    )
    y = X["size"].to_numpy() / 3 + index % 3 + 3 * (index * 11 % 70 % 2) + (index % 4 == 0)
    return X, y, np.array(["low", "mid", "높음"])[np.digitize(y, [3, 5.5])]


def select_features(name, X):
    return X[NUMERIC_COLUMNS] if name.startswith(("pipeline", "external", "search")) else X


def predict_values(model, X):
    return (model.predict_proba(X) if is_classifier(model) else model.predict(X)).tolist()


def main():
    X, y, labels = make_table()
    small = {"n_estimators": 3, "max_depth": 3, "random_state": 0}
    models = {
        "tree.pkl": hb.DecisionTreeClassifier(max_depth=3, ccp_alpha="cv"),
        "tree-protocol-2.pkl": hb.DecisionTreeRegressor(max_depth=3),
        "id3.pkl": hb.ID3Classifier(max_depth=1),
        "c45.pkl": hb.C45Classifier(max_depth=2),
        "c50.pkl": hb.C50Classifier(max_depth=2, trials=2, rules=True, winnow=True, costs={("low", "높음"): 4}),
        "forest.joblib": hb.RandomForestRegressor(**small, oob_score=True, warm_start=True),
        "extra-trees.joblib.gz": hb.ExtraTreesClassifier(**small, class_weight="balanced"),
        "bagging.pkl": hb.BaggingRegressor(hb.DecisionTreeRegressor(max_depth=2), 3, max_features=4, random_state=0),
        "adaboost.pkl": hb.AdaBoostClassifier(n_estimators=3),
        "boosting.joblib": hb.GradientBoostingClassifier(**small, n_members=2),
        "pipeline.pkl": make_pipeline(StandardScaler(), hb.RandomForestClassifier(**small)),
        "pipeline.joblib": make_pipeline(StandardScaler(), hb.GradientBoostingRegressor(**small, n_members=1)),
        "search.pkl": GridSearchCV(hb.DecisionTreeRegressor(), {"max_depth": [1, 2]}, cv=2),
        "external-ridge.pkl": hb.BaggingRegressor(Ridge(), 3, max_features=1, random_state=0),
        "external-c45.pkl": hb.AdaBoostClassifier(hb.C45Classifier(max_depth=1), n_estimators=2, random_state=0),
    }
    expected = {}
    for name, model in models.items():
        features = select_features(name, X)
        model.fit(features, labels if is_classifier(model) else y)
        expected[name] = predict_values(model, features[:8])
        write_once(name, model)
    write_once("unfitted.pkl", hb.BaggingClassifier(hb.DecisionTreeClassifier(max_depth=2), 7))
    write_once("trees.pkl", {"trees": models["forest.joblib"].estimators_})
    dates = [datetime.date(2024, 1 + (value > 4), 1) for value in y]
    write_once("date-labels.pkl", hb.DecisionTreeClassifier(max_depth=2).fit(X, dates))
    if not (DIRECTORY / "expected.json").exists():
        (DIRECTORY / "expected.json").write_text(json.dumps(expected) + "\n")


def write_once(name, content):
    if (path := DIRECTORY / name).exists():
        return
    if ".joblib" in name:
        joblib.dump(content, path)
    else:
        path.write_bytes(pickle.dumps(content, 2 if "protocol-2" in name else None))


if __name__ == "__main__":
    main()

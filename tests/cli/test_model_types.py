import numpy as np
import pytest

import hornbeam

BAGGED_CLASS_PREFIXES = {"bagging": "Bagging", "forest": "RandomForest", "extra-trees": "ExtraTrees"}
FIT_COMMAND = "fit sales.csv --target sold --drop price --n-estimators 30 -o model.hbm"


@pytest.mark.parametrize("model_type", BAGGED_CLASS_PREFIXES)
def test_bagged_classifier_matches_library(run_cli, sales, model_type):
    result, model = run_cli(f"{FIT_COMMAND} --model {model_type}"), hornbeam.load("model.hbm")
    assert f"{BAGGED_CLASS_PREFIXES[model_type]}Classifier of 30 trees" in result.stdout
    assert "Out-of-bag score on 300 rows" in result.stdout
    assert f"{model.oob_score_:.4f}" in result.stdout

    table = hornbeam.read_table("sales.csv")
    predicted = run_cli("predict model.hbm sales.csv --proba").parse_csv()
    np.testing.assert_allclose(predicted[["proba_no", "proba_yes"]], model.predict_proba(table))
    accuracy = run_cli("evaluate model.hbm sales.csv --json").parse_json()["model"]["accuracy"]
    assert accuracy == (predicted["prediction"] == sales["sold"]).mean() > model.oob_score_ > 0.7
    refitted = model.fit(table.drop("price", "sold"), table["sold"])
    np.testing.assert_allclose(predicted["proba_yes"], refitted.predict_proba(table)[:, 1])


@pytest.mark.parametrize("model_type", BAGGED_CLASS_PREFIXES)
def test_bagged_regressor_matches_library(run_cli, sales, model_type):
    summary = run_cli(f"fit sales.csv --target price --drop sold --model {model_type} -o model.hbm --json").parse_json()
    model = hornbeam.load("model.hbm")
    assert (summary["estimator"], summary["trees"], summary["rows"]) == (
        f"{BAGGED_CLASS_PREFIXES[model_type]}Regressor",
        100,
        300,
    )
    assert summary["held_out"]["model"]["r2"] == pytest.approx(model.oob_score_)
    predicted = run_cli("predict model.hbm sales.csv").parse_csv()["prediction"]
    np.testing.assert_allclose(predicted, model.predict(hornbeam.read_table("sales.csv")))


@pytest.mark.parametrize("model_type", BAGGED_CLASS_PREFIXES)
def test_show_selects_tree_of_bagged_ensemble(run_cli, sales, model_type):
    run_cli(f"{FIT_COMMAND} --model {model_type} --max-depth 2 --max-features 3 --voting hard")
    model = hornbeam.load("model.hbm")
    assert (model.voting, model.max_features, model[29].get_depth()) == ("hard", 3, 2)
    assert "Classifier of 30 trees" in run_cli("show model.hbm").stdout
    assert hornbeam.export_text(model[29]) in run_cli("show model.hbm --tree 30").stdout
    assert run_cli("show model.hbm --tree 1 --json").parse_json()["leaves"] == model[0].get_n_leaves()
    assert "has 30 trees" in run_cli("show model.hbm --tree 31", status=2).stderr
    assert "--tree" in run_cli("show model.hbm --max-depth 1", status=2).stderr


@pytest.mark.parametrize("options", ["--bootstrap false", "--class-weight balanced"])
def test_validation_split_replaces_unsuitable_out_of_bag_score(run_cli, sales, options):
    assert "Score on 60 held-out rows" in run_cli(f"{FIT_COMMAND} --model forest {options}").stdout


@pytest.mark.parametrize(("target", "dropped"), [("sold", "price"), ("price", "sold")])
@pytest.mark.parametrize(("model_type", "prefix"), [("adaboost", "AdaBoost"), ("boost", "GradientBoosting")])
def test_boosted_model_matches_library(run_cli, sales, model_type, prefix, target, dropped):
    summary = run_cli(
        f"fit sales.csv --target {target} --drop {dropped} --model {model_type} -o model.hbm --json"
    ).parse_json()
    model, table = hornbeam.load("model.hbm"), hornbeam.read_table("sales.csv")
    metric, suffix = ("accuracy", "Classifier") if target == "sold" else ("r2", "Regressor")
    assert (summary["estimator"], summary["rows"], summary["held_out"]["rows"]) == (prefix + suffix, 300, 60)
    assert summary["held_out"]["model"][metric] > summary["held_out"]["baseline"][metric] + 0.1
    assert f"{prefix}{suffix} of {len(model.estimators_):,} trees" in run_cli("show model.hbm").stdout
    assert hornbeam.export_text(model.estimators_[1]) in run_cli("show model.hbm --tree 2").stdout
    scores = run_cli("evaluate model.hbm sales.csv --json").parse_json()
    assert scores["model"][metric] == pytest.approx(model.score(table, table[target]))
    refitted = model.fit(table.drop("price", "sold"), table[target])
    assert run_cli("predict model.hbm sales.csv").parse_csv()["prediction"].tolist() == pytest.approx(
        refitted.predict(table)
    )


def test_boosting_options_are_passed_to_estimator(run_cli, sales):
    run_cli(f"{FIT_COMMAND} --model adaboost --max-depth 2 --learning-rate 0.5")
    model = hornbeam.load("model.hbm")
    assert (model.learning_rate, model.estimators_[0].get_depth()) == (0.5, 2)
    run_cli(f"{FIT_COMMAND} --model boost --early-stopping false --grow-policy symmetric --max-depth 2")
    assert [tree.get_depth() for tree in hornbeam.load("model.hbm").estimators_] == [2] * 30
    summary = run_cli(
        "fit sales.csv --target count --model boost --loss absolute_error --n-estimators 3 --json"
    ).parse_json()
    assert summary["task"] == "regression"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target price --model boost --loss poisson", "must not be negative"),
        ("--target price --model boost --loss linear", "--loss must be"),
        ("--target price --model boost --quantile 0.2", "--quantile applies"),
        ("--target price --model boost --voting hard", "--voting does not apply"),
        ("--target price --target size --model boost", "one target column"),
        ("--target price --target size --model adaboost", "one target column"),
        ("--target sold --model adaboost --subsample 0.5", "--subsample does not apply"),
    ],
)
def test_invalid_boosting_options_are_rejected(run_cli, sales, options, message):
    assert message in run_cli(f"fit sales.csv {options}", status=2).stderr

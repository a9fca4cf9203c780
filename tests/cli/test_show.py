import pytest

import hornbeam


def test_tree_output_matches_library(run_cli, fit_result):
    model = hornbeam.load("model.hbm")
    assert hornbeam.export_text(model) in run_cli("show model.hbm").stdout
    assert hornbeam.export_text(model, max_depth=1) in run_cli("show model.hbm --max-depth 1").stdout
    summary = run_cli("show model.hbm --json").parse_json()
    assert (summary["leaves"], summary["depth"]) == (model.get_n_leaves(), model.get_depth())
    assert summary["importances"] == dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))


@pytest.mark.parametrize("model_type", ["tree", "id3", "c45", "c50"])
def test_split_tables_mark_one_chosen_candidate(run_cli, sales, model_type):
    run_cli(f"fit sales.csv --target sold --drop price --model {model_type} -o model.hbm")
    nodes = run_cli("show model.hbm --working sales.csv --max-depth 2 --json").parse_json()["nodes"]
    assert all(sum(candidate["is_chosen"] for candidate in node["candidates"]) == 1 for node in nodes)
    assert run_cli("show model.hbm --working sales.csv").stdout.startswith("Node 0, 300 rows")


@pytest.mark.parametrize("command", ["show rules.hbm", "export rules.hbm --to text"])
def test_rule_set_accepts_max_depth_and_rejects_tree(run_cli, sales, command):
    run_cli("fit sales.csv --target sold --drop price --model c50 --rules -o rules.hbm")
    collapsed = hornbeam.export_text(hornbeam.load("rules.hbm"), max_depth=1)
    assert "and … then" in collapsed
    assert collapsed in run_cli(command, "--max-depth", 1).stdout
    assert "no tree to select" in run_cli(command, "--tree", 1, status=2).stderr


def test_split_tables_accept_renamed_target(run_cli, sales, fit_result):
    sales.rename(columns={"sold": "판매"}).to_csv("renamed.csv", index=False)
    assert "Pass its name with --target" in run_cli("show model.hbm --working renamed.csv", status=2).stderr
    expected = run_cli("show model.hbm --working sales.csv").stdout
    assert run_cli("show model.hbm --working renamed.csv --target 판매").stdout == expected
    assert "--target applies only to the table of --working" in run_cli("show model.hbm --target 판매", status=2).stderr


def test_split_tables_reject_gradient_boosting(run_cli, sales):
    run_cli("fit sales.csv --target sold --drop price --model boost --n-estimators 2 -o boost.hbm")
    assert "fit gradients" in run_cli("show boost.hbm --tree 1 --working sales.csv --target price", status=2).stderr

def test_explanation_matches_prediction(run_cli, fit_result):
    predicted = run_cli("predict model.hbm sales.csv").parse_csv().prediction[7]
    assert run_cli("explain model.hbm sales.csv --row 7 --json").parse_json()["prediction"] == predicted
    assert run_cli("explain model.hbm sales.csv --row 7").stdout.startswith(f"The prediction for sold is {predicted}")
    assert "300 rows" in run_cli("explain model.hbm sales.csv --row 300", status=2).stderr

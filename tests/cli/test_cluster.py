import numpy as np
import pytest

import hornbeam
from hornbeam.cli.cluster import find_data_files
from hornbeam.exceptions import InputError


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["b.CSV.gz", "a.parquet", "_SUCCESS", "log.jsonl"], ["a.parquet", "b.CSV.gz"]),
        (["b.xlsx", "a.jsonl.gz", "_SUCCESS"], ["a.jsonl.gz", "b.xlsx"]),
    ],
)
def test_directory_selects_table_files(tmp_path, names, expected):
    for name in names:
        (tmp_path / name).touch()
    assert [path.name for path in find_data_files(tmp_path)] == expected


def test_directory_without_tables_is_rejected(tmp_path):
    with pytest.raises(InputError, match="There is no Parquet"):
        find_data_files(tmp_path)


def test_report_is_rejected_with_empty_cluster_address(run_cli, sales):
    result = run_cli("fit sales.csv --target sold --model forest --report report.html --cluster", "", status=2)
    assert "--report cannot be combined with --cluster" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "--time price --model boost",
        "--group sold --model forest",
        "--cv 3 --model forest",
        "--metric mae --model boost --no-early-stopping",
        "--validation other.csv --model forest",
    ],
)
def test_option_without_effect_on_cluster_is_rejected(run_cli, sales, options):
    pytest.importorskip("distributed")
    result = run_cli(f"fit sales.csv --target size --cluster local {options}", status=2)
    assert options.split()[0] in result.stderr and "--cluster" in result.stderr


@pytest.mark.parametrize("options", ["--group shop --cv 3 --metric mae", "--drop shop --validation valid.csv"])
def test_cluster_matches_local_fit(run_cli, sales, options):
    distributed = pytest.importorskip("distributed")
    frame = sales.assign(w=[0, 1, 2] * 100, shop=np.arange(300) // 7)
    frame[:240].to_csv("all.csv", index=False)
    frame[240:].to_csv("valid.csv", index=False)
    for index in range(2):
        frame[120 * index : 120 * index + 120].to_csv(f"part{index}.csv", index=False)
    options = f"--target price --model boost --n-estimators 5 --n-members 2 --weight w {options}"
    run_cli(f"fit all.csv {options} -o local.hbm")
    cluster_options = {
        "n_workers": 1,
        "processes": False,
        "dashboard_address": None,
        "host": "127.0.0.1",
        "protocol": "tcp",
    }
    with distributed.LocalCluster(**cluster_options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        run_cli(f"fit part*.csv {options} --cluster {cluster.scheduler_address} -o cluster.hbm")
    np.testing.assert_allclose(*(hornbeam.load(path).predict(frame) for path in ("cluster.hbm", "local.hbm")))

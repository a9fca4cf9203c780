"""Training and prediction on a local cluster of worker processes, which listens on loopback only."""
# ruff: noqa: E402

import contextlib
import itertools
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.callback import ProgressBar
from support import make_mixed_table, make_numeric_table, make_target

import hornbeam as hb
from hornbeam.boosting.binned_dataset import bin_dataset, build_bin_mapper
from hornbeam.cli.main import main
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.runtime.threads import ThreadPool

distributed = pytest.importorskip("distributed")
import dask
import dask.array as da
import dask.dataframe as dd
from dask.sizeof import sizeof

from hornbeam.dask import boosting, forests, tasks
from hornbeam.dask.alignment import build_partitions
from hornbeam.dask.communicator import DaskCommunicator

X, SIGNAL = make_mixed_table(2500)
X.loc[2400:, "색"] = "보라"  # a category that occurs only in the last partition
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X)) * 0.7
SMALL_ENSEMBLE = {"n_estimators": 4, "random_state": 0}
MODELS = [
    hb.GradientBoostingClassifier(early_stopping=False, max_leaf_nodes=40, min_samples_leaf=4, **SMALL_ENSEMBLE),
    hb.GradientBoostingClassifier(n_members=2, class_weight={0: 3, 9: 2}, subsample=0.7, **SMALL_ENSEMBLE),
    hb.GradientBoostingRegressor(n_members=1, n_iter_no_change=2, learning_rate=0.9, random_state=0),
    hb.GradientBoostingRegressor(
        loss="quantile", grow_policy="depthwise", sampling="goss", n_members=1, **SMALL_ENSEMBLE
    ),
    hb.RandomForestClassifier(oob_score=True, n_estimators=20, random_state=0),
    hb.ExtraTreesRegressor(**SMALL_ENSEMBLE),
]


@pytest.fixture(scope="module")
def client():
    for model in MODELS[2::2]:  # fill the kernel cache, so that the workers do not compile
        clone(model).fit(X, make_target(model, SIGNAL))
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    # By default, a worker that is still restarting 15 seconds after any kill is removed from the cluster permanently.
    config = {"distributed.deploy.lost-worker-timeout": "1h"}
    with dask.config.set(config), distributed.Client(n_workers=3, threads_per_worker=2, **loopback) as client:
        yield client


def partition(table, boundaries):
    """Return `table` as a Dask collection that is split at the row indices `boundaries`."""
    chunks = [table.iloc[start:end] for start, end in itertools.pairwise([0, *boundaries, None])]
    return dd.from_delayed([dask.delayed(chunk) for chunk in chunks], meta=table.iloc[:0], verify_meta=False)


def assert_same_model(actual, expected):
    for name in ("trees", "derived_features", "aggregation"):
        np.testing.assert_equal(vars(getattr(actual.model_, name)), vars(getattr(expected.model_, name)))
    assert actual.model_.schema == expected.model_.schema
    assert getattr(actual, "oob_score_", None) == getattr(expected, "oob_score_", None)


@pytest.mark.parametrize(("boundaries", "is_weighted"), [([700, 700, 1500, 1501, 2400], True), ([2300], False)])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_cluster_model_equals_local_model(client, model, boundaries, is_weighted):
    y = pd.Series(make_target(model, SIGNAL), name="y")
    if y.dtype.kind != "f":
        y.iloc[-30:] = 9  # a class that occurs only in the last partition
    weights = pd.Series(WEIGHTS) if is_weighted else None
    local_model = clone(model).fit(X, y, weights)
    lazy_weights = partition(weights, boundaries) if is_weighted else None
    cluster_model = hb.dask.fit(clone(model), partition(X, boundaries), partition(y, boundaries), lazy_weights)
    assert_same_model(cluster_model, local_model)


def test_forest_draws_copies_in_different_partitions_together(client):
    generator = np.random.default_rng(0)
    rows = np.tile(np.arange(300), 3)
    table = pd.DataFrame(generator.normal(size=(300, 3))[rows], columns=list("abc"))
    target = pd.Series(generator.integers(2, size=300)[rows])
    local_model, cluster_model = (hb.RandomForestClassifier(20, oob_score=True, random_state=0) for _ in range(2))
    hb.dask.fit(cluster_model, partition(table, [400]), partition(target, [400]))
    assert cluster_model.oob_score_ == local_model.fit(table, target).oob_score_ < 0.6


@pytest.mark.parametrize("model", [MODELS[3], MODELS[4]], ids=repr)
def test_ordered_categories_give_local_model(client, model):
    table = X.assign(grade=pd.qcut(SIGNAL + WEIGHTS, 100, [f"등급{100 - index}" for index in range(100)]))
    y = pd.Series(make_target(model, SIGNAL), name="y")
    cluster_model = hb.dask.fit(clone(model), partition(table, [700, 1500]), partition(y, [700, 1500]))
    assert cluster_model.model_.schema.columns[-1].is_ordered
    assert_same_model(cluster_model, clone(model).fit(table, y))


@pytest.mark.parametrize(("orders", "expected"), [(("cb", "ba"), "cba"), (("ab", "ba"), None), (("ab", "ac"), None)])
def test_partitions_must_determine_one_category_order(client, orders, expected):
    chunks = [pd.DataFrame({"k": pd.Categorical(list(order), list(order), True), "y": [0.0, 1.0]}) for order in orders]
    frame = dd.from_delayed(list(map(dask.delayed, chunks)), meta=chunks[0][:0], verify_meta=False)
    with contextlib.nullcontext() if expected else pytest.raises(hb.InputError, match="one order"):
        model = hb.dask.fit(hb.RandomForestRegressor(2), frame[["k"]], frame["y"])
        assert model.model_.schema.columns[0].categories == tuple(expected)


@pytest.mark.parametrize("structure", ["copies", "groups", "time"])
def test_validation_splits_and_metric_give_local_model(client, structure):
    rows = np.arange(len(X)) % (900 if structure == "copies" else len(X))
    table, y = X.iloc[rows].reset_index(drop=True), pd.Series(SIGNAL[rows] > np.median(SIGNAL))
    if structure == "time":
        table["주문일"] = pd.date_range("2025-01-01", periods=len(X))
    groups = pd.Series(rows % 37).astype(str) if structure == "groups" else None
    model = hb.GradientBoostingClassifier(n_members=2, scoring="roc_auc", **SMALL_ENSEMBLE)
    lazy_X, lazy_y, lazy_groups = (
        None if data is None else partition(data, [700, 2300]) for data in (table, y, groups)
    )
    cluster_model = hb.dask.fit(clone(model), lazy_X, lazy_y, groups=lazy_groups)
    assert_same_model(cluster_model, model.fit(table, y, groups=groups))
    np.testing.assert_array_equal(cluster_model.validation_score_, model.validation_score_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hb.GradientBoostingRegressor(cv=[([0], [1])]), "cv must be None or a fold count"),
        (hb.GradientBoostingRegressor().set_callbacks(ProgressBar()), "Callbacks are not supported"),
        (hb.GradientBoostingRegressor(), "groups has one distinct value"),
        (hb.RandomForestRegressor(), "groups is supported only"),
    ],
)
def test_unsupported_validation_is_rejected_by_name(client, model, message):
    with pytest.raises(hb.InputError, match=message):
        hb.dask.fit(model, da.arange(50)[:, None], da.arange(50), groups=da.ones(50))


def test_array_larger_than_binning_sample_with_validation_set_equals_local_model(client):
    table, y = make_numeric_table(70_000)
    model = hb.GradientBoostingRegressor(**SMALL_ENSEMBLE)
    array = da.from_array(table, (9_000, 4))
    validation = {"X_val": array[:500], "y_val": da.from_array(y[:500], 77)}
    cluster_model = hb.dask.fit(clone(model), array, da.from_array(y, 5_000), **validation)
    assert_same_model(cluster_model, model.fit(table, y, X_val=table[:500], y_val=y[:500]))
    np.testing.assert_array_equal(hb.dask.predict(cluster_model, array).compute(), model.predict(table))


@pytest.mark.parametrize("model", [hb.C45Classifier(), hb.AdaBoostClassifier(n_estimators=2)], ids=repr)
def test_unsupported_model_type_rejects_fit_but_predicts_lazily(client, model):
    y = np.where(SIGNAL > 2, "예", "아니오")
    frame = partition(X, [900, 900])
    with pytest.raises(hb.InputError, match="Use gradient boosting or a forest"):
        hb.dask.fit(model, frame, frame["flag"])
    model.fit(X, y)
    assert hb.dask.predict(model, frame).compute().tolist() == model.predict(X).tolist()
    np.testing.assert_array_equal(hb.dask.predict_proba(model, frame).compute(), model.predict_proba(X))


def test_forest_samples_all_partitions_if_table_exceeds_worker_memory(client, monkeypatch, tmp_path):
    memory_limit = max(worker["memory_limit"] for worker in tasks.get_workers(client).values())
    monkeypatch.setattr(forests, "USABLE_MEMORY_FRACTION", 2e5 / memory_limit)
    order = np.argsort(SIGNAL)
    table, y = X.iloc[order], pd.Series(SIGNAL[order])
    model = hb.dask.fit(
        hb.RandomForestRegressor(24, random_state=0), partition(table, [800, 1600]), partition(y, [800, 1600])
    )
    assert model.estimators_[0].tree_.n_node_samples[0] < 600
    hb.save(model, tmp_path / "model.hbm")
    assert hb.load(tmp_path / "model.hbm").score(X, SIGNAL) > 0.7


def test_worker_exception_propagates_to_client(client):
    with pytest.raises(hb.InputError, match="must not be negative"):
        hb.dask.fit(
            hb.GradientBoostingRegressor(loss="poisson"), partition(X, [900]), partition(pd.Series(SIGNAL), [900])
        )


def get_training_tasks(client):
    keys = client.run(lambda dask_worker: [str(task.key) for task in dask_worker.state.all_running_tasks])
    return [key for worker_keys in keys.values() for key in worker_keys if key.startswith("hornbeam_train")]


def wait_until(condition):
    deadline = time.monotonic() + 300  # a task cannot be cancelled while it compiles
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_interrupt_cancels_tasks(client):
    model = hb.GradientBoostingRegressor(n_estimators=10**6, early_stopping=False)
    with pytest.raises(KeyboardInterrupt) as interruption:
        hb.dask.fit(model, partition(X, [900]), partition(pd.Series(SIGNAL), [900]))
    wait_until(lambda: not get_training_tasks(client))
    del interruption  # kept alive as in a notebook, so that its traceback still references the futures


def test_interrupt_cancels_training_tasks(client, monkeypatch):
    def interrupt_or_sleep(seconds):
        """Replace the client's `time.sleep`, in which it spends nearly all of a fit."""
        if len(get_training_tasks(client)) == 2:
            signal.raise_signal(signal.SIGINT)
        time.sleep(seconds)

    monkeypatch.setattr(tasks, "time", SimpleNamespace(sleep=interrupt_or_sleep, monotonic=time.monotonic))
    assert_interrupt_cancels_tasks(client)


def test_interrupt_between_submissions_cancels_training_tasks(client, monkeypatch):
    def submit_and_interrupt(task, *arguments, submit=client.submit, **options):
        future = submit(task, *arguments, **options)
        if task is boosting._train_shard:
            wait_until(lambda: get_training_tasks(client))
            signal.raise_signal(signal.SIGINT)
        return future

    monkeypatch.setattr(client, "submit", submit_and_interrupt)
    assert_interrupt_cancels_tasks(client)


@pytest.mark.parametrize("starts_cluster", [False, True])
def test_cli_fits_directory_on_cluster(client, tmp_path, starts_cluster):
    frame = X.drop(columns="shop").assign(y=SIGNAL)
    for index in range(3):
        frame.iloc[index * 900 : index * 900 + 900].to_csv(tmp_path / f"part{index}.csv", index=False)
    address = "local" if starts_cluster else client.scheduler.address
    options = f"--target y --model boost --n-estimators 3 --cluster {address} -o {tmp_path}/model.hbm"
    with pytest.raises(SystemExit) as exit_info:
        main(["fit", str(tmp_path), *options.split()])
    local_model = hb.GradientBoostingRegressor(n_estimators=3, random_state=0).fit(frame.drop(columns="y"), SIGNAL)
    assert exit_info.value.code == 0
    np.testing.assert_allclose(hb.load(tmp_path / "model.hbm").predict(frame), local_model.predict(frame))


def write_parts(frame, directory, extension, part_count=8):
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), part_count)):
        getattr(frame.iloc[rows], f"to_{extension}")(directory / f"part{index}.{extension}", index=False)
    return getattr(dd, f"read_{extension}")(f"{directory}/*.{extension}")


FEATURES = list("abcdef")
FILE_TABLE = pd.DataFrame(np.random.default_rng(0).integers(99, size=(803, 6)), columns=FEATURES).assign(
    y=lambda frame: frame.a + frame.b, w=lambda frame: frame.c % 3, g=lambda frame: frame.d % 20
)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_projections_of_files_give_local_model(client, tmp_path, extension):
    frame = write_parts(FILE_TABLE, tmp_path, extension)
    model = hb.GradientBoostingRegressor(n_members=1, **SMALL_ENSEMBLE)
    for get_arguments in (
        lambda table: {"sample_weight": table["w"], "groups": table["g"]},
        lambda table: {"X_val": table[table.e > 50][FEATURES], "y_val": table[table.e > 50]["y"]},
    ):
        cluster_model = hb.dask.fit(clone(model), frame.drop(columns=list("ywg")), frame["y"], **get_arguments(frame))
        assert_same_model(cluster_model, model.fit(FILE_TABLE[FEATURES], FILE_TABLE["y"], **get_arguments(FILE_TABLE)))
    predictions = hb.dask.predict(model, frame[FEATURES])
    expected = model.predict(FILE_TABLE[FEATURES])
    np.testing.assert_array_equal(frame[["y"]].assign(prediction=predictions).compute()["prediction"], expected)
    np.testing.assert_array_equal((predictions - frame["y"]).compute(), expected - FILE_TABLE["y"])


def test_different_partitions_are_aligned_by_position(client, tmp_path):
    frame = write_parts(FILE_TABLE, tmp_path, "parquet")
    model = hb.RandomForestRegressor(**SMALL_ENSEMBLE).fit(FILE_TABLE[FEATURES], FILE_TABLE["y"])
    for y in (frame["y"].to_dask_array(), partition(FILE_TABLE["y"], [0, 101, 101, 700, 803])):
        assert_same_model(hb.dask.fit(clone(model), frame[FEATURES], y), model)
    with pytest.raises(hb.InputError, match="X has 803 rows, but y has 800"):
        hb.dask.fit(model, frame[FEATURES], partition(FILE_TABLE["y"][:800], [5]))


def test_projections_share_one_shuffle(client, tmp_path):
    frame = write_parts(FILE_TABLE, tmp_path, "parquet").shuffle("g")
    for features, y, *_ in dask.compute(*build_partitions(frame[FEATURES], frame["y"], None)):
        np.testing.assert_array_equal(features.a + features.b, y)


def test_cli_skips_empty_files_and_scores_all_classes(client, tmp_path):
    frame = FILE_TABLE[FEATURES].assign(y=FILE_TABLE.a // 33).sort_values("y")
    parts = [frame[:0], frame[:400], frame[:0].astype(object), frame[400:], frame[:5].assign(y=np.nan)]
    for index, part in enumerate(parts):
        part.to_parquet(tmp_path / f"part{index}.parquet", index=False)
    frame[:0].to_csv(tmp_path / "header.csv", index=False)
    (tmp_path / "no_bytes.csv").touch()
    options = f"--target y --model boost --n-estimators 3 --metric f1 --cluster {client.scheduler.address}"
    with pytest.raises(SystemExit) as exit_info:
        main(["fit", str(tmp_path), *options.split(), "-o", f"{tmp_path}/model.hbm"])
    assert exit_info.value.code == 0
    model = hb.load(tmp_path / "model.hbm")
    assert (model.scoring, model.model_.training_metadata.row_count) == ("f1_macro", len(frame))


def test_sizeof_counts_arrays():
    table, y = make_numeric_table(5000)
    estimator = hb.RandomForestRegressor(2)
    dataset = estimator._get_dataset_builder().build_dataset(table, y, None, None)
    bins = build_bin_mapper(dataset.table, dataset.category_counts, 255, ThreadPool(1), True)
    shard, summary = bin_dataset(dataset, bins, ThreadPool(1)), RowSummary.from_dataset(dataset)
    plan, model = ValidationPlan.from_dataset(dataset, None, 5, 5, 0), estimator.fit(table, y).model_
    for value, byte_count in [
        (dataset, table.nbytes + y.nbytes),
        ((shard, summary), shard.codes.nbytes + shard.target.nbytes + summary.feature_hashes.nbytes),
        (plan, plan.roles.nbytes),
        (model, model.trees.nodes.nbytes),
        (pl.DataFrame(table), table.nbytes),
    ]:
        assert byte_count <= sizeof(value) < 10 * byte_count


@pytest.fixture
def pids(client):
    """Return the workers' process IDs by address, after the workers killed by previous tests have restarted."""
    client.wait_for_workers(3)
    return client.run(os.getpid)


def kill_worker(client, pids, address):
    os.kill(pids[address], signal.SIGKILL)
    wait_until(lambda: address not in client.nthreads())


def assert_fit_survives_one_worker_loss(client, pids, model):
    y = pd.Series(SIGNAL)
    boundaries = range(200, len(X), 200)
    cluster_model = hb.dask.fit(clone(model), partition(X, boundaries), partition(y, boundaries))
    local_model = clone(model).fit(X, y)
    assert_same_model(cluster_model, local_model)
    assert len(pids.items() - client.run(os.getpid).items()) == 1


BOOSTER = hb.GradientBoostingRegressor(n_estimators=30, early_stopping=False, random_state=0)
FOREST = hb.RandomForestRegressor(20, oob_score=True, random_state=0)


def test_worker_killed_during_training_is_the_only_worker_lost(client, pids, monkeypatch, request):
    def install_fatal_allreduce():
        allreduce = DaskCommunicator.allreduce
        call_counter = itertools.count()

        def allreduce_or_terminate(*arguments):
            if next(call_counter) == 50:
                os.kill(os.getpid(), signal.SIGKILL)
            allreduce(*arguments)

        DaskCommunicator.allreduce = allreduce_or_terminate

    def drop_replicas_and_cancel(futures, cancel=client.cancel):
        """Dask drops redundant replicas every two seconds, and a worker crashes if one is a running task's input."""
        client.amm.run_once()
        cancel(futures)

    client.amm.stop()
    request.addfinalizer(client.amm.start)
    monkeypatch.setattr(client, "cancel", drop_replicas_and_cancel)
    client.run(install_fatal_allreduce, workers=[min(pids)])
    assert_fit_survives_one_worker_loss(client, pids, BOOSTER)


@pytest.mark.parametrize("model", [BOOSTER, FOREST], ids=["booster", "forest"])
def test_fit_survives_worker_killed_during_result_fetch(client, pids, model, tmp_path, request):
    """The first worker that is asked for a non-empty result is killed. In boosting, only rank 0 has one."""
    claim_path = tmp_path / "killed_pid"

    def set_handler(dask_worker, is_fatal):
        async def get_data_or_terminate(comm, keys, who=None, serializers=None):
            if any(str(key).startswith("hornbeam") and dask_worker.data.get(key) for key in keys):
                with contextlib.suppress(FileExistsError):
                    with claim_path.open("x") as claim:  # atomic, so it succeeds on exactly one worker
                        claim.write(str(os.getpid()))
                    os.kill(os.getpid(), signal.SIGKILL)
            return await dask_worker.get_data(comm, keys, who, serializers)

        dask_worker.handlers["get_data"] = get_data_or_terminate if is_fatal else dask_worker.get_data
        # Dask caches a handler at its first use, so a worker that has already served data would ignore the new one.
        getattr(dask_worker, "_get_handler_cache", {}).pop("get_data", None)

    # Every worker serves data first, so that the state of its handler cache does not depend on the previous tests.
    client.gather([client.submit(os.getpid, workers=[address], pure=False) for address in pids])
    request.addfinalizer(lambda: client.run(set_handler, is_fatal=False))
    client.run(set_handler, is_fatal=True)
    assert_fit_survives_one_worker_loss(client, pids, model)
    assert set(pids.values()) - set(client.run(os.getpid).values()) == {int(claim_path.read_text())}


def test_fit_survives_worker_killed_after_selection(client, pids, monkeypatch):
    def get_workers_and_kill(client):
        monkeypatch.undo()
        workers = tasks.get_workers(client)
        kill_worker(client, pids, min(workers))
        return workers

    monkeypatch.setattr(boosting, "get_workers", get_workers_and_kill)
    assert_fit_survives_one_worker_loss(client, pids, BOOSTER)


def test_fit_survives_worker_killed_before_oob_scoring(client, pids, monkeypatch):
    def scatter_and_kill(*arguments, **options):
        monkeypatch.undo()
        futures = client.scatter(*arguments, **options)
        kill_worker(client, pids, client.who_has(futures)[futures[0].key][0])
        return futures

    monkeypatch.setattr(client, "scatter", scatter_and_kill)
    assert_fit_survives_one_worker_loss(client, pids, FOREST)


def test_text_columns_and_labels_get_the_types_of_the_whole_table(client):
    rng = np.random.default_rng(0)
    days = np.datetime64("2026-01-01") + rng.integers(0, 90, 300)
    table = pd.DataFrame({"price": rng.random(300), "day": days.astype(str), "code": rng.integers(0, 5, 300)}).astype(
        str
    )
    table.loc[:99, "price"] = table["code"]  # a partition of integers
    table.loc[100:149, ["price", "day", "code"]] = [" ", None, None]  # a partition of blanks
    for model, y in [
        (MODELS[-1], pd.Series(rng.random(300))),
        (MODELS[-2], pd.Series(days.astype("M8[M]").astype("M8[ns]"))),
    ]:
        fitted = hb.dask.fit(clone(model), partition(table, [100, 150]), partition(y, [100, 150]))
        assert [column.column_type for column in fitted.model_.schema.columns] == ["number", "date", "category"]
        expected = clone(model).fit(table, y)
        assert_same_model(fitted, expected)
        predictions = hb.dask.predict(fitted, partition(table.iloc[:, ::-1], [100, 150])).compute()
        np.testing.assert_array_equal(predictions, expected.predict(table))

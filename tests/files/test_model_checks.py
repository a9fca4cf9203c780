"""Model files with a valid checksum and invalid content."""

import copy
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support import bin_into_classes, make_ensemble, make_mixed_table

from hornbeam import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingRegressor,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    InputError,
    RandomForestClassifier,
    RandomForestRegressor,
    load,
)
from hornbeam.files import model_format
from hornbeam.files.metadata_format import serialize_metadata
from hornbeam.files.model_file import write_model
from hornbeam.tree.node_layout import (
    COLUMN_SHIFT,
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    IS_PURE,
    LEAF_NAN_BITS,
    LOW_32_BITS,
)

TABLE, SIGNAL = make_mixed_table(200)
TEST_WORD, LINK_WORD = 0, 1
INVALID_FILE = "Invalid model file '.*': "


@pytest.fixture(scope="module")
def models():
    forest = make_ensemble(RandomForestRegressor, 2, max_depth=5).fit(TABLE, SIGNAL, 1 + np.arange(200) % 2)
    return {
        "tree": DecisionTreeRegressor(max_depth=3).fit(TABLE, SIGNAL).model_,
        "lists": DecisionTreeRegressor(max_depth=3).fit(TABLE[["shop"]], SIGNAL).model_,
        "forest": forest.model_,
        "classes": make_ensemble(RandomForestClassifier, 2, max_depth=5).fit(TABLE, bin_into_classes(SIGNAL, 3)).model_,
        "bagging": make_ensemble(BaggingRegressor, 4, max_features=4).fit(TABLE, SIGNAL).model_,
        "samme": make_ensemble(AdaBoostClassifier, 3, max_depth=3).fit(TABLE, bin_into_classes(SIGNAL, 3)).model_,
        "median": make_ensemble(AdaBoostRegressor, 3, max_depth=3).fit(TABLE, SIGNAL).model_,
        "softmax": make_ensemble(GradientBoostingClassifier, 2, n_members=2)
        .fit(TABLE, bin_into_classes(SIGNAL, 3))
        .model_,
        "identity": make_ensemble(GradientBoostingRegressor, 2, n_members=2).fit(TABLE, SIGNAL).model_,
    }


@pytest.fixture
def save_and_load(tmp_path):
    """A function that saves and loads `model`, optionally with `stored_metadata` as the file's training metadata."""

    def save_and_load(model, stored_metadata=None):
        serialize = serialize_metadata if stored_metadata is None else lambda _: stored_metadata
        with mock.patch.object(model_format, "serialize_metadata", serialize):
            write_model(model, tmp_path / "model.hbm")
        return load(tmp_path / "model.hbm")

    return save_and_load


@pytest.mark.parametrize(
    ("name", "flag", "word", "corrupt", "message"),
    [
        ("forest", 0, LINK_WORD, lambda link: link | 1000 << COLUMN_SHIFT, "split column out of range"),
        ("forest", 0, LINK_WORD, lambda link: link + (1000 << 32), "invalid child index"),
        ("forest", 0, LINK_WORD, lambda link: link & LOW_32_BITS, "invalid child index"),
        ("forest", 0, LINK_WORD, lambda link: link | IS_MASK_SPLIT, "invalid test"),
        ("forest", IS_LEAF, LINK_WORD, lambda link: link + (1 << 32), "invalid leaf"),
        ("forest", IS_LEAF, TEST_WORD, lambda test: test + 1000, "invalid leaf"),
        ("classes", IS_LEAF, TEST_WORD, lambda test: LEAF_NAN_BITS | IS_PURE | 3, "invalid leaf"),
        ("forest", IS_MASK_SPLIT, TEST_WORD, lambda test: 0, "invalid category set"),
        ("lists", IS_LIST_SPLIT, TEST_WORD, lambda test: -5, "invalid category set"),
    ],
)
def test_invalid_node_is_rejected(models, save_and_load, name, flag, word, corrupt, message):
    model = copy.deepcopy(models[name])
    nodes = model.trees.nodes
    node = np.flatnonzero(nodes[:, LINK_WORD] & (IS_LEAF | IS_MASK_SPLIT | IS_LIST_SPLIT) == flag)[-1]
    nodes[node, word] = corrupt(int(nodes[node, word]))
    with pytest.raises(InputError, match=f"{INVALID_FILE}.*{message}"):
        save_and_load(model)


@pytest.mark.parametrize("invalid_value", [-1, 1 << 20])
@pytest.mark.parametrize(
    ("name", "component", "field_name"),
    [
        ("tree", "trees", "category_lists"),
        ("forest", "trees", "offsets"),
        ("forest", "derived_features", "source_columns"),
        ("forest", "derived_features", "offsets"),
        ("classes", "aggregation", "output_offsets"),
        ("softmax", "aggregation", "output_offsets"),
    ],
)
def test_out_of_range_index_is_rejected(models, save_and_load, name, component, field_name, invalid_value):
    for index in range(min(20, getattr(getattr(models[name], component), field_name).size)):
        model = copy.deepcopy(models[name])
        getattr(getattr(model, component), field_name).flat[index] = invalid_value
        with pytest.raises(InputError, match=INVALID_FILE):
            save_and_load(model)


@pytest.mark.parametrize("component", ["trees", "derived_features", "aggregation"])
def test_array_with_invalid_shape_or_dtype_is_rejected(models, save_and_load, component):
    model = models["forest"]
    for name, array in vars(getattr(model, component)).items():
        if not isinstance(array, np.ndarray) or not len(array):
            continue
        for invalid_value in (array[:-1], np.zeros(array.shape, np.int8), array[None]):
            with pytest.raises(InputError, match=INVALID_FILE):
                save_and_load(
                    replace(model, **{component: replace(getattr(model, component), **{name: invalid_value})})
                )


@pytest.mark.parametrize(
    "invalid_value",
    [
        {"row_count": 10},
        {"draws": 0},
        {"seed": None},
        {"chances": np.ones(300)},
        {"chances": np.zeros(200)},
        {"chances": np.r_[np.nan, np.ones(199)]},
        {"chances": np.r_[-9.0, np.ones(199)]},
        {"chances": np.full(200, 1e-300), "replaces": False},
    ],
)
def test_invalid_sampler_is_rejected(models, save_and_load, invalid_value):
    stored_metadata = serialize_metadata(models["forest"].training_metadata)
    assert invalid_value.keys() <= stored_metadata["sampler"].keys()
    with pytest.raises(InputError, match=INVALID_FILE):
        save_and_load(models["forest"], stored_metadata | {"sampler": stored_metadata["sampler"] | invalid_value})


@pytest.mark.parametrize(
    "copies", [[[200], [0]], [[5], [-1]], [[5, 5], [0, 1]], [[5, 6], [0, 5]], [[5.0], [0.0]], [5, 0], [[7], [0]]]
)
def test_invalid_copies_are_rejected(models, save_and_load, copies):
    stored_metadata = serialize_metadata(models["forest"].training_metadata)
    sampler = stored_metadata["sampler"] | {"copies": np.array(copies), "chances": 1.0 * (np.arange(200) != 7)}
    with pytest.raises(InputError, match=r"sampler\.copies"):
        save_and_load(models["forest"], stored_metadata | {"sampler": sampler})


@pytest.mark.parametrize("name", ["forest", "classes", "samme", "median", "softmax", "identity"])
def test_link_unsupported_by_estimator_is_rejected(models, save_and_load, name):
    model = models[name]
    valid_names = {model_format._LINK_NAMES[model.aggregation.method, model.aggregation.link]}
    if name == "identity":
        valid_names.add("exp")
    for (method, link), link_name in model_format._LINK_NAMES.items():
        if link_name in valid_names:
            continue
        with pytest.raises(InputError, match=INVALID_FILE):
            save_and_load(replace(model, aggregation=replace(model.aggregation, method=method, link=link)))


@pytest.mark.parametrize(
    ("name", "invalid_value"),
    [
        ("softmax", {"member_rounds": [1, 1]}),
        ("softmax", {"member_rounds": [-1, 7], "rounds": 7}),
        ("identity", {"rounds": 9}),
        ("identity", {"curves": [np.zeros((0, 2))] * 2}),
        ("identity", {"fold_count": 255}),
        ("identity", {"seed": "one"}),
        ("samme", {"errors": np.zeros(1)}),
        ("median", {"tree_parameters": 5}),
    ],
)
def test_invalid_boosting_metadata_is_rejected(models, save_and_load, name, invalid_value):
    stored_metadata = serialize_metadata(models[name].training_metadata)
    assert invalid_value.keys() <= stored_metadata.keys()
    with pytest.raises(InputError, match=INVALID_FILE):
        save_and_load(models[name], stored_metadata | invalid_value)


@pytest.mark.parametrize("name", ["bagging", "samme", "softmax"])
def test_missing_metadata_key_is_rejected(models, save_and_load, name):
    model = models[name]
    stored_metadata = serialize_metadata(model.training_metadata)
    save_and_load(model, stored_metadata)
    for missing_key in stored_metadata.keys() - {"member_parameters"}:  # release 0.1 did not write it
        with pytest.raises(InputError, match=INVALID_FILE):
            save_and_load(model, {key: value for key, value in stored_metadata.items() if key != missing_key})


def test_tree_with_split_on_unsampled_column_is_rejected(models, save_and_load):
    stored_metadata = serialize_metadata(models["bagging"].training_metadata)
    model = save_and_load(models["bagging"], stored_metadata | {"column_draws": (1, False)})
    with pytest.raises(InputError, match="not among its sampled columns"):
        model.estimators_[0]


@pytest.mark.parametrize("estimator_name", ["DecisionTreeRegressor", "RandomForestClassifier", "read_table", "Shrub"])
def test_mismatched_estimator_name_is_rejected(models, save_and_load, estimator_name):
    with pytest.raises(InputError, match=INVALID_FILE):
        save_and_load(replace(models["forest"], estimator_name=estimator_name, parameters={}))


@pytest.mark.parametrize("name", ["tree", "forest", "classes", "median", "softmax"])
def test_node_with_flipped_bit_is_rejected_or_usable(models, save_and_load, name):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(100):
        model = copy.deepcopy(models[name])
        content = model.trees.nodes.reshape(-1).view(np.uint8)
        content[rng.integers(len(content))] ^= 1 << int(rng.integers(8))
        try:
            loaded = save_and_load(model)
        except InputError:
            rejected_count += 1
        else:
            assert np.isfinite(loaded.predict(TABLE)).all()
            assert loaded.feature_importances_.sum() == pytest.approx(1)
    assert 50 < rejected_count < 100


@pytest.mark.parametrize("node", [0, -1])
def test_parallel_check_covers_first_and_last_tree(models, save_and_load, monkeypatch, node):
    monkeypatch.setattr("hornbeam.files.node_checks.NODES_PER_THREAD", 1)
    monkeypatch.setattr("hornbeam.files.node_checks.resolve_thread_count", lambda _: 3)
    model = copy.deepcopy(save_and_load(models["forest"]).model_)
    model.trees.nodes[node, LINK_WORD] += 1 << 60
    with pytest.raises(InputError, match=INVALID_FILE):
        save_and_load(model)


@pytest.mark.parametrize("name", ["tree", "forest", "samme"])
def test_weights_that_sum_to_infinity_are_rejected(models, save_and_load, name):
    model = models[name]
    with pytest.raises(InputError, match=r"trees\.weight sums to infinity"):
        save_and_load(replace(model, trees=replace(model.trees, weight=np.full_like(model.trees.weight, 1e308))))
    if model.aggregation is not None:
        aggregation = replace(model.aggregation, tree_weights=np.full(len(model.trees), 1e308))
        with pytest.raises(InputError, match=r"blend\.factors sums to infinity"):
            save_and_load(replace(model, aggregation=aggregation))

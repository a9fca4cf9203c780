"""Model files that earlier releases saved: unchanged, and corrupted with a recomputed checksum.

HORNBEAM_FUZZ_ROUNDS sets the number of corrupted copies per file.
"""

import contextlib
import json
import os
import struct
import zlib
from pathlib import Path
from random import Random

import numpy as np
import pytest

import hornbeam
from hornbeam.tree.node_layout import IS_CONTINUATION

SAVED_DIRECTORY = Path(__file__).parent / "saved"
ROWS = json.loads((SAVED_DIRECTORY / "rows.json").read_text())
FUZZ_ITERATIONS = int(os.environ.get("HORNBEAM_FUZZ_ROUNDS", 60))
HEADER = struct.Struct("<8sIIQQ")
INVALID_FILE = "Invalid model file '.*': "
EDGE_CASE_NUMBERS = [0, -1, 1, 2, 0.5, 1e-320, 1e308, -1e308, float("nan"), float("inf"), 2**31 - 1, 2**62]
EDGE_CASE_VALUES = [
    *EDGE_CASE_NUMBERS,
    10**400,
    None,
    True,
    False,
    "",
    "x",
    "date",
    "<i8",
    [],
    [[]],
    {"pairs": []},
    {"texts": ["a"]},
]

parametrize_saved_files = pytest.mark.parametrize(
    "path", sorted(SAVED_DIRECTORY.glob("*.hbm")), ids=lambda path: path.stem
)


def read_sections(path):
    content = path.read_bytes()
    end = HEADER.size + HEADER.unpack_from(content)[3]
    return json.loads(content[HEADER.size : end]), bytearray(content[end:])


def write_sections(path, description, arrays):
    text = json.dumps(description).encode()
    path.write_bytes(HEADER.pack(b"HORNBEAM", 1, zlib.crc32(text + arrays), len(text), len(arrays)) + text + arrays)


def iterate_entries(value):
    """Yield the (container, key) pairs in `value`, but only two per long list, so that categories do not dominate."""
    if not isinstance(value, dict | list):
        return
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys[:2] if len(keys) > 40 else keys:
        yield value, key
        yield from iterate_entries(value[key])


def corrupt_sections(description, arrays, random):
    """Corrupt one value of `description` or one of `arrays` in place, and return a description of the change."""
    entries = list(iterate_entries(description))
    if random.random() < 0.5:
        (container, key), (other_container, other_key) = random.choices(entries, k=2)
        original = container[key]
        draw = random.random()
        if draw < 0.15:
            del container[key]
            return f"{original!r:.80} is deleted"
        container[key] = json.loads(
            json.dumps(other_container[other_key] if draw < 0.35 else random.choice(EDGE_CASE_VALUES))
        )
        return f"{original!r:.80} is {container[key]!r:.80} in {container!r:.80}"
    dtype, shape, offset = random.choice(
        [container[key] for container, key in entries if key == "array" and all(container[key][1])]
    )
    array = np.frombuffer(arrays, dtype, np.prod(shape), offset)
    if random.random() < 0.5:
        array.view(np.uint8)[random.randrange(array.nbytes)] ^= 1 << random.randrange(8)
        return f"a bit flipped in {dtype} {shape} at {offset}"
    selection = random.choice([random.randrange(len(array)), slice(None)])
    number = random.choice(EDGE_CASE_NUMBERS)
    array[selection] = np.array(number).astype(dtype)
    return f"{selection} of {dtype} {shape} at {offset} is {number}"


def exercise_model(model):
    """Call the main APIs on `model`. Any may raise InputError, for example if a column's type has changed."""
    for call in (
        lambda: model.predict(ROWS),
        lambda: model.feature_importances_,
        lambda: repr(model),
        lambda: hornbeam.export_text(model),
        lambda: hornbeam.export_rules(model),
        lambda: hornbeam.export_svg(getattr(model, "estimators_", [model])[0]),
        lambda: hornbeam.shap_values(model, ROWS),
        lambda: str(hornbeam.explain_row(model, ROWS[0])),
    ):
        with contextlib.suppress(hornbeam.InputError):
            call()


@parametrize_saved_files
def test_released_file_reproduces_predictions(path):
    model, expected = hornbeam.load(path), json.loads(path.with_suffix(".json").read_text())
    if "predict_proba" in expected:
        assert model.predict(ROWS).tolist() == expected["predict"]
        np.testing.assert_allclose(model.predict_proba(ROWS), expected["predict_proba"], rtol=1e-12)
    else:
        np.testing.assert_allclose(model.predict(ROWS), expected["predict"], rtol=1e-12)
    assert hornbeam.export_text(model)


@parametrize_saved_files
@pytest.mark.filterwarnings("ignore")
def test_corrupt_file_is_rejected_or_usable(path, tmp_path):
    for seed in range(FUZZ_ITERATIONS):
        description, arrays = read_sections(path)
        corruption = corrupt_sections(description, arrays, Random(f"{path.stem} {seed}"))
        write_sections(tmp_path / "corrupt.hbm", description, arrays)
        try:
            exercise_model(hornbeam.load(tmp_path / "corrupt.hbm"))
        except hornbeam.InputError:
            pass
        except Exception as error:
            error.add_note(f"Seed {seed}: {corruption}")
            raise


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        (
            "c50-trials",
            lambda model: vars(model.training_metadata).update(trial_sizes=[1, 2**30]),
            "trial_sizes does not match trees",
        ),
        (
            "c50-costs",
            lambda model: vars(model.training_metadata).update(winnowed_columns=np.array([6])),
            "winnowed is invalid",
        ),
        ("c50-costs", lambda model: model.parameters.pop("rules"), "rules"),
        ("c50-costs", lambda model: model.target_schema.costs.fill(np.nan), "costs is invalid"),
        ("c50-rules", lambda model: model.trees.value.fill(0), "one nonzero leaf"),
        ("c45", lambda model: model.schema.fingerprint.fill(0), "fingerprint"),
        ("id3", lambda model: np.bitwise_or.at(model.trees.nodes, (0, 1), IS_CONTINUATION), "continuation node"),
        (
            "tree-classes",
            lambda model: np.bitwise_or.at(model.trees.nodes, (0, 1), IS_CONTINUATION),
            "continuation node",
        ),
        ("tree-classes", lambda model: vars(model.trees).update(uses_fractional_instances=True), "spreads"),
        (
            "tree-numbers",
            lambda model: vars(model.schema.columns[2]).update(min_value=-9.0),
            "value for a category column",
        ),
        ("tree-numbers", lambda model: vars(model.schema.columns[5]).update(max_value=1e300), "date out of range"),
    ],
)
def test_inconsistent_model_is_rejected(name, corrupt, message, tmp_path):
    model = hornbeam.load(SAVED_DIRECTORY / f"{name}.hbm")
    corrupt(model.model_)
    hornbeam.save(model, tmp_path / "inconsistent.hbm", include_row_data=True)
    with pytest.raises(hornbeam.InputError, match=f"{INVALID_FILE}.*{message}"):
        hornbeam.load(tmp_path / "inconsistent.hbm")


@parametrize_saved_files
def test_truncated_array_section_is_rejected(path, tmp_path):
    description, arrays = read_sections(path)
    for size in range(0, len(arrays) - 8, 499):
        write_sections(tmp_path / "truncated.hbm", description, arrays[:size])
        with pytest.raises(hornbeam.InputError, match=INVALID_FILE):
            hornbeam.load(tmp_path / "truncated.hbm")


@pytest.mark.parametrize(
    "value",
    [
        {"texts": ["a" * 100_000] + [""] * 100_000},
        {"array": ["<f8", [2**40, 0], 0]},
        {"array": ["<f8", [2**40], 0]},
        {"array": ["(2,,)f8", [1], 0]},
        {"objects": [{"array": ["|u1", [1000], 0]}] * 1000},
    ],
    ids=["texts", "empty", "long", "dtype", "shared"],
)
def test_oversized_value_is_rejected(value, tmp_path):
    description, arrays = read_sections(SAVED_DIRECTORY / "c45.hbm")
    description["pairs"].append(["more", value])
    write_sections(tmp_path / "large.hbm", description, arrays)
    with pytest.raises(hornbeam.InputError, match=INVALID_FILE):
        hornbeam.load(tmp_path / "large.hbm")

"""Encoding of strings in Arrow buffers, compared with a dict-based reference."""

import ctypes
import mmap
import pickle
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hornbeam import DecisionTreeRegressor, UnseenCategoryWarning
from hornbeam.data.columns import StringColumn
from hornbeam.data.string_encoder import INITIAL_CAPACITY, StringEncoder, factorize_strings

LAYOUTS = {
    "offsets": lambda cells: pa.chunked_array([cells], pa.string()),
    "64-bit offsets": lambda cells: pa.chunked_array([cells], pa.large_string()),
    "views": lambda cells: pa.chunked_array([cells], pa.string_view()),
    "chunks": lambda cells: pa.chunked_array([cells[:5], [], cells[5:]], pa.string()),
    "slice": lambda cells: pa.chunked_array([["x", None, "y", *cells, "z"]])[3:-1],
    "Polars": lambda cells: pl.Series(cells, dtype=pl.String),
    "Polars, gathered": lambda cells: pl.Series(cells[::-1], dtype=pl.String).reverse(),
    "Polars, appended": lambda cells: pl.Series(["x", *cells[:9]])[1:].append(pl.Series(cells[9:], dtype=pl.String)),
}
# Strings of every length up to 42 that differ at only one index, or only in length.
SIMILAR_STRINGS = [
    "a" * index + letter + "a" * (length - index)
    for length in range(42)
    for index in range(length + 1)
    for letter in "a값\0"
]


def factorize_with_dict(cells):
    code_by_string = {}
    return [code_by_string.setdefault(cell, len(code_by_string)) if cell else -1 for cell in cells], list(
        code_by_string
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("strings", [SIMILAR_STRINGS, [f"번호 {n}" for n in range(3 * INITIAL_CAPACITY)], []], ids=len)
def test_codes_match_dict_reference(layout, strings):
    choices = [*strings, *[None, ""] * 99]
    cells = [choices[index] for index in np.random.default_rng(0).integers(len(choices), size=3 * len(choices))]
    chunks = StringColumn.from_arrow_stream(LAYOUTS[layout](cells)).chunks
    expected_codes, expected_categories = factorize_with_dict(cells)
    codes, categories = factorize_strings(chunks)
    assert (codes.tolist(), categories) == (expected_codes, expected_categories)
    assert StringEncoder.from_categories(expected_categories).encode_chunks(chunks).tolist() == expected_codes
    assert (
        not expected_categories or StringEncoder.from_categories(expected_categories[:-1]).encode_chunks(chunks) is None
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("length", [1, 3, 7, 8, 9, 17])
@pytest.mark.parametrize("is_at_end", [False, True])
def test_encoder_does_not_read_adjacent_pages(length, is_at_end):
    page_size = mmap.PAGESIZE
    memory = mmap.mmap(-1, 3 * page_size)
    memory.write(b"x" * 3 * page_size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard_page in (address, address + 2 * page_size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard_page), ctypes.c_size_t(page_size), 0) == 0
    data_buffer = pa.foreign_buffer(address + (2 * page_size - length if is_at_end else page_size), length, memory)
    array = pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(np.int32([0, length])), data_buffer])
    assert factorize_strings(StringColumn.from_arrow_stream(array).chunks)[1] == ["x" * length]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_model_encodes_known_unseen_and_decomposed_strings(container):
    model = DecisionTreeRegressor().fit(container({"도시": ["서울"] * 3 + ["부산", None]}), [1, 1, 1, 2, 3])
    assert model.predict(container({"도시": ["부산", "", "서울"] * 9})).tolist() == [2, 3, 1] * 9
    model = pickle.loads(pickle.dumps(model))
    X_test = container({"도시": [unicodedata.normalize("NFD", "부산"), "대구"] * 9})
    with pytest.warns(UnseenCategoryWarning, match="도시"):
        assert model.predict(X_test).tolist() == [2, 1] * 9


def test_parallel_encoding_matches_serial():
    X = pl.DataFrame(np.random.default_rng(0).integers(50, size=(60_000, 4))).cast(pl.String)
    model = DecisionTreeRegressor(max_depth=8).fit(X, X.cast(pl.Int64).sum_horizontal())
    np.testing.assert_array_equal(model.set_params(n_jobs=1).predict(X), model.set_params(n_jobs=3).predict(X))

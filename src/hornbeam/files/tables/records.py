"""Readers for the formats that store column names and types: Parquet, JSON and ARFF."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from hornbeam.exceptions import InputError
from hornbeam.files.tables.layout import TableChunk
from hornbeam.files.tables.names import normalize_names
from hornbeam.files.tables.source import align_to_rows, check_decompressed_size, mark_last, translate_parser_errors

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_NON_FINITE_TO_JSON = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}
_ARFF_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))\s*(\{|string)?""")
_BYTES_PER_CELL = 4
_BLOCK_BYTES = 2**18


def read_parquet(source: bytes | Path, batch_bytes: int | None, notes: list[str]) -> Iterator[TableChunk]:
    """Read Parquet in chunks of about `batch_bytes`, or in one chunk if it is None."""
    for chunk in _to_table_chunks(_read_parquet_frames(source, batch_bytes), notes):
        chunk.stored_text_columns = set(chunk.cells.columns)
        yield chunk


def _read_parquet_frames(source: bytes | Path, batch_bytes: int | None) -> Iterator[pl.DataFrame]:
    with translate_parser_errors("Parquet", *_POLARS_ERRORS):
        scan = pl.scan_parquet(source, glob=False)
        row_count = scan.select(pl.len()).collect().item()
        column_count = len(scan.collect_schema())
        if batch_bytes is None:
            check_decompressed_size(row_count * column_count)  # counts one byte per cell
            rows_per_batch = max(1, row_count)
        else:
            rows_per_batch = max(1, batch_bytes // (_BYTES_PER_CELL * column_count or 1))
        for start in range(0, row_count, rows_per_batch):
            yield scan.slice(start, rows_per_batch).collect()


def read_arff(content: bytes, notes: list[str]) -> Iterator[TableChunk]:
    """Read Weka's dense format, whose nominal and string attributes are categories."""
    with translate_parser_errors("dense ARFF", ValueError, csv.Error, *_POLARS_ERRORS):
        header, data = re.split(r"(?im)^\s*@data\s*$", content.decode(), maxsplit=1)
        attributes = _ARFF_ATTRIBUTE.findall(header)
        lines = [line for line in map(str.strip, data.splitlines()) if line and not line.startswith("%")]
        if any(line.startswith("{") for line in lines):
            raise InputError("Sparse ARFF is not supported; save the file as dense ARFF or CSV.")
        quote = next(iter(re.findall("(?m)(?:^|,) *(['\"])", "\n".join(lines))), "'")
        rows = csv.reader(lines, quotechar=quote, escapechar="\\", skipinitialspace=True)
        names = normalize_names(("".join(attribute[:3]) for attribute in attributes), notes)
        frame = pl.DataFrame(dict(zip(names, zip(*rows, strict=True), strict=True)))
    for chunk in _to_table_chunks([frame.select(pl.all().str.strip_chars().replace("?", None))], notes):
        chunk.stored_text_columns = {name for name, attribute in zip(names, attributes, strict=True) if attribute[3]}
        yield chunk


def read_json_array(content: bytes, notes: list[str]) -> Iterator[TableChunk]:
    with translate_parser_errors("a JSON array of objects", *_POLARS_ERRORS):
        return _to_table_chunks([pl.read_json(_to_strict_json(content), infer_schema_length=None)], notes)


def read_json_lines(read_content: Callable[[], Iterable[bytes]], notes: list[str]) -> Iterator[TableChunk]:
    """Read JSON Lines. Any line may add a key or widen a type, so a file of several chunks takes two passes."""
    return _to_table_chunks(_read_json_frames(read_content), notes)


def _read_json_frames(read_content: Callable[[], Iterable[bytes]]) -> Iterator[pl.DataFrame]:
    def read_lines() -> Iterator[bytes]:
        return (lines for lines in align_to_rows(read_content()) if not lines.isspace())

    with translate_parser_errors("JSON Lines", *_POLARS_ERRORS):
        empty_frames: list[pl.DataFrame] = []
        for lines, is_last in mark_last(read_lines()):
            if not lines[:_BLOCK_BYTES].lstrip().startswith(b"{"):
                raise InputError("The file is not JSON Lines; expected one {...} object per line, or an array of them.")
            frame = _parse_json_lines(lines)
            if is_last and not empty_frames:
                yield frame
                return
            empty_frames.append(frame.clear())
        for lines in read_lines():
            yield pl.read_ndjson(_to_strict_json(lines), schema=pl.concat(empty_frames, how="diagonal_relaxed").schema)


def _parse_json_lines(lines: bytes) -> pl.DataFrame:
    """Parse `lines` with the schema of a sample if that loses nothing, and otherwise with the schema of all lines."""
    with suppress(*_POLARS_ERRORS):
        schema = pl.read_ndjson(lines[: lines.find(b"\n", 2**14) + 1 or None]).schema
        integer_names = [name for name, dtype in schema.items() if dtype.is_integer()]
        # Polars would truncate a later fraction in an integer column, and it ignores later keys.
        frame = pl.read_ndjson(lines, schema=dict(schema) | dict.fromkeys(integer_names, pl.Float64))
        integers = [frame[name].cast(pl.Int64) for name in integer_names]
        is_exact = all((column == frame[column.name]).all() and (column.abs() < 2**53).all() for column in integers)
        if is_exact and _count_non_null_members(lines) == sum(column.count() for column in frame):
            return frame.with_columns(integers)
    return pl.read_ndjson(_to_strict_json(lines), infer_schema_length=None)


def _count_non_null_members(lines: bytes) -> int:
    """Count the colons that end a key and do not precede `null`. Unusual text can only increase the count."""
    count = 0
    for start in range(0, len(lines), _BLOCK_BYTES):
        block = np.frombuffer(lines, np.uint8)[start : start + _BLOCK_BYTES + 3]
        is_key_end = (block[1:-2] == ord(":")) & (block[:-3] <= ord('"'))  # after a quote or whitespace
        is_null = (block[2:-1] == ord("n")) | ((block[2:-1] == ord(" ")) & (block[3:] == ord("n")))
        count += int(np.count_nonzero(is_key_end & ~is_null))
    return count


def _to_strict_json(content: bytes) -> bytes:
    """Replace NaN and Infinity, which are invalid JSON but which Python's json module writes."""
    if b"NaN" in content or b"Infinity" in content:
        content = _STRING_OR_NON_FINITE.sub(lambda match: match[1] or _NON_FINITE_TO_JSON[match[0]], content)
    return content.replace(b"\r", b"\n")


def _to_table_chunks(frames: Iterable[pl.DataFrame], notes: list[str]) -> Iterator[TableChunk]:
    """Yield the non-empty `frames` with normalized column names and consecutive row numbers."""
    row_count = 0
    for frame in frames:
        if not frame.is_empty():
            frame.columns = normalize_names(frame.columns, notes)
            row_numbers = pl.int_range(row_count + 1, row_count + frame.height + 1, eager=True)
            yield TableChunk(frame, row_numbers)
            row_count += frame.height
    if not row_count:
        raise InputError("The file has no rows.")

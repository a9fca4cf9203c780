"""Entry points for reading a table in any supported format."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TypedDict, Unpack

import polars as pl

from hornbeam.data.column_types import ColumnType
from hornbeam.data.text_values import is_date_text, is_missing_marker, is_number_text
from hornbeam.exceptions import InputError
from hornbeam.files.tables import records, source
from hornbeam.files.tables.columns import ColumnFormat, TableParser
from hornbeam.files.tables.delimited import split_text
from hornbeam.files.tables.layout import Grid, TableChunk, extract_table_chunks
from hornbeam.files.tables.names import match_columns, normalize_names

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_PARQUET_START = re.compile(rb"PAR1[^\0]*\0")  # a CSV header may also start with PAR1, but has no zero byte
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_ARFF_START = re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s*+%.*+)*+\s*@relation\s")


class ReadOptions(TypedDict, total=False):
    """The keyword options that `read_table` documents."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    header: bool | None
    names: str | Iterable[str] | None
    sheet: str | int | None
    day_first: bool | None
    year_first: bool | None
    kinds: Mapping[str, ColumnType | str] | None
    columns: Iterable[str] | None


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file."""

    parsed: pl.DataFrame  # the requested columns, converted to their types
    raw: pl.DataFrame  # all columns, as the file's untrimmed text or stored values
    formats: dict[str, ColumnFormat]  # the conventions and units of the columns of `parsed` that have any


def read_table(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> pl.DataFrame:
    """Read a CSV, TSV, Parquet, Excel, JSON or ARFF file into typed columns.

    An option that is None is detected from the file. All options are keyword-only.

    Parameters
    ----------
    path : str or path-like
        The file to read, optionally in a gzip or zip archive. Any other format is read as delimited text.
    encoding : str, default=None
        The encoding of a text file. Detection covers UTF-8, UTF-16, UTF-32, CP949 and Windows-1252.
    separator : str, default=None
        The character between the cells of delimited text, or "tab" or "space". Detection covers comma, semicolon,
        tab, vertical bar, space and Excel's `sep=` line.
    decimal : {".", ","}, default=None
        The decimal mark.
    header : bool, default=None
        Whether the file has a header row. None expects one, and rejects a first row that looks like data; True
        accepts such a row. False names the columns `column_1`, `column_2`, and so on.
    names : str or iterable of str, default=None
        Names for all columns, as an iterable or a comma-separated string. The first row is read as data unless
        `header` is True, in which case `names` replaces it.
    sheet : str or int, default=None
        The sheet of a workbook, by name or 1-based position. None selects the first visible sheet with a table.
    day_first : bool, default=None
        Whether 03/04/2026 is 3 April (True) or March 4 (False).
    year_first : bool, default=None
        Whether 26.03.01 is 1 March 2026. It cannot be combined with `day_first`.
    kinds : mapping of str to {"number", "boolean", "date", "category"}, default=None
        Column types that override inference. Names that are not in the file are ignored.
    columns : iterable of str, default=None
        The only columns to parse and return, named in the result as they are here. Names that are not in the file
        are ignored. None selects all columns.

    Returns
    -------
    frame : polars.DataFrame
        Columns of integers, floats, booleans, dates, times or strings, with null for missing values.

    Raises
    ------
    InputError
        If the file is unreadable, malformed or ambiguous, or an option does not apply to its format. For an
        ambiguous file, the message names the option to pass.
    """
    frame = read_with_notes(path, **options)[0]
    return frame.with_columns(column.cast(pl.Categorical) for column in frame if _would_be_parsed_by_fit(column))


def _would_be_parsed_by_fit(column: pl.Series) -> bool:
    """Return whether `fit` would take the text `column` for numbers or dates, although it was read as categories."""
    if column.dtype != pl.String or (index := column.is_not_null().arg_max()) is None:
        return False
    if (cell := column[index]) is None or not (is_number_text(cell) or is_date_text(cell) or is_missing_marker(cell)):
        return False
    from hornbeam.data.type_inference import infer_text_type  # imports Numba

    return infer_text_type(column.unique()) != ColumnType.CATEGORY


def read_with_notes(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> tuple[pl.DataFrame, list[str]]:
    """Read a table as `read_table` does, and report what was inferred or skipped.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    **options
        The options of `read_table`.

    Returns
    -------
    frame : polars.DataFrame
        The result of `read_table`.
    notes : list of str
        One sentence per inference or skipped part of the file, as the command line prints them.
    """
    notes: list[str] = []
    (batch,) = read_batches(path, None, notes, **options)
    return batch.parsed, list(dict.fromkeys(notes))


def read_batches(
    path: str | os.PathLike[str],
    batch_bytes: int | None,
    notes: list[str],
    training_formats: Mapping[str, ColumnFormat] | None = None,
    keeps_empty_rows: bool = False,
    **options: Unpack[ReadOptions],
) -> Iterator[Batch]:
    """Yield the rows of `path` in batches of about `batch_bytes`, or in one batch if it is None.

    Column types that `options` does not specify are inferred per batch. Notes are appended to `notes` during iteration.
    `training_formats`, the `Batch.formats` of another file, resolves what is ambiguous in this one.
    """
    if unknown := sorted(options.keys() - ReadOptions.__optional_keys__):
        raise TypeError(f"Unknown option {unknown[0]!r}; the options are {', '.join(ReadOptions.__annotations__)}.")
    conventions = _get_conventions(options)
    explicit_types = {
        name: _parse_column_type(name, column_type) for name, column_type in (options.get("kinds") or {}).items()
    }
    if (columns := options.get("columns")) is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
    try:
        parser = None
        chunks = _read_table_chunks(Path(path), batch_bytes, keeps_empty_rows, options, notes)
        if (user_names := options.get("names")) is not None:
            user_names = user_names.split(",") if isinstance(user_names, str) else user_names
            chunks = _rename_columns(chunks, normalize_names(user_names, notes))
        for chunk in chunks:
            names = chunk.cells.columns
            parser = parser or TableParser(
                chunk, conventions, training_formats and _match_keys(names, training_formats), notes
            )
            type_by_name = _match_keys(names, explicit_types)
            output_names = match_columns(names, names if columns is None else columns)
            column_types = {name: type_by_name.get(name) for name in names if name in output_names}
            parsed = {output_names[column.name]: column for column in parser.parse_columns(chunk, column_types)}
            formats = {output_names[name]: dict(entry) for name, entry in parser.formats.items() if entry}
            yield Batch(pl.DataFrame(parsed or None, height=chunk.cells.height), chunk.cells, formats)
    except InputError as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: {error.strerror or error}.") from None


def _match_keys[Value](names: list[str], values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: values[key] for name, key in match_columns(names, values).items()}


def _get_conventions(options: ReadOptions) -> ColumnFormat:
    decimal, day_first = options.get("decimal"), options.get("day_first")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal (--decimal) must be '.' or ',', not {decimal!r}.")
    conventions = {"decimal": decimal} if decimal else {}
    if options.get("year_first"):
        if day_first is not None:
            raise InputError(
                "year_first (--year-first) cannot be combined with day_first (--day-first, --month-first)."
            )
        return conventions | {"date_order": "year first"}
    return (
        conventions if day_first is None else conventions | {"date_order": "day first" if day_first else "month first"}
    )


def _read_table_chunks(
    path: Path, batch_bytes: int | None, keeps_empty_rows: bool, options: ReadOptions, notes: list[str]
) -> Iterator[TableChunk]:
    """Detect the format of `path` from its first bytes and its extension, and return the table's chunks."""
    header = options.get("header") if options.get("names") is None else bool(options.get("header"))
    extension, can_reread = source.get_format_extension(path), path.is_file()
    is_parquet_file = can_reread and _is_parquet_file(path)  # which Polars reads itself
    chunks = source.read_chunks(path, 2**10 if is_parquet_file else batch_bytes)
    if not (first_chunk := next(chunks, b"")):
        raise InputError("The file is empty.")
    chunks = chain([first_chunk], chunks)

    def read_text() -> Iterator[bytes]:
        content = source.read_chunks(path, batch_bytes) if can_reread and batch_bytes else chunks
        return source.transcode_chunks(content, options.get("encoding"), notes)

    def read_grids() -> Iterator[Grid]:
        parses_floats = not (batch_bytes or header is False or options.get("kinds") or options.get("decimal"))
        return split_text(read_text(), options.get("separator"), header, parses_floats, notes)

    if is_parquet_file or _PARQUET_START.match(first_chunk) or extension in (".parquet", ".pq"):
        _reject_options("Parquet", options, "encoding", "separator", "header", "sheet")
        return records.read_parquet(path.absolute() if is_parquet_file else b"".join(chunks), batch_bytes, notes)
    if first_chunk.startswith((source.ZIP_MAGIC, _XLS_MAGIC)) or extension == ".xlsx":
        from hornbeam.files.tables.workbook import read_sheet

        _reject_options("a workbook", options, "encoding", "separator")
        grid = read_sheet(b"".join(chunks), options.get("sheet"), notes)
        return extract_table_chunks([grid], header, keeps_empty_rows, notes, None)
    if _ARFF_START.match(first_chunk):
        _reject_options("ARFF", options, "separator", "header", "sheet")
        return records.read_arff(b"".join(read_text()), notes)
    if (json_start := _JSON_START.match(first_chunk)) or extension in (*source.JSON_LINES_EXTENSIONS, ".json"):
        _reject_options("JSON", options, "separator", "header", "sheet")
        if json_start and json_start[1]:
            return records.read_json_array(b"".join(read_text()), notes)
        return records.read_json_lines(read_text if can_reread else lambda: [b"".join(read_text())], notes)
    _reject_options("delimited text", options, "sheet")
    return extract_table_chunks(read_grids(), header, keeps_empty_rows, notes, read_grids if can_reread else None)


def _is_parquet_file(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_PARQUET_START.match(file.peek()))


def _rename_columns(chunks: Iterator[TableChunk], names: list[str]) -> Iterator[TableChunk]:
    for chunk in chunks:
        if len(names) != chunk.cells.width or not all(names):
            raise InputError(
                f"names (--names) must name each of the file's {chunk.cells.width:,} columns, "
                f"but it names {sum(map(bool, names)):,}."
            )
        yield replace(chunk, cells=pl.DataFrame(dict(zip(names, chunk.cells, strict=True))))


def _parse_column_type(name: str, column_type: ColumnType | str) -> ColumnType:
    try:
        return ColumnType(column_type)
    except ValueError:
        raise InputError(
            f"The type of column {name!r} must be one of {', '.join(ColumnType)}, not {column_type!r}."
        ) from None


def _reject_options(format_name: str, options: Mapping[str, object], *unsupported: str) -> None:
    for option in unsupported:
        if options.get(option) is not None:
            raise InputError(f"{option} (--{option}) does not apply to {format_name}; omit it.")

"""Parsing of delimited text into grids of string cells. A sample determines the dialect."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import numpy as np
import polars as pl
import polars.selectors as cs

from hornbeam.exceptions import InputError
from hornbeam.files.tables.cells import R_MISSING_MARKER
from hornbeam.files.tables.layout import Grid
from hornbeam.files.tables.numbers import DECIMAL_POINT_PATTERN, NUMBER_PATTERN
from hornbeam.files.tables.source import ENCODING_HINT, align_to_rows, find_last_line_end, mark_last

_SEPARATORS = "\t;|,"  # the comma is last so that it loses ties: `1,5;2,5` contains decimal commas
_SEPARATOR_ALIASES = {"\\t": "\t", "tab": "\t", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\r?\n')
_R_FIELD = r'"[^"]*"|NA|NaN|TRUE|FALSE|-?Inf|(?<=\d)e'  # with digits and punctuation, all that R writes
_SAMPLE_BYTES = _MIN_BYTES_FOR_FLOAT_PARSING = 2**20
_SAMPLE_ROWS = 100
_MAX_CELL_LENGTH = 2**24  # keeps an unclosed quote from buffering the entire file


def split_text(
    chunks: Iterator[bytes], separator: str | None, header: bool | None, parses_floats: bool, notes: list[str]
) -> Iterator[Grid]:
    """Split consecutive UTF-8 `chunks` into one grid per chunk of complete rows, each as wide as the first.

    `parses_floats`, which requires a single chunk and a header, parses a column of plain fractions as floats.
    """
    content = next(chunks, b"")
    sample = io.StringIO(content[:_SAMPLE_BYTES].decode(errors="surrogateescape"), newline="")
    lines = list(islice(sample, _SAMPLE_ROWS))
    hint = _EXCEL_HINT.match("".join(lines[:1]))
    separator = separator or (hint[1] if hint else _detect_separator(lines))
    separator = _SEPARATOR_ALIASES.get(separator, separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InputError(f"separator (--separator) must be one character such as ',' or ';', not {separator!r}.")
    if row_offset := 1 if hint else _count_comment_lines(lines, separator, header):
        content = content[len("".join(lines[:row_offset]).encode(errors="surrogateescape")) :]
        notes += [] if hint else [f"Skipped the comments above row {row_offset + 1}."]
    is_r_output = _is_r_output(lines[row_offset:])
    widths = list(map(len, _split_sample(lines[row_offset:], separator)))
    if is_r_output and widths and set(widths[1:-1] or widths[1:]) == {widths[0] + 1}:
        content = f'""{separator}'.encode() + content  # write.table omits the header cell of the row names
    column_count = 0
    aligned_chunks = align_to_rows(chain([content], chunks), lambda chunk: _find_last_row_end(chunk, separator))
    for content, is_last in mark_last(aligned_chunks):
        if is_last and (content.endswith((b"\n\n", b"\n\r\n")) or content.isspace()):
            content = content.rstrip(b"\r\n")
        # The padding, which is trimmed later, distinguishes the string "NA" from a missing value.
        if has_markers := is_r_output and b"NA" in content:
            content = re.sub(rb'"NA"(?!")', b'"NA "', content)
        grid = _split_regular_rows(content, separator, column_count or max(widths, default=0), parses_floats)
        grid = grid or _split_irregular_rows(content, separator, column_count, row_offset)
        if has_markers:
            grid.cells = grid.cells.with_columns(cs.string().replace(R_MISSING_MARKER, None))
        grid.row_offset, grid.separator = row_offset, separator
        row_offset += grid.cells.height if grid.row_widths is None else len(grid.row_widths)
        column_count = grid.cells.width
        yield grid


def _split_sample(lines: list[str], separator: str) -> list[list[str]]:
    trimmed_lines = (line.strip("\r\n ") for line in lines)
    try:
        return list(filter(None, csv.reader(trimmed_lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return []


def _has_number(row: list[str]) -> bool:
    return any(re.match(NUMBER_PATTERN, cell) for cell in row)


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that produces the most rows of equal width in `lines`."""
    lines = [line for line in lines if not line.startswith("#")] or lines

    def count_equal_width_rows(separator: str) -> int:
        widths = list(map(len, _split_sample(lines, separator))) if any(separator in line for line in lines) else [0]
        row_count = max(Counter(width for width in widths if width > 1).values(), default=0)
        return row_count if row_count > 1 or max(widths[:1], default=0) > 1 else 0

    scores = {separator: count_equal_width_rows(separator) for separator in _SEPARATORS}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    # Spaces also occur in a single column of text, so they require a number or a quote, and a header of several names.
    rows = _split_sample(lines, " ")
    is_table = len(rows) > 1 and min(map(len, rows)) > 1 and len(rows[0]) == len(rows[1]) and _has_number(rows[1])
    return " " if is_table or '" "' in "".join(lines[:1]) else ","


def _count_comment_lines(lines: list[str], separator: str, header: bool | None) -> int:
    """Count the leading lines that start with `#`, except for a header such as `#,name` or `# of rooms,price`."""
    for index, line in enumerate(lines):
        if not line.startswith("#") or len(rows := _split_sample(lines[index:], separator)) < 2:
            return index
        is_above_data = header is not False and _has_number(rows[1]) and not rows[1][0].startswith("#")
        if len(rows[0]) == len(rows[1]) and (is_above_data or not line.startswith(("# ", "##"))):
            return index
    return 0


def _is_r_output(lines: list[str]) -> bool:
    """Return whether the header and all text in `lines` are quoted, so that an unquoted NA is a missing value."""
    has_quotes = len(lines) > 1 and lines[0].startswith('"') and '"' in "".join(lines[1:])
    return has_quotes and not re.search(r"[^\W\d]", re.sub(_R_FIELD, "", "".join(lines)))


def _find_last_row_end(content: bytes, separator: str) -> int:
    """Return the end offset of the last complete row. A parser must tell a quoted line break from `5" nail`."""
    if b'"' not in content:
        return find_last_line_end(content)
    lines = io.StringIO(content.decode("latin-1"), newline="")  # one character per byte
    row_start = row_end = 0
    previous_limit = csv.field_size_limit(_MAX_CELL_LENGTH)
    try:
        for _ in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            row_start, row_end = row_end, lines.tell()
    except csv.Error:
        return len(content)  # `_split_irregular_rows` reports the error with its row number
    finally:
        csv.field_size_limit(previous_limit)
    return row_start


def _split_regular_rows(content: bytes, separator: str, column_count: int, parses_floats: bool) -> Grid | None:
    """Parse `content` with Polars. Return None if its quoting or line ends are not standard, or a row is too wide."""
    has_quotes = b'"' in content
    is_nonstandard = (
        not column_count or separator == " " or content.startswith((b"\r", b"\n")) or content.endswith(b"\r")
    )
    if (
        is_nonstandard
        or re.search(rb"\r[^\n]", content[: 2**14])
        or (has_quotes and f'{separator} "'.encode() in content)
    ):
        return None
    try:
        cells, head = _read_cells(content, separator, column_count, parses_floats)
    except pl.exceptions.PolarsError:
        return None
    if not cells.to_series(-1).has_nulls():
        return Grid(cells, head=head)
    # Polars silently pads a short row, so a null in the last column requires counting the separators.
    blocks = np.array_split(np.frombuffer(content, np.uint8), len(content) // _SAMPLE_BYTES + 1)
    separator_count = sum(int(np.count_nonzero(block == ord(separator))) for block in blocks)
    if has_quotes:
        text_columns = cells.select(cs.string())
        separator_count -= sum(int(text.str.count_matches(separator, literal=True).sum()) for text in text_columns)
    if separator_count == cells.height * (cells.width - 1) and not content.endswith(separator.encode()):
        return Grid(cells, head=head)
    text = pl.Series([content.removesuffix(b"\n")]).cast(pl.String).str.replace_all('"[^"]*"', "x")
    row_widths = text.str.split("\n")[0].str.count_matches(separator, literal=True) + 1
    return Grid(cells, row_widths, head=head) if len(row_widths) == cells.height else None


def _read_cells(
    content: bytes, separator: str, column_count: int, parses_floats: bool
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Return the `cells` and the `head` of a grid. Floats parse faster from the bytes than from strings."""
    # Polars mistakes text such as `x^2` for a zlib header, unless a byte order mark precedes it.
    content = codecs.BOM_UTF8 + content if content.startswith((b"x^", b"x\x01", b"x\xda")) else content
    read = partial(pl.read_csv, content, has_header=False, separator=separator, missing_columns="insert")
    schema = pl.Schema(dict.fromkeys(map(str, range(column_count)), pl.String))
    if parses_floats and len(content) > _MIN_BYTES_FOR_FLOAT_PARSING:
        head = read(schema=schema, n_rows=_SAMPLE_ROWS)
        is_float = pl.all().cast(pl.Float64, strict=False).count() == pl.all().count()
        flags = head[1:].select(is_float & pl.all().str.contains(DECIMAL_POINT_PATTERN).any())
        floats = {flag.name: pl.Float64 for flag in flags if flag[0]}
        with suppress(pl.exceptions.PolarsError):  # a later cell is not a plain number
            body = read(schema=dict(schema) | floats, skip_rows=_SAMPLE_ROWS)
            return pl.concat([head.cast(body.schema, strict=False), body]), head
    return read(schema=schema), None


def _split_irregular_rows(content: bytes, separator: str, column_count: int, row_offset: int) -> Grid:
    """Parse `content` with the `csv` module, padding or truncating rows to `column_count` (0 infers it)."""
    rows: list[list[str]] = []
    try:
        lines = io.StringIO(content.decode(), newline=None)
        rows.extend(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except UnicodeDecodeError as error:
        line_number = row_offset + content.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line_number} is not utf-8 text; {ENCODING_HINT}.") from None
    except csv.Error as error:
        row_number = row_offset + len(rows) + 1
        raise InputError(f"Row {row_number} has an unexpected or unclosed quote ({error}); fix the file.") from None
    row_lists = pl.Series(rows, dtype=pl.List(pl.String))
    # The header is among the first rows. A much wider row further down is ragged, and must not widen all the others.
    column_count = column_count or max(map(len, islice(filter(any, rows), _SAMPLE_ROWS)), default=0)
    columns = {str(index): row_lists.list.get(index, null_on_oob=True) for index in range(column_count)}
    return Grid(pl.DataFrame(columns).select(pl.all().replace("", None)), row_lists.list.len())

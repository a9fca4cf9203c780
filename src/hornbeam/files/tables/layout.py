"""Extraction of the data rows from a grid of cells, skipping titles, empty rows and totals."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, count

import polars as pl

from hornbeam.exceptions import InputError
from hornbeam.files.tables.cells import trim_text
from hornbeam.files.tables.header import HeaderDetector, reject_ambiguous_header
from hornbeam.files.tables.names import normalize_names
from hornbeam.files.tables.numbers import parse_numbers
from hornbeam.files.tables.source import mark_last

_TOTAL_LABEL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|합\s*계|총\s*계|총합|계):?")


@dataclass
class Grid:
    """Consecutive rows of a file or sheet as string cells, before header detection."""

    cells: pl.DataFrame
    row_widths: pl.Series | None = None  # each row's cell count in the file; None if all rows have the same
    row_offset: int = 0  # the number of rows in the preceding grids
    separator: str | None = None
    head: pl.DataFrame | None = None  # the first rows as strings, if some columns of `cells` are floats already


@dataclass
class TableChunk:
    """Consecutive data rows with named columns, before type inference."""

    cells: pl.DataFrame
    row_numbers: pl.Series  # 1-based, as a spreadsheet shows them
    separator: str | None = None  # set for delimited text, where it is evidence for the decimal mark
    stored_text_columns: Collection[str] = ()  # the columns whose strings the format declares to be text


@dataclass
class _ReferenceRow:
    """The row that defines the table's width: the header, or the first row if there is no header."""

    cells: tuple[str | None, ...]
    row_number: int
    width: int


def extract_table_chunks(
    grids: Iterable[Grid],
    header: bool | None,
    keeps_empty_rows: bool,
    notes: list[str],
    reread: Callable[[], Iterable[Grid]] | None,
) -> Iterator[TableChunk]:
    """Yield the data rows of each of `grids`, without a final row of totals.

    `reread` returns the grids again, to verify a last row that is labeled as a total. It is None if the source
    cannot be read twice.
    """
    first_row_number = 0
    row_count = 0
    for chunk, is_last in mark_last(_extract_data_rows(grids, header, keeps_empty_rows, notes)):
        first_row_number = first_row_number or chunk.row_numbers[0]
        row_count += chunk.cells.height
        if is_last and (empty_row_count := chunk.row_numbers[-1] - first_row_number + 1 - row_count):
            notes.append(f"Skipped {empty_row_count:,} empty row{'s' * (empty_row_count > 1)} inside the table.")
        if is_last and row_count >= 3 and _has_total_label(chunk):
            if row_count == chunk.cells.height:
                all_chunks: Iterable[TableChunk] = [chunk]
            elif reread is not None:
                all_chunks = _extract_data_rows(reread(), header, False, [])
            else:
                raise InputError(
                    f"Row {chunk.row_numbers[-1]} may contain totals, which cannot be checked in a pipe; "
                    "delete the row, or read from a file."
                )
            if _is_last_row_total(all_chunks):
                notes.append(f"Skipped row {chunk.row_numbers[-1]}, which contains the totals of the rows above.")
                chunk = replace(chunk, cells=chunk.cells[:-1], row_numbers=chunk.row_numbers[:-1])
        if chunk.cells.height:
            yield chunk


def _extract_data_rows(
    grids: Iterable[Grid], header: bool | None, keeps_empty_rows: bool, notes: list[str]
) -> Iterator[TableChunk]:
    """Yield the rows below the header, dropping columns that have neither a name nor a value."""
    reference = None
    has_rows = False
    used_columns: set[int] = set()
    for grid in grids:
        chunk = _drop_empty_rows(grid)
        if reference is None and chunk.cells.is_empty():
            continue
        if reference is None:
            head = replace(grid, cells=grid.head) if grid.head is not None else grid
            reference = _find_header(chunk if head is grid else _drop_empty_rows(head), head, header, notes)
        first_row_number = reference.row_number + (header is not False)
        start = chunk.row_numbers.search_sorted(first_row_number)
        chunk = TableChunk(chunk.cells[start:], chunk.row_numbers[start:])
        _reject_ragged_rows(chunk, grid, reference)
        chunk = _select_records(grid, first_row_number) if keeps_empty_rows else chunk
        cells = chunk.cells
        if cells.height:
            has_rows = True
            header_cells = (None,) * cells.width if header is False else reference.cells
            is_used = (header_cells[index] or trim_text(text).count() for index, text in enumerate(cells))
            used_columns.update(range(cells.width) if header is False else compress(count(), is_used))
            column_indices = sorted(used_columns)
            names = normalize_names((header_cells[index] or f"column_{index + 1}" for index in column_indices), notes)
            columns = dict(zip(names, map(cells.to_series, column_indices), strict=True))
            yield TableChunk(pl.DataFrame(columns), chunk.row_numbers, grid.separator)
    if reference is None:
        raise InputError("The file is empty.")
    if not has_rows:
        raise InputError("The file has a header but no rows; if its one row is data, pass header=False (--no-header).")


def _find_header(chunk: TableChunk, grid: Grid, header: bool | None, notes: list[str]) -> _ReferenceRow:
    """Return the reference row of `chunk`, which holds the first non-empty rows of the table."""
    cells, row_numbers = chunk.cells, chunk.row_numbers
    detector = HeaderDetector(cells)
    header_index = 0 if header is False else detector.count_title_rows(has_explicit_header=bool(header))
    row_number = row_numbers[header_index]
    if header_index:
        notes.append(f"Skipped the title above the header in row {row_number}.")
    width = cells.width if grid.row_widths is None else grid.row_widths[row_number - grid.row_offset - 1]
    reference = _ReferenceRow(detector.rows[header_index], row_number, width)
    _reject_ragged_rows(TableChunk(cells[header_index:], row_numbers[header_index:]), grid, reference)
    if header is None:
        reject_ambiguous_header(detector, header_index, row_numbers)
    return reference


def _number_rows(grid: Grid) -> pl.Series:
    return pl.int_range(grid.row_offset + 1, grid.row_offset + grid.cells.height + 1, eager=True)


def _drop_empty_rows(grid: Grid) -> TableChunk:
    """Return the non-empty rows of `grid`, whose columns are not named yet."""
    cells, row_numbers = grid.cells, _number_rows(grid)
    if cells.is_empty():
        return TableChunk(cells, row_numbers)
    # Trimming every cell costs as much as parsing, so only the rows that may still be empty are trimmed.
    first = cells.to_series()
    is_blank = (first < "!") | ((first > "\x7f") & (first < "\u3001")) if first.dtype == pl.String else first.is_null()
    empty_indices = is_blank.fill_null(True).arg_true()
    for column in cells:
        if empty_indices.is_empty():
            return TableChunk(cells, row_numbers)
        empty_indices = empty_indices.filter(trim_text(column[empty_indices]).is_null())
    has_value = pl.repeat(True, cells.height, eager=True).scatter(empty_indices, False)
    return TableChunk(cells.filter(has_value), row_numbers.filter(has_value))


def _select_records(grid: Grid, first_row_number: int) -> TableChunk:
    """Return the rows of `grid` from `first_row_number`. A blank line is a record only in a table of one column."""
    is_record = (row_numbers := _number_rows(grid)) >= first_row_number
    if grid.row_widths is not None and grid.cells.width > 1:
        is_record &= (grid.row_widths > 1) | trim_text(grid.cells.to_series()).is_not_null()
    return TableChunk(grid.cells.filter(is_record), row_numbers.filter(is_record))


def _reject_ragged_rows(chunk: TableChunk, grid: Grid, reference: _ReferenceRow) -> None:
    """Raise InputError if a row's width differs from `reference` by more than empty cells after the last name."""
    if grid.row_widths is not None:
        row_widths = grid.row_widths.gather(chunk.row_numbers - grid.row_offset - 1)
    elif reference.width < chunk.cells.width:
        row_widths = pl.repeat(chunk.cells.width, chunk.cells.height, eager=True)
    else:
        return
    min_width = max(position for position, cell in enumerate(reference.cells, 1) if cell is not None)
    is_ragged = (row_widths < min_width) | (row_widths > chunk.cells.width)
    for extra_column in chunk.cells.get_columns()[reference.width :]:
        is_ragged |= trim_text(extra_column).is_not_null()
    if is_ragged.any():
        index = is_ragged.arg_true()[0]
        raise InputError(
            f"Row {chunk.row_numbers[index]} has {row_widths[index]} cells where row {reference.row_number} has "
            f"{reference.width}; fix the row, or pass separator (--separator) if the cells are split incorrectly."
        )


def _has_total_label(chunk: TableChunk) -> bool:
    """Return whether the first non-empty cell in the last row of `chunk` is a label such as `Total`."""
    return bool(
        _TOTAL_LABEL.fullmatch(
            next(filter(None, (str(cell).strip() for cell in chunk.cells.row(-1) if cell is not None)), "")
        )
    )


def _is_last_row_total(chunks: Iterable[TableChunk]) -> bool:
    """Return whether the last row equals the sum of the other rows in at least one column.

    The label alone is insufficient, because it may be a category.
    """
    sums: defaultdict[tuple[str, str], float] = defaultdict(float)
    last_values = {}
    for chunk in chunks:
        for text in chunk.cells:
            for decimal_mark, numbers in parse_numbers(trim_text(text.cast(pl.String))).items():
                sums[text.name, decimal_mark] += float(numbers.sum())
                last_values[text.name, decimal_mark] = numbers[-1]
    return any(total and math.isclose(sums[key] - total, total, rel_tol=1e-6) for key, total in last_values.items())

"""Reader for one sheet of an xlsx, xls or OpenDocument workbook."""

import io
from datetime import timedelta

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetMetadata, SheetVisibleEnum

from hornbeam.exceptions import InputError
from hornbeam.files.tables.cells import STORED_NUMBER_PREFIX
from hornbeam.files.tables.layout import Grid
from hornbeam.files.tables.names import format_names, match_columns
from hornbeam.files.tables.source import translate_parser_errors


def read_sheet(content: bytes, requested: str | int | None, notes: list[str]) -> Grid:
    """Read the sheet `requested` as string cells. None selects the first visible sheet with a table."""
    with translate_parser_errors("an xlsx or xls workbook", CalamineError):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = workbook.sheet_names
        name = _select_default_sheet(workbook, notes) if requested is None else _find_sheet(names, str(requested))
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
        # Only rows share a merged cell's value: a merge across columns is a title or a heading.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1] if rows and left < len(rows[0]) else ():
                row[left] = rows[top][left]
    columns = {str(index): pl.Series(cells, dtype=pl.String) for index, cells in enumerate(zip(*rows, strict=True))}
    return Grid(pl.DataFrame(columns))


def _format_cell(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float):
        return f"{STORED_NUMBER_PREFIX}{int(value) if value.is_integer() and abs(value) < 2**63 else value}"
    return str(value).removesuffix(" 00:00:00") or None


def _select_default_sheet(workbook: CalamineWorkbook, notes: list[str]) -> str:
    """Return the name of the first visible sheet with at least two rows and two columns, or else the closest."""
    if len(names := workbook.sheet_names) == 1:
        return names[0]

    def rank_sheet(metadata: SheetMetadata) -> tuple[bool, int]:
        sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
        return metadata.visible == SheetVisibleEnum.Visible, min(sheet.height, sheet.width, 2)

    name = max(workbook.sheets_metadata, key=rank_sheet).name
    notes.append(f"Read sheet {name!r} of {format_names(names)}; for another, pass sheet (--sheet).")
    return name


def _find_sheet(names: list[str], requested: str) -> str:
    """Return the element of `names` that `requested` identifies, by name or by 1-based position."""
    if matches := match_columns(names, [requested]):
        return next(iter(matches))
    if requested.isdecimal() and 1 <= int(requested) <= len(names):
        return names[int(requested) - 1]
    raise InputError(f"There is no sheet {requested!r}; the sheets are {format_names(names)}.")

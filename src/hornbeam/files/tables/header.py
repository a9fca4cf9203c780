"""Detection of the header row among the first rows of a grid of cells."""

import re
from itertools import pairwise

import polars as pl

from hornbeam.exceptions import InputError
from hornbeam.files.tables.cells import NUMBER_OR_DATE_PATTERN, nullify_missing_markers

_HEADER_SEARCH_ROWS = 60
_UNIT_REGEX = re.compile(
    r"(?i)[(\[].*[)\]]|[mck]?[mgl][23²³]?|°.?|[%$€₩원명개세℃]|\w+/\w+|m?s|sec|min|years?|usd|eur|krw"
)


class HeaderDetector:
    """Heuristics that locate the header among the first rows of a grid.

    `is_value[row][column]` is True for a number or a date, False for other text, and None for a missing cell.
    """

    def __init__(self, cells: pl.DataFrame) -> None:
        self.rows = [tuple((cell or "").strip() or None for cell in row) for row in cells[:_HEADER_SEARCH_ROWS].rows()]
        flat_cells = pl.Series([cell for row in self.rows for cell in row], dtype=pl.String)
        flags = nullify_missing_markers(flat_cells).str.contains(NUMBER_OR_DATE_PATTERN).to_list()
        self.is_value = [flags[start : start + cells.width] for start in range(0, len(flags), cells.width)]
        self.cell_counts = [len(row) - row.count(None) for row in self.rows]  # non-empty cells per row

    def get_value_flags(self, row_index: int) -> list[bool | None]:
        """Return `is_value` of row `row_index` for the columns that contain only numbers or dates below it."""
        columns_below = zip(*self.is_value[row_index + 1 :], strict=True)
        pairs = zip(self.is_value[row_index], columns_below, strict=False)  # `columns_below` is empty for the last row
        return [flag for flag, column in pairs if True in column and False not in column]

    def is_data_row(self, row_index: int) -> bool:
        """Return whether row `row_index` looks like data rather than column names."""
        row = self.rows[row_index]
        value_flags = self.get_value_flags(row_index)
        if False in value_flags:
            # Names may be consecutive integers, as in `id,2024,2025`. Other numbers indicate data with an invalid cell.
            integers = [int(cell) for cell in row if cell and cell.isdecimal()]
            is_consecutive = len(integers) > 1 and all(
                current == previous + 1 for previous, current in pairwise(integers)
            )
            return value_flags.count(True) > value_flags.count(False) and not is_consecutive
        if True in value_flags:
            return True
        # In a table of text only, a row is data if most of its cells recur in their columns.
        columns = zip(*self.rows[row_index:], strict=True)
        recurring_count = sum(cell is not None and cell in cells_below for cell, *cells_below in columns)
        return 2 * recurring_count > self.cell_counts[row_index]

    def count_title_rows(self, has_explicit_header: bool) -> int:
        """Return the number of rows above the header. Titles have few non-empty cells, and the header has more."""
        for row_index in range(1, len(self.rows) - 1):
            max_count_above = max(self.cell_counts[:row_index])
            cell_count = self.cell_counts[row_index]
            if cell_count <= max_count_above:
                continue
            counts_below = sorted(self.cell_counts[row_index + 1 :])
            median_count_below = counts_below[len(counts_below) // 2]
            # pandas writes no name for its index column.
            lacks_first_name = self.rows[row_index - 1][0] is None and self.rows[row_index][0] is not None
            has_wide_row_above = max_count_above > max(2, max(self.cell_counts) // 2)
            if has_wide_row_above or (lacks_first_name and max_count_above == cell_count - 1):
                break  # a header with unnamed columns
            if cell_count <= 2 and median_count_below > cell_count:
                continue  # a subtitle such as `Exported,2026-03-04`
            are_data_rows_wider = max_count_above == 1 or median_count_below > max_count_above
            if are_data_rows_wider and (has_explicit_header or not self.is_data_row(row_index)):
                return row_index
        return 0


def reject_ambiguous_header(detector: HeaderDetector, header_index: int, row_numbers: pl.Series) -> None:
    """Raise InputError if the header is repeated, looks like data, or is followed by units or a second header."""
    has_values = [True in flags for flags in detector.is_value[header_index:]]
    if any(has_values) and not has_values[0] and detector.rows[header_index] in detector.rows[header_index + 1 :]:
        duplicate_index = detector.rows.index(detector.rows[header_index], header_index + 1)
        raise InputError(f"Row {row_numbers[duplicate_index]} repeats the header; delete it.")
    if detector.is_data_row(header_index) or 2 * detector.cell_counts[header_index] < max(detector.cell_counts):
        preview = ", ".join(repr(cell[:20]) for cell in [cell for cell in detector.rows[header_index] if cell][:3])
        raise InputError(
            f"Row {row_numbers[header_index]} ({preview}) does not look like column names; "
            "pass header=False (--no-header) if the file has none, or header=True (--header) if these are the names."
        )
    next_row_flags = detector.get_value_flags(header_index + 1) if header_index + 3 < len(detector.rows) else []
    text_count = next_row_flags.count(False)
    if text_count == 0 or True in next_row_flags:
        return
    cells = zip(detector.rows[header_index + 1], detector.is_value[header_index + 2], strict=True)
    has_unit = any(is_above_value and _UNIT_REGEX.fullmatch(cell or "") for cell, is_above_value in cells)
    if text_count > 1 or has_unit or 2 * detector.cell_counts[header_index + 1] <= detector.cell_counts[header_index]:
        raise InputError(
            f"Row {row_numbers[header_index + 1]} has text above the numbers, like units or a second or merged header; "
            "keep one header row, or pass header=True (--header) to read it as data."
        )

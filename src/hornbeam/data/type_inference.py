"""Inference of a training column's type. Prediction never infers a type: it reads each value as the schema says."""

import datetime
import decimal
import numbers
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import FactorizedColumn, NumericColumn, RawColumn, StringColumn, is_missing
from hornbeam.data.text_values import is_date_text, is_missing_marker, is_number_text


def infer_column_type(column: RawColumn) -> ColumnType:
    """Return the type of `column`, taking all text for categories.

    An all-missing column, or a mix of numbers and booleans, is numeric. Any other mix of types is categorical.
    """
    if isinstance(column, NumericColumn):
        return column.column_type
    if isinstance(column, StringColumn) or column.is_categorical or column.is_text:
        return ColumnType.CATEGORY
    sample_by_type = {type(cell): cell for cell in column.unique_values if not is_missing(cell)}
    cell_types = {_infer_cell_type(cell) for cell in sample_by_type.values()}
    if cell_types <= {ColumnType.NUMBER, ColumnType.BOOLEAN} and len(cell_types) != 1:
        return ColumnType.NUMBER
    return cell_types.pop() if len(cell_types) == 1 else ColumnType.CATEGORY


def resolve_text_column(
    column: FactorizedColumn, row_mask: NDArray[np.bool_] | None
) -> tuple[ColumnType, FactorizedColumn]:
    """Return the type that the text of `column` has in the rows of `row_mask`, and the column to convert to it.

    In that column, a value of the other rows that does not have the type is missing.
    """
    cells = column.unique_values
    if column.is_text and "".join(cells).isdigit():  # spares integer codes a match per value
        return ColumnType.CATEGORY, column
    if row_mask is None:
        return infer_text_type(cells, accepts_integers=column.is_untyped_text), column
    is_present = np.bincount(column.codes[row_mask] + 1, minlength=len(cells) + 1)[1:] > 0
    column_type = infer_text_type(compress(cells, is_present), accepts_integers=column.is_untyped_text)
    if column_type == ColumnType.CATEGORY:
        return column_type, column
    cells = [cell if parse_cell_type(cell) == column_type else None for cell in cells]
    return column_type, replace(column, unique_values=cells)


def infer_text_type(cells: Iterable[Any], *, accepts_integers: bool = False) -> ColumnType:
    """Return the type of `cells`, some of which are text: a date or a number if all are, and otherwise a category.

    Integers are taken for codes, unless one cell has a decimal point or `accepts_integers` is true.
    """
    cell_types: set[ColumnType] = set()
    is_quantity = accepts_integers
    for cell in cells:
        if (cell_type := parse_cell_type(cell)) is not None:
            cell_types.add(cell_type)
            if cell_type not in (ColumnType.NUMBER, ColumnType.DATE) or len(cell_types) > 1:
                return ColumnType.CATEGORY
            is_quantity = is_quantity or ("." in cell if isinstance(cell, str) else _is_fraction(cell))
    if ColumnType.DATE in cell_types:
        return ColumnType.DATE
    return ColumnType.NUMBER if is_quantity else ColumnType.CATEGORY


def parse_cell_type(cell: Any) -> ColumnType | None:
    """Return the type of `cell`, or of the value that it spells if it is text. Return None if it is missing."""
    if not isinstance(cell, str):
        return None if is_missing(cell) else _infer_cell_type(cell)
    if is_number_text(cell):
        return ColumnType.NUMBER
    if is_date_text(cell):
        return ColumnType.DATE
    return None if is_missing_marker(cell) else ColumnType.CATEGORY


def _is_fraction(cell: Any) -> bool:
    return isinstance(cell, float | np.floating | decimal.Decimal) and not float(cell).is_integer()


def _infer_cell_type(cell: Any) -> ColumnType:
    if isinstance(cell, bool | np.bool_):
        return ColumnType.BOOLEAN
    if isinstance(cell, numbers.Real | decimal.Decimal | datetime.timedelta | datetime.time):
        return ColumnType.NUMBER
    return ColumnType.DATE if isinstance(cell, datetime.date | np.datetime64) else ColumnType.CATEGORY

"""Type inference and parsing for the columns of a table. Anything but plain numbers is parsed per distinct value.

A *convention* is the decimal mark of a numeric column, or the order of day, month and year in a date column. It comes
from the options, else from the column's cells, else from the file's other columns, else from the training file.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from hornbeam.data.column_types import ColumnType
from hornbeam.exceptions import InputError
from hornbeam.files.tables import cells, dates, numbers
from hornbeam.files.tables.cells import clean_text, infer_column_type, nullify_missing_markers, set_null_where
from hornbeam.files.tables.layout import TableChunk
from hornbeam.files.tables.names import format_names

ColumnFormat = dict[str, str]  # the optional keys are "decimal", "date_order" and "unit"

_MIN_ROWS_FOR_THREADS = 20_000
_EXTENDED_BOOLEANS = cells.BOOLEANS | {"1": True, "0": False, "1.0": True, "0.0": False, "yes": True, "no": False}
_DATE_COLUMN_NAME_REGEX = re.compile(r"(?i)(?<![a-z])(?:date|day)(?![a-z])|(?-i:Date)|datum|날짜|일자|일시")
_CONVENTION_HINTS = {
    "decimal": "the decimal mark {!r} (--decimal sets it)",
    "date_order": "the {} (--day-first, --month-first or --year-first sets it)",
}


@dataclass
class TableParser:
    """Parser for the consecutive chunks of one table. A convention detected in one chunk applies to all later ones."""

    first_chunk: TableChunk
    options: ColumnFormat  # the conventions that the caller set for all columns
    training_formats: Mapping[str, ColumnFormat] | None  # None unless the table is read for a model
    notes: list[str]
    formats: defaultdict[str, ColumnFormat] = field(default_factory=lambda: defaultdict(dict))

    def parse_columns(self, chunk: TableChunk, column_types: Mapping[str, ColumnType | None]) -> list[pl.Series]:
        """Parse the columns of `chunk` that are keys of `column_types`. A type of None is inferred."""
        context = _ChunkContext(self, chunk)
        parsers = [_ColumnParser(context, name, self.formats[name]) for name in column_types]
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            map_columns = pool.map if chunk.cells.height >= _MIN_ROWS_FOR_THREADS else map
            columns = list(map_columns(_ColumnParser.parse_column, parsers, column_types.values()))
        self.notes += [note for parser in parsers for note in parser.notes]
        for marker in cells.AMBIGUOUS_MARKERS:
            if names := [parser.name for parser in parsers if marker in parser.missing_markers]:
                self.notes.append(
                    f"In column{'s' * (len(names) > 1)} {format_names(names)}, {marker} is read as missing; "
                    f"to keep it, pass kinds (--kind {names[0]!r}=category)."
                )
        return columns


@dataclass
class _ChunkContext:
    """A chunk, with the properties of all its columns that can resolve an ambiguity in one of them."""

    table: TableParser
    chunk: TableChunk

    @cached_property
    def typed_values(self) -> list[tuple[str, ColumnType, pl.Series]]:
        """The name, type and distinct values of each numeric or date column, including columns not requested."""
        chunks = [self.chunk] if self.chunk is self.table.first_chunk else [self.table.first_chunk, self.chunk]
        return [
            (name, column_type, clean_text(text.filter(~text.str.starts_with(cells.STORED_NUMBER_PREFIX)).unique()))
            for name, text in (
                (column.name, column.alias(""))
                for chunk in chunks
                for column in chunk.cells
                if column.dtype == pl.String
            )
            if (column_type := infer_column_type(text)) in (ColumnType.NUMBER, ColumnType.DATE)
        ]

    @cached_property
    def conventions(self) -> dict[str, set[str]]:
        """The conventions of the unambiguous columns, except for those that repeat their training format."""
        found: dict[str, set[str]] = {"decimal": set(), "date_order": set()}
        if self.chunk.separator and pl.Float64 in self.chunk.cells.dtypes:
            found["decimal"].add(".")
        for name, column_type, text in self.typed_values:
            values = nullify_missing_markers(text)
            key = "date_order" if column_type == ColumnType.DATE else "decimal"
            candidates = dates.parse_dates(values) if key == "date_order" else numbers.parse_numbers(values)
            valid = [convention for convention, parsed in candidates.items() if parsed.count() == values.count()]
            if len(valid) == 1 and (key == "decimal" or valid[0] != self.get_training_format(name).get(key)):
                found[key].add(valid[0])
        return found

    def get_training_format(self, name: str) -> ColumnFormat:
        return (self.table.training_formats or {}).get(name, {})


@dataclass
class _ColumnParser:
    """Parser for one column of one chunk."""

    context: _ChunkContext
    name: str
    format: ColumnFormat  # carries over between chunks
    notes: list[str] = field(default_factory=list)
    missing_markers: list[str] = field(default_factory=list)

    def parse_column(self, column_type: ColumnType | None) -> pl.Series:
        """Return the column as `column_type`, or as an inferred type if it is None."""
        chunk = self.context.chunk
        column = chunk.cells.get_column(self.name).alias("")  # Polars would treat the name `^a$` as a pattern
        if column.dtype != pl.String:
            self.format |= {"decimal": "."} if chunk.separator else {}
            column = cells.convert_stored_column(column, self.name, column_type)
        is_stored_text = self.name in chunk.stored_text_columns and column_type in (None, ColumnType.CATEGORY)
        if column.dtype == pl.String and not is_stored_text:
            parsed = self._parse_plain_cells(column, column_type)
            column = self._parse_distinct_cells(column, column_type) if parsed is None else parsed
        may_be_dates = column_type is None and column.dtype.is_numeric() and _DATE_COLUMN_NAME_REGEX.search(self.name)
        if may_be_dates and column.count() and column.is_between(10_000, 69_999).all():
            self._add_type_note("is read as numbers; if they are a spreadsheet's serial dates", "date")
        may_have_nan = column.dtype.is_float() and math.isnan(column.sum())
        return (column.fill_nan(None) if may_have_nan else column).alias(self.name)

    def _add_type_note(self, description: str, column_type: str) -> None:
        self.notes.append(f"Column {self.name!r} {description}, pass kinds (--kind {self.name!r}={column_type}).")

    def _get_convention(self, key: str) -> str | None:
        return self.context.table.options.get(key) or self.format.get(key)

    def _get_unit(self) -> str | None:
        return self.format.get("unit") or self.context.get_training_format(self.name).get("unit")

    def _parse_plain_cells(self, text: pl.Series, column_type: ColumnType | None) -> pl.Series | None:
        """Parse `text` if every cell is an ISO date, or a number that no convention or unit affects."""
        if column_type in (None, ColumnType.DATE) and (parsed := dates.parse_iso_dates(text)) is not None:
            return parsed
        if column_type not in (None, ColumnType.NUMBER) or not text.count() or self._get_unit() == "%":
            return None
        parsed = numbers.parse_unformatted_numbers(text)
        if parsed is None or (column_type is None and numbers.find_lossy_cell(text, parsed)):
            return None
        if parsed.dtype.is_float() and self._get_convention("decimal") != ".":
            has_decimal_point = text.head(100).str.contains(numbers.DECIMAL_POINT_PATTERN).any()
            if self._get_convention("decimal") or not has_decimal_point:
                return None  # in 1.234, the point may separate thousands
            self.format["decimal"] = "."
        return parsed

    def _parse_distinct_cells(self, text: pl.Series, column_type: ColumnType | None) -> pl.Series:
        distinct = text.unique()
        cleaned = clean_text(distinct)
        if column_type is None:
            parsed = self._parse_inferred_type(text, distinct, cleaned)
        elif column_type == ColumnType.CATEGORY:
            parsed = cleaned
        else:
            previous = [hint.format(self.format[key]) for key, hint in _CONVENTION_HINTS.items() if key in self.format]
            parsed, failure = self._parse_values(text, distinct, cleaned, column_type, is_explicit=True)
            if failure:
                failure += f", and earlier rows were read with {previous[0]}" if previous else ""
                raise InputError(
                    f"Column {self.name!r} must contain {column_type}s, but {failure}; fix or clear that cell."
                )
        if parsed.dtype == pl.String and parsed.equals(distinct):
            return text
        return text.replace_strict(distinct, parsed, return_dtype=parsed.dtype)

    def _parse_inferred_type(self, text: pl.Series, distinct: pl.Series, cleaned: pl.Series) -> pl.Series:
        """Parse `cleaned` as the type of a sample. It stays categorical if a cell is invalid or loses digits."""
        column_type = infer_column_type(text)
        if column_type == ColumnType.CATEGORY:
            if example := numbers.find_cell_with_common_unit(cleaned):
                self._add_type_note(f"is read as categories because of the unit in {example!r}; for numbers", "number")
            return self._nullify_ambiguous_markers(cleaned)
        parsed, failure = self._parse_values(text, distinct, cleaned, column_type, is_explicit=False)
        if failure:
            self.notes.append(f"Column {self.name!r} looks like {column_type}s but is read as categories: {failure}.")
        elif parsed.dtype.is_numeric() and (cell := numbers.find_lossy_cell(nullify_missing_markers(cleaned), parsed)):
            self._add_type_note(f"is read as categories so that {cell!r} keeps its digits; for numbers", "number")
        else:
            return parsed
        return set_null_where(cleaned, cleaned == "?")

    def _nullify_ambiguous_markers(self, values: pl.Series) -> pl.Series:
        """Replace ? with null, and NA too if a numeric or date column contains it, as in files from R."""
        for marker in cells.AMBIGUOUS_MARKERS:
            if not (is_marker := values == marker).any():
                continue
            if marker == "?" or any((text == marker).any() for _, _, text in self.context.typed_values):
                values = set_null_where(values, is_marker)
                self.missing_markers += [marker] if values.count() else []
        return values

    def _parse_values(
        self, text: pl.Series, distinct: pl.Series, cleaned: pl.Series, column_type: ColumnType, is_explicit: bool
    ) -> tuple[pl.Series, str | None]:
        """Return `cleaned` as `column_type`, and a description of the first invalid cell of `text`, if there is one."""
        values = nullify_missing_markers(cleaned)
        lowercase = values.str.to_lowercase()
        if column_type == ColumnType.DATE:
            parsed = self._parse_dates(values, is_explicit)
        elif column_type == ColumnType.BOOLEAN:
            booleans = _EXTENDED_BOOLEANS if is_explicit else cells.BOOLEANS
            parsed = lowercase.replace_strict(booleans, default=None, return_dtype=pl.Boolean)
        elif values.count() and lowercase.is_in(list(cells.BOOLEANS)).all():
            parsed = (lowercase == "true").cast(pl.Int64)
        elif values.str.contains(":", literal=True).any() and values.str.contains(dates.DURATION_PATTERN).any():
            parsed = dates.parse_times(values, as_seconds=is_explicit)
        else:
            parsed = self._parse_numbers(values, distinct.str.starts_with(cells.STORED_NUMBER_PREFIX), is_explicit)
        if parsed.count() == values.count():
            return parsed, None
        index = text.is_in(distinct.filter(parsed.is_null() & values.is_not_null()).implode()).arg_true()[0]
        return parsed, f"row {self.context.chunk.row_numbers[index]} contains {text[index].strip()[:60]!r}"

    def _parse_numbers(self, values: pl.Series, is_stored: pl.Series, is_explicit: bool) -> pl.Series:
        """Parse `values` as numbers in one unit. Those in `is_stored` are a workbook's, and have no convention."""
        text = set_null_where(values, is_stored)
        units = numbers.find_units(text, is_explicit and self.context.table.training_formats is None, self._get_unit())
        if len(all_units := sorted({*units, *filter(None, [self._get_unit()])})) > 1 and is_explicit:
            raise InputError(f"Column {self.name!r} mixes amounts in {' and '.join(all_units[:3])}; use one unit.")
        candidates = numbers.parse_numbers(text, units)
        # Dollars, pounds, yen and won are written with a decimal point, as is most comma-separated text.
        separator = self.context.chunk.separator
        has_point = separator == "," or units in (["$"], ["£"], ["¥"], ["₩"])
        has_point |= separator != ";" and not text.str.contains(",", literal=True).any()
        parsed = self._select_candidate("decimal", text, candidates, "." if has_point else None)
        if is_stored.any():
            parsed = parsed.fill_null(numbers.cast_numbers(set_null_where(values, ~is_stored)))
        if all_units and parsed.count() == values.count():
            self.format["unit"] = all_units[0]
        if all_units == ["%"] and parsed.count() == values.count():
            # A stored fraction is what a spreadsheet displays as a percentage, and so is one in a file without `%`.
            is_fraction = (parsed == 0) | ((parsed.abs() <= 1) & (is_stored | (not units))) | (is_stored & (not units))
            if cell := values.filter(~values.str.ends_with("%") & ~is_fraction).min():
                raise InputError(
                    f"Column {self.name!r} contains percentages, so {cell!r} is ambiguous; write % in every cell."
                )
        return parsed

    def _parse_dates(self, values: pl.Series, is_explicit: bool) -> pl.Series:
        if is_explicit:
            if values.str.contains(dates.SERIAL_DATE_PATTERN).any():
                self.notes.append(
                    f"Numbers in column {self.name!r} were read as serial dates, where 46023 is 2026-01-01."
                )
            values = dates.format_numeric_dates(values)
        return self._select_candidate("date_order", values, dates.parse_dates(values), None)

    def _select_candidate(
        self, key: str, text: pl.Series, candidates: dict[str, pl.Series], default: str | None
    ) -> pl.Series:
        """Return the result in `candidates` for the column's convention `key`, and record the convention."""
        max_count = max(parsed.count() for parsed in candidates.values())
        best = [name for name, parsed in candidates.items() if parsed.count() == max_count]
        if convention := self._get_convention(key):
            best = [convention]
        if candidates[best[0]].count() < text.count():
            return candidates[best[0]]
        differing = (text.filter(candidates[best[0]] != candidates[name]).min() for name in best[1:])
        if cell := next(filter(None, differing), None):
            evidence = self.context.conventions[key]
            trained = self.context.get_training_format(self.name).get(key)
            is_plain_number = not trained and self.context.chunk.separator in (",", None) and "," not in str(cell)
            preferred = [default if is_plain_number else None, next(iter(evidence)) if len(evidence) == 1 else None]
            if not (convention := next((name for name in (*preferred, trained, default) if name in best), None)):
                raise InputError(f"In column {self.name!r}, {_describe_ambiguity(str(cell), text, candidates, best)}.")
            best = [convention]
        if len(best) == 1:
            self.format[key] = best[0]
            if key not in self.context.table.options and best != ["."]:
                date_note = f"Dates in column {self.name!r} were read with the {best[0]}."
                self.notes.append("Numbers were read with decimal commas." if key == "decimal" else date_note)
        return candidates[best[0]]


def _describe_ambiguity(cell: str, text: pl.Series, candidates: dict[str, pl.Series], conventions: list[str]) -> str:
    if "." in conventions:
        values = " or ".join(f"{parsed.filter(text == cell)[0]:g}" for parsed in candidates.values())
        return f"{cell!r} could be {values}; pass decimal (--decimal) as '.' or ','"
    options = ["day_first (--day-first or --month-first)", "year_first (--year-first)"]
    hint = " or ".join(options if "year first" in conventions else options[:1])
    return f"{cell!r} could have the {' or the '.join(conventions)}; pass {hint}"

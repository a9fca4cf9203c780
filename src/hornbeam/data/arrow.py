"""Conversion of Polars series, and of any library's Arrow arrays through them, to raw columns.

nanoarrow reads the Arrow C interface, so PyArrow is never imported. Polars is imported only for a column that needs it.
"""

import datetime
import json
import re
import uuid
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import (
    FactorizedColumn,
    NumericColumn,
    RawColumn,
    StringColumn,
    convert_array_to_column,
    factorize_cells,
)
from hornbeam.exceptions import CellTypeError, InputError

_STRING_FORMATS = ("u", "U", "vu")
_UNNAMED_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_DAYS_PER_MONTH = 30  # as DuckDB and PostgreSQL compare intervals


@dataclass(frozen=True)
class ArrowTable:
    """The record batches of an Arrow stream. Each column is converted separately, so unused ones can have any type."""

    batches: list[Any]  # nanoarrow arrays
    names: list[str]
    index_names: frozenset[str]  # of the columns that hold a pandas index

    @classmethod
    def from_stream(cls, table: Any) -> ArrowTable | None:
        """Read `table`, which implements the Arrow C stream interface. Return None if it is a single column."""
        import nanoarrow

        stream = nanoarrow.c_array_stream(table)
        if (schema := stream.get_schema()).format != "+s":
            return None
        names = [child.name or "" for child in schema.children]
        pandas_metadata = json.loads(_get_metadata(schema, b"pandas") or "{}")
        # A RangeIndex is described by a dict, and has no column.
        index_names = [name for name in pandas_metadata.get("index_columns", ()) if isinstance(name, str)]
        return cls(list(stream), names, frozenset([*index_names, *filter(_UNNAMED_PANDAS_INDEX.fullmatch, names)]))

    def get_chunks(self, index: int) -> list[Any]:
        """Return the arrays of the column `index`. The offset and length of a batch apply to its children."""
        return [batch.child(index)[batch.offset : batch.offset + len(batch)] for batch in self.batches if len(batch)]

    def to_polars(self) -> Any:
        """Return the table, without a pandas index, as a Polars data frame."""
        import polars

        if len(set(self.names)) < len(self.names):
            raise InputError(f"The table has more than one column named {max(self.names, key=self.names.count)!r}.")
        indices = [index for index, name in enumerate(self.names) if name not in self.index_names]
        return polars.DataFrame({self.names[index]: _import_series(self.get_chunks(index)) for index in indices})


def convert_arrow_array(array: Any) -> RawColumn:
    """Convert `array`, which implements the Arrow C array or stream interface."""
    import nanoarrow

    return convert_arrow_chunks(list(nanoarrow.c_array_stream(array)))


def convert_arrow_chunks(chunks: list[Any]) -> RawColumn:
    """Convert the nanoarrow arrays `chunks`. A dictionary is categorical, whatever the type of its values."""
    if not chunks:
        return factorize_cells([])
    schema = chunks[0].schema
    if schema.format in _STRING_FORMATS:
        return StringColumn(chunks)
    if schema.dictionary is not None:
        is_ordered = bool(schema.flags & 1)
        if is_ordered or schema.dictionary.format not in _STRING_FORMATS:  # Polars keeps only unordered strings encoded
            return _convert_dictionary(chunks, is_ordered)
    return convert_polars_series(_import_series(chunks))


def _convert_dictionary(chunks: list[Any], is_ordered: bool) -> FactorizedColumn:
    """Convert dictionary-encoded `chunks`, each of which has its own dictionary."""
    cells = _import_series([chunk.dictionary for chunk in chunks]).to_list()
    values = factorize_cells([str(cell) if isinstance(cell, dict) else cell for cell in cells])  # pandas intervals
    codes, start = [], 0
    for chunk in chunks:
        indices = _import_series([_reinterpret(chunk, chunk.schema.format)]).cast(int).fill_null(-1).to_numpy()
        codes.append(np.append(values.codes[start : start + len(chunk.dictionary)], -1)[indices])
        start += len(chunk.dictionary)
    return FactorizedColumn(np.concatenate(codes), values.unique_values, is_categorical=True, is_ordered=is_ordered)


def _import_series(chunks: list[Any]) -> Any:
    """Return `chunks` as a Polars series, substituting an equivalent for each type that Polars lacks."""
    import nanoarrow
    import polars

    if not chunks:
        return polars.Series()
    schema = chunks[0].schema
    if re.match(r"ts.:[+-]", schema.format):  # a fixed offset; the values are in UTC in any zone
        chunks = [_reinterpret(chunk, f"{schema.format[:4]}UTC") for chunk in chunks]
    array = nanoarrow.Array.from_chunks(chunks, validate=False)
    if re.fullmatch(r"d:.*,.*,256", schema.format):
        return polars.Series(array.to_pylist(), dtype=polars.Object)
    if schema.format == "tin":
        return polars.Series([cell and _convert_interval(*cell) for cell in array.iter_py()], dtype=polars.Duration)
    try:
        # Polars would prefer the array interface, which exports only one chunk.
        series = polars.Series(SimpleNamespace(__arrow_c_stream__=array.__arrow_c_stream__))
    except ValueError, polars.exceptions.PolarsError, polars.exceptions.PanicException:
        raise CellTypeError(
            f"found the Arrow type {array.schema.type.name.lower()}; expected strings, numbers, booleans or dates"
        ) from None
    if _get_metadata(schema, b"ARROW:extension:name") == b"arrow.uuid":
        return polars.Series([cell and uuid.UUID(bytes=cell) for cell in series], dtype=polars.Object)
    return series


def _convert_interval(months: int, days: int, nanoseconds: int) -> datetime.timedelta:
    return datetime.timedelta(days=months * _DAYS_PER_MONTH + days, microseconds=nanoseconds // 1000)


def _reinterpret(chunk: Any, arrow_format: str) -> Any:
    """Return the buffers of the fixed-width array `chunk` as an array of `arrow_format`, without copying."""
    import nanoarrow

    schema = nanoarrow.c_schema(nanoarrow.null()).modify(format=arrow_format)
    buffers = [buffer if buffer.size_bytes else None for buffer in chunk.view().buffers]
    return nanoarrow.c_array_from_buffers(schema, len(chunk), buffers, offset=chunk.offset)


def _get_metadata(schema: Any, key: bytes) -> bytes | None:
    return dict(schema.metadata.items()).get(key) if schema.metadata else None


def convert_polars_series(series: Any) -> RawColumn:
    """Convert a Polars `series`, without copying where its dtype allows."""
    import polars

    dtype = series.dtype
    if isinstance(dtype, polars.String):
        return StringColumn.from_arrow_stream(series)
    if isinstance(dtype, polars.Float64 | polars.Float32 | polars.Int64) and not series.has_nulls():
        return convert_array_to_column(series.to_numpy())
    series = series.alias("")  # Polars would interpret a name such as ^a$ as a regular expression
    if isinstance(dtype, polars.Extension):
        storage = series.ext.storage()
        return convert_polars_series(storage != 0 if dtype.ext_name() == "arrow.bool8" else storage)
    if dtype in (polars.Categorical, polars.Enum):
        return replace(StringColumn.from_arrow_stream(series.cast(polars.String)), is_categorical=True)
    if dtype == polars.Boolean:
        return NumericColumn(series.cast(polars.Float32).to_numpy(), ColumnType.BOOLEAN)

    def factorize_source() -> FactorizedColumn:
        return factorize_cells(series.to_list())

    if dtype.is_numeric():
        if not (dtype.is_decimal() or dtype in (polars.Int128, polars.UInt128) or series.has_nulls()):
            return convert_array_to_column(series.to_numpy())
        values = series.cast(polars.Float64).to_numpy()
        return NumericColumn(
            values, ColumnType.NUMBER, dtype.is_integer(), None if dtype.is_float() else factorize_source
        )
    if dtype in (polars.Date, polars.Datetime, polars.Duration):
        column = convert_array_to_column(series.to_numpy())
        assert isinstance(column, NumericColumn)
        return replace(column, factorize_source=factorize_source) if getattr(dtype, "time_zone", None) else column
    return factorize_source()

"""The schema: each column's name, type and categories, fixed at fit time. Later stages see only encoded tables."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import RawTable, is_sparse
from hornbeam.data.category_aliases import BOOLEAN_NUMBER_NAMES, CategoryAliases
from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import (
    MICROSECONDS_PER_DAY,
    FactorizedColumn,
    RawColumn,
    StringColumn,
    convert_array_to_column,
    get_category_names,
    to_factorized_column,
    to_numeric_column,
)
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.records import match_renamed_fields
from hornbeam.data.sparse import MAX_DENSIFIED_CELLS
from hornbeam.data.string_encoder import StringEncoder
from hornbeam.data.type_inference import infer_column_type, resolve_text_column
from hornbeam.exceptions import InputError, warn_unseen_categories
from hornbeam.runtime.threads import ThreadPool

MAX_ROWS = 1 << 30
MAX_COLUMNS = 1 << 24
MAX_CATEGORIES = 1 << 24  # codes must be exact in float32
MIN_CELLS_PER_THREAD = 100_000


@dataclass(frozen=True)
class Column:
    """The description of one input column."""

    name: str
    column_type: ColumnType
    categories: tuple[str, ...] = ()  # a category's code is its index; unseen categories get len(categories)
    # All values are multiples of it: 1 for integers and ordered categories, one day for dates without times, else 0.
    resolution: float = 0.0
    # The range of the training values. Only regressors record it.
    min_value: float = field(default=np.nan, compare=False)
    max_value: float = field(default=np.nan, compare=False)
    # Training categories that a model file left out, because the model treats them like unseen ones.
    omitted_category_count: int = 0
    has_legacy_names: bool = field(default=False, compare=False, kw_only=True)  # see `CategoryAliases`

    def __getstate__(self) -> dict[str, Any]:
        # Cached lookups are excluded: they hold raw pointers, or can be recomputed.
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @property
    def is_ordered(self) -> bool:
        """Whether the column has categories whose codes are their ranks in a declared order."""
        return bool(self.categories and self.resolution)

    @cached_property
    def code_by_category(self) -> dict[str, float]:
        """The code of each category name. The empty string, which is a missing value, maps to NaN."""
        return dict(zip((*self.categories, ""), (*range(len(self.categories)), np.nan), strict=True))

    @cached_property
    def _aliases(self) -> CategoryAliases:
        return CategoryAliases(self.categories, self.has_legacy_names)

    @cached_property
    def _string_encoder(self) -> tuple[StringEncoder, NDArray[np.float32]]:
        """The encoder of `categories`, and the lookup table that converts its codes to float32, with -1 as NaN."""
        return StringEncoder.from_categories(self.categories), np.array(
            [*range(len(self.categories)), np.nan], np.float32
        )

    def encode_raw_column(self, raw_column: RawColumn) -> tuple[NDArray[np.float32], bool]:
        """Return the result of `encode_factorized_column` for any `raw_column`.

        Arrow strings are looked up directly, unless one is unseen or in a different Unicode normal form.
        """
        if isinstance(raw_column, StringColumn):
            encoder, lookup = self._string_encoder
            if (codes := encoder.encode_chunks(raw_column.chunks)) is not None:
                return lookup.take(codes), False
        return self.encode_factorized_column(to_factorized_column(raw_column))

    def encode_factorized_column(
        self, factorized: FactorizedColumn, names: list[str] | None = None
    ) -> tuple[NDArray[np.float32], bool]:
        """Return the category code of each row of `factorized`, and whether any row may have an unseen category.

        `names` is the result of `get_category_names(factorized)`, if the caller already has it.
        """
        cached_values, lookup, has_unseen = vars(self).get("_last_lookup", (None, None, None))
        # Slices of a pandas data frame share their categories, so the lookup table can be reused.
        if cached_values is not factorized.unique_values:
            unseen_code = len(self.categories)
            codes = list(map(self.code_by_category.get, names or get_category_names(factorized), repeat(unseen_code)))
            if unseen_code in codes and not factorized.is_text:
                codes = self._resolve_aliases(codes, factorized)
            lookup = np.array([*codes, np.nan], np.float32)
            has_unseen = unseen_code in codes
            if not isinstance(factorized.unique_values, list):
                vars(self)["_last_lookup"] = factorized.unique_values, lookup, has_unseen
        return lookup.take(factorized.codes), has_unseen

    def _resolve_aliases(self, codes: list[float], factorized: FactorizedColumn) -> list[float]:
        """Return `codes`, those of the unique values of `factorized`, with each alias given its category's code."""
        unseen_code = len(self.categories)
        parses_text = self.has_legacy_names and factorized.is_untyped_text
        for index, cell in enumerate(factorized.unique_values):
            if codes[index] == unseen_code and (parses_text or not isinstance(cell, str)):
                codes[index] = unseen_code if (code := self._aliases.find_code(cell)) is None else code
        return codes


@dataclass(frozen=True)
class Schema:
    """The input columns of a model."""

    columns: tuple[Column, ...]
    has_column_names: bool  # if False, columns are matched by position
    # The training row count, then hashes of a sample of the training rows.
    fingerprint: NDArray[np.int32] = field(default_factory=lambda: np.zeros(2, np.int32), compare=False)
    fingerprint_checksum: int | None = field(default=None, compare=False)  # replaces the hashes in a model file

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def category_counts(self) -> NDArray[np.int64]:
        """The number of categories of each column; 0 for a column that is not categorical."""
        return np.array([len(column.categories) for column in self.columns], np.int64)

    @cached_property
    def ordered_columns(self) -> NDArray[np.intp]:
        """The indices of the ordered categorical columns."""
        return np.flatnonzero([column.is_ordered for column in self.columns])

    @cached_property
    def _categorical_column_count(self) -> int:
        return int(np.count_nonzero(self.category_counts))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether every column is a number or a boolean, so that a numeric matrix needs no encoding."""
        return all(column.column_type in (ColumnType.NUMBER, ColumnType.BOOLEAN) for column in self.columns)

    def encode_table(self, table: RawTable, estimator_name: str, thread_count: int = 1) -> EncodedTable:
        """Encode `table` for prediction, and warn about unseen categories. Error messages use `estimator_name`."""
        if table.with_index is not None and self._uses_index(table, table.with_index):
            table = table.with_index
        column_indices = self.find_column_indices(table, estimator_name)
        if table.matrix is not None and self.is_numeric:
            return EncodedTable.from_matrix(table.matrix)
        thread_count = max(
            1, min(thread_count, table.row_count * self._categorical_column_count // MIN_CELLS_PER_THREAD)
        )
        results = ThreadPool(thread_count).map(
            partial(_encode_column, table), list(zip(column_indices, self.columns, strict=True))
        )
        if unseen_counts := {name: count for name, (_, count) in zip(self.names, results, strict=True) if count}:
            warn_unseen_categories(unseen_counts)
        return EncodedTable.from_columns([values for values, _ in results], table.row_count)

    def add_omitted_categories(self, table: RawTable, estimator_name: str) -> Schema:
        """Return a schema in which each column with omitted categories also has all those of `table`.

        If they are as many as in training, they get the codes of a fit on `table`. Otherwise they are appended.
        """
        columns = list(self.columns)
        for index, table_index in enumerate(self.find_column_indices(table, estimator_name)):
            if (column := columns[index]).omitted_category_count:
                found = _infer_categories(column.name, to_factorized_column(table.read_column(table_index)), None)[0]
                categories = tuple(dict.fromkeys(column.categories + found.categories))
                is_complete = len(found.categories) == len(column.categories) + column.omitted_category_count
                is_complete &= len(found.categories) == len(categories)
                columns[index] = replace(column, categories=found.categories if is_complete else categories)
        return replace(self, columns=tuple(columns))

    def _uses_index(self, table: RawTable, with_index: RawTable) -> bool:
        """Return whether a column of the schema is in the pandas index that `table` leaves out of `with_index`."""
        if not self.has_column_names:
            return with_index.column_count == len(self.columns)
        return not set(with_index.names or ()).difference(table.names or ()).isdisjoint(self.names)

    def find_column_indices(self, table: RawTable, estimator_name: str) -> Collection[int]:
        """Return the index in `table` of each schema column, matching by name if possible, otherwise by position."""
        if table.names is not None and table.names != self.names:
            index_by_name = {name: index for index, name in enumerate(table.names)}
            missing_names = [name for name in self.names if name not in index_by_name]
            if not missing_names:
                _reject_duplicate_names(table.names, required_names=self.names)
                return [index_by_name[name] for name in self.names]
            if (indices := match_renamed_fields(table.names, self.names)) is not None:
                return indices
            if self.has_column_names and not are_positional_names(table.names):
                summary = ", ".join(map(repr, missing_names[:10])) + (" and more" if len(missing_names) > 10 else "")
                raise InputError(
                    f"The table is missing {'a column' if len(missing_names) == 1 else 'columns'} "
                    f"required by the model: {summary}."
                )
        if table.column_count != len(self.columns):
            raise InputError(
                f"X has {table.column_count} features, but {estimator_name} is expecting {len(self.columns)} "
                "features as input."
            )
        return range(table.column_count)


def _encode_column(table: RawTable, indexed_column: tuple[int, Column]) -> tuple[NDArray, int]:
    """Return the encoded values of one column of `table`, and the number of rows with an unseen category."""
    index, column = indexed_column
    try:
        raw_column = table.read_column(index)
        if column.column_type != ColumnType.CATEGORY:
            return to_numeric_column(raw_column, column.column_type).values, 0
        codes, may_have_unseen = column.encode_raw_column(raw_column)
    except InputError as error:
        raise _add_column_context(column.name, error) from None
    if not may_have_unseen or column.omitted_category_count:  # an omitted category cannot be told from an unseen one
        return codes, 0
    return codes, int(np.count_nonzero(codes == len(column.categories)))


def are_positional_names(names: list[str]) -> bool:
    """Return whether `names` is "0", "1", ..., the default column labels of pandas."""
    return bool(names) and all(name == str(index) for index, name in enumerate(names))


def infer_schema(
    table: RawTable, categorical_columns: Collection[int] = (), row_mask: NDArray[np.bool_] | None = None
) -> tuple[Schema, EncodedTable]:
    """Return the schema of the training `table`, and the table encoded with it.

    `categorical_columns` holds the indices of columns to treat as categorical, in addition to those that are by type.
    If `row_mask` is not None, only the rows that it selects contribute categories.
    """
    _validate_table_shape(table)
    names = table.names or [f"x{index}" for index in range(table.column_count)]
    _reject_duplicate_names(names, required_names=names)
    if table.matrix is not None and not categorical_columns:
        sample = to_numeric_column(convert_array_to_column(np.zeros(1, table.matrix.dtype)), ColumnType.NUMBER)
        should_densify = is_sparse(table.matrix) and table.row_count * table.column_count <= MAX_DENSIFIED_CELLS
        columns = [Column(name, sample.column_type, resolution=float(sample.is_integer)) for name in names]
        return Schema(tuple(columns), has_column_names=False), EncodedTable.from_matrix(
            table.matrix.toarray() if should_densify else table.matrix
        )

    columns, encoded_columns = [], []
    for index, name in enumerate(names):
        try:
            column, values = infer_column(name, table.read_column(index), index in categorical_columns, row_mask)
        except InputError as error:
            raise _add_column_context(name, error) from None
        columns.append(column)
        encoded_columns.append(values)
    return Schema(tuple(columns), table.names is not None), EncodedTable.from_columns(encoded_columns, table.row_count)


def infer_column(
    name: str, raw_column: RawColumn, is_categorical: bool, row_mask: NDArray[np.bool_] | None
) -> tuple[Column, NDArray]:
    """Return the description of `raw_column` from its rows in `row_mask`, and the encoded values of all rows."""
    column_type = ColumnType.CATEGORY if is_categorical else infer_column_type(raw_column)
    if column_type == ColumnType.CATEGORY:
        raw_column = to_factorized_column(raw_column)
        if not (is_categorical or raw_column.is_categorical):
            column_type, raw_column = resolve_text_column(raw_column, row_mask)
        if column_type == ColumnType.CATEGORY:
            return _infer_categories(name, raw_column, row_mask)
    return describe_numeric_column(name, raw_column, column_type)


def describe_numeric_column(name: str, raw_column: RawColumn, column_type: ColumnType) -> tuple[Column, NDArray]:
    """Return the description of `raw_column` as a number, boolean or date column, and its encoded values."""
    numeric_column = to_numeric_column(raw_column, column_type)
    values = numeric_column.values
    is_date_only = column_type == ColumnType.DATE and not (values % MICROSECONDS_PER_DAY > 0).any()
    resolution = MICROSECONDS_PER_DAY if is_date_only else float(numeric_column.is_integer)
    return Column(name, column_type, resolution=resolution), values


def add_column_ranges(schema: Schema, table: EncodedTable, row_mask: NDArray[np.bool_] | None) -> Schema:
    """Return `schema` with the range of each non-categorical column over the rows of `table` in `row_mask`."""
    arrays = [table.referents["data"]] if table.is_matrix or table.is_sparse else table.referents["data"]
    if row_mask is not None:
        arrays = [array[row_mask] for array in arrays]
    if table.is_sparse:
        minima, maxima = (
            reduction(axis=0).toarray().ravel().tolist() for reduction in (arrays[0].nanmin, arrays[0].nanmax)
        )
    else:
        minima, maxima = (
            np.hstack([ufunc.reduce(array, axis=0) for array in arrays]).tolist() for ufunc in (np.fmin, np.fmax)
        )
    columns = (
        column
        if column.column_type == ColumnType.CATEGORY
        else Column(column.name, column.column_type, (), column.resolution, min_value, max_value)
        for column, min_value, max_value in zip(schema.columns, minima, maxima, strict=True)
    )
    return replace(schema, columns=tuple(columns))


def _infer_categories(
    name: str, factorized: FactorizedColumn, row_mask: NDArray[np.bool_] | None
) -> tuple[Column, NDArray]:
    """Return a column with the categories that occur in the rows of `row_mask`, and the codes of all rows.

    An ordered column keeps all its declared categories, since the order locates those that have no rows.
    """
    is_present = np.full(len(factorized.unique_values) + 1, factorized.is_ordered)
    is_present[factorized.codes if row_mask is None else factorized.codes[row_mask]] = True
    names = get_category_names(factorized)
    categories = dict.fromkeys(compress(names, is_present.tolist()))
    categories.pop("", None)
    for boolean_name, number_name in BOOLEAN_NUMBER_NAMES.items():
        if boolean_name in categories and number_name in categories and boolean_name not in factorized.unique_values:
            del categories[boolean_name]  # False is an alias of 0, unlike the text "false"
    if len(categories) > MAX_CATEGORIES:
        raise InputError(f"found {len(categories):,} categories; the limit is {MAX_CATEGORIES:,}")
    sorted_names = tuple(categories) if factorized.is_ordered else sort_categories(categories)
    column = Column(name, ColumnType.CATEGORY, sorted_names, resolution=float(factorized.is_ordered))
    return column, column.encode_factorized_column(factorized, names)[0]


def sort_categories(categories: Collection[str]) -> tuple[str, ...]:
    """Sort `categories`, numerically if all are digit strings, so that row order cannot affect the model."""
    return tuple(sorted(sorted(categories), key=len) if all(map(str.isdigit, categories)) else sorted(categories))


def _add_column_context(column_name: str, error: InputError) -> InputError:
    return type(error)(f"Invalid column {column_name!r}: {error}.")


def _validate_table_shape(table: RawTable) -> None:
    shape = (table.row_count, table.column_count)
    if table.column_count == 0:
        raise InputError(f"The table has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if table.row_count > MAX_ROWS or table.column_count > MAX_COLUMNS:
        raise InputError(f"The table's shape is {shape}; the limits are {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns.")


def _reject_duplicate_names(names: list[str], required_names: list[str]) -> None:
    """Raise `InputError` if one of `required_names` occurs more than once in `names`."""
    if len(set(names)) < len(names):
        counts = Counter(names)
        if duplicates := [name for name in required_names if counts[name] > 1]:
            raise InputError(f"The table has more than one column named {duplicates[0]!r}.")

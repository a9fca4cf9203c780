"""SQL dialects: each engine's syntax for identifiers, literals and lookups, and its limits."""

import datetime
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hornbeam.exceptions import InputError
from hornbeam.export.sql.sqlite_dates import build_date_parser

# Terms per sum, or arguments per call. Engines limit both, and DuckDB plans a long sum slowly.
MAX_GROUP_SIZE = 32
ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SPECIAL_NUMBER_CLAUSES = "WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN '' THEN NULL"
# These convert 2026/3/1 or 2026년 3월 1일 to 2026-3-1, and add the seconds that DuckDB needs before a zone.
_ISO_DATE_REWRITES = (
    ("^([0-9]{4})[-/.년] ?([0-9]+)[-/.월] ?([0-9]+)[.일]?", r"\1-\2-\3"),
    ("([ T][0-9]+:[0-9]+)(Z|[+-])", r"\1:00\2"),
)


def _quote_text(text: str, quote: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot represent the NUL character in {text!r}. Remove it and refit.")
    return quote + text.replace(quote, quote * 2) + quote


class CategoryKeys(NamedTuple):
    """Expressions over a categorical column of any SQL type, by which its values are matched to categories."""

    missing_test: str
    text: str
    number: str  # NULL unless the value is a float or a decimal
    date: str  # in microseconds since the Unix epoch; NULL unless the value is a date or a timestamp


class Dialect:
    """Base class of the SQL dialects, with the syntax that most engines accept."""

    display_name: str
    optimization_fence = ""  # clause that stops the planner from inlining a stage's expressions at every use
    preamble = ""  # text before the query
    microseconds_template: str  # converts a timestamp to microseconds since the Unix epoch; SQLite has no such type
    normalization_description = "ignores the case of identifiers"  # what `normalize_identifier` reproduces
    compares_raw_values = False  # whether `CategoryKeys.text` is the stored value, neither cast nor normalized
    max_columns: float = math.inf  # per SELECT
    max_identifier_bytes: float = math.inf
    max_query_bytes: float = math.inf
    max_function, min_function = "greatest", "least"

    def quote_identifier(self, name: str) -> str:
        if not name:
            raise InputError(
                f"Table and column names must not be empty in {self.display_name}. Rename the table or column."
            )
        return _quote_text(name, '"')

    def normalize_identifier(self, name: str) -> object:
        """Return a key that is equal for names that the engine treats as the same identifier."""
        return name.translate(ASCII_LOWERCASE)

    def format_string(self, text: str) -> str:
        return _quote_text(text, "'")

    def format_double(self, value: float) -> str:
        """Return an expression that the engine evaluates to exactly `value`."""
        raise NotImplementedError

    def wrap_constant(self, constant: str, column: str) -> str:
        """Return `constant` in a form that is cheap to plan when `column` is compared with very many constants."""
        return constant

    def format_label(self, label: Any) -> str:
        """Return the class `label` as a literal of the corresponding SQL type."""
        if isinstance(label, bool | np.bool_):
            return "TRUE" if label else "FALSE"
        if isinstance(label, int | np.integer):
            return str(label)
        if isinstance(label, float | np.floating):
            return self.format_double(float(label))
        if isinstance(label, np.datetime64):
            label = label.astype("M8[D]" if label.dtype == "M8[D]" else "M8[us]").item()
        return self.format_date(label) if isinstance(label, datetime.date) else self.format_string(str(label))

    def format_date(self, date: datetime.date) -> str:
        if not isinstance(date, datetime.datetime):
            return f"DATE '{date}'"
        return f"TIMESTAMPTZ '{date}'" if date.tzinfo else f"TIMESTAMP '{date}'"

    def cast_to_double(self, value: str) -> str:
        """Return an expression for the number, boolean or text `value` as a double, or NULL if it is missing."""
        raise NotImplementedError

    def _parse_double(self, value: str) -> str:
        """Return an expression that converts the text of `value` to a double, which may be NaN."""
        text = f"CAST({value} AS TEXT)"
        return f"CASE lower({text}) {_SPECIAL_NUMBER_CLAUSES} ELSE CAST({text} AS float8) END"

    def cast_to_microseconds(self, value: str) -> str:
        """Return an expression for the date or timestamp `value` as a double, in microseconds since the Unix epoch."""
        raise NotImplementedError

    def _convert_date(self, value: str, *, text_test: str, aware_test: str) -> str:
        """Return the microseconds of `value`: a date, a timestamp, or text that starts with a year-first date."""
        template = self.microseconds_template
        text = f"nullif(trim(CAST({value} AS TEXT)), '')"
        iso_text = text
        for pattern, replacement in _ISO_DATE_REWRITES:
            iso_text = f"regexp_replace({iso_text}, {self.format_string(pattern)}, {self.format_string(replacement)})"
        has_zone = f"{text} ~ '.*:[0-9.]+ ?(Z|[+-][0-9]).*'"
        branches = [
            f"WHEN {text_test} AND {has_zone} THEN {template.format(f'CAST({iso_text} AS timestamptz)')}",
            f"WHEN {text_test} THEN {template.format(f'CAST({iso_text} AS timestamp)')}",
            f"WHEN {aware_test} THEN {template.format(f'CAST({value} AS timestamptz)')}",
            f"ELSE {template.format(f'CAST({value} AS timestamp)')}",
        ]
        return f"CASE {' '.join(branches)} END"

    def build_category_keys(self, reference: str) -> CategoryKeys:
        """Return the lookup keys of the categorical column whose qualified name is `reference`."""
        raise NotImplementedError

    def _build_missing_test(self, text: str, float_test: str) -> str:
        """Return a predicate that is true if the expression `text` is NULL, empty or the text of a float NaN."""
        return f"coalesce({text}, '') = '' OR {float_test} AND lower({text}) IN ('nan', '-nan')"

    def _build_date_key(self, text: str, cast_function: str, *, aware_test: str, naive_test: str) -> str:
        """Return `CategoryKeys.date` for the expression `text`, given type tests for dates with and without a zone."""
        aware_time = self.microseconds_template.format(f"{cast_function}({text} AS timestamptz)")
        naive_time = self.microseconds_template.format(f"{cast_function}({text} AS timestamp)")
        return f"CASE WHEN {aware_test} THEN {aware_time} WHEN {naive_test} THEN {naive_time} END"

    def build_membership_test(self, code: str, codes: Sequence[int]) -> str:
        """Return a predicate that is true if the expression `code` equals one of `codes`."""
        return f"{code} IN ({', '.join(map(str, codes))})"

    def build_bit_test(self, mask: int, code: str) -> str:
        """Return a predicate that is true if the bit of `mask` at the expression `code` is set."""
        return f"(CAST({mask} AS BIGINT) >> {code}) & 1 = 1"

    def build_array_lookup(self, entries: Sequence[int], index: str) -> str:
        """Return an expression for `entries[index]`, where `entries` are non-negative and `index` is zero-based."""
        raise NotImplementedError

    def build_code_lookup(self, key: str, code_by_literal: dict[str, int]) -> str:
        """Return an expression for the code of the literal that equals the expression `key`, or NULL if none does."""
        raise NotImplementedError

    def build_weighted_median(self, values: Sequence[str], weights: Sequence[float], half_weight: float) -> str:
        """Return an expression for the smallest of `values` whose cumulative weight reaches `half_weight`."""
        rows = ",\n".join(
            f"({value}, {self.format_double(weight)})" for value, weight in zip(values, weights, strict=True)
        )
        return (
            "(SELECT min(v) FROM (SELECT column1 AS v, sum(column2) OVER (ORDER BY column1) AS w"
            f" FROM (VALUES\n{rows}) AS members) AS ranked WHERE w >= {self.format_double(half_weight)})"
        )


class SQLite(Dialect):
    """The SQLite dialect. It has neither arrays nor a date type, so strings represent both."""

    display_name = "SQLite"
    optimization_fence = " LIMIT -1 OFFSET 0"
    compares_raw_values = True
    max_columns = 2000
    max_query_bytes = 1_000_000_000
    max_function, min_function = "max", "min"

    def format_double(self, value: float) -> str:
        if math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if 0 < abs(value) < 1e-290:  # SQLite parses these inexactly, but scaling by a power of two is exact
            return f"({value * 2.0**200:.16e} * {2.0**-200:.16e})"
        return f"{value:.1f}" if value.is_integer() and abs(value) < 1e14 else f"{value:.16e}"

    def wrap_constant(self, constant: str, column: str) -> str:
        # The planner compares each bare constant with all previous ones, which takes quadratic time.
        return f"coalesce({constant}, {column})"

    def format_date(self, date: datetime.date) -> str:
        return f"'{date}'"

    def cast_to_double(self, value: str) -> str:
        # CAST would convert the text of a NaN or an infinity to 0.
        clauses = " ".join(
            f"WHEN '{text}' THEN {'NULL' if text == 'nan' else self.format_double(float(text))}"
            for text in ("nan", "inf", "-inf", "infinity", "-infinity")
        )
        text_value = f"CASE lower({value}) {_SPECIAL_NUMBER_CLAUSES} {clauses} ELSE {value} END"
        return f"CAST(CASE typeof({value}) WHEN 'text' THEN {text_value} ELSE {value} END AS REAL)"

    def cast_to_microseconds(self, value: str) -> str:
        return build_date_parser(value)

    def build_category_keys(self, reference: str) -> CategoryKeys:
        return CategoryKeys(
            missing_test=f"coalesce(length({reference}), 0) = 0",
            text=f"+{reference} COLLATE BINARY",
            number=f"CASE WHEN typeof({reference}) = 'real' THEN {reference} END",
            date=self.cast_to_microseconds(reference),
        )

    def build_bit_test(self, mask: int, code: str) -> str:
        return f"({self.wrap_constant(str(mask), code)} >> {code}) & 1"

    def build_membership_test(self, code: str, codes: Sequence[int]) -> str:
        if len(codes) <= 2:
            return super().build_membership_test(code, codes)
        # A longer IN list would create a temporary table for each split.
        code_list = self.wrap_constant(f"',{','.join(map(str, codes))},'", code)
        return f"instr({code_list}, ',' || {code} || ',')"

    def build_array_lookup(self, entries: Sequence[int], index: str) -> str:
        width = len(str(max(entries)))
        digits = "".join(str(entry).zfill(width) for entry in entries)
        return f"CAST(substr(CAST('{digits}' AS BLOB), {index} * {width} + 1, {width}) AS INTEGER)"

    def build_code_lookup(self, key: str, code_by_literal: dict[str, int]) -> str:
        return f"CASE {key} {' '.join(f'WHEN {literal} THEN {code}' for literal, code in code_by_literal.items())} END"


class DuckDB(Dialect):
    """The DuckDB dialect. It uses list functions instead of joins, to preserve the row order."""

    display_name = "DuckDB"
    microseconds_template = "CAST(epoch_us({}) AS float8)"

    def format_double(self, value: float) -> str:
        return f"'{value}'::DOUBLE" if math.isinf(value) else f"{value:.16e}"

    def cast_to_double(self, value: str) -> str:
        # The direct cast of a wide decimal is not correctly rounded.
        text_test = f"typeof({value}) = 'VARCHAR' OR typeof({value}) LIKE 'DECIMAL%'"
        number = f"CASE WHEN {text_test} THEN {self._parse_double(value)} ELSE CAST({value} AS float8) END"
        return f"nullif({number}, 'NaN'::float8)"

    def cast_to_microseconds(self, value: str) -> str:
        text_test, aware_test = f"typeof({value}) = 'VARCHAR'", f"typeof({value}) = 'TIMESTAMP WITH TIME ZONE'"
        return self._convert_date(value, text_test=text_test, aware_test=aware_test)

    def build_category_keys(self, reference: str) -> CategoryKeys:
        text = f"CAST({reference} AS TEXT)"
        type_name = f"typeof({reference})"
        float_test = f"({type_name} IN ('DOUBLE', 'FLOAT') OR {type_name} LIKE 'DECIMAL%')"
        aware_test = f"{type_name} = 'TIMESTAMP WITH TIME ZONE'"
        naive_test = f"{type_name} = 'DATE' OR {type_name} LIKE 'TIMESTAMP%'"
        return CategoryKeys(
            missing_test=self._build_missing_test(text, float_test),
            text=f'nfc_normalize({text}) COLLATE "binary"',
            number=f"CASE WHEN {float_test} THEN TRY_CAST({reference} AS float8) END",
            date=self._build_date_key(text, "TRY_CAST", aware_test=aware_test, naive_test=naive_test),
        )

    def build_membership_test(self, code: str, codes: Sequence[int]) -> str:
        if len(codes) <= 2:
            return super().build_membership_test(code, codes)
        # A longer IN list is planned as a join, which may reorder the rows.
        return f"list_contains({self._format_list(codes)}, {code})"

    def build_array_lookup(self, entries: Sequence[int], index: str) -> str:
        return f"({self._format_list(entries)})[{index} + 1]"

    def build_code_lookup(self, key: str, code_by_literal: dict[str, int]) -> str:
        return self.build_array_lookup(
            list(code_by_literal.values()), f"nullif(list_position([{', '.join(code_by_literal)}], {key}), 0) - 1"
        )

    def build_weighted_median(self, values: Sequence[str], weights: Sequence[float], half_weight: float) -> str:
        # A subquery is also planned as a join, so use list functions.
        value_list = ",\n".join(values)
        weight_list = ", ".join(map(self.format_double, weights))
        cumulative_weight = (
            f"list_sum(list_transform(vs, lambda u, i: CASE WHEN u <= v THEN [{weight_list}][i] ELSE 0 END))"
        )
        median = f"list_min(list_filter(vs, lambda v: {cumulative_weight} >= {self.format_double(half_weight)}))"
        return f"list_transform([[\n{value_list}]], lambda vs: {median})[1]"

    def _format_list(self, entries: Sequence[int]) -> str:
        return f"'[{','.join(map(str, entries))}]'::INTEGER[]"


class Postgres(Dialect):
    """The PostgreSQL dialect. Quoted identifiers are case-sensitive, but are truncated to 63 bytes."""

    display_name = "PostgreSQL"
    microseconds_template = "CAST(round(extract(epoch FROM {}) * 1000000) AS float8)"
    optimization_fence = " OFFSET 0"
    preamble = "-- Run SET jit = off first: compiling this query can take far longer than running it.\n"
    normalization_description = "truncates identifiers to 63 bytes"
    max_columns = 1664
    max_identifier_bytes = 63
    max_query_bytes = (1 << 30) - 2

    def normalize_identifier(self, name: str) -> object:
        return name.encode()[: int(self.max_identifier_bytes)].decode(errors="ignore")

    def format_string(self, text: str) -> str:
        # An escape string (E'...') does not depend on the standard_conforming_strings setting.
        return "E" + super().format_string(text.replace("\\", "\\\\")) if "\\" in text else super().format_string(text)

    def format_double(self, value: float) -> str:
        return f"'{float(value)!r}'::float8"

    def cast_to_double(self, value: str) -> str:
        # A boolean has no direct cast, and that of the real 0.2 gives 0.20000000298, whereas clients receive "0.2".
        return f"nullif({self._parse_double(value)}, 'NaN'::float8)"

    def cast_to_microseconds(self, value: str) -> str:
        base_type = f"pg_typeof(coalesce({value}, NULL))"
        return self._convert_date(
            value,
            text_test=f"{base_type} IN ('text'::regtype, 'varchar'::regtype, 'bpchar'::regtype)",
            aware_test=f"{base_type} = 'timestamptz'::regtype",
        )

    def build_category_keys(self, reference: str) -> CategoryKeys:
        base_type = f"pg_typeof(coalesce({reference}, NULL))"  # coalesce resolves a domain to its base type
        # concat gives the text that clients receive. A cast would strip char(n) padding and add a netmask to inet.
        text = f"CASE {base_type} WHEN 'boolean'::regtype THEN CAST({reference} AS TEXT) ELSE concat({reference}) END"
        float_test = f"{base_type} IN ('float8'::regtype, 'real'::regtype, 'numeric'::regtype)"
        aware_test = f"{base_type} = 'timestamptz'::regtype"
        naive_test = f"{base_type} IN ('date'::regtype, 'timestamp'::regtype)"
        cast_text = f"CAST({reference} AS TEXT)"  # NULL for NULL, unlike concat
        return CategoryKeys(
            missing_test=self._build_missing_test(text, float_test),
            text=f'normalize({text}, NFC) COLLATE "C"',
            number=f"CASE WHEN {float_test} THEN CAST({cast_text} AS float8) END",
            date=self._build_date_key(cast_text, "CAST", aware_test=aware_test, naive_test=naive_test),
        )

    def build_array_lookup(self, entries: Sequence[int], index: str) -> str:
        return f"('{{{','.join(map(str, entries))}}}'::int[])[{index} + 1]"

    def build_code_lookup(self, key: str, code_by_literal: dict[str, int]) -> str:
        return self.build_array_lookup(
            list(code_by_literal.values()), f"array_position(ARRAY[{', '.join(code_by_literal)}], {key}) - 1"
        )


DIALECTS = {"sqlite": SQLite(), "duckdb": DuckDB(), "postgres": Postgres()}


def join_terms(terms: Sequence[str], separator: str, function: str = "") -> str:
    """Join `terms` with `separator`, nested in parenthesized groups of at most `MAX_GROUP_SIZE`.

    With `function`, such as "max", every group is a call to it. The operation must be associative.
    """
    while len(terms) > 1:
        groups = [terms[start : start + MAX_GROUP_SIZE] for start in range(0, len(terms), MAX_GROUP_SIZE)]
        terms = [f"{function}({separator.join(group)})" if len(group) > 1 else group[0] for group in groups]
    return terms[0]

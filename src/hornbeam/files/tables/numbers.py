"""Parsing of numbers with decimal commas, thousands separators, currency symbols and percent signs."""

import re

import polars as pl

_CURRENCY = r"[$€£¥₩￦원\\]"  # CP949 encodes the won sign as a backslash
# Deliberately permissive: it selects the cells to parse, and those that cause a note if parsing fails.
NUMBER_PATTERN = (
    rf"^[-+−(]?{_CURRENCY}?\s*[-(]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?(?:{_CURRENCY}|[%％])?[-)]?$|^{_CURRENCY}\s*-$"
)
_UNIT_SUFFIX_PATTERN = (
    r"^[-+−]?[\d.,' ]*\d ?([^\d\s.,:)+-][^\d\s]{0,11}(?:\d|/\d+[^\d\s]+)?)$"  # `12 kg`, `3m2`, `5 l/100km`
)
DECIMAL_POINT_PATTERN = r"\.(?:\d{0,2}|\d{4,})$|^-?(?:0|\d{4,})\."  # a point that cannot separate thousands
_MULTIPLIER_PATTERN = r"^(?:[kKMB]|[mb]n|mil.*ion|billion|[Ll]akhs?|[Cc]r(?:ores?)?)$|^[십백천만억조]"
_UNICODE_VARIANTS = list("０１２３４５６７８９．，－−’％￦원\\\u00a0\u202f\u2009")
_ASCII_EQUIVALENTS = list("0123456789.,--'%₩₩₩   ")


def parse_unformatted_numbers(text: pl.Series) -> pl.Series | None:
    """Parse cells such as `12` and `-1.5e3`, as integers if possible. Return None if any cell has another format."""
    head = text.head(100)  # enough to reject most non-numeric columns early
    for dtype in (pl.Int64, pl.Float64):
        if head.cast(dtype, strict=False).count() == head.count():
            numbers = text.cast(dtype, strict=False)
            if numbers.count() == text.count():
                return numbers
    return None


def cast_numbers(text: pl.Series) -> pl.Series:
    """Parse `text` as `parse_unformatted_numbers` does, with null for invalid cells."""
    numbers = parse_unformatted_numbers(text)
    return text.cast(pl.Float64, strict=False) if numbers is None else numbers


def parse_numbers(text: pl.Series, units: list[str] | None = None) -> dict[str, pl.Series]:
    """Parse `text` once per decimal mark, "." and ",". Cells that are invalid for a mark are null in its result."""
    units = find_units(text) if units is None else units
    text = text.str.replace_many(_UNICODE_VARIANTS, _ASCII_EQUIVALENTS)
    if units == ["%"]:
        text = text.str.replace(" ?%$", "e-2")  # 15% is 0.15, as in the spreadsheet that exported the file
    elif len(units) == 1:  # amounts in different units are not comparable
        unit = pl.escape_regex(units[0])
        text = text.str.replace(rf"^{unit}\s*-$", "0").str.replace(rf"\s*{unit}\s*", "")
    # Negative numbers in accounting format. Without a unit, "." or ",", `(1)` and `2-` are as likely to be labels.
    digits = r"\d.*" if units else r"\d.*[.,]\d+"
    text = text.str.replace(rf"^\(({digits})\)$|^({digits})-$", "-${1}${2}")
    return {".": _parse_with_marks(text, ".", ","), ",": _parse_with_marks(text, ",", ".")}


def find_units(text: pl.Series, allows_suffix: bool = False, known_unit: str | None = None) -> list[str]:
    """Return the currency and percent signs in `text`, and its suffixes such as `kg`.

    Suffixes count if there is a `known_unit`, or if `allows_suffix` and they cannot be typos or multipliers.
    """
    value_count = text.count()
    text = text.filter(text.cast(pl.Float64, strict=False).is_null()).str.replace_many(
        _UNICODE_VARIANTS, _ASCII_EQUIVALENTS
    )
    units = text.filter(text.str.contains(NUMBER_PATTERN)).str.extract(f"({_CURRENCY}|%)")
    suffixes = text.filter(~text.str.contains(NUMBER_PATTERN)).str.extract(_UNIT_SUFFIX_PATTERN).drop_nulls()
    min_count = value_count if suffixes.str.contains(_MULTIPLIER_PATTERN).any() else value_count / 2
    if known_unit or (allows_suffix and len(suffixes) >= min_count):
        units.append(suffixes)
    return sorted(units.drop_nulls().unique())


def find_cell_with_common_unit(text: pl.Series) -> str | None:
    """Return a cell of `text` if all are numbers with the same unit, such as `12 kg`."""
    if not all(re.match(_UNIT_SUFFIX_PATTERN, cell) for cell in text.head(3).to_list() if cell):
        return None
    units = text.drop_nulls().str.extract(_UNIT_SUFFIX_PATTERN)
    return str(text.min()) if units.n_unique() == 1 and not units.has_nulls() else None


def _parse_with_marks(text: pl.Series, decimal_mark: str, thousands_mark: str) -> pl.Series:
    """Parse `text`, accepting `thousands_mark`, a space or an apostrophe only between groups of three digits."""
    group_separator = f"[{thousands_mark} ']"
    grouped_pattern = rf"^[-+]?[1-9]\d{{0,2}}(?:{group_separator}\d{{3}})+(?:{re.escape(decimal_mark)}\d*)?(?:e-2)?$"
    is_valid = text.str.contains(grouped_pattern) | ~text.str.contains(group_separator)
    ungrouped = text.str.replace_all(group_separator, "")
    return cast_numbers(ungrouped.str.replace(decimal_mark, ".", literal=True).set(~is_valid, None))


def find_lossy_cell(text: pl.Series, numbers: pl.Series) -> str | None:
    """Return a cell of `text` that loses digits in `numbers`: it has a leading zero, or is too large an integer."""
    is_candidate = text.str.starts_with("0") & (text != "0" if numbers.dtype.is_integer() else numbers % 1 == 0)
    if is_candidate.any() and (cell := text.filter(is_candidate).str.extract(r"^(0[\d ]+)$").min()):
        return str(cell)
    if numbers.dtype.is_float() and (cell := text.filter(numbers.abs() >= 2.0**53).min()):
        return str(cell) if text.str.contains(r"^[-+]?\d+(?:\.0)?$").all() else None
    return None

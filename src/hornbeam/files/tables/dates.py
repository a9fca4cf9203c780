"""Parsing of dates and times in ISO, numeric, English, Korean and Chinese or Japanese formats."""

import re

import polars as pl

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    alias: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for alias in (name, name[:3], name[:4], str(number), f"{number:02}")
}
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = r"(?P<d>[0-9]{1,2})(?:st|nd|rd|th)?"
_SHORT_OR_LONG_YEAR = r"(?P<y>[0-9]{4}|[0-9]{2})"
_FIXED_ORDER_PATTERNS = (
    rf"(?P<y>[0-9]{{4}}) ?[-/.년年] ?(?P<m>[0-9]{{1,2}}|{_MONTH_NAME}) ?[-/.월月] ?(?P<d>[0-9]{{1,2}}) ?[.일日]?",
    r"(?P<y>[0-9]{2})년 ?(?P<m>[0-9]{1,2})월 ?(?P<d>[0-9]{1,2})일",
    rf"{_DAY}\.?[-/ ]?(?P<m>{_MONTH_NAME})\.?,?[-/ ]?{_SHORT_OR_LONG_YEAR}",
    rf"(?P<m>{_MONTH_NAME})\.?[-/ ]{_DAY},?[-/ ]{_SHORT_OR_LONG_YEAR}",
    r"(?P<y>(?:19|20)[0-9]{2})(?:[-/]|[년年] ?|\. )(?P<m>[0-9]{1,2})[.월月]?",  # a month is read as its first day
    rf"(?P<m>{_MONTH_NAME})\.?[-/ ](?P<y>[0-9]{{4}})",
)
# A two-digit year requires slashes or zero padding; otherwise the version number 1.2.10 would be a date.
_AMBIGUOUS_ORDER_PATTERNS = (
    r"(?P<a>[0-9]{1,2})[-/.] ?(?P<b>[0-9]{1,2})[-/.] ?(?P<c>[0-9]{4})\.?",
    r"(?P<a>[0-9]{1,2})/(?P<b>[0-9]{1,2})/(?P<c>[0-9]{2})",
    r"(?P<a>[0-9]{2})[-.](?P<b>[0-9]{2})[-.](?P<c>[0-9]{2})",
)
_WEEKDAY_PREFIX = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_WEEKDAY_SUFFIX = r"(?: ?\([월화수목금토일]\)| [월화수목금토일]요일)?"
_TIME = (
    r"(?:(?:t|,? +)(?:(?P<meridiem_prefix>오전|오후|am|pm) )?(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))?(?: ?(?P<meridiem_suffix>am|pm))?"
    r"(?: ?(?:z|utc|gmt|(?P<offset>[-+][0-9]{2}(?::?[0-9]{2})?)))?)?"
)
_ISO_REGEX = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:([ T])[0-9:.]{8,})?")
_CLOCK = (
    r"(?i:^(?:(?P<days>[0-9]+) days?,? )?(?:(?P<meridiem_prefix>오전|오후|am|pm) ?)?"
    r"(?P<hour>[0-9]{1,4}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?(?: ?(?P<meridiem_suffix>am|pm))?$)"
)
DURATION_PATTERN = re.sub(r"\?P<\w+>", "?:", _CLOCK)  # also matches a time of day
SERIAL_DATE_PATTERN = r"^[1-6][0-9]{4}(?:[.,][0-9]+)?$"  # a spreadsheet's day count, from 1927 to 2091
_UNIX_EPOCH_SERIAL = 25_569
_SECONDS_PER_DAY = 86_400
_FIELDS_BY_ORDER = {"day first": "dmy", "month first": "mdy", "year first": "ymd"}


def _build_cell_pattern(date_pattern: str) -> str:
    """Return an anchored pattern for `date_pattern` with an optional weekday and time."""
    return f"^{_WEEKDAY_PREFIX}(?:{date_pattern}){_WEEKDAY_SUFFIX}{_TIME}$"


_COMBINED_PATTERN = _build_cell_pattern("|".join(_FIXED_ORDER_PATTERNS + _AMBIGUOUS_ORDER_PATTERNS))
DATE_PATTERN = "(?i:" + re.sub(r"\?P<\w+>", "?:", _COMBINED_PATTERN) + ")"


def parse_iso_dates(text: pl.Series) -> pl.Series | None:
    """Parse `text` if all its cells have the ISO format of the first. Otherwise return None."""
    if not (match := _ISO_REGEX.fullmatch(text.first(ignore_nulls=True) or "")):  # type: ignore[arg-type]
        return None
    if match[1]:
        parsed = _downcast_to_date(text.str.to_datetime(f"%Y-%m-%d{match[1]}%H:%M:%S%.f", time_unit="us", strict=False))
    else:
        parsed = text.str.to_date("%Y-%m-%d", strict=False)
    # Polars would read 26-03-01 as a date in the year 26.
    return parsed if parsed.count() == text.count() and (parsed.dt.year() >= 100).all() else None


def parse_times(text: pl.Series, as_seconds: bool) -> pl.Series:
    """Parse `text` as times of day, or as seconds if `as_seconds` or a cell is a duration of 24 hours or more."""
    fields = text.str.extract_groups(_CLOCK).struct.unnest()
    days, minute, second = (pl.col(name).cast(pl.Float64).fill_null(0) for name in ("days", "minute", "second"))
    seconds = fields.select(days * _SECONDS_PER_DAY + _build_hour() * 3600 + minute * 60 + second).to_series()
    if as_seconds or fields["days"].count() or (seconds >= _SECONDS_PER_DAY).any():
        return seconds
    return (seconds * 1e9).round().cast(pl.Int64).cast(pl.Time)


def parse_dates(text: pl.Series) -> dict[str, pl.Series]:
    """Parse `text` once per order of day, month and year. Cells invalid for an order are null in its result."""
    lowercase = text.str.to_lowercase().str.replace_all(r"\s", " ")
    nulls = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True)
    parsed = dict.fromkeys(_FIELDS_BY_ORDER, nulls)
    for pattern in _FIXED_ORDER_PATTERNS + _AMBIGUOUS_ORDER_PATTERNS:
        if not lowercase.str.contains(_build_cell_pattern(pattern)).any():
            continue
        fields = lowercase.str.extract_groups(_build_cell_pattern(pattern)).struct.unnest()
        for order, field_names in _FIELDS_BY_ORDER.items():
            # A fixed-order pattern is evaluated for the first order only, and its result is reused for the others.
            if order == "day first" or pattern in _AMBIGUOUS_ORDER_PATTERNS:
                timestamps = _build_timestamps(fields.rename(dict(zip("abc", field_names, strict=True)), strict=False))
            parsed[order] = parsed[order].fill_null(timestamps)
    return {order: _downcast_to_date(timestamps) for order, timestamps in parsed.items()}


def format_numeric_dates(text: pl.Series) -> pl.Series:
    """Rewrite 20260304, 202603, 2026.03 and the serial date 46085 as ISO dates."""
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3").str.replace(r"^(\d{4})\.?(\d\d)$", "$1-$2")
    is_serial = text.str.contains(SERIAL_DATE_PATTERN).fill_null(False)
    days = text.set(~is_serial, None).str.replace(",", ".", literal=True).cast(pl.Float64)
    seconds = ((days - _UNIX_EPOCH_SERIAL) * _SECONDS_PER_DAY).round().cast(pl.Int64)
    return (seconds * 1000).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%d %H:%M:%S").zip_with(is_serial, text)


def _build_hour() -> pl.Expr:
    hour, meridiem = pl.col("hour").cast(pl.Int32), pl.coalesce("meridiem_prefix", "meridiem_suffix").str.to_lowercase()
    return pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * meridiem.is_in(["pm", "오후"]))


def _build_timestamps(fields: pl.DataFrame) -> pl.Series:
    """Build naive UTC timestamps from the captured groups in `fields`. Invalid dates become null."""
    year = pl.col("y").cast(pl.Int32)
    century = pl.when(pl.col("y").str.len_bytes() > 2).then(0).when(year < 69).then(2000).otherwise(1900)  # as in POSIX
    iso_text = pl.format(
        "{}-{}-{} {}:{}:{}{}",
        year + century,
        pl.col("m").replace_strict(_MONTH_NUMBERS, default=None),
        pl.col("d") if "d" in fields else pl.lit(1),
        _build_hour().fill_null(0),
        pl.col("minute").fill_null("00"),
        pl.col("second").fill_null("00"),
        pl.col("offset").fill_null("+00"),
    )
    timestamps = iso_text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", strict=False)
    return fields.select(timestamps.dt.replace_time_zone(None)).to_series()


def _downcast_to_date(timestamps: pl.Series) -> pl.Series:
    """Cast `timestamps` to dates if all of them are at midnight."""
    dates = timestamps.cast(pl.Date)
    return dates if dates.cast(timestamps.dtype).equals(timestamps) else timestamps

"""A parser of ISO 8601 and other year-first dates, as a SQLite expression.

SQLite's date functions round to milliseconds, and return NULL for the UTC offsets +09 and +0900 and the basic format.
"""


def build_date_parser(value: str) -> str:
    """Return an expression for the date text `value` in microseconds since the Unix epoch, or NULL if it is invalid."""
    is_natively_supported = (
        f"typeof({value}) != 'text' OR {value} GLOB '????-??-??' OR {value} GLOB '????-??-??[ T]??:??:??'"
    )
    date_length = "CASE substr(iso, 5, 1) WHEN '-' THEN 10 ELSE 8 END"
    # Convert to the basic format, in which every field has a fixed position: YYYYMMDD and hhmmss.ffffff+hhmmss.
    basic_format = (
        f"SELECT replace(substr(iso, 1, {date_length}), '-', '') AS ymd,"
        f" replace(replace(substr(iso, {date_length} + 2), ':', ''), ',', '.') AS suffix"
        f" FROM ({_select_iso_text(value)})"
    )
    zone = "ltrim(suffix, '0123456789.')"
    fields = (
        f"SELECT ymd, substr(suffix, 1, length(suffix) - length({zone})) AS hms, upper(trim({zone})) AS zone"
        f" FROM ({basic_format} LIMIT -1 OFFSET 0) LIMIT -1 OFFSET 0"
    )
    midnight = "strftime('%s', substr(ymd, 1, 4) || '-' || substr(ymd, 5, 2) || '-' || substr(ymd, 7, 2))"
    sign = "CASE WHEN zone IN ('', 'Z', 'UTC') THEN 0 WHEN zone GLOB '[+-][0-9][0-9]*' THEN substr(zone, 1, 1) || 1 END"
    seconds = f"{midnight} + {_build_seconds('hms', 1)} - {sign} * {_build_seconds('zone', 2)}"
    return (
        f"CAST(CASE WHEN {is_natively_supported} THEN strftime('%s', {value}) * 1000000"
        f" ELSE (SELECT ({seconds}) * 1000000 + substr(substr(hms, 8) || '000000', 1, 6) FROM ({fields})) END AS REAL)"
    )


def _select_iso_text(value: str) -> str:
    """Return a query for `value` as `iso`, with a date such as 2026/3/1 or 2026년 3월 1일 rewritten as 2026-03-01."""
    text, digits = f"trim({value})", "'0123456789'"
    from_month = f"ltrim(substr({text}, 5), '-/.년 ')"
    from_day = f"ltrim(ltrim({from_month}, {digits}), '-/.월 ')"
    clock = f"ltrim(ltrim({from_day}, {digits}), '.일 T')"
    date = f"printf('%.4s-%02d-%02d ', {text}, {from_month}, {from_day})"
    return (
        f"SELECT CASE WHEN {text} GLOB '????[/.년-]*' THEN {date} || iif({clock} GLOB '?:*', '0', '') || {clock}"
        f" ELSE {text} END AS iso LIMIT -1 OFFSET 0"
    )


def _build_seconds(text: str, start: int) -> str:
    """Return an expression for the seconds in hh[mm[ss]], at the 1-based index `start` of the expression `text`."""
    return f"(substr({text}, {start}, 2) * 3600 + substr({text}, {start + 2}, 2) * 60 + substr({text}, {start + 4}, 2))"

"""Writers for CSV, TSV, Parquet, xlsx and JSON Lines."""

import codecs
import gzip
import io
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import polars as pl
import polars.selectors as cs

from hornbeam.exceptions import InputError
from hornbeam.files.atomic import replace_atomically
from hornbeam.files.tables.source import JSON_LINES_EXTENSIONS, get_format_extension, mark_last

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS = 2**20 - 1, 2**14  # the header takes one row
_EXCEL_FORMATS: dict[object, str] = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Time: "hh:mm:ss",
    pl.Duration: "[h]:mm:ss",
}
_GZIP_LEVEL = 6  # the gzip command's default; Python's default of 9 is much slower and barely smaller
_FORMULA_PREFIX_PATTERN = r"^(?:\s*[-+=@＝＋－＠]|[\t\r])"
_SIGN_OR_SIGNED_NUMBER_PATTERN = r"^[-+](?:(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)?$"


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write a table as CSV, TSV, Parquet, xlsx or JSON Lines.

    Text is UTF-8, and an existing file is replaced atomically. In CSV and TSV, a cell or column name that a
    spreadsheet would evaluate as a formula is prefixed with an apostrophe. A `.csv` file with non-ASCII text starts
    with a byte order mark, without which Excel assumes a legacy encoding.

    Parameters
    ----------
    frame : polars.DataFrame
        The table to write.
    path : str, path-like or None
        The output file. Its extension selects the format: `.csv`, `.tsv`, `.parquet`, `.xlsx` or `.jsonl`, with
        an optional `.gz` for compression. `.txt` or no extension selects CSV. None writes CSV to standard output.

    Raises
    ------
    InputError
        If the extension is not supported, the format cannot store a column, or `path` cannot be opened.
    """
    write_batches([frame], path)


def write_batches(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Stream consecutive `frames` with the same columns to `path`, as in `write_table`."""
    if path is None:
        sys.stdout.flush()
        _write_delimited(frames, sys.stdout.buffer, ",")  # the binary stream keeps the text UTF-8 in any locale
        sys.stdout.buffer.flush()
        return
    path = Path(path)
    extension = get_format_extension(path)
    if extension not in (*_SEPARATORS, *JSON_LINES_EXTENSIONS, ".parquet", ".xlsx"):
        raise InputError(f"Cannot write a table as {extension}; expected .csv, .tsv, .parquet, .xlsx or .jsonl.")
    with (
        replace_atomically(path) as file,
        gzip.GzipFile("", "wb", _GZIP_LEVEL, file) if path.suffix.lower() == ".gz" else nullcontext(file) as output,
    ):
        stream = cast(IO[bytes], output)
        if extension == ".parquet":
            # Temporary files go in the output directory, because the system's temporary directory may be in memory.
            _write_parquet(frames, stream, None if path.exists() and not path.is_file() else path.resolve().parent)
        elif extension == ".xlsx":
            stream.write(_build_workbook(frames))
        elif extension in JSON_LINES_EXTENSIONS:
            for frame in frames:
                _reject_unsupported_columns(frame, cs.binary(), "JSON Lines")
                stream.write(_write_to_buffer(frame.write_ndjson))
        else:
            _write_delimited(frames, stream, _SEPARATORS[extension], marks_encoding=path.suffix.lower() == ".csv")


def _write_delimited(
    frames: Iterable[pl.DataFrame], stream: IO[bytes], separator: str, marks_encoding: bool = False
) -> None:
    for frame_index, frame in enumerate(frames):
        _reject_unsupported_columns(frame, cs.nested() | cs.binary() | cs.duration(), "CSV or TSV")
        content = _write_to_buffer(
            _escape_formulas(frame).write_csv, separator=separator, include_header=not frame_index
        )
        stream.write(
            codecs.BOM_UTF8 + content if marks_encoding and not (frame_index or content.isascii()) else content
        )


def _build_workbook(frames: Iterable[pl.DataFrame]) -> bytes:
    """Return an xlsx workbook with one sheet, in which every string is stored as text."""
    import xlsxwriter

    batches = []
    for frame in frames:
        _reject_unsupported_columns(frame, cs.nested() | cs.binary(), "xlsx")
        batches.append(frame)
        if sum(map(len, batches)) > _MAX_SHEET_ROWS or frame.width > _MAX_SHEET_COLUMNS:
            raise InputError(
                f"An xlsx sheet holds {_MAX_SHEET_ROWS:,} rows and {_MAX_SHEET_COLUMNS:,} columns; write CSV."
            )
    table = pl.concat(batches, how="vertical_relaxed")
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(buffer := io.BytesIO(), options) as workbook:
        sheet = workbook.add_worksheet()
        formats = [
            workbook.add_format({"num_format": _EXCEL_FORMATS.get(dtype.base_type(), "General")})
            for dtype in table.dtypes
        ]
        for row_index, row in enumerate(chain([table.columns], table.iter_rows())):
            for index, value in enumerate(row):
                is_text = isinstance(value, str) or (isinstance(value, int) and abs(value) >= 10**15)  # Excel rounds
                write = sheet.write_string if is_text else sheet.write
                if value is not None and write(row_index, index, str(value) if is_text else value, formats[index]):
                    raise InputError(
                        f"Column {table.columns[index]!r} has text too long for xlsx; write CSV or Parquet."
                    )
    return buffer.getvalue()


def _write_to_buffer(write: Callable[..., object], **options: object) -> bytes:
    """Return the bytes that the Polars method `write` produces.

    When Polars writes to a file directly, it reports a closed pipe or a full disk as a Polars error, not as OSError.
    """
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def _reject_unsupported_columns(frame: pl.DataFrame, unsupported: cs.Selector, format_name: str) -> None:
    if schema := frame.select(unsupported).schema:
        name, dtype = next(iter(schema.items()))
        raise InputError(
            f"Column {name!r} has dtype {dtype.base_type()}, which {format_name} cannot store; write Parquet."
        )


def _write_parquet(frames: Iterable[pl.DataFrame], stream: IO[bytes], temporary_root: Path | None) -> None:
    """Write `frames` as one Parquet file.

    Polars cannot append to Parquet, so multiple frames go to temporary files under `temporary_root`, which are then
    concatenated in a streaming query.
    """
    with ExitStack() as stack:
        chunk_paths: list[Path] = []
        for frame, is_last in mark_last(frames):
            content = _write_to_buffer(frame.write_parquet)
            if is_last and not chunk_paths:
                stream.write(content)
                return
            if not chunk_paths:
                directory = Path(stack.enter_context(TemporaryDirectory(prefix=".hornbeam-", dir=temporary_root)))
            chunk_paths.append(directory / f"{len(chunk_paths)}.parquet")
            chunk_paths[-1].write_bytes(content)
        try:
            pl.scan_parquet(chunk_paths, glob=False).sink_parquet(stream)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error).partition("\n")[0]) from None


def _escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to the cells and column names that a spreadsheet would evaluate as formulas."""
    names = pl.DataFrame({"name": frame.columns}, schema={"name": pl.String}).select(_escape_text(pl.col("name")))
    text = (cs.string() | cs.categorical() | cs.enum()).cast(pl.String)
    escaped = frame.with_columns(_escape_text(text).name.keep())
    escaped.columns = names.to_series().to_list()
    return escaped


def _escape_text(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(_FORMULA_PREFIX_PATTERN) & ~text.str.contains(_SIGN_OR_SIGNED_NUMBER_PATTERN)
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)

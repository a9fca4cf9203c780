"""Chunked file reading: decompression, and transcoding to UTF-8."""

import codecs
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, cast

from hornbeam.exceptions import InputError

MAX_DECOMPRESSED_BYTES = 4 * 2**30
JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
ZIP_MAGIC = b"PK\x03\x04"
ENCODING_HINT = "pass encoding (--encoding), such as utf-8, cp949 or cp1252"
_ARCHIVE_ERRORS = (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, RuntimeError, zlib.error)
# Tables contain little prose, so without this restriction chardet detects Windows-1252 as Big5 or a Mac code page.
_CANDIDATE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp949", "cp1252")
_NON_LETTERS_TO_SPACES = bytes(byte if byte > 127 or chr(byte).isalpha() else 32 for byte in range(256))
_SAMPLE_BYTES = 2**16
_TYPICAL_COMPRESSION_RATIO = 20  # tables rarely exceed it


def get_format_extension(path: Path) -> str:
    """Return the lowercase extension of `path`, ignoring `.gz`: `.csv` for `Data.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_chunks(path: Path, chunk_bytes: int | None) -> Iterator[bytes]:
    """Yield the decompressed content of `path` in chunks of about `chunk_bytes`, or in one chunk if it is None."""
    with path.open("rb") as file:
        stream: IO[bytes] = file
        is_gzipped = file.peek().startswith(b"\x1f\x8b")
        with translate_parser_errors("gzip" if is_gzipped else "an xlsx or zip archive", *_ARCHIVE_ERRORS):
            if is_gzipped:
                stream = cast(IO[bytes], gzip.GzipFile(fileobj=file) if chunk_bytes else _decompress_gzip(file.read()))
            elif file.peek().startswith(ZIP_MAGIC):
                stream = _open_zip_member(file if file.seekable() else io.BytesIO(file.read()), chunk_bytes is None)
            elif not chunk_bytes and file.seekable():
                stream = cast(IO[bytes], file.raw)  # the buffered reader would copy the content once more
                stream.seek(0)
            yield from _read_stream_chunks(stream, chunk_bytes) if chunk_bytes else [stream.read()]


def _decompress_gzip(content: bytes) -> io.BytesIO:
    with gzip.open(io.BytesIO(content)) as stream:
        content = stream.read(min(_TYPICAL_COMPRESSION_RATIO * len(content), MAX_DECOMPRESSED_BYTES))
        # Seeking measures the remainder without storing it, so rejecting a file takes little memory.
        check_decompressed_size(stream.seek(MAX_DECOMPRESSED_BYTES + 1))
        stream.seek(len(content))
        return io.BytesIO(content + stream.read())


def _open_zip_member(file: IO[bytes], is_read_whole: bool) -> IO[bytes]:
    """Return the only file in the zip archive `file`, or `file` itself if it is a workbook."""
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name]
    is_workbook = "[Content_Types].xml" in names or "mimetype" in names
    if is_workbook or is_read_whole:
        check_decompressed_size(sum(member.file_size for member in archive.infolist()))
    if is_workbook:
        file.seek(0)
        return file
    if len(names) != 1:
        raise InputError(f"The zip archive contains {len(names):,} files; extract the one with the table.")
    return archive.open(names[0])


def _read_stream_chunks(stream: IO[bytes], chunk_bytes: int) -> Iterator[bytes]:
    while chunk := stream.read(chunk_bytes):
        # Extend the chunk to a line end, because a partial character misleads encoding detection. The exception is
        # UTF-16, recognized by its zero bytes, where the line feed byte is itself a partial character.
        yield chunk if b"\0" in chunk else chunk + stream.readline(chunk_bytes)


def mark_last[Item](items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
    """Yield `(item, is_last)` for each of `items`, which must not contain None."""
    for item, next_item in pairwise(chain(items, [None])):
        yield cast(Item, item), next_item is None


def check_decompressed_size(byte_count: int) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"The decompressed file exceeds the limit of {MAX_DECOMPRESSED_BYTES / 2**30:g} GiB; "
            "split it, or save it as uncompressed CSV."
        )


@contextmanager
def translate_parser_errors(format_name: str, *error_types: type[BaseException]) -> Iterator[None]:
    """Re-raise `error_types` from the parser of `format_name` as a one-line InputError."""
    try:
        yield
    except error_types as error:
        cause = str(error).partition("\n")[0][:120]
        raise InputError(f"The file is corrupt or is not {format_name} ({cause}); save or copy it again.") from None


def transcode_chunks(chunks: Iterable[bytes], encoding: str | None, notes: list[str]) -> Iterator[bytes]:
    """Yield `chunks` as UTF-8 without a byte order mark. UTF-8 input is left for the parser to validate."""
    decoder = _create_decoder(encoding) if encoding else None
    line_count = 0
    for chunk_index, (chunk, is_last) in enumerate(mark_last(chunks)):
        if not encoding and (sample := _sample_non_ascii_text(chunk)):
            encoding = _detect_encoding(sample, notes)
            decoder = None if encoding.lower().startswith("utf-8") else _create_decoder(encoding)
        try:
            content = decoder.decode(chunk, is_last).encode() if decoder else chunk
        except UnicodeError as error:
            line_number = line_count + chunk.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(f"Line {line_number} is not {encoding} text; {ENCODING_HINT}.") from None
        yield content if chunk_index else content.removeprefix(codecs.BOM_UTF8)
        line_count += 0 if is_last else content.count(b"\n")


def _sample_non_ascii_text(content: bytes) -> bytes:
    """Return the first distinct non-ASCII words of `content`. Digits and repetition mislead chardet's statistics."""
    if b"\0" in content[:_SAMPLE_BYTES]:
        return content[:_SAMPLE_BYTES]
    stream = io.BytesIO(b"" if content.isascii() else content)
    blocks = (block for block in _read_stream_chunks(stream, _SAMPLE_BYTES) if not block.isascii())
    words = b"".join(islice(blocks, 2)).translate(_NON_LETTERS_TO_SPACES).split()
    return b" ".join(word for word in dict.fromkeys(words) if not word.isascii())


def _detect_encoding(sample: bytes, notes: list[str]) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=_CANDIDATE_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"The file is not text, Parquet or a workbook; if it is text, {ENCODING_HINT}.")
    if not encoding.lower().startswith(("utf-8", "ascii")):
        notes.append(f"The file is not UTF-8 and was read as {encoding}; to override, pass encoding (--encoding).")
    return encoding


def _create_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # rejects non-text codecs, such as hex
        return codecs.getincrementaldecoder(encoding)()
    except LookupError, UnicodeError:
        raise InputError(f"Unknown encoding {encoding!r}; {ENCODING_HINT}.") from None


def find_last_line_end(content: bytes) -> int:
    """Return the end offset of the last complete line. A trailing carriage return may precede a line feed."""
    return content.rfind(b"\n") + 1 or content.rfind(b"\r", 0, -1) + 1


def align_to_rows(chunks: Iterable[bytes], find_end: Callable[[bytes], int] = find_last_line_end) -> Iterator[bytes]:
    """Re-chunk `chunks` so that every chunk ends at the row boundary that `find_end` returns."""
    buffer = b""
    for chunk, is_last in mark_last(chunks):
        buffer += chunk
        if end := len(buffer) if is_last else find_end(buffer):
            rows, buffer = buffer[:end], buffer[end:]
            yield rows

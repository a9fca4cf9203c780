"""Reading and writing of `.hbm` files: a header, a JSON description and raw arrays. See docs/model-file.md."""

import json
import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32  # zlib.crc32 would take longer than the rest of loading

from hornbeam.exceptions import InputError
from hornbeam.files.atomic import replace_atomically
from hornbeam.files.model_checks import check_model
from hornbeam.files.model_format import VERSION, deserialize_model, serialize_model
from hornbeam.files.scalar_format import SCALAR_TAGS, decode_scalar, encode_scalar
from hornbeam.model.model import Model

MAGIC, ALIGNMENT = b"HORNBEAM", 8
MAX_DIMENSIONS, MAX_STRING_ARRAY_CHARACTERS = 8, 1 << 26
_DTYPES = frozenset(np.dtype(code).newbyteorder("<").str for code in "?bBhHiIqQefdg")
_HEADER = struct.Struct("<8sIIQQ")  # magic, version, CRC-32 of the rest, size of the JSON, size of the arrays


class UnstorableValueError(InputError):
    """Raised for a class label or parameter of a type that the file has no encoding for."""


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path`, replacing an existing file atomically."""
    array_buffers: list[Any] = []
    description = _encode_value(serialize_model(model), array_buffers)
    json_bytes = json.dumps(description, separators=(",", ":")).encode()
    json_bytes += b" " * (-len(json_bytes) % ALIGNMENT)
    checksum = crc32(json_bytes)
    for buffer in array_buffers:
        checksum = crc32(buffer, checksum)
    with replace_atomically(path) as file:
        file.write(_HEADER.pack(MAGIC, VERSION, checksum, len(json_bytes), sum(map(len, array_buffers))))
        file.writelines([json_bytes, *array_buffers])


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read and validate the model in `path`. Raise InputError if the file is unreadable or invalid."""
    try:
        with Path(path).open("rb") as file:
            checksum, json_size, array_size = _read_header(file, path)
            json_bytes = file.read(json_size)
            array_bytes = np.empty(array_size, np.uint8)
            file.readinto(array_bytes.data)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    _require_intact(crc32(array_bytes.data, crc32(json_bytes)) == checksum, path)
    return _decode_model(json_bytes, array_bytes, path)


def _require_intact(is_intact: bool, path: str | os.PathLike[str]) -> None:
    if not is_intact:
        raise InputError(f"Invalid model file '{path}': the file is corrupt (checksum mismatch).")


def _decode_model(json_bytes: bytes, array_bytes: NDArray[np.uint8], path: str | os.PathLike[str]) -> Model:
    """Build and validate a model from the two sections of a file. Its numeric arrays are views of `array_bytes`."""
    try:
        model = deserialize_model(_decode_value(json.loads(json_bytes), array_bytes))
        check_model(model)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"Invalid model file '{path}': {error}.") from None
    return model


def _read_header(file: BinaryIO, path: str | os.PathLike[str]) -> tuple[int, int, int]:
    """Validate the header of `file`, and return the checksum and the sizes in bytes of the JSON and the arrays."""
    header = file.read(_HEADER.size)
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise InputError(f"{path} is not a Hornbeam model file.")
    if len(header) < _HEADER.size:
        raise InputError(
            f"Invalid model file '{path}': truncated to {len(header)} bytes; expected at least {_HEADER.size}."
        )
    _, version, checksum, json_size, array_size = _HEADER.unpack(header)
    if version > VERSION:
        raise InputError(
            f"Model file '{path}' has format {version}, from a newer Hornbeam; this version reads up to {VERSION}."
        )
    file_size = os.fstat(file.fileno()).st_size
    expected_size = _HEADER.size + json_size + array_size
    if file_size != expected_size:
        raise InputError(
            f"Invalid model file '{path}': truncated or corrupt, with {file_size:,} bytes; expected {expected_size:,}."
        )
    _require_intact(version > 0, path)
    return checksum, json_size, array_size


def _encode_value(value: Any, array_buffers: list[Any]) -> Any:
    """Return a JSON-serializable form of `value`, appending the bytes of its numeric arrays to `array_buffers`.

    A type that JSON lacks becomes an object with a single key, which is its type tag.
    """
    if isinstance(value, np.generic) and value.dtype.kind not in "Mm":
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_encode_value(item, array_buffers) for item in value]
    if isinstance(value, Mapping):
        return {"pairs": _encode_value(list(value.items()), array_buffers)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode_value(value.get_state(), array_buffers)}
    if (tagged := encode_scalar(value)) is not None:
        return tagged
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        offset = sum(map(len, array_buffers))
        array_buffers += [array.reshape(-1).view(np.uint8), bytes(-array.nbytes % ALIGNMENT)]
        return {"array": [array.dtype.str, array.shape, offset]}
    if array.ndim and array.dtype.kind in "Mm":
        return {"times": [array.dtype.str, array.view(np.int64).tolist()]}
    # A tuple in an array of objects would be read back as another dimension.
    unstorable = [value] if array.ndim == 0 else [item for item in array.flat if isinstance(item, list | tuple)]
    if unstorable:
        raise UnstorableValueError(
            f"A model file cannot store {unstorable[0]!r}, of type {type(unstorable[0]).__name__}: classes and "
            "parameters must be strings, numbers, booleans, bytes, dates, times, durations or UUIDs."
        )
    return {"texts" if array.dtype.kind == "U" else "objects": _encode_value(array.tolist(), array_buffers)}


def _decode_value(value: Any, array_bytes: NDArray[np.uint8]) -> Any:
    """Invert `_encode_value`, validating each tagged object. Numeric arrays are views of `array_bytes`."""
    if isinstance(value, list):
        return [_decode_value(item, array_bytes) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in ("texts", "objects"):
        return _decode_inline_array(content, tag)
    if tag in SCALAR_TAGS:
        return decode_scalar(tag, content)
    content = _decode_value(content, array_bytes)
    if tag == "array":
        dtype, shape, offset = content
        # Each dimension is bounded separately, because an empty array fits in any file whatever its other dimensions.
        has_valid_shape = len(shape) <= MAX_DIMENSIONS and all(0 <= length <= len(array_bytes) for length in shape)
        if dtype not in _DTYPES or offset % ALIGNMENT or not has_valid_shape:
            raise ValueError(
                "an array has an invalid dtype, shape or offset; expected a little-endian numeric dtype, "
                f"at most {MAX_DIMENSIONS} dimensions that fit the file, and an offset divisible by {ALIGNMENT}"
            )
        return np.frombuffer(array_bytes.data, dtype, math.prod(shape), offset).reshape(shape)
    if tag == "random_state":
        generator = np.random.RandomState()
        if not 0 <= content[2] <= len(content[1]):
            raise ValueError("a random_state has a position out of range; expected an index into its key array")
        generator.set_state(tuple(content))
        return generator
    if tag == "pairs":
        return {tuple(key) if isinstance(key, list) else key: item for key, item in content}
    raise ValueError("a JSON object has an unknown key; expected pairs, array, texts, objects or another type tag")


def _decode_inline_array(content: Any, tag: str) -> NDArray:
    """Decode an array that is stored in the JSON, as strings if `tag` is "texts" and otherwise as objects."""
    elements = np.array(content, object)
    if elements.ndim == 0 or not all(
        element is None or isinstance(element, str | int | float | dict) for element in elements.flat
    ):
        raise ValueError(f"an array of {tag} is invalid; expected a list of strings, numbers or nulls")
    if tag == "objects":
        for index, element in np.ndenumerate(elements):
            if isinstance(element, dict):
                ((element_tag, element_content),) = element.items()
                elements[index] = decode_scalar(element_tag, element_content)
        return elements
    # NumPy pads every string to the longest one, so a small file could allocate gigabytes.
    if elements.size * max(map(len, elements.flat), default=0) > MAX_STRING_ARRAY_CHARACTERS:
        raise ValueError(
            f"an array of texts is too large; expected at most {MAX_STRING_ARRAY_CHARACTERS:,} characters after padding"
        )
    return elements.astype(str)

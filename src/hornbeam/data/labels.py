"""Class labels, which keep the user's own values, and the matching of other labels to them."""

import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.columns import normalize_unicode, to_category_name, to_datetime64
from hornbeam.exceptions import InputError

_NANOSECONDS_PER_MICROSECOND = 1000


def to_label_key(label: Any) -> Any:
    """Return a value that is equal for all forms of one label: any Unicode normal form, or any type of date."""
    if isinstance(label, str):
        return normalize_unicode(label)
    if isinstance(label, datetime.date | np.datetime64):
        return datetime.date, _count_nanoseconds(to_datetime64(label))
    if isinstance(label, datetime.timedelta):  # pandas' subclass has nanoseconds
        label = label.to_timedelta64() if hasattr(label, "to_timedelta64") else np.timedelta64(label)
    return (datetime.timedelta, _count_nanoseconds(label)) if isinstance(label, np.timedelta64) else label


def _count_nanoseconds(time: Any) -> int:
    """Return a NumPy date or duration in nanoseconds, as a Python integer since int64 spans only 584 years."""
    if np.datetime_data(time.dtype)[0] == "ns":
        return int(time.view(np.int64))
    return int(time.astype(f"{time.dtype.kind}8[us]").view(np.int64)) * _NANOSECONDS_PER_MICROSECOND


def list_labels(classes: NDArray) -> list[Any]:
    """Return `classes` as Python values. Unlike `tolist`, never turn dates or durations into integers."""
    if classes.dtype.kind not in "Mm":
        return classes.tolist()
    for unit in ("D", "us"):
        if ((converted := classes.astype(f"{classes.dtype.kind}8[{unit}]")) == classes).all():
            return converted.tolist()
    return list(classes)


def list_printable_labels(classes: NDArray) -> list[Any]:
    """Return `classes` as values for JSON or CSV, with those that are not strings or numbers as their names."""
    return [
        label if isinstance(label, str | int | float) else to_category_name(label) for label in list_labels(classes)
    ]


def find_class_indices(classes: NDArray, labels: Iterable[Any]) -> NDArray[np.int32]:
    """Return the index in `classes` of each of `labels`, or -1 if it is not a class."""
    index_by_key = {to_label_key(label): index for index, label in enumerate(list_labels(classes))}
    labels = list_labels(labels) if isinstance(labels, np.ndarray) else labels
    return np.array([index_by_key.get(to_label_key(label), -1) for label in labels], np.int32)


def sort_distinct_labels(labels: Iterable[Any]) -> list[Any]:
    """Return one form of each of `labels`, in ascending order. Of several Unicode forms, the shortest is kept."""
    try:
        ordered = sorted(labels)
    except TypeError:
        raise InputError(
            "The target y mixes strings with values of other types, or has other labels that cannot be sorted."
        ) from None
    label_by_key: dict[Any, Any] = {}
    for label in ordered:
        previous = label_by_key.setdefault(key := to_label_key(label), label)
        if isinstance(label, str) and len(label) < len(previous):
            label_by_key[key] = label
    return sorted(label_by_key.values())


def to_class_array(labels: list[Any], *, allows_string_dtype: bool) -> NDArray:
    """Return `labels` as a 1-D array: of a NumPy dtype if one holds them exactly, and otherwise of objects."""
    if all(isinstance(label, int | float | str | np.generic) for label in labels):
        array = np.array(labels)
        kinds = "biufU" if allows_string_dtype else "biuf"
        if array.dtype.kind in "Mm" or (array.dtype.kind in kinds and array.tolist() == labels):
            return array
    return np.fromiter(labels, object, len(labels))


def merge_classes(class_arrays: list[NDArray]) -> NDArray:
    """Return the sorted union of `class_arrays`, the classes of a target's partitions."""
    classes = np.unique(np.concatenate(class_arrays))
    if classes.dtype.kind == "f" and all(array.dtype.kind in "iu" for array in class_arrays):  # int64 beside uint64
        classes = np.concatenate(class_arrays, dtype=object)
    if classes.dtype.kind not in "OU":
        return classes
    return to_class_array(sort_distinct_labels(classes.tolist()), allows_string_dtype=classes.dtype.kind == "U")

"""The sizes of task results, which Dask needs to schedule transfers and to spill to disk.

By default Dask counts only an object's header, and none of the arrays that it refers to.
"""

import sys
from dataclasses import fields, is_dataclass
from typing import Any

import polars as pl
from dask.sizeof import sizeof

from hornbeam.boosting.binned_dataset import Shard
from hornbeam.data.dataset import Dataset
from hornbeam.model.model import Model
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.runtime.jit import Struct


def register_sizes() -> None:
    """Register the large result types with `dask.sizeof`. A worker does so when it imports its first task."""
    sizeof.register((Shard, RowSummary, ValidationPlan, Dataset, Model), _measure_size)
    for frame_type in (pl.DataFrame, pl.Series):
        if sizeof.dispatch(frame_type) is sizeof.dispatch(object):
            sizeof.register(frame_type, frame_type.estimated_size)


def _measure_size(value: Any) -> int:
    """Return the bytes of `value` and of everything that its fields and items refer to."""
    if isinstance(value, Struct):
        children: Any = value.referents.values()
    elif is_dataclass(value):
        children = (getattr(value, field.name) for field in fields(value))
    elif isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], str):  # Dask samples long string lists
        children = value
    else:
        return sizeof(value)
    return sys.getsizeof(value) + sum(map(_measure_size, children))

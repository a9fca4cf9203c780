"""Division of X, y, sample_weight and groups into delayed partitions that hold the same rows."""

from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from hornbeam.exceptions import InputError


def build_partitions(X: Any, y: Any, sample_weight: Any, groups: Any = None) -> list[Delayed]:
    """Return one delayed (X, y, sample_weight, groups) tuple per partition of `X`."""
    if not dask.is_dask_collection(X):
        raise InputError(
            f"X must be a Dask array or dataframe, not a {type(X).__name__}. For in-memory data, call the "
            "estimator's fit method."
        )
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    feature_partitions = _split_collection(X, X, "X")
    other_partitions = (
        [None] * len(feature_partitions)
        if collection is None
        else _align_partitions(_split_collection(collection, X, name), feature_partitions, name)
        for name, collection in {"y": y, "sample_weight": sample_weight, "groups": groups}.items()
    )
    return [
        dask.delayed(_make_tuple)(*partition) for partition in zip(feature_partitions, *other_partitions, strict=True)
    ]


def _make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _split_collection(collection: Any, X: Any, name: str) -> list[Delayed]:
    """Split `collection` into delayed row partitions. `name` is used in errors.

    An array is rechunked to a single chunk along its columns and, if the sizes are known, to the row chunks of `X`.
    """
    if not dask.is_dask_collection(collection):
        raise InputError(f"{name} must be a Dask collection, like X.")
    if not hasattr(collection, "chunks"):
        return _split_frame(collection)
    row_chunks = X.chunks[0] if hasattr(X, "chunks") and not np.isnan(X.shape[0] + collection.shape[0]) else None
    if row_chunks:
        _check_row_count(sum(row_chunks), collection.shape[0], name)
    chunks = dict.fromkeys(range(1, collection.ndim), -1) | ({0: row_chunks} if row_chunks else {})
    return list(np.ravel((collection.rechunk(chunks) if chunks else collection).to_delayed()))


def _split_frame(frame: Any) -> list[Delayed]:
    """Split a dataframe or series without the optimizations that treat the projections of one table differently.

    Dask merges Parquet files according to the fraction of their columns that is read. It also gives each projection
    its own shuffle or join, whose row order can differ between runs.
    """
    from dask.dataframe.dask_expr._expr import Blockwise

    with dask.config.set({"optimization.tune.active": False}):
        return frame.to_delayed(optimize_graph=all(isinstance(node, Blockwise) for node in frame.expr.walk()))


def _check_row_count(expected_count: int, row_count: int, name: str) -> None:
    if row_count != expected_count:
        raise InputError(f"X has {expected_count:,} rows, but {name} has {row_count:,}.")


def _align_partitions(partitions: list[Delayed], feature_partitions: list[Delayed], name: str) -> list[Delayed]:
    """Return `partitions`, divided anew by row position if there are not as many as `feature_partitions`."""
    if len(partitions) == len(feature_partitions):
        return partitions
    sizes = dask.compute(*([part.shape[0] for part in parts] for parts in (partitions, feature_partitions)))
    offsets, feature_offsets = (np.cumsum([0, *part_sizes]) for part_sizes in sizes)
    _check_row_count(feature_offsets[-1], offsets[-1], name)
    aligned = []
    for start, end in pairwise(feature_offsets):
        first = int(np.searchsorted(offsets[:-1], start, "right")) - 1
        sources = partitions[first : max(first + 1, int(np.searchsorted(offsets, end)))]
        aligned.append(dask.delayed(_slice_rows)(sources, int(start - offsets[first]), int(end - offsets[first])))
    return aligned


def _slice_rows(partitions: list[Any], start: int, end: int) -> Any:
    """Return the rows from `start` to `end` of the concatenation of `partitions`."""
    if not hasattr(partitions[0], "iloc"):
        return np.concatenate(partitions)[start:end]
    import pandas as pd

    return pd.concat(partitions).iloc[start:end]

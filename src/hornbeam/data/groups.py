"""Validation and encoding of the `groups` argument of `fit`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import convert_series, materialize
from hornbeam.data.columns import convert_array_to_column, get_category_names, to_factorized_column
from hornbeam.exceptions import InputError


def encode_groups(groups: Any, row_count: int, has_weight: NDArray[np.bool_] | None) -> NDArray[np.int64] | None:
    """Return a hash of each row's group, which is the same in every partition of a table, or None without `groups`."""
    if groups is None:
        return None
    import polars

    groups = materialize(groups)
    if (column := convert_series(groups)) is None:
        groups = np.asanyarray(groups, object if isinstance(groups, list | tuple) else None)
        if groups.ndim != 1:
            raise InputError(f"groups has shape {groups.shape}; expected ({row_count},), one group per row.")
        column = convert_array_to_column(groups)
    if len(groups) != row_count:
        raise InputError(f"X has {row_count:,} rows, but groups has {len(groups):,}.")
    factorized = to_factorized_column(column)
    names = polars.Series([*get_category_names(factorized), ""], dtype=polars.String)
    is_missing = (names == "").to_numpy()[factorized.codes]
    if missing_count := np.count_nonzero(is_missing if has_weight is None else is_missing & has_weight):
        raise InputError(f"groups is missing in {missing_count:,} of the rows. Give each of them a group.")
    return names.hash().to_numpy().view(np.int64)[factorized.codes]

"""Lookup of the columns that a model's splits use."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.model import Model
from hornbeam.tree.node_layout import IS_LEAF, get_column, has_flag


def find_split_columns(model: Model) -> NDArray[np.int64]:
    """Return the sorted indices of the features that at least one split tests, as the packed trees number them."""
    links = model.trees.nodes[:, 1]
    return np.flatnonzero(np.bincount(get_column(links[~has_flag(links, IS_LEAF)])))


def find_used_columns(model: Model) -> list[int]:
    """Return the sorted indices of the input columns that a split reads, directly or through a derived feature."""
    source_columns = model.derived_features.build_column_mapping(len(model.schema.columns))
    return np.unique(source_columns[find_split_columns(model)]).tolist()

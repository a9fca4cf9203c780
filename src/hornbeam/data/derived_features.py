"""Features that a model computes from the table's columns, and that its trees split like columns.

A packed tree numbers its features: first the table's columns, then the derived features. `DerivedFeatures` resolves
those feature indices in Python, and `load_feature_values` evaluates them in kernels.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The last two parameters of a target encoding, after the value of each category.
UNSEEN_INDEX, MISSING_INDEX = -2, -1


class FeatureType(IntEnum):
    """How a feature's value is computed."""

    COLUMN = 0  # a table column, unchanged
    TARGET_ENCODING = 1  # a lookup from category code to number, so that one threshold splits thousands of categories


class Feature(NamedTuple):
    """A table column or a derived feature."""

    feature_type: FeatureType
    source_columns: tuple[int, ...]  # the table columns that it reads
    parameters: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class DerivedFeatures:
    """A list of derived features, stored as flat arrays."""

    # Per feature, the table column that it reads.
    source_columns: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    # Per feature, the start of its parameters in `values`; then the total length.
    offsets: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    values: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    # Per feature. If omitted, all are target encodings, as in format 1 of the model file.
    feature_types: tuple[FeatureType, ...] = ()

    def __post_init__(self) -> None:
        if not self.feature_types:
            object.__setattr__(self, "feature_types", (FeatureType.TARGET_ENCODING,) * len(self))

    def __len__(self) -> int:
        return len(self.source_columns)

    def __getitem__(self, index: int) -> Feature:
        parameters = self.values[self.offsets[index] : self.offsets[index + 1]]
        return Feature(self.feature_types[index], (self.source_columns.item(index),), parameters)

    def resolve_feature(self, feature_index: int, column_count: int) -> Feature:
        """Return the feature that a packed tree calls `feature_index`, for a table of `column_count` columns."""
        if feature_index < column_count:
            return Feature(FeatureType.COLUMN, (feature_index,), np.empty(0))
        return self[feature_index - column_count]

    def build_column_mapping(self, column_count: int) -> NDArray[np.int64]:
        """Return, per feature index, the table column that the feature reads."""
        return np.append(np.arange(column_count), self.source_columns)

    def build_category_counts(self, column_category_counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return, per feature index, the number of categories; 0 for a numeric feature, such as a target encoding."""
        return np.append(column_category_counts, np.zeros(len(self), np.int64))

    def build_unseen_values(self, column_count: int) -> NDArray[np.float64]:
        """Return, per feature index, a target encoding's value for an unseen category; NaN for any other feature."""
        return np.append(np.full(column_count, np.nan), self.values[self.offsets[1:] + UNSEEN_INDEX])

    def concatenate(self, other: DerivedFeatures) -> DerivedFeatures:
        """Return these features followed by those of `other`."""
        return DerivedFeatures(
            source_columns=np.append(self.source_columns, other.source_columns),
            offsets=np.append(self.offsets, self.offsets[-1] + other.offsets[1:]),
            values=np.append(self.values, other.values),
            feature_types=self.feature_types + other.feature_types,
        )

    def find_block(self, other: DerivedFeatures) -> int | None:
        """Return the first multiple of `len(other)` at which this list contains all of `other`, or None."""
        for start in range(0, len(self) + 1, max(1, len(other))):
            end = start + len(other)
            if (
                self.feature_types[start:end] == other.feature_types
                and np.array_equal(self.source_columns[start:end], other.source_columns)
                and np.array_equal(self.values[self.offsets[start] : self.offsets[end]], other.values)
            ):
                return start
        return None

"""Evaluation of a feature, a table column or a derived feature, for a block of rows inside a kernel."""

import numpy as np

from hornbeam.data.derived_features import DerivedFeatures, FeatureType
from hornbeam.data.encoded_table import EncodedTable, read_number
from hornbeam.data.sparse import read_sparse_value
from hornbeam.runtime.jit import Floats, Ints, Struct, inline
from hornbeam.tree.node_layout import MASK_CATEGORY_COUNT

# A packed category is a float whose lowest MASK_INDEX_BITS bits are its index in a bitmask, with its code in the bits
# above. Adding MANTISSA_OFFSET to an integer-valued float puts the integer in the low bits of its mantissa.
MASK_INDEX_BITS, MANTISSA_OFFSET = 6, 2.0**52
_TARGET_ENCODING = FeatureType.TARGET_ENCODING.value


class DerivedFeatureBuffers(Struct):
    """The arrays of `DerivedFeatures`."""

    feature_types: Ints
    source_columns: Ints
    offsets: Ints
    values: Floats


def build_derived_feature_buffers(features: DerivedFeatures) -> DerivedFeatureBuffers:
    return DerivedFeatureBuffers(
        feature_types=np.array(features.feature_types, np.int64),
        source_columns=features.source_columns,
        offsets=features.offsets,
        values=features.values,
    )


@inline
def load_feature_values(
    derived: DerivedFeatureBuffers,
    table: EncodedTable,
    feature: int,
    first_row: int,
    row_count: int,
    values: Floats,
    stride: int,
    should_pack_categories: bool,
) -> bool:
    """Write the values of `feature` for `row_count` rows, from `first_row` on, to every `stride`-th item of `values`.

    A missing value is NaN. Return whether a feature that is not packed has one.
    """
    derived_index = feature - len(table.addresses)
    column = feature if derived_index < 0 else derived.source_columns[derived_index]
    has_missing = _load_column(table, column, first_row, row_count, values, stride, should_pack_categories)
    if derived_index < 0:
        return has_missing
    parameters = derived.values[derived.offsets[derived_index] : derived.offsets[derived_index + 1]]
    if derived.feature_types[derived_index] == _TARGET_ENCODING:
        for row in range(row_count):
            code = values[row * stride]  # NaN fails the comparison, and so selects the last entry
            values[row * stride] = parameters[int(code if code < len(parameters) else len(parameters) - 1.0)]
    return False


@inline
def _load_column(
    table: EncodedTable,
    column: int,
    first_row: int,
    row_count: int,
    values: Floats,
    stride: int,
    should_pack_categories: bool,
) -> bool:
    """Implement `load_feature_values` for a table column. A sparse table has no categories."""
    table_stride, dtype_code = table.strides[column], table.dtype_codes[column]
    address = table.addresses[column] + first_row * table_stride
    has_missing = False
    if table.is_sparse:
        for row in range(row_count):
            value = values[row * stride] = read_sparse_value(table.entries, first_row + row, column)
            has_missing |= value != value
    elif should_pack_categories:
        for row in range(row_count):
            code = read_number(address + row * table_stride, dtype_code)
            mask_index = MASK_CATEGORY_COUNT if code > MASK_CATEGORY_COUNT else code
            values[row * stride] = code * (1 << MASK_INDEX_BITS) + MANTISSA_OFFSET + mask_index
    else:
        for row in range(row_count):
            value = values[row * stride] = read_number(address + row * table_stride, dtype_code)
            has_missing |= value != value
    return has_missing

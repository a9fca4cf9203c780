"""Kernel access to the stored entries of a sparse matrix. An entry that is not stored is zero."""

from typing import Any

import numpy as np

from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, helper

MIN_CELLS_PER_ENTRY = 12  # a denser matrix is faster to use as a dense array, and not much larger
MAX_DENSIFIED_CELLS = 1 << 25  # a table up to this size is always converted to dense for fitting


class SparseEntries(Struct):
    """The arrays of a CSR or CSC matrix."""

    offsets: Ints  # SciPy's `indptr`
    indices: Int32s  # column indices in CSR, row indices in CSC
    values: Floats

    @classmethod
    def from_matrix(cls, matrix: Any) -> SparseEntries:
        """Return the entries of a CSR or CSC `matrix`."""
        indices = matrix.indices.astype(np.int32, copy=False)
        values = np.ascontiguousarray(matrix.data, np.float64)
        return cls(offsets=matrix.indptr.astype(np.int64), indices=indices, values=values)


def to_canonical_csr(matrix: Any) -> Any:
    """Return `matrix` as CSR with sorted indices, no duplicates and no explicit zeros, without modifying it."""
    csr = matrix.tocsr()
    if not (csr.has_canonical_format and csr.data.all()):
        csr = csr.copy()
        csr.sum_duplicates()
        csr.eliminate_zeros()
    return csr


def sort_column_entries(matrix: Any) -> SparseEntries:
    """Return the CSC entries of `matrix`, sorted by value within each column, with NaN last."""
    entries = SparseEntries.from_matrix(matrix.tocsc())
    order = np.lexsort((entries.values, np.repeat(np.arange(matrix.shape[1]), np.diff(entries.offsets))))
    entries.indices, entries.values = entries.indices[order], entries.values[order]
    return entries


@helper
def read_sparse_value(entries: SparseEntries, row: int, column: int) -> float:
    """Return the value at (`row`, `column`) by binary search of the canonical CSR `entries`."""
    low, high = entries.offsets[row], entries.offsets[row + 1]
    while low < high:
        middle = low + high >> 1
        if entries.indices[middle] == column:
            return entries.values[middle]
        low, high = (middle + 1, high) if entries.indices[middle] < column else (low, middle)
    return 0.0

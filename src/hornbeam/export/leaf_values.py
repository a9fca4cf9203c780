"""The values that a leaf contributes to the raw scores."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.inference.aggregation import Aggregation


def apply_voting(values: NDArray[np.float64], aggregation: Aggregation) -> NDArray[np.float64]:
    """Return `values`, with shape (node_count, output_count), one-hot encoded if `aggregation` uses hard voting."""
    if aggregation.uses_hard_voting:
        return (values.argmax(axis=1)[:, None] == np.arange(values.shape[1])).astype(np.float64)
    return values

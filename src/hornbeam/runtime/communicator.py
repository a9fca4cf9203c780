"""Collective operations between the machines of a distributed fit, which all run the same code on their own rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIGNIFICAND_BITS, MIN_RESOLUTION_EXPONENT = 53, -1000


class Communicator:
    """MPI-style collectives. This class serves a single machine; a cluster overrides `allgather` and `allreduce`.

    Machines are ranked in the order of their rows, and all of them must make the same calls in the same order.
    """

    rank, size = 0, 1

    def allgather[Item](self, item: Item) -> list[Item]:
        """Return every machine's `item`, in rank order."""
        return [item]

    def allreduce(self, channel: int, values: NDArray[np.int64], sum_count: int) -> None:
        """Reduce `values` across machines, in place: sum the first `sum_count`, take the maximum of the rest.

        Each thread uses its own `channel`.
        """

    def allreduce_sum(self, value: Any) -> Any:
        """Return the sum of `value`, a number or an array, over all machines."""
        first, *others = self.allgather(value)
        return sum(others, first)

    def sum_lower_ranks(self, value: Any) -> Any:
        """Return the sum of `value` over the machines of lower rank (an exclusive prefix sum)."""
        return sum(self.allgather(value)[: self.rank], value * 0)

    def quantize_for_sum(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Round `values` to multiples of a power of two, just enough that any float64 sum of them is exact.

        Such sums do not depend on how the rows are partitioned between machines.
        """
        local_magnitude = max(values.max(initial=0), -values.min(initial=0))
        magnitudes, counts = zip(*self.allgather((local_magnitude, len(values))), strict=True)
        max_sum_exponent = math.frexp(max(magnitudes))[1] + sum(counts).bit_length()
        resolution = math.ldexp(1.0, max(max_sum_exponent - SIGNIFICAND_BITS, MIN_RESOLUTION_EXPONENT))
        return np.rint(values / resolution) * resolution

    def sum_reproducibly(self, values: NDArray[np.float64]) -> float:
        """Return the sum of all elements of `values` on all machines, independent of how they are partitioned."""
        return float(self.allreduce_sum(self.quantize_for_sum(values).sum()))


LOCAL_COMMUNICATOR = Communicator()

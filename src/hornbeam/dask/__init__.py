"""Distributed training and prediction with Dask.

Dask provides only scheduling and communication. The training code is the same as on a single machine.
"""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError("hornbeam.dask requires Dask. Install it with: pip install 'hornbeam[dask]'") from error

from hornbeam.dask.prediction import predict, predict_proba
from hornbeam.dask.sizes import register_sizes
from hornbeam.dask.training import fit

__all__ = ["fit", "predict", "predict_proba"]

register_sizes()

import os
import signal

import numpy as np
import pytest

# Enable bounds checks in the kernels. This must be set before Numba is imported.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

# A background job starts with SIGINT ignored, which would make the tests that send it hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _allow_more_threads_than_cores(monkeypatch):
    """Let an explicit `n_jobs` start up to 8 threads, so that a small machine tests uneven divisions of the work."""
    from hornbeam.runtime import threads

    monkeypatch.setenv("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", str(threads.count_usable_cores())))
    monkeypatch.setattr(threads, "count_usable_cores", lambda: 8)


@pytest.fixture(autouse=True)
def _seed_global_generator():
    """Seed NumPy's global generator, which Hornbeam and scikit-learn use when `random_state` is None."""
    np.random.seed(0)

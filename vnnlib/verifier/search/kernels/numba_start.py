"""Importing numba without SciPy's BLAS, which the kernels do not use.

Where SciPy is installed, numba looks for its BLAS on import, only to choose how `np.correlate` is compiled. That takes
a fifth of a short run's time.
"""

import sys


def import_numba() -> None:
    """A program that already uses numba is left as it is."""
    if "numba" in sys.modules:
        return
    from numba.np import linalg

    def absent() -> None:
        raise ImportError

    present, linalg.ensure_blas = linalg.ensure_blas, absent
    try:
        import numba.np.arraymath  # noqa: F401
    finally:
        linalg.ensure_blas = present

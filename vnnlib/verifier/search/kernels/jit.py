"""Compiling with numba, and where the result is cached."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

from vnnkit.files import cache_folder
from vnnkit.verifier.network import rounding

F = TypeVar("F", bound=Callable[..., Any])

# NaN and infinity must keep their meaning, so the only liberty that the compiler gets is fused multiply-add.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


@cache
def kernel_cache() -> Path | None:
    """numba notices changes only in a function's own file, so the folder is named after all the sources."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(rounding.__file__)]
    return cache_folder(b"".join(path.read_bytes() for path in sources))


def helper(function: F) -> F:
    """A function that only compiled code calls. Its own cache keeps the work of a compiler that is stopped."""
    return entry(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def entry(function: F, **options: bool) -> F:
    """A function that Python calls. It is cached, with all its helpers, if there is anywhere to write."""
    folder, before = kernel_cache(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = before if folder is None else str(folder)
    try:
        return numba.njit(cache=folder is not None, **_OPTIONS, **options)(function)
    finally:
        numba.config.CACHE_DIR = before

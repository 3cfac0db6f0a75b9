"""Getting the compiled search ready, without making a first run wait for the compiler.

If the cache lacks the code, a process of its own compiles it. That process may outlive this one, so that even a short
run fills the cache for later ones. A lock on the cache's folder keeps two processes from doing the same work.
"""

import fcntl
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.search.kernels.numba_start import import_numba

_NOTICE = "compiling the search; later runs reuse the result"
_loaded = threading.Event()
_starting = threading.Lock()
_background: list[threading.Thread] = []


def is_compiling() -> bool:
    """Whether some search has had to start without the compiled code, which is still not there."""
    return not _loaded.is_set() and any(thread.is_alive() for thread in _background)


def load_soon(notify: Callable[[str], None]) -> bool:
    """True if the code is loaded, or could be read from the cache. Otherwise it is compiled in the background."""
    with _starting:
        if _loaded.is_set() or (not _background and _read_cache()):
            return True
        if not _background:
            notify(_NOTICE)
            _background.append(threading.Thread(target=_load_after, args=[_start_compiler()], daemon=True))
            _background[0].start()
        return False


def wait(deadline: Deadline) -> None:
    while is_compiling():
        deadline.check()
        _loaded.wait(0.1)


def load_now(notify: Callable[[str], None]) -> None:
    """Read the code from the cache, or wait until it is compiled."""
    with _starting:
        if _loaded.is_set() or (not _background and _read_cache()):
            return
    notify(_NOTICE)
    _load_after(None)


def _call_kernel() -> None:
    """The first call makes numba read or compile the code for these types of arguments."""
    from vnnkit.verifier.search.kernels.explore import explore

    floats = np.zeros((1, 1))
    explore(floats, floats, np.zeros((1, 1), np.int64), floats, np.zeros(1, np.int8), 0, 1, False, 0.0, floats, floats)
    _loaded.set()


def _read_cache() -> bool:
    """numba cannot be asked whether its cache is whole. So it is asked for the code, and stopped if it compiles."""
    import_numba()
    from numba.core import event

    from vnnkit.verifier.search.kernels.explore import explore

    class Veto(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is explore:
                raise LookupError

        def on_end(self, _: Any) -> None:
            pass

    # A damaged file can make its reader raise anything.
    with suppress(Exception), event.install_listener("numba:compile", Veto()):
        _call_kernel()
    return _loaded.is_set()


def _compile() -> None:
    from vnnkit.verifier.search.kernels.jit import kernel_cache

    try:
        _call_kernel()
    except Exception:
        # A file of the cache may be damaged. If it was not that, the second attempt raises the same fault.
        if (folder := kernel_cache()) is not None:
            for path in folder.rglob("*.nb[ic]"):
                path.unlink(missing_ok=True)
        _call_kernel()


@contextmanager
def _cache_lock(flags: int) -> Iterator[int | None]:
    """The locked folder's descriptor. None if there is no cache, or its lock is not to be had."""
    from vnnkit.verifier.search.kernels.jit import kernel_cache

    if (folder := kernel_cache()) is None:
        yield None
        return
    descriptor, locked = os.open(folder, os.O_RDONLY), None
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, flags)
            locked = descriptor
        yield locked
    finally:
        os.close(descriptor)


def _start_compiler() -> subprocess.Popen[bytes] | None:
    """It inherits the lock, and so holds it until it ends. None if another process is compiling, or none can start."""
    with suppress(OSError), _cache_lock(fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
        if lock is not None:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock],
                start_new_session=True,
            )
    return None


def _load_after(compiler: subprocess.Popen[bytes] | None) -> None:
    """Once no other process is compiling, read what the cache has, and compile the rest."""
    if compiler is not None:
        compiler.wait()
    with _cache_lock(fcntl.LOCK_EX):
        _compile()


if __name__ == "__main__":
    _compile()

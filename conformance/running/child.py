"""A Python process of our own, and the connection to it."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from vnnkit.diagnostics import VnnkitError, error


class Child:
    """It runs `module`, which reads `requests`. It starts when first needed, and again after it was killed."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._is_closed = threading.Lock(), False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def connect(self) -> Connection:
        with self._lock:
            if self._is_closed:
                raise error("tool-failure", "the run was stopped")
            if self._process is None:
                self._start()
            return self._connection

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())

    def lost(self) -> VnnkitError:
        """Clear up after a connection that broke."""
        self.kill()
        return error("tool-failure", "the verifier's process ended, perhaps for lack of memory")

    def kill(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()

    def close(self) -> None:
        """For good. May be called from any thread."""
        self._is_closed = True
        self.kill()


def parent_connection() -> Connection:
    """In the child."""
    return Connection(int(sys.argv[1]))


def requests(connection: Connection) -> Iterator[Any]:
    """In the child: what the parent sends. The process ends with the connection, even in the middle of its work."""
    received: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                received.put(connection.recv())
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    return iter(received.get, None)

"""Running other people's programs, which may hang, flood their output, or leave processes behind."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import psutil

from vnnkit.diagnostics import error

_MARK = "VNNKIT_PROCESS_GROUP"
_MOST_OUTPUT, _MOST_LOG = 1 << 28, 1 << 16


@dataclass(frozen=True)
class Ended:
    """`code` is None if time ran out. `output` is the start of stdout, and `log` the end of both streams."""

    code: int | None
    seconds: float
    output: bytes
    log: bytes

    def complaint(self) -> str:
        if self.code is None:
            return f"did not end within {self.seconds:.0f} s"
        # An indented line only continues a message.
        messages = [line for line in self.log.decode(errors="replace").strip().splitlines() if line[:1].strip()]
        return ": ".join([ending(self.code), *messages[-1:]])[:300]


def ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with {code}"


def _watchdog(group: int) -> subprocess.Popen[bytes]:
    """A shell that kills the group when its input ends, which is when we die, by whatever signal."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read _; kill -s KILL -- -{group}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class ProcessGroup:
    """Programs started in one folder. On leaving, all that they started is killed, even in a session of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._mark = folder, os.urandom(8).hex()
        self._started: list[subprocess.Popen[bytes]] = []
        self._since = time.time()
        self._lock, self._is_killed = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        """From any thread. No program can be started afterwards."""
        with self._lock:
            started, self._started, self._is_killed = self._started, [], True
            for process in started:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                if process.stdin is not None:
                    process.stdin.close()
            while started and sum(map(self._kill_if_ours, psutil.process_iter())):
                time.sleep(0.01)

    def _kill_if_ours(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            if process.create_time() > self._since - 5 and process.environ().get(_MARK) == self._mark:
                process.kill()
                return True
        return False

    def _start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_killed:
                raise error("tool-failure", "the run was stopped")
            try:
                process = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=self._folder,
                    env={**os.environ, _MARK: self._mark},
                    start_new_session=True,
                )
            except OSError as fault:
                raise error("tool-failure", f"cannot start this program: {fault.strerror}", command[0]) from None
            self._started.append(process)
            self._started.append(_watchdog(process.pid))
            return process

    def run(self, command: Sequence[str], seconds: float) -> Ended:
        started, output, log = time.monotonic(), bytearray(), bytearray()
        process = self._start(command)

        def read(stream: IO[bytes], most: int) -> None:
            with stream:
                while block := stream.read(1 << 16):
                    output.extend(block[: max(most - len(output), 0)])
                    log[:] = (log + block)[-_MOST_LOG:]

        streams = ((process.stdout, _MOST_OUTPUT), (process.stderr, 0))
        readers = [threading.Thread(target=read, args=each, daemon=True) for each in streams]
        waiter = threading.Thread(target=process.wait, daemon=True)
        for thread in (*readers, waiter):
            thread.start()
        waiter.join(seconds)
        code, elapsed = process.returncode, time.monotonic() - started
        for reader in readers:
            # A child that lives on keeps the pipe open.
            reader.join(0.2)
        return Ended(code, elapsed, bytes(output), bytes(log))

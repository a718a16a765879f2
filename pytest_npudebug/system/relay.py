"""Passing a program's output on as it comes, and keeping a copy."""

from __future__ import annotations

from collections.abc import Callable

from pytest_npudebug.system.debug_log import debug_log
from pytest_npudebug.system.unpatched import open, os, select, threading

_CHUNK = 1 << 16
_POLL_SECONDS = 0.2


def write_all(descriptor: int, data: bytes) -> None:
    """Also to a pipe that does not block, as some CI runners hand out."""
    while data:
        select.select([], [descriptor], [])
        try:
            written = os.write(descriptor, data)
        except BlockingIOError:
            continue
        data = data[written:]


class Relay:
    """One output stream of the program that `npudebug run` runs.

    The program writes to `inlet`. A thread hands each piece to `keep`, and writes it to `target`,
    so that a slow reader of `target` delays no timeout.
    """

    def __init__(self, target: int, keep: Callable[[bytes], object]) -> None:
        self._pipe, self.inlet = os.pipe()
        self._target = target
        self._keep = keep
        self._has_ended = False
        #: Why some of the output did not reach the target, such as a full disk.
        self.error: OSError | None = None
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def _copy(self) -> None:
        with open(self._pipe, "rb", buffering=0) as pipe:
            while self._has_more():
                data = pipe.read(_CHUNK)
                if not data:
                    return
                self._keep(data)
                try:
                    write_all(self._target, data)
                except BrokenPipeError as error:
                    # The reader has had enough. With the pipe closed, the program gets the SIGPIPE
                    # that it would have got without this relay.
                    debug_log.swallowed("pass the output on", error)
                    return
                except OSError as error:
                    self.error = error

    def _has_more(self) -> bool:
        """Wait for output. False once the program has ended and nothing more comes."""
        while True:
            had_ended = self._has_ended
            readable, _, _ = select.select([self._pipe], [], [], _POLL_SECONDS)
            if readable:
                return True
            if had_ended:
                return False

    def finish(self, seconds: float | None = None) -> None:
        """Wait for the rest. A process that is stuck in a driver may hold the pipe for ever."""
        if not self._has_ended:
            os.close(self.inlet)
            self._has_ended = True
        self._thread.join(seconds)

"""Running a command so that none of its descendants outlives it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from mmap import MADV_REMOVE, PAGESIZE, mmap
from subprocess import CompletedProcess  # noqa: TID251  Users get the real classes.
from subprocess import TimeoutExpired as _TimeoutExpired  # noqa: TID251
from typing import IO, Any

from pytest_npudebug.system import helpers, process_tree, stacks
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import (
    Path,
    fcntl,
    marshal,
    open,
    os,
    select,
    signal,
    tempfile,
)

#: The indices of a command's two output streams.
STDOUT = 0
STDERR = 1
#: How long the subreaper gets to end the command and its descendants.
_END_SECONDS = 15.0
#: `poll` takes no longer time.
_LONGEST_POLL_SECONDS = 1e6
#: In place of a signal's number, this asks the subreaper to end the command.
_END = 0


def describe_exit(status: int) -> str:
    """How a process ended, as the rest of a sentence that begins with its name."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def memory_file() -> IO[bytes]:
    """A nameless file that several processes can append to. It is in memory where that can be."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("npudebug")
    else:  # Some of conda's builds of Python lack it.
        descriptor, path = tempfile.mkstemp(prefix="npudebug-")
        os.unlink(path)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    return open(descriptor, "a+b", buffering=0)


class Supervised:
    """A command that runs under the subreaper, from its start until `close`.

    It serves a test's new process, `npudebug run`, and the vendors' tools. The command has no
    input, and its output goes to files that need no reader, unless three `streams` are given for
    these. The descriptors in `pass_fds` keep their numbers in the command.
    """

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        pass_fds: Sequence[int] = (),
        streams: Sequence[int] = (),
    ) -> None:
        self.outputs = (memory_file(), memory_file())
        #: The exit status, or minus the signal, once the command and its descendants have ended.
        self.status: int | None = None
        #: Why the command could not be run, if so. It is known once there is a status.
        self.start_error: str | None = None
        #: For each output, the offset at which the part that is still kept begins.
        self._kept_from = [0, 0]

        their_input, our_orders = os.pipe()
        our_answers, their_output = os.pipe()
        no_input = os.open(os.devnull, os.O_RDONLY)
        self._orders = open(our_orders, "wb", buffering=0)
        self._answers = open(our_answers, "rb", buffering=0)
        if not streams:
            streams = [no_input, self.outputs[STDOUT].fileno(), self.outputs[STDERR].fileno()]
        try:
            self._start_subreaper(their_input, their_output, [*streams, *pass_fds])
        finally:
            for descriptor in (their_input, their_output, no_input):
                os.close(descriptor)

        self._send_order(
            argv=list(argv),
            env=dict(env),
            cwd=str(cwd),
            streams=list(streams),
            pass_fds=list(pass_fds),
        )
        #: The command's process id, or 0 if the subreaper did not start it.
        self.pid = self._read_answer(default=0)

    def _start_subreaper(self, stdin: int, stdout: int, descriptors: Sequence[int]) -> None:
        self._subreaper = helpers.start(
            "pytest_npudebug.system.subreaper",
            stdin=stdin,
            stdout=stdout,
            stderr=self.outputs[STDERR],
            pass_fds=descriptors,
        )
        process_tree.helpers.add(self._subreaper.pid)

    def _reap_subreaper(self) -> None:
        if self.status is not None:
            # It is about to exit. Killed, it would not pass on the command's CPU time.
            self._has_answer(1.0)
        self._subreaper.kill()
        self._subreaper.wait()
        process_tree.helpers.discard(self._subreaper.pid)

    def _send_order(self, **fields: Any) -> None:
        """The fields are those of `subreaper.Order`."""
        order = marshal.dumps(fields)
        with (
            ignoring(BrokenPipeError, doing="send a command to the subreaper"),
            open(self._orders.fileno(), "wb", closefd=False) as pipe,
        ):
            pipe.write(b"%d\n" % len(order) + order)

    def _read_answer(self, default: int) -> int:
        """The subreaper's next number, or the default if it has died."""
        line = self._answers.readline()
        if line.startswith(b"!"):
            self.start_error = line[1:].decode(errors="replace").rstrip()
            line = self._answers.readline()
        return int(line or default)

    def _has_answer(self, seconds: float | None, others: Sequence[int] = ()) -> bool:
        """Wait until the subreaper has answered or exited, or one of `others` is readable."""
        poller = select.poll()
        for descriptor in (self._answers.fileno(), *others):
            poller.register(descriptor, select.POLLIN)
        milliseconds = None
        if seconds is not None:
            milliseconds = min(max(seconds, 0), _LONGEST_POLL_SECONDS) * 1000
        ready = dict(poller.poll(milliseconds))
        return self._answers.fileno() in ready

    def wait(self, seconds: float | None, *others: int) -> int | None:
        """The status. It is None if the time passes first, or one of `others` becomes readable."""
        if self.status is None and self._has_answer(seconds, others):
            self.status = self._read_answer(default=-signal.SIGKILL)
        return self.status

    def send_signal(self, number: int) -> None:
        """Signal the command's process group, as a terminal would."""
        if self.status is not None or self._orders.closed:
            return
        with ignoring(OSError, doing="signal a command"):
            self._orders.write(bytes([number]))

    def interrupt(self) -> None:
        self.send_signal(signal.SIGINT)

    def take_stacks(self) -> list[dict[str, Any]]:
        """See `stacks.take`. Orphans are included: they have become children of the subreaper."""
        subreaper = process_tree.parent(self.pid) or self.pid
        return stacks.take(process_tree.descendants(subreaper))

    def end(self) -> None:
        """End the command and its descendants, and wait for that. The output can still be read."""
        if self._answers.closed:
            return
        # Closing the pipe is not enough while a fork of this process holds it open.
        self.send_signal(_END)
        self._orders.close()
        self.wait(_END_SECONDS)
        self._reap_subreaper()
        if self.status is None:
            self.status = -signal.SIGKILL

    def read(self, stream: int, start: int = 0, most: int = 1 << 30) -> bytes:
        """The output from the offset `start` on, or its last `most` bytes if there is more.

        What has been discarded is left out.
        """
        descriptor = self.outputs[stream].fileno()
        size = os.fstat(descriptor).st_size
        start = max(start, size - most, self._kept_from[stream])
        return os.pread(descriptor, max(size - start, 0), start)

    def discard(self, stream: int, until: int) -> None:
        """Free the memory of the output before the offset `until`.

        This makes a hole in the file, so offsets keep their meaning and the command can go on
        writing.
        """
        descriptor = self.outputs[stream].fileno()
        until = min(until, os.fstat(descriptor).st_size)
        kept_from = self._kept_from[stream]
        self._kept_from[stream] = max(kept_from, until)
        start = kept_from - kept_from % PAGESIZE
        end = until - until % PAGESIZE
        if end <= start:
            return
        with (
            ignoring(OSError, doing="free a command's output"),
            mmap(descriptor, end - start, offset=start) as pages,
        ):
            pages.madvise(MADV_REMOVE)

    def close(self) -> None:
        self.end()
        for file in (*self.outputs, self._answers):
            file.close()


class TimeoutExpired(_TimeoutExpired):
    """What `run` raises. A test catches it as `subprocess.TimeoutExpired`."""

    #: Where the command and its descendants were: see `stacks.take`.
    stacks: list[dict[str, Any]]


def run(
    argv: Sequence[str], env: Mapping[str, str], timeout: float | None
) -> CompletedProcess[str]:
    """Like `subprocess.run` with captured text.

    The text is also echoed, for pytest's report and for the diagnosis.
    """
    if timeout is not None:
        env = {**env, **stacks.variables(env)}
    process = Supervised(argv, env, Path.cwd())
    taken = []
    try:
        status = process.wait(timeout)
        if status is None:
            taken = process.take_stacks()
            process.end()
        stdout = process.read(STDOUT).decode(errors="replace")
        stderr = process.read(STDERR).decode(errors="replace")
    finally:
        process.close()
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    if status is None:
        error = TimeoutExpired(list(argv), timeout or 0, stdout, stderr)
        error.stacks = taken
        raise error
    return CompletedProcess(list(argv), status, stdout, stderr)

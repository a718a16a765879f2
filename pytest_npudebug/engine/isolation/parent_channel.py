"""A child's connection to its parent."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from io import TextIOWrapper
from pickle import load, loads  # By name, since a test may patch the module.
from typing import Any

from pytest_npudebug.core.errors import NpuDebugError
from pytest_npudebug.engine.isolation.protocol import Channel, ChildConfig, Events, Message, post
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import open, os, threading


class ParentChannel:
    """The child's end of its `Channel`. It is made before pytest has begun to capture."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pid = os.getpid()
        for descriptor in channel:
            os.set_inheritable(descriptor, False)
        size = os.fstat(channel.config).st_size
        self.config: ChildConfig = loads(os.pread(channel.config, size, 0))
        self.events = Events(self._tell)
        self._orders = open(channel.orders, "rb")
        #: Held by whoever waits for the parent, so that no thread takes another's answer.
        self._turn = threading.RLock()
        #: The real stdout and stderr, whatever pytest or a test makes of descriptors 1 and 2.
        self._outputs = [os.dup(1), os.dup(2)]
        self._stdout = sys.stdout
        if isinstance(self._stdout, TextIOWrapper):  # It leads to a terminal, through the parent.
            self._stdout.reconfigure(line_buffering=True, write_through=True)

    def lend_capture_files(self) -> None:
        """Have pytest capture into the parent's files, in place of its own temporary ones.

        What a test prints just before a crash is in no report, and would go with those files.
        """
        streams = [
            (1, sys.stdout, self._channel.captured_stdout),
            (2, sys.stderr, self._channel.captured_stderr),
        ]
        for standard, stream, parents_file in streams:
            pytests_file = _descriptor_of(stream)
            if pytests_file is None or pytests_file == standard:
                continue  # The run does not capture descriptors.
            if os.path.sameopenfile(pytests_file, standard):
                os.dup2(parents_file, pytests_file, inheritable=False)
                os.dup2(parents_file, standard)

    def mark_output(self) -> None:
        """Tell the parent how much has been printed so far, past pytest's capture."""
        with ignoring(OSError, ValueError, doing="flush the standard output"):
            self._stdout.flush()
        self.events.printed([os.fstat(descriptor).st_size for descriptor in self._outputs])

    def _tell(self, call: Message) -> None:
        if os.getpid() == self._pid or call.method == "log":  # A fork sends only log records.
            post(self._channel.events, self._channel.bell, call)

    def ask(self, call: Message) -> Any:
        """Send a question, and wait for its answer. A fork gets None."""
        __tracebackhide__ = True
        if os.getpid() != self._pid:
            return None
        with self._turn:
            self._tell(call)
            answer = load(self._orders)
        if isinstance(answer, NpuDebugError):
            raise answer
        return answer

    def orders(self) -> Iterator[Message]:
        """Each order, until the parent has no more. `done` is sent when the next is asked for."""
        with self._turn:
            order = self._next_order()
        while order:
            yield order
            # A thread's question must not come between these two: it would read the next order.
            with self._turn:
                self.mark_output()
                self.events.done()
                order = self._next_order()

    def _next_order(self) -> Message | None:
        if not self._orders.peek(1):
            return None
        order: Message = load(self._orders)
        return order

    def close(self) -> None:
        self._orders.close()


def _descriptor_of(stream: Any) -> int | None:
    try:
        return int(stream.fileno())
    except (OSError, ValueError):
        return None

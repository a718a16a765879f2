"""A line of progress for commands that take long, on a terminal only."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_npudebug.core.text import format_size
from pytest_npudebug.system import clock
from pytest_npudebug.system.unpatched import Path, threading

#: Seconds between two updates, and before the first: a quick command shows nothing.
_INTERVAL = 0.5
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress(command: str) -> Iterator[None]:
    """While the block runs, show how long it has taken and how much it has read."""
    # Under `npudebug run`, the terminal belongs to the program that is run.
    if command == "run" or not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_show_until, args=(done, command), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _show_until(done: threading.Event, command: str) -> None:
    started = clock.elapsed()
    read_before = _bytes_read()
    has_shown = False
    while not done.wait(_INTERVAL):
        seconds = clock.elapsed() - started
        size = format_size(_bytes_read() - read_before)
        _write(f"{_ERASE_LINE}npudebug {command}: {seconds:.0f} s, {size} read")
        has_shown = True
    if has_shown:
        _write(_ERASE_LINE)


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _bytes_read() -> int:
    """All that this process has read so far; 0 where the kernel does not say."""
    try:
        return int(Path("/proc/self/io").read_text().split()[1])
    except (OSError, IndexError, ValueError):
        return 0

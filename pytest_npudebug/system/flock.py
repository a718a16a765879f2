"""Locks between processes, with flock(2).

`filelock` does not fit a file that matters for more than its lock, as a card's lease and a recipe's
metadata do. It truncates the file that it locks. Whether it deletes the file, and what it does when
a fork exits, depends on its version.

`try_lock` and `wait_for_lock` return a descriptor. The lock lasts until the caller has closed it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_npudebug.system import clock
from pytest_npudebug.system.unpatched import Path, fcntl, os

#: Seconds between two tries. The pause doubles, since most locks are held only for a moment.
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.05


def try_lock(path: Path, flags: int, *, shared: bool = False) -> int | None:
    """Lock the file at once. None if another descriptor holds the lock.

    `flags` are those of `os.open`. Reading is enough for a lock, so the file may be another
    user's. Without `os.O_CREAT`, a missing file raises `FileNotFoundError`.
    """
    operation = fcntl.LOCK_EX
    if shared:
        operation = fcntl.LOCK_SH
    while True:
        # Others can write in these folders, so the name may stand for a link or a FIFO.
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
            was_deleted = os.fstat(descriptor).st_nlink == 0
        except BlockingIOError:
            os.close(descriptor)
            return None
        except BaseException:
            os.close(descriptor)
            raise
        if not was_deleted:
            return descriptor
        # A lock on a file that was deleted since it was opened would keep nobody out.
        os.close(descriptor)


def wait_for_lock(path: Path, flags: int, timeout: float) -> int | None:
    """Lock the file as `try_lock` does. None if it is still held after `timeout` seconds."""
    deadline = clock.elapsed() + timeout
    pause = _FIRST_PAUSE
    while True:
        descriptor = try_lock(path, flags)
        if descriptor is not None:
            return descriptor
        if clock.elapsed() >= deadline:
            return None
        clock.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


@contextmanager
def holding(path: Path, timeout: float) -> Iterator[None]:
    """Keep others out of the block. Raises `TimeoutError` if one is still in it after `timeout`."""
    descriptor = wait_for_lock(path, os.O_RDWR | os.O_CREAT, timeout)
    if descriptor is None:
        raise TimeoutError(f"{path} was still locked after {timeout:g} s")
    owner = os.getpid()
    try:
        yield
    finally:
        # A fork that was made in the block shares the lock. It must neither keep it nor end it.
        if os.getpid() == owner:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)

"""The real time, also while a test has frozen the clock or travels in time."""

from __future__ import annotations

import ctypes

from pytest_npudebug.system.unpatched import time

__all__ = ["FILE_TICK", "elapsed", "file_boundary", "now", "sleep"]

#: Linux's CLOCK_REALTIME_COARSE, which stamps files and runs up to one tick behind.
_FILE_CLOCK = 5
#: The longest such tick, in seconds.
FILE_TICK = 0.02

# time-machine patches the code behind the `time` module's functions, so no copy of them escapes
# it. It does that for the real-time clock only, which is therefore read from the C library.
_libc_clock_gettime = ctypes.PyDLL(None).clock_gettime
_Timespec = ctypes.c_long * 2


def now() -> float:
    """Seconds since the epoch, like `time.time()`."""
    value = _Timespec()
    _libc_clock_gettime(time.CLOCK_REALTIME, value)
    seconds: int = value[0]
    nanoseconds: int = value[1]
    return seconds + nanoseconds / 1e9


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def elapsed() -> float:
    """Seconds on a clock that never goes back, and that all processes of the machine share."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def file_boundary() -> float:
    """A time that divides the files written so far from all later ones, by their stamps.

    It waits, for a few milliseconds, until the clock that stamps files has caught up with it.
    """
    moment = now()
    for _ in range(50):
        if time.clock_gettime(_FILE_CLOCK) >= moment:
            break
        sleep(0.001)
    return moment

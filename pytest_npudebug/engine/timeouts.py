"""Time limits: the plugin's own for a test in this process, and pausing them for its own work."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import pytest

from pytest_npudebug.core.causes import Diagnosis
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.evidence import endings
from pytest_npudebug.system import clock, process_tree, stacks, watchdog
from pytest_npudebug.system.debug_log import debug_log, ignoring
from pytest_npudebug.system.environ import Overlay
from pytest_npudebug.system.unpatched import Path, os, signal, threading
from pytest_npudebug.system.watchdog import CannotWatch, TimedTest, Watchdog

#: A test may swallow the timeout, and its teardown may hang too. After this many timeouts of one
#: test the watchdog gets no more answers, and aborts the process.
_MAX_TIMEOUTS = 4
#: The first of these that the suite does not use interrupts a test. SIGALRM belongs to
#: pytest-timeout and to the tests, and the C library's threads use the first real-time signals.
_SIGNALS = range(signal.SIGRTMIN + 4, watchdog.EXIT_SIGNAL)
#: How soon to try again when the deadline has passed between two phases.
_RETRY_SECONDS = 0.01
#: How much longer than pytest-timeout's limit a child gets, at least.
_BACKSTOP_SECONDS = 5


def _in_main_thread() -> bool:
    """Not by `current_thread`, which would call a test's mock of `threading.get_ident`."""
    return threading.get_ident() == threading.main_thread().ident


class _TimerOrder(NamedTuple):
    """The arguments with which pytest-timeout has set a test's timer."""

    item: pytest.Item
    settings: Any


class OwnWork:
    """A context manager around the plugin's own work, which must not count against a test's time.

    It pauses the plugin's timeout, through `pause`, and that of pytest-timeout. Anybody else's
    alarm goes on, such as one with which a conftest limits the whole session. Each process has one
    of these, and blocks may be nested.
    """

    def __init__(self, config: pytest.Config, pause: Callable[[bool], None]) -> None:
        self._config = config
        self._pause = pause
        self._depth = 0
        self._order: _TimerOrder | None = None
        #: When pytest-timeout's timer will fire, if that is a thread and is running.
        self._thread_deadline: float | None = None
        #: During a pause, the seconds that were left to that thread or to pytest-timeout's alarm.
        self._thread_left: float | None = None
        self._alarm_left: float | None = None
        config.pluginmanager.register(self)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        is_resumed = self._thread_left is not None
        if not is_resumed:
            self._order = _TimerOrder(item, settings)
        self._thread_deadline = None
        # Outside the main thread, pytest-timeout uses a thread whatever its settings say.
        if settings.method == "thread" or not _in_main_thread():
            self._thread_deadline = clock.elapsed() + settings.timeout

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._thread_deadline = None

    def backstop(self, item: pytest.Item) -> float | None:
        """After how long to end a child in which pytest-timeout has not worked.

        Its signal does not interrupt native code. None if it does not limit this whole test.
        """
        if self._order is None or self._order.item is not item or self._order.settings.func_only:
            return None
        timeout: float = self._order.settings.timeout
        return timeout + max(timeout, _BACKSTOP_SECONDS)

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._pause_alarm()
            self._pause(True)
            self._pause_thread()

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._pause(False)
            self._resume_thread()
            self._resume_alarm()

    def _pause_alarm(self) -> None:
        """A process has one alarm. It belongs to whoever has set the signal's handler."""
        if self._order is None:
            return
        handler = signal.getsignal(signal.SIGALRM)
        if getattr(handler, "__module__", None) == "pytest_timeout":
            self._alarm_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)

    def _resume_alarm(self) -> None:
        if self._alarm_left:
            signal.setitimer(signal.ITIMER_REAL, self._alarm_left)
        self._alarm_left = None

    def _pause_thread(self) -> None:
        if self._order is not None and self._thread_deadline is not None:
            self._thread_left = max(self._thread_deadline - clock.elapsed(), 0.001)
            self._config.hook.pytest_timeout_cancel_timer(item=self._order.item)

    def _resume_thread(self) -> None:
        if self._order is not None and self._thread_left is not None:
            settings = self._order.settings._replace(timeout=self._thread_left)
            self._config.hook.pytest_timeout_set_timer(item=self._order.item, settings=settings)
        self._thread_left = None


@dataclass
class _Countdown:
    """The time limit of one test, from `TimeLimit.start` to `TimeLimit.stop`."""

    seconds: float
    note: Path
    #: Takes the cause, with the stacks.
    suspect: Callable[[Diagnosis], None]
    #: The process that it runs in. A fork that the test makes is not limited by it.
    pid: int
    token: str
    #: The processes that were there before the test, and that a timeout must not end.
    earlier: set[int]
    #: What was left of the time when the clock last stopped.
    left: float
    #: None while the clock stands still.
    deadline: float | None = None
    timeouts: int = 0


class TimeLimit:
    """The timeout for tests that run in the pytest process, which has one of these.

    `start` and `stop` are called within `OwnWork`, whose end sets the clock going through `pause`.
    The watchdog process keeps the time, and sends a signal whose handler fails the test. `servers`
    gives the processes of wider fixtures, which outlive a test that times out.

    It is also a pytest plugin, for a test that has blocked that signal or replaced its handler.
    Such a test fails at the end of the phase in which it overran, unless the watchdog has aborted
    the process by then.
    """

    def __init__(self, servers: Callable[[], frozenset[int]]) -> None:
        self._servers = servers
        self._watchdog: Watchdog | None = None
        self._signal = 0
        self._countdown: _Countdown | None = None
        self._variables = Overlay()
        #: The servers that were there at a timeout. One that hangs would outlast its fixture.
        self._doubtful: set[int] = set()

    def start(self, seconds: float, note: Path, suspect: Callable[[Diagnosis], None]) -> None:
        """Raises `SettingError` if the timeout could not work."""
        __tracebackhide__ = True
        if not _in_main_thread():
            raise SettingError(
                "a timeout cannot interrupt this test, because pytest does not run in the main "
                "thread. Call pytest.main there, or give the test a new process with "
                "@pytest.mark.npu_collect or --npu-isolate."
            )
        self._choose_signal()
        countdown = _Countdown(
            seconds=seconds,
            note=note,
            suspect=suspect,
            pid=os.getpid(),
            token=os.urandom(8).hex(),
            earlier=process_tree.others(),
            left=seconds,
        )
        try:
            self._tell_watchdog(countdown)
        except CannotWatch as error:
            raise SettingError(
                f"a timeout cannot work, because its watchdog process did not start: {error}. "
                "Fix that, or give the test a new process with @pytest.mark.npu_collect or "
                "--npu-isolate."
            ) from None
        self._countdown = countdown
        self._variables.apply({watchdog.VARIABLE: countdown.token})
        stacks.prepare()

    def pause(self, paused: bool) -> None:
        countdown = self._countdown
        if countdown is None or countdown.pid != os.getpid():
            return
        if countdown.deadline is not None:
            countdown.left = countdown.deadline - clock.elapsed()
        if paused:
            self._set_clock(countdown, None)
        else:
            self._set_clock(countdown, countdown.left)

    def stop(self) -> None:
        if self._countdown is not None:
            self._countdown = None
            stacks.unprepare()
            self._variables.restore()

    def close(self) -> None:
        """At the end of the run."""
        self._close_watchdog()
        for number in _SIGNALS:
            if signal.getsignal(number) == self._interrupt:
                with ignoring(ValueError, doing="restore a signal"):
                    signal.signal(number, signal.SIG_IGN)  # This drops one that is still pending.
                    signal.signal(number, signal.SIG_DFL)
        if self._doubtful:
            process_tree.end(self._doubtful & process_tree.others())

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self) -> None:
        __tracebackhide__ = True
        self._fail_if_overdue()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self) -> None:
        __tracebackhide__ = True
        self._fail_if_overdue()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self) -> None:
        __tracebackhide__ = True
        self._fail_if_overdue()

    def _choose_signal(self) -> None:
        """An earlier test or a fixture may have taken or blocked the one that was used so far."""
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        for number in _SIGNALS:
            is_free = signal.getsignal(number) in (signal.SIG_DFL, self._interrupt)
            if is_free and number not in blocked:
                signal.signal(number, self._interrupt)
                self._signal = number
                return
        self._signal = 0

    def _describe(self, countdown: _Countdown) -> TimedTest:
        return TimedTest(
            pid=countdown.pid,
            signal=self._signal,
            message=f"the test timed out after {countdown.seconds:g} s",
            note=str(countdown.note),
            token=countdown.token,
            helpers=list(process_tree.helpers),
            shared=list(countdown.earlier | self._servers()),
        )

    def _set_clock(self, countdown: _Countdown, seconds: float | None) -> None:
        """Give the test this much time from now on, or with None, stop its clock."""
        if seconds is None:
            countdown.deadline = None
        else:
            countdown.deadline = clock.elapsed() + seconds
        # With no watchdog, an overrun still fails at the phase's end, and the next start says why.
        with ignoring(CannotWatch, doing="replace the watchdog"):
            self._tell_watchdog(countdown)

    def _tell_watchdog(self, countdown: _Countdown) -> None:
        """Starts one if this process has none, or if something has killed it."""
        if self._watchdog is not None and self._watchdog.owner == os.getpid():
            is_alive = self._watchdog.set(countdown.deadline, self._describe(countdown))
            if is_alive:
                return
        self._close_watchdog()
        self._watchdog = Watchdog()
        self._watchdog.set(countdown.deadline, self._describe(countdown))

    def _close_watchdog(self) -> None:
        if self._watchdog is not None and self._watchdog.owner == os.getpid():
            self._watchdog.close()
        self._watchdog = None

    def _overdue(self) -> _Countdown | None:
        """The running test's countdown, if it is to be failed now."""
        countdown = self._countdown
        if countdown is None or countdown.pid != os.getpid() or countdown.deadline is None:
            return None
        if clock.elapsed() < countdown.deadline or countdown.timeouts >= _MAX_TIMEOUTS:
            return None
        return countdown

    def _fail_if_overdue(self) -> None:
        __tracebackhide__ = True
        countdown = self._overdue()
        if countdown is not None:
            self._time_out(countdown)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        """The signal's handler. A signal that was blocked may come long after its test."""
        __tracebackhide__ = True
        countdown = self._overdue()
        if countdown is None:
            return
        if _is_within_a_phase(frame):
            self._time_out(countdown)
        # Between two phases, an exception would end the whole run.
        self._set_clock(countdown, _RETRY_SECONDS)

    def _time_out(self, countdown: _Countdown) -> NoReturn:
        """Take the stacks, end the test's processes, and fail it. The rest gets the time anew."""
        __tracebackhide__ = True
        countdown.timeouts += 1
        self._set_clock(countdown, None)
        test = self._describe(countdown)
        debug_log.write(test.message)
        diagnosis = endings.noted_timeout(countdown.note, countdown.pid)
        if countdown.timeouts == 1:  # A teardown that hangs afterwards is a consequence.
            if diagnosis is None:
                diagnosis = endings.diagnosis("timeout", test.message, test.pid, test.take_stacks())
            countdown.suspect(diagnosis)
        test.end_processes()
        self._doubtful |= process_tree.family(self._servers())
        self._set_clock(countdown, countdown.seconds)
        pytest.fail(f"npudebug: {test.message}")


def _is_within_a_phase(frame: FrameType | None) -> bool:
    """Whether pytest's `CallInfo.from_call` is on the stack, to make a report of an exception."""
    return any(each.f_code.co_name == "from_call" for each, _ in traceback.walk_stack(frame))

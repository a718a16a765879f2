"""The part of an attempt that lives in the test's own process, be that pytest's or a child."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pytest

from pytest_npudebug.core.errors import LateSettingWarning
from pytest_npudebug.engine.failing import fail
from pytest_npudebug.engine.fixture_secrets import FixtureSecrets
from pytest_npudebug.engine.judging import Check, Wrap, judge_test
from pytest_npudebug.engine.servers import Servers
from pytest_npudebug.engine.timeouts import OwnWork
from pytest_npudebug.evidence.comparisons import compared_numbers
from pytest_npudebug.evidence.faults import CardError
from pytest_npudebug.evidence.inside_view import InsideView
from pytest_npudebug.evidence.launching import find_launchers
from pytest_npudebug.evidence.link import Link, LocalSetup
from pytest_npudebug.evidence.process import LATE_ADVICE, ThisProcess
from pytest_npudebug.system import clock, environ
from pytest_npudebug.system.debug_log import ignoring

#: How the messages begin with which pytest-timeout and this plugin end a test.
_TIMEOUT = re.compile(r"Timeout |npudebug: the test timed out")


class Host(NamedTuple):
    """What the tests of one process share."""

    process: ThisProcess
    own_work: OwnWork
    servers: Servers
    wrap: Wrap
    secrets: FixtureSecrets


class LocalTest:
    """Sets a test's variables, waits for the card after its call, and judges what it expects.

    It is made before the test's fixtures and closed after their teardown. Meanwhile it stands in
    for the item's `runtest`, so that a failure of its own is the call's, which xfail can cover.
    For a test that asks for nothing and passes, it makes no view, and so costs little.

    `find_check` gives the marker's `check=`. A function cannot be sent through the link.
    """

    def __init__(
        self, item: pytest.Item, host: Host, link: Link, find_check: Callable[[], Check | None]
    ) -> None:
        self._item = item
        self._host = host
        self._process = host.process
        self._link = link
        self._find_check = find_check
        #: None as long as the test has asked for nothing.
        self.setup: LocalSetup | None = None
        #: Whether the call is running. A report that is made meanwhile is a subtest's.
        self.in_call = False
        self.has_failed = False
        #: After a timeout the card may be what hangs, so nothing waits for it.
        self._has_hung = False
        self._view: InsideView | None = None
        #: What was so before the test's own code ran, to see what that has changed.
        self._environ = environ.snapshot()
        self._module_count = len(sys.modules)
        self._fixed_before: Sequence[str] = ()

        self._process.overrides.begin()
        self._process.card.begin_test()
        self._process.memory.begin_test(item.nodeid, link.keep_memory)
        self._runtest = item.runtest
        self._earlier_override = vars(item).get("runtest")
        vars(item)["runtest"] = self._call

    @property
    def view(self) -> InsideView:
        if self._view is None:
            self._view = InsideView(self._link, self._process, self._host.own_work)
        return self._view

    def configure(self, *, collect: bool = False) -> InsideView:
        """Apply the test's own settings. A fixture that comes later may add the collect set."""
        __tracebackhide__ = True
        if self.setup is not None and (self.setup.collects or not collect):
            return self.view
        with self._host.own_work:
            self.setup = self._link.plan_within_process(collect)
            self.view.refresh()
            warning = self.view.apply(self.setup.changes, self.setup.asked)
            if warning:
                self._link.warn(warning, LateSettingWarning, "own paths")
            self._fixed_before = list(self._process.runtimes.fixed)
            self._environ = environ.snapshot()
        return self.view

    # The call and the teardown.

    def _call(self) -> None:
        __tracebackhide__ = True
        self.in_call = True
        try:
            self._run_profiled()
        finally:
            self.in_call = False
        if self.setup and self.setup.is_judged:
            check = None
            if self.setup.has_check:
                check = self._find_check()
            judge_test(self.view, self.setup.expectations, check, self._host.wrap)

    def _run_profiled(self) -> None:
        __tracebackhide__ = True
        if self.setup and self.setup.profiled:
            with self.view.profiling.call():
                self._run_and_wait()
        else:
            self._run_and_wait()

    def _run_and_wait(self) -> None:
        __tracebackhide__ = True
        try:
            self._runtest()
        except pytest.skip.Exception:
            self._wait_for_card()
            self._fail_if_the_card_has()
            raise
        except (Exception, pytest.fail.Exception) as error:
            self._has_hung = _is_timeout(error)
            # The test has failed already. What the card says becomes the cause.
            self._wait_for_card()
            self.view.pop_card_error()
            raise
        self._wait_for_card()
        self._fail_if_the_card_has()

    def after_teardown(self) -> None:
        """Wait for the work that the fixtures have queued."""
        __tracebackhide__ = True
        if self.setup and self.setup.profiled:
            self.view.profiling.close()
        card = self._process.card
        if self._has_hung:
            card.fall_behind()
            self._process.memory.skip_test()
        else:
            self._take(card.wait_after_test())
        warning = card.take_warning()
        if warning:
            self._link.warn(warning)
        self._fail_if_the_card_has()

    def _wait_for_card(self) -> None:
        __tracebackhide__ = True
        if not self._has_hung:
            self._take(self._process.card.wait())

    def _take(self, raised: CardError | None) -> None:
        if raised:
            with self._host.own_work:
                self.view.take(raised)

    def _fail_if_the_card_has(self) -> None:
        __tracebackhide__ = True
        if self._view is None:
            return
        error = self._view.pop_card_error()
        if error:
            problem = "the work that this test had queued on the card failed (--npu-sync)"
            fail(f"npudebug: {problem}:\n{error}")

    # After each phase.

    def needs_look(self, report: pytest.TestReport) -> bool:
        """Whether `look` could find anything. This takes microseconds."""
        if report.failed or len(sys.modules) != self._module_count:
            return True
        return self._process.overrides.found is not None or self._process.runtimes.has_moved_on()

    def look(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """See what a runtime has read, now, while monkeypatched variables still stand."""
        self._module_count = len(sys.modules)
        if self._process.runtimes.probe():
            self._process.refresh()
        override = self._process.overrides.found
        if override:
            self._link.leave_lease(*override)
        if report.failed:
            if call.excinfo and not (self.has_failed or self._has_hung):
                self._look_at_first_error(call.excinfo.value)
            self.has_failed = True
            self._link.use_servers(self._host.servers.of_test(self._item))
            self._link.learn_launchers(find_launchers(self._process.runtimes.loaded))
            self._look_for_late_settings()

    def _look_at_first_error(self, error: BaseException) -> None:
        """Its frames, and the tensors in them, exist only in this process."""
        holdings = self._process.memory.holdings()
        if holdings:
            self._link.share_card(holdings)
        if self.view.options.redact:
            return
        with ignoring(Exception, doing="find the items in which a comparison failed"):
            numbers = compared_numbers(error, self._process.backends)
            if numbers:
                self._link.differ(numbers)

    def _look_for_late_settings(self) -> None:
        """The test may have failed because it set a variable that a runtime had read already."""
        before = environ.decode(self._environ.items())
        for name in self.view.overlay.originals:  # These went through the plugin, and were checked.
            if self.view.env.get(name):
                before[name] = self.view.env[name]
        now = environ.current()
        changed = [name for name in before.keys() | now.keys() if now.get(name) != before.get(name)]
        late = self._process.too_late({name: now.get(name) for name in changed})
        diagnosis = self._process.moved_log(before, late, self.view.since - clock.FILE_TICK)
        if diagnosis:
            self._link.suspect(diagnosis)
        elif late:
            problem = f"the test changed {', '.join(late)} after the runtime had read it."
            self._link.note(f"{problem} {self._process.runtimes.origin()} {LATE_ADVICE}")

    # The end.

    def close(self) -> None:
        """Give the item its `runtest` back, and restore the variables."""
        vars(self._item).pop("runtest", None)
        if self._earlier_override:  # Another plugin had put its own in place.
            vars(self._item)["runtest"] = self._earlier_override
        if self._view is None:
            return
        try:
            if self.setup and self.setup.is_unusual:
                self._warn_of_kept_variables()
        finally:
            self._view.overlay.restore()

    def _warn_of_kept_variables(self) -> None:
        self._process.runtimes.probe(thorough=True)
        late = self._process.too_late(self.view.overlay.originals)
        kept = [name for name in late if name not in self._fixed_before]
        if kept:
            self._link.warn(
                "a runtime started during this test, so later tests in this process keep its "
                f"{', '.join(kept)}. @pytest.mark.npu_collect gives a test a process of its own.",
                LateSettingWarning,
            )


def _is_timeout(error: BaseException) -> bool:
    return isinstance(error, pytest.fail.Exception) and _TIMEOUT.match(str(error)) is not None

"""Which tests the engine follows, where each one runs, and the steps of its attempt."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import pytest

from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.settings import Settings
from pytest_npudebug.engine.capturing import captured_as_teardown
from pytest_npudebug.engine.compat import other_plugins
from pytest_npudebug.engine.compat.hook_filter import HookSplit
from pytest_npudebug.engine.failing import refusing, without_xfail
from pytest_npudebug.engine.investigate.investigator import Investigator
from pytest_npudebug.engine.investigate.step import FailedTest
from pytest_npudebug.engine.leasing import Leasing
from pytest_npudebug.engine.markers import MARKER, Resolver
from pytest_npudebug.engine.more_cards.moves import Moves
from pytest_npudebug.engine.pytest_process import PytestProcess
from pytest_npudebug.engine.results import failures, outcomes
from pytest_npudebug.engine.runners.base import Runner
from pytest_npudebug.engine.runners.children import Children
from pytest_npudebug.engine.runners.groups import Groups, key_of
from pytest_npudebug.engine.runners.in_child import ChildRunner, Placement
from pytest_npudebug.engine.runners.in_process import InProcessRunner
from pytest_npudebug.engine.teardown import LateReports, tear_down
from pytest_npudebug.engine.terminal import Terminal
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.evidence.view import View
from pytest_npudebug.store.attempt import Attempt
from pytest_npudebug.store.journal import Journal
from pytest_npudebug.system.debug_log import debug_log, ignoring
from pytest_npudebug.system.unpatched import os

_PDB = (
    "--pdb cannot stop in a new process: marked tests run there without it. "
    "isolate=False keeps one here."
)
_UNREACHED = (
    "--npu-env and --npu-timeout reach only tests with the marker or a fixture; "
    "--npu-watch covers them all"
)


class Parts(NamedTuple):
    """The objects that the engine makes once, and that each attempt uses."""

    run: Run
    journal: Journal
    here: PytestProcess
    resolver: Resolver
    leasing: Leasing
    moves: Moves
    groups: Groups
    children: Children
    late_reports: LateReports
    investigator: Investigator
    terminal: Terminal


class Attempts:
    """The pytest plugin that gives each test a `Runner`, from its setup to its teardown report.

    A test is followed if it `asks`, by the marker or a fixture, or if the run is watched. It runs
    in this process, unless its settings isolate it or this process has *retired*: a process that
    is poisoned, or has a bad card, gives up its fixtures and leaves all its tests to a child.
    """

    def __init__(
        self, config: pytest.Config, parts: Parts, asks: Callable[[pytest.Item], bool]
    ) -> None:
        self._config = config
        self._parts = parts
        self._run = parts.run
        self._here = parts.here
        self._own_work = parts.here.host.own_work
        self._asks = asks
        self._hooks = HookSplit(config, self.runs_in_child, self._run_test)
        self._has_retired = False
        #: The running test, and its runner. Warnings point at the test.
        self.item: pytest.Item | None = None
        self._runner: Runner | None = None

    # Which tests, and where.

    def is_followed(self, item: pytest.Item) -> bool:
        return self._run.options.watch or self._asks(item)

    def runs_in_child(self, item: pytest.Item) -> bool:
        """As far as that can be known before the test's setup."""
        if self._has_retired or self._parts.moves.has_moved:
            return True
        settings = self._peek(item)
        return settings is not None and settings.isolate

    def _peek(self, item: pytest.Item) -> Settings | None:
        """The test's settings before its setup. None if it has none, or they are wrong."""
        if not self.is_followed(item):
            return None
        if not (self._asks(item) or self._others_may_give_settings()):
            return self._parts.resolver.plain
        errors = (Exception, pytest.skip.Exception, pytest.fail.Exception)
        with ignoring(*errors, doing="read a test's settings before its setup"):
            return self._parts.resolver.peek(item)
        return None  # The error is raised again at its setup.

    def _run_test(self, item: pytest.Item, protocol: Callable[[], object]) -> object:
        """Under a lease, a test that is skipped for want of cards runs again with more."""
        if not self._parts.leasing.own:
            return protocol()
        settings = self._peek(item)
        asked = None
        if settings and settings.isolate:
            asked = settings.devices
        return self._parts.moves.run(item, asked, protocol)

    def _others_may_give_settings(self) -> bool:
        """Whether a test that asks for nothing may still have settings of its own."""
        if self._run.options.profile:
            return True
        return bool(self._config.hook.pytest_npu_settings.get_hookimpls())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, None, None]:
        self._hooks.install()
        if any(item.get_closest_marker(MARKER) for item in getattr(session, "items", ())):
            # A child needs it. Later, a neighbour's fixture may have put a fake disk in its way.
            other_plugins.make_basetemp(self._config)
        yield

    # The start of an attempt.

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        __tracebackhide__ = True
        if self._runner and self._runner.item is item:
            # pytest-retry starts again with no report on the last attempt.
            self.end_without_report("failed")
        if self.is_followed(item):
            with refusing():
                self._start(item, asks=self._asks(item))
        elif self._run.options.env or self._run.options.timeout:
            self._parts.terminal.remark(_UNREACHED)

    def view_of(self, item: pytest.Item, *, collect: bool) -> View:
        """For the fixtures. A test that uses `request.getfixturevalue` was not prepared for one."""
        __tracebackhide__ = True
        with refusing():
            if self._runner is None:
                self._start(item, asks=True)
            if not isinstance(self._runner, InProcessRunner):
                raise SettingError(
                    "the marker came too late for a new process. Add it at collection."
                )
            return self._runner.local.configure(collect=collect)

    def _start(self, item: pytest.Item, *, asks: bool) -> None:
        __tracebackhide__ = True
        self.item = item
        resolver = self._parts.resolver
        settings = resolver.plain
        if asks or self._others_may_give_settings():
            settings = resolver.take(item)
        settings = self._parts.moves.settings(item, settings)
        if not self._parts.journal.records:
            self._run.dir.check()
        retirement = None
        if not (settings.isolate or self._has_retired):
            retirement = self._make_ready_here(item, settings)
        with self._own_work:
            attempt = self._parts.journal.begin(item.nodeid)
            if settings.isolate or self._has_retired:
                self._runner = self._child_runner(item, settings, attempt)
            else:
                self._runner = self._local_runner(item, settings, attempt)
            if retirement and retirement.excinfo:
                self._parts.late_reports.add(item, self._runner.fail_late(retirement))
            differs = settings is not resolver.plain and settings != resolver.plain
            self._runner.start(has_own_settings=asks or self._run.options.profile or differs)

    def _make_ready_here(
        self, item: pytest.Item, settings: Settings
    ) -> pytest.CallInfo[None] | None:
        """Get this process's card. If that is bad, retire, and return how the teardown went."""
        __tracebackhide__ = True
        with self._own_work:
            has_usable_card = self._parts.leasing.acquire_own(item.nodeid, settings)
        # What follows is the suite's work, so it counts against the suite's time limits.
        if has_usable_card:
            self._here.catch_up(settings.timeout)
            return None
        return self._retire(item.session, settings.timeout)

    def _local_runner(self, item: pytest.Item, settings: Settings, attempt: Attempt) -> Runner:
        __tracebackhide__ = True
        self._parts.leasing.give_own(attempt, settings)
        return InProcessRunner(self._run, self._parts.journal, item, settings, attempt, self._here)

    def _child_runner(self, item: pytest.Item, settings: Settings, attempt: Attempt) -> Runner:
        self._hooks.leave_to_child()
        for text in other_plugins.prepare_for_child(item):
            way_out = ""
            if settings.isolate:
                way_out = ". isolate=False keeps a test here."
            self._run.notices.warn(text + way_out, once=text)
        if settings.isolate and self._config.getoption("usepdb", False):
            self._parts.terminal.remark(_PDB)
        parts = self._parts
        key = key_of(item, settings)
        placement = Placement(key, parts.groups.following(item, settings, key))
        host = self._here.host
        return ChildRunner(
            self._run, parts.journal, item, settings, attempt, host, parts.children, placement
        )

    # Its teardown and its reports.

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self) -> None:
        __tracebackhide__ = True
        if isinstance(self._runner, InProcessRunner):
            self._runner.local.after_teardown()
        elif self._runner is None:
            self._here.process.card.fall_behind()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo:
            return
        report = without_xfail(item, call, outcome.get_result())
        moves = self._parts.moves
        attempt = None
        if self._runner:
            attempt = self._runner.attempt
            report = self._runner.report(call, report)
        if call.when == "teardown":
            self._finish(report)
            report = self._parts.late_reports.in_place_of(item, report)
            report = moves.last_report(report, attempt)
        elif self._parts.leasing.own and not self._is_in_a_subtest():
            moves.review(report, attempt)
        has_not_started = attempt is None and call.when == "setup" and not report.passed
        if has_not_started and self.is_followed(item) and not moves.will_move:
            self._record_unstarted(report)
        outcome.force_result(report)

    def _is_in_a_subtest(self) -> bool:
        return isinstance(self._runner, InProcessRunner) and self._runner.local.in_call

    def _record_unstarted(self, report: pytest.TestReport) -> None:
        """A test that was skipped by a mark, or refused, before it got a runner."""
        with self._own_work, self._run.notices.guard("write into the run directory"):
            attempt = self._parts.journal.begin(report.nodeid)
            outcomes.note(attempt.record, report)
            self._parts.journal.save(attempt)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self._runner and not self._runner.record.failure:
            with self._run.notices.guard("record the failure"):
                self._runner.record.failure = failures.of_interrupt(excinfo.value, self._config)

    # The end of an attempt.

    def end_without_report(self, outcome: str) -> None:
        """End the running attempt, if there is one, on whose teardown no report will come."""
        if self._runner:
            self._runner.record.outcome = outcome
        self._finish(None)

    def _finish(self, teardown: pytest.TestReport | None) -> None:
        runner = self._runner
        self._runner = None
        if runner:
            # A try that was skipped for want of cards leaves no record, unless it met a fault.
            if self._parts.moves.will_move and runner.record.cause is None:
                self._parts.journal.withdraw(runner.attempt)
            with self._own_work:
                try:
                    runner.finish(teardown)
                finally:
                    self._parts.leasing.finished(runner.attempt)
            if self._must_retire():
                self._retire_after(runner)
            if not runner.attempt.is_withdrawn:
                test = FailedTest(runner.item, runner.settings, runner.attempt)
                self._parts.investigator.consider(test)
                self._call_evidence_hook(runner)
        self.item = None

    def pytest_runtest_logfinish(self) -> None:
        """Until now pytest has held the values of the test's fixtures, and so their memory."""
        self._here.process.memory.end_test()

    def _call_evidence_hook(self, runner: Runner) -> None:
        if self._config.hook.pytest_npu_evidence.get_hookimpls():
            with self._run.notices.guard("run pytest_npu_evidence"):
                runner.item.ihook.pytest_npu_evidence(item=runner.item, record=runner.record)

    # Retiring.

    def _must_retire(self) -> bool:
        if self._has_retired or not (self._run.options.recover and self._here.is_poisoned):
            return False
        return os.getpid() == self._parts.journal.about.pid  # A fork is about to exit anyway.

    def _retire_after(self, runner: Runner) -> None:
        with captured_as_teardown(runner.item):
            call = self._retire(runner.item.session, runner.settings.timeout)
        if call.excinfo:
            self._parts.late_reports.add(runner.item, runner.fail_late(call))

    def _retire(self, session: pytest.Session, timeout: float | None) -> pytest.CallInfo[None]:
        """Give up the fixtures, which may hold what the child needs. Returns how that went."""
        debug_log.write("this process retires, and leaves its tests to a child")
        self._has_retired = True
        self._hooks.leave_to_child()
        with self._here.limited(timeout):
            return tear_down(session, None)

"""`--npu-investigate`: which failed tests are investigated, and by which steps."""

from __future__ import annotations

from collections import defaultdict

import pytest

from pytest_npudebug.core.errors import NpuDebugError
from pytest_npudebug.engine import witness
from pytest_npudebug.engine.investigate.backward import ForwardLine
from pytest_npudebug.engine.investigate.blocking import BlockingLaunch
from pytest_npudebug.engine.investigate.budget import BudgetSpent
from pytest_npudebug.engine.investigate.first_rerun import FirstRerun
from pytest_npudebug.engine.investigate.polluters import Polluters
from pytest_npudebug.engine.investigate.repeats import Repeats
from pytest_npudebug.engine.investigate.rerun import Reruns
from pytest_npudebug.engine.investigate.step import FailedTest, InvestigationStep
from pytest_npudebug.engine.investigate.turns import Turns
from pytest_npudebug.engine.investigate.wrong_numbers import WrongNumbers
from pytest_npudebug.engine.runners.groups import Purpose, key_of
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.store.journal import Journal
from pytest_npudebug.system.debug_log import ignoring


class Investigator:
    """A pytest plugin that notes the failed tests, and takes them through the steps at the end.

    Each xdist worker has its own. Every chosen test gets one step before any gets the next, so
    that a long search does not use up the budget before the quick answers are in.

    The engine registers its hooks only under `--npu-investigate`.
    """

    def __init__(self, run: Run, journal: Journal, reruns: Reruns) -> None:
        self._run = run
        self._journal = journal
        self._reruns = reruns
        self._turns = Turns(run)
        blocking = BlockingLaunch(run)
        self._first_step = FirstRerun(blocking)
        #: In the order in which they are taken.
        self._further_steps: list[InvestigationStep] = [
            Repeats(blocking),
            ForwardLine(blocking),
            WrongNumbers(run),
            Polluters(),
        ]
        self._failed: dict[pytest.Item, FailedTest] = {}
        self._testimonies: dict[str, witness.Testimony] = {}
        #: By the name of a process that tests share: those that it has run, in their order.
        self._has_run: dict[str, list[pytest.Item]] = defaultdict(list)

    # During the run.

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        witness.Witness.register(session.config, self._run.backends)

    def consider(self, test: FailedTest) -> None:
        """Called after each attempt, also one that has passed. Only a test's last one counts."""
        if not self._run.options.investigations:
            return
        if key_of(test.item, test.settings).purpose is not Purpose.ONE_TEST:
            self._has_run[test.record.process].append(test.item)
        with self._run.notices.guard("note a failure for its investigation"):
            earlier_attempt = self._failed.pop(test.item, None)
            if earlier_attempt and earlier_attempt.has_device_cause:
                self._turns.cancel(earlier_attempt)
            if test.record.failed:
                self._failed[test.item] = test
                if test.has_device_cause:
                    self._turns.reserve(test)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Take the testimony off the report, before another plugin stores or sends it."""
        if report.when == "setup":
            self._testimonies.pop(report.nodeid, None)
        testimony = vars(report).pop(witness.ATTRIBUTE, None)
        if testimony:
            self._testimonies.setdefault(report.nodeid, testimony)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        is_a_plugins_stop = isinstance(excinfo.value, pytest.Session.Interrupted)  # --stepwise
        if not is_a_plugins_stop:
            self._failed.clear()

    # At its end.

    def investigate_all(self) -> None:
        """Ctrl-C ends the investigations, and the run is still written down."""
        with ignoring(KeyboardInterrupt, doing="finish the investigations"):
            under_way = [test for test in self._candidates() if self._begin(test)]
            for step in self._further_steps:
                under_way = [test for test in under_way if self._take(step, test)]

    def _candidates(self) -> list[FailedTest]:
        """Those with a device cause come first."""
        tests = []
        for item, test in self._failed.items():
            tests.append(test._replace(testimony=self._testimonies.get(item.nodeid)))
        tests.sort(key=lambda test: not test.has_device_cause)
        return [test for test in tests if self._first_step.applies(test)]

    def _begin(self, test: FailedTest) -> bool:
        """Give the test its first rerun, if it gets a turn. Returns whether to go on with it."""
        with self._run.notices.guard("investigate a failure"), self._turns.one_at_a_time(test):
            obstacle = self._turns.take(test)
            if obstacle:
                test.attempt.note(f"not run again: {obstacle}")
                self._journal.save(test.attempt)
            elif self._take(self._first_step, test):
                if test.found.runs["failed"] and test.found.verdict != "differs":
                    self._turns.settle(test)
                return True
        return False

    def _take(self, step: InvestigationStep, test: FailedTest) -> bool:
        """Take the step if it applies. Returns whether further ones can be taken."""
        with self._run.notices.guard("investigate a failure"):
            if not step.applies(test):
                return True
            test.attempt.log(f"investigating: {type(step).__name__}")
            try:
                step.run(test._replace(earlier=self._earlier_than(test)), self._reruns)
            except BudgetSpent as spent:
                test.found.add_note(f"{spent}, so the investigation stopped here")
            except NpuDebugError as error:
                text = f"--npu-investigate could not run {test.record.nodeid} again: {error}"
                self._run.notices.warn(text)
                test.attempt.note(text)
            else:
                return True
            finally:
                self._journal.save(test.attempt)
        return False

    def _earlier_than(self, test: FailedTest) -> list[pytest.Item]:
        in_order = list(dict.fromkeys(self._has_run[test.record.process]))
        if test.item not in in_order:  # It had a process to itself.
            return []
        return in_order[: in_order.index(test.item)]

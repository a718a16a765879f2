"""How the tests end that get no record from the engine, written down in case pytest dies."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import pytest

from pytest_npudebug.engine.results import outcomes
from pytest_npudebug.engine.results.failures import describe
from pytest_npudebug.evidence.progress import ProgressLog
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.records.record import Record
from pytest_npudebug.system import clock


class UnwatchedTests:
    """A pytest plugin that follows the tests with these node ids, from their reports alone.

    `RunFacts` registers one before the first test, unless the whole run is watched.
    """

    def __init__(
        self, config: pytest.Config, run: Run, progress: ProgressLog, nodeids: Collection[str]
    ) -> None:
        self._config = config
        self._run = run
        self._progress = progress
        self._nodeids = nodeids
        self._running: Record | None = None

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running = None
        if nodeid in self._nodeids:
            self._running = Record(nodeid, process=self._run.dir.process, started=clock.now())
            self._progress.note_unwatched(replace(self._running, outcome="interrupted"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        record = self._running
        if record is None or record.nodeid != report.nodeid:
            return
        with self._run.notices.guard("record the test's outcome"):
            outcomes.note(record, report, subtest=outcomes.is_subtest(report))
            if report.failed:
                describe(record, report, self._config)
            if report.when == "teardown":
                self._progress.note_unwatched(record)

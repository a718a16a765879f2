"""What the ways of running a test have in common: its reports, and the end of the attempt."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial

import pytest

from pytest_npudebug.core.files import StrPath
from pytest_npudebug.core.settings import Settings
from pytest_npudebug.engine.rerun_hint import investigate_advice
from pytest_npudebug.engine.results import failures, outcomes
from pytest_npudebug.evidence.attempt_evidence import Evidence
from pytest_npudebug.evidence.planner import Planner
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.evidence.view import View
from pytest_npudebug.records.record import ProfileSummary
from pytest_npudebug.report import junit
from pytest_npudebug.store.attempt import Attempt
from pytest_npudebug.store.journal import Journal
from pytest_npudebug.system.unpatched import os


class Runner(ABC):
    """Takes one attempt through pytest's phases. It lives in the pytest process.

    The engine makes it at the test's setup and calls `start`. It then hands it each `report`, and
    calls `finish` after that of the teardown.
    """

    def __init__(
        self, run: Run, journal: Journal, item: pytest.Item, settings: Settings, attempt: Attempt
    ) -> None:
        self._run = run
        self._journal = journal
        self.item = item
        self.attempt = attempt
        self.record = attempt.record
        near: list[StrPath] = [os.path.dirname(item.path), item.config.rootpath]
        self._planner = Planner(run, attempt, settings, near)
        #: None until `start` has begun the attempt, which a bad setting can prevent.
        self._evidence: Evidence | None = None
        self._has_explained = False

    @property
    def settings(self) -> Settings:
        return self._planner.settings

    @abstractmethod
    def start(self, *, has_own_settings: bool) -> None:
        """Runs before the fixtures. Raises `NpuDebugError` if a setting cannot take effect."""

    @abstractmethod
    def report(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> pytest.TestReport:
        """Take note of a report, and return the one that is to stand."""

    @abstractmethod
    def _view(self, evidence: Evidence) -> View:
        """The view through which the evidence is read."""

    @abstractmethod
    def _gather(self, evidence: Evidence) -> None:
        """Move the attempt's files into its run directory, and list them."""

    @abstractmethod
    def _release(self) -> None:
        """Undo what `start` did. It runs whatever went wrong before."""

    def _explain(
        self, report: pytest.TestReport, call: pytest.CallInfo[None] | None = None
    ) -> None:
        """Record a failed report, and add the plugin's section to it."""
        self._describe(report, call)
        evidence = self._evidence
        if evidence is None:
            return
        more_advice = None
        if not self._run.options.investigations:
            more_advice = partial(investigate_advice, self.item)
        with self._run.notices.guard("explain the failure"):
            cause_before = self.record.cause
            evidence.add_console(outcomes.console_of(report))
            evidence.explain(self._view(evidence), more_advice)
            is_news = not self._has_explained or self.record.cause != cause_before
            self._has_explained = True
            if is_news:
                outcomes.set_section(report, evidence.section())

    def _describe(self, report: pytest.TestReport, call: pytest.CallInfo[None] | None) -> None:
        error = None
        if call and call.excinfo:
            error = call.excinfo.value
        with self._run.notices.guard("record the failure"):
            failures.describe(self.record, report, self.item.config, error)

    def finish(self, teardown: pytest.TestReport | None) -> None:
        """End the attempt. `teardown` is None if pytest has made no report on that phase."""
        try:
            with self._run.notices.guard("gather the test's evidence"):
                if self._evidence:
                    self._gather(self._evidence)
                self._note_missing_profile()
        finally:
            self._journal.save(self.attempt)
            self.attempt.log(f"ended, and {self.record.outcome}")
            self._release()
        if teardown is not None and (self.record.cause or self.record.dir):
            teardown.user_properties += junit.properties(self.record, self._run.dir.public)

    def _note_missing_profile(self) -> None:
        wants_profile = self._run.options.profile and self._planner.is_profiled
        if wants_profile and self.record.outcome == "passed" and self.record.profile is None:
            self.record.profile = ProfileSummary("missing")

    def fail_late(self, call: pytest.CallInfo[None]) -> pytest.TestReport:
        """Hold an error against the attempt after it has ended. Returns a report for pytest."""
        self.attempt.log("failed after its teardown")
        report = pytest.TestReport.from_item_and_call(self.item, call)
        outcomes.note(self.record, report)
        self._describe(report, call)
        self._journal.save(self.attempt)
        return report

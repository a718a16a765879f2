"""Choosing the variables and the expectations of one test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pytest_npudebug.core import files
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.locations.expect import Expectation
from pytest_npudebug.core.locations.layout import read_layout
from pytest_npudebug.core.settings import Settings
from pytest_npudebug.core.variables import Env
from pytest_npudebug.evidence.collector import Collector
from pytest_npudebug.evidence.env_plan import Plan
from pytest_npudebug.evidence.profiling import is_profiled
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.store.attempt import Attempt
from pytest_npudebug.system import environ
from pytest_npudebug.system.unpatched import Path


class Planner:
    """Holds one attempt's settings, and turns them into a plan.

    Whoever begins the attempt makes it. A file that the settings name is looked for in the
    directories `near` the test, and then in the working directory. Making a plan raises
    `NpuDebugError` if the settings cannot take effect.
    """

    def __init__(
        self, run: Run, attempt: Attempt, settings: Settings, near: Sequence[files.StrPath] = ()
    ) -> None:
        self._run = run
        self._near = near
        self.attempt = attempt
        self.settings = settings
        self._environ_before: Env | None = None

    @property
    def is_profiled(self) -> bool:
        return is_profiled(self.settings, self._run.options)

    def add_collect_set(self) -> None:
        """For a test that asks for the `npu_collect` fixture while it runs."""
        self.settings = replace(self.settings, collect=True)

    def for_new_process(self, collector: Collector) -> Plan:
        """The plan of a process that starts with this test's settings."""
        return self._plan(collector, self._run.inherited, self._run.cwd)

    def for_running_process(self, collector: Collector) -> Plan:
        """A plan with only what differs from the plan that the whole process has."""
        plan = self._plan(collector, self._inherited_by(collector), files.cwd())
        for name, value in collector.plan.changes.items():
            if name not in plan.changes:
                plan.changes[name] = self._run.inherited.get(name)
                plan.asked.add(name)
            elif plan.changes[name] == value and name not in self.settings.env:
                # It is not set again, since a conftest may have changed it on purpose.
                del plan.changes[name]
                plan.asked.discard(name)
        return plan

    def _inherited_by(self, collector: Collector) -> Env:
        """The environment of the collector's process, without the plugin's own variables."""
        if collector.plan.changes:
            return self._run.inherited
        if self._environ_before is None:
            self._environ_before = environ.current()
        return self._environ_before

    def _plan(self, collector: Collector, inherited: Env, cwd: Path) -> Plan:
        def test_dir() -> Path:
            if self.settings.isolate:  # The tests of a group have one `{dir}`, as they must.
                return collector.staging
            return self.attempt.make_work()

        request = self._run.request(self.settings, collector.staging, test_dir, self._near)
        request = request._replace(inherited=inherited)
        plan = self._run.plan(
            request, cwd, collector.label, self.attempt.cards, profiled=self.is_profiled
        )
        if self.settings.layout is not None:
            plan.expectations += self._layout_entries(request.locate(self.settings.layout))
        return plan

    def _layout_entries(self, path: Path) -> list[Expectation]:
        entries = read_layout(path, self._run.backends.kinds)
        applying = [entry for entry in entries if entry.applies_to(self.attempt.record.nodeid)]
        if not applying:
            raise SettingError(
                f"no `tests` pattern in {path} matches this test, so it would check nothing."
            )
        return applying

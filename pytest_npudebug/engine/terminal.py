"""The plugin's lines in pytest's header and in its summary."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import pytest

from pytest_npudebug.core.settings import Settings
from pytest_npudebug.core.text import printable
from pytest_npudebug.engine.results import outcomes
from pytest_npudebug.evidence.env_plan import make_plan
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.records.jobs import Job
from pytest_npudebug.report import terminal
from pytest_npudebug.store.provenance import own_job
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path


class Terminal:
    """A pytest plugin that prints the run's header and its closing lines.

    The engine registers it, gives it remarks while tests run, and hands it the finished run
    at the end. `more` gives further lines for the header.
    """

    def __init__(self, run: Run, more: Callable[[], Iterable[str]]) -> None:
        self._run = run
        self._more = more
        self._has_header = False
        self._remarks: dict[str, None] = {}
        self._closing_lines: list[str] = []

    def remark(self, text: str) -> None:
        """Say this once, in the summary."""
        self._remarks[text] = None

    def finish(self, job: Job, config: pytest.Config) -> None:
        """Take the finished run, and add its investigations to the sections under the failures.

        pytest has not printed those yet. A JUnit file has been written already.
        """
        [manifest] = job.runs
        with self._run.notices.guard("summarise the run"):
            self._closing_lines = list(self._closing(job))
        sections = {}
        for record in manifest.tests:
            if record.failed and self._run.options.investigations:  # Or a note on why not.
                sections[record.nodeid] = terminal.section(record, self._run.dir.public)
        stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
        for report in (*stats.get("failed", ()), *stats.get("error", ())):
            section = sections.pop(secrets.mask_nodeid(report.nodeid), None)
            if section:
                outcomes.set_section(report, section)

    def pytest_report_header(self) -> list[str]:
        self._has_header = True
        lines = [self._mode(), *self._changed_variables(), *self._more()]
        return [printable(f"npudebug: {line}") for line in lines]

    def pytest_report_collectionfinish(self, config: pytest.Config) -> list[str]:
        """Print the header here if the plugin was activated after collection."""
        is_quiet = config.getoption("verbose", 0) < 0 or config.getoption("no_header", False)
        if self._has_header or is_quiet:
            return []
        return self.pytest_report_header()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = [*self._remarks, *self._closing_lines]
        if lines:
            terminalreporter.write_sep("=", "npudebug")
            terminalreporter.write_line("\n".join(lines))

    def _mode(self) -> str:
        options = self._run.options
        if not options.watch:
            mode = "marked tests"
        elif options.collect:
            mode = "collecting"
        elif options.profile:
            mode = "profiling"
        else:
            mode = "watching"
        return f"{mode}, evidence in {terminal.shown(self._run.dir.path)} (keep={options.keep})"

    def _changed_variables(self) -> Iterator[str]:
        """Which of the job's own variables the tests will not see as they were set."""
        run = self._run
        # Without a flag this is about marked tests, and the marker collects.
        settings = Settings(collect=run.options.collect or not run.options.watch)
        request = run.request(settings, run.dir.path, Path)
        changes = make_plan(run.backends, request, run.cwd, label="", defaults={}).changes
        names: dict[str, list[str]] = {"replaced": [], "removed": []}
        for name, value in changes.items():
            if name not in run.inherited or run.inherited[name] == value:
                continue
            if value is None:
                names["removed"].append(name)
            else:
                names["replaced"].append(name)
        scope = ""
        if not run.options.watch:
            scope = " for marked tests"
        for verb, changed in names.items():
            if changed:
                yield f"{verb} {', '.join(changed)}{scope}"

    def _closing(self, job: Job) -> Iterator[str]:
        [manifest] = job.runs
        yield from terminal.closing(job)
        is_part_of_a_job = manifest.job != own_job(self._run.start)
        if is_part_of_a_job or not manifest.tests:
            yield terminal.job_hint(manifest)

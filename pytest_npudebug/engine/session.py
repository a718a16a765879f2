"""The engine: it makes its parts, registers them with pytest, and ends the run."""

from __future__ import annotations

from collections.abc import Callable, Generator

import pytest

from pytest_npudebug.core.errors import NpuDebugError
from pytest_npudebug.core.options import Start
from pytest_npudebug.engine import warnings
from pytest_npudebug.engine.attempts import Attempts, Parts
from pytest_npudebug.engine.compat.forked import Forks
from pytest_npudebug.engine.compat.xdist import Xdist
from pytest_npudebug.engine.investigate.investigator import Investigator
from pytest_npudebug.engine.investigate.rerun import Reruns
from pytest_npudebug.engine.judging import Wrap
from pytest_npudebug.engine.leasing import Leasing
from pytest_npudebug.engine.markers import Resolver
from pytest_npudebug.engine.more_cards.moves import Moves
from pytest_npudebug.engine.more_cards.stand_ins import StandIns
from pytest_npudebug.engine.options import read_options
from pytest_npudebug.engine.pytest_process import PytestProcess
from pytest_npudebug.engine.results.run_facts import RunFacts
from pytest_npudebug.engine.runners.children import Children
from pytest_npudebug.engine.runners.groups import Groups
from pytest_npudebug.engine.teardown import LateReports
from pytest_npudebug.engine.terminal import Terminal
from pytest_npudebug.evidence.profiling import shortfall
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.evidence.view import View
from pytest_npudebug.records import jobs
from pytest_npudebug.store.finish import close_run
from pytest_npudebug.system.environ import Overlay
from pytest_npudebug.system.unpatched import Path

#: pytest's options under which no test and no fixture runs.
_RUN_NOTHING = ("help", "version", "collectonly", "markers", "showfixtures", "setupplan")


class Engine:
    """The plugin's working part, in the first pytest process and in each xdist worker.

    `plugin.py` makes it before any conftest if an option is given, and else once a collected test
    `asks` for it by the marker or a fixture. `flags` are pytest's parsed options. `wrap` makes the
    object that the fixtures give. The work on each test is that of `Attempts`.
    """

    def __init__(
        self,
        config: pytest.Config,
        flags: object,
        start: Start,
        wrap: Wrap,
        asks: Callable[[pytest.Item], bool],
    ) -> None:
        self._config = config
        self._runs_nothing = any(getattr(flags, name, None) for name in _RUN_NOTHING)
        self._has_started_late = config.pluginmanager.has_plugin("session")
        #: The variables that make the runs which a conftest starts part of this one's job.
        self._passed_on = Overlay()
        self._attempts: Attempts | None = None
        try:
            options = read_options(config, flags, Path(start["cwd"]))
            cwd = Path(config.invocation_params.dir)
            self._run, self._journal = Run.open(options, start, cwd, self._show_warning)
            self._here = PytestProcess(config, self._run, self._journal, wrap)
            config.add_cleanup(self._clean_up)
            self._parts = self._make_parts(flags)
            self._begin_run()
        except NpuDebugError as error:
            raise pytest.UsageError(f"npudebug: {error}") from None
        self._run_facts = RunFacts(
            config, self._run, self._journal, asks=asks, idle=self._runs_nothing
        )
        self.xdist = Xdist(config, self._run, self._journal, self._here)
        self._attempts = Attempts(config, self._parts, asks)
        self._register(self._attempts)

    def _make_parts(self, flags: object) -> Parts:
        run = self._run
        host = self._here.host
        runs_tests = not self._controls_workers(flags)
        leasing = Leasing(self._config, run, host.process.runtimes, runs_tests=runs_tests)
        resolver = Resolver(run.options, run.backends)
        groups = Groups(resolver)
        late_reports = LateReports(can_log=run.is_first)
        children = Children(run, self._journal, leasing, groups, host.own_work, late_reports)
        reruns = Reruns(run, self._journal, host, children)
        terminal = Terminal(run, leasing.header)
        return Parts(
            run=run,
            journal=self._journal,
            here=self._here,
            resolver=resolver,
            leasing=leasing,
            moves=Moves(self._config, leasing, terminal),
            groups=groups,
            children=children,
            late_reports=late_reports,
            investigator=Investigator(run, self._journal, reruns),
            terminal=terminal,
        )

    def _controls_workers(self, flags: object) -> bool:
        """Whether this is xdist's controller. `--pdb` makes xdist run the tests here after all."""
        wants_workers = getattr(flags, "numprocesses", None) or getattr(flags, "tx", None)
        return bool(self._run.is_first and wants_workers and not getattr(flags, "usepdb", False))

    def _begin_run(self) -> None:
        """Check the output directory, open the leases, and set the variables for all tests."""
        run = self._run
        options = run.options
        leasing = self._parts.leasing
        self._passed_on.apply({jobs.VARIABLE: run.inherited[jobs.VARIABLE], **options.passed_on})
        if self._runs_nothing:
            return
        if run.is_first or options.watch:
            run.dir.check()
        if options.lease or options.lease_auto:
            leasing.open(self._parts.children.close_all)
        self._config.add_cleanup(leasing.close)
        for note in leasing.notes:
            self._parts.terminal.remark(note)
        if options.watch:
            self._here.watch(leasing.own)

    def _register(self, attempts: Attempts) -> None:
        parts = self._parts
        plugins: list[object] = [
            parts.here,
            parts.leasing,
            parts.children,
            parts.late_reports,
            parts.groups,
            parts.terminal,
            self._run_facts,
            self.xdist,
        ]
        if self._config.pluginmanager.hasplugin("pytest_forked"):

            def is_followed_here(item: pytest.Item) -> bool:
                return attempts.is_followed(item) and not attempts.runs_in_child(item)

            plugins.append(Forks(self._run, self._journal, self._here, is_followed_here))
        if self._run.options.investigations:
            plugins.append(parts.investigator)
        if parts.leasing.usable:
            plugins.append(parts.moves)
            plugins.append(StandIns(self._config, self._run, self._journal, parts.leasing))
        if not self._runs_nothing:
            plugins.append(attempts)
        for plugin in plugins:
            self._config.pluginmanager.register(plugin)

    def _show_warning(self, warning: Warning) -> None:
        item = None
        if self._attempts:
            item = self._attempts.item
        warnings.show(self._config, item, warning)

    def view_of(self, item: pytest.Item, *, collect: bool) -> View:
        """For the fixtures."""
        __tracebackhide__ = True
        assert self._attempts is not None
        return self._attempts.view_of(item, collect=collect)

    def pytest_runtest_setup(self) -> None:
        if self._has_started_late:  # With no option given, a test must not see a new variable.
            self._passed_on.restore()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, None, None]:
        """The children end before pytest-cov combines what they have covered."""
        yield
        self._parts.children.close_all()
        self._parts.late_reports.log()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        assert self._attempts is not None
        self._attempts.end_without_report("interrupted")
        self._parts.children.close_all()
        with self._run.notices.guard("gather the last log lines"):
            self._here.close()
        self._parts.investigator.investigate_all()
        self._journal.close()
        self.xdist.close(self._parts.late_reports.waiting)
        if self._run.is_first and (self._run.dir.exists or self._journal.records):
            with self._run.notices.guard("finish the run"):
                self._write_run(session)

    def _write_run(self, session: pytest.Session) -> None:
        """Write the manifest and the page, with the records of all processes."""
        run = self._run
        manifest = run.final_manifest(self._journal)
        manifest.set_aside = self._parts.leasing.set_aside
        with run.notices.guard("count the outcomes"):
            self._run_facts.complete(manifest, session)
        job = close_run(manifest, run.dir, run.options, run.backends.kinds, run.notices)
        self._parts.terminal.finish(job, self._config)
        if run.options.profile:
            warning = shortfall(manifest.last_attempts, run.backends, run.options)
            if warning:
                run.notices.warn(warning)

    def _clean_up(self) -> None:
        """Also runs if pytest stops before it has a session, as for a conftest that is broken."""
        self._here.overlay.restore()
        self._passed_on.restore()
        self._journal.close()
        if not self._here.has_runtime:
            self._run.dir.close()

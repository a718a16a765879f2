"""What pytest knows about the run as a whole, as opposed to one attempt."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator

import pytest

from pytest_npudebug.engine.results import counts, stops
from pytest_npudebug.engine.results.crash_copy import CrashCopy
from pytest_npudebug.engine.results.unwatched import UnwatchedTests
from pytest_npudebug.evidence.progress import ProgressLog, conditions_of
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.records.crash import read_crash
from pytest_npudebug.records.manifest import CRASH, GOOD_EXITS, Manifest
from pytest_npudebug.records.record import Failure
from pytest_npudebug.store.finish import close_run
from pytest_npudebug.store.journal import Journal
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import Path

#: xdist's name for its first worker.
_FIRST_WORKER = "gw0"


class RunFacts:
    """A pytest plugin that makes sure that a run says what happened, however it ends.

    The engine registers one in pytest's first process and in each xdist worker. A run can end in
    three ways:

    - The session finishes. The engine calls `complete`, which adds pytest's own counts.
    - An exception ends pytest before its session, as when a conftest cannot be imported. No hook
      is called then, so a cleanup function finishes the run.
    - The process dies. For that case this writes down, as it goes, what was collected, how the
      tests that are not watched have ended, and the stack of a crash.
    """

    def __init__(
        self,
        config: pytest.Config,
        run: Run,
        journal: Journal,
        *,
        asks: Callable[[pytest.Item], bool],
        idle: bool,
    ) -> None:
        """`asks` says whether a test has the marker or a fixture. `idle` is for `--help` etc."""
        self._config = config
        self._run = run
        self._journal = journal
        self._asks = asks
        # A remote worker's files would stay on its machine.
        self._may_write = not idle and "remote" not in run.start
        self._progress = ProgressLog(run)
        self._crash_copy = CrashCopy(config)
        #: Whether it is sure that there will be a run, and the progress log has been begun.
        self._is_writing = False
        self._session_has_finished = False
        #: What ended pytest early, and the exit status that this gives.
        self._stop: tuple[Failure, int] | None = None
        config.add_cleanup(self._clean_up)
        if self._may_write and run.options.watch and run.dir.exists:
            self._begin_writing()
            with ignoring(OSError, doing="prepare for a crash in a conftest"):
                self._crash_copy.cover_conftests(run.dir.own / CRASH)

    def _begin_writing(self) -> None:
        self._is_writing = True
        run = self._run
        root = Path(self._config.rootpath)
        # Without --npu-watch, xdist's controller learns only at the end that there is a run.
        if run.is_first or (run.dir.process == _FIRST_WORKER and not run.options.watch):
            self._progress.note_conditions(root)
        else:
            self._progress.note_root(root)

    def _copy_crashes(self) -> None:
        with ignoring(Exception, doing="prepare for a crash of pytest"):
            self._crash_copy.start(self._run.dir.own / CRASH)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._is_writing:
            self._copy_crashes()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._is_writing and report.failed:
            with self._run.notices.guard("record the collection error"):
                self._progress.note_error(counts.collection_error(report, self._config))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, None, None]:
        """This is the first hook after collection for an engine that a marked test has woken."""
        with self._run.notices.guard("note the collected tests"):
            # In xdist's controller, old pytest's session has no items at all.
            self._note_collection(getattr(session, "items", []))
        yield

    def _note_collection(self, items: list[pytest.Item]) -> None:
        if not self._is_writing:
            if not self._may_write or not any(map(self._asks, items)):
                return
            self._begin_writing()
            for error in counts.collection_errors(self._config):
                self._progress.note_error(error)
        self._copy_crashes()
        self._progress.note_collected(item.nodeid for item in items)
        if not self._run.options.watch:
            nodeids = {item.nodeid for item in items if not self._asks(item)}
            unwatched = UnwatchedTests(self._config, self._run, self._progress, nodeids)
            self._config.pluginmanager.register(unwatched)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._note_stop(excinfo.value, pytest.ExitCode.INTERNAL_ERROR.value)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest and xdist raise subclasses of KeyboardInterrupt to stop at a failure.
        error = excinfo.value
        if type(error) is KeyboardInterrupt or isinstance(error, pytest.exit.Exception):
            self._note_stop(error, stops.exit_status_for(error))

    def _note_stop(self, error: BaseException, status: int) -> None:
        with self._run.notices.guard("record what stopped pytest"):
            self._stop = (stops.describe_stop(error, self._config), status)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._session_has_finished = True
        self._crash_copy.stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        self._crash_copy.stop()

    def complete(self, manifest: Manifest, session: pytest.Session) -> None:
        """Add what pytest knows to the final manifest. Only the first process calls this."""
        counts.complete(manifest, session)
        if manifest.conditions is None:
            manifest.conditions = conditions_of(self._run, Path(self._config.rootpath))
        # pytest finishes its session while a usage error is on its way up.
        error = sys.exc_info()[1]
        if isinstance(error, pytest.UsageError):
            self._note_stop(error, stops.exit_status_for(error))
        if manifest.exit_status != pytest.ExitCode.OK:
            manifest.stopped = self._reason_to_stop(manifest)

    def _reason_to_stop(self, manifest: Manifest) -> Failure | None:
        # xdist goes on without a worker that has crashed outside a test, or gives up.
        for folder in manifest.process_dirs():
            if crash := read_crash(folder):
                message = f"the xdist worker {folder.name} crashed with {crash.signal}"
                return Failure(message, crash.location, crash.stacks)
        if self._stop is None or manifest.exit_status in GOOD_EXITS:
            return None
        failure, status = self._stop
        a_test_says_so = any(record.outcome == "interrupted" for record in manifest.tests)
        if a_test_says_so and status != pytest.ExitCode.INTERNAL_ERROR:
            return None
        return failure

    def _clean_up(self) -> None:
        """pytest calls this last, and also while an exception that ends it is on its way up."""
        self._crash_copy.close()
        if self._session_has_finished or not (self._is_writing and self._run.is_first):
            return
        error = sys.exc_info()[1]
        if error and self._stop is None:
            self._note_stop(error, stops.exit_status_for(error))
        if self._stop:
            with self._run.notices.guard("finish the run"):
                self._finish_without_session(*self._stop)

    def _finish_without_session(self, failure: Failure, status: int) -> None:
        run = self._run
        manifest = run.final_manifest(self._journal)
        manifest.exit_status = status
        if status not in GOOD_EXITS:
            manifest.stopped = failure
        close_run(manifest, run.dir, run.options, run.backends.kinds, run.notices)

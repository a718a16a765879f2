"""One attempt at one test: its time, its directories and what is known of it so far."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence

from pytest_npudebug.core.causes import Diagnosis
from pytest_npudebug.core.locations.artifacts import Kind
from pytest_npudebug.records.record import Record
from pytest_npudebug.store.run_dir import RunDir
from pytest_npudebug.system.debug_log import debug_log
from pytest_npudebug.system.unpatched import Path


class Stage(enum.Enum):
    """How far an attempt has come."""

    RUNNING = enum.auto()
    #: The test is over, and its evidence is being gathered.
    ENDED = enum.auto()
    #: Its record is in the journal. Log lines that arrive late can still amend it.
    SAVED = enum.auto()


class Attempt:
    """What the run keeps of one attempt at a test: its record, and the state behind that record.

    The journal makes it when the test begins. It outlives the test, because a log line can arrive
    after the next test has begun. Anyone may read its attributes, but only its methods change them.
    """

    def __init__(self, run: RunDir, record: Record, *, is_rerun: bool = False) -> None:
        self.run = run
        self.record = record
        #: Whether it is an investigation's, and so no entry of the manifest.
        self.is_rerun = is_rerun
        #: Whether another attempt takes its place, and it is to leave no trace.
        self.is_withdrawn = False
        self.stage = Stage.RUNNING
        #: Log lines from the record's start to this time are the attempt's.
        self.end = math.inf
        #: Its directory in the run. It is not made until it is needed.
        self.dir: Path | None = None
        #: The directory that the test is given. It is another than `dir` where the run's path would
        #: not do for a runtime.
        self.work: Path | None = None
        #: Whether the files have been moved from `work` to `dir`.
        self.moved = False
        self.diagnosis: Diagnosis | None = None
        #: Whether lines that report an error have arrived since the last diagnosis.
        self.has_new_errors = False
        #: Whether its files are kept even if it passes.
        self.keep_files = is_rerun
        #: Whether its files must stay as they are, because it is judged when its process exits.
        self.waits_for_exit = False
        #: The names of the files that it has made, and that its process puts in place at exit.
        self.claimed: frozenset[str] = frozenset()
        #: The two ways in which a test says that it provokes a fault on purpose.
        self.fault: str | None = None
        self.expects_dump = False
        #: The processes that its fixtures of a wider scope have started. Known once it has failed.
        self.servers: frozenset[int] = frozenset()
        #: The ids of its leased cards. The record has their physical numbers.
        self.cards: Sequence[int] = ()

    def log(self, step: str) -> None:
        """Write one of the attempt's main steps into the debug log."""
        debug_log.write(f"{self.record.nodeid}: {step}")

    def note(self, text: str) -> None:
        """Tell the user something in the test's record, once."""
        if text not in self.record.notes:
            self.record.notes += (text,)

    # Its life.

    @property
    def saved(self) -> bool:
        return self.stage is Stage.SAVED

    def start_at(self, time: float) -> None:
        self.record.started = time

    def end_at(self, time: float) -> None:
        """Lines that are logged after this time are not the attempt's."""
        self.end = time
        if self.stage is Stage.RUNNING:
            self.stage = Stage.ENDED

    def mark_saved(self) -> None:
        self.stage = Stage.SAVED

    def withdraw(self) -> None:
        self.is_withdrawn = True

    def wait_for_exit(self) -> None:
        self.waits_for_exit = True

    def stop_waiting(self) -> None:
        self.waits_for_exit = False

    # What is learnt about it.

    def take_cards(self, ids: Sequence[int], numbers: Sequence[int], waited: float) -> None:
        self.cards = ids
        self.record.cards = tuple(numbers)
        self.record.waited = round(waited, 3)

    def use_servers(self, pids: frozenset[int]) -> None:
        self.servers = pids

    def claim(self, names: Iterable[str]) -> None:
        self.claimed |= frozenset(names)

    def expect_fault(self, fault: str | None, *, dump: bool) -> None:
        self.fault = fault
        self.expects_dump |= dump

    def see_errors(self) -> None:
        """Errors have been logged that no diagnosis has read yet."""
        self.has_new_errors = True

    def mark_errors_read(self) -> None:
        self.has_new_errors = False

    def blame(self, diagnosis: Diagnosis | None, *, follows: str | None = None) -> None:
        """Give it its diagnosis. `follows` names the earlier test whose fault this really is."""
        self.diagnosis = diagnosis
        self.record.follows = follows

    def keep(self) -> None:
        self.keep_files = True

    # Its directories.

    def use_dirs(self, directory: Path | None, work: Path | None = None) -> None:
        """Take directories that exist already, in place of new ones."""
        self.dir = directory
        self.work = work

    def make_dir(self) -> Path:
        if self.dir is None:
            self.dir = self.run.new_test_dir(self.record.nodeid)
        return self.dir

    def make_work(self) -> Path:
        """On a full disk the test still needs somewhere to run."""
        if self.work is None:
            try:
                self.work = self.run.safe(self.make_dir())
            except OSError as error:
                debug_log.swallowed("make the test's directory", error)
                self.work = self.run.spare()
        return self.work

    def move_files(self, kinds: Iterable[Kind]) -> None:
        """Bring what the test wrote into the run, if it worked elsewhere."""
        if self.work and self.work != self.dir:
            self.run.take_in(self.work, self.make_dir(), kinds)
            self.moved = True

"""What the HTML templates need to know beyond the summary."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple
from zlib import crc32  # By name, since a test may patch the module.

from pytest_npudebug.core import files
from pytest_npudebug.core.causes import Proof
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.core.text import shorten
from pytest_npudebug.records.history import History
from pytest_npudebug.records.record import FileEntry, Record
from pytest_npudebug.report import facts
from pytest_npudebug.report.paths import Paths
from pytest_npudebug.report.summary import Summary, gist
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, os

#: How many log lines are shown before a proving line, and how many after it.
_AROUND = 5
#: How many characters of each are shown.
_WIDTH = 1000
#: A log's line is taken for the proving line if it holds this many of its first characters.
_COMPARED = 40


class SharedError(NamedTuple):
    """One error that kept some files from being collected. It is a row in the list of causes."""

    gist: str
    #: The positions of those files among the job's errors, counted from 1.
    numbers: list[int]


class Page:
    """The decisions that are too long for a template. `html.render` makes one for each page."""

    def __init__(self, summary: Summary, paths: Paths) -> None:
        self._job = summary.job
        self._paths = paths
        self._ids: dict[History, str] = {}
        self._taken_ids: set[str] = set()
        #: The tests that a later failure may follow from, by their run and their node id.
        self._faulted: dict[tuple[Path, str], History] = {}
        #: The tests that no section of causes or of profiles lists.
        self.passed: list[History] = []
        self.skipped: list[History] = []
        for test in summary.tests:
            self._sort_in(test)

    def _sort_in(self, test: History) -> None:
        if test.incident:
            for record in test.attempts:
                self._faulted[record.run, record.nodeid] = test
        elif test.result.profile:
            return
        elif test.result.outcome == "passed":
            self.passed.append(test)
        else:
            self.skipped.append(test)

    def id(self, test: History) -> str:
        """The same in each build of the page, so that a copied address stays right."""
        if test not in self._ids:
            name = f"t{crc32(ascii(test.name).encode()):x}"
            while name in self._taken_ids:
                name += "x"
            self._ids[test] = name
            self._taken_ids.add(name)
        return self._ids[test]

    def culprit(self, record: Record) -> str | None:
        """The id of the test whose fault this attempt follows from."""
        test = self._faulted.get((record.run, record.follows or ""))
        if test is None:
            return None
        return self.id(test)

    def shared_errors(self) -> list[SharedError]:
        """Each different collection error, beginning with the one that most files have."""
        errors: dict[str, SharedError] = {}
        for number, error in enumerate(self._job.errors, 1):
            text = self._paths.text(error.run, error.gist)
            errors.setdefault(text, SharedError(text, [])).numbers.append(number)
        return sorted(errors.values(), key=lambda error: -len(error.numbers))

    def row_text(self, test: History) -> str:
        """The line under a test's name: the answer if there is one, else what pytest said."""
        record = test.incident or test.result
        text = facts.short_answer(record) or gist(record)
        return shorten(self._paths.text(record, text))

    @staticmethod
    def has_more_than_a_row(test: History) -> bool:
        if test.incident:
            return True
        record = test.result
        return any([record.files, record.dir, record.profile, record.cause, record.notes])

    @staticmethod
    def is_plain_pass(test: History) -> bool:
        """Whether its row holds nothing but its name and its duration."""
        record = test.result
        has_remark = any([test.differs, record.cards, record.counts, record.simulated])
        return record.outcome == "passed" and not has_remark

    @staticmethod
    def is_only_the_tests_place(record: Record) -> bool:
        """Whether the failure's location is the test's `def` line, for want of a better one.

        That is so where the wait for the card, and no line of the test, has raised a fault.
        """
        failure = record.failure
        if record.cause is None or failure is None or failure.location is None:
            return False
        if facts.stacks(record.details):
            return False
        file, _, line = os.path.basename(failure.location).rpartition(":")
        # As pytest writes a place, and as Python does.
        spellings = (f"{file}:{line}", f'{file}", line {line}')
        return not any(spelling in failure.traceback for spelling in spellings)

    def copy_in_run(self, record: Record, entry: FileEntry) -> str | None:
        """For a file outside the run: the copy that was kept because the cause names it."""
        if not os.path.isabs(entry.path) or record.details is None:
            return None
        named = [*record.details.files.values(), *(proof.file for proof in record.details.proof)]
        for path in named:
            is_namesake = os.path.basename(path or "") == os.path.basename(entry.path)
            if is_namesake and self._paths.inside(record, path):
                return path
        return None

    def excerpt(self, record: Record, proof: Proof) -> list[tuple[int, str]]:
        """The numbered lines around a proving line.

        Empty if the log is gone, was cut down, or is not the same any more.
        """
        path = self._paths.inside(record, proof.file)
        if path is None or proof.file in record.dropped:
            return []
        if proof.line is None or proof.line < 1:
            return []
        lines = _read_lines(path, max(proof.line - _AROUND, 1), proof.line + _AROUND)
        expected = secrets.mask(proof.text).strip().partition("\n")[0][:_COMPARED]
        if expected not in lines.get(proof.line, ""):
            return []
        return list(lines.items())


def _read_lines(path: Path, first: int, last: int) -> dict[int, str]:
    """The lines of a log by their numbers. Those of a killed run have not been masked yet."""
    lines = {}
    with (
        ignoring(FormatError, OSError, doing="read a log for the page"),
        files.open_regular(path) as file,
    ):
        wanted = islice(files.lines(file), first - 1, last)
        for number, line in enumerate(wanted, first):
            text = secrets.mask(line.decode(errors="replace").rstrip())
            lines[number] = shorten(text, _WIDTH)
    return lines

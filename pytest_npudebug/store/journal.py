"""From an attempt that has ended to its record: its files are listed, then kept or deleted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from pytest_npudebug.core import files
from pytest_npudebug.core.locations.artifacts import Kind
from pytest_npudebug.core.locations.expect import Sighting
from pytest_npudebug.core.notices import Notices
from pytest_npudebug.core.options import Options
from pytest_npudebug.core.settings import PROFILE
from pytest_npudebug.records.manifest import ABOUT, CURRENT, JOURNAL, Process, Running, read_journal
from pytest_npudebug.records.record import FileEntry, ProfileSummary, Record, encode
from pytest_npudebug.store import run_dir, size_limit
from pytest_npudebug.store.attempt import Attempt
from pytest_npudebug.store.masking import mask_files, mask_record, masked
from pytest_npudebug.store.redaction import redact_tree
from pytest_npudebug.store.run_dir import RunDir
from pytest_npudebug.store.uploads import make_uploadable
from pytest_npudebug.system import clock, environ
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, os


class Journal:
    """The records of one process, in memory and in its folder of the run.

    Each process of a run has one. It begins each attempt, and saves it when the attempt has ended.
    A saved record is on disk at once, so a run that is killed loses none. When the run ends, its
    first process merges all journals into the manifest.
    """

    def __init__(
        self, run: RunDir, options: Options, kinds: Mapping[str, Kind], notices: Notices, cwd: Path
    ) -> None:
        self._run = run
        self._options = options
        self._kinds = kinds
        self._notices = notices
        self._attempts = Counter[str]()
        #: The open files in the process's folder, by name.
        self._descriptors: dict[str, int] = {}
        self._kept_bytes = 0
        self.records: list[Record] = []
        self.about = Process(os.getpid(), str(cwd))
        #: Called with each record that has been written down.
        self.on_record: Callable[[Record], None] = lambda record: None
        secrets.learn(environ.current())
        secrets.learn(options.env)

    def begin(self, nodeid: str) -> Attempt:
        self._attempts[nodeid] += 1
        record = Record(
            nodeid,
            self._attempts[nodeid],
            process=self._run.process,
            started=clock.now(),
            run=self._run.path,
        )
        return Attempt(self._run, record)

    def withdraw(self, attempt: Attempt) -> None:
        """Before it is saved: it does not count, and the next attempt gets its number."""
        attempt.withdraw()
        self._attempts[attempt.record.nodeid] -= 1

    def describe_process(self, live: Iterable[Path] = ()) -> None:
        """Say on disk where the live files are, for whoever finds the run after a kill."""
        self.about.live = list(dict.fromkeys([*self.about.live, *map(str, live)]))
        with self._notices.guard("write into the run directory"):
            folder = self._run.make(self._run.own)
            files.write_atomically(folder / ABOUT, encode(masked(self.about)))

    def announce(self, attempt: Attempt, *, isolated: bool = False) -> None:
        """Say on disk which test is running."""
        if attempt.is_rerun:
            return
        record = attempt.record
        running = Running(record.nodeid, record.started, isolated, cards=list(record.cards))
        if attempt.dir:
            running.home = str(attempt.dir)
        if attempt.work:
            running.work = str(attempt.work)
        self._write(CURRENT, running)

    def list_files(
        self, attempt: Attempt, found: Iterable[Sighting], final: Callable[[str], str]
    ) -> None:
        """Add artifacts to the record. `final` says where each of their files will be kept."""
        record = attempt.record
        entries = {entry.path: entry for entry in record.files}
        for seen in found:
            main = record.relative(final(seen.paths[0]))
            for path in seen.paths:
                entry = _file_entry(seen, record.relative(final(path)), main, Path(path))
                earlier = entries.get(entry.path)
                if earlier and not earlier.kept:  # A log that was deleted has got late lines.
                    entry.size += earlier.size
                entries[entry.path] = entry
        record.files = tuple(entries.values())
        if attempt.dir and _has_simulators_mark(attempt.dir):
            record.simulated = True
        self._summarise_profiles(record)

    def keeps(self, attempt: Attempt) -> bool:
        """Whether the attempt's files stay, as far as is known now."""
        if attempt.is_withdrawn:
            return False
        if self._options.keep == "failed":
            return attempt.record.failed or attempt.keep_files
        return self._options.keep == "all"

    def save(self, attempt: Attempt) -> None:
        """Put its files away and write its record down. Call it again if lines arrive late."""
        record = attempt.record
        if (attempt.dir or record.files) and not attempt.waits_for_exit:
            with self._notices.guard("put the test's files away"):
                self._put_files_away(attempt)
        mask_record(record)
        if attempt.is_rerun:
            return
        if attempt.is_withdrawn:
            attempt.mark_saved()
            return
        if not attempt.saved:
            attempt.mark_saved()
            self.records.append(record)
        self._write(JOURNAL, record)
        if os.getpid() == self.about.pid:  # A fork leaves the rest to `adopt_journal`.
            self._pass_on(record)

    def adopt_journal(self, offset: int, since: float) -> None:
        """Take over the records that a fork of this process has written from `offset` on."""
        known = {record.started for record in self.records[-1:]}
        written = read_journal(self._run.own, self._run.path, offset)
        newest_versions = {record.started: record for record in written}
        for started, record in newest_versions.items():
            if started >= since and started not in known:
                self._attempts[record.nodeid] += 1
                self.records.append(record)
                self._pass_on(record)

    def close(self) -> None:
        """If somebody has deleted the run directory meanwhile, the records are written again."""
        journal = self._descriptors.get(JOURNAL)
        was_deleted = journal is not None and os.fstat(journal).st_nlink == 0
        self._close_files()
        if was_deleted:
            for record in self.records:
                self._write(JOURNAL, record)
            self._close_files()
            self.describe_process()
        with ignoring(OSError, doing="remove the note of the running test"):
            (self._run.own / CURRENT).unlink(missing_ok=True)

    def _close_files(self) -> None:
        while self._descriptors:
            _, descriptor = self._descriptors.popitem()
            os.close(descriptor)

    def _write(self, name: str, value: object) -> None:
        """Add a line to the journal, or replace the first line of another file."""
        line = encode(masked(value)).encode() + b"\n"
        try:
            os.pwrite(self._descriptor(name), line, 0)  # O_APPEND outranks the offset.
        except OSError as error:
            self._notices.failed_to("write into the run directory", error)

    def _descriptor(self, name: str) -> int:
        if name not in self._descriptors:
            flags = os.O_WRONLY | os.O_CREAT
            if name == JOURNAL:
                flags |= os.O_APPEND
            self._descriptors[name] = os.open(self._run.make(self._run.own) / name, flags, 0o644)
        return self._descriptors[name]

    def _summarise_profiles(self, record: Record) -> None:
        summaries = []
        for entry in record.files:
            if entry.kind != PROFILE or not entry.kept:
                continue
            kind = self._kinds[PROFILE]
            # A broken profile that the test made on its own is not one that the run lacks.
            was_asked_for = entry.rule in (None, kind.ladder.rules[0])
            if entry.whole or was_asked_for:
                summaries.append(kind.summarize(record.run / entry.path))
        if summaries:
            record.profile = ProfileSummary.merge(summaries)

    def _put_files_away(self, attempt: Attempt) -> None:
        record = attempt.record
        directory = attempt.dir
        if directory and attempt.work and self._options.redact:
            self._redact(record, attempt.work, directory)
        if not self.keeps(attempt):
            self._delete_files(record, directory)
        if directory is None:
            return
        run_dir.prune_empty(directory)
        if attempt.work and self.keeps(attempt):
            run_dir.make(directory)  # The test was told of it, so it stays even if it is empty.
        if not directory.exists():
            record.dir = None
            return
        record.dir = directory.name
        # The end of the run does both again, but a run that is killed is uploaded too.
        make_uploadable(directory, record.run, [record])
        mask_files(directory)

    def _redact(self, record: Record, work: Path, directory: Path) -> None:
        """Summarise the raw files that were left in the work directory, and move the rest in."""
        for path, size in redact_tree(work, self._kinds.values()).items():
            name = record.relative(str(directory / path.relative_to(work)))
            size_limit.note_dropped(record, name, size)
        run_dir.merge(work, directory)

    def _delete_files(self, record: Record, directory: Path | None) -> None:
        """Spares the folders of the kinds that are kept for passing tests too."""
        spared = set()
        for entry in record.files:
            kind = self._kinds.get(entry.kind)
            if kind and kind.always_kept and self._options.keep != "none":
                spared.add(_top_folder(entry))
        for entry in record.files:
            is_in_users_place = os.path.isabs(entry.path)
            entry.kept = is_in_users_place or _top_folder(entry) in spared
        if directory:
            for child in files.entries(directory):
                if (directory.name, child.name) not in spared:
                    run_dir.remove(Path(child.path))

    def _pass_on(self, record: Record) -> None:
        if record.path and self._options.max_size:
            with self._notices.guard("keep the run within its size"):
                self._bound_size(record.path, self._options.max_size)
        self.on_record(record)

    def _bound_size(self, added: Path, limit: int) -> None:
        """Keep the disk from filling. The limit itself is enforced when the run ends."""
        self._kept_bytes += files.size_of(added)
        if self._kept_bytes <= 2 * limit:
            return
        kept = [record for record in self.records if record.dir]
        dropped_before = [len(record.dropped) for record in kept]
        size_limit.drop_test_files(kept, self._kinds, self._kept_bytes - limit)
        self._kept_bytes = sum(files.size_of(record.path) for record in kept if record.path)
        for record, before in zip(kept, dropped_before, strict=True):
            if len(record.dropped) != before:
                self._write(JOURNAL, record)


def _file_entry(seen: Sighting, name: str, main: str, path: Path) -> FileEntry:
    """For one file of an artifact. It is at `path` now, and will be kept as `name`."""
    size = files.size_of(path) or files.length_of(path)  # The second follows a link.
    entry = FileEntry(
        seen.kind,
        name,
        seen.rule,
        whole=not seen.problem,
        size=size,
        kept=True,
        winning=seen.winning,
        problem=seen.problem,
    )
    if name == main:
        entry.aliases = seen.aliases
    else:
        entry.part_of = main
    return entry


def _top_folder(entry: FileEntry) -> tuple[str, ...]:
    """The name of the test's directory, and of the folder in it that holds the file."""
    return Path(entry.path).parts[:2]


def _has_simulators_mark(directory: Path) -> bool:
    return any(files.walk(directory, 1, named=lambda name: name == files.SIMULATED))

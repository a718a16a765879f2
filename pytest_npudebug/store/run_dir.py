"""The run's directory, and directories that are safe to hand to a runtime."""

from __future__ import annotations

import re
import stat
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from pytest_npudebug.core import files
from pytest_npudebug.core.errors import FormatError, SettingError
from pytest_npudebug.core.locations.artifacts import Kind
from pytest_npudebug.core.options import Options, Start
from pytest_npudebug.records import jobs
from pytest_npudebug.records.manifest import IN_TRANSIT, MARK, PROCESSES
from pytest_npudebug.report import job_page
from pytest_npudebug.store import janitor, provenance
from pytest_npudebug.store.masking import masked
from pytest_npudebug.store.redaction import sensitive_artifacts
from pytest_npudebug.system.debug_log import debug_log, ignoring
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import (
    Path,
    fcntl,
    hashlib,
    open,
    os,
    shutil,
    subprocess,
    tempfile,
    time,
)

#: torch_npu refuses directories that a group may write.
MODE = 0o750
#: The folder of a process that its runtimes write into.
LIVE = "live"
#: Room for the longest name that is put under a directory before it goes to a runtime.
_HEADROOM = "x" * 22
#: The same for a temporary directory, which may have to hold a whole run.
_TEMPORARY_HEADROOM = "x" * 100


def slug(nodeid: str) -> str:
    """A folder's name for a test: readable, at most 45 bytes, and as unique as the node id."""
    nodeid = secrets.mask_nodeid(nodeid)
    test, _, parameters = nodeid.partition("[")
    function = test.rpartition("::")[2]
    words = re.sub(r"[^A-Za-z0-9_]+", "-", f"{function}-{parameters}").strip("-")
    name = words[:36].strip("-") or "test"
    digest = hashlib.sha256(nodeid.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{name}-{digest}"


def has_room(path: Path) -> bool:
    """Whether a runtime may be given this directory, and folders that are made in it."""
    return files.is_safe(path / _HEADROOM)


def make(path: Path) -> Path:
    path.mkdir(MODE, parents=True, exist_ok=True)
    return path


def own_files(root: Path) -> list[Path]:
    """Files that really lie under the directory: none that is a link, or behind one."""
    if root.is_symlink():
        return []
    return [path for path in files.walk(root) if not path.is_symlink()]


def remove(path: Path) -> None:
    """Delete a tree that the plugin made. Links are removed, never followed."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # The vendors, and tests, leave folders that are not writable.
        for folder, _, _ in os.walk(path):
            with ignoring(OSError, doing="make a folder writable"):
                os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def merge(source: Path, target: Path, leave: Collection[Path] = ()) -> None:
    """Move a tree's content into another directory, but for the files in `leave`."""
    for entry in files.entries(source):
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            merge(path, make(target) / entry.name, leave)
        elif (entry.is_symlink() or entry.is_file()) and path not in leave:
            shutil.move(path, make(target) / entry.name)
    if not leave:
        remove(source)


def prune_empty(path: Path) -> None:
    """Remove each folder of a tree that holds no file, the top one too."""
    for folder, _, _ in os.walk(path, topdown=False):
        try:
            os.rmdir(folder)
        except OSError:
            continue  # It is not empty.


def has_begun(run: Path, job: str) -> bool:
    """Whether a stored run began this job. Every release ends such a name with the run's mark."""
    started, _, token = _read_mark(run).rpartition("-")
    seconds = started.partition(".")[0]
    return bool(token) and job.endswith(f"{seconds}-{token}")


def is_in_use(run: Path) -> bool:
    """Whether a living process has claimed the run. Its manifest may say "finished" already."""
    try:
        with open(run / MARK, "r+b") as mark:  # NFS locks only what is open for writing.
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _read_mark(run: Path) -> str:
    try:
        return files.read_text(run / MARK, files.MIB)
    except FormatError:
        return ""


class RunDir:
    """One process's access to the directory of its run, and to its private temporary folder.

    All processes of a run work out the same path. Nothing is created until it is needed: whichever
    process first has something to write calls `claim`, which makes the run.
    """

    def __init__(self, options: Options, start: Start) -> None:
        self._start = start
        self._output = options.output
        self._program = options.program
        #: What the run's mark holds. It tells this run from another one of the same name.
        self._mark = f"{start['time']}-{start['token']}"
        #: Whether this is a worker on another machine, whose files are sent to the controller.
        self._is_remote = "remote" in start
        #: Whether this process, or the one that started it, has checked or taken the run's name.
        self._is_ours = "process" in start
        self._has_claimed = False
        #: The descriptor of the run's mark, whose lock says that the run is in use.
        self._lock: int | None = None
        self._scratch: Path | None = None
        #: The descriptor that keeps the janitor of the scratch folder waiting.
        self._janitor: int | None = None
        #: This process's name within the run.
        self.process = start.get("process", "main")
        #: Whether raw tensor data must stay out of the output directory.
        self.redacts = options.redact
        self.name = self._choose_name(options.run_name)

    def _choose_name(self, wanted: str | None) -> str:
        start = self._start
        if not wanted:
            moment = time.strftime("%Y%m%d-%H%M%S", time.gmtime(start["time"]))
            milliseconds = int(start["time"] % 1 * 1000)
            return f"{moment}-{milliseconds:03}{start['token'][:5]}"
        named = self._output / wanted
        if self._is_at(named):
            return wanted
        # The runs of one job often have one command line, as when a conftest starts them.
        if jobs.job_of(named) == start["configured"].get(jobs.VARIABLE):
            return f"{wanted}-{start['token']}"
        return wanted

    @cached_property
    def path(self) -> Path:
        if self._is_remote:
            return self.scratch / self.name
        return self._output.resolve() / self.name

    @property
    def public(self) -> Path:
        """Where the user will find the run."""
        if self._is_remote:
            return Path(self._start["remote"])
        return self.path

    @property
    def own(self) -> Path:
        """This process's folder."""
        return self.path / PROCESSES / self.process

    @property
    def shared(self) -> Path:
        """Where the processes of the run keep what they share. It goes when the run ends."""
        path = self.path / PROCESSES / ".shared"
        if has_room(path):
            return path
        return self._temporary / f"npu-{self._start['token']}{int(self._start['time'])}"

    @property
    def exists(self) -> bool:
        return self._is_at(self.path)

    def _is_at(self, path: Path) -> bool:
        return _read_mark(path) == self._mark

    def check(self) -> None:
        """Raise `SettingError` if the run could not be made. It creates nothing."""
        if self.exists:
            return
        if not self._is_remote:
            reason = files.why_unusable(self._output)
            if reason:
                raise SettingError(
                    f"the output directory {self._output} {reason}. "
                    f"Choose another with {self._program.flag('output')}=DIR."
                )
        if not self._is_ours and os.path.lexists(self.path) and not self.exists:
            raise self._name_is_taken()

    def _name_is_taken(self) -> SettingError:
        return SettingError(
            f"{self.path} already exists, and a run is never overwritten. "
            "Choose another --npu-run-name."
        )

    def claim(self) -> Path:
        """Create the run, unless another of its processes has."""
        if not self.exists:
            self._create()
            job_page.remove_outdated(self.path.parent)
        self._is_ours = True
        if not self._has_claimed:
            self._has_claimed = True
            debug_log.attach(self.path)
            with ignoring(OSError, doing="lock the run"):  # Some file systems have no locks.
                self._lock = os.open(self.path / MARK, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
        return self.path

    def release(self) -> None:
        """This process is done with the run. From now on another run may prune it."""
        if self._has_claimed:
            debug_log.detach()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _create(self) -> None:
        """The run is made elsewhere and renamed, so that it appears whole or not at all."""
        workshop = self.path.with_name(f"{IN_TRANSIT}new-{self._start['token']}.{self.process}")
        draft = workshop / self.name
        try:
            draft.mkdir(parents=True)
            (draft / MARK).write_text(self._mark)
            (draft / ".gitignore").write_text("*\n")
            manifest = provenance.new_manifest(self.path, self._start)
            masked(replace(manifest, run=draft)).write()
            draft.rename(self.path)
        except OSError:
            if not os.path.lexists(self.path):
                raise
            if self._is_ours and not (self.path / MARK).exists():
                # Someone deleted the run, and a runtime has made its folders again.
                merge(draft, self.path)
            elif not self.exists:
                raise self._name_is_taken() from None
        finally:
            remove(workshop)

    def make(self, path: Path) -> Path:
        """Make a folder of the run."""
        self.claim()
        return make(path)

    def new_test_dir(self, nodeid: str) -> Path:
        """A directory that no other attempt has, in any process."""
        name = slug(nodeid)
        path = self.claim() / name
        number = 1
        while True:
            try:
                path.mkdir(MODE)
            except FileExistsError:
                number += 1
                path = path.with_name(f"{name}-{number}")
            else:
                return path

    def take_in(self, source: Path, target: Path, kinds: Iterable[Kind]) -> None:
        """Move files into the run. Those that must be redacted first stay behind."""
        raw = set()
        if self.redacts:
            raw = {artifact.path for _, artifact in sensitive_artifacts(source, kinds)}
        merge(source, target, leave=raw)

    def safe(self, preferred: Path) -> Path:
        """`preferred` if a runtime may be given it, else a directory whose files must be moved."""
        self.claim()
        if has_room(preferred) and not self.redacts:
            return make(preferred)
        return self.spare()

    def spare(self) -> Path:
        """A new directory in the scratch folder."""
        return Path(tempfile.mkdtemp(prefix="", dir=make(self.scratch)))

    @property
    def scratch(self) -> Path:
        """A short, private temporary folder, for when the run's own paths would not do."""
        if self._scratch is None:
            self._scratch = Path(tempfile.mkdtemp(prefix="npu-", dir=self._temporary))
            if self.redacts:
                self._start_janitor(self._scratch)
        return self._scratch

    def _start_janitor(self, folder: Path) -> None:
        controller = None
        if "process" in self._start and not self._is_remote:
            controller = os.getppid()  # It reads the dumps of a worker that has died.
        with ignoring(OSError, subprocess.SubprocessError, doing="start the janitor"):
            self._janitor = janitor.start(folder, after=controller)

    @cached_property
    def _temporary(self) -> Path:
        """The first temporary directory whose path a runtime can take."""
        preferred = Path(tempfile.gettempdir()).resolve()
        for base in (preferred, Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")):
            if files.is_safe(base / _TEMPORARY_HEADROOM) and not files.why_unusable(base):
                return base
        return preferred

    def close(self) -> None:
        """Call this once no runtime of this process will write any more."""
        self.release()
        if self._scratch and self._is_remote:
            remove(self._scratch)
        elif self._scratch:
            prune_empty(self._scratch)
        if self._janitor is not None:
            os.close(self._janitor)
            self._janitor = None

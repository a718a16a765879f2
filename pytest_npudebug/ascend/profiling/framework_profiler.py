"""What the frameworks' profilers share: when a profile starts, and when it is thrown away."""

from __future__ import annotations

import enum
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from importlib.util import find_spec
from multiprocessing import get_start_method, set_start_method
from typing import Any, Protocol
from warnings import catch_warnings, simplefilter

from pytest_npudebug.ascend.profiling import profile_folders, profile_state
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.framework import CannotWait, NotNow, Profiler
from pytest_npudebug.core.variables import Env
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.imports import after_import
from pytest_npudebug.system.originals import Originals, is_standard_function_patched
from pytest_npudebug.system.unpatched import Path, os, shutil, threading

#: The functions of the standard library that starting and stopping a profile go through.
_CALLED_IN_PYTHON = {
    "builtins": ("open",),
    "os": ("open", "stat", "listdir", "makedirs", "remove", "chmod", "access", "getpid", "fork"),
    "os.path": ("exists", "isdir", "isfile", "islink", "realpath"),
    "shutil": ("which", "rmtree"),
    "subprocess": ("run", "Popen"),
}
ONLY_PROGRAMS = (
    "route=acl profiles only the programs that get npu_debug.acl_json or go through npu_debug.run"
)
_OWN_PROFILER = (
    "the test runs a profiler of its own, so the plugin did not profile it: two cannot run at once"
)
_FAULTED = "there is no profile, because the card has faulted"
_OTHER_THREAD = "there is no profile, because another thread than the test's started the card"


class RunningProfile(Protocol):
    """A profile that has been started."""

    #: The options that the profiler cannot obey.
    unused: list[str]

    def stop(self, *, keep: bool) -> None:
        """End the profile, and either parse it or delete it."""


class FrameworkProfiler(Profiler):
    """A framework's own profiler. The framework makes one, and gives it its originals and its wait.

    `called` names, by module, the framework's functions that its profiler goes through. The plugin
    cannot steer those calls around a test's mock.
    """

    def __init__(
        self,
        package: str,
        originals: Originals,
        synchronize: Callable[[], None],
        called: Mapping[str, Sequence[str]],
    ) -> None:
        self._package = package
        self._originals = originals
        self._synchronize = synchronize
        self._called = called

    @abstractmethod
    def start(self, directory: Path, options: Mapping[str, Any]) -> RunningProfile:
        """Start a profile. That imports the framework and opens the card, if nothing has yet."""

    @abstractmethod
    def another_is_running(self) -> bool:
        """Whether a profiler has been started in this process."""

    @abstractmethod
    def follow(self, test: TestRecording, hooks: ExitStack) -> None:
        """Have `test.start` called when the card is first used, and `test.give_way` before any
        profiler starts. The framework is imported by now. `hooks` is closed after the test."""

    def unavailable(self, env: Env, options: Mapping[str, object]) -> str | None:
        if options.get("route") == "acl":
            return ONLY_PROGRAMS
        if self._originals.module(self._package) is not None:
            return None
        is_mocked = self._package in sys.modules
        if is_mocked or find_spec(self._package) is None:
            return f"{self._package} is not installed"
        return None

    @contextmanager
    def record(self, directory: Path, options: Mapping[str, Any]) -> Iterator[Sequence[str]]:
        if self.another_is_running():
            raise SettingError(
                "profiles do not nest, and a profiler of the framework is running. Stop it first."
            )
        recording = self.start(directory, options)
        try:
            yield recording.unused
        finally:
            recording.stop(keep=not self.has_faulted())

    @contextmanager
    def record_test(
        self, directory: Path, options: Mapping[str, Any], note: Callable[[str], None]
    ) -> Iterator[Sequence[str]]:
        test = TestRecording(self, directory, options, note)
        with ExitStack() as hooks:
            if self._originals.module(self._package) is None:
                hooks.enter_context(after_import(self._package, lambda: self.follow(test, hooks)))
            else:
                self.follow(test, hooks)
            try:
                yield test.unused
            finally:
                test.stop()

    def mocks_in_the_way(self) -> Sequence[str]:
        patched = []
        for module, names in self._called.items():
            for name in names:
                if self._originals.is_patched(module, name):
                    patched.append(f"{module}.{name}")
        for module, names in _CALLED_IN_PYTHON.items():
            for name in names:
                if is_standard_function_patched(module, name):
                    patched.append(f"{module}.{name}")
        return patched

    def has_faulted(self) -> bool:
        """Whether the card's queued work ends in an error."""
        try:
            self._synchronize()
        except (NotNow, CannotWait):
            return False
        except Exception:
            return True
        return False


class _Stage(enum.Enum):
    """How far the profile of one test has come."""

    WAITING = enum.auto()
    STARTING = enum.auto()
    RECORDING = enum.auto()
    OVER = enum.auto()


class TestRecording:
    """The profile of a whole test.

    It begins when the card is first used, and gives way to a profiler that the test starts itself.
    `start` and `give_way` run inside the test's calls to the framework, so they raise nothing.
    """

    def __init__(
        self,
        profiler: FrameworkProfiler,
        directory: Path,
        options: Mapping[str, Any],
        note: Callable[[str], None],
    ) -> None:
        self._profiler = profiler
        self._directory = directory
        self._options = options
        self._note = note
        self._test_thread = (os.getpid(), threading.get_ident())
        self._stage = _Stage.WAITING
        self._recording: RunningProfile | None = None
        #: The options that the profiler cannot obey. Filled in when it starts.
        self.unused: list[str] = []

    def start(self) -> None:
        if self._stage is not _Stage.WAITING:
            return
        self._stage = _Stage.STARTING
        try:
            obstacle = self._obstacle()
            if obstacle:
                self._end(because=obstacle)
                return
            self._recording = self._profiler.start(self._directory, self._options)
        except SettingError as error:
            self._end(because=str(error))
        except Exception as error:
            self._end(because=f"the profiler could not start: {type(error).__name__}: {error}")
        else:
            self._stage = _Stage.RECORDING
            self.unused.extend(self._recording.unused)

    def do_without(self, because: str) -> None:
        """Leave the test with no profile, unless that has been settled already."""
        if self._stage is _Stage.WAITING:
            self._end(because=because)

    def give_way(self) -> None:
        """Called just before any profiler starts, the plugin's own too."""
        can_stop = self._stage is _Stage.RECORDING and self._is_in_test_thread()
        if can_stop or self._stage is _Stage.WAITING:
            with ignoring(Exception, doing="stop the profiler for the test's own"):
                self._end(because=_OWN_PROFILER)

    def stop(self) -> None:
        if self._stage is _Stage.RECORDING and self._profiler.has_faulted():
            self._end(because=_FAULTED)
            return
        self._end(because=None)
        # An earlier test has opened the card, and this one has not used it. It needs no profile.
        for tree in profile_folders.named(self._directory, r"(?s).*_ascend_(pt|ms)"):
            if profile_state.left_card_alone(tree):
                shutil.rmtree(tree, ignore_errors=True)

    def _is_in_test_thread(self) -> bool:
        """A profiler can be stopped only by the thread that started it."""
        return self._test_thread == (os.getpid(), threading.get_ident())

    def _obstacle(self) -> str | None:
        if not self._is_in_test_thread():
            return _OTHER_THREAD
        mocks = self._profiler.mocks_in_the_way()
        if mocks:
            return f"there is no profile, because the profiler would call the mock of {mocks[0]}"
        if self._profiler.another_is_running():
            return _OWN_PROFILER
        if self._profiler.has_faulted():
            return _FAULTED
        return None

    def _end(self, *, because: str | None) -> None:
        """With a reason, what has been recorded is thrown away."""
        recording = self._recording
        self._recording = None
        self._stage = _Stage.OVER
        if because:
            self._note(because)
        if recording:
            recording.stop(keep=because is None)


@contextmanager
def preceded(owner: Any, name: str, first: Callable[[], None]) -> Iterator[None]:
    """Within the block, each call of `owner.name` calls `first` before it does anything else."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        first()
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)


@contextmanager
def vendor_call() -> Iterator[None]:
    """For calls into a framework's profiler.

    Those give up when one of their warnings is an error, and export nothing that a group may write.
    Their parsing forces the start method "fork" on the whole process, and leaves it so.
    """
    start_method = get_start_method(allow_none=True)
    umask = os.umask(0o027)
    try:
        with catch_warnings():
            simplefilter("default")
            yield
    finally:
        os.umask(umask)
        set_start_method(start_method, force=True)

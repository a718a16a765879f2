"""Which runtimes are loaded in this process, and which variables they have read."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from pytest_npudebug.core.backend import Backend, Backends
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.variables import Env, Read
from pytest_npudebug.system import clock, environ
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.imports import importer_of, note_only
from pytest_npudebug.system.unpatched import open, os

#: Reading the memory map takes milliseconds once a framework is loaded, so not every test does it.
_PROBE_SECONDS = 1.0
EARLY_IMPORT = (
    "Move that import into a conftest.py or a test: "
    "they are loaded after the plugin has set variables."
)
_EVENTS = {
    Read.LOAD: "when it was loaded",
    Read.CARD_COUNT: "when the cards were first counted, as by is_available()",
}


class _Fixed(NamedTuple):
    """A variable that a runtime has read, and the value that it got."""

    backend: Backend
    value: str | None


class _Arrival(NamedTuple):
    """How a runtime was first seen to be loaded."""

    #: None if only its libraries are there.
    module: str | None
    #: The test that was running, if that may have loaded it.
    test: str | None


class LateChange(NamedTuple):
    """A variable that is to change although a runtime has read it, and the value that it got."""

    backend: Backend
    name: str
    value: str | None


class Runtimes:
    """What the vendors' runtimes in this process have done so far. Each test process has one.

    A runtime reads most variables only once: some when it is loaded, others at first use. Nothing
    announces that, so the runner calls `probe` around each test, and this notes the values that
    stood then. They say where evidence is written, and which settings come too late.
    """

    def __init__(self, backends: Backends) -> None:
        self._backends = list(backends)
        #: For each loaded backend, the environment when it was first seen loaded.
        self.seen: dict[str, dict[str, str]] = {}
        #: The variables that can no longer change.
        self.fixed: dict[str, _Fixed] = {}
        self._arrivals: dict[str, _Arrival] = {}
        #: The moments that a loaded runtime has not reached yet.
        self._ahead: list[tuple[Backend, Read]] = []
        #: The paths of the vendors' loaded libraries, by name.
        self._libraries: dict[str, str] = {}
        #: The size of `sys.modules` at the last search for runtimes; None before the first.
        self._module_count: int | None = None
        self._next_search = 0.0
        note_only({module for backend in self._backends for module in backend.modules})
        for backend in self._backends:
            backend.watch_imports()

    @property
    def loaded(self) -> list[Backend]:
        return [backend for backend in self._backends if backend.name in self.seen]

    def probe(self, *, thorough: bool = False) -> list[Backend]:
        """Bring this up to date. Returns the backends that have read variables since last time."""
        has_imported = len(sys.modules) != self._module_count
        if thorough or has_imported or clock.elapsed() >= self._next_search:
            self._search()
        moved_on = {}
        for backend, moment in list(self._ahead):
            if backend.has_read(moment):
                self._fix(backend, moment)
                moved_on[backend.name] = backend
        return list(moved_on.values())

    def has_moved_on(self) -> bool:
        """Whether a loaded runtime has read more since the last probe. It takes microseconds."""
        return any(backend.has_read(moment) for backend, moment in self._ahead)

    def flush(self) -> None:
        """Make each loaded runtime write what it holds back."""
        for backend in self.loaded:
            backend.flush(self._libraries)

    def too_late(self, changes: Mapping[str, str | None]) -> list[LateChange]:
        """The changes that a loaded runtime cannot see."""
        # A thorough answer may cost a fork, so it is asked for only where it matters.
        for backend, moment in list(self._ahead):
            if _would_alter(changes, backend, moment) and backend.has_read(moment, thorough=True):
                self._fix(backend, moment)
        return [
            LateChange(fixed.backend, name, fixed.value)
            for name, fixed in self.fixed.items()
            if name in changes and changes[name] != fixed.value
        ]

    def refuse_late(self, changes: Mapping[str, str | None], *, whole_run: bool = False) -> None:
        """Raise if a change comes too late. `whole_run` is for those made before any test."""
        __tracebackhide__ = True
        for late in self.too_late(changes):
            lines = [_describe(late, changes[late.name]), self.origin(late.backend)]
            if whole_run:
                lines.append(EARLY_IMPORT)
            else:
                lines.extend(_ways_to_set(late.name))
            raise SettingError("\n  ".join(lines))

    def effective(self, env: Env) -> dict[str, str]:
        """The environment as the runtimes of this process have it."""
        merged = dict(env)
        for name, fixed in self.fixed.items():
            if fixed.value is None:
                merged.pop(name, None)
            else:
                merged[name] = fixed.value
        return merged

    def origin(self, *backends: Backend) -> str:
        """A sentence on what imported each of these runtimes, or each that is loaded."""
        return " ".join(self._origin(backend) for backend in backends or self.loaded)

    def _origin(self, backend: Backend) -> str:
        module, test = self._arrivals[backend.name]
        if module is None:
            libraries = ", ".join(sorted(self._libraries.keys() & backend.libraries))
            if test:
                return f"{libraries} was loaded during {test}."
            return f"{libraries} was loaded."
        importer = importer_of(module)
        if importer:
            return f"{module} was imported by {importer}."
        if test:
            return f"{module} was imported during {test}."
        return f"{module} was imported before this plugin was loaded, by another plugin or -p."

    def _search(self) -> None:
        """Look for runtimes that have been loaded since the last search."""
        # What was there at the first look was not loaded by the test that happens to be running.
        test = None
        if self._module_count is not None:
            test = os.environ.get("PYTEST_CURRENT_TEST")
        self._module_count = len(sys.modules)
        self._next_search = clock.elapsed() + _PROBE_SECONDS
        self._note_libraries()

        for backend in self._backends:
            if backend.name in self.seen:
                continue
            module = next((name for name in backend.modules if name in sys.modules), None)
            if module or self._libraries.keys() & backend.libraries:
                self.seen[backend.name] = environ.current()
                self._arrivals[backend.name] = _Arrival(module, test)
                self._ahead.extend((backend, moment) for moment in Read if moment.is_tracked)

    def _note_libraries(self) -> None:
        memory_map = ""
        with (
            ignoring(OSError, doing="read the memory map"),
            open("/proc/self/maps", errors="surrogateescape") as file,
        ):
            memory_map = file.read()
        for backend in self._backends:
            for name in backend.libraries:
                if name in self._libraries or name not in memory_map:
                    continue
                line = re.search(rf"(?m) (/(?:.*/)?{re.escape(name)}[.0-9]*)$", memory_map)
                if line:
                    self._libraries[name] = line[1]

    def _fix(self, backend: Backend, moment: Read) -> None:
        """Note the values of the variables that the runtime reads at this moment."""
        self._ahead.remove((backend, moment))
        for name, variable in backend.variables.items():
            if variable.read is moment and backend.is_read_here(name):
                self.fixed[name] = _Fixed(backend, os.environ.get(name))


def _would_alter(changes: Mapping[str, str | None], backend: Backend, moment: Read) -> bool:
    """Whether the changes give a new value to a variable that is read at this moment."""
    for name, value in changes.items():
        variable = backend.variables.get(name)
        if variable and variable.read is moment and value != os.environ.get(name):
            return True
    return False


def _describe(late: LateChange, wanted: str | None) -> str:
    change = f"{late.name}={wanted!r}"
    if wanted is None:
        change = f"removing {late.name}"
    found = repr(late.value)
    if late.value is None:
        found = "it unset"
    moment = late.backend.variables[late.name].read
    event = _EVENTS.get(moment, "when it was loaded or first used")
    return (
        f"{change} cannot take effect: the {late.backend.name} runtime of this process reads it "
        f"only once, and found {found} {event}."
    )


def _ways_to_set(name: str) -> list[str]:
    return [
        "For this test, give it to @pytest.mark.npu_collect(env=...), which starts a new process.",
        f"For the whole run, use --npu-watch --npu-env={name}=VALUE.",
        "For a program that the test starts, use npu_debug.run(argv, env=...).",
    ]

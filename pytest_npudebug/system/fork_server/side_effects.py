"""What an import does to its process, besides making modules.

In the server these effects would reach every fork, whether it imports the package or not. So they
are taken back after the import, and done again in a fork at the moment when it imports the package.

Exit work is different. What an import has made, such as a temporary folder, is shared by all
forks, so only the server may clean it up. A framework's exit handlers are known to concern the
process itself, and they stay with the forks, as do those of the standard library.
"""

from __future__ import annotations

import atexit
import random
import stat
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from pytest_npudebug.system import environ
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.fork_server.plan import package_of
from pytest_npudebug.system.own_code import Owner, owner_of
from pytest_npudebug.system.unpatched import os, threading


class CannotPreload(Exception):
    """An import has done something that forks cannot share. The text follows the package's name."""


class _Call(NamedTuple):
    """One call of a function, and the module and file that it came from."""

    module: str
    file: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


@contextmanager
def _calls_of(module: ModuleType, name: str) -> Iterator[list[_Call]]:
    """Note the calls of a function during the block. This is done only in the server."""
    real = getattr(module, name)
    calls = []

    def noting(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1)
        caller_name = caller.f_globals.get("__name__", "")
        calls.append(_Call(caller_name, caller.f_code.co_filename, arguments, options))
        return real(*arguments, **options)

    setattr(module, name, noting)
    try:
        yield calls
    finally:
        setattr(module, name, real)


def _finalizers() -> list[weakref.finalize[Any, Any]]:
    return list(weakref.finalize._registry)  # type: ignore[attr-defined]


def _open_files() -> set[str]:
    """The files, pipes and sockets that this process has open. Devices are left out."""
    found = set()
    for number in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{number}"
        if os.path.exists(link) and not stat.S_ISCHR(os.stat(link).st_mode):
            found.add(os.readlink(link))
    return found


def refuse_threads() -> None:
    if threading.active_count() > 1:
        raise CannotPreload("starts a thread, which a fork would not have")


class SideEffects:
    """The effects of importing one package. The server records them, and a fork repeats them.

    `frameworks` are the packages whose exit work stays with the forks.
    """

    def __init__(self, frameworks: Collection[str]) -> None:
        self._frameworks = frameworks
        self._variables: dict[str, str | None] = {}
        self._filters: list[Any] = []
        self._path_front: list[str] = []
        self._path_end: list[str] = []
        #: The state of the standard library's generator, if the import has given it a seed.
        self._random_state: tuple[Any, ...] | None = None
        self._exit_work: list[Callable[[], object]] = []

    @contextmanager
    def recorded(self, *, is_framework: bool) -> Iterator[None]:
        """Surrounds the import. Raises `CannotPreload` if its effects cannot be dealt with."""
        files = _open_files()
        with self._exit_work_kept(), self._settings_taken_back(), self._seed_noted():
            yield
        refuse_threads()
        opened = _open_files() - files
        if opened and not is_framework:
            raise CannotPreload(f"keeps {min(opened)} open, which all forks would share")

    @contextmanager
    def _settings_taken_back(self) -> Iterator[None]:
        variables = environ.current()
        path = list(sys.path)
        with warnings.catch_warnings():
            filters = list(warnings.filters)
            yield
            self._filters = [each for each in warnings.filters if each not in filters]
        self._variables = environ.differences(variables, os.environ)
        environ.put(environ.differences(os.environ, variables))
        added = self._path_front
        for entry in sys.path:
            if entry in path:
                added = self._path_end
            else:
                added.append(entry)
        sys.path[:] = path

    @contextmanager
    def _seed_noted(self) -> Iterator[None]:
        """Python seeds its generator anew in each fork, which would undo `random.seed(0)`."""
        with _calls_of(random, "seed") as calls:
            yield
        if calls and any(value is not None for value in calls[-1].arguments):
            self._random_state = random.getstate()

    @contextmanager
    def _exit_work_kept(self) -> Iterator[None]:
        earlier = set(_finalizers())
        with _calls_of(atexit, "register") as calls:
            yield
        for finalizer in _finalizers():
            if finalizer not in earlier:
                self._keep_finalizer(finalizer)
        for call in calls:
            self._keep_handler(call)
        for call in calls:
            if owner_of(call.file) is Owner.USER and not self._is_frameworks(call.module):
                # It may as well save what each process has done as clean up after the import.
                raise CannotPreload(f"registers an exit handler in {call.file}")

    def _keep_finalizer(self, finalizer: weakref.finalize[Any, Any]) -> None:
        details = finalizer.peek()
        if details is None or not finalizer.atexit:
            return
        function = details[1]
        if not self._is_frameworks(getattr(function, "__module__", None) or ""):
            finalizer.atexit = False
            self._exit_work.append(finalizer)

    def _keep_handler(self, call: _Call) -> None:
        if owner_of(call.file) is Owner.STANDARD_LIBRARY or self._is_frameworks(call.module):
            return
        function, *arguments = call.arguments
        atexit.unregister(function)
        self._exit_work.append(partial(function, *arguments, **call.options))

    def _is_frameworks(self, module: str) -> bool:
        return package_of(module) in self._frameworks

    def repeat(self) -> None:
        """Do to this process what the import did to the server."""
        environ.put(self._variables)
        sys.path[:0] = [entry for entry in self._path_front if entry not in sys.path]
        sys.path += [entry for entry in self._path_end if entry not in sys.path]
        for action, message, category, module, line in reversed(self._filters):
            warnings.filterwarnings(action, _pattern(message), category, _pattern(module), line)
        if self._random_state is not None:
            random.setstate(self._random_state)

    def run_exit_work(self) -> None:
        """The server calls this at its end. As at any exit, one failure does not stop the rest."""
        for work in reversed(self._exit_work):
            with ignoring(Exception, doing="run a preloaded module's exit handler"):
                work()


def _pattern(compiled: Any) -> str:
    """The text of a warning filter's pattern, which may be None, a string or compiled."""
    return str(getattr(compiled, "pattern", compiled or ""))

"""Acting when a module is imported, and noting who imported it.

PYTEST_DONT_REWRITE: every pytest process imports this.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from pytest_npudebug.system import environ
from pytest_npudebug.system.own_code import Owner, owner_of
from pytest_npudebug.system.unpatched import os

_INSTALLED_PACKAGE = re.compile(r"/(?:site|dist)-packages/(\w+)")


def find_spec_after(
    finder: Any, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """What the finders that come after this one in `sys.meta_path` would find."""
    for later in sys.meta_path[sys.meta_path.index(finder) + 1 :]:
        if hasattr(later, "find_spec"):
            spec = later.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


class _CallbackFinder:
    """Finds one module as the other finders would, and calls back once its code has run."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        spec = find_spec_after(self, name, path, target)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _CallbackLoader(spec.loader, self._loaded)  # type: ignore[assignment]
        return spec

    def _loaded(self) -> None:
        if self in sys.meta_path:  # A spec may be used after the block has ended.
            self._callback()


class _CallbackLoader:
    """Stands for a module's real loader until the module's code runs."""

    def __init__(self, loader: Any, callback: Callable[[], None]) -> None:
        self._loader = loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        assert module.__spec__ is not None
        module.__spec__.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback()


@contextmanager
def after_import(name: str, callback: Callable[[], None]) -> Iterator[None]:
    """Call back at once if the module is imported, or else when the block imports it."""
    if name in sys.modules:
        callback()
        yield
        return
    finder = _CallbackFinder(name, callback)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        _remove(finder)


class NotedImport(NamedTuple):
    """How things stood when a module was imported."""

    #: The source files on the stack, innermost first.
    files: list[str]
    variables: dict[str, str]


#: The imports that were noted in this process, by the module's name.
_noted: dict[str, NotedImport] = {}


class _NotingFinder:
    """Stands first in `sys.meta_path` and finds nothing. It notes who asks for which module."""

    def __init__(self) -> None:
        #: The modules within packages that are noted. None, for all, until `note_only` is called.
        self.submodules: Collection[str] | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names:
            return
        # A module may be looked up without being imported. The last look-up is the import.
        if name == package:
            _noted[name] = NotedImport(_files_on_stack(), environ.current())
        elif self.submodules is None or name in self.submodules:
            _noted[name] = NotedImport(_files_on_stack(), {})


def _files_on_stack() -> list[str]:
    files = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return files


def note_imports() -> Callable[[], None]:
    """Begin to note imports, for `importer_of` and `variables_at_import`. Returns what stops it."""
    finder = _NotingFinder()
    sys.meta_path.insert(0, finder)
    return lambda: _remove(finder)


def note_only(submodules: Collection[str]) -> None:
    """From now on note these, and top-level packages. torch alone has a thousand submodules."""
    for finder in sys.meta_path:
        if type(finder) is _NotingFinder:
            finder.submodules = submodules


def _remove(finder: Any) -> None:
    if finder in sys.meta_path:  # A test may have put an earlier list back.
        sys.meta_path.remove(finder)


def variables_at_import(package: str) -> Mapping[str, str] | None:
    """The environment in which a top-level package was imported, or None if it has not been."""
    if package not in sys.modules:
        return None
    if package in _noted:
        return _noted[package].variables
    return environ.AT_START


def importer_of(name: str) -> str | None:
    """What imported a module, such as "conftest.py" or "conftest.py, through transformers".

    It is None if the import came before `note_imports`.
    """
    if name not in _noted:
        return None
    through = None
    for file in _noted[name].files:
        owner = owner_of(file)
        if owner is Owner.USER and not file.startswith("<"):
            shown = file.removeprefix(os.getcwd() + os.sep)
            if through:
                return f"{shown}, through {through}"
            return shown
        if "/_pytest/" in file:  # What lies beyond it only started pytest.
            break
        installed = _INSTALLED_PACKAGE.search(file)
        if installed and installed[1] != __name__.partition(".")[0]:
            through = installed[1]
    if through:
        return f"the package {through}"
    return None

"""A framework's real modules and functions, whatever a test has put in their place.

Suites fake cards by patching a framework's functions, or its entries in `sys.modules`. The plugin
must neither call those mocks nor lift them. `unpatched` solves that for the standard library by
running its code again, which a framework would not survive. So this keeps hold of the originals.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from pytest_npudebug.system.imports import after_import
from pytest_npudebug.system.unpatched import os

#: Its mocks are no part of the standard library, for our purpose.
_STANDARD_PACKAGES = sys.stdlib_module_names - {"unittest"}


class Originals:
    """The originals of some modules of one package. It never imports them.

    A framework's module makes one, and asks it for whatever it wants to call. There are two ways
    to an original:

    - After `watch`, the modules' contents are noted as the package's import ends.
    - If the package was imported earlier, a mock may be in place already. Whoever put it there
      holds the original, to put it back later. So the garbage collector's list has it. Searching
      that takes some 50 ms, and is done once for each name that is missing or mocked.
    """

    def __init__(self, package: str, *modules: str) -> None:
        self._package = package
        self._names = modules
        self._modules: dict[str, ModuleType] = {}
        #: By module and name. None stands for one that was searched for in vain.
        self._members: dict[tuple[str, str], Any] = {}
        self._has_looked = False
        self._import_hook: ExitStack | None = None

    def watch(self) -> None:
        """Take the originals before a suite can patch them, if it is not too late for that."""
        self._look_once()
        if self._import_hook is None and not self._modules:
            self._import_hook = ExitStack()
            if self._package not in sys.modules:
                self._import_hook.enter_context(after_import(self._package, self._note_import))

    def module(self, name: str) -> ModuleType | None:
        """The real module, or None if it has not been imported."""
        self._look_once()
        if name not in self._modules:
            listed = sys.modules.get(name)
            if listed is None or not self._is_real_module(listed):
                return None
            self._modules[name] = listed
        return self._modules[name]

    def variables(self, module: str) -> dict[str, Any]:
        """The present globals of the real module; empty if it has not been imported."""
        real = self.module(module)
        if real is None:
            return {}
        return vars(real)

    def function(self, module: str, name: str) -> Any:
        """The real function or class. None if the module is not imported, or does not have it."""
        if (module, name) not in self._members:
            if self.module(module) is None:
                return None
            member = self.variables(module).get(name)
            if not _is_defined_in(member, name, [self._package]):
                member = self._search_for_function(module, name)
            self._members[module, name] = member
        return self._members[module, name]

    def is_patched(self, module: str, name: str) -> bool:
        """Whether the package's own code would reach a test's mock under this name."""
        member = self.variables(module).get(name)
        if member is None or member is self._members.get((module, name)):
            return False
        if self._is_real_module(member):
            return False
        return not _is_defined_in(member, name, [self._package])

    def _note_import(self) -> None:
        if self._modules:
            return  # A test imports the package anew. The first one holds the cards.
        for module in self._names:
            for name, member in self.variables(module).items():
                self._members[module, name] = member

    def _look_once(self) -> None:
        """Find the real modules that a test has hidden before the plugin first looked."""
        if self._has_looked:
            return
        self._has_looked = True
        if not any(_is_within(name, [self._package]) for name in list(sys.modules)):
            return
        hidden = [name for name in self._names if self.module(name) is None]
        if not hidden:
            return
        for candidate in gc.get_objects():
            if self._is_real_module(candidate):
                name = vars(candidate)["__spec__"].name
                if name in hidden:
                    self._modules.setdefault(name, candidate)

    def _is_real_module(self, candidate: object) -> bool:
        """Only a module that was loaded from a file is real. A mock may claim any class."""
        if not issubclass(type(candidate), ModuleType):
            return False
        # Any ordinary look at a lazy module would import it.
        spec = ModuleType.__getattribute__(candidate, "__dict__").get("__spec__")
        if type(spec) is not ModuleSpec or not spec.has_location:
            return False
        return _is_within(spec.name, [self._package])

    def _search_for_function(self, module: str, name: str) -> Any:
        """Of the package's functions with this name, the one that is defined nearest the module."""

        def nearness(function: Any) -> tuple[bool, int]:
            shared = os.path.commonprefix([function.__module__, module])
            return function.__module__ == module, len(shared)

        candidates = [
            function
            for function in _live_functions(name)
            if _is_within(function.__module__, [self._package])
            and _is_defined_in(function, name, [self._package])
        ]
        return max(candidates, key=nearness, default=None)


def is_standard_function_patched(module: str, name: str) -> bool:
    """Whether other code would reach a test's mock through this function of Python's own."""
    if module not in sys.modules:
        return False
    function = getattr(sys.modules[module], name, None)
    return not _is_defined_in(function, name, _STANDARD_PACKAGES)


def _live_functions(name: str) -> Iterator[Any]:
    """Every function of this name that still exists, apart from Python methods."""
    for candidate in gc.get_objects():
        is_native = type(candidate) is BuiltinFunctionType and candidate.__name__ == name
        is_python = type(candidate) is FunctionType and candidate.__qualname__ == name
        if is_native or is_python:
            yield candidate


def _is_defined_in(member: object, name: str, packages: Collection[str]) -> bool:
    """Whether this is a function or class of these packages. No code of a mock is run to tell."""
    if type(member) is BuiltinFunctionType:
        return member.__name__ == name
    if type(member) is FunctionType:
        # A test's wrapper may have copied `__module__`, but it runs in the test's own globals.
        return _is_within(member.__globals__.get("__name__"), packages)
    if issubclass(type(member), type):
        return _is_within(vars(member).get("__module__"), packages)
    return False


def _is_within(module: object, packages: Collection[str]) -> bool:
    if not isinstance(module, str):
        return False
    return any(module == package or module.startswith(f"{package}.") for package in packages)

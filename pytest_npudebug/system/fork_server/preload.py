"""Imports done once for all forks, which a fork cannot tell from its own.

The modules are taken out of `sys.modules`, and put back when the fork imports them. So a test that
does not import a framework never sees it. One that does gets the vendor's package loaded at that
moment, with the test's own variables.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from pytest_npudebug.system import environ, imports
from pytest_npudebug.system.fork_server.plan import PreloadPlan, package_of
from pytest_npudebug.system.fork_server.side_effects import (
    CannotPreload,
    SideEffects,
    refuse_threads,
)

#: These stay in `sys.modules`, whoever has imported them.
_NEVER_HIDDEN = {*sys.stdlib_module_names, "__mp_main__"}


class _LateVariables:
    """Tells a fork's user of variables that were set too late for a preloaded package."""

    def __init__(self) -> None:
        self._warn: Callable[[str], None] | None = None
        self._waiting: list[str] = []

    def report(self, names: Sequence[str], package: str) -> None:
        text = f"{', '.join(names)} changed after the fork server had imported {package}"
        if self._warn is None:
            self._waiting.append(text)
        else:
            self._warn(text)

    def send_to(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        while self._waiting:
            warn(self._waiting.pop(0))


_late_variables = _LateVariables()


def on_late_variables(warn: Callable[[str], None]) -> None:
    """Say how to warn if this process has set a variable that a preloaded package has missed.

    That happens when a test sets one and then imports the package, which the pytest process cannot
    foresee. In a new interpreter `warn` is never called.
    """
    _late_variables.send_to(warn)


@dataclass
class _Import:
    """The server's import of one package of the plan."""

    #: The environment in which it was imported.
    variables: dict[str, str]
    side_effects: SideEffects
    #: The top-level packages that came with it, itself included.
    packages: set[str] = field(default_factory=set)


class Preloaded:
    """The modules that the server holds. It is also the import finder that puts them back.

    The server calls `load` at its start and `run_exit_work` at its end. Each fork inherits a copy,
    and calls `enter_fork` on it.
    """

    def __init__(self, plan: PreloadPlan) -> None:
        self._plan = plan
        #: For each top-level package that is hidden at present, its modules by name.
        self._hidden: dict[str, dict[str, ModuleType]] = {}
        self._imports: dict[str, _Import] = {}
        self._is_fork = False

    # In the server.

    def load(self) -> None:
        """Raises `CannotPreload`, or whatever an import raises."""
        with _blamed_on("Python's start-up"):
            for module in self._plan.common:
                import_module(module)
            refuse_threads()
            self._refuse_vendor_code()
        sys.meta_path.insert(0, self)
        for package in self._plan.packages:
            with _blamed_on(package):
                self._import_and_hide(package)

    def _import_and_hide(self, package: str) -> None:
        overlay = environ.Overlay()
        overlay.apply(self._plan.variables.get(package, {}))
        for each in self._plan.frameworks:
            overlay.apply(each.import_variables)
        visible = _visible_packages()
        framework = self._plan.framework(package)
        side_effects = SideEffects([each.name for each in self._plan.frameworks])
        self._imports[package] = _Import(environ.current(), side_effects)

        with side_effects.recorded(is_framework=framework is not None):
            for module in self._plan.hidden:
                if package_of(module) == package:
                    import_module(module)
            self._refuse_vendor_code()
        if framework is not None:
            resolve_name(framework.after_preload)()
        overlay.restore()

        packages = _visible_packages() - visible - _NEVER_HIDDEN
        self._imports[package].packages = packages
        for name in list(sys.modules):
            if package_of(name) in packages:
                self._hidden.setdefault(package_of(name), {})[name] = sys.modules.pop(name)

    def _refuse_vendor_code(self) -> None:
        libraries = _loaded_libraries()
        loaded = [name for name in self._plan.vendor_modules if name in sys.modules]
        loaded += [name for name in self._plan.vendor_libraries if name in libraries]
        if loaded:
            raise CannotPreload(f"loads {loaded[0]}, which reads its variables only once")

    def run_exit_work(self) -> None:
        for done in reversed(self._imports.values()):
            done.side_effects.run_exit_work()

    # In a fork. A later package of the plan may also import an earlier one in the server.

    def enter_fork(self) -> None:
        self._is_fork = True
        _reseed_numpy()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._hidden:
            return None
        spec = imports.find_spec_after(self, name, path, target)
        preloaded_file = getattr(self._hidden[name].get(name), "__file__", None)
        # If the files differ, the test has a module of its own with this name.
        if spec is not None and spec.origin == preloaded_file:
            spec.loader = _HiddenLoader(spec.loader, self._put_back)  # type: ignore[assignment]
        return spec

    def _put_back(self, package: str) -> None:
        """Do what importing a hidden package would have done."""
        __tracebackhide__ = True
        packages = {package}
        if package in self._imports:
            packages |= self._imports[package].packages
        # The process may have one of them already, and that one stays.
        shown = [name for name in packages if name in self._hidden and name not in sys.modules]
        for name in sorted(shown):
            sys.modules.update(self._hidden.pop(name))
        if self._is_fork and "numpy" in shown:
            _reseed_numpy()
        for name in self._imports:
            if name in shown:
                self._finish_import(name)

    def _finish_import(self, package: str) -> None:
        __tracebackhide__ = True
        if self._is_fork:
            self._check_variables(package)
        self._imports[package].side_effects.repeat()
        framework = self._plan.framework(package)
        if self._is_fork and framework is not None:
            resolve_name(framework.after_fork)()

    def _check_variables(self, package: str) -> None:
        """Report what this process has set otherwise than it was at the server's import."""
        changes = self._plan.foreign_changes(self._imports[package].variables, environ.current())
        changes.pop("PYTHONPATH", None)  # A timeout adds to it, and no import reads it.
        names = sorted(name for name, value in changes.items() if value is not None)
        if self._plan.framework(package) is not None:
            names = [name for name in names if self._plan.is_read_natively(name)]
        if names:
            _late_variables.report(names, package)


class _HiddenLoader:
    """Stands for a hidden package's real loader, which still answers for its files and data."""

    def __init__(self, loader: Any, put_back: Callable[[str], None]) -> None:
        self._loader = loader
        self._put_back = put_back

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        """Have Python make an empty module. The real loader might run a native one's code again."""
        return None

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        name = module.__name__
        # Python marks the spec while it imports. Others who call a loader keep the module.
        if getattr(module.__spec__, "_initializing", False):
            # An import gives whatever `sys.modules` holds afterwards.
            del sys.modules[name]
            self._put_back(name)
        else:
            self._loader.exec_module(module)


@contextmanager
def _blamed_on(culprit: str) -> Iterator[None]:
    try:
        yield
    except CannotPreload as error:
        raise CannotPreload(f"{culprit} {error}") from None


def _visible_packages() -> set[str]:
    return {package_of(name) for name in sys.modules}


def _loaded_libraries() -> set[str]:
    """The names of the shared libraries in this process, without their version numbers."""
    names = set()
    with open("/proc/self/maps", errors="replace") as maps:
        for line in maps:
            stem, suffix, _ = os.path.basename(line).partition(".so")
            if suffix:
                names.add(stem + suffix)
    return names


def _reseed_numpy() -> None:
    """numpy seeds itself when it is imported, so all forks would draw the same numbers."""
    module = sys.modules.get("numpy.random")
    if module is None:
        return
    # After `numpy.random.seed(0)` there is no seed sequence. Such a seed must stand.
    generator = module.mtrand._rand._bit_generator
    if generator._seed_seq is not None:
        module.seed()

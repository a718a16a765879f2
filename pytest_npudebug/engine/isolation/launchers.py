"""Starting a child pytest: as a fork of the fork server where that is the same, else anew."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pickle import dump  # By name, since a test may patch the module.

import pytest

from pytest_npudebug.core import variables
from pytest_npudebug.core.variables import Env
from pytest_npudebug.engine.isolation import boot
from pytest_npudebug.engine.isolation.child_coverage import ChildCoverage
from pytest_npudebug.engine.isolation.plugin_objects import pack_plugins
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.system import environ, helpers, imports
from pytest_npudebug.system.debug_log import debug_log
from pytest_npudebug.system.fork_server.client import CannotFork, ForkServer
from pytest_npudebug.system.fork_server.plan import PreloadPlan
from pytest_npudebug.system.supervisor import Supervised, memory_file
from pytest_npudebug.system.unpatched import json, os

#: A server is replaced when it has died, or when the run has imported a framework since it started.
#: Each one costs the imports once more.
_MAX_SERVERS = 4
#: What every child imports, and so the fork server does.
_COMMON_MODULES = (
    boot.__name__,
    "pytest_npudebug.engine.isolation.child_plugin",
    "pytest_npudebug.fixture",
)
#: A lease sets these besides the vendors' variables. They are read when a process group starts.
_LEASE_VARIABLES = ("MASTER_PORT",)
#: The interpreter's flags that take a value, those that end its options, and those that concern
#: only the prompt or the script.
_FLAGS_WITH_VALUE = "WX"
_LAST_FLAGS = "cm"
_DROPPED_FLAGS = "ix"


def launch(
    config: pytest.Config, run: Run, env: Env, channel: Sequence[int], *, is_rerun: bool = False
) -> Supervised:
    """Start pytest again, with the run's own command line.

    `channel` are the descriptors that the child's plugin talks through. Raises `SettingError` as
    `check_plugins` does.
    """
    if _LAUNCHER not in config.stash:
        config.stash[_LAUNCHER] = _Launcher(config, run)
        config.add_cleanup(config.stash[_LAUNCHER].close)
    return config.stash[_LAUNCHER].launch(env, channel, is_rerun=is_rerun)


def check_plugins(config: pytest.Config) -> None:
    """Raise `SettingError` if a child would lack a plugin object that `pytest.main` was given."""
    pack_plugins(config)


def interpreter_flags(command: Sequence[str]) -> list[str]:
    """The flags in a command line such as `sys.orig_argv`, one to a word.

    `sys.flags` would not do: it lacks `-u`, and it mixes in what variables have set.
    """
    flags = []
    words = iter(command[1:])
    for word in words:
        if word == "--check-hash-based-pycs":
            flags += [word, next(words, "")]
            continue
        if not word.startswith("-") or word in ("-", "--"):
            break
        for position, letter in enumerate(word[1:], start=1):
            if letter in _LAST_FLAGS:
                return flags
            if letter in _FLAGS_WITH_VALUE:
                value = word[position + 1 :] or next(words, "")
                flags.append(f"-{letter}{value}")
                break
            if letter not in _DROPPED_FLAGS:
                flags.append(f"-{letter}")
    return flags


class _Launcher:
    """Starts the children of one pytest process. It lives from the first to the run's end."""

    def __init__(self, config: pytest.Config, run: Run) -> None:
        self._config = config
        self._run = run
        self._pid = os.getpid()
        self._python = [helpers.PYTHON, *interpreter_flags(sys.orig_argv)]
        self._servers = _ForkServers(run, self._python)
        self._coverage = ChildCoverage(config)

    @property
    def _is_in_fork(self) -> bool:
        """Whether pytest-forked has forked this process. What was started is then the parent's."""
        return os.getpid() != self._pid

    def launch(self, env: Env, channel: Sequence[int], *, is_rerun: bool) -> Supervised:
        env = variables.apply(env, self._coverage.variables(env, is_rerun=is_rerun))
        env["NPUDEBUG_HANDOFF"] = json.dumps({"channel": channel})
        env[boot.PATH_VARIABLE] = os.pathsep.join(map(str, self._run.start["path"]))
        with memory_file() as file:
            dump(self._boot(is_rerun), file)
            arguments = [str(file.fileno()), *map(os.fspath, self._config.invocation_params.args)]
            return self._start(arguments, env, [*channel, file.fileno()])

    def _boot(self, is_rerun: bool) -> boot.Boot:
        main = sys.modules.get("__main__")
        spec = getattr(main, "__spec__", None)
        return boot.Boot(
            argv=[str(word) for word in sys.argv],
            main_file=getattr(main, "__file__", None),
            main_module=getattr(spec, "name", None),
            plugins=pack_plugins(self._config),
            measurement=self._coverage.measurement(is_rerun=is_rerun),
            shows_crashes=self._config.pluginmanager.has_plugin("faulthandler"),
        )

    def _start(self, arguments: list[str], env: Env, descriptors: list[int]) -> Supervised:
        server = None
        if not self._is_in_fork:
            server = self._servers.serving(env)
        if server is not None:
            fork = server.start(boot.CODE, arguments, env, descriptors)
            if fork is not None:
                debug_log.write(f"process {fork.pid} is a fork of the fork server")
                return fork
        argv = [*self._python, "-c", boot.CODE, *arguments]
        process = Supervised(argv, env, self._run.cwd, descriptors)
        debug_log.write(f"process {process.pid} is a new interpreter")
        return process

    def close(self) -> None:
        if self._is_in_fork:
            return
        self._servers.close()
        with self._run.notices.guard("gather the coverage of the new processes"):
            self._coverage.gather()


class _ForkServers:
    """The fork servers of one pytest process.

    Only the last takes requests. An earlier one is kept until the end, as it may still have forks.
    """

    def __init__(self, run: Run, python: Sequence[str]) -> None:
        self._run = run
        self._python = python
        self._servers: list[ForkServer] = []
        self._is_enabled = run.options.start == "auto"

    def serving(self, env: Env) -> ForkServer | None:
        """The server to fork for a process with these variables. None if a fork will not do."""
        if not self._is_enabled:
            return None
        plan = self._plan()
        obstacles = plan.obstacles(
            server=self._run.start["environ"], fork=env, suite=environ.current()
        )
        if obstacles:
            debug_log.write(f"the fork server is not used, because of {', '.join(obstacles)}")
            return None
        if self._servers:
            last = self._servers[-1]
            is_current = last.is_alive and last.plan.hidden == plan.hidden
            if is_current or len(self._servers) == _MAX_SERVERS:
                return last
            last.retire()
        return self._start(self._with_variables(plan))

    def _start(self, plan: PreloadPlan) -> ForkServer | None:
        run = self._run
        try:
            server = ForkServer(self._python, run.start["environ"], run.cwd, plan)
        except CannotFork as error:
            self._is_enabled = False
            debug_log.swallowed("start the fork server", error)
            if run.options.preload:
                run.notices.warn(
                    f"--npu-preload cannot be used, so each process is a new interpreter: {error}. "
                    "Preload only modules whose import all processes can share."
                )
            return None
        self._servers.append(server)
        return server

    def _plan(self) -> PreloadPlan:
        run = self._run
        backends = run.backends
        our_backends = [name for name in backends.modules if name.startswith("pytest_npudebug.")]
        in_use = [name for name in backends.preload_modules if _is_imported(name)]
        vendor_modules: list[str] = []
        vendor_libraries: list[str] = []
        own_variables = {*backends.variables, *_LEASE_VARIABLES}
        for backend in backends.installed:
            own_variables.update(backend.card_variables)
            vendor_modules += backend.modules
            vendor_libraries += backend.libraries
        return PreloadPlan(
            path=list(dict.fromkeys(map(str, [*run.start["path"], *sys.path]))),
            common=[*_COMMON_MODULES, *our_backends],
            hidden=[*in_use, *run.options.preload],
            frameworks=backends.base_packages,
            vendor_modules=vendor_modules,
            vendor_libraries=vendor_libraries,
            own_variables=frozenset(own_variables),
        )

    def _with_variables(self, plan: PreloadPlan) -> PreloadPlan:
        """Have the server import each package with the variables that it got here, or would get.

        So what a conftest has set for a package takes effect, as it does without the plugin.
        """
        by_package = {}
        for package in plan.packages:
            env = imports.variables_at_import(package) or environ.current()
            by_package[package] = plan.foreign_changes(self._run.start["environ"], env)
        return replace(plan, variables=by_package)

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()


def _is_imported(module: str) -> bool:
    """False also for a mock."""
    return isinstance(getattr(sys.modules.get(module), "__file__", None), str)


_LAUNCHER: pytest.StashKey[_Launcher] = pytest.StashKey()

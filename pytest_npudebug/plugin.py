"""The pytest entry point. It declares the options and fixtures, and wires up the rest.

Every pytest run on the machine loads this module, so it imports the engine only once something asks
for it: an option, before the conftests are loaded; a marker or a fixture, after collection.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

from pytest_npudebug import hookspecs
from pytest_npudebug.core.option_table import Option, Program
from pytest_npudebug.system import environ, imports
from pytest_npudebug.system.unpatched import Path, json, os, time

if TYPE_CHECKING:
    from pytest_npudebug.core.options import Start
    from pytest_npudebug.engine.isolation.child_plugin import Child
    from pytest_npudebug.engine.session import Engine
    from pytest_npudebug.evidence.view import View
    from pytest_npudebug.fixture import NpuDebug
    from pytest_npudebug.gaudi.cache import RecipeCache

_START: pytest.StashKey[Start] = pytest.StashKey()
#: A process has at most one of these: a child only runs the tests that its parent's engine sends.
_ENGINE: pytest.StashKey[Engine] = pytest.StashKey()
_CHILD: pytest.StashKey[Child] = pytest.StashKey()
_STOP_NOTING: pytest.StashKey[Callable[[], None]] = pytest.StashKey()
_FIXTURES = frozenset({"npu_debug", "npu_collect", "npu_recipe_cache"})
_MARKER = (
    "npu_collect(env, expect, layout, check, collect, log_level, graphs, profile, recipe_cache, "
    "op_debug_config, sandbox, isolate, scope, timeout, devices, free_memory, fault): "
    "run the test in a new process with its own NPU evidence."
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npudebug", "evidence from Ascend and Gaudi cards")
    program = Program.PYTEST
    for option in program.options:
        group.addoption(program.flag(option.name), **option.argparse_settings(program))
        if option.metavar is None:
            parser.addini(option.key, option.help, type="bool", default=False)
        elif option.repeats:
            text = f"{option.help}; one {option.metavar} a line"
            parser.addini(option.key, text, type="linelist")
        else:
            parser.addini(option.key, option.help)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    _note_start(early_config)
    yield


@pytest.hookimpl(specname="pytest_load_initial_conftests")
def pytest_load_initial_conftests_after_other_plugins(early_config: pytest.Config) -> None:
    """Runs after pytest-env and before any conftest."""
    _activate(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    if _START not in config.stash:  # A conftest's `pytest_plugins` loaded this plugin.
        _note_start(config)
        _activate(config, config.option)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    _leave_unrewritten()
    from pytest_npudebug.engine.worker_handoff import WorkerHandoff

    handoff = WorkerHandoff(config, config.stash[_START], partial(_engine, config))
    config.pluginmanager.register(handoff, "npudebug-controller")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keep out of runs, also of one that another pytest is making or pruning at this moment.

    A run is renamed before it is deleted, so either its mark is seen or the directory has gone.
    Old pytest would fail on entering that.
    """
    try:
        os.lstat(f"{collection_path}/.npudebug-run")
    except FileNotFoundError:
        is_in_transit = collection_path.name.startswith(".npudebug-")
        if is_in_transit or not os.path.lexists(collection_path):
            return True
        return None
    except OSError:  # Mostly a file, for which this one call must do.
        return None
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if _ENGINE in config.stash or _CHILD in config.stash:
        return
    if not config.option.collectonly and any(_asks(item) for item in session.items):
        _engine(config)
    else:
        config.stash[_STOP_NOTING]()


def _note_start(config: pytest.Config) -> None:
    """Note how the process started, before any plugin or conftest changes that."""
    start: Start = {
        "time": time.time(),
        "token": os.urandom(3).hex(),
        "cwd": str(config.invocation_params.dir),
    }
    config.stash[_START] = start
    # An engine that starts after collection still has to know who imported a runtime, and how.
    config.stash[_STOP_NOTING] = imports.note_imports()
    config.add_cleanup(config.stash[_STOP_NOTING])
    handoff = os.environ.pop("NPUDEBUG_HANDOFF", None)
    if handoff:  # This is a worker or a child, and so part of a run that has begun.
        start.update(json.loads(handoff))
        _undo_the_controllers_variables(start)
    start["environ"] = environ.current()
    start["path"] = list(sys.path)
    if "channel" in start:
        _leave_unrewritten()
        from pytest_npudebug.engine.isolation.child_plugin import Child

        child = Child(config, start["channel"], _wrap)
        config.stash[_CHILD] = child
        config.pluginmanager.register(child, "npudebug-child")


def _undo_the_controllers_variables(start: Start) -> None:
    for name, (controllers, original) in start.get("undo", {}).items():
        if os.environ.get(name) != controllers:
            continue
        if original is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = original


def _activate(config: pytest.Config, flags: object) -> None:
    """Start the engine now if any option is given, so that its variables precede all imports."""
    if _CHILD in config.stash:
        config.stash[_CHILD].before_conftests()
        return
    config.stash[_START]["configured"] = environ.current()
    if any(_is_given(option, config, flags) for option in Program.PYTEST.options):
        _engine(config, flags)


def _is_given(option: Option, config: pytest.Config, flags: object) -> bool:
    if getattr(flags, option.key, None) not in (None, False):
        return True
    try:
        return bool(config.getini(option.key))
    except (TypeError, ValueError):
        return True  # The engine says what is wrong with it.


def _asks(item: pytest.Item) -> bool:
    """Whether the test has the marker or one of the fixtures."""
    if "npu_collect" in item.keywords and item.get_closest_marker("npu_collect") is not None:
        return True
    return not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))


def _engine(config: pytest.Config, flags: object = None) -> Engine:
    """The process's engine, which the first call starts."""
    if _ENGINE not in config.stash:
        _leave_unrewritten()
        from pytest_npudebug.engine.session import Engine

        engine = Engine(config, flags or config.option, config.stash[_START], _wrap, _asks)
        config.stash[_ENGINE] = engine
        config.pluginmanager.register(engine, "npudebug-engine")
    return config.stash[_ENGINE]


class _PlainImporter:
    """Finds this package's modules before pytest's import hook does."""

    @staticmethod
    def find_spec(name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name.startswith(f"{__package__}."):
            return PathFinder.find_spec(name, path)
        return None


def _leave_unrewritten() -> None:
    """pytest rewrites the asserts of every module of an installed plugin.

    Where it cannot cache the result, as in most containers, that would compile this whole package
    again in every process.
    """
    hook: Any = __spec__.loader
    is_rewritten = type(hook).__name__ == "AssertionRewritingHook" and hook in sys.meta_path
    if is_rewritten and _PlainImporter not in sys.meta_path:
        # Just ahead of pytest's hook, so that the finders which note imports still see ours.
        sys.meta_path.insert(sys.meta_path.index(hook), _PlainImporter)


def _view(request: pytest.FixtureRequest) -> View:
    __tracebackhide__ = True
    owner = request.config.stash.get(_CHILD, None) or _engine(request.config)
    return owner.view_of(request.node, collect=request.fixturename == "npu_collect")


def _wrap(view: View) -> NpuDebug:
    """What a test is given for a view. All of its fixtures get the same object."""
    from pytest_npudebug.fixture import NpuDebug

    return view.wrapped(NpuDebug)


@pytest.fixture
def npu_debug(request: pytest.FixtureRequest) -> NpuDebug:
    """This test's NPU evidence. Without the marker it sets only the log directories."""
    __tracebackhide__ = True
    return _wrap(_view(request))


@pytest.fixture
def npu_collect(request: pytest.FixtureRequest) -> NpuDebug:
    """The same object as `npu_debug`, with dumps, graphs, kernels and metrics collected too."""
    __tracebackhide__ = True
    return _wrap(_view(request))


@pytest.fixture
def npu_recipe_cache(request: pytest.FixtureRequest) -> RecipeCache:
    """The recipe cache that the marker chose; without one, the cache that all tests share."""
    __tracebackhide__ = True
    from pytest_npudebug.gaudi.cache_fixture import recipe_cache

    return recipe_cache(_view(request))

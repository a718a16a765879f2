"""Giving a new process the plugins that a program has passed to `pytest.main(plugins=...)`.

A plugin that only takes reports stays here, where every report arrives. Any other must be in the
process in which the test runs. It goes there if an equal one can be made, and is refused if not.
"""

from __future__ import annotations

import enum
import inspect
import sys
from importlib import import_module
from pathlib import PurePath
from pickle import dumps, loads  # By name, since a test may patch the module.
from types import ModuleType
from typing import NamedTuple

import pytest

from pytest_npudebug.core.errors import SettingError

#: The hooks that this process calls for all tests, wherever they run, and that no test can notice.
_REPORTING_HOOKS = frozenset(
    {
        "pytest_collection_finish",
        "pytest_collectreport",
        "pytest_deselected",
        "pytest_internalerror",
        "pytest_keyboard_interrupt",
        "pytest_npu_evidence",
        "pytest_report_collectionfinish",
        "pytest_report_header",
        "pytest_report_teststatus",
        "pytest_runtest_logfinish",
        "pytest_runtest_logreport",
        "pytest_runtest_logstart",
        "pytest_sessionfinish",
        "pytest_terminal_summary",
        "pytest_unconfigure",
        "pytest_warning_recorded",
    }
)
#: PyCharm's runner passes a plugin that only configures its own display.
_PYCHARM_RUNNER = "_jb_pytest_runner.py"
_FIXED_TYPES = (type(None), bool, int, float, str, bytes, PurePath, enum.Enum)


class PackedPlugin(NamedTuple):
    """A plugin on its way to a child: the name of a module, or else a pickle."""

    module: str | None = None
    pickled: bytes = b""

    def unpack(self) -> object:
        if self.module is not None:
            return import_module(self.module)
        return loads(self.pickled)


def pack_plugins(config: pytest.Config) -> list[PackedPlugin]:
    """The plugins that a child needs. Raises `SettingError` for one that it cannot get."""
    packed = []
    for plugin in config.invocation_params.plugins or ():
        if isinstance(plugin, str):
            packed.append(PackedPlugin(pickled=dumps(plugin)))
        elif _is_needed(config, plugin):
            packed.append(_pack(plugin))
    return packed


def _home_of(plugin: object) -> ModuleType | None:
    """The module that defines the plugin, if it has been imported."""
    if isinstance(plugin, ModuleType):
        return sys.modules.get(plugin.__name__)
    return sys.modules.get(_class_of(plugin).__module__)


def _class_of(plugin: object) -> type:
    if isinstance(plugin, type):
        return plugin
    return type(plugin)


def _is_needed(config: pytest.Config, plugin: object) -> bool:
    home = _home_of(plugin)
    if home is not None:
        is_pytesters = home.__name__.startswith("_pytest.")  # It records this process's hooks.
        is_pycharms = str(getattr(home, "__file__", "")).endswith(_PYCHARM_RUNNER)
        if is_pytesters or is_pycharms:
            return False
    hooks = {caller.name for caller in config.pluginmanager.get_hookcallers(plugin) or ()}
    if hooks - _REPORTING_HOOKS or hasattr(plugin, "pytest_plugins"):
        return True
    return any(_is_fixture(inspect.getattr_static(plugin, name, None)) for name in dir(plugin))


def _is_fixture(member: object) -> bool:
    """A fixture is an object of its own class from pytest 8.4 on, and a marked function before."""
    member = getattr(member, "__func__", member)
    if type(member).__name__ == "FixtureFunctionDefinition":
        return True
    return inspect.isfunction(member) and hasattr(member, "_pytestfixturefunction")


def _pack(plugin: object) -> PackedPlugin:
    home = _home_of(plugin)
    if home is None or home.__name__ == "__main__" or home.__spec__ is None:
        raise _refusal(plugin, "it is not defined in a module that can be imported")
    if isinstance(plugin, ModuleType):
        return PackedPlugin(module=plugin.__name__)
    if not isinstance(plugin, type):
        for name, value in getattr(plugin, "__dict__", {}).items():
            if not _is_fixed(value):
                reason = f"its attribute {name!r} can change, and a copy's changes would be lost"
                raise _refusal(plugin, reason)
    try:
        return PackedPlugin(pickled=dumps(plugin))
    except Exception as error:  # A class may raise anything when it is pickled.
        raise _refusal(plugin, f"it cannot be pickled ({error})") from None


def _is_fixed(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(_is_fixed(item) for item in value)
    return isinstance(value, _FIXED_TYPES)


def _refusal(plugin: object, reason: str) -> SettingError:
    name = _class_of(plugin).__name__
    if isinstance(plugin, ModuleType):
        name = plugin.__name__
    return SettingError(
        f"the plugin {name}, given to pytest.main(plugins=...), has fixtures or hooks that a test "
        f"in a new process needs, and cannot be sent there: {reason}. Move those into a "
        "conftest.py, or into a module whose name you give to pytest.main. Hooks that only take "
        "reports can stay."
    )

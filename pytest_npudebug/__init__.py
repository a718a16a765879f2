"""Per-test evidence, artifact checks and root causes for Huawei Ascend and Intel Gaudi.

pytest imports this at every start, so each name is loaded only when it is used.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_npudebug.core.causes import Cause
    from pytest_npudebug.core.errors import (
        FaultWarning,
        FormatError,
        LateSettingWarning,
        NotFound,
        NpuDebugError,
        NpuDebugWarning,
        SettingError,
        WaitTimeout,
    )
    from pytest_npudebug.core.ladder import Location
    from pytest_npudebug.core.settings import Settings
    from pytest_npudebug.fixture import NpuDebug
    from pytest_npudebug.gaudi.cache import RecipeCache
    from pytest_npudebug.report.record import Record

__all__ = [
    "Cause",
    "FaultWarning",
    "FormatError",
    "LateSettingWarning",
    "Location",
    "NotFound",
    "NpuDebug",
    "NpuDebugError",
    "NpuDebugWarning",
    "RecipeCache",
    "Record",
    "SettingError",
    "Settings",
    "WaitTimeout",
]

_HOMES = {
    "Cause": "core.causes",
    "Location": "core.ladder",
    "NpuDebug": "fixture",
    "RecipeCache": "gaudi.cache",
    "Record": "report.record",
    "Settings": "core.settings",
}


class _Unrewritten:
    """pytest rewrites the asserts of every module of an installed plugin. Where it cannot cache the result, as in
    most containers, that would compile this whole package again in the interpreter of each marked test.
    """

    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        return PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None


if type(__spec__.loader).__name__ == "AssertionRewritingHook":
    sys.meta_path.insert(0, _Unrewritten)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'core.errors')}"), name)

"""Layout files: expectations written as TOML."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_npudebug.core.artifacts import Kind, kind_named
from pytest_npudebug.core.errors import FormatError, SettingError
from pytest_npudebug.core.expect import Expectation, check_rule
from pytest_npudebug.core.files import MIB, read_text
from pytest_npudebug.core.text import unknown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEYS = {"kind": str, "rule": str, "match": str, "tests": str, "min": int, "max": int}


def read_layout(path: Path, kinds: Mapping[str, Kind]) -> list[Expectation]:
    try:
        document = tomllib.loads(read_text(path, MIB))
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: is not valid TOML: {error}") from None
    for key in document.keys() - {"expect"}:
        raise FormatError(f"{path}: {unknown('table', key, ['expect'])}")
    tables = document.get("expect")
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise FormatError(f'{path}: expects nothing. Add a table such as [[expect]] with kind = "plog".')
    expectations = []
    for number, table in enumerate(tables, 1):
        try:
            expectations.append(_expectation(table, kinds))
        except SettingError as error:
            raise FormatError(f"{path}: [[expect]] number {number}: {error}") from None
    return expectations


def _expectation(table: dict[str, Any], kinds: Mapping[str, Kind]) -> Expectation:
    for key, value in table.items():
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
        if type(value) is not _KEYS[key] or value == "" or (isinstance(value, int) and value < 0):
            wanted = "a whole number, 0 or more" if _KEYS[key] is int else "a string that is not empty"
            raise SettingError(f"{key} = {value!r} must be {wanted}.")
    if "kind" not in table:
        raise SettingError(f"`kind` is missing. Choose from: {', '.join(kinds)}.")
    check_rule(kind_named(kinds, table["kind"]), table.get("rule"))
    expectation = Expectation(**{"min": 0 if table.get("max") == 0 else 1, **table})
    if expectation.max is None and expectation.min == 0:
        raise SettingError("min = 0 with no max can never fail. Add a max, or raise min.")
    if expectation.max is not None and expectation.min > expectation.max:
        raise SettingError(f"min = {expectation.min} is above max = {expectation.max}.")
    return expectation

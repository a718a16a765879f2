"""Changing every text in a record or a manifest, whichever fields a later release adds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from pytest_npudebug.system.unpatched import copy

T = TypeVar("T")
#: Gives the new text, from the name of the field that holds a text and that text.
Change = Callable[[str, str], str]


def changed(value: T, change: Change) -> T:
    """A copy of a dataclass with each of its texts changed, at any depth. Keys stay as they are."""
    result: T = _changed(value, change, "")
    return result


def change_in_place(value: Any, change: Change) -> None:
    """Like `changed`, for a dataclass that others hold on to."""
    for field in dataclasses.fields(value):
        old = getattr(value, field.name)
        if old:
            object.__setattr__(value, field.name, _changed(old, change, field.name))


def _changed(value: Any, change: Change, field: str) -> Any:
    if isinstance(value, str):
        return change(field, value)
    if dataclasses.is_dataclass(value):
        duplicate = copy.copy(value)
        change_in_place(duplicate, change)
        return duplicate
    if isinstance(value, dict):
        return {key: _changed(item, change, field) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_changed(item, change, field) for item in value)
    return value

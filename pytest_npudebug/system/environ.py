"""Copying `os.environ`, changing it, and putting it back.

PYTEST_DONT_REWRITE: every pytest process imports this.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import AnyStr

from pytest_npudebug.system.unpatched import os


def current() -> dict[str, str]:
    """A copy of the variables. Use it in place of `dict(os.environ)` or a loop over the items."""
    return copy(os.environ)


def copy(variables: Mapping[AnyStr, AnyStr]) -> dict[AnyStr, AnyStr]:
    """Like `dict(variables)`, which raises if a test's thread removes one at that moment."""
    copied = {}
    for name in variables:
        try:
            copied[name] = variables[name]
        except KeyError:  # It has gone since the names were listed.
            continue
    return copied


#: The variables when the plugin was loaded, which is before conftests and tests change them.
AT_START: Mapping[str, str] = current()
#: The working directory at that moment.
DIRECTORY_AT_START = os.path.realpath("/proc/self/cwd")


def put(changes: Mapping[str, str | None]) -> None:
    """Set these variables, and remove those whose value is None."""
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    """The changes that turn `old` into `new`, in the form that `put` takes."""
    changes = {}
    for name in old.keys() | new.keys():
        if old.get(name) != new.get(name):
            changes[name] = new.get(name)
    return changes


class Overlay:
    """Changes to `os.environ` that can be taken back, for one test or for a whole run.

    It restores only what it changed, so a variable that a vendor's import has added stays.
    """

    def __init__(self) -> None:
        #: The value that each changed variable had before, or None if it had none.
        self.originals: dict[str, str | None] = {}

    def apply(self, changes: Mapping[str, str | None]) -> None:
        for name in changes:
            self.originals.setdefault(name, os.environ.get(name))
        put(changes)

    def restore(self) -> None:
        put(self.originals)
        self.originals.clear()


def snapshot() -> dict[bytes, bytes]:
    """The variables, not yet decoded. It is taken for every test, and is seldom read."""
    return copy(os.environb)


def decode(variables: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """Some or all of the items of a snapshot, as text."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables}

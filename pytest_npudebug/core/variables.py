"""Environment variables as data: how each is spelled, what it accepts and when it is read."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.files import why_unusable
from pytest_npudebug.core.text import nearest, suggest
from pytest_npudebug.system import environ
from pytest_npudebug.system.unpatched import Path, os

Env: TypeAlias = Mapping[str, str]
#: Changes to an environment. `None` removes the variable.
Changes: TypeAlias = dict[str, "str | None"]

#: How like a known name another must be to count as its misspelling: about one letter in twelve.
_TYPO_LIKENESS = 0.915


class Read(enum.Enum):
    """When a runtime reads a variable."""

    LOAD = "library load"
    CARD_COUNT = "first count of the cards"
    DEVICE = "device start"
    COMPILER = "compiler start"
    FIRST_USE = "first use"
    COMMUNICATOR = "first communicator"
    FIRST_ERROR = "first error"
    EVERY_USE = "every use"

    @property
    def is_tracked(self) -> bool:
        """Whether the plugin can know that this moment has passed, and a new value is too late."""
        return self not in (Read.COMMUNICATOR, Read.FIRST_ERROR, Read.EVERY_USE)


class Problem(NamedTuple):
    """Something wrong with a variable. An error stops the test that asked for it."""

    variable: str
    severity: Literal["error", "warning"]
    message: str


class Type(NamedTuple):
    """The values that a variable takes."""

    #: How the manual's table describes them.
    label: str
    #: What is wrong with a text, in words that follow `NAME='text'`; None if nothing is.
    reject: Callable[[str], str | None] = lambda text: None
    #: How False and True are spelled.
    booleans: tuple[str, str] = ("0", "1")
    #: How a list is spelled.
    join: Callable[[list[str]], str] = ",".join
    #: Set if the value is a path that the runtime writes to.
    path: Literal["directory", "file", None] = None


class Variable(NamedTuple):
    """One row of a backend's table. `env=`, `npudebug doctor` and the manual all read it."""

    name: str
    type: Type
    #: In words, for the manual.
    default: str
    read: Read
    meaning: str
    #: What an empty value does, where that is worse than having no effect.
    empty: str | None = None


TEXT = Type("text")
DIRECTORY = Type("directory", path="directory")


def one_of(*values: str) -> Type:
    """Exactly one of these texts."""
    label = ", ".join(values)

    def reject(text: str) -> str | None:
        if text in values:
            return None
        return f"is not one of {label}.{suggest(text, values)}"

    return Type(label, reject)


def integer(low: int, high: int, hint: str = "") -> Type:
    """A whole number in this range. `hint` is added to the message for any other text."""

    def reject(text: str) -> str | None:
        digits = text.lstrip()  # As `strtol` does.
        if re.fullmatch(r"[0-9]{1,29}", digits) and low <= int(digits) <= high:
            return None
        return f"is not a whole number from {low} to {high}.{hint}"

    return Type(f"{low} to {high}", reject)


def spell(name: str, value: object, variable: Variable | None) -> str | None:
    """A Python value as the text that this variable needs. None stays None, which removes it."""
    if not isinstance(name, str) or not name or "=" in name or "\0" in name:
        raise SettingError(f"{name!r} is not the name of a variable.")
    if value is None:
        return None
    type_ = TEXT
    if variable:
        type_ = variable.type
    if isinstance(value, bool):
        return type_.booleans[value]
    if isinstance(value, list | tuple):
        return type_.join([str(item) for item in value])
    if isinstance(value, os.PathLike):
        text = os.fsdecode(value)
    elif isinstance(value, str | int | float):
        text = str(value)
    else:
        raise SettingError(
            f"{name} cannot be set to a {type(value).__name__}. "
            "Give a string, number, bool, path or list, or None to remove it."
        )
    if "\0" in text:
        raise SettingError(f"{name}={text!r} holds a NUL character, which no variable can.")
    return text


def apply(env: Env, changes: Mapping[str, str | None]) -> dict[str, str]:
    """A new environment with the changes made."""
    merged = {**environ.copy(env), **changes}
    return {name: value for name, value in merged.items() if value is not None}


def value_problems(variables: Mapping[str, Variable], env: Env, cwd: Path) -> Iterator[Problem]:
    """Values that are wrong on their own, whatever the other variables say."""
    for name, text in env.items():
        variable = variables.get(name)
        if variable is None:
            continue
        if not text:
            effect = variable.empty or "which sets nothing"
            message = f"{name} is empty, {effect}. Remove the variable instead."
            yield Problem(name, "warning", message)
            continue
        reason = variable.type.reject(text) or _path_problem(variable.type, cwd / text)
        if reason:
            yield Problem(name, "error", f"{name}={text!r} {reason}")


def _path_problem(type_: Type, path: Path) -> str | None:
    if type_.path is None:
        return None
    directory = path
    if type_.path == "file":
        if os.path.isdir(path):
            return "is a directory. Name a file."
        directory = path.parent
    reason = why_unusable(directory)
    if reason is None:
        return None
    return f"{reason}. Point it at a writable directory."


def misspellings(env: Env, known: Collection[str], unrelated: Collection[str]) -> Iterator[Problem]:
    """Names that are a slip of the finger away from a known one. Other names are left alone."""
    for name in env:
        if name in known or name in unrelated:
            continue
        meant = nearest(name, known, cutoff=_TYPO_LIKENESS)
        if meant:
            yield Problem(name, "warning", f"no runtime reads {name}. Did you mean {meant!r}?")

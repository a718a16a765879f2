"""Imports that cost nothing until they are used."""

from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from operator import attrgetter
from typing import Any


def exporter(package: str, names: Collection[str], modules: Sequence[str]) -> Callable[[str], object]:
    """A module `__getattr__` that finds each of `names` in the first of `modules` that has it."""

    def __getattr__(name: str) -> object:
        for module in modules if name in names else ():
            if found := getattr(import_module(f"{package}.{module}"), name, None):
                return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return __getattr__


def deferred(package: str | None, name: str) -> Callable[..., Any]:
    """The function `module:attribute` of the package, whose module is imported at the first call."""
    module, _, attribute = name.partition(":")
    return lambda *arguments: attrgetter(attribute)(import_module(f"{package}.{module}"))(*arguments)

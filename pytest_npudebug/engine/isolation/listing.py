"""How a child describes its tests to a parent that cannot import them."""

from __future__ import annotations

from typing import Any, NamedTuple

import pytest

from pytest_npudebug.engine.isolation.identity import Identity, identify
from pytest_npudebug.system.unpatched import marshal

#: Their conditions may be text, which only the test's own module can judge.
_CONDITIONAL_MARKS = ("skipif", "xfail")


class ListedMark(NamedTuple):
    """A test's mark, as a child can send it to its parent."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: False if its arguments were left out.
    is_whole: bool


class ListedTest(NamedTuple):
    """Enough of a test to select it, and to have a child run it."""

    identity: Identity
    line: int | None
    fixtures: list[str]
    #: The closest first.
    marks: list[ListedMark]

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that it is in, the outermost first."""
        return self.identity.family[1:-1]

    @property
    def function(self) -> str:
        return self.identity.family[-1]


def listed(item: pytest.Function) -> ListedTest:
    _, line, _ = item.location
    marks = [_listed_mark(mark) for mark in item.iter_markers()]
    return ListedTest(identify(item), line, list(item.fixturenames), marks)


def _listed_mark(mark: pytest.Mark) -> ListedMark:
    kwargs = dict(mark.kwargs)
    if mark.name in _CONDITIONAL_MARKS or not _is_plain((mark.args, kwargs)):
        return ListedMark(mark.name, (), {}, is_whole=False)
    return ListedMark(mark.name, mark.args, kwargs, is_whole=True)


def _is_plain(value: Any) -> bool:
    """Whether the parent can read it back without an import."""
    try:
        return bool(marshal.loads(marshal.dumps(value)) == value)
    except (ValueError, TypeError):
        return False

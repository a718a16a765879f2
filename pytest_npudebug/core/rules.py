"""Matching an error line against a backend's tables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from pytest_npudebug.core.causes import Finding, Meaning, Role
from pytest_npudebug.core.text import shorten

UNKNOWN = Meaning(
    "unknown", Role.NOISE, "the log has errors that match no known pattern", "Read the log from this line on."
)


class Rule(NamedTuple):
    """A kind of line. Named groups become the finding's fields. A meaning of None: harmless."""

    pattern: str
    meaning: Meaning | None


class Rulebook:
    """Rules in order of precedence. A subclass adds the vendor's error codes."""

    def __init__(self, rules: Sequence[Rule] = (), extras: Sequence[str] = ()) -> None:
        """`extras` are patterns whose named groups add fields to any line that is understood."""
        self._rules = [(re.compile(rule.pattern), rule.meaning) for rule in rules]
        self._extras = [re.compile(pattern) for pattern in extras]

    def code_in(self, text: str) -> tuple[str, Meaning] | None:
        """The most telling error code in the line."""
        return None

    def may_hold_code(self, text: str) -> bool:
        """Whether the same line with other digits could hold an error code."""
        return False

    def announces(self, text: str) -> bool:
        """Whether the line only gives the code of the message on the next one."""
        return False

    def tidy(self, text: str) -> str:
        """The message without source locations and tags."""
        return text.strip()

    def read_console(self, line: str) -> Finding | None:
        """What a line of an exception's message or of a process's output says."""
        return None

    def match(self, text: str, announcement: str = "") -> Finding | None:
        """The line's finding, `UNKNOWN` if no rule knows it; None if it is known to be harmless."""
        coded = self.code_in(f"{announcement} {text}")
        fields = {"code": coded[0]} if coded else {}
        for regex, meaning in self._rules:
            if found := regex.search(text):
                if meaning is None:
                    return None
                if coded and coded[1].category != meaning.category:
                    fields = {}
                fields |= _groups(found)
                break
        else:
            meaning = coded[1] if coded else UNKNOWN
        if meaning is not UNKNOWN:
            for regex in self._extras:
                fields = _groups(regex.search(text)) | fields
        if not meaning.poisons and (reason := self.tidy(text)):
            fields.setdefault("reason", reason)
        return Finding(meaning, shorten(text.strip(), 1024), fields)


def _groups(found: re.Match[str] | None) -> dict[str, str]:
    groups = found.groupdict() if found else {}
    return {name: value.strip() for name, value in groups.items() if value and value.strip()}

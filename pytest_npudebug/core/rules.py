"""Matching one line against a vendor's rules."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from pytest_npudebug.core.causes import Category, Finding, Meaning, Role, precedence
from pytest_npudebug.core.literals import fold, required_words
from pytest_npudebug.core.logs import LogFormat
from pytest_npudebug.core.text import shorten
from pytest_npudebug.system.unpatched import copy

#: The meaning of an error line that no rule knows.
UNKNOWN = Meaning(
    "unknown",
    Role.NOISE,
    "the log has errors that match no known pattern",
    "Read the log from this line on.",
)
#: A finding keeps this many characters of its line.
MAX_TEXT = 1024

#: These are mistakes in the Python code, whichever card their text names.
_PROGRAMMING_ERROR = re.compile(r"\s*(?:Type|Attribute|Key|Index|Name|UnboundLocal|Syntax)Error")


class Rule(NamedTuple):
    """A kind of line, and what it means. docs/diagnosis.md describes each key of a rules file."""

    #: A regular expression. Its named groups become the finding's fields.
    pattern: str
    #: None for a line that is harmless.
    meaning: Meaning | None
    id: str = ""
    #: The ids of the rules and codes that lose to this one in one message, whatever their role.
    overrides: tuple[str, ...] = ()
    #: Whether the pattern is so wide that it holds only inside a message known to be the vendor's.
    inside: bool = False
    #: If there are any, it holds only for the log records of these modules.
    modules: tuple[str, ...] = ()
    #: The line says that the runtime recovered from the errors of this category just before it.
    cancels: str | None = None
    source: str = ""
    samples: tuple[str, ...] = ()
    counter_samples: tuple[str, ...] = ()
    #: If set, it holds only for an exception raised in a file whose path this pattern finds.
    raised_in: str = ""
    #: If there are any, it holds only in a text that also has one of these words, in any case.
    beside: tuple[str, ...] = ()


class _Hit(NamedTuple):
    """A rule that matches a line, with what its named groups caught."""

    rule: Rule
    fields: dict[str, str]


class _Index:
    """Finds the rules that match a line.

    It tries only the rules whose literal words are in the line, and compiles a pattern only then.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = list(rules)
        #: Each word, with the position of the rule that needs it.
        self._words: list[tuple[bytes, int]] = []
        for position, rule in enumerate(self._rules):
            self._words += [(word, position) for word in required_words(rule.pattern)]
        # Lines that differ only in their numbers fold alike, and a failing job repeats its lines.
        self._candidates = lru_cache(maxsize=1024)(self._find_candidates)
        self._compiled = lru_cache(maxsize=None)(re.compile)

    @property
    def words(self) -> set[bytes]:
        """A line that any rule matches holds one of these, once folded."""
        return {word for word, _ in self._words}

    def hits(self, text: str, module: str = "") -> list[_Hit]:
        """In the order of the rules. `module` is that of the log record, if the line is one."""
        hits = []
        for rule in self._candidates(fold(text)):
            if rule.modules and module not in rule.modules:
                continue
            found = self._compiled(rule.pattern).search(text)
            if found:
                hits.append(_Hit(rule, _fields_of(found)))
        return hits

    def _find_candidates(self, folded: bytes) -> list[Rule]:
        positions = {position for word, position in self._words if word in folded}
        return [self._rules[position] for position in sorted(positions)]


class _Indexes:
    """A book's rules, by where they hold."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.anywhere = _Index(rule for rule in rules if not rule.inside and not rule.raised_in)
        self.inside = _Index(rule for rule in rules if rule.inside)
        self.raised = _Index(rule for rule in rules if rule.raised_in)


class Rulebook:
    """A vendor's rules. A backend has one, and the diagnosis asks it about one line at a time.

    Of the rules that match a line, the one with the most telling role wins, and among equals the
    first. A subclass adds the vendor's error codes and the grammar of its messages, by overriding
    the methods from `code_in` to `advise`. It then also lists its own `alarms`.
    """

    #: Logs to read for causes, besides those of the backend's kinds.
    logs: Sequence[LogFormat] = ()
    #: Words by which a text shows that it is about this vendor, in any case. A text that has none,
    #: but names another maker's card, is not this vendor's, however alike its lines look.
    names: tuple[str, ...] = ()

    def __init__(self, rules: Sequence[Rule] = (), extras: Sequence[str] = ()) -> None:
        """`extras` are patterns whose named groups add fields to any line that is understood."""
        self._given_rules = rules
        self._extras = extras

    @cached_property
    def rules(self) -> Sequence[Rule]:
        """A subclass reads its files here, so that a run with no error never reads them."""
        return self._given_rules

    @cached_property
    def alarms(self) -> Collection[bytes]:
        """The words to search a console for, folded. Other lines cannot start a message.

        By default they are the words of the patterns. Each word costs one pass over the text, so a
        large book lists a few by hand. Words such as "error" are searched for in any case.
        """
        return self._indexes.anywhere.words

    @cached_property
    def _indexes(self) -> _Indexes:
        return _Indexes(self.rules)

    @cached_property
    def _extras_index(self) -> _Index:
        return _Index(Rule(pattern, None) for pattern in self._extras)

    def without(self, ids: Collection[str]) -> Rulebook:
        """The same book, less the rules that the user has replaced."""
        if not ids:
            return self
        smaller = copy.copy(self)
        smaller.rules = [rule for rule in self.rules if rule.id not in ids]
        smaller._indexes = _Indexes(smaller.rules)
        return smaller

    # What a vendor's subclass overrides.

    def code_in(self, text: str) -> tuple[str, Meaning] | None:
        """The most telling error code in the line."""
        return None

    def id_of(self, code: str) -> str:
        """What stands for the rule's id when a code wins."""
        return code

    def announces(self, text: str) -> bool:
        """Whether the log record only gives the code of the next one."""
        return False

    def tidy(self, text: str) -> str:
        """The line without source locations and tags."""
        return text.strip()

    def is_specific(self, text: str) -> bool:
        """Whether the tidied line says more than that something failed."""
        return True

    def is_echo(self, text: str) -> bool:
        """Whether the tidied line only repeats, in a caller's words, what an earlier one said."""
        return False

    def solution_in(self, text: str) -> str | None:
        """If the line is the vendor's advice on the headline above it, that advice."""
        return None

    def is_whole_error(self, text: str) -> bool:
        """Whether the line is surely from a whole message, and not a test's mention of one."""
        return False

    def continues(self, text: str) -> bool:
        """Whether the console line is a later part of a message, although it is not indented."""
        return False

    def is_headline(self, text: str) -> bool:
        """Whether the line gives the message its code. A message has one, wrappers aside."""
        return False

    def is_named_in(self, text: str) -> bool:
        """Whether the text speaks of the vendor's card or software.

        A tensor's place, such as `npu:0`, and a path do not count.
        """
        return False

    def advise(self, category: Category, text: str) -> str | None:
        """What the facts in a cause's lines imply. It replaces the rule's advice."""
        return None

    # What the diagnosis asks.

    def fields_in(self, text: str) -> dict[str, str]:
        """What the extras find. The first that gives a field wins."""
        fields: dict[str, str] = {}
        for hit in reversed(self._extras_index.hits(text)):
            fields.update(hit.fields)
        return fields

    def match(self, text: str, announcement: str = "") -> Finding | None:
        """What the line says. None if it is harmless; its meaning is `UNKNOWN` if nothing knows it.

        `announcement` is the record before it, if that gave its code.
        """
        hit = _best(self._indexes.anywhere.hits(text))
        if hit is None:
            finding = Finding(UNKNOWN, shorten(text.strip(), MAX_TEXT))
        elif hit.rule.meaning is not None:
            finding = _finding(text, hit)
        elif hit.rule.cancels:
            return _finding(text, hit)
        else:
            return None

        if announcement:
            self._weigh_code(finding, f"{announcement} {text}")
        else:
            self._weigh_code(finding, text)
        if finding.meaning is UNKNOWN:
            return finding

        finding.fields = self.fields_in(text) | finding.fields
        if finding.meaning.poisons:
            finding.poisons = True
        elif reason := self.tidy(text):
            finding.fields.setdefault("reason", reason)
        return finding

    def read_console(self, line: str) -> Finding | None:
        """What a line of a process's output says, if a rule or a code knows it."""
        finding = self.match(line)
        if finding is None or finding.meaning is UNKNOWN:
            return None
        return finding

    def guess(self, text: str, module: str = "") -> Finding | None:
        """What its words or its module suggest about a line that is known to be the vendor's."""
        hit = _best(self._indexes.inside.hits(text, module))
        if hit is None:
            return None
        return _finding(text, hit)

    def read_exception(self, text: str, file: str) -> Finding | None:
        """What an unknown exception suggests, by the file that raised it or the vendor it names."""
        hits = self._indexes.raised.hits(text)
        hit = _best([hit for hit in hits if re.search(hit.rule.raised_in, file)])
        if hit is not None:
            return _finding(text, hit)
        if self.is_named_in(text) and not _PROGRAMMING_ERROR.match(text):
            return self.guess(text)
        return None

    def _weigh_code(self, finding: Finding, text: str) -> None:
        """Note the text's error code in the finding. It replaces the rule if it tells more."""
        coded = self.code_in(text)
        if coded is None:
            return
        code, meaning = coded
        is_overridden = self.id_of(code) in finding.overrides
        if not is_overridden and precedence(meaning) < precedence(finding.meaning):
            finding.poisons = finding.meaning.poisons  # The rule that loses is right about that.
            finding.meaning = meaning
            finding.rule = self.id_of(code)
            finding.beside = ()
        if meaning.role is Role.WRAPPER:  # It is shown only if the message has no better code.
            finding.fields["outer_code"] = code
        elif meaning.category == finding.meaning.category or meaning.generic:
            finding.fields.setdefault("code", code)


def _best(hits: list[_Hit]) -> _Hit | None:
    """Of the rules that no other overrides, a harmless one, or else the most telling."""
    if not hits:
        return None
    overridden: set[str] = set()
    for hit in hits:
        overridden.update(hit.rule.overrides)
    standing = [hit for hit in hits if hit.rule.id not in overridden]
    return min(standing or hits, key=_order)


def _order(hit: _Hit) -> tuple[int, bool]:
    if hit.rule.meaning is None:
        return -2, False  # Before even a fault of the card.
    return precedence(hit.rule.meaning)


def _finding(text: str, hit: _Hit) -> Finding:
    return Finding(
        meaning=hit.rule.meaning or UNKNOWN,
        text=shorten(text.strip(), MAX_TEXT),
        fields=hit.fields,
        rule=hit.rule.id or None,
        overrides=hit.rule.overrides,
        cancels=hit.rule.cancels,
        beside=hit.rule.beside,
    )


def _fields_of(found: re.Match[str]) -> dict[str, str]:
    """The groups that caught text. No name can be used twice, so `reason_2` also fills `reason`."""
    fields = {}
    for name, value in found.groupdict().items():
        if value and value.strip():
            fields[re.sub(r"_\d$", "", name)] = value.strip()
    return fields

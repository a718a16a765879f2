"""Judging what was found against what was expected, and saying why it fails."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from pytest_npudebug.core.artifacts import Kind
from pytest_npudebug.core.ladder import DEFAULT
from pytest_npudebug.core.text import listing, unknown


class Expectation(NamedTuple):
    kind: str
    rule: str | None = None
    match: str | None = None
    tests: str | None = None
    min: int = 1
    max: int | None = None

    def applies_to(self, nodeid: str) -> bool:
        return self.tests is None or _glob(nodeid, self.tests)


class Sighting(NamedTuple):
    """An artifact and the location that it was seen in."""

    kind: str
    paths: tuple[str, ...]
    #: None where no rule is known: in a directory that is neither a run nor a current location.
    rule: str | None
    winning: bool = True
    problem: str | None = None
    aliases: tuple[str, ...] = ()

    def matches(self, pattern: str | None) -> bool:
        names = (*map(os.path.basename, self.paths), *self.aliases)
        return pattern is None or any(_glob(name, pattern) for name in names)


@dataclass(frozen=True)
class Target:
    """Where a kind was expected, in the words that a message needs."""

    dir: str | None
    rule: str | None
    why: str
    notes: tuple[str, ...] = ()


def _glob(name: str, pattern: str) -> bool:
    # Brackets are far more often a test's parameters than a character class.
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("[", "[[]"))


def check_rule(kind: Kind, rule: str | None) -> None:
    if rule is not None and rule not in kind.ladder.rules:
        raise unknown(f"{kind.name} rule", rule, kind.ladder.rules)


def judge(
    expectation: Expectation, kind: Kind, target: Target, seen: Sequence[Sighting], pending: str | None = None
) -> str | None:
    """Why the expectation does not hold; None if it does. `pending` is what a living writer holds back."""
    matching = [sighting for sighting in seen if sighting.matches(expectation.match)]
    whole = [sighting for sighting in matching if sighting.problem is None]
    by_rule = [sighting for sighting in whole if not expectation.rule or sighting.rule in (None, expectation.rule)]
    subject = kind.name + (f" matching {expectation.match!r}" if expectation.match else "")
    if expectation.max is not None and len(by_rule) > expectation.max:
        wanted = f"at most {expectation.max}" if expectation.max else "none"
        way_out = "Look at these files, or change the expectation if they are meant to be there."
        return _message(f"{subject}: expected {wanted}", [*_found(by_rule), way_out])
    right = [sighting for sighting in by_rule if sighting.winning]
    broken = [sighting for sighting in seen if sighting.problem and sighting.winning]
    if len(right) >= expectation.min and not (kind.all_or_nothing and broken and expectation.min):
        return None

    amount = f"at least {expectation.min} " if expectation.min > 1 else ""
    place = f"under {target.dir}" if target.dir else "somewhere"
    misplaced = [sighting for sighting in whole if sighting not in right]
    others = [sighting for sighting in seen if sighting.problem is None and sighting not in matching]
    details = [f"found {len(right) or 'none'} there", *_found(misplaced)]
    details += [f"not whole: {sighting.paths[0]} {sighting.problem}" for sighting in broken[:5]]
    if others:
        details.append(f"found only other names: {listing(os.path.basename(s.paths[0]) for s in others)}")
    details += target.notes
    if expectation.rule and target.rule not in (None, expectation.rule):
        chooser = "no variable" if expectation.rule == DEFAULT else expectation.rule
        details.append(
            f"The rule should be {expectation.rule}, but {target.rule} won. "
            f"Set the variables so that {chooser} decides, or change `rule`."
        )
    elif any(not sighting.winning for sighting in misplaced):
        details.append(
            f"{target.rule} was probably changed after the test began, or set after the runtime had read it. "
            "Give it to the marker's env= and leave it alone in the test."
        )
    elif pending:
        details.append(
            f"{pending} Judge it after the process has exited: give expect= or check= to "
            "@pytest.mark.npu_collect, which runs the test in a new interpreter."
        )
    elif not (right or broken or others or target.notes) and kind.absent:
        details.append(kind.absent)
    return _message(f"{subject}: expected {amount}{place} ({target.why})", details)


def _found(sightings: Iterable[Sighting]) -> list[str]:
    places = defaultdict(list)
    for sighting in sightings:
        places[os.path.dirname(sighting.paths[0]), sighting.rule].append(sighting)
    return [
        f"found {len(group)} under {directory}{f' ({rule})' if rule else ''}: "
        + listing(os.path.basename(path) for sighting in group for path in sighting.paths)
        for (directory, rule), group in list(places.items())[:5]
    ]


def _message(headline: str, details: Iterable[str]) -> str:
    return "\n  ".join([headline, *details])

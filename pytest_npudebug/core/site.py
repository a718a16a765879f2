"""The locations that one environment gives, and what lies in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pytest_npudebug.core.artifacts import Artifact, Kind, kind_named
from pytest_npudebug.core.expect import Expectation, Sighting, Target, check_rule, judge
from pytest_npudebug.core.ladder import Location, Place
from pytest_npudebug.core.variables import Env


class Site:
    """Looks in the winning location and in the losing ones under `owned`. Losing locations elsewhere,
    such as the real home, are large and shared with other processes: they only serve to explain a miss.
    """

    def __init__(
        self,
        kinds: Mapping[str, Kind],
        env: Env,
        cwd: Path,
        *,
        since: float = 0,
        owned: Sequence[Path] = (),
        live: bool = False,
        mirror: Callable[[Kind, Place], Path | None] = lambda kind, place: None,
    ) -> None:
        self.kinds = kinds
        self.env = env
        self.cwd = cwd
        self.since = since
        self.owned = owned
        #: Whether the process that writes the files is still running.
        self.live = live
        #: Gives the directory that a location's files were carried to, if they were.
        self._mirror = mirror
        self._locations: dict[str, Location | None] = {}

    def where(self, kind: str) -> Location | None:
        if kind not in self._locations:
            self._locations[kind] = kind_named(self.kinds, kind).ladder.resolve(self.env, self.cwd)
        return self._locations[kind]

    def owns(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.owned)

    def target(self, kind: str) -> Target:
        if location := self.where(kind):
            return Target(str(location.dir), location.rule, location.why, location.notes)
        rules = " or ".join(self.kinds[kind].ladder.rules)
        return Target(None, None, "but no location is set", (f"Nothing is written until {rules} is set.",))

    def sightings(self, name: str, *, everywhere: bool = False) -> list[Sighting]:
        if (location := self.where(name)) is None:
            return []
        kind = self.kinds[name]
        places = [location, *(place for place in location.outranked if everywhere or self.owns(place.dir))]
        seen: dict[Path, Sighting] = {}
        # Where locations nest, a file belongs to the innermost; where they coincide, to the winner.
        for place in sorted(places, key=lambda place: -len(place.dir.parts)):
            mirror = self._mirror(kind, place)
            for found in kind.find(mirror or place.dir, place.depth, 0 if mirror else self.since):
                paths = tuple(map(os.fspath, found.files))
                sighting = Sighting(name, paths, place.rule, place is location, found.problem, found.aliases)
                seen.setdefault(found.path, sighting)
        return list(seen.values())

    def is_worth_listing(self, kind: Kind, faulted: bool) -> bool:
        """In a place that others write to as well, new files of a kind that is switched off are not this test's."""
        location = self.where(kind.name)
        if location is None or self.owns(location.dir) or kind.log:
            return location is not None
        return faulted if kind.on_fault else location.enabled

    def artifacts(self, name: str) -> list[Artifact]:
        return [Artifact(tuple(map(Path, s.paths)), s.problem, s.aliases) for s in self.sightings(name)]

    def pending(self, name: str) -> str | None:
        return self.kinds[name].pending(self.env, self.cwd) if self.live else None

    def holds(self, expectation: Expectation) -> bool:
        kind = kind_named(self.kinds, expectation.kind)
        check_rule(kind, expectation.rule)
        return judge(expectation, kind, self.target(kind.name), self.sightings(kind.name)) is None

    def verdict(self, expectation: Expectation) -> str | None:
        """Why the expectation does not hold; None if it does."""
        if self.holds(expectation):
            return None
        name = expectation.kind
        seen = self.sightings(name, everywhere=True)
        return judge(expectation, self.kinds[name], self.target(name), seen, self.pending(name))

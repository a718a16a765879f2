"""What tells apart two tests that have the same node id.

Two packages of one repository may both have `tests/test_smoke.py::test_import`, and one test may
run on two chips. A pass of the one must not replace a failure of the other. So each result has
traits, which are names with values, and results are of the same test only if their traits are
equal too.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from pytest_npudebug.core.variables import apply
from pytest_npudebug.records.manifest import Manifest
from pytest_npudebug.records.record import Record
from pytest_npudebug.system.unpatched import os

Traits: TypeAlias = frozenset[tuple[str, str]]

JOB = "job"
_ROOT = "root"
_CHIP = "chip"
#: The traits that are not variables, in the order in which they are shown.
_NOT_VARIABLES = (JOB, _ROOT, _CHIP)

#: Variables that hold paths, cards, ranks or ports, which differ between two tries of one test.
#: They are known by their names, since a stored run may be read without its backend.
_INCIDENTAL = re.compile(
    r"_(PATH|DIR|FILE|CACHE_CONFIG)$|^HABANA_LOGS$"
    r"|_VISIBLE_|(^|_)(DEVICE|MODULE)_ID$"
    r"|(^|_)(RANK|PORT)(_|$)"
)
_DEFAULT_OUTPUT = "npu-artifacts"


class RunTraits:
    """Gives the traits of one run's results. A `Job` makes one for each of its runs."""

    def __init__(self, run: Manifest, runs: Sequence[Manifest]) -> None:
        """`runs` are all those that are reported together."""
        self._run = run
        place = {JOB: run.job or str(run.run), _ROOT: _root(run), _CHIP: _chip(run, runs)}
        self._place = frozenset((name, value) for name, value in place.items() if value)
        #: For what has no variables of its own: a collection error, or a test that is not watched.
        self.common: Traits = self._with_variables(_variables(run))
        #: For the tests that have the variables of their process, by its name.
        self._of_process = {
            name: self._with_variables(process.settings)
            for name, process in run.processes.items()
            if process.settings
        }

    def of_watched(self, record: Record) -> Traits:
        if record.settings:
            return self._with_variables(record.settings)
        return self._of_process.get(record.process, self.common)

    def _with_variables(self, variables: Mapping[str, str]) -> Traits:
        # A conftest has the last word, and may set a variable from an option of its own.
        if self._run.conditions:
            variables = apply(variables, self._run.conditions.suite_variables)
        return self._place | _deciding(variables)


def _deciding(variables: Mapping[str, str]) -> Traits:
    """The variables that may decide a test's outcome. A value with a slash holds a path."""
    return frozenset(
        (name, value)
        for name, value in variables.items()
        if "/" not in value and not _INCIDENTAL.search(name)
    )


def _root(run: Manifest) -> str | None:
    """Before 0.2.0 a run had no root, and the directory in which pytest ran comes nearest."""
    if run.conditions:
        return run.conditions.root
    for process in run.processes.values():
        if process.cwd:
            return process.cwd
    # With only marked tests it listed no process, but the default output shows where it ran.
    project, output = os.path.split(os.path.dirname(run.origin or ""))
    if output == _DEFAULT_OUTPUT:
        return project
    return None


def _variables(run: Manifest) -> Mapping[str, str]:
    if run.conditions:
        return run.conditions.variables
    for process in run.processes.values():
        return process.settings
    return {}


def _chip(run: Manifest, runs: Sequence[Manifest]) -> str | None:
    """A run that does not know its chip has the one that the other runs on its host agree on.

    On another host it matches no known chip: that machine may have no card at all.
    """
    if run.conditions and run.conditions.chip:
        return run.conditions.chip
    chips = set()
    for other in runs:
        if run.host and other.host == run.host and other.conditions and other.conditions.chip:
            chips.add(other.conditions.chip)
    if len(chips) == 1:
        return chips.pop()
    return None


def varying(tests: Collection[Traits]) -> set[str]:
    """The names of the traits that are not the same in all of these tests."""
    if len(tests) < 2:
        return set()
    shared = frozenset.intersection(*tests)
    return {name for name, _ in frozenset.union(*tests) - shared}


def describe(traits: Traits, names: Collection[str]) -> str:
    """These traits for a reader, such as `chip 910B3, TASK_QUEUE_ENABLE=0`."""
    values = dict(traits)
    parts = [f"{name} {values.get(name, 'unknown')}" for name in _NOT_VARIABLES if name in names]
    for name in sorted(set(names).difference(_NOT_VARIABLES)):
        if name in values:
            parts.append(f"{name}={values[name]}")
        else:
            parts.append(f"{name} not set")
    return ", ".join(parts)


def full_name(nodeid: str, differs: str) -> str:
    """How a test is listed. `differs` is empty unless another test has the same node id."""
    if differs:
        return f"{nodeid} [{differs}]"
    return nodeid

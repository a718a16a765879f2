"""What a process writes down about the run as a whole, before it can die."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_npudebug.cards import tool
from pytest_npudebug.core import variables
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.records import jobs
from pytest_npudebug.records.manifest import PROGRESS, CollectionError, Conditions, Progress
from pytest_npudebug.records.record import Record, encode
from pytest_npudebug.store import provenance
from pytest_npudebug.store.masking import masked
from pytest_npudebug.system import environ
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, open, os


class ProgressLog:
    """One process's `progress.jsonl`. Its first line creates the run, if nothing else has.

    `RunFacts` writes it for pytest, and `npudebug run` for a command. `Manifest` reads it back: the
    conditions for every run, and the rest only for a run that did not finish.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The environment before any conftest. With --npu-watch it has the plugin's variables.
        self._before_suite = dict(run.inherited)
        if run.options.watch:
            self._before_suite = environ.current()

    def note_conditions(self, root: Path) -> None:
        """Begin the log. `root` is pytest's root directory, or a command's working directory."""
        with self._run.notices.guard("note what the run was started with"):
            self._write(Progress(conditions_of(self._run, root), str(root)))

    def note_root(self, root: Path) -> None:
        """Begin the log of a process that leaves the conditions to another."""
        self._write(Progress(rootdir=str(root)))

    def note_collected(self, nodeids: Iterable[str]) -> None:
        """Also notes the vendors' variables that the suite has changed up to now."""
        collected = [secrets.mask_nodeid(nodeid) for nodeid in nodeids]
        changed = {
            name: os.environ.get(name)
            for name in self._run.backends.variables
            if os.environ.get(name) != self._before_suite.get(name)
        }
        self._write(Progress(collected=collected, suite_variables=changed))

    def note_error(self, error: CollectionError) -> None:
        self._write(Progress(error=error))

    def note_unwatched(self, record: Record) -> None:
        self._write(Progress(unwatched=record))

    def _write(self, step: Progress) -> None:
        directory = self._run.dir
        with self._run.notices.guard("write into the run directory"):
            line = encode(masked(step)) + "\n"
            with open(directory.make(directory.own) / PROGRESS, "ab") as file:
                file.write(line.encode())


def conditions_of(run: Run, root: Path) -> Conditions:
    """What tells this run's tests from those of other runs in its job."""
    env = variables.apply(run.inherited, run.options.env)
    return Conditions(
        root=provenance.root_in_checkout(Path(root), run.inherited),
        chip=_chip(run),
        variables={name: env[name] for name in run.backends.variables if name in env},
    )


def _chip(run: Run) -> str | None:
    """The cards' models as the vendor's tool names them, and what `--npu-product` says."""
    cards = list(run.cards.values())
    # The tool takes about a second, which a run that begins a job of its own need not spend.
    shares_its_job = run.inherited.get(jobs.VARIABLE) != provenance.own_job(run.start)
    if not cards and shares_its_job:
        for reading in tool.ask_installed(run.backends, run.inherited).values():
            cards += reading.cards
    names = sorted({card.name for card in cards if card.name})
    if run.options.product:
        names.append(run.options.product)
    return " ".join(names) or None

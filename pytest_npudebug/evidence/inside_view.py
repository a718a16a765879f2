"""A test's view of its evidence from within its own process."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager

from pytest_npudebug.core import files, variables
from pytest_npudebug.core.variables import Changes, Env
from pytest_npudebug.evidence.faults import CardError, is_fault
from pytest_npudebug.evidence.link import Link
from pytest_npudebug.evidence.process import ThisProcess
from pytest_npudebug.evidence.view import OTHERS_SECONDS, OWN_SECONDS, View
from pytest_npudebug.system import environ, process_tree
from pytest_npudebug.system.environ import Overlay
from pytest_npudebug.system.unpatched import os


class InsideView(View):
    """The view that can set variables, flush the runtimes and wait for the card.

    `LocalTest` makes it when the test first needs it, and restores `overlay` after the teardown.
    """

    def __init__(
        self, link: Link, process: ThisProcess, own_work: AbstractContextManager[None]
    ) -> None:
        super().__init__(process.backends, link, own_work, environ.current(), files.cwd())
        self._process = process
        #: The variables that were changed for this test.
        self.overlay = Overlay()
        #: The errors that waits for the card have raised, as lines of text.
        self._card_lines: list[str] = []
        self._card_error: Exception | None = None

    @property
    def live(self) -> bool:
        return True

    @property
    def environ(self) -> Env:
        return os.environ

    @property
    def console(self) -> Sequence[str]:
        return self._card_lines

    def set_env(self, values: Mapping[str, object]) -> None:
        __tracebackhide__ = True
        changes = self._checked(values)
        self.apply(changes, changes)

    def apply(self, changes: Changes, asked: Collection[str]) -> str | None:
        """As `ThisProcess.apply`, until the test ends."""
        __tracebackhide__ = True
        warning = self._process.apply(changes, asked, self.overlay)
        self.env = variables.apply(self.env, changes)
        self.link.locate(self._runtime_env(), self.cwd)
        return warning

    def _runtime_env(self) -> Env:
        return self._process.runtimes.effective(self.env)

    def _flush(self) -> None:
        self._process.flush(thorough=True)

    def _late_seconds(self) -> float:
        if self.places.others_write or process_tree.others():
            return OTHERS_SECONDS
        if self._process.runtimes.seen:
            return OWN_SECONDS
        return 0

    def _comes_at_exit(self, kind: str) -> bool:
        return False  # A process cannot wait for its own exit.

    def _see_program(self, env: Env) -> None:
        self._process.overrides.see(env)

    def wait_for_card(self) -> None:
        raised = self._process.card.wait()
        if raised:
            self.take(raised)

    def take(self, raised: CardError) -> None:
        """Hold the error against the test, unless that has caught this fault or expects it."""
        with self._own_work:
            self._card_error = raised.error
            lines = f"{type(raised.error).__name__}: {raised.error}".splitlines()
            self._card_lines += lines
            self.link.hear(lines)
            found = self.diagnose()
            if self.settings.fault:
                is_expected = is_fault(found, self.settings.fault)
            else:
                is_expected = self._expects_dump and raised.repeats
            if is_expected or raised.was_received(found, self.since):
                self._card_error = None

    def pop_card_error(self) -> Exception | None:
        error = self._card_error
        self._card_error = None
        return error

"""The part of collecting that only the test's own process can do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from pytest_npudebug.cards.overrides import Overrides
from pytest_npudebug.core import files
from pytest_npudebug.core.backend import Backends
from pytest_npudebug.core.causes import Cause, Details, Diagnosis
from pytest_npudebug.core.locations.artifacts import Kind
from pytest_npudebug.core.variables import Changes, Env
from pytest_npudebug.evidence.faults import CardWait
from pytest_npudebug.evidence.memory import MemoryLedger
from pytest_npudebug.evidence.runtimes import EARLY_IMPORT, Runtimes
from pytest_npudebug.system import clock, environ
from pytest_npudebug.system.environ import Overlay
from pytest_npudebug.system.unpatched import Path, os

LATE_ADVICE = (
    "Set it before the first import of the framework or the vendor's package, or run the test in "
    "a new process with @pytest.mark.npu_collect(env=...). A fork is not enough."
)
_IN_TIME = "--npu-watch, --npu-collect and @pytest.mark.npu_collect act in time."


class ThisProcess:
    """Sets this process's variables, flushes its runtimes and waits for its card.

    Each process that runs tests has one, which all its tests share. `follow` is the method of its
    collector, which may be in the parent.
    """

    def __init__(
        self, backends: Backends, follow: Callable[[Sequence[Env], Path, bool], None], *, sync: bool
    ) -> None:
        self.backends = backends
        self._follow = follow
        self.runtimes = Runtimes(backends)
        self.overrides = Overrides()
        self.card = CardWait(backends, enabled=sync)
        self.memory = MemoryLedger(backends)

    def refresh(self) -> None:
        """Tell the collector where this process and its children write now."""
        of_children = environ.current()
        of_runtimes = self.runtimes.effective(of_children)
        self._follow([of_runtimes, of_children], files.cwd(), bool(self.runtimes.seen))

    def apply(
        self, changes: Changes, asked: Collection[str], overlay: Overlay, *, whole_run: bool = False
    ) -> str | None:
        """Set variables, until the overlay is restored.

        Raises `SettingError` if a loaded runtime cannot see what the user `asked` for. Returns a
        warning if it cannot see some of the rest.
        """
        __tracebackhide__ = True
        self.runtimes.probe(thorough=True)
        self.runtimes.refuse_late({name: changes[name] for name in asked}, whole_run=whole_run)
        late = [name for name in self.too_late(changes) if changes[name] is not None]
        overlay.apply(changes)
        self.refresh()
        if not late:
            return None
        advice = _IN_TIME
        if whole_run:
            advice = EARLY_IMPORT
        return (
            f"a runtime was loaded before {', '.join(late)} could be set, so evidence is read from "
            f"where it really writes. {self.runtimes.origin()} {advice}"
        )

    def too_late(self, changes: Changes) -> list[str]:
        """The names among the changes that a loaded runtime has read with another value."""
        return [name for _, name, _ in self.runtimes.too_late(changes)]

    def flush(self, *, thorough: bool = False) -> None:
        """Make the runtimes write the log lines that they hold back."""
        has_news = self.runtimes.probe(thorough=thorough)
        if has_news or thorough:
            self.refresh()
        self.runtimes.flush()

    def moved_log(self, before: Env, late: Collection[str], since: float) -> Diagnosis | None:
        """The cause, if the test has moved a log that then stayed where it was.

        `before` is the environment at the test's start. `late` are the variables that the test has
        changed after a known runtime had read them.
        """
        for kind in self.backends.kinds.values():
            if kind.log:
                diagnosis = self._moved_log_of(kind, before, late, since)
                if diagnosis:
                    return diagnosis
        return None

    def _moved_log_of(
        self, kind: Kind, before: Env, late: Collection[str], since: float
    ) -> Diagnosis | None:
        name = kind.ladder.rungs[0].variable
        wanted = os.environ.get(name)
        if not wanted or wanted == before.get(name):
            return None
        real = kind.ladder.resolve(self.runtimes.effective(before), files.cwd())
        if real is None:
            return None
        has_moved = any(found.problem is None for found in kind.find(Path(wanted), real.depth, 0))
        if has_moved:
            return None
        has_stayed = name in before and any(kind.find(real.dir, real.depth, since))
        if name not in late and not has_stayed:
            return None
        cause = Cause(
            "environment",
            f"{name} was set after the log library had loaded, so it had no effect",
            reason=f"this process kept writing under {real.dir}, not under {Path(wanted)}",
            pid=os.getpid(),
        )
        advice = f"{self.runtimes.origin()} {LATE_ADVICE}".lstrip()
        return Diagnosis(cause, Details(advice, time=clock.now()))

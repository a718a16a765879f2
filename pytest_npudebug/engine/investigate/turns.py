"""`--npu-investigate-limit`: which failed tests get a turn, among those of all workers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pytest_npudebug.engine.investigate.step import FailedTest
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.system import flock
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import Path, hashlib

#: How long a worker waits for another's rerun of the same failure. It must not wait for good: it
#: may hold the card that the other one needs.
_PATIENCE_SECONDS = 60


class Turns:
    """Hands out the run's turns. The workers agree through files in the run's directory.

    Tests that fail alike need only one turn, provided that the failure comes again in it.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    def reserve(self, test: FailedTest) -> None:
        """Keep a turn for a device cause, so that no faster worker gives it to an assertion."""
        self._reservation(test).touch()

    def cancel(self, test: FailedTest) -> None:
        self._reservation(test).unlink(missing_ok=True)

    @contextmanager
    def one_at_a_time(self, test: FailedTest) -> Iterator[None]:
        """Wait while another worker finds out whether the same failure comes again."""
        lock = self._folder / f"lock-{_subject(test)}"
        with ExitStack() as held:
            with ignoring(TimeoutError, doing="wait for another worker's rerun"):
                held.enter_context(flock.holding(lock, _PATIENCE_SECONDS))
            yield

    def take(self, test: FailedTest) -> str | None:
        """Returns why the test gets no turn, or None if it has got one."""
        if self._answer(test).exists():
            other = self._answer(test).read_text(errors="replace")
            return f"it fails like {other}, which was"
        limit = self._run.options.investigations
        reserved = 0
        if not test.has_device_cause:
            reserved = len({file.stem for file in self._folder.glob("reserved-*")})
        for turn in range(reserved, limit):
            try:
                (self._folder / f"turn-{turn}").touch(exist_ok=False)
            except FileExistsError:
                continue
            return None
        return f"--npu-investigate-limit={limit} was used up"

    def settle(self, test: FailedTest) -> None:
        """The test's failure has come again, so others like it need no turn."""
        self._answer(test).write_text(test.record.nodeid, errors="replace")

    @property
    def _folder(self) -> Path:
        return self._run.make_shared()

    def _answer(self, test: FailedTest) -> Path:
        return self._folder / f"answered-{_subject(test)}"

    def _reservation(self, test: FailedTest) -> Path:
        return self._folder / f"reserved-{_subject(test)}.{_digest(test.item.nodeid)}"


def _subject(test: FailedTest) -> str:
    """Equal for the same cause, and for the cases of one test that fail at the same assertion."""
    cause = test.record.cause
    if cause and test.has_device_cause:
        return _digest((cause.category, cause.summary, cause.kernel))
    assert test.testimony is not None
    return _digest((test.item.nodeid.partition("[")[0], test.testimony["assertion"]))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()

"""What every report says about a run: its causes, and the card that they point to."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from pytest_npudebug.core.causes import Cause
from pytest_npudebug.report.manifest import Manifest
from pytest_npudebug.report.record import Record


@dataclass
class Group:
    """Tests with one cause; None for failures that the files do not explain."""

    cause: Cause | None
    records: list[Record] = field(default_factory=list)

    @property
    def simulated(self) -> bool:
        return any(record.simulated for record in self.records)


def groups(manifest: Manifest) -> list[Group]:
    """Failures, and passes that faulted, by cause: the largest group first and the unexplained last."""
    found: dict[object, Group] = {}
    for record in manifest.tests:
        cause = record.cause
        if record.failed or (cause and record.dir and record.details and record.details.poisons):
            key = cause and (cause.category, cause.summary, cause.kernel)
            found.setdefault(key, Group(cause)).records.append(record)
    return sorted(found.values(), key=lambda group: (group.cause is None, -len(group.records)))


def suspect_card(manifest: Manifest) -> str | None:
    """Names a card on which most faults fell, where the run used several."""
    faults = Counter(
        record.card
        for record in manifest.tests
        if record.cause
        and record.cause.category in ("kernel_fault", "timeout", "device_unavailable")
        and not record.follows
        and record.card is not None
    )
    used = {card for record in manifest.tests for card in record.cards} | faults.keys()
    for card, number in faults.most_common(1):
        if number >= 2 and number * 2 > faults.total() and len(used) > 1:
            return f"{number} of {faults.total()} faults fell on card {card}: check that card before the tests."
    return None


def remark(record: Record) -> str:
    """What sets a test apart within its group."""
    parts = [
        f"attempt {record.attempt}" if record.attempt > 1 else "",
        "" if record.failed else record.outcome,
        f"follows from {record.follows}" if record.follows else "",
        f"card {','.join(map(str, record.cards))}" if record.cards else "",
    ]
    return ", ".join(filter(None, parts))


def tally(manifest: Manifest) -> str:
    outcomes = Counter(record.outcome for record in manifest.last_attempts)
    return ", ".join(f"{number} {outcome}" for outcome, number in sorted(outcomes.items())) or "no tests"

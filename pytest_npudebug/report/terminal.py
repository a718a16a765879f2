"""Text for a terminal. Everything that came from a log or a test id goes through `printable`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_npudebug.core.causes import Cause, Details
from pytest_npudebug.core.text import count, format_size, listing, printable, shorten
from pytest_npudebug.report import summary
from pytest_npudebug.report.manifest import Manifest
from pytest_npudebug.report.record import Record

_TESTS_LISTED = 5
_PROFILES_LISTED = 20


def shown(path: Path) -> str:
    """Relative to the working directory if it lies below it."""
    try:
        return str(path.relative_to(os.getcwd()))
    except (ValueError, OSError):
        return str(path)


def headline(cause: Cause, simulated: bool = False) -> str:
    tags = ", ".join(filter(None, [cause.category, cause.code, "simulated" if simulated else None]))
    return f"{cause.summary} [{tags}]"


def cause_rows(
    cause: Cause, details: Details, root: Path, base: Path | None = None, card: int | None = None
) -> list[tuple[str, str]]:
    """The facts of a cause as labels and values. Paths under `base` are given relative to it."""

    def path(name: str) -> str:
        full = root / name
        return str(full.relative_to(base)) if base and full.is_relative_to(base) else shown(full)

    card = cause.device if card is None else card
    place = [f"card {card}" if card is not None else "", f"pid {cause.pid}" if cause.pid else ""]
    proof = cause.file and path(cause.file) + (f":{cause.line}" if cause.line else "")
    rows = [
        ("operator", cause.operator if cause.operator and cause.operator not in cause.summary else None),
        ("kernel", cause.kernel),
        ("binary", cause.binary),
        ("reason", cause.reason),
        ("tensors", listing(details.tensors)),
        ("node", details.node),
        ("where", ", ".join(filter(None, place))),
        ("proof", proof or next((shorten(line.text) for line in details.proof if not cause.reason), None)),
        *((name, path(file)) for name, file in details.files.items()),
        ("next", details.advice),
        ("then", details.command),
    ]
    return [(label, value) for label, value in rows if value]


def table(rows: list[tuple[str, str]]) -> str:
    width = max((len(label) for label, _ in rows), default=0) + 1
    lines = (f"{label + ':':<{width}} {value}".replace("\n", "\n " + " " * width) for label, value in rows)
    return printable("\n".join(lines))


def section(record: Record, run: Path) -> str:
    """What goes under a failed test. `run` is where its reader will find the run."""
    base = run / record.dir if record.dir else None
    rows = []
    if cause := record.cause:
        rows.append(("cause", headline(cause, record.simulated)))
        if record.follows:
            rows.append(("follows", f"from {record.follows}, whose fault poisoned this process"))
            rows.append(("next", "Mend that test first. --npu-recover runs the tests after it in a healthy process."))
        else:
            rows += cause_rows(cause, record.details or Details(), run, base, record.card)
    rows += [("note", note) for note in record.notes]
    if base:
        rows.append(("files", shown(base) + (" (simulated)" if record.simulated and not cause else "")))
    return table(rows)


def closing(manifest: Manifest) -> Iterator[str]:
    lines = (*_causes(manifest), *_profiles(manifest), *_whereabouts(manifest))
    return map(printable, lines)


def _causes(manifest: Manifest) -> Iterator[str]:
    for group in summary.groups(manifest):
        if group.cause is None:
            continue
        yield f"{count(len(group.records), 'test')}: {headline(group.cause, group.simulated)}"
        for record in group.records[:_TESTS_LISTED]:
            remark = summary.remark(record)
            yield f"  {record.nodeid}" + (f" ({remark})" if remark else "")
        if len(group.records) > _TESTS_LISTED:
            yield f"  and {len(group.records) - _TESTS_LISTED} more"
    if suspect := summary.suspect_card(manifest):
        yield suspect
    if waits := [record.waited for record in manifest.tests if record.waited]:
        yield f"{count(len(waits), 'test')} waited for a card, {sum(waits):.1f} s in all"


def _profiles(manifest: Manifest) -> Iterator[str]:
    profiled = [(record, record.profile) for record in manifest.last_attempts if record.profile]
    timed = sorted(
        (pair for pair in profiled if pair[1].device_time_us is not None), key=lambda p: -(p[1].device_time_us or 0)
    )
    if timed:
        yield f"{'device time':>14}  test, and its operator types with the most time"
    for record, profile in timed[:_PROFILES_LISTED]:
        yield f"{profile.device_time_us:>11.1f} us  {record.nodeid}{' (simulated)' if record.simulated else ''}"
        if top := [name for name in profile.top_operators if name in profile.op_times_us]:
            yield " " * 18 + ", ".join(f"{name} {profile.op_times_us[name]:.1f}" for name in top)
    if len(timed) > _PROFILES_LISTED:
        yield f"{'':>16}and {len(timed) - _PROFILES_LISTED} more, in report.html"
    if lacking := [(record, profile) for record, profile in profiled if profile.state != "complete"]:
        states = listing((f"{record.nodeid} ({profile.state})" for record, profile in lacking), 3)
        yield f"no complete profile for {count(len(lacking), 'test')}: {states}"


def _whereabouts(manifest: Manifest) -> Iterator[str]:
    dropped = [*manifest.dropped.values(), *(size for record in manifest.tests for size in record.dropped.values())]
    if dropped:
        yield f"dropped {count(len(dropped), 'file')}, {format_size(sum(dropped))}; manifest.json lists them"
    kept = sum(record.dir is not None for record in manifest.tests)
    simulated = " (simulated)" if any(record.simulated for record in manifest.tests) else ""
    yield f"evidence of {kept} of {count(len(manifest.tests), 'test')} kept{simulated} in {shown(manifest.run)}"
    yield f"report: {shown(manifest.run / 'report.html')}"

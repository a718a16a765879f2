"""Text for a terminal. Everything that came from a log or a test id goes through `printable`."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_npudebug.core.causes import Cause, Details
from pytest_npudebug.core.text import count, format_size, listing, printable, shorten
from pytest_npudebug.records.history import History
from pytest_npudebug.records.jobs import Job
from pytest_npudebug.records.manifest import PAGE, Manifest
from pytest_npudebug.records.record import Investigation, Record
from pytest_npudebug.report import facts
from pytest_npudebug.report.facts import Rows, headline
from pytest_npudebug.report.summary import Summary, bad_ending
from pytest_npudebug.system.unpatched import Path, os, shlex

__all__ = ["cause_rows", "closing", "headline", "job_hint", "section", "shown", "table"]

_TESTS_LISTED = 5
_PROFILES_LISTED = 20
_STACKS_LISTED = 6
_FRAMES_LISTED = 10
#: The facts of an investigation that the end of the run repeats.
_IN_THE_SUMMARY = ("rerun", "its cause", *facts.ANSWER_LABELS)
_AFTER_A_FAULT = "Fix that test first. --npu-recover runs the tests after it in a new process."


def shown(path: Path) -> str:
    """Relative to the working directory if it lies below it."""
    try:
        return str(path.relative_to(os.getcwd()))
    except (ValueError, OSError):
        return str(path)


def table(rows: Rows) -> str:
    """The rows with their values aligned, also where a value has several lines."""
    width = max((len(label) for label, _ in rows), default=0) + len(": ")
    lines = []
    for label, value in rows:
        indented = value.replace("\n", "\n" + " " * width)
        lines.append(f"{label}:".ljust(width) + indented)
    return printable("\n".join(lines))


def cause_rows(
    cause: Cause,
    details: Details,
    root: Path,
    base: Path | None = None,
    card: int | None = None,
    investigation: Investigation | None = None,
) -> Rows:
    """The facts of a cause, its files, and what to do next.

    The cause's own paths start at `root`. Those under `base` are given relative to `base`. What the
    investigation has done is not advised again.
    """
    rows: list[tuple[str, str | None]] = list(facts.of_cause(cause, details, card))
    rows += _evidence_rows(cause, details, root, base)
    rows.append(("next", facts.advice(details, investigation)))
    rows.append(("then", details.command))
    return facts.filled(rows)


def _evidence_rows(cause: Cause, details: Details, root: Path, base: Path | None) -> Rows:
    rows: Rows = []
    if cause.file:
        proof = _shown_from(base, root / cause.file)
        if cause.line:
            proof += f":{cause.line}"
        rows.append(("proof", proof))
    else:
        rows.append(("proof", shorten(facts.proving_text(cause, details) or "")))
    for label, file in details.files.items():
        rows.append((label, _shown_from(base, root / file)))
    rows += _stack_rows(details)
    return facts.filled(rows)


def _shown_from(base: Path | None, path: Path) -> str:
    if base and path.is_relative_to(base):
        return str(path.relative_to(base))
    return shown(path)


def _stack_rows(details: Details) -> Iterator[tuple[str, str]]:
    stacks = facts.stacks(details)
    for title, frames in stacks[:_STACKS_LISTED]:
        lines = [title, *frames[:_FRAMES_LISTED]]
        if len(frames) > _FRAMES_LISTED:
            lines.append(f"... {count(len(frames) - _FRAMES_LISTED, 'more line')}")
        yield "stack", "\n  ".join(lines)
    if len(stacks) > _STACKS_LISTED:
        yield "stack", f"and {len(stacks) - _STACKS_LISTED} more, in {PAGE}"


def section(record: Record, run: Path) -> str:
    """What goes under a failed test. `run` is where its reader will find the run.

    It must fit on a screen, so the long command of the vendor's analyser is left to the page.
    """
    folder = None
    if record.dir:
        folder = run / record.dir
    cause = record.cause
    details = record.details or Details()
    investigation = record.investigation
    rows = []
    if cause:
        rows.append(("cause", headline(cause, record.simulated)))
    if cause and record.follows:
        rows.append(("follows", f"from {record.follows}, whose fault poisoned this process"))
        rows.append(("next", _AFTER_A_FAULT))
    else:
        rows += _short_answer_rows(record)
        if cause:
            rows += _evidence_rows(cause, details, run, folder)
        rows.append(("next", facts.advice(details, investigation)))
    rows += [("note", note) for note in record.notes]
    if folder:
        place = shown(folder)
        if record.simulated and not cause:  # Otherwise the cause's line has said so.
            place += " (simulated)"
        rows.append(("files", place))
    return table(facts.filled(rows))


def _short_answer_rows(record: Record) -> Rows:
    """Anybody can run one test alone. The command is news only if it takes earlier ones."""
    rows = facts.answer_first(record)
    if record.investigation and record.investigation.after:
        return rows
    return [(label, value) for label, value in rows if label != "command"]


def closing(job: Job) -> list[str]:
    """The lines at the end of a run, which is the job's only one. The last says where to look."""
    [manifest] = job.runs
    summary = Summary(job)
    lines = [
        *_early_end(summary, manifest),
        *_causes(summary),
        *_answers_without_a_cause(summary),
        *_cards(summary, manifest),
        *_profiles(summary),
        *_places(summary, manifest),
    ]
    return [printable(line) for line in lines]


def job_hint(manifest: Manifest) -> str:
    """The line for a run that is one of several in its job."""
    output = shlex.quote(shown(manifest.run.parent))
    return printable(f"all runs of this job: npudebug report {output}")


def _early_end(summary: Summary, manifest: Manifest) -> Iterator[str]:
    if manifest.stopped:
        yield f"this run {bad_ending(manifest)}"
    not_run = summary.job.not_run
    if not_run and summary.failed:
        yield f"{count(len(not_run), 'test')} not run; {PAGE} lists them"


def _causes(summary: Summary) -> Iterator[str]:
    for group in summary.groups:
        if group.cause is None:
            continue  # pytest's own summary lists these.
        yield f"{count(len(group.tests), 'test')}: {headline(group.cause, group.simulated)}"
        investigated_first = sorted(group.tests, key=lambda test: not test.result.investigation)
        for test in investigated_first[:_TESTS_LISTED]:
            yield from _test_of_a_cause(test)
        if len(group.tests) > _TESTS_LISTED:
            yield f"  and {len(group.tests) - _TESTS_LISTED} more"


def _test_of_a_cause(test: History) -> Iterator[str]:
    if test.remark:
        yield f"  {test.name} ({test.remark})"
    else:
        yield f"  {test.name}"
    for record in test.attempts:
        for label, text in facts.of_investigation(record.investigation, None):
            if label in _IN_THE_SUMMARY:
                yield f"    {label}: {text}"


def _answers_without_a_cause(summary: Summary) -> Iterator[str]:
    tests = [test for test in summary.tests if test.result.investigation and not test.result.cause]
    if tests:
        yield f"{count(len(tests), 'test')}: a failed assertion"
    for test in tests:
        yield from _test_of_a_cause(test)


def _cards(summary: Summary, manifest: Manifest) -> Iterator[str]:
    yield from summary.card_notes()
    waiting = [record for record in manifest.tests if record.waited]
    if waiting:
        tests = count(len({record.nodeid for record in waiting}), "test")
        seconds = sum(record.waited for record in waiting)
        yield f"{tests} waited for a card, {seconds:.1f} s in all"


def _profiles(summary: Summary) -> Iterator[str]:
    timed = []
    incomplete = []
    for test, profile in summary.profiled:
        if profile.device_time_us is not None:
            timed.append((test, profile.device_time_us, facts.top_operators(profile)))
        # If anything but an idle card had kept it from a profile, a note would say what.
        left_card_alone = profile.state == "missing" and not test.result.notes
        if profile.state != "complete" and not left_card_alone:
            incomplete.append(f"{test.name} ({profile.state})")
    if timed:
        yield _profile_line("device time", "test, and its operator types with the most time")
    for test, microseconds, operators in timed[:_PROFILES_LISTED]:
        name = test.name
        if test.result.simulated:
            name += " (simulated)"
        yield _profile_line(facts.device_time(microseconds), name)
        if operators:
            yield _profile_line("", f"  {operators}")
    if len(timed) > _PROFILES_LISTED:
        yield _profile_line("", f"and {len(timed) - _PROFILES_LISTED} more, in {PAGE}")
    if incomplete:
        yield f"no complete profile for {count(len(incomplete), 'test')}: {listing(incomplete, 3)}"


def _profile_line(time: str, text: str) -> str:
    return f"{time:>14}  {text}"


def _places(summary: Summary, manifest: Manifest) -> Iterator[str]:
    dropped = list(manifest.dropped.values())
    for record in manifest.tests:
        dropped += record.dropped.values()
    if dropped:
        size = format_size(sum(dropped))
        yield f"dropped {count(len(dropped), 'file')}, {size}; manifest.json lists them"
    watched = {record.nodeid for record in manifest.tests}
    with_evidence = {record.nodeid for record in manifest.tests if record.dir}
    kept = f"evidence of {len(with_evidence)} of {count(len(watched), 'test')} kept"
    if summary.simulated:
        kept += " (simulated)"
    yield f"{kept} in {shown(manifest.run)}"
    if os.path.exists(manifest.run / PAGE):
        yield f"report: {shown(manifest.run / PAGE)}"

"""What a failed report says, as text that can be read without pytest's console output.

That text is uploaded. So it lacks the arguments and locals that pytest prints, which may be any
secret, and the known secrets are masked in the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from traceback import walk_tb
from typing import Any

import pytest

from pytest_npudebug.records.record import Failure, Record, clip
from pytest_npudebug.report import facts
from pytest_npudebug.system.own_code import Owner, is_users_own, owner_of, without_runner_frames
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, copy, copy_of, os

linecache = copy_of("linecache")

Report = pytest.TestReport | pytest.CollectReport
#: A file and a line in it.
_Place = tuple[str, object]

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
#: xdist's line about the worker, and the plugin's own section.
_ADDED = re.compile(r"\A\[\w+\] \w+ -- Python .*\n|\n-+ npudebug -+\n(?s:.*)")
#: A line of the exception, as pytest marks it.
_MARKED = re.compile(r"(?m)^E {3,7}(.*)")
#: What a doctest's report says after the example's source.
_DOCTEST = re.compile(r"(?m)^(?:Expected|UNEXPECTED EXCEPTION)(?s:.*)")
#: A frame in pytest's long and short tracebacks, and in Python's own.
_FRAME = re.compile(r'(?m)^(?:(?![\s>]|E  )([^=\n]+?\.py):(\d+):|\s*File "(.+?)", line (\d+))')
#: A frame in the stacks of a timeout.
_STACK_FRAME = re.compile(r"(.+?):(\d+) in ")
#: How the plugin's own failures begin. The message follows, then the process's output.
_OWN_PREFIX = "Failed: npudebug: "


def describe(
    record: Record,
    report: pytest.TestReport,
    config: pytest.Config,
    error: BaseException | None = None,
) -> None:
    """Add a failed report to the record. A further one, as of a teardown, adds to the traceback."""
    failure = failure_of(report, config, error)
    first = record.failure
    if first:
        traceback = f"{first.traceback}\n\n{failure.traceback}"
        failure = Failure(first.message, first.location, traceback)
    record.failure = failure
    record.output = _output(report, config) or record.output


def failure_of(
    report: Report, config: pytest.Config, error: BaseException | None = None
) -> Failure:
    """`error` gives the traceback where `--tb` has left it out of the report."""
    text = _traceback(report)
    if error and config.getoption("tbstyle", None) in ("no", "line"):
        text = _frames(error, config.rootpath) + text
    message = _message(report, text)
    location = _location(report, text, config)
    if report.when in ("setup", "teardown"):
        text = f"Error at {report.when}:\n\n{text}"
    elif hasattr(report, "context"):
        text = f"In subtest {report.head_line}:\n\n{text}"
    return Failure(secrets.mask(message), location, secrets.mask(text))


def of_interrupt(error: BaseException, config: pytest.Config) -> Failure:
    """For the test that Ctrl-C or `pytest.exit()` has stopped. It gets no report."""
    reason = "Ctrl-C or SIGINT"
    if isinstance(error, pytest.exit.Exception):
        reason = f"pytest.exit({str(error)!r})"
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    return Failure(
        f"{reason} stopped pytest during this test",
        _first_own(reversed(places), config),
        _frames(error, config.rootpath),
    )


def locate_hang(record: Record, config: pytest.Config) -> None:
    """A test that was killed for a timeout has no traceback, but its stacks have the line."""
    failure = record.failure
    if not failure or not record.details or _FRAME.search(failure.traceback):
        return
    places = []
    for stack in facts.stacks(record.details):
        for frame in stack.frames:
            found = _STACK_FRAME.match(frame)
            if found:
                places.append((found[1], found[2]))
    failure.location = _first_own(places, config) or failure.location


def _traceback(report: Report) -> str:
    bare = copy.copy(report)
    bare.longrepr = _without_values(report.longrepr)
    text = _COLOUR.sub("", bare.longreprtext)
    text = _ADDED.sub("", text)
    return without_runner_frames(text)


def _without_values(longrepr: Any) -> Any:
    """A copy of pytest's description of an exception, without any frame's arguments and locals."""
    if not hasattr(longrepr, "reprtraceback"):
        return longrepr
    bare = copy.copy(longrepr)
    if hasattr(longrepr, "chain"):
        bare.chain = [(_bare_frames(frames), *rest) for frames, *rest in longrepr.chain]
    else:
        bare.reprtraceback = _bare_frames(longrepr.reprtraceback)
    return bare


def _bare_frames(frames: Any) -> Any:
    bare = copy.copy(frames)
    bare.reprentries = [copy.copy(entry) for entry in frames.reprentries]
    for entry in bare.reprentries:
        entry.reprfuncargs = None
        entry.reprlocals = None
    return bare


def _message(report: Report, traceback: str) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        message = _COLOUR.sub("", crash.message)
    else:
        lines = _MARKED.findall(traceback) or _DOCTEST.findall(traceback)
        message = "\n".join(lines) or traceback
    if message.startswith(_OWN_PREFIX):
        message = message.removeprefix(_OWN_PREFIX).partition("\n\n")[0]
    return message.strip()


def _location(report: Report, traceback: str, config: pytest.Config) -> str | None:
    """The innermost line of the user's own code, or else the test's first line."""
    places: list[_Place] = []
    for found in _FRAME.finditer(traceback):
        places.append((found[1] or found[3], found[2] or found[4]))
    if "most recent call first" not in traceback:  # The order of faulthandler's stacks.
        places.reverse()
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        places.append((crash.path, crash.lineno))
    location = _first_own(places, config)
    if location is None and isinstance(report, pytest.TestReport):
        file, index, _ = report.location
        if index is not None:
            return f"{file}:{index + 1}"
    return location


def _first_own(places: Iterable[_Place], config: pytest.Config) -> str | None:
    for file, line in places:
        own = _own_file(file, config)
        if own:
            return f"{own}:{line}"
    return None


def _own_file(file: str, config: pytest.Config) -> str | None:
    """The path within the project, if the file is the user's own."""
    for base in (config.invocation_params.dir, config.rootpath):
        path = Path(os.path.normpath(os.path.join(base, file)))
        is_in_project = path.is_relative_to(config.rootpath)
        if is_in_project and is_users_own(str(path)) and os.path.isfile(path):
            return str(path.relative_to(config.rootpath))
    return None


def _output(report: pytest.TestReport, config: pytest.Config) -> str:
    """What the test has printed so far, as far as `--show-capture` shows it."""
    shown = config.getoption("showcapture", "all")
    parts = []
    for title, text in report.sections:
        is_shown = shown == "all" or shown in title
        if title.startswith("Captured") and text and is_shown:
            parts.append(f"--- {title} ---\n{clip(secrets.mask(text.rstrip()))}")
    return clip(_COLOUR.sub("", "\n".join(parts)))


def _frames(error: BaseException, root: os.PathLike[str]) -> str:
    """As in `--tb=short`. pytest's own formatting parses each file, which is slow."""
    text = ""
    for frame, line in walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if owner_of(file) is not Owner.RUNNER:
            source = linecache.getline(file, line or 0).strip()
            text += f"{file.removeprefix(f'{root}/')}:{line}: in {frame.f_code.co_name}\n"
            text += f"    {source}\n"
    return text

"""Run any program with its own logs, a timeout and leased cards, and name the cause if it fails."""

from __future__ import annotations

import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from pytest_npudebug.cli.common import Answer, existing
from pytest_npudebug.core.errors import NpuDebugError, SettingError
from pytest_npudebug.core.locations.expect import Expectation, expectations_of
from pytest_npudebug.core.locations.layout import read_layout
from pytest_npudebug.core.option_table import Program
from pytest_npudebug.core.options import Options, Start, read_values
from pytest_npudebug.core.settings import Settings
from pytest_npudebug.core.text import printable, shorten
from pytest_npudebug.evidence.command import Command
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.records.jobs import Job
from pytest_npudebug.records.manifest import Manifest
from pytest_npudebug.report import terminal
from pytest_npudebug.store.provenance import own_job
from pytest_npudebug.system import clock
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.secrets import command_name, secrets
from pytest_npudebug.system.unpatched import Path, json, os, shlex

_STDOUT = 1
_STDERR = 2


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "npudebug run [OPTION...] -- COMMAND [ARGUMENT...]"
    parser.epilog = (
        "Exit status: the program's own; 128 + N after signal N; 124 after the timeout; "
        "1 if it succeeded but missed an expectation; 2 if it was not started."
    )
    for option in Program.RUN.options:
        parser.add_argument(Program.RUN.flag(option.name), **option.argparse_settings(Program.RUN))
    parser.add_argument(
        "argv",
        metavar="COMMAND",
        nargs=REMAINDER,
        help="the program and its arguments; no shell reads them",
    )


def run(arguments: Namespace) -> Answer:
    argv = _command_line(arguments.argv)
    _fill_closed_streams()
    values = read_values(Program.RUN, arguments, Path.cwd())
    try:
        run, command = _prepare(argv, values)
    except NpuDebugError as error:
        # Also for a damaged layout file: the status 1 would claim that the program had run.
        raise SettingError(str(error)) from None

    stdout = _STDOUT
    if arguments.json:
        stdout = _STDERR  # The standard output holds the JSON alone.
    manifest = command.execute(argv, stdout=stdout)
    _summarise(manifest, run)

    [record] = manifest.tests
    status = manifest.exit_status or 0
    data = {
        "ok": status == 0,
        "exit_status": status,
        "run": str(manifest.run),
        "record": json.loads(record.to_json()),
    }
    return Answer(data, [], status)


def _command_line(words: list[str]) -> list[str]:
    if words[:1] == ["--"]:
        words = words[1:]
    if not words or not words[0]:
        raise SettingError(
            "name the program to run, as in `npudebug run --timeout=600 -- ./run_tests.sh`."
        )
    return words


def _fill_closed_streams() -> None:
    """The number of a closed standard stream must not go to one of the run's files."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor <= _STDERR:
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)


def _prepare(argv: Sequence[str], values: Mapping[str, Any]) -> tuple[Run, Command]:
    """Check all that can be checked before anything is created or started."""
    cwd = Path.cwd()
    options = Options.from_values(Program.RUN, values, cwd, os.environ)
    env = dict(os.environ) | options.passed_on
    start = Start(
        time=clock.now(), token=os.urandom(3).hex(), cwd=str(cwd), environ=env, configured=env
    )
    run, journal = Run.open(options, start, cwd, _warn)
    run.dir.check()

    settings = Settings(
        expect=list(chain.from_iterable(values["expect"])),
        collect=options.collect,
        isolate=True,
        timeout=options.timeout,
        devices=values["devices"],
    )
    expectations_of(settings.expect, run.backends.kinds)  # Raises on an unknown kind.

    secrets.learn(os.environ)
    secrets.learn_arguments(argv)
    name = secrets.mask_name(values["name"] or "") or command_name(argv)
    layout = []
    if values["layout"] is not None:
        # A pattern may name any argument, also one that is not recorded.
        layout = _layout(Path(values["layout"]), run, [name, values["name"] or shlex.join(argv)])
    return run, Command(run, journal, name, settings, layout, _tell)


def _layout(path: Path, run: Run, names: Sequence[str]) -> list[Expectation]:
    """The entries of a layout file that apply to the command under any of its names."""
    entries = []
    for entry in read_layout(existing(path), run.backends.kinds):
        if any(entry.applies_to(name) for name in names):
            entries.append(entry)
    if not entries:
        raise SettingError(
            f"no `tests` pattern in {path} matches {names[0]!r}, so it would check nothing. "
            "See --name."
        )
    return entries


def _summarise(manifest: Manifest, run: Run) -> None:
    [record] = manifest.tests
    ending = f"{shorten(record.nodeid)} passed"
    if record.failure:
        ending = record.failure.message
    lines = [ending]
    if record.failed or record.cause:
        lines.append(terminal.section(record, run.dir.path))
    closing = terminal.closing(Job([manifest]))
    if record.profile:
        lines += closing
    else:
        lines += closing[-1:]  # The rest would say the cause again.
    if manifest.job != own_job(run.start):
        lines.append(terminal.job_hint(manifest))
    _tell("\n".join(line for line in lines if line))


def _warn(warning: Warning) -> None:
    _tell(f"warning: {warning}")


def _tell(text: str) -> None:
    with ignoring(OSError, doing="write to the standard error"):
        print(printable(f"npudebug: {text}"), file=sys.stderr, flush=True)

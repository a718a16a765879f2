"""Arguments, output and exit codes. Each command's module is imported only when it runs."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_npudebug.cli.common import FAILED, WRONG_USE, Answer
from pytest_npudebug.cli.progress import progress
from pytest_npudebug.core.errors import FormatError, NpuDebugError
from pytest_npudebug.core.text import printable

_SINCE = "ignore what is older: an ISO time, seconds since the epoch, or an age such as 30m, 2h or 1d"


def _moment(text: str) -> float:
    if age := re.fullmatch(r"([0-9]{1,9})([smhd])", text):
        return time.time() - int(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[age[2]]
    if re.fullmatch(r"@?[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text.removeprefix("@"))
    try:
        return datetime.fromisoformat(re.sub(r"(\.\d{3})\.(\d{3})$", r"\1\2", text).replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time such as 2026-11-03T10:14:00, or an age such as 30m"
        ) from None


def _percent(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?%?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 10")
    return float(text.removesuffix("%"))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="npudebug",
        description="Find, check and explain the files of Ascend and Gaudi runtimes.",
        epilog="Exit status: 0 fine; 1 a check failed, a fault was found or the input is invalid; "
        "2 wrong use or nothing to read.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, module: str, text: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        command.add_argument("--json", action="store_true", help="print JSON")
        command.set_defaults(module=module)
        return command

    command = add("where", "environment", "say where each kind of file goes in this environment")
    command.add_argument("kind", nargs="?", metavar="KIND")
    add("doctor", "environment", "find wrong, ignored, misspelt and conflicting variables")
    command = add("check", "check", "assert on a run, on this environment's locations, or on any directory")
    command.add_argument("dir", nargs="?", type=Path, metavar="DIR")
    command.add_argument("--expect", action="append", metavar="KIND,...", help="kinds that must be there")
    command.add_argument("--layout", type=Path, metavar="FILE", help="a layout file")
    command.add_argument("--since", type=_moment, default=0, metavar="TIME", help=_SINCE)
    command = add("explain", "explain", "name the root cause of the newest incident in a tree of logs")
    command.add_argument("dir", type=Path, metavar="DIR")
    command.add_argument("--console", type=Path, metavar="FILE", help="the job's output, for when the logs do not say")
    command.add_argument("--since", type=_moment, default=0, metavar="TIME", help=_SINCE)
    add("show", "show", "summarise one artifact").add_argument("path", type=Path, metavar="PATH")
    command = add("acl", "ascend", "validate an acl.json")
    command.add_argument("file", type=Path, metavar="FILE")
    command.add_argument("--product", metavar="P", help="A2, A3, 350, training, inference or 200I-A2")
    command = add("phases", "ascend", "list the graph phases that a DUMP_GRAPH_LEVEL dumps")
    command.add_argument("--level", metavar="L", help="default: this environment's, else 2")
    command = add("diff", "diff", "compare two graphs, two profiles or two runs")
    command.add_argument("a", type=Path, metavar="A")
    command.add_argument("b", type=Path, metavar="B")
    command.add_argument(
        "--threshold", type=_percent, metavar="PERCENT", help="fail if B's device time or node count grew by more"
    )
    command = add("report", "report", "rebuild a run's report.html, or print a summary for a CI page")
    command.add_argument("run", type=Path, metavar="RUN")
    command.add_argument("--markdown", action="store_true", help="print Markdown and write nothing")
    command = add(
        "selfcheck", "selfcheck", "on a machine with a card, test this tool's assumptions against its runtime"
    )
    command.add_argument("--simulate", action="store_true", help="use the simulator, to see what the check does")
    return parser


def _run(arguments: Any) -> Answer:
    try:
        with progress(arguments.command):
            answer: Answer = getattr(import_module(f"{__package__}.{arguments.module}"), arguments.command)(arguments)
            return answer
    except (NpuDebugError, OSError) as error:
        status = FAILED if isinstance(error, FormatError) else WRONG_USE
        print(printable(f"npudebug: {error}"), file=sys.stderr)
        return Answer({"ok": False, "error": str(error)}, [], status)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        answer = _run(arguments)
        text = json.dumps(answer.data, indent=2, default=str) if arguments.json else printable("\n".join(answer.lines))
        if text:
            encoding = sys.stdout.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains again at exit.
    return answer.status

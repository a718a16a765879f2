"""`npudebug acl` and `npudebug phases`."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import asdict

from pytest_npudebug.ascend import phases as table
from pytest_npudebug.ascend.acl import check_file
from pytest_npudebug.ascend.products import PRODUCTS
from pytest_npudebug.cli.common import FAILED, FINE, Answer, existing
from pytest_npudebug.core.text import unknown


def acl(arguments: Namespace) -> Answer:
    if arguments.product not in (None, *PRODUCTS):
        raise unknown("product", arguments.product, PRODUCTS)
    problems = check_file(existing(arguments.file), arguments.product)
    ok = all(problem.severity != "error" for problem in problems)
    lines = [f"{problem.severity}: {problem.message}" for problem in problems]
    lines.append(f"ok{f' for {arguments.product}' if arguments.product else ''}" if ok else "aclInit would fail")
    return Answer({"ok": ok, "problems": [asdict(problem) for problem in problems]}, lines, FINE if ok else FAILED)


def phases(arguments: Namespace) -> Answer:
    level = os.environ.get("DUMP_GRAPH_LEVEL") if arguments.level is None else arguments.level
    dumped = [phase for phase in table.PHASES if table.selects(level, phase)]
    reason = level is not None and (table.reject_level(level) or (not dumped and "matches no phase in the table."))
    problem = f"DUMP_GRAPH_LEVEL={level!r} {reason}" if reason else None
    return Answer(
        {"phases": dumped, "problem": problem}, [*dumped, *filter(None, [problem])], FINE if dumped else FAILED
    )

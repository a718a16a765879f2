"""`report.html`: one file that works offline. Everything but the filter box works without scripts, too."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from html import escape
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from pytest_npudebug.core.causes import Details
from pytest_npudebug.core.files import write_atomically
from pytest_npudebug.core.text import count, format_size, printable
from pytest_npudebug.report import summary, terminal
from pytest_npudebug.report.manifest import Manifest
from pytest_npudebug.report.record import Record

NAME = "report.html"
#: A browser lays out only the batches of rows that are in view.
_BATCH = 100
#: The first test of this many groups is shown unfolded.
_OPENED = 10


def _link(path: str) -> str:
    """Never a scheme or a host, whatever the path is."""
    return ("file://" if os.path.isabs(path) else "./") + quote(os.path.normpath(path), errors="backslashreplace")


def _macros(manifest: Manifest) -> Any:
    import jinja2

    def rows(record: Record) -> list[tuple[str, str]]:
        if record.cause is None or record.follows:
            return []
        return terminal.cause_rows(record.cause, record.details or Details(), manifest.run, record.path, record.card)

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"link": _link, "size": format_size, "counted": count, "basename": os.path.basename}
    template = environment.from_string(_read("details.html.j2"))
    return template.make_module({"manifest": manifest, "rows": rows, "remark": summary.remark})


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _sections(manifest: Manifest) -> Iterator[str]:
    # Loading Jinja would be a sixth of all that watching costs a green run, whose rows are just names.
    macros = cache(lambda: _macros(manifest))
    groups = summary.groups(manifest)
    yield from (macros().section(group, index < _OPENED) for index, group in enumerate(groups))
    grouped = {id(record) for group in groups for record in group.records}
    if not (others := [record for record in manifest.tests if id(record) not in grouped]):
        return
    yield f"<section><h2>Other tests <i>{len(others)}</i></h2>"
    for start in range(0, len(others), _BATCH):
        yield '<div class="batch">' if start + _BATCH <= len(others) else "<div>"
        for record in others[start : start + _BATCH]:
            if record.files or record.profile or record.dir or record.cause or record.cards:
                yield macros().test(record)
            else:
                yield f'<div class="test"><b class="ok">{escape(record.outcome)}</b> {escape(record.nodeid)}</div>'
        yield "</div>"
    yield "</section>"


def render(manifest: Manifest) -> str:
    simulated = any(record.simulated for record in manifest.tests)
    texts = {
        "name": manifest.run.name,
        "tally": summary.tally(manifest) + ("." if manifest.finished else ". This run did not finish."),
        "simulated": "Tests marked as simulated ran on the simulator, not on a card." if simulated else "",
        "suspect": summary.suspect_card(manifest) or "",
    }
    escaped = {name: escape(text) for name, text in texts.items()}
    return printable(Template(_read("page.html")).substitute(escaped, sections="\n".join(_sections(manifest))))


def write(manifest: Manifest) -> Path:
    write_atomically(manifest.run / NAME, render(manifest))
    return manifest.run / NAME

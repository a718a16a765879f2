"""`report.html`: one file that works offline. Everything but the filter box works without scripts, too."""

from __future__ import annotations

import os
from pathlib import Path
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


def _link(path: str) -> str:
    """Never a scheme or a host, whatever the path is."""
    return ("file://" if os.path.isabs(path) else "./") + quote(os.path.normpath(path), errors="backslashreplace")


def _has_details(record: Record) -> bool:
    return bool(record.files or record.profile or record.dir or record.cause or record.cards)


def render(manifest: Manifest) -> str:
    import jinja2

    def rows(record: Record) -> list[tuple[str, str]]:
        if record.cause is None or record.follows:
            return []
        return terminal.cause_rows(record.cause, record.details or Details(), manifest.run, record.path, record.card)

    groups = summary.groups(manifest)
    grouped = {id(record) for group in groups for record in group.records}
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"link": _link, "size": format_size, "counted": count, "basename": os.path.basename}
    environment.tests["has_details"] = _has_details
    page = environment.get_template("report.html.j2").render(
        manifest=manifest,
        groups=groups,
        others=[record for record in manifest.tests if id(record) not in grouped],
        batch=_BATCH,
        rows=rows,
        remark=summary.remark,
        tally=summary.tally(manifest),
        suspect=summary.suspect_card(manifest),
        simulated=any(record.simulated for record in manifest.tests),
    )
    return printable(page)


def write(manifest: Manifest) -> Path:
    write_atomically(manifest.run / NAME, render(manifest))
    return manifest.run / NAME

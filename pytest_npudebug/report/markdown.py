"""A run's summary for a CI page."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytest_npudebug.core.causes import Details
from pytest_npudebug.core.text import count, printable
from pytest_npudebug.report import summary, terminal
from pytest_npudebug.report.manifest import Manifest

#: GitHub takes 1 MiB for a step's summary.
_LISTED = 30


def escape(text: object) -> str:
    """Text that stays text, on one line: no markup, HTML, link, mention or table cell."""
    line = " ".join(printable(str(text)).split())
    line = re.sub(r"[\\`*\[\]()#|~!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)\.", r"\\\g<0>", line)
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b")


def render(manifest: Manifest) -> str:
    return "\n".join(_lines(manifest)) + "\n"


def _lines(manifest: Manifest) -> Iterator[str]:
    simulated = any(record.simulated for record in manifest.tests)
    yield f"## npudebug: {escape(manifest.run.name)}\n"
    yield escape(summary.tally(manifest)) + "." + " Simulated." * simulated + " Unfinished." * (not manifest.finished)
    if suspect := summary.suspect_card(manifest):
        yield f"\n**{escape(suspect)}**"
    for group in summary.groups(manifest)[:_LISTED]:
        title = terminal.headline(group.cause, group.simulated) if group.cause else "no cause in the runtime's files"
        yield f"\n### {count(len(group.records), 'test')}: {escape(title)}\n"
        first = group.records[0]
        if first.cause:
            rows = terminal.cause_rows(first.cause, first.details or Details(), manifest.run, manifest.run, first.card)
            yield from (f"- **{escape(label)}:** {escape(value)}" for label, value in rows)
            yield ""
        yield "| Test | Remark |\n|---|---|"
        for record in group.records[:_LISTED]:
            remarks = [summary.remark(record), *(miss.partition("\n")[0] for miss in record.misses)]
            yield f"| {escape(record.nodeid)} | {escape('; '.join(filter(None, remarks)))} |"
        if len(group.records) > _LISTED:
            yield f"| and {len(group.records) - _LISTED} more | |"
    profiled = [(record, record.profile) for record in manifest.last_attempts if record.profile]
    if profiled:
        yield "\n### Profiles\n\n| Test | Device time (us) | Operator types with the most time |\n|---|--:|---|"
    for record, profile in sorted(profiled, key=lambda pair: -(pair[1].device_time_us or 0))[:_LISTED]:
        time = profile.state if profile.device_time_us is None else f"{profile.device_time_us:.1f}"
        yield f"| {escape(record.nodeid)} | {escape(time)} | {escape(', '.join(profile.top_operators))} |"

"""Paths and commands for a reader who has downloaded a run from the machine that made it."""

from __future__ import annotations

import re
from urllib.parse import quote

from pytest_npudebug.records.jobs import Job
from pytest_npudebug.records.manifest import Manifest
from pytest_npudebug.records.record import Record
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, os, shlex


class Paths:
    """Makes what a job's records say about paths relative to the directory that the reader is in.

    That is `base`: the page's own directory, or for Markdown the run's.
    """

    def __init__(self, job: Job, base: Path) -> None:
        self._job = job
        #: For each run, the way from `base` to it.
        self._ways: dict[Path, str] = {}
        #: For each run, the directories in which its pytest processes worked.
        self._cwds: dict[Path, set[str]] = {}
        real_base = os.path.realpath(base)
        for run in job.runs:
            self._ways[run.run] = os.path.relpath(os.path.realpath(run.run), real_base)
            self._cwds[run.run] = {process.cwd for process in run.processes.values() if process.cwd}

    def relative(self, record: Record, path: str) -> str:
        """A path within the record's run, as seen from `base`."""
        way = self._ways[self._job.manifest_of(record).run]
        return os.path.normpath(os.path.join(way, path))

    def inside(self, record: Record, path: str | None) -> Path | None:
        """The file, if it is in the record's run and is still there."""
        if not path or os.path.isabs(path) or ".." in path.split("/"):
            return None
        full = self._job.manifest_of(record).run / path
        if not os.path.exists(full):
            return None
        return full

    def link(self, record: Record, path: str | None) -> str | None:
        """An address for a file of the run. It never has a scheme or a host, whatever the path."""
        if not path or not self.inside(record, path):
            return None
        return "./" + quote(os.fsencode(self.relative(record, path)))

    def text(self, owner: Record | Manifest, text: str) -> str:
        """A text of the record or the run, fit to be shown.

        The run's old place is replaced by its present one, source files are named as pytest names
        them, and secrets are masked.
        """
        run = owner
        if isinstance(run, Record):
            run = self._job.manifest_of(run)
        if run.origin:
            text = text.replace(f"{run.origin}/", f"{self._ways[run.run]}/")
        if ".py" in text:
            for cwd in self._cwds[run.run]:
                text = _without_folder_of_sources(text, cwd)
        return secrets.mask(text)

    def command(self, record: Record) -> str | None:
        """The command that takes the analysis further, unless the files that it needs are gone."""
        if record.details is None or not record.details.command:
            return None
        if not record.dir or not self.inside(record, record.dir):
            return None
        dumps = [entry.path for entry in record.files if entry.kind == "exception_dump"]
        if any(dump in record.dropped for dump in dumps):
            return None
        old_folder = shlex.quote(f"{self._job.manifest_of(record).origin}/{record.dir}")
        if old_folder not in record.details.command:
            return None
        # It works on a copy. The command may change directory, and a vendor's tool may refuse a
        # path such as "Downloads/run (1)".
        content = shlex.quote(f"./{self.relative(record, record.dir)}/.")
        on_the_copy = record.details.command.replace(old_folder, '"$copy"')
        return f'copy=$(mktemp -d) && cp -r {content} "$copy" && {on_the_copy}'


def _without_folder_of_sources(text: str, folder: str) -> str:
    """Take the folder off the front of each path of a Python file."""
    starts_a_path = r"""(?<![^\s"'(])"""
    before_a_python_file = r"""(?=[^\s"']{1,300}\.py\b)"""
    return re.sub(f"{starts_a_path}{re.escape(folder)}/{before_a_python_file}", "", text)

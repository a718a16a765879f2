"""The end of a run, in its first process: the manifest, the report and the limits."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_npudebug.core import files
from pytest_npudebug.core.locations.artifacts import Kind
from pytest_npudebug.core.notices import Notices
from pytest_npudebug.core.options import Options
from pytest_npudebug.core.text import format_size
from pytest_npudebug.records.jobs import Job
from pytest_npudebug.records.manifest import (
    ABOUT,
    CURRENT,
    JOURNAL,
    MARK,
    NAME,
    PAGE,
    PROCESSES,
    PROGRESS,
    WHILE_RUNNING,
    Manifest,
)
from pytest_npudebug.report import html
from pytest_npudebug.store import masking, retention, run_dir, size_limit
from pytest_npudebug.store.run_dir import LIVE, RunDir
from pytest_npudebug.store.uploads import make_uploadable
from pytest_npudebug.system.debug_log import debug_log
from pytest_npudebug.system.unpatched import Path

#: Writing down what was dropped makes the manifest grow, so the limit can take several rounds.
_ROUNDS = 6


def close_run(
    manifest: Manifest, run: RunDir, options: Options, kinds: Mapping[str, Kind], notices: Notices
) -> Job:
    """Each step is taken even if an earlier one has failed. The manifest is changed in place.

    Returns the run as its page shows it.
    """
    job = Job([manifest])  # It reads the manifest only when it is asked, so after the masking.
    if not run.exists:
        return job
    guard = notices.guard
    masking.mask_manifest(manifest)
    run.claim()  # A controller may have written nothing so far.
    with guard("make the run fit for an upload"):
        make_uploadable(run.path, run.path, manifest.tests)
    with guard("write the manifest"):
        manifest.write()
        _remove_journals(manifest, run)
    with guard("tidy the run directory"):
        _remove_working_files(run)
    with guard("mask the secrets in the kept files"):
        _mask_files(run.path)
    with guard("write the report"):
        html.write_job(job, manifest.run / PAGE)
    if options.max_size:
        debug_log.detach()  # It must not grow once it has been counted.
        with guard("keep the run within its size"):
            _enforce_size(manifest, options.max_size, kinds, notices)
        job = Job([manifest])  # Its records may have changed.
    if options.keep_runs:
        with guard("prune old runs"):
            retention.prune_runs(run.path, manifest.started, options.keep_runs)
    run.release()
    return job


def tidy_late_files(run: RunDir, max_size: int | None, *, is_first: bool) -> None:
    """For the files that a process puts into its folder at exit, after the run was closed."""
    make_uploadable(run.own, run.path, [])
    masking.mask_files(run.own)
    if is_first and max_size:
        size_limit.drop_process_files(run.path, files.size_of(run.path) - max_size)


def tidy_killed_run(manifest: Manifest) -> None:
    """Do for the files of a run that was killed what `close_run` would have done before an upload.

    A run that is still going, or that has been copied from elsewhere, is left alone.
    """
    run = manifest.run.resolve()
    is_where_it_ran = manifest.origin == str(run) and (run / MARK).exists()
    if manifest.finished or not is_where_it_ran or run_dir.is_in_use(run):
        return
    make_uploadable(run, run, [])
    _mask_files(run)


def _remove_journals(manifest: Manifest, run: RunDir) -> None:
    for folder in manifest.process_dirs():
        for name in WHILE_RUNNING:
            (folder / name).unlink(missing_ok=True)
        a_runtime_may_still_write = folder.name == run.process and (folder / LIVE).exists()
        if not a_runtime_may_still_write:
            run_dir.prune_empty(folder)


def _remove_working_files(run: RunDir) -> None:
    run_dir.remove(run.shared)
    if not files.entries(run.path / PROCESSES):
        run_dir.remove(run.path / PROCESSES)


def _mask_files(run: Path) -> None:
    """Also for what belongs to no test, and for secrets that were learnt after a test had ended."""
    # These are masked field by field as they are written.
    records = {run / NAME, run / MARK}
    for folder in files.entries(run / PROCESSES):
        records.update(Path(folder.path) / name for name in (JOURNAL, ABOUT, CURRENT, PROGRESS))
    for path in run_dir.own_files(run):
        if path not in records:
            masking.mask_files(path)


def _enforce_size(
    manifest: Manifest, limit: int, kinds: Mapping[str, Kind], notices: Notices
) -> None:
    for _ in range(_ROUNDS):
        excess = files.size_of(manifest.run) - limit
        if excess <= 0:
            return
        room_to_grow = min(limit // 100, 4096)
        _drop(manifest, kinds, excess + room_to_grow)
        manifest.write()
        html.write(manifest)
    if files.size_of(manifest.run) > limit:
        _drop_page(manifest, notices)
    size = files.size_of(manifest.run)
    if size > limit:
        notices.warn(
            f"the run is {format_size(size)}, above --npu-max-size: "
            "that is its manifest and proving lines."
        )


def _drop(manifest: Manifest, kinds: Mapping[str, Kind], excess: int) -> None:
    dropped = size_limit.drop_process_files(manifest.run, excess)
    manifest.dropped |= dropped
    size_limit.drop_test_files(manifest.tests, kinds, excess - sum(dropped.values()))
    for record in manifest.tests:
        if record.path and record.dropped:
            run_dir.prune_empty(record.path)
            if not record.path.exists():
                record.dir = None
    make_uploadable(manifest.run, manifest.run, manifest.tests)  # A link may have lost its target.


def _drop_page(manifest: Manifest, notices: Notices) -> None:
    page = manifest.run / PAGE
    manifest.dropped[PAGE] = files.size_of(page)
    page.unlink()
    manifest.write()
    notices.warn(
        f"{PAGE} was dropped to keep the run within --npu-max-size. "
        "`npudebug report` makes it again from the manifest."
    )

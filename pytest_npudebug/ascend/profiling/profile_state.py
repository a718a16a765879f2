"""Whether a profile is complete, judged from its files alone.

torch_npu swallows its errors and writes `analyse.done` regardless, and msprof exports whatever it
is given.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pytest_npudebug.ascend.profiling import profile_folders as folders
from pytest_npudebug.ascend.profiling.profile_folders import EXPORT, named
from pytest_npudebug.ascend.profiling.profile_folders import OUTPUT as OUTPUT
from pytest_npudebug.ascend.profiling.profile_tables import read_kernels
from pytest_npudebug.core import files
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.system.unpatched import Path, os, shlex

#: The trace that lies beside the tables, from a framework and from msprof.
_FRAMEWORK_TRACE = r"trace_view\.json"
_MSPROF_TRACE = r"msprof_\d+\.json"
#: What torch_npu records on the host when it launches work, or makes a tensor on the card.
_LAUNCH = re.compile(rb"aclnn|Enqueue@|empty_tensor|Hccl")
_MOST_HOST_BYTES = 64 * files.MIB
_ANALYSE = "import sys; from {}.profiler.profiler import analyse; analyse(sys.argv[1])"


@dataclass(frozen=True)
class Completeness:
    """How far a profile has got."""

    state: Literal["complete", "unparsed", "incomplete"]
    #: What is wrong with an incomplete profile.
    missing: tuple[str, ...] = ()
    #: Finishes an unparsed profile.
    command: str | None = None


class ProfilerInfo(NamedTuple):
    """What `profiler_info*.json` in a framework's tree says."""

    rank: int | None = None
    level: str | None = None
    #: Whether the card's activity was asked for, and not only the host's.
    on_card: bool = True
    #: The package that has written the tree, and can parse it.
    framework: str = "torch_npu"


def completeness_of(path: Path) -> Completeness:
    """For a profile of any shape. A file that cannot be read makes it incomplete."""
    try:
        if path.is_dir():
            return _of_folder(path)
        if path.suffix.lower() in (".csv", ".db"):
            return _of_tables(path)
        return _complete_unless(_unclosed([path]))
    except FormatError as error:
        return _complete_unless([str(error).removeprefix(f"{path}{os.sep}")])


def left_card_alone(tree: Path) -> bool:
    """Whether a framework's tree has no kernels because none was launched.

    Otherwise the collection or the export has failed, which the user must be told.
    """
    try:
        if _has_kernels(tree):
            return False
        host_files = [*named(tree / OUTPUT, _FRAMEWORK_TRACE), *files.walk(tree / "FRAMEWORK", 0)]
        on_host = b"".join(files.read_limited(path, _MOST_HOST_BYTES) for path in host_files)
    except FormatError:
        return False
    if _LAUNCH.search(on_host) or named(tree / "FRAMEWORK", r"torch\.op_mark"):
        return False
    # A graph's replay leaves no mark on the host. So data from the card must have been exported.
    has_data = any(map(_has_device_data, named(tree, folders.RAW_TREE)))
    return not has_data or b'"CANN"' in on_host


def read_info(tree: Path) -> ProfilerInfo:
    """Raises `FormatError` if the file is absent or damaged."""
    paths = named(tree, folders.INFO)
    if not paths:
        raise FormatError(
            "there is no profiler_info.json: the profiler was never stopped, "
            "or its stop failed on a fault of the card"
        )
    document = files.read_json(paths[0])

    if _nested(document, "ms_version"):
        framework = "mindspore"
        stated_rank = _nested(document, "ms_profiler_info", "rank_id")
        stated_level = _nested(document, "profiler_parameters", "profiler_level")
        activities = _nested(document, "profiler_parameters", "activities")
    else:
        framework = "torch_npu"
        stated_rank = _nested(document, "rank_id")
        stated_level = _nested(document, "config", "experimental_config", "_profiler_level")
        activities = _nested(document, "config", "common_config", "activities")
    if tree.name.endswith("_ascend_ms"):
        framework = "mindspore"

    rank = None
    digits = re.search(r"\d{1,9}", f"{stated_rank} {paths[0].name}")
    if digits:
        rank = int(digits[0])
    level = None
    if stated_level:
        level = str(stated_level)
    is_host_only = isinstance(activities, list) and "NPU" not in str(activities)
    on_card = not is_host_only and level not in ("Level_none", "LevelNone")
    return ProfilerInfo(rank, level, on_card, framework)


def _nested(value: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _complete_unless(missing: list[str]) -> Completeness:
    if missing:
        return Completeness("incomplete", tuple(missing))
    return Completeness("complete")


def _unparsed(*command: str) -> Completeness:
    return Completeness("unparsed", command=shlex.join(command))


def _of_folder(path: Path) -> Completeness:
    if folders.is_framework_tree(path):
        return _of_framework_tree(path)
    has_tables = folders.is_table_folder(path) or folders.kernel_tables_in(path / OUTPUT)
    if has_tables and not folders.is_raw_tree(path):
        return _of_tables(path)
    return _of_raw_tree(path)


def _of_tables(path: Path) -> Completeness:
    missing = []
    if not _has_kernels(path):
        missing.append("there are no kernel rows")
    newest_trace = named(path, f"{_FRAMEWORK_TRACE}|{_MSPROF_TRACE}")[-1:]
    return _complete_unless(missing + _unclosed(newest_trace))


def _of_framework_tree(tree: Path) -> Completeness:
    info = read_info(tree)
    on_card = info.on_card
    raw_trees = named(tree, folders.RAW_TREE)
    missing: list[str] = []
    for raw_tree in raw_trees:
        missing.extend(_raw_problems(raw_tree))
    is_parsed = any(map(files.length_of, named(tree / OUTPUT, r".*\.(csv|json|db)")))
    if on_card:
        has_data = any(map(_has_device_data, raw_trees))
    else:
        has_data = bool(raw_trees or named(tree / "FRAMEWORK", ".+"))
    if has_data and not is_parsed and not missing:
        return _unparsed("python", "-c", _ANALYSE.format(info.framework), str(tree))

    missing.extend(_unclosed(named(tree / OUTPUT, _FRAMEWORK_TRACE)))
    if on_card and not _has_kernels(tree):
        why = "no kernel ran, or the export failed (it needs msprof on PATH; see logs/)"
        if raw_trees and not has_data:
            why = "there is no device_* data, so it must be collected again"
        missing.append(
            f"NPU activity was asked for, but there are no kernel rows (kernel_details.csv): {why}"
        )
    elif not is_parsed:
        missing.append("there is neither raw nor parsed data")
    return _complete_unless(missing)


def _of_raw_tree(tree: Path) -> Completeness:
    newest_trace = named(tree / EXPORT, _MSPROF_TRACE)[-1:]
    missing = [*_raw_problems(tree), *_unclosed(newest_trace)]
    if _has_kernels(tree):
        return _complete_unless(missing)
    if not _has_device_data(tree):
        missing.append("there is no device_* data and no kernel row, so it must be collected again")
    elif named(tree / EXPORT, r".*\.csv"):
        missing.append(
            "it was exported, but has no op_summary rows: no kernel ran, or the data is damaged"
        )
    elif not missing:
        return _unparsed("msprof", "--export=on", f"--output={tree}")
    return _complete_unless(missing)


def _has_kernels(path: Path) -> bool:
    """Every row is read, so that a damaged one raises now and not at a later question."""
    count = 0
    for table in folders.kernel_tables(path):
        count += sum(1 for _ in read_kernels(table))
    return count > 0


def _unclosed(traces: Iterable[Path]) -> list[str]:
    """A trace is written in two stages, the first without its closing bracket."""
    return [
        f"{trace.name} is not closed: parsing failed or is still running"
        for trace in traces
        if not _is_closed(trace)
    ]


def _is_closed(trace: Path) -> bool:
    head, tail = files.read_ends(trace)
    head = head.lstrip()
    tail = re.sub(rb"\s", b"", tail)
    if head.startswith(b"["):
        return tail.endswith((b"}]", b"[]"))
    return head.startswith(b"{") and tail.endswith(b"}")


def _raw_problems(tree: Path) -> Iterator[str]:
    """Collection has finished when each side has its end_info, and each file a fitting `.done`."""
    for side in named(tree, folders.SIDE):
        raw_files = [*files.walk(side, 0), *files.walk(side / "data", 0)]
        if raw_files and not named(side, r"end_info(\.\d+)?"):
            yield f"{side.name} has no end_info: the process was killed before collection stopped"
        for path in raw_files:
            if path.name.endswith((".done", ".complete")):
                continue
            stated = _stated_size(path)
            size = files.length_of(path)
            if stated is None:
                yield f"{path.relative_to(tree)} has no .done that gives its size"
            elif stated != size:
                yield f"{path.relative_to(tree)} has {size} of {stated} bytes"


def _stated_size(path: Path) -> int | None:
    done = path.with_name(f"{path.name}.done")
    if not done.is_file():
        return None
    head, _ = files.read_ends(done, 64)
    line = re.match(rb"filesize:\s*(\d{1,20})", head)
    if line is None:
        return None
    return int(line[1])


def _has_device_data(tree: Path) -> bool:
    for device in named(tree, folders.DEVICE):
        for path in files.walk(device / "data", 0):
            if files.length_of(path) and not path.name.endswith(".done"):
                return True
    return False

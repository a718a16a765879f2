"""Profiles: the raw `PROF_*` tree, its export, and torch_npu's `*_ascend_pt` tree around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from io import StringIO
from sqlite3 import connect

from pytest_npudebug.ascend.profiling.profile_folders import OUTPUT
from pytest_npudebug.ascend.profiling.profile_tables import KernelRun
from pytest_npudebug.sim import common
from pytest_npudebug.system import clock
from pytest_npudebug.system.unpatched import Path, csv, json, os

_SLICE = "device_{device}/data/stars_soc.data.{device}.slice_0"
#: msprof and torch_npu give the same columns different titles.
_OP_SUMMARY = (
    "Device_id",
    "Op Name",
    "OP Type",
    "Task Type",
    "Task Start Time(us)",
    "Task Duration(us)",
    "Task Wait Time(us)",
    "Block Num",
)
_KERNEL_DETAILS = (
    "Device_id",
    "Name",
    "Type",
    "Accelerator Core",
    "Start Time(us)",
    "Duration(us)",
    "Wait Time(us)",
    "Block Num",
)
#: The row of the card in a trace.
_HARDWARE_PID = 800
_SCHEMA = """
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE TASK (globalTaskId INTEGER, startNs INTEGER, endNs INTEGER);
CREATE TABLE COMPUTE_TASK_INFO (
    globalTaskId INTEGER, name INTEGER, opType INTEGER, taskType INTEGER
);
"""


def write_raw(parent: Path, kernels: Sequence[KernelRun], device: int) -> Path:
    """What CANN's profiler leaves, before anything has parsed it.

    The real slices are binary and undocumented. These hold JSON, which only `export` reads.
    """
    tree = parent / f"PROF_000001_{common.file_stamp()}_{os.getpid():08}SIMULATE"
    content = {
        "host/start_info": "{}",
        "host/end_info": "{}",
        f"device_{device}/start_info.{device}": "{}",
        f"device_{device}/end_info.{device}": "{}",
    }
    if kernels:
        content[_SLICE.format(device=device)] = json.dumps([vars(kernel) for kernel in kernels])
    for name, text in content.items():
        common.write(tree / name, text)
        common.write(tree / f"{name}.done", f"filesize:{len(text)}\n")
    return tree


def export(tree: Path, *, database: bool = False) -> None:
    """What `msprof` makes of a raw tree: a table, or a database."""
    for path in tree.glob(_SLICE.format(device="*")):
        kernels = [KernelRun(**fields) for fields in json.loads(path.read_text())]
        to_the_second = common.file_stamp()[:14]
        if database:
            _write_database(tree / f"msprof_{to_the_second}.db", kernels)
        else:
            device = int(path.suffixes[-2].removeprefix("."))
            table = tree / "mindstudio_profiler_output" / f"op_summary_{to_the_second}.csv"
            _write_table(table, _OP_SUMMARY, _kernel_rows(kernels, device))


def write_framework_tree(
    parent: Path,
    kernels: Sequence[KernelRun],
    device: int,
    config: dict[str, object],
    *,
    parse: bool,
) -> None:
    """What `torch_npu.profiler` leaves. `config` is its experimental config."""
    tree = parent / f"{os.uname().nodename}_{os.getpid()}_{common.file_stamp()}_ascend_pt"
    if config["_profiler_level"] == "Level0":  # It records neither type nor core.
        kernels = [KernelRun(kernel.name, None, None, kernel.duration_us) for kernel in kernels]
    activities = ["ProfilerActivity.CPU", "ProfilerActivity.NPU"]
    info: dict[str, object] = {
        "config": {"common_config": {"activities": activities}, "experimental_config": config}
    }
    suffix = ""
    if "RANK" in os.environ:
        suffix = f"_{os.environ['RANK']}"
        info["rank_id"] = int(os.environ["RANK"])
    common.write(tree / f"profiler_info{suffix}.json", json.dumps(info))
    common.write(tree / "FRAMEWORK" / "torch.op_range", "simulated")
    write_raw(tree, kernels, device)
    if not parse:
        return
    output = tree / OUTPUT
    common.write(output / "analyse.done", "")
    if config["_export_type"] == "db":
        _write_database(output / f"ascend_pytorch_profiler{suffix}.db", kernels)
        return
    _write_trace(output / "trace_view.json", kernels)
    if kernels:  # A table with no rows is never created.
        _write_table(output / "kernel_details.csv", _KERNEL_DETAILS, _kernel_rows(kernels, device))
        _write_steps(output / "step_trace_time.csv", kernels)


def _with_starts(kernels: Sequence[KernelRun]) -> Iterator[tuple[KernelRun, float]]:
    """Each kernel with its start in microseconds. They follow each other from now, with no gap."""
    start = clock.now() * 1e6
    for kernel in kernels:
        yield kernel, start
        start += kernel.duration_us


def _texts(kernel: KernelRun) -> list[str]:
    return [kernel.name, kernel.type or "N/A", kernel.core or "N/A"]


def _kernel_rows(kernels: Sequence[KernelRun], device: int) -> Iterator[list[object]]:
    for kernel, start in _with_starts(kernels):
        # The real tables have this tab too.
        yield [device, *_texts(kernel), f"{start:.3f}\t", kernel.duration_us, 0, 1]


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = StringIO()
    csv.writer(text).writerows([header, *rows])
    common.write(path, text.getvalue())


def _write_trace(path: Path, kernels: Sequence[KernelRun]) -> None:
    row = {"pid": _HARDWARE_PID, "tid": 0}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", **row, "args": {"name": "Ascend Hardware"}}
    ]
    stream = {"pid": _HARDWARE_PID, "tid": 2}
    for kernel, start in _with_starts(kernels):
        times = {"ts": f"{start:.3f}", "dur": kernel.duration_us}
        events.append({"ph": "X", "name": kernel.name, **stream, **times})
    common.write(path, json.dumps(events))


def _write_steps(path: Path, kernels: Sequence[KernelRun]) -> None:
    total = sum(kernel.duration_us for kernel in kernels)
    step = {
        "Step": "",
        "Computing": total,
        "Communication(Not Overlapped)": 0,
        "Overlapped": 0,
        "Communication": 0,
        "Free": 0,
        "Stage": total,
        "Bubble": 0,
        "Communication(Not Overlapped and Exclude Receive)": 0,
        "Preparing": 0,
    }
    _write_table(path, list(step), [list(step.values())])


def _write_database(path: Path, kernels: Sequence[KernelRun]) -> None:
    # The database holds each text once, and refers to it by a number.
    ids: dict[str, int] = {}
    tasks = []
    infos = []
    for task, (kernel, start) in enumerate(_with_starts(kernels)):
        start_ns = int(start) * 1000
        tasks.append((task, start_ns, start_ns + round(kernel.duration_us * 1000)))
        text_ids = [ids.setdefault(text, len(ids)) for text in _texts(kernel)]
        infos.append((task, *text_ids))
    with closing(connect(path)) as database, database:
        database.executescript(_SCHEMA)
        database.executemany("INSERT INTO STRING_IDS (value, id) VALUES (?, ?)", ids.items())
        database.executemany("INSERT INTO TASK VALUES (?, ?, ?)", tasks)
        database.executemany("INSERT INTO COMPUTE_TASK_INFO VALUES (?, ?, ?, ?)", infos)

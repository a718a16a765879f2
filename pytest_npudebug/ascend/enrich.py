"""What the run log, the dumps, the kernels and the graphs add to a faulting kernel's name."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from pytest_npudebug.ascend import locations
from pytest_npudebug.ascend.readers import plog, values_process
from pytest_npudebug.ascend.readers.dump import (
    ExceptionDump,
    ExceptionDumps,
    kernel_in,
    operator_in,
)
from pytest_npudebug.ascend.readers.graph import Graph, Graphs
from pytest_npudebug.ascend.readers.kernel import Kernel
from pytest_npudebug.ascend.rules import codes
from pytest_npudebug.core import files
from pytest_npudebug.core.causes import Cause, Diagnosis
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.core.hints import says_something
from pytest_npudebug.core.text import shorten
from pytest_npudebug.core.variables import Env
from pytest_npudebug.diagnosis.incidents import QUIET
from pytest_npudebug.diagnosis.scan import lines_holding
from pytest_npudebug.system import clock
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import Path, os, shlex

#: How far after a fault's line the dump library's lines are looked for.
_AFTERMATH_BYTES = 4 * files.MIB
_MOST_INFO_LINES = 500
_GRAPHS_SEARCHED = 20
#: Seconds after a fault within which the dump library's first line is in the log: 0.1 to start, and
#: 0.2 to be written.
_DUMP_STARTS = 0.5
_LOGGED_TENSOR = re.compile(r"(input|output):(\d+);shape:(\[[^\]]*\])")
#: What the dump library logs before it writes zeros in a tensor's place.
_UNREADABLE = "the address maybe invalid"
_FILLER = (
    "CANN could not read the memory of one of the kernel's arguments, so zeros in the dump may be "
    "filler. Suspect memory that was freed, or is on another card"
)
_LOGGED_DUMP = re.compile(r"dump exception to file, file: ?(.+)")


def enrich(diagnosis: Diagnosis, roots: Sequence[Path]) -> None:
    """Add to the diagnosis what the other files under `roots` say about its cause."""
    _add_vendor_advice(diagnosis)
    if not diagnosis.details.poisons or diagnosis.cause.category not in ("kernel_fault", "timeout"):
        return
    aftermath = _aftermath(diagnosis)
    dump = _find_dump(diagnosis, roots, aftermath)
    _add_operator(diagnosis, _operator_info(diagnosis, roots, aftermath), dump)
    _link_kernel(diagnosis, roots)
    _link_graph(diagnosis, roots)

    if dump is None or dump.problem is not None:
        return
    if any(_UNREADABLE in message for message in aftermath):
        diagnosis.details.values = _FILLER
    elif diagnosis.may_read_values:
        diagnosis.details.values = values_process.finding(dump.path, diagnosis.cause.operator)
    if _is_core_fault(diagnosis):
        diagnosis.details.command = _analysis_command(diagnosis.cause, dump, roots)


def awaits_dump(diagnosis: Diagnosis, env: Env, cwd: Path) -> bool:
    """Whether the fault's dump is still being written, or is about to be.

    The dump library logs as soon as it takes a fault up. If it stays silent, no dump is coming.
    """
    dump = diagnosis.details.files.get("dump")
    if dump:
        return ExceptionDump(dump).problem is not None
    if not _is_core_fault(diagnosis):
        return False
    dumping = [message for message in _aftermath(diagnosis) if "[Dump][Exception]" in message]
    if dumping:
        return not any("dump exception to file" in message for message in dumping)
    location = locations.EXCEPTION_DUMP.resolve(env, cwd)
    is_switched_on = location is not None and location.enabled
    # torch_npu may have switched dumps on through its acl.json, which no variable shows.
    may_dump = is_switched_on or "torch_npu" in sys.modules
    age = abs(clock.now() - (diagnosis.details.time or 0))
    return may_dump and age < _DUMP_STARTS


def _is_core_fault(diagnosis: Diagnosis) -> bool:
    """Whether a log shows an AI Core fault. Only those are dumped, or analysed by msaicerr."""
    cause = diagnosis.cause
    if cause.category != "kernel_fault" or not diagnosis.details.poisons or not cause.file:
        return False
    rule = cause.rule or ""
    is_aicpu = cause.code == "507018" or rule.startswith("ascend.aicpu")
    is_copy = cause.code == "507013" or rule.startswith("ascend.copy")
    return not is_aicpu and not is_copy


def _add_vendor_advice(diagnosis: Diagnosis) -> None:
    """Add the installed CANN's solution for the code, unless the message has already given it."""
    code = diagnosis.cause.code or ""
    suggestion = codes.installed_entry(code).get("suggestion")
    if not isinstance(suggestion, dict) or diagnosis.cause.rule != f"ascend.{code}":
        return
    solution = suggestion.get("Solution")
    if not isinstance(solution, str) or not says_something(solution):
        return
    details = diagnosis.details
    one_line = " ".join(solution.split())
    if one_line[:80] not in details.advice:
        details.advice = f"{details.advice} CANN suggests: {shorten(one_line, 400)}".lstrip()


def _files_named(roots: Sequence[Path], named: Callable[[str], object]) -> Iterator[Path]:
    for root in roots:
        yield from files.walk(root, named=named)


def _messages_about(diagnosis: Diagnosis, lines: Iterable[str]) -> Iterator[str]:
    """The messages of those plog lines that the faulting process wrote soon after the fault."""
    start = diagnosis.details.time or 0
    for line in lines:
        record = plog.FORMAT.parse(line, 0)
        if record is None or record.time is None or record.pid != diagnosis.cause.pid:
            continue
        if 0 <= record.time.timestamp() - start < QUIET:
            yield record.message


def _aftermath(diagnosis: Diagnosis) -> list[str]:
    """What the dump library wrote after the fault, in the same log."""
    if not diagnosis.cause.file:
        return []
    data = b""
    with (
        ignoring(FormatError, OSError, doing="read on in a fault's log"),
        files.open_regular(diagnosis.cause.file) as file,
    ):
        file.seek(diagnosis.offset)
        data = file.read(_AFTERMATH_BYTES)
    wanted = [line for line in data.splitlines() if b"[Dump]" in line or b"[AIC_INFO]" in line]
    return list(_messages_about(diagnosis, (line.decode(errors="replace") for line in wanted)))


def _operator_info(diagnosis: Diagnosis, roots: Sequence[Path], aftermath: list[str]) -> str:
    """The `[AIC_INFO]` lines about the first operator that faulted. Only an L1 dump writes them."""
    messages = aftermath
    if not any("node_type:" in message for message in messages):
        in_run_logs = _messages_about(diagnosis, _info_in_run_logs(diagnosis.cause, roots))
        messages = list(islice(in_run_logs, _MOST_INFO_LINES))
    operators = "\n".join(messages).split("node_name:")[1:]
    return next(iter(operators), "")


def _info_in_run_logs(cause: Cause, roots: Sequence[Path]) -> Iterator[str]:
    """CANN writes those lines to the process's `run/plog`; the fault is in its `debug/plog`."""
    owner = plog.FORMAT.owner(Path(cause.file or "").name)
    pids = {cause.pid, owner} - {None}
    for path in _files_named(roots, lambda name: plog.FORMAT.owner(name) in pids):
        if path.parts[-3:-1] == ("run", "plog"):
            yield from lines_holding(path, b"[AIC_INFO]")


def _find_dump(
    diagnosis: Diagnosis, roots: Sequence[Path], aftermath: list[str]
) -> ExceptionDump | None:
    """The dump that the log names, or else one from the time of the fault."""
    dumps: list[ExceptionDump] = []
    for root in roots:
        dumps.extend(iter(ExceptionDumps(root)))

    logged = _LOGGED_DUMP.search("\n".join(aftermath))
    if logged:
        path = logged[1].strip()
        for dump in dumps:  # It may have been moved since.
            if dump.name == os.path.basename(path):
                return dump
        if os.path.isabs(path) and os.path.isfile(path):
            return ExceptionDump(path)

    start = diagnosis.details.time or 0
    timely = [dump for dump in dumps if -1 <= dump.time - start < 60]
    # A dump's folder counts the visible cards from 0, so under a lease it differs from the log's.
    on_that_card = [dump for dump in timely if dump.device == diagnosis.cause.device]
    return next(iter(on_that_card or timely), None)


def _add_operator(diagnosis: Diagnosis, info: str, dump: ExceptionDump | None) -> None:
    """The operator, its binary and its tensors, from the log's `info` and from the dump."""
    cause = diagnosis.cause
    details = diagnosis.details
    operator = cause.operator or operator_in(info)
    binary = kernel_in(info)
    # The log's dtypes are wrong in some releases, so only a dump's are used.
    details.tensors = [
        f"{role} {index}: {shape}" for role, index, shape in _LOGGED_TENSOR.findall(info)
    ]
    if dump:
        details.files["dump"] = str(dump.path)
        with ignoring(FormatError, doing="read a dump's header"):
            tensors = dump.inputs + dump.outputs
            operator = operator or dump.operator
            binary = binary or dump.kernel
            if tensors:
                details.tensors = [str(tensor) for tensor in tensors]

    if cause.binary or binary == cause.kernel:
        binary = cause.binary
    operator = operator or _operator_by_name(cause.kernel or "", binary)
    diagnosis.cause = replace(cause, binary=binary, operator=operator)


def _operator_by_name(kernel: str, binary: str | None) -> str | None:
    """`te_gatherv2_<hash>` gives the type in lower case. The kernel often has its real spelling."""
    compiled = re.match(r"te_(?!fused_op)(\w+?)_[0-9a-f]{8}", binary or kernel)
    if compiled is None:
        return None
    spelt = re.search(compiled[1], kernel, re.IGNORECASE)
    if spelt is None:
        return compiled[1]
    return spelt[0]


def _link_kernel(diagnosis: Diagnosis, roots: Sequence[Path]) -> None:
    """Name the kernel's descriptor and binary, if they were kept."""
    names = [name for name in (diagnosis.cause.binary, diagnosis.cause.kernel) if name]

    def is_its_descriptor(file_name: str) -> bool:
        if not file_name.endswith(".json"):
            return False
        stem = file_name.removesuffix(".json")
        return any(name == stem or name.startswith(f"{stem}_") for name in names)

    for path in _files_named(roots, is_its_descriptor):
        with ignoring(FormatError, doing="read a kernel's descriptor"):
            binary = Kernel.read(path).binary
            diagnosis.details.files["kernel descriptor"] = str(path)
            if binary.is_file():
                diagnosis.details.files["kernel binary"] = str(binary)
                return


def _link_graph(diagnosis: Diagnosis, roots: Sequence[Path]) -> None:
    """Name the kernel's node in a dumped graph, which also gives the operator's exact type."""
    cause = diagnosis.cause
    names = {cause.binary, cause.kernel} - {None}
    if not names:
        return
    for graph in islice(_built_graphs(roots), _GRAPHS_SEARCHED):
        with ignoring(FormatError, doing="read a graph's nodes"):
            for node in graph.nodes:
                if node.kernel in names or node.name in names:
                    diagnosis.details.files["graph"] = str(graph.path)
                    diagnosis.details.node = node.name
                    diagnosis.cause = replace(cause, operator=node.type)
                    return


def _built_graphs(roots: Sequence[Path]) -> Iterator[Graph]:
    """The whole dumps of the last phase, by which the nodes have their kernels."""
    for path in _files_named(roots, re.compile(r"ge_proto_.*_Build\.txt").fullmatch):
        for artifact in Graphs.find(path, 0, 0):
            if artifact.problem is None:
                yield Graph(artifact.path)


def _analysis_command(cause: Cause, dump: ExceptionDump, roots: Sequence[Path]) -> str | None:
    """Huawei's msaicerr takes one tree, which must hold both the log and the dump."""
    log = Path(cause.file or "")
    for root in roots:
        if log.is_relative_to(root) and dump.path.is_relative_to(root):
            return _msaicerr(str(Path(root).absolute()), cause.device or 0)
    return None


def _msaicerr(tree: str, device: int) -> str:
    """It must start outside the tree, writes its report there, and runs kernels on card `-dev`."""
    steps = []
    place = shlex.quote(tree)
    if not re.fullmatch(r"[A-Za-z0-9._/-]+", tree):
        # It refuses spaces and brackets, and finds nothing under a comma or a name beyond ASCII.
        steps += ["tree=$(mktemp -d)", f'cp -r {place}/. "$tree"']
        place = '"$tree"'
    script = '"$ASCEND_HOME_PATH/tools/msaicerr/msaicerr.py"'
    steps += [
        'cd "$(mktemp -d)"',
        f'env -u ASCEND_RT_VISIBLE_DEVICES python3 {script} -p {place} -out "$PWD" -dev {device}',
    ]
    return " && ".join(steps)

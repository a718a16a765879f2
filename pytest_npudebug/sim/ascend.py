"""A simulated Ascend runtime.

Importing this reads the log and dump variables. Its first use reads the others.
"""

from __future__ import annotations

import atexit
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from pytest_npudebug.ascend import torch_variables
from pytest_npudebug.ascend.acl import AclConfig
from pytest_npudebug.ascend.acl_in_use import acl_section
from pytest_npudebug.ascend.acl_sections import EXCEPTION_SCENES, SCENES
from pytest_npudebug.ascend.profiling.profile_tables import KernelRun
from pytest_npudebug.core.files import StrPath, why_unusable
from pytest_npudebug.sim import common, dump_writer, profile_writer
from pytest_npudebug.sim.compiler import Compiler
from pytest_npudebug.sim.dump_writer import TensorSpec
from pytest_npudebug.sim.plog_writer import PlogWriter
from pytest_npudebug.sim.torch_profiler import TorchProfiler
from pytest_npudebug.system import environ
from pytest_npudebug.system.unpatched import Path, hashlib, json, os

__all__ = ["acl_init", "flush", "gather", "launch", "log", "run_graph", "synchronize"]

_CUBE_OPS = ("MatMul", "MatMulV2", "BatchMatMul", "Conv2D")
#: The dump scenes that give an L0 dump, which names no operator. The others give L1.
_LEVEL_0_SCENES = ("aic_err_brief_dump", "aic_err_detail_dump", "lite_exception")
#: What `aclInit` returns for a fault in each section of its file, where that is not 100000.
_INIT_ERRORS = {"dump": 100009, "defaultDevice": 500001, "StackSize": 500001}


class _CardState(enum.Enum):
    """How far the simulated card has come."""

    NOT_STARTED = enum.auto()
    RUNNING = enum.auto()
    #: A kernel has faulted, and no call has been told yet.
    FAULTED = enum.auto()
    #: The fault has been raised. Every further call fails.
    BROKEN = enum.auto()


class _KernelFault(NamedTuple):
    """What the simulator needs to log and to dump a fault."""

    op_type: str
    reason: str
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    #: The content of inputs, by their position.
    values: dict[int, bytes]

    @property
    def kernel(self) -> str:
        return f"{self.op_type}_{hashlib.md5(self.op_type.encode()).hexdigest()}_high_performance"


class _Runtime:
    """The state of CANN in this process. The module makes one, and its functions drive it."""

    def __init__(self) -> None:
        #: The environment at the import.
        self._env = environ.current()
        self._pid = os.getpid()
        self._device = 0
        self._compiler: Compiler | None = None
        self._acl: AclConfig | None = None
        self.state = _CardState.NOT_STARTED
        self.is_blocking = False
        self.plog = PlogWriter(self._env)
        #: Every kernel that has run. A kernel's task id is its place here, counted from 1.
        self.history: list[KernelRun] = []

    def init(self, config: AclConfig) -> None:
        if self._acl is not None:
            raise RuntimeError("aclInit failed with 100002: it acts once in a process")
        self._acl = config

    def boot(self) -> int:
        """Start the card if that is still to do, and return its number."""
        if self.state is _CardState.NOT_STARTED:
            self.state = _CardState.RUNNING
            self._device = _number_in("ASCEND_RT_VISIBLE_DEVICES")
            self.is_blocking = _number_in("ASCEND_LAUNCH_BLOCKING") != 0
            self.plog.log("INFO", "RUNTIME", f"SetDevice:device_id={self._device}", "run")
        return self._device

    def enter(self, operator: str) -> None:
        """Every call starts here. An earlier fault surfaces now, under this operator's name."""
        __tracebackhide__ = True
        self.boot()
        if self.state is _CardState.RUNNING:
            return
        if self.state is _CardState.BROKEN:
            self._error("rtMalloc:ErrCode=507899, desc=[driver error:internal error]")
            raise RuntimeError(f"{operator} failed, error code is 507899")
        self.state = _CardState.BROKEN
        self._error("rtStreamSynchronize:ErrCode=507035, desc=[vector core exception]")
        self._error("rtStreamSynchronize execution failed, reason=vector core exception")
        if self.is_blocking:
            raise RuntimeError("AclrtSynchronizeStreamWithTimeout(stream), error code is 507035")
        raise RuntimeError(
            f"an inner error was reported, and the current working operator name is {operator}"
        )

    def run(self, op_type: str, duration_us: float | None = None, core: str | None = None) -> None:
        if op_type in _CUBE_OPS:
            usual_core = "AI_CORE"
            usual_duration = 40.0
        else:
            usual_core = "AI_VECTOR_CORE"
            usual_duration = 5.0
        if duration_us is None:
            duration_us = usual_duration
        name = f"aclnn{op_type}_{op_type}"
        self.history.append(KernelRun(name, op_type, core or usual_core, duration_us))
        task = len(self.history)
        self.plog.log("INFO", "RUNTIME", f"KernelLaunch:op_type={op_type}, task_id={task}")

    def compile(self, op_types: Sequence[str]) -> list[str]:
        """Build a graph, and give the operators that are left to run."""
        if self._compiler is None:
            self._compiler = Compiler(os.environ, self._device)
        return self._compiler.build(op_types, data_dump="dump_list" in self._acl_dump_section())

    def fault(self, fault: _KernelFault) -> None:
        """The last kernel faults. The card logs and dumps at once; the host learns of it later."""
        self.state = _CardState.FAULTED
        where = f"device_id={self._device}, stream_id=2, task_id={len(self.history)}"
        self._error(f"ProcLogicCqReport:Task run failed, {where}, errType=0x1(task exception)")
        self._error(
            f"ProcessStarsCoreErrorInfo:The extend info: errorStr: {fault.reason}. "
            "fixp_error0 info: 0"
        )
        self._error(
            "PreCheckTaskErr:Kernel task happen error, retCode=0x31, [vector core exception]."
        )
        self._error(
            f"PrintErrorInfo:Aicore kernel execute failed, {where}, "
            f"fault kernel_name={fault.kernel}, program id=0"
        )
        scene, root = self._dump_setting()
        if scene:
            # The last folder is the card's place among the visible ones, not its number.
            self._dump(fault, scene, root / "extra-info/data-dump/0")

    def _dump_setting(self) -> tuple[str | None, Path]:
        """The scene of an exception dump, or None; and the directory that it goes under.

        This follows CANN's dump library, not the plugin's ladder, so that each tests the other.
        """
        cwd = Path.cwd()  # That of the moment of the fault.
        root = self._usable("ASCEND_DUMP_PATH") or self._usable("ASCEND_WORK_PATH")
        if self._env.get("ASCEND_DUMP_SCENE") in SCENES:
            return self._env["ASCEND_DUMP_SCENE"], root or cwd
        collect_path = self._usable("NPU_COLLECT_PATH")
        if collect_path:
            return "aic_err_norm_dump", collect_path
        section = self._acl_dump_section()
        if section.get("dump_scene") not in EXCEPTION_SCENES:
            return None, cwd
        # Nothing checks dump_path. If it is no good, the dump is lost.
        return section["dump_scene"], root or cwd / section.get("dump_path", "")

    def _usable(self, variable: str) -> Path | None:
        value = self._env.get(variable)
        if not value or why_unusable(Path.cwd() / value):
            return None
        return Path.cwd() / value

    def _dump(self, fault: _KernelFault, scene: str, folder: Path) -> None:
        task = len(self.history)
        node = None
        info = []
        if scene in _LEVEL_0_SCENES:
            path = folder / f"exception_info.2.{task}.{common.file_stamp()}"
        else:
            node = fault.op_type.lower()
            path = folder / f"{fault.op_type}.{node}.{task}.{common.file_stamp()}"
            info = [
                f"[AIC_INFO] node_name:{node}, node_type:{fault.op_type}, "
                f"stream_id:2, task_id:{task}",
                f"[AIC_INFO] dev_func:{fault.kernel}",
            ]
        for line in info:
            self.plog.log("INFO", "IDEDD", line, "run")
        common.write(folder / f"{fault.kernel}_host.o", b"\x7fELF simulated")
        dump = dump_writer.encode(fault.inputs, fault.outputs, node, "\n".join(info), fault.values)
        common.write(path, dump)
        self.plog.log("ERROR", "IDEDD", f"[Dump][Exception] dump exception to file, file: {path}")

    def finalize(self) -> None:
        """What CANN does at the exit."""
        is_fork = os.getpid() != self._pid
        if self._compiler and not is_fork:
            self._compiler.finalize()
        folder = self._profile_folder()
        if folder:
            profile_writer.write_raw(folder, self.history, self._device)
        self.plog.flush()

    def _profile_folder(self) -> Path | None:
        """Where msprof or acl.json wants a profile of the whole process, if either does."""
        from_msprof = self._env.get("PROFILER_SAMPLECONFIG")
        if from_msprof and self.history:
            return Path(json.loads(from_msprof)["result_dir"])
        if self._acl and self._acl.profiler.get("switch") == "on":
            # Beside the real executable would be in the interpreter's own directory.
            executable = Path.cwd() / "simulated"
            return self._acl.output_dir(self._env, Path.cwd(), executable)
        return None

    def _acl_dump_section(self) -> Any:
        """That of the program's own acl.json, or else of the one that torch_npu would pass."""
        if self._acl is None:
            return acl_section(self._env, Path.cwd(), "dump")
        return self._acl.sections.get("dump", {})

    def _error(self, message: str) -> None:
        self.plog.log("ERROR", "RUNTIME", message)


def _number_in(variable: str) -> int:
    return torch_variables.number(os.environ.get(variable)) or 0


_runtime = _Runtime()
atexit.register(_runtime.finalize)
#: What the plugin drives in place of `torch_npu.profiler`.
profiler = TorchProfiler(_runtime.history, _runtime.boot)


def has_booted() -> bool:
    """For the plugin: whether the variables of the first use have been read."""
    return _runtime.state is not _CardState.NOT_STARTED


def acl_init(path: StrPath) -> None:
    """Like `aclInit`: the first file counts, and a profile that it asks for is written at exit."""
    config = AclConfig.read(path)
    for problem in config.problems():
        if problem.severity == "error":
            section = str(problem.key).partition(".")[0]
            code = _INIT_ERRORS.get(section, 100000)
            raise RuntimeError(f"aclInit failed with {code}: {problem.message}")
    _runtime.init(config)


def launch(op_type: str, *, duration_us: float | None = None, core: str | None = None) -> None:
    """Run one prebuilt operator, as an aclnn call does: no graph and no kernel file."""
    __tracebackhide__ = True
    _runtime.enter(f"aclnn{op_type}")
    _runtime.run(op_type, duration_us, core)


def gather(rows: int, indices: Sequence[int]) -> None:
    """Pick rows of a table. An index out of range faults on the card.

    Only the next call raises, unless ASCEND_LAUNCH_BLOCKING=1.
    """
    __tracebackhide__ = True
    launch("GatherV2")
    if all(0 <= index < rows for index in indices):
        return
    as_int64 = b"".join((int(index) % 2**64).to_bytes(8, "little") for index in indices)
    fault = _KernelFault(
        "GatherV2",
        "The MTE instruction read an address out of range",
        inputs=[("float16", [rows, 64]), ("int64", [len(indices)])],
        outputs=[("float16", [len(indices), 64])],
        values={1: as_int64},
    )
    _runtime.fault(fault)
    if _runtime.is_blocking:
        synchronize()


def run_graph(*op_types: str) -> None:
    """Compile a chain of operators online, and run it.

    A Mul followed by an Add is fused into FusedMulAdd.
    """
    __tracebackhide__ = True
    _runtime.enter("aclmdlExecute")
    for op_type in _runtime.compile(op_types):
        _runtime.run(op_type)


def synchronize() -> None:
    """Wait for the card, which raises an earlier kernel's fault."""
    __tracebackhide__ = True
    _runtime.enter("aclrtSynchronizeStream")


def log(message: str, level: str = "error", module: str = "APP") -> None:
    """Write a line to the debug plog, if the log level lets it through."""
    _runtime.plog.log(level.upper(), module, message)


def flush() -> None:
    """Like `DlogFlush`."""
    _runtime.plog.flush()

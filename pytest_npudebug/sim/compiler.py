"""The graph engine and the kernel compiler.

They take a chain of operators through every phase of a build, and into kernel files.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pytest_npudebug.ascend import locations, phases
from pytest_npudebug.ascend.readers.kernel import FUSED_COMMUNICATION
from pytest_npudebug.core import files
from pytest_npudebug.core.variables import Env
from pytest_npudebug.sim import common
from pytest_npudebug.system import environ
from pytest_npudebug.system.unpatched import Path, hashlib, json, os, shutil

#: The one fusion pass: its name, what it replaces, by what, and the first phase that shows it.
FUSION_PASS = "MulAddFusionPass"
_FUSED_FROM = ["Mul", "Add"]
_FUSED_TO = "FusedMulAdd"
_FUSION_PHASE = "OptimizeOriginalGraph_FeGraphFusionAfter"
#: A name with a placeholder is that of a user's own pass, and there is none here.
_PHASES = [phase for phase in phases.PHASES if "{" not in phase]
_NEVER_COMPILED = {op_type.lower() for op_type in FUSED_COMMUNICATION}
_SOC = "Ascend910B1"

_PROTO_TENSOR = """\
      dtype: DT_FLOAT16
      shape {
        dim: 8
      }
      layout: "ND"
"""
_PROTO_KERNEL = """\
    attr {{
      key: "_kernelname"
      value {{
        s: "{kernel}__kernel0"
      }}
    }}
"""
_PROTO_NODE = """\
  op {{
    name: "{node.name}"
    type: "{node.op_type}"
    input: "{node.input}"
{kernel}\
    input_desc {{
{tensor}\
    }}
    output_desc {{
{tensor}\
    }}
  }}
"""
_ONNX_NODE = """\
  node {{
    input: "{node.input}"
    output: "{node.name}:0"
    name: "{node.name}"
    op_type: "ge:{node.op_type}"
  }}
"""


class _ChainNode(NamedTuple):
    """One operator of a simulated graph."""

    name: str
    op_type: str
    input: str


def kernel_name(op_type: str) -> str:
    return f"te_{op_type.lower()}_{hashlib.sha256(op_type.encode()).hexdigest()}"


def _fuse(ops: Sequence[str]) -> list[str]:
    fused: list[str] = []
    for op in ops:
        fused.append(op)
        if fused[-2:] == _FUSED_FROM:
            fused[-2:] = [_FUSED_TO]
    return fused


def _nodes(ops: Sequence[str]) -> list[_ChainNode]:
    """The chain between its input and its output. Each node reads from the one before it."""
    nodes = []
    source = ""
    for index, op in enumerate(("Data", *ops, "NetOutput")):
        name = f"{op.lower()}_{index}"
        nodes.append(_ChainNode(name, op, source))
        source = f"{name}:0"
    return nodes


def _proto(ops: Sequence[str], compiled: bool) -> str:
    text = 'graph {\n  name: "simulated"\n'
    for node in _nodes(ops):
        kernel = ""
        if compiled and node.op_type in ops:
            kernel = _PROTO_KERNEL.format(kernel=kernel_name(node.op_type))
        text += _PROTO_NODE.format(node=node, kernel=kernel, tensor=_PROTO_TENSOR)
    return text + "}\n"


def _onnx(ops: Sequence[str], compiled: bool) -> str:
    nodes = "".join(_ONNX_NODE.format(node=node) for node in _nodes(ops))
    return f'ir_version: 6\nproducer_name: "GE"\ngraph {{\n{nodes}  name: "simulated"\n}}\n'


def _readable(ops: Sequence[str], compiled: bool) -> str:
    *nodes, _output = _nodes(ops)
    text = 'graph("simulated"):\n'
    for node in nodes:
        text += f"  %{node.name} : [#users=1] = Node[type={node.op_type}] ()\n"
    return f"{text}\n  return (%{nodes[-1].name})\n"


#: For each value of DUMP_GRAPH_FORMAT: how its files' names begin and end, and what writes one.
_FORMATS = {
    "ge_proto": ("ge_proto", "txt", _proto),
    "onnx": ("ge_onnx", "pbtxt", _onnx),
    "readable": ("ge_readable", "txt", _readable),
}


class Compiler:
    """The simulated runtime makes one at its first graph, which is when it reads its variables."""

    def __init__(self, env: Env, device: int) -> None:
        self._env = environ.copy(env)
        self._device = device
        #: This process's folder among the compiler's work files, and its kernels in there.
        self._own_dir = locations.compiler_work_dir(env, Path.cwd()) / f"kernel_meta_{os.getpid()}"
        self._work = self._own_dir / "kernel_meta"
        #: Kernels go either to a cache at once, or to the collect path at the exit.
        self._cache: Path | None = None
        self._collected: Path | None = None
        location = locations.KERNEL.resolve(env, Path.cwd())
        destination = common.destination(locations.KERNEL, env)
        if location and destination:
            if location.at_exit:
                self._collected = destination / str(device)
            else:
                self._cache = destination / _SOC
        #: The first dump fixes it.
        self._graph_dir: Path | None = None
        #: How many files have been dumped in each format.
        self._dumped = Counter[str]()
        #: For each graph so far, how often the fusion pass took effect.
        self._fusions: list[int] = []

    def build(self, ops: Sequence[str], *, data_dump: bool) -> list[str]:
        """Dump the phases and compile the kernels. Gives the operators that are left to run."""
        current = list(ops)
        compiled = False
        for phase in _PHASES:
            if phase == _FUSION_PHASE:
                current = _fuse(current)
            if phase == "Build":
                compiled = True
            for format_name in phases.formats_dumped(os.environ, phase, data_dump=data_dump):
                self._dump(format_name, phase, current, compiled)
        self._fusions.append(len(ops) - len(current))
        for op in current:
            if op.lower() not in _NEVER_COMPILED:
                self._compile(kernel_name(op))
        return current

    def _dump(self, format_name: str, phase: str, ops: Sequence[str], compiled: bool) -> None:
        if self._graph_dir is None:
            self._graph_dir = self._choose_graph_dir()
        prefix, suffix, render = _FORMATS[format_name]
        graph_id = len(self._fusions)
        name = f"{prefix}_{self._dumped[format_name]:08}_graph_{graph_id}_{phase}.{suffix}"
        common.write(self._graph_dir / name, render(ops, compiled))
        self._dumped[format_name] += 1

    def _choose_graph_dir(self) -> Path:
        location = locations.GRAPH.resolve(os.environ, Path.cwd())
        assert location is not None  # The ladder has a default.
        if location.rule == "NPU_COLLECT_PATH":
            return location.dir / f"{os.getpid()}_{self._device}"
        if location.rule == "DUMP_GRAPH_PATH":
            return location.dir / f"pid_{os.getpid()}_deviceid_{self._device}"
        return location.dir

    def _compile(self, name: str) -> None:
        if self._cache and (self._cache / f"{name}.json").exists():
            return
        _write_kernel(self._work, name)
        if self._cache:
            _write_kernel(self._cache, name)
            common.write(self._cache / f"{name}.lock", "")

    def finalize(self) -> None:
        """Only now do collected kernels and the fusion statistics appear."""
        if self._collected:
            for path in files.walk(self._work, 0):
                common.write(self._collected / path.name, path.read_bytes())
        elif self._env.get("ASCEND_OP_COMPILE_SAVE_KERNEL_META") != "1":
            self._remove_work_files()
        self._write_fusion_result()

    def _remove_work_files(self) -> None:
        shutil.rmtree(self._own_dir, ignore_errors=True)
        shared = self._own_dir.parent
        if shared.is_dir() and not files.entries(shared):
            shared.rmdir()

    def _write_fusion_result(self) -> None:
        result = {}
        for graph_id, times in enumerate(self._fusions):
            if times:
                counts = {"effect_times": str(times), "match_times": str(times)}
                passes = {"graph_fusion": {FUSION_PASS: counts}}
                result[f"session_and_graph_id_0_{graph_id}"] = passes
        work_path = self._env.get("ASCEND_WORK_PATH")
        if work_path:
            folder = Path(work_path, "FE", str(os.getpid()))
            common.write(folder / "fusion_result.json", json.dumps(result))
        elif result:
            common.write(Path("fusion_result.json"), json.dumps(result))


def _write_kernel(folder: Path, name: str) -> None:
    binary = b"\x7fELF simulated " + name.encode()
    descriptor = {
        "binFileName": name,
        "binFileSuffix": ".o",
        "blockDim": 1,
        "coreType": "AiCore",
        "kernelName": f"{name}__kernel0",
        "sha256": hashlib.sha256(binary).hexdigest(),
    }
    common.write(folder / f"{name}.o", binary)
    common.write(folder / f"{name}.json", json.dumps(descriptor, indent=4))

"""Each parser with a sound input, for the property tests and for `fuzz.py`."""

import json
from pathlib import Path

from pytest_npudebug.ascend import (
    ExceptionDump,
    Fusions,
    Graph,
    Kernel,
    Plogs,
    Profile,
    acl,
    debug_config,
)
from pytest_npudebug.ascend.profiling import profile
from pytest_npudebug.ascend.readers import values
from pytest_npudebug.core.backend import Backends
from pytest_npudebug.core.locations.layout import read_layout
from pytest_npudebug.diagnosis.diagnose import diagnose
from pytest_npudebug.gaudi import HabanaGraphs, HabanaLogs, Metrics, Recipes, metrics
from pytest_npudebug.records.jobs import Job
from pytest_npudebug.records.manifest import Manifest
from pytest_npudebug.report import html, markdown, terminal
from pytest_npudebug.sim import compiler, dump_writer

from support import KERNEL_TABLE, fault_lines, plog_line

BACKENDS = Backends()


def read_logs(path):
    return list(Plogs(path)), list(HabanaLogs(path)), diagnose(BACKENDS, [path])


def read_graph(path):
    graph = Graph(path)
    return graph.op_types, graph.nodes


def read_dump(path):
    dump = ExceptionDump(path)
    facts = dump.problem, dump.time, dump.operator, list(map(str, dump.tensors))
    return facts, values.finding(path, None), [array.statistics() for array in values.arrays(dump)]


def read_run(path):
    manifest = Manifest.read(path.parent)
    sightings = [record.sightings("kernel") for record in manifest.tests]
    job = Job([manifest])
    return (
        html.render(job, path.parent),
        markdown.render(job),
        terminal.closing(job),
        sightings,
    )


def read_variables(path):
    env = {}
    for line in path.read_text(errors="replace").replace("\0", "").splitlines():
        name, _, value = line.partition("=")
        env[name] = value
    places = [kind.ladder.resolve(env, path.parent) for kind in BACKENDS.kinds.values()]
    return BACKENDS.problems(env, path.parent), places


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return content.encode()


_PLOG = "".join(
    [plog_line("report error module_type=3, module_name=EE1001"), plog_line("why"), *fault_lines(5)]
)
_METRIC = {
    "metric_name": "cpu_fallback",
    "triggered_by": "user",
    "generated_on": "2026-03-04T12:00:00",
}
_STATISTICS = {"TotalNumber": 1, "FallbackOps": {"aten::a": 1}}
_FUSION = {
    "session_and_graph_id_0_1": {
        "graph_fusion": {"Pass": {"match_times": "1", "effect_times": "1"}}
    }
}
_PROFILER = {
    "switch": "on",
    "output": "o",
    "storage_limit": "200MB",
    "aic_metrics": "Custom:0x1,2",
    "dvpp_freq": 5,
}
_VARIABLES = """DUMP_GE_GRAPH=2 DUMP_GRAPH_LEVEL=Build|PreRunBegin ASCEND_RT_VISIBLE_DEVICES=0,1 ASCEND_WORK_PATH=w
    PT_HPU_RECIPE_CACHE_CONFIG=c,true,010 PT_FORCED_TRACING_MASK=0x84 LOG_LEVEL_ALL=3 PT_HPU_METRICS_FILE=./m.json"""

#: By file name: a sound content, and what reads the file. Each may raise `NpuDebugError` and nothing else.
PARSERS = {
    "plog-7_1.log": (_PLOG, read_logs),
    "pytorch_log.txt": (
        "[2026-03-04 12:00:00.000001][PT_BRIDGE ][error][rank:1][pid:A][tid:B] synStatus=8\n",
        read_logs,
    ),
    "console": (
        _PLOG + "EL0004: [PID: 5] 2026-03-04-12:00:01.000.000 x",
        lambda path: diagnose(BACKENDS, [], console=path.read_text(errors="replace").splitlines()),
    ),
    "GatherV2.n.1.20260304120000000": (
        dump_writer.encode(
            [("float16", [2, 3]), ("int32", [2, 1]), ("int64", [1])],
            [("float16", [1])],
            "n",
            "dev_func:k",
        ),
        read_dump,
    ),
    "ge_proto_00000000_Build.txt": (compiler._proto(["Add"], True), read_graph),
    "ge_onnx_00000000_graph_0_Build.pbtxt": (compiler._onnx(["Add"], True), read_graph),
    "te_a.json": (
        '{"binFileName": "te_a", "binFileSuffix": ".o", "sha256": "0", "blockDim": 1}',
        lambda path: Kernel.read(path).problem,
    ),
    "fusion_result.json": (json.dumps(_FUSION), lambda path: list(Fusions(path))),
    "debug.cfg": (
        "op_debug_config=ccec_g,oom\n",
        lambda path: debug_config.ignored(debug_config.read_items(path)),
    ),
    "acl.json": (
        json.dumps({"dump": {}, "profiler": _PROFILER}),
        lambda path: acl.AclConfig.read(path).problems(),
    ),
    "kernel_details.csv": (
        KERNEL_TABLE,
        lambda path: (profile.summarize(path), Profile(path).op_types),
    ),
    "layout.toml": (
        '[[expect]]\nkind = "kernel"\nrule = "default"\nmax = 2\n[[expect]]\npath = "a/**/*.json"\n',
        lambda path: read_layout(path, BACKENDS.kinds),
    ),
    "m.json": (
        json.dumps([{**_METRIC, "statistics": _STATISTICS}]),
        lambda path: (metrics.summarize(path), Metrics(path).cpu_fallbacks),
    ),
    "m.txt": (
        "Metric name: a\nTriggered by: b\nGenerated on: 2026-03-04 12:00:00\nStatistics:\n\tOps: {'a': 1}\n",
        lambda path: json.dumps(metrics.summarize(path), default=str),
    ),
    "g-PreGraph-symbol.pbtxt": (
        'node {\n  op: "add"\n}\n',
        lambda path: [graph.op_types for graph in HabanaGraphs(path)],
    ),
    "a.metadata": (
        'pytest-npudebug {"key": "a", "size": 1}',
        lambda path: list(Recipes.find(path, 0, 0)),
    ),
    "manifest.json": (
        Path(__file__).with_name("records").joinpath("manifest-format-1.json").read_text(),
        read_run,
    ),
    "variables": ("\n".join(_VARIABLES.split()), read_variables),
}
PARSERS = {name: (as_bytes(sound), read) for name, (sound, read) in PARSERS.items()}
#: What mutations put in, besides random bytes.
TOKENS = [b"{", b"}", b"[", b"]", b'"', b"\\", b",", b";", b":", b"\n", b"\0", b"\xff", b"-1", b"9" * 5000, b"1e999", b"null", b"[]", b"{}", b"true", b"\\ud800", "²".encode(), b"0000", b"9999"]  # fmt: skip


def mutated(data, chance):
    """The data with up to four stretches replaced: by nothing, a token, a byte or another part."""
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) + 1)
        length = chance.choice([0, 1, 1, 2, 4, 16, len(data)])
        start = chance.randrange(len(data) + 1)
        inserts = [
            b"",
            chance.choice(TOKENS),
            chance.choice(TOKENS),
            chance.randbytes(1),
            data[start : start + 30],
        ]
        data = data[:at] + chance.choice(inserts) + data[at + length :]
    return data

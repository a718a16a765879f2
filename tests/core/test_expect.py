"""What counts as an artifact, and what a miss says."""

import pytest

from pytest_npudebug import FormatError
from pytest_npudebug.core.expect import Expectation
from pytest_npudebug.core.layout import read_layout
from pytest_npudebug.core.site import Site
from pytest_npudebug.sim.dump_writer import encode

from support import age, graph_text, plog_line, write, write_graph, write_kernel, write_plog

DUMP = encode([("float32", [2, 3])], [], "add", "")
DUMP_NAME = "c/extra-info/data-dump/0/Add.add.1.20260304120000000"


@pytest.fixture
def verdict(backends, tmp_path):
    def judge(kind, since=0, **conditions):
        env = {
            "NPU_COLLECT_PATH": "c",
            "ASCEND_CACHE_PATH": "cache",
            "ASCEND_PROCESS_LOG_PATH": str(tmp_path),
            "HOME": "home",
        }
        env["DUMP_GE_GRAPH"] = "2"
        return Site(backends.kinds, env, tmp_path, since=since, owned=[tmp_path]).verdict(
            Expectation(kind, **conditions)
        )

    return judge


def test_kernel_in_a_losing_location_names_both_directories(verdict, tmp_path):
    write_kernel(tmp_path / "cache/kernel_cache/Ascend910B1", "te_add_1f")
    assert verdict("kernel").splitlines()[:3] == [
        f"kernel: expected under {tmp_path}/c/extra-info/ops (NPU_COLLECT_PATH outranks ASCEND_CACHE_PATH and $HOME/atc_data/kernel_cache)",
        "  found none there",
        f"  found 1 under {tmp_path}/cache/kernel_cache/Ascend910B1 (ASCEND_CACHE_PATH): te_add_1f.json, te_add_1f.o",
    ]
    assert "expected none" in verdict("kernel", min=0, max=0)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda json: json.with_suffix(".o").unlink(), "descriptor with no binary"),
        (lambda json: json.unlink(), "binary with no descriptor"),
        (lambda json: json.with_suffix(".o").write_bytes(b""), "empty binary"),
        (lambda json: json.with_suffix(".o").write_bytes(b"other"), "sha256"),
        (lambda json: json.write_text(json.read_text()[:-9]), "not valid JSON"),
        (lambda json: json.write_text('{"binFileName": "../../te_x"}'), "no usable binFileName"),
    ],
)
def test_a_kernel_is_a_whole_pair(verdict, tmp_path, damage, reason):
    descriptor = write_kernel(tmp_path / "c/extra-info/ops/0")
    assert verdict("kernel", rule="NPU_COLLECT_PATH", match="te_add_*") is None
    damage(descriptor)
    assert reason in verdict("kernel")


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("plog", "debug/plog/plog-1_1.log", b""),
        ("plog", "debug/plog/plog-1_1.log", plog_line("cut")[:30].encode()),
        ("plog", "debug/plog/.keep", b"x"),
        ("exception_dump", DUMP_NAME, DUMP[:-1]),
        ("exception_dump", DUMP_NAME, DUMP[:20]),
        ("exception_dump", DUMP_NAME, bytes(100)),
        ("exception_dump", "c/extra-info/data-dump/0/te_add_host.o", b"x"),
        ("graph", "c/extra-info/graph/1_0/ge_proto_00000000_Build.txt", graph_text("Add")[:-2].encode()),
        ("graph", "c/extra-info/graph/debug_graph_1.json", b"{}"),
        ("kernel", "c/extra-info/ops/0/te_add_pre.json", b"{}"),
        ("kernel", "c/extra-info/ops/0/te_add.lock", b"x"),
        ("profile", "x_ascend_pt/ASCEND_PROFILER_OUTPUT/analyse.done", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_no_pass_on_nothing(verdict, tmp_path, kind, name, content):
    write(tmp_path / name, content)
    assert "found none there" in verdict(kind)


def test_a_stale_file_does_not_count(verdict, tmp_path):
    write_plog(tmp_path, [plog_line("old")])
    write_kernel(tmp_path / "c/extra-info/ops/0")
    write_graph(tmp_path / "c/extra-info/graph/1_0", "Build", "Add")
    write(tmp_path / DUMP_NAME, DUMP)
    since = tmp_path.stat().st_mtime - 60
    kinds = ("plog", "kernel", "graph", "exception_dump")
    assert [verdict(kind, since) for kind in kinds] == [None] * 4
    age(tmp_path)
    assert all(verdict(kind, since) for kind in kinds)


@pytest.mark.parametrize(
    "text",
    [
        b'[[expect]]\nkind = "kernel"\nmax = 0\n',
        b'\xef\xbb\xbf[[expect]]\r\n\r\n  kind="kernel"  # why\r\nmax=0',
        '[[expect]]\nkind = "kernel"\nmax = 0\n'.encode("utf-16"),
    ],
    ids=["plain", "bom-crlf-spacing", "utf-16"],
)
def test_a_layout_reads_the_same_however_it_was_saved(backends, tmp_path, text):
    assert read_layout(write(tmp_path / "layout.toml", text), backends.kinds) == [Expectation("kernel", min=0, max=0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expects nothing"),
        ("[expect]\nkind = 'plog'", "expects nothing"),
        ("[[expects]]\nkind = 'plog'", "Did you mean 'expect'"),
        ("[[expect]]\nKind = 'plog'", "Did you mean 'kind'"),
        ("[[expect]]\nkind = 'Plog'", "Did you mean 'plog'"),
        ("[[expect]]\nrule = 'default'", "`kind` is missing"),
        ("[[expect]]\nkind = 'plog'\nrule = 'NPU_COLLECT_PATH'", "unknown plog rule"),
        ("[[expect]]\nkind = 'plog'\nmin = '1'", "must be a whole number"),
        ("[[expect]]\nkind = 'plog'\nmin = true", "must be a whole number"),
        ("[[expect]]\nkind = 'plog'\nmin = 0", "can never fail"),
        ("[[expect]]\nkind = 'plog'\nmin = 3\nmax = 2", "is above max"),
        ("[[expect]]\nkind = plog", "line 2"),
        pytest.param("a = " + "[" * 100_000, "not valid TOML", id="deep"),
    ],
)
def test_a_broken_layout_names_its_fault(backends, tmp_path, text, message):
    with pytest.raises(FormatError, match=message):
        read_layout(write(tmp_path / "layout.toml", text), backends.kinds)

"""The commands, on made-up trees and environments."""

import json
import os
import pty
import resource
import subprocess
import sys

import pytest

from pytest_npudebug.cli import progress

from support import (
    KERNEL,
    KERNEL_TABLE,
    age,
    fault_lines,
    plog_line,
    write,
    write_graph,
    write_kernel,
    write_plog,
    write_profile,
)

COMMAND = [sys.executable, "-m", "pytest_npudebug.cli"]


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_where_resolves_and_creates_nothing(project, npudebug, monkeypatch):
    monkeypatch.setenv("ASCEND_WORK_PATH", str(project.path / "w"))
    monkeypatch.setenv("DUMP_GRAPH_PATH", "g")
    data = npudebug("where").data
    assert {
        kind: (data[kind]["dir"], data[kind]["rule"], data[kind]["enabled"]) for kind in ("plog", "graph", "recipe")
    } == {
        "plog": (f"{project.path}/w/log", "ASCEND_WORK_PATH", True),
        "graph": (f"{project.path}/g", "DUMP_GRAPH_PATH", False),
        "recipe": (None, "default", False),
    }
    assert (list(npudebug("where", "kernel").data), os.listdir()) == (["kernel"], ["pytest.ini"])
    assert "Did you mean 'plog'" in npudebug("where", "plogs").text


@pytest.mark.parametrize(
    ("env", "variable", "severity", "text"),
    [
        (
            "PT_HPU_METRICS_DUMP_TRIGGER=mark_step",
            "PT_HPU_METRICS_DUMP_TRIGGER",
            "warning",
            "reads PT_HPU_METRICS_DUMP_TRIGGERS",
        ),
        ("DUMP_GRAPH_LEVEL=3", "DUMP_GRAPH_LEVEL", "warning", "DUMP_GE_GRAPH"),
        ("DUMP_GE_GRAPH=true", "DUMP_GE_GRAPH", "error", "dumps nothing"),
        ("DUMP_GE_GRAPH=2 DUMP_GRAPH_LEVEL=Biuld", "DUMP_GRAPH_LEVEL", "error", "Did you mean 'Build'"),
        ("ASCEND_WROK_PATH=x", "ASCEND_WROK_PATH", "warning", "Did you mean 'ASCEND_WORK_PATH'"),
        ("habana_logs=x", "habana_logs", "warning", "Did you mean 'HABANA_LOGS'"),
        ("NPU_COLLECT_PATH=", "NPU_COLLECT_PATH", "warning", "Remove the variable"),
        ("HABANA_LOGS=pytest.ini/logs", "HABANA_LOGS", "error", "not a directory"),
        ("ASCEND_CACHE_PATH=a@2", "ASCEND_CACHE_PATH", "error", "E40023"),
        ("ASCEND_PROCESS_LOG_PATH=/tmp/" + "x" * 245, "ASCEND_PROCESS_LOG_PATH", "error", "the files are lost"),
        ("NPU_COLLECT_PATH=c ASCEND_DUMP_SCENE=aic_err_brief_dump", "ASCEND_DUMP_SCENE", "warning", "away from"),
        ("ASCEND_RT_VISIBLE_DEVICES=1,0", "ASCEND_RT_VISIBLE_DEVICES", "error", "Write 0,1"),
        ("ASCEND_MODULE_LOG_LEVEL=GE=0,FE=1", "ASCEND_MODULE_LOG_LEVEL", "error", "ignored as a whole"),
        ("PROFILING_MODE=false", "PROFILING_MODE", "warning", "disables torch_npu's profiler"),
        ("TORCH_ACL_INIT_CONFIG_PATH=pytest.ini", "TORCH_ACL_INIT_CONFIG_PATH", "error", "not valid JSON"),
        ("LOG_LEVEL_ALL=0x3", "LOG_LEVEL_ALL", "error", "0 to 6"),
        ("LOG_LEVEL_PT_TRACE=6", "LOG_LEVEL_PT_TRACE", "warning", "fixed at 0"),
        ("ENABLE_CONSOLE=yes", "ENABLE_CONSOLE", "error", "counts as off"),
        ("PT_HPU_RECIPE_CACHE_CONFIG=c,yes", "PT_HPU_RECIPE_CACHE_CONFIG", "error", "true, false"),
        ("PT_HPU_RECIPE_CACHE_CONFIG=c,false,1,false", "PT_HPU_RECIPE_CACHE_CONFIG", "warning", "fourth field"),
        ("PT_HPU_RECIPE_CACHE_CONFIG=c PT_CACHE_FOLDER_DELETE=1", "PT_CACHE_FOLDER_DELETE", "warning", "also wipes"),
        ("PT_HPU_RECIPE_CACHE_CONFIG=c PT_RECIPE_CACHE_PATH=d", "PT_RECIPE_CACHE_PATH", "warning", "outranks"),
        ("PT_HPU_METRICS_FILE=m.json", "PT_HPU_METRICS_FILE", "error", "bare name"),
    ],
)
def test_doctor_names_the_variable_that_the_user_set(project, npudebug, monkeypatch, env, variable, severity, text):
    for pair in env.split():
        monkeypatch.setenv(*pair.split("=", 1))
    result = npudebug("doctor")
    assert [(p["variable"], p["severity"], text in p["message"]) for p in result.data["problems"]] == [
        (variable, severity, True)
    ]
    assert result.status == 1


def test_doctor_leaves_a_sound_environment_and_unknown_names_alone(project, npudebug, monkeypatch):
    sound = """ASCEND_HOME_PATH=/x ASCEND_OPP_PATH=/x ASCEND_AICPU_PATH=/x ASCEND_VISIBLE_DEVICES=0 LOG_LEVEL_ALL_GC=3 LOG_LEVEL=x
        ASCEND_LAUNCH_BLOCKING=1 HABANA_VISIBLE_DEVICES=all PT_HPU_LAZY_MODE=0 DUMP_GE_GRAPH=2 DUMP_GRAPH_LEVEL=Build|PreRunBegin
        PT_HPU_RECIPE_CACHE_CONFIG=c/,false,1024 PT_RECIPE_CACHE_PATH=c PT_HPU_METRICS_FILE=./m.json NPU_COLLECT_PATH=c
        PT_HPU_METRICS_DUMP_TRIGGERS=process_exit,mark_step PT_FORCED_TRACING_MASK=0x84 LOG_LEVEL_PT_FALLBACK=1"""
    for pair in sound.split():
        monkeypatch.setenv(*pair.split("=", 1))
    result = npudebug("doctor")
    assert (result.status, result.data) == (0, {"problems": []})


def test_check_with_no_directory_judges_the_environments_locations(project, npudebug, monkeypatch):
    monkeypatch.setenv("ASCEND_CACHE_PATH", "cache")
    write_kernel(project.path / "cache/kernel_cache/soc")
    age(project.path)
    assert [
        npudebug("check", "--expect=kernel", f"--since={since}").status for since in ("2h", "30m", "2000-01-01T00:00")
    ] == [0, 1, 0]
    monkeypatch.setenv("NPU_COLLECT_PATH", "collect")
    assert "(ASCEND_CACHE_PATH): te_add" in npudebug("check", "--expect=kernel").text
    assert "presence only" in (result := npudebug("check", ".", "--expect=kernel")).text
    assert result.status == 0


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("check .", 2, "nothing would be checked"),
        ("check . --expect=", 2, "unknown kind ''"),
        ("check nowhere --expect=plog", 2, "does not exist"),
        ("check . --layout=pytest.ini", 1, "unknown table 'pytest'"),
        ("explain .", 2, "there is no plog"),
        ("show pytest.ini", 1, "is none of"),
        ("show .", 2, "no artifact"),
        ("acl pytest.ini", 1, "line 1"),
        ("acl pytest.ini --product=a2", 2, "Did you mean 'A2'"),
        ("phases --level=Biuld", 1, "Did you mean 'Build'"),
        ("diff pytest.ini pytest.ini", 2, "no graph, profile or run"),
        ("report .", 2, "not a run"),
        ("selfcheck", 2, "--simulate"),
    ],
)
def test_bad_input_gets_a_message_and_its_status(project, npudebug, arguments, status, text):
    result = npudebug(*arguments.split())
    assert (result.status, text in result.text) == (status, True)


def test_phases(npudebug):
    assert [len(npudebug("phases", "--level", level).data["phases"]) for level in "1234"] == [109, 18, 1, 1]
    assert npudebug("phases", "--level=PreRunBegin").data["phases"] == ["GraphPreRunBegin", "PreRunBegin"]


def test_diff_of_two_phases_and_of_two_directories(tmp_path, npudebug):
    before, after = (
        write_graph(tmp_path / "a", "PreRunBegin", "Mul", "Add"),
        write_graph(tmp_path / "a", "Build", "Mul", "Cast", "Cast"),
    )
    assert npudebug("diff", before, after).data["differences"][0]["op_types"] == {"Add": [1, 0], "Cast": [0, 2]}
    assert npudebug("diff", before, after, "--threshold=49").status == 1
    write_graph(tmp_path / "b", "Build", "Mul", "Cast")
    assert (
        "graph Build: 3 -> 2 nodes (-33.33%)\n  - Cast: 2 -> 1\nonly in A: graph PreRunBegin"
        in npudebug("diff", tmp_path / "a", tmp_path / "b").text
    )


@pytest.mark.usefixtures("permissions_bind")
def test_a_hostile_tree_neither_hangs_nor_crashes_a_command_and_is_not_written_to(tmp_path, npudebug):
    root = tmp_path / os.fsdecode(b"tree \xff")
    write_plog(root, fault_lines())
    profile = write_profile(root)
    names = [
        "plog-1_1.log",
        "ge_proto_00000000_Build.txt",
        "te_a.json",
        "te_a.o",
        "a.recipe",
        "a.metadata",
        "Op.n.1.20260101000000000",
    ]
    names += [
        "manifest.json",
        "pytorch_log.txt",
        "x_ascend_pt",
        "profiler_info.json",
        "kernel_details.csv",
        "fusion_result.json",
    ]
    for folder, make in {
        "fifo": os.mkfifo,
        "loop": lambda path: path.symlink_to(path),
        "up": lambda path: path.symlink_to(root),
        "zero": lambda path: path.symlink_to("/dev/zero"),
        "folder": os.mkdir,
        "junk": lambda path: path.write_bytes(bytes(range(256))),
        "secret": lambda path: path.touch(0),
    }.items():
        (root / folder).mkdir()
        for name in names:
            make(root / folder / name)
    before = snapshot(profile)
    assert npudebug("explain", root).data["cause"]["kernel"] == KERNEL
    assert npudebug("check", root, "--expect=kernel,graph,exception_dump,metrics,habana_log,habana_graph").status == 1
    for path in (root, *root.glob("*"), *root.glob("*/*")):
        for command in (["show", path], ["acl", path], ["diff", path, path], ["report", path]):
            assert npudebug(*command).status in (0, 1, 2)
    assert snapshot(profile) == before


@pytest.mark.usefixtures("permissions_bind")
@pytest.mark.parametrize("mode", [0o000, 0o400, 0o100], ids=["closed", "listed only", "entered only"])
def test_a_closed_folder_costs_no_answer_about_the_rest(tmp_path, npudebug, mode):
    folders = [tmp_path / "theirs", tmp_path / "ours"]
    for folder in folders:
        write_plog(folder, fault_lines() if folder.name == "ours" else [plog_line("fine", level="INFO")])
        write_graph(folder, "Build", "Add")
        write_kernel(folder, "te_add_0123abcd")
        write(folder / "7.recipe", "recipe")
        write(folder / "7.metadata", "metadata")
    closed = [folders[0], write_profile(tmp_path / "profile") / "ASCEND_PROFILER_OUTPUT"]
    for folder in closed:
        folder.chmod(mode)
    try:
        assert npudebug("explain", tmp_path).data["cause"]["kernel"] == KERNEL
        assert npudebug("check", tmp_path, "--expect=plog,graph,kernel,recipe").status == 0
        assert npudebug("check", tmp_path, "--expect=profile").status == 1
    finally:
        for folder in closed:
            folder.chmod(0o700)


@pytest.mark.parametrize(
    ("name", "start", "command", "text"),
    [
        ("acl.json", b"{", "acl", "limit of 10 MiB"),
        ("layout.toml", b"#", "check . --layout", "limit of 1 MiB"),
        ("Op.n.1.20260101000000000", (1 << 30).to_bytes(8, "little"), "show", "limit of 64 MiB"),
        ("ge_proto_00000000_Build.txt", b"graph {\n" * 201, "show", "limit of 200 levels"),
    ],
)
def test_each_limit_refuses_a_huge_file_under_a_memory_cap(project, name, start, command, text):
    os.truncate(write(project.path / name, start), 2 << 30)
    cap = (400 << 20,) * 2
    result = subprocess.run(
        [*COMMAND, *command.split(), name],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap),
    )
    assert (result.returncode, text in result.stdout + result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_a_line_larger_than_the_memory_cap_is_passed_over(project):
    os.truncate(path := write_plog(project.path, [plog_line("endless").rstrip()]), 600 << 20)
    with path.open("a") as file:
        file.writelines(["\n", *fault_lines()])
    cap = (400 << 20,) * 2
    result = subprocess.run(
        [*COMMAND, "explain", ".", "--json"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap),
    )
    assert (json.loads(result.stdout)["cause"]["line"], result.stderr) == (3, b"")


def test_progress_shows_on_a_terminal(monkeypatch):
    reader, writer = pty.openpty()
    with open(reader, "rb", 0) as screen, open(writer, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        with progress.progress("explain"):
            assert b"npudebug explain: " in screen.read(100)


@pytest.mark.smoke
def test_the_command_needs_no_pytest():
    script = "import sys; sys.modules['pytest'] = None; from pytest_npudebug.cli import main; sys.exit(main(['where', 'plog']))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.startswith("plog")


def test_selfcheck_holds_on_the_simulator_and_prints_where_a_runtime_differs(project, npudebug, monkeypatch):
    from pytest_npudebug.cli import main, selfcheck

    assert main(["selfcheck", "--simulate"]) == 0
    disobedient = "import os; os.environ.pop('NPU_COLLECT_PATH', 0); from pytest_npudebug.sim import ascend"
    monkeypatch.setattr(
        selfcheck, "_REAL", {"ascend": selfcheck.Workload("os", disobedient, "ascend.run_graph('Add')")}
    )
    monkeypatch.setitem(selfcheck._PROBES, "ascend", selfcheck._PROBES["ascend"][:1])
    result = npudebug("selfcheck")
    assert (
        result.status,
        "DIFFERS ascend: NPU_COLLECT_PATH outranks" in result.text,
        "(ASCEND_CACHE_PATH)" in result.text,
    ) == (1, True, True)


def test_a_missing_time_cannot_hide_a_regression(npudebug, tmp_path):
    a, b = write_profile(tmp_path / "a"), write_profile(tmp_path / "b", KERNEL_TABLE.replace("1234.125", ""))
    assert "not counted in the time" in npudebug("diff", a, b).text
    result = npudebug("diff", a, b, "--threshold=10")
    assert (result.status, "cannot be judged" in result.text) == (1, True)

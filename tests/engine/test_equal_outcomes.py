"""One awkward suite has the outcomes of bare pytest in every mode, and the manifest records them."""

import json

import pytest

from support import SIM

CONFTEST = """
    import json, os, pytest

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(items):
        for item in items if os.environ.get("MARK") else ():
            item.add_marker(pytest.mark.npu_collect(**json.loads(os.environ["MARK"])))

    def pytest_terminal_summary(terminalreporter, config):
        if not config.pluginmanager.has_plugin("npudebug-child"):
            reports = [(status, report) for status, reports in terminalreporter.stats.items() for report in reports]
            seen = [(r.nodeid, r.when, status) for status, r in reports if isinstance(r, pytest.TestReport)]
            open("seen.json", "w").write(json.dumps(sorted(seen)))
"""
FAULT = """
    def test_fault():
        ascend.gather(4, [9])
        ascend.synchronize()
"""
PATCHES = """
    import contextlib, subprocess, unittest
    from unittest import mock

    def broken(*names):
        stack = contextlib.ExitStack()
        for name in names:
            stack.enter_context(mock.patch(name, side_effect=RuntimeError(f"{name} is patched")))
        return stack

    PATCHES = {
        "open": lambda: mock.patch("builtins.open", mock.mock_open(read_data=b"weights")),
        "os": lambda: broken("os.write", "os.pwrite", "os.open", "os.pread", "os.mkdir", "os.scandir"),
        "time": lambda: __import__("time_machine").travel(time.time() + 365 * 86400, tick=False),
        "frozen": lambda: __import__("freezegun").freeze_time("2001-01-01"),
        "subprocess": lambda: broken("subprocess.Popen", "time.sleep", "shutil.move", "json.dumps", "pathlib.Path.mkdir"),
        "modules": lambda: mock.patch.dict(sys.modules, {"json": None, "psutil": None, "ctypes": None, "torch_npu": mock.MagicMock()}),
        "files": contextlib.nullcontext,
    }

    @pytest.fixture(params=PATCHES)
    def patched(request):
        if request.param == "files":
            request.getfixturevalue("fs")
        with PATCHES[request.param]():
            yield

    def test_passes(patched): pass
    def test_fails(patched): assert 1 + 1 == 3

    def test_skips(): pytest.skip("not here")

    @pytest.mark.xfail
    def test_xfails(): assert False

    @pytest.mark.xfail(strict=True)
    def test_xpasses_strictly(): pass

    @pytest.fixture
    def bad_teardown():
        yield
        raise KeyError

    def test_errors(bad_teardown): pass

    class TestSubtests(unittest.TestCase):
        def test_one_is_skipped(self):
            for number in (1, 2):
                with self.subTest(number=number):
                    if number == 1 and hasattr(pytest, "Subtests"):
                        self.skipTest("not this one")

        def test_one_fails(self):
            for number in (1, 2):
                with self.subTest(number=number):
                    self.assertEqual(number, 1)
"""
RECORDED = {
    "test_fault": "failed",
    "test_passes": "passed",
    "test_fails": "failed",
    "test_skips": "skipped",
    "test_xfails": "xfailed",
    "test_xpasses_strictly": "failed",
    "test_errors": "error",
    "TestSubtests::test_one_is_skipped": "passed",
    "TestSubtests::test_one_fails": "failed",
}
#: The flags, and the marker's arguments for every test.
MODES = {
    "watched": (["--npu-watch"], None),
    "with a timeout": (["--npu-watch", "--npu-timeout=120"], None),
    "xdist": (["--npu-watch", "-n", "2"], None),
    "recovered": (["--npu-recover"], None),
    "marked": ([], {}),
    "marked, in new interpreters": (["--npu-start=spawn"], {}),
    "isolated, in new interpreters": (["--npu-isolate=module", "--npu-start=spawn"], None),
    "a module's group": ([], {"scope": "module"}),
    "isolated, under xdist": (["--npu-isolate=module", "-n", "2"], None),
    "investigated": (["--npu-investigate"], None),
    "marked, in process": (["--npu-watch"], {"isolate": False}),
}


@pytest.fixture(scope="module")
def bare():
    return {}


@pytest.mark.parametrize("mode", MODES)
def test_outcomes_are_those_of_bare_pytest(project, monkeypatch, bare, mode):
    flags, mark = MODES[mode]
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py" if "recovered" in mode else "test_z.py", SIM, FAULT)
    project.tests(SIM, PATCHES)

    def seen(*arguments):
        result = project.run("--tb=line", *arguments)
        reports = json.loads((project.path / "seen.json").read_text())
        return result.ret, sorted((nodeid.partition("::")[2], *rest) for nodeid, *rest in reports)

    bare.setdefault("seen", None if bare else seen("-p", "no:npudebug"))
    if mark is not None:
        monkeypatch.setenv("MARK", json.dumps(mark))
    assert seen(*flags) == bare["seen"]
    assert len(project.records) == 21
    for name, record in project.records.items():
        assert record["outcome"] == RECORDED[name.partition("[")[0]], name
        assert (record["cause"] and record["cause"]["operator"]) == (
            "GatherV2" if name == "test_fault" else None
        ), name


#: A variable that is among the names, and has gone when its value is read. That is what a reader
#: meets when another thread removes one, and here it happens every time.
VANISHING = """
    import os, pytest

    @pytest.fixture(scope="module", autouse=True)
    def vanishing_variable():
        names_of = type(os.environ).__iter__

        def names_and_one_more(variables):
            yield from names_of(variables)
            yield variables.decodekey(b"HAS_JUST_GONE")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(os.environ), "__iter__", names_and_one_more)
            yield

    def test_first(): pass
    def test_imports(): import a_module_of_the_suite
    def test_fails(): assert 1 + 1 == 3
    def test_fixture(npu_debug): npu_debug.env.set(MY_OWN="1")

    def test_fault():
        from pytest_npudebug.sim import ascend
        ascend.run_graph("Add")
        ascend.gather(4, [9])
        ascend.synchronize()
"""


@pytest.mark.parametrize(
    "flags", [[], ["--npu-watch"], ["--npu-timeout=120", "--npu-watch"], ["--npu-isolate=module"]]
)
def test_a_thread_may_remove_a_variable_at_any_moment(project, flags):
    project.write("a_module_of_the_suite.py", "")
    project.tests(VANISHING)
    result = project.run(*flags)
    result.assert_outcomes(passed=3, failed=2)
    assert "KeyError" not in result.text
    if flags:
        assert project.records["test_fault"]["cause"]["operator"] == "GatherV2"

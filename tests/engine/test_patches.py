"""The plugin neither calls nor lifts what a suite has patched, and still keeps the evidence."""

import pytest

from support import SIM

#: Wraps every function of these modules, and notes each call that comes from the plugin.
SPIES = """
    import builtins, copy, csv, hashlib, inspect, io, json, pathlib, pickle, select, shlex
    import shutil, signal, subprocess, tempfile, threading, zlib

    MODULES = [os, os.path, io, json, select, shutil, signal, subprocess, tempfile, time]
    MODULES += [copy, csv, hashlib, json.JSONEncoder, json.encoder, pickle, shlex, threading, zlib]

    # pathlib joins names with these, and touches nothing.
    PURE = {"fspath", "join", "splitdrive", "splitroot", "normcase", "split", "isabs", "splitext"}
    PURE |= {"putenv", "unsetenv"}  # os.environ calls these itself, and there is only one.
    PURE |= {"Lock"}  # The simulator starts a thread, as the runtime does.
    calls = os.open("calls", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    write, prefix = os.write, os.path.dirname(os.__file__)

    def spy(name, real):
        def call(*arguments, **options):
            frame = sys._getframe(1)
            while frame and is_standard(frame.f_code.co_filename):
                frame = frame.f_back
            if frame and "/pytest_npudebug/" in frame.f_code.co_filename:
                write(calls, f"{name} in {frame.f_code.co_filename}:{frame.f_lineno}\\n".encode())
            return real(*arguments, **options)
        return call

    def is_standard(file):
        return file.startswith((prefix, "<frozen")) and "-packages" not in file

    @pytest.fixture(scope="session", autouse=True)
    def patches():
        with pytest.MonkeyPatch.context() as patch:
            for module in MODULES:
                for name, value in list(vars(module).items()):
                    if inspect.isroutine(value) and name not in PURE and name[0] != "_":
                        patch.setattr(module, name, spy(name, value))
            patch.setattr(builtins, "open", spy("open", open))
            yield
"""
FAKE_DISK = """
    @pytest.fixture(scope="module", autouse=True)
    def patches(fs_module): pass
"""
FROZEN = """
    @pytest.fixture(scope="session", autouse=True)
    def patches():
        with __import__("freezegun").freeze_time("2001-01-01"):
            yield
"""
BROKEN = """
    from unittest import mock

    @pytest.fixture(scope="module", autouse=True)
    def patches():
        broken = mock.Mock(side_effect=RuntimeError("this is patched"))
        with (
            mock.patch.multiple("os", mkdir=broken, rename=broken, scandir=broken, pipe=broken, fork=broken),
            mock.patch.multiple("shutil", move=broken, rmtree=broken, which=broken),
            mock.patch("subprocess.Popen", broken),
            mock.patch("pickle.dumps", broken),
            mock.patch("time.sleep", broken),
        ):
            yield
"""
TESTS = """
    def test_passes(): ascend.log("fine", level="info")

    def test_uses_the_fixture(npu_debug):
        ascend.log("mine")
        npu_debug.assert_artifacts("plog")
        assert npu_debug.run(["echo", "hello"], timeout=60).stdout == "hello\\n"

    @pytest.mark.npu_collect(expect=["kernel", "graph"], graphs=True)
    def test_marked(): ascend.run_graph("Add")

    def test_fault():
        ascend.gather(4, [9])
        ascend.synchronize()

    def test_last(): pass
"""


@pytest.mark.smoke
@pytest.mark.parametrize(
    "patches", [SPIES, FAKE_DISK, FROZEN, BROKEN], ids=["spies", "pyfakefs", "freezegun", "mocks"]
)
def test_patches_of_a_wide_scope_change_no_outcome_and_lose_no_evidence(
    project, monkeypatch, patches
):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")
    project.write("calls")
    project.tests(SIM, patches, TESTS)
    result = project.run("--npu-collect", "--npu-timeout=120", "--npu-lease=0", "--tb=line")
    result.assert_outcomes(passed=4, failed=1)
    assert project.records["test_fault"]["cause"]["operator"] == "GatherV2"
    assert "GatherV2" in project.log_of("test_fault")
    assert list(project.kept("test_fault").rglob("data-dump/*/GatherV2.*"))
    assert set((project.path / "calls").read_text().splitlines()) == set()


@pytest.mark.parametrize("flag", ["--npu-watch", "--npu-isolate=module"])
def test_a_thread_keeps_its_mock_while_the_plugin_works(project, flag):
    source = """
        import threading
        from unittest import mock

        @pytest.fixture(scope="module", autouse=True)
        def seen():
            seen, stop = set(), threading.Event()

            def look():
                while not stop.wait(0.0005):
                    seen.add(os.remove)

            with mock.patch("os.remove") as patch:
                thread = threading.Thread(target=look)
                thread.start()
                yield
                stop.set()
                thread.join()
            assert seen == {patch}

        def test_runs_a_program(npu_debug): npu_debug.run(["sleep", "0.1"])

        def test_fault():
            ascend.log("a failure is explained")
            assert False
    """
    project.tests(SIM, source)
    project.run(flag).assert_outcomes(passed=1, failed=1)

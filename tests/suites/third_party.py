"""Runs other projects' test suites with and without the plugin, and fails on any difference.

`make test-suites` runs this in an environment that has requirements.txt. `ARGS="anyio filelock"`
chooses some of the projects. comparison.py has the rule.
"""

import argparse
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from suites.comparison import MODES, Comparison, flaky_tests

ARCHIVES = Path(sys.prefix) / "archives"


class Suite(NamedTuple):
    """The part of a project's tests that is run."""

    folder: str
    #: Whole files. None of them uses the network.
    files: str
    #: Tests in those that are left out. Each must have been seen to differ between two bare runs.
    unsteady: tuple[str, ...] = ()


SUITES = {
    # Threads, and mocks of `os.open`, `os.close` and `fcntl.flock`.
    "filelock": Suite("tests", "test_filelock.py test_async_filelock.py test_error.py"),
    # Mocks of `time.sleep` and of loggers, in `unittest.TestCase` classes.
    "tenacity": Suite("tests", "test_tenacity.py test_after.py test_asyncio.py test_issue_478.py"),
    # A plugin that runs tests in event loops; worker threads, signals and worker processes.
    "anyio": Suite(
        "tests",
        "test_fileio.py test_signals.py test_tempfile.py test_lowlevel.py "
        "test_debugging.py test_to_process.py test_from_thread.py",
        # With bare pytest it hangs in 2 of 100 runs, if four of them share two cores.
        ("test_from_thread.py::TestBlockingPortal::test_raise_baseexception_from_task[asyncio]",),
    ),
    # A frozen clock, and a search of every module for the real one.
    "freezegun": Suite(
        "tests",
        "test_datetimes.py test_class_import.py test_class_decorator.py test_configure.py "
        "test_operations.py test_uuid.py test_warnings.py",
    ),
    # A fake file system, in fixtures of every scope.
    "pyfakefs": Suite(
        "pyfakefs/pytest_tests",
        "pytest_plugin_test.py pytest_fixture_test.py pytest_fixture_param_test.py "
        "pytest_module_fixture_test.py test_fs_with_monkeypatch.py test_patch_on_setup.py "
        "fake_fcntl_test.py",
    ),
    # Mocks of `os`, and a plugin that patches `mock` itself.
    "pytest-mock": Suite("tests", "test_pytest_mock.py"),
    # Hooks that reorder tests, and pytest run inside pytest.
    "pytest": Suite(
        "testing",
        "test_monkeypatch.py test_recwarn.py test_runner_xunit.py test_tmpdir.py "
        "test_runner.py logging/test_fixture.py",
    ),
}


def download(name):
    """The source archive of the version that is installed. It is kept for the next run."""
    requirement = f"{name}=={importlib.metadata.version(name)}"
    folder = ARCHIVES / requirement
    if not list(folder.glob("*.tar.gz")):
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        flags = ["--no-deps", f"--no-binary={name}", f"--dest={folder}"]
        subprocess.run([*pip, "download", *flags, requirement], check=True)
    [archive] = folder.glob("*.tar.gz")
    return archive


def compare(name, root):
    """Print a line for each mode, and yield whether it agreed with bare pytest."""
    suite = SUITES[name]
    files = [f"{suite.folder}/{file}" for file in suite.files.split()]
    flags = [f"--deselect={suite.folder}/{test}" for test in suite.unsteady]
    comparison = Comparison(root, files, flags)
    for mode in MODES:
        start = time.monotonic()
        verdict = comparison.judge(mode)
        bare = verdict.bare_runs[0]
        passed = list(bare.outcomes.values()).count("passed in call")
        if passed * 2 <= len(bare.outcomes):  # Two runs that both break down would agree.
            sys.exit(f"{bare.output}\nMost of {name}'s tests do not pass with bare pytest.")

        if verdict.differences:
            print(verdict.with_plugin.output)
        print(
            f"{root.name} {mode}: {len(verdict.differences)} differences in "
            f"{len(bare.outcomes)} tests ({passed} pass), {time.monotonic() - start:.0f} s"
        )
        for difference in verdict.differences:
            print(f"  DIFFERS {difference}")
        for nodeid in flaky_tests(verdict.bare_runs):
            print(f"  differs between two bare runs: {nodeid}")
        sys.stdout.flush()
        yield not verdict.differences


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT", help=", ".join(SUITES))
    names = parser.parse_args().names or list(SUITES)
    for name in names:
        if name not in SUITES:
            parser.error(f"unknown project {name!r}. Choose from: {', '.join(SUITES)}.")

    agreed = []
    for name in names:
        # Not in this checkout, whose pyproject.toml and conftest.py pytest would find.
        with tempfile.TemporaryDirectory() as folder:
            shutil.unpack_archive(download(name), folder)
            [root] = Path(folder).iterdir()
            agreed += compare(name, root)
    print(f"suites: {agreed.count(True)} passed, {agreed.count(False)} failed")
    if not all(agreed):
        sys.exit(1)


if __name__ == "__main__":
    main()

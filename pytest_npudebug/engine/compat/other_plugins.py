"""How other plugins, pytest's own among them, are divided between a child and its parent.

A plugin is known by its package, never by where it is installed.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

import pytest

from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import marshal, os

_OWN = {"_pytest", "pytest_npudebug"}
#: They decide how often a test runs. The parent does that, so each try gets a new process.
_RETRIERS = {"pytest_rerunfailures", "flaky", "pytest_retry"}
#: They decide whether or where a test runs, which the parent has done.
_CHOOSERS = {"pytest_dependency", "pytest_forked"}
_PYTESTS_CHOOSERS = ("lfplugin", "nfplugin", "stepwiseplugin")
#: They write a report from each test's hooks, and are switched off in a child.
_REPORTERS = {"allure_pytest", "pytest_html", "pytest_jsonreport"}
#: The packages whose per-test hooks run in the parent of a test's process. pytest-timeout is here
#: because its limit also ends a child that hangs in native code.
IN_THE_PARENT = _OWN | _RETRIERS | _REPORTERS | {"pytest_dependency", "pytest_timeout"}
#: The packages whose session hooks run in an investigation. syrupy cannot collect without them.
IN_A_RERUN = _OWN | {"syrupy"}

#: What belongs to the run as a whole, and is left to the parent.
_OPTIONS_OFF: dict[str, object] = {
    # Reports and logs.
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "allure_report_dir": None,
    "pastebin": None,
    "debug": None,
    "log_file": os.devnull,
    "no_header": True,
    "no_summary": True,
    # What is stored for later runs.
    "cacheclear": False,
    "store_durations": False,
    "benchmark_json": None,
    "benchmark_save": None,
    "benchmark_autosave": None,
    "disable_unused_snapshots": True,
    # The choice and the order of the tests.
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "maxfail": 0,
    # The debugger and xdist.
    "usepdb": False,
    "trace": False,
    "numprocesses": None,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
}


def package_of(plugin: object) -> str:
    """The top-level package that a plugin comes from. For a conftest that is the suite's."""
    if isinstance(plugin, ModuleType):
        module = plugin.__name__
    else:
        module = getattr(plugin, "__module__", None) or ""
    return module.partition(".")[0]


# In the parent.


def is_forked(item: pytest.Item) -> bool:
    """Whether pytest-forked is asked to run this test in a fork."""
    return bool(item.config.getoption("forked", False) or item.get_closest_marker("forked"))


def make_basetemp(config: pytest.Config) -> Any:
    """The base of this process's `tmp_path`, which the first call creates. None if it has none."""
    # Only a fixture gets at the factory in public. xdist reads this attribute too.
    factory = getattr(config, "_tmp_path_factory", None)
    if factory is None:
        return None
    with ignoring(OSError, doing="make pytest's temporary directory"):
        return factory.getbasetemp()
    return None


def basetemp_for_child(config: pytest.Config) -> str | None:
    """Inherited as it is, `--basetemp` would have the child wipe this process's live files."""
    base = make_basetemp(config)
    if base is None:
        return None
    name = f"npu-{os.urandom(4).hex()}"
    worker = getattr(config, "workerinput", {}).get("workerid")
    if base.name == f"popen-{worker}":
        # xdist's manual has tests share files in the parent of a local worker's directory.
        return f"{base}-{name}"
    return f"{base}/{name}"


def seeds(config: pytest.Config) -> dict[str, object]:
    """A child would draw its own, and the seed that the run prints would repeat nothing."""
    return {
        name: value
        for name, value in vars(config.option).items()
        if name.endswith("seed") and isinstance(value, int | str)
    }


def worker_input(config: pytest.Config) -> dict[str, bytes]:
    """What xdist has told this worker, if it is one. A channel to the controller stays here."""
    packed = {}
    for name, value in getattr(config, "workerinput", {}).items():
        with ignoring(ValueError, doing=f"pass workerinput[{name!r}] on to a child"):
            packed[name] = marshal.dumps(value)
    return packed


def item_attributes(item: pytest.Item) -> dict[str, int]:
    """What the parent's plugins have set on an item, and its test may read."""
    if hasattr(item, "execution_count"):  # pytest-rerunfailures
        return {"execution_count": item.execution_count}
    return {}


def prepare_for_child(item: pytest.Item) -> list[str]:
    """Some plugins gather a fixture's results for the run's end, and get none from a child.

    Returns warnings about those that this test uses.
    """
    config = item.config
    fixtures = getattr(item, "fixturenames", ())
    warnings = []
    if "benchmark" in fixtures and config.pluginmanager.hasplugin("benchmark"):
        warnings.append(
            "pytest-benchmark does not list, save or compare the times of a test in a new process"
        )
    if "snapshot" in fixtures and config.pluginmanager.hasplugin("syrupy"):
        warnings.append(_spare_snapshots(config))
    return warnings


def _spare_snapshots(config: pytest.Config) -> str:
    if "disable_unused_snapshots" not in config.option:
        return (
            "this syrupy takes snapshots used in a new process for unused, "
            "and --snapshot-update deletes them"
        )
    config.option.disable_unused_snapshots = True
    return (
        "syrupy does not look for unused snapshots, since it cannot see those used in a new process"
    )


# In the child, in the order of its start.


def before_child_starts(options: Namespace, *, is_rerun: bool) -> None:
    """pytest-cov reads its options before any conftest. Here it only measures."""
    if is_rerun:
        options.cov_source = []
    if not getattr(options, "cov_source", None):
        return
    options.cov_report = {"": None}
    options.cov_fail_under = 0
    options.cov_append = False
    options.numprocesses = None
    options.dist = "no"
    options.distload = False


def switch_off_options(config: pytest.Config) -> None:
    for name, value in _OPTIONS_OFF.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)


def drop_retriers(config: pytest.Config) -> None:
    """Before they are configured, since each would connect to xdist's controller."""
    if _drop(config, _RETRIERS):
        config.addinivalue_line("markers", "flaky")


def pose_as_worker(config: pytest.Config, packed: Mapping[str, bytes]) -> None:
    """Suites choose cards and ports by `worker_id`, and skip the controller's set-up in workers."""
    if not packed:
        return
    given = {name: marshal.loads(value) for name, value in packed.items()}
    vars(config).update(workerinput=given, workeroutput={})
    # As a worker, pytest-cov would start anew, in a sandbox's directory. No option prevents that.
    coverage = config.pluginmanager.get_plugin("_cov")
    if coverage:
        vars(coverage)["_is_worker"] = lambda session: False


def drop_choosers(config: pytest.Config) -> None:
    """Once they are configured, since pytest makes its own only then."""
    _drop(config, _CHOOSERS)
    for name in _PYTESTS_CHOOSERS:
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)


def _drop(config: pytest.Config, packages: Collection[str]) -> bool:
    """Unregister the plugins of these packages. Returns whether there were any."""
    plugins = [each for each in config.pluginmanager.get_plugins() if package_of(each) in packages]
    for plugin in plugins:
        config.pluginmanager.unregister(plugin)
    return bool(plugins)

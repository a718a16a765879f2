"""What an interpreter must do about other plugins, pytest's own among them, since each runs in its parent too."""

from __future__ import annotations

import os
from collections.abc import Iterator

import pytest

#: What belongs to the run as a whole, and is left to the parent.
OPTIONS_OFF: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "pastebin", "debug", "allure_report_dir", "numprocesses")),
    **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave")),
    **dict.fromkeys(("usepdb", "trace", "lf", "failedfirst", "newfirst", "cacheclear", "json_report"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset", "looponfail", "distload"), False),
    "store_durations": False,
    "disable_unused_snapshots": True,
    "log_file": os.devnull,
    "dist": "no",
    "tx": [],
    "maxfail": 0,
    "no_summary": True,
    "no_header": True,
}
#: They decide whether, where or how often a test runs, which the parent has done.
PLUGINS_OFF = (
    *("lfplugin", "nfplugin", "stepwiseplugin", "dependency", "pytest_forked"),
    *("rerunfailures", "flaky", "pytest-retry"),
)


def seeds(config: pytest.Config) -> dict[str, object]:
    """An interpreter would draw its own, and the seed that the run prints would repeat nothing."""
    options = vars(config.option).items()
    return {name: value for name, value in options if name.endswith("seed") and isinstance(value, int | str)}


def prepare(item: pytest.Item) -> Iterator[str]:
    """Some plugins gather a fixture's results for the run's end, and get none from an interpreter. Yields warnings."""
    config, fixtures = item.config, getattr(item, "fixturenames", ())
    if "benchmark" in fixtures and config.pluginmanager.hasplugin("benchmark"):
        yield "pytest-benchmark does not list, save or compare the times of a test in a new interpreter"
    if "snapshot" in fixtures and config.pluginmanager.hasplugin("syrupy"):
        if "disable_unused_snapshots" in config.option:
            config.option.disable_unused_snapshots = True
            yield "syrupy does not look for unused snapshots, since it cannot see those used in a new interpreter"
        else:
            yield "this syrupy takes snapshots used in a new interpreter for unused, and --snapshot-update deletes them"

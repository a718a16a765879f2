"""Commands that run a failed test again: to investigate it, or to show what was found.

Each is the run's own command line, as far as that applies to single tests and may be stored.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pytest

from pytest_npudebug.system.secrets import is_harmless_value, looks_secret, secrets
from pytest_npudebug.system.unpatched import os, shlex, shutil

#: Options that belong to the whole run, or could leave the test out.
_NOT_FOR_ONE_TEST = re.compile(
    r"-[nkm]|--(numprocesses|maxprocesses|dist|tx|lf|last-failed|sw|stepwise|splits|group"
    r"|ff|failed-first|nf|new-first|reverse"
    r"|shard-id|num-shards|reruns|basetemp|junit-?xml|html|report-log|(no-)?cov"
    r"|npu-(run-name|keep-runs|watch|investigate))(-.*)?"
)
#: Options that set a name to a value. The name says what the value is.
_SETS_A_NAME = ("-o", "--override-ini", "--npu-env")
#: The options of pytest and of this plugin whose values are never secret. pytest reserves all
#: lowercase short options for itself.
_HARMLESS = re.compile(
    r"-[a-zW]|--npu-.*|--(rootdir|confcutdir|config-file|import-mode|assert|tb|capture|color"
    r"|show-capture|pythonwarnings|ignore|ignore-glob|deselect|log-(cli-)?level|asyncio-mode)"
)


class RerunCommand(NamedTuple):
    """A shell command that runs some tests as this run does."""

    text: str
    #: The run's flags that it lacks, because their values could be secret.
    withheld: list[str]


def investigate_advice(item: pytest.Item) -> str:
    command = _command([item], ["--npu-investigate"])
    advice = f"\nTo find the line and the values: {command.text}"
    if command.withheld:
        flags = ", ".join(command.withheld)
        return f"\nAdd your own {flags} to the next command: such values are not stored.{advice}"
    return advice


def command_to_show(tests: Sequence[pytest.Item]) -> RerunCommand:
    """Runs these tests in this order, in one process, and investigates nothing."""
    config = tests[0].config
    flags = ["--npu-watch"]  # Its wait for the card may be what fails the test.
    if len(tests) > 1:
        # The ini file may ask for workers or for shuffling.
        if hasattr(config, "workerinput"):
            flags.append("-n0")
        if config.getoption("randomly_reorganize", False):
            flags.append("--randomly-dont-reorganize")
        if config.getoption("random_order_enabled", False):
            flags.append("--random-order-bucket=none")
    return _command(tests, flags)


def _command(tests: Sequence[pytest.Item], flags: Sequence[str]) -> RerunCommand:
    config = tests[0].config
    words = [os.fspath(word) for word in config.invocation_params.args]
    kept, withheld = options_for_one_test(words, config.option.file_or_dir or ())
    python = sys.executable
    if shutil.which("python") == python:
        python = "python"
    names = [_test_argument(test) for test in tests]
    return RerunCommand(shlex.join([python, "-m", "pytest", *kept, *flags, *names]), withheld)


def options_for_one_test(
    words: Sequence[str], tests: Collection[str]
) -> tuple[list[str], list[str]]:
    """The words to repeat, and the flags that are left out because they could hold a secret."""
    kept = []
    withheld = []
    for option in _options(words, tests):
        flag, values = _flag_and_values(option)
        if _NOT_FOR_ONE_TEST.fullmatch(flag):
            continue
        if all(_is_harmless(value, flag) for value in values):
            kept += option
        elif flag not in withheld:
            withheld.append(flag)
    return kept, withheld


def _options(words: Sequence[str], tests: Collection[str]) -> list[list[str]]:
    """Each flag, with the words that follow it."""
    options = []
    for word in words:
        if word.startswith("-"):
            options.append([word])
        elif options and word not in tests:
            options[-1].append(word)
    return options


def _flag_and_values(option: Sequence[str]) -> tuple[str, list[str]]:
    first, *values = option
    if first.startswith("--"):
        flag, _, attached = first.partition("=")
    else:
        flag = first[:2]
        attached = first[2:]
    if attached:
        values.insert(0, attached)
    return flag, values


def _is_harmless(value: str, flag: str) -> bool:
    if secrets.mask(value) != value:
        return False
    if flag in _SETS_A_NAME:
        flag, _, value = value.partition("=")
    elif _HARMLESS.fullmatch(flag):
        return True
    if looks_secret(flag):
        return False
    return not value or is_harmless_value(value, flag) or os.path.exists(value)


def _test_argument(item: pytest.Item) -> str:
    nodeid = re.sub(r"@[^]:]*$", "", item.nodeid)  # Without xdist's group.
    if secrets.mask_nodeid(nodeid) != nodeid:
        nodeid = nodeid.partition("[")[0]  # All of its cases, since this one cannot be named.
    file = os.path.relpath(item.path, item.config.invocation_params.dir)
    _, *names = nodeid.split("::")
    return "::".join([file, *names])

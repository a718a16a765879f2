"""The options of a pytest run, from its flags and its ini file."""

from __future__ import annotations

import pytest

from pytest_npudebug.core.option_table import Program
from pytest_npudebug.core.options import IniFile, Options, read_values
from pytest_npudebug.diagnosis.loader import user_rules
from pytest_npudebug.system import environ
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, os


def read_options(config: pytest.Config, flags: object, cwd: Path) -> Options:
    """`flags` is `config.option`, or before the conftests are loaded, what is known of it."""
    ini_folder = cwd
    if config.inipath:
        ini_folder = Path(config.inipath.parent)
    values = read_values(Program.PYTEST, flags, cwd, IniFile(config.getini, ini_folder))
    options = Options.from_values(Program.PYTEST, values, cwd, environ.current())
    if options.rules:
        user_rules(options.rules)  # A bad file is refused now, not at the first failure.
    secrets.learn_arguments([os.fspath(word) for word in config.invocation_params.args])
    secrets.learn_arguments(os.environ.get("PYTEST_ADDOPTS", "").split())
    secrets.learn_arguments(config.getini("addopts"))
    return options

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import pytest

from pytest_npudebug.system import imports
from pytest_npudebug.system.imports import after_import, importer_of


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes modules that can be imported. Those named lib* count as installed."""
    installed = tmp_path / "site-packages"
    installed.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setattr(imports, "_noted", {})
    names = []

    def write(**sources):
        for name, source in {"vendor": "class Tensor: pass", **sources}.items():
            folder = installed if name.startswith("lib") else tmp_path
            (folder / f"{name}.py").write_text(source)
            names.append(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def noting():
    stop = imports.note_imports()
    yield
    stop()


@pytest.mark.usefixtures("noting")
@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({"first": "import vendor", "second": "import vendor"}, "first.py"),
        ({"first": "import os", "second": "from vendor import Tensor"}, "second.py"),
        ({"first": "import inner", "inner": "import vendor as v", "second": ""}, "inner.py"),
        ({"first": "def f():\n    import vendor\nf()", "second": ""}, "first.py"),
        (
            {"first": "import library", "library": "import vendor", "second": "import vendor"},
            "first.py, through library",
        ),
        (
            {
                "first": "import importlib.util as u; u.find_spec('vendor')",
                "second": "import vendor",
            },
            "second.py",
        ),
    ],
)
def test_the_importer_is_the_users_innermost_file_at_the_import(modules, sources, expected):
    modules(**sources)
    import_module("first")
    import_module("second")
    assert importer_of("vendor") == expected


@pytest.mark.usefixtures("noting")
def test_an_installed_plugin_that_imports_is_named_as_a_package(modules):
    modules(library="import vendor")
    manager = pytest.PytestPluginManager()
    manager.import_plugin("library")
    assert importer_of("vendor") == "the package library"


def test_an_import_before_the_noting_has_no_importer(modules):
    modules()
    import_module("vendor")
    assert importer_of("vendor") is None


@pytest.mark.usefixtures("noting")
def test_the_variables_are_those_of_the_moment_of_the_import(modules, monkeypatch):
    modules()
    find_spec("vendor")
    assert imports.variables_at_import("vendor") is None
    monkeypatch.setenv("LEVEL", "early")
    import_module("vendor")
    os.environ["LEVEL"] = "late"
    assert imports.variables_at_import("vendor")["LEVEL"] == "early"


def test_the_callback_follows_the_import_and_leaves_no_trace(modules):
    modules(other="")
    finders = list(sys.meta_path)
    calls = []
    with after_import("vendor", lambda: calls.append(sys.modules["vendor"].Tensor.__name__)):
        other = import_module("other")
        assert calls == []
        vendor = import_module("vendor")
    assert calls == ["Tensor"]
    assert sys.meta_path == finders
    assert type(vendor.__loader__) is type(other.__loader__)


def test_the_callback_comes_at_once_for_a_module_that_is_imported():
    calls = []
    with after_import("os", lambda: calls.append("at once")):
        assert calls == ["at once"]


def test_two_callbacks_can_wait_for_one_module(modules):
    modules()
    calls = []
    with (
        after_import("vendor", lambda: calls.append("outer")),
        after_import("vendor", lambda: calls.append("inner")),
    ):
        import_module("vendor")
    assert sorted(calls) == ["inner", "outer"]


@pytest.mark.usefixtures("noting")
def test_of_the_modules_within_packages_only_the_chosen_are_noted(modules, tmp_path):
    modules(first="import kit.chosen, kit.other")
    (tmp_path / "kit").mkdir()
    for name in ("__init__", "chosen", "other"):
        (tmp_path / f"kit/{name}.py").touch()
    imports.note_only({"kit.chosen"})
    with mock.patch.dict(sys.modules):
        import_module("first")
    importers = [importer_of(name) for name in ("kit", "kit.chosen", "kit.other")]
    assert importers == ["first.py", "first.py", None]

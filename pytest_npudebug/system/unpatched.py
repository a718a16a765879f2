"""The plugin's own copies of those modules of the standard library that suites patch.

pytest calls the plugin while a suite's fixtures are alive, and those may have patched `os.remove`,
`open` or `time.time` with a mock, pyfakefs or freezegun. The plugin must not call such a patch, and
must not lift it either, since the test's other threads rely on it. So it keeps copies that nobody
else knows of, as coverage.py does with `os`. The package imports these names from here:

    from pytest_npudebug.system.unpatched import Path, open, os, shutil

A copy of a Python module is made by running its code once more, so that the copy of `shutil` calls
the copy of `os`. No copy is in `sys.modules`, and no real module is changed.

A copy has classes of its own: the `subprocess.TimeoutExpired` from here is not the one that a test
catches. Take what is handed to users from the real module. `Path` is safe to hand over.
Bad JSON raises either the real `JSONDecodeError` or the copy's, so catch `ValueError`.

PYTEST_DONT_REWRITE: every pytest process imports this, and it has no asserts.
"""

from __future__ import annotations

import _io
import importlib
import importlib.util
import os as real_os
import pathlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = [
    "Path",
    "copy",
    "copy_of",
    "csv",
    "datetime",
    "fcntl",
    "hashlib",
    "json",
    "marshal",
    "open",
    "os",
    "select",
    "shlex",
    "shutil",
    "signal",
    "subprocess",
    "tempfile",
    "threading",
    "time",
]

#: Modules and packages that call others by name. Their code is run again.
_RUN_AGAIN = {
    "genericpath",
    "glob",
    "json",
    "linecache",
    "os",
    "pathlib",
    "posixpath",
    "psutil",
    "selectors",
    "shlex",
    "shutil",
    "subprocess",
    "tempfile",
    "tokenize",
}
#: For these it is enough to note what their names stand for before any test has run.
_NOTED = (
    "builtins",
    "copy",
    "csv",
    "datetime",
    "fcntl",
    "hashlib",
    "io",
    "marshal",
    "select",
    "signal",
    "sys",
    "threading",
    "time",
)

_copies: dict[str, Any] = {}


def copy_of(name: str) -> Any:
    """The plugin's own copy of a module that is listed above. It is made at the first call."""
    if name not in _copies:
        _run_again(name)
    return _copies[name]


def _noted(name: str) -> ModuleType:
    """A module with the present contents of the real one."""
    noted = ModuleType(f"unpatched {name}")  # pyfakefs and freezegun know modules by their names.
    for key, value in vars(importlib.import_module(name)).items():
        if key not in ("__name__", "__spec__"):
            setattr(noted, key, value)
    return noted


def _run_again(name: str) -> None:
    """Run a module's code as an import would, but into `_copies`, and with `_import`."""
    package, _, member = name.rpartition(".")
    if package:
        copy_of(package)
    if name in _copies:  # The package has imported it.
        return
    spec: Any = importlib.import_module(name).__spec__
    code = spec.loader.get_code(name)
    if code is None:  # Native code calls nothing by name.
        _copies[name] = _noted(name)
    else:
        _copies[name] = importlib.util.module_from_spec(spec)
        vars(_copies[name])["__builtins__"] = vars(_copies["builtins"])
        exec(code, vars(_copies[name]))
    if name in sys.stdlib_module_names:  # pyfakefs would know it by its name, and replace it.
        _copies[name].__name__ = f"unpatched {name}"
    if package:
        setattr(_copies[package], member, _copies[name])


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    """What an `import` statement does inside a copy: it gives a copy where there is to be one."""
    if level and globals:
        name = importlib.util.resolve_name("." * level + name, globals["__package__"])
    top = name.partition(".")[0]
    if top not in _RUN_AGAIN and name not in _NOTED:
        return importlib.__import__(name, fromlist=fromlist or ())
    module = copy_of(name)
    if not fromlist:
        return copy_of(top)
    for member in fromlist:
        if hasattr(module, "__path__") and member != "*" and not hasattr(module, member):
            copy_of(f"{name}.{member}")
    return module


def _on_the_copy(name: str) -> Callable[..., Any]:
    """A method of `Path` that leaves the work to the copy of pathlib."""

    def method(path: Path, *arguments: Any, **options: Any) -> Any:
        result = getattr(_pathlib.Path(str(path)), name)(*arguments, **options)
        if isinstance(result, _pathlib.Path):
            return Path(str(result))
        if name in ("glob", "iterdir", "rglob"):
            return _paths(result)
        return result

    return method


def _paths(found: Iterator[object]) -> Iterator[Path]:
    for path in found:
        yield Path(str(path))


_copies.update({name: _noted(name) for name in _NOTED})
_copies["builtins"].__import__ = _import
_copies["builtins"].open = _copies["io"].open = _io.open
_copies["sys"].modules = _copies  # `os` and psutil enter modules there themselves.
copy_of("os").environ = real_os.environ  # A process has only one environment.
copy_of("os").environb = real_os.environb
_pathlib = copy_of("pathlib")

if TYPE_CHECKING:
    import copy
    import csv
    import datetime
    import fcntl
    import hashlib
    import json
    import marshal
    import os
    import select
    import shlex
    import shutil
    import signal
    import subprocess
    import tempfile
    import threading
    import time
    from builtins import open  # noqa: UP029
    from pathlib import Path
else:
    copy = copy_of("copy")
    csv = copy_of("csv")
    datetime = copy_of("datetime")
    fcntl = copy_of("fcntl")
    hashlib = copy_of("hashlib")
    json = copy_of("json")
    marshal = copy_of("marshal")
    os = copy_of("os")
    select = copy_of("select")
    shlex = copy_of("shlex")
    shutil = copy_of("shutil")
    signal = copy_of("signal")
    subprocess = copy_of("subprocess")
    tempfile = copy_of("tempfile")
    threading = copy_of("threading")
    time = copy_of("time")

    def open(*arguments, **options):
        """The built-in `open`. pyfakefs would replace a plain second name for it."""
        return _copies["builtins"].open(*arguments, **options)

    class PosixPath(pathlib.PosixPath):
        """A `pathlib.Path` that always reaches the real disk."""

        __slots__ = ()

        @classmethod
        def cwd(cls):
            return cls(os.getcwd())

        @classmethod
        def home(cls):
            return cls("~").expanduser()

        absolute = _on_the_copy("absolute")
        chmod = _on_the_copy("chmod")
        exists = _on_the_copy("exists")
        expanduser = _on_the_copy("expanduser")
        glob = _on_the_copy("glob")
        is_dir = _on_the_copy("is_dir")
        is_file = _on_the_copy("is_file")
        is_symlink = _on_the_copy("is_symlink")
        iterdir = _on_the_copy("iterdir")
        lstat = _on_the_copy("lstat")
        mkdir = _on_the_copy("mkdir")
        open = _on_the_copy("open")
        read_bytes = _on_the_copy("read_bytes")
        read_text = _on_the_copy("read_text")
        readlink = _on_the_copy("readlink")
        rename = _on_the_copy("rename")
        replace = _on_the_copy("replace")
        resolve = _on_the_copy("resolve")
        rglob = _on_the_copy("rglob")
        rmdir = _on_the_copy("rmdir")
        stat = _on_the_copy("stat")
        symlink_to = _on_the_copy("symlink_to")
        touch = _on_the_copy("touch")
        unlink = _on_the_copy("unlink")
        write_bytes = _on_the_copy("write_bytes")
        write_text = _on_the_copy("write_text")

    Path = PosixPath

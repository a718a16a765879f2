"""Redacting a private temporary folder after the process that owned it was killed.

The folder's logs must survive, since they are all that says what happened, but its raw tensors must
not. Nothing in a process runs after SIGKILL, so a shell waits outside it, on a pipe. If the folder
is still there when the pipe closes, the shell runs this module.
"""

from __future__ import annotations

import sys

from pytest_npudebug.core.backend import Backends
from pytest_npudebug.store.redaction import redact_tree
from pytest_npudebug.system import environ
from pytest_npudebug.system.process_tree import psutil
from pytest_npudebug.system.unpatched import Path, os, subprocess

#: It goes to the background, so that it is no child of a process whose tests count their children.
_SCRIPT = 'exec 3<&0; (read line <&3; test -d "$0" && exec "$@") &'


def start(folder: Path, after: int | None) -> int:
    """Returns the descriptor whose closing, by anyone or by death, sets the janitor to work.

    `after` is a process that may still need the raw files then, and is waited for as well.
    """
    command = [sys.executable, "-m", __name__, str(folder)]
    if after:
        command.append(str(after))
    import_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    reader, writer = os.pipe()
    try:
        subprocess.run(
            ["/bin/sh", "-c", _SCRIPT, str(folder), *command],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={**environ.current(), "PYTHONPATH": import_path},
            start_new_session=True,
            check=True,
        )
    except BaseException:
        os.close(writer)
        raise
    finally:
        os.close(reader)
    return writer


def main(folder: str, after: str | None = None) -> None:
    if after:
        _wait_for(int(after))
    redact_tree(Path(folder), Backends().kinds.values())


def _wait_for(pid: int) -> None:
    try:
        psutil.Process(pid).wait()
    except psutil.NoSuchProcess:
        return


if __name__ == "__main__":
    main(*sys.argv[1:])

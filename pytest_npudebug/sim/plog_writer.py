"""CANN's log library: configured once, buffered, and written by a thread every 200 ms."""

from __future__ import annotations

import sys
from collections import defaultdict

from pytest_npudebug.ascend import locations
from pytest_npudebug.core.variables import Env
from pytest_npudebug.sim import common
from pytest_npudebug.system import clock
from pytest_npudebug.system.unpatched import os, threading

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")
_DEFAULT_LEVEL = 3
_FLUSH_SECONDS = 0.2


class _PendingLines:
    """What one process has yet to write. A fork starts with a new one."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        #: By category: "debug" or "run".
        self.lines: dict[str, list[str]] = defaultdict(list)
        self.file_names: dict[str, str] = {}
        self.has_writer = False


class PlogWriter:
    """The simulated runtime makes one at its import, which fixes the directory and the level."""

    def __init__(self, env: Env) -> None:
        self._root = common.destination(locations.PLOG, env)
        self._prints = locations.printing_variable(env) is not None
        self._level = _DEFAULT_LEVEL
        level = env.get("ASCEND_GLOBAL_LOG_LEVEL", "").lstrip()
        if level in ("0", "1", "2", "3", "4"):
            self._level = int(level)
        self._buffer = _PendingLines()
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._buffer = _PendingLines()

    def log(self, level: str, module: str, message: str, category: str = "debug") -> None:
        """Add a line. The log level holds back lines of the debug log only."""
        if category == "debug" and _LEVELS.index(level) < self._level:
            return
        line = _line(level, module, message)
        if self._prints:
            sys.stdout.write(line)
            return
        buffer = self._buffer
        with buffer.lock:
            buffer.lines[category].append(line)
            if not buffer.has_writer:
                buffer.has_writer = True
                common.mark(self._root)
                writer = threading.Thread(
                    target=self._write_forever, name="simulated plog", daemon=True
                )
                writer.start()

    def _write_forever(self) -> None:
        while True:
            clock.sleep(_FLUSH_SECONDS)
            self.flush()

    def flush(self) -> None:
        buffer = self._buffer
        with buffer.lock:
            if self._root:
                for category, lines in buffer.lines.items():
                    new_name = f"plog-{os.getpid()}_{common.file_stamp()}.log"
                    name = buffer.file_names.setdefault(category, new_name)
                    common.write(self._root / category / "plog" / name, "".join(lines), "ab")
            buffer.lines.clear()


def _line(level: str, module: str, message: str) -> str:
    now = common.now()
    milliseconds, microseconds = divmod(now.microsecond, 1000)
    when = f"{now.isoformat('-', 'seconds')}.{milliseconds:03}.{microseconds:03}"
    pid = os.getpid()
    thread = str(pid)
    if module == "IDEDD":
        # msaicerr finds a dump only through the dump library's own way of giving the thread.
        thread = f"[tid:{pid}]"
    return f"[{level}] {module}({pid},python3):{when} [sim.cc:1]{thread} {message}\n"

"""The fork server, as the process that uses it sees it."""

from __future__ import annotations

# Not from `socket`, whose class a suite may have replaced to keep its tests off the network.
from _socket import (
    AF_UNIX,
    MSG_DONTWAIT,
    MSG_NOSIGNAL,
    SCM_RIGHTS,
    SHUT_RDWR,
    SOCK_SEQPACKET,
    SOL_SOCKET,
    socket,
    socketpair,
)
from array import array
from collections.abc import Mapping, Sequence
from pickle import dump  # By name, since a test may patch the module.

from pytest_npudebug.system import helpers
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.fork_server.plan import PreloadPlan
from pytest_npudebug.system.supervisor import STDERR, Supervised, describe_exit, memory_file
from pytest_npudebug.system.unpatched import Path

#: Its arguments: `helpers.MARK`, the descriptors of the socket and of the plan,
#: and the `sys.path` for the imports.
_BOOT = (
    "import sys; path = sys.path[:]; sys.path[:] = sys.argv[4:]; "
    "from pytest_npudebug.system.fork_server.server import serve; "
    "exec(serve(path), {'__name__': '__main__'})"
)
_PRELOAD_SECONDS = 300.0
#: How long the server gets to run the preloaded modules' exit handlers.
_EXIT_SECONDS = 10.0


class CannotFork(Exception):
    """The server did not start, or it loaded something that a fork must not inherit."""


class _Forked(Supervised):
    """A supervised command whose subreaper is a fork of the server, and not a new program."""

    def __init__(
        self,
        server: socket,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        pass_fds: Sequence[int],
    ) -> None:
        self._server = server
        super().__init__(argv, env, cwd, pass_fds)

    def _start_subreaper(self, stdin: int, stdout: int, descriptors: Sequence[int]) -> None:
        numbers = array("i", [stdin, stdout, *descriptors])
        # A server that has died gives no pid, like one that declines.
        with ignoring(OSError, doing="ask the fork server for a process"):
            self._server.sendmsg([b"."], [(SOL_SOCKET, SCM_RIGHTS, numbers)], MSG_NOSIGNAL)

    def _reap_subreaper(self) -> None:
        """The server does that."""


class ForkServer:
    """One running server. It ends with `close`, or with this process.

    `python` is the interpreter with its flags. The constructor waits for the plan's imports, and
    raises `CannotFork` if they fail.
    """

    def __init__(
        self, python: Sequence[str], env: Mapping[str, str], cwd: Path, plan: PreloadPlan
    ) -> None:
        self.plan = plan
        self._python = list(python)
        self._cwd = cwd
        self._socket, theirs = socketpair(AF_UNIX, SOCK_SEQPACKET)
        try:
            self._process = self._start_server(env, theirs.fileno())
        finally:
            theirs.close()
        try:
            self._wait_until_ready()
        except BaseException:
            self._process.end()
            self.close()
            raise

    def _start_server(self, env: Mapping[str, str], requests: int) -> Supervised:
        # The plan holds the values of variables, so it is kept off the command line.
        with memory_file() as file:
            dump(self.plan, file)
            descriptors = [requests, file.fileno()]
            arguments = [helpers.MARK, *map(str, descriptors)]
            path = [*self.plan.path, *helpers.IMPORT_PATH]
            argv = [*self._python, "-c", _BOOT, *arguments, *path]
            return Supervised(argv, env, self._cwd, descriptors)

    def _wait_until_ready(self) -> None:
        self._process.wait(_PRELOAD_SECONDS, self._socket.fileno())
        try:
            is_ready = bool(self._socket.recv(1, MSG_DONTWAIT))
        except BlockingIOError:
            raise CannotFork(f"its imports took more than {_PRELOAD_SECONDS:g} s") from None
        if is_ready:
            return
        status = self._process.wait(_EXIT_SECONDS)
        lines = self._process.read(STDERR).decode(errors="replace").strip().splitlines()
        if status == 1 and lines:
            raise CannotFork(lines[-1])
        raise CannotFork(f"it {describe_exit(status or 0)}")

    def start(
        self, code: str, args: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()
    ) -> Supervised | None:
        """A process like `python -c code args`, or None if the server cannot give one.

        The caller has asked `PreloadPlan.obstacles` whether a fork will do.
        """
        argv = [*self._python, "-c", code, *args]
        process = _Forked(self._socket, argv, env, self._cwd, pass_fds)
        if process.pid:
            return process
        process.close()
        return None

    @property
    def is_alive(self) -> bool:
        return self._process.wait(0) is None

    def retire(self) -> None:
        """Take no more requests. The server exits once its forks have."""
        # Closing is not enough while a fork of this process holds the socket.
        with ignoring(OSError, doing="retire the fork server"):
            self._socket.shutdown(SHUT_RDWR)

    def close(self) -> None:
        self.retire()
        self._socket.close()
        self._process.wait(_EXIT_SECONDS)
        self._process.close()

"""torch_npu, Huawei's extension of PyTorch.

The calls go to the native `torch_npu._C`. The functions of `torch.npu` would open a card, and they
call each other through names that a test may have patched.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NoReturn
from warnings import catch_warnings, simplefilter

from pytest_npudebug.ascend import installation, torch_variables
from pytest_npudebug.ascend.acl_in_use import acl_json_in_use, section_of
from pytest_npudebug.ascend.acl_sections import EXCEPTION_SCENES
from pytest_npudebug.ascend.profiling import torch_profiler
from pytest_npudebug.core import pytorch
from pytest_npudebug.core.framework import CannotWait, Framework, NotNow
from pytest_npudebug.core.numbers import Numbers
from pytest_npudebug.core.pytorch import comparison
from pytest_npudebug.core.pytorch.tracer import TorchTracer
from pytest_npudebug.core.variables import Changes, Env, Problem, Read
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.originals import Originals
from pytest_npudebug.system.unpatched import Path, os, signal

_NATIVE = "torch_npu._C"
_STATE = "torch_npu.npu"
_CARDS = "ASCEND_RT_VISIBLE_DEVICES"
_COUNT_SECONDS = 10
#: How CANN refuses a wait while any stream of the card is being captured into a graph.
_CAPTURING = re.compile(r"error code(?: is |:)107027\b")
#: The variable is read at every wait, so a test's bad value would fail the plugin's wait too.
_BAD_TIME_LIMIT = "ACL_DEVICE_SYNC_TIMEOUT must be positive"
_COMPARE_WITH_CPU = "To compare each operator with the CPU, use Huawei's msprobe."
_SET_ENV = (
    "Run `source set_env.sh` from CANN's directory, usually /usr/local/Ascend/ascend-toolkit."
)


class TorchNpu(Framework):
    """What the Ascend backend asks about torch_npu. A process has one."""

    modules = ("torch_npu",)
    packages = ("torch", "torch_npu", "torchair")
    base_packages = (pytorch.TORCH,)
    preload = (
        "torch.distributed.tensor",
        "torch.distributed._tensor.experimental",
        "torch.distributed._shard.sharded_tensor",
    )
    variables = torch_variables.VARIABLES
    lookalikes = torch_variables.LOOKALIKES

    def __init__(self) -> None:
        self._originals = Originals("torch_npu", _NATIVE, _STATE, *torch_profiler.MODULES)
        #: Remembered, because a test may patch torch_npu's own flag.
        self._was_seen_started = False
        #: A fork of a process that has used a card lacks the queue's thread, so a wait would hang.
        self._is_fork_of_user = False
        os.register_at_fork(after_in_child=self._after_fork)
        self.profiler = torch_profiler.TorchNpuProfiler(self._originals, self.synchronize)
        self.tracer = TorchTracer("torch_npu", _COMPARE_WITH_CPU, self._has_begun_a_capture)

    def watch_imports(self) -> None:
        self._originals.watch()

    def is_imported(self) -> bool:
        return "_initialized" in self._originals.variables(_STATE)

    def has_started(self) -> bool:
        if self._is_fork_of_user:
            return False
        if not self._was_seen_started and self._was_used():
            self._was_seen_started = self._originals.variables(_STATE).get("_initialized") is True
        return self._was_seen_started

    def has_read(self, moment: Read, *, thorough: bool) -> bool:
        if self._was_used():
            return True
        return moment is Read.CARD_COUNT and thorough and self._has_counted_cards()

    def _was_used(self) -> bool:
        """Whether it has begun to start a card, here or before a fork."""
        # The value itself says nothing: it comes from `os.getpid`, which a test may have patched.
        return self._originals.variables(_STATE).get("_original_pid", False) is not False

    def _after_fork(self) -> None:
        if self._was_used():
            self._is_fork_of_user = True

    def blocking_variables(self) -> Changes:
        return {"ASCEND_LAUNCH_BLOCKING": "1"}

    def switches_dumps_on(self, env: Env, cwd: Path) -> bool:
        package = installation.torch_npu_dir()
        if package is None or acl_json_in_use(env, cwd):
            return False
        return _own_acl_json_dumps(package)

    def conflicts(self, env: Env) -> Iterator[Problem]:
        return torch_variables.conflicts(env)

    def versions(self) -> dict[str, str]:
        return pytorch.versions("torch_npu")

    def installation_problems(self, env: Env) -> Iterator[Problem]:
        if installation.torch_npu_dir() is not None:
            yield from _library_problems(env)
            yield from _path_problems(env)

    # Memory and numbers.

    def allocated_bytes(self) -> int | None:
        if not self.has_started():
            return 0
        if not self._has_memory_statistics():
            return None
        statistics_of = self._required("_npu_memoryStats")
        cards = self._open_cards(self._required("_npu_getDevice")())
        return sum(statistics_of(card)["allocated_bytes"]["all"]["current"] for card in cards)

    def compared_numbers(self, error: BaseException) -> Numbers | None:
        return comparison.compared_numbers(error)

    def _has_begun_a_capture(self) -> bool:
        return self.has_started() and self._is_capturing()

    # The wait.

    def synchronize(self) -> None:
        """Wait for each open card. `torch.npu.synchronize()` covers only the current one."""
        __tracebackhide__ = True
        if not self.has_started():
            return
        try:
            self._wait_for_open_cards()
        except RuntimeError as error:
            if _CAPTURING.search(str(error)):
                raise NotNow("a graph is being captured") from error
            if _BAD_TIME_LIMIT in str(error):
                raise CannotWait(f"{_BAD_TIME_LIMIT}.") from error
            raise
        except (TypeError, KeyError) as error:
            raise CannotWait(f"this torch_npu's private functions differ: {error!r}.") from error

    def _wait_for_open_cards(self) -> None:
        __tracebackhide__ = True
        current = self._required("_npu_getDevice")()
        cards = self._open_cards(current)
        if cards == [current]:
            self._wait_for_current_card()
        elif cards:
            set_device = self._required("_npu_setDevice")
            # This makes a card the current one without opening it. Older releases always open it.
            go_back = self._optional("_npu_maybeExchangeDevice") or set_device
            try:
                for card in cards:
                    set_device(card)
                    self._wait_for_current_card()
            finally:
                go_back(current)

    def _wait_for_current_card(self) -> None:
        __tracebackhide__ = True
        if self._is_capturing():
            raise NotNow("a graph is being captured")
        self._required("_npu_synchronize")()

    def _is_capturing(self) -> bool:
        """For the current stream. Asking is better than a refused wait, which CANN would log."""
        ask = self._optional("_npu_isCurrentStreamCapturing")
        if ask is not None:
            with ignoring(RuntimeError, doing="ask torch_npu whether a graph is being captured"):
                return bool(ask())
        return False

    def _open_cards(self, current: int) -> list[int]:
        cards = range(self._required("_npu_getDeviceCount")())
        # The card that this thread has set, or -1. The current one is 0 even if none was set.
        local_device = self._optional("_npu_getLocalDevice")
        own = current
        if local_device is not None:
            own = local_device()

        has_context = self._optional("_npu_hasPrimaryContext")
        if has_context is not None:
            with ignoring(RuntimeError, doing="ask CANN which cards are open"):
                return [card for card in cards if card == own or has_context(card)]
        # Releases before 2026 cannot say, but a card that holds memory is open.
        if self._has_memory_statistics():
            return [card for card in cards if card == own or self._holds_memory(card)]
        return [current]

    def _has_memory_statistics(self) -> bool:
        """Asking a custom allocator for its statistics aborts the process."""
        allocator = self._optional("_npu_getAllocatorBackend")
        return allocator is not None and allocator() == "native"

    def _holds_memory(self, card: int) -> bool:
        statistics = self._required("_npu_memoryStats")(card)
        return bool(statistics["reserved_bytes"]["all"]["current"])

    def _optional(self, name: str) -> Any:
        """A native function that only some releases have, or None."""
        return self._originals.function(_NATIVE, name)

    def _required(self, name: str) -> Any:
        function = self._optional(name)
        if function is None:
            raise CannotWait(f"{_NATIVE}.{name} is missing, or was replaced for good.")
        return function

    # Whether the list of cards can still change.

    def _has_counted_cards(self) -> bool:
        """Whether something like `torch.npu.is_available()` has made CANN read its list of cards.

        Neither torch_npu nor CANN tells, and asking for the count would itself read the list. So a
        fork asks, under a list of another length. If the answer does not follow that list, the old
        one has been read.
        """
        count_cards = self._optional("_npu_getDeviceCount")
        if count_cards is None:
            return False
        listed = [card for card in os.environ.get(_CARDS, "").split(",") if card]
        with catch_warnings():
            simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of a fork with threads.
            child = os.fork()
        if child == 0:
            _exit_with_count(count_cards, listed)
        _, status = os.waitpid(child, 0)
        count = os.waitstatus_to_exitcode(status)
        if count < 0:  # It hung or crashed, as in a fork of a runtime that has booted.
            return True
        if len(listed) == 1:
            return count == 1
        return count > 1


@cache
def _own_acl_json_dumps(package: Path) -> bool:
    """Whether the acl.json that comes with this torch_npu switches dumps on."""
    return section_of(package / "acl.json", "dump").get("dump_scene") in EXCEPTION_SCENES


def _exit_with_count(count_cards: Any, listed: list[str]) -> NoReturn:
    """In a fork: count the cards under a list of all of them if one is listed, or else of one."""
    count = 0
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_COUNT_SECONDS)
        if len(listed) == 1:
            os.unsetenv(_CARDS)
        elif listed:
            os.putenv(_CARDS, listed[0])
        else:
            os.putenv(_CARDS, "0")
        count = count_cards()
    finally:
        os._exit(count)


def _library_problems(env: Env) -> Iterator[Problem]:
    error = installation.load_cann(env).error
    if error:
        message = (
            "torch_npu is installed, but CANN's libraries cannot be loaded, "
            f"so importing it fails: {error}. {_SET_ENV}"
        )
        yield Problem("LD_LIBRARY_PATH", "error", message)


def _path_problems(env: Env) -> Iterator[Problem]:
    """What torch_npu checks at import, but only if ASCEND_HOME_PATH is set."""
    home = env.get("ASCEND_HOME_PATH")
    if home is None:
        message = f"ASCEND_HOME_PATH is not set, but torch_npu uses it. {_SET_ENV}"
        yield Problem("ASCEND_HOME_PATH", "warning", message)
        return

    for name in ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH"):
        if name not in env:
            wrong = f"{name} is not set"
        elif not os.path.exists(env[name]):
            wrong = f"{name}={env[name]!r} does not exist"
        else:
            continue
        yield Problem(name, "error", f"{wrong}, so importing torch_npu fails. {_SET_ENV}")

    if not os.path.exists(home):
        return
    for part in ("runtime", "compiler"):
        if not os.path.exists(os.path.join(home, part)):
            message = (
                f"ASCEND_HOME_PATH={home!r} has no {part} directory, so importing torch_npu fails. "
                "Install CANN's toolkit package, or name its directory."
            )
            yield Problem("ASCEND_HOME_PATH", "error", message)

"""Profiling one test: its whole call, blocks of it, or the programs that it starts."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from pytest_npudebug.core.backend import Backends
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.files import ANY_DEPTH
from pytest_npudebug.core.framework import OWN_PLACE, CannotWait, NotNow, Profiler
from pytest_npudebug.core.locations.artifacts import name_of
from pytest_npudebug.core.options import Options
from pytest_npudebug.core.settings import PROFILE, Settings
from pytest_npudebug.core.text import listing
from pytest_npudebug.core.variables import Env
from pytest_npudebug.evidence.env_plan import profile_variable
from pytest_npudebug.evidence.faults import CardError, wait_for
from pytest_npudebug.records.record import Record
from pytest_npudebug.store import run_dir
from pytest_npudebug.system import environ
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import Path

#: The run's warning names at most this many reasons.
_MOST_REASONS = 5


class ProfiledTest(Protocol):
    """The part of a test's view that `Profiling` uses. That module imports this one."""

    backends: Backends
    options: Options
    settings: Settings

    @property
    def dir(self) -> Path: ...
    @property
    def environ(self) -> Env: ...
    def set_env(self, values: Mapping[str, object]) -> None: ...
    def warn(self, text: str) -> None: ...
    def note(self, text: str) -> None: ...


def is_profiled(settings: Settings, options: Options) -> bool:
    """Whether a test's whole call is to be profiled. Its marker wins over `--npu-profile`."""
    if settings.profile is None:
        return options.profile
    return settings.profile is not False


def checked_options(backends: Backends, options: Options, *layers: object) -> dict[str, Any]:
    """The run's profile options, under those of each layer that has any. May raise an error."""
    profile_variable(backends)  # It raises if no backend in use has profiles.
    merged: dict[str, object] = dict(options.profile_options)
    for layer in layers:
        if isinstance(layer, Mapping):
            merged.update(layer)
    checked: dict[str, Any] = {}
    for backend in backends:
        checked.update(backend.profile_options(merged, options.product))
    return checked


def shortfall(records: Sequence[Record], backends: Backends, options: Options) -> str | None:
    """The one warning of a profiled run: why tests that passed have no complete profile.

    A test that left the card alone needs none, unless that is true of them all.
    """
    good_states = ["complete"]
    if checked_options(backends, options).get("analyse") is False:
        good_states.append("unparsed")

    states = set()
    tests_by_reason: dict[str, list[str]] = {}
    for record in records:
        if record.profile is None:
            continue
        states.add(record.profile.state)
        if record.outcome == "passed" and record.profile.state not in good_states:
            tests_by_reason.setdefault(_why_no_profile(record), []).append(record.nodeid)

    reasons = [
        f"{reason} ({listing(tests, 2)})" for reason, tests in tests_by_reason.items() if reason
    ]
    if not reasons and tests_by_reason and states == {"missing"}:
        reasons = ["nothing was profiled, because no test used the card"]
    if not reasons:
        return None
    return "--npu-profile got no complete profile: " + "\n".join(reasons[:_MOST_REASONS])


def _why_no_profile(record: Record) -> str:
    """Empty for a test that has not used the card."""
    problems = [entry.problem for entry in record.files if entry.kind == PROFILE and entry.problem]
    return "; ".join([*record.notes, *(f"the profile {problem}" for problem in problems)])


class _InCharge(enum.Enum):
    """Who decides what is profiled. Profilers do not nest, so it cannot be both."""

    PLUGIN = enum.auto()
    #: It has profiled a block or a program.
    TEST = enum.auto()


class Profiling:
    """The profiles of one test. Its view makes this when one is first wanted.

    The runner puts `call` around a test that is profiled as a whole. Once the test profiles a block
    or a program itself, that profile ends.
    """

    def __init__(self, test: ProfiledTest) -> None:
        self._test = test
        self._in_charge = _InCharge.PLUGIN
        #: Holds the profile of the whole call while it runs.
        self._whole_call = ExitStack()
        self._block_count = 0
        self._is_in_block = False
        self._has_given_acl_json = False

    def options(self, *more: object) -> dict[str, Any]:
        """The test's profile options, under any further ones."""
        test = self._test
        return checked_options(test.backends, test.options, test.settings.profile, *more)

    @contextmanager
    def call(self) -> Iterator[None]:
        """Profile the test's call. A profiler's error is only a note: the files are judged."""
        __tracebackhide__ = True
        profiler = None
        unused: Sequence[str] = ()
        if self._in_charge is _InCharge.PLUGIN:
            self._raise_passing_error()
            with self._noting_errors("start"):
                options = self.options()
                profiler = self._choose_profiler(options)
                if self._leaves_place_to_profiler():
                    options[OWN_PLACE] = True
                    directory = self._test.dir / PROFILE / "call"
                else:
                    directory = run_dir.make(self._root() / "call")
                if hasattr(profiler, "record_test"):
                    recording = profiler.record_test(directory, options, self._test.note)
                else:  # Another package's profiler need not subclass the protocol.
                    recording = profiler.record(directory, options)
                unused = self._whole_call.enter_context(recording)
        try:
            yield
            self._raise_passing_error()
        finally:
            if not self._should_stop_later(profiler):
                self.close()
            with self._noting_errors("export"):
                self.finish(environ.copy(self._test.environ))
            if self._in_charge is _InCharge.PLUGIN:
                self._warn_of_unused(unused)

    def close(self) -> None:
        """Stop the profile of the call, if it still runs. The runner calls this after teardown."""
        with self._noting_errors("stop"):
            self._whole_call.close()

    @contextmanager
    def block(self, options: Mapping[str, object]) -> Iterator[Path]:
        """Profile the block into a new folder, which is the context's value."""
        __tracebackhide__ = True
        if self._is_in_block:
            raise SettingError(
                "profiles do not nest: the inner one would end the outer. "
                "Profile one block after the other."
            )
        checked = self.options(options)
        profiler = self._choose_profiler(checked)
        self._block_count += 1
        directory = run_dir.make(self._hand_over() / f"block-{self._block_count}")
        self._is_in_block = True
        try:
            with profiler.record(directory, checked) as unused:
                self._warn_of_unused(unused)
                yield directory
                # A fault explains a block's missing profile better than the files do.
                for raised in self._card_errors():
                    raise raised.error
        finally:
            self._is_in_block = False

    def for_programs(self) -> Path:
        """The directory for programs that are handed an acl.json."""
        self._has_given_acl_json = True
        return self._hand_over()

    def wrap(self, argv: list[str], env: Env, wanted: bool | None) -> list[str]:
        """The command under a profiler, if that is `wanted`. None leaves it to the settings."""
        test = self._test
        if wanted is False:
            return argv
        # An acl.json that profiles and a profiler around the program exclude each other.
        by_default = is_profiled(test.settings, test.options) and not self._has_given_acl_json
        if wanted is None and not by_default:
            return argv
        for backend in test.backends:
            command = backend.profile_command(argv, test.dir / PROFILE, self.options(), env)
            if command:
                self._hand_over()
                return command
        if wanted:
            raise SettingError(
                "profile=True needs msprof on PATH. "
                "Without it, have the program use npu_debug.acl_json."
            )
        return argv

    def finish(self, env: Env) -> None:
        """Parse the raw profiles that the test's programs have left."""
        if self._in_charge is _InCharge.TEST:
            for backend in self._test.backends:
                backend.finish_profiles(self._root(), env)

    def _leaves_place_to_profiler(self) -> bool:
        """Whether `expect=` names a rule for profiles that is below the plugin's own variable."""
        test = self._test
        variable = profile_variable(test.backends)
        for word, rule in test.settings.expect_rules.items():
            if name_of(test.backends.kinds, word) == PROFILE and rule not in (None, variable):
                return True
        return False

    def _root(self) -> Path:
        """The folder of the test's profiles. Unless the user chose one, it is in the test's own."""
        test = self._test
        variable = profile_variable(test.backends)
        is_inside = Path(test.environ.get(variable, "/")).is_relative_to(test.dir)
        if not is_inside and variable not in test.settings.env:
            test.set_env({variable: test.dir / PROFILE})
        return run_dir.make(Path(test.environ[variable]))

    def _choose_profiler(self, options: Mapping[str, object]) -> Profiler:
        reasons = []
        for backend in self._test.backends:
            for profiler in backend.profilers():
                reason = profiler.unavailable(self._test.environ, options)
                if reason is None:
                    return profiler
                if reason and reason not in reasons:
                    reasons.append(reason)
        why = "; ".join(reasons) or "no backend has one"
        raise SettingError(
            f"no profiler can run in this process: {why}. "
            "For other programs, use npu_debug.acl_json or npu_debug.run."
        )

    def _should_stop_later(self, profiler: Profiler | None) -> bool:
        """Whether the test has left mocks that its teardown will lift, as with `monkeypatch`.

        A profile that the marker asks for is judged before the teardown, so it cannot wait.
        """
        if profiler is None or self._test.settings.profile is not None:
            return False
        return hasattr(profiler, "mocks_in_the_way") and bool(profiler.mocks_in_the_way())

    def _hand_over(self) -> Path:
        """Put the test in charge. What was caught so far is kept only if it is a whole profile."""
        root = self._root()
        if self._in_charge is _InCharge.PLUGIN:
            self._raise_passing_error()
            self._in_charge = _InCharge.TEST
            self._whole_call.close()
            caught = self._test.backends.kinds[PROFILE].find(root / "call", ANY_DEPTH, 0)
            if any(artifact.problem for artifact in caught):
                run_dir.remove(root / "call")
        return root

    def _card_errors(self) -> Iterator[CardError]:
        """Wait for the cards, also under `--npu-sync=off`: a profiler would do so anyway."""
        __tracebackhide__ = True
        for backend in self._test.backends:
            with ignoring(NotNow, CannotWait, doing="wait for the card around a profile"):
                raised = wait_for(backend)
                if raised is not None:
                    yield raised

    def _raise_passing_error(self) -> None:
        """Raise a card's error that comes only once, which a profiler would swallow.

        One that repeats is left for whoever waits next.
        """
        __tracebackhide__ = True
        for raised in self._card_errors():
            if not raised.repeats:
                raise raised.error

    def _warn_of_unused(self, unused: Sequence[str]) -> None:
        if unused:
            names = ", ".join(unused)
            self._test.warn(
                f"this process's profiler has no {names}; only programs get these options"
            )

    @contextmanager
    def _noting_errors(self, step: str) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            self._test.note(str(error))
        except Exception as error:
            self._test.note(f"the profiler could not {step}: {type(error).__name__}: {error}")

"""One attempt's evidence, from its start to its record."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from pytest_npudebug.cards.numbering import id_of_fault
from pytest_npudebug.core import variables
from pytest_npudebug.core.cards import Card, cards_in
from pytest_npudebug.core.causes import Diagnosis
from pytest_npudebug.core.errors import FaultWarning, NpuDebugWarning
from pytest_npudebug.core.locations.expect import Expectation
from pytest_npudebug.core.locations.locations import MAX_OWN_FILES
from pytest_npudebug.core.numbers import Numbers
from pytest_npudebug.core.settings import Settings
from pytest_npudebug.core.variables import Env
from pytest_npudebug.evidence import inventory
from pytest_npudebug.evidence.collector import Collector
from pytest_npudebug.evidence.env_plan import Plan
from pytest_npudebug.evidence.faults import expects_dump
from pytest_npudebug.evidence.launching import Launchers
from pytest_npudebug.evidence.link import Facts, Link, LocalSetup
from pytest_npudebug.evidence.memory import Holdings, advice_on
from pytest_npudebug.evidence.outside_view import OutsideView
from pytest_npudebug.evidence.places import Places
from pytest_npudebug.evidence.planner import Planner
from pytest_npudebug.evidence.run import Run
from pytest_npudebug.evidence.view import View
from pytest_npudebug.report import terminal
from pytest_npudebug.store import run_dir
from pytest_npudebug.store.journal import Journal
from pytest_npudebug.system import clock
from pytest_npudebug.system.debug_log import debug_log
from pytest_npudebug.system.unpatched import Path, os, shlex, shutil


def begin_attempt(
    run: Run,
    journal: Journal,
    collector: Collector,
    planner: Planner,
    plan: Plan | None = None,
    *,
    started: float | None = None,
) -> Evidence:
    """Begin the planner's attempt in the collector's process. Every attempt begins here.

    `plan` is the test's own, if it runs in another process than this one. `started` is given for
    an attempt that began in a process which has died since.
    """
    attempt = planner.attempt
    evidence = Evidence(run, journal, collector, planner, plan)
    if started is not None:
        attempt.start_at(started)
    else:
        with run.notices.guard("gather what was written between tests"):
            collector.deliver(None)
        attempt.start_at(evidence.start_clock())
        journal.announce(attempt, isolated=plan is not None)
    collector.open(attempt)
    attempt.log(f"attempt {attempt.record.attempt} begins in process {attempt.record.process}")
    return evidence


def drain(
    run: Run, journal: Journal, collector: Collector, *, thorough: bool = False, last: bool = False
) -> None:
    """Share out the new log lines, and amend the records of attempts that were over by then."""
    for attempt in collector.drain(thorough=thorough, last=last):
        if attempt.saved:
            attempt.log("log lines arrived late")
            planner = Planner(run, attempt, Settings(fault=attempt.fault))
            evidence = Evidence(run, journal, collector, planner)
            evidence.gather(evidence.view_from_outside(live=False), everything=False)
            journal.save(attempt)


class Evidence(Link):
    """The logs, files and cause of one attempt at a test.

    `begin_attempt` makes it before the test's setup. While the test runs, it answers the test's
    views. It is asked to `explain` when a report fails, and to `gather` the attempt's files after
    the teardown. It lives in the pytest process, also when the test does not.
    """

    def __init__(
        self,
        run: Run,
        journal: Journal,
        collector: Collector,
        planner: Planner,
        plan: Plan | None = None,
    ) -> None:
        self._run = run
        self._journal = journal
        self._planner = planner
        self.collector = collector
        self.attempt = planner.attempt
        self.record = planner.attempt.record
        self.expectations: Sequence[Expectation] = ()
        #: The variables and the working directory that decide the test's locations. With None, the
        #: test has asked for nothing, and has those of its process.
        self.env: Env | None = None
        self.cwd = run.cwd
        if plan:
            self.expectations = plan.expectations
            self.locate(variables.apply(run.inherited, plan.changes), plan.cwd)
        #: Files from before this time are not the test's. To find it takes up to a tick of the
        #: clock, so that is done only for a test that may ask about its files.
        self._exact_start: float | None = None
        #: The exceptions' messages and the output of the test.
        self._console: list[str] = []
        self._suspected: Diagnosis | None = None
        self._launchers: Launchers | None = None
        self._missed: list[Expectation] = []
        self._numbers: Numbers | None = None
        self._holdings: Holdings | None = None
        self._more_advice: Callable[[], str] | None = None

    @property
    def settings(self) -> Settings:
        return self._planner.settings

    def start_clock(self) -> float:
        """Returns the time at which the attempt starts."""
        if self.env is None:
            return clock.now()
        self._exact_start = clock.file_boundary()
        return self._exact_start

    def view_from_outside(
        self, *, live: bool, own_work: AbstractContextManager[None] | None = None
    ) -> OutsideView:
        """For a test in another process, or one that is over."""
        env = self.collector.env
        cwd = self.collector.cwd
        if self.env is not None:
            env = self.env
            cwd = self.cwd
        return OutsideView(
            self._run.backends,
            self,
            own_work or nullcontext(),
            env,
            cwd,
            console=self._console,
            live=live,
        )

    # While the test runs: see `Link`.

    def facts(self) -> Facts:
        return Facts(
            nodeid=self.record.nodeid,
            settings=_for_a_view(self.settings),
            options=self._run.options,
            places=self.collector.places(self.attempt),
            since=self._exact_start or self.record.started,
            run_started=self._run.start["time"],
            shared_dir=self._run.dir.shared,
            expects_dump=expects_dump(self.expectations, self._run.backends),
            cards=self.attempt.cards,
        )

    def plan_within_process(self, collect: bool) -> LocalSetup:
        planner = self._planner
        adds_collect_set = collect and not self.settings.collect
        if self.settings.isolate and not adds_collect_set:  # Its process has started with it all.
            return LocalSetup({}, [], planner.is_profiled, self.settings.collect)
        if adds_collect_set:
            planner.add_collect_set()
        if self._exact_start is None:
            self._exact_start = clock.file_boundary()
        plan = planner.for_running_process(self.collector)
        self.collector.own(plan)
        self.attempt.log(f"sets {', '.join(plan.changes) or 'nothing'}")

        settings = self.settings
        setup = LocalSetup(plan.changes, sorted(plan.asked), planner.is_profiled, settings.collect)
        if settings.isolate:
            return setup
        self.expectations = plan.expectations
        return setup._replace(
            expectations=plan.expectations,
            has_check=settings.check is not None,
            is_judged=bool(plan.expectations or settings.check or settings.fault),
            is_unusual=bool(settings.collect or settings.env or settings.log_level),
        )

    def collect(self) -> Places:
        self.drain(thorough=True)
        return self.collector.places(self.attempt)

    def make_dir(self) -> Places:
        self.attempt.make_work()
        self._journal.announce(self.attempt)
        return self.collector.places(self.attempt)

    def locate(self, env: Env, cwd: Path) -> None:
        self.env = env
        self.cwd = cwd

    def follow(self, envs: Sequence[Env], cwd: Path, has_runtime: bool) -> None:
        self.collector.follow(envs, cwd, has_runtime)

    def suspect(self, diagnosis: Diagnosis) -> None:
        self._suspected = diagnosis

    def hear(self, lines: Sequence[str]) -> None:
        self.attempt.log("the wait for the card raised an error")
        self.add_console(lines)
        self.attempt.see_errors()

    def use_servers(self, pids: frozenset[int]) -> None:
        self.attempt.use_servers(pids)

    def learn_launchers(self, launchers: Launchers) -> None:
        self._launchers = launchers

    def miss(self, misses: Mapping[Expectation, str]) -> None:
        self._missed = list(misses)
        self.record.misses = tuple(dict.fromkeys(misses.values()))

    def differ(self, numbers: Numbers) -> None:
        self._numbers = numbers

    def share_card(self, holdings: Holdings) -> None:
        self._holdings = holdings

    def keep_memory(self, megabytes: int) -> None:
        self.record.memory_kept_mb = megabytes
        if self.attempt.saved:
            self._journal.save(self.attempt)

    def leave_lease(self, variable: str, value: str) -> None:
        self.record.used_cards = tuple(cards_in(value))
        lease = ",".join(str(card) for card in self.attempt.cards)
        self.warn(
            f"{self.record.nodeid} used {variable}={value}, but its lease is {lease}, so it may "
            "share a card with another test. Leave the variable alone, and ask for cards with "
            "devices=N.",
            once=(self.record.nodeid, variable),
        )

    def note(self, text: str) -> None:
        self.attempt.note(text)

    def warn(
        self, text: str, category: type[Warning] = NpuDebugWarning, once: object = None
    ) -> None:
        self._run.notices.warn(text, category, once)

    # When it fails.

    def add_console(self, lines: Iterable[str]) -> None:
        """Add text that may tell of the cause, such as an exception's message."""
        self._console.extend(lines)

    def explain(self, view: View, more_advice: Callable[[], str] | None = None) -> None:
        """Find the cause of a failure. `more_advice` gives an end for a kernel fault's advice."""
        self._more_advice = more_advice
        if self.record.failure:
            self.record.failure.numbers = self._numbers
        # After the first fault there may be thousands of failures, and none has news to wait for.
        view.sync(wait=not self.collector.poison.has_struck_the_process)
        self.attempt.mark_errors_read()
        self._blame(view, view.read_logs(self._console))
        self._record_diagnosis()
        if self.record.cause:
            self.attempt.log(f"the cause is {self.record.cause.category}")
        else:
            self.attempt.log("no cause was found")

    def _blame(self, view: View, found: Diagnosis | None) -> None:
        """Make the best diagnosis the attempt's. `found` is what its logs say so far."""
        poison = self.collector.poison
        poison.attribute(self.attempt, found)
        if self.record.follows:
            return
        found = view.await_dump(found, self._console)
        if found and self._adopt_dump(found):
            found = view.read_logs(self._console)
        # What the runtime's files say outranks what is known from outside, if it is clear.
        if found is None or found.cause.category == "unknown":
            found = self._suspected or found
        if found:
            self._fit_to_run(found)
        poison.attribute(self.attempt, found)

    def _fit_to_run(self, found: Diagnosis) -> None:
        if self._more_advice and self.record.failed and found.cause.category == "kernel_fault":
            found.details.advice += self._more_advice()
        if self._holdings:
            advice = advice_on(self._holdings, found.cause, self._console)
            found.details.advice = advice or found.details.advice
        if self._launchers:
            self._launchers.fit(found)
        if self._run.dir.redacts:  # The dump will not be there for anyone to analyse.
            found.details.command = None
            found.details.files.pop("dump", None)
            # What lay beside it is in a temporary folder now, and in the run later.
            for title, path in found.details.files.items():
                found.details.files[title] = self._final_path(path)
        command = found.details.command
        if command and self.attempt.dir:
            found.details.command = self._for_the_controller(command, self.attempt.dir)

    def _for_the_controller(self, command: str, directory: Path) -> str:
        """A remote worker's files are sent to the controller, and the command is run there."""
        run = self._run.dir
        there = run.public / directory.relative_to(run.path)
        return command.replace(shlex.quote(str(directory)), shlex.quote(str(there)))

    def _adopt_dump(self, found: Diagnosis) -> bool:
        """Give a dump in the user's own place a twin in the test's directory.

        The vendor's analyser wants logs and dump in one tree. Returns whether there is such a dump.
        """
        name = found.details.files.get("dump")
        if not name or not self.attempt.dir or self._run.dir.redacts:
            return False
        dump = Path(name)
        if dump.is_relative_to(self._run.dir.path):
            return False
        twin = self.attempt.dir.joinpath(*dump.parts[-4:])  # extra-info/data-dump/CARD/NAME
        if self._run.options.keep != "none" and not twin.exists():
            run_dir.make(twin.parent)
            try:
                os.link(dump, twin)
            except OSError as error:
                debug_log.swallowed("link a dump, so it is copied", error)
                shutil.copyfile(dump, twin)
        return True

    def _record_diagnosis(self) -> None:
        record = self.record
        earlier = record.details
        if self._suspected:
            earlier = self._suspected.details
        record.set_diagnosis(self.attempt.diagnosis)
        if record.cause is None or record.details is None:
            return
        if earlier:  # The stacks of a timeout stay, whichever cause wins.
            record.details.stacks = earlier.stacks
        if not self.attempt.cards:
            return
        is_index = record.details.device_is_index
        card = id_of_fault(record.cause.device, is_index, self.attempt.cards, record.used_cards)
        if card is not None:
            record.fault_card = self._run.cards.get(card, Card(card)).number
            record.details.use_device(card)

    def section(self) -> str:
        """What goes under the failed test. It names no file that will have been deleted."""
        shown = replace(self.record, dir=None)
        if self.attempt.dir and self._journal.keeps(self.attempt):
            shown.dir = self.attempt.dir.name
        elif shown.details:
            shown.details = replace(shown.details, command=None)
        run = self._run.dir
        return terminal.section(shown, run.public).replace(str(run.path), str(run.public))

    # After its teardown.

    def drain(self, *, thorough: bool = False, last: bool = False) -> None:
        """Give the attempt its new log lines, and its finished dumps and graphs."""
        drain(self._run, self._journal, self.collector, thorough=thorough, last=last)
        self.collector.deliver(self.attempt)

    def take_in_files(self) -> None:
        """Once the attempt's process has exited, bring all that it wrote into the run."""
        self.drain(thorough=True, last=True)
        self.attempt.move_files(self._run.backends.kinds.values())

    def gather(self, view: View, *, everything: bool) -> None:
        """Move the attempt's files into its directory, and list them in its record.

        For a test that passed, only what was shared out is listed, unless `everything` is asked.
        """
        attempt = self.attempt
        if attempt.has_new_errors and not self.record.follows:
            self._read_new_errors(view)
        if not attempt.saved:
            self.collector.deliver(attempt, unfinished=attempt.diagnosis is not None)
            attempt.move_files(self._run.backends.kinds.values())
            if self.record.failed or attempt.diagnosis is not None:
                everything = True
        wants_dump = expects_dump(self.expectations, self._run.backends)
        attempt.expect_fault(self.settings.fault, dump=wants_dump)
        view.refresh()
        self._list_files(view, everything)
        self._flag_fault()

    def _read_new_errors(self, view: View) -> None:
        """Errors were logged by a test that passed, or after its failure was explained."""
        attempt = self.attempt
        attempt.mark_errors_read()
        view.refresh()
        found = view.read_logs(self._console)
        if found is None or not self._changes_the_cause(found):
            return
        if not view.live:
            self._blame(view, found)
            return
        attempt.end_at(math.inf)  # What is logged while its dump is awaited is the attempt's too.
        self._blame(view, found)
        attempt.end_at(clock.now())

    def _changes_the_cause(self, found: Diagnosis) -> bool:
        if found.details.poisons:
            return True
        if not self.record.failed:
            return False
        came_late = self.attempt.saved and found.cause.recognised
        return self.attempt.diagnosis is None or came_late

    def _list_files(self, view: View, everything: bool) -> None:
        locations = view.locations()
        if self.env is not None:
            self.record.settings = inventory.vendor_variables(self._run.backends, locations.env)
            self.record.locations = inventory.targets(locations)
        if everything:
            has_faulted = self.attempt.diagnosis is not None and not self.record.follows
            kinds = inventory.kinds_of_interest(locations, self.expectations, has_faulted)
        else:
            kinds = inventory.kinds_shared_out(locations, view.places)
        found = list(inventory.sightings(locations, kinds, self._missed))
        if len(found) >= MAX_OWN_FILES and everything:
            self.record.files_cut = locations.has_more_own_files()
        self._journal.list_files(self.attempt, found, self._final_path)

    def _final_path(self, path: str) -> str:
        """Where a file will be once the work and staging directories have been cleared."""
        moves = [
            (self.attempt.work, self.attempt.dir),
            (self.collector.staging, self.collector.folder / run_dir.LIVE),
        ]
        for now, then in moves:
            if now and then and path.startswith(f"{now}/"):
                return f"{then}{path.removeprefix(str(now))}"
        return path

    def _flag_fault(self) -> None:
        """Put the diagnosis into the record. Warn if the test passed in spite of a fault."""
        diagnosis = self.attempt.diagnosis
        record = self.record
        if diagnosis is None:
            return
        if record.failed:
            self._record_diagnosis()
            return
        if not diagnosis.details.poisons:
            return
        cause = diagnosis.cause
        if self.settings.fault:
            self.note(f"the fault was provoked on purpose: {terminal.headline(cause)}")
            return
        self._record_diagnosis()
        is_known = self.attempt.expects_dump or self.attempt.keep_files or record.follows
        if record.outcome in ("passed", "xpassed") and not is_known:
            self.attempt.keep()
            headline = terminal.headline(cause, record.simulated)
            text = f"{record.nodeid} passed, but the card faulted: {headline}"
            if cause.kernel:
                text += f", kernel {cause.kernel}"
            self.warn(text, FaultWarning)


def _for_a_view(settings: Settings) -> Settings:
    """Only what a view needs, since this may be sent to a child. Of `env` that is the names."""
    profile = settings.profile
    if isinstance(profile, Mapping):
        profile = dict(profile)
    return Settings(
        env=dict.fromkeys(settings.env),
        profile=profile,
        expect_rules=settings.expect_rules,
        recipe_cache=settings.recipe_cache,
        fault=settings.fault,
        isolate=settings.isolate,
    )

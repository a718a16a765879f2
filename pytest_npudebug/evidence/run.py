"""The facts of a run, and the variables that they give a process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from pytest_npudebug.cards.numbering import host_numbers
from pytest_npudebug.cards.variables import card_variables
from pytest_npudebug.core import variables
from pytest_npudebug.core.backend import Backends
from pytest_npudebug.core.cards import Card
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.files import StrPath
from pytest_npudebug.core.notices import Notices
from pytest_npudebug.core.options import Options, Start
from pytest_npudebug.core.settings import Request, Settings
from pytest_npudebug.core.text import unknown
from pytest_npudebug.core.variables import Changes, Env
from pytest_npudebug.evidence import env_plan, profiling
from pytest_npudebug.evidence.env_plan import Plan
from pytest_npudebug.records.manifest import Manifest
from pytest_npudebug.store import provenance
from pytest_npudebug.store.journal import Journal
from pytest_npudebug.store.run_dir import RunDir
from pytest_npudebug.system import clock, environ, flock
from pytest_npudebug.system.secrets import secrets
from pytest_npudebug.system.unpatched import Path, os

_PREPARE_SECONDS = 600


@dataclass(frozen=True)
class Run:
    """One run of pytest or of `npudebug run`, as one of its processes sees it.

    The first process and each xdist worker make one with `open`. It holds what stays the same for
    all their tests. A child process has none: it asks its parent.
    """

    options: Options
    start: Start
    backends: Backends
    dir: RunDir
    notices: Notices
    #: This process's working directory at its start.
    cwd: Path
    #: The cards that the vendor's tool shows, by id. Whoever leases them fills this in.
    cards: dict[int, Card] = field(default_factory=dict)

    @classmethod
    def open(
        cls, options: Options, start: Start, cwd: Path, show: Callable[[Warning], None]
    ) -> tuple[Run, Journal]:
        """Creates nothing on disk yet. Raises `SettingError` on a bad option."""
        provenance.join_job(start)
        start["environ"].update(options.passed_on)
        start["configured"].update(options.passed_on)
        backends = Backends(options.backend)
        directory = RunDir(options, start)
        run = cls(options, start, backends, directory, Notices(show, directory.claim), cwd)
        run._check_options()
        return run, Journal(directory, options, backends.kinds, run.notices, cwd)

    def _check_options(self) -> None:
        """Check those that only the backends can judge."""
        options = self.options
        backends = self.backends
        products = [product for backend in backends.installed for product in backend.products]
        if options.product and options.product not in products:
            raise unknown("--npu-product", options.product, products)
        if options.profile or options.profile_options:
            profiling.checked_options(backends, options)
        changes = env_plan.spell_all(options.env, backends, lambda: self.dir.path, self.cwd)
        env = variables.apply(os.environ, changes)
        env_plan.raise_errors(backends.problems(env, self.cwd, only=changes))

    @property
    def is_first(self) -> bool:
        """Whether this process started the run, and so writes its manifest."""
        return "process" not in self.start

    @property
    def inherited(self) -> Env:
        """The environment that the tests would have without the plugin and the conftests."""
        return self.start["configured"]

    def make_shared(self) -> Path:
        """The directory for what the processes of the run share."""
        return self.dir.make(self.dir.shared)

    def request(
        self,
        settings: Settings,
        directory: Path,
        test_dir: Callable[[], Path],
        near: Sequence[StrPath] = (),
    ) -> Request:
        """Files that the settings name are looked for `near` the test, then in `cwd`."""
        return Request(
            settings=settings,
            dir=directory,
            test_dir=test_dir,
            inherited=self.inherited,
            shared_dir=self.make_shared,
            locate=partial(_locate, [*map(Path, near), self.cwd]),
            alone=len(self.backends) == 1,
            cache_dir=self.options.recipe_cache_dir,
        )

    def plan_for_all_tests(
        self, staging: Path, label: str, cwd: Path, cards: Sequence[int], *, is_new: bool
    ) -> Plan:
        """The plan of a process whose tests have not asked for anything themselves."""
        settings = Settings(collect=self.options.collect, isolate=is_new)
        return self.plan(self.request(settings, staging, lambda: staging), cwd, label, cards)

    def plan(
        self,
        request: Request,
        cwd: Path,
        label: str,
        cards: Sequence[int],
        *,
        profiled: bool = False,
    ) -> Plan:
        """Choose the variables, and make their directories.

        Raises `SettingError` or `FormatError`, before anything of a test has run.
        """
        if profiled:
            profiling.checked_options(self.backends, self.options, request.settings.profile)
        plan = env_plan.make_plan(
            self.backends,
            request,
            cwd,
            label=f"npudebug-{self.dir.name}/{label}",
            defaults=self.options.env,
            lease=self._lease_variables(cards),
            profiled=profiled,
        )
        secrets.learn(plan.changes)
        if request.settings.recipe_cache == "shared":
            self.once_before_workers()
            for backend in self.backends:  # Or a runtime that starts here later would do it again.
                environ.put(backend.for_subprocess(os.environ))
        env = variables.apply(request.inherited, plan.changes)
        for text in plan.warnings:
            self.notices.warn(text, once=text)
        if profiled:
            self._warn_of_card_list(env)
        with self.notices.guard("create the test's directories"):
            self._make_folders(request, plan, env)
        return plan

    def _lease_variables(
        self, cards: Sequence[int]
    ) -> Callable[[Env], tuple[Changes, Changes]] | None:
        if not cards:
            return None
        return partial(
            card_variables,
            self.backends,
            cards,
            port_ranges=self.options.hccl_port_ranges,
            host_numbers=host_numbers(self.cards.values()),
        )

    def _warn_of_card_list(self, env: Env) -> None:
        for backend in self.backends:
            names = [name for name in backend.card_variables if env.get(name)]
            if names and backend.profilers():
                text = (
                    f"{names[0]} is set, and the vendor does not support profiling together with "
                    "a visible-card list."
                )
                self.notices.warn(text, once=text)

    def _make_folders(self, request: Request, plan: Plan, env: Env) -> None:
        roots = [request.dir, *plan.log_dirs, self.dir.path, self.dir.shared]
        env_plan.make_folders(self.backends, plan.changes, roots)
        if request.settings.sandbox:
            for backend in self.backends:
                for folder in backend.folders(env, plan.cwd):
                    folder.mkdir(exist_ok=True)

    def once_before_workers(self) -> None:
        """Do for the whole run what the job asked of each process, such as emptying a cache."""
        is_asked = any(backend.for_subprocess(self.inherited) for backend in self.backends)
        if not is_asked or "remote" in self.start:
            return
        shared = self.make_shared()
        with flock.holding(shared / "prepare.lock", _PREPARE_SECONDS):
            done = shared / "prepared"
            if done.exists():
                return
            done.touch()
            for backend in self.backends:
                backend.before_workers(self.inherited, self.cwd, self.options.recipe_cache_dir)

    def final_manifest(self, journal: Journal) -> Manifest:
        """The manifest of the finished run, with the records of every process."""
        manifest = provenance.new_manifest(self.dir.path, self.start)
        manifest.finished = True
        manifest.tests = list(journal.records)
        manifest.duration = round(clock.now() - manifest.started, 3)
        manifest.merge_journals(skip=self.dir.process)
        with self.notices.guard("read the versions"):
            manifest.versions = provenance.versions(self.backends, self.inherited)
        return manifest


def _locate(bases: Sequence[Path], name: StrPath) -> Path:
    for base in bases:
        if os.path.lexists(base / name):
            return base / name
    searched = " or ".join(str(base) for base in dict.fromkeys(bases))
    raise SettingError(f"there is no file {os.fspath(name)!r} in {searched}.")

"""An emulation of the bridge's recipe cache that shares its layout and its locks."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from pytest_npudebug.core import files
from pytest_npudebug.core.errors import NpuDebugWarning, SettingError, WaitTimeout
from pytest_npudebug.core.locations.ladder import Location, passwd_home
from pytest_npudebug.core.text import listing
from pytest_npudebug.core.variables import Env
from pytest_npudebug.gaudi import bridge, cache_files, locations
from pytest_npudebug.gaudi.flags import CacheConfig, deletes_on_start
from pytest_npudebug.gaudi.locks import holder_of, unsound_file_system
from pytest_npudebug.gaudi.recipes import RECIPE, WRITER_TIMEOUT, Recipe, Recipes, entries_under
from pytest_npudebug.system import clock, flock
from pytest_npudebug.system.unpatched import Path, hashlib, os

#: A key that is safe as a file's name, as the bridge's own ids are.
_PLAIN_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
#: A key's ledger has a line for each compilation: the pid, and the time.
_LEDGER = ".compiles"
_LEDGER_LINE = re.compile(r"(?m)^(\d+) (\d+\.\d+)$")
#: The caches whose delete-on-start this process has obeyed.
_deleted: set[Path] = set()


class RecipeCache:
    """One process compiles each recipe; the others wait, then read it from disk.

    A test gets one from the `npu_recipe_cache` fixture, or makes its own. Any number of processes
    may open the same folder, also while a real bridge uses it.

    `path=None` means no disk cache. `size_mb=0` means no limit. `delete` empties the folder first.
    `compile_once=False` behaves as the bridge 1.19 does: every racer compiles, and the first writer
    wins. `timeout` bounds each wait, in seconds. `allow_mixed` lets entries into a cache that a
    real bridge filled.
    """

    def __init__(
        self,
        path: files.StrPath | None,
        *,
        size_mb: int = 1024,
        delete: bool = False,
        compile_once: bool = True,
        timeout: float = WRITER_TIMEOUT,
        allow_mixed: bool = False,
    ) -> None:
        if size_mb < 0 or not timeout >= 0:  # Written so that NaN is refused too.
            raise SettingError(f"size_mb={size_mb} and timeout={timeout} cannot be negative.")
        self.path: Path | None = None
        if path:
            self.path = Path(os.path.abspath(path))
        #: What the reader is given. A `Location` also knows the folders of inference mode.
        self._source: Location | Path | None = self.path
        if isinstance(path, Location):
            self._source = path
        self.size_mb = size_mb
        self.compile_once = compile_once
        self.timeout = timeout
        self.allow_mixed = allow_mixed
        #: What this object has seen. `compiles_of` counts across processes.
        self.hits = 0
        self.misses = 0
        self.compiles = 0
        #: `compiles_of` leaves out compilations before this time.
        self.since = 0.0
        #: The recipes by key, where there is no disk cache.
        self._memory: dict[str, bytes] = {}
        #: Entries that need not be read again to know that no real bridge wrote them.
        self._known_emulated: set[Recipe] = set()
        if self.path is not None:
            _make_folder(self.path)
            if delete:
                self.clear()

    @classmethod
    def from_env(cls, env: Env | None = None, **options: Any) -> RecipeCache:
        """The cache that the bridge would use.

        As there, delete-on-start happens once, and on local rank 0 only.
        """
        if env is None:
            env = os.environ
        config = CacheConfig.from_env(env)
        location = locations.RECIPE.resolve(env, files.cwd())
        cache = cls(location, size_mb=config.size_mb, **options)
        delete_on_start(env, files.cwd(), cache.timeout)
        return cache

    def __repr__(self) -> str:
        if self.path is None:
            return "RecipeCache(None)"
        return f"RecipeCache({str(self.path)!r})"

    def get_or_compile(self, key: str, build: Callable[[], bytes]) -> bytes:
        """The bytes that `build()` made for this key, in whichever process."""
        recipe = self._read(key)
        if recipe is None:
            if not self.compile_once or self.path is None:
                return self._compile(key, build)
            with self._sole_compiler(key):
                # Another process may have compiled it while this one waited.
                recipe = self._read(key)
                if recipe is None:
                    return self._compile(key, build)
        self.hits += 1
        return recipe

    def lookup(self, key: str) -> bytes | None:
        """The recipe's bytes, or None. It never compiles."""
        recipe = self._read(key)
        if recipe is None:
            self.misses += 1
        else:
            self.hits += 1
        return recipe

    def entries(self) -> list[Recipe]:
        """The whole entries on disk."""
        if self.path is None:
            return []
        return list(self._reader())

    def compiles_of(self, key: str) -> list[int]:
        """The pid of each process that compiled this key with `get_or_compile`."""
        if key in self._memory:
            return [os.getpid()]
        if self.path is None:
            return []
        try:
            ledger = self._side_file(key, _LEDGER).read_text(errors="replace")
        except FileNotFoundError:
            return []
        lines = _LEDGER_LINE.findall(ledger)
        return [int(pid) for pid, moment in lines if float(moment) >= self.since]

    def assert_compiled_once(self, key: str) -> None:
        """Exactly one process, of all that use this cache, compiled the key."""
        __tracebackhide__ = True
        pids = self.compiles_of(key)
        if len(pids) == 1:
            return
        if pids:
            found = (
                f"it was compiled {len(pids)} times, by pid {listing(pids)}. "
                "The entry was evicted, or compile_once is off."
            )
        elif any(entry.id == key and not entry.emulated for entry in self.entries()):
            found = (
                "a real bridge stored it, and only emulated compilations, by get_or_compile(), "
                "are counted. For a real bridge use no_new_recipes() or "
                "npu_debug.gaudi.metrics.assert_max_compilations()."
            )
        else:
            found = (
                "it was never compiled by get_or_compile(), and only emulated compilations are "
                "counted. Was the cache warm already?"
            )
        raise AssertionError(
            f"recipe: expected one compilation of {key!r} in {self.path}\n  {found}"
        )

    def no_new_recipes(self) -> AbstractContextManager[None]:
        """Fails if the block adds an entry. Works on a real bridge's cache too."""
        return self._reader().no_new_recipes()

    def clear(self) -> None:
        """Empty the folder and its subfolders, waiting for each entry's writer."""
        self._memory.clear()
        if self.path is None:
            return
        real = self.path.resolve()
        for precious in (files.cwd(), Path.home().resolve(), passwd_home()):
            if precious.is_relative_to(real):
                raise SettingError(
                    f"refusing to empty {self.path}: it holds the home or the working directory."
                )
        bridge.flush_recipes()
        cache_files.empty(self.path, self.timeout)
        for ledger in self._side_folder.glob(f"*{_LEDGER}"):
            ledger.unlink(missing_ok=True)

    def _reader(self) -> Recipes:
        if self._source is None:
            raise SettingError("this RecipeCache has no path, so there is no disk cache to judge.")
        return Recipes(self._source, timeout=self.timeout)

    @property
    def _side_folder(self) -> Path:
        """Holds each key's lock and ledger. It lies beside the cache, which the bridge may wipe."""
        return Path(f"{self.path}.locks")

    def _side_file(self, key: str, suffix: str) -> Path:
        return self._side_folder / (_file_id(key) + suffix)

    def _entry(self, key: str) -> Recipe | None:
        """Where the key's recipe belongs. None where there is no disk cache."""
        name = _file_id(key) + RECIPE  # A bad key is refused with or without a disk cache.
        if self.path is None:
            return None
        return Recipe(self.path / name)

    def _read(self, key: str) -> bytes | None:
        entry = self._entry(key)
        if entry is None:
            return self._memory.get(key)
        return cache_files.read(entry, self.timeout)

    @contextmanager
    def _sole_compiler(self, key: str) -> Iterator[None]:
        """Keeps other processes out while this one looks the key up, compiles it and stores it."""
        self._side_folder.mkdir(exist_ok=True)
        path = self._side_file(key, ".lock")
        with ExitStack() as held:
            try:
                held.enter_context(flock.holding(path, self.timeout))
            except TimeoutError:
                raise WaitTimeout(
                    f"the recipe {key!r} was still being compiled after {self.timeout:g} s, "
                    f"by {holder_of(path)}. End that process, or give RecipeCache a longer timeout."
                ) from None
            yield

    def _compile(self, key: str, build: Callable[[], bytes]) -> bytes:
        self.misses += 1
        entry = self._entry(key)
        if entry is not None and not self.allow_mixed:
            self._refuse_real_cache(entry.path.parent)
        built = build()
        if not isinstance(built, bytes | bytearray | memoryview):
            raise TypeError(f"build() must return bytes, not {type(built).__name__}")
        recipe = bytes(built)
        self.compiles += 1
        if entry is None:
            self._memory[key] = recipe
            return recipe
        self._add_to_ledger(key)
        stored = cache_files.store(entry, key, recipe, self.timeout)
        if self.size_mb:
            cache_files.evict(entry, self.size_mb, self.timeout)
        return stored

    def _add_to_ledger(self, key: str) -> None:
        self._side_folder.mkdir(exist_ok=True)
        with self._side_file(key, _LEDGER).open("a") as ledger:
            ledger.write(f"{os.getpid()} {clock.now():.6f}\n")

    def _refuse_real_cache(self, folder: Path) -> None:
        for entry in cache_files.entries_in(folder):
            if entry in self._known_emulated:
                continue
            if entry.problem is None and not entry.emulated and entry.metadata.exists():
                raise SettingError(
                    f"{folder} holds recipes of a real bridge, such as {entry.id}, and emulated "
                    "ones do not belong there. Use another folder, or give allow_mixed=True."
                )
            if entry.emulated:
                self._known_emulated.add(entry)


def _make_folder(path: Path) -> None:
    reason = files.why_unusable(path)
    if reason:
        raise SettingError(f"the recipe cache {path} {reason}. Give a writable directory.")
    path.mkdir(parents=True, exist_ok=True)
    file_system = unsound_file_system(path)
    if file_system:
        warnings.warn(
            f"the recipe cache {path} is on {file_system}, where file locks may not work. "
            "Use a local disk.",
            NpuDebugWarning,
            stacklevel=3,  # The caller of RecipeCache().
        )


def _file_id(key: str) -> str:
    """The bridge's own ids stay as they are. Any other key gets a name that stays in the folder."""
    if not isinstance(key, str) or not key:
        raise SettingError(f"a recipe's key must be a string that is not empty, not {key!r}.")
    if _PLAIN_KEY.fullmatch(key):
        return key
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", key[:40])
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{readable}~{digest}"


def delete_on_start(env: Env, cwd: Path, timeout: float = WRITER_TIMEOUT) -> None:
    """Empty the cache if the variables ask this process to, unless that has been done."""
    location = locations.RECIPE.resolve(env, cwd)
    if location is None:
        return
    is_asked = CacheConfig.from_env(env).delete and deletes_on_start(env)
    # A bridge that has started has emptied the cache itself.
    if not is_asked or location.dir in _deleted or bridge.has_started():
        return
    RecipeCache(location, timeout=timeout).clear()
    _deleted.add(location.dir)
    # In inference mode this rank's cache is a sibling folder. The mode is not known yet, so only
    # recipes go from there.
    rank = env.get("RANK") or 0
    sibling = Path(f"{location.dir}{rank}")
    if sibling in location.folders():
        for entry in entries_under(sibling, 0):
            cache_files.remove(entry, timeout)

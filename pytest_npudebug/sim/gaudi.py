"""A simulated Gaudi bridge 1.19. Importing this reads the log and metrics variables, once."""

from __future__ import annotations

import atexit
from collections import Counter
from collections.abc import Sequence

from pytest_npudebug.core.variables import Env
from pytest_npudebug.gaudi import flags, locations, variables
from pytest_npudebug.gaudi.cache import RecipeCache
from pytest_npudebug.sim import common
from pytest_npudebug.system import environ
from pytest_npudebug.system.unpatched import Path, hashlib, json, os, threading

__all__ = ["log", "mark_step", "run_graph"]

_LEVELS = ("trace", "debug", "info", "warning", "error", "critical")
#: Operators that run on the CPU.
_CPU_ONLY = ("digamma", "unique")
#: Kernels that cannot be loaded.
_BROKEN = ("cumsum_fwd_bf16",)
_COMPILE_US = 1500


class _Logger:
    """The stack's log files. Lines below warning wait for one that is not, or for the exit."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._waiting: list[tuple[Path, str]] = []
        self.root = common.destination(locations.HABANA_LOG, env)

    def log(self, level: str, module: str, message: str, file: str = "pytorch_log.txt") -> None:
        if self.root is None or _LEVELS.index(level) < self._threshold(module):
            return
        when = common.now().time().isoformat(timespec="microseconds")
        head = f"[{when}][{module:<16}][{level:<5}]"
        line = f"{head}[tid:{threading.get_native_id():X}] {message}\n"
        self._waiting.append((self.root / locations.log_folder(self._env) / file, line))
        if _LEVELS.index(level) >= _LEVELS.index("warning"):
            self.flush()

    def _threshold(self, module: str) -> int:
        """Only the bridge's own modules heed the bridge's variables."""
        if module.startswith("PT_"):
            return flags.log_level(self._env, module)
        return flags.log_level({"LOG_LEVEL_ALL": self._env.get("LOG_LEVEL_ALL", "")}, module)

    def flush(self) -> None:
        while self._waiting:
            path, line = self._waiting.pop(0)
            common.mark(self.root)
            common.write(path, line, "ab")


class _MetricsFile:
    """The file that PT_HPU_METRICS_FILE names. As JSON, it is a list that the exit closes."""

    def __init__(self, env: Env) -> None:
        self._first_name = locations.metrics_file(env)
        self._triggers = env.get(variables.METRICS_TRIGGERS, "process_exit").split(",")
        self._is_text = env.get(variables.METRICS_FORMAT) == "text"
        #: The first record fixes it.
        self._path: Path | None = None

    def add(self, trigger: str, name: str, statistics: dict[str, object]) -> None:
        if trigger not in self._triggers or self._first_name is None:
            return
        separator = ",\n"
        if self._path is None:
            self._path = _unused_path(self._first_name)
            separator = "["
        if self._is_text:
            text = f"Metric name: {name}\nTriggered by: {trigger}\nGenerated on: {common.now()}\n"
            fields = "".join(f"\t{key}: {value!r}\n" for key, value in statistics.items())
            text += f"Statistics:\n{fields}\n"
        else:
            record = {
                "metric_name": name,
                "triggered_by": trigger,
                "generated_on": common.now().isoformat(),
                "statistics": statistics,
            }
            text = separator + json.dumps(record)
        common.write(self._path, text, "ab")

    def close(self) -> None:
        if self._path and not self._is_text:
            common.write(self._path, "]\n", "ab")


def _unused_path(first: str) -> Path:
    """The bridge never overwrites: it tries NAME, NAME.1, NAME.2 and so on."""
    path = Path(first)
    number = 0
    while path.exists():
        number += 1
        path = Path(f"{first}.{number}")
    return path


class _Bridge:
    """The state of the bridge in this process. The module makes one, and its functions drive it."""

    def __init__(self) -> None:
        env = environ.current()
        self.logger = _Logger(env)
        self._metrics = _MetricsFile(env)
        #: None until the card is acquired.
        self._cache: RecipeCache | None = None
        #: The keys of the recipes that are in host memory.
        self._loaded: set[str] = set()
        self._compilations = 0
        self._fallbacks = Counter[str]()

    @property
    def has_card(self) -> bool:
        return self._cache is not None

    def acquire_card(self) -> RecipeCache:
        if self._cache is None:
            common.mark(self.logger.root)
            # As in 1.19, no lock is held while compiling.
            self._cache = RecipeCache.from_env(compile_once=False, allow_mixed=True)
        return self._cache

    def load_recipe(self, key: str, kernels: Sequence[str]) -> None:
        __tracebackhide__ = True
        if key not in self._loaded:
            self.acquire_card().get_or_compile(key, lambda: self._compile(kernels))
            self._loaded.add(key)

    def fall_back(self, operator: str) -> None:
        self._fallbacks[f"aten::{operator}"] += 1
        self._metrics.add("metric_change", "cpu_fallback", self._fallback_statistics())

    def dump_metrics(self, trigger: str) -> None:
        """A process that has no card writes no file."""
        if self._cache is not None:
            self._metrics.add(trigger, "graph_compilation", self._compile_statistics())
            self._metrics.add(trigger, "cpu_fallback", self._fallback_statistics())

    def finalize(self) -> None:
        self.dump_metrics("process_exit")
        self._metrics.close()
        self.logger.flush()

    def _compile(self, kernels: Sequence[str]) -> bytes:
        self._dump_graph("PreGraph", kernels)
        for index, kernel in enumerate(kernels):
            if kernel in _BROKEN:
                self._dump_graph("PostGraphFailed", kernels)
                reason = (
                    f"Failed to load tpc kernel for node: TPC{index}, GUID: {kernel}. "
                    "Got error: GLUE_FAILED"
                )
                self.logger.log("error", "GC", reason, "graph_compiler.log")
                failure = "Graph compile failed. synStatus=synStatus 26 [Generic failure]."
                self.logger.log("error", "PT_BRIDGE", failure)
                raise RuntimeError(failure)
        self._dump_graph("PostGraph", kernels)
        self._compilations += 1
        self._metrics.add("metric_change", "graph_compilation", self._compile_statistics())
        return f"simulated recipe of {kernels}".encode()

    def _dump_graph(self, stage: str, kernels: Sequence[str]) -> None:
        folder = common.destination(locations.HABANA_GRAPH, os.environ)
        if folder is None:
            return
        text = ""
        for index, kernel in enumerate(kernels):
            text += f'node {{\n  name: "{kernel}_{index}"\n  op: "{kernel}"\n}}\n'
        common.write(folder / f"graph_{self._compilations}-{stage}-symbol.pbtxt", text)

    def _compile_statistics(self) -> dict[str, object]:
        total = self._compilations * _COMPILE_US
        average = total // max(self._compilations, 1)
        return {"TotalNumber": self._compilations, "TotalTime": total, "AvgTime": average}

    def _fallback_statistics(self) -> dict[str, object]:
        return {"TotalNumber": self._fallbacks.total(), "FallbackOps": dict(self._fallbacks)}


_bridge = _Bridge()
atexit.register(_bridge.finalize)


def has_booted() -> bool:
    """For the plugin: whether a card has been acquired."""
    return _bridge.has_card


def run_graph(*operators: str, shape: Sequence[int] = (8,), dtype: str = "f32") -> None:
    """Compile a graph unless a cache has it, and run it.

    `digamma` and `unique` fall back to the CPU, and `cumsum` cannot be compiled for `bf16`.
    """
    __tracebackhide__ = True
    _bridge.acquire_card()
    kernels = [f"{name}_fwd_{dtype}" for name in operators if name not in _CPU_ONLY]
    digest = hashlib.sha256(repr((kernels, tuple(shape))).encode()).digest()
    key = f"{int.from_bytes(digest[:8], 'big')}_simulated"
    if kernels:
        _bridge.load_recipe(key, kernels)
    for name in operators:
        if name in _CPU_ONLY:
            _bridge.fall_back(name)
    log(f"launched recipe {key}", level="info")


def mark_step() -> None:
    """Like `habana_frameworks.torch.core.mark_step`, as far as the metrics can tell."""
    _bridge.dump_metrics("mark_step")


def log(message: str, level: str = "error", module: str = "PT_BRIDGE") -> None:
    """Write a line to `pytorch_log.txt`, if the log level lets it through."""
    _bridge.logger.log(level, module, message)

"""Starting a profile: torch_npu in this process, acl.json or msprof for a program."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_npudebug.ascend import locations, profile_options
from pytest_npudebug.ascend.acl import AclConfig
from pytest_npudebug.ascend.profile import Profiles
from pytest_npudebug.core import files
from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.files import ANY_DEPTH
from pytest_npudebug.core.variables import Env

SIMULATOR = "pytest_npudebug.sim.ascend"
_EXPORT_SECONDS = 600
#: The options that mean something to torch_npu although they are keys of acl.json.
_SHARED = ("aic_metrics", "task_time", "l2")


class TorchNpuProfiler:
    """Drives `torch_npu.profiler`, or the simulator's likeness of it if the test has imported that."""

    def unavailable(self, env: Env, options: Mapping[str, object]) -> str | None:
        if options.get("route") == "acl":
            return "route=acl profiles only the programs that get npu_debug.acl_json or go through npu_debug.run"
        if SIMULATOR not in sys.modules and "torch_npu" not in sys.modules and find_spec("torch_npu") is None:
            return "torch_npu is not installed. For other programs, use npu_debug.acl_json or npu_debug.run"
        for name in ("PROFILING_MODE", "PROFILER_SAMPLECONFIG"):
            if env.get(name):
                return f"{name} is set, which turns torch_npu's profiler into a no-op. Remove it"
        if locations.acl_section(env, files.cwd(), "profiler").get("switch") == "on":
            return "the acl.json in TORCH_ACL_INIT_CONFIG_PATH already profiles this process. Use only one of them"
        return None

    @contextmanager
    def record(self, directory: Path, options: Mapping[str, Any]) -> Iterator[list[str]]:
        api = sys.modules[SIMULATOR].profiler if SIMULATOR in sys.modules else import_module("torch_npu").profiler
        start_method = multiprocessing.get_start_method(allow_none=True)
        with _vendor_call():
            # The destination is process-global and set here, so the handler is made right before the start.
            # A Path in place of the str would be dropped without a word.
            handler = api.tensorboard_trace_handler(dir_name=str(directory), analyse_flag=options.get("analyse", True))
            if handler is None:
                raise SettingError(f"torch_npu refused the directory {directory}; its output says why")
            profiler = api.profile(
                activities=[api.ProfilerActivity.CPU, api.ProfilerActivity.NPU],
                on_trace_ready=handler,
                experimental_config=_experimental_config(api, options),
                **{name: options[name] for name in profile_options.TORCH_FLAGS if name in options},
            )
            profiler.start()
        try:
            yield [name for name in options if name in profile_options.ACL_KEYS and name not in _SHARED]
        finally:
            try:
                with _vendor_call():
                    profiler.stop()
            finally:
                # Parsing forces "fork" on the whole process and leaves it so.
                multiprocessing.set_start_method(start_method, force=True)


@contextmanager
def _vendor_call() -> Iterator[None]:
    """torch_npu gives up when one of its warnings is an error, and exports nothing that a group may write."""
    umask = os.umask(0o027)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default")
            yield
    finally:
        os.umask(umask)


def _experimental_config(api: Any, options: Mapping[str, Any]) -> object:
    """Only keywords, and only those that every torch_npu since 2.1 has: their positions have moved."""
    level = profile_options.torch_level(options)
    # Up to 2.7.1 the default is no metrics, which also drops the shapes from the kernel table.
    metrics = options.get("aic_metrics") or "PipeUtilization"
    if not hasattr(api.AiCMetrics, metrics):
        raise SettingError(f"this torch_npu has no aic_metrics={metrics}. Choose another, or use route=acl")
    keywords = {name: options[name] for name in profile_options.TORCH_EXPERIMENTAL_FLAGS if name in options}
    if options.get("l2") == "on":
        keywords["l2_cache"] = True
    if level != "Level0":
        keywords["aic_metrics"] = getattr(api.AiCMetrics, metrics)
    if "export_type" in options:
        keywords["export_type"] = options["export_type"]
    return api._ExperimentalConfig(profiler_level=getattr(api.ProfilerLevel, level), **keywords)


def write_acl_json(path: Path, output: Path, options: Mapping[str, Any]) -> None:
    """The user's own file, if the options name one, with profiling into `output` switched on."""
    base = AclConfig.read(options["acl_json"]) if "acl_json" in options else AclConfig({})
    base.with_profiler({**profile_options.acl_keys(options), "switch": "on", "output": str(output)}).write(path)


def msprof_command(argv: Sequence[str], directory: Path, options: Mapping[str, Any], env: Env) -> list[str] | None:
    if (msprof := shutil.which("msprof", path=env.get("PATH"))) is None:
        return None
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in profile_options.acl_keys(options).items()]
    return [msprof, f"--output={directory}", *flags, *argv]


def export_raw_profiles(directory: Path, env: Env) -> None:
    """acl.json alone yields raw data. Whether the export worked is judged from the files afterwards."""
    if (msprof := shutil.which("msprof", path=env.get("PATH"))) is None:
        return
    for artifact in Profiles.find(directory, ANY_DEPTH, 0):
        if artifact.path.name.startswith("PROF_") and (artifact.problem or "").startswith("is unparsed"):
            command = [msprof, "--export=on", f"--output={artifact.path}"]
            subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_EXPORT_SECONDS)

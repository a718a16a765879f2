"""The kinds of file that Ascend writes."""

from __future__ import annotations

from functools import partial

from pytest_npudebug.ascend import locations, plog
from pytest_npudebug.core.artifacts import Kind
from pytest_npudebug.core.lazy import deferred

# A run loads this table, but needs few of its readers.
_reader = partial(deferred, __package__)

KINDS = (
    Kind(
        "plog",
        locations.PLOG,
        plog.FORMAT.find,
        plog.FORMAT.summarize,
        worth=90,
        log=plog.FORMAT,
        absent="No CANN runtime logged anything. Check that the test reaches the card.",
    ),
    Kind(
        "exception_dump",
        locations.EXCEPTION_DUMP,
        _reader("dump:ExceptionDumps.find"),
        _reader("dump:summarize"),
        worth=60,
        movable=True,
        on_fault=True,
        sensitive=True,
        absent="A dump follows only an AI Core fault; at L1, only of an operator that the framework registered.",
    ),
    Kind(
        "kernel",
        locations.KERNEL,
        _reader("kernel:Kernels.find"),
        _reader("kernel:summarize"),
        worth=40,
        pending=_reader("kernel:pending"),
        absent="Only online compilation leaves kernel files: aclnn calls and cache hits do not, and neither do "
        "the fused communication operators. Make the test compile a graph or a JIT operator.",
    ),
    Kind(
        "graph",
        locations.GRAPH,
        _reader("graph:Graphs.find"),
        _reader("graph:summarize"),
        worth=30,
        movable=True,
        absent="No graph reached the phases asked for. Single-operator (aclnn) calls build none.",
    ),
    Kind(
        "profile",
        locations.PROFILE,
        _reader("profile:Profiles.find"),
        _reader("profile:summarize"),
        worth=20,
        all_or_nothing=True,
        always_kept=True,
        pending=lambda env, cwd: "A profile is written only when its profiler stops.",
        absent="Nothing was profiled. A program must pass npu_debug.acl_json to aclInit and exit normally.",
    ),
)

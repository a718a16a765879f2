"""One case for each pattern and status."""

import re

import pytest

from pytest_npudebug.gaudi.rules import RULES, GaudiRules

LINES = [
    ("backtrace (up to 30)", None),
    ("Frequency of op and op name that were executed on CPU:", None),
    ("Failed to load tpc kernel for node: TPC1, GUID: sin_fwd_i8. Got error: GLUE_INCOMPATIBLE", "compile_failure"),
    ('TPC kernel with guid "sin_fwd_i8" doesn\'t support device GAUDI2', "compile_failure"),
    ("Graph optimization failed pass: allocateTensors", "compile_failure"),
    ("synNodeCreateWithId failed for node: batch_gemm with synStatus 26 [Generic failure].", "compile_failure"),
    ("RuntimeError: a collective is not supported during hpu graph capturing", "invalid_argument"),
    ("Graph compile failed. synStatus=synStatus 26 [Generic failure].", "compile_failure"),
    ("what():  Failed opening file /x/synapse_log.txt for writing: Read-only file system", "environment"),
    ('Environment variable "PT_HPU_LAZY_MODE"="true" converted to different value "0"', "environment"),
    ("FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::1073741824", "out_of_memory"),
    ("Engines timeout reached", "timeout"),
    ("DFA detected, see separate file for details", "device_unavailable"),
    ("synStatus=8 [Device not found] Device acquire failed.", "device_unavailable"),
    ("synStatus=20 [Device already acquired]", "device_unavailable"),
    ("synStatus=synStatus 26 [Generic failure]", "unknown"),
    ("synStatus=26 [Generic failure] Device acquire failed.", "device_unavailable"),
    ("Synapse detected a device critical error that requires a restart.", "device_unavailable"),
    ("synStatus=0", None),
    ("[12:00:00.000000][PT_BRIDGE ][debug][tid:1] retrying after synStatus=8", None),
]


@pytest.mark.parametrize(("line", "category"), LINES)
def test_line(line, category):
    finding = GaudiRules().read_console(line)
    assert (finding and finding.meaning.category) == category


def test_every_row_has_a_case():
    assert [rule.pattern for rule in RULES if not any(re.search(rule.pattern, line) for line, _ in LINES)] == []

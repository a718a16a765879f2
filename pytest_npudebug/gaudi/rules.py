"""What Gaudi's error lines mean. To add a pattern, add a row here and a case in `tests/gaudi/test_rules.py`."""

from __future__ import annotations

import re

from pytest_npudebug.core.causes import Finding, Meaning, Role
from pytest_npudebug.core.rules import UNKNOWN, Rule, Rulebook
from pytest_npudebug.gaudi.logs import FORMAT

_COMPILE_ADVICE = "Check this operator's dtypes and shapes. The traceback only shows where it was waited for."
_CARD_ADVICE = "Check the cards with `hl-smi`: one stays with its process for life. --npu-lease hands out free ones."
_DFA_ADVICE = "Read the dfa_* files beside the log."


def _compile(role: Role, summary: str, advice: str = _COMPILE_ADVICE) -> Meaning:
    return Meaning("compile_failure", role, summary, advice)


# fmt: off
RULES = (
    Rule(r"^backtrace \(up to|^\S+\(\S*\+0x[0-9a-f]+\) ?\[0x", None),
    # The summary of CPU fallbacks is logged as critical.
    Rule(r"(?i)^frequency of op and op name|^\s*\d+\t\S+$", None),
    Rule(r"Failed to load tpc kernel for node: (?P<operator>[^,\s]+), GUID: (?P<kernel>\w+)\. "
         r"Got error: (?P<status>\w+)", _compile(Role.ROOT, "the TPC kernel {kernel} could not be loaded ({status})")),
    Rule(r"TPC kernel with guid \"(?P<kernel>\w+)\" doesn't support",
         _compile(Role.ROOT, "the TPC kernel {kernel} does not exist for this card")),
    Rule(r"Graph optimization failed pass: (?P<stage>\w+)", _compile(Role.DETAIL, "graph compilation failed")),
    Rule(r"synNodeCreate\w* failed for node: (?P<operator>\w+)", _compile(Role.DETAIL, "a graph node was rejected")),
    Rule(r"is not supported during hpu graph capturing",
         Meaning("invalid_argument", Role.ROOT, "a call is not allowed during graph capture",
                 "Move the call out of the captured region.")),
    Rule(r"Graph compile failed|Can ?not compile graph|synGraphCompile.*failed",
         _compile(Role.WRAPPER, "graph compilation failed",
                  "Only graph_compiler.log says why. Run with --npu-watch, or with LOG_LEVEL_ALL=4.")),
    Rule(r"Failed opening file (?P<folder>\S+)/[^/\s]+ for writing: (?P<why>.+)",
         Meaning("environment", Role.ROOT, "the Gaudi logger aborted the process: it cannot write to {folder} ({why})",
                 "No test is to blame. Point HABANA_LOGS at a writable directory before the import; "
                 "`npudebug doctor` checks it.")),
    Rule(r"Environment variable \"(?P<name>\w+)\"=.*(?:couldn't be converted|converted to different value)",
         Meaning("environment", Role.ROOT, "the bridge cannot parse {name}", "`npudebug doctor` says what it takes.")),
    Rule(r"(?:PT_DEVMEM|Workspace) Allocation failed for size|MODULE:PT_DEVMEM.*[Aa]llocation",
         Meaning("out_of_memory", Role.ROOT, "the card ran out of memory", "Use a smaller batch or model.")),
    Rule(r"(?i)Engines timeout reached|No progress error",
         Meaning("timeout", Role.ROOT, "the card stopped making progress", _DFA_ADVICE, poisons=True)),
    Rule(r"DFA detected|Synapse detected a device critical error",
         Meaning("device_unavailable", Role.DETAIL, "the card reported a failure", _DFA_ADVICE, poisons=True)),
    Rule(r"synStatus=26\b.*Device acquire failed",
         Meaning("device_unavailable", Role.DETAIL, "the card could not be acquired", _CARD_ADVICE)),
)
# fmt: on

STATUSES = {
    "8": Meaning("device_unavailable", Role.ROOT, "no free card was found", _CARD_ADVICE),
    "20": Meaning("device_unavailable", Role.ROOT, "the card is already acquired", _CARD_ADVICE),
    "26": Meaning("unknown", Role.WRAPPER, "Synapse reported a generic failure", "Look earlier, in every Gaudi log."),
}


class GaudiRules(Rulebook):
    def __init__(self) -> None:
        super().__init__(RULES)

    def code_in(self, text: str) -> tuple[str, Meaning] | None:
        found = re.search(r"synStatus[= ](?:synStatus )?(\d{1,3})\b", text)
        if found is None or found[1] == "0":
            return None
        other = Meaning("unknown", Role.WRAPPER, f"Synapse reported status {found[1]}", STATUSES["26"].advice)
        return f"synStatus {found[1]}", STATUSES.get(found[1], other)

    def may_hold_code(self, text: str) -> bool:
        return "synStatus" in text

    def read_console(self, line: str) -> Finding | None:
        start = re.search(r"\[(?:\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d\.\d+\] ?\[", line)
        record = FORMAT.parse(line[start.start() :], 0) if start else None
        if record and record.level not in ("ERROR", "CRITICAL"):
            return None
        finding = self.match(record.message if record else line)
        return None if finding is None or finding.meaning is UNKNOWN else finding

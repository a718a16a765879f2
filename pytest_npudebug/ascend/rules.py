"""What CANN's error lines mean. To add a pattern, add a row here and a case in `tests/ascend/test_rules.py`."""

from __future__ import annotations

import re

from pytest_npudebug.ascend.codes import (
    ALIASES,
    CODES,
    INSTALL_ADVICE,
    PORT_ADVICE,
    TITLES,
    fault,
    row,
    used_up,
    wrapper,
)
from pytest_npudebug.ascend.plog import FORMAT, local_time
from pytest_npudebug.core.causes import Finding, Meaning, Role
from pytest_npudebug.core.rules import UNKNOWN, Rule, Rulebook

_CARD_ERROR = row("kernel_fault", Role.DETAIL, "the card reported a kernel error", poisons=True)
_PEER_SILENT = row("communication", Role.VICTIM, "a peer never signalled", poisons=True)
_NO_LINK = row("communication", Role.VICTIM, "the link to a peer was not made in time")
_PORT_TAKEN = row(
    "communication", Role.ROOT, "HCCL could not listen on port {port}, an environment problem", advice=PORT_ADVICE
)
_HCCL_FAILED = wrapper("an HCCL call failed")
_NO_TILING = row("invalid_argument", Role.DETAIL, "unsupported shapes or attributes")
_NOT_INSTALLED = row("environment", Role.ROOT, "an operator package is missing", advice=INSTALL_ADVICE)

# fmt: off
RULES = (
    # The dump library and the argument printer report their progress at ERROR level.
    Rule(r"Begin to dump exception\..*deviceId=(?P<device>\d{1,4})", _CARD_ERROR),
    Rule(r"\[Dump\]\[Exception\]|\[AIC_INFO\]", None),
    # GE tries optional libraries at every start.
    Rule(r"LoadLib:.*\[DlOpen\] failed", None),
    # Asking for the text of an error fails too when no card is open, and then claims an invalid argument.
    Rule(r"rtGetDevMsg\b|GetDevErrMsg\b", None),
    Rule(r"(?i)ai ?cpu kernel execut(?:e|ion) failed(?:.*soName=(?P<library>[^,\s]*))?"
         r"(?:.*kernelName=(?P<kernel>[^,\s]*?)(?:,|\.?(?:\s|\[|$)))?", fault("AI CPU exception")),
    Rule(r"(?i)(?:ai ?core|aiv|aivec|aivector|vector core) kernel execut(?:e|ion) failed", fault("a kernel failed")),
    Rule(r"(?i)fftsplus task execut(?:e|ion) failed", _CARD_ERROR),
    Rule(r"\[ASSERT\].*?(?P<assertion>Assertion .*)", _CARD_ERROR),
    Rule(r"(?:errorStr:|error string =) ?(?P<reason>.*?)\.?\s*(?:fixp_error|dump info|\[FUNC:|$)", _CARD_ERROR),
    Rule(r"there is an? (?:exception of )?(?:fftsplus )?(?:aicore|aivec|aivector) error", _CARD_ERROR),
    Rule(r"An error occurs on the device\(.*the error is (?:fftsplus )?ai", _CARD_ERROR),
    Rule(r"(?i)Task run failed.*notify wait|notify wait (?:timeout|execute failed)", _PEER_SILENT),
    Rule(r"Task run failed, device_id=|task exception! stream_id=", _CARD_ERROR),
    Rule(r"listen on ip\[[^\]]*\].{0,30}port\[(?P<port>\d+)\] fail", _PORT_TAKEN),
    Rule(r"IP address \S+ and port \[?(?P<port>\d+)\]? ha(?:s|ve) already been bound", _PORT_TAKEN),
    Rule(r"(?:wait socket establish|get socket|server accept|receive from server) time ?out"
         r"(?:.*timeout\[(?P<waited>\d{1,6}))?", _NO_LINK),
    Rule(r"call trace: hcclRet|\[Wait\]\[LinksEstablishCompleted\] is failed", _HCCL_FAILED),
    Rule(r"HCCL function error|HcclCommInit\w+ failed", _HCCL_FAILED),
    Rule(r"Alloc sq cq fail|halSqCqAllocate failed", used_up("streams")),
    Rule(r"(?P<operator>aclnn\w+) or \w+ not in libopapi", _NOT_INSTALLED),
    Rule(r"read binary_info_config\.json failed|Parse dynamic kernel config fail", _NOT_INSTALLED),
    Rule(r"\b(?P<operator>\w+) do tiling failed", _NO_TILING),
    Rule(r"\[(?:FILE:)?\w*_tiling\w*\.c(?:c|pp)[:\]]", _NO_TILING),
    Rule(r"(?P<reason>NPU out of memory\..{0,200})", CODES["207018"]),
    Rule(r"halMemAlloc failed.*drvRetCode=6\b", CODES["207018"]),
    Rule(r"(?:Failed to (?:pre)?compile (?:op|Op|node)|[Cc]ompile op(?:erator)? failed, op)"
         r" ?\[(?P<operator>[^\],]{1,200})", CODES["E40021"]),
)
_END = r"(?=,|\.?\s*(?:\[FUNC:|$))"
EXTRAS = (
    rf"fault kernel_name=(?P<kernel>[^,]*?){_END}",
    r"fault kernel_name=(?P<operator>[A-Z][A-Za-z0-9]*)_[0-9a-f]{32}",
    rf"fault op_name=(?P<operator>[^,]*?){_END}",
    rf"(?:fault kernel info ext|func_name)=(?!none\b)(?P<binary>[^,\s]*?){_END}",
    r"(?:\bOptype |\bop)\[(?P<operator>[A-Z]\w*)\]",
    r"device_id=(?P<device>\d{1,4})\b",
    r"error from device\((?P<device>\d{1,4})\)",
)
# fmt: on

_NUMERIC = r"[1-5](?:07|61)\d{3}|50000[12]"
_CODE = re.compile(
    rf"(?:(?i:code|result|ret|returned|failed|error)(?: is)?\W{{1,4}}|assert (?=\d+ == 0))(?P<a>{_NUMERIC})\b"
    r"|(?:module_name=|\(|(?<![\w-]))(?P<b>E[A-Z0-9]\d{4})(?=\):|:|\[PID|\s*$|\s\[)"
    r"|\b(?P<c>ERR0\d[12]00)\b"
    r"|retCode=(?P<d>0x[0-9a-f]{2})\b"
    r"|(?:reason=|desc=|retCode=\w+, )\[(?P<e>[^\]]{1,40})\]"
)
_PREFIX = re.compile(
    r"^\[[^\]]*:\d+\]\s*(?:\d+ [\w~]+:|\[(?:tid:)?\d+\])?\s*(?:\[[A-Z]{4}\]\[[A-Z_]+\])?"
    r"|^.*?\bE[A-Z0-9]\d{4}\)?: (?:\[PID: ?\d+\] ?)?(?:\d{4}-[\d:.-]+ )?"
    r"|\[FUNC:.*"
)
_ORDER = list(Role)


def _titled(before: str) -> Meaning | None:
    title = before.rpartition(" ")[2] if before.endswith("(") else ""
    return next((meaning for starts, meaning in TITLES.items() if title.startswith(starts)), None)


class AscendRules(Rulebook):
    def __init__(self) -> None:
        super().__init__(RULES, EXTRAS)

    def code_in(self, text: str) -> tuple[str, Meaning] | None:
        known = []
        for found in _CODE.finditer(text):
            code = found[found.lastgroup or 0]
            code = ALIASES.get(code, code)
            if code in CODES:
                known.append((code, CODES[code]))
            elif titled := _titled(text[: found.start() + 1]):
                known.append((code, titled))
            elif found.lastgroup in ("a", "c") or (found.lastgroup == "b" and code[1].isalpha()):
                known.append((code, wrapper(f"CANN reported error {code}")))
        return min(known, key=lambda pair: _ORDER.index(pair[1].role), default=None)

    def may_hold_code(self, text: str) -> bool:
        return re.search(r"retCode=0x\w\w\b|(?i:code|result|ret)\D{1,8}\d{6}\b|E[A-Z0-9]\d{4}", text) is not None

    def announces(self, text: str) -> bool:
        return "report error module_" in text

    def tidy(self, text: str) -> str:
        return "" if self.announces(text) else _PREFIX.sub("", text.strip()).strip()

    def read_console(self, line: str) -> Finding | None:
        """A line of an exception or of a process's output, whatever prefix a launcher gave it."""
        start = re.search(r"\[[A-Z]+\] \w+\(-?\d+,", line)
        if record := start and FORMAT.parse(line[start.start() :], 0):
            finding = self.match(record.message) if record.level == "ERROR" else None
            time, pid = record.time, record.pid
        else:
            finding = self.match(line)
            stamp = re.search(r"\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d", line)
            named = re.search(r"PID: ?(\d{1,10})", line)
            time, pid = local_time(stamp[0]) if stamp else None, int(named[1]) if named else None
        if finding is None or finding.meaning is UNKNOWN:
            return None
        finding.time, finding.pid = time.timestamp() if time else None, pid
        return finding

"""CANN's error codes. To add one, add a row here and a case in `tests/ascend/test_rules.py`."""

from __future__ import annotations

from pytest_npudebug.core.causes import Category, Meaning, Role

ADVICE: dict[Category, str] = {
    "kernel_fault": "Check this kernel's indices, shapes and alignment. The traceback may blame a later operator.",
    "timeout": "Look for an endless loop or a missing synchronisation in the kernel, or for a peer that stopped.",
    "out_of_memory": "Free memory on the card: a smaller batch, or a process that an earlier job left behind.",
    "communication": "Read every rank's log: the rank that failed first holds the cause.",
    "invalid_argument": "Correct the argument that the message names.",
    "device_unavailable": "Check the card with `npu-smi info`, and whether another process holds it.",
    "compile_failure": "Run the test with @pytest.mark.npu_collect to keep the compiler's files and logs.",
    "environment": "Run `npudebug doctor` in the job's environment.",
    "unknown": "This error only passes on an earlier one. Look before it, in the logs of every rank.",
}


def row(category: Category, role: Role, summary: str, *, poisons: bool = False, advice: str = "") -> Meaning:
    return Meaning(category, role, summary, advice or ADVICE[category], poisons)


def fault(summary: str, category: Category = "kernel_fault") -> Meaning:
    return row(category, Role.ROOT, summary, poisons=True)


def wrapper(summary: str) -> Meaning:
    return row("unknown", Role.WRAPPER, summary)


_ROOT, _VICTIM, _DETAIL = Role.ROOT, Role.VICTIM, Role.DETAIL
_COPY_ADVICE = "Look for memory that was freed too early, or for a peer that died while it was being read."
_HOST_ADVICE = "Free memory on the host, or raise the container's limit."
_STREAMS_ADVICE = "Capture fewer graphs, destroy what is unused, or end other processes on the card."
INSTALL_ADVICE = "Check that the driver, CANN and its operator packages match each other and this chip."
_RANKS_ADVICE = "Make every rank call it with the same count, dtype and operation."
PORT_ADVICE = (
    "This is the host's state, not the tested code. Look for a leftover or concurrent process on these cards, "
    "and give each job its own HCCL_NPU_SOCKET_PORT_RANGE (--npu-lease does)."
)
_BAD_ARGUMENT = row("invalid_argument", _ROOT, "the runtime rejected an argument")
_BAD_RANK_TABLE = row("communication", _ROOT, "the rank table is invalid", advice="Correct the rank table.")
_NO_MODULE = row("environment", _ROOT, "the compiler cannot import a Python module", advice=INSTALL_ADVICE)


def used_up(what: str) -> Meaning:
    """Not `out_of_memory`, although torch_npu words it so: freeing memory does not help."""
    return row("device_unavailable", _ROOT, f"the card has run out of {what}", advice=_STREAMS_ADVICE)


CODES: dict[str, Meaning] = {
    "507015": fault("AI Core exception"),
    "507016": fault("AI Core trap"),
    "507035": fault("vector core exception"),
    "507036": fault("vector core trap"),
    "507018": fault("AI CPU exception"),
    "507049": fault("FFTS+ task exception"),
    "507050": fault("FFTS+ task trap"),
    "507042": fault("AI Core read out of bounds"),
    "507043": fault("AI Core write out of bounds"),
    "507044": fault("vector core read out of bounds"),
    "507045": fault("vector core write out of bounds"),
    "507013": row("kernel_fault", _ROOT, "a memory copy on the card failed", poisons=True, advice=_COPY_ADVICE),
    "E39999": fault("AI CPU internal error"),
    "507014": fault("AI Core timeout", "timeout"),
    "507034": fault("vector core timeout", "timeout"),
    "507017": fault("AI CPU timeout", "timeout"),
    "E30008": fault("AI CPU timeout", "timeout"),
    "107020": row("timeout", _VICTIM, "a task on the card timed out", poisons=True),
    "507046": row("timeout", _VICTIM, "the wait for a stream timed out", poisons=True),
    "EE1002": row("timeout", _VICTIM, "the wait for a stream timed out", poisons=True),
    "507047": row("timeout", _VICTIM, "the wait for an event timed out", poisons=True),
    "507048": row("timeout", _VICTIM, "an FFTS+ task, often a collective, timed out", poisons=True),
    "507011": wrapper("a graph failed while it ran"),
    "507000": row("unknown", Role.WRAPPER, "the runtime failed internally", poisons=True),
    "EZ9999": wrapper("an operator library failed internally"),
    "EH9999": wrapper("ACL failed internally"),
    "EZ9903": wrapper("a kernel could not be launched"),
    "361001": wrapper("an aclnn operator's call into the runtime failed"),
    "561000": wrapper("an aclnn operator failed internally"),
    "561103": wrapper("an aclnn operator failed internally"),
    "561002": wrapper("an aclnn operator could not tile its inputs"),
    "500002": wrapper("the graph engine failed"),
    "500001": wrapper("ACL failed internally"),
    "507001": wrapper("the card's task scheduler failed"),
    "107002": wrapper("a call came from a thread that has no card set"),
    "ERR02200": wrapper("a call from torch_npu into HCCL failed"),
    "ERR00100": wrapper("a call from torch_npu into ACL failed"),
    "507899": row("device_unavailable", _VICTIM, "the driver failed internally", poisons=True),
    "507901": row("device_unavailable", _VICTIM, "the link to the card closed", poisons=True),
    "507057": row("communication", _VICTIM, "a fault on a peer's card is suspected", poisons=True),
    "207001": row("out_of_memory", _ROOT, "an allocation failed"),
    "207018": row("out_of_memory", _ROOT, "the card ran out of memory"),
    "EL0004": row("out_of_memory", _ROOT, "an allocation on the card failed"),
    "EI0011": row("out_of_memory", _ROOT, "HCCL could not allocate its buffers on the card"),
    "EE1013": row("out_of_memory", _ROOT, "the host ran out of memory", advice=_HOST_ADVICE),
    "EH0010": row("out_of_memory", _ROOT, "the host ran out of memory", advice=_HOST_ADVICE),
    "EL0002": row("device_unavailable", _ROOT, "no visible card has that number"),
    "E30003": row("device_unavailable", _ROOT, "the card has too many processes"),
    "E39007": row("device_unavailable", _ROOT, "the card's helper process did not start in time"),
    "507033": row("device_unavailable", _ROOT, "the card could not be opened"),
    "207004": row("device_unavailable", _ROOT, "there is no card"),
    "EL0001": row("device_unavailable", _ROOT, "the card is missing"),
    "107001": row("device_unavailable", _ROOT, "no visible card has that number"),
    "207005": used_up("streams or another resource"),
    "EL0006": used_up("streams or another resource"),
    "207008": used_up("streams"),
    "EL0009": used_up("streams"),
    "207007": used_up("events"),
    "EL0008": used_up("events"),
    "507010": fault("the card's heartbeat was lost", "device_unavailable"),
    "507053": fault("the card's memory failed", "device_unavailable"),
    "507054": fault("the card's memory has an uncorrectable ECC error", "device_unavailable"),
    "E40023": row("environment", _ROOT, "the compiler cannot use a path that it was given"),
    "E40001": row("environment", _ROOT, "the compiler rejected a variable"),
    "EE2002": row("environment", _ROOT, "the runtime rejected a variable"),
    "EI0001": row("environment", _ROOT, "HCCL rejected a variable"),
    "E40020": _NO_MODULE,
    "EC0010": _NO_MODULE,
    "EI0008": row("environment", _ROOT, "the ranks have different versions of HCCL", advice=INSTALL_ADVICE),
    "EE1015": row("environment", _ROOT, "the driver is too old for this call", advice=INSTALL_ADVICE),
    "561003": row("environment", _DETAIL, "no installed kernel fits this operator", advice=INSTALL_ADVICE),
    "E40021": row("compile_failure", _ROOT, "compilation failed"),
    "EZ3002": row("compile_failure", _ROOT, "unsupported dtypes or formats"),
    "EZ3003": row("compile_failure", _ROOT, "no engine supports this operator"),
    "E10056": row("environment", _ROOT, "data dumps were asked for together with exception dumps"),
    "EE1001": _BAD_ARGUMENT,
    "107000": _BAD_ARGUMENT,
    "EZ1001": row("invalid_argument", _ROOT, "an aclnn operator rejected an argument"),
    "161001": row("invalid_argument", _DETAIL, "an aclnn operator was given a null argument"),
    "161002": row("invalid_argument", _DETAIL, "an aclnn operator rejected an argument"),
    "EE1003": _BAD_ARGUMENT,
    "EI0003": row("invalid_argument", _ROOT, "a collective rejected an argument"),
    "107027": row("invalid_argument", _ROOT, "a stream was used while it was being captured"),
    "107030": row("invalid_argument", _ROOT, "a call is not allowed during graph capture"),
    "EI0002": row("communication", _VICTIM, "a peer never signalled", poisons=True),
    "EI0006": row("communication", _VICTIM, "a peer never connected"),
    "EI0009": row("communication", _VICTIM, "the link to a peer could not be made"),
    "EI0015": row("communication", _VICTIM, "not every rank joined the group"),
    "EI0004": _BAD_RANK_TABLE,
    "EI0014": _BAD_RANK_TABLE,
    "EI0005": row("communication", _ROOT, "the ranks gave a collective different arguments", advice=_RANKS_ADVICE),
    "EI0013": row("communication", _VICTIM, "a transfer to a peer failed", poisons=True),
    "EJ0002": row("communication", _ROOT, "the card's network port is down", advice="Check it with `hccn_tool`."),
    "EJ0003": row("communication", _ROOT, "HCCL's port is taken", advice=PORT_ADVICE),
    "EI0019": row("communication", _ROOT, "HCCL's port is taken", advice=PORT_ADVICE),
    "EJ0001": row("communication", _ROOT, "HCCL could not start; an earlier job may still run", advice=PORT_ADVICE),
}

#: Newer releases print `Title(code)`. How the title starts says what a code without a row means.
TITLES: dict[tuple[str, ...], Meaning] = {
    ("Invalid_Argument", "Invalid_Input", "Invalid_Attr"): row("invalid_argument", _ROOT, "CANN rejected an argument"),
    ("Not_Supported",): row("invalid_argument", _ROOT, "CANN does not support what was asked for"),
    ("Compilation_Error", "Unsupported_Operator"): CODES["E40021"],
    ("Environment_Error", "Config_Error"): row("environment", _ROOT, "CANN rejected its environment or a setting"),
    ("Package_Error",): row("environment", _ROOT, "a package of CANN is damaged or unsuitable", advice=INSTALL_ADVICE),
    ("Communication_Error",): row("communication", _VICTIM, "an exchange with a peer failed"),
}

#: Other spellings of a code: the task scheduler's `retCode`, and the runtime's words in brackets.
ALIASES = {
    "0x25": "507014",
    "0x26": "507015",
    "0x2a": "507018",
    "0x30": "507034",
    "0x31": "507035",
    "0x91": "507011",
    "aicore timeout": "507014",
    "aicore exception": "507015",
    "aicpu timeout": "507017",
    "aicpu exception": "507018",
    "vector core timeout": "507034",
    "vector core exception": "507035",
    "sdma copy error": "507013",
    "fftsplus timeout": "507048",
    "fftsplus exception": "507049",
    "driver error:out of memory": "207001",
    "invalid value": "107000",
}

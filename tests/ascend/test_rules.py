"""One case for each code and each pattern."""

import pytest

from pytest_npudebug.ascend.codes import CODES
from pytest_npudebug.ascend.rules import RULES, AscendRules
from pytest_npudebug.core.causes import Role

BOOK = AscendRules()
BY_CATEGORY = {
    "kernel_fault": "507015 507016 507035 507036 507018 507049 507050 507042 507043 507044 507045 507013 E39999",
    "timeout": "507014 507034 507017 507046 507047 EE1002 507048 E30008 107020",
    "unknown": "507011 EZ9999 EH9999 EZ9903 ERR00100 507000 361001 561000 561103 561002 500002 500001 507001 107002 ERR02200",
    "out_of_memory": "207001 207018 EL0004 EI0011 EE1013 EH0010",
    "device_unavailable": "507899 507901 507033 507010 EL0001 507053 507054 207004 107001 EL0002 E30003 E39007 207005 EL0006 207008 EL0009 207007 EL0008",
    "environment": "E40023 E10056 E40001 EE2002 EI0001 E40020 EE1015 561003 EC0010 EI0008",
    "compile_failure": "E40021 EZ3003 EZ3002",
    "invalid_argument": "EE1001 107000 EZ1001 107027 107030 161001 161002 EE1003 EI0003",
    "communication": "507057 EI0002 EI0006 EJ0003 EI0019 EJ0001 EI0004 EI0005 EI0013 EJ0002 EI0009 EI0014 EI0015",
}
CODE_CASES = [(code, category) for category, codes in BY_CATEGORY.items() for code in codes.split()]
LINES = [
    ("[Dump][Exception] Begin to dump exception. dumpScene=x, deviceId=4, streamId=2", Role.DETAIL, {"device": "4"}),
    ("[Dump][Exception] end to load input tensor, index:0", None, {}),
    ("LoadLib: ErrorNo: 1 [Invoke][DlOpen] failed. path = a.so", None, {}),
    (
        "AI CPU kernel execution failed, device_id=1, soName=a.so, funcName=f, kernelName=Unique, errorCode=0x2a.",
        Role.ROOT,
        {"kernel": "Unique", "library": "a.so"},
    ),
    ("Aicpu kernel execute failed, device_id=1, task_id=6, fault op_name=Where.", Role.ROOT, {"operator": "Where"}),
    (
        "AI Core kernel execution failed, device_id=1, fault kernel_name=a/b.c, fault kernel info ext=te_x__kernel0, id=1",
        Role.ROOT,
        {"kernel": "a/b.c", "binary": "te_x__kernel0"},
    ),
    ("Aicore kernel execute failed, fault kernel_name=K.[FUNC:GetError][FILE:stream.cc]", Role.ROOT, {"kernel": "K"}),
    ("FftsPlus task execution failed, device_id=2, fault kernel_name=Mix_1, id=1", Role.DETAIL, {"kernel": "Mix_1"}),
    ("[ASSERT] x.h:1: Assertion `a < b' too large", Role.DETAIL, {"assertion": "Assertion `a < b' too large"}),
    ("errcode:(0, 0, 0) errorStr: Bad address. fixp_error0 info: 0x1", Role.DETAIL, {"reason": "Bad address"}),
    ("The error from device(5), there is a aicore error, core id is 0", Role.DETAIL, {"device": "5"}),
    ("An error occurs on the device(chipId:1, dieId:0), the error is aivec error, core id is 3", Role.DETAIL, {}),
    ("Task run failed, device_id=1, sqe_type=7(notify wait), errType=0x20", Role.VICTIM, {}),
    ("Task run failed, device_id=1, sqe_type=0(ffts)", Role.DETAIL, {"device": "1"}),
    ("listen on ip[192.0.2.1] and specific port[60000] fail.", Role.ROOT, {"port": "60000"}),
    ("The IP address 192.0.2.1 and port 16666 have already been bound.", Role.ROOT, {"port": "16666"}),
    ("wait socket establish timeout, role[1] timeout[480]", Role.VICTIM, {"waited": "480"}),
    ("call trace: hcclRet -> 9", Role.WRAPPER, {}),
    (
        "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB",
        Role.ROOT,
        {"reason": "NPU out of memory. Tried to allocate 2.00 GiB"},
    ),
    ("EE1001: The argument is invalid.Reason: rtGetDevMsg execute failed", None, {}),
    ("HCCL function error: HcclAllreduce, error code is 6", Role.WRAPPER, {}),
    ("[SqCqManage]Alloc sq cq fail, stream_id=7", Role.ROOT, {}),
    ("aclnnNew or aclnnNewGetWorkspaceSize not in libopapi.so", Role.ROOT, {"operator": "aclnnNew"}),
    ("EZ9999: Parse dynamic kernel config fail.", Role.ROOT, {}),
    ("EZ9999: MyConv do tiling failed, ret is -1.", Role.DETAIL, {"operator": "MyConv"}),
    (
        "op[MyMatmul], k is odd[FUNC:Check][FILE:my_matmul_tiling.cc][LINE:4]",
        Role.DETAIL,
        {"operator": "MyMatmul", "reason": "op[MyMatmul], k is odd"},
    ),
    ("halMemAlloc failed: size=9, drvRetCode=6!", Role.ROOT, {}),
    ("Failed to compile Op [conv1]. (oppath: x)", Role.ROOT, {"operator": "conv1"}),
]


@pytest.mark.parametrize(("code", "category"), CODE_CASES)
def test_code(code, category):
    shapes = [f"{code}: [PID: 1] text", f"{code}[PID: 1] ({code}): text", f"[PID: 1] Title({code}): text"]
    shapes = [f"x, error code is {code}", f"ErrCode={code}, desc=[x]", f"result[{code}]"] if code.isdigit() else shapes
    for shape in [f"(PID:1, Device:0) {code} PTA"] if code.startswith("ERR") else shapes:
        finding = BOOK.read_console(f"(Worker pid=9) ERROR {shape}")
        assert (finding.fields["code"], finding.meaning.category) == (code, category)


@pytest.mark.parametrize(("line", "role", "fields"), LINES)
def test_pattern(line, role, fields):
    finding = BOOK.match(line)
    assert (finding and finding.meaning.role) == role
    assert {name: finding.fields[name] for name in fields} == fields


@pytest.mark.parametrize(
    ("titled", "category"),
    [
        ("Invalid_Argument_Null_Pointer(EE1004)", "invalid_argument"),
        ("Not_Supported_Shape(E70010)", "invalid_argument"),
        ("Compilation_Error(E20001)", "compile_failure"),
        ("Environment_Error_Incorrect_Python_Version(E40002)", "environment"),
        ("Package_Error_Verify_OPP(E30006)", "environment"),
        ("Communication_Error_P2P(EI0010)", "communication"),
        ("Execution_Error(EE1019)", "unknown"),
        ("Invalid_Argument(EL0002)", "device_unavailable"),
    ],
)
def test_a_title_explains_a_code_that_has_no_row(titled, category):
    finding = BOOK.read_console(f"[PID: 1] 2026-03-04-12:00:00.000.000 {titled}: text")
    assert (finding.fields["code"], finding.meaning.category) == (titled[-7:-1], category)


def test_every_row_has_a_case():
    import re

    assert sorted(CODES) == sorted(code for code, _ in CODE_CASES)
    assert [rule.pattern for rule in RULES if not any(re.search(rule.pattern, line) for line, _, _ in LINES)] == []


@pytest.mark.parametrize(
    "line",
    [
        "allocated size=507015 bytes",
        "assert 207001 == 207002",
        "OSError: [Errno 98] Address already in use",
        "[ERROR] 2026-01-01-00:00:00 (PID:1, Device:0, RankID:-1) ERR99999 UNKNOWN application exception",
        "[INFO] RUNTIME(1,python3):2026-01-01-00:00:00.000.000 retry after ErrCode=207001",
        "[ERROR] ME(1:2,MainProcess):2026-01-01-00:00:00.000.000 [mindspore/a.py:1] text",
    ],
)
def test_lines_that_only_resemble_a_fault(line):
    assert BOOK.read_console(line) is None

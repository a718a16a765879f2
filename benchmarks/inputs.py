"""Made-up inputs in the vendors' formats."""

from __future__ import annotations

import random
from pathlib import Path

KERNEL = "GatherV2_0123456789abcdef0123456789abcdef_high_performance"
OP_TYPES = ("Add", "Cast", "MatMulV2", "Relu", "TransData")
_FILE = 20_000_000


def write_tests(
    path: Path, number: int, *, head: str = "", marker: str = "", arguments: str = "", body: str = "pass"
) -> None:
    tests = "".join(f"{marker}\ndef test_{index}({arguments}):\n    {body}\n" for index in range(number))
    path.write_text(f"import pytest\n{head}\n{tests}")


def write_plogs(root: Path, megabytes: int) -> None:
    """Files of 20 MB, as CANN rotates them. One line in 2,000 is a harmless error; the last file ends in a fault."""
    chance = random.Random(0)
    head = "[{}] RUNTIME(77,python3):2026-01-05-10:{:02}:00.{:03}.{:03} [stream.cc:{}]77 "
    (root / "debug/plog").mkdir(parents=True)
    lines = []
    for number in range(20_000):
        level = "ERROR" if number % 2000 == 0 else "INFO"
        text = f"Submit:stream_id={chance.randrange(64)}, task_id={number}, " + "arg=0x12c0 " * chance.randrange(2, 14)
        lines.append(head.format(level, 0, number // 1000, number % 1000, chance.randrange(3000)) + text + "\n")
    block = "".join(lines).encode()
    for index in range(megabytes * 1_000_000 // _FILE):
        path = root / f"debug/plog/plog-77_202601051000{index:05}.log"
        data = (block * (_FILE // len(block) + 1))[:_FILE]
        path.write_bytes(data[: data.rindex(b"\n") + 1])
    with path.open("a") as file:
        file.write(
            head.format("ERROR", 59, 0, 0, 1)
            + f"Aicore kernel execute failed, device_id=0, fault kernel_name={KERNEL}, id=1\n"
        )


def write_graph(path: Path, megabytes: int) -> int:
    """Nodes with as many attributes as real ones have. Returns how many."""

    def attributes(indent: str, number: int) -> str:
        value = "  value {\n    list {\n      i: 64\n      val_type: VT_LIST_INT\n    }\n  }\n"
        one = 'attr {\n  key: "_attribute_%d"\n' + value + "}\n"
        return "".join(indent + line for index in range(number) for line in (one % index).splitlines(keepends=True))

    tensor = '      dtype: DT_FLOAT\n      shape {\n        dim: 64\n      }\n      layout: "ND"\n' + attributes(
        " " * 6, 6
    )
    body = attributes(" " * 4, 12) + f"    input_desc {{\n{tensor}    }}\n    output_desc {{\n{tensor}    }}\n"
    nodes = megabytes * 1_000_000 // len(body)
    with path.open("w") as file:
        file.write('graph {\n  name: "large"\n')
        for index in range(nodes):
            op = OP_TYPES[index % len(OP_TYPES)]
            file.write(f'  op {{\n    name: "n{index}"\n    type: "{op}"\n    input: "n{index - 1}:0"\n{body}  }}\n')
        file.write("}\n")
    return nodes

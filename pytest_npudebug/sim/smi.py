"""A simulated `npu-smi` and `hl-smi`, for tests of leases on a machine with no card.

The command shows what `install` last wrote, and appends each call to `calls.txt` beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from pytest_npudebug.system.unpatched import Path, shlex

__all__ = ["Chip", "install"]

#: The lines that a tool prints, by its arguments.
_Answers: TypeAlias = dict[str, list[str]]
#: The memory that a card uses with no process on it.
_ASCEND_IDLE_MB = 3200
_GAUDI_IDLE_MB = 768
_NPU_RULE = f"+{'=' * 27}+{'=' * 15}+{'=' * 52}+"
_HL_RULE = f"|{'-' * 31}+{'-' * 22}+{'-' * 22}+"


class Chip(NamedTuple):
    """One card to show. Its place in the list is its logical id, or on Gaudi its index."""

    #: The Phy-ID, or on Gaudi the module id. The bus id follows from it.
    physical: int
    health: str = "OK"
    #: None for what an idle card uses.
    used_mb: int | None = None
    #: The pid and the name of each.
    processes: Sequence[tuple[int, str]] = ()

    @property
    def bus_id(self) -> str:
        return f"0000:{0x81 + 2 * self.physical:02X}:00.0"


def install(directory: Path, chips: Sequence[Chip], tool: str = "npu-smi") -> Path:
    """Write the command into the directory, and return that, for PATH.

    Call it again to change the cards.
    """
    answers = _TOOLS[tool](chips)
    folder = Path(directory)
    calls = shlex.quote(str(folder / "calls.txt"))
    script = ["#!/bin/sh", f'echo {tool} "$*" >> {calls}', 'case "$*" in']
    for arguments, lines in answers.items():
        script.append(f"{shlex.quote(arguments)}) printf '%s\\n' {shlex.join(lines)};;")
    script += ["*) exit 1;;", "esac", ""]
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{tool}"
    draft.write_text("\n".join(script))
    draft.chmod(0o755)
    draft.replace(folder / tool)  # A run may be calling it.
    return directory


def _used_mb(chip: Chip, idle_mb: int) -> int:
    if chip.used_mb is None:
        return idle_mb
    return chip.used_mb


def _npu_smi(chips: Sequence[Chip]) -> _Answers:
    """The layout of an Atlas A3, which has two chips on each board."""
    info = [_NPU_RULE, *_npu_cards(chips), *_npu_processes(chips), _NPU_RULE]
    return {"info -m": _npu_mapping(chips), "info": info}


def _npu_row(first: str, second: str, third: str) -> str:
    return f"| {first:<26}| {second:<14}| {third:<51}|"


def _npu_mapping(chips: Sequence[Chip]) -> list[str]:
    def row(*cells: object) -> str:
        return "\t" + "".join(f"{cell!s:<31}" for cell in cells).rstrip()

    lines = [row("NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name")]
    for logical, chip in enumerate(chips):
        board, place = divmod(chip.physical, 2)
        lines.append(row(board, place, logical, chip.physical, "Ascend910"))
        if place == 1:  # The board's controller follows its second chip.
            lines.append(row(board, 2, "-", "-", "Mcu"))
    return lines


def _npu_cards(chips: Sequence[Chip]) -> list[str]:
    lines = [
        _npu_row("NPU   Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)"),
        _npu_row("Chip  Phy-ID", "Bus-Id", "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)"),
        _NPU_RULE,
    ]
    for chip in chips:
        board, place = divmod(chip.physical, 2)
        power = "170.5"
        if place == 1:  # A board's power is shown once.
            power = "-"
        memory = f"{0:<12}{'0    / 0':<18}{_used_mb(chip, _ASCEND_IDLE_MB):<5}/ 65536"
        lines += [
            _npu_row(f"{board:<6}Ascend910", chip.health, f"{power:<12}{36:<18}0    / 0"),
            _npu_row(f"{place:<6}{chip.physical}", chip.bus_id, memory),
            _NPU_RULE,
        ]
    return lines


def _npu_processes(chips: Sequence[Chip]) -> list[str]:
    lines = [
        _npu_row("NPU     Chip", "Process id", "Process name             | Process memory(MB)"),
        _NPU_RULE,
    ]
    for chip in chips:
        board, place = divmod(chip.physical, 2)
        taken_mb = _used_mb(chip, _ASCEND_IDLE_MB) - _ASCEND_IDLE_MB
        for pid, name in chip.processes:
            share_mb = taken_mb // len(chip.processes)
            lines.append(_npu_row(f"{board:<8}{place}", str(pid), f"{name:<25}| {share_mb}"))
    return lines


def _hl_smi(chips: Sequence[Chip]) -> _Answers:
    query = ["index, module_id, bus_id, name, memory.used [MiB], memory.total [MiB]"]
    cards = [
        "| AIP  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncor-Events|",
        "| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | AIP-Util  Compute M. |",
        _HL_RULE,
    ]
    processes = [
        f"| Compute Processes:{'AIP Memory':>57} |",
        f"|  AIP       PID   Type   Process name{'Usage':>34}      |",
    ]
    for index, chip in enumerate(chips):
        used = _used_mb(chip, _GAUDI_IDLE_MB)
        bus = chip.bus_id.lower()
        query.append(f"{index}, {chip.physical}, {bus}, HL-225, {used} MiB, 98304 MiB")
        cards += [
            f"| {index:>3}  HL-225{'N/A':>17}  | {bus}     N/A | {0:>19}  |",
            f"| N/A   30C   P0   90W /  600W  | {used:>5}MiB /  98304MiB |     0%            0% |",
            _HL_RULE,
        ]
        for pid, name in chip.processes:
            processes.append(f"| {index:>3} {pid:>12}     C   {name:<40}{used - _GAUDI_IDLE_MB}MiB")
    return {
        "-Q index,module_id,bus_id,name,memory.used,memory.total -f csv": query,
        "": cards + processes,
    }


_TOOLS = {"npu-smi": _npu_smi, "hl-smi": _hl_smi}

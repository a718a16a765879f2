"""Reading `hl-smi`.

Only its query gives module ids, and only its table gives processes. Both know a card by its index.
Neither gives health: see `driver`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from pytest_npudebug.core.cards import Card, CardProcess, CardReading, RunTool, unreadable
from pytest_npudebug.core.errors import FormatError, NpuDebugError
from pytest_npudebug.system.unpatched import csv

_QUERY = ("-Q", "index,module_id,bus_id,name,memory.used,memory.total", "-f", "csv")
#: An idle Gaudi 2 uses 768 MiB.
_IDLE_MB = 1024
#: A process in the table: the card's index, the pid, the type, the name and the memory.
_PROCESS = re.compile(r"(?m)^\s*\| +(\d+) +(\d+) +\w+ +(.*?) +(?:(\d+) ?MiB|N/A)[ |\r]*$")
#: The two lines of a card in the table.
_CARD = re.compile(
    r"(?m)^\s*\| +(?P<index>\d+) +(?P<name>\S+)[^|\n]*\| *(?P<bus_id>\S+).*\n"
    r".*\| *(?P<used>\d+) ?MiB */ *(?P<total>\d+) ?MiB"
)

#: The fields of each card, by its index.
Rows: TypeAlias = dict[int, dict[str, str]]


def read_cards(run: RunTool) -> CardReading:
    """The cards by module id. The query is enough, and the table adds what it can."""
    queried = parse_query(run(_QUERY))
    problems = []
    try:
        table, processes = parse_table(run([]))
    except NpuDebugError as error:
        table = {}
        processes = {}
        problems.append(f"{error}. Processes are not known")
    cards = []
    for index in queried:
        row = table.get(index, {}) | queried[index]
        module = _integer(row.get("module_id"))
        if module is None:
            problems.append(f"hl-smi gives no module id to the card with index {index}")
        else:
            cards.append(_card(module, index, row, processes.get(index, [])))
    if not cards:
        raise FormatError("hl-smi gives no card a module id")
    return CardReading(cards, problems)


def _card(module: int, index: int, row: dict[str, str], processes: Sequence[CardProcess]) -> Card:
    used = _integer(row.get("used"))
    return Card(
        id=module,
        physical=module,
        name=row.get("name"),
        memory_used_mb=used,
        memory_total_mb=_integer(row.get("total")),
        processes=tuple(processes),
        busy=bool(processes) or (used or 0) > _IDLE_MB,
        bus_id=row.get("bus_id", "").lower() or None,
        board=index,
    )


def parse_query(text: str) -> Rows:
    """The rows of `hl-smi -Q`, without the values that are N/A."""
    headings: list[str] = []
    rows: Rows = {}
    for cells in csv.reader(text.splitlines(), skipinitialspace=True):
        if "module_id" in cells:
            headings = [_heading(cell) for cell in cells]
            continue
        row = {}
        for heading, cell in zip(headings, cells, strict=False):
            if cell.strip() != "N/A":
                row[heading] = cell.strip()
        index = _integer(row.get("index"))
        if index is not None:
            rows[index] = row
    if not rows:
        raise unreadable(f"hl-smi {' '.join(_QUERY)}", "rows of index and module_id", text)
    return rows


def _heading(cell: str) -> str:
    """`memory.used [MiB]` becomes `used`, which is its name in `_CARD` too."""
    name, _, _unit = cell.partition("[")
    return name.strip().removeprefix("memory.")


def parse_table(text: str) -> tuple[Rows, dict[int, list[CardProcess]]]:
    """The cards and the processes of plain `hl-smi`, both by the card's index."""
    cards_part, _, processes_part = text.partition("Compute Processes")
    rows = {int(found["index"]): found.groupdict() for found in _CARD.finditer(cards_part)}
    if not rows:
        raise unreadable("hl-smi", "table of cards", text)
    processes = defaultdict(list)
    for index, pid, name, memory in _PROCESS.findall(processes_part):
        processes[int(index)].append(CardProcess(int(pid), name, _integer(memory)))
    return rows, processes


def _integer(text: str | None) -> int | None:
    """A number, with or without its unit of megabytes."""
    found = re.fullmatch(r"(\d+)(?: ?Mi?B)?", text or "")
    if found is None:
        return None
    return int(found[1])

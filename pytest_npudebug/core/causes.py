"""Causes of failures, and the findings that they are drawn from."""

from __future__ import annotations

import enum
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

Category: TypeAlias = Literal[
    "kernel_fault",
    "timeout",
    "out_of_memory",
    "communication",
    "invalid_argument",
    "device_unavailable",
    "compile_failure",
    "environment",
    "crash",
    "unknown",
]


class Role(enum.Enum):
    ROOT = "can be the cause"
    VICTIM = "waited for something that failed elsewhere"
    WRAPPER = "passes an earlier error on"
    DETAIL = "describes a fault that another line reports"
    NOISE = "an error that no rule knows"


class Meaning(NamedTuple):
    """What a kind of line or an error code stands for. `summary` may name a finding's fields in braces."""

    category: Category
    role: Role
    summary: str
    advice: str = ""
    #: Whether the process cannot use its card afterwards.
    poisons: bool = False


@dataclass
class Finding:
    """One error line, understood."""

    meaning: Meaning
    text: str
    #: Any of kernel, binary, operator, reason, code and device, and whatever the summary names.
    fields: dict[str, str] = field(default_factory=dict)
    time: float | None = None
    pid: int | None = None
    file: str | None = None
    #: Where the line starts. Its number is counted only if the line is reported.
    offset: int = 0
    line: int | None = None


@dataclass(frozen=True)
class Cause:
    """Fields are None where the files do not say."""

    category: Category
    summary: str
    kernel: str | None = None
    binary: str | None = None
    operator: str | None = None
    reason: str | None = None
    code: str | None = None
    device: int | None = None
    pid: int | None = None
    file: str | None = None
    line: int | None = None

    @property
    def recognised(self) -> bool:
        return self.category != "unknown" or self.code is not None


@dataclass(frozen=True)
class Proof:
    file: str | None
    line: int | None
    text: str


@dataclass
class Details:
    """What else is known about a cause."""

    advice: str = ""
    poisons: bool = False
    time: float | None = None
    proof: list[Proof] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)
    #: Related files by what they are: "dump", "kernel binary", "graph".
    files: dict[str, str] = field(default_factory=dict)
    #: The faulting kernel's node in a dumped graph.
    node: str | None = None
    #: A shell command that takes the analysis further.
    command: str | None = None


@dataclass
class Diagnosis:
    cause: Cause
    details: Details = field(default_factory=Details)
    consequences: list[Cause] = field(default_factory=list)
    earlier: list[Cause] = field(default_factory=list)
    #: Where in its file the cause's first line starts.
    offset: int = 0

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "offset"}

"""Compiled kernels. Each is a pair of files: a JSON descriptor, and the binary that it names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_npudebug.ascend.locations import compiler_work_dir
from pytest_npudebug.core import files
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.core.readers import Artifact, Reader
from pytest_npudebug.core.text import count, listing, suggest
from pytest_npudebug.core.variables import Env
from pytest_npudebug.system.unpatched import Path, hashlib

T = TypeVar("T")

#: In graph mode these never leave files. GE spells some of them in another case.
FUSED_COMMUNICATION = (
    "MatMulAllReduce",
    "MatMulAllReduceAddRmsNorm",
    "AllGatherMatMul",
    "MatMulReduceScatter",
    "AlltoAllAllGatherBatchMatMul",
    "BatchMatMulReduceScatterAlltoAll",
)
_NOT_KERNELS = ("_pre.json", "_loc.json", "_host.o", "_random_buff.o")
_MAX_DESCRIPTOR = 16 * files.MIB


@dataclass(frozen=True)
class Kernel:
    """One kernel, as its descriptor tells of it. `problem` says whether the binary agrees."""

    descriptor: Path
    binary: Path
    #: The entry point, often the file's stem and `__kernel0`.
    name: str
    sha256: str | None
    core_type: str | None
    block_dim: int | None
    #: The descriptor's whole content.
    fields: dict[str, Any]

    @classmethod
    def read(cls, path: files.StrPath) -> Kernel:
        """Read a descriptor. Raises `FormatError` if the file is none."""
        path = Path(path)
        fields = files.read_json(path, _MAX_DESCRIPTOR)
        stem = _field(fields, "binFileName", str)
        suffix = _field(fields, "binFileSuffix", str) or ".o"
        binary = f"{stem}{suffix}"
        if not stem or "/" in binary or not binary.isprintable():
            raise FormatError(f"{path}: is not a kernel descriptor: it has no usable binFileName")
        return cls(
            descriptor=path,
            binary=path.parent / binary,
            name=_field(fields, "kernelName", str) or path.stem,
            sha256=_field(fields, "sha256", str),
            core_type=_field(fields, "coreType", str),
            block_dim=_field(fields, "blockDim", int),
            fields=fields,
        )

    @property
    def operator(self) -> str:
        """The operator type in the file's name. Online compilation writes it in lower case."""
        without_hash = re.sub(r"_[0-9a-f]{4,}(_.*)?$", "", self.descriptor.stem)
        return without_hash.removeprefix("te_")

    def implements(self, operator: str) -> bool:
        """Whether it was compiled for this operator type, alone or fused with others."""
        own = self.operator.lower()
        wanted = operator.lower()
        if own.startswith("fused_op_"):
            parts = own.removeprefix("fused_op")
            return f"_{wanted}_" in f"{parts}_"
        return own.replace("_", "") == wanted.replace("_", "")

    @property
    def problem(self) -> str | None:
        """Why this is not a whole pair."""
        name = self.binary.name
        if not files.modified(self.binary):
            return f"is a descriptor with no binary: {name} is missing"
        try:
            digest = _digest_of(self.binary)
        except FormatError as error:
            return f"names a binary that cannot be used: {error}"
        if not files.length_of(self.binary):
            return f"names an empty binary, {name}"
        if self.sha256 and self.sha256.lower() != digest:
            return (
                f"has another sha256 than its binary, {name}, "
                "which is damaged or from another build"
            )
        return None


def _field(fields: object, key: str, wanted: type[T]) -> T | None:
    """The key's value, if it has exactly this type. Any JSON file may lie among the kernels."""
    if not isinstance(fields, dict):
        return None
    value = fields.get(key)
    if type(value) is wanted:
        return value
    return None


def _digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with files.open_regular(path) as file:
        while block := file.read(files.MIB):
            digest.update(block)
    return digest.hexdigest()


def _pairs(
    root: Path, depth: int = files.ANY_DEPTH, since: float = 0
) -> Iterator[Kernel | Artifact]:
    """Kernels, with no check of their binaries, and an `Artifact` for each broken half of one."""
    for path in files.walk(root, depth, since, lambda name: name.endswith((".json", ".o"))):
        if path.name.endswith(_NOT_KERNELS) or path.parent.name.startswith("kernel_meta_temp"):
            continue
        descriptor = path.with_suffix(".json")
        if path.suffix == ".o" and not descriptor.exists():
            yield Artifact((path,), f"is a binary with no descriptor: {descriptor.name} is missing")
        elif path.suffix != ".o" or path == root:  # In a tree, a pair is found by its descriptor.
            yield from _read_descriptor(descriptor)


def _read_descriptor(path: Path) -> Iterator[Kernel | Artifact]:
    try:
        kernel = Kernel.read(path)
    except FormatError as error:
        if path.with_suffix(".o").exists():  # If not, it is some other JSON file.
            yield Artifact((path,), str(error).removeprefix(f"{path}: "))
        return
    # A descriptor with a jsonList only points to further descriptors, which are found on their own.
    if "jsonList" not in kernel.fields or files.modified(kernel.binary):
        yield kernel


def pending(env: Env, cwd: Path) -> str | None:
    """What a process that is still running holds back: see `Kind.pending`."""
    if not env.get("NPU_COLLECT_PATH"):
        return None
    rule = "The compiler copies kernels there only when its process exits"
    work = compiler_work_dir(env, cwd)
    held = [found.descriptor.stem for found in _pairs(work) if isinstance(found, Kernel)]
    if not held:
        return f"{rule}."
    return (
        f"{rule}; it has {count(len(held), 'kernel')} still in its work directory, "
        f"{work}: {listing(held, 3)}."
    )


def summarize(path: Path) -> dict[str, Any]:
    """What `npudebug show` prints about a kernel."""
    kernel = Kernel.read(path)
    return {
        "name": kernel.name,
        "operator": kernel.operator,
        "core_type": kernel.core_type,
        "block_dim": kernel.block_dim,
        "sha256": kernel.sha256,
        "binary": str(kernel.binary),
    }


class Kernels(Reader[Kernel]):
    """Every whole pair under a directory."""

    kind = "kernel"

    @staticmethod
    def find(root: Path, depth: int, since: float) -> Iterator[Artifact]:
        for found in _pairs(root, depth, since):
            if isinstance(found, Artifact):
                yield found
            elif problem := found.problem:
                yield Artifact((found.descriptor,), problem)
            else:
                yield Artifact((found.descriptor, found.binary), aliases=(found.descriptor.stem,))

    def __iter__(self) -> Iterator[Kernel]:
        return map(Kernel.read, self.paths)

    @property
    def logs(self) -> list[Path]:
        """The compilation logs that lie with the kernels."""
        logs: set[Path] = set()
        for root in {path.parent.parent for path in self.paths}:
            logs.update(path for path in files.walk(root, 1) if path.suffix == ".log")
        return sorted(logs)

    def assert_compiled(self, operator: str) -> Kernel:
        """A kernel was compiled for this operator type, alone or fused with others."""
        __tracebackhide__ = True
        kernels = list(self)
        for kernel in kernels:
            if kernel.implements(operator):
                return kernel
        why = self._why_not_compiled(operator, kernels)
        raise AssertionError(f"kernel: expected one for {operator}\n  {why}")

    def _why_not_compiled(self, operator: str, kernels: list[Kernel]) -> str:
        way_out = "Assert on a graph or a profile instead."
        if operator.lower() in map(str.lower, FUSED_COMMUNICATION):
            return (
                "No file can exist: this fused communication operator never leaves .o or .json "
                f"files. {way_out}"
            )
        if operator.lower().startswith("aclnn"):
            return (
                "No file can exist: aclnn calls use prebuilt binaries and never compile online. "
                f"{way_out}"
            )
        others = sorted({kernel.operator for kernel in kernels})
        if not others:
            return self._absence()
        return f"found kernels for: {listing(others, 12)}.{suggest(operator, others)}"

"""The entries of a recipe cache, whether a real bridge or the emulation wrote them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_npudebug.core import files
from pytest_npudebug.core.artifacts import Artifact, Reader
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.core.text import listing

#: Starts the metadata of an emulated entry. JSON follows: format, key, size and sha256.
MAGIC = b"pytest-npudebug "
RECIPE, METADATA = ".recipe", ".metadata"


def parse_metadata(data: bytes) -> dict[str, Any] | None:
    """An emulated entry's fields, empty if they are damaged; None if a real bridge wrote the entry."""
    if not data.startswith(MAGIC) and not (data and MAGIC.startswith(data)):
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(data[len(MAGIC) :]), dict):
            return fields
    return {}


@dataclass(frozen=True)
class Recipe:
    """`path` is the `.recipe` file. Ids contain dots, so only the last suffix is not part of one."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.name.removesuffix(RECIPE)

    @property
    def metadata(self) -> Path:
        return self.path.with_name(self.id + METADATA)

    @property
    def size(self) -> int:
        return files.size_of(self.path) + files.size_of(self.metadata)

    @property
    def _fields(self) -> dict[str, Any] | None:
        with suppress(FormatError):
            return parse_metadata(files.read_ends(self.metadata, 65536)[0])
        return None

    @property
    def emulated(self) -> bool:
        return self._fields is not None

    @property
    def key(self) -> str:
        return str((self._fields or {}).get("key", self.id))

    @property
    def problem(self) -> str | None:
        """Metadata that is not empty is the bridge's commit mark."""
        if not files.size_of(self.metadata):
            return "has no metadata, or empty metadata: its writer has not finished, or died"
        if not self.path.is_file():
            return "is metadata with no recipe"
        fields, size = self._fields, files.size_of(self.path)
        return None if (size if fields is None else fields.get("size") == size) else "is empty or cut short"


def summarize(path: Path) -> dict[str, Any]:
    recipe = Recipe(path.with_suffix(RECIPE))
    return {"id": recipe.id, "size": recipe.size, "emulated": recipe.emulated}


class Recipes(Reader[Recipe]):
    """Every whole entry under a directory. For a test: those written since it began."""

    kind = "recipe"

    @staticmethod
    def find(root: Path, depth: int, since: float) -> Iterator[Artifact]:
        halves = files.walk(root, depth, since, lambda name: name.endswith((RECIPE, METADATA)) and name[0] != ".")
        for recipe in map(Recipe, dict.fromkeys(path.with_suffix(RECIPE) for path in halves)):
            present = tuple(path for path in (recipe.path, recipe.metadata) if path.exists())
            if present:
                yield Artifact(present, recipe.problem, (recipe.id,))

    def __iter__(self) -> Iterator[Recipe]:
        return map(Recipe, self.paths)

    def assert_none_new(self) -> None:
        """The test wrote no recipe: the cache was warm."""
        __tracebackhide__ = True
        if isinstance(self._source, Path):
            raise TypeError("a directory has no start to compare with; use `with recipes.no_new_recipes():`")
        self._require_cache()
        _refuse(self.paths)

    @contextmanager
    def no_new_recipes(self) -> Iterator[None]:
        """Fails if the block adds or rewrites an entry."""
        __tracebackhide__ = True
        self._require_cache()
        before = {(path, files.modified(path)) for path in self.paths}
        yield
        _refuse([path for path in self.paths if (path, files.modified(path)) not in before])

    def _require_cache(self) -> None:
        __tracebackhide__ = True
        if not (self._source.is_dir() if isinstance(self._source, Path) else self._source.has_location(self.kind)):
            raise AssertionError(f"recipe: there is no disk cache to judge\n  {self._absence()}")


def _refuse(new: list[Path]) -> None:
    __tracebackhide__ = True
    if new:
        raise AssertionError(
            f"recipe: expected no new recipes under {new[0].parent}\n"
            f"  found {len(new)}: {listing(p.stem for p in new)}\n"
            "  The cache was cold, or the graphs differ from those that warmed it."
        )
